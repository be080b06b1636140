"""Checks every sample of PyTorch's OpInfo table against eager. `make test-operators` runs it."""

import argparse
import fnmatch
import functools
import gc
import itertools
import json
import logging
import math
import multiprocessing
import os
import random
import sys
import time
import warnings
from collections import Counter, deque
from collections.abc import Iterator
from multiprocessing.connection import wait
from pathlib import Path

import torch

from ingot._prepare import tensorrt
from opinfo import checking, lists, samples

_SAMPLES_IN_AN_EXPORT = 64
_SAMPLES_IN_A_PAGE = 32
_DYNAMIC_SAMPLES = 3


def _shuffled(name: str, dtype: str) -> list[int]:
    return random.Random(name).sample(range(samples.count(name, dtype)), samples.count(name, dtype))


def trials_of(name: str, column: str, part: slice = slice(None)) -> list[checking.Trial]:
    """Those in that part of a seeded order. The column "dynamic" has the first few whose sizes can change."""
    if column != "dynamic":
        return list(map(checking.Trial, samples.samples_of(name, column, _shuffled(name, column)[part])))
    candidates = samples.samples_of(name, "float32", _shuffled(name, "float32"))
    trials = (checking.Trial(sample, dynamic) for sample in candidates if (dynamic := sample.dynamic_size()))
    return list(itertools.islice(trials, _DYNAMIC_SAMPLES))[part]


def check_in_batches(trials, executors, **how) -> None:
    for is_dynamic in (False, True):
        alike = [trial for trial in trials if bool(trial.dynamic) == is_dynamic]
        size = 6 if is_dynamic else _SAMPLES_IN_AN_EXPORT
        for start in range(0, len(alike), size):
            checking.check(alike[start : start + size], executors, **how)


def _summary(trials: list[checking.Trial]) -> dict:
    outcomes = {str(trial.sample.number): trial.outcome for trial in trials}
    return {
        "samples": len(trials),
        "refused": {number: outcome.refusal for number, outcome in outcomes.items() if outcome.refusal},
        "faults": {number: outcome.faults for number, outcome in outcomes.items() if outcome.faults},
        "exercised": {
            what: int(number)
            for number, outcome in outcomes.items()
            if not outcome.refusal
            for what in outcome.exercised
        },
    }


def _check_page(name: str, page: int, options) -> dict:
    """An entry may have thousands of samples, so that workers share it by the page."""
    start, size = time.monotonic(), options.samples or _SAMPLES_IN_A_PAGE
    columns = [column for column in options.columns if page == 0 or column != "dynamic"]
    found = {column: trials_of(name, column, slice(page * size, (page + 1) * size)) for column in columns}
    release = options.trt_version and tensorrt.Release.parse(options.trt_version)
    every = [trial for trials in found.values() for trial in trials]
    check_in_batches(every, options.executors, release=release, device=options.trace_on)
    most = max((samples.count(name, column) for column in columns if column != "dynamic"), default=0)
    return {
        "entry": name,
        "page": page,
        "pages": 1 if options.samples else math.ceil(most / size),
        "seconds": round(time.monotonic() - start, 1),
        "columns": {column: _summary(trials) for column, trials in found.items() if trials},
    }


@functools.cache
def _warm_up() -> None:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    checking.check(trials_of("abs", "float32"), [])
    gc.freeze()


def _work(connection, options) -> None:
    _warm_up()
    while task := connection.recv():
        connection.send(_check_page(*task, options))


def _in_workers(tasks: deque[tuple[str, int]], options) -> Iterator[dict]:
    """The caller may add tasks meanwhile. A worker that dies or stalls costs only its own page."""
    # A forked worker inherits all that the first export loads, but can't use a GPU's driver that has started.
    forks = not checking.backend.supports_device("CUDA")
    if forks:
        _warm_up()
    context, busy, idle = multiprocessing.get_context("fork" if forks else "spawn"), {}, []
    while tasks or busy:
        while tasks and len(busy) < options.jobs:
            if not idle:
                ours, theirs = context.Pipe()
                idle.append((ours, context.Process(target=_work, args=(theirs, options), daemon=True)))
                idle[0][1].start()
                theirs.close()
            connection, process = idle.pop()
            busy[connection] = (process, tasks[0], time.monotonic())
            connection.send(tasks.popleft())
        ready = wait(list(busy), timeout=1)
        for connection, (process, (name, page), start) in list(busy.items()):
            if connection not in ready and time.monotonic() - start < options.timeout:
                continue
            del busy[connection]
            try:
                if connection not in ready:
                    raise EOFError
                result = connection.recv()
                idle.append((connection, process))
            except EOFError:
                process.kill()
                process.join()
                crash = f"its worker ended with {process.exitcode}"
                result = {"entry": name, "page": page, "pages": 0, "columns": {}, "crash": crash}
            yield result
    for connection, process in idle:
        connection.send(None)
        process.join()


def _merged(pages: list[dict]) -> dict[str, dict]:
    results = {}
    for page in pages:
        result = results.setdefault(page["entry"], {"entry": page["entry"], "columns": {}})
        result |= {"crash": page["crash"]} if "crash" in page else {}
        for column, found in page["columns"].items():
            total = result["columns"].setdefault(column, _summary([]))
            total["samples"] += found["samples"]
            total |= {key: found[key] | total[key] for key in ("refused", "faults", "exercised")}
    return results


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
    parser.add_argument("--samples", type=int, help="takes only this many from each column of an entry")
    parser.add_argument("--trt-version", help="exports for this release of TensorRT; a refusal is then no failure")
    parser.add_argument("--trace-on", default="cpu", choices=["cpu", "cuda"], help="the device of the traced inputs")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--timeout", type=float, default=3600, help="seconds for each page")
    parser.add_argument(
        "--log", type=Path, help="gets a line of JSON for each page; those that it has aren't run again"
    )
    parser.add_argument("--update", action="store_true", help="rewrites these entries' lines in the lists")
    return parser.parse_args()


def main() -> int:
    options = _parse_arguments()
    has_gpu = checking.backend.supports_device("CUDA")
    options.executors = options.executors or ["onnxruntime", "cpu", *(["gpu"] if has_gpu else [])]
    names = [name for name in samples.entries() if any(fnmatch.fnmatchcase(name, each) for each in options.patterns)]
    logged = options.log.read_text().splitlines() if options.log and options.log.exists() else []
    pages = [page for page in map(json.loads, logged) if page["entry"] in names]
    done = {(page["entry"], page["page"]) for page in pages}
    counts = dict.fromkeys(names, 1) | {page["entry"]: page["pages"] for page in pages if page["page"] == 0}
    tasks = deque((name, page) for name in names for page in range(counts[name]) if (name, page) not in done)
    for result in _in_workers(tasks, options):
        pages.append(result)
        if result["page"] == 0:
            tasks += [(result["entry"], page) for page in range(1, result["pages"])]
        if options.log:
            with options.log.open("a") as log:
                print(json.dumps(result), file=log)
        if sys.stderr.isatty():
            print(f"\r{len(pages)} pages done, {len(tasks)} waiting ", end="", file=sys.stderr)

    results = _merged(pages)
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
