find_package(LibArchive REQUIRED)
find_package(nlohmann_json REQUIRED)

# The shared libarchive brings a dozen libraries for formats that Ingot doesn't use. Where the linker can drop those
# formats from the static one, `ingot` needs only the C and C++ libraries, and can be copied to another machine.
include(CheckCSourceCompiles)
set(CMAKE_REQUIRED_LIBRARIES -Wl,--gc-sections -l:libarchive.a)
check_c_source_compiles([[
  #include <archive.h>
  int main(void) {
    struct archive* reader = archive_read_new();
    struct archive* writer = archive_write_new();
    return archive_read_support_format_tar(reader) + archive_read_open(reader, 0, 0, 0, 0) +
           archive_write_set_format_pax_restricted(writer) + archive_write_open(writer, 0, 0, 0, 0);
  }]] INGOT_STATIC_LIBARCHIVE)

set(page_parts page.css page.js parts.js plots.js tables.js treemap.js)
list(TRANSFORM page_parts PREPEND report_page/ OUTPUT_VARIABLE page_part_paths)
add_custom_command(
  OUTPUT embedded_report_page.cpp
  COMMAND "${CMAKE_COMMAND}" "-DFILES=${page_parts}" -DOUTPUT=embedded_report_page.cpp
          -P "${CMAKE_CURRENT_SOURCE_DIR}/report_page/embed.cmake"
  DEPENDS report_page/embed.cmake report_page/page.html ${page_part_paths}
  VERBATIM
)

add_library(ingot_workflow STATIC
  build.cpp
  build_plugin.cpp
  cache_files.cpp
  calibrate.cpp
  compile_package.cpp
  diagnose.cpp
  diagnose_json.cpp
  doctor.cpp
  embedded_report_page.cpp
  extract.cpp
  inspect.cpp
  jit_model.cpp
  kernelgen.cpp
  package_folder.cpp
  plugin_steps.cpp
  prepare.cpp
  prepare_script.cpp
  propose.cpp
  report.cpp
  verify.cpp
  verify_dataset.cpp
  verify_json.cpp
  common/csv.cpp
  common/paths.cpp
  common/python.cpp
  common/shell.cpp
  common/staging_folder.cpp
  common/tarball.cpp
  packages/build_info.cpp
  packages/demo_runs.cpp
  packages/layer_profile.cpp
  packages/package_record.cpp
  packages/peer_outputs.cpp
  packages/reference.cpp
  packages/sdk.cpp
  packages/sdk_fit.cpp
  plugins/generated_source.cpp
  plugins/plugin_candidate.cpp
  plugins/plugin_library.cpp
  plugins/plugin_list.cpp
  plugins/plugin_search.cpp
  plugins/plugin_source.cpp
  plugins/plugin_trial.cpp
  profiles/attribution.cpp
  profiles/blocks.cpp
  profiles/profile.cpp
  profiles/profile_files.cpp
  profiles/trtexec_profile.cpp
  selectors/model_nodes.cpp
  selectors/selector_check.cpp
  selectors/selector_for.cpp
  selectors/selector_match.cpp
  selectors/selector_text.cpp
)
# Optimising nlohmann-json takes the compiler longer than these small documents will ever save.
set_source_files_properties(
  packages/build_info.cpp diagnose_json.cpp plugins/plugin_list.cpp common/python.cpp verify_json.cpp
  PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(selectors/model_nodes.cpp PROPERTIES COMPILE_OPTIONS -O1)
set_source_files_properties(report.cpp profiles/trtexec_profile.cpp PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(doctor.cpp PROPERTIES INCLUDE_DIRECTORIES "${INGOT_CUDA_INCLUDE_DIR}")
target_link_libraries(ingot_workflow PUBLIC ingot_driver PRIVATE ingot_zip nlohmann_json::nlohmann_json)
if(INGOT_STATIC_LIBARCHIVE)
  target_link_libraries(ingot_workflow PRIVATE ${CMAKE_REQUIRED_LIBRARIES})
else()
  target_link_libraries(ingot_workflow PRIVATE LibArchive::LibArchive)
endif()
