"""Asks the compiler what an engine does at a region's edge, so that a generated plugin can take tensors as they lie."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping

import onnx_ir as ir
import torch

from ingot import _native
from ingot._errors import Error
from ingot._prepare import files
from ingot._scratch import ScratchFolder


@dataclasses.dataclass(frozen=True)
class Storage:
    order: tuple[int, ...] = ()  # The axes in memory, from the outermost. Empty for row-major.
    rounded: bool = False  # Whether fp16 and bf16 keep it in 16 bits.


@dataclasses.dataclass(frozen=True)
class Neighbours:
    storage: Mapping[str | None, Storage]  # By a value's name. One that is missing is row-major and exact.
    kernels: list[list[str]]  # The names of the nodes that each kernel computes.

    def parted_from(self, region: Collection[ir.Node]) -> list[str]:
        """The nodes outside that share a kernel with one inside."""
        inside = {node.name for node in region}
        shared = (kernel for kernel in self.kernels if not inside.isdisjoint(kernel))
        return list(dict.fromkeys(name for kernel in shared for name in kernel if name not in inside))


def ask_compiler(model: ir.Model, inputs: Mapping[str, torch.Tensor], edges: Iterable[ir.Value]) -> Neighbours:
    folder = ScratchFolder()
    try:
        onnx, sample = folder.path / "model.onnx", folder.path / "inputs.npz"
        ir.save(model, onnx, external_data="weights")
        files.write_npz(sample, inputs)
        found, kernels = _native.find_surroundings(_native.OnnxModel(onnx), sample, [str(x.name) for x in edges])
    except Error:
        # A plugin may be there to replace what Ingot can't compile, and then there is no engine to fit in with.
        return Neighbours({}, [])
    finally:
        folder.remove()
    return Neighbours({name: Storage(tuple(order), rounded) for name, (order, rounded) in found.items()}, kernels)
