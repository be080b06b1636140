"""Checks that the trace is the model also where a frame or a layer has no sites.

The export can't see a model's own test for that: it is told that every layer has some.
"""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ingot._prepare import assumptions, dynamic_dims
from ingot._prepare.dynamic_dims import DynamicDim
from ingot._prepare.errors import PrepareError
from ingot._prepare.flatten import FlatModel
from ingot._prepare.sparse.layers import Layers

_FEW_SITES = 64
_ADVICE = "take that test out of the model, since Ingot's layers need none"


class _Emptying(TorchDispatchMode):
    """Makes the strided layers whose result has this extent give no sites, to see what the model then does."""

    def __init__(self, extent: Sequence[int]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._extent = list(extent)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is torch.ops.ingot_sparse.active_sites.default and args[1].tolist() == self._extent:
            return result.new_empty(0)
        return result


def check(
    program: torch.export.ExportedProgram,
    model: FlatModel,
    dims: Sequence[DynamicDim],
    site_axes: Sequence[tuple[str, int]],
    layers: Layers,
) -> list[dict[str, int]]:
    """Returns the sizes at which the two agreed, with no layer emptied."""
    trace = assumptions.runnable(program)
    sample = dynamic_dims.tracing_sizes(model.inputs, dims)
    counting = [dim for dim in dims if (dim.input, dim.axis) in site_axes]
    few = sample | {dim.symbol: max(dim.min, min(_FEW_SITES, sample[dim.symbol])) for dim in counting}
    empty = sample | {dim.symbol: 0 for dim in counting}
    can_be_empty = bool(counting) and all(dim.min == 0 for dim in counting)

    def difference(sizes: Mapping[str, int], extent: Sequence[int] | None = None) -> str | None:
        with contextlib.nullcontext() if extent is None else _Emptying(extent):
            return assumptions.difference(trace, model, dims, sizes)

    if problem := difference(few):
        raise PrepareError(
            f"on a few of the sample's sites the model takes another path than the exported one, which {problem}; "
            "it may test their number, or use the name int as a type while it also calls int() on a tensor or a size"
        )
    strided = dict(layers.strided)
    if can_be_empty and (problem := difference(empty)):
        raise PrepareError(
            f"when a frame has no sites, the model takes another path than the exported one, which {problem}; {_ADVICE}"
        )
    for extent, name in reversed(strided.items()):
        if problem := difference(few, extent):
            raise PrepareError(
                f"when {name} has no sites, the model takes another path than the exported one, which {problem}; "
                f"{_ADVICE}"
            )
    return [few, empty] if can_be_empty else [few]
