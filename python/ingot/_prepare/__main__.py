"""Exports a model file. `ingot prepare` runs this, then seals the outputs into a reference with the inputs' hashes."""

import argparse
import ctypes
import os
import signal
import sys
from pathlib import Path

from ingot._prepare.errors import PrepareError
from ingot._prepare.events import Events


def _prepare(options: argparse.Namespace, events: Events) -> None:
    events.progress("loading PyTorch")
    try:
        import onnxscript  # noqa: F401 - torch imports it only once the export has begun.
        import torch

        from ingot._prepare import dynamic_dims, eager, export, files, flatten, model_file, tensorrt
    except ModuleNotFoundError as error:
        raise PrepareError(
            f"{sys.executable} lacks the module '{error.name}'; run '{sys.executable} -m pip install torch onnx "
            "onnxscript', or set INGOT_PYTHON to a Python that has them"
        ) from error

    release = tensorrt.Release.parse(options.trt_version) if options.trt_version else None
    events.progress("loading the model")
    model = flatten.FlatModel(*model_file.load(options.model), options.debug_taps)
    dims = dynamic_dims.resolve(options.dynamic_dim, model.inputs)
    files.check_storable(model.inputs)
    events.progress("running the model")
    outputs = eager.outputs(model)
    files.check_storable(outputs)
    eager.note_if_unrepeatable(model, outputs, events)

    device = ""
    # A failure must not leave a new ONNX file beside the inputs and the reference of an older one.
    with files.staged(options.onnx_out) as onnx_out:
        events.progress("exporting to ONNX")
        outputs |= export.export(
            model, list(outputs), onnx_out, events, dims, release, options.plugin, options.debug_plugin_taps
        )
        if options.bench_iters > 0:
            outputs["benchmark_timings_ms"], device = eager.benchmark(
                model, options.bench_warmup, options.bench_iters, events
            )
        files.write_npz(options.outputs_out, outputs)
        files.write_npz(options.npz_out, model.inputs)
    events.result(source=f"torch {torch.__version__}", benchmark_device=device)


def _end_with_parent() -> None:
    """Or a killed `ingot` would leave this process exporting into folders that nobody will remove."""
    pr_set_pdeathsig = 1
    ctypes.CDLL(None).prctl(pr_set_pdeathsig, signal.SIGKILL)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m ingot._prepare", description=__doc__)
    parser.add_argument("model", type=Path)
    for name in ("--onnx-out", "--npz-out", "--outputs-out", "--events"):
        parser.add_argument(name, type=Path, required=True)
    for name in ("--bench-iters", "--bench-warmup"):
        parser.add_argument(name, type=int, default=0)
    for name in ("--debug-taps", "--dynamic-dim", "--plugin"):
        parser.add_argument(name, action="append", default=[])
    parser.add_argument("--trt-version")
    parser.add_argument("--debug-plugin-taps", action="store_true")
    options = parser.parse_args()

    # Standard output belongs to the `ingot` program, whose JSON a print in the model would spoil.
    os.dup2(2, 1)
    _end_with_parent()
    events = Events(options.events)
    try:
        _prepare(options, events)
    except PrepareError as error:
        events.error(str(error))
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
