"""A weight of a torch model is stored once, however the model uses it."""

import re

import pytest

from cli.harness import ingot, verdict

HEADER = """
import torch
from torch import nn

torch.manual_seed(0)
"""

# Each has one weight of this many elements, beside which its biases and norms are small.
PARAMETERS = 128 * 1152

MODELS = {
    "a convolution that is called ten times": """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(128, 128, 3, padding=1)
        self.norms = nn.ModuleList(nn.BatchNorm2d(128) for _ in range(10))

    def forward(self, x):
        for norm in self.norms:
            x = norm(self.conv(x)).tanh()
        return x

def get_fwd_args():
    return (torch.randn(1, 128, 6, 6),)
""",
    "a tied embedding": """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(1152, 128)
        self.head = nn.Linear(128, 1152, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        return self.head(self.embed(tokens).tanh())

def get_fwd_args():
    return (torch.randint(1152, (2, 9)),)
""",
}


@pytest.mark.parametrize("name", MODELS)
def test_the_engine_is_hardly_larger_than_the_weights(tmp_path, name):
    (tmp_path / "model.py").write_text(HEADER + MODELS[name])
    files = ["--onnx-out=m.onnx", "--npz-out=in.npz"]
    assert verdict("build", "model.py", *files, "--bench-iters=0", "-a", "cpu", "-o", "cpu.tgz", cwd=tmp_path)["passed"]
    ingot("compile", "--onnx=m.onnx", "--npz=in.npz", "-a", "sm90", "-p", "bf16", "-o", "gpu.tgz", cwd=tmp_path)
    for package, width in (("cpu.tgz", 4), ("gpu.tgz", 2)):
        stored = re.search(r"(\d+) bytes of weights", ingot("inspect", package, cwd=tmp_path).stdout)
        assert PARAMETERS * width <= int(stored[1]) <= 1.1 * PARAMETERS * width
