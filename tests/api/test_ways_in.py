"""Every way of compiling looks after precision as `ingot build` does, and reports an overflow on a later input."""

import gc
import re
import shlex
import sys
import tarfile

import numpy as np
import pytest
import torch
from torch import nn

import ingot
import ingot.backend
from cli import harness
from ingot._torch.engine import Engine

pytestmark = pytest.mark.filterwarnings("error::ingot.FallbackWarning")

SOURCE = """
import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.blocks = nn.ModuleList(nn.Sequential(nn.Linear(128, 128, bias=False), nn.ReLU()) for _ in range(3))
        self.blocks[1][0].weight.data *= 1e3
        self.blocks[2][0].weight.data *= 1e-1

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x


def get_fwd_args():
    return (torch.randn(32, 128, generator=torch.Generator().manual_seed(1)) * 1000,)
"""


@pytest.fixture
def case(device):
    """The model, an input on which its second block overflows fp16, and one on which it doesn't."""
    scope = {}
    exec(SOURCE, scope)
    torch.compiler.reset()
    (large,) = scope["get_fwd_args"]()
    with torch.no_grad():
        yield scope["Model"]().to(device).eval(), large.to(device), large.to(device) / 1000


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    (folder / "model.py").write_text(SOURCE)
    harness.ingot("prepare", "model.py", "--onnx-out=model.onnx", "--npz-out=x.npz", "--bench-iters=0", cwd=folder)
    return folder


def error_of(got, expected) -> float:
    return float((torch.as_tensor(got).cpu() - expected.cpu()).norm() / expected.norm())


def failure_of(call) -> str:
    with pytest.raises(ingot.Error) as caught:
        call()
        ingot.synchronize()
    return str(caught.value)


def pins_in(message: str) -> list[str]:
    return shlex.split(re.search(r"compile with (.*), or with", message)[1])[1::2]


def on(device: str) -> str:
    return "CPU" if device == "cpu" else "CUDA"


def test_an_overflowing_model_gives_the_same_right_answer_through_every_way_in(case, device, exported, tmp_path):
    model, x, _ = case
    arch = "cpu" if device == "cpu" else "native"
    harness.ingot("build", exported / "model.py", "-p", "fp16", "-a", arch, "--bench-iters=0", "-o", tmp_path / "m.tgz")
    built = torch.from_dlpack(ingot.Model.load(tmp_path / "m.tgz")({"x": x})["output_0"])
    results = [
        ingot.compile(model, x, "fp16")(x),
        ingot.backend.prepare(exported / "model.onnx", on(device), precision="fp16").run([x.cpu().numpy()])[0],
        torch.compile(model, backend="ingot", options={"precision": "fp16", "freeze": True})(x),
    ]
    assert 1e-5 < error_of(built, model(x)) < 2e-3
    assert [error_of(result, built) for result in results] == [0, 0, 0]
    assert 1e-5 < error_of(torch.compile(model, backend="ingot", options={"precision": "fp16"})(x), model(x)) < 2e-3


def test_a_module_names_the_pins_that_mend_a_later_overflow(case):
    model, large, small = case
    compiled = ingot.compile(model, small, "fp16")
    message = failure_of(lambda: compiled(large))
    assert "(torch module blocks.1.1) overflowed fp16" in message
    assert error_of(compiled(small), model(small)) < 2e-3
    for mend in ({"keep_precision": pins_in(message)}, {"dataset": [small, (large,)]}):
        assert error_of(ingot.compile(model, small, "fp16", **mend)(large), model(large)) < 2e-3
    ingot.synchronize()


class Boxes(nn.Module):
    """The areas are stored once as they are, and again as the data of a product."""

    def __init__(self) -> None:
        super().__init__()
        self.sizes, self.embed = nn.Linear(16, 2), nn.Linear(16, 8)

    def forward(self, x):
        sides = self.sizes(x).sigmoid() * x[:, :2].abs()
        return self.embed((sides[:, 0] * sides[:, 1])[:, None].expand(-1, 16))


class Residual(nn.Module):
    """A large value stays in the stream through every block."""

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Linear(16, 16)
        self.blocks = nn.ModuleList(nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 16)) for _ in range(12))

    def forward(self, x):
        x = self.first(x) * 300
        for block in self.blocks:
            x = x + block(x)
        return x


@pytest.mark.parametrize("kind", [Boxes, Residual])
@torch.no_grad()
def test_the_pins_reach_as_far_as_the_large_value_does(kind):
    torch.manual_seed(0)
    model, x = kind(), torch.randn(32, 16)
    pins = pins_in(failure_of(lambda: ingot.compile(model, x, "fp16")(x * 2000)))
    assert error_of(ingot.compile(model, x, "fp16", keep_precision=pins)(x * 2000), model(x * 2000)) < 5e-3


def test_torch_compile_names_the_pins_that_mend_a_later_overflow(case):
    model, large, small = case
    compiled = torch.compile(model, backend="ingot", options={"precision": "fp16"})
    compiled(small)
    message = failure_of(lambda: compiled(large))
    assert "(torch module blocks.1.1) overflowed fp16" in message
    compiled = torch.compile(model, backend="ingot", options={"precision": "fp16", "keep_precision": pins_in(message)})
    for x in (small, large):
        assert error_of(compiled(x), model(x)) < 2e-3
    ingot.synchronize()


def test_the_onnx_backend_names_the_pins_that_mend_a_later_overflow(case, device, exported):
    model, large, small = case

    def error(**options) -> float:
        prepared = ingot.backend.prepare(exported / "model.onnx", on(device), precision="fp16", **options)
        prepared.run([small.cpu().numpy()])
        return error_of(prepared.run([large.cpu().numpy()])[0], model(large))

    assert error(keep_precision=pins_in(failure_of(error))) < 2e-3
    assert error(dataset=[{"x": large.cpu().numpy()}]) < 2e-3


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_8_bits_are_calibrated_through_every_way_in(case, device, exported, precision, tmp_path):
    model, _, x = case
    samples = [torch.randn_like(x) for _ in range(4)]
    np.save(tmp_path / "samples.npy", torch.stack(samples).cpu().numpy())
    compiled = ingot.compile(model, x, precision, dataset=iter(samples))
    prepared = ingot.backend.prepare(
        exported / "model.onnx", on(device), precision=precision, dataset=tmp_path / "samples.npy"
    )
    function = torch.compile(
        model, backend="ingot", options={"precision": precision, "freeze": True, "calibration_calls": 4}
    )
    assert [error_of(function(sample), model(sample)) for sample in samples] == [0] * 4
    for result in (compiled(x), prepared.run([x.cpu().numpy()])[0], function(x)):
        assert 5e-3 < error_of(result, model(x)) < 0.1
    assert error_of(ingot.compile(model, x, precision, dataset=samples, max_error=4e-3)(x), model(x)) < 4e-3

    x[3, 5] = torch.nan
    if precision == "int8":
        assert "has a NaN" in failure_of(lambda: compiled(x))
    else:
        assert compiled(x)[3].isnan().all()


def test_save_writes_the_engine_that_was_run(case, tmp_path, monkeypatch):
    model, _, x = case
    compiled = ingot.compile(model, x, "int8", dataset=[x], keep_precision={"blocks.2": "fp32"})
    monkeypatch.setenv("CXX", "no-such-compiler")
    for name in ("first.tgz", "second.tgz"):
        with tarfile.open(compiled.save(tmp_path / name)) as archive:
            (engine,) = (member for member in archive if member.name.endswith("lib/model.engine"))
            assert archive.extractfile(engine).read() == compiled._engine._package.engine.read_bytes()
        assert torch.equal(torch.from_dlpack(ingot.Model.load(tmp_path / name)({"x": x})["output_0"]), compiled(x))
    assert set(harness.build_info(tmp_path / "first.tgz")["flops"]) == {"int8", "fp32"}


class Cancelling(nn.Module):
    """Its output is the small difference of two large numbers, one of which is rounded."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("identity", torch.eye(64))

    def forward(self, x):
        return (x + 1000) @ self.identity - 1000


def test_a_module_that_differs_from_torch_is_refused(device):
    model, x = Cancelling().to(device), torch.randn(8, 64, device=device)
    with pytest.raises(ingot.Error, match=r"'output_0' differs from torch's by .* past the limit of 0\.01 .*max_error"):
        ingot.compile(model, x, "fp16")
    assert error_of(ingot.compile(model, x, "fp16", max_error=1e-3)(x), model(x)) < 1e-3
    with pytest.warns(ingot.FallbackWarning, match="differs from torch's"):
        assert torch.equal(torch.compile(model, backend="ingot", options={"precision": "fp16"})(x), model(x))


def test_the_comparison_is_with_true_float32_whatever_torch_allows(device):
    model = nn.Sequential(nn.Conv2d(64, 64, 3), nn.Flatten(), nn.Linear(64 * 36, 64)).to(device)
    torch.set_float32_matmul_precision("medium")
    try:
        assert isinstance(ingot.compile(model, torch.randn(16, 64, 8, 8, device=device))._engine, Engine)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("gpu", [pytest.param(0, marks=pytest.mark.gpu)])
def test_an_asynchronous_call_stays_so_and_reports_at_the_next_wait_or_call(case, tmp_path, monkeypatch):
    module, large, small = case
    model = ingot.Model.load(ingot.compile(module, small, "fp16").save(tmp_path / "m.tgz"))
    model({"x": small})
    torch.cuda._sleep(1 << 30)
    model({"x": large})
    assert not torch.cuda.current_stream().query()
    torch.cuda.synchronize()
    with pytest.raises(ingot.Error, match=r"an earlier run failed: .*overflowed fp16"):
        model({"x": small})
    assert error_of(model({"x": small})["output_0"].numpy(), module(small)) < 2e-3

    assert "overflowed fp16" in failure_of(lambda: model({"x": large}))
    with pytest.raises(ingot.Error, match="overflowed fp16"):
        model({"x": large})["output_0"].numpy()
    ingot.synchronize()

    unheard = []
    monkeypatch.setattr(sys, "unraisablehook", unheard.append)
    model({"x": large})
    model = None
    gc.collect()
    assert ["overflowed fp16" in str(one.exc_value) for one in unheard] == [True]
