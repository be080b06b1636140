"""Takes a model file through the commands, and keeps the torch module beside its engine."""

import dataclasses
import re
import sys
from pathlib import Path
from unittest import mock

import torch

import ingot
from cli import harness
from ingot._prepare import model_file

HEADER = """
import spconv.pytorch as spconv
import torch
from torch import nn

def frame(sites, grid, batch=2, channels=4, seed=0):
    random = torch.Generator().manual_seed(seed)
    shape = (batch, *grid)
    cells = torch.randperm(torch.Size(shape).numel(), generator=random)[:sites]
    return torch.randn(sites, channels, generator=random), torch.stack(torch.unravel_index(cells, shape), 1).int()
"""

_namespace = {}
exec(HEADER, _namespace)
frame = _namespace["frame"]


def write(folder: Path, source: str) -> Path:
    (folder / "net.py").write_text(HEADER + source)
    return folder / "net.py"


def prepare_command(source: Path, folder: Path, *options) -> list:
    files = ["--onnx-out", folder / "net.onnx", "--npz-out", folder / "inputs.npz"]
    return ["prepare", source, *files, "--bench-iters", 0, *options]


@dataclasses.dataclass
class Prepared:
    source: Path
    folder: Path
    stdout: str
    stderr: str

    @property
    def capacities(self) -> dict[str, tuple[int, int]]:
        """Each layer's largest count and capacity."""
        rows = re.findall(r"^(\S.*?) +(\d+) +(\d+) +[\d.]+ +[\d.]+$", self.stdout, re.MULTILINE)
        return {layer: (int(largest), int(capacity)) for layer, largest, capacity in rows}

    def package(self, arch: str, precision: str = "fp32") -> Path:
        package = self.folder / f"{arch}.{precision}.tgz"
        if not package.exists():
            files = ["--onnx", self.folder / "net.onnx", "--npz", self.folder / "inputs.npz"]
            harness.ingot("compile", *files, "-a", arch, "-p", precision, "-o", package)
        return package

    def engine(self, arch: str, precision: str = "fp32"):
        """Takes the inputs in order, and gives a list of arrays."""
        model = ingot.Model.load(self.package(arch, precision))

        def run(*inputs):
            outputs = model(dict(zip(model.input_tensors_info, inputs, strict=True)))
            return [output.numpy() for output in outputs.values()]

        return run

    def module(self) -> torch.nn.Module:
        with mock.patch.multiple(sys, path=list(sys.path), argv=[]):
            return model_file.load(self.source).module


def prepare(source: Path, folder: Path, *options) -> Prepared:
    result = harness.ingot(*prepare_command(source, folder, *options))
    return Prepared(source, folder, result.stdout, result.stderr)
