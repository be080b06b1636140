// From a graph to a plan: the options, the choices of precision, and what can be asked of an imported graph.
#pragma once

// IWYU pragma: begin_exports
#include "compiler/compile.h"
#include "compiler/graph_queries.h"
#include "compiler/passes/precision_choices.h"
#include "compiler/passes/ranges.h"
#include "compiler/stored_tensors.h"
// IWYU pragma: end_exports
