"""Files as people save them give the same results as those that Ingot writes."""

import codecs
from pathlib import Path

import numpy as np
import pytest

from cli.chains import read_ranges
from cli.harness import ROOT, SAMPLE_OUTPUTS, ingot, load, refusal, run, run_package, save_onnx, unpack

GRAPH = """g (float[2, 3] x, int64[2] rows) => (float[2, 3] y) { [pick] y = Gather(x, rows) }"""
X = np.float32([[1, 2, 3], [4, 5, 0.1]])
ROWS = np.int64([1, 0])
COMPILE = ("compile", "-a", "cpu", "--onnx", "m.onnx", "--npz", "in.npz", "-o", "m.tgz")
CALIBRATE = ("calibrate", "-a", "cpu", "--onnx", "m.onnx", "--method", "minmax", "-o", "m.cache")
ENCODINGS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch) -> Path:
    monkeypatch.chdir(tmp_path)
    save_onnx(tmp_path / "m.onnx", GRAPH)
    return tmp_path


def save_oddly(path: str, x: np.ndarray = X, rows: np.ndarray = ROWS) -> None:
    others = {"label": "a cat", "settings": {"any": "object"}}
    np.savez_compressed(path, **others, x=np.asfortranarray(x, ">f8"), rows=rows.astype(">i4"))


def test_inputs_are_converted_with_a_note_for_each(folder):
    save_oddly("in.npz")
    np.savez_compressed("expected.npz", y=np.asfortranarray(X[ROWS], ">f8"))
    notes = ingot("build", "m.onnx", "-a", "cpu", "--npz=in.npz", "--reference=expected.npz", "-o", "m.tgz").stderr
    assert notes.count("'x' in in.npz is float64, and is converted to the model's float32") == 1
    assert notes.count("'rows' in in.npz is int32, and is converted to the model's int64") == 1

    root = unpack(folder / "m.tgz", folder / "unpacked")
    assert run_package(root, "in.npz", "out.npz").stderr.count("converted") == 2
    for outputs in (root / SAMPLE_OUTPUTS, "out.npz"):
        np.testing.assert_array_equal(load(outputs)["y"], X[ROWS], strict=True)
    np.savez("in.npz", x=np.full((2, 3), 1e300), rows=ROWS)
    assert "in.npz: element 0 of 'x' is beyond" in run_package(root, "in.npz", "out.npz", status=1).stderr
    np.savez("in.npz", x=X.astype(np.float16), rows=ROWS)
    assert "in.npz: input 'x' is float16" in run_package(root, "in.npz", "out.npz", status=1).stderr


@pytest.mark.parametrize(
    ("arrays", "reason"),
    [
        (
            {"x": np.full((2, 3), 1e300)},
            "in.npz: 'x' is float64, and its element 0 is 1e+300, which the model's float32",
        ),
        ({"rows": np.uint64([0, 1 << 63])}, "in.npz: 'rows' is uint64, and its element 1 is"),
        ({"x": X.astype(np.uint8)}, "'x' in in.npz is uint8[2,3], but the model takes float32[2,3]"),
        ({"rows": ROWS.astype(float)}, "'rows' in in.npz is float64[2], but the model takes int64[2]"),
    ],
)
def test_what_has_no_obvious_conversion_is_refused(arrays, reason):
    np.savez("in.npz", **{"x": X, "rows": ROWS} | arrays)
    assert reason in refusal(*COMPILE)


@pytest.mark.parametrize("dataset", ["set", "stack.npz", "x.npy --input-name=x --npz=set/a.npz"])
def test_a_dataset_is_converted_with_one_note(dataset):
    Path("set").mkdir()
    save_oddly("set/a.npz")
    save_oddly("set/b.npz", 2 * X)
    save_oddly("stack.npz", np.stack([X, 2 * X]), np.stack([ROWS, ROWS]))
    np.save("x.npy", np.stack([X, 2 * X]).astype(float))
    notes = ingot(*CALIBRATE, "--dataset", *dataset.split()).stderr
    assert notes.count(f"{dataset.split()[0]} is float64, and is converted") == 1
    assert read_ranges(Path("m.cache")) == pytest.approx({"x": 10, "y": 10})


@pytest.mark.parametrize("encode", ENCODINGS.values(), ids=ENCODINGS)
def test_text_may_come_from_any_editor(encode):
    origin = '{"op_type": "Gather", "module_path": "tête", "module_class": "Head", "call_index": 0}'
    texts = {
        "times.csv": "index;label;modules;nodes;mean_ms;percent\n0;rows;tête;pick;1,250000;100,00\n",
        "trtexec.json": '[\n{"count": 2},\n{"name": "pick", "timeMs": 2.5}\n]\n',
        "nodes.json": f'{{"format_version": 1,\n"nodes": {{"pick": {origin}}}}}\n',
        "list.json": '{"format_version": 1,\n"plugins": []}\n',
        "snake.cc": (ROOT / "examples/plugin/snake.cc").read_text(),
    }
    for name, text in texts.items():
        Path(name).write_bytes(encode(text))
    for profile in ("times.csv", "trtexec.json"):
        words = ("--fx-nodes=nodes.json", "--plugins=list.json", "--plugin=A=mod:tête\r")
        table = ingot("propose", "--profile", profile, *words).stdout
        assert "tête" in table
        assert "1.250" in table
    assert "acme::Snake" in ingot("build-plugin", "-s", "snake.cc", "-o", "snake.so").stdout


@pytest.mark.parametrize("encode", ENCODINGS.values(), ids=ENCODINGS)
def test_a_calibration_cache_may_come_from_any_editor(encode):
    np.savez("in.npz", x=X, rows=ROWS)
    Path("m.cache").write_bytes(encode("TRT-8600-MinMaxCalibration\nx: 3c010a14\ny: 3c010a14\n"))
    assert "covers 2 of the model's 2 tensors" in ingot(*COMPILE, "-p", "int8", "--calibration-cache=m.cache").stderr


def test_a_profile_may_be_in_the_code_page_of_windows():
    rows = "".join(f"{index};rows;tête€;pick;1\xa0250,500000;0,25\r\n" for index in range(400))
    text = "index;label;modules;nodes;mean_ms;percent\r\n" + rows
    Path("times.csv").write_bytes(text.encode())
    expected = ingot("propose", "--profile=times.csv")
    assert "tête€" in expected.stdout
    assert "Windows-1252" not in expected.stderr

    Path("times.csv").write_bytes(text.encode("cp1252"))
    result = ingot("propose", "--profile=times.csv")
    assert result.stdout == expected.stdout
    assert "times.csv is not UTF-8, so it is read as Windows-1252" in result.stderr

    Path("times.csv").write_bytes(text.replace("tête€", "\u3000").replace("\xa0", "").encode("shift_jis"))
    assert "times.csv is neither UTF-8 nor Windows-1252" in refusal("propose", "--profile=times.csv")


def test_an_extension_may_be_in_capitals():
    Path("SNAKE.CC").write_text((ROOT / "examples/plugin/snake.cc").read_text())
    assert "acme::Snake" in ingot("build-plugin", "-s", "SNAKE.CC", "-o", "snake.so").stdout
    np.savez("in.npz", x=X, rows=ROWS)
    ingot("build", "m.onnx", "-a", "cpu", "--npz=in.npz", "-o", "m.tgz")
    Path("m.reference.npz").rename("M.NPZ")
    assert "PASS" in ingot("verify", "M.NPZ", "m.tgz", "--dataset=in.npz", "--onnx=m.onnx").stdout


def test_every_path_may_have_spaces_quotes_and_accents(folder, monkeypatch):
    odd = folder / "l'été à Zürich"
    for variable in ("TMPDIR", "INGOT_CACHE_DIR"):
        (odd / variable).mkdir(parents=True)
        monkeypatch.setenv(variable, str(odd / variable))
    monkeypatch.setenv("LC_ALL", "C")
    model, inputs, package = Path("m.onnx").rename(odd / "modèle 1.onnx"), odd / "entrée 1.npz", odd / "colis é.tgz"
    np.savez(inputs, x=X, rows=ROWS)
    ingot("build", model, "-a", "cpu", "--npz", inputs, "-o", package)
    assert "PASS" in ingot("verify", odd / "colis é.reference.npz", package).stdout
    ingot("transfer", "extract", package, "-o", odd / "déballé ici")
    (root,) = (odd / "déballé ici").iterdir()
    saved = ("--output", odd / "sortie é.npz", "--profile-output", odd / "durée 1.csv")
    run(root / "bin/ingot_inference_demo", "--input", inputs, *saved)
    np.testing.assert_array_equal(load(odd / "sortie é.npz")["y"], X[ROWS])
    assert "modèle 1.onnx" in ingot("inspect", root).stdout
    ingot("propose", "--profile", odd / "durée 1.csv", "--onnx", model)
