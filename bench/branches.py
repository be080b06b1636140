"""Shows what branches side by side gain on networks that have many, and which of their kernels only concatenate.

Both times are the compiler's own, which it takes in turns on one GPU to choose between the two.
"""

import argparse
import os
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor

from case import BATCHES, Case, add_case_arguments, chosen_cases

BRANCHED = ("inception_v3", "hrnet_w18", "densenet121", "detector")


def warm_up(case: Case) -> None:
    """Compiles the kernels that need no tuning, while no other case is being timed."""
    case.prepare()
    case.compile("fp16", "--no-tune")


def concatenating_kernels(case: Case) -> int:
    launches = re.split(r"^launch \d+: ", case.dumped("fp16", "plan"), flags=re.MULTILINE)[1:]
    return sum(set(re.findall(r"^  from (\w+)", launch, flags=re.MULTILINE)) == {"Concat"} for launch in launches)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_case_arguments(parser)
    cases = chosen_cases(parser.parse_args(), BRANCHED, BATCHES)
    with tempfile.TemporaryDirectory() as cache:
        # A result from the cache would not be timed again.
        os.environ |= {"INGOT_CACHE_DIR": cache, "OMP_NUM_THREADS": "2"}
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            list(pool.map(warm_up, cases))
        print(f"{'case':20} {'concats':>8} {'chain':>8} {'branches':>8} {'speed-up':>8}")
        for case in cases:
            case.compile("fp16")
            row = f"{case!s:20} {concatenating_kernels(case):8}"
            if times := re.match(r"chain (\S+) ms, branches (\S+) ms", case.dumped("fp16", "branches")):
                chain, branches = map(float, times.groups())
                row += f" {chain:8.4f} {branches:8.4f} {chain / branches:8.2f}"
            print(row, flush=True)


if __name__ == "__main__":
    main()
