"""The operators that may reach ONNX, and what translates each. tests/opinfo fails if no sample exercises one."""

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.onnx._internal.exporter import _dispatching
from torch.onnx._internal.exporter._registration import ONNXRegistry

from ingot._prepare.aten import own_translations, sizes

Translations = Mapping[Callable[..., Any], Callable[..., Any]]

# The exporter's translations of these are right for every call that the rules let through.
_FROM_EXPORTER = {
    "aten": """
        abs acos acosh asin asinh atan atanh ceil cos cosh erf exp floor log neg reciprocal round rsqrt sigmoid sin sinh
        sqrt tan tanh trunc isnan
        add.Tensor sub.Tensor mul.Tensor div.Tensor floor_divide fmod.Tensor remainder.Tensor pow.Tensor_Tensor
        maximum minimum where.self eq.Tensor ne.Tensor lt.Tensor le.Tensor gt.Tensor ge.Tensor
        bitwise_and.Tensor bitwise_or.Tensor bitwise_xor.Tensor bitwise_not

        celu elu gelu glu hardsigmoid hardswish leaky_relu mish _prelu_kernel relu selu silu softplus

        amax amin argmax argmin cumsum linalg_vector_norm logsumexp mean.dim prod.dim_int sum.dim_IntList
        _softmax _log_softmax sort topk nonzero _unique2 unique_dim bincount

        alias cat clone constant_pad_nd expand flip permute pixel_shuffle pixel_unshuffle repeat roll
        select.int slice.Tensor split.Tensor split_with_sizes squeeze.dim stack t transpose.int tril triu unbind.int
        unsqueeze view _unsafe_view _to_copy copy empty_like empty_strided
        reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d

        embedding gather index.Tensor index_put index_select scatter.src select_scatter slice_scatter
        unfold im2col col2im

        addmm bmm einsum linear matmul mm conv1d conv2d convolution scaled_dot_product_attention
        _native_batch_norm_legit_no_training group_norm instance_norm layer_norm native_layer_norm rms_norm
        avg_pool1d avg_pool2d avg_pool3d max_pool1d max_pool2d max_pool3d max_pool2d_with_indices
        max_pool3d_with_indices grid_sampler_2d
        upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_linear1d upsample_bilinear2d
        upsample_trilinear3d upsample_bicubic2d _upsample_bilinear2d_aa _upsample_bicubic2d_aa
        upsample_nearest1d.vec upsample_nearest2d.vec upsample_nearest3d.vec upsample_bilinear2d.vec
        upsample_trilinear3d.vec upsample_bicubic2d.vec

        complex polar view_as_complex view_as_real _conj _fft_c2c _fft_c2r _fft_r2c stft
        fake_quantize_per_tensor_affine fake_quantize_per_tensor_affine.tensor_qparams fake_quantize_per_channel_affine
        sym_size.int""",
    "higher_order": "cond scan while_loop invoke_subgraph",
    "quantized_decomposed": "quantize_per_tensor dequantize_per_tensor quantize_per_channel dequantize_per_channel",
    "torchvision": "deform_conv2d nms roi_align",
}
# With `torch.onnx.ops`, a model states its ONNX nodes itself.
_STATED_BY_THE_MODEL = ("onnx", "onnx_symbolic")

OWN: Translations = {**own_translations.TABLE, **sizes.TABLE}


def _lookup(namespace: str, name: str) -> Any:
    """Returns None until the library that defines the operator has been imported."""
    packet, _, overload = name.partition(".")
    found = getattr(getattr(torch.ops, namespace), packet, None)
    return getattr(found, overload or "default") if isinstance(found, torch._ops.OpOverloadPacket) else found


def from_exporter() -> list[Any]:
    ops = (_lookup(namespace, name) for namespace, names in _FROM_EXPORTER.items() for name in names.split())
    return [op for op in ops if op is not None] + [operator.getitem]


def _key(op: Any) -> Any:
    return op.name() if isinstance(op, torch._ops.OpOverload) else op


@functools.cache
def _exporters(opset: int, _known_operators: int) -> ONNXRegistry:
    """The registry is slow to make, so it is cached. It has only the operators that are defined when it is made, so
    their number is part of the key.
    """
    return ONNXRegistry.from_torchlib(opset)


def registry(opset: int, extra: Translations) -> ONNXRegistry:
    ops = from_exporter()
    exporters = _exporters(opset, len(ops))
    allowed = {_key(op) for op in ops}
    result = ONNXRegistry()
    result._opset_version = opset
    result.functions = {
        key: list(functions)
        for key, functions in exporters.functions.items()
        if key in allowed or str(key).partition("::")[0] in _STATED_BY_THE_MODEL
    }
    own = dict(OWN)
    if opset < own_translations.FIRST_WITH_ATTENTION:
        attention = torch.ops.aten.scaled_dot_product_attention.default
        own[attention] = own_translations.spelled_out_attention(exporters.get_decomps(attention)[0].onnx_function)
    for op, function in {**own, **extra}.items():
        result.register_op(op, function)
    return result


def lacking(node: torch.fx.Node, known: ONNXRegistry) -> str | None:
    """Names the node's operator if nothing translates this call of it."""
    target: Any = node.target
    if getattr(target, "namespace", None) in _STATED_BY_THE_MODEL or target is operator.getitem:
        return None
    if _dispatching.dispatch(node, known)[0] is not None:
        return None
    name = str(target.overloadpacket) if isinstance(target, torch._ops.OpOverload) else target.__name__
    return f"{name} on complex numbers" if known.is_registered(target) else name
