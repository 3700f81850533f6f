# Cross-compiles for WebAssembly with Clang and LLD. The C library is wasi-libc, of which the runtime
# uses only what needs no system call. On Debian: wasi-libc and libclang-rt-22-dev-wasm32. Elsewhere,
# set CMAKE_SYSROOT to a WASI sysroot.
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_SYSTEM_PROCESSOR wasm32)
set(CMAKE_BUILD_TYPE MinSizeRel CACHE STRING "")

include(${CMAKE_CURRENT_LIST_DIR}/../../third_party/llvm_prefix.cmake)
set(CMAKE_C_COMPILER ${llvm_22_prefix}/bin/clang)
set(CMAKE_C_COMPILER_TARGET wasm32-wasi)
# Debian's wasi-libc predates the name wasm32-wasip1, which Clang now prefers.
set(CMAKE_C_FLAGS_INIT -Wno-deprecated)
include(${CMAKE_CURRENT_LIST_DIR}/cross.cmake)
