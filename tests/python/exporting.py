"""Exports a module in this process, and checks the file against eager torch in onnxruntime."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch

from ingot._prepare import dynamic_dims, eager, export, files, flatten, tensorrt
from ingot._prepare.events import Events
from ingot._prepare.flatten import FlatModel


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *x):
        return self.function(*x)


@dataclasses.dataclass
class Exported:
    flat: FlatModel
    path: Path
    model: onnx.ModelProto
    notes: list[str]

    def check(self, *inputs: torch.Tensor) -> None:
        with eager.plain_inference():
            expected = self.flat.named_outputs(*(tensor.clone() for tensor in inputs))
        feed = {name: tensor.numpy() for name, tensor in zip(self.flat.inputs, inputs, strict=True)}
        got = onnxruntime.InferenceSession(self.path).run(list(expected), feed)
        for output, tensor in zip(got, expected.values(), strict=True):
            np.testing.assert_allclose(output, tensor.detach().numpy(), rtol=1e-6, atol=1e-5, strict=True)


def export_module(module, arguments, folder, *, taps=(), dims=(), trt_version=None) -> Exported:
    """`dims` are as the `ingot` program passes them: AXIS=MIN..[OPT..]MAX[@SYMBOL]:INPUT."""
    flat = FlatModel(module.eval(), arguments, taps)
    log = folder.with_name(f"{folder.name}.events")
    log.write_text("")
    path = folder / "model.onnx"
    release = tensorrt.Release.parse(trt_version) if trt_version else None
    function = flatten.Function(flat, dynamic_dims.resolve(dims, flat.inputs))
    export.export([function], [eager.outputs(flat)], path, Events(log), release)
    files.write_npz(folder / "inputs.npz", flat.inputs)
    onnx.checker.check_model(path, full_check=True)
    events = map(json.loads, log.read_text().splitlines())
    result = Exported(flat, path, onnx.load(path), [event["message"] for event in events if event["event"] == "note"])
    result.check(*flat.inputs.values())
    return result


def names(values):
    return [value.name for value in values]
