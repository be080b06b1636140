"""Pooling. Its translations get a size, a stride and a padding for each axis."""

import math
from typing import Any

import torch

from ingot._prepare.aten.rules.table import (
    DECOMPOSE,
    TRANSLATE,
    Tensor,
    Unsupported,
    aten,
    cast,
    for_each_axis,
    is_integral,
    known,
    positions,
    rule,
)


def _rank(op: Any) -> int:
    return next(int(letter) for letter in op.name() if letter.isdigit())


def _window(op: Any, *lists: Any) -> tuple[list[list[int]], bool]:
    """The size, the stride and the rest for each axis, and whether they were given so."""
    size, stride, *rest = lists
    full = [for_each_axis(sizes, _rank(op)) for sizes in (size, stride or size, *rest)]
    return full, full == [list(sizes) for sizes in lists]


@rule("max_pool1d max_pool2d max_pool3d max_pool2d_with_indices max_pool3d_with_indices")
def _max_pool(
    op: Any, x: Tensor, size: Any, stride: Any = (), padding: Any = None, dilation: Any = None, ceil_mode: bool = False
) -> Any:
    window, is_full = _window(op, size, stride, padding or [0] * _rank(op), dilation or [1] * _rank(op))
    if not is_integral(x) or x.itemsize == 1:
        return TRANSLATE if is_full else op(x, *window, ceil_mode)
    if op.name().endswith("indices"):
        raise Unsupported(f"of {x.dtype}")
    # ONNX pools no wider integers. The padding at the end leaves room for the windows that ceil_mode adds.
    counts = op(cast(x, torch.float32), *window, ceil_mode).shape
    for axis, (extent, step, pad, gap) in enumerate(zip(*window, strict=True), -_rank(op)):
        padded = aten.constant_pad_nd.default(x.movedim(axis, -1), [pad, pad + step], torch.iinfo(x.dtype).min)
        cells = (positions(counts[axis], x) * step).unsqueeze(1) + positions(extent, x) * gap
        x = padded[..., cells].amax(-1).movedim(-1, axis)
    return x.contiguous()


@rule("avg_pool1d avg_pool2d avg_pool3d")
def _average_pool(
    op: Any,
    x: Tensor,
    size: Any,
    stride: Any = (),
    padding: Any = None,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> Any:
    (size, stride, padding), is_full = _window(op, size, stride, padding or [0] * _rank(op))
    if is_integral(x):
        raise Unsupported("of integers")
    if is_full and divisor is None:
        return TRANSLATE
    plain = op(x, size, stride, padding, ceil_mode, count_include_pad)
    if divisor is None:
        return plain
    # Once the input is padded so that every window is whole, they all have the same divisor.
    sides = [side for pad, extent in zip(padding[::-1], size[::-1], strict=True) for side in (pad, pad + extent)]
    means = op(aten.constant_pad_nd.default(x, sides), size, stride)
    for axis in range(-len(size), 0):
        means = means.narrow(axis, 0, plain.shape[axis])
    return means * (math.prod(size) / divisor)


def adaptive_windows(x: Tensor, axis: int, count: int) -> list[tuple[Any, Tensor]]:
    """Returns the windows of adaptive pooling along the axis, each with the position at which it starts."""
    extent = x.shape[axis]
    bounds = ((i * extent // count, ((i + 1) * extent + count - 1) // count) for i in range(count))
    return [(start, x.narrow(axis, start, end - start)) for start, end in bounds]


@rule("adaptive_max_pool2d adaptive_max_pool3d")
def _adaptive_max_pool(op: Any, x: Tensor, sizes: Any) -> tuple[Tensor, Tensor]:
    """Pools one axis at a time, starting from the last. That order finds the first of equal maxima, as torch does."""
    places, stride = torch.zeros_like(x, dtype=torch.int64), 1
    for axis, count in zip(range(-1, -_rank(op) - 1, -1), reversed(for_each_axis(sizes, _rank(op))), strict=True):
        extent = x.shape[axis]
        if known(count == extent):
            index = aten.arange.default(extent, device=x.device).reshape(-1, *[1] * (-1 - axis)).expand(x.shape)
        elif not isinstance(count, int):
            raise Unsupported("to a dynamic size")
        else:
            windows = adaptive_windows(x, axis, count)
            index = torch.cat([window.argmax(axis, True) + start for start, window in windows], axis)
            x = torch.cat([window.amax(axis, True) for _, window in windows], axis)
        places, stride = places.gather(axis, index) + index * stride, stride * extent
    return x.clone(), places


@rule("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def _adaptive_average_pool(op: Any, x: Tensor, sizes: Any) -> Any:
    rank = _rank(op)
    if rank == 2 and all(isinstance(size, int) for size in (*x.shape[-2:], *sizes)):
        return DECOMPOSE
    y = cast(x, torch.promote_types(x.dtype, torch.float32))
    for axis, count in zip(range(-rank, 0), sizes, strict=True):
        if known(count == x.shape[axis]):
            continue
        if not isinstance(count, int):
            raise Unsupported("to a dynamic size")
        y = torch.cat([window.mean(axis, True) for _, window in adaptive_windows(y, axis, count)], axis)
    return cast(y, x.dtype).clone()
