"""Holds the reference, which Ingot's own operators computed, against spconv itself."""

import contextlib
import io
from collections.abc import Iterator, Mapping
from typing import Any
from unittest import mock

import torch
from spconv.pytorch import ConvAlgo, conv, core, pool
from torch import nn

from ingot._prepare import eager
from ingot._prepare.errors import PrepareError
from ingot._prepare.events import Events
from ingot._prepare.flatten import FlatModel

_ROUNDINGS = 1000


@contextlib.contextmanager
def _working_on_a_cpu(model: nn.Module) -> Iterator[None]:
    """Works around spconv on a CPU, where it has only its native algorithm, adds a bias only in training, and assumes
    that the coordinates are row-major. Its threads also race.
    """
    construct = core.SparseConvTensor.__init__

    def construct_row_major(x: Any, features: Any, indices: torch.Tensor, *args: Any, **kwargs: Any) -> None:
        construct(x, features, indices.contiguous(), *args, **kwargs)

    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(core.SparseConvTensor, "__init__", construct_row_major))
        for module in model.modules():
            if isinstance(module, conv.SparseConvolution | pool.SparseMaxPool):
                stack.enter_context(mock.patch.multiple(module, algo=ConvAlgo.Native, training=True))
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        yield


def _agree(ours: torch.Tensor, theirs: torch.Tensor) -> bool:
    """spconv has its sites in another order, and the model may have put them along any axis."""
    if ours.shape != theirs.shape:
        return False
    slack = min(_ROUNDINGS * torch.finfo(ours.dtype).eps, 0.05) if ours.is_floating_point() else 0
    ours, theirs = (tensor.double().nan_to_num(0, 0, 0) for tensor in (ours, theirs))
    ordered = ((ours.sort(axis).values, theirs.sort(axis).values) for axis in range(ours.dim()))
    limit = slack * theirs.norm()
    return bool((ours - theirs).norm() <= limit) or any((a - b).norm() <= limit for a, b in ordered)


def compare(model: FlatModel, reference: Mapping[str, torch.Tensor], events: Events) -> None:
    on_cpu = not any(tensor.is_cuda for tensor in model.inputs.values())
    try:
        with contextlib.redirect_stderr(io.StringIO()), contextlib.ExitStack() as stack:
            if on_cpu:
                stack.enter_context(_working_on_a_cpu(model))
            theirs = eager.outputs(model)
    except PrepareError as error:
        events.note(f"the reference is not checked against spconv's own kernels, since {error}")
        return
    for name in (name for name in reference if not _agree(reference[name], theirs[name])):
        events.note(
            f"spconv's own kernels give another '{name}' than the reference has; they do if the model relies on the "
            "order of a layer's sites"
        )
