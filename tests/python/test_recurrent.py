from collections import Counter

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

import ingot
from ingot._prepare.errors import PrepareError
from python.exporting import export_module


@pytest.mark.parametrize(
    ("layer", "options"),
    [
        (nn.LSTM, {"num_layers": 2, "bidirectional": True, "batch_first": True, "dropout": 0.5}),
        (nn.GRU, {"num_layers": 2, "bias": False}),
        (nn.RNN, {"bidirectional": True, "nonlinearity": "relu"}),
        (nn.RNN, {}),
    ],
)
def test_a_layer_is_one_node_for_any_length(layer, options, tmp_path):
    model = layer(3, 5, **options)
    result = export_module(model, (torch.randn(4, 6, 3),), tmp_path, dims=["0=1..30:0", "1=1..30:0"])
    assert Counter(node.op_type for node in result.model.graph.node)[layer.__name__] == model.num_layers
    result.check(torch.randn(1, 30, 3))
    result.check(torch.randn(17, 1, 3))


def test_a_given_state_and_no_batch_axis_in_an_older_opset(tmp_path):
    result = export_module(nn.GRU(3, 5), (torch.randn(4, 3), torch.randn(1, 5)), tmp_path, trt_version="8.2")
    result.check(torch.randn(4, 3), torch.randn(1, 5))


def test_an_lstm_with_a_projection_is_unrolled(tmp_path):
    model, arguments = nn.LSTM(3, 5, proj_size=2, bidirectional=True), (torch.randn(3, 2, 3),)
    export_module(model, arguments, tmp_path).check(torch.randn(3, 2, 3))
    with pytest.raises(PrepareError, match="the model fixes 'input' axis 0 to 3"):
        export_module(model, arguments, tmp_path, dims=["0=1..30:0"])


class Packing(nn.Module):
    def __init__(self, layer, **options):
        super().__init__()
        self.layer = layer(3, 5, num_layers=2, bidirectional=True, **options)
        self.state = nn.Parameter(torch.randn(4, 1, 5))

    def run(self, x, lengths):
        state = self.state * x[None, :, 0, :1]
        packed = pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        return self.layer(packed, (state, -state) if isinstance(self.layer, nn.LSTM) else state)

    def forward(self, x, lengths):
        packed, states = self.run(x, lengths)
        return pad_packed_sequence(packed, batch_first=True, total_length=x.shape[1], padding_value=-1.0), states


class Unpacking(Packing):
    """Reads and changes the packed rows themselves, and lets the longest sequence decide the result's size."""

    def forward(self, x, lengths):
        packed, _ = self.run(x, lengths)
        changed = PackedSequence(packed.data.cumsum(0), *packed[1:])
        return packed.data, packed.batch_sizes, pad_packed_sequence(changed)[0]


@pytest.mark.parametrize(
    "model", [Packing(nn.LSTM, batch_first=True), Packing(nn.GRU), Unpacking(nn.RNN)], ids=["LSTM", "GRU", "rows"]
)
def test_a_packed_sequence_may_have_other_lengths(model, tmp_path):
    arguments = torch.randn(3, 6, 3), torch.tensor([4, 6, 2])
    result = export_module(model, arguments, tmp_path, dims=["0=1..8@batch:0", "0=1..8@batch:1", "1=2..30:0"])
    result.check(torch.randn(4, 9, 3), torch.tensor([1, 7, 3, 5]))
    other = torch.randn(3, 6, 3), torch.tensor([3, 1, 5])
    with torch.no_grad():
        torch.testing.assert_close(ingot.compile(model, arguments)(*other), model(*other))
    counts_rows = any(node.op_type in ("NonZero", "Compress") for node in result.model.graph.node)
    assert counts_rows == isinstance(model, Unpacking)
