import gc
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnx.backend.test
import pytest

from cli.harness import ROOT, run
from ingot import backend


def parse(graph: str) -> onnx.ModelProto:
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]>\n{graph}')


SUBTRACT = parse(
    "g (float[N] a, float[N] b) => (float[N] difference, float[N] y) { difference = Sub(a, b) y = Neg(a) }"
)
A, B = np.arange(6, dtype=np.float32), np.ones(6, np.float32)


@pytest.fixture(params=["CPU", pytest.param("CUDA", marks=pytest.mark.gpu)])
def device(request):
    return request.param


def test_inputs_and_outputs_go_by_position_or_name_in_any_layout(device):
    prepared = backend.prepare(SUBTRACT, device)
    difference, _ = prepared.run([A, B])
    np.testing.assert_array_equal(difference, A - B, strict=True)
    np.testing.assert_array_equal(prepared.run({"b": A[::-1], "a": B.astype(">f4")})["difference"], B - A[::-1])
    np.testing.assert_array_equal(difference, A - B)


def test_a_new_shape_or_a_new_value_of_a_shape_gets_its_own_engine(device):
    prepared = backend.prepare(
        parse("g (float[N] x, int64[2] shape) => (float[?,?] y) { y = Reshape(x, shape) }"), device
    )
    shape = np.zeros(2, np.int64)
    for x, shape[:] in [(A, (2, 3)), (A, (3, 2)), (A[:4], (2, 2)), (A + 1, (2, 3)), (A[:0], (-1, 5))]:
        np.testing.assert_array_equal(prepared.run([x, shape]).y, x.reshape(shape), strict=True)


def test_other_values_run_on_the_same_kernels(tmp_path, monkeypatch):
    prepared = backend.prepare(parse("g (float[6] x, int64[2] i) => (float[2] y) { y = Gather(x, i) }"))
    assert prepared.run([A, np.array([1, 2])]).y.tolist() == [1, 2]
    monkeypatch.setenv("CXX", str(tmp_path / "no compiler"))
    assert prepared.run([A * 2, np.array([5, 0])]).y.tolist() == [10, 0]
    with pytest.raises(backend.Error, match="index"):
        prepared.run([A, np.array([6, 0])])
    assert prepared.run([A, np.array([3, 3])]).y.tolist() == [3, 3]


def test_threads_may_share_a_prepared_model(device):
    prepared = backend.prepare(SUBTRACT, device)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda k: prepared.run([A * k, B]).difference, range(32)))
    np.testing.assert_array_equal(results, [A * k - B for k in range(32)])


def test_one_node_runs_with_the_meaning_of_its_opset():
    node, x = onnx.helper.make_node("Softmax", ["x"], ["y"]), np.zeros((1, 2, 4), np.float32)
    assert backend.run_node(node, [x]).y[0, 0, 0] == 1 / 4
    assert backend.run_node(node, x, opset_version=11).y[0, 0, 0] == 1 / 8


def test_a_model_in_memory_needs_no_file_and_says_where_its_external_data_would_be(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    case = ROOT / "tests/cases/external_data"
    inputs = dict(np.load(case / "inputs.npz"))
    whole = backend.prepare(onnx.load(case / "model.onnx"))
    for name, expected in np.load(case / "expected.npz").items():
        np.testing.assert_allclose(whole.run(inputs)[name], expected, rtol=1e-4, atol=1e-5)
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(backend.Error, match=r"'weights\.bin' can't be found.*pass the model's path"):
        backend.run_model(onnx.load(case / "model.onnx", load_external_data=False), inputs)


def test_a_path_brings_its_external_data_and_a_precision_applies():
    case = ROOT / "tests/cases/external_data"
    with np.load(case / "inputs.npz") as inputs, np.load(case / "expected.npz") as expected:
        name = expected.files[0]
        full, half = (backend.run_model(case / "model.onnx", inputs, precision=p)[name] for p in ("fp32", "bf16"))
        np.testing.assert_allclose(full, expected[name], rtol=1e-4, atol=1e-5)
    assert 0 < np.linalg.norm(half - full) < 5e-2 * np.linalg.norm(full)


def test_8_bits_are_refused_for_a_model_without_scales():
    model = parse("g (float[64,128] x) => (float[64,128] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(128, dtype=np.float32), "w"))
    with pytest.raises(backend.Error, match=r"int8 needs the ranges .* with dataset"):
        backend.run_model(model, np.ones((64, 128), np.float32), precision="int8")


def test_the_runner_of_onnx_drives_it():
    runner = onnx.backend.test.BackendTest(backend, __name__)
    cases = runner.test_cases["OnnxBackendSimpleModelTest"]
    result = cases("test_single_relu_model_cpu").run()
    assert (result.testsRun, result.errors, result.failures, result.skipped) == (1, [], [], [])


@pytest.mark.parametrize(
    ("inputs", "reason"),
    [
        ([A], r"the inputs are \['a', 'b'\], but the call has 1 value"),
        ({"a": A, "c": B}, r"but the call has \['a', 'c'\]"),
        ([A, [1.0]], "input 'b' is list, but must be a NumPy array"),
        ([A, B.astype(np.float64)], r"'b' in the call is float64\[6\], but the model takes float32\[N\]"),
        ([A, B.astype(np.complex64)], "input 'b' is complex64, which no engine takes"),
        ([A, B.astype("timedelta64[s]")], "input 'b' can't be used"),
    ],
)
def test_bad_inputs_are_refused(inputs, reason):
    with pytest.raises(backend.Error, match=reason):
        backend.run_model(SUBTRACT, inputs)


def test_what_cannot_run_is_refused_by_prepare(gpu_present):
    unknown = parse("g (float[2] x) => (float[2] y) { y = com.example.Polish(x) }")
    with pytest.raises(backend.Error, match="Polish"):
        backend.prepare(unknown)
    with pytest.raises(backend.Error, match="must be CPU or CUDA, not 'CUDA:1'"):
        backend.prepare(SUBTRACT, "CUDA:1")
    assert [backend.is_compatible(model) for model in (SUBTRACT, unknown)] == [True, False]
    assert [backend.supports_device(device) for device in ("CPU", "CUDA", "TPU")] == [True, gpu_present, False]
    assert backend.is_compatible(SUBTRACT, "CUDA") == gpu_present


def test_a_model_leaves_no_file_behind(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    prepared = backend.prepare(SUBTRACT, precision="int8", dataset=[[A, B]])
    assert len(list(tmp_path.iterdir())) == 1
    del prepared
    gc.collect()
    assert list(tmp_path.iterdir()) == []


def test_it_loads_on_first_use_without_torch_and_names_a_missing_installation():
    script = "import ingot, sys; ingot.backend.prepare; print('torch' in sys.modules)"
    assert run(sys.executable, "-c", script).stdout == "False\n"
    result = run(sys.executable, "-c", script, env={**os.environ, "INGOT": "/absent/ingot"}, status=1)
    assert "ingot.Error: can't find the program '/absent/ingot'" in result.stderr


def test_state_goes_on_in_the_engine_for_another_size(device):
    model = parse(
        "g (float[N] x, float[1] sum) => (float[1] next, float[1] y) "
        "{ s = ReduceSum(x) next = Add(sum, s) y = Neg(next) }"
    )
    onnx.helper.set_model_props(model, {"ingot.state:sum": "", "ingot.update:next": "sum"})
    prepared = backend.prepare(model, device)
    assert [prepared.run(np.ones(size, np.float32))["y"].item() for size in (2, 2, 3, 2)] == [-2, -4, -7, -9]
    onnx.helper.set_model_props(
        named := parse('g (float[1] "f/x") => (float[1] "f/y") { "f/y" = Neg("f/x") }'), {"ingot.functions": "f"}
    )
    with pytest.raises(backend.Error, match="named functions"):
        backend.prepare(named, device)
