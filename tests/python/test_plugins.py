"""Carves awkward regions in this process, and runs what kernelgen makes of them against eager torch."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

from cli.harness import ingot, load, refusal, run_package, unpack
from ingot._prepare import dynamic_dims, eager, export, files, flatten, tensorrt
from ingot._prepare.errors import PrepareError
from ingot._prepare.events import Events
from ingot._prepare.flatten import FlatModel


class Net(nn.Module):
    """`function` gets the module, then the inputs."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *x):
        return self.function(self, *x)


def norm(channels):
    layer = nn.BatchNorm2d(channels)
    for tensor in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
        tensor.data.uniform_(0.5, 1.5)
    return layer


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


def carve(model, inputs, *selectors, dims=(), release=None) -> tuple[FlatModel, list[dict]]:
    flat = FlatModel(model.eval(), inputs)
    resolved = dynamic_dims.resolve(dims, flat.inputs)
    events = Events(Path("events"))
    export.export([flatten.Function(flat, resolved)], [eager.outputs(flat)], Path("m.onnx"), events, release, selectors)
    files.write_npz(Path("in.npz"), flat.inputs)
    return flat, json.loads(Path("plugins.json").read_text())["plugins"] if selectors else []


def generate(name, *options, command=ingot):
    words = ("kernelgen", "compile", f"plugin_candidates/{name}.pt2", "-o", f"{name}.cpp", "--candidates", 1)
    return command(*words, "-a", "cpu", *options)


def compile_with(*names, options=(), command=ingot):
    offered = (f"--custom-plugin={name}.so" for name in names)
    return command("compile", "--onnx", "m.onnx", "--npz", "in.npz", "-a", "cpu", "-o", "m.tgz", *offered, *options)


def check(flat, plugins, *other_inputs):
    names = [plugin["name"] for plugin in plugins]
    for name in names:
        generate(name)
        ingot("build-plugin", "-s", f"{name}.cpp", "-o", f"{name}.so")
    compile_with(*names)
    root = unpack(Path("m.tgz"), Path("unpacked"))
    for inputs in (tuple(flat.inputs.values()), *other_inputs):
        files.write_npz(Path("x.npz"), dict(zip(flat.inputs, inputs, strict=True)))
        run_package(root, Path("x.npz"), Path("y.npz"))
        with eager.plain_inference():
            for name, expected in flat.named_outputs(*inputs).items():
                np.testing.assert_allclose(load(Path("y.npz"))[name], expected, rtol=1e-5, atol=1e-5, strict=True)


def test_folding_gives_each_convolution_a_weight_and_a_bias_and_the_candidates_agree():
    layers = [nn.Conv2d(4, 8, 3, bias=False), norm(8), nn.ReLU(), nn.ConvTranspose2d(8, 6, 2, groups=2), norm(6)]
    model = Net(lambda self, x: self.block(x * 2), block=nn.Sequential(*layers))
    flat, plugins = carve(model, (torch.randn(2, 4, 7, 7),), "a::B=mod:block@lift=fold_conv_bn")
    (variant,) = plugins[0]["variants"]
    assert [weight["shape"] for weight in variant["weights"]] == [[8, 4, 3, 3], [8], [8, 3, 2, 2], [6]]
    carved = onnx.load("m.onnx")
    assert [(node.domain, node.name) for node in carved.graph.node if node.domain] == [("a", "/block/B")]
    assert len(carved.graph.initializer) == 4

    arrays = load(Path("plugin_candidates/B.npz"))
    expected = arrays.pop("y0")
    (got,) = onnxruntime.InferenceSession("plugin_candidates/B.onnx").run(None, arrays)
    np.testing.assert_allclose(got, expected, atol=1e-5)
    other = torch.randn(2, 4, 7, 7)
    torch.testing.assert_close(torch.export.load("plugin_candidates/B.pt2").module()(other)[0], model.block(other))
    check(flat, plugins)


def test_one_variant_serves_equal_regions_whatever_their_weights():
    def part():
        # One number, a part of a weight that is one number, a product of weights, and a mask.
        def function(self, x):
            scores = (x * self.gain + self.table[1, 2]) @ (self.left @ self.right) + self.mask
            return scores.softmax(-1)

        shapes = {"gain": (1,), "table": (3, 3), "left": (8, 2), "right": (2, 8), "mask": (8, 8)}
        return Net(function, **{name: nn.Parameter(torch.randn(shape)) for name, shape in shapes.items()})

    model = Net(lambda self, x: self.b(self.b(self.a(self.fc(x)))) + 1, fc=nn.Linear(8, 8), a=part(), b=part())
    flat, plugins = carve(model, (torch.randn(8, 8),), "::P=mod:a;mod:b")
    assert [(node["name"], node["variant"]) for node in plugins[0]["nodes"]] == [
        ("/a/P", 0),
        ("/b/P", 0),
        ("/b/P_1", 0),
    ]
    assert plugins[0]["nodes"][2]["parted_from"] == ["/b/Softmax", "/Add"]
    check(flat, plugins)
    assert "variant 0 works on its weights w1, w2, w3 at every run" in generate("P").stderr


def test_edges_lie_as_the_compiler_has_them():
    def function(self, x):
        # A reshape that keeps the channels apart keeps them last in memory too.
        rows = self.conv(x).flatten(2)
        return self.mix(rows, x.flatten(2)).sum(2), self.last(x)

    parts = {"conv": nn.Conv2d(16, 16, 3, padding=1), "mix": Net(lambda _, a, b: a * b), "last": nn.Conv2d(16, 16, 1)}
    _, plugins = carve(Net(function, **parts), (torch.randn(2, 16, 6, 6),), "::Mix=mod:mix", "::Last=mod:last")
    edges = {
        plugin["name"]: [(x["order"], x["rounded"]) for x in (*variant["inputs"], *variant["outputs"])]
        for plugin in plugins
        for variant in plugin["variants"]
    }
    assert edges["Mix"] == [([0, 2, 1], True), ([0, 1, 2], False), ([0, 2, 1], True)]
    assert edges["Last"] == [([0, 1, 2, 3], False)] * 2  # These are the caller's own tensors.


def test_regions_of_several_outputs_or_of_views_alone():
    def split(self, x, ids):
        y = self.fc(x + self.embed(ids))
        return y.relu(), y[:1], y.flatten(), y.argmax(-1)

    def function(self, x, ids):
        a, b, c, d = self.split(self.same(x), ids)
        return self.flat(a) * 2, b + 1, c + 1, d

    parts = {
        "same": Net(lambda _, x: x.clone()),
        "flat": nn.Flatten(0),
        "split": Net(split, fc=nn.Linear(8, 16), embed=nn.Embedding(9, 8)),
    }
    inputs = (torch.randn(3, 8), torch.tensor([1, 8, 0]))
    flat, plugins = carve(Net(function, **parts), inputs, "a::S=mod:split", "a::V=mod:same;Flatten")
    assert [len(variant["outputs"]) for plugin in plugins for variant in plugin["variants"]] == [1, 1, 4]
    check(flat, plugins)


def test_a_module_that_leaves_no_node_has_no_match():
    with pytest.raises(PrepareError, match="no module that computes anything has the class 'Identity'"):
        carve(nn.Sequential(nn.Identity(), nn.ReLU()), (torch.ones(2),), "a::Same=Identity")


def test_sizes_follow_the_models_and_a_wider_range_is_refused():
    def rows(self, y, x):
        return self.fc(y.reshape(x.shape[0], -1, 8)) + torch.arange(y.shape[2])[:, None]

    conv, part = nn.Conv1d(4, 8, 3, 2, 1), Net(rows, fc=nn.Linear(8, 8))
    model = Net(lambda self, x: self.part(self.conv(x), x), conv=conv, part=part)
    flat, plugins = carve(model, (torch.randn(1, 4, 9),), "a::R=mod:part", dims=["0=1..4:0", "2=4..40:0"])
    assert [tensor["shape"] for tensor in plugins[0]["variants"][0]["inputs"]] == [["D0", 8, "D1"]]
    check(flat, plugins, (torch.randn(4, 4, 40),), (torch.randn(2, 4, 4),))
    assert "it requires D0 <= 4" in compile_with("R", options=["--dynamic-dim", "0:0=1..5"], command=refusal)


def test_a_size_that_no_input_has_brings_the_tensor_that_has_it():
    part = Net(lambda self, y, x: self.pool(y) + torch.ones(x.shape[0], 1, 1), pool=nn.AvgPool1d(2))
    model = Net(lambda self, y, x: self.part(y, x), part=part)
    inputs = (torch.randn(1, 2, 6), torch.randn(3, 5))
    flat, plugins = carve(model, inputs, "a::R=mod:part", dims=["0=1..4:1", "2=4..9:0"])
    assert [tensor["shape"] for tensor in plugins[0]["variants"][0]["inputs"]] == [[1, 2, "D0"], ["D1", 5]]
    check(flat, plugins, (torch.randn(1, 2, 9), torch.randn(1, 5)))


def test_a_plugin_of_another_region_is_refused():
    carve(nn.Sequential(nn.LeakyReLU(0.1)), (torch.randn(5),), "a::L=LeakyReLU")
    generate("L")
    ingot("build-plugin", "-s", "L.cpp", "-o", "L.so")
    carve(nn.Sequential(nn.LeakyReLU(0.2)), (torch.randn(5),), "a::L=LeakyReLU")
    assert "it was generated for another region" in compile_with("L", command=refusal)


def test_kernelgen_names_the_prefetch_that_a_plugin_with_weights_loses():
    carve(nn.Sequential(nn.Linear(8, 8), nn.ReLU()), (torch.randn(4, 8),), "a::L=Linear", "a::R=ReLU")
    for name, arch, loses in (("L", "sm90", True), ("L", "sm80", False), ("R", "sm90", False)):
        words = (f"plugin_candidates/{name}.pt2", "-a", arch, "--candidates=1", "-o", f"{name}.cu")
        assert ("no weights are prefetched" in ingot("kernelgen", "compile", *words).stderr) == loses


def test_kernelgen_keeps_an_edited_source_and_writes_no_wrong_one():
    carve(nn.Sequential(nn.Linear(8, 8), nn.ReLU()), (torch.randn(4, 8),), "a::R=ReLU")
    notes = generate("R").stderr
    assert "a::R is no faster than what it replaces" in notes
    assert "may be slower than what it replaces, by more than these times show: without it, /0/Gemm would" in notes
    generate("R", "-p", "fp16")
    source = Path("R.cpp")
    edited = source.read_text() + "// Mine.\n"
    source.write_text(edited)
    assert "R.cpp has been edited" in generate("R", command=refusal)
    assert source.read_text() == edited

    source.unlink()
    assert "kernelgen takes fp32, tf32, fp16 or bf16" in generate("R", "-p", "int8", command=refusal)
    arrays = load(Path("plugin_candidates/R.npz"))
    np.savez("plugin_candidates/R.npz", x0=arrays["x0"], y0=arrays["y0"] * 1.01)
    assert "its 'y0' has a relative error of 0.0099 against torch" in generate("R", command=refusal)
    assert not source.exists()
    Path("plugin_candidates/R.json").unlink()
    assert "has no R.json beside it" in generate("R", command=refusal)


def test_control_flow_is_carved_but_not_generated():
    choose = Net(lambda self, x: torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x * 2, (x,)))
    carve(Net(lambda self, x: self.choose(x + 1), choose=choose), (torch.randn(4),), "a::C=mod:choose")
    arrays = load(Path("plugin_candidates/C.npz"))
    (got,) = onnxruntime.InferenceSession("plugin_candidates/C.onnx").run(None, {"x0": arrays["x0"]})
    np.testing.assert_allclose(got, arrays["y0"], rtol=1e-6)
    assert "needs the host between kernels" in generate("C", command=refusal)


def test_tensorrts_opset_takes_a_plugin_too():
    model = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.LayerNorm(8))
    flat, plugins = carve(
        model, (torch.randn(4, 8),), "::G=call:gelu...LayerNorm", release=tensorrt.Release.parse("8.5")
    )
    assert "LayerNormalization" not in {node.op_type for node in onnx.load("plugin_candidates/G.onnx").graph.node}
    check(flat, plugins)


@pytest.mark.parametrize(
    ("selector", "message"),
    [
        ("a::X=Conv2D", r"no module that computes anything has the class 'Conv2D' \(nearest: Conv2d"),
        (
            "a::X=mod:conv...mod:norm@lift=fold_conv_bn",
            "can't fold /norm/BatchNormalization, since /conv/Conv has other",
        ),
        ("a::X=call:nonzero", "crosses its edge with a size that depends on data"),
    ],
)
def test_a_region_that_cannot_be_carved_is_refused(selector, message):
    def function(self, x):
        y = self.conv(x)
        return (self.norm(y) + y).nonzero()

    with pytest.raises(PrepareError, match=message):
        carve(Net(function, conv=nn.Conv2d(2, 2, 1), norm=norm(2)), (torch.randn(1, 2, 3, 3),), selector)
    assert not Path("m.onnx").exists()


def test_a_plugins_edge_leaves_the_next_kernel_as_it_was():
    model = nn.Sequential(nn.Conv2d(8, 16, 1), nn.SiLU(), nn.Conv2d(16, 16, 3, padding=1, groups=16))
    inputs = (torch.randn(1, 8, 8, 8),)
    carve(model, inputs)
    compile_with(options=["--dump=plain"])
    check(*carve(model, inputs, "a::P=mod:0...mod:1"))
    compile_with("P", options=["--dump=plugged"])
    assert Path("plugged/kernels/002.cpp").read_text() == Path("plain/kernels/002.cpp").read_text()


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_cuda_is_generated_for_an_absent_gpu_and_adds_no_copy(precision):
    model = nn.Sequential(*(nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.ReLU()) for _ in range(3)))
    carve(model, (torch.randn(2, 16, 8, 8),), "a::C=mod:1")
    target = ("-a", "sm90", "-p", precision)
    ingot("kernelgen", "compile", "plugin_candidates/C.pt2", "-o", "C.cu", "--candidates", 1, *target)
    ingot("build-plugin", "-s", "C.cu", "-o", "C.so")
    ingot("compile", "--onnx=m.onnx", "--npz=in.npz", "--custom-plugin=C.so", "--no-tune", "--dump=dump", *target)
    plan = next(Path("dump").glob("*-plan.txt")).read_text()
    kinds = re.findall(r"^launch \d+: (\w+)", plan, re.MULTILINE)
    assert kinds == ["elementwise", "gemm", "plugin", "gemm"]
    assert plan.count(" dependent") == len(kinds)
