add_library(ingot_plugins STATIC
  generate_plugin.cpp
  generated_source.cpp
  plugin_candidate.cpp
  plugin_library.cpp
  plugin_list.cpp
  plugin_source.cpp
  selectors/selector_check.cpp
  selectors/selector_for.cpp
  selectors/selector_match.cpp
  selectors/selector_text.cpp
)
# Optimising nlohmann-json takes the compiler longer than these small documents will ever save.
set_source_files_properties(plugin_list.cpp PROPERTIES COMPILE_OPTIONS -O0)
target_link_libraries(ingot_plugins PUBLIC ingot_package)
