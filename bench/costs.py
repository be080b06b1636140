"""What an fp16 package costs besides its runs: the time to compile it and to start it, its size and its memory."""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from case import BATCHES, SUITE, Case, add_case_arguments, chosen_cases, find_ingot

BARE_CONTEXT = """
#include <dlfcn.h>
int main() {
  void* cuda = dlopen("libcuda.so.1", RTLD_NOW);
  void* context;
  return !cuda || ((int (*)(int))dlsym(cuda, "cuInit"))(0) ||
         ((int (*)(void**, int))dlsym(cuda, "cuDevicePrimaryCtxRetain"))(&context, 0);
}
"""


def seconds_to_compile(case: Case) -> float:
    """Up to where the package is compressed."""
    start = time.perf_counter()
    command = [find_ingot(), *case.compile_arguments("fp16"), "--progress"]
    with subprocess.Popen(
        command, cwd=case.folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as run:
        assert run.stderr is not None
        printed = ""
        for line in run.stderr:
            if line == "packing...\n":
                run.terminate()
                return time.perf_counter() - start
            printed += line
    sys.exit(printed)


def seconds_to_run(command: Sequence[str | Path]) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        subprocess.run(command, capture_output=True, check=True)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def seconds_for_context(folder: Path) -> float:
    subprocess.run(["c++", "-xc++", "-", "-o", folder / "context", "-ldl"], input=BARE_CONTEXT, text=True, check=True)
    try:
        return seconds_to_run([folder / "context"])
    except subprocess.CalledProcessError:
        sys.exit("error: the benchmark needs an NVIDIA GPU, but no CUDA context can be created")


def largest_live_set(plan: str) -> int:
    """Worked out from the plan's text, so that the planner isn't its own witness."""
    sizes = {name: int(size) for name, size in re.findall(r"^(b\d+) = arena \+\d+, (\d+) bytes", plan, re.MULTILINE)}
    bases = dict(re.findall(r"^(b\d+) = (b\d+) \+", plan, re.MULTILINE))
    calls = [
        {bases.get(name, name) for name in re.findall(r"\bb\d+", call)}
        for call in re.findall(r"^  k\d+\(.*", plan, re.MULTILINE)
    ]
    live = [0] * len(calls)
    for name, size in sizes.items():
        uses = [position for position, call in enumerate(calls) if name in call]
        for position in range(uses[0], uses[-1] + 1):
            live[position] += size
    return max(live)


def print_costs(case: Case, context_seconds: float) -> None:
    cold, warm = seconds_to_compile(case), seconds_to_compile(case)
    case.compile("fp16")
    package, plan = case.package("fp16"), case.dumped("fp16", "plan")
    start = seconds_to_run([package / "bin/ingot_inference_demo"]) - context_seconds
    ((weights, activations),) = re.findall(r"(\d+) bytes of weights, (\d+) of activations", plan)
    files = [file for file in package.rglob("*") if file.is_file() and not file.is_symlink() and file.suffix != ".npz"]
    extra = (sum(file.stat().st_size for file in files) - int(weights)) / 1e6
    memory = int(activations) / largest_live_set(plan)
    print(f"{case!s:20} {cold:8.1f} {warm:8.1f} {start:8.2f} {extra:9.2f} {memory:17.2f}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_case_arguments(parser)
    parser.add_argument("--prepared", action="store_true", help="use the exports that an earlier run left")
    arguments = parser.parse_args()
    cases = chosen_cases(arguments, SUITE, BATCHES)
    with tempfile.TemporaryDirectory() as scratch:
        context_seconds = seconds_for_context(Path(scratch))
        print(f"{len(os.sched_getaffinity(0))} cores. Creating a CUDA context takes {context_seconds:.2f} s.\n")
        print(f"{'case':20} {'cold s':>8} {'warm s':>8} {'start s':>8} {'extra MB':>9} {'arena / live set':>17}")
        for case in cases:
            os.environ["INGOT_CACHE_DIR"] = str(Path(scratch) / case.folder.name)
            if not arguments.prepared:
                case.prepare()
            print_costs(case, context_seconds)
    return 0


if __name__ == "__main__":
    sys.exit(main())
