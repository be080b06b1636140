import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.register_buffer("peak", torch.zeros(()))

    def forward(self, x):
        self.peak.copy_(torch.maximum(self.peak, x.abs().max()))
        return x / self.peak


def get_fwd_args():
    return (torch.randn(2, 8) * 5,)


def get_later_args():
    return [(torch.randn(2, 8) * 20,), (torch.randn(2, 8),)]
