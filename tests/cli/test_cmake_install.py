"""`cmake --install`, as a C++ or C project then uses it."""

import os
import re
from pathlib import Path

import numpy as np
import pytest

from cli.harness import ROOT, SAMPLE_OUTPUTS, load, run

BUILD = Path(os.environ.get("INGOT_BUILD_DIR", ROOT / "build"))

PROJECT = """
cmake_minimum_required(VERSION 3.16)
project(App LANGUAGES CXX)
find_package(Ingot 0.1 REQUIRED)
add_executable(app app.cpp)
target_link_libraries(app PRIVATE Ingot::runtime)
"""

PROGRAM = """
#include <ingot/npz.h>
#include <ingot/runtime.h>

int main(int, char** argv) {
  const ingot::Engine engine(argv[1]);
  ingot::Context context(engine);
  const auto inputs = ingot::load_npz(argv[2]);
  for (const auto& input : inputs) context.bind_input(input.name, input.data.data(), input.dtype, input.shape);
  std::vector<ingot::Array> outputs;
  for (size_t index = 0; index < engine.output_count(); ++index) {
    const auto& [name, dtype, shape, least, most] = engine.output(index);
    outputs.push_back({name, dtype, shape, std::vector<std::byte>(shape[0] * shape[1] * ingot::element_size(dtype))});
    context.bind_output(name, outputs.back().data.data(), outputs.back().data.size());
  }
  context.run();
  ingot::save_npz(argv[3], outputs);
}
"""


@pytest.mark.skipif(not BUILD.exists(), reason="there is no build to install")
def test_an_installation_compiles_a_model_and_links_a_program_that_runs_it(prepared, unpacked, tmp_path):
    run("cmake", "--install", BUILD, "--prefix", "/opt/my ingot", env={**os.environ, "DESTDIR": tmp_path})
    prefix = tmp_path / "opt/my ingot"
    manual = prefix / "share/doc/ingot"
    assert (manual / "docs/runtime.md").exists()
    for page in manual.glob("docs/*.md"):
        assert [
            path for path in re.findall(r"\]\((\.\./[^)#]*)", page.read_text()) if not (page.parent / path).exists()
        ] == []
    program = prefix / "bin/ingot"
    run(program, "compile", "--onnx", prepared.onnx, "--npz", prepared.inputs, "-a", "cpu", "-o", "p.tgz", cwd=tmp_path)
    run(program, "transfer", "extract", "p.tgz", "model.engine", cwd=tmp_path)

    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    (tmp_path / "app.cpp").write_text(PROGRAM)
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "build")
    run(tmp_path / "build/app", "model.engine", prepared.inputs, "out.npz", cwd=tmp_path, env={})
    np.testing.assert_array_equal(load(tmp_path / "out.npz")["output_0"], load(unpacked / SAMPLE_OUTPUTS)["output_0"])
