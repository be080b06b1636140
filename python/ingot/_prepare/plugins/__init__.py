"""`prepare --plugin`: puts a plugin's node in place of each region that a selector matches."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.passes import common as passes

from ingot import _native
from ingot._errors import Error
from ingot._prepare import fx_nodes, origins
from ingot._prepare.errors import PrepareError
from ingot._prepare.plugins import neighbours
from ingot._prepare.plugins.fold import fold_batch_norms
from ingot._prepare.plugins.listing import PLUGIN_VERSION, Listing
from ingot._prepare.plugins.region import Candidate, Region, fold_size_reader
from ingot._prepare.plugins.trace import Trace

__all__ = ["Trace", "carve"]

Fields = dict[ir.Node, dict[str, Any]]


@contextlib.contextmanager
def _naming(match: _native.Match) -> Iterator[None]:
    try:
        yield
    except PrepareError as error:
        raise PrepareError(f"--plugin '{match.selector}', at {match.module[0] or match.nodes[0]}: {error}") from error


def _results(graph: ir.Graph, nodes: Sequence[ir.Node], fixed: Collection[ir.Node], trace: Trace) -> list[ir.Value]:
    """The values of these nodes that the rest of the model needs."""
    inside = set(nodes)
    needed = set(graph.outputs)
    for node in reversed(graph):
        if node in inside or (node in fixed and needed.isdisjoint(node.outputs)):
            continue
        if node.op_type in fx_nodes.SIZE_READERS and not inside.isdisjoint(node.predecessors()):
            fold_size_reader(node, trace)
        needed.update(fx_nodes.values_read(node))
    if results := [value for node in nodes for value in node.outputs if value in needed]:
        return results
    raise PrepareError("the model needs only the sizes of what it computes")


def _node_name(match: _native.Match, taken: set[str]) -> str:
    stem = origins.name_stem(match.module[0], match.name)
    name = next(name for i in range(len(taken) + 1) if (name := f"{stem}_{i}" if i else stem) not in taken)
    taken.add(name)
    return name


def _spell(tensor: Mapping[str, Any]) -> str:
    return f"{tensor['dtype']}[{','.join(str(size) if isinstance(size, int) else '?' for size in tensor['shape'])}]"


@dataclasses.dataclass(frozen=True)
class _Site:
    match: _native.Match
    name: str
    region: Region
    candidate: Candidate
    parted_from: list[str]

    def replace(self, model: ir.Model, fields: Fields, current: dict[ir.Value, ir.Value]) -> None:
        """`current` has the values that took the place of earlier regions' outputs."""
        match, region = self.match, self.region
        attributes = {
            "plugin_namespace": match.namespace,
            "plugin_version": PLUGIN_VERSION,
            "ingot_signature": self.candidate.signature,
            "ingot_outputs": list(map(_spell, self.candidate.tensors["outputs"])),
        }
        inputs = [current.get(value, value) for value in (*region.inputs, *region.weights)]
        outputs = [ir.Value(name=value.name, type=value.type, shape=value.shape) for value in region.outputs]
        node = ir.node(match.name, inputs, attributes, domain=match.namespace, outputs=outputs, name=self.name)
        origin = origins.Origin(*match.module)
        origins.set_origin(node, origin)
        around = fields[region.nodes[0]].get("modules", [])
        modules = [module for module in around if len(module[0]) < len(origin.module_path)]
        fields[node] = {"op_type": match.name, **dataclasses.asdict(origin), "modules": [*modules, match.module]}

        model.opset_imports.setdefault(match.namespace, 1)
        model.graph.insert_before(region.nodes[-1], node)
        ir.convenience.replace_all_uses_with(region.outputs, outputs, replace_graph_outputs=True)
        current.update(zip(region.outputs, outputs, strict=True))

    def taps(self) -> dict[str, ir.Value]:
        ends = (("x", self.region.inputs), ("y", self.region.outputs))
        return {f"{self.name[1:]}.{letter}{i}": value for letter, values in ends for i, value in enumerate(values)}


def _find_sites(model: ir.Model, fields: Fields, selectors: Sequence[str], trace: Trace) -> list[_Site]:
    graph = model.graph
    try:
        matches = _native.match_selectors(fx_nodes.to_json(graph, fields), list(selectors))
    except Error as error:
        raise PrepareError(str(error)) from error
    by_name = {str(node.name): node for node in graph}
    positions = {name: position for position, name in enumerate(by_name)}
    matches.sort(key=lambda match: positions[match.nodes[-1]])
    for match in matches:
        if match.fold_conv_bn:
            with _naming(match):
                fold_batch_norms([by_name[name] for name in match.nodes], graph)
    passes.RemoveUnusedNodesPass()(model)

    fixed = fx_nodes.fixed_nodes(graph)
    regions = []
    for match in matches:
        nodes = [by_name[name] for name in match.nodes if by_name[name].graph is graph]
        with _naming(match):
            regions.append(Region(nodes, _results(graph, nodes, fixed, trace), fixed, trace))
    edges = (value for region in regions for value in (*region.inputs, *region.outputs))
    around = neighbours.ask_compiler(model, trace.inputs, edges)
    taken = {str(node.name) for node in fields}
    sites = []
    for match, region in zip(matches, regions, strict=True):
        with _naming(match):
            candidate = region.candidate(model, around.storage)
        sites.append(_Site(match, _node_name(match, taken), region, candidate, around.parted_from(region.nodes)))
    return sites


def _list(sites: Sequence[_Site], trace: Trace, folder: Path) -> None:
    listing = Listing(folder, trace)
    for site in sites:
        match, region = site.match, site.region
        node = {
            "name": site.name,
            "module_path": match.module[0],
            "replaces": match.nodes,
            "weights": [value.name for value in region.weights],
            "parted_from": site.parted_from,
        }
        with _naming(match):
            listing.add(match.namespace, match.name, match.selector, region, site.candidate, node)
    listing.write()


def _add_output(graph: ir.Graph, name: str, value: ir.Value, fields: Fields) -> None:
    if any(name == output.name for output in graph.outputs):
        raise PrepareError(f"--debug-plugin-taps: the model has an output '{name}' already; rename that tap")
    output = ir.Value(name=name, type=value.type, shape=value.shape)
    node = ir.node("Identity", [value], outputs=[output], name=f"/{name}")
    origins.set_origin(node, origins.Origin())
    fields[node] = {"op_type": node.op_type, **dataclasses.asdict(origins.Origin())}
    graph.append(node)
    graph.outputs.append(output)


def carve(
    model: ir.Model, fields: Fields, selectors: Sequence[str], with_taps: bool, trace: Trace, folder: Path
) -> dict[str, torch.Tensor]:
    """Changes the model and its `fields`, and writes the plugins' files. Returns torch's value of each new output."""
    sites = _find_sites(model, fields, selectors, trace)
    trace.run(value for site in sites for value in site.taps().values())
    _list(sites, trace, folder)

    current: dict[ir.Value, ir.Value] = {}
    for site in sites:
        site.replace(model, fields, current)
    taps = {name: value for site in sites for name, value in site.taps().items()} if with_taps else {}
    for name, value in taps.items():
        _add_output(model.graph, name, current.get(value, value), fields)
    try:
        model.graph.sort()
    except ValueError as error:
        raise PrepareError("--plugin: a region needs the size of a tensor that is computed from its results") from error
    passes.RemoveUnusedNodesPass()(model)
    return {name: trace.sample(value) for name, value in taps.items()}
