"""Gives any model the signature of an engine: named tensors in, a tuple of tensors out."""

import contextlib
import copy
import dataclasses
import enum
import inspect
import sys
from collections import UserDict
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, TypeGuard

import numpy as np
import torch
from torch import nn

from ingot._prepare.errors import PrepareError
from ingot._prepare.taps import Recorder
from ingot._taps import listening

Setting = Callable[[], contextlib.AbstractContextManager[object]]

_PLAIN_VALUES = (int, float, str, enum.Enum, np.number, np.bool_, torch.dtype, torch.device)


def _is_sparse(value: object) -> TypeGuard[Any]:
    spconv = sys.modules.get("spconv.pytorch")
    return spconv is not None and isinstance(value, spconv.SparseConvTensor)


def map_tensors(
    value: object,
    name: str,
    change: Callable[[str, torch.Tensor], torch.Tensor],
    see_plain: Callable[[str, object], object] = lambda *_: None,
) -> object:
    """Rebuilds nested arguments with each tensor changed. An item is named `<name>_<position or key>`."""

    def inner(item: object, key: object) -> object:
        return map_tensors(item, f"{name}_{key}", change, see_plain)

    if isinstance(value, torch.Tensor):
        return change(name, value)
    if _is_sparse(value):
        see_plain(name, f"a sparse tensor of batch {value.batch_size} and grid {value.spatial_shape}")
        parts = (inner(value.features, "features"), inner(value.indices, "indices"))
        return type(value)(*parts, value.spatial_shape, value.batch_size)
    if isinstance(value, Mapping):
        entries = {key: inner(item, key) for key, item in value.items()}
        if type(value) is dict or not isinstance(value, dict | UserDict):
            return entries
        # The model may rely on the class, as on a tokenizer's `batch.input_ids`.
        rebuilt = copy.copy(value)
        for key, entry in entries.items():
            rebuilt[key] = entry
        return rebuilt
    if isinstance(value, tuple | list):
        items = [inner(item, position) for position, item in enumerate(value)]
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value) if field.init]
        return dataclasses.replace(value, **{field: inner(getattr(value, field), field) for field in names})
    if value is None or isinstance(value, _PLAIN_VALUES):
        see_plain(name, value)
        return value
    hint = "convert it with torch.from_numpy" if isinstance(value, np.ndarray) else "use tensors or plain values"
    raise PrepareError(f"the example for '{name}' is {type(value).__name__}, which can't be an input; {hint}")


def output_tensors(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif _is_sparse(value):
        yield from (value.features, value.indices)
    elif isinstance(value, Mapping):
        yield from output_tensors(list(value.values()))
    elif isinstance(value, tuple | list):
        for item in value:
            yield from output_tensors(item)
    elif dataclasses.is_dataclass(value):
        yield from output_tensors([getattr(value, field.name) for field in dataclasses.fields(value)])
    elif value is not None:
        raise PrepareError(
            f"forward returned {type(value).__name__}; return tensors, or tuples, lists or dicts of them"
        )


def _parameter_names(model: nn.Module, arguments: tuple[object, ...]) -> list[str]:
    signature = inspect.signature(model.forward)
    try:
        bound = signature.bind(*arguments)
    except TypeError as error:
        raise PrepareError(
            f"get_fwd_args() gave {len(arguments)} value(s), which don't fit forward{signature}: {error}"
        ) from error
    names: list[str] = []
    for name, value in bound.arguments.items():
        if signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL:
            names += [f"{name}_{position}" for position in range(len(value))]
        else:
            names.append(name)
    return names


class FlatModel(nn.Module):
    """The model as the submodule `model`. Arguments that aren't tensors keep their example's value.

    The taps that `taps` names follow the model's own outputs.
    """

    def __init__(self, model: nn.Module, arguments: tuple[object, ...], taps: Collection[str] = ()) -> None:
        super().__init__()
        self.model = model
        self._taps = tuple(taps)
        self.training = False
        self.around_call: Setting = contextlib.nullcontext
        self.parameter_names = _parameter_names(model, arguments)
        self._arguments = list(zip(self.parameter_names, arguments, strict=True))
        self.inputs: dict[str, torch.Tensor] = {}
        for name, argument in self._arguments:
            map_tensors(argument, name, self._add_input)

    def _add_input(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        if name in self.inputs:
            raise PrepareError(f"two inputs would be named '{name}'; rename one of forward's parameters")
        self.inputs[name] = tensor.detach()
        return tensor

    def fresh_inputs(self) -> tuple[torch.Tensor, ...]:
        """Returns copies of the inputs, because a model may write to them, and the exporter merges inputs that share
        memory.
        """
        return tuple(tensor.clone(memory_format=torch.contiguous_format) for tensor in self.inputs.values())

    def nest(self, tensors: tuple[torch.Tensor, ...]) -> list[object]:
        """The arguments of the model's own `forward`."""
        remaining = iter(tensors)
        return [map_tensors(argument, name, lambda *_: next(remaining)) for name, argument in self._arguments]

    def result(self, *tensors: torch.Tensor) -> object:
        """What the model's own `forward` returns."""
        with self.around_call():
            return self.model(*self.nest(tensors))

    def named_outputs(self, *tensors: torch.Tensor) -> dict[str, torch.Tensor]:
        recorder = Recorder(self._taps, list(self.inputs))
        with listening(recorder.record):
            results = list(output_tensors(self.result(*tensors)))
        if not results:
            raise PrepareError("forward returned no tensor")
        recorder.check_all_found()
        return {f"output_{position}": tensor for position, tensor in enumerate(results)} | recorder.tensors

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self.named_outputs(*tensors).values())
