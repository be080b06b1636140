"""Reading and writing by index. Their translations get int64 indices, and sources of the right type and shape."""

import math
from typing import Any

import torch

from ingot._prepare.aten.rules.table import (
    TRANSLATE,
    Tensor,
    Unsupported,
    along,
    aten,
    cast,
    has_shape,
    is_integral,
    known,
    positions,
    rule,
    scalar,
    spell,
)

_MASKS = (torch.bool, torch.uint8)


def _as_positions(indices: list[Tensor]) -> list[Tensor]:
    """A mask becomes an index for each of its axes."""
    result: list[Tensor] = []
    for index in indices:
        if index is None or index.dtype not in _MASKS:
            result.append(index if index is None else cast(index, torch.int64))
        elif index.dim() == 0:
            raise Unsupported("with a mask of no axes")
        else:
            found = index.nonzero()
            result += [found.select(1, axis) for axis in range(index.dim())]
    return result


def _are_positions(indices: list[Tensor]) -> bool:
    return all(index is None or index.dtype == torch.int64 for index in indices)


@rule("index.Tensor")
def _index(op: Any, x: Tensor, indices: list[Tensor]) -> Any:
    given = [index for index in indices if index is not None]
    is_one_mask = len(given) == 1 and given[0].dtype == torch.bool and given[0].dim() > 0 and indices[0] is not None
    return TRANSLATE if _are_positions(indices) or is_one_mask else op(x, _as_positions(indices))


@rule("index_put")
def _index_put(op: Any, x: Tensor, indices: list[Tensor], values: Tensor, accumulate: bool = False) -> Any:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    axis, first = given[0]
    if len(given) == 1 and first.dtype in _MASKS and known(values.numel() == 1):
        # One value needs no count of the places, for which a run would have to wait.
        mask, value = cast(first, torch.bool), cast(values, x.dtype).reshape([])
        for _ in range(x.dim() - axis - mask.dim()):
            mask = mask.unsqueeze(-1)
        return torch.where(mask, x + value if accumulate else value, x)
    if accumulate and x.dtype == torch.bool:
        return op(cast(x, torch.int64), indices, cast(values, torch.int64), True) != 0
    if values.dtype != x.dtype:
        return op(x, indices, cast(values, x.dtype), accumulate)
    is_one_mask = len(indices) == 1 and first.dtype == torch.bool and first.dim() > 0
    return TRANSLATE if _are_positions(indices) or is_one_mask else op(x, _as_positions(indices), values, accumulate)


spell("take", lambda x, index: x.reshape(-1)[index.unsqueeze(0)].squeeze(0))
spell("_unsafe_index.Tensor", aten.index.Tensor)
spell("_unsafe_index_put", aten.index_put.default)


@rule("put")
def _put(_: Any, x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    if known(index.numel() == 0):
        return x.clone()
    return x.reshape(-1).index_put([index.reshape(-1)], source.reshape(-1), accumulate).reshape(x.shape)


@rule("masked_scatter")
def _masked_scatter(_: Any, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    # The element in front is for the places before the mask's first, and for a source with none.
    padded = torch.cat([source.new_zeros(1), source.reshape(-1)])
    return torch.where(mask, padded.index_select(0, mask.reshape(-1).cumsum(0)).reshape(x.shape), x)


@rule("nonzero")
def _nonzero(op: Any, x: Tensor) -> Any:
    if x.dim() == 0:
        return op(x.reshape(1))[:, :0]
    return TRANSLATE if x.dtype == torch.bool else op(x != 0)


@rule("nonzero_static")
def _first_nonzeros(_: Any, x: Tensor, *, size: Any, fill_value: int = -1) -> Tensor:
    if x.dim() == 0 or known(x.numel() == 0):
        return x.new_full([size, x.dim()], fill_value, dtype=torch.int64)
    found = x.reshape(-1) != 0
    # Zeros, and the elements past the first `size` others, go to a spare slot.
    slots = torch.where(found, found.cumsum(0) - 1, size).clamp(max=size)
    flat = slots.new_full([size + 1], -1).scatter(0, slots, positions(x.numel(), x))[:size]
    places = [flat // math.prod(x.shape[axis + 1 :]) % x.shape[axis] for axis in range(x.dim())]
    return torch.where(flat.unsqueeze(1) >= 0, torch.stack(places, 1), fill_value)


@rule("select_scatter slice_scatter")
def _write_part(op: Any, x: Tensor, source: Tensor, *args: Any) -> Any:
    if known(source.numel() == 0):
        return x.clone()
    return TRANSLATE if source.dtype == x.dtype else op(x, cast(source, x.dtype), *args)


@rule("scatter.src scatter_reduce.two")
def _fit_to_index(op: Any, x: Tensor, dim: int, index: Tensor, source: Tensor, *args: Any, **options: Any) -> Any:
    """torch takes tensors of no axes, and a source that is larger than the index."""
    if known(index.numel() == 0):
        return x.clone()
    if 0 in (x.dim(), index.dim(), source.dim()):
        vectors = [y.reshape(1) if y.dim() == 0 else y for y in (x, index, source)]
        return op(vectors[0], dim, *vectors[1:], *args, **options).reshape(x.shape)
    if has_shape(source, index.shape):
        return TRANSLATE
    source = aten.constant_pad_nd.default(
        source, [side for m, n in zip(index.shape[::-1], source.shape[::-1], strict=True) for side in (0, m - n)]
    )
    return op(x, dim, index, source, *args, **options)


def _neutral(reduce: str, x: Tensor) -> Any:
    if reduce not in ("amax", "amin"):
        return int(reduce == "prod")
    lowest, highest = (torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max) if is_integral(x) else (-math.inf, math.inf)
    return lowest if reduce == "amax" else highest


@rule("scatter_reduce.two")
def _scatter_reduce(
    op: Any, x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Any:
    if x.dtype == torch.bool:
        return op(cast(x, torch.int64), dim, index, cast(source, torch.int64), reduce, include_self=include_self) != 0
    if reduce == "mean":
        total = op(x, dim, index, source, "sum", include_self=include_self)
        count = torch.full_like(x, include_self, dtype=torch.int64)
        count = count.scatter_add(dim, index, torch.ones_like(index, dtype=torch.int64)).clamp(min=1)
        return cast(total.div(count, rounding_mode="floor" if is_integral(x) else None), x.dtype)
    return TRANSLATE if include_self else op(x.scatter(dim, index, _neutral(reduce, x)), dim, index, source, reduce)


def _spread(value: Any, x: Tensor, index: Tensor) -> Tensor:
    return scalar(value, x).expand(index.shape)


@rule("scatter.reduce scatter.value_reduce")
def _legacy_reduce(_: Any, x: Tensor, dim: int, index: Tensor, source: Any, *, reduce: str) -> Tensor:
    source = source if isinstance(source, torch.Tensor) else _spread(source, x, index)
    return x.scatter_reduce(dim, index, source, "sum" if reduce == "add" else "prod")


spell("scatter.value", lambda x, dim, index, value: x.scatter(dim, index, _spread(value, x, index)))
spell("scatter_add", lambda x, dim, index, source: x.scatter_reduce(dim, index, source, "sum"))


@rule("index_reduce")
def _index_reduce(_: Any, x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, **options: Any) -> Tensor:
    index = along(index.reshape(-1), dim, source.dim()).expand(source.shape) if source.dim() else index
    return x.scatter_reduce(dim, index, source, reduce, **options)


@rule("max_unpool2d max_unpool3d")
def _unpool(op: Any, x: Tensor, index: Tensor, size: Any, *_: Any) -> Tensor:
    outer = x.shape[: -len(size)]
    flat = x.new_zeros(*outer, math.prod(size)).scatter(-1, index.flatten(len(outer)), x.flatten(len(outer)))
    return flat.reshape(*outer, *size)


@rule("repeat_interleave.Tensor")
def _repeat_positions(_: Any, repeats: Tensor, *, output_size: Any = None) -> Tensor:
    if output_size is None:
        output_size = repeats.sum().item()
        torch._check(output_size >= 0)
    # Each position is the number of runs that have ended by then.
    ends = repeats.cumsum(0)
    marks = ends.new_zeros(output_size + 1).scatter_add(0, ends, torch.ones_like(ends))
    return cast(marks.cumsum(0).index_select(0, positions(output_size, repeats)), repeats.dtype)


@rule("embedding_renorm")
def _renorm_rows(_: Any, weight: Tensor, index: Tensor, max_norm: float, norm_type: float) -> Tensor:
    norms = torch.linalg.vector_norm(weight, norm_type, dim=1, keepdim=True)
    used = torch.zeros_like(norms, dtype=torch.bool).index_fill(0, cast(index, torch.int64).reshape(-1), True)
    return torch.where(used & (norms > max_norm), weight * (max_norm / (norms + 1e-7)), weight)


@rule("embedding_bag.padding_idx")
def _embedding_bag(
    _: Any,
    weight: Tensor,
    index: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    factors: Tensor,
    include_last_offset: bool,
    padding: int | None,
) -> tuple[Tensor, ...]:
    """Only the first result matters. The other three are there for the gradient."""
    bags, offsets = offsets.shape[0] - int(include_last_offset), cast(offsets, torch.int64)
    starts = offsets.new_zeros(index.shape[0] + 1).scatter_add(0, offsets, torch.ones_like(offsets))
    # The entries that belong to no bag go into a spare one, which is dropped.
    bag_of = (starts.cumsum(0)[:-1] - 1).clamp(0, bags)
    if padding is not None:
        bag_of = torch.where(index == padding % weight.shape[0], bags, bag_of)
    rows = aten.embedding.default(weight, index)
    rows = rows if factors is None else rows * factors.unsqueeze(1)
    reduce = ("sum", "mean", "amax")[mode]
    if reduce == "amax":  # torch passes over a NaN, unless the bag starts with it.
        place = positions(index.shape[0], index)
        firsts = place.new_zeros(bags + 1).scatter_reduce(0, bag_of, place, "amin", include_self=False)
        rows = torch.where(rows.isnan() & (firsts[bag_of] != place).unsqueeze(1), -math.inf, rows)
    reduced = weight.new_zeros(bags + 1, weight.shape[1])
    reduced = reduced.scatter_reduce(0, bag_of.unsqueeze(1).expand(rows.shape), rows, reduce, include_self=False)
    return reduced[:-1], *(offsets.new_zeros(0) for _ in range(3))
