"""Writes an export's files."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import numpy.typing as npt
import torch

from ingot import _npz, _staging
from ingot._prepare.errors import PrepareError


@contextlib.contextmanager
def staged(path: Path) -> Iterator[Path]:
    """As `_staging.staged`, but it makes the folder, and reports a failure as an error for the user."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _staging.staged(path) as temporary:
            yield temporary
    except OSError as error:
        raise PrepareError(f"can't write {path}: {error.strerror or error}") from error


def _to_numpy(name: str, tensor: torch.Tensor) -> npt.NDArray[np.generic]:
    if tensor.is_meta:
        raise PrepareError(f"'{name}' is on the meta device, so it has no values")
    if tensor.layout != torch.strided:
        raise PrepareError(f"'{name}' is {tensor.layout}; inputs and outputs must be dense, as to_dense() makes them")
    tensor = tensor.detach().cpu().resolve_neg().contiguous()
    if tensor.dtype == torch.bfloat16:
        # NumPy has no such type; two opaque bytes is how it saves the bfloat16 of ml_dtypes.
        return tensor.view(torch.int16).numpy().view("V2")
    if tensor.is_complex():
        raise PrepareError(f"'{name}' is {tensor.dtype}; use torch.view_as_real for complex inputs and outputs")
    try:
        return tensor.numpy()
    except TypeError as error:
        raise PrepareError(f"'{name}' is {tensor.dtype}, which can't be an input or an output") from error


def check_storable(tensors: Mapping[str, torch.Tensor]) -> None:
    for name, tensor in tensors.items():
        _to_numpy(name, tensor)


def write_npz(path: Path, tensors: Mapping[str, torch.Tensor]) -> None:
    with staged(path) as temporary:
        _npz.write(temporary, ((name, _to_numpy(name, tensor)) for name, tensor in tensors.items()))
