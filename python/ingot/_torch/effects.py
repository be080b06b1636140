"""Finds out what each node of a dynamo graph does besides giving a value, by running the graph on copies."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves

from ingot._torch.engine import plain_tensors

Storage = StorageWeakRef
# Gets a node and the values of its operands, before it runs.
Visitor = Callable[[fx.Node, list[Any]], None]


@dataclasses.dataclass
class Effects:
    kind: type
    """Of the node's value."""
    storages: set[Storage]
    """Those that its value lies in."""
    creates: set[Storage]
    writes: set[Storage]
    is_random: bool

    @property
    def computes(self) -> bool:
        """Whether the node creates or writes a tensor. A view, a size or a change of mode does neither."""
        return bool(self.creates or self.writes)


def tensors_in(value: object) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def _storage(tensor: torch.Tensor) -> Storage:
    dense = tensor if tensor.layout == torch.strided else torch.empty(0)
    return StorageWeakRef(dense.untyped_storage())  # type: ignore[no-untyped-call]


def copies(values: Sequence[Any]) -> list[Any]:
    """Copies the values. Tensors keep their strides, and those that shared memory still do."""
    storages: dict[Storage, torch.UntypedStorage] = {}

    def copy(tensor: torch.Tensor) -> torch.Tensor:
        if (key := _storage(tensor)) not in storages:
            storages[key] = tensor.untyped_storage().clone()  # type: ignore[no-untyped-call]
        blank = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
        return blank.set_(storages[key], tensor.storage_offset(), tensor.shape, tensor.stride())

    return [copy(v) if isinstance(v, torch.Tensor) and v.layout == torch.strided else v for v in values]


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.clone(memory_format=torch.contiguous_format).view(-1).view(torch.uint8)


class _Observer(fx.Interpreter):
    def __init__(self, module: fx.GraphModule, gpus: Sequence[int], visit: Visitor | None) -> None:
        super().__init__(module)
        self.effects: dict[fx.Node, Effects] = {}
        self._gpus = gpus
        self._visit = visit
        self._known: set[Storage] = set()
        self._given: set[Storage] = set()

    def _generators(self) -> list[torch.Tensor]:
        return [torch.get_rng_state(), *map(torch.cuda.get_rng_state, self._gpus)]

    def run_node(self, node: fx.Node) -> Any:
        operands = [self.env[operand] for operand in node.all_input_nodes]
        if self._visit is not None:
            self._visit(node, operands)
        tensors = [tensor for tensor in tensors_in(operands) if not tensor.is_inference()]
        versions = [tensor._version for tensor in tensors]
        # A batch norm updates its running statistics and leaves their versions alone.
        contents = [(tensor, _bytes(tensor)) for tensor in tensors if _storage(tensor) in self._given]
        generators = self._generators()

        value = super().run_node(node)

        storages = set(map(_storage, tensors_in(value)))
        written = [tensor for tensor, version in zip(tensors, versions, strict=True) if tensor._version != version]
        written += [tensor for tensor, content in contents if not torch.equal(_bytes(tensor), content)]
        self.effects[node] = Effects(
            kind=type(value),
            storages=storages,
            creates=storages - self._known,
            writes=set(map(_storage, written)),
            is_random=not all(map(torch.equal, generators, self._generators())),
        )
        self._known |= storages
        if node.op == "placeholder":
            self._given |= storages
        return value


def observe(module: fx.GraphModule, args: Sequence[Any], visit: Visitor | None = None) -> dict[fx.Node, Effects]:
    """The arguments and the random generators stay as they were."""
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []  # type: ignore[no-untyped-call]
    gpus = sorted({*gpus, *(tensor.device.index for tensor in tensors_in(args) if tensor.is_cuda)})
    observer = _Observer(module, gpus, visit)
    with plain_tensors(), torch.random.fork_rng(gpus):
        observer.run(*copies(args))
    return observer.effects
