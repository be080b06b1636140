"""Gives a dynamo graph its modules back, so that messages and pins can name them.

Dynamo flattens a model into one graph, and notes on each node where it came from. An export learns of modules only by
seeing them called. So each node is run inside an empty module that lies where its own did.
"""

import re
from collections.abc import Callable
from typing import Any

from torch import fx, nn

# Dynamo writes a path as the expression that reaches it, such as L['self'].blocks[1]._modules['fc'].
_ROOT = re.compile(r"[LG]\['[^']*'\]")
_STEP = re.compile(r"\w+")


class _Scope(nn.Module):
    def forward(self, work: Callable[[], Any]) -> Any:
        return work()


def _path_of(node: fx.Node) -> list[str]:
    stack = node.meta.get("nn_module_stack")
    if not stack:
        return []
    source, _ = next(reversed(stack.values()))
    return [step for step in _STEP.findall(_ROOT.split(source, maxsplit=1)[-1]) if step != "_modules"]


def _scope_at(root: nn.Module, path: list[str]) -> nn.Module:
    for step in path:
        # add_module would refuse a name that the root uses for something else.
        child = root._modules.setdefault(step, _Scope())
        assert child is not None
        root = child
    return root


class InScopes(fx.Interpreter):
    """Runs the graph. The empty modules are added to `root`."""

    def __init__(self, graph: fx.GraphModule, root: nn.Module) -> None:
        super().__init__(graph)
        self.extra_traceback = False
        calls = (node for node in graph.graph.nodes if node.op.startswith("call_"))
        self._scopes = {node: _scope_at(root, path) for node in calls if (path := _path_of(node))}

    def run_node(self, node: fx.Node) -> Any:
        run = super().run_node
        return self._scopes[node](lambda: run(node)) if node in self._scopes else run(node)
