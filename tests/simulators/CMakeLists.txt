# build/simulators/libcuda.so.1 stands in for NVIDIA's driver in tests, and is never installed.
if(NOT CMAKE_SYSTEM_NAME STREQUAL Linux)
  return()
endif()

# Whole models run on it, so it is optimised for this machine and unsanitised in every build.
set_directory_properties(PROPERTIES LINK_OPTIONS "")
file(GLOB_RECURSE sources CONFIGURE_DEPENDS cuda/*.c)
add_library(plumb_cuda_simulator SHARED ${sources})
target_include_directories(plumb_cuda_simulator PRIVATE cuda)
target_compile_options(plumb_cuda_simulator PRIVATE -O3 -fno-sanitize=all -fwrapv -fno-math-errno
                                                    -fno-trapping-math -fno-strict-aliasing)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_compile_options(plumb_cuda_simulator PRIVATE -march=native -mprefer-vector-width=512)
endif()
# Like the real driver, it keeps its state after dlclose.
target_link_options(plumb_cuda_simulator PRIVATE -pthread LINKER:-z,nodelete LINKER:-z,defs)
target_link_libraries(plumb_cuda_simulator PRIVATE m)
set_target_properties(plumb_cuda_simulator PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/simulators)
add_dependencies(plumb_all_tools plumb_cuda_simulator)
