"""Translates Python's arithmetic on dynamic sizes. An int is an int64, and a float a double."""

import math
import operator
from collections.abc import Callable
from typing import Any

import onnx_ir as ir
import torch

from ingot._prepare.aten.own_translations import number, op

_BOOL, _INT, _DOUBLE = ir.DataType.BOOL, ir.DataType.INT64, ir.DataType.DOUBLE


def _is_float(x: Any) -> bool:
    return isinstance(x, float) or (isinstance(x, ir.Value) and x.dtype in (ir.DataType.FLOAT, _DOUBLE))


def _alike(*numbers: Any) -> list[Any]:
    return [number(x, _DOUBLE if any(map(_is_float, numbers)) else _INT) for x in numbers]


def _arithmetic(kind: str) -> Callable[..., Any]:
    return lambda *numbers: getattr(op, kind)(*_alike(*numbers))


def _on_doubles(kind: str) -> Callable[..., Any]:
    return lambda *numbers: getattr(op, kind)(*(number(x, _DOUBLE) for x in numbers))


def _to_int(kind: str) -> Callable[..., Any]:
    return lambda x: op.Cast(getattr(op, kind)(x) if _is_float(x) else x, to=_INT)


def _logic(kind: str, on_ints: str) -> Callable[..., Any]:
    def translate(a: Any, b: Any) -> Any:
        if all(isinstance(x, bool) or getattr(x, "dtype", None) == _BOOL for x in (a, b)):
            return getattr(op, kind)(number(a, _BOOL), number(b, _BOOL))
        return getattr(op, on_ints)(*_alike(a, b))

    return translate


def traced_node(value: ir.Value) -> torch.fx.Node | None:
    """The node of torch's graph whose result this is, unless it is only a step of that node's translation."""
    producer = value.producer()
    source: torch.fx.Node | None = (value if producer is None else producer).meta.get("node")
    return source if source is not None and source.name == value.name else None


def _is_natural(x: Any) -> bool:
    """Whether it can't be negative, whatever the sizes are. The trace's own bounds hold only for some of them."""
    x = traced_node(x) if isinstance(x, ir.Value) else x
    if not isinstance(x, torch.fx.Node):
        return x is not None and bool(x >= 0)
    if x.target in (operator.add, operator.mul, operator.floordiv):
        return all(map(_is_natural, x.args))
    return x.target is torch.ops.aten.sym_size.int


def _modulo(a: Any, b: Any) -> Any:
    x, y = _alike(a, b)
    if not (_is_float(a) or _is_float(b)):
        return op.Mod(x, y)
    rest = op.Mod(x, y, fmod=1)
    return op.Where(op.Less(op.Mul(rest, y), number(0, _DOUBLE)), op.Add(rest, y), rest)


def _floor_quotient(a: Any, b: Any) -> Any:
    """ONNX's Div rounds towards zero, and Python's down."""
    x, y = _alike(a, b)
    if _is_float(a) or _is_float(b):
        return op.Round(op.Div(op.Sub(x, _modulo(a, b)), y))
    return op.Div(x if _is_natural(a) and _is_natural(b) else op.Sub(x, op.Mod(x, y)), y)


def _round(x: Any, digits: int | None = None) -> Any:
    if digits is None:
        return _to_int("Round")(x)
    scale = number(10.0**digits, _DOUBLE)
    return op.Div(op.Round(op.Mul(number(x, _DOUBLE), scale)), scale)


def _choose(condition: Any, a: Any, b: Any) -> Any:
    return op.Where(condition, *_alike(a, b))


def _total(terms: list[Any]) -> Any:
    result, *others = _alike(*terms)
    for term in others:
        result = op.Add(result, term)
    return result if others else op.Identity(result)


TABLE: dict[Callable[..., Any], Callable[..., Any]] = {
    math.ceil: _to_int("Ceil"),
    math.floor: _to_int("Floor"),
    math.trunc: lambda x: op.Cast(x, to=_INT),
    operator.abs: _arithmetic("Abs"),
    operator.add: _arithmetic("Add"),
    operator.and_: _logic("And", "BitwiseAnd"),
    operator.eq: _arithmetic("Equal"),
    operator.floordiv: _floor_quotient,
    operator.ge: _arithmetic("GreaterOrEqual"),
    operator.gt: _arithmetic("Greater"),
    operator.le: _arithmetic("LessOrEqual"),
    operator.lt: _arithmetic("Less"),
    operator.mod: _modulo,
    operator.mul: _arithmetic("Mul"),
    operator.ne: lambda a, b: op.Not(op.Equal(*_alike(a, b))),
    operator.neg: _arithmetic("Neg"),
    operator.or_: _logic("Or", "BitwiseOr"),
    operator.pow: _arithmetic("Pow"),
    operator.sub: _arithmetic("Sub"),
    operator.truediv: _on_doubles("Div"),
    round: _round,
    torch._sym_sqrt: _on_doubles("Sqrt"),  # type: ignore[attr-defined]
    torch.sym_float: lambda x: op.Cast(x, to=_DOUBLE),
    torch.sym_ite: _choose,
    torch.sym_max: _arithmetic("Max"),
    torch.sym_min: _arithmetic("Min"),
    torch.sym_not: lambda x: op.Not(x),
    torch.sym_sum: _total,
}
