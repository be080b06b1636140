# The component `sdk` installs the part of a package that is the same for every model.
set(sdk lib/ingot/sdk)

include(CMakePackageConfigHelpers)
# Written by hand because an exported target would locate itself from the install prefix, which a package doesn't keep.
configure_file(IngotConfig.cmake.in IngotConfig.cmake @ONLY)
write_basic_package_version_file(IngotConfigVersion.cmake COMPATIBILITY SameMajorVersion)

find_program(INGOT_DOXYGEN doxygen REQUIRED)
configure_file(Doxyfile.in Doxyfile @ONLY)
file(GLOB public_headers CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/include/ingot/*.h")
add_custom_command(
  OUTPUT doc/index.html
  COMMAND "${CMAKE_COMMAND}" -E rm -rf doc
  COMMAND "${INGOT_DOXYGEN}" Doxyfile
  DEPENDS ${public_headers} main_page.dox "${CMAKE_CURRENT_BINARY_DIR}/Doxyfile"
  VERBATIM)
add_custom_target(ingot_sdk ALL DEPENDS doc/index.html)
add_dependencies(ingot_sdk ingot_inference_demo)

function(install_library root component)
  install(TARGETS ingot_runtime DESTINATION ${root}lib COMPONENT ${component})
  install(FILES "${CMAKE_CURRENT_BINARY_DIR}/IngotConfig.cmake" "${CMAKE_CURRENT_BINARY_DIR}/IngotConfigVersion.cmake"
    DESTINATION ${root}lib/cmake/Ingot COMPONENT ${component})
  install(FILES ${public_headers} DESTINATION ${root}include/ingot COMPONENT ${component})
endfunction()

# The component `development` is the library where compilers and CMake look for one.
if(NOT SKBUILD)
  install_library("" development)
endif()

install_library(${sdk}/ sdk)
install(TARGETS ingot_inference_demo DESTINATION ${sdk}/bin COMPONENT sdk)
install(DIRECTORY ../demo/ DESTINATION ${sdk}/share/ingot/examples COMPONENT sdk
  FILES_MATCHING PATTERN "*.cpp" PATTERN "*.h")
install(FILES example.cmake DESTINATION ${sdk}/share/ingot/examples RENAME CMakeLists.txt COMPONENT sdk)
install(DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/doc" DESTINATION ${sdk}/share/ingot COMPONENT sdk)
install(FILES "${PROJECT_SOURCE_DIR}/LICENSE" "${PROJECT_SOURCE_DIR}/NOTICE" DESTINATION ${sdk}/share/ingot/doc
  COMPONENT sdk)
install(DIRECTORY "${PROJECT_SOURCE_DIR}/licenses/runtime" DESTINATION ${sdk}/share/ingot/doc/licenses COMPONENT sdk)
