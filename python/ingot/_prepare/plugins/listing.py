"""plugins.json, and the files in plugin_candidates/ from which a plugin is generated or checked."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
import torch
from onnx_ir.tensor_adapters import to_torch_dtype

from ingot._prepare import files
from ingot._prepare.plugins.region import Candidate, Region
from ingot._prepare.plugins.trace import Trace

_FORMAT_VERSION = 1
_FOLDER = "plugin_candidates"
PLUGIN_VERSION = "1"


def _weight(value: ir.Value) -> torch.Tensor:
    tensor = value.const_value
    assert tensor is not None
    if tensor.size == 0:
        return torch.empty(tensor.shape.numpy(), dtype=to_torch_dtype(tensor.dtype))
    return torch.frombuffer(bytearray(tensor.tobytes()), dtype=to_torch_dtype(tensor.dtype)).view(tensor.shape.numpy())


def _write_json(path: Path, plugins: Sequence[Mapping[str, Any]]) -> None:
    path.write_text(json.dumps({"format_version": _FORMAT_VERSION, "plugins": plugins}, indent=1) + "\n", "ascii")


class Listing:
    """Regions with one signature are one variant of their plugin, and the first of them gives its samples."""

    def __init__(self, folder: Path, trace: Trace) -> None:
        self._folder = folder
        self._trace = trace
        self._plugins: dict[str, dict[str, Any]] = {}
        (folder / _FOLDER).mkdir(exist_ok=True)

    def add(
        self, namespace: str, name: str, selector: str, region: Region, candidate: Candidate, node: Mapping[str, Any]
    ) -> None:
        empty = {"namespace": namespace, "name": name, "version": PLUGIN_VERSION, "selectors": []}
        plugin = self._plugins.setdefault(name, {**empty, "variants": [], "nodes": []})
        if selector not in plugin["selectors"]:
            plugin["selectors"].append(selector)
        signatures = [variant["signature"] for variant in plugin["variants"]]
        if candidate.signature not in signatures:
            stem = f"{name}.{len(signatures)}" if signatures else name
            self._write_variant(stem, region, candidate, with_program=not signatures)
            plugin["variants"].append({"signature": candidate.signature, "files": stem, **candidate.tensors})
            signatures.append(candidate.signature)
        plugin["nodes"].append({**node, "variant": signatures.index(candidate.signature)})

    def _write_variant(self, stem: str, region: Region, candidate: Candidate, with_program: bool) -> None:
        folder = self._folder / _FOLDER
        onnx.save(candidate.model, folder / f"{stem}.onnx")
        sample = self._trace.sample
        arrays = (*map(sample, region.inputs), *map(_weight, region.weights), *map(sample, region.outputs))
        names = (entry["name"] for entries in candidate.tensors.values() for entry in entries)
        files.write_npz(folder / f"{stem}.npz", dict(zip(names, arrays, strict=True)))
        if with_program:
            # Given a path, torch names the archive's entries after it, and then can't read some of those names.
            with (folder / f"{stem}.pt2").open("wb") as stream:
                torch.export.save(self._trace.program(region.inputs, region.outputs), stream)

    def write(self) -> None:
        _write_json(self._folder / "plugins.json", list(self._plugins.values()))
        for name, plugin in self._plugins.items():
            _write_json(self._folder / _FOLDER / f"{name}.json", [plugin])
