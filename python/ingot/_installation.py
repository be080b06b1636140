"""Finds the `ingot` program, and what is installed with it."""

import os
import shutil
import sys
from pathlib import Path

from ingot._errors import Error

IN_WHEEL = Path(__file__).with_name("_prefix") / "bin/ingot"


def program() -> Path:
    """Looks for the program in $INGOT, then in this wheel, then beside this Python, and last in PATH."""
    own = (path for path in (IN_WHEEL, Path(sys.executable).with_name("ingot")) if path.exists())
    wanted = os.environ.get("INGOT") or str(next(own, "ingot"))
    found = shutil.which(wanted)
    if found is None:
        raise Error(f"can't find the program '{wanted}', whose library this needs; set INGOT to an installed ingot")
    path = Path(found).resolve()
    if (path.parent.parent / "lib/ingot").is_dir():
        return path
    # The command that a wheel installs only starts the program.
    return next(path.parent.parent.glob("lib/python3*/*-packages/ingot/_prefix/bin/ingot"), path)


def library(name: str) -> Path:
    return program().parent.parent / "lib/ingot" / name
