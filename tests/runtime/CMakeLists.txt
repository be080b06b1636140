add_library(runtime_test_support STATIC toy_model.cpp)
target_include_directories(runtime_test_support PRIVATE "${PROJECT_SOURCE_DIR}/tests")
target_compile_options(runtime_test_support PRIVATE -O0)
target_link_libraries(runtime_test_support PUBLIC ingot_runtime ingot_toolchain)

ingot_test(runtime_test
  SOURCES api_test.cpp c_client.c cuda_launch_test.cpp cuda_stream_test.cpp engine_file_test.cpp
          roofline_test.cpp state_test.cpp steps_test.cpp thread_pool_test.cpp
  LIBRARIES runtime_test_support ingot_cuda_headers)
set_target_properties(runtime_test PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
include(Sanitized.cmake)

ingot_test(demo_test SOURCES demo_test.cpp LIBRARIES runtime_test_support)
target_compile_definitions(demo_test PRIVATE
  "INGOT_CMAKE=\"${CMAKE_COMMAND}\""
  "INGOT_CMAKE_GENERATOR=\"${CMAKE_GENERATOR}\""
  "INGOT_SDK_BINARY_DIR=\"${PROJECT_BINARY_DIR}/src/runtime/sdk\"")
add_dependencies(demo_test ingot_sdk)

# Users build this against a package. Here it gets the project's warnings and linters.
add_executable(chat_example "${PROJECT_SOURCE_DIR}/examples/chat/chat.cpp")
target_link_libraries(chat_example PRIVATE ingot_runtime)
