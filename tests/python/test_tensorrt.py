"""TensorRT itself is not run: a file must pass ONNX's checker at the release's opset, and agree in onnxruntime."""

import json

import pytest
import torch
from torch import nn
from torch.nn import functional

from ingot._prepare.errors import PrepareError
from ingot._prepare.tensorrt import Release
from python.exporting import Function, export_module


class Modern(nn.Module):
    """Has most of the operators that changed, or that TensorRT gained, since opset 13."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Hardswish(), nn.MaxPool2d(2), nn.GroupNorm(2, 8), nn.Mish()
        )
        self.norm = nn.LayerNorm(8)
        self.mlp = nn.Sequential(nn.RMSNorm(8), nn.Linear(8, 8), nn.GELU())
        nn.init.normal_(self.norm.bias)

    def forward(self, image, counts):
        x = functional.interpolate(functional.pad(self.stem(image), (1, 0, 0, 1)), scale_factor=2, mode="bilinear")
        x = self.mlp(self.norm(x.flatten(2).transpose(1, 2)))[:, None]
        x = functional.scaled_dot_product_attention(x, x, x, is_causal=True)[:, 0]
        special = torch.tensor([torch.nan, torch.inf, -torch.inf, 0]) * counts[:1]
        return (
            *x.chunk(3, dim=2),
            x.triu(1).amax(1) + x.mean((1, 2))[:, None] + x.exp().reciprocal().sum(1) + x[:, 2:5].sign().amin(1),
            counts % 3,
            counts % -3,
            special.isnan() ^ (counts > 0),
            special.isinf(),
        )


NEWER = {"Attention", "RMSNormalization", "GroupNormalization"}
NEWER_THAN_9 = {*NEWER, "Gelu", "Mish"}
NEWER_THAN_8_4 = {*NEWER_THAN_9, "CastLike", "LayerNormalization", "IsInf", "Mod", "Trilu"}


@pytest.mark.parametrize(
    ("version", "opset", "lacking"),
    [
        ("8.0", 13, {*NEWER_THAN_8_4, "HardSwish", "IsNaN", "Reciprocal", "Sign", "Xor"}),
        ("8.4.3.1", 17, NEWER_THAN_8_4),
        ("9.3", 19, NEWER_THAN_9),
        ("10.3", 20, NEWER),
        ("10.15", 24, set()),
    ],
)
def test_the_file_has_the_opset_and_the_operators_of_the_release(version, opset, lacking, tmp_path):
    counts = torch.tensor([7, -7, 0, 3])
    dims = ["0=1..4:0"]
    result = export_module(Modern(), (torch.randn(1, 3, 8, 8), counts), tmp_path, dims=dims, trt_version=version)
    result.check(torch.randn(3, 3, 8, 8), counts)
    graph = result.model.graph
    assert [(entry.domain, entry.version) for entry in result.model.opset_import] == [("", opset)]
    assert not lacking & {node.op_type for node in graph.node}

    stored = {tensor.name for tensor in graph.initializer}
    constants = stored | {node.output[0] for node in graph.node if node.op_type == "Constant"}
    for node in graph.node:
        axes = node.input[3:4] if node.op_type == "Slice" else node.input[1:] if "Reduce" in node.op_type else []
        assert constants.issuperset(axes), f"TensorRT needs the axes of {node.name} constant"

    nodes = json.loads((tmp_path / "fx_nodes.json").read_text())["nodes"]
    assert list(nodes) == [node.name for node in graph.node]
    norm = {node["op_type"] for node in nodes.values() if node["module_path"] == "norm"}
    assert ({"ReduceMean", "Sqrt"} if "LayerNormalization" in lacking else {"LayerNormalization"}) <= norm
    # The exporter reads the inputs' sizes outside any module.
    assert all(node["module_class"] for node in list(nodes.values())[list(nodes).index("/stem/0/Conv") :])


def test_an_uneven_split_of_a_dynamic_axis_is_kept(tmp_path):
    model = Function(lambda x: (*x.chunk(2), *x.split([1, x.shape[0] - 1])))
    export_module(model, (torch.randn(5),), tmp_path, dims=["0=4..9:0"], trt_version="8.6").check(torch.randn(8))


def test_every_node_that_the_release_cannot_parse_is_named(tmp_path):
    model = nn.Sequential(nn.Upsample(scale_factor=2, mode="bicubic"), Function(lambda x: x.long().unique()))
    with pytest.raises(PrepareError) as refusal:
        export_module(model, (torch.randn(1, 1, 2, 2),), tmp_path, trt_version="10.3")
    assert str(refusal.value).splitlines() == [
        "TensorRT 10.3 can't parse 2 node(s):",
        "  Resize (torch module 0): it doesn't take mode=cubic",
        "  Unique (torch module 1): it lacks this operator",
    ]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("text", "reason"), [("10", "must be X.Y"), ("latest", "must be X.Y"), ("7.2", "8.0 or later")]
)
def test_a_version_that_is_not_known_is_refused(text, reason):
    with pytest.raises(PrepareError, match=reason):
        Release.parse(text)
