"""Each family is exported once, and compiled once for each kind of target."""

import dataclasses
import functools
from pathlib import Path

import pytest
import torch

from cli.harness import ingot, unpack
from generation import checkpoints

MAX_TOKENS = 48


@dataclasses.dataclass(frozen=True)
class Built:
    model: torch.nn.Module
    processor: object
    package: Path
    root: Path

    def greedy(self, tokens, count):
        """What transformers adds to a prompt."""
        options = {"do_sample": False, "max_new_tokens": count}
        whole = self.model.generate(torch.tensor([tokens]), attention_mask=torch.ones(1, len(tokens)), **options)
        return whole[0, 1 if self.model.config.is_encoder_decoder else len(tokens) :].tolist()


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    @functools.cache
    def built(family, arch, *options, max_tokens=MAX_TOKENS):
        folder = tmp_path_factory.mktemp(family.__name__)
        model, processor = checkpoints.save(family, folder / "my modèle")
        given = ("-a", arch, "--no-tune", f"--max-tokens={max_tokens}", *options)
        assert "PASS" in ingot("build", "my modèle/", "-o", "model.tgz", *given, cwd=folder).stdout
        return Built(model, processor, folder / "model.tgz", unpack(folder / "model.tgz", folder / "unpacked"))

    return built


@pytest.fixture(params=["cpu", pytest.param("native", marks=pytest.mark.gpu)])
def arch(request) -> str:
    return request.param
