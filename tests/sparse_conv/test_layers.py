"""Each kind of layer and of window, against spconv and against dense convolutions."""

import numpy as np
import pytest

from sparse_conv import references
from sparse_conv.harness import frame, prepare, write

MODEL = """
GRID = {grid}

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.branches = nn.ModuleList(spconv.SparseSequential(*layers) for layers in {branches})

    def forward(self, features, coors):
        x = spconv.SparseConvTensor(features, coors, GRID, 2)
        return [branch(x) for branch in self.branches]

def get_fwd_args():
    return frame(300, GRID)
"""

BRANCHES = {
    (9, 14, 17): """[
        [spconv.SubMConv3d(4, 8, (3, 1, 5), dilation=(2, 1, 1)), nn.LayerNorm(8), spconv.SubMConv3d(8, 5, 1)],
        [spconv.SparseConv3d(4, 8, (3, 2, 5), (2, 2, 3), (1, 0, 2), indice_key="a"), nn.GELU(),
         spconv.SparseInverseConv3d(8, 3, (3, 2, 5), indice_key="a")],
        [spconv.SparseMaxPool3d(3, 2, 1, indice_key="b"), spconv.SparseConv3d(4, 6, 3)],
    ]""",
    (23, 30): """[
        [spconv.SparseConv2d(4, 8, 3, (2, 3), (2, 1), dilation=2)],
        [spconv.SparseConv2d(4, 8, 1, 2, indice_key="a"), spconv.SubMConv2d(8, 8, 3), nn.Linear(8, 9)],
        [spconv.SparseMaxPool2d(2, indice_key="b"), spconv.SparseInverseConv2d(4, 4, 2, indice_key="b")],
    ]""",
}


@pytest.fixture(scope="module", params=BRANCHES, ids=lambda grid: f"{len(grid)}d")
def layers(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("layers")
    source = write(folder, MODEL.format(grid=list(request.param), branches=BRANCHES[request.param]))
    return prepare(source, folder, "--dynamic-dim", "0:0=0..1380"), request.param


def check(outputs, expected):
    for features, coordinates, theirs in zip(outputs[::2], outputs[1::2], expected, strict=True):
        ours = references.by_coordinate(features, coordinates)
        theirs = references.by_coordinate(theirs.features, theirs.indices)
        np.testing.assert_array_equal(ours[1], theirs[1])
        assert references.relative_error(ours[0], theirs[0]) < 1e-5


@pytest.mark.parametrize("sites", [40, 300, 1380])
def test_layers_match_both_references(layers, arch, sites):
    prepared, grid = layers
    module, inputs = prepared.module(), frame(sites, grid, seed=sites)
    outputs = prepared.engine(arch)(*inputs)
    with references.spconv_on_the_cpu(module):
        check(outputs, module(*inputs))
    with references.masked_dense():
        check(outputs, module(*inputs))


def test_the_reference_has_the_engines_order_of_sites(layers, arch):
    prepared, _ = layers
    with np.load(prepared.folder / "inputs.npz") as inputs, np.load(prepared.folder / "net.reference.npz") as reference:
        for position, output in enumerate(prepared.engine(arch)(*inputs.values())):
            np.testing.assert_allclose(output, reference[f"output_{position}"], atol=1e-5)
    assert "spconv" not in prepared.stderr


def test_an_empty_frame_gives_empty_outputs(layers, arch):
    prepared, grid = layers
    assert [len(output) for output in prepared.engine(arch)(*frame(0, grid))] == [0] * 6
