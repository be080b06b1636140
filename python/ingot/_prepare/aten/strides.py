"""Frees a captured graph from the way that its tensors lie in memory, which decomposing it may change."""

from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.multiprocessing.reductions import StorageWeakRef

from ingot._prepare.aten.refusals import Refusals
from ingot._prepare.aten.rules.layout import memory_order
from ingot._prepare.writes import written_arguments

aten: Any = torch.ops.aten

_STRIDED = (aten.as_strided.default, aten.as_strided_copy.default, aten.as_strided_.default)


def _storage(node: object) -> StorageWeakRef | None:
    value = node.meta.get("val") if isinstance(node, torch.fx.Node) else None
    is_strided = isinstance(value, torch.Tensor) and value.layout == torch.strided
    return StorageWeakRef(value.untyped_storage()) if is_strided and value is not None else None


def _views_to_reshapes(graph: torch.fx.Graph) -> None:
    """`view` fails on some layouts, so it becomes `reshape`, which may copy, wherever nothing writes to its memory."""
    written = {
        _storage(target) for node in graph.nodes for target in written_arguments(node.target, node.args, node.kwargs)
    }
    for node in graph.find_nodes(op="call_function", target=aten.view.default):
        if _storage(node) not in written:
            node.target = aten.reshape.default


def _whole_memory(view: torch.fx.Node) -> torch.fx.Node:
    """The last tensor before `view` that covers all of the memory that `view` is part of, or else the first."""
    while view.op == "call_function":
        value = view.meta["val"]
        if statically_known_true(value.numel() * value.itemsize == value.untyped_storage().nbytes()):
            break
        parent: Any = view.args[0] if view.args else None
        if isinstance(parent, torch.fx.Node) and isinstance(parent.meta.get("val"), list | tuple):
            parent = parent.args[0]  # The view is one part of a split.
        if _storage(parent) != _storage(view):
            break
        view = parent
    return view


def _stride_over_flat_memory(node: torch.fx.Node, dense_inputs: bool, refused: Refusals) -> None:
    """`as_strided` counts from the start of its input's memory, and may reach all of it."""
    source: Any = node.args[0]
    whole = _whole_memory(source)
    order = memory_order(whole.meta["val"])
    given = node.args[3] if len(node.args) > 3 else node.kwargs.get("storage_offset")
    if order is None or whole.meta["val"].dtype != source.meta["val"].dtype or not dense_inputs:
        refused.add("aten.as_strided where a weight or an input is not contiguous", node.meta)
        return
    if whole is source and node.target is aten.as_strided_.default:
        return  # PyTorch's own pooling does this, to choose the strides of axes of size 1.

    def call(op: Any, *args: Any) -> torch.fx.Node:
        with node.graph.inserting_before(node):
            result = node.graph.call_function(op, args)
        result.meta.update(node.meta, val=op(*torch.fx.map_arg(args, lambda argument: argument.meta["val"])))
        return result

    offset = source.meta["val"].storage_offset() if given is None else given
    if node.target is aten.as_strided_.default:
        refused.add("aten.as_strided_ of a view", node.meta)
        return
    if isinstance(offset, torch.SymInt):
        offset = call(aten.sym_storage_offset.default, source)
    flat = call(aten.reshape.default, call(aten.permute.default, whole, order), [-1])
    node.args, node.kwargs = (call(aten.contiguous.default, flat), *node.args[1:3], offset), {}


def detach_from_layout(module: torch.fx.GraphModule, dense_inputs: bool, refused: Refusals) -> None:
    _views_to_reshapes(module.graph)
    for node in list(module.graph.nodes):
        if node.op == "call_function" and node.target in _STRIDED:
            _stride_over_flat_memory(node, dense_inputs, refused)
    module.recompile()
