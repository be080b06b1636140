"""Cuts a dynamo graph into runs of nodes that an engine can stand in for, and the nodes that stay in torch.

An engine is a pure function from tensors to new tensors. Nodes keep their order, so a write in torch is seen by exactly
the nodes that saw it before.
"""

import itertools
import operator
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

import torch
from torch import fx

from ingot._torch.effects import Effects, Storage

# Why each node stays in torch.
Reasons = dict[fx.Node, str]

_NUMBERS = (bool, int, float)
_SIZE_METHODS = ("size", "numel", "dim")
_STRIDE_READERS = ("as_strided", "as_strided_", "as_strided_copy", "as_strided_scatter")


def name_of(node: fx.Node) -> str:
    return node.target if isinstance(node.target, str) else getattr(node.target, "__name__", str(node.target))


def is_call(node: fx.Node) -> bool:
    return node.op.startswith("call_")


def calls_of(graph: fx.Graph) -> list[fx.Node]:
    return list(filter(is_call, graph.nodes))


def _is_size(node: fx.Node, effects: Mapping[fx.Node, Effects]) -> bool:
    if not issubclass(effects[node].kind, (*_NUMBERS, torch.Size)):
        return False
    if name_of(node) in _SIZE_METHODS or (node.target is getattr and node.args[1] == "shape"):
        return True
    return bool(node.all_input_nodes) and not any(effects[operand].storages for operand in node.all_input_nodes)


def _own_reason(node: fx.Node, effects: Mapping[fx.Node, Effects]) -> str | None:
    if effects[node].is_random:
        return "it draws random numbers"
    if name_of(node).partition(".")[0] in _STRIDE_READERS:
        return "it depends on how its operand lies in memory"
    if not effects[node].storages and not effects[node].writes and not _is_size(node, effects):
        return "it gives no tensor"
    return None


def runs(graph: fx.Graph, kept: Reasons) -> list[list[fx.Node]]:
    """The longest runs of calls that are not kept."""
    return [list(run) for is_kept, run in itertools.groupby(calls_of(graph), kept.__contains__) if not is_kept]


def _shared_storages(graph: fx.Graph, effects: Mapping[fx.Node, Effects], kept: Reasons) -> set[Storage]:
    """Finds the storages for which a copy would not behave as a view does."""
    run_of = {node: index for index, run in enumerate(runs(graph, kept)) for node in run}
    home = {storage: run_of.get(node) for node in graph.nodes for storage in effects[node].creates}
    shared = {
        storage
        for node in graph.nodes
        for storage in effects[node].writes
        if node not in run_of or home.get(storage) != run_of[node]
    }
    # The caller may write to one, and read the other.
    visible = {*graph.find_nodes(op="placeholder"), *graph.output_node().all_input_nodes}
    holders = Counter(storage for node in visible for storage in effects[node].storages)
    shared |= {storage for storage, count in holders.items() if count > 1}
    strided = (node for node in kept if name_of(node).partition(".")[0] in _STRIDE_READERS)
    return shared.union(*(effects[operand].storages for node in strided for operand in node.all_input_nodes))


def _misfits(graph: fx.Graph, effects: Mapping[fx.Node, Effects], kept: Reasons) -> Iterator[tuple[fx.Node, str]]:
    """The nodes that don't fit the present runs."""
    shared = _shared_storages(graph, effects, kept)
    for run in runs(graph, kept):
        inside = set(run)
        for node in run:
            own = effects[node]
            entering = (effects[operand] for operand in node.all_input_nodes if operand not in inside)
            if own.writes & shared:
                yield node, "it writes to a tensor that is used outside the engine"
            elif (own.storages - own.creates) & shared:
                yield node, "it shares memory with a tensor that is used outside the engine"
            elif not issubclass(own.kind, torch.Tensor) and not inside.issuperset(node.users):
                yield node, "it gives something other than one tensor to code outside the engine"
            elif any(value.storages and not issubclass(value.kind, torch.Tensor) for value in entering):
                yield node, "it takes a group of tensors from code outside the engine"


def choose(graph: fx.Graph, effects: Mapping[fx.Node, Effects], unsupported: Reasons) -> Reasons:
    """Returns the nodes that stay in torch: `unsupported`, and those that must for the graph to mean the same."""
    own = {node: reason for node in calls_of(graph) if (reason := _own_reason(node, effects))}
    kept = unsupported | own
    # Keeping a node cuts a run in two, which may part a write from the tensor's origin.
    while more := dict(_misfits(graph, effects, kept)):
        kept |= more
    for run in runs(graph, kept):
        leaves = any(user not in run for node in run for user in node.users)
        if not leaves or not any(effects[node].computes for node in run):
            kept |= dict.fromkeys(run, "")
    return kept


def _operands(run: Sequence[fx.Node]) -> list[fx.Node]:
    inside = set(run)
    return list(dict.fromkeys(operand for node in run for operand in node.all_input_nodes if operand not in inside))


def _is_subgraph(root: fx.GraphModule, node: fx.Node) -> bool:
    return node.op == "get_attr" and not isinstance(operator.attrgetter(str(node.target))(root), torch.Tensor)


def extract(
    root: fx.GraphModule, run: Sequence[fx.Node], results: Sequence[fx.Node]
) -> tuple[fx.GraphModule, list[fx.Node]]:
    """The run as a module that returns a tuple, and the nodes that are its arguments."""
    graph = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}
    arguments = [operand for operand in _operands(run) if not _is_subgraph(root, operand)]
    for operand in arguments:
        copies[operand] = graph.placeholder(operand.name)
        copies[operand].meta.update(operand.meta)
    for node in (*(operand for operand in _operands(run) if operand not in copies), *run):
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(tuple(copies[node] for node in results))
    return fx.GraphModule(root, graph), arguments


def replace_runs(
    root: fx.GraphModule, kept: Reasons, stand_in: Callable[[fx.GraphModule], Callable[..., Sequence[torch.Tensor]]]
) -> fx.GraphModule:
    """A graph of the kept nodes, in which each run is one call of what `stand_in` gives for it."""
    ends = {run[-1]: run for run in runs(root.graph, kept)}
    graph = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}
    for node in root.graph.nodes:
        if node in kept or not is_call(node):
            copies[node] = graph.node_copy(node, copies.__getitem__)
        elif run := ends.get(node):
            inside = set(run)
            results = [member for member in run if not inside.issuperset(member.users)]
            part, arguments = extract(root, run, results)
            call = graph.call_function(stand_in(part), tuple(copies[argument] for argument in arguments))
            for position, result in enumerate(results):
                copies[result] = graph.call_function(operator.getitem, (call, position))
    return fx.GraphModule(root, graph)
