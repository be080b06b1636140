ingot_test(io_test SOURCES text_test.cpp LIBRARIES ingot_io)
