"""Builds the C++ and the C of runtime.md against a package, with the page's own lines for CMake, and runs them."""

import numpy as np
import pytest

from cli.harness import ROOT, ingot, run, save_onnx, unpack
from docs.pages import blocks_of

PAGE = ROOT / "docs/runtime.md"
MODEL = """
g (float[1, 3, 224, 224] image) => (float[1, 3] output_0) {
  axes = Constant <value_ints = [2, 3]> ()
  output_0 = ReduceMax <keepdims = 0> (image, axes)
}
"""

# What the page leaves to its reader. Each pixel holds its own position.
PROGRAMS = {
    "cpp": """
#include <cstdio>
#include <numeric>
INCLUDES
int main() {
  std::vector<float> image(3 * 224 * 224), logits(3);
  std::iota(image.begin(), image.end(), 0.0F);
  BODY
  for (const float value : logits) std::printf("%g ", value);
}
""",
    "c": """
#include <ingot/c_api.h>
#include <stdio.h>
static float image[3 * 224 * 224], logits[3];
int main(void) {
  for (int i = 0; i < 3 * 224 * 224; ++i) image[i] = i;
  BODY
  for (int i = 0; i < 3; ++i) printf("%g ", logits[i]);
}
""",
}


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    np.savez(folder / "inputs.npz", image=np.zeros((1, 3, 224, 224), np.float32))
    save_onnx(folder / "model.onnx", MODEL)
    ingot("compile", "--onnx=model.onnx", "--npz=inputs.npz", "-a", "cpu", "-o", "p.tgz", cwd=folder)
    return unpack(folder / "p.tgz", folder / "unpacked")


@pytest.mark.parametrize(("language", "name", "standard"), [("cpp", "CXX", 17), ("c", "C", 99)])
def test_the_first_program_in_each_language_gives_the_models_outputs(package, tmp_path, language, name, standard):
    includes, _, body = blocks_of(PAGE, language)[0].rpartition("\n\n")
    (tmp_path / f"main.{language}").write_text(PROGRAMS[language].replace("INCLUDES", includes).replace("BODY", body))
    (tmp_path / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.16)\nproject(App {name})\nadd_executable(my_app main.{language})\n"
        + blocks_of(PAGE, "cmake")[0]
    )
    strict = (f"-DCMAKE_{name}_STANDARD={standard}", f"-DCMAKE_{name}_FLAGS=-Wall -Wextra -Werror -pedantic")
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={package}", *strict)
    run("cmake", "--build", tmp_path / "build")
    printed = run(tmp_path / "build/my_app", cwd=package, env={}).stdout
    assert list(map(int, printed.split())) == [planes * 224 * 224 - 1 for planes in (1, 2, 3)]
