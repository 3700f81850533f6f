// riscv64.c: vectors from Linux's hardware capabilities, and the floating-point mode in fcsr. The
// rest of RV64GC is what the runtime itself is built for.
#include "devices/cpu/processor.h"

#ifdef __riscv
#include <string.h>
#include <sys/auxv.h>

enum { VECTOR_BYTES };  // The one word of a plumb_processor: VLEN / 8, or 0 without vectors.

#define WITH_VECTORS(lines) ".option push\n.option arch, +v\n" lines "\n.option pop"

// Some vendors' kernels report V for the draft 0.7.1 of the extension, whose instructions differ.
// That draft has no tail or mask policy, so asking for one sets vtype's top bit, "illegal".
static bool has_ratified_vectors(void) {
  if (!(getauxval(AT_HWCAP) >> ('V' - 'A') & 1)) return false;
  int64_t vtype;
  __asm__ volatile(WITH_VECTORS("vsetvli %0, zero, e8, m1, ta, ma\ncsrr %0, vtype") : "=r"(vtype));
  return vtype >= 0;
}

plumb_processor plumb_processor_detect(void) {
  plumb_processor processor = {0};
  if (has_ratified_vectors())
    __asm__ volatile(WITH_VECTORS("csrr %0, vlenb") : "=r"(processor.words[VECTOR_BYTES]));
  return processor;
}

bool plumb_processor_has(const plumb_processor *processor, const char *feature) {
  uint64_t bits = 8 * processor->words[VECTOR_BYTES];
  return (strcmp(feature, "v") == 0 && bits >= 128) ||
         (strcmp(feature, "zvl256b") == 0 && bits >= 256);
}

// fcsr holds both the mode and the status.
plumb_float_mode plumb_float_mode_enter(void) {
  plumb_float_mode mode = {0};
  __asm__ volatile("fscsr %0, zero" : "=r"(mode.control));
  return mode;
}

void plumb_float_mode_restore(plumb_float_mode mode) {
  __asm__ volatile("fscsr %0" : : "r"(mode.control));
}
#endif
