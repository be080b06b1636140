// What an ONNX model carries beside its graph.
#pragma once

#include "compiler/onnx/metadata.h"  // IWYU pragma: export
