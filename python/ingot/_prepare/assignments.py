"""Traces `cache[position] = x` and `cache[position : position + n] = x`, where the position is a tensor.

PyTorch would read the position into Python, which a trace can't do. As an index, it stays on the device.
"""

from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.overrides import TorchFunctionMode

_ADDITIONS = (torch.Tensor.add, torch.Tensor.__add__, torch.Tensor.__radd__, torch.add)
_Size = int | torch.SymInt


def _is_position(value: object) -> bool:
    """Whether it is one integer that only a run can give."""
    if isinstance(value, torch.SymInt):
        return bool(free_unbacked_symbols(value))
    return isinstance(value, torch.Tensor) and value.dim() == 0 and value.dtype in (torch.int32, torch.int64)


def _as_index(position: Any, like: torch.Tensor) -> torch.Tensor:
    is_tensor = isinstance(position, torch.Tensor)
    return position.long() if is_tensor else torch.scalar_tensor(position, dtype=torch.int64, device=like.device)


def _with_numbers_as_bounds(key: Any) -> Any:
    """A slice reads a tensor as a plain int, which a trace has none of. `item` gives a symbol, which it takes too."""
    if isinstance(key, tuple):
        return tuple(map(_with_numbers_as_bounds, key))
    if not isinstance(key, slice):
        return key
    start, stop = (x.item() if isinstance(x, torch.Tensor) and _is_position(x) else x for x in (key.start, key.stop))
    return slice(start, stop, key.step)


class AtPositions(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        # For the id of each sum of a position and a size: the sum itself, the position, their versions, and the size.
        self._sums: dict[int, tuple[torch.Tensor, torch.Tensor, tuple[int, int], _Size]] = {}

    def _length(self, span: slice) -> _Size | None:
        """That of a slice from a position, if it is known to be the same wherever that is."""
        if span.step is not None or not _is_position(span.start):
            return None
        if isinstance(span.start, torch.SymInt):
            length = span.stop - span.start if isinstance(span.stop, torch.SymInt) else None
            return None if length is None or _is_position(length) else length
        if id(span.stop) not in self._sums:
            return None
        total, start, versions, size = self._sums[id(span.stop)]
        return size if start is span.start and versions == (total._version, start._version) else None

    def _assign(self, x: torch.Tensor, key: tuple[Any, ...], value: Any) -> bool:
        """Returns False, having done nothing, for an assignment that is torch's to trace."""
        spans = [n for n, part in enumerate(key) if isinstance(part, slice) and self._length(part) is not None]
        points = [n for n, part in enumerate(key) if _is_position(part)]
        others = [part for n, part in enumerate(key) if n not in points]
        is_basic = all(part is None or part is ... or type(part) in (int, torch.SymInt, slice) for part in others)
        if not (spans or points) or not is_basic or not isinstance(value, torch.Tensor | int | float):
            return False

        view = x[tuple(slice(None) if n in spans + points else part for n, part in enumerate(key))]
        kept = [n for n, part in enumerate(key) if n in points or part is None or isinstance(part, slice)]
        ellipsis = next((n for n, part in enumerate(key) if part is ...), len(key))
        axes = {n: place if n < ellipsis else view.dim() - len(kept) + place for place, n in enumerate(kept)}
        shape: list[Any] = list(view.shape)
        for n in spans + points:
            shape[axes[n]] = self._length(key[n]) if n in spans else 1
        written = [size for axis, size in enumerate(shape) if axis not in [axes[n] for n in points]]
        values = value.to(x) if isinstance(value, torch.Tensor) else x.new_full([], value)
        while values.dim() > len(written):
            values = values.squeeze(0)

        # The axes between two positions get indices too, so that the values keep the order of their axes.
        first, last = axes[min(spans + points)], axes[max(spans + points)]
        starts = {axes[n]: _as_index(key[n].start if n in spans else key[n], x) for n in spans + points}
        indices = [
            (starts.get(axis, 0) + torch.arange(shape[axis], device=x.device)).reshape(-1, *[1] * (last - axis))
            for axis in range(first, last + 1)
        ]
        torch.ops.aten.index_put_.default(view, [*[None] * first, *indices], values.expand(written).reshape(shape))
        return True

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.__setitem__:
            x, key, value = args
            if self._assign(x, key if isinstance(key, tuple) else (key,), value):
                return None
        # torch traces this itself only where the key is a tuple. The result must be a view, for `x[position] += y`.
        if func is torch.Tensor.__getitem__ and isinstance(args[1], torch.Tensor) and _is_position(args[1]):
            return args[0].select(0, args[1].item())
        if func in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
            args = (args[0], _with_numbers_as_bounds(args[1]), *args[2:])
        result = func(*args, **(kwargs or {}))
        if func in _ADDITIONS and len(args) == 2 and not kwargs and _is_position(args[0]):
            start, size = args
            if isinstance(start, torch.Tensor) and isinstance(size, int | torch.SymInt) and not _is_position(size):
                self._sums[id(result)] = (result, start, (result._version, start._version), size)
        return result
