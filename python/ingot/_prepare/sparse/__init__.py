"""Exports models that are written with spconv. Importing this imports spconv."""

import contextlib
import dataclasses
import json
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx_ir as ir
import torch

from ingot._prepare import eager
from ingot._prepare.dynamic_dims import DynamicDim
from ingot._prepare.errors import PrepareError, blame
from ingot._prepare.events import Events
from ingot._prepare.flatten import FlatModel
from ingot._prepare.sparse import cross_check, derived_extent, frames, operators, other_paths
from ingot._prepare.sparse.capacities import Capacities
from ingot._prepare.sparse.ints import Ints
from ingot._prepare.sparse.layers import Layers

_USUAL_HEADROOM = 1.5

# torch warns of its own is_fx_tracing() when a SparseConvTensor is made.
logging.getLogger("torch.fx._symbolic_trace").setLevel(logging.ERROR)


@dataclasses.dataclass(frozen=True)
class Options:
    headroom: float | None = None
    physical_bounds: bool = False
    capture_safe: bool = False


class SparseExport:
    """Within `standing_in()`, call `survey` and then export the model with this as the extension."""

    def __init__(
        self, model: FlatModel, examples: Sequence[tuple[object, ...]], options: Options, events: Events
    ) -> None:
        self._model = model
        self._frames = frames.flatten(model, examples)
        self._options = options
        self._events = events
        self._capacities = Capacities(options.headroom or _USUAL_HEADROOM)
        self._layers = Layers(model.model, self._capacities, fixes_dense=options.capture_safe)
        self._ints = Ints(model.model)
        self._extents: list[list[list[int]]] = []
        self.extra_inputs: dict[str, torch.Tensor] = {}

    def standing_in(self) -> contextlib.AbstractContextManager[None]:
        return self._layers.in_place_of_spconv()

    @eager.plain_inference()
    def _run(self, frame: frames.Frame) -> list[list[int]]:
        self._model(*(tensor.clone(memory_format=torch.contiguous_format) for tensor in frame.values()))
        return self._layers.first_extents

    def survey(self, dims: Sequence[DynamicDim]) -> list[DynamicDim] | None:
        """Runs the frames, and adds the ranges of the site axes. None if the model makes no use of sparse layers."""
        self._layers.surveying = True
        for number, frame in enumerate(self._frames):
            self._events.progress("counting active sites", number, len(self._frames))
            with blame(f"running the model on frame {number}"):
                self._extents.append(self._run(frame))
        self._layers.surveying = False
        if not self._capacities.counts:
            return None
        if self._capacities.counts.get(("(input)", 0), [0])[0] < 2:
            raise PrepareError("the first frame is the sample that the model is traced on, so it needs 2 sites or more")

        ranged, has_range = frames.with_ranges(dims, self._frames, self._capacities)
        self._capacities.physical = has_range or self._options.physical_bounds
        if self._capacities.physical:
            cause = "--dynamic-dim" if has_range else "--physical-nnz-bounds"
            rest = "" if has_range else ", which sets only the input's capacity"
            self._events.note(
                f"with {cause}, each layer has room for all that the largest input can reach; "
                f"that overrides --nnz-headroom{rest}"
            )
        return ranged

    def check_against_spconv(self, outputs: Mapping[str, torch.Tensor]) -> None:
        """Compares the outputs with spconv's own. Call it outside `standing_in()`."""
        cross_check.compare(self._model, outputs, self._events)

    def translations(self) -> dict[Callable[..., Any], Callable[..., Any]]:
        return operators.translations()

    def first_trace(self) -> contextlib.AbstractContextManager[None]:
        return self._ints.watched()

    def second_trace(self) -> contextlib.AbstractContextManager[None] | None:
        return self._ints.traceable() if self._ints.converted else None

    def check(self, program: torch.export.ExportedProgram, dims: Sequence[DynamicDim]) -> list[dict[str, int]]:
        return other_paths.check(program, self._model, dims, self._site_axes(), self._layers)

    def finish(self, graph: ir.Graph) -> None:
        if not self._options.capture_safe:
            return
        if derived_extent.INPUT in self._model.inputs:
            raise PrepareError(f"--capture-safe adds the input {derived_extent.INPUT}; rename forward's parameter")
        name = self._coordinates_input()
        if self._layers.derives_extent:
            self._check_largest_suffice(name)
        else:
            self._events.note(
                f"the model's batch size and grid are fixed, so the engine ignores {derived_extent.INPUT}"
            )
        peak = derived_extent.largest(self._model.inputs[name])
        derived_extent.add_input(graph, name, len(peak))
        self.extra_inputs[derived_extent.INPUT] = peak

    def _site_axes(self) -> list[tuple[str, int]]:
        return [axis for axes in frames.site_axes(self._frames, self._capacities).values() for axis in axes]

    def _coordinates_input(self) -> str:
        columns = len(self._extents[0][0])
        tensors = {name: self._model.inputs[name] for name, axis in self._site_axes() if axis == 0}
        shaped = [name for name, tensor in tensors.items() if tensor.shape[1:] == (columns,)]
        # Some pipelines pass coordinates as floats.
        found = [name for name in shaped if not tensors[name].is_floating_point()] or [
            name for name in shaped if torch.equal(tensors[name], tensors[name].round())
        ]
        if len(found) != 1:
            raise PrepareError(
                f"--capture-safe needs one input of whole coordinates, [sites, {columns}], "
                f"but the model has {len(found)}"
            )
        return found[0]

    def _check_largest_suffice(self, name: str) -> None:
        for number, (frame, expected) in enumerate(zip(self._frames, self._extents, strict=True)):
            if len(frame[name]) == 0:
                continue
            single = dict(frame)
            for other, axis in self._site_axes():
                single[other] = single[other].narrow(axis, 0, 1)
            single[name] = derived_extent.largest(frame[name]).to(frame[name].dtype)[None]
            with blame(f"--capture-safe: running the model on one site at {derived_extent.INPUT}"):
                found = self._run(single)
            if found != expected:
                raise PrepareError(
                    f"--capture-safe: the model's extent must follow from the largest coordinates alone, but frame "
                    f"{number} gives {expected}, and one site at its {derived_extent.INPUT} gives {found}"
                )

    def capacities_as_json(self) -> str:
        return json.dumps([dataclasses.asdict(row) for row in self._capacities.rows.values()])
