"""Draws each row's next token from its logits, on the device."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ingot._prepare.hf.rules import Rules

# An argmax goes over groups of this many logits first, so that a whole GPU shares the work on a single row.
_GROUP = 512


def _argmax(scores: Tensor) -> Tensor:
    padded = nn.functional.pad(scores, (0, -scores.shape[1] % _GROUP), value=-math.inf)
    best, within = padded.unflatten(1, (-1, _GROUP)).max(2)
    group = best.argmax(1, keepdim=True)
    return torch.squeeze(group * _GROUP + within.gather(1, group), 1)


def _likeliest(logits: Tensor, temperature: Tensor, top_k: Tensor, top_p: Tensor) -> Tensor:
    """Applies top-k and then top-p. Both keep every token that ties with the last one that they admit."""
    ordered = logits.sort(1, descending=True).values
    ranks = torch.arange(logits.shape[1])
    least = ordered.where((ranks < top_k) | (top_k == 0), math.inf).amin(1, keepdim=True)
    scaled = (ordered - ordered[:, :1]) / temperature.clamp(min=1e-20)
    shares = scaled.where(ordered >= least, -math.inf).softmax(1)
    is_admitted = (shares.cumsum(1) - shares < top_p) | (top_p >= 1)
    least = least.maximum(ordered.where(is_admitted, math.inf).amin(1, keepdim=True))
    return logits.where(logits >= least, -math.inf)


class Sampler(nn.Module):
    """It has only the buffers that the rules need. The generator sets `step` and `seen` before each answer."""

    def __init__(self, rules: Rules, rows: int, vocabulary: int) -> None:
        super().__init__()
        self.rules = rules

        def marked(tokens: Sequence[int]) -> Tensor:
            return torch.isin(torch.arange(vocabulary), torch.tensor(tokens, dtype=torch.int64))

        # A row for each of the first steps. The last one serves all later steps too.
        bans = [~marked(tokens) for tokens in rules.choices]
        bans += [marked([*rules.banned, *rules.banned_first]), marked(rules.banned)]
        self.has_bans = bool(rules.choices or rules.banned or rules.banned_first or rules.min_steps)
        if self.has_bans:
            self.bans = nn.Buffer(torch.stack(bans))
            self.is_stop = nn.Buffer(marked(rules.stop_tokens))
            self.step = nn.Buffer(torch.zeros(1, dtype=torch.int64))
        if rules.repetition_penalty != 1:
            self.seen = nn.Buffer(torch.zeros(rows, vocabulary, dtype=torch.bool))

    def forward(self, logits: Tensor, temperature: Tensor, top: tuple[Tensor, Tensor] | None = None) -> Tensor:
        rows, penalty = logits.shape[0], self.rules.repetition_penalty
        if penalty != 1:
            logits = torch.where(logits < 0, logits * penalty, logits / penalty).where(self.seen[:rows], logits)
        if self.has_bans:
            banned = self.bans[self.step.clamp(max=len(self.bans) - 1)]
            if self.rules.min_steps:
                banned = banned | (self.is_stop & (self.step < self.rules.min_steps))
            logits = logits.masked_fill(banned, -math.inf)
            temperature = temperature.where(self.step >= len(self.rules.choices), 0)
            self.step.add_(1)
        if top is not None:
            logits = _likeliest(logits, temperature, *top)

        # This is the Gumbel-max trick, multiplied through by the temperature, so that zero gives the greedy token.
        gumbel = -(-torch.rand_like(logits).clamp(min=1e-20).log()).log()
        tokens = _argmax(logits + temperature * gumbel)
        if penalty != 1:
            drawn = nn.functional.pad(tokens, (0, len(self.seen) - rows), value=-1)
            self.seen.logical_or_(torch.arange(logits.shape[1]) == drawn[:, None])
        return tokens
