// The graph, with its builder and its interpreter.
#pragma once

// IWYU pragma: begin_exports
#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/graph.h"
#include "compiler/passes/map_parts.h"
// IWYU pragma: end_exports
