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

plumb_add_model(linked negate.mlir EMIT object FLAGS --cpu=host)
add_executable(kernels main.c)
target_compile_definitions(kernels PRIVATE KERNELS=linked_kernels)
target_link_libraries(kernels PRIVATE linked Plumb::runtime)
add_test(NAME kernels COMMAND kernels ${linked_MODULE})

plumb_add_model(pair negate.mlir EMIT standalone FLAGS --cpu=host --input-shape=x=2)
add_executable(standalone standalone.c)
target_link_libraries(standalone PRIVATE pair)
add_test(NAME standalone COMMAND standalone)

if(Plumb_compiler_FOUND)
  add_executable(compiler main.c)
  target_compile_definitions(compiler PRIVATE WITH_COMPILER)
  target_link_libraries(compiler PRIVATE Plumb::compiler)
  add_test(NAME compiler COMMAND compiler by_library.plumb ${PROJECT_SOURCE_DIR}/negate.mlir)
endif()
