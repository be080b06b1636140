"""Calls the compiler in this process. src/bridge/bridge.cpp is the other side."""

import ctypes
import functools
import os
import threading
import weakref
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import numpy.typing as npt
import onnx

import ingot
from ingot import __version__, _installation

Array = npt.NDArray[np.generic]


class Error(ingot.Error):
    """Ingot refuses a model or its inputs, or a run failed. The text says why."""

    __module__ = "ingot.backend"


class _TensorView(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("dtype", ctypes.c_int64),
        ("rank", ctypes.c_int64),
        ("dims", ctypes.POINTER(ctypes.c_int64)),
        ("data", ctypes.c_void_p),
    )


_Receiver = ctypes.CFUNCTYPE(None, ctypes.POINTER(_TensorView))

_PARAMETERS = {
    "version": (),
    "count_gpus": (ctypes.POINTER(ctypes.c_int),),
    "open": (ctypes.c_char_p, ctypes.c_bool, ctypes.c_char_p, ctypes.c_bool, ctypes.POINTER(ctypes.c_void_p)),
    "run": (ctypes.c_void_p, ctypes.POINTER(_TensorView), ctypes.c_size_t, _Receiver),
}


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        path = _installation.library("libingot_bridge.so")
        library = ctypes.CDLL(str(path))
    except (OSError, ingot.Error) as error:
        raise Error(f"can't load Ingot's compiler: {error}") from error
    for name, parameters in _PARAMETERS.items():
        function = getattr(library, f"ingot_bridge_{name}")
        function.argtypes, function.restype = parameters, ctypes.c_char_p
    library.ingot_bridge_close.argtypes, library.ingot_bridge_close.restype = (ctypes.c_void_p,), None
    if (version := library.ingot_bridge_version().decode()) != __version__:
        raise Error(f"{path} is of Ingot {version}, but the Python package is of {__version__}")
    return library


def _check(error: bytes | None) -> None:
    if error is not None:
        raise Error(error.decode(errors="backslashreplace"))


def count_gpus() -> int:
    count = ctypes.c_int()
    _check(_library().ingot_bridge_count_gpus(count))
    return count.value


def element_type(name: str, array: Array) -> int:
    try:
        return onnx.helper.np_dtype_to_tensor_dtype(array.dtype.newbyteorder("="))
    except (KeyError, ValueError) as error:
        raise Error(f"input '{name}' is {array.dtype}, which is not a type of ONNX's") from error


def _view(name: str, array: Array) -> _TensorView:
    dims = (ctypes.c_int64 * array.ndim)(*array.shape)
    return _TensorView(name.encode(), element_type(name, array), array.ndim, dims, array.ctypes.data)


def _copy(view: _TensorView) -> Array:
    array: Array = np.empty(view.dims[: view.rank], onnx.helper.tensor_dtype_to_np_dtype(view.dtype))
    ctypes.memmove(array.ctypes.data, view.data, array.nbytes)
    return array


class JitModel:
    """An ONNX file that is compiled for the inputs that it is given. Threads take turns."""

    def __init__(self, path: Path, gpu: bool, precision: str, tune: bool) -> None:
        self._handle = ctypes.c_void_p()
        self._lock = threading.Lock()
        _check(_library().ingot_bridge_open(os.fsencode(path), gpu, precision.encode(), tune, self._handle))
        # At exit the GPU's driver may be gone already, and a daemon thread may still be running the model.
        weakref.finalize(self, _library().ingot_bridge_close, self._handle).atexit = False

    def run(self, inputs: Mapping[str, Array]) -> list[Array]:
        dense = {name: np.require(x, x.dtype.newbyteorder("="), ("C", "A")) for name, x in inputs.items()}
        views = [_view(name, array) for name, array in dense.items()]
        outputs: list[Array] = []
        failures: list[BaseException] = []

        def receive(view: "ctypes._Pointer[_TensorView]") -> None:
            try:
                outputs.append(_copy(view.contents))
            except BaseException as failure:  # ctypes would print it and carry on, one output short.
                failures.append(failure)

        with self._lock:
            packed = (_TensorView * len(views))(*views)
            _check(_library().ingot_bridge_run(self._handle, packed, len(views), _Receiver(receive)))
        if failures:
            raise failures[0]
        return outputs
