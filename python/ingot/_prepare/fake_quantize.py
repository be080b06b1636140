"""Traces the fake quantisation of quantisation-aware training."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch.ao.quantization.fake_quantize import FakeQuantize, FusedMovingAvgObsFakeQuantize

from ingot._prepare.errors import PrepareError

_FORWARDS = (FakeQuantize.forward, FusedMovingAvgObsFakeQuantize.forward)
_KERNELS = (
    "aten::fake_quantize_per_tensor_affine_cachemask",
    "aten::_fake_quantize_per_tensor_affine_cachemask_tensor_qparams",
    "aten::fake_quantize_per_channel_affine_cachemask",
)


def _shapes(x: torch.Tensor, *_: Any) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.empty_like(x), torch.empty_like(x, dtype=torch.bool)


@contextlib.contextmanager
def at_any_size() -> Iterator[None]:
    """torch finds the shapes of these kernels' results by running them, which it can't do at a dynamic size."""
    with torch.library._scoped_library("aten", "FRAGMENT") as library:
        for name in _KERNELS:
            torch.library.register_fake(name, _shapes, lib=library, allow_override=True)
        yield


def _rounding(module: Any) -> Callable[[torch.Tensor], torch.Tensor]:
    """For one scale, this is a plain pair of QuantizeLinear and DequantizeLinear, which the int8 passes look for."""
    low, high = module.activation_post_process.quant_min, module.activation_post_process.quant_max
    if module.is_per_channel:
        return lambda x: torch.fake_quantize_per_channel_affine(
            x, module.scale, module.zero_point, module.ch_axis, low, high
        )
    scale, zero = module.scale.item(), module.zero_point.item()
    byte = (-128, 127) if low < 0 else (0, 255)
    if (low, high) == byte or not byte[0] <= low <= high <= byte[1]:
        return lambda x: torch.fake_quantize_per_tensor_affine(x, scale, zero, low, high)
    least, most = (low - zero) * scale, (high - zero) * scale
    return lambda x: torch.fake_quantize_per_tensor_affine(x.clamp(least, most), scale, zero, *byte)


@contextlib.contextmanager
def with_fixed_switches(model: torch.nn.Module) -> Iterator[None]:
    """A module's switches are buffers, whose values a trace can't see. They are read beforehand, as `training` is."""
    modules: dict[str, Any] = {name: one for name, one in model.named_modules() if type(one).forward in _FORWARDS}
    with contextlib.ExitStack() as patches:
        for name, module in modules.items():
            if module.observer_enabled[0]:
                raise PrepareError(
                    f"the observer of '{name}' is on, so each call would change its scale; turn the observers off with "
                    "model.apply(torch.ao.quantization.disable_observer)"
                )
            forward = _rounding(module) if module.fake_quant_enabled[0] else torch.clone
            patches.enter_context(mock.patch.object(module, "forward", forward))
        yield
