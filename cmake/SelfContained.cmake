# What PLUMB_SELF_CONTAINED adds to the static libraries that third_party/ chooses. The compiler's
# shared library then holds the only copy of LLVM, and the tools that compile link with it.
# Only links differ, so a build folder that changes its kind compiles next to nothing again.
if(NOT LINUX OR NOT CMAKE_CXX_COMPILER_ID MATCHES Clang OR NOT PLUMB_LLD)
  message(FATAL_ERROR "A self-contained build needs Linux, Clang and LLVM's ld.lld (on Debian: lld-22).")
endif()

target_sources(plumb_compiler_shared PRIVATE cmake/older_glibc.c)
# libgcc_s stays shared, as manylinux allows, since its archive needs glibc 2.35.
target_link_options(plumb_compiler_shared PRIVATE --ld-path=${PLUMB_LLD} -static-libstdc++
                    LINKER:--gc-sections,--icf=all,-z,defs,--wrap=arc4random,--wrap=hypot)

# The ordinary tools and library in bin and lib stay as they are.
set_target_properties(${plumb_compiler_tools} plumb_compiler_shared PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/self-contained
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/self-contained)
foreach(target ${plumb_compiler_tools} plumb_compiler_shared)
  # RPATH comes before LD_LIBRARY_PATH, which may lead to another Plumb; RUNPATH comes after it.
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
endforeach()

include(${PROJECT_SOURCE_DIR}/third_party/licenses.cmake)
