// Plugins: their contracts, compiling their sources, and generating one from the compiler's own kernels.
#pragma once

// IWYU pragma: begin_exports
#include "compiler/external/contract.h"
#include "compiler/external/contract_yaml.h"
#include "compiler/external/formula.h"
#include "compiler/external/parameters.h"
#include "compiler/kernelgen/compile_plugin.h"
#include "compiler/kernelgen/region.h"
#include "compiler/kernelgen/search.h"
#include "compiler/kernelgen/surroundings.h"
#include "compiler/kernelgen/trial.h"
// IWYU pragma: end_exports
