"""Puts Ingot's sparse operators in place of spconv's kernels, under its own classes."""

import contextlib
import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NoReturn
from unittest import mock

import torch
from spconv.pytorch import conv, core, functional, modules, pool
from torch import Tensor, nn

from ingot._prepare.errors import PrepareError
from ingot._prepare.sparse import operators
from ingot._prepare.sparse.capacities import Bound, Call, Capacities, Row
from ingot._prepare.sparse.geometry import Window, single_cell

# Bytes for each site: its key and its share of a hash table. Each candidate for a strided layer's sites takes about 25.
_SITE_BYTES = 24
_CANDIDATE_BYTES = 25


@dataclasses.dataclass(eq=False)
class _Sites:
    keys: Tensor
    coordinates: Tensor
    bound: Bound | None  # Known only in the export.
    # Layers with one window over one grid share their result's sites, so that their features can be added.
    reached: dict[tuple[Window, str], "_Sites"] = dataclasses.field(default_factory=dict)
    maps: set[object] = dataclasses.field(default_factory=set)
    version: int = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        self.version = self.coordinates._version


@dataclasses.dataclass(frozen=True)
class _Origin:
    """What an `indice_key` keeps for an inverse convolution."""

    sites: _Sites
    grid: list[Any]
    window: Window


def _size(value: Any) -> Any:
    """An int, or in the export a torch.SymInt if it comes from a tensor."""
    return torch.sym_int(value.item() if isinstance(value, Tensor) else value)  # type: ignore[no-untyped-call]


def _extent(x: Any) -> list[Any]:
    return [_size(x.batch_size), *map(_size, x.spatial_shape)]


def _as_tensor(extent: list[Any], like: Tensor) -> Tensor:
    if all(isinstance(size, int) for size in extent):
        return torch.tensor(extent, device=like.device)
    return torch.stack([torch.scalar_tensor(size, dtype=torch.int64, device=like.device) for size in extent])


def _window(layer: Any) -> Window:
    size, stride, padding, dilation = (
        tuple(map(int, sizes)) for sizes in (layer.kernel_size, layer.stride, layer.padding, layer.dilation)
    )
    if not layer.subm:
        return Window(size, stride, padding, dilation)
    if any(cells % 2 == 0 for cells in size):
        raise ValueError(f"a submanifold kernel's sizes must be odd, but are {list(size)}")
    return Window(size, (1,) * len(size), tuple(k // 2 * d for k, d in zip(size, dilation, strict=True)), dilation)


def _refusal(what: str) -> Callable[..., NoReturn]:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise NotImplementedError(f"Ingot doesn't take spconv's {what}")

    return refuse


class Layers:
    """Follows the sites through each call of the model, to count them, and in the export to give them capacities."""

    def __init__(self, model: nn.Module, capacities: Capacities, fixes_dense: bool) -> None:
        self._model = model
        self._names = {id(module): name for name, module in model.named_modules()}
        self._capacities = capacities
        self._fixes_dense = fixes_dense
        self.surveying = False
        self.derives_extent = False  # Known after the export.
        self._begin()

    def _begin(self, *_: object) -> None:
        self._known: list[_Sites] = []
        self._calls: Counter[str] = Counter()
        self.first_extents: list[list[Any]] = []  # Of the sets that the last call made from coordinates.
        self.strided: dict[tuple[int, ...], str] = {}  # The first layer that led to each extent, outside the export.

    def _call(self, name: str, count: Any = None) -> Call:
        call = (name, self._calls[name])
        self._calls[name] += 1
        if self.surveying and count is not None:
            self._capacities.counts[call].append(count)
        return call

    def _name(self, layer: nn.Module) -> str:
        return self._names.get(id(layer)) or type(layer).__name__

    def _report(self, call: Call, sites: _Sites, features: Tensor, map_bytes: int) -> None:
        if sites.bound is not None:
            capacity, largest = sites.bound.capacity, max(self._capacities.seen(call))
            label = call[0] + (f" (call {call[1] + 1})" if call[1] else "")
            feature_bytes = capacity * features.shape[1] * features.element_size()
            self._capacities.rows[call] = Row(label, largest, capacity, feature_bytes, map_bytes)

    def _sites_of(self, x: Any) -> _Sites:
        for sites in self._known:
            if sites.coordinates is x.indices and sites.version == x.indices._version:
                return sites
        extent = _extent(x)
        if len(extent) - 1 > operators.MOST_AXES:
            raise NotImplementedError(f"Ingot takes up to {operators.MOST_AXES} spatial axes, not {len(extent) - 1}")
        self.first_extents.append(extent)
        call = self._call("(input)", x.indices.shape[0])
        bound = None
        if torch.compiler.is_exporting():
            self.derives_extent |= not all(isinstance(size, int) for size in extent)
            earlier = sum(sites.bound.capacity for sites in self._known if sites.bound is not None)
            capacity = self._capacities.of_coordinates(call, earlier)
            bound = Bound(capacity, capacity, single_cell(len(extent) - 1))
        sites = _Sites(operators.sites(x.indices, _as_tensor(extent, x.indices)), x.indices, bound)
        self._report(call, sites, x.features, bound.capacity * _SITE_BYTES if bound else 0)
        self._known.append(sites)
        return sites

    def _reach(self, layer: Any, sites: _Sites, window: Window, extent: list[Any]) -> _Sites:
        if (window, str(extent)) not in sites.reached:
            bound, usual = None, 0
            if sites.bound is not None:
                call = (self._name(layer), self._calls[self._name(layer)])
                bound, usual = self._capacities.after(call, sites.bound, window, extent), self._capacities.seen(call)[0]
            else:
                self.strided.setdefault(tuple(extent), self._name(layer))
            capacity = bound.capacity if bound else 0
            keys = operators.active_sites(sites.keys, _as_tensor(extent, sites.keys), *window, usual, capacity)
            self._known.append(_Sites(keys, operators.site_coordinates(keys, len(window.size)), bound))
            sites.reached[window, str(extent)] = self._known[-1]
        return sites.reached[window, str(extent)]

    def _apply(self, layer: Any, x: Any, compute: Callable[[_Sites, _Sites, Window], Tensor]) -> Any:
        sites, window, grid = self._sites_of(x), _window(layer), _extent(x)[1:]
        if len(grid) != len(window.size):
            raise ValueError(f"{self._name(layer)} has {len(window.size)} spatial axes, but its input has {len(grid)}")
        origins, known, inverse = dict(x.indice_dict), len(self._known), getattr(layer, "inverse", False)
        if inverse:
            origin = origins.get(layer.indice_key)
            if origin is None or origin.window.size != window.size:
                raise ValueError(f"no earlier layer has the indice_key {layer.indice_key!r} and that kernel size")
            result, grid, window = origin.sites, origin.grid, origin.window
        elif layer.subm:
            result = sites
        else:
            if layer.indice_key is not None:
                origins[layer.indice_key] = _Origin(sites, grid, window)
            before, grid = grid, window.positions(grid)
            if any(isinstance(size, int) and size < 1 for size in grid):
                raise ValueError(f"the kernel of {self._name(layer)} doesn't fit in the grid {before}")
            result = self._reach(layer, sites, window, [_size(x.batch_size), *grid])
        features = compute(sites, result, window)

        map_bytes = 0
        if sites.bound is not None and result.bound is not None:
            if (sites, window, inverse) not in result.maps:
                map_bytes += 4 * window.cells * result.bound.capacity
            if len(self._known) > known:
                map_bytes += (
                    _SITE_BYTES * result.bound.capacity + _CANDIDATE_BYTES * window.fan_out * sites.bound.capacity
                )
        result.maps.add((sites, window, inverse))
        self._report(self._call(self._name(layer), result.keys.shape[0]), result, features, map_bytes)
        y = x.replace_feature(features)
        y.indices, y.spatial_shape, y.indice_dict = result.coordinates, grid, origins
        return y

    def _convolve(self, plain: Callable[..., Any], layer: Any, input: Any, add_input: Any = None) -> Any:
        if layer.conv1x1:
            return plain(layer, input, add_input)  # It is a matrix product in torch.
        if layer.transposed:
            _refusal("SparseConvTranspose")()
        if input.features.shape[1] != layer.in_channels:
            raise ValueError(f"{self._name(layer)} takes {layer.in_channels} channels, not {input.features.shape[1]}")

        def compute(sites: _Sites, result: _Sites, window: Window) -> Any:
            features = operators.conv(input.features, sites.keys, result.keys, layer.weight, *window, layer.inverse)
            activate = functools.partial(
                conv._apply_act, act_type=layer.act_type, act_alpha=layer.act_alpha, act_beta=layer.act_beta
            )
            features = activate(features if layer.bias is None else features + layer.bias)
            return features if add_input is None else activate(features + add_input.features)

        return self._apply(layer, input, compute)

    def _pool(self, layer: Any, input: Any) -> Any:
        if layer.subm:
            _refusal("submanifold pooling")()
        # spconv starts each maximum at 0, on either device.
        return self._apply(
            layer,
            input,
            lambda sites, to, window: operators.max_pool(input.features, sites.keys, to.keys, *window).relu(),
        )

    def _dense(self, x: Any, channels_first: bool = True) -> Any:
        extent, call, keys = _extent(x), self._call("dense()"), self._sites_of(x).keys
        if self.surveying:
            self._capacities.extents[call].append(extent)
        shape, measured = list(extent), []
        for axis in (axis for axis, size in enumerate(extent) if not isinstance(size, int)):
            seen = {frame[axis] for frame in self._capacities.extents[call]}
            if not self._fixes_dense:
                measured.append(axis)
                limit = operators.MOST_EXTENT if axis else operators.MOST_BATCH
                seen = {min(self._capacities.with_headroom(max(seen)), limit)}
            elif len(seen) > 1:
                raise PrepareError(
                    f"--capture-safe: the shape of dense() can't change from run to run, but the frames give its "
                    f"{f'spatial axis {axis - 1}' if axis else 'batch'} the sizes {sorted(seen)}; "
                    "fix that size in the model"
                )
            (shape[axis],) = seen
        dense = operators.to_dense(x.features, keys, _as_tensor(extent, keys), shape, measured)
        return dense.movedim(-1, 1).contiguous() if channels_first else dense

    @contextlib.contextmanager
    def in_place_of_spconv(self) -> Iterator[None]:
        construct, convolve = core.SparseConvTensor.__init__, conv.SparseConvolution.forward

        def construct_with_any_sizes(
            x: Any, features: Tensor, indices: Tensor, spatial_shape: Any, batch_size: Any, *args: Any, **kwargs: Any
        ) -> None:
            construct(x, features, indices, [1] * len(spatial_shape), 1, *args, **kwargs)
            x.spatial_shape, x.batch_size = list(map(_size, spatial_shape)), _size(batch_size)

        def run_in_turn(sequence: Any, input: Any) -> Any:
            """Replaces spconv's own loop over the layers, which asks whether there are any sites. An export can't know
            that.
            """
            for module in sequence._modules.values():
                on_features = isinstance(input, core.SparseConvTensor) and not modules.is_spconv_module(module)
                input = input.replace_feature(module(input.features)) if on_features else module(input)
            return input

        replacements: list[tuple[object, str, object]] = [
            (core.SparseConvTensor, "__init__", construct_with_any_sizes),
            (core.SparseConvTensor, "dense", lambda *args, **kwargs: self._dense(*args, **kwargs)),
            (core.SparseConvTensor, "from_dense", _refusal("from_dense")),
            (modules.SparseSequential, "forward", run_in_turn),
            (conv.SparseConvolution, "forward", lambda *args, **kwargs: self._convolve(convolve, *args, **kwargs)),
            (pool.SparseMaxPool, "forward", lambda layer, input: self._pool(layer, input)),
            (pool.SparseAvgPool, "forward", _refusal("average pooling")),
            (pool.SparseGlobalMaxOrAvgPool, "forward", _refusal("global pooling")),
            (functional, "sparse_add", _refusal("sparse_add")),
            (functional, "sparse_add_hash_based", _refusal("sparse_add_hash_based")),
        ]
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._model.register_forward_pre_hook(self._begin))
            for owner, name, replacement in replacements:
                stack.enter_context(mock.patch.object(owner, name, replacement))
            yield
