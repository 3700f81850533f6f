# An application of an installed Plumb, which uses each thing that the CMake package gives.
cmake_minimum_required(VERSION 3.16)
project(Application C)
enable_testing()

find_package(Plumb 0.1 REQUIRED)
plumb_add_model(negate negate.mlir OUTPUT "my modules/negate.plumb" FLAGS --cpu=host --strip)

foreach(library runtime runtime_static)
  add_executable(${library} main.c)
  target_link_libraries(${library} PRIVATE Plumb::${library})
  add_test(NAME ${library} COMMAND ${library} ${negate_MODULE})
endforeach()

if(Plumb_compiler_FOUND)
  add_executable(compiler main.c)
  target_compile_definitions(compiler PRIVATE WITH_COMPILER)
  target_link_libraries(compiler PRIVATE Plumb::compiler)
  add_test(NAME compiler COMMAND compiler by_library.plumb ${PROJECT_SOURCE_DIR}/negate.mlir)
endif()
