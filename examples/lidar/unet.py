"""A sparse U-Net that scores each voxel for 20 classes."""

import spconv.pytorch as spconv
import torch
from blocks import Residual, normalized, submanifold
from sweeps import GRID, sweep
from torch import nn


class Level(spconv.SparseModule):
    """Goes down through all the narrower grids, and comes back to its own sites."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        own, below, key = widths[0], widths[1], str(len(widths))
        self.block = Residual(own, key)
        self.down = normalized(spconv.SparseConv3d(own, below, 3, 2, 1, bias=False, indice_key=f"down{key}"))
        self.below = Level(widths[1:]) if len(widths) > 2 else Residual(below, "bottom")
        self.up = normalized(spconv.SparseInverseConv3d(below, own, 3, bias=False, indice_key=f"down{key}"))
        self.merge = submanifold(2 * own, own, key)

    def forward(self, x: spconv.SparseConvTensor) -> spconv.SparseConvTensor:
        skip = self.block(x)
        y = self.up(self.below(self.down(skip)))
        return self.merge(y.replace_feature(torch.cat([skip.features, y.features], 1)))


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = submanifold(4, 16, "4")
        self.levels = Level([16, 32, 64, 96])
        self.head = nn.Linear(16, 20)

    def forward(self, features: torch.Tensor, coors: torch.Tensor) -> torch.Tensor:
        return self.head(self.levels(self.stem(spconv.SparseConvTensor(features, coors, GRID, 1))).features)


def get_fwd_args() -> list[tuple[torch.Tensor, torch.Tensor]]:
    return [sweep(100_000), sweep(60_000, seed=1), sweep(140_000, seed=2)]
