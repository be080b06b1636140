"""Matrix products, convolution, attention and normalisation."""

from typing import Any

import torch

from ingot._prepare.aten.rules.table import (
    DECOMPOSE,
    TRANSLATE,
    Tensor,
    Unsupported,
    along,
    aten,
    cast,
    for_each_axis,
    has_shape,
    is_integral,
    known,
    rule,
    spell,
    translate_if,
)


def _scaled_sum(x: Tensor, product: Tensor, beta: Any, alpha: Any) -> Tensor:
    """With a factor of 0, torch doesn't read the addend, which may then hold anything."""
    beta, alpha = map(int, (beta, alpha)) if is_integral(product) else (beta, alpha)
    product = product if alpha == 1 else product * alpha
    return product if beta == 0 else product + (x if beta == 1 else x * beta)


@rule("addmm")
def _addmm(_: Any, x: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Any:
    is_plain = x.is_floating_point() and beta == alpha == 1 and not known(a.shape[1] == 0)
    return TRANSLATE if is_plain else _scaled_sum(x, a @ b, beta, alpha)


spell("baddbmm addmv", lambda x, a, b, beta=1, alpha=1: _scaled_sum(x, a @ b, beta, alpha))
spell("addbmm", lambda x, a, b, beta=1, alpha=1: _scaled_sum(x, cast((a @ b).sum(0), x.dtype), beta, alpha))
spell("mv dot", torch.matmul)
translate_if("linear", lambda x, weight, bias=None: x.is_floating_point() and weight.dim() == 2)


@rule("einsum")
def _einsum(_: Any, equation: str, tensors: list[Tensor], *, path: Any = None) -> Any:
    """In ONNX, an ellipsis stands for as many axes in each operand. onnxruntime orders capitals in its own way."""
    if "->" not in equation and equation != equation.lower():
        return DECOMPOSE
    terms = zip(equation.partition("->")[0].split(","), tensors, strict=True)
    skipped = {x.dim() - sum(map(str.isalpha, term)) for term, x in terms if "..." in term}
    is_plain = len(skipped) <= 1 and all(x.dtype == tensors[0].dtype and x.is_floating_point() for x in tensors)
    return TRANSLATE if is_plain else DECOMPOSE


@rule("mm bmm matmul")
def _product_of_nothing(_: Any, a: Tensor, b: Tensor) -> Any:
    if not known(a.shape[-1] == 0):
        return TRANSLATE
    ones = a.new_zeros(*a.shape[:-1], 1), b.new_zeros(*b.shape[:-2], 1, *b.shape[-1:][: b.dim() - 1])
    return torch.matmul(*ones)


@rule("bilinear")
def _bilinear(_: Any, a: Tensor, b: Tensor, weight: Tensor, bias: Tensor = None) -> Tensor:
    halves = (a @ weight.transpose(0, 1).flatten(1)).unflatten(-1, (weight.shape[0], weight.shape[2]))
    result = (halves @ b.unsqueeze(-1)).squeeze(-1)
    return result if bias is None else result + bias


@rule("conv1d conv2d")
def _conv(_: Any, x: Tensor, weight: Tensor, bias: Tensor = None, *options: Any) -> Any:
    """The translation takes a stride, a padding and a dilation for each axis."""
    is_plain = x.is_floating_point() and all(len(sizes) == weight.dim() - 2 for sizes in options[:3])
    return TRANSLATE if is_plain else DECOMPOSE


@rule("convolution")
def _convolution(op: Any, x: Tensor, weight: Tensor, bias: Tensor, *options: Any) -> Any:
    stride, padding, dilation, transposed, output_padding, groups = options
    rank = weight.dim() - 2
    if is_integral(x):
        raise Unsupported("of integers")
    if not transposed:
        return TRANSLATE
    stride, padding, extra = (for_each_axis(sizes, rank) for sizes in (stride, padding, output_padding))
    if all(more < step for more, step in zip(extra, stride, strict=True)):
        return (
            TRANSLATE
            if len(output_padding) == rank
            else op(x, weight, bias, stride, padding, dilation, True, extra, groups)
        )
    # torch lets the output's padding reach the stride if the dilation is larger, but onnxruntime doesn't.
    whole = op(x, weight, None, stride, [0] * rank, dilation, True, [0] * rank, groups)
    sides = [side for pad, more in zip(padding[::-1], extra[::-1], strict=True) for side in (-pad, more - pad)]
    result = aten.constant_pad_nd.default(whole, sides)
    return result if bias is None else result + along(bias, 1, x.dim())


@rule("scaled_dot_product_attention")
def _attention(
    op: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """ONNX's Attention takes operands of rank 4 with one batch size, and no mask beside the causal one."""
    if dropout_p > 0:
        raise Unsupported("with dropout")
    operands = [query, key, value]
    if scale is not None and scale <= 0:  # ONNX takes the scale's square root, and reads 0 as the default.
        return op(query * scale, key, value, mask, 0.0, is_causal, scale=1.0, enable_gqa=enable_gqa)
    if is_causal and mask is not None:
        raise Unsupported("with both a mask and is_causal")
    if all(x.dim() == 4 for x in operands) and (mask is None or mask.dim() >= 2):
        batches, heads = ([x.shape[axis] for x in operands] for axis in (0, 1))
        shares_heads = not known(heads[0] == heads[1])
        broadcasts = any(known(size == 1) for size in batches) and not all(known(size == 1) for size in batches)
        if not broadcasts and known(heads[1] == heads[2]) and not known(heads[0] < heads[1]):
            if mask is not None and mask.dtype not in (torch.bool, query.dtype):
                mask = cast(mask, query.dtype)
            elif mask is not None and not has_shape(mask, whole := [*mask.shape[:-2], query.shape[2], key.shape[2]]):
                mask = mask.expand(whole)  # onnxruntime broadcasts only a mask's first axes.
            elif enable_gqa == shares_heads:
                return TRANSLATE
            return op(query, key, value, mask, 0.0, is_causal, scale=scale, enable_gqa=shares_heads)

    rank = max(x.dim() for x in operands)
    operands = [x[(None,) * (max(rank, 4) - x.dim())] for x in operands]
    if enable_gqa:
        operands = [x.repeat_interleave(operands[0].shape[-3] // x.shape[-3], -3) for x in operands]
    outer = torch.broadcast_shapes(*(x.shape[:-2] for x in operands))
    operands = [x.expand(*outer, -1, -1).flatten(0, -4) for x in operands]
    if mask is not None:
        mask = mask[(None,) * (max(rank, 4) - mask.dim())]
        mask = mask.expand(*outer[:-1], -1, -1, -1).flatten(0, -4) if rank > 4 else mask
    result = op(*operands, mask, 0.0, is_causal, scale=scale)
    return result.reshape(*outer[len(outer) + 2 - rank :], *result.shape[-2:])


def _are_alike(x: Tensor, *parameters: Tensor) -> bool:
    """torch also takes float32 parameters for a 16-bit input."""
    return all(parameter is None or parameter.dtype == x.dtype for parameter in parameters)


translate_if("layer_norm native_layer_norm", lambda x, shape, weight=None, bias=None, *_: _are_alike(x, weight, bias))
translate_if("group_norm", lambda x, groups, weight=None, bias=None, *_: x.dim() > 2 and _are_alike(x, weight, bias))
translate_if("_native_batch_norm_legit_no_training", lambda x, *args: _are_alike(x, *args[:4]))


@rule("instance_norm")
def _instance_norm(
    _: Any, x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, of_input: bool, *args: Any
) -> Any:
    if not of_input:
        return aten._native_batch_norm_legit_no_training.default(x, weight, bias, mean, variance, *args[:2])[0]
    return TRANSLATE if mean is None and variance is None and _are_alike(x, weight, bias) else DECOMPOSE


@rule("rms_norm")
def _rms_norm(op: Any, x: Tensor, shape: Any, weight: Tensor = None, eps: float | None = None) -> Any:
    if x.is_complex() or not _are_alike(x, weight):
        return DECOMPOSE
    if weight is not None and eps is not None:
        return TRANSLATE
    eps = torch.finfo(torch.promote_types(x.dtype, torch.float32)).eps if eps is None else eps
    return op(x, shape, x.new_ones(shape) if weight is None else weight, eps)
