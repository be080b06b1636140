"""Operators that move elements without looking at them."""

from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from ingot._prepare.aten.rules.table import (
    DECOMPOSE,
    TRANSLATE,
    Tensor,
    Unsupported,
    along,
    aten,
    cast,
    has_shape,
    known,
    positions,
    rule,
    spell,
    translate_if,
)


def memory_order(x: Tensor) -> list[int] | None:
    """The axes from the outermost in, if the tensor covers its memory from the start, with no gaps or repeats."""
    order, remaining, stride = [], list(range(x.dim())), 1
    while remaining:
        # An axis of size 1 may have any stride.
        fitting = (axis for axis in reversed(remaining) if known(x.shape[axis] == 1) or known(x.stride(axis) == stride))
        if (axis := next(fitting, None)) is None:
            is_plain = x.is_contiguous() and known(x.storage_offset() == 0)
            return list(range(x.dim())) if is_plain else None
        order.append(axis)
        remaining.remove(axis)
        stride = stride * x.shape[axis]
    return order[::-1] if known(x.storage_offset() == 0) else None


def _flat_memory(x: Tensor) -> tuple[Tensor, list[int]]:
    if (order := memory_order(x)) is None:
        raise Unsupported("of a tensor that is part of another")
    return x.permute(order).reshape(-1), order


def _strided_positions(x: Tensor, size: Any, stride: Any, offset: Any) -> Tensor:
    index = aten.scalar_tensor.default(0 if offset is None else offset, dtype=torch.int64, device=x.device)
    for axis, (count, step) in enumerate(zip(size, stride, strict=True)):
        index = index + along(positions(count, x) * step, axis, len(size))
    return index


@rule("as_strided")
def _as_strided(_: Any, x: Tensor, size: Any, stride: Any, offset: Any = None) -> Tensor:
    is_in_place = has_shape(x, size) and (offset is None or known(offset == x.storage_offset()))
    if is_in_place and all(known(n == 1) or known(a == b) for n, a, b in zip(size, stride, x.stride(), strict=True)):
        return aten.alias.default(x)
    return _flat_memory(x)[0][_strided_positions(x, size, stride, offset).unsqueeze(0)].squeeze(0)


@rule("as_strided_scatter")
def _as_strided_scatter(_: Any, x: Tensor, source: Tensor, size: Any, stride: Any, offset: Any = None) -> Tensor:
    flat, order = _flat_memory(x)
    written = flat.index_put([_strided_positions(x, size, stride, offset).reshape(-1)], source.reshape(-1))
    return written.reshape([x.shape[axis] for axis in order]).permute([order.index(axis) for axis in range(x.dim())])


def _diagonal_cells(x: Tensor, offset: int, dim1: int, dim2: int) -> tuple[Tensor, Tensor]:
    """Returns the tensor with the two axes moved last and flattened, and the diagonal's positions along that axis."""
    rows, columns = x.shape[dim1], x.shape[dim2]
    first_row, first_column = max(-offset, 0), max(offset, 0)
    length = torch.sym_max(torch.sym_min(rows - first_row, columns - first_column), 0)
    cells = positions(length, x) * (columns + 1) + (first_row * columns + first_column)
    return x.movedim((dim1, dim2), (-2, -1)).flatten(-2), cells


@rule("diagonal")
def _diagonal(_: Any, x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    flat, cells = _diagonal_cells(x, offset, dim1, dim2)
    return flat.index_select(-1, cells)


@rule("diagonal_scatter")
def _diagonal_scatter(_: Any, x: Tensor, source: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    flat, cells = _diagonal_cells(x, offset, dim1, dim2)
    written = flat.scatter(-1, cells.expand(source.shape), cast(source, x.dtype))
    return written.unflatten(-1, (x.shape[dim1], x.shape[dim2])).movedim((-2, -1), (dim1, dim2)).contiguous()


@rule("squeeze squeeze.dims")
def _squeeze(_: Any, x: Tensor, dims: Any = None) -> Tensor:
    for axis in sorted({axis % x.dim() for axis in (range(x.dim()) if dims is None else dims) if x.dim()})[::-1]:
        x = aten.squeeze.dim(x, axis)
    return aten.alias.default(x)


@rule("squeeze.dim")
def _squeeze_one(_: Any, x: Tensor, dim: int) -> Any:
    """Comparing a dynamic size leaves an assumption in the trace, which is then tried over the sizes' ranges."""
    if not x.dim() or known(x.shape[dim] != 1):
        return aten.alias.default(x)
    if free_unbacked_symbols(x.shape[dim]) and not known(x.shape[dim] == 1):
        raise Unsupported("of a size that depends on data, and may or may not be 1")
    return TRANSLATE if x.shape[dim] == 1 else aten.alias.default(x)


spell("detach", aten.alias.default)
spell("t", lambda x: TRANSLATE if x.dim() == 2 else aten.alias(x))
spell("permute transpose.int flip", lambda x, *axes: TRANSLATE if x.dim() else x.clone())
spell("repeat", lambda x, repeats: TRANSLATE if repeats else x.clone())
spell("unsafe_split.Tensor", aten.split.Tensor)


@rule("copy")
def _copy(op: Any, x: Tensor, source: Any, non_blocking: bool = False) -> Any:
    if not isinstance(source, torch.Tensor):
        return aten.full_like.default(x, source)
    if source.dtype == x.dtype and has_shape(source, x.shape):
        return TRANSLATE
    whole = cast(source, x.dtype).expand(x.shape)
    return op(x, whole) if has_shape(whole, x.shape) else whole.clone()


@rule("cat")
def _cat(op: Any, tensors: list[Tensor], dim: int = 0) -> Any:
    """torch skips an empty vector, whatever the rank of the others."""
    kept = [x for x in tensors if not has_shape(x, [0])]
    return TRANSLATE if len(kept) == len(tensors) else op(kept, dim) if kept else tensors[0].clone()


@rule("split.Tensor split_with_sizes unbind.int")
def _split(op: Any, x: Tensor, *args: Any) -> Any:
    is_dynamic = op is aten.split.Tensor and isinstance(args[0], torch.SymInt)
    return DECOMPOSE if is_dynamic or x.is_complex() or known(x.numel() == 0) else TRANSLATE


translate_if("roll", lambda x, shifts, dims=(): all(isinstance(shift, int) for shift in shifts))
translate_if("pixel_shuffle pixel_unshuffle", lambda x, factor: x.is_floating_point())


@rule("tril triu")
def _triangle(op: Any, x: Tensor, diagonal: Any = 0) -> Any:
    """Only the types for which onnxruntime has a Trilu kernel are translated to that operator."""
    return (
        TRANSLATE
        if x.dtype in (torch.float32, torch.float64, torch.int64, torch.bool) or x.itemsize == 2
        else DECOMPOSE
    )


@rule("repeat_interleave.self_int")
def _repeat_each(_: Any, x: Tensor, repeats: Any, dim: int | None = None, *, output_size: Any = None) -> Tensor:
    x, axis = (x.reshape(-1), 0) if dim is None or x.dim() == 0 else (x, dim % x.dim())
    before, after = x.shape[: axis + 1], x.shape[axis + 1 :]
    return x.unsqueeze(axis + 1).expand(*before, repeats, *after).flatten(axis, axis + 1).clone()


@rule("constant_pad_nd")
def _constant_pad(op: Any, x: Tensor, pad: Any, value: Any = 0) -> Any:
    if not pad:
        return x.clone()
    if not isinstance(value, int | float):
        return torch.where(op(torch.ones_like(x, dtype=torch.bool), pad), op(x, pad), x.new_full([], value))
    return TRANSLATE


def _pad_pairs(pad: Any) -> list[tuple[int, Any, Any]]:
    return [(-1 - i, pad[2 * i], pad[2 * i + 1]) for i in range(len(pad) // 2)]


@rule("reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d")
def _pad_then_crop(op: Any, x: Tensor, pad: Any) -> Any:
    """onnxruntime crops first, and then pads with what is left."""
    if not any(known(side < 0) for side in pad):
        return TRANSLATE
    y = op(x, [0 if known(side < 0) else side for side in pad])
    return aten.constant_pad_nd.default(y, [side if known(side < 0) else 0 for side in pad])


@rule("_pad_circular")
def _pad_circular(_: Any, x: Tensor, pad: Any) -> Tensor:
    x = aten.constant_pad_nd.default(x, [side if known(side < 0) else 0 for side in pad])
    for axis, before, after in _pad_pairs([0 if known(side < 0) else side for side in pad]):
        x = torch.cat([x.narrow(axis, x.shape[axis] - before, before), x, x.narrow(axis, 0, after)], axis)
    return x


@rule("unfold")
def _unfold(_: Any, x: Tensor, dim: int, size: int, step: int) -> Any:
    return TRANSLATE if x.dim() else x.reshape(1)[:size]


@rule("im2col col2im")
def _with_a_batch(op: Any, x: Tensor, *args: Any) -> Any:
    if known(x.numel() == 0):
        return DECOMPOSE
    if x.dim() == (3 if op is aten.im2col.default else 2):
        return op(x.unsqueeze(0), *args).squeeze(0)
    return cast(op(cast(x, torch.float32), *args), x.dtype) if x.dtype == torch.bool else TRANSLATE
