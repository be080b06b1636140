"""Medians, quantiles and their like, which are read off a sort. That is stable, and puts NaNs last."""

import math
from typing import Any

import torch

from ingot._prepare.aten.rules.table import Tensor, aten, cast, known, positions, rule, scalar


def _sorted_rows(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """The axis comes last in the values and in their places."""
    values, places = (x.movedim(dim, -1) if x.dim() else x.reshape(1)).sort()
    return values, places


def _as_reduced(column: Tensor, x: Tensor, dim: int, keepdim: bool) -> Tensor:
    return (column.movedim(-1, dim) if keepdim and x.dim() else column.squeeze(-1)).contiguous()


def _numbers_in(rows: Tensor) -> Tensor:
    return (~rows.isnan()).sum(-1, keepdim=True)


@rule("kthvalue")
def _kth_value(_: Any, x: Tensor, k: Any, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, ...]:
    return tuple(_as_reduced(part.narrow(-1, k - 1, 1), x, dim, keepdim) for part in _sorted_rows(x, dim))


@rule("median.dim nanmedian.dim")
def _median(op: Any, x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, ...]:
    """Of two middle values it is the lower. Where NaNs count, it is the first of those."""
    values, places = _sorted_rows(x, dim)
    count = _numbers_in(values)
    rank = (count - 1).clamp(min=0) // 2
    if op is aten.median.dim:
        rank = torch.where(count < values.shape[-1], count, rank)
    return tuple(_as_reduced(part.gather(-1, rank), x, dim, keepdim) for part in (values, places))


@rule("median nanmedian")
def _median_of_all(op: Any, x: Tensor) -> Tensor:
    if known(x.numel() == 0):
        return x.new_full([], math.nan if x.is_floating_point() else 0)
    return op.overloadpacket.dim(x.reshape(-1), 0)[0]


@rule("mode")
def _mode(_: Any, x: Tensor, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, ...]:
    """It is the least of the most frequent values, at its last place."""
    values, places = _sorted_rows(x, dim)
    ranks = positions(values.shape[-1], x)
    starts_run = values != values.index_select(-1, (ranks - 1).clamp(min=0))
    rank = (ranks - torch.where(starts_run, ranks, 0).cummax(-1).values).argmax(-1, keepdim=True)
    return tuple(_as_reduced(part.gather(-1, rank), x, dim, keepdim) for part in (values, places))


def quantile(
    skips_nan: bool,
    input: Tensor,
    q: Any,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """Stands in for torch's function, which looks at the values of `q`. One outside [0, 1] gives NaN."""
    x, q = input, q if isinstance(q, torch.Tensor) else scalar(q, input)
    values, _ = _sorted_rows(x.reshape(-1), 0) if dim is None else _sorted_rows(x, dim)
    count, shares = _numbers_in(values), q.reshape(-1)
    is_valid = (shares >= 0) & (shares <= 1) & (count > 0)
    if not skips_nan:
        is_valid = is_valid & (count == values.shape[-1])
    rank = torch.where(is_valid, shares * (count - 1), 0)
    if rounding := {"lower": torch.floor, "higher": torch.ceil, "nearest": torch.round}.get(interpolation):
        result = values.gather(-1, cast(rounding(rank), torch.int64))
    else:
        below, above = (values.gather(-1, cast(side, torch.int64)) for side in (rank.floor(), rank.ceil()))
        result = below.lerp(above, 0.5 if interpolation == "midpoint" else rank - rank.floor())
    reduced = range(x.dim()) if dim is None else [dim % max(x.dim(), 1)]
    shape = [1 if axis in reduced else size for axis, size in enumerate(x.shape) if keepdim or axis not in reduced]
    return torch.where(is_valid, result, math.nan).movedim(-1, 0).reshape([*q.shape, *shape]).contiguous()
