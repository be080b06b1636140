import ctypes
import functools
import os

import pytest

pytest.register_assert_rewrite("api.engines", "backend.engines", "backend.node_cases", "cli.harness", "farm.harness")

# Slow, so they run only when named, as `make test-install` and `make test-models` do.
collect_ignore = ["install", "models"]


@functools.cache
def has_gpu() -> bool:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    return driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value > 0


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("gpu") and not has_gpu():
        if os.environ.get("INGOT_REQUIRE_GPU"):
            pytest.fail("there is no NVIDIA GPU, though INGOT_REQUIRE_GPU is set")
        pytest.skip("there is no NVIDIA GPU")


@pytest.fixture
def gpu_present() -> bool:
    return has_gpu()
