"""Logarithms, exponentials and error functions that ONNX lacks, in forms that keep their relative precision."""

import functools
import math
from typing import Any

import numpy as np
import torch

from ingot._prepare.aten.rules.table import Tensor, in_floats, rule, spell

# erfcx is fitted in (x - c) / (x + c), which takes the positive numbers to (-1, 1).
_ERFCX_CENTRE = 4.0
_ERFCX_DEGREES = {torch.float32: 11, torch.float64: 22}


def _log1p(x: Tensor) -> Tensor:
    """The quotient makes up for the rounding of 1 + x (Goldberg, 1991, theorem 4)."""
    u = 1 + x
    return torch.where((u == 1) | (u == math.inf), x, u.log() * (x / (u - 1)))


def _expm1(x: Tensor) -> Tensor:
    """Near 0, the quotient makes up for the rounding of exp(x), as in `_log1p`."""
    u = x.exp()
    return torch.where(x.abs() > 1, u - 1, torch.where(u == 1, x, (u - 1) * (x / u.log())))


def _log_add_exp(a: Tensor, b: Tensor, log_base: float) -> Tensor:
    gap = torch.where(a == b, 0.0, -(a - b).abs())  # Two equal infinities have no difference.
    return torch.maximum(a, b) + (gap * log_base).exp().log1p() / log_base


def _scaled_erfc(x: float) -> float:
    """This is computed in plain Python, since torch computes no values while it traces."""
    if x < 5:
        return math.exp(x * x) * math.erfc(x)
    fraction = x
    for k in range(60, 0, -1):
        fraction = x + k / 2 / fraction
    return 1 / (math.sqrt(math.pi) * fraction)


@functools.cache
def _erfcx_polynomial(degree: int) -> list[float]:
    """For (1 + 2x) erfcx(x), which stays near 1 (Shepherd and Laframboise, 1981). The highest power is first."""

    def flattened(points: Any) -> Any:
        return np.array([(1 + 2 * x) * _scaled_erfc(x) for x in _ERFCX_CENTRE * (1 + points) / (1 - points)])

    chebyshev: Any = np.polynomial.chebyshev
    return [
        float(coefficient) for coefficient in chebyshev.cheb2poly(chebyshev.chebinterpolate(flattened, degree))[::-1]
    ]


def _erfcx_of_magnitude(x: Tensor) -> Tensor:
    t = 1 - 2 * _ERFCX_CENTRE / (x.abs() + _ERFCX_CENTRE)
    first, *others = _erfcx_polynomial(_ERFCX_DEGREES[x.dtype])
    total: Tensor = first
    for coefficient in others:
        total = t * total + coefficient
    return 0.5 * total / (0.5 + x.abs())


def _erfcx(x: Tensor) -> Tensor:
    tail = _erfcx_of_magnitude(x)
    return torch.where(x < 0, 2 * (x * x).exp() - tail, tail)


def _erfc(x: Tensor) -> Tensor:
    return torch.where(x < 0.5, 1 - x.erf(), (-x * x).exp() * _erfcx_of_magnitude(x))


spell("log1p", in_floats(_log1p))
spell("expm1", in_floats(_expm1))
spell("log2", in_floats(lambda x: x.log() / math.log(2)))
spell("log10", in_floats(lambda x: x.log() / math.log(10)))
spell("exp2", in_floats(lambda x: torch.pow(2, x)))
spell("logaddexp", in_floats(lambda a, b: _log_add_exp(a, b, 1.0)))
spell("logaddexp2", in_floats(lambda a, b: _log_add_exp(a, b, math.log(2))))
spell("erfc", in_floats(_erfc))
spell("special_erfcx", in_floats(_erfcx))


@rule("logit")
def _logit(_: Any, x: Tensor, eps: float | None = None) -> Tensor:
    def log_odds(p: Tensor) -> Tensor:
        if eps is not None and eps >= 0:
            p = torch.where(p < eps, eps, torch.where(p > 1 - eps, 1 - eps, p))
        return (p / (1 - p)).log()

    return in_floats(log_odds)(x)
