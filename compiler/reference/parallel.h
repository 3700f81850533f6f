// parallel.h: how the reference uses all cores, and the widest vectors of each. Neither changes a
// bit of any result, since every sum is added in order and nothing is fused.
#ifndef PLUMB_REFERENCE_PARALLEL_H
#define PLUMB_REFERENCE_PARALLEL_H

#include <stdint.h>

// The items from `first` up to `end`. It is piece number `index` of the whole range.
typedef struct ref_range {
  int64_t first, end;
  int index;
} ref_range;
enum { REF_MAX_PIECES = 64 };

// Cuts `count` items into pieces, and calls `work` on each, from several threads. An item takes
// about as long as `cost` additions. The pieces do not depend on the number of cores, so partial
// results may be combined in their order. Returns how many there are.
//
// `work` must not touch the IR, an arena or a heap, and cannot abandon the run.
int plumb_parallel_for(int64_t count, int64_t cost, void (*work)(void *shared, ref_range piece),
                       void *shared);

#define REF_INLINE static inline __attribute__((always_inline))

// Defines the function `name` as a call of the REF_INLINE function `body`, which is compiled once
// for each width of vector.
#ifdef __x86_64__
#define REF_AVX512 __attribute__((target("avx512f,avx512dq,avx512vl,avx512bw")))
#define REF_AVX2 __attribute__((target("avx2")))
// Every processor that has AVX-512's DQ has the other three extensions too.
#define REF_HAS_AVX512 __builtin_cpu_supports("avx512dq")
#define REF_HAS_AVX2 __builtin_cpu_supports("avx2")
#define REF_VECTORIZED(name, body, parameters, arguments)             \
  REF_AVX512 static void body##_avx512 parameters { body arguments; } \
  REF_AVX2 static void body##_avx2 parameters { body arguments; }     \
  void name parameters {                                              \
    if (REF_HAS_AVX512) body##_avx512 arguments;                      \
    else if (REF_HAS_AVX2) body##_avx2 arguments;                     \
    else body arguments;                                              \
  }
#else
#define REF_VECTORIZED(name, body, parameters, arguments) \
  void name parameters { body arguments; }
#endif

#endif
