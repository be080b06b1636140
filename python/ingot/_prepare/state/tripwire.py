"""Stands in for a value, to find out whether a model reads it."""

import numbers
from typing import Any, NoReturn

import torch
from torch.utils._pytree import tree_leaves

_OPERATORS = "add sub mul truediv floordiv mod divmod pow matmul and or xor lshift rshift"
_USES = (
    "bool int float index len iter next reversed contains getitem call hash eq ne lt le gt ge neg pos abs invert round"
)
_ONLY_WRITE = ("append", "appendleft", "extend", "add", "update")


class Tripped(BaseException):
    """It doesn't derive from Exception, because the model might catch that."""

    def __init__(self, name: str) -> None:
        self.name = name


def _trip(self: "Tripwire", *_: object, **__: object) -> NoReturn:
    raise Tripped(object.__getattribute__(self, "name"))


class Tripwire:
    """Any use raises `Tripped`, except adding a number or an item to it: a tally or a log changes no result."""

    def __init__(self, name: str, kind: type = float) -> None:
        self.name, self.kind = name, kind

    def __getattribute__(self, attribute: str) -> object:
        if attribute == "__class__":  # A torch module asks for it whenever an attribute is set.
            return object.__getattribute__(self, "kind")
        if attribute not in _ONLY_WRITE:
            _trip(self)
        return lambda *_, **__: None

    def __setitem__(self, key: object, value: object) -> None:
        pass

    def __add__(self, other: Any) -> "Tripwire":
        if not isinstance(other, numbers.Number | list):
            _trip(self)
        return self

    def __format__(self, specification: str) -> str:
        return "?"

    __radd__ = __sub__ = __add__


for _method in (*_USES.split(), *_OPERATORS.split(), *(f"r{operator}" for operator in _OPERATORS.split())):
    if f"__{_method}__" not in vars(Tripwire):
        setattr(Tripwire, f"__{_method}__", _trip)


class _TensorTripwire(torch.Tensor):
    """A tripwire that is a real tensor. torch's compiled code would crash on a plain `Tripwire` that only claims to be
    one.
    """

    label: str

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> NoReturn:
        raise Tripped(next(leaf.label for leaf in tree_leaves((args, kwargs)) if type(leaf) is cls))


def tripwire_for(name: str, value: object) -> object:
    if not isinstance(value, torch.Tensor):
        return Tripwire(name, type(value))
    tripwire = torch.empty(0).as_subclass(_TensorTripwire)
    tripwire.label = name
    return tripwire


def is_tripwire(value: object) -> bool:
    return type(value) in (Tripwire, _TensorTripwire)
