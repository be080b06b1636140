"""Tells `ingot doctor` whether this Python can export a model."""

import argparse
import importlib
import importlib.metadata
import sys
from pathlib import Path

from ingot._prepare.events import Events

_MODULES = ("torch", "onnx", "onnx_ir", "onnxscript")
_ADVICE = "ONNX files need none of it; for PyTorch models, install Ingot's extra [torch]"


def _too_old() -> list[str]:
    from packaging.requirements import Requirement  # onnxscript brings it.

    try:
        requirements = [Requirement(text) for text in importlib.metadata.requires("ingot") or []]
    except importlib.metadata.PackageNotFoundError:  # Ingot is only on PYTHONPATH.
        return []
    return [
        f"{each.name}{each.specifier}"
        for each in requirements
        if each.marker
        and each.marker.evaluate({"extra": "torch"})
        and not each.specifier.contains(importlib.metadata.version(each.name), prereleases=True)
    ]


def _examine() -> dict[str, str]:
    versions = []
    for name in _MODULES:
        try:
            versions.append(f"{name} {importlib.import_module(name).__version__}")
        except Exception as error:
            if isinstance(error, ModuleNotFoundError) and error.name == name:
                return {"missing": f"{sys.executable} lacks {name}. {_ADVICE}"}
            return {"broken": f"{sys.executable} can't import {name}: {error}"}
    if needed := _too_old():
        return {"broken": f"{sys.executable} has {', '.join(versions)}, but Ingot needs {', '.join(needed)}"}
    return {"found": ", ".join(versions)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=Path, required=True)
    Events(parser.parse_args().events).result(**_examine())
