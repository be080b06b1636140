"""A full disk is an error that says so, and leaves what was there before."""

import os
import re
from pathlib import Path

import pytest

from cli.chains import Chain, plain_weights
from cli.harness import INGOT, ROOT, ingot, run
from cli.small_disk import small_disk

FULL = "No space left on device"


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path / "disk", "64k") as path:
        yield path


def fill(disk: Path) -> None:
    with pytest.raises(OSError, match=FULL):
        (disk / "ballast").write_bytes(bytes(1 << 20))


def contents(folder: Path) -> dict:
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def writers(prepared, package, unpacked, tmp_path) -> dict[str, list]:
    """Commands that lack only the path to write."""
    model = ["--onnx", prepared.onnx, "-a", "cpu"]
    chain = Chain(tmp_path / "chain", plain_weights(1))
    return {
        "compile": [INGOT, "compile", *model, "--npz", prepared.inputs, "-o"],
        "calibrate": [INGOT, "calibrate", "--onnx", chain.onnx, "--dataset", chain.dataset, "-a", "cpu", "-o"],
        "build-plugin": [INGOT, "build-plugin", "-s", ROOT / "examples/plugin/snake.cc", "-a", "cpu", "-o"],
        "report": [INGOT, "report", package, "-o"],
        "cache": ["env", f"INGOT_CACHE_DIR={tmp_path / 'cache'}", INGOT, "cache", "export"],
        "demo": [unpacked / "bin/ingot_inference_demo", "--input", prepared.inputs, "--output"],
    }


@pytest.mark.parametrize("name", ["compile", "calibrate", "build-plugin", "report", "cache", "demo"])
def test_the_old_output_stays(writers, disk, name):
    (disk / "output").write_text("old")
    fill(disk)
    before = contents(disk)
    assert f"can't write {disk / 'output'}: {FULL}" in run(*writers[name], disk / "output", status=1).stderr
    assert contents(disk) == before


def test_no_member_of_a_package_appears_unless_all_fit(package, disk):
    error = ingot("transfer", "extract", package, "-o", disk, status=1).stderr
    assert re.search(rf"can't write {disk}/ingot-.*: {FULL}", error)
    assert contents(disk) == {}


def test_a_new_export_is_not_left_beside_an_old_reference(prepared, disk, tmp_path):
    for name in ("m.onnx", "x.npz"):
        (tmp_path / name).write_text("old")
    fill(disk)
    words = ["--onnx-out=m.onnx", "--npz-out=x.npz", "--reference-out", disk / "r.npz"]
    error = ingot("prepare", prepared.source, *words, status=1, cwd=tmp_path).stderr
    assert f"can't write {disk / 'r.npz'}: {FULL}" in error
    assert contents(tmp_path) == {Path("disk"): False, Path("m.onnx"): b"old", Path("x.npz"): b"old"}
    assert list(disk.iterdir()) == [disk / "ballast"]


def test_a_profile_gains_whole_rows_or_none(prepared, unpacked, disk):
    demo = [unpacked / "bin/ingot_inference_demo", "--input", prepared.inputs, "--profile-layers", "--iterations", 1]
    run(*demo, "--profile-output", disk / "profile.csv")
    rows = (disk / "profile.csv").read_bytes()
    (disk / "profile.csv").write_bytes(rows.ljust(os.statvfs(disk).f_bsize - 10, b"\n"))
    fill(disk)
    before = contents(disk)
    for name in ("profile.csv", "new.csv"):
        assert FULL in run(*demo, "--profile-output", disk / name, status=1).stderr
    assert contents(disk) == before


def test_full_scratch_space_fails_the_compile(prepared, disk, tmp_path):
    environment = os.environ | {"TMPDIR": str(disk)}
    error = prepared.compile("-a", "cpu", "-o", tmp_path / "m.tgz", env=environment, status=1).stderr
    assert re.search(rf"can't write {disk}/.*: {FULL}", error)
    assert [*disk.iterdir(), *tmp_path.iterdir()] == [tmp_path / "disk"]


def test_scratch_space_that_fills_in_the_middle_of_a_file_is_called_full(prepared, tmp_path):
    with small_disk(tmp_path / "scratch", "400k") as scratch:
        environment = os.environ | {"TMPDIR": str(scratch)}
        assert FULL in prepared.compile("-a", "cpu", "-o", tmp_path / "m.tgz", env=environment, status=1).stderr


def test_a_full_cache_is_only_a_note(prepared, disk, tmp_path):
    fill(disk)
    environment = os.environ | {"INGOT_CACHE_DIR": str(disk)}
    notes = prepared.compile("-a", "cpu", "-o", tmp_path / "m.tgz", env=environment).stderr
    assert len(re.findall(f"nothing is being cached .*{FULL}", notes)) == 1
    ingot("verify", prepared.reference, tmp_path / "m.tgz")
    assert list(disk.glob("*/*")) == []
