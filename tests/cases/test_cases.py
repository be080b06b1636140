import json
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

from cli.harness import ingot, load, run_package, unpack
from ingot import Model

ONNX_CASES, TORCH_CASES = (
    sorted(path.parent for path in Path(__file__).parent.glob(f"*/model.{kind}")) for kind in ("onnx", "py")
)
each_arch = pytest.mark.parametrize("arch", ["cpu", pytest.param("native", marks=pytest.mark.gpu)])


@pytest.mark.parametrize("case", ONNX_CASES, ids=lambda case: case.name)
@each_arch
def test_the_package_gives_the_expected_outputs(arch, case, tmp_path):
    settings = json.loads((case / "case.json").read_text())
    files = ["--onnx", case / "model.onnx", "--npz", case / "inputs.npz", "-o", "p.tgz"]
    ingot("compile", *files, "-a", arch, "-p", settings["precision"], cwd=tmp_path)
    run_package(unpack(tmp_path / "p.tgz", tmp_path / "p"), case / "inputs.npz", tmp_path / "outputs.npz")

    got, expected = load(tmp_path / "outputs.npz"), load(case / "expected.npz")
    assert got.keys() == expected.keys()
    for name, array in expected.items():
        if array.dtype.kind == "f":
            np.testing.assert_allclose(got[name], array, settings["rtol"], settings["atol"], err_msg=name, strict=True)
        else:
            np.testing.assert_array_equal(got[name], array, err_msg=name, strict=True)


@pytest.mark.parametrize("case", TORCH_CASES, ids=lambda case: case.name)
@each_arch
@torch.no_grad()
def test_a_fresh_package_follows_a_fresh_model_from_call_to_call(arch, case, tmp_path):
    settings = json.loads((case / "case.json").read_text())
    options = ["-a", arch, "-p", settings["precision"], "-o", "p.tgz", "--bench-iters", 1, *settings["flags"]]
    assert "PASS" in ingot("build", case / "model.py", *options, cwd=tmp_path).stdout

    source = runpy.run_path(case / "model.py")
    module, model = source["Model"]().eval(), Model.load(tmp_path / "p.tgz")
    for arguments in source["get_later_args"]():
        got = model(dict(zip(model.input_tensors_info, arguments, strict=True)))["output_0"]
        torch.testing.assert_close(torch.from_dlpack(got), module(*arguments))
