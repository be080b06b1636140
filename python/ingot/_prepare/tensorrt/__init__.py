"""Rewrites an exported model into ONNX that a release of TensorRT parses."""

import onnx_ir as ir
from onnx_ir.passes import common as passes

from ingot._prepare import origins
from ingot._prepare.errors import PrepareError
from ingot._prepare.tensorrt import constants, decompose, downgrade
from ingot._prepare.tensorrt.releases import Release
from ingot._prepare.tensorrt.rewrite import Unsupported

__all__ = ["Release", "adapt"]


def adapt(model: ir.Model, release: Release) -> None:
    """The nodes must have their origins, and keep them. The error lists every node that has no form in `release`."""
    constants.fold(model)
    passes.ShapeInferencePass(strict_mode=False)(model)
    decompose.slice_split_sequences(model)
    constants.fold(model)  # This runs again, because the last two steps may have made more values constant.
    passes.RemoveUnusedNodesPass()(model)

    problems = []
    # Iteration reaches the nodes that are inserted after the current one, so a replacement is adapted in its turn.
    for node in ir.traversal.RecursiveGraphIterator(model.graph):
        try:
            if not release.has(node):
                decompose.decompose(node)
                continue
            release.check_restrictions(node)
            downgrade.downgrade(node, model.opset_imports[""], release.opset)
        except Unsupported as reason:
            problems.append(f"\n  {origins.describe(node)}: {reason}")
    if problems:
        raise PrepareError(f"TensorRT {release} can't parse {len(problems)} node(s):{''.join(problems)}")
    model.opset_imports[""] = release.opset
    passes.RemoveUnusedNodesPass()(model)
    passes.NameFixPass()(model)
