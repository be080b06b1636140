"""Runs the installed `ingot` as a user would: $INGOT if it is set, else the one beside this Python."""

import json
import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import onnx

ROOT = Path(__file__).resolve().parents[2]
INGOT = Path(os.environ.get("INGOT") or Path(sys.executable).with_name("ingot")).absolute()

SAMPLE_INPUTS = "share/ingot/examples/sample_inputs.npz"
GENERATED = "share/ingot/examples/generated"
SAMPLE_OUTPUTS = f"{GENERATED}/sample_outputs.npz"
BUILD_INFO = "share/ingot/doc/BUILD_INFO"


def run(*command, status=0, **options) -> subprocess.CompletedProcess:
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert result.returncode == status, f"{result.stdout}\n{result.stderr}"
    return result


def ingot(*arguments, **options) -> subprocess.CompletedProcess:
    return run(INGOT, *arguments, **options)


def refusal(*arguments, status=1, **options) -> str:
    """The error of a command that must fail and print no result."""
    result = ingot(*arguments, status=status, **options)
    assert result.stdout == ""
    assert "error: " in result.stderr
    return result.stderr


def verdict(*arguments, **options) -> dict:
    return json.loads(ingot(*arguments, "--json", **options).stdout)


def tables(text: str) -> dict[str, list[dict[str, str]]]:
    """Each titled table's rows, by its column titles."""
    found = {}
    for part in text.split("\n\n"):
        title, *lines = part.splitlines()
        spans = [match.span() for match in re.finditer("-+", lines[1])] if len(lines) > 1 else []
        cells = [[line[start:end].strip() for start, end in spans] for line in lines]
        found[title] = [dict(zip(cells[0], row, strict=True)) for row in cells[2:]]
    return found


def unpack(package: Path, folder: Path) -> Path:
    """Returns the package's root. It uses the system's tar, so that `transfer extract` isn't its own witness."""
    folder.mkdir(parents=True, exist_ok=True)
    run("tar", "-xzf", package, "-C", folder)
    (root,) = folder.iterdir()
    return root


def build_info(package: Path) -> dict:
    with tarfile.open(package) as archive:
        (member,) = (member for member in archive if member.name.endswith(BUILD_INFO))
        return json.load(archive.extractfile(member))


def load(path: Path) -> dict[str, np.ndarray]:
    with np.load(path) as arrays:
        return dict(arrays)


def save_onnx(path: Path, graph: str, opset: int = 21) -> Path:
    """Takes a graph in ONNX's text syntax."""
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]>\n{graph}'), path)
    return path


def run_package(root: Path, inputs: Path, outputs: Path, status=0) -> subprocess.CompletedProcess:
    """Runs an unpacked package's demo."""
    return run(root / "bin/ingot_inference_demo", "--input", inputs, "--output", outputs, status=status)


def with_a_new_python(**variables) -> dict[str, str]:
    """An environment in which `ingot` finds and starts Python as for a user, without support/warm_python.py."""
    own = {name: value for name, value in os.environ.items() if name != "INGOT_PYTHON"}
    return own | {name: str(value) for name, value in variables.items()}


def write_profile(root: Path, rows: list[dict]) -> None:
    """Gives an unpacked package the profile that these rows of a CSV file hold."""

    def kernel(row: dict) -> dict:
        names = {key: [name for name in row.get(key, "").split(";") if name] for key in ("modules", "nodes")}
        roofline = None
        if row.get("roof_ms", "") != "":
            roofline = {key: float(row[key]) for key in ("bytes", "flops", "peak_gb_per_s", "peak_gflop_per_s")}
            roofline["ms"] = float(row["roof_ms"])
        times = {key: float(row[key]) for key in ("mean_ms", "percent")}
        return {"label": row["label"], **names, **times, "roofline": roofline}

    profile = {"format_version": 1, "kernels": [kernel(row) for row in rows]}
    (root / GENERATED / "profile_layers.json").write_text(json.dumps(profile))
