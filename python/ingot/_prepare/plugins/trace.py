"""What torch knows of the exported graph's values: their sizes as formulas, and their elements on the example."""

import dataclasses
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import onnx_ir as ir
import torch
from torch.export.graph_signature import InputKind

from ingot._prepare.dynamic_dims import DynamicDim
from ingot._prepare.errors import PrepareError, blame
from ingot._prepare.flatten import FlatModel


@dataclasses.dataclass(frozen=True)
class Varying:
    """A size that is chosen at run time, or follows from such sizes."""

    formula: str
    min: int
    opt: int
    max: int


class _Recorder(torch.fx.Interpreter):
    def __init__(self, module: torch.fx.GraphModule, wanted: Collection[torch.fx.Node]) -> None:
        super().__init__(module)
        self._wanted = wanted
        self.results: dict[torch.fx.Node, Any] = {}

    def run_node(self, n: torch.fx.Node) -> Any:
        # They hold for the sizes that were traced, which are at least 2 where the example has 1.
        if n.target in (torch.ops.aten._assert_scalar.default, torch.ops.aten._assert_tensor_metadata.default):
            return None
        result = super().run_node(n)
        if n in self._wanted or n.op in ("placeholder", "get_attr") or isinstance(result, int):
            self.results[n] = result
        return result


class Trace:
    """Make it while the values still have the exporter's names, which are those of torch's nodes."""

    def __init__(
        self, graph: ir.Graph, program: torch.export.ExportedProgram, model: FlatModel, dims: Sequence[DynamicDim]
    ) -> None:
        self._program = program
        self._model = model
        self.inputs = model.inputs
        by_name = {node.name: node for node in program.graph.nodes}
        values = (*graph.inputs, *(value for node in graph for value in node.outputs))
        self._nodes = {value: by_name[value.name] for value in values if value.name in by_name}
        inputs = dict(zip(model.inputs, graph.inputs, strict=True))
        sizes = ((self._example(inputs[dim.input]).shape[dim.axis], dim) for dim in dims)
        self._dims: dict[Any, DynamicDim] = {
            size.node.expr: dim for size, dim in sizes if isinstance(size, torch.SymInt)
        }
        self._results: dict[torch.fx.Node, Any] = {}

    def _example(self, value: ir.Value) -> Any:
        example = self._nodes[value].meta.get("val") if value in self._nodes else None
        if not isinstance(example, torch.Tensor):
            raise PrepareError(f"'{value.name}' crosses its edge, but is not a tensor in torch; move that edge")
        return example

    def sizes(self, value: ir.Value) -> list[int | Varying]:
        return [self._size(size, value) for size in self._example(value).shape]

    def as_size(self, value: ir.Value) -> int | Varying | None:
        """The size that a scalar holds, if it follows from those of the inputs."""
        example = self._nodes[value].meta.get("val") if value in self._nodes else None
        known = isinstance(example, torch.SymInt) and example.node.expr.free_symbols <= self._dims.keys()
        return self._size(example, value) if known and example is not None and value.shape == () else None

    def _size(self, size: int | torch.SymInt, value: ir.Value) -> int | Varying:
        if isinstance(size, int) or size.node.expr.is_number:
            return int(size)
        formula = size.node.expr
        if not formula.free_symbols <= self._dims.keys():
            raise PrepareError(f"'{value.name}' crosses its edge with a size that depends on data; move that edge")
        least, opt, most = (
            int(formula.subs({symbol: getattr(dim, end) for symbol, dim in self._dims.items()}))
            for end in ("min", "opt", "max")
        )
        least, most = min(least, opt, most), max(least, opt, most)
        return least if least == most else Varying(str(formula), least, opt, most)

    def run(self, wanted: Iterable[ir.Value]) -> None:
        """Computes these values, for `sample` and `program`."""
        given = iter(self._model.fresh_inputs())
        stored = {**self._program.state_dict, **self._program.constants}
        arguments = [
            next(given) if spec.kind == InputKind.USER_INPUT else stored[str(spec.target)]
            for spec in self._program.graph_signature.input_specs
        ]
        recorder = _Recorder(self._program.graph_module, {self._nodes[value] for value in wanted})
        with blame("running the exported model"):
            recorder.run(*arguments, enable_io_processing=False)
        self._results = recorder.results

    def sample(self, value: ir.Value) -> torch.Tensor:
        tensor: torch.Tensor = self._results[self._nodes[value]]
        return tensor.detach().clone(memory_format=torch.contiguous_format)

    def program(self, inputs: Sequence[ir.Value], outputs: Sequence[ir.Value]) -> torch.export.ExportedProgram:
        """Computes the outputs from the inputs at the example's sizes, and holds the weights that it needs."""
        graph = torch.fx.Graph()
        copies: dict[torch.fx.Node, Any] = {self._nodes[x]: graph.placeholder(f"x{i}") for i, x in enumerate(inputs)}
        needed = {self._nodes[value] for value in outputs}
        for node in reversed(self._program.graph.nodes):
            if node in needed and node not in copies and not isinstance(self._results.get(node), int):
                needed.update(node.all_input_nodes)
        held: dict[str, Any] = {}
        for node in self._program.graph.nodes:
            if node not in needed or node in copies:
                continue
            result = self._results.get(node)
            if isinstance(result, int):
                copies[node] = result
            elif node.op in ("placeholder", "get_attr"):
                held[node.name] = result.detach() if isinstance(result, torch.Tensor) else result
                copies[node] = graph.get_attr(node.name)
            else:
                copies[node] = graph.node_copy(node, copies.__getitem__)
                copies[node].meta = {}
        graph.output(tuple(copies[self._nodes[value]] for value in outputs))
        with blame("exporting its reference program"):
            return torch.export.export(torch.fx.GraphModule(held, graph), tuple(map(self.sample, inputs)))
