"""Loads the user's file, which defines `Model` and `get_fwd_args()`."""

import importlib.machinery
import importlib.util
import random
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import torch
from torch import nn

from ingot._prepare.errors import PrepareError, blame


def _import(path: Path) -> ModuleType:
    # Under its own name the file is the module that its neighbours get by importing it; it must not displace a library.
    name = path.stem if path.stem.isidentifier() and path.stem not in sys.modules else "ingot_model_file"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.machinery.ModuleSpec(name, loader, origin=str(path))
    spec.has_location = True
    module = importlib.util.module_from_spec(spec)
    sys.modules[name] = module
    sys.path.insert(0, str(path.parent))
    sys.argv = [str(path)]
    with blame(f"importing {path}"):
        loader.exec_module(module)
    return module


def load(path: Path) -> tuple[nn.Module, list[tuple[object, ...]]]:
    """Returns the model in eval mode, and its arguments for each frame. Random numbers are the same every time."""
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002 - the user's code may draw from the global generator.
    torch.manual_seed(0)

    module = _import(path.absolute())
    for name, expected in (("Model", "an nn.Module class"), ("get_fwd_args", "a function that returns example inputs")):
        if not callable(getattr(module, name, None)):
            raise PrepareError(f"{path} must define '{name}', {expected}")
    if isinstance(module.Model, nn.Module):
        raise PrepareError(f"'Model' in {path} is an instance; it must be an nn.Module class that takes no arguments")

    with blame("Model()"):
        model = module.Model()
    if not isinstance(model, nn.Module):
        raise PrepareError(f"Model() in {path} gave {type(model).__name__}, not an nn.Module")
    if not hasattr(model, "_modules"):
        raise PrepareError(f"Model.__init__ in {path} must call super().__init__()")
    with blame("Model().eval()"):
        model.eval()

    with blame("get_fwd_args()"):
        arguments = module.get_fwd_args()
    if not isinstance(arguments, tuple | list):
        raise PrepareError(
            f"get_fwd_args() in {path} must return a tuple, as in 'return (x,)', but gave {type(arguments).__name__}"
        )
    are_frames = isinstance(arguments, list) and arguments and all(isinstance(item, tuple | list) for item in arguments)
    return model, [tuple(frame) for frame in (arguments if are_frames else [arguments])]
