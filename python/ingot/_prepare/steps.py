"""What `ingot prepare` does, in order."""

import argparse
import contextlib
import io
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch

from ingot._prepare import dynamic_dims, eager, export, files, model_file, state, tensorrt
from ingot._prepare.dynamic_dims import DynamicDim
from ingot._prepare.errors import PrepareError
from ingot._prepare.events import Events
from ingot._prepare.flatten import FlatModel

if TYPE_CHECKING:
    from ingot._prepare.sparse import SparseExport


def _sparse_export(
    model: FlatModel, frames: Sequence[tuple[object, ...]], options: argparse.Namespace, events: Events
) -> "SparseExport | None":
    if "spconv.pytorch" not in sys.modules:
        return None
    from ingot._prepare.sparse import Options, SparseExport

    chosen = Options(options.nnz_headroom, options.physical_nnz_bounds, options.capture_safe)
    return SparseExport(model, frames, chosen, events)


def _survey_sparse_layers(
    model: FlatModel,
    frames: Sequence[tuple[object, ...]],
    dims: list[DynamicDim],
    options: argparse.Namespace,
    events: Events,
) -> tuple["SparseExport | None", list[DynamicDim]]:
    if sparse := _sparse_export(model, frames, options, events):
        with sparse.standing_in():
            ranged = sparse.survey(dims)
        if ranged is not None and options.trt_version:
            raise PrepareError("--trt-version: TensorRT has no operators for the model's sparse layers")
        if ranged is not None:
            return sparse, ranged
    if len(frames) > 1:
        events.note("the model has no sparse layers, so only the first frame of get_fwd_args() is used")
    if options.nnz_headroom or options.physical_nnz_bounds or options.capture_safe:
        events.note(
            "the model has no sparse layers for --nnz-headroom, --physical-nnz-bounds or --capture-safe to change"
        )
    return None, dims


def _time(
    model: FlatModel, is_sparse: bool, options: argparse.Namespace, events: Events
) -> tuple[dict[str, torch.Tensor], str]:
    if options.bench_iters == 0:
        return {}, ""
    try:
        # spconv prints its tensors when it fails, as its CPU build does on any bias.
        with contextlib.redirect_stderr(io.StringIO() if is_sparse else sys.stderr):
            times, device = eager.benchmark(model, options.bench_warmup, options.bench_iters, events)
    except PrepareError as error:
        if not is_sparse:
            raise
        events.note(f"the reference has no times of spconv's, since {error}")
        return {}, ""
    return {"benchmark_timings_ms": times}, device


def prepare(options: argparse.Namespace, events: Events) -> None:
    release = tensorrt.Release.parse(options.trt_version) if options.trt_version else None
    events.progress("loading the model")
    module, frames = model_file.load(options.model)
    model = FlatModel(module, frames[0], options.debug_taps)
    dims = dynamic_dims.resolve(options.dynamic_dim, model.inputs)
    files.check_storable(model.inputs)
    # The search for state has sparse layers of its own, so that its calls don't count towards their sizes.
    trial = _sparse_export(model, frames, options, events)

    events.progress("running the model")
    with contextlib.ExitStack() as staging:
        with state.refused(model, dims, trial.standing_in if trial else contextlib.nullcontext):
            sparse, dims = _survey_sparse_layers(model, frames, dims, options, events)
            standing_in = sparse.standing_in if sparse else contextlib.nullcontext
            with standing_in():
                outputs = eager.outputs(model)
                files.check_storable(outputs)
            if sparse:
                sparse.check_against_spconv(outputs)

            # A failure must not leave a new ONNX file beside the inputs and the reference of an older one.
            path = staging.enter_context(files.staged(options.onnx_out))
            events.progress("exporting to ONNX")
            with standing_in():
                outputs |= export.export(
                    model, list(outputs), path, events, dims, release, options.plugin, options.debug_plugin_taps, sparse
                )
        times, device = _time(model, sparse is not None, options, events)
        files.write_npz(options.outputs_out, outputs | times)
        files.write_npz(options.npz_out, model.inputs | (sparse.extra_inputs if sparse else {}))
    capacities = sparse.capacities_as_json() if sparse else "[]"
    events.result(source=f"torch {torch.__version__}", benchmark_device=device, capacities=capacities)
