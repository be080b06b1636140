# ingot_cuda_headers: cuda.h and nvrtc.h, for their declarations alone. Nothing links to a CUDA library.
# INGOT_NVIDIA_PACKAGES: the site-packages/nvidia folder that they were found in, if it was one and outlasts the build.
set(INGOT_PYTHON_ENV "${PROJECT_SOURCE_DIR}/.venv" CACHE PATH "The Python environment that has NVIDIA's packages")

file(GLOB package_headers
  "${INGOT_PYTHON_ENV}/lib/python3*/site-packages/nvidia/cu13/include"
  "$ENV{VIRTUAL_ENV}/lib/python3*/site-packages/nvidia/cu13/include")
set(header_search
  HINTS ${package_headers} "$ENV{CUDA_HOME}/include"
  PATHS /usr/local/cuda/include
  PATH_SUFFIXES nvidia/cu13/include)
find_path(INGOT_CUDA_INCLUDE_DIR cuda.h ${header_search})
find_path(INGOT_NVRTC_INCLUDE_DIR nvrtc.h ${header_search})
if(NOT INGOT_CUDA_INCLUDE_DIR OR NOT INGOT_NVRTC_INCLUDE_DIR)
  message(FATAL_ERROR "CUDA 13's cuda.h and nvrtc.h were not found. Run `make`, or install the Python packages "
                      "nvidia-cuda-runtime and nvidia-cuda-nvrtc and set INGOT_PYTHON_ENV, or set CUDA_HOME.")
endif()

add_library(ingot_cuda_headers INTERFACE)
target_include_directories(ingot_cuda_headers SYSTEM INTERFACE "${INGOT_CUDA_INCLUDE_DIR}" "${INGOT_NVRTC_INCLUDE_DIR}")

if(NOT SKBUILD)
  string(REGEX MATCH "^.*/site-packages/nvidia" nvidia_packages "${INGOT_NVRTC_INCLUDE_DIR}")
endif()
set(INGOT_NVIDIA_PACKAGES "${nvidia_packages}" CACHE INTERNAL "")
