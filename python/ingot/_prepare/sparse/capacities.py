"""Decides the capacity of each layer, in active sites."""

import dataclasses
import math
from collections import defaultdict
from fractions import Fraction
from typing import Any

from ingot._prepare.errors import PrepareError
from ingot._prepare.sparse.geometry import Window

# A layer's path, and which of its calls.
Call = tuple[str, int]


@dataclasses.dataclass(frozen=True)
class Bound:
    """The capacity of a set of sites, and what bounds those that follow from it."""

    capacity: int
    first_capacity: int  # Of the set that the model made from coordinates.
    reach: Window  # From that set to this one.


@dataclasses.dataclass(frozen=True)
class Row:
    layer: str
    largest: int
    capacity: int
    feature_bytes: int
    map_bytes: int


class Capacities:
    def __init__(self, headroom: float) -> None:
        self._headroom = Fraction(str(headroom))
        self.physical = False
        # What each frame gave, in order.
        self.counts: defaultdict[Call, list[int]] = defaultdict(list)
        self.extents: defaultdict[Call, list[list[int]]] = defaultdict(list)
        # The capacities of the inputs' site axes, by their sizes in the frames.
        self.inputs: dict[tuple[int, ...], int] = {}
        self.rows: dict[Call, Row] = {}

    def with_headroom(self, count: int) -> int:
        return max(math.ceil(count * self._headroom), 2)

    def seen(self, call: Call) -> list[int]:
        if call not in self.counts:
            raise PrepareError(f"the export runs {call[0]}, which no frame did")
        return self.counts[call]

    def of_coordinates(self, call: Call, earlier: int) -> int:
        """The capacity of a set made from coordinates. One that the model picked from other sets has no more sites than
        the input has, or than the `earlier` sets have.
        """
        counts = self.seen(call)
        if tuple(counts) in self.inputs:
            return self.inputs[tuple(counts)]
        return max([self.with_headroom(max(counts)), *self.inputs.values(), earlier if self.physical else 0])

    def after(self, call: Call, bound: Bound, window: Window, extent: list[Any]) -> Bound:
        reach = bound.reach.then(window)
        bounds = [bound.capacity * window.fan_out, bound.first_capacity * reach.fan_out]
        if all(isinstance(size, int) for size in extent):
            bounds.append(math.prod(extent))
        if not self.physical:
            bounds.append(self.with_headroom(max(self.seen(call))))
        return Bound(min(bounds), bound.first_capacity, reach)
