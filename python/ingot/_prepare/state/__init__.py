"""Refuses a model that is not a function of its inputs, since an engine is one. `find` has the analysis."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence

import torch

from ingot._prepare.dynamic_dims import DynamicDim
from ingot._prepare.errors import PrepareError
from ingot._prepare.flatten import FlatModel, Setting
from ingot._prepare.state.find import Findings, Write, examined
from ingot._prepare.state.snapshot import Snapshot

_MOST_NAMED = 4
_ADVICE = {
    "statistics": (
        "since a batch norm is in training mode; leave that layer in eval mode, or give it no running statistics"
    ),
    "state": (
        "but an engine keeps nothing from one call to the next; "
        "pass the value in as an argument of forward, and return the new one"
    ),
    "input": "but an engine leaves its inputs alone; write to a clone(), and return it if the caller needs it",
}


def _problems(found: Findings) -> Iterator[str]:
    for kind, advice in _ADVICE.items():
        if names := [write.name for write in found.writes if write.kind == kind]:
            more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
            yield f"the model writes to {', '.join(names[:_MOST_NAMED])}{more}, {advice}"
    if found.random_source:
        yield (
            f"the model draws random numbers (from {found.random_source}), which an engine can't; "
            "pass them in as an argument of forward, or turn off what needs them, such as dropout in training mode"
        )
    if found.unrepeatable:
        yield (
            "a second call of the model computes something else from the same inputs, as if it read a clock or an "
            "iterator; pass whatever changes in as an argument of forward"
        )


@contextlib.contextmanager
def refused(
    model: FlatModel, dims: Sequence[DynamicDim], setting: Setting = contextlib.nullcontext, *, as_module: bool = False
) -> Iterator[None]:
    """Raises if the model has state. Either way, it is afterwards as it was given, whatever calls the block made.

    `as_module` says that the engine will stand in for the module, whose callers may rely on any write to an input.
    """
    with examined(model, dims, setting) as found:
        if as_module:
            found.add(Write(f"its input '{name}'", "input") for name in found.scratch_inputs)
        if not found.is_function:
            raise PrepareError("\n".join(_problems(found)))
        usual = model.around_call
        if found.caches_sizes:
            # A trace that found the cache filled would be right for one size. From an empty one it learns the formula.
            model.around_call = lambda: Snapshot(model.model, lambda value: isinstance(value, torch.Tensor))
        try:
            with warnings.catch_warnings():
                # It advises a buffer for what has just been found to be no state.
                warnings.filterwarnings("ignore", "The tensor attributes? .* assigned during export")
                yield
        finally:
            model.around_call = usual
