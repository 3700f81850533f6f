// processor.h: all that depends on the architecture.
#ifndef PLUMB_DEVICES_CPU_PROCESSOR_H
#define PLUMB_DEVICES_CPU_PROCESSOR_H

#include <stdbool.h>
#include <stdint.h>

// Kernels use one calling convention on every operating system.
#if defined(__x86_64__)
#define PLUMB_ARCHITECTURE "x86_64"
#define PLUMB_KERNEL_CALL __attribute__((sysv_abi))
#elif defined(__aarch64__)
#define PLUMB_ARCHITECTURE "aarch64"
#define PLUMB_KERNEL_CALL
#elif defined(__wasm32__)
#define PLUMB_ARCHITECTURE "wasm32"
#define PLUMB_KERNEL_CALL
#elif defined(__arm__)
#define PLUMB_ARCHITECTURE "armv7"
#define PLUMB_KERNEL_CALL
#elif defined(__riscv) && __riscv_xlen == 64
#define PLUMB_ARCHITECTURE "riscv64"
#define PLUMB_KERNEL_CALL
#else
#error "The CPU device supports x86-64, Arm, 64-bit RISC-V and WebAssembly."
#endif

// Does the work items in [begin, end). `scratch` is the calling thread's own.
typedef PLUMB_KERNEL_CALL void plumb_kernel_function(void *const *pointers, const int64_t *integers,
                                                     int64_t begin, int64_t end, void *scratch);

// What the processor and the operating system report. Asking is slow in a virtual machine.
typedef struct plumb_processor {
  uint64_t words[8];
} plumb_processor;

plumb_processor plumb_processor_detect(void);
// `feature` is LLVM's name. One that is not known here counts as missing.
bool plumb_processor_has(const plumb_processor *processor, const char *feature);

// The thread's rounding, flushing and exception state.
typedef struct plumb_float_mode {
  uint64_t control, status;
} plumb_float_mode;

// Sets IEEE 754's default mode, and returns the one to restore.
plumb_float_mode plumb_float_mode_enter(void);
void plumb_float_mode_restore(plumb_float_mode mode);

// One turn of a spin loop.
static inline void plumb_processor_pause(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#elif defined(__arm__)
  __asm__ volatile("yield");
#elif defined(__riscv)
  __asm__ volatile(".insn i 0x0F, 0, x0, x0, 0x010");  // `pause`; older cores take it as a fence.
#endif
}

#endif
