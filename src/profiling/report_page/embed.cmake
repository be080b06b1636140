# Writes OUTPUT, a C++ file that defines report_page(). In page.html, @NAME@ stands for that one of FILES.
file(READ "${CMAKE_CURRENT_LIST_DIR}/page.html" page)
foreach(name IN LISTS FILES)
  file(READ "${CMAKE_CURRENT_LIST_DIR}/${name}" content)
  string(REPLACE "@${name}@" "${content}" page "${page}")
endforeach()
file(WRITE "${OUTPUT}" "#include \"profiling/report_page/embedded.h\"\n
std::string_view ingot::report_page() { return R\"ingot_page(${page})ingot_page\"; }\n")
