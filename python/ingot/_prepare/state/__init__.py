"""Finds a model's state, which is the buffers that it writes, and refuses whatever else it remembers.

`find` has the analysis, and `buffers` makes a call a pure function of its inputs and its state.
"""

import contextlib
import warnings
from collections.abc import Iterator, Sequence

from ingot._prepare import fake_quantize
from ingot._prepare.errors import PrepareError
from ingot._prepare.flatten import Function, Setting
from ingot._prepare.state.find import Findings, Write, examined
from ingot._prepare.state.snapshot import without_tensors

_MOST_NAMED = 4
_ADVICE = {
    "state": (
        "but an engine keeps only buffers from one call to the next; keep the value in a tensor that __init__ gives "
        "to register_buffer, or pass it in as an argument and return the new one"
    ),
    "view": (
        "and also reaches that memory by way of a view, a tuple or a cache that was made earlier; "
        "take the view from the buffer in each call"
    ),
    "shared": "in place, and also sets it to a tensor that it keeps elsewhere; assign a clone(), or use copy_",
    "input": "but an engine leaves its inputs alone; write to a clone(), and return it if the caller needs it",
}


def _problems(found: Findings) -> Iterator[str]:
    for kind, advice in _ADVICE.items():
        if names := [write.name for write in found.writes if write.kind == kind]:
            more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
            yield f"the model writes to {', '.join(names[:_MOST_NAMED])}{more}, {advice}"
    if found.random_source:
        yield (
            f"the model draws random numbers (from {found.random_source}), which an engine can't repeat; "
            "draw them with torch.rand or torch.randn and no generator, or pass them in as an argument of forward"
        )
    if found.unrepeatable:
        yield (
            "a second call of the model computes something else from the same inputs, as if it read a clock or an "
            "iterator; pass whatever changes in as an argument of forward"
        )


@contextlib.contextmanager
def identified(
    functions: Sequence[Function], setting: Setting = contextlib.nullcontext, *, as_module: bool = False
) -> Iterator[None]:
    """Sets the `state` of the functions' models, and raises if anything else makes a call depend on earlier ones.

    Either way, the module is afterwards as it was given, whatever calls the block made. `as_module` says that the
    engine will stand in for the module, whose callers may rely on any write to an input.
    """
    models = [function.model for function in functions]

    @contextlib.contextmanager
    def as_traced() -> Iterator[None]:
        """A fused FakeQuantize writes its scale on every call, but with its observer off that is always the same."""
        with setting(), fake_quantize.with_fixed_switches(models[0].model):
            yield

    with examined(functions, as_traced) as found:
        if as_module:
            found.add(Write(f"its input '{name}'", "input") for name in found.scratch_inputs)
        if not found.is_function:
            raise PrepareError("\n".join(_problems(found)))
        if found.caches_sizes:
            # A trace that found the cache filled would be right for one size. From an empty one it learns the formula.
            for model in models:
                model.around_call = lambda: without_tensors(models[0].model)
        try:
            with warnings.catch_warnings():
                # It advises a buffer for what has just been found to be no state.
                warnings.filterwarnings("ignore", "The tensor attributes? .* assigned during export")
                yield
        finally:
            for model in models:
                model.around_call = contextlib.nullcontext
