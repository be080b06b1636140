"""Runs an ONNX file in onnxruntime, for a reference that owes nothing to Ingot. It needs no PyTorch."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

from ingot._prepare.events import Events


def _first_line(error: Exception) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:300]


def _open(onnxruntime: Any, model: Path) -> Any:
    options = onnxruntime.SessionOptions()
    # Its rewrites are no part of the model's meaning, and those to 8-bit kernels change the results.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    onnxruntime.set_default_logger_severity(4)
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _run(session: Any, inputs: Path, outputs: Path) -> None:
    with np.load(inputs) as arrays:
        results = session.run(None, dict(arrays))
    if not all(isinstance(result, np.ndarray) and result.dtype.kind in "biuf" for result in results):
        raise TypeError("an output is not a tensor of numbers")
    # The arrays are named by position, since not every tensor's name is valid in an archive.
    np.savez(outputs, *results)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("folder", type=Path, help="holds N.in.npz, and gets N.out.npz for each that can be run")
    parser.add_argument("samples", type=int)
    parser.add_argument("--events", type=Path, required=True)
    options = parser.parse_args()
    events = Events(options.events)
    events.progress("loading onnxruntime")
    try:
        import onnxruntime
    except ImportError:
        events.error(f"{sys.executable} has no onnxruntime")
        return 1
    try:
        session = _open(onnxruntime, options.model)
    except Exception as error:
        events.error(f"onnxruntime can't load the model: {_first_line(error)}")
        return 1

    problems = []
    for number in range(options.samples):
        events.progress("running onnxruntime", number, options.samples)
        try:
            _run(session, options.folder / f"{number}.in.npz", options.folder / f"{number}.out.npz")
        except Exception as error:
            problems.append(f"onnxruntime can't run the model: {_first_line(error)}")
    names = json.dumps([output.name for output in session.get_outputs()])
    events.result(version=onnxruntime.__version__, outputs=names, problem=next(iter(problems), ""))
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
