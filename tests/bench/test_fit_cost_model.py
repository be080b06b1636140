"""The script that fits Hopper's cost model, on times that the model itself made with other constants."""

import importlib.util
import sys
from pathlib import Path

import numpy as np

spec = importlib.util.spec_from_file_location("fit_cost_model", Path(__file__).parents[2] / "bench/fit_cost_model.py")
script = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(script)


def test_it_finds_the_constants_behind_the_times(tmp_path):
    model = script.compile_model(tmp_path)
    random = np.random.default_rng(0)
    choices = {
        "block_m": [64, 128, 256],
        "block_n": [32, 64, 128, 256],
        "row_bytes": [128],
        "mma_steps_k": [4],
        "k_steps": [2, 9, 40],
        "waves": [1, 2, 7],
        "busy_share": [0.2, 1],
        "num_stages": [3, 8],
        "warpgroups": [1, 2],
        "split_k": [1, 1, 2],
    }
    fields = script.fields_of("HopperWork")
    work = np.stack([random.choice(choices.get(name, [usual]), 400) for name, usual in fields.items()], 1).astype(float)
    constants = script.fields_of("HopperConstants")
    changed = {"mma_cycle": 1.5, "epilogue_element": 0.6, "split_k_column": 2}
    current = np.array(list(constants.values()))
    true = current * [changed.get(name, 1) for name in constants]

    times = script.Times(np.arange(400) // 10, model(work, true) + 1000, work)
    np.testing.assert_allclose(script.fit(model, times, current), true, rtol=0.02)
    assert script.slowdowns(times, model(work, true), 1).max() == 1
    assert script.slowdowns(times, model(work, current), 1).max() > 1
