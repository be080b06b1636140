"""What the two networks are made of. Their weights are random, and scaled to keep the activations near 1."""

import spconv.pytorch as spconv
import torch
from torch import nn


def normalized(conv: spconv.SparseModule, relu: bool = True) -> spconv.SparseSequential:
    norm = nn.BatchNorm1d(conv.out_channels, eps=1e-3)
    with torch.no_grad():
        # About a third of a window's cells hold a site.
        conv.weight.normal_(0, (6 / conv.weight[0].numel()) ** 0.5)
        for values, low, high in ((norm.weight, 0.6, 1.0), (norm.bias, -0.1, 0.3), (norm.running_mean, -0.2, 0.2)):
            values.uniform_(low, high)
    return spconv.SparseSequential(conv, norm, *([nn.ReLU()] if relu else []))


def submanifold(inputs: int, outputs: int, key: str, relu: bool = True) -> spconv.SparseSequential:
    return normalized(spconv.SubMConv3d(inputs, outputs, 3, bias=False, indice_key=key), relu)


class Residual(spconv.SparseModule):
    def __init__(self, channels: int, key: str) -> None:
        super().__init__()
        self.first = submanifold(channels, channels, key)
        self.second = submanifold(channels, channels, key, relu=False)

    def forward(self, x: spconv.SparseConvTensor) -> spconv.SparseConvTensor:
        y = self.second(self.first(x))
        return y.replace_feature(torch.relu(y.features + x.features))
