"""Turns a write through views of an input, which is how state is traced, into one scatter of the elements written.

PyTorch would write `cache[layer, :, position] = x` into a copy of `cache[layer]`, and then store all of that copy.
"""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ingot._prepare.aten.rules.table import along, cast, positions, scalar
from ingot._prepare.writes import written_arguments

aten: Any = torch.ops.aten

# ("select", axis, index), ("slice", axis, start, step), ("permute", order) or ("unsqueeze", axis).
_Step = tuple[Any, ...]
_Indices = Sequence[torch.Tensor | None]

_PIECES = (aten.split.Tensor, aten.split_with_sizes.default, aten.chunk.default)
_INDEXED = (
    aten.index_put_.default,
    aten.index_copy_.default,
    aten.index_add_.default,
    aten.index_fill_.int_Scalar,
    aten.scatter_.src,
    aten.scatter_add_.default,
)


def _arguments(node: torch.fx.Node) -> list[Any]:
    """All of them, by position."""
    target: Any = node.target
    rest = target._schema.arguments[len(node.args) :]
    return [*node.args, *(node.kwargs.get(one.name, one.default_value) for one in rest)]


def _step_to(view: torch.fx.Node) -> tuple[torch.fx.Node, list[_Step]] | None:
    """The tensor that this is a view of, and how. Returns None for a node that is none of the usual views."""
    if view.target is operator.getitem:
        pieces: Any = view.args[0]
        number: Any = view.args[1]
        if pieces.target is aten.unbind.int:
            whole, axis = _arguments(pieces)
            return whole, [("select", axis, number)]
        if pieces.target not in _PIECES:
            return None
        whole, _, axis = _arguments(pieces)
        start = sum(piece.shape[axis] for piece in pieces.meta["val"][:number])
        return (whole, [("slice", axis, start, 1)]) if isinstance(start, int) else None
    if not isinstance(view.target, torch._ops.OpOverload) or not view.args:
        return None
    whole, *args = _arguments(view)
    if view.target in (aten.alias.default, aten.detach.default) or written_arguments(view.target, view.args, {}) == [
        whole
    ]:
        return None if torch.Tag.inplace_view in view.target.tags else (whole, [])
    if view.target in (aten.slice.Tensor, aten.narrow.default):
        if statically_known_true(view.meta["val"].shape[args[0]] == whole.meta["val"].shape[args[0]]):
            return whole, []
        return whole, [("slice", args[0], args[1] or 0, args[3] if view.target is aten.slice.Tensor else 1)]
    if view.target is aten.transpose.int and (order := list(range(view.meta["val"].dim()))):
        order[args[0]], order[args[1]] = order[args[1]], order[args[0]]
        return whole, [("permute", order)]
    kinds = {aten.select.int: "select", aten.permute.default: "permute", aten.unsqueeze.default: "unsqueeze"}
    return (whole, [(kinds[view.target], *args)]) if view.target in kinds else None


def _as_indices(op: Any, view: torch.Tensor, args: Sequence[Any]) -> tuple[_Indices, torch.Tensor, bool]:
    """The arguments with which index_put would make the same write."""
    if op is aten.index_put_.default:
        return args[0], args[1], args[2]
    axis, index, source = args[0] % view.dim(), args[1], args[2]
    if op in (aten.scatter_.src, aten.scatter_add_.default):
        indices = [along(positions(size, view), other, view.dim()) for other, size in enumerate(index.shape)]
        indices[axis] = index
        return indices, source[tuple(map(slice, index.shape))], op is aten.scatter_add_.default
    if op is aten.index_fill_.int_Scalar:
        source = scalar(source, view)
    elif op is aten.index_add_.default and args[3] != 1:
        source = source * args[3]
    return [*[None] * axis, index.reshape(-1)], source, op is aten.index_add_.default


def _follow(base: torch.Tensor, steps: Sequence[_Step]) -> tuple[list[int | None], dict[int, torch.Tensor]]:
    """Returns the base's axis for each of the view's, and the coordinates that are left of each axis that was cut."""
    sources: list[int | None] = list(range(base.dim()))
    kept: dict[int, torch.Tensor] = {}
    for kind, axis, *rest in steps:
        if kind == "permute":
            sources = [sources[other] for other in axis]
        elif kind == "unsqueeze":
            sources.insert(axis % (len(sources) + 1), None)
        elif (source := sources.pop(axis) if kind == "select" else sources[axis]) is not None:
            known = kept[source] if source in kept else positions(base.shape[source], base)
            chosen = aten.scalar_tensor.default(rest[0], dtype=torch.int64, device=base.device).reshape(1)
            if kind == "slice":
                first = torch.where(chosen < 0, chosen + known.shape[0], chosen).clamp(min=0)
                chosen = first + positions(rest[2], base) * rest[1]
            kept[source] = known[chosen]
    return sources, kept


def _layout(rank: int, indices: Mapping[int, torch.Tensor]) -> list[int | None]:
    """The axes of a tensor that has been indexed, each as the tensor's own axis, or None for one of the indices'."""
    others: list[int | None] = [axis for axis in range(rank) if axis not in indices]
    # The indices' axes take the place of the indexed ones if those are neighbours, and otherwise come first.
    place = min(indices) if indices and max(indices) - min(indices) < len(indices) else 0
    return [*others[:place], *[None] * max((index.dim() for index in indices.values()), default=0), *others[place:]]


def _write(name: str, base: torch.Tensor, steps: Sequence[_Step], view: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """Does what the in-place operator `name` would do to `view`. The decomposition of the program traces this."""
    op = operator.attrgetter(name)(aten)
    listed, values, accumulate = (
        _as_indices(op, view, args) if op in _INDEXED else ([], op(view.clone(), *args, **kwargs), False)
    )
    indices = {axis: cast(index, torch.int64) for axis, index in enumerate(listed) if index is not None}
    sources, coordinates = _follow(base, steps)
    if not coordinates:  # Only axes that the view itself had added were cut.
        return view.index_put_(tuple(listed), values, accumulate) if indices else view.copy_(values)  # type: ignore[arg-type]
    layout = _layout(view.dim(), indices)

    # The axes that are written whole go last and get no index, so that each row of the scatter is as long as can be.
    whole = {
        source: layout.index(axis)
        for axis, source in enumerate(sources)
        if source is not None and source not in coordinates and axis not in indices
    }
    rows = [place for place in range(len(layout)) if place not in whole.values()]
    after_indices = next((n for n, place in enumerate(reversed(rows)) if layout[place] is None), 0)
    for axis, source in enumerate(sources):
        if source is not None and axis in indices:
            # Looking the index up makes one past the view's end an error, not its neighbour's element.
            index = coordinates[source][indices[axis].unsqueeze(0)][0] if source in coordinates else indices[axis]
            coordinates[source] = index.reshape([*index.shape, *[1] * after_indices])
        elif source in coordinates:
            coordinates[source] = along(coordinates[source], rows.index(layout.index(axis)), len(rows))
    values = cast(values, base.dtype).reshape([*[1] * (len(layout) - values.dim()), *values.shape])
    values = values.permute([*rows, *whole.values()])
    padded = (x.reshape([*[1] * (len(rows) - x.dim()), *x.shape]) for x in coordinates.values())
    scattered = torch.broadcast_tensors(*padded)
    base.permute([*coordinates, *whole]).index_put_(scattered, values, accumulate)
    return view


def _is_state(node: torch.fx.Node, state: Sequence[torch.fx.Node]) -> bool:
    """Whether the node is a state tensor, or all of one in another shape."""
    while node not in state:
        if node.target not in (aten.view.default, aten.reshape.default, aten.flatten.using_ints):
            return False
        node = node.all_input_nodes[0]
    return True


def _has_mask(node: torch.fx.Node) -> bool:
    indices: Any = node.args[1] if node.target is aten.index_put_.default else []
    return any(index is not None and index.meta["val"].dtype in (torch.bool, torch.uint8) for index in indices)


def _size_of(node: torch.fx.Node, axis: int) -> Any:
    if isinstance(size := node.meta["val"].shape[axis], int):
        return size
    with node.graph.inserting_after(node):
        result = node.graph.call_function(aten.sym_size.int, (node, axis % node.meta["val"].dim()))
    result.meta["val"] = size
    return result


def _path_to(view: torch.fx.Node) -> tuple[torch.fx.Node, list[_Step]]:
    """Follows the views as far back as it can. Each slice's step gets its length as a last item."""
    steps: list[_Step] = []
    while view.op == "call_function" and (found := _step_to(view)):
        steps[:0] = [(*step, _size_of(view, step[1])) if step[0] == "slice" else step for step in found[1]]
        view = found[0]
    return view, steps


def scatter_directly(module: torch.fx.GraphModule, state_count: int) -> None:
    """The last `state_count` placeholders of the graph are state."""
    if not state_count:
        return
    state = module.graph.find_nodes(op="placeholder")[-state_count:]
    writes = []
    for node in list(module.graph.nodes):
        op = node.target
        if not node.args or written_arguments(op, node.args, node.kwargs) != [node.args[0]] or op.namespace != "aten":
            continue
        if (
            torch.Tag.inplace_view in op.tags
            or _has_mask(node)
            or (not node.args[0].meta["val"].dim() and op in _INDEXED)
        ):
            continue
        base, steps = _path_to(node.args[0])
        cuts = sum(step[0] in ("select", "slice") for step in steps)
        # The exporter itself makes one scatter of a plain write through one cut.
        if _is_state(base, state) and cuts >= (1 if op in _INDEXED else 2):
            writes.append((node, base, steps))
    for node, base, steps in writes:
        args, kwargs = (_arguments(node), {}) if node.target in _INDEXED else (node.args, node.kwargs)
        node.args, node.kwargs, node.target = (node.target.__name__, base, steps, *args), kwargs, _write
    module.recompile()
