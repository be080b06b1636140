"""Writes files that appear whole or not at all."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yields where to write `path`. It, and any file beside or below it, moves into place when the block succeeds."""
    with tempfile.TemporaryDirectory(prefix=".ingot-", dir=path.parent) as folder:
        yield Path(folder, path.name)
        written = (file.relative_to(folder) for file in Path(folder).rglob("*") if file.is_file())
        for name in sorted(written, key=lambda name: str(name) == path.name):
            (path.parent / name).parent.mkdir(exist_ok=True)
            Path(folder, name).replace(path.parent / name)
