"""What spans several nodes: shape computations with open dimensions, functions, branches and refusals."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from compiler.onnx.interpreter import Refusal, assert_same, interpret_and_compile

HEADER = '<ir_version: 10, opset_import: ["": 18, "local": 1]>\n'
FUNCTION = '<domain: "local", opset_import: ["": 11, "local": 1]>\n'


def parse(text: str) -> onnx.ModelProto:
    return onnx.parser.parse_model(HEADER + text)


def ramp(*shape: int) -> np.ndarray:
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape) - 2


def refusal_of(text: str, folder: Path) -> str:
    with pytest.raises(Refusal) as refusal:
        interpret_and_compile(parse(text), {"x": ramp(2, 3)}, folder)
    return str(refusal.value)


SHAPE_ARITHMETIC = """
main (float[N, S, 6] x) => (float[] heads, float[] wide, float[] tail, int64[] steps, float[] mean, float[] sums)
<int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64[1] open = {-1}, int64[1] second = {1},
 int64[2] swap = {1, 0}, int64[2] rest = {-1, 3}, int64[1] last = {9223372036854775807}> {
    shape = Shape(x)
    leading = Gather(shape, swap)
    target = Concat<axis = 0>(leading, rest)
    heads = Reshape(x, target)

    count = ReduceProd(leading)
    asked = Concat<axis = 0>(count, open, open, open)
    is_open = Equal(asked, open)
    sizes = Where(is_open, second, asked)
    wide = Expand(x, sizes)

    length = Gather(shape, one)
    half = Div(length, two)
    start = Reshape(half, open)
    tail = Slice(x, start, last, second)
    steps = Range(zero, length, two)
    mean = ReduceMean(x, second)
    sums = CumSum(x, one)
}
"""


@pytest.mark.parametrize(("batch", "length"), [(1, 1), (3, 5), (2, 100)])
def test_shape_arithmetic_stays_symbolic(batch: int, length: int, tmp_path: Path) -> None:
    model = parse(SHAPE_ARITHMETIC)
    inputs = {"x": ramp(batch, length, 6)}
    result = interpret_and_compile(model, inputs, tmp_path, N=(1, 8), S=(1, 100))
    assert "float32[S,N,2,3]" in result.graph
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    for got, wanted in zip(result.outputs.values(), expected, strict=True):
        assert_same(got, wanted)


class Block(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = torch.nn.Embedding(50, 16)
        self.places = torch.nn.Embedding(64, 16)
        self.qkv = torch.nn.Linear(16, 48)
        self.norm = torch.nn.LayerNorm(16)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        batch, length = ids.shape
        x = self.tokens(ids) + self.places(torch.arange(length))
        q, k, v = (part.view(batch, length, -1, 4).transpose(1, 2) for part in self.qkv(x).split(16, dim=-1))
        y = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.norm(x + y.transpose(1, 2).reshape(batch, length, -1))[:, -1]


@pytest.mark.filterwarnings("ignore")
def test_torch_export_with_open_batch_and_length(tmp_path: Path) -> None:
    torch.manual_seed(0)
    block = Block().eval()
    axes = {0: torch.export.Dim("N", max=8), 1: torch.export.Dim("S", max=64)}
    example = torch.randint(50, (2, 3))
    program = torch.onnx.export(block, (example,), dynamic_shapes=[axes], opset_version=23, optimize=False)
    ids = torch.randint(50, (5, 11))
    result = interpret_and_compile(program.model_proto, {"ids": ids.numpy()}, tmp_path, N=(1, 8), S=(1, 64))
    assert "attention scale 0.5 causal" in result.graph
    assert "float32[N,4,S,4]" in result.graph
    assert_same(*result.outputs.values(), block(ids).detach().numpy())


def test_functions_take_attributes_defaults_and_their_own_opset(tmp_path: Path) -> None:
    model = parse(f"""
        main (float[2, 3] x) => (float[] given, float[] usual) {{
            given = local.Outer<slope = 0.5>(x)
            usual = local.Outer(x)
        }}
        {FUNCTION} Outer<slope: float = 0.25>(x) => (y) {{ y = local.Inner<factor: float = @slope>(x) }}
        {FUNCTION} Inner<factor>(x) => (y) {{
            leaky = LeakyRelu<alpha: float = @factor>(x)
            y = ReduceSum<axes = [1], keepdims = 0>(leaky)
        }}
    """)
    outputs = interpret_and_compile(model, {"x": ramp(2, 3)}, tmp_path).outputs
    assert outputs["given"].tolist() == [-1.5, 6]
    assert outputs["usual"].tolist() == [-0.75, 6]


def test_nodes_may_come_in_any_order(tmp_path: Path) -> None:
    model = parse(f"""
        main (float[2, 3] x) => (float[] y) <bool yes = {{1}}> {{
            y = local.Twice(chosen)
            chosen = If(yes) <then_branch = a () => (float[] p) {{ p = Neg(q) q = Add(late, x) }},
                              else_branch = b () => (float[] r) {{ r = Identity(x) }}>
            late = Abs(x)
        }}
        {FUNCTION} Twice(x) => (y) {{ y = Add(t, t) t = Identity(x) }}
    """)
    x = ramp(2, 3)
    assert_same(interpret_and_compile(model, {"x": x}, tmp_path).outputs["y"], -2 * (abs(x) + x))


def test_a_name_that_a_subgraph_reuses_moves_no_node(tmp_path: Path) -> None:
    model = parse("""
        main (float[2, 3] x) => (float[] y) <bool yes = {1}> {
            t = Abs(x)
            chosen = If(yes) <then_branch = a () => (float[] p) { y = Neg(t) t = Exp(x) p = Add(y, t) },
                              else_branch = b () => (float[] r) { r = Identity(x) }>
            y = Neg(chosen)
        }
    """)
    x = ramp(2, 3)
    assert_same(interpret_and_compile(model, {"x": x}, tmp_path).outputs["y"], abs(x) - np.exp(x))


def test_a_cycle_is_refused(tmp_path: Path) -> None:
    text = "main (float[2, 3] x) => (float[] y) { y = Add(x, t) t = Neg(y) }"
    assert "is not an input, an initializer or the output of an earlier node" in refusal_of(text, tmp_path)


def test_only_the_branch_taken_is_imported(tmp_path: Path) -> None:
    model = parse("""
        main (float[2, 3] x) => (float[] y) <int64 six = {6}> {
            size = Size(x)
            fits = Equal(size, six)
            y = If(fits) <then_branch = yes () => (float[] a) { a = Neg(x) },
                          else_branch = no () => (float[] b) { b = ImageDecoder(x) }>
        }
    """)
    assert_same(interpret_and_compile(model, {"x": ramp(2, 3)}, tmp_path).outputs["y"], -ramp(2, 3))


def test_unsupported_nodes_are_found_behind_others_and_inside_functions(tmp_path: Path) -> None:
    text = f"""
        main (float[2, 3] x) => (float[] y) {{
            places = ImageDecoder(x)
            fine = Neg(places)
            y = local.Wrapper(fine)
        }}
        {FUNCTION} Wrapper(x) => (z) {{ z = ImageDecoder(x) }}
    """
    assert refusal_of(text, tmp_path).splitlines() == [
        "model.onnx has 2 problems:",
        "  ImageDecoder 'places': this operator is not supported",
        "  ImageDecoder 'y/z': this operator is not supported",
    ]


def test_a_function_that_calls_itself_is_refused(tmp_path: Path) -> None:
    text = f"""
        main (float[2, 3] x) => (float[] y) {{ y = local.Again(x) }}
        {FUNCTION} Again(x) => (y) {{ y = local.Again(x) }}
    """
    assert refusal_of(text, tmp_path) == "model.onnx: functions and subgraphs are nested more than 64 deep"


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Relu<alpha = 1.0>(x)", "the attribute 'alpha' is not supported in opset 18"),
        ("ReduceSum<axes = [0]>(x)", "the attribute 'axes' is not supported in opset 18"),
        ("Relu(x, x)", "input 1 ('x') is not supported"),
        ("Add(x)", "input 1 is missing"),
        ("Add(x, nowhere)", "'nowhere' is not an input, an initializer or the output of an earlier node"),
        ("Add(x, seven)", "the operands must have one type, but are float32 and int64"),
        ("Softmax<axis = 2>(x)", "axis 2 is out of range for rank 2"),
        ("Softmax<axis = 1.0>(x)", "the attribute 'axis' should be an integer, but is a float"),
        ('Gelu<approximate = "fast">(x)', "the attribute 'approximate' is 'fast', but must be one of: none, tanh"),
        ("Reshape(x, seven)", "[2,3] has 6 elements, so it cannot become [7]"),
        ("Gather(x, seven)", "the index 7 is out of range for axis 0 of [2,3]"),
        ("MatMul(x, x)", "the left matrix [2,3] has 3 columns, but the right one [2,3] has 2 rows"),
    ],
)
def test_a_faulty_node_is_named_with_its_fault(node: str, message: str, tmp_path: Path) -> None:
    text = f"main (float[2, 3] x) => (float[] y) <int64[1] seven = {{7}}> {{ y = {node} }}"
    op = node.replace("<", "(").split("(")[0]
    assert refusal_of(text, tmp_path).startswith(f"{op} 'y': {message}")
