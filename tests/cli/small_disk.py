"""A file system that a test can fill."""

import contextlib
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest


def on_small_disk(folder: Path, size: str, *mount_options: str) -> list:
    """Words that run a command with a file system of that size on the folder, which only it sees."""
    folder.mkdir(exist_ok=True)
    options = ",".join([f"size={size}", *mount_options])
    words = ["unshare", "-rm", "sh", "-c", f'mount -t tmpfs -o {options} small "$0" && exec "$@"', folder]
    if subprocess.run([*words, "true"], capture_output=True).returncode != 0:
        pytest.skip("this user can't mount a small file system")
    return words


@contextlib.contextmanager
def small_disk(folder: Path, size: str) -> Iterator[Path]:
    """A path to such a file system for any process, through one that only waits."""
    command = [*on_small_disk(folder, size), "sh", "-c", "echo; read _"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"\n"
        yield Path(f"/proc/{holder.pid}/root{folder}")
