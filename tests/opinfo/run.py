"""Checks every sample of PyTorch's OpInfo table against eager. `make test-operators` runs it."""

import argparse
import fnmatch
import functools
import gc
import json
import logging
import multiprocessing
import os
import random
import sys
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from multiprocessing.connection import wait
from pathlib import Path

import torch

from ingot._prepare import tensorrt
from opinfo import checking, lists, samples

_SAMPLES_IN_AN_EXPORT = 64
_DYNAMIC_SAMPLES = 3


def trials_of(name: str, columns, most: int | None = None, seed: int = 0) -> dict[str, list[checking.Trial]]:
    """With `most`, a seeded choice of that many samples for each column."""
    entry, chooser = samples.entries()[name], random.Random(f"{name} {seed}")
    wanted = {*columns, *(["float32"] if "dynamic" in columns else [])}
    by_dtype = {dtype: list(samples.samples_of(entry, dtype)) for dtype in samples.DTYPES if dtype in wanted}
    trials = {}
    for dtype, found in by_dtype.items():
        chosen = chooser.sample(found, most) if most and most < len(found) else found
        trials[dtype] = list(map(checking.Trial, chosen)) if dtype in columns else []
    if "dynamic" in columns:
        trials["dynamic"] = []
        count = (
            len(by_dtype["float32"]) if name.startswith("extra.") else min(_DYNAMIC_SAMPLES, most or _DYNAMIC_SAMPLES)
        )
        # Always the same ones, so that lists.PASSING can vouch for them.
        for sample in random.Random(name).sample(by_dtype["float32"], len(by_dtype["float32"])):
            if len(trials["dynamic"]) < count and (dynamic := sample.dynamic_size()):
                trials["dynamic"].append(checking.Trial(sample, dynamic))
    return {column: found for column, found in trials.items() if found}


def check_in_batches(trials, executors, **how) -> None:
    for is_dynamic in (False, True):
        alike = [trial for trial in trials if bool(trial.dynamic) == is_dynamic]
        size = 6 if is_dynamic else _SAMPLES_IN_AN_EXPORT
        for start in range(0, len(alike), size):
            checking.check(alike[start : start + size], executors, **how)


def _check_entries(names: list[str], options) -> list[dict]:
    start = time.monotonic()
    by_entry = {name: trials_of(name, options.columns, options.samples, options.seed) for name in names}
    every = [trial for columns in by_entry.values() for trials in columns.values() for trial in trials]
    release = options.trt_version and tensorrt.Release.parse(options.trt_version)
    check_in_batches(every, options.executors, release=release, device=options.trace_on)
    return [
        {
            "entry": name,
            "seconds": round((time.monotonic() - start) / len(names), 1),
            "columns": {
                column: {
                    "samples": len(trials),
                    "refused": {t.sample.number: t.outcome.refusal for t in trials if t.outcome.refusal},
                    "faults": {t.sample.number: t.outcome.faults for t in trials if t.outcome.faults},
                    "exercised": {
                        what: t.sample.number
                        for t in trials[::-1]
                        if not t.outcome.refusal
                        for what in t.outcome.exercised
                    },
                }
                for column, trials in columns.items()
            },
        }
        for name, columns in by_entry.items()
    ]


@functools.cache
def _warm_up() -> None:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    checking.check(trials_of("abs", ["float32"], 1)["float32"], [])
    gc.freeze()


def _work(connection, options) -> None:
    _warm_up()
    while names := connection.recv():
        connection.send(_check_entries(names, options))


def _in_workers(tasks: list[list[str]], options) -> Iterator[dict]:
    """A worker that dies or stalls costs only its own entry."""
    # A forked worker inherits all that the first export loads, but can't use a GPU's driver that has started.
    forks = not checking.backend.supports_device("CUDA")
    if forks:
        _warm_up()
    context, busy = multiprocessing.get_context("fork" if forks else "spawn"), {}
    tasks = tasks[::-1]
    while tasks or busy:
        while tasks and len(busy) < options.jobs:
            ours, theirs = context.Pipe()
            process = context.Process(target=_work, args=(theirs, options), daemon=True)
            process.start()
            theirs.close()
            busy[ours] = (process, tasks[-1], time.monotonic())
            ours.send(tasks.pop())
        ready = wait(list(busy), timeout=1)
        for connection, (process, names, start) in list(busy.items()):
            if connection not in ready and time.monotonic() - start < options.timeout:
                continue
            del busy[connection]
            try:
                if connection not in ready:
                    raise EOFError
                yield from connection.recv()
            except EOFError:
                process.kill()
                process.join()
                if len(names) > 1:
                    tasks += [[name] for name in names]
                else:
                    yield {"entry": names[0], "columns": {}, "crash": f"its worker ended with {process.exitcode}"}
                continue
            if tasks:
                busy[connection] = (process, tasks[-1], time.monotonic())
            connection.send(tasks.pop() if tasks else None)


def problems_in(result: dict, must_pass: set[str]) -> Iterator[str]:
    name = result["entry"]
    if "crash" in result:
        yield f"{name}: {result['crash']}"
    for column, found in result["columns"].items():
        yield from (f"{name} {column} {number}: {faults[0]}" for number, faults in found["faults"].items())
        if column in must_pass:
            yield from (f"{name} {column} {number}: refused: {why}" for number, why in found["refused"].items())


def _parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of the entries' names, as in 'nn.functional.*'")
    parser.add_argument(
        "--executors", nargs="+", choices=checking.EXECUTORS, help="by default, all but the interpreter"
    )
    parser.add_argument("--columns", nargs="+", choices=lists.COLUMNS, default=lists.COLUMNS)
    parser.add_argument("--samples", type=int, help="takes at most this many from each column of an entry")
    parser.add_argument("--seed", type=int, default=0, help="chooses those samples")
    parser.add_argument("--together", type=int, default=1, help="entries in a task, which share their exports")
    parser.add_argument("--trt-version", help="exports for this release of TensorRT; a refusal is then no failure")
    parser.add_argument("--trace-on", default="cpu", choices=["cpu", "cuda"], help="the device of the traced inputs")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--timeout", type=float, default=3600, help="seconds for each task")
    parser.add_argument(
        "--log", type=Path, help="gets a line of JSON for each entry; those that it has aren't run again"
    )
    parser.add_argument("--update", action="store_true", help="rewrites these entries' lines in the lists")
    return parser.parse_args()


def main() -> int:
    options = _parse_arguments()
    has_gpu = checking.backend.supports_device("CUDA")
    options.executors = options.executors or ["onnxruntime", "cpu", *(["gpu"] if has_gpu else [])]
    names = [name for name in samples.entries() if any(fnmatch.fnmatchcase(name, each) for each in options.patterns)]
    logged = options.log.read_text().splitlines() if options.log and options.log.exists() else []
    results = {result["entry"]: result for result in map(json.loads, logged) if result["entry"] in names}
    remaining = [name for name in names if name not in results]

    tasks = [remaining[start : start + options.together] for start in range(0, len(remaining), options.together)]
    for result in _in_workers(tasks, options):
        results[result["entry"]] = result
        if options.log:
            with options.log.open("a") as log:
                print(json.dumps(result), file=log)
        if sys.stderr.isatty():
            print(f"\r{len(results)} of {len(names)} entries", end="", file=sys.stderr)

    if options.update:
        lists.update(results)
    must_pass = {} if options.trt_version or options.trace_on != "cpu" else lists.passing()
    problems = [line for name in names for line in problems_in(results[name], must_pass.get(name, set()))]
    print("", *problems, sep="\n")
    for column in options.columns:
        found = [
            r["columns"][column]
            for name, r in results.items()
            if column in r["columns"] and not name.startswith("extra.")
        ]
        kinds = Counter("wrong" if each["faults"] else "refused" if each["refused"] else "right" for each in found)
        total, refused = sum(each["samples"] for each in found), sum(len(each["refused"]) for each in found)
        print(
            f"{column}: of {len(found)} entries, {kinds['right']} pass, {kinds['refused']} have a refused sample and "
            f"{kinds['wrong']} a wrong one; {total} samples, {refused} refused"
        )
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
