ingot_test(base_test
  SOURCES calls_test.cpp cgroup_test.cpp expr_test.cpp file_test.cpp npz_test.cpp process_test.cpp tensor_test.cpp utilities_test.cpp
  LIBRARIES ingot_base)
set_source_files_properties(npz_test.cpp PROPERTIES
  COMPILE_DEFINITIONS "INGOT_TEST_DATA=\"${CMAKE_CURRENT_SOURCE_DIR}/data\"")
