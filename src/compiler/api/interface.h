// Which of a model's inputs are state, and which outputs update them, for those who run it without Ingot.
#pragma once

#include "compiler/onnx/interface.h"  // IWYU pragma: export
