"""The calls that PyTorch's OpInfo table and `extra_entries` offer, and other values and sizes to try each on."""

import dataclasses
import functools
import math
import random
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.utils import _pytree as pytree

from opinfo import differences, extra_entries

DTYPES = {"float32": torch.float32, "int64": torch.int64, "bool": torch.bool}
VARIANTS = ("second", "whole", "large", "tiny", "infinite", "nan")

_EDGES = (0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 1.5, 2.5, 2.0, -3.0, 0.2, 7.0)


@dataclasses.dataclass(frozen=True)
class Entry:
    name: str
    function: Callable[..., Any]
    arguments: Callable[[torch.dtype], list[tuple[tuple[Any, ...], dict[str, Any]]]]
    # Each element of the result follows from one of each operand, so it is held to its own relative precision.
    is_elementwise: bool = False


def _from_table(info) -> Entry:
    from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo

    def arguments(dtype):
        if dtype not in info.supported_dtypes("cpu"):
            return []
        return [((each.input, *each.args), each.kwargs) for each in info.sample_inputs("cpu", dtype)]

    name = f"{info.name}.{info.variant_test_name}" if info.variant_test_name else info.name
    return Entry(name, info.op, arguments, isinstance(info, UnaryUfuncInfo | BinaryUfuncInfo))


@functools.cache
def entries() -> dict[str, Entry]:
    with warnings.catch_warnings(), torch.backends.__allow_nonbracketed_mutation():
        warnings.simplefilter("ignore")
        from torch.testing._internal import common_methods_invocations as table
    # The table seeds the generator around an operator that may draw from it. Here a sample that does is left out.
    table.wrapper_set_seed = lambda function, *args, **kwargs: function(*args, **kwargs)
    found = [_from_table(info) for info in table.op_db]
    found += [Entry(f"extra.{name}", *entry) for name, entry in extra_entries.ENTRIES.items()]
    return {entry.name: entry for entry in found if entry.name not in differences.LEFT_OUT}


def _as_real(x: torch.Tensor) -> torch.Tensor:
    """An engine has no complex inputs or outputs."""
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x


class Sample(torch.nn.Module):
    """One call, as a function of the tensors among its arguments."""

    def __init__(self, entry: Entry, dtype: str, number: int, arguments) -> None:
        super().__init__()
        self.entry, self.dtype, self.number = entry, dtype, number
        self.label = f"{entry.name} {dtype} {number}"
        self.is_stable = arguments[1].get("stable", False)
        leaves, self._structure = pytree.tree_flatten(arguments, is_leaf=lambda x: isinstance(x, torch.Size))
        self._is_complex = {i: leaf.is_complex() for i, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)}
        self._plain = {i: leaf for i, leaf in enumerate(leaves) if i not in self._is_complex}
        # In a closure, since the exporter would take a module's tensors for its constants.
        inputs = [_as_real(leaves[i].detach()).clone(memory_format=torch.contiguous_format) for i in self._is_complex]
        self.inputs = lambda: inputs

    def is_complex(self, position: int) -> bool:
        """Whether that input holds complex numbers, as pairs."""
        return list(self._is_complex.values())[position]

    def forward(self, *tensors):
        given = zip(self._is_complex.items(), tensors, strict=True)
        leaves = self._plain | {i: torch.view_as_complex(x) if is_complex else x for (i, is_complex), x in given}
        args, kwargs = pytree.tree_unflatten([leaves[i] for i in sorted(leaves)], self._structure)
        results = pytree.tree_leaves(self.entry.function(*args, **kwargs))
        return [_as_real(x) if isinstance(x, torch.Tensor) else torch.full([], x) for x in results if x is not None]

    def eager(self, inputs) -> list[torch.Tensor] | None:
        """None if torch has no one answer that an engine could give."""
        state = torch.get_rng_state()
        try:
            with torch.no_grad():
                results = [x.detach().clone() for x in self(*(x.clone() for x in inputs))]
        except Exception:
            return None
        is_dense = all(x.layout == torch.strided and x.device.type == "cpu" for x in results)
        return results if results and is_dense and torch.equal(state, torch.get_rng_state()) else None

    def _generator(self, purpose: str) -> torch.Generator:
        return torch.Generator().manual_seed(zlib.crc32(f"{self.label} {purpose}".encode()))

    def varied(self, variant: str) -> list[torch.Tensor] | None:
        """Inputs of the same shapes with other values. Indices stay as they are."""
        name, generator = self.entry.name, self._generator(variant)

        def may_vary(position, x):
            if position == differences.KEPT_INPUT.get(name):
                return False
            if position == 1 and name in differences.FINITE_SECOND_INPUT and variant in ("infinite", "nan"):
                return False
            is_operand = position == 0 or (position == 1 and self.entry.is_elementwise)
            return x.is_floating_point() or x.dtype == torch.bool or (is_operand and x.dtype == DTYPES[self.dtype])

        changed = [
            _vary(x, variant, self.entry.is_elementwise, generator) if may_vary(position, x) else x
            for position, x in enumerate(self.inputs())
        ]
        return changed if any(new is not old for new, old in zip(changed, self.inputs(), strict=True)) else None

    def resized(self, size: int, new_size: int) -> list[torch.Tensor]:
        """Inputs in which every axis of one size has another."""
        results = []
        for x in self.inputs():
            for axis in [axis for axis, extent in enumerate(x.shape) if extent == size]:
                x = x.index_select(axis, torch.arange(new_size) % size)
                if x.is_floating_point():  # Or the repeated values would tie.
                    x = x * (1 - torch.rand(x.shape, generator=self._generator("resized")) / 8).to(x.dtype)
            results.append(x)
        return results

    def dynamic_size(self) -> tuple[int, list[int]] | None:
        """One of the inputs' sizes that torch lets change, and others that it takes in its place."""
        kept = differences.KEPT_INPUT.get(self.entry.name)
        fixed = {0, 1, *(self.inputs()[kept].shape if kept is not None and kept < len(self.inputs()) else ())}
        sizes = sorted({size for x in self.inputs() for size in x.shape} - fixed)
        random.Random(self.label).shuffle(sizes)
        ranks = [x.dim() for x in self.eager(self.inputs())]
        for size in sizes:
            tried = {other: self.eager(self.resized(size, other)) for other in (size + 1, 2 * size + 3, size - 1, 1)}
            others = [other for other, results in tried.items() if results and [x.dim() for x in results] == ranks]
            if size + 1 in others:
                return size, others
        return None


def _vary(x: torch.Tensor, variant: str, is_elementwise: bool, generator: torch.Generator) -> torch.Tensor:
    def uniform():
        return torch.rand(x.shape, generator=generator, dtype=torch.float64)

    def sprinkled(values):
        picks = torch.tensor(values, dtype=x.dtype)[(uniform() * len(values)).long()]
        # Elsewhere one such value may reach many results, and should leave some to compare.
        return torch.where(uniform() < (0.6 if is_elementwise else 2 / max(x.numel(), 4)), picks, x)

    if variant == "second":
        return x.flatten()[torch.randperm(x.numel(), generator=generator)].reshape(x.shape)
    if not x.is_floating_point():
        is_large = variant == "large" and x.dtype == torch.int64
        return x * (2 ** (20 + 20 * uniform())).long() + x if is_large else x
    if variant == "whole":  # For ties, zeros and halves.
        return sprinkled(_EDGES) if is_elementwise else x.round()
    if variant == "large":  # The squares of the second kind must fit float32, in which an engine adds them up.
        return (x * 10 ** (1 + 36 * uniform() ** 4)).to(x.dtype) if is_elementwise else x * 1000
    if variant == "tiny":
        return (x * 10 ** (-2 - 32 * uniform() ** 3)).to(x.dtype) if is_elementwise else x * 1e-7
    return sprinkled((math.inf, -math.inf, math.inf, -math.inf, 0.0) if variant == "infinite" else (math.nan,))


@functools.lru_cache(maxsize=8)
def _calls(name: str, dtype: str) -> list:
    torch.manual_seed(0)
    random.seed(0)
    try:
        return entries()[name].arguments(DTYPES[dtype])
    except (AssertionError, NotImplementedError):
        return []  # The entry is for a GPU, or for a build of torch with other libraries.


def count(name: str, dtype: str) -> int:
    return len(_calls(name, dtype))


def samples_of(name: str, dtype: str, numbers: Iterable[int]) -> Iterator[Sample]:
    """Leaves out those that are random or sparse, or that torch itself rejects."""
    for number in numbers:
        arguments = _calls(name, dtype)[number]
        if all(x.layout == torch.strided for x in pytree.tree_leaves(arguments) if isinstance(x, torch.Tensor)):
            sample = Sample(entries()[name], dtype, number, arguments)
            if sample.eager(sample.inputs()) is not None:
                yield sample
