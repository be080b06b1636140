import numpy as np
import pytest

from cli.chains import Chain, plain_weights, with_outlier
from cli.harness import build_info, ingot, refusal, verdict


def widened(chain: Chain) -> dict[str, str]:
    return {module["name"]: module["precision"] for module in build_info(chain.package)["widened"]}


def with_cancellation(weights: list[np.ndarray], layer: int) -> list[np.ndarray]:
    """Adds large terms to the layer's sums that cancel, unless its weights are rounded."""
    weights[layer - 1][:, 1] = weights[layer - 1][:, 2] = weights[layer - 1][:, 0]
    large = 50000 * weights[layer][5:7]
    weights[layer][:3] += [large[0], large[1], -large.sum(0)]
    return weights


def test_the_budget_widens_the_bad_layers_and_no_others(tmp_path, arch):
    chain = Chain(tmp_path, with_outlier(with_outlier(plain_weights(5), 1), 4))
    chain.compile("-p", "int8", "--dataset", chain.dataset, "--no-tune", "--max-error=9", arch=arch)
    assert chain.error() > 0.08

    result = chain.compile("-p", "int8", "--dataset", chain.dataset, "--max-error=0.04", arch=arch)
    assert widened(chain) == {"blocks.1.fc": "fp16", "blocks.4.fc": "fp16"}
    assert "blocks.4.fc to fp16, for --max-error" in result.stdout
    assert "60.0% in int8" in result.stdout
    assert chain.error() <= 0.04

    (package,) = verdict("verify", chain.package, "--dataset", chain.dataset, "--onnx", chain.onnx)["packages"]
    (spread,) = package["dataset"]["outputs"]
    assert spread["error_limit"] == 0.04
    assert spread["relative_error"]["max"] == pytest.approx(build_info(chain.package)["measured_error"], rel=1e-3)


def test_a_budget_that_is_met_widens_nothing(tmp_path):
    chain = Chain(tmp_path, plain_weights(5))
    result = chain.compile("-p", "int8", "--dataset", chain.dataset, "--max-error=0.1")
    assert widened(chain) == {}
    assert "within --max-error 0.1" in result.stdout


def test_one_layer_goes_to_32_bits_while_the_others_stay_in_8(tmp_path):
    chain = Chain(tmp_path, with_cancellation(plain_weights(5), 2))
    chain.compile("-p", "int8", "--dataset", chain.dataset, "--max-error=0.04")
    assert widened(chain) == {"blocks.2.fc": "fp32"}
    assert chain.error() <= 0.04


def test_build_meets_the_limit_that_it_verifies(tmp_path, arch):
    chain = Chain(tmp_path, with_cancellation(plain_weights(5), 2))
    words = ["build", chain.onnx, "--npz", chain.npz, "-a", arch, "-p", "fp16", "-o", chain.package]
    assert "FAIL" in ingot(*words, status=1).stdout
    assert "PASS" in ingot(*words, "--max-error=0.003").stdout
    assert widened(chain) == {"blocks.2.fc": "fp32"}


def test_the_budget_holds_for_the_worst_sample(tmp_path):
    """A quiet sample gets few of int8's steps."""
    chain = Chain(tmp_path, plain_weights(2))
    chain.samples[2] /= 30
    np.save(chain.dataset, chain.samples)
    chain.compile("-p", "int8", "--dataset", chain.dataset, "--max-error=0.04")
    assert widened(chain) == {"blocks.0.fc": "fp16", "blocks.1.fc": "fp16"}


def test_the_cpu_measures_for_an_absent_gpu(tmp_path):
    chain = Chain(tmp_path, with_outlier(plain_weights(5), 1))
    notes = chain.compile("-p", "int8", "--dataset", chain.dataset, "--max-error=0.04", arch="sm80").stderr
    assert "measured on this machine's CPU" in notes
    assert widened(chain) == {"blocks.1.fc": "fp16"}


def test_a_budget_that_a_pin_rules_out_is_an_error(tmp_path):
    chain = Chain(tmp_path, plain_weights(2))
    error = refusal(*chain.words("compile", "-a", "cpu", "-p", "bf16", "--keep-precision=*.1=bf16", "--max-error=1e-4"))
    assert "can't be met: with every layer in fp32 but those that --keep-precision names" in error
    assert not chain.package.exists()
