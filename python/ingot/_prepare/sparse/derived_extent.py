"""For models that derive the batch size or the grid from the coordinates."""

from typing import Any

import onnx_ir as ir
import torch

INPUT = "coors_max"


def largest(coordinates: torch.Tensor) -> torch.Tensor:
    return coordinates.amax(0).int()


def add_input(graph: ir.Graph, coordinates: str, columns: int) -> None:
    """Has every extent computed from one site at `coors_max`, in place of all the sites."""
    source = next(value for value in graph.inputs if value.name == coordinates)
    peak = ir.Value(name=INPUT, type=ir.TensorType(ir.DataType.INT32), shape=ir.Shape([columns]))
    graph.inputs.append(peak)
    copies: dict[ir.Value, ir.Value] = {}

    def add(user: ir.Node, kind: str, inputs: list[Any], attributes: Any, outputs: int = 1) -> ir.Node:
        node = ir.node(kind, inputs, attributes, num_outputs=outputs, metadata_props=dict(user.metadata_props))
        for position, value in enumerate(node.outputs):
            value.name = f"{INPUT}/{len(graph)}_{position}"
        graph.insert_before(user, node)
        return node

    def from_peak(value: ir.Value | None, user: ir.Node) -> ir.Value | None:
        if value is None or value in copies:
            return value and copies[value]
        producer = value.producer()
        if value is source:
            axes = add(user, "Constant", [], {"value_ints": [0]})
            row = add(user, "Unsqueeze", [peak, *axes.outputs], {})
            copies[value] = add(user, "CastLike", [*row.outputs, source], {}).outputs[0]
        elif producer is None or producer.domain != "":
            copies[value] = value
        else:
            inputs = [from_peak(operand, user) for operand in producer.inputs]
            same = all(new is old for new, old in zip(inputs, producer.inputs, strict=True))
            node = producer if same else add(user, producer.op_type, inputs, producer.attributes, len(producer.outputs))
            copies.update(zip(producer.outputs, node.outputs, strict=True))
        return copies[value]

    for node in list(graph):
        position = {"Sites": 1, "ActiveSites": 1, "SparseToDense": 2}.get(node.op_type)
        if node.domain == "ingot" and position is not None:
            node.replace_input_with(position, from_peak(node.inputs[position], node))
