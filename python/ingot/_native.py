"""Stands aside for the extension module of src/python, which is installed with the `ingot` program.

`make` writes the extension's types to _native.pyi.
"""

import importlib.util
import sys
from types import ModuleType

from ingot import __version__, _installation
from ingot._errors import Error


def _load() -> ModuleType:
    path = _installation.library("_native.abi3.so")
    spec = importlib.util.spec_from_file_location(__name__, path)
    assert spec is not None and spec.loader is not None
    try:
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except ImportError as error:
        raise Error(f"can't load Ingot's library: {error}") from error
    if module.version() != __version__:
        raise Error(f"{path} is of Ingot {module.version()}, but the Python package is of {__version__}")
    return module


sys.modules[__name__] = _load()
