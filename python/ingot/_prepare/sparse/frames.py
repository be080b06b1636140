"""Finds the axes of the inputs that count sites, and gives each a range."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch

from ingot._prepare.dynamic_dims import DynamicDim
from ingot._prepare.errors import PrepareError
from ingot._prepare.flatten import STATE_INPUT, FlatModel, map_tensors
from ingot._prepare.sparse.capacities import Capacities

Frame = Mapping[str, torch.Tensor]


def _signature(model: FlatModel, arguments: tuple[object, ...]) -> dict[str, object]:
    """Describes all that an engine fixes about a frame, which must therefore be the same in every frame."""
    fixed: dict[str, object] = {}
    for name, argument in zip(model.signature.names, arguments, strict=False):
        map_tensors(argument, name, lambda _, tensor: tensor, fixed.__setitem__)
    return fixed | {name: f"{tensor.dtype} of rank {tensor.dim()}" for name, tensor in model.inputs.items()}


def flatten(model: FlatModel, examples: Sequence[tuple[object, ...]]) -> list[Frame]:
    frames: list[Frame] = []
    expected = _signature(model, examples[0])
    for number, arguments in enumerate(examples):
        flat = FlatModel(model.model, arguments, method=model.method)
        flat.state = model.state
        found = _signature(flat, arguments)
        for name in (name for name in {**expected, **found} if expected.get(name) != found.get(name)):
            raise PrepareError(
                f"'{name}' is {found.get(name, 'missing')} in frame {number}, but {expected.get(name, 'missing')} in "
                "frame 0; only the tensors' sizes and values may differ"
            )
        frames.append(flat.inputs)
    return frames


def site_axes(frames: Sequence[Frame], capacities: Capacities) -> dict[tuple[int, ...], list[tuple[str, int]]]:
    """Groups by their sizes the axes that vary among the frames, and the first axes that have a row for each site."""
    site_counts = {tuple(counts) for (name, _), counts in capacities.counts.items() if name == "(input)"}
    groups = defaultdict(list)
    for name, sample in frames[0].items():
        for axis in range(0 if name.startswith(STATE_INPUT) else sample.dim()):
            sizes = tuple(frame[name].shape[axis] for frame in frames)
            if len(set(sizes)) > 1 or (axis == 0 and sizes in site_counts):
                groups[sizes].append((name, axis))
    return groups


def with_ranges(
    given: Sequence[DynamicDim], frames: Sequence[Frame], capacities: Capacities
) -> tuple[list[DynamicDim], bool]:
    """Adds a range for each of those axes that has none. Says whether the user gave one to any."""
    dims, overridden = list(given), False
    for number, (sizes, axes) in enumerate(site_axes(frames, capacities).items()):
        own = [dim for dim in given if (dim.input, dim.axis) in axes]
        symbol = f"sites_{number}" if number else "sites"
        while any(dim.symbol == symbol for dim in dims):
            symbol += "_"
        leader = own[0] if own else DynamicDim(*axes[0], 0, sizes[0], capacities.with_headroom(max(sizes)), symbol)
        for frame, size in enumerate(sizes):
            if not leader.min <= size <= leader.max:
                raise PrepareError(
                    f"--dynamic-dim: {leader} is {size} in frame {frame}, outside the range {leader.min}..{leader.max}"
                )
        for dim in (dim for dim in own if dim.range != leader.range):
            raise PrepareError(f"--dynamic-dim: {leader} and {dim} both count sites, so they need one range")
        dims = [dim for dim in dims if dim not in own]
        dims += [dataclasses.replace(leader, input=name, axis=axis) for name, axis in axes]
        capacities.inputs[sizes] = leader.max
        overridden |= bool(own)
    return dims, overridden
