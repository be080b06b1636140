ingot_test(plugins_test SOURCES selector_test.cpp LIBRARIES ingot_plugins)
