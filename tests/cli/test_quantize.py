"""int8 and fp8 packages: where their ranges come from, pins, and what they report."""

import numpy as np
import pytest

from cli.chains import ROWS, WIDTH, Chain, make_node, plain_weights, read_ranges, save_model, with_outlier, write_ranges
from cli.harness import build_info, ingot, refusal, verdict

LAYER_FLOPS = 2 * ROWS * WIDTH * WIDTH


@pytest.fixture
def chain(tmp_path) -> Chain:
    return Chain(tmp_path, plain_weights(4))


@pytest.mark.parametrize(("precision", "least", "most"), [("int8", 5e-3, 0.04), ("fp8", 0.02, 0.1)])
def test_a_dataset_and_a_cache_of_it_give_the_same_package(chain, arch, precision, least, most):
    result = chain.compile("-p", precision, "--dataset", chain.dataset, "--no-tune", arch=arch)
    assert f"100.0% in {precision}" in result.stdout
    assert build_info(chain.package)["flops"] == {precision: 4 * LAYER_FLOPS}
    assert f"100.0% in {precision}" in ingot("inspect", chain.package).stdout
    error = chain.error()
    assert least < error < most

    cache = chain.calibrate("-p", precision, arch=arch)
    result = chain.compile("-p", precision, "--calibration-cache", cache, "--no-tune", arch=arch)
    assert "covers 8 of the model's 8 tensors" in result.stderr
    assert chain.error() == pytest.approx(error, rel=0.02)


def test_build_takes_its_sample_from_the_dataset_and_passes_the_default_limit(chain):
    words = ["build", chain.onnx, "-a", "cpu", "-p", "int8", "--dataset", chain.dataset, "-o", chain.package]
    (package,) = verdict(*words)["packages"]
    assert package["passed"]
    assert package["outputs"][0]["scores"]["relative_error"] == pytest.approx(chain.error(), rel=1e-3)


def test_ranges_that_are_far_too_short_fail_verify(chain):
    cache = chain.calibrate()
    write_ranges(cache, {name: value / 20 for name, value in read_ranges(cache).items()})
    chain.compile("-p", "int8", "--calibration-cache", cache, "--max-error=9")
    result = ingot(
        "verify", chain.package, "--dataset", chain.dataset, "--onnx", chain.onnx, "--max-error=0.1", status=1
    )
    assert "past --max-error 0.1" in result.stderr


def test_a_layer_without_a_range_stays_in_fp16_with_a_note(chain):
    cache = chain.calibrate()
    ranges = read_ranges(cache) | {"relu1": 0, "fc1": np.inf, "(Unnamed Layer* 3) [Constant]_output": 1, "stray": 1}
    result = chain.compile("-p", "int8", "--calibration-cache", write_ranges(cache, ranges))
    assert "covers 6 of the model's 8 tensors, and has others that the model lacks: stray\n" in result.stderr
    assert "1 layer(s) stay in fp16, since it has no usable range for their data: blocks.2.fc" in result.stderr
    assert "75.0% in int8, 25.0% in fp16" in result.stdout


@pytest.mark.parametrize(
    ("names", "reason"),
    [
        (["x", "conv1", "conv2"], "made for another model: this one has only 1 of its 3 tensors, and not conv1, conv2"),
        (["x", "fc3"], "made for another model: it has ranges for only 1 of this one's 4 layers"),
        ([], "has a header, but no tensors"),
    ],
)
def test_a_cache_of_another_model_is_refused(chain, names, reason):
    cache = write_ranges(chain.folder / "other.cache", dict.fromkeys(names, 1.0))
    assert reason in refusal(*chain.words("compile", "-a", "cpu", "-p", "int8", "--calibration-cache", cache))
    assert not chain.package.exists()


def test_a_cache_may_leave_out_a_layer_of_its_own_model(chain):
    cache = chain.calibrate()
    write_ranges(cache, {name: value for name, value in read_ranges(cache).items() if name != "relu2"})
    assert "75.0% in int8" in chain.compile("-p", "int8", "--calibration-cache", cache).stdout


@pytest.mark.parametrize("glob", ["blocks.2.fc", "blocks.2", "*.2.f?", "/fc2"])
def test_keep_precision_pins_a_module(tmp_path, glob):
    chain = Chain(tmp_path, with_outlier(plain_weights(4), 2))
    chain.compile("-p", "int8", "--dataset", chain.dataset, "--keep-precision", f"{glob}=fp16")
    assert build_info(chain.package)["flops"] == {"int8": 3 * LAYER_FLOPS, "fp16": LAYER_FLOPS}
    assert chain.error() < 0.04


def test_the_last_pin_counts(chain, arch):
    chain.compile("-p", "fp16", "--keep-precision=blocks.1=fp16", "--keep-precision=*=fp32", arch=arch)
    assert chain.error() < 1e-5
    result = chain.compile("-p", "fp16", "--keep-precision=*=fp32", "--keep-precision=blocks.1=fp16", arch=arch)
    assert "25.0% in fp16, 75.0% in fp32" in result.stdout
    assert 1e-4 < chain.error() < 1e-3


def test_an_absent_gpu_is_calibrated_on_the_cpu(chain):
    assert "100.0% in int8" in chain.compile("-p", "int8", "--dataset", chain.dataset, arch="sm80").stdout


def test_io_formats_keep_the_names_of_the_tensors(chain):
    options = ["-p", "int8", "--dataset", chain.dataset, "--io-format=x=fp16", "--io-format=fc3=fp16"]
    assert "100.0% in int8" in chain.compile(*options).stdout
    assert chain.error() < 0.04


@pytest.mark.parametrize(
    ("options", "status", "reason"),
    [
        ("-p int8", 1, "-p int8 needs the ranges of the model's tensors"),
        ("-p int8 --calibration-cache inputs.npz", 1, "inputs.npz is not a calibration cache"),
        ("-p int8 --calibration-cache missing", 1, "missing"),
        ("-p fp16 --calibration-cache a", 1, "--calibration-cache is for -p int8 or fp8, not fp16"),
        ("-p fp32 --dataset samples.npy", 1, "no use for --dataset without --max-error"),
        ("--refresh-manifest", 1, "--refresh-manifest needs --dataset"),
        ("--keep-precision head=fp32", 1, "'head' matches no torch module and no ONNX node (there is: blocks.0.fc"),
        ("--keep-precision blocks=int8", 1, "needs -p int8"),
        ("--keep-precision blocks", 2, "--keep-precision must be GLOB=PRECISION"),
        ("--keep-precision blocks=fp64", 2, "fp64"),
    ],
)
def test_options_that_make_no_sense_are_refused(chain, options, status, reason):
    assert reason in refusal(*chain.words("compile", "-a", "cpu", *options.split()), status=status, cwd=chain.folder)


@pytest.mark.parametrize("command", ["compile --onnx chain.onnx --npz inputs.npz -o", "build chain.onnx --npz-out"])
@pytest.mark.parametrize("victim", ["samples.npy", "chain.cache"])
def test_no_output_replaces_the_dataset_or_the_cache(chain, command, victim):
    options = ["-a", "cpu", "-p", "int8", "--dataset", chain.dataset, "--calibration-cache", chain.calibrate()]
    before = (chain.folder / victim).read_bytes()
    assert f"can't write {victim}" in refusal(*command.split(), victim, *options, cwd=chain.folder)
    assert (chain.folder / victim).read_bytes() == before


def test_a_glob_that_matches_nothing_is_shown_the_modules_first(tmp_path):
    nodes = [make_node("Neg", ["x"], "a"), make_node("Relu", ["a"], "y", "act")]
    save_model(tmp_path / "m.onnx", nodes, {"x": [4]}, {})
    np.savez(tmp_path / "i.npz", x=np.ones(4, np.float32))
    words = ["compile", "--onnx=m.onnx", "--npz=i.npz", "-a", "cpu", "--keep-precision=head=fp32"]
    assert "(there is: act, /a)" in refusal(*words, cwd=tmp_path)


def test_a_large_channel_leaves_the_others_their_steps(tmp_path, arch):
    chain = Chain(tmp_path, with_outlier(plain_weights(2), 1, factor=60))
    chain.compile("-p", "int8", "--dataset", chain.dataset, "--no-tune", arch=arch)
    error = chain.error()
    assert error < 0.04

    cache = chain.calibrate(arch=arch)
    ranges = read_ranges(cache)
    peaks = chain.tensors(chain.samples)["relu0"].max((0, 1))
    assert ranges["relu0 (channel 0)"] == pytest.approx(peaks[0], rel=1e-4)
    assert ranges["relu0 (other channels)"] == pytest.approx(np.sort(peaks)[-WIDTH // 4 - 1], rel=1e-4)
    assert "x (other channels)" not in ranges
    words = ["-p", "int8", "--calibration-cache", cache, "--no-tune"]
    assert "covers 4 of the model's 4 tensors\n" in chain.compile(*words, arch=arch).stderr
    assert chain.error() == pytest.approx(error, rel=0.02)

    write_ranges(cache, {name: value for name, value in ranges.items() if "channel" not in name})
    chain.compile(*words, "--max-error=1", arch=arch)
    assert chain.error() > 0.08


@pytest.mark.parametrize(
    ("entry", "value", "reason"),
    [
        ("x (channel 256)", 9, "that tensor's channels are 0 to 255"),
        ("x (channel 1a)", 9, "the channel in 'x (channel 1a)' is not a number"),
        ("x (channel 3)", 0, "the range of channel 3 of 'x' is 0"),
    ],
)
def test_a_bad_range_for_a_channel_is_refused(tmp_path, entry, value, reason):
    chain = Chain(tmp_path, plain_weights(1))
    cache = write_ranges(tmp_path / "bad.cache", {"x": 9, "x (other channels)": 1, entry: value})
    assert reason in refusal(*chain.words("compile", "-a", "cpu", "-p", "int8", "--calibration-cache", cache))
