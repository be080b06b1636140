"""Small models that once crashed or stalled the importer. The fuzzer found most of them."""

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


def chain(step: str, length: int) -> str:
    """`step` makes the shape {1} from the shape {0}."""
    steps = [step.format(f"s{i or ''}", f"s{i + 1}") for i in range(length)]
    return " ".join(steps) + f" y = ConstantOfShape(s{length})"


REFUSED = {
    "a chain of more than 1000 operations": chain("{1} = Abs({0})", 20_000),
    "a tensor has 65 axes": ints("ones", *[1] * 65) + "y = ConstantOfShape(ones)",
    r"a size of 2\^60 or more": ints("huge", MOST) + "z = ConstantOfShape(huge) y = Slice(z, huge, huge)",
}


@pytest.mark.parametrize(("cause", "nodes"), REFUSED.items(), ids=REFUSED)
def test_it_is_refused(cause, nodes, tmp_path):
    with pytest.raises(Refusal, match=cause):
        run(nodes, tmp_path)
