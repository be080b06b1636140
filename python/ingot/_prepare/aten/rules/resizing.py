"""Interpolation. ONNX's Resize is kept where it places its samples as torch does, which rounds in float32."""

import math
from typing import Any

import numpy as np
import torch

from ingot._prepare.aten.rules.layout import memory_order
from ingot._prepare.aten.rules.table import (
    TRANSLATE,
    Tensor,
    Unsupported,
    along,
    aten,
    cast,
    is_integral,
    known,
    positions,
    rule,
    scalar,
)

# A factor is tried on an axis of this length, to stand for a dynamic one.
_LONG_AXIS = 1 << 14
# Up to this height plus width, torch on the CPU uses its kernel for channels-last tensors.
_SMALL_IMAGE = 128
_NEVER = [(0, 1)]
# torch's numbers for a mode of grid_sample, and for a mode of its padding.
_NEAREST, _REFLECTION = 1, 2


def _nearest_is_exact(extent: Any, size: Any, factor: float | None) -> bool:
    """Whether torch picks the cell that exact arithmetic does, and so does a runtime that divides in float32."""
    if not (isinstance(extent, int) and isinstance(size, int)):
        whole = next((k for k in range(1, 65) if known(size == k * extent)), None)
        return whole is not None and _nearest_is_exact(_LONG_AXIS, whole * _LONG_AXIS, factor)
    index = np.arange(size)
    exact, floats = index * extent // size, index.astype(np.float32)
    step = np.float32(1 / factor) if factor else np.float32(extent) / np.float32(size)
    ways = (floats * step, floats / (np.float32(size) / np.float32(extent)))
    return all(np.array_equal(np.minimum(way.astype(np.int64), extent - 1), exact) for way in ways)


def _factors(sizes: Any, given: Any) -> list[float | None]:
    return [factor or None for factor in given] + [None] * (len(sizes) - len(given))


def _choose(conditions: list[Any], like: Tensor, then: Tensor, otherwise: Tensor) -> Tensor:
    """Gives `then` if a >= b for each pair of sizes (a, b). With dynamic sizes, the choice is made at run time."""
    undecided = [(a, b) for a, b in conditions if not known(a >= b)]
    if any(known(a < b) for a, b in undecided):
        return otherwise
    for a, b in undecided:
        then = torch.where(scalar(a - b, like, torch.int64) >= 0, then, otherwise)
    return then


def _has_channels_last_kernel(x: Tensor, sizes: Any) -> list[Any]:
    """The conditions under which torch on the CPU uses that kernel, whose rounding is its own."""
    if x.is_cuda or len(sizes) == 1:
        return _NEVER
    if known(x.stride(1) == 1) and known(x.shape[1] > 3) and memory_order(x) is not None:
        return []
    return [(_SMALL_IMAGE, sum(sizes))] if len(sizes) == 2 else _NEVER


@rule("""
    upsample_nearest1d upsample_nearest2d upsample_nearest3d
    _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d""")
def _nearest(op: Any, x: Tensor, sizes: Any, *given: float | None) -> Any:
    is_centred = "exact" in op.name()
    axes = list(zip(x.shape[2:], sizes, _factors(sizes, given), strict=True))
    if not is_centred and x.is_floating_point() and all(_nearest_is_exact(*axis) for axis in axes):
        return op(x, sizes) if any(given) else TRANSLATE
    channels_last = _has_channels_last_kernel(x, sizes)
    # Some kernels ignore the factor of an axis whose size they keep, or double.
    ignores: dict[int, list[Any]] = {} if is_centred else {1: channels_last, 2: channels_last}
    if x.is_cuda and len(sizes) == 2:
        ignores[1] = []
    for axis, (extent, size, factor) in enumerate(axes, 2):
        index = positions(size, x, torch.float32)
        # The quotient is a double's, since a kernel that stores 16 bits divides float32 only roughly.
        step = index.new_full([], 1 / factor if factor else extent / size)
        if factor and (whole := int(factor)) in ignores:
            is_multiple = [(size, whole * extent), (whole * extent, size)]
            step = _choose(ignores[whole] + is_multiple, x, index.new_full([], 1 / whole), step)
        places = (index + 0.5 if is_centred else index) * step
        if is_centred and not x.is_cuda:
            # The usual kernel takes half a cell off, rounds once, and adds it again.
            less = cast(index + 0.5, torch.float64) * cast(step, torch.float64) - 0.5
            places = _choose(channels_last, x, places, cast(less, torch.float32) + 0.5)
        x = x.index_select(axis, cast(places, torch.int64).clamp(max=extent - 1))
    return x


def _suits_resize(op: Any, factor: Any) -> bool:
    """Whether Resize, given the factor in float32, finds torch's size and samples for an axis of any length."""
    if not isinstance(factor, float) or "exact" in op.name():
        return False
    if "nearest" not in op.name():
        may_keep_size = 1 < factor < 1.5 or (factor == 1 and "cubic" in op.name())  # `_smooth` has rules for that.
        return (256 * factor).is_integer() and not may_keep_size
    is_regular = factor.is_integer() or factor in (0.5, 0.25, 0.125)
    return is_regular and _nearest_is_exact(_LONG_AXIS, int(factor * _LONG_AXIS), factor)


@rule("""
    upsample_nearest1d.vec upsample_nearest2d.vec upsample_nearest3d.vec _upsample_nearest_exact1d.vec
    _upsample_nearest_exact2d.vec _upsample_nearest_exact3d.vec upsample_bilinear2d.vec upsample_trilinear3d.vec
    upsample_bicubic2d.vec upsample_linear1d.vec""")
def _by_sizes_or_factors(op: Any, x: Tensor, sizes: Any, *args: Any) -> Any:
    *align_corners, factors = args
    if factors is None:
        return op.overloadpacket.default(x, sizes, *align_corners)
    if x.is_floating_point() and op is not aten.upsample_linear1d.vec and all(_suits_resize(op, k) for k in factors):
        return TRANSLATE
    pairs = zip(x.shape[2:], factors, strict=True)
    sizes = [extent * int(k) if float(k).is_integer() else torch.sym_int(extent * k) for extent, k in pairs]
    return op.overloadpacket.default(x, sizes, *align_corners, *factors)


def _steps_by_sizes(x: Tensor, sizes: Any, factors: list[float | None]) -> bool:
    """Whether each factor equals the ratio of the sizes, which is the step that the translations use."""
    axes = zip(x.shape[2:], sizes, factors, strict=True)
    return all(
        k is None or known(size * k.as_integer_ratio()[1] == extent * k.as_integer_ratio()[0])
        for extent, size, k in axes
    )


def _cubic(distance: Tensor, a: float) -> Tensor:
    near, far = (
        ((a + 2) * distance - (a + 3)) * distance * distance + 1,
        a * (((distance - 5) * distance + 8) * distance - 4),
    )
    return torch.where(distance < 1, near, torch.where(distance < 2, far, 0.0))


def _blend(x: Tensor, axis: int, cells: Tensor, weights: Tensor, used: Tensor = None) -> Tensor:
    """The tables are [size, taps]. A tap that isn't used adds nothing, even if its cell is infinite."""
    wide = cast(x, torch.promote_types(x.dtype, torch.float32))
    values = wide[(slice(None),) * axis + (cast(cells, torch.int64).clamp(0, x.shape[axis] - 1),)]
    aligned = (...,) + (None,) * (x.dim() - 1 - axis)
    products = values * cast(weights, wide.dtype)[aligned]
    return cast((products if used is None else torch.where(used[aligned], products, 0.0)).sum(axis + 1), x.dtype)


def _check_floats(x: Tensor) -> None:
    if is_integral(x):
        raise Unsupported("of integers, which torch rounds in its own way")


@rule("upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d")
def _smooth(op: Any, x: Tensor, sizes: Any, align_corners: bool, *given: float | None) -> Any:
    _check_floats(x)
    factors = _factors(sizes, given)
    radius = 2 if "cubic" in op.name() else 1
    # Resize skips an axis that keeps its size. torch's bicubic kernels filter it, unless the other keeps its size too.
    filters_a_kept_axis = radius == 2 and known(x.shape[2] == sizes[0]) != known(x.shape[3] == sizes[1])
    if (align_corners or _steps_by_sizes(x, sizes, factors)) and not filters_a_kept_axis:
        return TRANSLATE
    for axis, (extent, size, factor) in enumerate(zip(x.shape[2:], sizes, factors, strict=True), 2):
        index = positions(size, x, torch.float64).unsqueeze(1)
        step = index.new_full([], 1 / factor if factor else extent / size)
        if align_corners:
            step = index.new_full([], extent - 1) / index.new_full([], size - 1).clamp(min=1)
        if radius == 1 and not x.is_cuda:  # torch's CPU kernel ignores the factor of an axis that keeps its size.
            step = torch.where(index.new_full([], size) == extent, 1.0, step)
        centres = index * step if align_corners else (index + 0.5) * step - 0.5
        centres = centres.clamp(min=0) if radius == 1 else centres
        cells = centres.floor() + positions(2 * radius, x) + (1 - radius)
        distance = (cells - centres).abs()
        x = _blend(x, axis, cells, _cubic(distance, -0.75) if radius == 2 else 1 - distance)
    return x


@rule("_upsample_bilinear2d_aa _upsample_bicubic2d_aa")
def _antialiased(op: Any, x: Tensor, sizes: Any, align_corners: bool, *given: float | None) -> Any:
    _check_floats(x)
    factors = _factors(sizes, given)
    if not align_corners and _steps_by_sizes(x, sizes, factors):
        return TRANSLATE
    radius = 2 if "cubic" in op.name() else 1
    for axis, (extent, size, factor) in enumerate(zip(x.shape[2:], sizes, factors, strict=True), 2):
        if known(extent == size):
            continue
        if align_corners:
            ratio = (extent - 1) * torch.sym_min(size - 1, 1) / torch.sym_max(size - 1, 1)
        else:
            ratio = 1 / factor if factor else extent / size
        index = positions(size, x, torch.float64).unsqueeze(1)
        step = torch.where(index.new_full([], size) == extent, 1.0, index.new_full([], ratio))
        centres, width = (index + 0.5) * step, step.clamp(min=1)
        # Where the filter's width follows a dynamic size, the whole axis is the only bound on it.
        taps = 2 * math.ceil(radius * max(ratio, 1)) if isinstance(ratio, float) else extent
        cells = (centres - radius * width + 0.5).floor().clamp(min=0) + positions(taps, x)
        distance = (cells + 0.5 - centres).abs() / width
        used = cells < (centres + radius * width + 0.5).floor().clamp(max=extent)
        weights = (_cubic(distance, -0.5) if radius == 2 else (1 - distance).clamp(min=0)) * used
        x = _blend(x, axis, cells, weights / weights.sum(1, True), used)
    return x.clone()


@rule("grid_sampler_2d grid_sampler_3d")
def _grid_sample(_: Any, x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Any:
    """For a point halfway between two cells, it matters that torch reflects before it rounds."""
    if (mode, padding) != (_NEAREST, _REFLECTION):
        return TRANSLATE
    cells = []
    for extent, at in zip(x.shape[2:], reversed(grid.unbind(-1)), strict=True):
        low, span = (0.0, extent - 1) if align_corners else (-0.5, extent)
        folded = ((at + 1) * (span / 2)).abs() % torch.sym_max(2 * span, 1)
        cell = (torch.minimum(folded, 2 * span - folded) + low).round()
        cells.append(cast(cell, torch.int64).clamp(0, extent - 1))
    return x.movedim(1, -1)[(along(positions(x.shape[0], x), 0, grid.dim() - 1), *cells)].movedim(-1, 1).contiguous()
