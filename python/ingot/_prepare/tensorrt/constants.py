"""Computes what depends only on constants. TensorRT wants axes, scales and filters stored, not computed."""

from typing import Any

import numpy as np
import numpy.typing as npt
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

from ingot._prepare.tensorrt.rewrite import constant_of

_Array = npt.NDArray[Any]

# A result may have this many elements, or as many as its operands, so that a broadcast doesn't swell the file.
_SMALL = 4096
_NOT_FOLDED = ("Bernoulli", "Constant", "Dropout", "If", "Loop", "Multinomial", "Scan", "DequantizeLinear")


def _operand(node: ir.Node, position: int, value: ir.Value) -> _Array | None:
    """Returns an array that gives this node the same result as the value does, if one is known."""
    if node.op_type == "CastLike" and position == 1 and value.dtype is not None:
        return np.zeros((), value.dtype.numpy())
    if node.op_type == "Shape" and value.shape is not None and value.shape.is_static():
        return np.broadcast_to(np.float32(0), value.shape.numpy())
    return constant_of(value)


def _evaluate(node: ir.Node, opset: int) -> _Array | None:
    if node.domain or node.op_type in _NOT_FOLDED or node.op_type.startswith("Random") or len(node.outputs) != 1:
        return None
    operands = {}
    for position, value in enumerate(node.inputs):
        if value is not None:
            if (operand := _operand(node, position, value)) is None:
                return None
            operands[str(value.name)] = operand
    try:
        (result,) = ReferenceEvaluator(ir.to_proto(node), opsets={"": opset}).run(None, operands)
    except (NotImplementedError, RuntimeError, TypeError, ValueError):
        return None  # The node stays, and means the same.
    if not isinstance(result, np.ndarray | np.generic):
        return None
    return np.asarray(result) if result.size <= max(_SMALL, sum(x.size for x in operands.values())) else None


def fold(model: ir.Model) -> None:
    for node in ir.traversal.RecursiveGraphIterator(model.graph):
        old = node.outputs[0]
        if old.is_graph_output() or (result := _evaluate(node, model.opset_imports[""])) is None:
            continue
        dtype = old.dtype or ir.DataType.from_numpy(result.dtype)
        tensor = ir.tensor(result.astype(dtype.numpy()), name=old.name)
        stored = ir.Value(name=old.name, shape=ir.Shape(result.shape), type=ir.TensorType(dtype), const_value=tensor)
        graph = node.graph
        assert isinstance(graph, ir.Graph)
        ir.convenience.replace_all_uses_with(old, stored)
        graph.remove(node, safe=True)
        graph.register_initializer(stored)
