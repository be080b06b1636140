"""Models that take the batch size and the grid from their coordinates."""

import numpy as np
import pytest
import torch

import ingot
from cli.harness import load, refusal, run, unpack
from sparse_conv import references
from sparse_conv.harness import frame, prepare, prepare_command, write

MODEL = """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = spconv.SparseConv3d(4, 8, 3, 2, indice_key="down")
        self.up = spconv.SparseInverseConv3d(8, 4, 3, indice_key="down")

    def forward(self, features, coors):
        x = self.down(spconv.SparseConvTensor(features, coors, {grid}, {batch}))
        return self.up(x).features, {second}

def sorted_frame(sites, grid):
    features, coors = frame(sites, grid)
    return features, coors[coors[:, 0].argsort()]

def get_fwd_args():
    return [sorted_frame(400, (9, 12, 10)), sorted_frame(500, {other_grid})]
"""
USUAL = {
    "grid": "coors.max(0)[0][1:] + 1",
    "batch": "int(coors[-1, 0]) + 1",
    "second": "x",
    "other_grid": "(12, 10, 13)",
}


def source(folder, **changes):
    return write(folder, MODEL.format(**USUAL | changes))


def sorted_frame(sites, grid, batch):
    features, coors = frame(sites, grid, batch, seed=5)
    return features, coors[coors[:, 0].argsort()]


def expected_of(prepared, inputs):
    module = prepared.module()
    with references.spconv_on_the_cpu(module):
        return module(*inputs)


def check(prepared, outputs, inputs):
    points, coarse = expected_of(prepared, inputs)
    assert references.relative_error(outputs[0], points) < 1e-5
    ours, theirs = references.by_coordinate(*outputs[1:]), references.by_coordinate(coarse.features, coarse.indices)
    np.testing.assert_array_equal(ours[1], theirs[1])
    assert references.relative_error(ours[0], theirs[0]) < 1e-5


@pytest.fixture(scope="module")
def capture_safe(tmp_path_factory):
    folder = tmp_path_factory.mktemp("capture safe")
    return prepare(source(folder), folder, "--capture-safe")


def test_the_extent_becomes_an_input(capture_safe, arch):
    sample = load(capture_safe.folder / "inputs.npz")
    assert (sample["coors_max"].dtype, sample["coors_max"].tolist()) == (np.int32, [1, 8, 11, 9])
    engine = capture_safe.engine(arch)
    inputs = sorted_frame(200, (8, 7, 14), 3)
    largest = inputs[1].amax(0)
    check(capture_safe, engine(*inputs, largest), inputs)
    # The grid is the input's, not the coordinates'.
    assert len(engine(*inputs, largest + 2)[1]) > len(engine(*inputs, largest)[1])
    with pytest.raises(ingot.Error, match="outside the grid"):
        engine(*inputs, largest - 1)
    with pytest.raises(ingot.Error, match="up to 65536 cells"):
        engine(*inputs, largest + torch.tensor([0, 0, 70_000, 0], dtype=torch.int32))


def test_an_engine_of_ingot_core_gives_the_rows_that_were_written(capture_safe, arch):
    inputs = sorted_frame(120, (7, 6, 9), 3)
    arrays = [tensor.numpy() for tensor in (*inputs, inputs[1].amax(0))]
    check(capture_safe, ingot.core.Engine(capture_safe.package(arch)).execute(arrays), inputs)


def test_a_gpu_keeps_the_counts_to_itself(capture_safe, tmp_path):
    root = unpack(capture_safe.package("sm90", "fp16"), tmp_path)
    assert "on the GPU, by ActiveSites" in run(root / "bin/ingot_inference_demo", "--info").stdout


@pytest.mark.gpu
def test_python_refuses_to_capture_an_output_whose_size_it_could_not_know(capture_safe):
    model = ingot.Model.load(capture_safe.package("native"))
    inputs = {name: torch.from_numpy(array).cuda() for name, array in load(capture_safe.folder / "inputs.npz").items()}
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        inputs["features"].add_(0)
        with pytest.raises(ingot.Error, match="depends on the data"):
            model(inputs)


def test_without_the_flag_the_engine_derives_it(tmp_path, arch):
    grid = "[(size + 4) // 4 * 4 for size in coors[:, 1:].amax(0).tolist()]"
    prepared = prepare(source(tmp_path, grid=grid, second="x, x.dense().flatten(1, 2)"), tmp_path, "--no-capture-safe")
    inputs = sorted_frame(200, (8, 7, 14), 3)
    points, _, dense = expected_of(prepared, inputs)
    outputs = prepared.engine(arch)(*inputs)
    assert references.relative_error(outputs[0], points) < 1e-5
    assert references.relative_error(outputs[3], dense) < 1e-5


def test_capture_safe_fixes_the_shape_of_dense_and_checks_it(tmp_path, arch):
    changes = {"grid": "[9, 12, 10]", "batch": "coors[:, 0].max().item() + 1", "other_grid": "(9, 12, 10)"}
    prepared = prepare(source(tmp_path, second="x.dense()", **changes), tmp_path, "--capture-safe")
    engine = prepared.engine(arch)
    inputs = sorted_frame(100, (9, 12, 10), 2)
    assert references.relative_error(engine(*inputs, inputs[1].amax(0))[1], expected_of(prepared, inputs)[1]) < 1e-5
    inputs = sorted_frame(100, (9, 12, 10), 3)
    with pytest.raises(ingot.Error, match="the batch size fixed to 2, but it is 3"):
        engine(*inputs, inputs[1].amax(0))


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"second": "x.dense()"}, "the shape of dense() can't change"),
        ({"grid": "coors.amax(0)[1:] + coors.amin(0)[1:] + 1"}, "must follow from the largest coordinates alone"),
    ],
)
def test_capture_safe_refuses_what_it_would_get_wrong(tmp_path, changes, problem):
    assert problem in refusal(*prepare_command(source(tmp_path, **changes), tmp_path, "--capture-safe"))
