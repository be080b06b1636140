"""Whether a result is eager's, to within float32's rounding."""

import functools
import math

import numpy as np
import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from opinfo import differences
from opinfo.samples import Sample

_RELATIVE = {torch.float64: 1e-12, torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}
_ROUGH = 1e-3
# Past this many times the limit, torch in float32 has not rounded but taken another path, as `//` may.
_MOST_LOST = 10
_SUBNORMAL = 2e-38
# An elementwise result that should be 0, such as sin(pi), may be off by the rounding of numbers near 1.
_ELEMENTWISE_NOISE = 1e-6


def _as_array(x: torch.Tensor) -> np.ndarray:
    return x.double().numpy() if x.is_floating_point() else x.numpy()


def _close(got: np.ndarray, expected: np.ndarray, limit) -> np.ndarray:
    return (
        (got == expected)
        | (np.isnan(got) & np.isnan(expected))
        | (np.isfinite(expected) & (abs(got - expected) <= limit))
    )


def _noise(sample: Sample, inputs, position: int, expected: np.ndarray) -> np.ndarray:
    """How far torch's own result moves when the inputs move by a rounding or two. A sum that cancels moves far."""
    generator = torch.Generator().manual_seed(0)
    noise = np.zeros_like(expected)
    if sample.dtype == "int64":  # The result is a float, so torch has converted them.
        inputs = [x.float() for x in inputs]
        if (results := sample.eager(inputs)) is None or not np.array_equal(_as_array(results[position]), expected):
            return noise
    for _ in range(4):
        steps = (torch.randint(-2, 3, x.shape, generator=generator) * 2.0**-23 for x in inputs)
        moved = [x * (1 + step) if x.dtype == torch.float32 else x for x, step in zip(inputs, steps, strict=True)]
        results = sample.eager(moved)
        if results is not None and results[position].shape == expected.shape:
            noise = np.fmax(noise, np.nan_to_num(abs(_as_array(results[position]) - expected), posinf=0))
    return np.minimum(4 * noise, _ELEMENTWISE_NOISE) if sample.entry.is_elementwise else 4 * noise


def _limit(sample: Sample, inputs, result: torch.Tensor) -> np.ndarray:
    finite = np.nan_to_num(abs(_as_array(result)), posinf=0)
    narrowest = max([result.dtype, *(x.dtype for x in inputs if x.is_floating_point())], key=_RELATIVE.get)
    floor = torch.finfo(torch.float32).eps if sample.entry.name in differences.CANCELLING else _SUBNORMAL
    return _RELATIVE[narrowest] * (finite if sample.entry.is_elementwise else finite.max(initial=0)) + floor


class _AttentionBy(TorchFunctionMode):
    """Has torch use that kernel wherever it can. The fused one needs operands of rank 4 with one batch size."""

    def __init__(self, kernel: SDPBackend) -> None:
        super().__init__()
        self._kernels = list(dict.fromkeys([kernel, SDPBackend.MATH]))

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is not functional.scaled_dot_product_attention:
            return function(*args, **kwargs or {})
        added = max(4 - max(x.dim() for x in args[:3]), 0)
        operands = [x[(None,) * max(4 - x.dim(), 0)] for x in args[:3]]
        batch = torch.broadcast_shapes(*(x.shape[:-3] for x in operands))
        heads = max(x.shape[-3] for x in operands)
        operands = [x.expand(*batch, heads if x.shape[-3] == 1 else -1, -1, -1) for x in operands]
        with sdpa_kernel(self._kernels):
            return function(*operands, *args[3:], **kwargs or {})[(0,) * added]


def _wrong_elements(sample: Sample, inputs, position: int, got: np.ndarray, result: torch.Tensor) -> np.ndarray:
    expected = _as_array(result)
    if not result.is_floating_point():
        return got != expected
    got, limit = got.astype(np.float64), _limit(sample, inputs, result)
    if (right := _close(got, expected, limit)).all():
        return ~right
    noise = _noise(sample, inputs, position, expected)
    right = _close(got, expected, limit + noise)
    # Where torch loses digits or overflows in float32, a result may be as near to its answer in float64.
    wide = sample.eager([x.double() if x.dtype == torch.float32 else x for x in inputs])
    if wide is not None and wide[position].shape == result.shape:
        exact = wide[position].to(result.dtype)
        torchs_error = np.nan_to_num(abs(expected - _as_array(exact)), posinf=0)
        right |= _close(
            got, _as_array(exact), _limit(sample, inputs, exact) + np.minimum(torchs_error, _MOST_LOST * limit) + noise
        )
    if sample.entry.name in differences.ATTENTION and not all(x.isfinite().all() for x in inputs):
        for kernel in (SDPBackend.MATH, SDPBackend.FLASH_ATTENTION):
            with _AttentionBy(kernel):
                other = sample.eager(inputs)[position]
            right |= _close(got, _as_array(other), _limit(sample, inputs, other) + noise)
    return ~right


def _in_a_spoiled_transform(sample: Sample, inputs) -> np.ndarray:
    """Marks the whole transform of each signal that isn't finite, by seeing how far complex NaNs reach in torch."""
    probes = [x.nan_to_num(math.nan, math.nan, math.nan) for x in inputs]
    signal = torch.view_as_complex(probes[0]) if sample.is_complex(0) else probes[0]
    if "irfft" in sample.entry.name or ".hfft" in sample.entry.name:  # Their results are real.
        spoiled = torch.where(signal.isnan(), complex(math.nan, math.nan), signal)
        [result] = sample.eager([torch.view_as_real(spoiled) if sample.is_complex(0) else spoiled])
        return result.isnan().numpy()
    [result] = sample.eager(probes)
    return result.isnan().any(-1, keepdim=True).numpy()


def _undefined_elements(
    sample: Sample, variant: str, inputs, is_index: bool, got: np.ndarray, result: torch.Tensor
) -> np.ndarray:
    name = sample.entry.name
    if is_index:
        has_ties = name in differences.ANY_OF_EQUALS and inputs[0].nan_to_num().unique().numel() < inputs[0].numel()
        return np.bool_((has_ties and not sample.is_stable) or (name in differences.ANY_NAN and variant == "nan"))
    if variant not in ("infinite", "nan") or not result.is_floating_point():
        return np.False_
    ours, torchs = ~np.isfinite(got.astype(np.float64)), ~np.isfinite(_as_array(result))
    if name in differences.FOURIER:
        return ours & _in_a_spoiled_transform(sample, inputs)
    return ours & torchs & (name in differences.INFINITY_OR_NAN)


def _first_difference(sample: Sample, variant: str, inputs, got, expected, wrong_elements) -> str | None:
    for position, (array, result) in enumerate(zip(got, expected, strict=True)):
        dtype = str(result.dtype).removeprefix("torch.")
        if (array.dtype.name, array.shape) != (dtype, result.shape):
            return f"output {position} is {array.dtype}{list(array.shape)}, not {dtype}{list(result.shape)}"
        is_index = position == len(expected) - 1 and result.dtype == torch.int64
        with np.errstate(all="ignore"):
            wrong = wrong_elements(position, array, result) & ~_undefined_elements(
                sample, variant, inputs, is_index, array, result
            )
        if np.any(wrong):
            at = tuple(map(int, np.argwhere(wrong)[0]))
            count = f"{np.sum(wrong)} of {array.size} differ"
            return f"output {position} has {array[at]} at {list(at)}, not {result[at].item()} ({count})"
    return None


def difference(sample: Sample, variant: str, inputs, got: list[np.ndarray], expected: list[torch.Tensor]) -> str | None:
    return _first_difference(sample, variant, inputs, got, expected, functools.partial(_wrong_elements, sample, inputs))


def rough_difference(sample: Sample, variant: str, inputs, got, expected) -> str | None:
    """For onnxruntime, whose functions are coarser than Ingot's and pass over NaNs. It shows what the file means."""
    are_finite = all(x.isfinite().all() for x in (*inputs, *expected))

    def wrong_elements(position, array, result):
        if not result.is_floating_point():
            return (array != result.numpy()) & are_finite
        values = _as_array(result)
        limit = max(_ROUGH, _RELATIVE[result.dtype]) * abs(values).max(initial=1)
        return ~_close(array.astype(np.float64), values, limit) & are_finite

    return _first_difference(sample, variant, inputs, got, expected, wrong_elements)
