# In build/simulators, libcuda.so.1 stands in for NVIDIA's driver in tests, and libMetal.so for
# Apple's frameworks. libi915.so lets Mesa's driver for Intel start with no GPU. None is installed.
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

# Metal's stand-in compiles kernels as it runs, and keeps them under a hash of how it does that.
find_program(PLUMB_CLANG clang PATHS ${PLUMB_LLVM_TOOLS} NO_DEFAULT_PATH)
set(recipe "")
foreach(file compile.c include/invocation.h include/metal_stdlib)
  file(MD5 ${CMAKE_CURRENT_SOURCE_DIR}/metal/${file} hash)
  string(APPEND recipe ${hash})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS metal/${file})
endforeach()
file(GLOB sources CONFIGURE_DEPENDS metal/*.c)
add_library(plumb_metal_simulator SHARED ${sources})
target_compile_definitions(plumb_metal_simulator PRIVATE _GNU_SOURCE CLANG="${PLUMB_CLANG}"
                           HEADER_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}/metal/include" RECIPE_HASH="${recipe}"
                           CACHE_FOLDER="${PROJECT_BINARY_DIR}/simulators/metal-kernels")
# Its fibres jump from stack to stack, which these three protections would forbid.
target_compile_options(plumb_metal_simulator PRIVATE -fno-sanitize=all -U_FORTIFY_SOURCE -fcf-protection=none)
target_link_options(plumb_metal_simulator PRIVATE -pthread LINKER:-z,nodelete LINKER:-z,defs)
target_link_libraries(plumb_metal_simulator PRIVATE m ${CMAKE_DL_LIBS})
set_target_properties(plumb_metal_simulator PROPERTIES OUTPUT_NAME Metal
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/simulators)
add_dependencies(plumb_all_tools plumb_metal_simulator)

find_path(PLUMB_DRM_HEADERS i915_drm.h PATH_SUFFIXES libdrm)
if(PLUMB_DRM_HEADERS)
  add_library(plumb_intel_simulator MODULE intel/i915.c)
  target_include_directories(plumb_intel_simulator SYSTEM PRIVATE ${PLUMB_DRM_HEADERS})
  target_compile_definitions(plumb_intel_simulator PRIVATE _GNU_SOURCE)
  target_compile_options(plumb_intel_simulator PRIVATE -fno-sanitize=all)
  set_target_properties(plumb_intel_simulator PROPERTIES OUTPUT_NAME i915
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/simulators)
  add_dependencies(plumb_all_tools plumb_intel_simulator)
endif()
