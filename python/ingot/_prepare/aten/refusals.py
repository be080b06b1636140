"""Collects the calls that can't be exported, so that one error names them all."""

from collections.abc import Mapping
from typing import Any

from ingot._prepare import origins
from ingot._prepare.errors import PrepareError, users_lines_in

_MOST_SHOWN = 10


class RefusedOperators(PrepareError):
    def __init__(self, message: str, modules: Mapping[str, str]) -> None:
        super().__init__(message)
        self.modules = modules  # For the path of each torch module at fault, what it lacks.


class Refusals:
    def __init__(self) -> None:
        self._places: dict[str, str] = {}
        self._modules: dict[str, str] = {}

    def add(self, what: str, meta: Mapping[str, Any]) -> None:
        """`what` names the operator and any arguments at fault. `meta` is that of the call's node."""
        # A call that a rule has refused stays in the graph, where it is found again.
        what = next((known for known in self._places if known.startswith(f"{what} ")), what)
        path, function = origins.module_path(meta), origins.function_name(meta)
        within = [f"a step of {function}"] if function and f".{function}" not in what else []
        within += [f"in torch module {path}"] if path else []
        place = f" ({', '.join(within)})" if within else ""
        self._places.setdefault(what, place + users_lines_in(meta.get("stack_trace") or ""))
        self._modules.setdefault(path, what)

    def raise_any(self) -> None:
        if not self._places:
            return
        lines = [
            f"it has no ONNX form for {what}; write that step with other operators{place}"
            for what, place in self._places.items()
        ]
        if len(lines) > _MOST_SHOWN:
            lines[_MOST_SHOWN:] = [f"and {len(lines) - _MOST_SHOWN} more operator(s)"]
        raise RefusedOperators("the model can't be exported: " + "\n".join(lines), self._modules)
