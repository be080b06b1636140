"""Complex tensors, which ONNX holds as real ones with a last axis of two."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from ingot._prepare.aten.rules.table import TRANSLATE, Tensor, Unsupported, aten, cast, has_shape, known, rule, spell


def _if_complex(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda op, x, *args, **kwargs: function(op, x, *args, **kwargs) if x.is_complex() else TRANSLATE


@rule("""
    alias constant_pad_nd cumsum expand index.Tensor index_select mean.dim repeat select.int
    sum.dim_IntList tril triu unfold unsqueeze empty_like""")
@_if_complex
def _on_each_part(op: Any, x: Tensor, *args: Any, **options: Any) -> Tensor:
    """These are linear, and take no second complex operand."""
    if op is aten.constant_pad_nd.default and args[1:] not in ((), (0,)):
        raise Unsupported("on complex numbers, with a value other than 0")
    if (dtype := options.pop("dtype", None)) and not dtype.is_complex:
        return op(x.real, *args, dtype=dtype, **options)
    x = cast(x, dtype)
    return torch.complex(op(x.real, *args, **options), op(x.imag, *args, **options))


@rule("select_scatter slice_scatter copy")
@_if_complex
def _write_each_part(op: Any, x: Tensor, source: Tensor, *args: Any) -> Tensor:
    source = cast(source, x.dtype)
    return torch.complex(op(x.real, source.real, *args), op(x.imag, source.imag, *args))


@rule("where.self")
def _choose_each_part(op: Any, condition: Tensor, a: Tensor, b: Tensor) -> Any:
    return torch.complex(op(condition, a.real, b.real), op(condition, a.imag, b.imag)) if a.is_complex() else TRANSLATE


@rule("mm bmm matmul")
@_if_complex
def _product(op: Any, a: Tensor, b: Tensor) -> Tensor:
    return torch.complex(op(a.real, b.real) - op(a.imag, b.imag), op(a.real, b.imag) + op(a.imag, b.real))


@rule("conv1d conv2d convolution")
@_if_complex
def _convolution(op: Any, x: Tensor, weight: Tensor, bias: Tensor = None, *args: Any) -> Tensor:
    real, imag = (None, None) if bias is None else (bias.real, bias.imag)
    return torch.complex(
        op(x.real, weight.real, real, *args) - op(x.imag, weight.imag, None, *args),
        op(x.real, weight.imag, imag, *args) + op(x.imag, weight.real, None, *args),
    )


rule("exp")(_if_complex(lambda _, x: torch.polar(x.real.exp(), x.imag)))
rule("angle")(_if_complex(lambda _, x: torch.atan2(x.imag, x.real)))
spell("_conj_physical", lambda x: torch.complex(x.real, -x.imag))
spell("_neg_view", lambda x: -x)


@rule("complex polar")
def _of_one_shape(op: Any, a: Tensor, b: Tensor) -> Any:
    return TRANSLATE if has_shape(a, b.shape) else op(*torch.broadcast_tensors(a, b))


@rule("stft")
def _stft(
    op: Any,
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor = None,
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Any:
    """The translation is given a window of the whole frame."""
    if align_to_window or x.is_complex() or (window is not None and window.is_complex()):
        raise Unsupported("on complex numbers, or with align_to_window")
    if window is not None and known(window.shape[0] == n_fft):
        return TRANSLATE
    window = x.new_ones(win_length or n_fft) if window is None else window
    spare = n_fft - window.shape[0]
    window = functional.pad(window, (spare // 2, spare - spare // 2))
    return op(x, n_fft, hop_length, n_fft, window, normalized, onesided, return_complex)
