"""Operators that make a tensor from numbers. Their translations are told the dtype."""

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
    positions,
    rule,
    spell,
)

_WHOLE = (int, torch.SymInt)


def _type_of(value: Any) -> torch.dtype:
    if isinstance(value, bool | torch.SymBool):
        return torch.bool
    if isinstance(value, complex):
        return torch.get_default_dtype().to_complex()
    return torch.int64 if isinstance(value, _WHOLE) else torch.get_default_dtype()


@rule("full")
def _full(op: Any, size: Any, value: Any, *, dtype: Any = None, **options: Any) -> Any:
    return TRANSLATE if dtype else op(size, value, dtype=_type_of(value), **options)


@rule("full_like")
def _full_like(op: Any, x: Tensor, value: Any, *, dtype: Any = None, **options: Any) -> Any:
    if x.is_complex() or (dtype and dtype.is_complex):
        return _new_full(x, x.shape, value, dtype=dtype, **options)
    return TRANSLATE if dtype else op(x, value, dtype=x.dtype, **options)


@rule("scalar_tensor")
def _scalar_tensor(op: Any, value: Any, *, dtype: Any = None, device: Any = None, **_: Any) -> Any:
    if dtype is None:
        return op(value, dtype=torch.get_default_dtype(), device=device)
    if not dtype.is_complex:
        return TRANSLATE
    parts = (value.real, value.imag) if isinstance(value, complex) else (value, 0)
    return torch.complex(*(op(part, dtype=dtype.to_real(), device=device) for part in parts))


def _filled(size: Any, value: Any, *, dtype: Any = None, device: Any = None, **_: Any) -> Tensor:
    return aten.full.default(size, value, dtype=dtype or torch.get_default_dtype(), device=device)


def _new_full(x: Tensor, size: Any, value: Any, *, dtype: Any = None, device: Any = None, **_: Any) -> Tensor:
    return _filled(size, value, dtype=dtype or x.dtype, device=device or x.device)


spell("zeros empty.memory_format", lambda size, **options: _filled(size, 0, **options))
spell("ones", lambda size, **options: _filled(size, 1, **options))
spell("zeros_like", lambda x, **options: aten.full_like.default(x, 0, **options))
spell("ones_like", lambda x, **options: aten.full_like.default(x, 1, **options))
spell("new_zeros new_empty", lambda x, size, **options: _new_full(x, size, 0, **options))
spell("new_ones", lambda x, size, **options: _new_full(x, size, 1, **options))
spell("new_full", _new_full)
spell("fill.Scalar", lambda x, value: aten.full_like.default(x, value))
spell("fill.Tensor", lambda x, value: aten.copy.default(x, value))


@rule("empty_like empty_strided")
def _empty_complex(op: Any, first: Any, *_: Any, dtype: Any = None, **options: Any) -> Any:
    if dtype is None or not dtype.is_complex:
        return TRANSLATE
    return _filled(first.shape if isinstance(first, torch.Tensor) else first, 0, dtype=dtype, **options)


@rule("arange.start_step")
def _arange(op: Any, start: Any, end: Any, step: Any = 1, *, dtype: Any = None, device: Any = None, **_: Any) -> Any:
    """ONNX's Range counts and adds in the type of its result, which may round. So it is used only for int64."""
    whole = all(isinstance(x, _WHOLE) for x in (start, end, step))
    if whole and dtype == torch.int64:
        return TRANSLATE
    dtype = dtype or (torch.int64 if whole else torch.get_default_dtype())
    if whole:
        return cast(op(start, end, step, dtype=torch.int64, device=device), dtype)
    if not dtype.is_floating_point and dtype != torch.int64:
        raise Unsupported(f"of {dtype} between floats")
    if dtype == torch.int64:
        return op(*(math.trunc(x) for x in (start, end, step)), dtype=dtype, device=device)
    steps = op(0, math.ceil((end - start) / step), 1, dtype=torch.int64, device=device)
    return cast(cast(steps, torch.float64) * step + start, dtype)


spell("arange", lambda end, **options: aten.arange.start_step(0, end, 1, **options))
spell("arange.start", lambda start, end, **options: aten.arange.start_step(start, end, 1, **options))


@rule("linspace linspace.Tensor_Tensor linspace.Tensor_Scalar linspace.Scalar_Tensor")
def _linspace(_: Any, start: Any, end: Any, steps: Any, *, dtype: Any = None, device: Any = None, **__: Any) -> Tensor:
    """Like torch, it counts each half from its own end, and for integers makes the ends whole first."""
    dtype = dtype or torch.get_default_dtype()
    if dtype.is_complex:
        raise Unsupported("on complex numbers")
    wide = torch.promote_types(dtype, torch.float32) if dtype.is_floating_point else torch.float64
    first, last = (
        cast(cast(x, dtype) if isinstance(x, torch.Tensor) else _filled([], x, dtype=dtype, device=device), wide)
        for x in (start, end)
    )
    index = positions(steps, first)
    step = (last - first) / torch.sym_max(steps - 1, 1)
    inner = torch.where(index < steps // 2, first + step * index, last - step * (steps - 1 - index))
    return cast(torch.where(index.new_full([], steps) == 1, first, inner), dtype)


@rule("logspace logspace.Tensor_Tensor logspace.Tensor_Scalar logspace.Scalar_Tensor")
def _logspace(
    _: Any, start: Any, end: Any, steps: int, base: float = 10.0, *, dtype: Any = None, device: Any = None, **__: Any
) -> Any:
    """A GPU's pow may fall just short of a whole power, which a cast to an integer would then lose."""
    if dtype is None or dtype.is_floating_point or dtype.is_complex or base != int(base):
        return DECOMPOSE
    first, last = (cast(x, dtype) if isinstance(x, torch.Tensor) else int(x) for x in (start, end))
    exponents = torch.linspace(first, last, steps, dtype=torch.float64, device=device)
    powers = torch.pow(base, exponents)
    return cast(torch.where((exponents >= 0) & (exponents == exponents.round()), powers.round(), powers), dtype)
