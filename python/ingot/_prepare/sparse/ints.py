"""Python's own int() must give a plain number, which an export doesn't have for `int(coors[-1, 0])`."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import nn

_LIBRARIES = ("builtins", "spconv", "torch", *sys.stdlib_module_names)


class _LikeInt(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, int)

    def __call__(cls, value: Any = 0, *base: Any, **named: Any) -> Any:
        if isinstance(value, torch.Tensor | torch.SymInt):
            return torch.sym_int(value.item() if isinstance(value, torch.Tensor) else value)  # type: ignore[no-untyped-call]
        return int(value, *base, **named)


class _TraceableInt(int, metaclass=_LikeInt):
    pass


class Ints:
    """Replaces the name `int` in the files that define a model's modules."""

    def __init__(self, model: nn.Module) -> None:
        owners = {kind.__module__ for module in model.modules() for kind in type(module).__mro__}
        self._owners = {owner for owner in owners & sys.modules.keys() if owner.partition(".")[0] not in _LIBRARIES}
        self.converted = False  # Whether those files called it on a tensor or a symbolic size, while `watched`.

    def _noting(self, convert: Callable[[Any], int]) -> Callable[[Any], int]:
        @functools.wraps(convert)
        def note(value: Any) -> int:
            self.converted |= sys._getframe(1).f_globals.get("__name__") in self._owners
            return convert(value)

        return note

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """Notes how the model calls `int`, and changes nothing that it does."""
        with contextlib.ExitStack() as patches:
            for kind in (torch.Tensor, torch.SymInt):
                patches.enter_context(mock.patch.object(kind, "__int__", self._noting(kind.__int__)))
            yield

    @contextlib.contextmanager
    def traceable(self) -> Iterator[None]:
        """Lets `int` of a tensor or a symbolic size be exported. Meanwhile the name is no longer Python's own type."""
        with contextlib.ExitStack() as patches:
            for owner in self._owners:
                patches.enter_context(mock.patch.object(sys.modules[owner], "int", _TraceableInt, create=True))
            yield
