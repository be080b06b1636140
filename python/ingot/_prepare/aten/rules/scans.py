"""Running results along an axis. ONNX has only the running sum, so the others are Hillis-Steele scans."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ingot._prepare.aten.rules.table import (
    TRANSLATE,
    Tensor,
    Unsupported,
    accumulator,
    along,
    aten,
    cast,
    is_integral,
    known,
    positions,
    rule,
)

# No tensor is longer than this.
_LONGEST = 2**32


def _scan(parts: Sequence[Tensor], dim: int, combine: Callable[..., Sequence[Tensor]]) -> list[Tensor]:
    """`combine` gets the parts of an earlier result and then of a later one, and must be associative."""
    length, reach = parts[0].shape[dim] if parts[0].dim() else 1, 1
    while reach < _LONGEST and not known(length <= reach):
        index = positions(length, parts[0]) - reach
        combined = combine(*(x.index_select(dim, index.clamp(min=0)) for x in parts), *parts)
        has_earlier = along(index >= 0, dim, parts[0].dim())
        parts, reach = [torch.where(has_earlier, new, old) for new, old in zip(combined, parts, strict=True)], 2 * reach
    return [x.clone() for x in parts]


@rule("cumsum")
def _cumsum(op: Any, x: Tensor, dim: int, *, dtype: Any = None) -> Any:
    result_type = accumulator(x, dtype)
    y = cast(x, result_type)
    y = cast(y, accumulator(y))
    return TRANSLATE if y is x and dtype is None else cast(op(y, dim), result_type)


@rule("cumprod")
def _cumprod(_: Any, x: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
    """The scan also multiplies stretches that don't start at the first element, and those may overflow where no result
    does. In doubles that can happen only behind a zero.
    """
    if x.is_complex():
        raise Unsupported("on complex numbers")
    x = cast(x, accumulator(x, dtype))
    [products] = _scan([cast(x, torch.int64 if is_integral(x) else torch.float64)], dim, lambda a, b: [a * b])
    if x.is_floating_point():
        products = torch.where(((x == 0).cumsum(dim) > 0) & ((~x.isfinite()).cumsum(dim) == 0), 0.0, products)
    return cast(products, x.dtype)


@rule("logcumsumexp")
def _logcumsumexp(_: Any, x: Tensor, dim: int) -> Tensor:
    """Subtracting one maximum for the whole axis would lose the early sums that lie far below it."""
    wide = cast(x, torch.promote_types(x.dtype, torch.float32))
    return cast(_scan([wide], dim, lambda a, b: [torch.logaddexp(a, b)])[0], x.dtype)


@rule("cummax cummin")
def _running_extreme(op: Any, x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """As in torch, the last of equal values counts, and a NaN beats every number."""

    def better(a: Tensor, a_place: Tensor, b: Tensor, b_place: Tensor) -> list[Tensor]:
        takes_later = (b >= a if op is aten.cummax.default else b <= a) | b.isnan()
        return [torch.where(takes_later, b, a), torch.where(takes_later, b_place, a_place)]

    if x.dim() == 0:
        return x.clone(), torch.zeros_like(x, dtype=torch.int64)
    values, places = _scan([x, along(positions(x.shape[dim], x), dim, x.dim()).expand(x.shape)], dim, better)
    return values, places
