// aarch64.c: features from the operating system, and the floating-point mode in FPCR and FPSR.
#include "devices/cpu/processor.h"

#ifdef __aarch64__
#include <string.h>

// Linux reports a bit in the first or second word of its hardware capabilities, macOS a name, and
// Windows a number, which its headers call PF_ARM_..._INSTRUCTIONS_AVAILABLE.
static const struct {
  const char *name;
  uint8_t word, bit;
  const char *sysctl;
  uint8_t on_windows;
} features[] = {
    {"neon", 0, 1, "hw.optional.neon", 19},
    {"fullfp16", 0, 10, "hw.optional.arm.FEAT_FP16", 67},
    {"dotprod", 0, 20, "hw.optional.arm.FEAT_DotProd", 43},
    {"i8mm", 1, 13, "hw.optional.arm.FEAT_I8MM", 66},
    {"bf16", 1, 14, "hw.optional.arm.FEAT_BF16", 68},
};
enum { FEATURES = sizeof features / sizeof *features };

#if defined(__APPLE__)
#include <sys/sysctl.h>

static bool is_present(size_t i) {
  int present = 0;
  sysctlbyname(features[i].sysctl, &present, &(size_t){sizeof present}, NULL, 0);
  return present;
}
#elif defined(_WIN32)
#include <windows.h>

static bool is_present(size_t i) { return IsProcessorFeaturePresent(features[i].on_windows); }
#else
#include <sys/auxv.h>

static bool is_present(size_t i) {
  return getauxval(features[i].word ? AT_HWCAP2 : AT_HWCAP) >> features[i].bit & 1;
}
#endif

plumb_processor plumb_processor_detect(void) {
  plumb_processor processor = {0};
  for (size_t i = 0; i < FEATURES; i++) processor.words[0] |= (uint64_t)is_present(i) << i;
  return processor;
}

bool plumb_processor_has(const plumb_processor *processor, const char *feature) {
  for (size_t i = 0; i < FEATURES; i++)
    if (strcmp(features[i].name, feature) == 0) return processor->words[0] >> i & 1;
  return false;
}

plumb_float_mode plumb_float_mode_enter(void) {
  plumb_float_mode mode;
  __asm__ volatile("mrs %0, fpcr\n\tmrs %1, fpsr" : "=r"(mode.control), "=r"(mode.status));
  if (mode.control) __asm__ volatile("msr fpcr, xzr");
  return mode;
}

void plumb_float_mode_restore(plumb_float_mode mode) {
  if (mode.control) __asm__ volatile("msr fpcr, %0" : : "r"(mode.control));
  __asm__ volatile("msr fpsr, %0" : : "r"(mode.status));
}
#endif
