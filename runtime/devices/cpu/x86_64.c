// x86_64.c: features from CPUID, and the floating-point mode in MXCSR.
#include "devices/cpu/processor.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <string.h>
#include <xmmintrin.h>

// CPUID's leaf, subleaf and register; then XCR0, the registers that the operating system saves.
enum { L1_ECX, L7_EBX, L7_ECX, L7_EDX, L7_1_EAX, L7_1_EDX, EXTENDED_ECX, SAVED };
enum { YMM = 0x06, ZMM = 0xe6, OSXSAVE_BIT = 27 };

static const struct {
  char name[17];  // A pointer would cost a relocation, which is larger than the name.
  uint8_t word, bit, registers;
} features[] = {
    {"sse3", L1_ECX, 0},
    {"ssse3", L1_ECX, 9},
    {"fma", L1_ECX, 12, YMM},
    {"cx16", L1_ECX, 13},
    {"sse4.1", L1_ECX, 19},
    {"sse4.2", L1_ECX, 20},
    {"crc32", L1_ECX, 20},
    {"movbe", L1_ECX, 22},
    {"popcnt", L1_ECX, 23},
    {"avx", L1_ECX, 28, YMM},
    {"f16c", L1_ECX, 29, YMM},
    {"bmi", L7_EBX, 3},
    {"avx2", L7_EBX, 5, YMM},
    {"bmi2", L7_EBX, 8},
    {"avx512f", L7_EBX, 16, ZMM},
    {"avx512dq", L7_EBX, 17, ZMM},
    {"adx", L7_EBX, 19},
    {"avx512ifma", L7_EBX, 21, ZMM},
    {"avx512cd", L7_EBX, 28, ZMM},
    {"avx512bw", L7_EBX, 30, ZMM},
    {"avx512vl", L7_EBX, 31, ZMM},
    {"avx512vbmi", L7_ECX, 1, ZMM},
    {"avx512vbmi2", L7_ECX, 6, ZMM},
    {"gfni", L7_ECX, 8},
    {"avx512vnni", L7_ECX, 11, ZMM},
    {"avx512bitalg", L7_ECX, 12, ZMM},
    {"avx512vpopcntdq", L7_ECX, 14, ZMM},
    {"avx512fp16", L7_EDX, 23, ZMM},
    {"avxvnni", L7_1_EAX, 4, YMM},
    {"avx512bf16", L7_1_EAX, 5, ZMM},
    {"avxifma", L7_1_EAX, 23, YMM},
    {"avxvnniint8", L7_1_EDX, 4, YMM},
    {"avxneconvert", L7_1_EDX, 5, YMM},
    {"avxvnniint16", L7_1_EDX, 10, YMM},
    {"sahf", EXTENDED_ECX, 0},
    {"lzcnt", EXTENDED_ECX, 5},
    {"sse4a", EXTENDED_ECX, 6},
    {"prfchw", EXTENDED_ECX, 8},
    {"xop", EXTENDED_ECX, 11, YMM},
    {"fma4", EXTENDED_ECX, 16, YMM},
    {"tbm", EXTENDED_ECX, 21},
};

typedef struct answer {
  unsigned eax, ebx, ecx, edx;
} answer;

// Zeros for a leaf that the processor does not have.
static answer ask(unsigned leaf, unsigned subleaf) {
  answer a = {0};
  __get_cpuid_count(leaf, subleaf, &a.eax, &a.ebx, &a.ecx, &a.edx);
  return a;
}

static uint64_t saved_registers(void) {
  unsigned low = 0, high = 0;
  __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
#ifdef __APPLE__
  if ((low & YMM) == YMM) low |= ZMM;  // macOS starts to save them at their first use.
#endif
  return low;
}

plumb_processor plumb_processor_detect(void) {
  answer basic = ask(1, 0), seventh = ask(7, 0), more = seventh.eax ? ask(7, 1) : (answer){0};
  uint64_t saved = basic.ecx >> OSXSAVE_BIT & 1 ? saved_registers() : 0;
  return (plumb_processor){{[L1_ECX] = basic.ecx,
                            [L7_EBX] = seventh.ebx,
                            [L7_ECX] = seventh.ecx,
                            [L7_EDX] = seventh.edx,
                            [L7_1_EAX] = more.eax,
                            [L7_1_EDX] = more.edx,
                            [EXTENDED_ECX] = ask(0x80000001, 0).ecx,
                            [SAVED] = saved}};
}

bool plumb_processor_has(const plumb_processor *processor, const char *feature) {
  for (size_t i = 0; i < sizeof features / sizeof *features; i++)
    if (strcmp(features[i].name, feature) == 0)
      return (processor->words[features[i].word] >> features[i].bit & 1) &&
             (processor->words[SAVED] & features[i].registers) == features[i].registers;
  return false;
}

// Writing MXCSR stalls the pipeline, so it is written only when it differs.
enum { DEFAULT_MXCSR = 0x1f80, EXCEPTION_FLAGS = 0x3f };

plumb_float_mode plumb_float_mode_enter(void) {
  unsigned mode = _mm_getcsr();
  if ((mode & ~EXCEPTION_FLAGS) != DEFAULT_MXCSR) _mm_setcsr(DEFAULT_MXCSR);
  return (plumb_float_mode){mode};
}

void plumb_float_mode_restore(plumb_float_mode mode) {
  if (_mm_getcsr() != mode.control) _mm_setcsr((unsigned)mode.control);
}
#endif
