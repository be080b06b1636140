import json
import os
import sys

import numpy as np
import onnx
import onnxruntime

from cli.harness import ROOT, ingot, load, refusal, run

OUTPUTS = ("--onnx-out", "model.onnx", "--npz-out", "inputs.npz")


def test_inputs_are_named_after_the_parameters_and_outputs_are_numbered(prepared):
    graph = onnx.load(prepared.onnx).graph
    assert [value.name for value in graph.input] == list(load(prepared.inputs)) == ["image", "shift"]
    assert [value.name for value in graph.output] == ["output_0", "output_1"]


def test_the_reference_is_what_the_onnx_file_gives_in_eval_mode(prepared):
    reference = load(prepared.reference)
    outputs = onnxruntime.InferenceSession(prepared.onnx).run(None, load(prepared.inputs))
    assert len(outputs) == 2
    for position, output in enumerate(outputs):
        np.testing.assert_allclose(output, reference[f"output_{position}"], atol=1e-5)


def test_the_reference_has_times_a_version_and_hashes(prepared, gpu_present):
    reference = load(prepared.reference)
    assert reference["benchmark_timings_ms"].shape == (100,)
    assert (reference["benchmark_timings_ms"] > 0).all()
    assert (reference["ingot.benchmark_device"].tobytes() != b"CPU") == gpu_present
    assert reference["ingot.format_version"] == 1
    assert reference["ingot.input.image"].tobytes().startswith(b"float32[2,3,8,8] ")
    assert reference["ingot.inputs_hash"].size == 32


def test_fx_nodes_maps_every_node_to_its_module(prepared):
    document = json.loads((prepared.folder / "fx_nodes.json").read_text())
    assert document["format_version"] == 1
    assert list(document["nodes"]) == [node.name for node in onnx.load(prepared.onnx).graph.node]
    assert document["nodes"]["/features/0/Conv"] == {
        "op_type": "Conv",
        "module_path": "features.0",
        "module_class": "torch.nn.modules.conv.Conv2d",
        "call_index": 0,
        "modules": [
            ["", "net.Model", 0],
            ["features", "torch.nn.modules.container.Sequential", 0],
            ["features.0", "torch.nn.modules.conv.Conv2d", 0],
        ],
        "function": "conv2d",
        "function_call": 0,
        "reads": [],
        "fixed": False,
    }
    assert document["nodes"]["/features/2/Relu"]["reads"] == ["/features/1/BatchNormalization"]


def test_a_second_run_agrees_and_can_leave_the_times_out(prepared, tmp_path):
    (tmp_path / "onnx.py").write_text("raise SystemExit('the working folder must not shadow a library')")
    result = ingot("prepare", prepared.source, *OUTPUTS, "--reference-out=a/b.npz", "--bench-iters=0", cwd=tmp_path)
    assert result.stdout.splitlines() == [
        f"wrote {f}" for f in ("model.onnx", "fx_nodes.json", "inputs.npz", "a/b.npz")
    ]
    assert "forward is running" in result.stderr
    first, second = load(prepared.reference), load(tmp_path / "a/b.npz")
    assert "benchmark_timings_ms" not in second
    for name in ("output_0", "ingot.inputs_hash"):
        np.testing.assert_array_equal(first[name], second[name])


def test_an_error_in_a_neighbour_is_shown_with_its_line_and_nothing_is_written(tmp_path):
    source = tmp_path / "source"
    source.mkdir()
    (source / "model.py").write_text("import layers\n")
    (source / "layers.py").write_text("width = 4\nheight = width / 0\n")
    error = refusal("prepare", source / "model.py", *OUTPUTS, cwd=tmp_path)
    assert "ZeroDivisionError" in error
    assert "layers.py:2: height = width / 0" in error
    assert "importlib" not in error
    assert list(tmp_path.iterdir()) == [source]


def test_a_failure_after_the_export_leaves_the_older_files(prepared, tmp_path):
    older = ("model.onnx", "fx_nodes.json", "inputs.npz", "model.reference.npz")
    for name in older:
        (tmp_path / name).write_text("older")
    source = prepared.folder / "fails_when_timed.py"
    source.write_text(
        "from net import *\n"
        "def refuse(*_): raise RuntimeError('it stays here')\n"
        "Model._apply = refuse  # Timing moves the model to its device.\n"
    )
    assert "timing the model failed" in refusal("prepare", source, *OUTPUTS, cwd=tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(older, "older")


def test_a_python_that_dies_is_reported(tmp_path):
    (tmp_path / "model.py").write_text("import os\nos._exit(7)\n")
    assert "exited with status 7" in refusal("prepare", "model.py", *OUTPUTS, cwd=tmp_path)


def test_bad_paths_are_refused(prepared, tmp_path):
    assert "absent.py: No such file" in refusal("prepare", "absent.py", *OUTPUTS, cwd=tmp_path)
    assert "is not Python source" in refusal("prepare", prepared.onnx, *OUTPUTS, cwd=tmp_path)
    error = refusal("prepare", prepared.source, *OUTPUTS, "--reference-out", "./inputs.npz", cwd=tmp_path)
    assert "as something else too" in error


def test_a_python_without_ingot_or_torch_is_named(prepared, tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare")

    def error_with(python, path=""):
        environment = {**os.environ, "INGOT_PYTHON": str(python), "PYTHONPATH": str(path)}
        return refusal("prepare", prepared.source, *OUTPUTS, cwd=tmp_path, env=environment)

    python = tmp_path / "bare/bin/python"
    assert "INGOT_PYTHON is 'no-such-python'" in error_with("no-such-python")
    assert f"{python} can't run the module ingot._prepare" in error_with(python)
    assert "pip install torch" in error_with(python, ROOT / "python")
