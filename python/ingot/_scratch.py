"""Temporary folders that a forked child leaves alone."""

import os
import shutil
import tempfile
import weakref
from pathlib import Path


def _remove(path: Path, maker: int) -> None:
    if os.getpid() == maker:
        shutil.rmtree(path, ignore_errors=True)


class ScratchFolder:
    """It lasts until `remove` or for as long as this does, in the process that made it."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="ingot-"))
        self.remove = weakref.finalize(self, _remove, self.path, os.getpid())
