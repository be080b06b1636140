"""ingot.Model on NumPy's arrays and Ingot's own tensors."""

import gc
import gzip
import itertools
import json
import os
import shutil
import statistics
import sys
import tarfile
from collections import UserDict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import ingot
from api import engines
from api.engines import affine_inputs, assert_affine, normal
from cli import harness


class Plain:
    """An array that has only the first version of DLPack."""

    def __init__(self, array) -> None:
        self._array = array

    def __dlpack__(self, stream=None):
        return self._array.__dlpack__(stream=stream)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


@pytest.fixture(scope="module")
def package(tmp_path_factory) -> Path:
    folder = tmp_path_factory.mktemp("modèle")
    model, sample = engines.write_model("square", folder)
    harness.ingot("compile", "--onnx", model, "--npz", sample, "-a", "cpu", "-o", folder / "square.v2.tgz")
    return folder / "square.v2.tgz"


def test_it_loads_a_package_its_folder_and_its_engine(package, tmp_path):
    root = harness.unpack(package, tmp_path / "deploy")
    longer = shutil.copy(package, tmp_path / "other.tar.gz")
    names = {package: "square.v2", longer: "other", root: root.name, root.parent: "deploy"}
    for path, name in {**names, str(root / "lib/model.engine"): "model"}.items():
        model = ingot.Model.load(path)
        assert (model.name, model.device) == (name, None)
        np.testing.assert_array_equal(model({"x": normal(2, 3)})["y"], normal(2, 3) ** 2)
    assert ingot.Model.load(package, "mine").name == "mine"


def test_it_names_what_is_wrong_with_a_path(package, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "text").write_text("no engine " * 20)
    (tmp_path / "cut.tgz").write_bytes(package.read_bytes()[:2000])
    (tmp_path / "pointer.tgz").write_text("version https://git-lfs.github.com/spec/v1\n")
    claim = tarfile.TarInfo("root/lib/model.engine")
    claim.size = 1 << 40
    (tmp_path / "claim.tgz").write_bytes(gzip.compress(claim.tobuf() + bytes(1024)))
    for name, member in (("other.tgz", "root/text"), ("damaged.tgz", "root/lib/model.engine")):
        with tarfile.open(tmp_path / name, "w:gz") as archive:
            archive.add(tmp_path / "text", member)
    root = harness.unpack(package, tmp_path / "two")
    shutil.copytree(root, tmp_path / "two/second")
    problems = {
        "absent": "can't read .*absent: No such file",
        "empty": "not a package's folder",
        "text": "not an .*engine",
        "cut.tgz": "can't read .*cut.tgz: it is cut short",
        "claim.tgz": "can't read .*claim.tgz: .* which the archive can't hold",
        "pointer.tgz": "pointer.tgz: .* Git LFS pointer",
        "other.tgz": "has no lib/model.engine",
        "damaged.tgz": "the engine in .*damaged.tgz",
        "two": "holds 2 packages",
    }
    for name, problem in problems.items():
        with pytest.raises(ingot.Error, match=problem):
            ingot.Model.load(tmp_path / name)


def test_it_refuses_a_device_that_is_not_there(engine):
    with pytest.raises(ingot.Error, match=r"(device|GPU) 99"):
        ingot.Model.load(engine("square"), device=99)


def test_it_names_an_option_of_the_wrong_type(cpu_engine):
    path, inputs = cpu_engine("square"), {"x": normal(2, 3)}
    problems = [
        (lambda: ingot.Model.load(path, 1), "the name must be str, not int"),
        (lambda: ingot.Model.load(path, device="cuda:0"), "a GPU's number must be an integer, not str"),
        (lambda: ingot.Model.load(path).benchmark(inputs, benchmark_iter=1e3), "benchmark_iter must be an integer"),
    ]
    for call, problem in problems:
        with pytest.raises(TypeError, match=problem):
            call()


def test_it_describes_its_tensors(engine, gpu):
    model = ingot.Model.load(engine("affine"))
    assert model.device == gpu
    assert list(model.input_tensors_info) == ["x", "shift"]
    assert model.input_tensors_info["x"] == ingot.TensorInfo((-1, 4), np.dtype("float32"), 128, (1, 4), (8, 4))
    assert {name: info.shape for name, info in model.output_tensors_info.items()} == {"y": (-1, 4), "total": (-1,)}


def test_each_call_returns_tensors_of_its_own(engine):
    model = ingot.Model.load(engine("affine"))
    results = {batch: model(affine_inputs(batch)) for batch in (3, 1, 8)}
    del model
    for batch, outputs in results.items():
        assert [(tensor.shape, tensor.device) for tensor in outputs.values()] == [((batch, 4), None), ((batch,), None)]
        assert_affine(affine_inputs(batch), outputs["y"].numpy(), outputs["total"].numpy())


def test_it_fills_the_outputs_that_it_is_given(engine, gpu):
    model = ingot.Model.load(engine("affine"))
    arrays = affine_inputs(5)
    inputs = UserDict({name: ingot.Tensor.from_numpy(array, gpu) for name, array in arrays.items()})
    outputs = {"total": np.zeros(5, np.float32), "y": ingot.Tensor.from_numpy(np.zeros((5, 4), np.float32), gpu)}
    assert model(inputs, outputs) is None
    assert_affine(arrays, outputs["y"].numpy(), outputs["total"])


def test_an_output_stays_with_the_inputs_and_feeds_the_next_call(engine, gpu):
    model = ingot.Model.load(engine("square"))
    once = model({"x": ingot.Tensor.from_numpy(normal(2, 3), gpu)})["y"]
    twice = model({"x": Plain(once)})["y"]
    assert (once.device, twice.device) == (gpu, gpu)
    np.testing.assert_allclose(twice.numpy(), normal(2, 3) ** 4, rtol=1e-6)


def test_it_reads_any_layout_of_numpys(engine):
    model = ingot.Model.load(engine("square"))
    misaligned = np.zeros(7, np.float32)[1:].reshape(2, 3)
    misaligned[:] = normal(2, 3)
    layouts = [
        normal(3, 2).T,
        normal(4, 6)[::2, ::-2],
        normal(2, 5)[:, 1:4],
        np.broadcast_to(normal(3), (2, 3)),
        normal(2, 3).astype(">f4"),
        np.frombuffer(normal(2, 3).tobytes(), np.float32).reshape(2, 3),
        misaligned,
    ]
    for x in layouts:
        np.testing.assert_array_equal(model({"x": x})["y"], x * x)


@pytest.mark.parametrize("spelling", [ml_dtypes.bfloat16, "V2"])
def test_it_takes_bfloat16_booleans_and_scalars(engine, spelling):
    model = ingot.Model.load(engine("types"))
    b = np.array([1.5, -3], ml_dtypes.bfloat16)
    outputs = model({"b": b.view(spelling), "flag": np.array([True, False]), "scale": np.float32(0.25)})
    assert model.input_tensors_info["b"].dtype == outputs["negated"].dtype == b.dtype
    np.testing.assert_array_equal(outputs["negated"].numpy(), -b, strict=True)
    np.testing.assert_array_equal(outputs["flipped"].numpy(), np.array([False, True]), strict=True)
    np.testing.assert_array_equal(outputs["half"].numpy(), np.array(0.25, np.float16), strict=True)


def test_an_output_has_the_size_that_the_data_gave_it(engine):
    model = ingot.Model.load(engine("nonzero"))
    for values in ([0, 1, 0, 2, 3, 0], [0] * 6, [1] * 6):
        x = np.array(values, np.float32)
        np.testing.assert_array_equal(model({"x": x})["found"].numpy(), np.array(np.nonzero(x)), strict=True)
    with pytest.raises(ingot.Error, match="size of output 'found' depends on the data"):
        model({"x": x}, {"found": np.zeros((1, 6), np.int64)})


def test_a_fault_raises_and_leaves_the_model_usable(engine):
    model = ingot.Model.load(engine("lookup"))
    with pytest.raises(ingot.Error, match="Gather"):
        model({"ids": np.array([0, 4, 1])})
    assert model({"ids": np.array([3, 0, -2])})["y"].numpy().tolist() == [13, 10, 12]


def test_it_names_what_is_wrong_with_a_call(engine):
    model = ingot.Model.load(engine("affine"))
    inputs = affine_inputs(2)
    outputs = {"y": np.zeros((2, 4), np.float32), "total": np.zeros(2, np.float32)}
    frozen = np.frombuffer(bytes(8), np.float32)
    problems = [
        ([inputs["x"]], None, TypeError, "inputs must be a dict from names to tensors, not list"),
        (None, None, TypeError, "not NoneType"),
        ({"x": inputs["x"]}, None, ingot.Error, r"inputs are \['x', 'shift'\], but the call has \['x'\]"),
        ({**inputs, 3: 4}, None, ingot.Error, r"the call has \['x', 'shift', 3\]"),
        ({**inputs, "x": [1.0]}, None, TypeError, "input 'x' is list"),
        ({**inputs, "x": np.zeros((2, 4))}, None, ingot.Error, "'x' is float64, but this engine takes float32"),
        ({**inputs, "x": np.zeros(2, np.complex64)}, None, ingot.Error, "'x' is complex64, which no engine takes"),
        ({**inputs, "x": np.array(["a"])}, None, ingot.Error, "input 'x' can't be used"),
        ({**inputs, "x": normal(2, 5)}, None, ingot.Error, r"'x' has shape \[2,5\]"),
        ({**inputs, "x": normal(3, 4)}, None, ingot.Error, "needs them equal"),
        (affine_inputs(9), None, ingot.Error, r"is 9, but this engine takes 1\.\.8"),
        (inputs, {"y": outputs["y"]}, ingot.Error, r"outputs are \['y', 'total'\]"),
        (inputs, {**outputs, "y": normal(4, 2)}, ingot.Error, r"is float32 \[4,2\], but this run gives float32 \[2,4"),
        (inputs, {**outputs, "y": np.zeros((2, 4), np.int32)}, ingot.Error, "output 'y' is int32"),
        (inputs, {**outputs, "y": normal(4, 2).T}, ingot.Error, "output 'y' must be dense"),
        (inputs, {**outputs, "total": frozen}, ingot.Error, "output 'total' is read-only"),
        (inputs, {**outputs, "y": inputs["x"]}, ingot.Error, "output 'y' overlaps input 'x'"),
    ]
    for bad_inputs, bad_outputs, kind, problem in problems:
        with pytest.raises(kind, match=problem):
            model(bad_inputs, bad_outputs)
    model(inputs, outputs)
    assert_affine(inputs, **outputs)


def test_eight_threads_share_a_model(engine):
    model = ingot.Model.load(engine("affine"))

    def work(thread: int) -> None:
        for turn in range(50):
            inputs = affine_inputs(1 + (thread + turn) % 8, seed=thread * 50 + turn)
            assert_affine(inputs, **{name: tensor.numpy() for name, tensor in model(inputs).items()})

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_a_run_lets_other_threads_work_and_a_daemon_lets_python_exit(cpu_engine):
    # With no switching by the clock, the main thread gets its turn only if a run gives the GIL up.
    script = """if True:
        import sys, threading, numpy as np, ingot
        model, inputs = ingot.Model.load(sys.argv[1]), {"x": np.ones((2, 3), np.float32)}
        model(inputs)
        def work():
            while True:
                model(inputs)
        sys.setswitchinterval(1000)
        threading.Thread(target=work, daemon=True).start()
        print(sorted({"torch", "onnx"} & set(sys.modules)))
    """
    assert harness.run(sys.executable, "-c", script, cpu_engine("square"), timeout=100).stdout == "[]\n"


def test_a_model_keeps_nothing_of_a_call_and_unloads_with_its_last_reference(cpu_engine, tmp_path):
    path = shutil.copy(cpu_engine("lookup"), tmp_path / "only.engine")
    model, ids = ingot.Model.load(path), np.arange(3)
    before = sys.getrefcount(ids)
    model({"ids": ids})
    assert sys.getrefcount(ids) == before
    assert str(path) in Path("/proc/self/maps").read_text()
    del model
    assert str(path) not in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize("mode", ["device", "host"])
def test_a_benchmark_sums_up_its_durations_and_writes_the_outputs(engine, mode):
    model = ingot.Model.load(engine("square"))
    y = np.zeros((2, 3), np.float32)
    result = model.benchmark({"x": normal(2, 3)}, {"y": y}, warmup_iter=2, benchmark_iter=7, mode=mode)
    times = result.durations_ms
    assert (result.iterations, result.warmup_iterations, len(times)) == (7, 2, 7)
    assert 0 < min(times) == result.min_ms <= result.mean_ms <= result.max_ms == max(times)
    assert (result.mean_ms, result.std_dev_ms) == pytest.approx((statistics.mean(times), np.std(times)))
    np.testing.assert_array_equal(y, normal(2, 3) ** 2)
    assert model.benchmark({"x": y}, warmup_iter=0, benchmark_iter=1, mode=mode).std_dev_ms == 0


@pytest.mark.parametrize("options", [{"mode": "wall"}, {"benchmark_iter": 0}, {"warmup_iter": -1}])
def test_a_benchmark_refuses_options_that_make_no_sense(cpu_engine, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ingot.Model.load(cpu_engine("square")).benchmark({"x": normal(2, 3)}, **options)


def test_a_trace_has_a_span_for_each_kernel_and_lands_beside_the_engine(engine, tmp_path):
    model = ingot.Model.load(shutil.copy(engine("affine"), tmp_path / "net.engine"))
    outputs = model(affine_inputs(2), save_trace=True)
    assert_affine(affine_inputs(2), outputs["y"].numpy(), outputs["total"].numpy())
    spans = [e for e in json.loads((tmp_path / "net.trace.json").read_text())["traceEvents"] if e["ph"] == "X"]
    assert len(spans) == len(model._program.launches())
    assert all(span["dur"] > 0 and span["args"]["kernel"] for span in spans)
    assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in itertools.pairwise(spans))

    model(affine_inputs(2), save_trace=True, trace_name=tmp_path / "mine.json")
    assert json.loads((tmp_path / "mine.json").read_text())["traceEvents"]
    for name, problem in (("absent/t.json", "can't write the trace"), ("net.engine", "would replace the engine")):
        with pytest.raises(ingot.Error, match=problem):
            model(affine_inputs(2), save_trace=True, trace_name=tmp_path / name)
    with pytest.raises(ValueError, match="save_trace is not set"):
        model(affine_inputs(2), trace_name="t.json")


def test_a_tensor_copies_in_and_out(gpu):
    array = normal(3, 2).T
    tensor = ingot.Tensor.from_numpy(array, device=gpu)
    array[:] = 0
    tensor.numpy()[:] = 0
    assert (tensor.shape, tensor.dtype, tensor.device) == ((2, 3), np.float32, gpu)
    for copy in (tensor.numpy(), np.array(tensor), np.from_dlpack(tensor, device="cpu")):
        np.testing.assert_array_equal(copy, normal(3, 2).T, strict=True)
    assert ingot.Tensor.from_numpy(np.zeros((0, 3), np.int8), gpu).numpy().shape == (0, 3)


def test_a_host_tensor_shares_its_memory_for_as_long_as_it_is_used():
    tensor = ingot.Tensor.from_numpy(np.arange(1 << 20))
    view = np.asarray(tensor)
    assert np.shares_memory(view, np.from_dlpack(tensor))
    del tensor
    gc.collect()
    np.testing.assert_array_equal(view, np.arange(1 << 20))


def test_a_tensor_refuses_a_gpu_that_is_not_there():
    with pytest.raises(ingot.Error, match=r"NVIDIA driver|no GPU 99"):
        ingot.Tensor.from_numpy(normal(2), 99)


def test_a_missing_installation_is_named():
    script = "import ingot; ingot.Model"
    result = harness.run(sys.executable, "-c", script, env={**os.environ, "INGOT": "/absent/ingot"}, status=1)
    assert "ingot.Error: can't find the program '/absent/ingot'" in result.stderr


def test_the_example_runs(package):
    output = harness.run(sys.executable, harness.ROOT / "examples/python/run_package.py", package).stdout
    assert "y: float32 (2, 3), which sums to 6" in output
