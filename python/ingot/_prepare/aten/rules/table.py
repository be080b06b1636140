"""How a rule is declared, and what rules share.

A rule gets the overload and then its arguments as the schema has them, with tensors that have no values. It returns
the result, TRANSLATE or DECOMPOSE, or raises Unsupported. It may not write to a tensor, and what it calls is rewritten
in its turn.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

aten: Any = torch.ops.aten

Rule = Callable[..., Any]
Tensor = Any  # mypy takes the result of a torch operator for Any, and a dynamic size for an int.

TRANSLATE = object()  # The call goes on to the operator's next rule, and after the last to its translation.
DECOMPOSE = object()  # The call goes through PyTorch's decomposition.

RULES: dict[Any, list[Rule]] = {}


class Unsupported(Exception):
    """Its text follows the operator's name, as in "aten.dropout in training mode"."""


def overloads(names: str) -> list[Any]:
    """Takes names such as "add.Tensor", "abs" for the default overload, and "library::name" outside ATen."""
    found = []
    for name in names.split():
        namespace, _, name = name.rpartition("::")
        packet, _, overload = name.partition(".")
        found.append(getattr(getattr(getattr(torch.ops, namespace or "aten"), packet), overload or "default"))
    return found


def rule(names: str) -> Callable[[Rule], Rule]:
    def add(function: Rule) -> Rule:
        for op in overloads(names):
            RULES.setdefault(op, []).append(function)
        return function

    return add


def spell(names: str, function: Callable[..., Any]) -> None:
    """Registers a rule whose function takes only the call's arguments, without the overload."""
    rule(names)(lambda _, *args, **kwargs: function(*args, **kwargs))


def translate_if(names: str, condition: Callable[..., Any]) -> None:
    """Calls for which the condition doesn't hold go through PyTorch's decomposition."""
    rule(names)(lambda _, *args, **kwargs: TRANSLATE if condition(*args, **kwargs) else DECOMPOSE)


def known(condition: Any) -> bool:
    """Whether it holds at every size. Unlike `if`, this doesn't tie the trace to the example's sizes."""
    return statically_known_true(condition)


def has_shape(x: Tensor, shape: Any) -> bool:
    return x.dim() == len(shape) and all(known(m == n) for m, n in zip(x.shape, shape, strict=True))


def is_integral(x: Tensor) -> bool:
    """Whether the tensor holds integers or booleans."""
    return not (x.is_floating_point() or x.is_complex())


def accumulator(x: Tensor, dtype: torch.dtype | None = None) -> torch.dtype:
    """The type of a sum or a product, given the one that the call asks for."""
    return dtype or (torch.int64 if is_integral(x) else x.dtype)


def cast(x: Tensor, dtype: torch.dtype | None) -> Tensor:
    return x if dtype in (None, x.dtype) else aten._to_copy.default(x, dtype=dtype)


def scalar(value: Any, like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """A number that doesn't fit wraps or overflows, as it does as an operand."""
    dtype = dtype or like.dtype
    if type(value) is int and not (dtype.is_floating_point or dtype.is_complex or dtype == torch.bool):
        limits = torch.iinfo(dtype)
        value = (value - limits.min) % 2**limits.bits + limits.min
    elif type(value) in (int, float) and dtype.is_floating_point and abs(value) > torch.finfo(dtype).max:
        value *= float("inf")
    return aten.scalar_tensor.default(value, dtype=dtype, device=like.device)


def positions(count: Any, like: Tensor, dtype: torch.dtype = torch.int64) -> Tensor:
    return cast(aten.arange.start_step(0, count, 1, dtype=torch.int64, device=like.device), dtype)


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """The vector laid along one axis of a tensor of that rank, ready to broadcast."""
    for _ in range(rank - 1 - axis % rank):
        vector = vector.unsqueeze(-1)
    return vector


def for_each_axis(values: Any, rank: int) -> list[Any]:
    """Gives a value for each axis. As in torch, a single number stands for all of them."""
    listed = list(values) if isinstance(values, Sequence) else [values]
    return listed * rank if len(listed) == 1 else listed


def in_floats(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """As torch does for a function of real numbers: integers become floats, and 16 bits are widened meanwhile."""

    @functools.wraps(function)
    def widened(*operands: Any) -> Tensor:
        dtype = operands[0].dtype if len(operands) == 1 else torch.result_type(*operands)
        if dtype.is_complex:
            raise Unsupported("on complex numbers")
        dtype = dtype if dtype.is_floating_point else torch.get_default_dtype()
        wide = torch.promote_types(dtype, torch.float32)
        like = next(x for x in operands if isinstance(x, torch.Tensor))
        tensors = (cast(x, wide) if isinstance(x, torch.Tensor) else scalar(x, like, wide) for x in operands)
        return cast(function(*tensors), dtype)

    return widened
