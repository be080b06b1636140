"""What Python adds to a run on a GPU: host time for each call beside the C++ API's, and memory over many loads."""

import argparse
import ctypes
import os
import statistics
import subprocess
import tarfile
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import torch
from torch import nn

import ingot
from ingot._torch.backend import compile_graph

BURST = 64  # Calls between waits: few enough that the GPU's queue never fills.
BURSTS = 50
WIDTH = 256

CPP_LOOP = """
#include <ingot/runtime.h>
extern "C" void* open_engine(const char* path) { return new ingot::Context(ingot::Engine(path)); }
extern "C" void run(ingot::Context* context, void** inputs, void** outputs, long count, long width, void* stream) {
  const std::vector<std::int64_t> shape{1, width};
  for (long i = 0; i < count; ++i) {
    context->bind_input("input", inputs[i], ingot::DType::f32, shape, ingot::Memory::device);
    context->bind_output("output_0", outputs[i], 4 * width, ingot::Memory::device);
    context->enqueue(stream);
  }
}
"""

Pairs = Sequence[tuple[torch.Tensor, torch.Tensor]]
# Makes one burst of calls.
Burst = Callable[[], object]


def cpp_burst(root: Path) -> Callable[[Pairs], Burst]:
    link = [f"-I{root}/include", f"-L{root}/lib", "-lingot_runtime", f"-Wl,-rpath,{root}/lib"]
    command = ["c++", "-O2", "-shared", "-fPIC", "-xc++", "-", "-o", str(root / "loop.so"), *link]
    subprocess.run(command, input=CPP_LOOP, text=True, check=True)
    library = ctypes.CDLL(str(root / "loop.so"))
    library.open_engine.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.open_engine(bytes(root / "lib/model.engine")))

    def prepare(pairs: Pairs) -> Burst:
        sides = [(ctypes.c_void_p * BURST)(*(t.data_ptr() for t in side)) for side in zip(*pairs, strict=True)]
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        return lambda: library.run(context, *sides, ctypes.c_long(BURST), ctypes.c_long(WIDTH), stream)

    return prepare


def microseconds_per_call(burst: Burst) -> float:
    times = []
    for _ in range(BURSTS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        burst()
        times.append(time.perf_counter() - start)
    return statistics.median(times) / BURST * 1e6


def module_burst(module: Callable[[torch.Tensor], object]) -> Callable[[Pairs], Burst]:
    return lambda pairs: lambda: [module(x) is None for x, _ in pairs]


@torch.no_grad()
def print_host_times(root: Path, modules: Mapping[str, Callable[[torch.Tensor], object]]) -> None:
    model = ingot.Model.load(root)
    callers: dict[str, Callable[[Pairs], Burst]] = {
        "C++ `bind` and `enqueue`": cpp_burst(root),
        "`model(inputs, outputs)`": lambda pairs: lambda: [model({"input": x}, {"output_0": y}) for x, y in pairs],
        "`model(inputs)`": lambda pairs: lambda: [not model({"input": x}) for x, _ in pairs],
        **{label: module_burst(module) for label, module in modules.items()},
    }
    moving = [(torch.randn(1, WIDTH, device="cuda"), torch.empty(1, WIDTH, device="cuda")) for _ in range(BURST)]
    print("\n| call | the same tensors | other tensors each time |\n|---|---|---|")
    with torch.cuda.stream(torch.cuda.Stream()):  # type: ignore[no-untyped-call]
        for label, caller in callers.items():
            times = [microseconds_per_call(caller(pairs)) for pairs in (moving[:1] * BURST, moving)]
            print(f"| {label} | {times[0]:.1f} µs | {times[1]:.1f} µs |", flush=True)


def own_gpu_memory() -> str:
    """The GPU's total counts other processes too. In a container, nvidia-smi may not know this one."""
    query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader"]
    lines = subprocess.run(query, capture_output=True, text=True).stdout.splitlines()
    return next((line.partition(", ")[2] for line in lines if line.startswith(f"{os.getpid()}, ")), "unknown")


def print_memory(root: Path, cycles: int) -> None:
    inputs = [{"input": x} for x in (torch.randn(1, WIDTH, device="cuda"), torch.randn(1, WIDTH).numpy())]
    print("\n| load-run-free cycles | host | GPU, this process | GPU, in all |\n|---|---|---|---|")
    for cycle in range(1, cycles + 1):
        model = ingot.Model.load(root)
        for tensors in inputs:
            model(tensors)["output_0"].numpy()
        del model
        if cycle in (cycles // 10, cycles // 2, cycles):
            resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
            free, total = torch.cuda.mem_get_info()
            columns = (cycle, f"{resident / 2**20:.1f} MiB", own_gpu_memory(), f"{(total - free) / 2**20:.1f} MiB")
            print("|", " | ".join(map(str, columns)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cycles", type=int, default=1000)
    options = parser.parse_args()

    layers = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, WIDTH)).cuda()
    example = torch.randn(1, WIDTH, device="cuda")
    compiled = ingot.compile(layers, example, "fp16")
    modules: dict[str, Callable[[torch.Tensor], object]] = {
        "a module from `ingot.compile`": compiled,
        "the same with a dynamic batch": ingot.compile(layers, example, "fp16", dynamic="input:0=1..8"),
        "`torch.compile`, with this backend and `freeze`": torch.compile(
            layers, backend=compile_graph, options={"precision": "fp16", "freeze": True}
        ),
        "eager PyTorch": layers,
    }
    with tempfile.TemporaryDirectory() as folder:
        with tarfile.open(compiled.save(Path(folder, "model.tgz"))) as archive:
            archive.extractall(Path(folder, "unpacked"), filter="data")
        (root,) = Path(folder, "unpacked").iterdir()
        print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
        print_memory(root, options.cycles)
        print_host_times(root, modules)


if __name__ == "__main__":
    main()
