import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ingot._types import Array


def write(path: Path, arrays: Iterable[tuple[str, Array]]) -> None:
    """np.savez takes names as keyword arguments, and so can't save an input called "file"."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
