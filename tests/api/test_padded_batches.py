"""Padding hides whole rows of scores, which the example never does."""

import pytest
import torch
import transformers
from torch import nn

import ingot

CONFIGS = {
    "gpt2": lambda: transformers.GPT2Config(n_layer=2, n_embd=32, n_head=2, vocab_size=100, use_cache=False),
    # Its heads are too wide for the fused kernel, so a GPU stores the scores too.
    "llama": lambda: transformers.LlamaConfig(
        num_hidden_layers=1,
        hidden_size=160,
        num_attention_heads=1,
        intermediate_size=64,
        vocab_size=100,
        use_cache=False,
    ),
}


class Hidden(nn.Module):
    def __init__(self, config) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.net = transformers.AutoModel.from_config(config, attn_implementation="eager").eval()

    def forward(self, ids, mask):
        return torch.where(mask[..., None] > 0, self.net(input_ids=ids, attention_mask=mask).last_hidden_state, 0.0)


@pytest.mark.parametrize(("name", "precision", "limit"), [("gpt2", "fp16", 3e-3), ("llama", "bf16", 2e-2)])
@torch.no_grad()
def test_a_batch_that_is_padded_on_the_left_is_right(device, name, precision, limit):
    model = Hidden(CONFIGS[name]()).to(device)
    ids, full = torch.randint(100, (2, 8), device=device), torch.ones(2, 8, dtype=torch.long, device=device)
    padded = torch.tensor([[1] * 8, [0] * 3 + [1] * 5], device=device)
    got, expected = ingot.compile(model, (ids, full), precision)(ids, padded), model(ids, padded)
    ingot.synchronize()
    assert (got - expected).norm() < limit * expected.norm()
