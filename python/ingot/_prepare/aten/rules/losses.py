"""The losses that PyTorch's decompositions get wrong."""

from typing import Any

import torch

from ingot._prepare.aten.rules.table import Tensor, cast, positions, rule

_MEAN, _SUM = 1, 2


def _reduced(losses: Tensor, reduction: int) -> Tensor:
    return losses.mean() if reduction == _MEAN else losses.sum() if reduction == _SUM else losses


def _hinge(excess: Tensor, counts: Tensor) -> Tensor:
    """torch treats a margin that is NaN as zero."""
    return torch.where(counts & (excess > 0), excess, 0.0)


@rule("multi_margin_loss")
def _multi_margin(
    _: Any, x: Tensor, target: Tensor, p: int = 1, margin: float = 1, weight: Tensor = None, reduction: int = _MEAN
) -> Tensor:
    rows, right = torch.atleast_2d(x), target.reshape(-1, 1)
    terms = _hinge(margin - rows.gather(1, right) + rows, positions(rows.shape[1], x) != right) ** p
    terms = terms if weight is None else torch.where(terms > 0, terms * weight.reshape(-1)[right], 0.0)
    return _reduced(terms.mean(1).reshape(target.shape), reduction)


@rule("multilabel_margin_loss_forward")
def _multilabel_margin(_: Any, x: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    rows, labels = torch.atleast_2d(x, target)
    is_listed = (labels < 0).cumsum(1) == 0  # A row's labels end at the first -1.
    is_label = ((labels.unsqueeze(2) == positions(rows.shape[1], x)) & is_listed.unsqueeze(2)).any(1)
    excess = 1 - rows.gather(1, labels.clamp(min=0)).unsqueeze(2) + rows.unsqueeze(1)
    losses = _hinge(excess, is_listed.unsqueeze(2) & ~is_label.unsqueeze(1)).sum((1, 2)) / rows.shape[1]
    return _reduced(losses.reshape(x.shape[:-1]), reduction), cast(is_label, x.dtype).reshape(target.shape)
