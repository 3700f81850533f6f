# Cross-compiles for Apple silicon with Clang and LLD. The C library's headers and stubs are those in
# the Python package ziglang, whose folder the environment names in PLUMB_ZIGLANG.
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_PROCESSOR arm64)
set(PLUMB_ZIGLANG $ENV{PLUMB_ZIGLANG} CACHE PATH "The folder of the Python package ziglang")
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES PLUMB_ZIGLANG)
set(CMAKE_FIND_ROOT_PATH ${PLUMB_ZIGLANG}/lib/libc/darwin)

include(${CMAKE_CURRENT_LIST_DIR}/../../third_party/llvm_prefix.cmake)
set(CMAKE_C_COMPILER ${llvm_22_prefix}/bin/clang)
set(CMAKE_INSTALL_NAME_TOOL ${llvm_22_prefix}/bin/llvm-install-name-tool CACHE FILEPATH "")
set(CMAKE_C_COMPILER_TARGET arm64-apple-macos11)
set(CMAKE_C_FLAGS_INIT "-nostdlibinc -idirafter ${PLUMB_ZIGLANG}/lib/libc/include/any-darwin-any")
foreach(kind EXE SHARED)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-fuse-ld=lld -L${CMAKE_BINARY_DIR}/stubs")
endforeach()

# On macOS these two are one library. Its stub names an architecture that is newer than LLD.
file(READ ${CMAKE_FIND_ROOT_PATH}/libSystem.tbd stub)
string(REPLACE arm64e.x1- arm64e- stub "${stub}")
foreach(name System m)
  file(CONFIGURE OUTPUT ${CMAKE_BINARY_DIR}/stubs/lib${name}.tbd CONTENT "${stub}" @ONLY)
endforeach()
include(${CMAKE_CURRENT_LIST_DIR}/cross.cmake)
