"""A method of a compiled module: from its own arguments to an engine's tensors, and back to its own result."""

from collections.abc import Sequence
from typing import Any

import torch

from ingot._errors import Error
from ingot._prepare.errors import blame
from ingot._prepare.flatten import FlatModel, map_tensors, output_tensors, signature_of
from ingot._torch.engine import refusals


def _result_template(model: FlatModel) -> object:
    """What the method returns, with empty tensors."""
    with blame("running the model on the example inputs"):
        result = model.result(*(x.clone(memory_format=torch.contiguous_format) for x in model.given_inputs.values()))

    due = [id(tensor) for tensor in output_tensors(result, model.method)]
    met: list[int] = []

    def blank(_: str, tensor: torch.Tensor) -> torch.Tensor:
        met.append(id(tensor))
        return torch.empty(0)

    template = map_tensors(result, "output", blank)
    if met != due:
        raise Error(f"{model.method} returned a {type(result).__name__} that can't be made again from its tensors")
    return template


class EntryPoint:
    def __init__(self, model: FlatModel) -> None:
        self.parameters = model.signature
        self._signature = signature_of(model.model, model.method)
        self._template = _result_template(model)
        self._is_flat = self.parameters.tensors == self.parameters.names

    def flatten(self, args: tuple[object, ...], kwargs: dict[str, object]) -> list[Any]:
        bound = self._signature.bind(*args, **kwargs)
        if bound.kwargs or len(bound.args) != len(self.parameters.names):
            raise TypeError(f"the example gave {self.parameters.names}, but the call gives {list(bound.arguments)}")
        with refusals():
            return self.parameters.flatten(bound.args)

    def tensors(self, args: tuple[Any, ...], kwargs: dict[str, object]) -> Sequence[torch.Tensor]:
        """The engine's inputs for this call."""
        if torch._C._is_tracing():
            raise Error("torch.jit.trace can't record an engine's run; trace the module that this was compiled from")
        names = self.parameters.tensors
        is_plain = self._is_flat and not kwargs and len(args) == len(names)
        tensors = args if is_plain else self.flatten(args, kwargs)
        for name, tensor in zip(names, tensors, strict=True):
            if not isinstance(tensor, torch.Tensor):
                raise TypeError(f"'{name}' is {type(tensor).__name__}, but was a tensor in the example")
            if tensor.requires_grad and torch.is_grad_enabled():
                raise Error(f"'{name}' requires a gradient, which an engine can't give; detach it, or use no_grad")
        return tensors

    def result(self, outputs: Sequence[torch.Tensor]) -> Any:
        if isinstance(self._template, torch.Tensor):
            return outputs[0]
        remaining = iter(outputs)
        return map_tensors(self._template, "output", lambda *_: next(remaining))
