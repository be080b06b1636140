"""Outputs appear whole or not at all through Ctrl-C and a kill."""

import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from cli.chains import make_node, noise, save_model
from cli.harness import INGOT, ingot, unpack, with_a_new_python

SIGNALS = pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])


@pytest.fixture(scope="module")
def heavy(tmp_path_factory) -> Path:
    """A folder with a model and its package, which take a while to write."""
    folder = tmp_path_factory.mktemp("heavy")
    save_model(folder / "m.onnx", [make_node("MatMul", ["x", "w"], "y")], {"x": [1, 2048]}, {"w": noise(2048, 4096)})
    np.savez(folder / "x.npz", x=noise(1, 2048))
    ingot("compile", "--onnx=m.onnx", "--npz=x.npz", "-a", "cpu", "-o", "m.tgz", cwd=folder)
    return folder


def is_amid_a_write(process: subprocess.Popen, folder: Path) -> bool:
    """Whether it has a file open in the folder, of which it has written some, but at most half of `heavy`'s weights."""
    with contextlib.suppress(OSError):
        files = Path(f"/proc/{process.pid}/fd").iterdir()
        return any(
            file.readlink().is_relative_to(folder) and 1 << 20 < file.stat().st_size < 16 << 20 for file in files
        )
    return False


def interrupt_while_writing(words: list, number: int, folder: Path, scratch: Path) -> None:
    """The process runs in short steps, so that the moment isn't missed however the two are scheduled."""
    command = ["env", "--default-signal", f"TMPDIR={scratch}", "nice", "-n19", INGOT, *words]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while not is_amid_a_write(process, folder):
            assert process.poll() is None, "it was never seen writing"
            process.send_signal(signal.SIGCONT)
            time.sleep(0.001)
            process.send_signal(signal.SIGSTOP)
        process.send_signal(number)
        process.send_signal(signal.SIGCONT)
        assert process.wait(timeout=60) == -number


@pytest.fixture
def out(tmp_path) -> Path:
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


@pytest.fixture
def scratch(tmp_path) -> Path:
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


@SIGNALS
def test_a_package_that_is_cut_short_leaves_the_old_one(heavy, out, scratch, number):
    (out / "m.tgz").write_text("old")
    words = ["compile", "--onnx", heavy / "m.onnx", "--npz", heavy / "x.npz", "-a", "cpu", "-o", out / "m.tgz"]
    interrupt_while_writing(words, number, out, scratch)
    assert (out / "m.tgz").read_bytes() == b"old"
    if number != signal.SIGKILL:
        assert [*out.iterdir(), *scratch.iterdir()] == [out / "m.tgz"]


@SIGNALS
def test_unpacking_that_is_cut_short_shows_no_member(heavy, out, scratch, tmp_path, number):
    words = ["transfer", "extract", heavy / "m.tgz", "-o", out]
    interrupt_while_writing(words, number, out, scratch)
    assert list(out.glob("[!.]*" if number == signal.SIGKILL else "*")) == []
    ingot(*words)
    engine = unpack(heavy / "m.tgz", tmp_path / "by tar") / "lib/model.engine"
    assert (out / engine.relative_to(tmp_path / "by tar")).read_bytes() == engine.read_bytes()


def test_an_export_ends_with_its_command_and_changes_no_file(out, scratch, tmp_path):
    (tmp_path / "model.py").write_text("import time\nprint('started', flush=True)\ntime.sleep(600)")
    (out / "m.onnx").write_text("old")
    command = [INGOT, "prepare", tmp_path / "model.py", "--onnx-out", out / "m.onnx", "--npz-out", out / "x.npz"]
    with subprocess.Popen(command, env=with_a_new_python(TMPDIR=scratch), stderr=subprocess.PIPE) as process:
        assert b"started\n" in process.stderr
        process.kill()
        process.communicate(timeout=60)  # Python holds the pipe for as long as it lives.
    assert {path.name: path.read_text() for path in out.glob("[!.]*")} == {"m.onnx": "old"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_build_leaves_nothing(tmp_path, scratch, number):
    (tmp_path / "model.py").write_text("pass")
    python = tmp_path / "slow python"
    python.write_text("#!/bin/sh\necho started\nexec sleep 600\n")
    python.chmod(0o755)
    with subprocess.Popen(
        ["env", "--default-signal", INGOT, "build", "model.py"],
        cwd=tmp_path,
        env={**os.environ, "TMPDIR": str(scratch), "INGOT_PYTHON": str(python)},
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        assert process.stdout.readline() == b"started\n"
        assert list(scratch.iterdir()) != []
        os.killpg(process.pid, number)
        assert process.wait(timeout=60) == -number
    assert list(scratch.iterdir()) == []
    assert {path.name for path in tmp_path.iterdir()} == {"scratch", "model.py", "slow python"}
