// microkernel.c: the inner loop of the reference's matmuls, for each type of sum and each width of
// vector. It holds MR rows of one panel of columns in registers:
//
//   for each MR rows
//     for each k, in order
//       acc[MR][REF_PANEL] += lhs[rows, k] * rhs[k, columns]
#include <string.h>

#include "reference/evaluate.h"

// `field` is the member of plumb_number that a sum of this `type` is added to.
#define MICROKERNEL(name, type, field, vector_bytes, MR)                             \
  static void name(const ref_matmul_tile *p) {                                       \
    typedef type vector __attribute__((vector_size(vector_bytes)));                  \
    enum { VECTORS = REF_PANEL * sizeof(type) / sizeof(vector) };                    \
    for (int64_t first = 0; first < p->rows; first += (MR)) {                        \
      const type *lhs = (const type *)p->lhs + first * p->k_size;                    \
      const char *rhs = p->rhs;                                                      \
      vector acc[MR][VECTORS] = {{{0}}};                                             \
      for (int64_t k = 0; k < p->k_size; k++, rhs += p->width * sizeof(type)) {      \
        _Pragma("GCC unroll 16") for (int n = 0; n < (MR) * VECTORS; n++) {          \
          vector right;                                                              \
          memcpy(&right, rhs + n % VECTORS * sizeof right, sizeof right);            \
          acc[n / VECTORS][n % VECTORS] += lhs[n / VECTORS * p->k_size + k] * right; \
        }                                                                            \
      }                                                                              \
      type tile[MR][REF_PANEL];                                                      \
      memcpy(tile, acc, sizeof tile);                                                \
      for (int64_t i = 0; i < plumb_min_i64(MR, p->rows - first); i++) {             \
        plumb_number *row = p->acc + (first + i) * p->acc_stride;                    \
        if (p->adds)                                                                 \
          for (int64_t j = 0; j < p->width; j++) row[j].field += tile[i][j];         \
        else                                                                         \
          for (int64_t j = 0; j < p->width; j++) row[j].field = tile[i][j];          \
      }                                                                              \
    }                                                                                \
  }

// MR is for sums of 64 bits, and fills half of the vector registers. Sums in f32 take half as many.
#define MICROKERNELS(name, attributes, vector_bytes, MR)                                  \
  attributes MICROKERNEL(name##_f64, double, real, vector_bytes, MR)                      \
  attributes MICROKERNEL(name##_f32, float, real, vector_bytes,                           \
                         2 * (MR) < REF_TILE_ROWS ? 2 * (MR) : REF_TILE_ROWS)             \
      attributes MICROKERNEL(name##_i64, uint64_t, integer, vector_bytes,                 \
                             MR) static void (*const name[])(const ref_matmul_tile *) = { \
          [REF_SUM_F64] = name##_f64, [REF_SUM_F32] = name##_f32, [REF_SUM_I64] = name##_i64}

MICROKERNELS(baseline, , 16, 1);
#ifdef __x86_64__
MICROKERNELS(avx2, REF_AVX2, 32, 2);
MICROKERNELS(avx512, REF_AVX512, 64, 8);
#endif

void plumb_multiply_tile(const ref_matmul_tile *p, ref_sum_type type) {
#ifdef __x86_64__
  (REF_HAS_AVX512 ? avx512 : REF_HAS_AVX2 ? avx2 : baseline)[type](p);
#else
  baseline[type](p);
#endif
}
