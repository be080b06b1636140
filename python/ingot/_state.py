"""The tensors that a model keeps from one call to the next."""

from collections.abc import Iterator, Mapping
from typing import Any

from ingot import _native
from ingot._native import Tensor


class State(Mapping[str, Tensor]):
    """One copy of a model's state, such as that of one stream or one conversation. `Model.new_state` makes one.

    It maps each tensor's name to a copy of its value, on the host. Threads that share a state take turns.
    """

    def __init__(self, program: _native.Program, native: _native.State) -> None:
        self._program = program
        self._native = native
        self._positions = {port.name: position for position, port in enumerate(program.state_tensors)}

    def reset(self) -> None:
        """Goes back to the values that the model was constructed with."""
        self._native.reset()

    def clone(self) -> "State":
        """An independent state with the same values."""
        self._program.wait()
        copy = _native.State(self._program)
        copy.assign(self._native)
        return State(self._program, copy)

    __copy__ = clone

    def __deepcopy__(self, memo: object) -> "State":
        return self.clone()

    def _position(self, name: str) -> int:
        if name not in self._positions:
            raise KeyError(f"the model has no state {name!r} (it has: {', '.join(self._positions) or 'none'})")
        return self._positions[name]

    def __getitem__(self, name: str) -> Tensor:
        position = self._position(name)
        self._program.wait()  # A run that failed must not go unnoticed in the values that it left.
        return self._native.read(position)

    def __setitem__(self, name: str, value: Any) -> None:
        """Takes an ingot.Tensor, a NumPy array or anything with DLPack, of the tensor's own type and shape."""
        self._native.write(self._position(name), value, self._program.gpu)

    def __contains__(self, name: object) -> bool:
        return name in self._positions

    def __iter__(self) -> Iterator[str]:
        return iter(self._positions)

    def __len__(self) -> int:
        return len(self._positions)

    # A mapping would compare copies of the values.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<ingot.State of {len(self)} tensor(s)>"


def native_of(state: object, program: _native.Program) -> _native.State:
    if not isinstance(state, State):
        raise TypeError(f"the state must be an ingot.State, not {type(state).__name__}")
    if state._program is not program:
        raise ValueError("this state belongs to another model; copy its tensors by name into one of this model's")
    return state._native
