import sys

import pytest

from ingot._prepare import eager, model_file
from ingot._prepare.errors import PrepareError
from ingot._prepare.flatten import FlatModel

VALID = """
import numpy, torch
class Model(torch.nn.Linear):
    def __init__(self): super().__init__(2, 2)
def get_fwd_args(): return (torch.randn(2),)
"""


@pytest.fixture
def run_file(tmp_path, monkeypatch):
    # Loading a file changes these.
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "argv", list(sys.argv))

    def run(source, name="my model.py"):
        (tmp_path / name).write_text(source)
        source = model_file.load(tmp_path / name)
        return eager.outputs(FlatModel(source.module, source.entry_points["forward"]))["output_0"].tolist()

    return run


def test_weights_and_inputs_are_seeded(run_file):
    assert run_file(VALID) == run_file(VALID)


def test_a_file_named_like_a_library_does_not_replace_it(run_file):
    assert run_file(VALID, "torch.py") == run_file(VALID)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("def (", "SyntaxError"),
        ("import absent_library", "No module named 'absent_library'"),
        ("raise SystemExit(0)", "SystemExit"),
        ("del Model", "must define 'Model'"),
        ("del get_fwd_args", "must define 'get_fwd_args'"),
        ("Model = Model()", "is an instance"),
        ("Model = dict", "gave dict, not an nn.Module"),
        ("Model = torch.nn.Linear", r"Model\(\) failed: TypeError"),
        ("Model.__init__ = lambda self: None", r"must call super\(\).__init__"),
        ("Model.train = lambda self: None", r"eval\(\) failed: TypeError"),
        ("def get_fwd_args(): return torch.ones(2)", "must return a tuple"),
        ("def get_fwd_args(): return 1, 2", "has 2 value.*don't fit forward"),
        ("def get_fwd_args(): return (numpy.ones(2),)", "'input' is ndarray.*torch.from_numpy"),
        ("def get_fwd_args(): return (torch.ones(3),)", "running the model on the example inputs failed"),
        ("Model.forward = lambda self, x: 'cat'", "forward returned str"),
        ("Model.forward = lambda self, x: None", "forward returned no tensor"),
    ],
)
def test_a_faulty_file_is_explained(run_file, change, reason):
    with pytest.raises(PrepareError, match=reason):
        run_file(VALID + change)
