"""Reductions and sorting. Their translations get a tensor with at least one axis, and the axes by name."""

import math
from typing import Any

import torch

from ingot._prepare.aten.rules.table import (
    TRANSLATE,
    Tensor,
    Unsupported,
    accumulator,
    aten,
    cast,
    is_integral,
    known,
    positions,
    rule,
    scalar,
    spell,
)


def _axes(x: Tensor, dim: Any) -> list[int]:
    """In torch, an empty list of axes means all of them."""
    listed = [dim] if isinstance(dim, int) else list(dim or range(x.dim()))
    return [axis % x.dim() for axis in listed] if x.dim() else []


def _count(x: Tensor, axes: list[int]) -> Any:
    return math.prod(x.shape[axis] for axis in axes)


def _filled_result(x: Tensor, axes: list[int], keepdim: bool, value: float) -> Tensor:
    sizes = [1 if axis in axes else size for axis, size in enumerate(x.shape) if keepdim or axis not in axes]
    return x.new_full(sizes, value)


# This is what each reduction gives for no elements.
_NEUTRAL = {aten.sum.dim_IntList: 0, aten.mean.dim: math.nan, aten.prod.dim_int: 1, aten.logsumexp.default: -math.inf}


@rule("sum.dim_IntList mean.dim prod.dim_int logsumexp")
def _accumulate(op: Any, x: Tensor, dim: Any, keepdim: bool = False, *, dtype: Any = None) -> Any:
    axes = _axes(x, dim)
    is_real = op is aten.logsumexp.default and is_integral(x)
    result_type = torch.get_default_dtype() if is_real else accumulator(x, dtype)
    y = cast(x, result_type)
    if not axes:
        return y.clone()
    if known(_count(x, axes) == 0):
        return _filled_result(y, axes, keepdim, _NEUTRAL[op])
    y = cast(y, accumulator(y))  # ONNX doesn't add up booleans or narrow integers.
    if y is x and dtype is None and dim not in (None, [], ()):
        return TRANSLATE
    return cast(op(y, dim if isinstance(dim, int) else axes, keepdim), result_type)


def _product(x: Tensor, dim: Any = None, *, dtype: Any = None) -> Tensor:
    result = cast(x, accumulator(x, dtype))
    for axis in sorted(_axes(x, dim), reverse=True):
        result = aten.prod.dim_int(result, axis, dtype=result.dtype)
    return result.clone() if result is x else result


spell("sum", lambda x, dtype=None: aten.sum.dim_IntList(x, None, dtype=dtype))
spell("mean", lambda x, dtype=None: aten.mean.dim(x, None, dtype=dtype))
spell("prod", _product)


@rule("amax amin")
def _extreme(op: Any, x: Tensor, dim: Any = (), keepdim: bool = False) -> Any:
    if x.dim() == 0:
        return x.clone()
    if x.dtype in (torch.bool, torch.int16):
        return cast(op(cast(x, torch.int32), dim, keepdim), x.dtype)
    return TRANSLATE if dim else op(x, _axes(x, dim), keepdim)


@rule("argmax argmin")
def _position_of_extreme(op: Any, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None or x.dim() == 0:
        return op(x.reshape(-1), 0).reshape([1] * x.dim() if keepdim else [])
    return op(cast(x, torch.int32), dim, keepdim) if x.dtype in (torch.bool, torch.int16) else TRANSLATE


spell("max", aten.amax.default)
spell("min", aten.amin.default)
spell("max.dim", lambda x, dim, keepdim=False: (x.amax(dim, keepdim), aten.argmax(x, dim, keepdim)))
spell("min.dim", lambda x, dim, keepdim=False: (x.amin(dim, keepdim), aten.argmin(x, dim, keepdim)))


@rule("any any.dim any.dims all all.dim all.dims")
def _any_or_all(op: Any, x: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    is_any = op.overloadpacket is aten.any
    found = cast(x, torch.bool) if is_any else ~cast(x, torch.bool)
    if dim not in ([], ()) and (axes := _axes(x, dim)):
        marks = cast(found, torch.int32)
        is_empty = known(_count(x, axes) == 0)
        # Of no elements, ONNX's maximum is the lowest integer.
        found = (_filled_result(marks, axes, keepdim, 0) if is_empty else marks.amax(axes, keepdim)) > 0
    return cast(found if is_any else ~found, torch.uint8 if x.dtype == torch.uint8 else torch.bool).clone()


@rule("var.correction var_mean.correction std.correction std_mean.correction")
def _variance(op: Any, x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    if x.is_complex():
        raise Unsupported("on complex numbers")
    axes, wide = _axes(x, dim), cast(x, torch.promote_types(x.dtype, torch.float32))
    deviation = wide - wide.mean(axes, True)
    count, correction = _count(x, axes), 1 if correction is None else correction
    squares = deviation * deviation
    spread = (
        squares.sum(axes, keepdim) / torch.sym_max(count - correction, 0) if correction else squares.mean(axes, keepdim)
    )
    spread = cast(spread.sqrt() if op.overloadpacket in (aten.std, aten.std_mean) else spread, x.dtype)
    return spread if op.overloadpacket in (aten.var, aten.std) else (spread, x.mean(axes, keepdim))


@rule("linalg_vector_norm")
def _norm(op: Any, x: Tensor, ord: Any = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    axes = _axes(x, dim)
    y = cast(x, dtype).abs() if x.is_complex() else cast(x, dtype)
    if known(_count(x, axes) == 1):
        single = cast(y != 0, y.dtype) if ord == 0 else y.abs()
        return single if keepdim or not axes else single.squeeze(axes)
    if known(_count(x, axes) == 0):
        return _filled_result(y, axes, keepdim, 0)
    if ord not in (0, 1, 2, math.inf, -math.inf):
        wide = cast(y, torch.promote_types(y.dtype, torch.float32))
        return cast((wide.abs() ** ord).sum(axes, keepdim) ** (1 / ord), y.dtype)
    return TRANSLATE if y is x and dim else op(y, ord, axes, keepdim)


@rule("_softmax _log_softmax")
def _softmax(op: Any, x: Tensor, dim: int, half_to_float: bool) -> Any:
    return op(cast(x, torch.float32), dim, False) if half_to_float else TRANSLATE


@rule("sort")
def _sort(op: Any, x: Tensor, dim: int = -1, descending: bool = False) -> Any:
    if x.dim() == 0:
        return x.clone(), torch.zeros_like(x, dtype=torch.int64)
    if x.dtype != torch.bool:
        return TRANSLATE
    values, indices = op(cast(x, torch.int32), dim, descending)
    return cast(values, x.dtype), indices


# ONNX's TopK is always stable.
spell("sort.stable", lambda x, *, stable, dim=-1, descending=False: aten.sort.default(x, dim, descending))


@rule("topk")
def _topk(op: Any, x: Tensor, k: Any, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    if x.dim() == 0:
        return aten.sort.default(x)
    return TRANSLATE if sorted else op(x, k, dim, largest, True)


@rule("searchsorted.Tensor searchsorted.Scalar")
def _searchsorted(
    _: Any, row: Tensor, x: Any, *, out_int32: bool = False, right: bool = False, side: Any = None, sorter: Any = None
) -> Tensor:
    """Counts the elements that come before each value, which needs no order."""
    values = x.unsqueeze(-1) if isinstance(x, torch.Tensor) else x
    row = row if row.dim() == 1 else row.unsqueeze(-2)
    if isinstance(x, torch.Tensor):
        dtype = torch.result_type(row, x)
        row, values = cast(row, dtype), cast(values, dtype)
    later = row > values if right or side == "right" else row >= values
    return cast((~later).sum(-1), torch.int32 if out_int32 else torch.int64)


spell("bucketize.Tensor bucketize.Scalar", lambda x, edges, **options: torch.searchsorted(edges, x, **options))


@rule("cdist")
def _cdist(_: Any, a: Tensor, b: Tensor, p: float = 2.0, compute_mode: Any = None) -> Tensor:
    gaps = a.unsqueeze(-2) - b.unsqueeze(-3)
    if known(gaps.numel() == 0):
        return gaps.new_zeros(gaps.shape[:-1])
    # torch's greatest gap leaves a NaN out, and its count of the gaps doesn't.
    if p == 0:
        return gaps.abs().ceil().clamp(max=1).sum(-1)
    return torch.linalg.vector_norm(torch.where(gaps.isnan(), 0.0, gaps) if p == math.inf else gaps, p, dim=-1)


@rule("_pdist_forward")
def _pdist(_: Any, x: Tensor, p: float = 2.0) -> Tensor:
    if not isinstance(x.shape[0], int):
        raise Unsupported("of a dynamic number of rows")
    rows, columns = torch.triu_indices(x.shape[0], x.shape[0], 1, device=x.device)
    if p == math.inf and not known(x.shape[1] == 0):  # Unlike that of cdist, this maximum keeps a NaN.
        return (x[rows] - x[columns]).abs().amax(1)
    return torch.cdist(x[rows].unsqueeze(1), x[columns].unsqueeze(1), p).reshape(-1)


@rule("histc")
def _histc(_: Any, x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    dtype, x = x.dtype, cast(x.reshape(-1), torch.promote_types(x.dtype, torch.float32))
    low, high = scalar(min, x), scalar(max, x)
    if min == max:  # The range is then the data's, and one that is a single point grows by 1 each way.
        low, high = (low, high) if known(x.numel() == 0) else (x.amin(), x.amax())
        low, high = torch.where(low == high, low - 1, low), torch.where(low == high, high + 1, high)
    inside = (x >= low) & (x <= high)
    bin_of = cast(torch.where(inside, (x - low) * bins / (high - low), 0), torch.int64).clamp(0, bins - 1)
    return cast(bin_of.new_zeros(bins).scatter_add(0, bin_of, cast(inside, torch.int64)), dtype)


@rule("bincount")
def _bincount(_: Any, x: Tensor, weights: Tensor = None, minlength: int = 0) -> Any:
    if weights is not None or not isinstance(minlength, int):
        raise Unsupported("with weights or a dynamic length")
    return TRANSLATE


@rule("unique_consecutive")
def _runs(_: Any, x: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: Any = None) -> Any:
    rows, axis = (x.reshape(-1), 0) if dim is None else (x, dim % x.dim())
    index = positions(rows.shape[axis], x)
    changes = rows != rows.index_select(axis, (index - 1).clamp(min=0))
    is_first = (index == 0) | changes.any([other for other in range(rows.dim()) if other != axis])
    starts = is_first.nonzero().select(1, 0)
    run_of = is_first.cumsum(0) - 1
    counts = torch.zeros_like(starts).scatter_add(0, run_of, torch.ones_like(run_of))
    inverse = run_of.reshape(x.shape) if dim is None else run_of
    unasked = index.new_zeros(0)
    return rows.index_select(axis, starts), inverse if return_inverse else unasked, counts if return_counts else unasked


@rule("_unique2")
def _unique(_: Any, x: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False) -> Any:
    """ONNX's Unique takes all NaNs for one value, and torch each for its own."""
    if x.dtype == torch.int64:
        return TRANSLATE
    ordered, order = x.reshape(-1).sort()
    values, run_of, counts = aten.unique_consecutive.default(ordered, return_inverse, return_counts)
    return values, run_of.scatter(0, order, run_of).reshape(x.shape) if return_inverse else run_of, counts


@rule("unique_dim")
def _unique_rows(op: Any, x: Tensor, *args: Any) -> Any:
    if x.dtype != torch.bool:
        return TRANSLATE
    values, *others = op(cast(x, torch.int64), *args)
    return cast(values, x.dtype), *others
