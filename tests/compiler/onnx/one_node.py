"""A model of one node, whose first input is fed and whose others are stored."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from compiler.onnx.interpreter import assert_same, interpret_and_compile


def normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def floats(*values: float) -> np.ndarray:
    return np.array(values, np.float32)


def ints(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


def model_of(
    op: str, opset: int, x: np.ndarray, /, *stored: np.ndarray | None, outputs: int | list[str] = 1, **attributes: Any
) -> onnx.ModelProto:
    """`op` may start with a domain and a dot. `outputs` is their number, or their names with "" for one left out."""
    domain, _, op = op.rpartition(".")
    names = [f"y{i}" for i in range(outputs)] if isinstance(outputs, int) else outputs
    operands = ["x", *("" if value is None else f"c{i}" for i, value in enumerate(stored))]
    graph = helper.make_graph(
        [helper.make_node(op, operands, names, domain=domain, **attributes)],
        op,
        [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)],
        [helper.make_empty_tensor_value_info(name) for name in names if name],
        [numpy_helper.from_array(np.asarray(value), f"c{i}") for i, value in enumerate(stored) if value is not None],
    )
    opsets = [helper.make_opsetid(name, version) for name, version in {domain: 1, "": opset}.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def by_onnxruntime(model: onnx.ModelProto, x: np.ndarray) -> list[np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"x": x})


def by_ingot(model: onnx.ModelProto, x: np.ndarray, folder: Path) -> list[np.ndarray]:
    return list(interpret_and_compile(model, {"x": x}, folder).outputs.values())


def check_node(folder: Path, op: str, opset: int, x: np.ndarray, *stored: np.ndarray | None, **options: Any) -> str:
    """Compares Ingot's results with onnxruntime's. Returns Ingot's graph."""
    model = model_of(op, opset, x, *stored, **options)
    result = interpret_and_compile(model, {"x": x}, folder)
    for got, expected in zip(result.outputs.values(), by_onnxruntime(model, x), strict=True):
        assert_same(got, expected)
    return result.graph
