"""Collects the tensors that one call of a model passes to `ingot.tap`."""

import re
from collections import Counter
from collections.abc import Collection

import torch

from ingot._prepare.errors import PrepareError

ALL = "all"


def is_reserved(name: str) -> bool:
    """Whether a reference has an array of its own by that name."""
    return name == "benchmark_timings_ms" or name.startswith("ingot.")


class Recorder:
    """A tap that runs again, in a loop or a shared module, gives the outputs `name`, `name_1`, `name_2` and so on."""

    def __init__(self, wanted: Collection[str], port_names: Collection[str]) -> None:
        self._wanted = wanted
        self._port_names = port_names
        self.calls: Counter[str] = Counter()
        self.tensors: dict[str, torch.Tensor] = {}

    def record(self, tensor: object, name: object) -> None:
        if not self._wanted:
            return
        if not isinstance(name, str) or not name or "\0" in name:
            raise PrepareError(f"ingot.tap takes a tensor and then a name, but the name is {name!r:.60}")
        output = f"{name}_{self.calls[name]}" if self.calls[name] else name
        self.calls[name] += 1
        if name not in self._wanted and ALL not in self._wanted:
            return
        if not isinstance(tensor, torch.Tensor):
            raise PrepareError(f"the tap '{name}' is on {type(tensor).__name__}, not on a tensor")
        if (
            output in self.tensors
            or output in self._port_names
            or is_reserved(output)
            or re.fullmatch(r"output_\d+", output)
        ):
            raise PrepareError(f"the tap '{name}' can't be the output '{output}', since that name is taken; rename it")
        # A copy, because the model may go on to change the tensor in place.
        self.tensors[output] = tensor.clone()


def check_all_found(wanted: Collection[str], met: Collection[str]) -> None:
    for name in wanted:
        if not met:
            raise PrepareError(f"--debug-taps {name}: the model never calls ingot.tap(tensor, name) on the example")
        if name != ALL and name not in met:
            raise PrepareError(f"--debug-taps {name}: the model has no such tap (it has: {', '.join(met)})")
