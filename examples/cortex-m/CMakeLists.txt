# A model on a bare Cortex-M4. From the root of Plumb's source, with plumb-compile on the PATH:
#
#   cmake -S examples/cortex-m -B board --toolchain "$PWD/cmake/toolchains/cortex-m4.cmake"
#   cmake --build board
#   qemu-system-arm -machine mps2-an386 -nographic -semihosting -kernel board/firmware
cmake_minimum_required(VERSION 3.21)
project(firmware C)
include(../../cmake/PlumbAddModel.cmake)

plumb_add_model(digits ../digits/model.onnx EMIT standalone
                FLAGS --triple=thumbv7em-none-eabihf --dim=batch=1)
add_executable(firmware main.c startup.c)
target_compile_options(firmware PRIVATE -O2 -ffreestanding)
target_link_options(firmware PRIVATE -nostdlib -T${CMAKE_CURRENT_SOURCE_DIR}/mps2-an386.ld)
target_link_libraries(firmware PRIVATE digits)
