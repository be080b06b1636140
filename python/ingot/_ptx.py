"""Checks a launch against the parameters that the compiler reads from a kernel's PTX.

A wrong launch would break the GPU's context for the whole process, or give wrong numbers.
"""

import dataclasses
import math
import struct
from collections.abc import Sequence

import numpy as np

from ingot import _native
from ingot._errors import Error

Extents = tuple[int, int, int]

_FLOAT_FORMATS = {2: "<e", 4: "<f", 8: "<d"}
_LARGEST_GRID = (2**31 - 1, 65535, 65535)
_LARGEST_BLOCK = (1024, 1024, 64)
_MOST_THREADS = 1024


@dataclasses.dataclass(frozen=True)
class Parameter:
    label: str
    """Names it in an error."""
    kind: str
    """One of "pointer", "integer", "float", "bits" and "struct". A pointer that PTX doesn't reveal is an integer."""
    size: int
    is_read: bool

    def __str__(self) -> str:
        if self.kind in ("integer", "float"):
            return f"{'an' if self.size == 1 else 'a'} {8 * self.size}-bit {self.kind}"
        return {"pointer": "a pointer", "bits": f"{8 * self.size} bits"}.get(self.kind, f"{self.size} bytes by value")

    @property
    def takes_address(self) -> bool:
        return self.size == 8 and self.kind in ("pointer", "integer", "bits")

    def pack(self, value: object) -> bytes:
        """Python's numbers take the parameter's width. NumPy's must have it."""
        if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and self.kind == "struct"):
            return self._pack_numpy(np.asarray(value))
        if isinstance(value, int | float) and self.kind != "struct":
            try:
                is_float = self.kind == "float" or (self.kind == "bits" and isinstance(value, float))
                if is_float and self.size in _FLOAT_FORMATS:
                    return struct.pack(_FLOAT_FORMATS[self.size], value)
                # PTX calls a signed parameter unsigned too.
                if isinstance(value, int):
                    return value.to_bytes(self.size, "little", signed=value < 0 and self.kind != "pointer")
            except OverflowError:
                raise Error(f"{self.label} is {self}, which can't hold {value}") from None
        raise TypeError(f"{self.label} is {self}, but the argument is {type(value).__name__}")

    def _pack_numpy(self, value: np.ndarray) -> bytes:
        kinds = {"pointer": "iu", "integer": "iub", "float": "f"}.get(self.kind, value.dtype.kind)
        if value.nbytes != self.size or value.dtype.kind not in kinds or value.dtype.hasobject:
            raise TypeError(f"{self.label} is {self}, but the argument is {value.nbytes} bytes of {value.dtype}")
        return value.astype(value.dtype.newbyteorder("=")).tobytes()


@dataclasses.dataclass(frozen=True)
class Entry:
    name: str
    """As the PTX has it, which may be mangled."""
    parameters: tuple[Parameter, ...]
    required_block: Extents | None
    most_threads: int

    def check_count(self, count: int, given: str) -> None:
        """Parameters at the end that the kernel never reads, such as Triton's for scratch memory, need no argument."""
        if count > len(self.parameters) or any(parameter.is_read for parameter in self.parameters[count:]):
            listed = "; ".join(map(str, self.parameters)) or "none"
            raise Error(f"kernel '{self.name}' has {len(self.parameters)} parameters ({listed}), but gets {given}")

    def padded(self, packed: Sequence[bytes]) -> list[bytes]:
        return [*packed, *(bytes(parameter.size) for parameter in self.parameters[len(packed) :])]

    def check_block(self, block: Extents) -> None:
        if self.required_block not in (None, block):
            raise Error(f"kernel '{self.name}' was compiled for blocks of {self.required_block} threads, not {block}")
        fits = all(1 <= size <= most for size, most in zip(block, _LARGEST_BLOCK, strict=True))
        if not fits or math.prod(block) > self.most_threads:
            raise Error(
                f"kernel '{self.name}' can't have blocks of {block} threads: it takes 1 to {self.most_threads} in "
                f"all, and at most {_LARGEST_BLOCK[2]} along z"
            )

    def check_grid(self, grid: Extents) -> None:
        if not all(0 <= size <= most for size, most in zip(grid, _LARGEST_GRID, strict=True)):
            raise Error(f"kernel '{self.name}' can't have a grid of {grid} blocks: the most is {_LARGEST_GRID}")


def as_text(code: str | bytes, noun: str) -> str:
    if not isinstance(code, str | bytes):
        raise TypeError(f"the {noun} must be str or bytes, not {type(code).__name__}")
    text = (code if isinstance(code, str) else code.decode(errors="replace")).rstrip("\0")
    if "\0" in text:
        raise Error(f"the {noun} must be text, but holds a zero byte, as a cubin would")
    return text


def find_entry(ptx: str, name: str) -> Entry:
    if not isinstance(name, str):
        raise TypeError(f"a kernel's name must be str, not {type(name).__name__}")
    symbol = _native.find_ptx_entry(ptx, name)
    signature = _native.signature_in_ptx(ptx, symbol)
    parameters = tuple(
        Parameter(f"parameter {index} of kernel '{name}'", parameter.kind, parameter.size, not parameter.unused)
        for index, parameter in enumerate(signature.parameters)
    )
    block = signature.required_block
    required = None if block is None else (block[0], block[1], block[2])
    return Entry(symbol, parameters, required, math.prod(signature.largest_block or [_MOST_THREADS]))
