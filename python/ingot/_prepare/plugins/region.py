"""The edge of the nodes that one plugin node replaces, and those nodes as an ONNX model of their own."""

import dataclasses
import hashlib
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ingot._prepare import fx_nodes
from ingot._prepare.dynamic_dims import METADATA_KEY
from ingot._prepare.plugins.neighbours import Storage
from ingot._prepare.plugins.trace import Trace, Varying

# Stored integers up to this many may be sizes or axes, so they are part of the region and not a weight.
_MOST_SETTINGS = 64


def _is_weight(value: ir.Value) -> bool:
    tensor = value.const_value
    assert tensor is not None
    return tensor.dtype.is_floating_point() or tensor.size > _MOST_SETTINGS


def _bodies(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.type == onnx.AttributeProto.GRAPH)


def _rename(node: onnx.NodeProto, names: dict[str, str]) -> None:
    """Values that `names` lacks are numbered, so that equal regions give equal bytes."""

    def new(old: str) -> str:
        return names.setdefault(old, f"t{len(names)}") if old else ""

    for field in ("name", "metadata_props", "doc_string"):
        node.ClearField(field)
    node.input[:] = map(new, node.input)
    for attribute in node.attribute:
        if attribute.type == onnx.AttributeProto.TENSOR:
            attribute.t.ClearField("name")
    for body in _bodies(node):
        body.name = "body"
        body.ClearField("value_info")
        body.ClearField("metadata_props")
        for inner in body.node:
            _rename(inner, names)
        for declared in (*body.input, *body.output, *body.initializer):
            declared.name = new(declared.name)
    node.output[:] = map(new, node.output)


def _constant(name: str, elements: Any) -> onnx.NodeProto:
    return onnx.helper.make_node("Constant", [], [name], value=onnx.numpy_helper.from_array(elements))


def _axes_read(node: ir.Node, sizes: Sequence[int | Varying]) -> Sequence[int | Varying]:
    return sizes[node.attributes.get_int("start", 0) : node.attributes.get_int("end")]


def fold_size_reader(node: ir.Node, trace: Trace) -> None:
    """Makes a constant of a Shape or a Size whose answer never changes."""
    assert node.inputs[0] is not None
    sizes = _axes_read(node, trace.sizes(node.inputs[0]))
    if all(isinstance(size, int) for size in sizes):
        elements = np.array(sizes, np.int64)
        tensor = ir.tensor(elements if node.op_type == "Shape" else np.array(elements.prod()))
        node.op_type = "Constant"
        node.resize_inputs(0)
        node.attributes.clear()
        node.attributes.add(ir.AttrTensor("value", tensor))


@dataclasses.dataclass(frozen=True)
class Candidate:
    """A region as a model whose inputs are x0, x1, ... and w0, w1, ..., and whose outputs are y0, y1, ..."""

    model: onnx.ModelProto
    tensors: dict[str, list[dict[str, Any]]]  # As plugins.json describes them.
    signature: str


class Region:
    """The nodes that a plugin replaces. It also gets copies of those that compute its constants and sizes, since the
    rest of the model may need the originals.
    """

    def __init__(
        self, nodes: Sequence[ir.Node], outputs: Sequence[ir.Value], fixed: Collection[ir.Node], trace: Trace
    ) -> None:
        self.nodes = nodes
        self.outputs = list(outputs)
        self.weights: list[ir.Value] = []
        self._fixed = fixed
        self._trace = trace
        read = dict.fromkeys(value for node in nodes for value in fx_nodes.values_read(node))
        self.inputs = [value for value in read if self._is_data(value) and value.producer() not in nodes]
        self._present = set(self.inputs)
        self._protos: list[onnx.NodeProto] = []
        for node in nodes:
            self._add_node(node)

    def _is_data(self, value: ir.Value) -> bool:
        return not value.is_initializer() and value.producer() not in self._fixed

    def _add_node(self, node: ir.Node) -> None:
        operands = [value for value in fx_nodes.values_read(node) if value not in self._present]
        self._present.update(node.outputs)
        if node.op_type in fx_nodes.SIZE_READERS and operands and self._add_sizes(node, operands[0]):
            return
        for value in operands:
            self._add_value(value)
        self._protos.append(ir.to_proto(node))

    def _add_value(self, value: ir.Value) -> None:
        if value in self._present:
            return
        self._present.add(value)
        if self._is_data(value):
            self.inputs.append(value)
        elif isinstance(size := self._trace.as_size(value), Varying) and size in self._places():
            # torch computes it from the model's inputs, which the region would then need.
            self._add_size(f"{value.name}/axis", size)
            self._protos.append(onnx.helper.make_node("Squeeze", [f"{value.name}/axis"], [str(value.name)]))
        elif (producer := value.producer()) is not None:
            self._add_node(producer)
        elif _is_weight(value):
            self.weights.append(value)
        else:
            assert value.const_value is not None
            self._protos.append(_constant(str(value.name), value.const_value.numpy()))

    def _places(self) -> dict[int | Varying, tuple[str, int]]:
        """Maps each size that the region's inputs have to an input and an axis where it can be read."""
        return {size: (str(x.name), axis) for x in self.inputs for axis, size in enumerate(self._trace.sizes(x))}

    def _add_size(self, name: str, size: int | Varying) -> None:
        if isinstance(size, int):
            self._protos.append(_constant(name, np.array([size], np.int64)))
        else:
            source, axis = self._places()[size]
            self._protos.append(onnx.helper.make_node("Shape", [source], [name], start=axis, end=axis + 1))

    def _add_sizes(self, node: ir.Node, outside: ir.Value) -> bool:
        """Takes the sizes of a tensor outside from the region's own inputs, if they have them all."""
        if not self._is_data(outside):
            return False
        sizes = _axes_read(node, self._trace.sizes(outside))
        if any(isinstance(size, Varying) and size not in self._places() for size in sizes):
            return False
        result = str(node.outputs[0].name)
        parts = [f"{result}/{i}" for i in range(len(sizes) + 1)]
        self._protos.append(_constant(parts[0], np.zeros(0, np.int64)))
        for part, size in zip(parts[1:], sizes, strict=True):
            self._add_size(part, size)
        whole = result if node.op_type == "Shape" else f"{result}/all"
        self._protos.append(onnx.helper.make_node("Concat", parts, [whole], axis=0))
        if whole != result:
            self._protos.append(onnx.helper.make_node("ReduceProd", [whole], [result], keepdims=0))
        return True

    def candidate(self, source: ir.Model, storage: Mapping[str | None, Storage]) -> Candidate:
        symbols: dict[Varying, str] = {}
        ranges = []
        names: dict[str, str] = {}
        declared = {}
        tensors: dict[str, list[dict[str, Any]]] = {"inputs": [], "weights": [], "outputs": []}
        for kind, letter, values in zip(tensors, "xwy", (self.inputs, self.weights, self.outputs), strict=True):
            for position, value in enumerate(values):
                name = names[str(value.name)] = f"{letter}{position}"
                assert value.dtype is not None and value.shape is not None
                shape: list[int | str | None] = []
                for axis, size in enumerate(value.shape.numpy() if kind == "weights" else self._trace.sizes(value)):
                    if isinstance(size, Varying) and kind == "inputs":
                        symbol = symbols.setdefault(size, f"D{len(symbols)}")
                        ranges.append(f"{axis}={size.min}..{size.opt}..{size.max}@{symbol}:{name}")
                    shape.append(symbols.get(size) if isinstance(size, Varying) else size)
                declared[name] = onnx.helper.make_tensor_value_info(name, value.dtype.value, shape)
                entry: dict[str, Any] = {"name": name, "dtype": value.dtype.numpy().name, "shape": shape}
                own = storage.get(value.name, Storage())
                if kind != "weights":
                    entry["order"] = own.order if len(own.order) == len(shape) else list(range(len(shape)))
                    entry["rounded"] = own.rounded and value.dtype == ir.DataType.FLOAT
                tensors[kind].append(entry)

        inputs = [info for name, info in declared.items() if name[0] != "y"]
        outputs = [info for name, info in declared.items() if name[0] == "y"]
        graph = onnx.helper.make_graph(self._protos, "candidate", inputs, outputs)
        labels = [node.name for node in graph.node]
        for node in graph.node:
            _rename(node, names)
        domains = {"", *(node.domain for node in graph.node)}
        opsets = [onnx.helper.make_opsetid(*entry) for entry in source.opset_imports.items() if entry[0] in domains]
        model = onnx.helper.make_model(graph, ir_version=source.ir_version, opset_imports=opsets)
        if ranges:
            model.metadata_props.add(key=METADATA_KEY, value="\n".join(ranges))
        signature = hashlib.sha256(model.SerializeToString(deterministic=True) + json.dumps(tensors).encode())
        for node, label in zip(model.graph.node, labels, strict=True):
            node.name = label
        return Candidate(model, tensors, signature.hexdigest()[:32])
