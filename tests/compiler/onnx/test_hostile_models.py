"""Small models that once crashed or stalled the importer."""

import numpy as np
import onnx
import pytest

from compiler.onnx.interpreter import Refusal, interpret

MOST = 2**63 - 1
X = np.zeros((2, 3), np.float32)


def run(nodes: str, folder, opset: int = 21):
    """`x` is float[N, 3], and `s` is its shape."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "ingot" : 1]>'
    model = onnx.parser.parse_model(f"{header} g (float[N, 3] x) => (y) {{ s = Shape(x) {nodes} }}")
    return interpret(model, {"x": X}, folder, N=(1, 1000)).outputs["y"]


def ints(name: str, *values: int) -> str:
    return f"{name} = Constant <value = int64[{len(values)}] {{{', '.join(map(str, values))}}}> () "


def real(name: str, shape: str, *values: float) -> str:
    return f"{name} = Constant <value = float{shape} {{{', '.join(map(str, values))}}}> () "


def chain(step: str, length: int) -> str:
    """`step` makes the shape {1} from the shape {0}."""
    steps = [step.format(f"s{i or ''}", f"s{i + 1}") for i in range(length)]
    return " ".join(steps) + f" y = ConstantOfShape(s{length})"


LOOP_BODY = "b (int64 i, bool c, u) => (d, v) { d = Identity(c) v = Neg(u) }"
REFUSED = {
    "a chain of more than 1000 operations": chain("{1} = Abs({0})", 20_000),
    "a tensor has 65 axes": ints("ones", *[1] * 65) + "y = ConstantOfShape(ones)",
    r"a size of 2\^60 or more": ints("huge", MOST) + "z = ConstantOfShape(huge) y = Slice(z, huge, huge)",
    "the trip count should be one number": ints("n") + f"y = Loop(n, , x) <body = {LOOP_BODY}>",
    "trip count should be one number; .* int64.2.": ints("n", 2, 3) + f"y = Loop(n, , x) <body = {LOOP_BODY}>",
    "num_scan_inputs is -9": f"y = Scan(x) <num_scan_inputs = {-MOST - 1}, body = b (u) => (v) {{ v = Neg(u) }}>",
    "the depth should be one number": real("depth", "[0]") + real("on", "[2]", 0, 1) + "y = OneHot(s, depth, on)",
    "has no batch axis": real("a", "", 1) + "y, m, v = BatchNormalization <training_mode = 1> (a, a, a, a, a)",
    "Col2Im.*does not fit in 64 bits": ints("image", MOST)
    + ints("one", 1)
    + "u = Unsqueeze(x, one) y = Col2Im <pads = [1, 0]> (u, image, one)",
    "scaling 576460752303423488 overflows": ints("huge", 2**59)
    + real("by", "[1]", 100.5)
    + "z = ConstantOfShape(huge) y = Resize(z, , by)",
    "axis 1 is empty, so it cannot grow": ints("none", 2, 0)
    + ints("to", 1, 3)
    + 'z = ConstantOfShape(none) y = Resize <keep_aspect_ratio_policy = "not_smaller"> (z, , , to)',
    "rounds irregularly": ints("huge", 2**40, 1)
    + real("by", "[2]", 1e-30, 1)
    + "t = Mul(s, huge) z = ConstantOfShape(t) y = Resize(z, , by)",
}


@pytest.mark.parametrize(("cause", "nodes"), REFUSED.items(), ids=REFUSED)
def test_it_is_refused(cause, nodes, tmp_path):
    with pytest.raises(Refusal, match=cause):
        run(nodes, tmp_path)
