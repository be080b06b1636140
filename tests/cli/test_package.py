"""The package as its user meets it: unpacked on a machine that has nothing of Ingot's."""

import csv
import platform
import re
import tarfile

import numpy as np
import pytest

import ingot
from cli.harness import BUILD_INFO, GENERATED, ROOT, SAMPLE_INPUTS, SAMPLE_OUTPUTS, load, run, unpack

DEMO = "bin/ingot_inference_demo"


def test_the_layout(unpacked):
    assert unpacked.name == f"ingot-{ingot.__version__}-Linux-{platform.machine()}"
    expected = [
        DEMO,
        "lib/libingot_runtime.so",
        "lib/model.engine",
        "lib/cmake/Ingot/IngotConfig.cmake",
        "include/ingot/*.h",
        "share/ingot/examples/CMakeLists.txt",
        "share/ingot/examples/*.cpp",
        SAMPLE_INPUTS,
        SAMPLE_OUTPUTS,
        f"{GENERATED}/demo_run_benchmark.log",
        f"{GENERATED}/demo_run_profile.log",
        f"{GENERATED}/profile_layers.csv",
        f"{GENERATED}/profile_layers.json",
        "share/ingot/doc/**/index.html",
        BUILD_INFO,
    ]
    assert [pattern for pattern in expected if not any(p.stat().st_size for p in unpacked.glob(pattern))] == []


def test_the_archive_names_no_owner_and_keeps_the_library_links(package):
    with tarfile.open(package) as archive:
        members = archive.getmembers()
    assert {(member.uid, member.gid, member.uname) for member in members} == {(0, 0, "")}
    assert any(member.issym() and member.name.endswith("libingot_runtime.so") for member in members)


def test_the_documentation_names_no_folder_of_the_build(unpacked):
    assert [page.name for page in unpacked.rglob("*.html") if f"{ROOT}/" in page.read_text()] == []


def test_generated_holds_the_times_and_a_profile_by_torch_module(unpacked):
    assert load(unpacked / SAMPLE_OUTPUTS)["benchmark_timings_ms"].size >= 5
    assert "p99" in (unpacked / GENERATED / "demo_run_benchmark.log").read_text()
    with (unpacked / GENERATED / "profile_layers.csv").open(newline="") as file:
        modules = [row["modules"] for row in csv.DictReader(file)]
    assert any(all(f"features.{layer}" in fused for layer in range(3)) for fused in modules)


@pytest.mark.parametrize("arch", ["cpu", pytest.param("native", marks=pytest.mark.gpu)])
def test_it_runs_from_another_folder_with_an_empty_environment(prepared, tmp_path, arch):
    prepared.compile("-a", arch, "-o", tmp_path / "p.tgz")
    root = unpack(tmp_path / "p.tgz", tmp_path / "some where")
    run(root / DEMO, "--input", prepared.inputs, "--output", "out.npz", cwd=tmp_path, env={})
    np.testing.assert_allclose(load(tmp_path / "out.npz")["output_0"], load(prepared.reference)["output_0"], atol=1e-5)


@pytest.mark.parametrize("binary", [DEMO, "lib/libingot_runtime.so"])
def test_it_needs_only_the_c_and_cpp_libraries(unpacked, binary):
    needed = set(re.findall(r"NEEDED.*\[(.+?)\.so", run("readelf", "--dynamic", unpacked / binary).stdout))
    system = {"libc", "libm", "libdl", "libpthread", "libstdc++", "libgcc_s", "ld-linux-x86-64", "ld-linux-aarch64"}
    assert "libc" in needed
    assert needed <= system | {"libingot_runtime"}


def test_its_example_builds_against_the_package_alone(prepared, unpacked, tmp_path):
    build = tmp_path / "build"
    run("cmake", "-S", unpacked / "share/ingot/examples", "-B", build, f"-DCMAKE_PREFIX_PATH={unpacked}")
    run("cmake", "--build", build, "--parallel", "2")
    run(build / "ingot_inference_demo", "--input", prepared.inputs, "--output", tmp_path / "out.npz", env={})
    np.testing.assert_array_equal(load(tmp_path / "out.npz")["output_0"], load(unpacked / SAMPLE_OUTPUTS)["output_0"])
