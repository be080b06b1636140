"""Runs a `meta_fn` on sizes that are chosen at run time, and turns the sizes that it gives into the compiler's."""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from ingot._errors import Error
from ingot._native import Expr, cdiv, maximum, minimum
from ingot.kernels._launch import ShapeExpr, TensorDesc

_LARGEST_SIZE = 2**40
# By the names of SymPy's and torch's classes.
_OPERATIONS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Min": minimum,
    "Max": maximum,
    "CeilDiv": cdiv,
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
}
_COMPARISONS = {"==": "{} == {}", "<=": "{} <= {}", ">=": "{} >= {}", "<": "{}+1 <= {}", ">": "{} >= {}+1"}


class Symbols:
    """The sizes have no example values, so Python that branches on one raises, and can't be right for only some."""

    def __init__(self) -> None:
        self._environment = ShapeEnv()
        self.mode = FakeTensorMode(shape_env=self._environment)
        self._sizes: dict[str, torch.SymInt] = {}
        self._exprs: dict[object, Expr] = {}

    def tensor(self, shape: Iterable[object], dtype: torch.dtype) -> torch.Tensor:
        """Takes an ONNX shape, under `mode`. Axes of the same name get one symbol."""
        return torch.empty([size if isinstance(size, int) else self._size(str(size)) for size in shape], dtype=dtype)

    def _size(self, name: str) -> Any:
        if name not in self._sizes:
            size = self._sizes[name] = self._environment.create_unbacked_symint()
            self._environment.constrain_symbol_range(size.node.expr, 0, _LARGEST_SIZE)
            self._exprs[size.node.expr] = Expr.symbol(f"size{len(self._exprs)}", 0, _LARGEST_SIZE)
        return self._sizes[name]

    def describe(self, tensor: torch.Tensor) -> TensorDesc:
        sizes: Iterable[Any] = tensor.shape
        exprs = (Expr(size) if isinstance(size, int) else self._convert(size.node.expr) for size in sizes)
        return TensorDesc(ShapeExpr(exprs), tensor.dtype)

    def requirements(self) -> list[str]:
        """What `torch._check` has stated of the sizes, as formulas."""
        stated = (check.expr for checks in self._environment.deferred_runtime_asserts.values() for check in checks)
        formulas = []
        for condition in stated:
            if getattr(condition, "rel_op", None) not in _COMPARISONS:
                raise Error(f"meta_fn checks {condition}, but an engine can hold sizes only to ==, <, <=, > and >=")
            formulas.append(_COMPARISONS[condition.rel_op].format(*map(self._convert, condition.args)))
        return formulas

    def _convert(self, size: Any) -> Expr:
        if size in self._exprs:
            return self._exprs[size]
        if size.is_Integer:
            return Expr(int(size))
        if size.is_Pow and size.exp.is_Integer and size.exp > 0:
            return ShapeExpr([self._convert(size.base)] * int(size.exp)).numel()
        if operation := _OPERATIONS.get(type(size).__name__):
            return functools.reduce(operation, map(self._convert, size.args))
        raise Error(
            f"meta_fn gives the size {size}, but an engine's must follow from the inputs' by integer arithmetic"
        )
