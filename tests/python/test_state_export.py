"""`prepare` of models with state and entry points: onnxruntime replays the recorded calls, feeding the state back."""

import copy
import json
import math
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

import ingot
from ingot._prepare import model_file, steps
from ingot._prepare.errors import PrepareError
from ingot._prepare.events import Events
from ingot._prepare.model_file import Source


class Model(nn.Module):
    """Has the buffers and the methods that it is given."""

    def __init__(self, buffers, **methods):
        super().__init__()
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer)
        self.__class__ = type("Model", (Model,), methods)

    def set(self, **values):
        for name, value in values.items():
            setattr(self, name, value)


class Prepared:
    def __init__(self, folder, module, entry_points, calls=None, **options):
        paths = [folder / name for name in ("model.onnx", "inputs.npz", "outputs.npz")]
        chosen = steps.Options(*paths, **{"bench_iters": 0, **options})
        steps.prepare(Source(module.eval(), entry_points, calls), chosen, Events(folder / "events"))
        onnx.checker.check_model(paths[0], full_check=True)
        self.model, self.inputs, self.outputs = onnx.load(paths[0]), dict(np.load(paths[1])), dict(np.load(paths[2]))
        self.metadata = {entry.key: entry.value for entry in self.model.metadata_props}
        self.calls = bytes(self.inputs["ingot.calls"]).decode().splitlines()
        self.state = [value.name for value in self.model.graph.input if f"ingot.state:{value.name}" in self.metadata]
        self.updates = {k.partition(":")[2]: v for k, v in self.metadata.items() if k.startswith("ingot.update:")}
        events = map(json.loads, (folder / "events").read_text().splitlines())
        self.notes = [event["message"] for event in events if event["event"] == "note"]

    def _part(self, prefix):
        outputs = [value.name for value in self.model.graph.output if value.name.startswith(prefix)]
        inputs = [v.name for v in self.model.graph.input if v.name.startswith(prefix) or v.name in self.state]
        pure = copy.deepcopy(self.model)
        weights = [weight for weight in pure.graph.initializer if weight.name not in self.state]
        pure.graph.ClearField("initializer")
        pure.graph.initializer.extend(weights)
        return onnxruntime.InferenceSession(
            onnx.utils.Extractor(pure).extract_model(inputs, outputs).SerializeToString()
        )

    def replay(self):
        """Checks every call against torch's record, and returns the last state."""
        state = {
            value.name: np.zeros(
                [size.dim_value for size in value.type.tensor_type.shape.dim],
                onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type),
            )
            for value in self.model.graph.input
            if value.name in self.state
        }
        state |= {w.name: onnx.numpy_helper.to_array(w) for w in self.model.graph.initializer if w.name in state}
        prefixes = {name: f"{name}/" if "ingot.functions" in self.metadata else "" for name in self.calls}
        sessions = {name: self._part(prefix) for name, prefix in prefixes.items()}
        for number, name in enumerate(self.calls):
            given, expected = (
                {prefixes[name] + k.partition("/")[2]: v for k, v in arrays.items() if k.startswith(f"{number}/")}
                for arrays in (self.inputs, self.outputs)
            )
            names = [output.name for output in sessions[name].get_outputs()]
            got = dict(zip(names, sessions[name].run(names, given | state), strict=True))
            state |= {self.updates[key]: got.pop(key) for key in names if key in self.updates}
            assert got.keys() == expected.keys()
            for key in got:
                np.testing.assert_allclose(got[key], expected[key], rtol=1e-5, atol=1e-5, strict=True)
        return state


def vectors(count):
    return [("forward", (x,)) for x in torch.randn(count, 3, generator=torch.Generator().manual_seed(0))]


def writes_in_every_way(self, x):
    old = self.a + self.b + self.c + self.d + self.e + self.count
    self.a.copy_(x * 0.5 + self.a)
    self.b.data.add_(x)
    self.c[1:] = self.c[:2] + x[:2]
    self.d.view(1, 3).t()[self.count[None] % 3] = x.sum()
    self.set(e=self.e * 0.9 + x, count=self.count + 1)
    return old, self.a


def test_every_kind_of_write_is_kept_and_the_state_starts_as_it_was_constructed(tmp_path):
    buffers = {name: torch.randn(3) for name in "abcd"} | {"e": torch.zeros(3), "count": torch.tensor(1)}
    model = Model(buffers | {"constant": torch.ones(3)}, forward=writes_in_every_way)
    before = copy.deepcopy(model.state_dict())
    prepared = Prepared(tmp_path, model, {"forward": (torch.zeros(3),)}, vectors(5), bench_iters=2)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert prepared.state == list(buffers)
    assert "ingot.functions" not in prepared.metadata
    assert {weight.name for weight in prepared.model.graph.initializer} == {*"abcd", "count"}
    state = prepared.replay()
    for _, arguments in vectors(5):
        model(*arguments)
    for name, value in state.items():
        np.testing.assert_allclose(value, getattr(model, name).numpy(), atol=1e-5)


def test_buffers_that_trade_places_and_a_delay_line_are_state(tmp_path):
    def forward(self, x):
        y = self.a - self.b + self.third
        self.set(a=self.b, b=self.a, third=self.second, second=self.first, first=x)
        return y

    buffers = {"a": torch.ones(3), "b": torch.zeros(3)} | {n: torch.zeros(3) for n in ("first", "second", "third")}
    prepared = Prepared(tmp_path, Model(buffers, forward=forward), {"forward": (torch.zeros(3),)})
    assert prepared.state == list(buffers)
    assert prepared.calls == ["forward"] * 4
    assert not prepared.inputs["0/x"].any()
    assert prepared.inputs["1/x"].all()
    prepared.replay()


def test_a_batch_norm_in_training_mode_keeps_its_statistics(tmp_path):
    model = Model({}, forward=lambda self, x: self.norm.train()(x) + self.norm.running_var)
    model.norm = nn.BatchNorm1d(3)
    prepared = Prepared(tmp_path, model, {"forward": (torch.randn(4, 3),)})
    assert prepared.replay()["norm.num_batches_tracked"] == 4


class Cache:
    """Holds a buffer too, as the caches of transformers do."""

    def __init__(self, rows):
        self.rows = [rows]


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(11, 4), nn.Linear(4, 11, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("keys", torch.zeros(2, 12, 4), persistent=False)
        self.register_buffer("length", torch.tensor(0))
        self.register_buffer("gain", torch.tensor(1.0))
        self.cache = Cache(self.keys)

    def prefill(self, ids):
        places = self.length + torch.arange(ids.shape[1])
        self.cache.rows[0].index_copy_(1, places, self.embed(ids) * torch.tensor([1.0, 2, 3, 4]))
        self.length += ids.shape[1]
        return self.head(ingot.tap(self.keys.sum(1), "sums")) * self.gain

    def decode(self, ids):
        return self.prefill(ids) + torch.tensor([0.5] * 11)

    def amplify(self):
        self.gain.fill_(2)

    def reset(self):
        self.length.zero_()


def ids(length):
    return (torch.arange(2 * length).view(2, length) % 11,)


def test_functions_share_their_weights_and_their_state(tmp_path):
    examples = {"prefill": ids(3), "decode": ids(1), "amplify": (), "reset": ()}
    calls = [("prefill", ids(5)), ("decode", ids(1)), ("amplify", ()), ("reset", ()), ("prefill", ids(1))]
    prepared = Prepared(tmp_path, Decoder(), examples, calls, dynamic_dim=["1=1..8@T:pre*/ids"], debug_taps=["sums"])
    assert prepared.metadata["ingot.functions"] == "prefill\ndecode\namplify\nreset"
    assert prepared.metadata["ingot.dynamic_dims"] == "1=1..3..8@prefill_T:prefill/ids"
    graph = prepared.model.graph
    assert [value.name for value in graph.input] == ["prefill/ids", "decode/ids", "keys", "length", "gain"]
    assert [(key.partition("/")[0], name) for key, name in prepared.updates.items() if "decode" not in key] == [
        ("amplify", "gain"),
        ("prefill", "keys"),
        ("prefill", "length"),
        ("reset", "length"),
    ]
    assert sum(weight.dims == [11, 4] for weight in graph.initializer) == 1
    assert len({node.name for node in graph.node}) == len(graph.node)
    assert "1/sums" in prepared.outputs
    assert prepared.replay()["length"] == 1


def test_a_constant_that_one_function_passes_on_from_another_is_state(tmp_path):
    methods = {
        "arm": lambda m: m.set(a=m.a.fill_(1)),
        "latch": lambda m: m.set(b=m.b.copy_(m.a)),
        "read": lambda m: m.b + 1,
    }
    model = Model({"a": torch.zeros(3), "b": torch.zeros(3)}, **methods)
    prepared = Prepared(tmp_path, model, dict.fromkeys(methods, ()))
    assert prepared.replay()["b"].tolist() == [1, 1, 1]


def test_functions_and_state_survive_the_rewrites_for_tensorrt(tmp_path):
    prepared = Prepared(tmp_path, Decoder(), {"prefill": ids(2), "reset": (), "decode": ids(1)}, trt_version="8.6")
    assert prepared.model.opset_import[0].version == 17
    assert prepared.replay()["length"] == 1


def test_the_rounds_end_where_a_cache_is_full(tmp_path):
    prepared = Prepared(tmp_path, Decoder(), {"prefill": ids(4), "decode": ids(1)}, dynamic_dim=["1=1..4:ids"])
    assert prepared.calls == ["prefill", "decode"] * 2
    assert "the reference ends after 4 call(s)" in prepared.notes[0]
    assert len(prepared.metadata["ingot.dynamic_dims"].splitlines()) == 2
    prepared.replay()


def test_a_buffer_may_be_named_like_an_input_a_weight_or_a_value(tmp_path):
    def forward(self, x):
        self.x.add_(x * self.weight)
        self.add.add_(1)
        self.model.weight.add_(self.add)
        return self.x + self.model.weight

    model = Model({"x": torch.ones(3), "add": torch.ones(3), "weight": torch.randn(3)}, forward=forward)
    model.model = Model({"weight": torch.ones(3)})
    prepared = Prepared(tmp_path, model, {"forward": (torch.ones(3),)})
    assert prepared.state == ["x", "add", "model.weight"]
    prepared.replay()


def put(target, key, value):
    target[key] = value


WRITES = {
    "index": lambda c, at, x: put(c, (slice(None), slice(None), at), x),
    "layer and index": lambda c, at, x: put(c, (1, slice(None), at), x),
    "two indices": lambda c, at, x: put(c[-1], (at % 3, at), x),
    "last axis": lambda c, at, x: put(c[0, 1:], (Ellipsis, 7, at % 4), x[:, 0]),
    "index_copy_": lambda c, at, x: c.unbind()[1].index_copy_(1, at, x.expand(3, -1, 4)),
    "index_add_": lambda c, at, x: c.chunk(2)[1][0, 2].index_add_(0, at, x, alpha=2),
    "index_fill_": lambda c, at, x: c[1].transpose(0, 1).index_fill_(0, at, 5),
    "scatter_": lambda c, at, x: c[1, 0].scatter_(0, at[:, None].expand(-1, 4), x),
    "slices": lambda c, at, x: put(c, (0, slice(1, None), slice(-9, -9 + 2 * x.shape[0], 2)), x),
    "in place twice": lambda c, at, x: c[1, :, : x.shape[0]].add_(x).mul_(2),
    "position": lambda c, at, x: put(c, (1, slice(None), at[0]), x[0]),
    "positions": lambda c, at, x: put(c, (at[0] % 2, Ellipsis, at[1], slice(1, 3)), x[:1, None, :2]),
    "from a position": lambda c, at, x: put(c, (1, slice(None), slice(n := at[0], n + x.shape[0])), x),
    "one row, thrice": lambda c, at, x: put(c[0, 0], slice(n := at[0], n + 3), x[:1]),
    "from a number": lambda c, at, x: put(c[1], (slice(None), slice(n := at[0].item(), n + x.shape[0])), x),
    "added at a position": lambda c, at, x: put(c[1, 2], at[0], c[1, 2][at[0]].add_(x[0])),
    "indices apart": lambda c, at, x: put(
        c[:, :, 100:].permute(2, 1, 3, 0), (at % 400, slice(None), at % 4), x[:, :3, None]
    ),
    "a grid of indices": lambda c, at, x: put(c[1:, :, 1:], (slice(None), at[:2, None] % 2, at - 9), x),
    "one element": lambda c, at, x: put(c, (1, 2, 3, 0), x.sum()),
    "reshaped": lambda c, at, x: put(c.view(6, 500, 4)[4].unsqueeze(0), (slice(None), at), x),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_to_a_cache_scatters_only_its_own_elements(tmp_path, write):
    def forward(self, at, x):
        write(self.cache, at, x)
        return self.cache * 1

    calls = [("forward", (torch.tensor(at), torch.randn(len(at), 4))) for at in ([4, 499], [3, 6, 5])]
    model = Model({"cache": torch.randn(2, 3, 500, 4)}, forward=forward)
    prepared = Prepared(tmp_path, model, dict(calls[:1]), calls, dynamic_dim=["0=2..3@n:*"])
    prepared.replay()

    nodes = prepared.model.graph.node
    assert not [node for node in nodes if node.op_type == "Where" and "cache" in node.input]
    scattered = [node.input[2] for node in nodes if node.op_type.startswith("Scatter")]
    prepared.model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in scattered)
    session = onnxruntime.InferenceSession(prepared.model.SerializeToString())
    sizes = [
        math.prod(x.shape) for x in session.run(scattered, {"at": prepared.inputs["0/at"], "x": prepared.inputs["0/x"]})
    ]
    assert 0 < max(sizes) <= 2 * 3 * 2 * 4


def test_an_index_past_the_end_of_a_view_does_not_reach_its_neighbour(tmp_path):
    model = Model({"cache": torch.zeros(8)}, forward=lambda self, at: put(self.cache[:4], at, 1.0))
    prepared = Prepared(tmp_path, model, {"forward": (torch.tensor([-1]),)})
    assert prepared.replay()["cache"].tolist() == [0, 0, 0, 1, 0, 0, 0, 0]
    prepared.inputs["0/at"] += 5
    with pytest.raises(Exception, match=r"ind(ex|ice)"):
        prepared.replay()


def with_view():
    model = Model({"a": torch.zeros(6)}, forward=lambda self, x: self.half_of_it.add_(x) + 1)
    model.half_of_it = model.a[:3]
    return model


def one(**methods):
    return Model({"a": torch.zeros(3), "b": torch.ones(3)}, **methods)


def remembering(**methods):
    model = one(**methods)
    model.memory, model.mode = torch.zeros(3), 0
    return model


ZEROS = torch.zeros(4)
REFUSED = {
    "grows": (lambda: one(forward=lambda m, x: m.set(a=torch.cat([m.a, x]))), r"'a' from float32\[3\] to float32\[6\]"),
    "type": (lambda: one(forward=lambda m, x: m.set(a=x.double())), r"'a' from float32\[3\] to float64"),
    "data": (lambda: one(forward=lambda m, x: setattr(m.a, "data", m.a + x)), "sets the .data of its buffer 'a'"),
    "view": (with_view, "its buffer 'a', and also reaches that memory by way of a view"),
    "overlap": (
        lambda: Model({"a": ZEROS[:3], "b": ZEROS[1:]}, forward=lambda m, x: m.a.add_(x) + m.b),
        "'a' and 'b', which share memory",
    ),
    "one tensor": (
        lambda: Model({"a": ZEROS, "b": ZEROS}, forward=lambda m, x: m.set(a=m.b + x.sum())),
        "its buffer 'a' and its buffer 'b' start as one tensor",
    ),
    "left shared": (
        lambda: one(forward=lambda m, x: m.a.add_(x), other=lambda m, x: m.set(a=m.b)),
        "its buffer 'a', in place, and also sets it to a tensor that it keeps elsewhere",
    ),
    "attribute": (
        lambda: remembering(forward=lambda m, x: x + m.memory, other=lambda m, x: m.set(memory=x * 2)),
        "its attribute 'memory', but an engine keeps only buffers",
    ),
    "mode": (
        lambda: remembering(forward=lambda m, x: x * m.mode, other=lambda m, x: m.set(mode=1)),
        "its attribute 'mode'",
    ),
    "late counter": (
        lambda: remembering(forward=lambda m, x: x * (m.mode > 9), other=lambda m, x: m.set(mode=m.mode + 1)),
        "its attribute 'mode'",
    ),
    "idle": (lambda: one(forward=lambda m, x: x + 1, other=lambda m, x: None), "in 'other', other returned no tensor"),
}


@pytest.mark.parametrize(("make", "problem"), REFUSED.values(), ids=REFUSED)
def test_what_state_cannot_express_is_refused(tmp_path, make, problem):
    model = make()
    examples = {name: (torch.ones(3),) for name in ("forward", "other") if hasattr(model, name)}
    with pytest.raises(PrepareError, match=problem):
        Prepared(tmp_path, model, examples)
    assert not model.a.any()


@pytest.mark.parametrize(
    ("examples", "options", "problem"),
    [
        ({"absent": ()}, {}, "'absent' is not the name of a method of Decoder"),
        ({"reset": ids(1)}, {}, r"1 value\(s\), which don't fit reset\(\)"),
        ({}, {"dynamic_dim": ["1=1..8:x*"]}, r"no input 'x\*' \(it has: 0 'prefill/ids', 1 'decode/ids'\)"),
        ({}, {"dynamic_dim": ["1=2..8:ids"]}, "in 'decode', --dynamic-dim: 'ids' axis 1 is 1 in the example"),
        ({}, {"calls": [("prefill", ids(4))]}, r"call 0 .* 'ids' is torch.int64 \[2, 4\], but .*--dynamic-dim"),
        ({}, {"calls": [("step", ())]}, "the functions are prefill, decode"),
        ({}, {"calls": [("prefill", ids(3))] * 5}, "call 4 of the recorded run, of 'prefill', failed"),
        ({}, {"plugin": ["a::B=Linear"]}, "--plugin needs a model of one function"),
    ],
)
def test_a_mistake_about_the_functions_is_explained(tmp_path, examples, options, problem):
    with pytest.raises(PrepareError, match=problem):
        Prepared(tmp_path, Decoder(), {"prefill": ids(3), "decode": ids(1)} | examples, **options)


FILE = """
import torch
class Model(torch.nn.Module):
    def forward(self, x): return x
    def step(self, x): return x
    def reset(self): pass
"""


@pytest.mark.parametrize(
    ("text", "functions", "calls"),
    [
        ("def get_entry_points(): return {'step': torch.ones(1), 'reset': ()}", ["step", "reset"], None),
        ("def get_entry_points(): return {'reset': []}\ndef get_fwd_args(): return 1,", ["forward", "reset"], None),
        (
            "def get_entry_points(): return {'step': (1,), 'reset': ()}\n"
            "def get_later_args(): return [(2,), ('reset', ()), ('step', (3,))]",
            ["step", "reset"],
            [("step", (1,)), ("reset", ()), ("step", (2,)), ("reset", ()), ("step", (3,))],
        ),
    ],
)
def test_a_model_file_gives_entry_points_and_later_calls(tmp_path, monkeypatch, text, functions, calls):
    monkeypatch.setattr("sys.path", list(sys.path))
    monkeypatch.setattr("sys.argv", [])
    (tmp_path / "a model.py").write_text(FILE + text)
    source = model_file.load(tmp_path / "a model.py")
    assert (list(source.entry_points), source.calls) == (functions, calls)
