"""What `prepare` makes of unusual arguments and switches."""

import collections
import enum
import types

import numpy as np
import pytest
import torch

from ingot._prepare import eager, files
from ingot._prepare.errors import PrepareError
from ingot._prepare.events import Events
from ingot._prepare.flatten import FlatModel
from python.exporting import Function, export_module, names


class Batch(collections.UserDict):
    @property
    def ids(self):
        return self["ids"]


class Gain(enum.Enum):
    DOUBLE = 2


def test_a_mapping_keeps_its_class_and_plain_values_are_compiled_in(tmp_path):
    module = Function(lambda batch, gain, shift, device: batch.ids.to(device) * gain.value + float(shift))
    batch = Batch(ids=torch.ones(2))
    exported = export_module(module, (batch, Gain.DOUBLE, np.float32(3), torch.device("cpu")), tmp_path / "out")
    assert names(exported.model.graph.input) == ["x_0_ids"]
    assert exported.flat(torch.tensor([1.0, 2.0]))[0].tolist() == [5, 7]
    assert batch.ids.tolist() == [1, 1]


@pytest.mark.parametrize(
    "switch",
    [
        lambda: torch.set_float32_matmul_precision("medium"),
        lambda: setattr(torch.backends, "fp32_precision", "tf32"),
        lambda: setattr(torch.backends.cudnn, "fp32_precision", "tf32"),
        lambda: setattr(torch.backends.cudnn.conv, "fp32_precision", "tf32"),
        lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32"),
        lambda: setattr(torch.backends.mkldnn.conv, "fp32_precision", "bf16"),
    ],
)
def test_the_reference_is_full_fp32_whichever_switch_the_file_set(tmp_path, switch):
    switch()
    export_module(Function(torch.relu), (torch.ones(2),), tmp_path / "out")
    cudnn, mkldnn = torch.backends.cudnn, torch.backends.mkldnn
    operations = (torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn)
    assert {operation.fp32_precision for operation in operations} <= {"ieee", "none"}


@pytest.mark.parametrize(
    ("seconds", "given", "runs"),
    [
        (1 / 1024, (None, None), (10, 100)),
        (1, (None, None), (5, 10)),
        (60, (None, None), (1, 3)),
        (60, (None, 120), (1, 120)),
        (60, (12, None), (12, 3)),
        (1 / 1024, (0, 1), (0, 1)),
    ],
)
def test_a_slow_model_is_timed_fewer_times_unless_the_counts_are_given(tmp_path, monkeypatch, seconds, given, runs):
    calls = []
    model = FlatModel(Function(lambda x: calls.append(0) or x), (torch.ones(2),))
    monkeypatch.setattr(eager, "time", types.SimpleNamespace(perf_counter=lambda: len(calls) * seconds))
    times, _ = eager.benchmark(model, *given, Events(tmp_path / "events"))
    assert len(calls) == sum(runs)
    assert times.tolist() == [seconds * 1000] * runs[1]


@pytest.mark.parametrize(
    ("tensor", "reason"),
    [
        (torch.ones(2, device="meta"), "has no values"),
        (torch.eye(2).to_sparse(), "must be dense"),
        (torch.ones(2, dtype=torch.complex64), "view_as_real"),
    ],
)
def test_a_tensor_that_no_file_can_hold_is_named(tensor, reason):
    with pytest.raises(PrepareError, match=f"'x' .*{reason}"):
        files.check_storable({"x": tensor})
