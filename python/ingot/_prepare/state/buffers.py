"""The buffers that are a model's state, and how a call is made on other tensors in their place."""

import collections
import contextlib
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator

import torch
from torch import nn
from torch.fx.experimental.symbolic_shapes import guard_or_true

from ingot._prepare.errors import PrepareError
from ingot._prepare.state.snapshot import Holder, storage_of, without_tensors

_Place = tuple[Holder, object]


def overlap(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Whether the two have a byte of memory in common."""
    if storage_of(a) != storage_of(b):
        return False
    marks = torch.zeros(a.untyped_storage().nbytes(), dtype=torch.bool)

    def bytes_of(x: torch.Tensor) -> torch.Tensor:
        strides = [stride * x.itemsize for stride in x.stride()]
        return marks.as_strided([*x.shape, x.itemsize], [*strides, 1], x.storage_offset() * x.itemsize)

    bytes_of(a).fill_(True)
    return bool(bytes_of(b).any())


def _spell(value: object) -> str:
    if not isinstance(value, torch.Tensor):
        return "no tensor"
    return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"


def _can_replace(value: torch.Tensor, initial: torch.Tensor) -> bool:
    """A size that a trace doesn't know, as that of `chunk[-4:]` when the chunk's varies, is left to the compiler."""
    if (value.dtype, value.dim()) != (initial.dtype, initial.dim()):
        return False
    return all(guard_or_true(size == usual) for size, usual in zip(value.shape, initial.shape, strict=True))


class Buffers:
    """The module's own tensors are never written. They are the values that the state starts with."""

    def __init__(self, module: nn.Module, storages: Collection[object] = ()) -> None:
        """Takes the buffers that lie in these storages. One that has several names goes by the first."""
        self.initial = {name: buffer for name, buffer in module.named_buffers() if storage_of(buffer) in storages}
        names = {id(buffer): name for name, buffer in self.initial.items()}
        # Where each buffer is registered, and the other references to it, such as a cache object's.
        self._places: dict[str, list[_Place]] = {name: [] for name in self.initial}
        for holder, key, item in without_tensors(module).entries():
            if id(item) in names:
                self._places[names[id(item)]].append((holder, key))
        for name, buffer in self.initial.items():
            if buffer.is_complex() or buffer.layout != torch.strided:
                raise PrepareError(
                    f"the model writes to its buffer '{name}', but state must be dense and real; "
                    "keep it as to_dense() or torch.view_as_real gives it"
                )
        for (first, a), (second, b) in itertools.combinations(self.initial.items(), 2):
            if overlap(a, b):
                raise PrepareError(
                    f"the model writes to its buffers '{first}' and '{second}', which share memory; "
                    "register one of them, and take the other as a view of it in each call"
                )

    def copies(self, device: str | None = None) -> list[torch.Tensor]:
        return [x.detach().to(device, copy=True, memory_format=torch.contiguous_format) for x in self.initial.values()]

    @contextlib.contextmanager
    def replaced_by(self, tensors: Iterable[torch.Tensor]) -> Iterator[Callable[[], dict[str, torch.Tensor]]]:
        """Gives the module these tensors as its state. Yields a function that returns the state as it is by then."""
        given = dict(zip(self.initial, tensors, strict=True))
        storages = {name: storage_of(tensor) for name, tensor in given.items()}
        replacements: dict[Holder, dict[object, object]] = collections.defaultdict(dict)
        for name, found in self._places.items():
            for holder, key in found:
                replacements[holder][key] = given[name]

        def current() -> dict[str, torch.Tensor]:
            entries = {holder: holder.read() for holder in replacements}
            for name, tensor in given.items():
                if storage_of(tensor) != storages[name]:
                    raise PrepareError(
                        f"the model sets the .data of its buffer '{name}', which PyTorch can't export; "
                        "assign to the buffer itself, or use copy_"
                    )
            return {
                name: self._checked(name, {place: entries[place[0]].get(place[1]) for place in self._places[name]})
                for name in given
            }

        usual = {holder: holder.read() for holder in replacements}
        try:
            for holder, entries in replacements.items():
                holder.write(usual[holder] | entries)
            yield current
        finally:
            for holder, entries in replacements.items():
                holder.write(holder.read() | {key: usual[holder][key] for key in entries})

    def _checked(self, name: str, held: dict[_Place, object]) -> torch.Tensor:
        value, initial = next(iter(held.values())), self.initial[name]
        if any(other is not value for other in held.values()):
            spelled = " and ".join(holder.spell(key) for holder, key in held if holder.spell)
            raise PrepareError(
                f"{spelled} start as one tensor, and the model assigns to only some of them; "
                "write to it in place, or give each a clone() of its own"
            )
        if not isinstance(value, torch.Tensor) or not _can_replace(value, initial):
            raise PrepareError(
                f"the model changes its buffer '{name}' from {_spell(initial)} to {_spell(value)}, but state keeps its "
                "type and shape; register it in that type and at its largest size, with its length in another buffer"
            )
        return value
