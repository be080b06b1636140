"""Most tests give a real package's kernels times of their own, so that the answers are known."""

import csv
import json
import shutil
from pathlib import Path

import pytest

from cli.harness import GENERATED, ingot, refusal, run, tables, unpack, write_profile

MODEL = """
import torch
from torch import nn

class Unit(nn.Sequential):
    def __init__(self, before, after, size, stride=1):
        conv = nn.Conv2d(before, after, size, stride, size // 2, bias=False)
        super().__init__(conv, nn.BatchNorm2d(after), nn.ReLU())

class Slow(nn.Module):
    def forward(self, x):
        waves = x.unsqueeze(-1) * torch.arange(1.0, 257.0)
        return waves.sin().mean(-1)

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            Unit(16, 16, 3), Unit(16, 16, 3), Unit(16, 32, 3, 2), Unit(32, 24, 1), Unit(24, 16, 1), Unit(16, 16, 3)
        )
        self.add_module("it's $slow", Slow())
        self.head = nn.Linear(16, 10)

    def forward(self, image):
        return self.head(getattr(self, "it's $slow")(self.body(image)).amax((2, 3)))

def get_fwd_args():
    return (torch.randn(2, 16, 16, 16),)
"""

# Milliseconds, and the least that the roof allows. They add up to 100, with one for a kernel that names no node.
TIMES = {
    "body.0.0": (20, 5),
    "body.1.0": (20, 5),
    "body.2.0": (30, 27),
    "body.3.0": (2, 0.5),
    "body.4.0": (2, 0.5),
    "body.5.0": (4, 1),
    "it's $slow": (20, 1),
    "head": (1, 0.5),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory) -> Path:
    folder = tmp_path_factory.mktemp("it's $(here)")
    (folder / "my model.py").write_text(MODEL)
    (folder / "export").mkdir()
    files = ("--onnx-out", "export/model.onnx", "--npz-out", "export/inputs.npz", "--bench-iters", "0")
    ingot("prepare", "my model.py", *files, "--dynamic-dim", "image:0=1..4", cwd=folder)
    files = ("--onnx", "export/model.onnx", "--npz", "export/inputs.npz")
    ingot("compile", *files, "-a", "cpu", "-o", "model.tgz", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def rows(folder) -> list[dict]:
    with (unpack(folder / "model.tgz", folder / "root") / GENERATED / "profile_layers.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    left = dict(TIMES)
    for row in reversed(rows):
        owner = next((name for name in row["modules"].split(";") if name in left), None)
        row["mean_ms"], row["roof_ms"] = left.pop(owner) if owner else (0, 0)
    assert not left
    return [*rows, {**rows[0], "index": len(rows), "label": "stray", "modules": "", "nodes": "", "mean_ms": 1}]


def save(path: Path, rows: list[dict], **options) -> Path:
    with path.open("w", newline="", encoding=options.pop("encoding", "utf-8")) as file:
        writer = csv.DictWriter(file, rows[0], **options)
        writer.writeheader()
        writer.writerows(rows)
    return path


@pytest.fixture
def timed(folder, rows, tmp_path) -> Path:
    """The unpacked package, with those times."""
    (root,) = (folder / "root").iterdir()
    shutil.copytree(root, tmp_path / "timed", symlinks=True)
    write_profile(tmp_path / "timed", rows)
    return tmp_path / "timed"


def propose(profile: Path, *options) -> dict[str, list[dict[str, str]]]:
    return tables(ingot("propose", "--profile", profile, *options).stdout)


def column(table: list[dict[str, str]], key: str, value: str = "%") -> dict[str, float]:
    return {row[key]: float(row[value]) for row in table}


def summary(table: list[dict[str, str]]) -> list[tuple[str, str, int, float]]:
    return [(row["kind"], row["what"].split(" [")[0], int(row["sites"]), float(row["ms"])) for row in table]


def test_a_module_that_is_slow_on_purpose_comes_first(folder, arch, tmp_path):
    package = folder / "model.tgz"
    if arch != "cpu":
        # A GPU takes more to slow down.
        (tmp_path / "model.py").write_text(MODEL.replace("257.0", "32769.0"))
        package = tmp_path / "model.tgz"
        ingot("build", tmp_path / "model.py", "-a", arch, "--max-error", "1", "-o", package)
    result = propose(package, "--depth", "2", "--verbose")
    assert "it's $slow" in result["TIME BY MODULE"][0]["module"]
    assert "Slow" in result["TIME BY CLASS"][0]["class"]
    assert column(result["TIME BY MODULE"], "module")["unattributed"] == 0
    (first_detail,) = (rows for title, rows in result.items() if title.startswith("DETAIL OF 1:"))
    assert "it's $slow" in first_detail[0]["torch modules, else ONNX node"]


def test_time_goes_to_modules_down_to_a_depth_and_adds_up(timed):
    shallow = column(propose(timed, "--depth", "1")["TIME BY MODULE"], "module")
    assert (shallow["body"], shallow["unattributed"], shallow.pop("total")) == (78, 1, 100)
    assert sum(shallow.values()) == 100
    assert column(propose(timed, "--depth", "2")["TIME BY MODULE"], "module")["body.2"] == 30
    assert propose(timed)["TIME BY MODULE"][0]["module"] == "body.2.{0, 1, 2}"


def test_families_far_from_the_roof_get_static_plugins_and_the_rest_one_for_each_operator(timed):
    result = propose(timed)
    assert summary(result["PROPOSED"]) == [
        ("static", "Conv 3x3", 2, 40),
        ("static", "ReduceMean", 1, 20),
        ("static", "Conv 3x3", 1, 4),
        ("dynamic", "Conv, the other shapes", 2, 4),
    ]
    assert result["PROPOSED"][0]["could save, ms"] == "30.0000"
    reasons = {row["why"]: float(row["%"]) for row in result["NOT WORTH PLUGGING"] if float(row["%"])}
    assert reasons == {
        "at 80% of the roofline or more already": 30,
        "could save under 2% of the time": 1,
        "its kernels name no node of the model": 1,
    }


def test_top_and_merging_move_time_between_the_tables(timed):
    top = propose(timed, "--top", "1")
    assert summary(top["PROPOSED"]) == [("static", "Conv 3x3", 2, 40), ("dynamic", "Conv, the other shapes", 2, 4)]
    assert sum(float(row["%"]) for row in top["NOT WORTH PLUGGING"] if "--top 1" in row["why"]) == 24
    merged = summary(propose(timed, "--merge-shape-families")["PROPOSED"])
    assert merged == [("merged", "Conv 3x3", 3, 44), ("merged", "ReduceMean", 1, 20), ("merged", "Conv 1x1", 2, 4)]


def test_each_selector_prices_at_what_its_row_says(timed):
    proposed = propose(timed)["PROPOSED"]
    priced = propose(timed, *(f"--plugin={row['selector']}" for row in proposed))["PRICED"]
    assert [(row["selector"], row["ms"]) for row in priced] == [(row["selector"], row["ms"]) for row in proposed]


def test_given_selectors_are_priced_and_what_they_leave_out_is_shown(timed):
    result = propose(timed, "--plugin", "a::B=Unit@where=!body.0")
    assert column(result["PRICED"], "selector") == {"a::B=Unit@where=!body.0": 58}
    assert sum(float(row["%"]) for row in result["NOT WORTH PLUGGING"]) == 42
    assert [row["ms"] for row in result["NOT WORTH PLUGGING"] if "left out" in row["why"]] == ["20.0000"] * 2
    epilogue = ingot("propose", "--profile", timed, "--plugin", "a::B=mod:body.2.2").stdout
    assert "takes part of 1 other kernel(s), whose 30.0000 ms are not counted" in epilogue
    assert "nearest: Unit" in refusal("propose", "--profile", timed, "--plugin", "a::B=Unt")


def test_a_spreadsheets_copy_with_the_model_gives_what_the_package_does(folder, rows, timed, tmp_path):
    numbers = ("mean_ms", "percent", "roof_ms", "roof_percent", "peak_gb_per_s", "peak_gflop_per_s")
    german = [{**row, **{name: str(row[name]).replace(".", ",") for name in numbers}} for row in reversed(rows)]
    copy = save(tmp_path / "copy.csv", german, delimiter=";", encoding="utf-8-sig")
    assert propose(copy, "--onnx", folder / "export/model.onnx") == propose(timed)


def test_a_package_is_read_from_its_json_unless_its_csv_is_named(rows, timed):
    expected = propose(timed)
    own_csv = save(timed / GENERATED / "profile_layers.csv", [{**row, "mean_ms": 1} for row in rows])
    assert propose(timed) == propose(own_csv.with_suffix(".json")) == expected
    assert propose(own_csv) != expected
    assert propose(save(own_csv, rows)) == expected


def test_the_csv_alone_gives_modules_and_main_operators(rows, tmp_path):
    result = ingot("propose", "--profile", save(tmp_path / "alone.csv", rows), "--depth", "1")
    assert column(tables(result.stdout)["TIME BY MODULE"], "module")["body"] == 78
    assert any("/body/1/0/Conv" in row["selector"] for row in tables(result.stdout)["PROPOSED"])
    assert "--fx-nodes" in result.stderr
    assert "--fx-nodes" in refusal("propose", "--profile", tmp_path / "alone.csv", "--plugin", "a::B=Unit")


def test_a_profile_from_trtexec(folder, tmp_path):
    layers = {
        "Reformatting CopyNode for Input Tensor 0 to /body/0/0/Conv + /body/0/1/BatchNormalization": 1,
        "/body/0/0/Conv + /body/0/1/BatchNormalization + PWN(/body/0/2/Relu)": 39,
        '(Unnamed Layer* 7) [Shuffle] "a\\w" + /body/1/0/Conv': 20,
        "{ForeignNode[/body/3/0/Conv.../body/3/2/Relu]}": 15,
        "{ForeignNode[body.4.0.weight.../head/Gemm]}": 10,
        "/body/2/0/Conv_9": 9,
        "__myl_MulSinMea_myl0_3": 6,
    }
    lines = [
        f', {{ "name" : "{name}", "timeMs" : {ms * 50}, "averageMs" : {ms}, "medianMs" : 1, "percentage" : {ms} }}'
        for name, ms in layers.items()
    ]
    profile = tmp_path / "trt.json"
    profile.write_text("\n".join(["[", '  { "count" : 50 }', *lines, "]"]))
    result = propose(profile, "--onnx", folder / "export/model.onnx", "--depth", "2")
    times = column(result["TIME BY MODULE"], "module", "ms")
    assert times == {"body.0": 40, "body.1": 20, "body.3": 15, "unattributed": 25, "total": 100}
    assert result["PROPOSED"][0]["selector"].endswith("=mod:body.0")

    assert "--onnx" in refusal("propose", "--profile", profile)
    profile.write_text(json.dumps([{"name": "a", "timeMs": 1}]))
    assert '{"count": N}' in refusal("propose", "--profile", profile)


def test_files_of_another_model_are_refused_or_passed_over(prepared, rows, timed, tmp_path):
    other = prepared.folder / "fx_nodes.json"
    assert "different models" in refusal("propose", "--profile", timed, "--fx-nodes", other)
    assert "it has no node '/body/0/0/Conv'" in refusal("propose", "--profile", timed, "--onnx", prepared.onnx)
    shutil.copy(other, tmp_path)
    assert "so it is not used" in ingot("propose", "--profile", save(tmp_path / "p.csv", rows)).stderr
    assert "is not a package, a profile_layers.csv or" in refusal("propose", "--profile", prepared.inputs)
    shutil.rmtree(timed / GENERATED)
    assert "has no profile" in refusal("propose", "--profile", timed)


def test_the_loop_runs_from_the_emitted_scripts_and_goes_round_again(folder, timed, tmp_path, arch):
    first = propose(timed, "--top", "2", "--emit-prepare", tmp_path / "it's.sh", "--model", folder / "my model.py")
    run(tmp_path / "it's.sh", "--bench-iters", "0", cwd=tmp_path)
    assert "PASS" in run(tmp_path / "carved/kernelgen.sh", arch).stdout
    package = tmp_path / "carved/model.plugins.tgz"
    assert "1..4" in ingot("inspect", package).stdout

    second = propose(package, "--plugin", "a::B=mod:head", "--emit-prepare", tmp_path / "again.sh")
    plugged = {row["selector"]: row["sites"] for row in second["ALREADY PLUGGED"]}
    assert plugged == {row["selector"]: row["sites"] for row in first["PROPOSED"]}
    rows = (*second["PRICED"], *second["ALREADY PLUGGED"], *second["NOT WORTH PLUGGING"])
    assert sum(float(row["%"]) for row in rows) == pytest.approx(100, abs=0.05 * len(rows))

    assert "defines Model" in run("bash", tmp_path / "again.sh", status=1).stderr
    run(tmp_path / "again.sh", folder / "my model.py", "--bench-iters", "0", cwd=tmp_path)
    listed = json.loads((tmp_path / "carved/plugins.json").read_text())["plugins"]
    assert {selector for plugin in listed for selector in plugin["selectors"]} == {*plugged, "a::B=mod:head"}
