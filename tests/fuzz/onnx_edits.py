"""Every model that differs from a sound one in one number, shape, type or input.

Random changes soon spoil a model before any operator sees it, so a search tries these first.
"""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

INTEGERS = [0, 1, 5, -1, -2, 2**31 - 1, 2**31, 2**63 - 1, -(2**63)]
REALS = [0.0, -1.0, 1e-30, 1e30, float("inf"), float("nan")]
RANGES = ["0..9", "1..2147483647"]

# Each step leaves the model changed in one place, and the last is followed by a return to what it was.
Steps = Iterator[None]


def assigning(message: Any, field: str, values: list[Any]) -> Steps:
    original = copy.deepcopy(message)
    for value in values:
        message.ClearField(field)
        message.MergeFrom(type(message)(**{field: value}))
        yield
    message.CopyFrom(original)


def other_lists(items: Any, values: list[Any]) -> list[list[Any]]:
    items = list(items)
    changed = [[*items[:i], value, *items[i + 1 :]] for i in range(len(items)) for value in values]
    return [[], items[:-1], items + values[1:2], *changed]


def tensor_steps(tensor: onnx.TensorProto) -> Steps:
    if tensor.data_location == tensor.EXTERNAL:
        return
    array = numpy_helper.to_array(tensor)
    if array.dtype.kind not in "biuf" or array.size == 0:
        return
    flat, is_real = array.ravel(), array.dtype.kind == "f"
    with np.errstate(all="ignore"):
        others = [flat[:0], flat[0, ...], array[None], np.tile(flat, 2), array.astype("i8" if is_real else "f4")]
        for value in np.array(REALS if is_real else INTEGERS).astype(array.dtype):
            for position in 0, -1:
                others.append(array.copy())
                others[-1].flat[position] = value
    original = copy.deepcopy(tensor)
    for other in others:
        tensor.CopyFrom(numpy_helper.from_array(other, tensor.name))
        yield
    tensor.CopyFrom(original)


def graph_steps(graph: onnx.GraphProto) -> Steps:
    for tensor in graph.initializer:
        yield from tensor_steps(tensor)
    for node in graph.node:
        for attribute in node.attribute:
            match attribute.type:
                case attribute.INT:
                    yield from assigning(attribute, "i", INTEGERS)
                case attribute.FLOAT:
                    yield from assigning(attribute, "f", REALS)
                case attribute.INTS:
                    yield from assigning(attribute, "ints", other_lists(attribute.ints, INTEGERS))
                case attribute.FLOATS:
                    yield from assigning(attribute, "floats", other_lists(attribute.floats, REALS))
                case attribute.TENSOR:
                    yield from tensor_steps(attribute.t)
                case attribute.GRAPH:
                    yield from graph_steps(attribute.g)
        yield from assigning(node, "input", other_lists(node.input, [""]))
        yield from assigning(node, "output", [[*node.output, "more"]])


def model_steps(model: onnx.ModelProto) -> Steps:
    yield from graph_steps(model.graph)
    ranges = []
    for declared in model.graph.input:
        if not declared.type.HasField("tensor_type"):
            continue
        tensor = declared.type.tensor_type
        axes = other_lists(copy.deepcopy(tensor.shape).dim, [{"dim_value": 0}, {"dim_value": 1}])
        yield from assigning(tensor.shape, "dim", axes)
        yield from assigning(
            tensor, "elem_type", [onnx.TensorProto.FLOAT, onnx.TensorProto.INT64, onnx.TensorProto.BOOL]
        )
        ranges += [f"{axis}={span}:{declared.name}" for axis in range(len(tensor.shape.dim)) for span in RANGES]
    yield from assigning(model, "metadata_props", [[{"key": "ingot.dynamic_dims", "value": one}] for one in ranges])


def edits_of(sound: bytes) -> Iterator[bytes]:
    model = onnx.load_from_string(sound)
    for _ in model_steps(model):
        yield model.SerializeToString()
