"""Traces `pack_padded_sequence`, the recurrent layers that take its result, and `pad_packed_sequence`.

A packed sequence keeps torch's contents, whose sizes depend on the lengths. The padded tensor is remembered beside it,
so a model that only hands it on never computes those.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence
from torch.utils.weak import WeakTensorKeyDictionary

from ingot._prepare.errors import PrepareError


@dataclasses.dataclass(frozen=True)
class _Layout:
    lengths: Tensor
    steps: int

    def mask(self, device: torch.device) -> Tensor:
        """True for the places of [steps, batch] that hold an element."""
        return torch.arange(self.steps, device=device).unsqueeze(1) < self.lengths.to(device)


class PackedSequences:
    def __init__(self) -> None:
        self.lengths: Tensor | None = None
        """Of the sequences that a recurrent layer is now being traced on, if they were packed."""
        self._layouts: Any = WeakTensorKeyDictionary()  # By the tensor of batch sizes.
        self._sources: Any = WeakTensorKeyDictionary()  # By the packed rows: their version, layout and padded form.

    def _layout_of(self, batch_sizes: Tensor) -> _Layout:
        if batch_sizes not in self._layouts:
            raise PrepareError("a packed sequence must come from pack_padded_sequence inside the model")
        layout: _Layout = self._layouts[batch_sizes]
        return layout

    def _rows(self, padded: Tensor, layout: _Layout) -> Tensor:
        rows = padded[layout.mask(padded.device)]
        self._sources[rows] = rows._version, layout, padded.clone()
        return rows

    def _padded(self, rows: Tensor, layout: _Layout, fill: float) -> Tensor:
        mask = layout.mask(rows.device)
        version, source_layout, padded = self._sources.get(rows, (None, None, None))
        if version != rows._version or source_layout is not layout:
            padded = rows[mask.flatten().cumsum(0).view_as(mask) - 1]
        return torch.where(mask[(..., *[None] * (rows.dim() - 1))], padded, rows.new_full([], fill))

    def _pack(self, x: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
        x = x.transpose(0, 1) if batch_first else x
        layout = _Layout(lengths, x.shape[0])
        longest: Any = lengths.max().clamp(1, layout.steps).item()  # The bounds let an engine set memory aside.
        torch._check(longest >= 1)  # type: ignore[no-untyped-call]
        torch._check(longest <= layout.steps)  # type: ignore[no-untyped-call]
        batch_sizes = layout.mask(lengths.device).sum(1)[:longest]
        self._layouts[batch_sizes] = layout
        return self._rows(x, layout), batch_sizes

    def _pad(
        self, rows: Tensor, batch_sizes: Tensor, batch_first: bool, fill: float, steps: int
    ) -> tuple[Tensor, Tensor]:
        layout = self._layout_of(batch_sizes)
        padded = self._padded(rows, layout, fill)
        padded = padded[torch.arange(steps, device=rows.device).clamp(max=layout.steps - 1)]
        is_inside = torch.arange(steps, device=rows.device) < layout.steps
        padded = torch.where(is_inside[(..., *[None] * rows.dim())], padded, rows.new_full([], fill))
        return padded.transpose(0, 1) if batch_first else padded, layout.lengths.clone()

    def _taking_packed(self, forward: Callable[..., Any]) -> Callable[..., Any]:
        def substitute(layer: nn.RNNBase, input: Any, hx: Any = None) -> Any:
            if not isinstance(input, PackedSequence):
                return forward(layer, input, hx)
            layout, batch_axis = self._layout_of(input.batch_sizes), int(not layer.batch_first)
            x = self._padded(input.data, layout, 0).movedim(1, batch_axis)
            with mock.patch.object(self, "lengths", layout.lengths.to(x.device)):
                y, state = forward(layer, x, None if hx is None else layer.permute_hidden(hx, input.sorted_indices))
            rows = self._rows(y.movedim(batch_axis, 1), layout)
            return input._replace(data=rows), layer.permute_hidden(state, input.unsorted_indices)

        return substitute

    @contextlib.contextmanager
    def standing_in(self) -> Iterator[None]:
        with contextlib.ExitStack() as patches:
            patches.enter_context(mock.patch.object(torch._VF, "_pack_padded_sequence", self._pack))
            patches.enter_context(mock.patch.object(torch._VF, "_pad_packed_sequence", self._pad))
            for layer in (nn.LSTM, nn.GRU, nn.RNN):
                patches.enter_context(mock.patch.object(layer, "forward", self._taking_packed(layer.forward)))
            yield
