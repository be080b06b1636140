"""Which calibration caches a model takes: Ingot's own by their identity, and others by what the sample gives."""

import re

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from cli.chains import (
    WIDTH,
    Chain,
    make_node,
    noise,
    plain_weights,
    read_ranges,
    relative_error,
    save_model,
    with_outlier,
    write_ranges,
)
from cli.harness import build_info, ingot, refusal
from ingot import Model


def weights() -> list[np.ndarray]:
    return with_outlier(plain_weights(4), 2, factor=60)


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    return Chain(tmp_path_factory.mktemp("calibrated"), weights()).calibrate()


@pytest.fixture
def anonymous(own, tmp_path):
    """As TensorRT or Ingot 0.1.0 writes one."""
    return write_ranges(tmp_path / "anonymous.cache", read_ranges(own))


def refused(chain: Chain, cache) -> str:
    error = refusal(*chain.words("compile", "-a", "cpu", "-p", "int8", "--calibration-cache", cache))
    assert not chain.package.exists()
    return error


def runs_wholly_in_int8(chain: Chain, cache) -> bool:
    return "100.0% in int8" in chain.compile("-p", "int8", "--calibration-cache", cache).stdout


def test_every_line_is_one_that_tensorrt_reads(own):
    """Its reader takes the eight digits after the last colon and a space as a signed 32-bit number."""
    header, *lines = own.read_text().splitlines()
    assert header == "TRT-8600-EntropyCalibration2"
    assert all(re.fullmatch(r".+: [0-7][0-9a-f]{7}", line) for line in lines)
    assert lines[0].startswith("ingot.model 1 ")


@pytest.mark.parametrize("layers", [3, 4, 6])
def test_other_weights_are_refused_however_alike(own, tmp_path, layers):
    others = with_outlier(plain_weights(layers), 2, factor=60)
    others[1][7, 7] += 1e-3 * (layers == 4)
    assert "for other weights of this one; calibrate this ONNX file" in refused(Chain(tmp_path, others), own)


def test_another_bias_is_another_model(tmp_path):
    nodes = [make_node("Add", ["x", "b"], "y"), make_node("MatMul", ["y", "w"], "z")]
    np.savez(tmp_path / "in.npz", x=noise(64, WIDTH))
    for seed in (1, 2):
        constants = {"b": noise(WIDTH, seed=seed), "w": plain_weights(1)[0]}
        save_model(tmp_path / f"{seed}.onnx", nodes, {"x": [64, WIDTH]}, constants)
    ingot("calibrate", "--onnx=1.onnx", "--dataset=in.npz", "-a", "cpu", cwd=tmp_path)
    words = ["--npz=in.npz", "-a", "cpu", "-p", "int8", "--calibration-cache=calibration.cache"]
    assert "other weights" in refusal("compile", "--onnx=2.onnx", *words, cwd=tmp_path)


@pytest.mark.parametrize("kept", [2, 7, -1])
def test_a_cache_that_is_cut_at_a_line_is_refused(own, tmp_path, kept):
    (tmp_path / "cut.cache").write_text("".join(own.read_text().splitlines(keepends=True)[:kept]))
    assert "cut.cache is cut short" in refused(Chain(tmp_path, weights()), tmp_path / "cut.cache")


def test_a_cache_serves_another_export_at_another_batch_size(own, tmp_path):
    """Its names have moved by one, and it stores the weights transposed."""
    chain = Chain(tmp_path, weights())
    chain.samples = chain.samples[:, :64]
    np.savez(chain.npz, x=chain.samples[0])
    model = onnx.load(chain.onnx)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 64
    for tensor in model.graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).T, tensor.name))
    moved = {f"relu{i}": f"relu{i + 1}" for i in range(3)}
    for node in model.graph.node:
        node.input[:], node.output[:] = ([moved.get(x, x) for x in names] for names in (node.input, node.output))
        if node.op_type == "MatMul":
            node.op_type = "Gemm"
            node.attribute.append(helper.make_attribute("transB", 1))
    onnx.save(model, chain.onnx)
    assert runs_wholly_in_int8(chain, own)
    assert chain.error() < 0.05


def test_a_dynamic_batch_changes_neither_the_identity_nor_the_ranges(tmp_path):
    """A product of rank 3 broadcasts its weights over the batch."""
    save_model(
        tmp_path / "m.onnx", [make_node("MatMul", ["x", "w"], "y")], {"x": ["B", 64, WIDTH]}, {"w": plain_weights(1)[0]}
    )
    np.savez(tmp_path / "set.npz", x=noise(2, 64, WIDTH) * np.float32([60] + [1] * (WIDTH - 1)))
    words = ["calibrate", "--onnx=m.onnx", "--dataset=set.npz", "-a", "cpu", "--method=minmax"]
    ingot(*words, "-o", "static.cache", cwd=tmp_path)
    ingot(*words, "-o", "dynamic.cache", "--dynamic-dim=x:0=1..4", cwd=tmp_path)
    assert "x (channel 0)" in read_ranges(tmp_path / "dynamic.cache")
    assert (tmp_path / "dynamic.cache").read_text() == (tmp_path / "static.cache").read_text()


@pytest.mark.parametrize("factor", [30, 1 / 100])
def test_without_an_identity_other_weights_show_on_the_sample(anonymous, tmp_path, factor):
    others = weights()
    others[1] *= factor
    assert re.search("other weights .* 'relu1', the data of blocks.2.fc", refused(Chain(tmp_path, others), anonymous))


@pytest.mark.parametrize("gain", [1, 0, 1e-3, 40])
def test_without_an_identity_a_cache_that_fits_takes_any_sample(anonymous, tmp_path, gain):
    chain = Chain(tmp_path, weights())
    chain.samples *= np.float32(gain)
    np.savez(chain.npz, x=chain.samples[0])
    chain.compile("-p", "int8", "--calibration-cache", anonymous)
    assert gain == 0 or chain.error() <= 0.1
    assert bool(build_info(chain.package)["widened"]) == (gain in (1e-3, 40))


@pytest.mark.parametrize("gain", [0, 0.1])
def test_a_quiet_sample_does_not_hide_ranges_that_clip(anonymous, tmp_path, gain):
    chain = Chain(tmp_path, [2 * matrix if layer < 2 else matrix for layer, matrix in enumerate(weights())])
    np.savez(chain.npz, x=chain.samples[0] * np.float32(gain))
    chain.compile("-p", "int8", "--calibration-cache", anonymous)
    name, expected = chain.tensors(chain.samples[0].astype(np.float64)).popitem()
    assert relative_error(Model.load(chain.package)({"x": chain.samples[0]})[name].numpy(), expected) <= 0.1


def test_a_cache_that_fits_takes_seeded_inputs(anonymous, tmp_path):
    chain = Chain(tmp_path, weights())
    result = ingot("build", chain.onnx, "-a", "cpu", "-p", "int8", "--calibration-cache", anonymous, cwd=tmp_path)
    assert "100.0% in int8" in result.stdout
