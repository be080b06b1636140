"""Hardened machines mount their temporary folder noexec."""

import os
import shutil

import numpy as np
import onnx
import pytest

from cli.harness import GENERATED, INGOT, ROOT, SAMPLE_OUTPUTS, load, run, save_onnx, unpack
from cli.small_disk import on_small_disk


@pytest.fixture
def hardened(tmp_path):
    """Runs a shell command in which $0 is the program."""
    wrapper = on_small_disk(tmp_path / "tmp", "256m", "noexec")
    environment = os.environ | {"TMPDIR": str(tmp_path / "tmp"), "INGOT_CACHE_DIR": str(tmp_path / "tmp/cache")}
    return lambda script: run(*wrapper, "sh", "-ec", script, INGOT, cwd=tmp_path, env=environment)


def test_a_package_is_compiled_run_and_profiled(hardened, tmp_path, arch):
    save_onnx(tmp_path / "model.onnx", "g (float[6] x) => (float[6] y) { y = Mul(x, x) }")
    x = np.arange(6, dtype=np.float32)
    np.savez(tmp_path / "inputs.npz", x=x)
    hardened(f'"$0" compile --onnx model.onnx --npz inputs.npz -a {arch} -p fp32 -o model.tgz')
    root = unpack(tmp_path / "model.tgz", tmp_path / "unpacked")
    np.testing.assert_array_equal(load(root / SAMPLE_OUTPUTS)["y"], x * x)
    assert (root / GENERATED / "profile_layers.csv").stat().st_size > 0
    assert os.access(root / "bin/ingot_inference_demo", os.X_OK)


def test_a_plugin_is_built_and_loaded_there(hardened, tmp_path):
    """A worker keeps a task's plugins there."""
    model = """<ir_version: 10, opset_import: ["" : 21, "acme" : 1]>
        g (float[1,2,3] x) => (float[1,2,3] y) <float[2,1] alpha = {1, 2}> { y = acme.Snake(x, alpha) }"""
    onnx.save(onnx.parser.parse_model(model), tmp_path / "model.onnx")
    shutil.copy(ROOT / "examples/plugin/snake.cc", tmp_path)
    x, alpha = np.arange(6, dtype=np.float32).reshape(1, 2, 3), np.array([[1], [2]])
    np.savez(tmp_path / "inputs.npz", x=x)
    hardened("""
        "$0" build-plugin -s snake.cc -a cpu -o tmp/snake.so
        "$0" compile --onnx model.onnx --npz inputs.npz -a cpu --custom-plugin tmp/snake.so -o model.tgz""")
    y = load(unpack(tmp_path / "model.tgz", tmp_path / "unpacked") / SAMPLE_OUTPUTS)["y"]
    np.testing.assert_allclose(y, x + np.sin(alpha * x) ** 2 / alpha, rtol=1e-6)
