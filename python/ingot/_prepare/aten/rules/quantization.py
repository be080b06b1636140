"""Rounding to 8 bits, which stays a pair of QuantizeLinear and DequantizeLinear."""

from typing import Any

import torch
import torch.ao.quantization.fx._decomposed  # It defines the operators of quantized_decomposed.

from ingot._prepare.aten.rules.table import TRANSLATE, Tensor, Unsupported, rule


@rule("""
    fake_quantize_per_tensor_affine fake_quantize_per_tensor_affine.tensor_qparams fake_quantize_per_channel_affine""")
def _fake_quantize(_: Any, x: Tensor, scale: Any, zero: Any, *args: int) -> Any:
    if args[-2:] not in ((0, 255), (-128, 127), (0, 127)):
        raise Unsupported(f"between {args[-2]} and {args[-1]}")
    if isinstance(zero, torch.Tensor) and zero.dtype != torch.int32:
        raise Unsupported("with zero points that are not int32")
    return TRANSLATE


@rule("quantized_decomposed::quantize_per_tensor")
def _quantize(op: Any, x: Tensor, scale: float, zero: int, low: int, high: int, dtype: torch.dtype) -> Any:
    """QuantizeLinear saturates only at the ends of its type."""
    if dtype not in (torch.int8, torch.uint8):
        raise Unsupported(f"to {dtype}")
    limits = torch.iinfo(dtype)
    if (low, high) == (limits.min, limits.max):
        return TRANSLATE
    return op(x, scale, zero, limits.min, limits.max, dtype).clamp(low, high)
