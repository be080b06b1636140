"""The two networks of examples/lidar, each from one engine, against spconv and against dense convolutions."""

import copy
import functools
import runpy

import pytest
import torch

from cli.harness import ROOT, verdict
from sparse_conv import references
from sparse_conv.harness import prepare

EXAMPLES = ROOT / "examples/lidar"
sweep = functools.cache(runpy.run_path(str(EXAMPLES / "sweeps.py"))["sweep"])


@pytest.fixture(scope="module", params=["backbone", "unet"])
def network(request, tmp_path_factory):
    source = EXAMPLES / f"{request.param}.py"
    prepared = prepare(source, tmp_path_factory.mktemp(request.param), "--dynamic-dim", "coors:0=0..200000")
    assert "spconv" not in prepared.stderr
    return prepared, prepared.module()


@pytest.fixture(params=[("cpu", "fp32", 1e-4), pytest.param(("native", "fp16", 5e-3), marks=pytest.mark.gpu)], ids=str)
def setting(request):
    return request.param


def test_one_engine_matches_spconv_at_any_number_of_sites(network, setting, record_property):
    (prepared, module), (arch, precision, limit) = network, setting
    engine = prepared.engine(arch, precision)
    for sites in (200_000, 1, 20_000):
        inputs = sweep(sites, 7)
        with references.spconv_on_the_cpu(module):
            expected = module(*inputs)
        error = references.relative_error(*engine(*inputs), expected)
        record_property(f"error at {sites}", error)
        assert expected.any()
        assert error < limit

    (empty,) = engine(*sweep(0))
    assert empty.shape == ((0, 20) if expected.dim() == 2 else expected.shape)
    assert not empty.any()
    assert verdict(
        "verify", prepared.folder / "net.reference.npz", prepared.package(arch, precision), "--max-error", limit
    )


def test_it_matches_masked_dense_convolutions(network, setting, gpu_present, record_property):
    (prepared, module), (arch, precision, limit) = network, setting
    engine = prepared.engine(arch, precision)
    # Dense convolutions over the whole grid would take a CPU many minutes.
    frames = [sweep(20_000, 7), sweep(200_000, 7)] if gpu_present else [sweep(8_000, 7, 160)]
    device = "cuda" if gpu_present else "cpu"
    for inputs in frames:
        with references.masked_dense():
            expected = copy.deepcopy(module).to(device)(*(tensor.to(device) for tensor in inputs)).cpu()
        error = references.relative_error(*engine(*inputs), expected)
        record_property(f"error at {len(inputs[0])}", error)
        assert error < limit
    if gpu_present:
        torch.cuda.empty_cache()


def test_a_frame_gives_the_same_bits_every_time(network, setting):
    engine = network[0].engine(*setting[:2])
    first = engine(*sweep(20_000, 7))[0]
    engine(*sweep(1, 7))
    assert engine(*sweep(20_000, 7))[0].tobytes() == first.tobytes()
