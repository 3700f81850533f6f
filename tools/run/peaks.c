// The loops are in assembly, so that they run at one speed however the tool was built.
#include "run/peaks.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "cli/process.h"

enum {
  TRIAL_MS = 40,
  ROUNDS = 50000,
  CHAINS = 12,
  MEMORY_BYTES = 256 << 20,
  LINE = 64,
  STREAMS = 4
};

// Each round advances twelve independent accumulators, which covers the instruction's latency.
#define EACH_CHAIN(line) ".irp n,0,1,2,3,4,5,6,7,8,9,10,11\n" line "\n.endr\n"

typedef struct probe {
  void (*run)(void);
  int operations;  // Of one instruction.
} probe;

#if defined(__x86_64__)
#define PROBE(name, line)                                                                     \
  static void name(void) {                                                                    \
    int rounds = ROUNDS;                                                                      \
    __asm__ volatile("vzeroall\n1:" EACH_CHAIN(line) "dec %0\njnz 1b\nvzeroupper"             \
                     : "+r"(rounds)                                                           \
                     :                                                                        \
                     : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7",  \
                       "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15"); \
  }
PROBE(fma_512, "vfmadd231ps %%zmm14, %%zmm15, %%zmm\\n")
PROBE(fma_256, "vfmadd231ps %%ymm14, %%ymm15, %%ymm\\n")
PROBE(dot_512, "vpdpbusd %%zmm14, %%zmm15, %%zmm\\n")
PROBE(dot_256, "%{vex%} vpdpbusd %%ymm14, %%ymm15, %%ymm\\n")

static probe probe_for(tool_peak peak) {
  if (peak == TOOL_PEAK_FMA && __builtin_cpu_supports("avx512f")) return (probe){fma_512, 32};
  if (peak == TOOL_PEAK_FMA && __builtin_cpu_supports("fma")) return (probe){fma_256, 16};
  if (peak == TOOL_PEAK_DOT && __builtin_cpu_supports("avx512vnni")) return (probe){dot_512, 128};
  if (peak == TOOL_PEAK_DOT && __builtin_cpu_supports("avxvnni")) return (probe){dot_256, 64};
  return (probe){0};
}
#elif defined(__aarch64__)
static void fma_128(void) {
  long rounds = ROUNDS;
  __asm__ volatile("movi v15.4s, #0\n" EACH_CHAIN("movi v\\n\\().4s, #0") "1:" EACH_CHAIN(
                       "fmla v\\n\\().4s, v15.4s, v15.4s") "subs %0, %0, #1\nb.ne 1b"
                   : "+r"(rounds)
                   :
                   : "cc", "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v8", "v9", "v10", "v11",
                     "v15");
}

static probe probe_for(tool_peak peak) {
  return peak == TOOL_PEAK_FMA ? (probe){fma_128, 8} : (probe){0};
}
#else
static probe probe_for(tool_peak peak) {
  (void)peak;
  return (probe){0};
}
#endif

typedef struct worker {
  pthread_t thread;
  tool_peak peak;
  const volatile char *memory;
  size_t bytes;
  double rate;
} worker;

// Reads one byte of each cache line, in several streams as a kernel reads them. Returns the bytes
// covered.
static double read_memory(const worker *w) {
  size_t length = w->bytes / STREAMS;
  for (size_t at = 0; at < length; at += LINE)
    for (size_t stream = 0; stream < STREAMS; stream++) (void)w->memory[stream * length + at];
  return (double)w->bytes;
}

static double compute(probe p) {
  if (p.run) p.run();
  return (double)ROUNDS * CHAINS * p.operations;
}

static void *work(void *argument) {
  worker *w = argument;
  for (double end_ms = tool_now_ms() + TRIAL_MS; tool_now_ms() < end_ms;) {
    double start_ms = tool_now_ms();
    double amount = w->peak == TOOL_PEAK_MEMORY ? read_memory(w) : compute(probe_for(w->peak));
    if (amount == 0) break;
    w->rate = fmax(w->rate, amount / (tool_now_ms() - start_ms) / 1e6);
  }
  return NULL;
}

static double measure(tool_peak peak, size_t threads, const char *memory) {
  worker *workers = tool_allocate(threads, sizeof *workers);
  size_t share = MEMORY_BYTES / threads, started = 0;
  for (; started < threads; started++) {
    worker *w = &workers[started];
    *w = (worker){.peak = peak, .memory = memory + started * share, .bytes = share};
    if (pthread_create(&w->thread, NULL, work, w)) break;
  }
  double rate = 0;
  for (size_t i = 0; i < started; i++) {
    pthread_join(workers[i].thread, NULL);
    rate += workers[i].rate;
  }
  return rate;
}

tool_peaks tool_measure_peaks(size_t threads) {
  tool_peaks peaks = {{0}};
  char *memory = malloc(MEMORY_BYTES);
  if (!memory) return peaks;
  memset(memory, 1, MEMORY_BYTES);
  for (int peak = 0; peak < TOOL_PEAK_COUNT; peak++)
    peaks.rates[peak] = measure((tool_peak)peak, threads, memory);
  free(memory);
  return peaks;
}
