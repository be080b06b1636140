"""One small model, prepared and compiled once for all the tests that only read the results."""

import dataclasses
import shutil
from pathlib import Path

import pytest

from cli.harness import ingot, unpack, with_a_new_python

MODEL = """
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU())
        self.dropout = nn.Dropout(0.5)
        self.head = nn.Linear(16, 128)

    def forward(self, image, shift):
        print("forward is running")
        pooled = self.dropout(self.features(image).mean((2, 3))) + shift
        return self.head(pooled), {"pooled": pooled}

def get_fwd_args():
    return torch.randn(2, 3, 8, 8), torch.randn(2, 16)
"""


@dataclasses.dataclass(frozen=True)
class Prepared:
    folder: Path
    source: Path
    onnx: Path
    inputs: Path
    reference: Path

    def compile(self, *options, command=ingot, **run_options):
        return command("compile", "--onnx", self.onnx, "--npz", self.inputs, *options, **run_options)


@pytest.fixture(scope="session")
def prepared(tmp_path_factory) -> Prepared:
    folder = tmp_path_factory.mktemp("my modèle")
    (folder / "net.py").write_text(MODEL)
    ingot("prepare", "net.py", "--onnx-out", "net.onnx", "--npz-out", "inputs.npz", cwd=folder, env=with_a_new_python())
    return Prepared(folder, *(folder / name for name in ("net.py", "net.onnx", "inputs.npz", "net.reference.npz")))


@pytest.fixture(scope="session")
def package(prepared) -> Path:
    prepared.compile("-a", "cpu", cwd=prepared.folder)
    return prepared.folder / "model.cpu.fp32.tgz"


@pytest.fixture(scope="session")
def unpacked(package, tmp_path_factory) -> Path:
    return unpack(package, tmp_path_factory.mktemp("unpacked"))


@pytest.fixture
def editable(unpacked, tmp_path) -> Path:
    """A copy of the unpacked package that a test may change."""
    return Path(shutil.copytree(unpacked, tmp_path / unpacked.name, symlinks=True))


@pytest.fixture(params=["cpu", pytest.param("native", marks=pytest.mark.gpu)])
def arch(request) -> str:
    """Each kind of target that can run here."""
    return request.param
