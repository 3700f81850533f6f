// microkernel.c: the inner loop of the reference's matmuls. Every sum is added in order, so the
// width of the processor's vectors changes no bit.
#include <string.h>

#include "reference/evaluate.h"

typedef double f64x4 __attribute__((vector_size(32)));
typedef float f32x4 __attribute__((vector_size(16)));
enum { VECTORS = REF_TILE_WIDTH * sizeof(double) / sizeof(f64x4) };

#define ALWAYS_INLINE static inline __attribute__((always_inline))

ALWAYS_INLINE void multiply_tile(const ref_matmul_tile *p, int64_t first, bool add_in_f32) {
  const double *lhs = (const double *)p->lhs + first * p->k_size, *rhs = p->rhs;
  f64x4 acc[REF_TILE_ROWS][VECTORS] = {{{0}}};
  for (int64_t k = 0; k < p->k_size; k++, rhs += p->width) {
#pragma GCC unroll 8
    for (int n = 0; n < REF_TILE_ROWS * VECTORS; n++) {
      f64x4 right, *sum = &acc[n / VECTORS][n % VECTORS];
      memcpy(&right, (const char *)rhs + n % VECTORS * sizeof right, sizeof right);
      *sum += lhs[n / VECTORS * p->k_size + k] * right;
      if (add_in_f32) *sum = __builtin_convertvector(__builtin_convertvector(*sum, f32x4), f64x4);
    }
  }
  double tile[REF_TILE_ROWS][REF_TILE_WIDTH];
  memcpy(tile, acc, sizeof tile);
  for (int64_t i = 0; i < plumb_min_i64(REF_TILE_ROWS, p->rows - first); i++)
    for (int64_t j = 0; j < p->width; j++)
      ((double *)p->acc)[(first + i) * p->acc_stride + j] += tile[i][j];
}

ALWAYS_INLINE void multiply(const ref_matmul_tile *p, bool add_in_f32) {
  for (int64_t first = 0; first < p->rows; first += REF_TILE_ROWS)
    if (add_in_f32) multiply_tile(p, first, true);
    else multiply_tile(p, first, false);
}

#ifdef __x86_64__
__attribute__((target("avx"))) static void multiply_avx(const ref_matmul_tile *p, bool add_in_f32) {
  multiply(p, add_in_f32);
}
#endif

void plumb_multiply_reals(const ref_matmul_tile *p, bool add_in_f32) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx")) {
    multiply_avx(p, add_in_f32);
    return;
  }
#endif
  multiply(p, add_in_f32);
}

void plumb_multiply_integers(const ref_matmul_tile *p) {
  const uint64_t *lhs = p->lhs, *rhs = p->rhs;
  for (int64_t i = 0; i < p->rows; i++) {
    uint64_t acc[REF_TILE_WIDTH] = {0};
    for (int64_t k = 0; k < p->k_size; k++) {
#pragma GCC unroll 8
      for (int j = 0; j < REF_TILE_WIDTH; j++)
        acc[j] += lhs[i * p->k_size + k] * rhs[k * p->width + j];
    }
    for (int64_t j = 0; j < p->width; j++) ((uint64_t *)p->acc)[i * p->acc_stride + j] += acc[j];
  }
}
