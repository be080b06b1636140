"""Runs one of the onnx package's operator cases, and checks its outputs."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from ingot import backend

SHIPPED = Path(onnx.__file__).parent / "backend/test/data/node"
LIST = Path(__file__).with_name("passing_node_cases.txt")
PASSING = set(LIST.read_text().split())
# These store 1.9e-7 where the exact answer is 0, which is outside their own tolerance. They are held to the exact
# answer instead, and never counted as passing.
MISSTATED = {"test_dft_inverse", "test_dft_inverse_opset19"}
# These store one draw of NumPy's generator. They are held to the values that a draw may have, and not counted either.
RANDOM = {
    *(f"test_bernoulli{kind}{form}" for kind in ("", "_double", "_seed") for form in ("", "_expanded")),
    *(f"test_training_dropout{kind}{mask}" for kind in ("", "_default") for mask in ("", "_mask")),
}
# Errors that are Ingot's own fault, and no reason to give a user.
BREAKDOWN = re.compile(r"internal error|invalid (graph|plan|fusion)|can't (compile|load) kernel|CUDA_ERROR|std::|_M_")


def load_tensors(case: Path, kind: str) -> list[np.ndarray]:
    (data,) = case.glob("test_data_set_*")
    count = len(list(data.glob(f"{kind}_*.pb")))
    return [numpy_helper.to_array(onnx.load_tensor(data / f"{kind}_{position}.pb")) for position in range(count)]


def expected_outputs(case: Path) -> list[np.ndarray]:
    if case.name not in MISSTATED:
        return load_tensors(case, "output")
    exact = np.fft.ifft(load_tensors(case, "input")[0].astype(np.float64) @ [1, 1j], axis=1)
    return [np.stack([exact.real, exact.imag], -1).astype(np.float32)]


def check_outputs(case: Path, outputs: Iterable[np.ndarray]) -> None:
    stated = json.loads((case / "data.json").read_text()) if (case / "data.json").exists() else {}
    # The defaults are those of onnx's own runner.
    rtol, atol = stated.get("rtol", 1e-3), stated.get("atol", 1e-7)
    for got, expected in zip(outputs, expected_outputs(case), strict=True):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape), f"got {got!r}, expected {expected!r}"
        if expected.dtype.kind in "iub":
            np.testing.assert_array_equal(got, expected)
        else:
            np.testing.assert_allclose(got.astype(np.float64), expected.astype(np.float64), rtol, atol)


def check_draw(case: Path, outputs: list[np.ndarray]) -> None:
    assert [(x.dtype, x.shape) for x in outputs] == [(x.dtype, x.shape) for x in load_tensors(case, "output")]
    x, *rest = load_tensors(case, "input")
    kept = outputs[0] != 0
    assert 0 < kept.mean() < 1
    np.testing.assert_allclose(outputs[0], kept * (x / (1 - rest[0]) if rest else 1), rtol=1e-6)
    assert all(np.array_equal(mask, kept) for mask in outputs[1:])


def run(case: Path, device: str) -> str | None:
    """Through `ingot.backend`. Returns the reason if the case is refused, and raises if an output is wrong."""
    try:
        prepared = backend.prepare(case / "model.onnx", device, tune=False)
        outputs = prepared.run(load_tensors(case, "input"))
    except backend.Error as error:
        if BREAKDOWN.search(str(error)):
            raise
        return str(error)
    (check_draw if case.name in RANDOM else check_outputs)(case, list(outputs))
    return None
