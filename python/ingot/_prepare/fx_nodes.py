"""fx_nodes.json: each ONNX node's origin and edges, which is all that selectors go by."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import onnx_ir as ir

_FORMAT_VERSION = 1
SIZE_READERS = ("Shape", "Size")


def inner_nodes(node: ir.Node) -> Iterator[ir.Node]:
    """Gives the nodes in the bodies of an If or a Loop, at any depth."""
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH:
            yield from ir.traversal.RecursiveGraphIterator(attribute.as_graph())


def values_read(node: ir.Node) -> list[ir.Value]:
    """Gives the values of the node's own graph that the node reads, directly or in its bodies."""
    values = (value for reader in (node, *inner_nodes(node)) for value in reader.inputs if value is not None)
    return list(dict.fromkeys(value for value in values if value.graph is node.graph))


def fixed_nodes(graph: ir.Graph) -> set[ir.Node]:
    """Finds the nodes that depend only on weights and sizes, and not on any input's elements."""
    fixed: set[ir.Node] = set()
    for node in graph:
        # An initializer that is also an input is only the value that a state tensor starts with.
        others = (value for value in values_read(node) if value.is_graph_input() or not value.is_initializer())
        reads_data = any(value.producer() not in fixed for value in others)
        if node.op_type in SIZE_READERS or not reads_data:
            fixed.add(node)
    return fixed


def to_json(graph: ir.Graph, fields: Mapping[ir.Node, Mapping[str, Any]]) -> str:
    """`fields` are those that `origins.name_nodes` gives. Each node takes a line."""
    fixed = fixed_nodes(graph)
    nodes = {}
    for node in graph:
        producers = (value.producer() for value in values_read(node))
        reads = list(dict.fromkeys(producer.name for producer in producers if producer is not None))
        nodes[node.name] = {**fields[node], "reads": reads, "fixed": node in fixed}
        nodes.update({inner.name: {**fields[inner], "owner": node.name} for inner in inner_nodes(node)})
    lines = ",\n".join(f" {json.dumps(name)}: {json.dumps(entry)}" for name, entry in nodes.items())
    return f'{{"format_version": {_FORMAT_VERSION}, "nodes": {{\n{lines}\n}}}}\n'
