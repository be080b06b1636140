"""Opsets before 7, which onnxruntime doesn't read."""

import numpy as np
import onnx
import pytest

from backend.node_cases import SHIPPED, check_outputs, load_tensors
from compiler.onnx.interpreter import Refusal, assert_same, interpret
from compiler.onnx.one_node import by_ingot, ints, model_of, normal

X = normal(2, 3, 3, 3)
CHANNELS = normal(3)


@pytest.mark.parametrize("case", sorted(SHIPPED.parent.glob("pytorch-*/test_*")), ids=lambda case: case.name)
def test_what_an_early_pytorch_exported(case, tmp_path):
    model = onnx.load(case / "model.onnx")
    stored = {tensor.name for tensor in model.graph.initializer}
    names = [value.name for value in model.graph.input if value.name not in stored]
    inputs = dict(zip(names, load_tensors(case, "input"), strict=True))
    check_outputs(case, interpret(model, inputs, tmp_path).outputs.values())


@pytest.mark.parametrize(
    ("op", "opset", "stored", "attributes", "expected"),
    [
        ("Add", 6, [CHANNELS], {"broadcast": 1, "axis": 1}, X + CHANNELS[:, None, None]),
        ("Sub", 1, [CHANNELS], {"broadcast": 1, "consumed_inputs": [0, 0]}, X - CHANNELS),
        ("Less", 1, [normal(2, 3)], {"broadcast": 1, "axis": 0}, np.less(X, normal(2, 3)[..., None, None])),
        ("PRelu", 6, [CHANNELS], {}, np.where(X < 0, X * CHANNELS[:, None, None], X)),
        ("Cast", 1, [], {"to": "INT32"}, X.astype(np.int32)),
        ("Concat", 1, [X], {}, np.concatenate([X, X], 1)),
        ("Dropout", 6, [], {"ratio": 0.5, "is_test": 1}, X),
        ("Pad", 1, [], {"paddings": [0, 0, 1, 0, 0, 0, 0, 2]}, np.pad(X, [(0, 0), (0, 0), (1, 0), (0, 2)])),
        ("Reshape", 1, [], {"shape": [0, -1]}, X.reshape(2, 27)),
        ("Tile", 1, [ints(2), ints(1)], {}, np.tile(X, (1, 2, 1, 1))),
        ("Upsample", 1, [], {"height_scale": 2.0, "width_scale": 3.0}, X.repeat(2, 2).repeat(3, 3)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_operator_has_the_meaning_of_its_opset(tmp_path, op, opset, stored, attributes, expected):
    assert_same(by_ingot(model_of(op, opset, X, *stored, **attributes), X, tmp_path)[0], expected)


def test_a_node_for_training_is_refused(tmp_path):
    with pytest.raises(Refusal, match="is_test=0 asks for training"):
        by_ingot(model_of("Dropout", 6, X, is_test=0), X, tmp_path)
