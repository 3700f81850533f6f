# Cross-compiles a program for a bare Cortex-M4 with an FPU, such as examples/cortex-m. Plumb's
# runtime does not run there. On Debian: gcc-arm-none-eabi, or else clang-22 and lld-22.
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_SYSTEM_PROCESSOR arm)
find_program(CMAKE_C_COMPILER NAMES arm-none-eabi-gcc clang-22 clang REQUIRED)
set(CMAKE_C_COMPILER_TARGET thumbv7em-none-eabihf)  # Only Clang is told this.
set(CMAKE_C_FLAGS_INIT "-mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16")
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)  # A program would need a linker script.
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES CMAKE_C_COMPILER)
if(CMAKE_C_COMPILER MATCHES "clang[^/]*$")
  set(CMAKE_EXE_LINKER_FLAGS_INIT -fuse-ld=lld)
else()
  # LLVM's objects say that their stack is not executable, and GNU ld warns if GCC's do not.
  set(CMAKE_EXE_LINKER_FLAGS_INIT -Wl,-z,noexecstack)
endif()
