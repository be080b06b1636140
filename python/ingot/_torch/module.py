"""`ingot.compile`: a whole module as one engine."""

import contextlib
import inspect
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ingot import _native
from ingot._errors import Error
from ingot._options import Dataset, Options, Pins
from ingot._prepare import dynamic_dims, state
from ingot._prepare.errors import blame
from ingot._prepare.flatten import FlatModel, Function, map_tensors, output_tensors
from ingot._torch.engine import Engine, Export, plain_tensors, refusals
from ingot._types import StrPath


@contextlib.contextmanager
def _in_eval_mode(module: nn.Module) -> Iterator[None]:
    modes = {part: part.training for part in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for part, mode in modes.items():
            part.training = mode


@contextlib.contextmanager
def _inference_weights_frozen(module: nn.Module) -> Iterator[None]:
    """torch.export fails on a parameter that was made or moved in inference mode, if it requires a gradient."""
    weights = [weight for weight in module.parameters() if weight.is_inference() and weight.requires_grad]

    @torch.inference_mode()
    def require_gradients(required: bool) -> None:
        for weight in weights:
            weight.requires_grad_(required)

    require_gradients(False)
    try:
        yield
    finally:
        require_gradients(True)


def _leaves(names: Sequence[str], arguments: Sequence[object]) -> dict[str, object]:
    """The tensors and the plain values in nested arguments, by the names that inputs have."""
    leaves: dict[str, Any] = {}
    for name, argument in zip(names, arguments, strict=True):
        map_tensors(argument, name, leaves.setdefault, leaves.setdefault)
    return leaves


def _result_template(model: FlatModel) -> object:
    """What `forward` returns, with empty tensors."""
    with blame("running the model on the example inputs"):
        result = model.result(*model.fresh_inputs())

    due = [id(tensor) for tensor in output_tensors(result)]
    met: list[int] = []

    def blank(_: str, tensor: torch.Tensor) -> torch.Tensor:
        met.append(id(tensor))
        return torch.empty(0)

    template = map_tensors(result, "output", blank)
    if met != due:
        raise Error(f"forward returned a {type(result).__name__} that can't be made again from its tensors")
    return template


def _as_arguments(example: object, noun: str) -> tuple[object, ...]:
    if not isinstance(example, torch.Tensor | tuple | list):
        raise TypeError(f"{noun} must be a tensor or a tuple of arguments, not {type(example).__name__}")
    return (example,) if isinstance(example, torch.Tensor) else tuple(example)


class CompiledModule(nn.Module):
    """Takes the arguments of the module that it was compiled from, and returns the same structure of new tensors.

    It holds a copy of the weights, and is for inference only.
    """

    def __init__(
        self,
        module: nn.Module,
        arguments: tuple[object, ...],
        dims: Sequence[str],
        options: Options,
        dataset: Dataset | None,
    ) -> None:
        super().__init__()
        with refusals(), _in_eval_mode(module), _inference_weights_frozen(module), plain_tensors():
            model = FlatModel(module, arguments)
            stored = [_native.stored_dynamic_dim(spec) for spec in dims]
            with state.identified([Function(model, dynamic_dims.resolve(stored, model.inputs))], as_module=True):
                if model.state:
                    raise Error(f"the model writes to its buffer '{next(iter(model.state.initial))}'; use ingot build")
                self._template = _result_template(model)
                exported = Export(model, stored)
        self._precision = options.precision
        self._signature = inspect.signature(module.forward)
        self._parameter_names = model.signature.names
        self._input_names = list(model.inputs)
        leaves = _leaves(self._parameter_names, arguments)
        self._constants = {name: value for name, value in leaves.items() if name not in model.inputs}
        self._is_flat = self._input_names == self._parameter_names
        self.training = False
        with exported:
            samples = dataset if dataset is None or isinstance(dataset, str | os.PathLike) else self._samples(dataset)
            self._engine = Engine(exported, options, samples)

    def _samples(self, dataset: Iterable[object]) -> Iterator[dict[str, torch.Tensor]]:
        for position, sample in enumerate(dataset):
            try:
                tensors = self._flatten(_as_arguments(sample, "it"), {})
                if not all(isinstance(tensor, torch.Tensor) for tensor in tensors):
                    raise TypeError("it has a plain value in place of a tensor")
            except (Error, TypeError) as error:
                raise Error(f"the dataset's sample {position} is not like example_inputs: {error}") from None
            yield dict(zip(self._input_names, tensors, strict=True))

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if torch._C._is_tracing():
            raise Error("torch.jit.trace can't record an engine's run; trace the module that this was compiled from")
        is_plain = self._is_flat and not kwargs and len(args) == len(self._input_names)
        tensors = args if is_plain else self._flatten(args, kwargs)
        for name, tensor in zip(self._input_names, tensors, strict=True):
            if not isinstance(tensor, torch.Tensor):
                raise TypeError(f"'{name}' is {type(tensor).__name__}, but was a tensor in the example")
            if tensor.requires_grad and torch.is_grad_enabled():
                raise Error(f"'{name}' requires a gradient, which an engine can't give; detach it, or use no_grad")
        outputs = self._engine(tensors)
        if isinstance(self._template, torch.Tensor):
            return outputs[0]
        remaining = iter(outputs)
        return map_tensors(self._template, "output", lambda *_: next(remaining))

    def _flatten(self, args: tuple[object, ...], kwargs: dict[str, object]) -> list[Any]:
        bound = self._signature.bind(*args, **kwargs)
        if bound.kwargs or len(bound.args) != len(self._parameter_names):
            raise TypeError(f"the example gave {self._parameter_names}, but the call gives {list(bound.arguments)}")
        with refusals():
            leaves = _leaves(self._parameter_names, bound.args)
        if leaves.keys() != {*self._input_names, *self._constants}:
            raise Error(f"the example had {[*self._input_names, *self._constants]}, but the call has {list(leaves)}")
        for name, due in self._constants.items():
            if type(leaves[name]) is not type(due) or leaves[name] != due:
                raise Error(f"'{name}' is {leaves[name]!r:.60}, but the example's {due!r} is compiled in")
        return [leaves[name] for name in self._input_names]

    def save(self, path: StrPath) -> Path:
        """Writes a package with the very engine that this runs."""
        try:
            self._engine.save(path)
        except Error as error:
            raise Error(f"can't save the package: {error}") from None
        return Path(path)

    def extra_repr(self) -> str:
        return f"{', '.join(self._input_names)}; {self._engine.arch_spec}, {self._precision}"


def compile(
    module: nn.Module,
    example_inputs: Sequence[object] | torch.Tensor,
    precision: str = "fp32",
    dynamic: str | Sequence[str] | None = None,
    *,
    dataset: Dataset | None = None,
    max_error: float | None = None,
    keep_precision: Pins | None = None,
    calibration_cache: StrPath | None = None,
) -> CompiledModule:
    """Compiles the module, in eval mode, for the device that the example is on, and checks the result against torch.

    `example_inputs` are the positional arguments of one call. `dynamic` gives ranges of sizes as `--dynamic-dim` does,
    such as "image:0=1..8". `dataset` yields more arguments like the example's, or is what `--dataset` takes. The other
    options are those of `ingot compile`.
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"the module must be a torch.nn.Module, not {type(module).__name__}")
    arguments = _as_arguments(example_inputs, "example_inputs")
    dims = [dynamic] if isinstance(dynamic, str) else [] if dynamic is None else dynamic
    if not isinstance(dims, tuple | list) or not all(isinstance(spec, str) for spec in dims):
        raise TypeError(f"dynamic must be a range such as 'image:0=1..8', or a list of them, not {dynamic!r}")
    options = Options(precision, max_error, keep_precision, calibration_cache)
    return CompiledModule(module, arguments, dims, options, dataset)
