# cmake -S examples/chat -B chat -DCMAKE_PREFIX_PATH=<an unpacked package> && cmake --build chat
cmake_minimum_required(VERSION 3.16)
project(Chat LANGUAGES CXX)

find_package(Ingot REQUIRED)
add_executable(chat chat.cpp)
target_link_libraries(chat PRIVATE Ingot::runtime)
