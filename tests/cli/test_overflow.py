"""An fp16 build keeps what overflows wider, with no flag."""

import os
import re
import shlex

import numpy as np
import onnx
import onnxruntime
import pytest

from cli.chains import ROWS, WIDTH, Chain, make_node, noise, plain_weights, save_model, with_overflow
from cli.harness import build_info, ingot, load, refusal, run_package, unpack, verdict


def widened(package) -> set[str]:
    return {module["name"] for module in build_info(package)["widened"]}


def build(folder, nodes, inputs, weights, *options) -> set[str]:
    """Checks the package against fp32, and gives what was widened."""
    save_model(folder / "m.onnx", nodes, {name: x.shape for name, x in inputs.items()}, weights)
    np.savez(folder / "in.npz", **inputs)
    assert verdict("build", "m.onnx", "--npz=in.npz", "-p", "fp16", "-o", "m.tgz", *options, cwd=folder)["passed"]
    return widened(folder / "m.tgz")


def test_only_the_layers_around_an_overflow_are_widened(tmp_path, arch):
    chain = Chain(tmp_path, with_overflow(plain_weights(4), 1))
    notes = chain.compile("-p", "fp16", arch=arch).stderr
    assert "the result of Relu '/relu1' (torch module blocks.1.act) reaches" in notes
    assert widened(chain.package) == {"blocks.1.fc", "blocks.1.act", "blocks.2.fc"}
    assert chain.error() < 3e-3
    assert "blocks.2.fc to " in ingot("inspect", chain.package).stdout


def test_a_model_that_fits_is_left_alone(tmp_path, arch):
    chain = Chain(tmp_path, plain_weights(4))
    result = chain.compile("-p", "fp16", arch=arch)
    assert (result.stdout, result.stderr) == (f"wrote {chain.package}\n", "")
    assert list(build_info(chain.package)["flops"]) == ["fp16"]


def test_an_overflow_is_found_without_the_gpu(tmp_path):
    chain = Chain(tmp_path, with_overflow(plain_weights(4), 1))
    assert "kept in tf32: blocks.1.fc, blocks.1.act, blocks.2.fc" in chain.compile("-p", "fp16", arch="sm80").stderr


def test_without_the_gpu_or_a_cpp_compiler_a_note_says_that_nothing_was_widened(tmp_path):
    words = Chain(tmp_path, plain_weights(2)).words("compile", "-a", "sm80", "-p", "fp16")
    assert "no layer was widened against overflow" in ingot(*words, env=os.environ | {"CXX": "no-such-compiler"}).stderr


def test_a_weight_that_is_too_large_is_found_without_a_run(tmp_path):
    weights = {"w": noise(64, 64, seed=1) * 1e5}
    save_model(tmp_path / "m.onnx", [make_node("MatMul", ["x", "w"], "y")], {"x": (32, 64)}, weights)
    np.savez(tmp_path / "in.npz", x=noise(32, 64))
    words = ["compile", "--onnx=m.onnx", "--npz=in.npz", "-a", "sm80", "-p", "fp16", "-o", "m.tgz"]
    ingot(*words, cwd=tmp_path, env=os.environ | {"CXX": "no-such-compiler"})
    assert widened(tmp_path / "m.tgz") == {"/y"}


def test_an_overflow_that_leaves_the_outputs_finite_is_found(tmp_path, arch):
    """The product is stored for the sake of the reversal, and tanh turns its infinities into ones."""
    nodes = [
        make_node("MatMul", ["x", "w"], "big"),
        make_node("Gather", ["big", "order"], "reversed"),
        make_node("Mul", ["reversed", "small"], "scaled"),
        make_node("Tanh", ["scaled"], "y"),
    ]
    weights = {"w": noise(64, 64) * 1e4, "order": np.arange(31, -1, -1), "small": np.float32(1e-5)}
    assert "/big" in build(tmp_path, nodes, {"x": noise(32, 64, seed=1)}, weights, "-a", arch)


@pytest.mark.parametrize(("data", "weight"), [(1e6, 1), (1e-2, 1e5)])
def test_large_inputs_and_large_weights_are_found(tmp_path, arch, data, weight):
    nodes = [make_node("MatMul", ["x", "w"], "y")]
    x, w = noise(32, 64) * data, noise(64, 64, seed=1) * weight
    assert build(tmp_path, nodes, {"x": x}, {"w": w}, "-a", arch) == {"/y"}


def test_an_overflow_in_one_operand_of_a_concat_widens_that_one_alone(tmp_path, arch):
    """Both are written in place, with their rows interleaved."""
    nodes = [
        make_node("MatMul", ["x", "w0"], "small"),
        make_node("MatMul", ["z", "w1"], "big"),
        make_node("Concat", ["small", "big"], "both", axis=1),
        make_node("MatMul", ["both", "w2"], "y"),
    ]
    weights = {"w0": noise(64, 64, seed=1), "w1": noise(64, 32, seed=2) * 1e4, "w2": noise(96, 64, seed=3)}
    inputs = {"x": noise(32, 64), "z": noise(32, 64, seed=4)}
    assert build(tmp_path, nodes, inputs, weights, "-a", arch) == {"/big", "/both", "/y"}


def attention(scale: float, mask: np.ndarray, width: int = 64) -> tuple:
    nodes = [
        make_node("MatMul", ["x", "w"], "q"),
        make_node("Transpose", ["q"], "k", perm=[0, 1, 3, 2]),
        make_node("MatMul", ["q", "k"], "scores"),
        make_node("Add", ["scores", "mask"], "masked"),
        make_node("Softmax", ["masked"], "weights"),
        make_node("MatMul", ["weights", "x"], "y"),
    ]
    return nodes, {"x": noise(1, 2, 32, width), "mask": mask}, {"w": noise(width, width, seed=1) * scale}


@pytest.mark.parametrize("low", [-np.inf, np.finfo(np.float32).min, -1e9])
def test_a_mask_is_no_overflow(tmp_path, arch, low):
    mask = np.triu(np.full((32, 32), low, np.float32), 1)
    assert build(tmp_path, *attention(0.03, mask), "-a", arch) == set()


def test_a_model_that_fits_is_compiled_once(tmp_path, arch):
    nodes, inputs, weights = attention(0.03, np.triu(np.full((32, 32), np.finfo(np.float32).min, np.float32), 1))
    save_model(tmp_path / "m.onnx", nodes, {name: x.shape for name, x in inputs.items()}, weights)
    np.savez(tmp_path / "in.npz", **inputs)
    words = ["compile", "--onnx=m.onnx", "--npz=in.npz", "-a", arch, "-p", "fp16", "--no-tune", "--dump=dump"]
    ingot(*words, cwd=tmp_path, env=os.environ | {"INGOT_CACHE_DIR": str(tmp_path / "cache")})
    sources = [file for file in (tmp_path / "dump/kernels").iterdir() if file.suffix in (".cu", ".cpp")]
    assert len(list((tmp_path / "cache/kernels").iterdir())) == len(sources) > 0


@pytest.mark.parametrize("low", [np.finfo(np.float32).min, -1e9])
def test_a_mask_that_hides_a_whole_row_is_none_either(tmp_path, arch, low):
    mask = np.zeros((32, 32), np.float32)
    mask[3] = low
    assert build(tmp_path, *attention(0.03, mask), "-a", arch) == set()


@pytest.mark.parametrize(("width", "is_fused"), [(64, True), (60, False)])
def test_scores_are_a_reason_to_widen_only_if_they_are_stored(tmp_path, width, is_fused):
    nodes, inputs, weights = attention(10, np.zeros((32, 32), np.float32), width)
    nodes[3:5] = [make_node("Softmax", ["scores"], "weights")]
    on_cpu = build(tmp_path, nodes, inputs, weights, "-a", "cpu")
    ingot("compile", "--onnx=m.onnx", "--npz=in.npz", "-a", "sm80", "-p", "fp16", "-o", "gpu.tgz", cwd=tmp_path)
    for layers in (on_cpu, widened(tmp_path / "gpu.tgz")):
        assert layers == set() if is_fused else "/scores" in layers


def test_an_overflow_inside_a_loop_is_found(tmp_path, arch):
    body = onnx.parser.parse_graph(
        """body (int64 i, bool go, float[32,64] h) => (bool again, float[32,64] next) {
            again = Identity(go)
            up = MatMul(h, w)
            next = MatMul(up, w)
        }"""
    )
    nodes = [make_node("Loop", ["trips", "", "x"], "y", body=body)]
    weights = {"w": noise(64, 64, seed=1) * 4, "trips": np.int64(3)}
    assert len(build(tmp_path, nodes, {"x": noise(32, 64)}, weights, "-a", arch)) == 2


def test_an_overflow_in_the_last_row_of_a_large_tensor_is_found(tmp_path, arch):
    """Its 19 MB come to the host in pieces, and it fills only part of its buffer."""
    nodes = [make_node("MatMul", ["x", "up"], "big"), make_node("MatMul", ["big", "down"], "y")]
    save_model(tmp_path / "m.onnx", nodes, {"x": ["rows", 16]}, {"up": noise(16, 1024) * 100, "down": noise(1024, 16)})
    words = ["compile", "--onnx=m.onnx", "--npz=in.npz", "--dynamic-dim=0:0=1..10000", "-a", arch, "-p", "fp16"]
    x = noise(9300, 16, seed=1)
    for factor, expected in [(1, set()), (1000, {"/big", "/y"})]:
        x[-1] *= factor
        np.savez(tmp_path / "in.npz", x=x)
        ingot(*words, "--no-tune", "-o", "m.tgz", cwd=tmp_path)
        assert widened(tmp_path / "m.tgz") == expected


def test_a_dataset_is_searched_too(tmp_path, arch):
    chain = Chain(tmp_path, plain_weights(2))
    np.save(chain.dataset, noise(2, ROWS, WIDTH) * np.float32([1, 1e5])[:, None, None])
    chain.compile("-p", "fp16", "--dataset", chain.dataset, arch=arch)
    ingot("verify", chain.package, "--dataset", chain.dataset, "--onnx", chain.onnx)
    assert "blocks.0.fc" in widened(chain.package)


def test_a_pin_that_would_leave_an_overflow_is_refused(tmp_path):
    chain = Chain(tmp_path, with_overflow(plain_weights(4), 1))
    error = refusal(*chain.words("compile", "-p", "fp16", "--keep-precision=*=fp16"))
    assert "blocks.1.act) reaches" in error and "it stays in fp16, as --keep-precision asks" in error
    assert not chain.package.exists()


def test_a_later_input_that_overflows_fails_the_run_with_the_pins_that_mend_it(tmp_path, arch):
    chain = Chain(tmp_path, with_overflow(plain_weights(3), 1))
    large = load(chain.npz)["x"]
    np.savez(tmp_path / "large.npz", x=large)
    np.savez(chain.npz, x=large / 1000)
    chain.compile("-p", "fp16", arch=arch)
    assert widened(chain.package) == set()
    error = run_package(unpack(chain.package, tmp_path / "a"), tmp_path / "large.npz", tmp_path / "y.npz", 1).stderr
    assert "the result of Relu '/relu1' (torch module blocks.1.act) overflowed fp16" in error
    assert not (tmp_path / "y.npz").exists()

    pins = shlex.split(re.search(r"compile with (.*), or with", error)[1])
    chain.compile("-p", "fp16", *pins, arch=arch)
    run_package(unpack(chain.package, tmp_path / "b"), tmp_path / "large.npz", tmp_path / "y.npz")
    (expected,) = onnxruntime.InferenceSession(chain.onnx).run(None, {"x": large})
    (got,) = load(tmp_path / "y.npz").values()
    assert np.linalg.norm(got - expected) < 3e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize(("form", "value", "problem"), [("fp16", 1e5, "overflows float16"), ("uint8", np.nan, "a NaN")])
def test_an_output_that_its_format_cannot_hold_fails_the_run(tmp_path, arch, form, value, problem):
    save_model(tmp_path / "m.onnx", [make_node("Abs", ["x"], "y")], {"x": (4,)}, {})
    np.savez(tmp_path / "in.npz", x=np.float32([1, 2, 65504, np.inf]))
    np.savez(tmp_path / "later.npz", x=np.float32([1, 2, value, 4]))
    ingot("compile", "--onnx=m.onnx", "--npz=in.npz", f"--io-format=y={form}", "-a", arch, "-o", "m.tgz", cwd=tmp_path)
    error = run_package(
        unpack(tmp_path / "m.tgz", tmp_path / "p"), tmp_path / "later.npz", tmp_path / "y.npz", 1
    ).stderr
    assert "'y' has " in error and problem in error
