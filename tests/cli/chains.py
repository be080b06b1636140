"""Small models whose numbers a test controls: chains of linear layers, and datasets for them."""

import dataclasses
import struct
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from cli.harness import SAMPLE_OUTPUTS, ingot, load, unpack

WIDTH = 256
ROWS = 512
Array = np.ndarray


def make_node(op: str, inputs: list[str], output: str, module: str = "", **attributes) -> onnx.NodeProto:
    node = helper.make_node(op, inputs, [output], name=f"/{output}", **attributes)
    if module:
        helper.set_metadata_props(node, {"ingot.module_path": module})
    return node


def save_model(path: Path, nodes: list, inputs: dict[str, list], weights: dict[str, Array]) -> Path:
    """The output is the last node's."""
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in inputs.items()],
        [helper.make_tensor_value_info(nodes[-1].output[0], onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10), path)
    return path


def noise(*shape: int, seed: int = 0) -> Array:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def plain_weights(layers: int) -> list[Array]:
    return [noise(WIDTH, WIDTH, seed=100 + i) * np.float32((2 / WIDTH) ** 0.5) for i in range(layers)]


def with_outlier(weights: list[Array], layer: int, factor: float = 3600) -> list[Array]:
    """Gives the layer's data one huge channel, which it ignores. In int8 that leaves few steps for the others."""
    weights[layer - 1][:, 0] *= factor
    weights[layer][0] = 0
    return weights


def with_overflow(weights: list[Array], layer: int) -> list[Array]:
    """The next layer scales it back, so fp32 gives the same outputs."""
    weights[layer] *= 1e5
    weights[layer + 1] *= 1e-5
    return weights


@dataclasses.dataclass
class Chain:
    """Layer i is the torch module `blocks.i.fc`, and gives `fc{i}`, then `relu{i}` unless it is the last."""

    folder: Path
    weights: list[Array]

    def __post_init__(self) -> None:
        self.folder.mkdir(exist_ok=True)
        nodes, last = [], "x"
        for i in range(len(self.weights)):
            nodes.append(make_node("MatMul", [last, f"w{i}"], f"fc{i}", f"blocks.{i}.fc"))
            nodes.append(make_node("Relu", [f"fc{i}"], last := f"relu{i}", f"blocks.{i}.act"))
        weights = {f"w{i}": w for i, w in enumerate(self.weights)}
        self.onnx = save_model(self.folder / "chain.onnx", nodes[:-1], {"x": [ROWS, WIDTH]}, weights)
        self.samples = noise(3, ROWS, WIDTH)
        self.dataset, self.npz = self.folder / "samples.npy", self.folder / "inputs.npz"
        np.save(self.dataset, self.samples)
        np.savez(self.npz, x=self.samples[0])
        self.package = self.folder / "chain.tgz"

    def tensors(self, x: Array) -> dict[str, Array]:
        values = {"x": x}
        for i, w in enumerate(self.weights):
            values[f"fc{i}"] = x @ w
            x = values[f"relu{i}"] = np.maximum(x @ w, 0)
        values.popitem()
        return values

    def words(self, command: str, *options) -> list:
        data = ["--dataset", self.dataset] if command == "calibrate" else ["--npz", self.npz]
        output = {"compile": self.package, "calibrate": self.folder / "chain.cache"}.get(command)
        return [command, "--onnx", self.onnx, *data, *options, *(["-o", output] if output else [])]

    def compile(self, *options, arch: str = "cpu"):
        return ingot(*self.words("compile", "-a", arch, *options))

    def calibrate(self, *options, arch: str = "cpu") -> Path:
        ingot(*self.words("calibrate", "-a", arch, *options))
        return self.folder / "chain.cache"

    def error(self) -> float:
        """Of the last package, on the sample, against NumPy."""
        name, expected = self.tensors(self.samples[0].astype(np.float64)).popitem()
        return relative_error(load(unpack(self.package, self.folder / "unpacked") / SAMPLE_OUTPUTS)[name], expected)


def relative_error(got: Array, expected: Array) -> float:
    return float(np.linalg.norm(got - expected) / np.linalg.norm(expected))


def read_ranges(cache: Path) -> dict[str, float]:
    """Without the lines that identify the model."""
    entries = (line.rsplit(": ", 1) for line in cache.read_text().splitlines()[1:] if not line.startswith("ingot."))
    return {name: 127 * struct.unpack(">f", bytes.fromhex(digits))[0] for name, digits in entries}


def write_ranges(cache: Path, ranges: dict[str, float]) -> Path:
    lines = [f"{name}: {struct.pack('>f', value / 127).hex()}" for name, value in ranges.items()]
    cache.write_text("\n".join(["TRT-8600-EntropyCalibration2", *lines]))
    return cache
