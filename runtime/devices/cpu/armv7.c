// armv7.c: features from Linux's hardware capabilities, and the floating-point mode in FPSCR.
#include "devices/cpu/processor.h"

#ifdef __arm__
#include <string.h>
#include <sys/auxv.h>

// The kernel's headers call these bits HWCAP_EDSP, HWCAP_NEON, HWCAP_VFPv3, HWCAP_VFPv4 and
// HWCAP_IDIVA.
static const struct {
  const char *name;
  int bit;
} features[] = {{"dsp", 7}, {"neon", 12}, {"vfp3", 13}, {"vfp4", 16}, {"hwdiv-arm", 17}};

plumb_processor plumb_processor_detect(void) { return (plumb_processor){{getauxval(AT_HWCAP)}}; }

bool plumb_processor_has(const plumb_processor *processor, const char *feature) {
  for (size_t i = 0; i < sizeof features / sizeof *features; i++)
    if (strcmp(features[i].name, feature) == 0) return processor->words[0] >> features[i].bit & 1;
  return false;
}

// FPSCR holds both the mode and the status. It governs only scalar instructions: NEON always rounds
// to nearest, and flushes denormals to zero.
plumb_float_mode plumb_float_mode_enter(void) {
  uint32_t fpscr;
  __asm__ volatile("vmrs %0, fpscr\n\tvmsr fpscr, %1" : "=&r"(fpscr) : "r"(0));
  return (plumb_float_mode){.control = fpscr};
}

void plumb_float_mode_restore(plumb_float_mode mode) {
  __asm__ volatile("vmsr fpscr, %0" : : "r"((uint32_t)mode.control));
}
#endif
