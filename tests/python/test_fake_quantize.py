import pytest
import torch
from torch import nn
from torch.ao import quantization

import ingot
from cli.harness import build_info

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Please use quant_min")


def trained(version):
    """Version 0 has FakeQuantize, and version 1 its fused form."""
    torch.manual_seed(0)
    model = nn.Sequential(quantization.QuantStub(), nn.Conv2d(3, 4, 3), nn.ReLU(), quantization.DeQuantStub())
    model.qconfig = quantization.get_default_qat_qconfig("x86", version)
    model = quantization.prepare_qat(model.train())
    model(torch.randn(8, 3, 6, 6))
    return model.eval()


@pytest.mark.parametrize("version", [0, 1])
@pytest.mark.parametrize("rounds", [True, False])
@torch.no_grad()
def test_a_trained_network_rounds_as_it_does_in_torch(version, rounds):
    model = trained(version).apply(quantization.disable_observer)
    model.apply(quantization.enable_fake_quant if rounds else quantization.disable_fake_quant)
    x = torch.randn(8, 3, 6, 6) * 2
    compiled = ingot.compile(model, torch.randn(4, 3, 6, 6), dynamic="0:0=1..8")
    assert not list(compiled.state)
    got = compiled(x)
    torch.testing.assert_close(got, model(x))
    assert (len(got.unique()) <= 128) == rounds


@torch.no_grad()
def test_its_scales_serve_for_int8_with_no_dataset(tmp_path):
    model = nn.Sequential(quantization.QuantStub(), nn.Conv2d(32, 32, 3, padding=1), quantization.DeQuantStub())
    model.qconfig = quantization.get_default_qat_qconfig("x86")
    model, x = quantization.prepare_qat(model.train()), torch.randn(2, 32, 8, 8)
    model(x)
    package = ingot.compile(model.apply(quantization.disable_observer), x, "int8").save(tmp_path / "p.tgz")
    assert list(build_info(package)["flops"]) == ["int8"]


def test_an_observer_that_is_on_is_refused():
    with pytest.raises(ingot.Error, match="disable_observer"):
        ingot.compile(trained(1), torch.randn(4, 3, 6, 6))
