"""Lets code be traced that asks about its tensors' values, if it always gets the same answers.

A vision-language model looks for images that are only padding, for example. Given one tile, it never finds any.
"""

import sys
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_Site = tuple[str, int, int]
_TO_PYTHON = (Tensor.__bool__, Tensor.__int__, Tensor.item, Tensor.tolist)
_INDEXING = (Tensor.__getitem__, Tensor.__setitem__)


def _is_masking(function: Callable[..., Any], arguments: tuple[Any, ...]) -> bool:
    return function in _INDEXING and isinstance(arguments[1], Tensor) and arguments[1].dtype == torch.bool


def _site() -> _Site:
    """The instruction that called torch. A trace skips some of the code, so the order of the calls wouldn't do."""
    frame = sys._getframe(2)
    return frame.f_code.co_filename, frame.f_code.co_firstlineno, frame.f_lasti


class _Recording(TorchFunctionMode):
    def __init__(self) -> None:
        self.answers: dict[_Site, list[Any]] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if func in _TO_PYTHON or _is_masking(func, args):
            answer = result if func in _TO_PYTHON else args[1].nonzero().T.tolist()
            self.answers.setdefault(_site(), []).append(answer)
        return result


class Replaying(TorchFunctionMode):
    def __init__(self, answers: dict[_Site, Any]) -> None:
        self._answers = answers

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (func in _TO_PYTHON or _is_masking(func, args)) and (site := _site()) in self._answers:
            if func in _TO_PYTHON:
                return self._answers[site]
            indices = tuple(torch.tensor(axis, dtype=torch.int64) for axis in self._answers[site])
            args = (args[0], indices, *args[2:])
        return func(*args, **kwargs or {})


def constant_answers(function: Callable[[Tensor], object], inputs: Iterable[Tensor]) -> dict[_Site, Any]:
    """Calls the function on each input, and returns the answers that never changed, for `Replaying`."""
    with _Recording() as recording:
        for tensor in inputs:
            function(tensor)
    return {site: first for site, (first, *rest) in recording.answers.items() if all(one == first for one in rest)}
