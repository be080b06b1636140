import pytest

from cli.harness import ingot, refusal, save_onnx
from ingot import Model

MODEL = """
import torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        {update}
        return {{"a": x + self.total, "b": (None, x.argmax())}}

def get_fwd_args():
    return (torch.tensor([1.0, 3.0, 2.0]),)
"""


@pytest.mark.parametrize("update", ["", "self.total += x"], ids=["plain", "with state"])
def test_the_package_and_its_reference_have_the_names(tmp_path, update):
    (tmp_path / "model.py").write_text(MODEL.format(update=update))
    options = "-a", "cpu", "-o", "p.tgz", "--bench-iters=0", "--output-names", "scores, best box"
    assert "PASS" in ingot("build", "model.py", *options, cwd=tmp_path).stdout
    assert list(Model.load(tmp_path / "p.tgz").output_tensors_info) == ["scores", "best box"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("a", "--output-names has 1 name(s), but forward returns 2 tensor(s)"),
        ("a,a", "the name 'a' is taken"),
        ("a,x", "the name 'x' is taken"),
        ("a,benchmark_timings_ms", "the name 'benchmark_timings_ms' is taken"),
        ("a,", "'' is no name"),
    ],
)
def test_names_that_do_not_fit_are_refused(tmp_path, names, message):
    (tmp_path / "model.py").write_text(MODEL.format(update=""))
    assert message in refusal("build", "model.py", "-a", "cpu", "--output-names", names, cwd=tmp_path)


def test_an_onnx_file_keeps_its_own_names(tmp_path):
    path = save_onnx(tmp_path / "m.onnx", "g (float[2] x) => (float[2] y) { y = Relu(x) }")
    assert "--output-names is for a .py file" in refusal("build", path, "--output-names=z", cwd=tmp_path)
