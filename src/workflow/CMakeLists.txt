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
  array_stream.cpp
  attribution.cpp
  blocks.cpp
  build.cpp
  build_info.cpp
  build_plugin.cpp
  cache_files.cpp
  calibrate.cpp
  calibration_cache.cpp
  careful_compile.cpp
  compile_package.cpp
  csv.cpp
  dataset_files.cpp
  dataset_names.cpp
  demo_runs.cpp
  diagnose.cpp
  diagnose_json.cpp
  doctor.cpp
  dynamic_dims.cpp
  embedded_report_page.cpp
  engine_ranges.cpp
  error_budget.cpp
  error_meter.cpp
  extract.cpp
  extreme_sizes.cpp
  extremes.cpp
  fingerprint.cpp
  generated_source.cpp
  graph_queries.cpp
  histogram.cpp
  input_arrays.cpp
  inspect.cpp
  io_formats.cpp
  jit_model.cpp
  kernelgen.cpp
  layer_profile.cpp
  layer_ranges.cpp
  measure_ranges.cpp
  model_nodes.cpp
  overflow.cpp
  package_record.cpp
  paths.cpp
  plugin_candidate.cpp
  plugin_library.cpp
  plugin_list.cpp
  plugin_search.cpp
  plugin_source.cpp
  plugin_steps.cpp
  plugin_trial.cpp
  precision_options.cpp
  precision_pins.cpp
  prepare.cpp
  prepare_script.cpp
  profile.cpp
  profile_files.cpp
  propose.cpp
  python.cpp
  range_methods.cpp
  reference.cpp
  renumbered_names.cpp
  report.cpp
  samples.cpp
  scores.cpp
  sdk.cpp
  sdk_fit.cpp
  seeded_inputs.cpp
  selector_check.cpp
  selector_for.cpp
  selector_match.cpp
  selector_text.cpp
  shell.cpp
  staging_folder.cpp
  stand_in.cpp
  tarball.cpp
  text_file.cpp
  trtexec_profile.cpp
  verify.cpp
  verify_dataset.cpp
  verify_json.cpp
)
# Optimising nlohmann-json takes the compiler longer than these small documents will ever save.
set_source_files_properties(build_info.cpp diagnose_json.cpp plugin_list.cpp python.cpp verify_json.cpp
  PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(model_nodes.cpp PROPERTIES COMPILE_OPTIONS -O1)
set_source_files_properties(report.cpp trtexec_profile.cpp PROPERTIES COMPILE_OPTIONS -O0)
# These read every element of every tensor.
set_source_files_properties(extremes.cpp histogram.cpp PROPERTIES COMPILE_OPTIONS -O3)
set_source_files_properties(doctor.cpp PROPERTIES INCLUDE_DIRECTORIES "${INGOT_CUDA_INCLUDE_DIR}")
target_link_libraries(ingot_workflow PUBLIC ingot_base ingot_compiler PRIVATE ingot_zip nlohmann_json::nlohmann_json)
if(INGOT_STATIC_LIBARCHIVE)
  target_link_libraries(ingot_workflow PRIVATE ${CMAKE_REQUIRED_LIBRARIES})
else()
  target_link_libraries(ingot_workflow PRIVATE LibArchive::LibArchive)
endif()
