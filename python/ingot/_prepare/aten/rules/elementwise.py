"""Arithmetic, logic and activations."""

import math
from typing import Any

import torch

from ingot._prepare.aten.rules.promotion import common_type, converted
from ingot._prepare.aten.rules.table import (
    TRANSLATE,
    Tensor,
    Unsupported,
    aten,
    cast,
    in_floats,
    is_integral,
    rule,
    scalar,
    spell,
    translate_if,
)


def _truth(x: Tensor) -> Tensor:
    return cast(x, torch.bool)


def _is_negative(x: Tensor) -> Tensor:
    """Tests the sign bit, so it is true for -0.0 too."""
    return x < 0 if is_integral(x) else (x < 0) | (1 / x < 0)


spell("ceil floor round trunc", lambda x: x.clone() if is_integral(x) else TRANSLATE)
spell("isnan", lambda x: torch.zeros_like(x, dtype=torch.bool) if is_integral(x) else TRANSLATE)
spell("isinf", lambda x: torch.zeros_like(x, dtype=torch.bool) if is_integral(x) else x.abs() == math.inf)
spell("isfinite", lambda x: torch.ones_like(x, dtype=torch.bool) if is_integral(x) else x.abs() < math.inf)
spell("signbit", _is_negative)
spell("sign", lambda x: x.clone() if x.dtype == torch.bool else cast(x > 0, x.dtype) - cast(x < 0, x.dtype))
spell("angle", in_floats(lambda x: torch.where(x.isnan(), x, cast(x < 0, x.dtype) * math.pi)))
spell("copysign.Tensor copysign.Scalar", in_floats(lambda a, b: torch.where(_is_negative(a) ^ _is_negative(b), -a, a)))
spell("frac", lambda x: x - x.trunc())
spell("logical_not", lambda x: ~_truth(x))
spell("logical_and", lambda a, b: _truth(a) & _truth(b))
spell("logical_or", lambda a, b: _truth(a) | _truth(b))
spell("logical_xor", lambda a, b: _truth(a) ^ _truth(b))
spell("add.Tensor", lambda a, b, alpha=1: a | b if a.dtype == torch.bool else TRANSLATE)
spell("__lshift__.Tensor __lshift__.Scalar", torch.bitwise_left_shift)
spell("__rshift__.Tensor __rshift__.Scalar", torch.bitwise_right_shift)
spell("masked_fill.Scalar", lambda x, mask, value: torch.where(mask, scalar(value, x), x))
spell("masked_fill.Tensor", lambda x, mask, value: torch.where(mask, cast(value, x.dtype), x))


@rule("where.self")
def _where(_: Any, condition: Tensor, a: Tensor, b: Tensor) -> Any:
    """onnxruntime has no Where of booleans."""
    return (condition & a) | (~condition & b) if a.dtype == torch.bool else TRANSLATE


@rule("fmax fmin")
def _extreme_of_numbers(op: Any, a: Tensor, b: Tensor) -> Tensor:
    a, b = converted(common_type(a, b), a, b)
    extreme = torch.maximum(a, b) if op is aten.fmax.default else torch.minimum(a, b)
    return extreme if is_integral(a) else torch.where(a.isnan(), b, torch.where(b.isnan(), a, extreme))


@rule("clamp clamp.Tensor")
def _clamp(op: Any, x: Tensor, low: Any = None, high: Any = None) -> Any:
    dtype = common_type(x, *(bound for bound in (low, high) if bound is not None))
    if op is aten.clamp.default and not any(isinstance(bound, float) and math.isnan(bound) for bound in (low, high)):
        return TRANSLATE if x.dtype == dtype else op(cast(x, dtype), low, high)
    x = cast(x, dtype)
    x = x if low is None else torch.maximum(*converted(dtype, x, low))
    return x if high is None else torch.minimum(*converted(dtype, x, high))


spell("clamp_min clamp_min.Tensor", lambda x, low: torch.clamp(x, low, None))
spell("clamp_max clamp_max.Tensor", lambda x, high: torch.clamp(x, None, high))
spell("relu", lambda x: x.clamp(min=0) if is_integral(x) else TRANSLATE)
spell("hardtanh", lambda x, low=-1, high=1: x.clamp(*(map(int, (low, high)) if is_integral(x) else (low, high))))
translate_if("elu", lambda x, alpha=1, scale=1, input_scale=1: input_scale == 1)
spell("_prelu_kernel", lambda x, weight: TRANSLATE if x.dim() > 1 else torch.where(x > 0, x, x * weight))


def _signs_differ(rest: Tensor, divisor: Tensor) -> Tensor:
    return (rest != 0) & ((rest < 0) ^ (divisor < 0))


@in_floats
def _floor_quotient(a: Tensor, b: Tensor) -> Tensor:
    """This differs from floor(a / b), whose quotient is rounded first: 1 // 0.2 is 4, though 1 / 0.2 rounds to 5."""
    rest = a.fmod(b)
    quotient = (a - rest) / b - cast(_signs_differ(rest, b), a.dtype)
    whole = quotient.floor()
    return torch.where(b == 0, a / b, whole + cast(quotient - whole > 0.5, a.dtype))


spell("floor_divide", lambda a, b: TRANSLATE if is_integral(a) else _floor_quotient(a, b))


@rule("div.Tensor_mode")
def _rounded_quotient(_: Any, a: Tensor, b: Tensor, *, rounding_mode: str) -> Any:
    if rounding_mode == "floor":
        return torch.floor_divide(a, b)
    return TRANSLATE if is_integral(a) else (a / b).trunc()


@rule("remainder.Tensor")
def _remainder(_: Any, a: Tensor, b: Tensor) -> Any:
    if is_integral(a):
        return TRANSLATE
    rest = a.fmod(b)
    return torch.where(_signs_differ(rest, b), rest + b, rest)


@rule("fmod.Tensor")
def _fmod(_: Any, a: Tensor, b: Tensor) -> Any:
    """onnxruntime takes this remainder of integers in doubles."""
    return a - a.div(b, rounding_mode="trunc") * b if is_integral(a) else TRANSLATE


@rule("pow.Tensor_Tensor")
def _power(_: Any, base: Tensor, exponent: Tensor) -> Any:
    """ONNX has no power of integers of under 32 bits."""
    if is_integral(base) and base.itemsize < 4:
        return cast(cast(base, torch.int64) ** cast(exponent, torch.int64), base.dtype)
    return TRANSLATE


spell("neg", lambda x: torch.zeros_like(x) - x if x.dtype == torch.uint8 else TRANSLATE)


@rule("round.decimals")
def _round(_: Any, x: Tensor, *, decimals: int) -> Tensor:
    scale = 10.0 ** abs(decimals)
    return in_floats(lambda y: (y * scale).round() / scale if decimals >= 0 else (y / scale).round() * scale)(x)


@rule("atan2")
def _atan2(_: Any, y: Tensor, x: Tensor) -> Tensor:
    def angle(y: Tensor, x: Tensor) -> Tensor:
        slope = torch.where(y.abs() == x.abs(), cast(y != 0, y.dtype), (y / x).abs())
        turn = torch.where(_is_negative(x), math.pi - slope.atan(), slope.atan())
        return torch.where(_is_negative(y), -turn, turn)

    return in_floats(angle)(y, x)


@in_floats
def _hypot(a: Tensor, b: Tensor) -> Tensor:
    """Scales by the larger operand, because the squares themselves may overflow or underflow."""
    most, least = torch.maximum(a.abs(), b.abs()), torch.minimum(a.abs(), b.abs())
    length = torch.where(most == 0, most, most * (1 + (least / most).square()).sqrt())
    return torch.where(a.isinf() | b.isinf(), math.inf, length)


spell("hypot", _hypot)
spell("abs", lambda x: _hypot(x.real, x.imag) if x.is_complex() else TRANSLATE)


@rule("native_dropout")
def _dropout(_: Any, x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    drops = train is not False and p > 0
    if drops and p < 1:
        raise Unsupported("in training mode")
    return x * 0 if drops else x.clone(), torch.full_like(x, not drops, dtype=torch.bool)
