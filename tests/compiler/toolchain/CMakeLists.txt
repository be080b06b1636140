ingot_test(toolchain_test SOURCES cache_test.cpp features_test.cpp stall_repair_test.cpp target_test.cpp toolchain_test.cpp
           LIBRARIES ingot_toolchain)
