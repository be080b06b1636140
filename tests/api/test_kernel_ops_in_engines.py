"""ingot.kernels through `prepare` and `compile`, `ingot.compile` and the backend of torch.compile."""

import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import ingot
from api import kernel_ops
from api.engines import compile_engine
from api.kernel_ops import GELU, Block, Calling, each_element, like, portable_gelu, torchs_gelu, torchs_pairs
from cli import harness
from ingot import _native
from ingot._prepare.flatten import FlatModel
from ingot._torch.engine import Export
from ingot.kernels import KernelLaunchParams, cdiv, ptx_op

COMPILE = ("compile", "--onnx", "model.onnx", "--npz", "inputs.npz")


def export(function, *dims: str) -> Export:
    return Export.of_forward(
        FlatModel(Calling(function), (torch.randn(4, 6),)), list(map(_native.stored_dynamic_dim, dims))
    )


def compile_for_hopper(exported: Export, folder) -> None:
    compile_engine(exported.onnx, exported.sample, "sm90", folder)


def kernel_nodes(path) -> list[dict]:
    def decoded(attribute: onnx.AttributeProto) -> object:
        return [text.decode() for text in attribute.strings] or attribute.s.decode() or attribute.i

    nodes = (node for node in onnx.load(path).graph.node if node.domain == "ingot")
    return [{attribute.name: decoded(attribute) for attribute in node.attribute} for node in nodes]


def tritons_ptx(sm: int) -> str:
    triton = pytest.importorskip("triton")
    import triton.language as tl

    @triton.jit
    def scale(x, count, factor, y, BLOCK: tl.constexpr):
        offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(y + offsets, factor * tl.load(x + offsets, offsets < count), offsets < count)

    signature = {"x": "*fp32", "count": "i32", "factor": "fp32", "y": "*fp32", "BLOCK": "constexpr"}
    source = triton.compiler.ASTSource(scale, signature, {"BLOCK": 256})
    return triton.compile(source, triton.backends.compiler.GPUTarget("cuda", sm, 32), {"num_warps": 4}).asm["ptx"]


def tritons_op(ptx: str, threads: int):
    def launch(inputs, outputs, tactic):
        count = inputs[0].shape_expr.numel()
        return KernelLaunchParams(grid_x=cdiv(count, 256), block_x=threads), [count, 1.5]

    return ptx_op("tests::tritons", ptx, "scale", like, aot_fn=launch, supports_dynamic_shapes=True)


def test_the_node_states_the_launch_in_the_inputs_sizes(tmp_path):
    exported = export(lambda x: kernel_ops.portable_pairs(x, x.sum(1), 0.25)[0] + 1, "x:0=1..9", "x:1=2..40")
    (node,) = kernel_nodes(exported.onnx)
    assert node.pop("kernel") in node.pop("code")
    assert node == {
        "version": 1,
        "name": "tests::portable_pairs",
        "language": "ptx",
        "inputs": ["float32[size0,size1]", "float32[size0]"],
        "outputs": ["float32[size0,(size1+1)/2]", "int32[size0]"],
        "scalars": ["size0", "size1", "0.25"],
        "grid": ["1", "size0", "1"],
        "block": ["8", "4", "1"],
        "shared_bytes": "8*((size1+1)/2)",
    }
    compile_for_hopper(exported, tmp_path)
    with pytest.raises(ingot.Error, match="its kernel is for a GPU"):
        compile_engine(exported.onnx, exported.sample, "cpu", tmp_path)


def test_what_holds_for_only_some_sizes_is_refused(tmp_path):
    def branching(x: torch.Tensor) -> torch.Tensor:
        return torch.empty_like(x) if x.shape[0] < 100 else x.new_empty(1)

    def checking(x: torch.Tensor) -> torch.Tensor:
        torch._check(x.numel() % 4 == 0)
        return torch.empty_like(x)

    def counted(x: torch.Tensor, rows: int) -> torch.Tensor:
        return torch.empty_like(x)

    def branching_launch(inputs, outputs, tactic):
        return KernelLaunchParams(block_x=32 if inputs[0].shape_expr[0] < 5 else 64), [1]

    def op(name, meta_fn=like, aot_fn=each_element, dynamic=True):
        return ptx_op(f"tests::{name}", GELU, "gelu", meta_fn, lambda x, *_: x + 1, aot_fn, None, dynamic)

    by_rows = op("by_rows", counted)
    problems = [
        (op("static", dynamic=False), "tests::static: the size of 'x' is chosen at run time; register it with"),
        (op("branching", branching), "tests::branching: meta_fn takes a decision on a size"),
        (op("branching_launch", aot_fn=branching_launch), "known only at run time, so Python can't test it"),
        (lambda x: by_rows(x, x.shape[0]), "'rows' is known only at run time"),
        (op("checking", checking), r"it requires .*%.* == 0, but here size0 is 1\.\.9"),
    ]
    for function, problem in problems:
        with pytest.raises(ingot.Error, match=problem):
            compile_for_hopper(export(function, "x:0=1..9"), tmp_path)
    static = export(torch.ops.tests.static)
    assert kernel_nodes(static.onnx)[0]["scalars"] == ["24"]


def test_tritons_ptx_must_get_the_block_that_it_was_compiled_for():
    with pytest.raises(ingot.Error, match=r"compiled for blocks of \(128, 1, 1\) threads, not \(256, 1, 1\)"):
        tritons_op(tritons_ptx(90), threads=256)(torch.ones(3))


@torch.no_grad()
def test_on_the_cpu_the_backend_leaves_only_the_kernel_to_torch():
    x = torch.randn(3, 24)
    with pytest.warns(ingot.FallbackWarning) as caught:
        torch.testing.assert_close(torch.compile(Block(portable_gelu), backend="ingot")(x), Block(torchs_gelu)(x))
    (message,) = (str(warning.message) for warning in caught if warning.category is ingot.FallbackWarning)
    assert message.startswith("Ingot leaves portable_gelu (")
    assert message.endswith("its kernel is for a GPU")


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prepared")
    outputs = ("--onnx-out", "model.onnx", "--npz-out", "inputs.npz")
    harness.ingot("prepare", kernel_ops.__file__, *outputs, "--dynamic-dim", "x:0=1..300", cwd=folder)
    return folder


def test_a_package_with_a_kernel_is_made_without_a_gpu(prepared):
    assert [node["code"] for node in kernel_nodes(prepared / "model.onnx")] == [GELU]
    harness.ingot(*COMPILE, "-a", "sm80", "-o", "sm80.tgz", "--dump", "dump", cwd=prepared)
    assert any("plugin tests::portable_gelu gelu" in path.read_text() for path in prepared.glob("dump/*plan*"))


@pytest.mark.gpu
@torch.no_grad()
def test_a_package_runs_the_kernel_at_several_sizes_with_no_python(prepared):
    harness.ingot(*COMPILE, "-a", "native", "-o", "native.tgz", cwd=prepared)
    root = harness.unpack(prepared / "native.tgz", prepared / "unpacked")
    for batch in (1, 7, 300):
        x = torch.randn(batch, 24)
        np.savez(prepared / "x.npz", x=x.numpy())
        harness.run_package(root, prepared / "x.npz", prepared / "y.npz")
        torch.testing.assert_close(torch.tensor(harness.load(prepared / "y.npz")["output_0"]), Block(torchs_gelu)(x))


@pytest.mark.gpu
@torch.no_grad()
def test_a_model_on_the_gpu_builds_with_the_derived_launch_as_its_reference(tmp_path):
    for name in ("kernel_ops.py", "gelu.ptx"):
        shutil.copy(Path(__file__).with_name(name), tmp_path)
    (tmp_path / "model.py").write_text(
        "import torch, kernel_ops\n"
        "def Model(): return kernel_ops.Block(kernel_ops.gelu).cuda()\n"
        "def get_fwd_args(): return (torch.randn(3, 24, device='cuda'),)\n"
    )
    harness.ingot("build", "model.py", "-o", "model.tgz", cwd=tmp_path)
    x = torch.randn(3, 24)
    y = ingot.Model.load(tmp_path / "model.tgz")({"x": x})["output_0"]
    torch.testing.assert_close(torch.from_dlpack(y), Block(torchs_gelu)(x))


@pytest.mark.gpu
@torch.no_grad()
def test_the_backend_puts_the_kernel_into_its_engine():
    compiled, reference = torch.compile(Block(kernel_ops.gelu).cuda(), backend="ingot"), Block(torchs_gelu).cuda()
    with warnings.catch_warnings():
        warnings.simplefilter("error", ingot.FallbackWarning)
        for batch in (3, 9, 12):
            x = torch.randn(batch, 24, device="cuda")
            torch.testing.assert_close(compiled(x), reference(x))


@pytest.mark.gpu
def test_an_engine_varies_a_kernels_grid_shared_memory_and_scalars():
    def model(op):
        return Calling(lambda x: op(x.T * 2, x[0], -0.5))

    example = torch.randn(6, 4, device="cuda")
    compiled = ingot.compile(model(kernel_ops.pairs), example, dynamic=["x:0=2..500", "x:1=1..9"])
    for shape in ((2, 1), (33, 9), (500, 4)):
        x = torch.randn(shape, device="cuda")
        torch.testing.assert_close(compiled(x), model(torchs_pairs)(x))


@pytest.mark.gpu
def test_tritons_ptx_runs_eagerly_and_in_an_engine():
    major, minor = torch.cuda.get_device_capability()
    op = tritons_op(tritons_ptx(10 * major + minor), threads=128)
    compiled = ingot.compile(Calling(op), torch.randn(300, device="cuda"), dynamic="x:0=1..1000")
    for size in (1, 256, 1000):
        x = torch.randn(size, device="cuda")
        torch.testing.assert_close([op(x), compiled(x)], [1.5 * x] * 2)


@pytest.mark.gpu
def test_the_example_is_right_in_all_three_modes(tmp_path):
    output = harness.run(sys.executable, harness.ROOT / "examples/python/custom_kernel.py", cwd=tmp_path).stdout
    errors = [float(line.rpartition(" ")[2]) for line in output.splitlines()]
    assert len(errors) == 3
    assert max(errors) < 1e-5
