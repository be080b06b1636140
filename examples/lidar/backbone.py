"""The sparse backbone of a SECOND-style detector: voxels in, a bird's-eye view out."""

import spconv.pytorch as spconv
import torch
from blocks import normalized, submanifold
from sweeps import GRID, sweep
from torch import nn


def stage(inputs: int, outputs: int, padding: tuple[int, int, int], key: str) -> spconv.SparseSequential:
    return spconv.SparseSequential(
        normalized(spconv.SparseConv3d(inputs, outputs, 3, stride=2, padding=padding, bias=False)),
        submanifold(outputs, outputs, key),
        submanifold(outputs, outputs, key),
    )


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = spconv.SparseSequential(
            stem=spconv.SparseSequential(submanifold(4, 16, "1"), submanifold(16, 16, "1")),
            stage2=stage(16, 32, (1, 1, 1), "2"),
            stage3=stage(32, 64, (1, 1, 1), "3"),
            stage4=stage(64, 64, (0, 1, 1), "4"),
            squeeze=normalized(spconv.SparseConv3d(64, 128, (3, 1, 1), stride=(2, 1, 1), bias=False)),
        )

    def forward(self, features: torch.Tensor, coors: torch.Tensor) -> torch.Tensor:
        return self.layers(spconv.SparseConvTensor(features, coors, GRID, batch_size=1)).dense().flatten(1, 2)


def get_fwd_args() -> list[tuple[torch.Tensor, torch.Tensor]]:
    return [sweep(100_000), sweep(60_000, seed=1), sweep(140_000, seed=2)]
