"""The two lists beside this file, which `run.py --update` rewrites."""

from pathlib import Path

COLUMNS = ("float32", "int64", "bool", "dynamic")

# An entry, and then the columns in which none of its samples may be refused.
PASSING = Path(__file__).with_name("passing.txt")
# A translation or a rule, and then the entry, column and number of a sample that exercises it.
WITNESSES = Path(__file__).with_name("witnesses.txt")


def _rows(path: Path) -> list[list[str]]:
    return [line.split() for line in path.read_text().splitlines()]


def passing() -> dict[str, set[str]]:
    return {name: set(columns) for name, *columns in _rows(PASSING)}


def witnesses() -> dict[str, tuple[str, str, int]]:
    return {f"{kind} {op}": (name, column, int(number)) for kind, op, name, column, number in _rows(WITNESSES)}


def update(results: dict[str, dict]) -> None:
    passes = passing()
    known = {what: sample for what, sample in witnesses().items() if sample[0] not in results}
    offers: dict[tuple[str, str, int], set[str]] = {}
    for name, result in results.items():
        for column, found in result["columns"].items():
            columns = passes.setdefault(name, set())
            (columns.discard if found["refused"] or found["faults"] else columns.add)(column)
            for what, number in found["exercised"].items():
                offers.setdefault((name, column, number), set()).add(what)
    # The tests run every extra entry anyway. Of the rest, few samples with fixed sizes are the quickest.
    for sample in sorted(offers, key=lambda s: (not s[0].startswith("extra."), s[1] == "dynamic", -len(offers[s]), s)):
        known = dict.fromkeys(offers[sample], sample) | known
    lines = (f"{name} {' '.join(c for c in COLUMNS if c in passes[name])}\n" for name in sorted(passes) if passes[name])
    PASSING.write_text("".join(lines))
    WITNESSES.write_text("".join(f"{what} {' '.join(map(str, known[what]))}\n" for what in sorted(known)))
