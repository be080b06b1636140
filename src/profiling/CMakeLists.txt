set(page_parts page.css page.js parts.js plots.js tables.js treemap.js)
list(TRANSFORM page_parts PREPEND report_page/ OUTPUT_VARIABLE page_part_paths)
add_custom_command(
  OUTPUT embedded_report_page.cpp
  COMMAND "${CMAKE_COMMAND}" "-DFILES=${page_parts}" -DOUTPUT=embedded_report_page.cpp
          -P "${CMAKE_CURRENT_SOURCE_DIR}/report_page/embed.cmake"
  DEPENDS report_page/embed.cmake report_page/page.html ${page_part_paths}
  VERBATIM
)

add_library(ingot_profiling STATIC
  attribution.cpp
  embedded_report_page.cpp
  model_parts.cpp
  profile.cpp
  profile_files.cpp
  proposals.cpp
  render_report.cpp
  trtexec_profile.cpp
)
# Optimising nlohmann-json takes the compiler longer than these small documents will ever save.
set_source_files_properties(render_report.cpp trtexec_profile.cpp PROPERTIES COMPILE_OPTIONS -O0)
target_link_libraries(ingot_profiling PUBLIC ingot_plugins)
