"""Two ways to run a spconv model that share nothing with Ingot: spconv's own CPU kernels, and dense convolutions."""

import contextlib
from unittest import mock

import numpy as np
import spconv.pytorch as spconv
import torch
from torch.nn import functional

Convolution = spconv.conv.SparseConvolution
Pool = spconv.pool.SparseMaxPool


@contextlib.contextmanager
def spconv_on_the_cpu(model):
    """Its threads race, and it adds a bias only in training."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with contextlib.ExitStack() as stack, torch.no_grad():
        stack.callback(torch.set_num_threads, threads)
        for module in model.modules():
            if isinstance(module, Convolution):
                stack.enter_context(mock.patch.object(module, "training", True))
        yield


def _spread(x, values, fill=0.0):
    """[batch, channels, grid...], without the empty end of each axis."""
    coordinates = x.indices.long()
    ends = (coordinates.amax(0) + 8).tolist()[1:]
    dense = values.new_full((x.batch_size, *map(min, ends, x.spatial_shape), values.shape[1]), fill)
    dense[coordinates.unbind(1)] = values
    return dense.movedim(-1, 1)


def _at(x, dense, coordinates, grid):
    y = x.replace_feature(dense.movedim(1, -1)[coordinates.long().unbind(1)])
    y.indices, y.spatial_shape = coordinates, grid
    return y


def _strided(layer, x, dense):
    """Keeps the cells whose windows cover a site."""
    geometry = (layer.stride, layer.padding, layer.dilation)
    ones = x.features.new_ones
    convolve = getattr(functional, f"conv{layer.ndim}d")
    mask = convolve(_spread(x, ones(len(x.features), 1)), ones(1, 1, *layer.kernel_size), None, *geometry)
    grid = spconv.ops.get_conv_output_size(x.spatial_shape, layer.kernel_size, *geometry)
    y = _at(x, dense, (mask[:, 0] > 0.5).nonzero().int(), grid)
    y.indice_dict = {**x.indice_dict, layer.indice_key: (x, geometry)}
    return y


def _convolve(plain, layer, x):
    if layer.conv1x1:
        return plain(layer, x)
    dense, weight = _spread(x, x.features), layer.weight.movedim(-1, 1)
    convolve = getattr(functional, f"conv{layer.ndim}d")
    if layer.subm:
        return _at(x, convolve(dense, weight, layer.bias, 1, "same", layer.dilation), x.indices, x.spatial_shape)
    if not layer.inverse:
        return _strided(layer, x, convolve(dense, weight, layer.bias, layer.stride, layer.padding, layer.dilation))
    origin, (stride, padding, dilation) = x.indice_dict[layer.indice_key]
    transpose = getattr(functional, f"conv_transpose{layer.ndim}d")
    # With room for the sites that no window covers.
    full = transpose(
        functional.pad(dense, [0, 2] * layer.ndim), weight.transpose(0, 1), layer.bias, stride, 0, 0, 1, dilation
    )
    return _at(x, full[(..., *(slice(pad, None) for pad in padding))], origin.indices, origin.spatial_shape)


def _pool(layer, x):
    pool = getattr(functional, f"max_pool{layer.ndim}d")
    pooled = pool(_spread(x, x.features), layer.kernel_size, layer.stride, layer.padding, layer.dilation)
    return _strided(layer, x, pooled.relu())


@contextlib.contextmanager
def masked_dense():
    """The frame must have a site."""
    plain = Convolution.forward
    with (
        mock.patch.object(Convolution, "forward", lambda layer, x: _convolve(plain, layer, x)),
        mock.patch.object(Pool, "forward", _pool),
        torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
        torch.no_grad(),
    ):
        yield


def by_coordinate(features, coordinates):
    features, coordinates = np.asarray(features), np.asarray(coordinates)
    order = np.lexsort(coordinates.T[::-1])
    return features[order], coordinates[order]


def relative_error(got, expected):
    got, expected = np.asarray(got, np.float64), np.asarray(expected, np.float64)
    assert got.shape == expected.shape
    return float(np.linalg.norm(got - expected) / max(np.linalg.norm(expected), 1e-300))
