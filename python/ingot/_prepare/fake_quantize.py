"""Traces the FakeQuantize modules of quantisation-aware training.

Their switches are buffers, whose values a trace can't see. They are read beforehand, as `training` would be.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch.ao.quantization.fake_quantize import FakeQuantize, FusedMovingAvgObsFakeQuantize

from ingot._prepare.errors import PrepareError

_FORWARDS = (FakeQuantize.forward, FusedMovingAvgObsFakeQuantize.forward)


def _rounded(module: Any, x: torch.Tensor) -> torch.Tensor:
    limits = module.activation_post_process.quant_min, module.activation_post_process.quant_max
    if module.is_per_channel:
        return torch.fake_quantize_per_channel_affine(x, module.scale, module.zero_point, module.ch_axis, *limits)
    return torch.fake_quantize_per_tensor_affine(x, module.scale.reshape([]), module.zero_point.reshape([]), *limits)


@contextlib.contextmanager
def with_fixed_switches(model: torch.nn.Module) -> Iterator[None]:
    modules: dict[str, Any] = {name: one for name, one in model.named_modules() if type(one).forward in _FORWARDS}
    with contextlib.ExitStack() as patches:
        for name, module in modules.items():
            if module.observer_enabled[0]:
                raise PrepareError(
                    f"the observer of '{name}' is on, so each call would change its scale; turn the observers off with "
                    "model.apply(torch.ao.quantization.disable_observer)"
                )
            forward = functools.partial(_rounded, module) if module.fake_quant_enabled[0] else torch.clone
            patches.enter_context(mock.patch.object(module, "forward", forward))
        yield
