// ONNX models: opening one, describing it, and importing it as a graph.
#pragma once

// IWYU pragma: begin_exports
#include "compiler/external/contract.h"
#include "compiler/onnx/description.h"
#include "compiler/onnx/dynamic_axes.h"
#include "compiler/onnx/import.h"
#include "compiler/onnx/model.h"
// IWYU pragma: end_exports
