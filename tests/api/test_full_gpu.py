"""Running out of GPU memory is an error, after which the same objects work."""

import contextlib

import numpy as np
import pytest

import ingot
from api.engines import compile_engine
from cli import harness
from cli.chains import make_node, noise, save_model
from ingot import _native, core

COUNT = 32 << 20  # Of each tensor, which then takes 128 MiB.


@contextlib.contextmanager
def full_gpu():
    """Leaves less than 32 MiB."""
    taken = []
    try:
        for size in (1 << 30, 32 << 20):
            with pytest.raises(ingot.Error, match="out of GPU memory"):
                while True:
                    taken.append(core.cuda_malloc(size))
        yield
    finally:
        core.free_device_ptrs(taken)


@pytest.mark.gpu
@pytest.mark.whole_gpu
def test_loading_running_and_compiling_fail_and_then_work(tmp_path):
    inputs, weights = {"x": noise(COUNT)}, noise(COUNT, seed=1)
    source = save_model(tmp_path / "m.onnx", [make_node("Add", ["x", "w"], "y")], {"x": [COUNT]}, {"w": weights})
    sample = tmp_path / "x.npz"
    np.savez(sample, **inputs)
    engine = compile_engine(source, sample, _native.arch_spec_of(0), tmp_path)
    model = ingot.Model.load(engine)

    with full_gpu():
        with pytest.raises(ingot.Error, match=r"out of GPU memory: 128\.0 MiB are needed for the weights"):
            ingot.Model.load(engine)
        with pytest.raises(ingot.Error, match="out of GPU memory"):
            model(inputs)
        words = ["compile", "--onnx", source, "--npz", sample, "-a", "native", "-o", tmp_path / "m.tgz"]
        assert "out of GPU memory" in harness.refusal(*words)
        assert not (tmp_path / "m.tgz").exists()

    for one in (model, ingot.Model.load(engine)):
        np.testing.assert_array_equal(one(inputs)["y"].numpy(), inputs["x"] + weights)
