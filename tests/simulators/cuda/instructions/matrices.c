// The tensor cores: ldmatrix, and mma in the m16n8 shapes. With g = lane / 4, t = lane % 4 and e
// elements in a register, element i of register j is
//   A[g + 8 (j % 2)][4e (j / 2) + te + i] or B[4ej + te + i][g],
// and register j of C and D is [g + 8 (j / 2)][2t + j % 2]. The m8n8 shape has only the rows g.
#include "addresses.h"
#include "forms.h"
#include "numbers.h"

enum { M = 16, N = 8, MAX_K = 32, ROW_BYTES = 16 };

// Clang vectorises a loop over a column only if it has not unrolled it first.
#define EVERY_ROW(m) _Pragma("GCC unroll 1") EVERY(m, M)
#define EVERY_RESULT(n, m) \
  EVERY(n, N)              \
    EVERY_ROW(m)

static void need_whole_warp(warp *w, const instruction *in, uint32_t mask) {
  if (mask != ALL_LANES)
    fault(w, in, __builtin_ctz(mask), ERROR_LAUNCH_FAILED,
          "only lanes 0x%08x execute an instruction that needs all 32", mask);
}

// Lane 8j + r gives the address of row r of matrix j.
static void load_matrices(warp *w, const instruction *in, uint32_t mask) {
  need_whole_warp(w, in, mask);
  uint32_t rows = ALL_LANES >> (LANES - 8 * in->results);
  places p;
  locate(w, in, rows, &(request){"ldmatrix", in->space, in->results, in->offset[0], ROW_BYTES}, &p);
  if (p.shared != rows)
    fault(w, in, __builtin_ctz(rows & ~p.shared), ERROR_ILLEGAL_ADDRESS,
          "ldmatrix outside shared memory");
  note_access(w, in, READ, rows, p.offset, ROW_BYTES, 0);
  for (unsigned j = 0; j < in->results; j++) {
    uint16_t matrix[8][8], transposed[8][8];
    for (unsigned r = 0; r < 8; r++) memcpy(matrix[r], p.at[8 * j + r], ROW_BYTES);
    if (in->flags & TRANSPOSE)
      for (unsigned i = 0; i < 64; i++) transposed[i / 8][i % 8] = matrix[i % 8][i / 8];
    memcpy(operand(w, in, j), in->flags & TRANSPOSE ? transposed : matrix, sizeof(row));
  }
}

// A by columns and B by rows, so that loops over a column of D are contiguous.
typedef struct {
  double a[MAX_K][M], b[MAX_K][N], c[N][M];
  unsigned depth;
} factors;

static void read_element(double x[LANES], const row *r, unsigned i, type t) {
  if (is_float(t)) widen(x, r, 16 * i, t, 0);
  else
    EVERY_LANE(lane) x[lane] = (int32_t)extend(r[0][lane] >> 8 * i, t);
}

// The types are those of D, A, B and C.
static void read_factors(const warp *w, const instruction *in, factors *f) {
  unsigned groups = in->results == 2 ? 1 : 2, sums = 2 * groups, next = sums;
  unsigned b_registers = (in->operands - 2 * sums) / (groups + 1), e = 32 / bits_of(in->types[1]);
  if (groups == 1) *f = (factors){0};
  double x[LANES];
  f->depth = 4 * e * b_registers;
  for (unsigned j = 0; j < groups * b_registers; j++, next++)
    for (unsigned i = 0; i < e; i++) {
      read_element(x, operand(w, in, next), i, in->types[1]);
      EVERY_LANE(lane)
        f->a[4 * e * (j / groups) + lane % 4 * e + i][lane / 4 + 8 * (j % groups)] = x[lane];
    }
  for (unsigned j = 0; j < b_registers; j++, next++)
    for (unsigned i = 0; i < e; i++) {
      read_element(x, operand(w, in, next), i, in->types[2]);
      EVERY_LANE(lane) f->b[4 * e * j + lane % 4 * e + i][lane / 4] = x[lane];
    }
  for (unsigned j = 0; j < sums; j++, next++) {
    read_element(x, operand(w, in, next), 0, in->types[3]);
    EVERY_LANE(lane) f->c[2 * (lane % 4) + j % 2][lane / 4 + 8 * (j / 2)] = x[lane];
  }
}

static void multiply_integers(const instruction *in, const factors *f, uint32_t d[N][M]) {
  double sum[N][M];
  memcpy(sum, f->c, sizeof sum);
  for (unsigned k = 0; k < f->depth; k++)
    EVERY_RESULT(n, m) sum[n][m] += f->a[k][m] * f->b[k][n];
  if (in->flags & SATURATE)
    EVERY_RESULT(n, m) sum[n][m] = MAX(MIN(sum[n][m], INT32_MAX), INT32_MIN);
  EVERY_RESULT(n, m) d[n][m] = (int64_t)sum[n][m];
}

// Zeros take no part in choosing the alignment, and subnormals count as the least normal.
INLINE int32_t weight_of(double x, type t) {
  return x == 0 ? -500 : MIN(MAX(exponent_of(x), least_exponent(t)), 128);
}

INLINE uint32_t cut_to_f32(double x) {
  float nearest = (float)x;
  bool too_far = fabsf(nearest) > fabs(x) && fabs(x) < 0x1p128;
  return result_f32(nearest) - too_far;
}

// As an H200 does it: each exact product, and c, is truncated 25 bits below the largest
// exponent among them. Their exact sum is then truncated to f32.
static void multiply_floats(const instruction *in, const factors *f, uint32_t d[N][M]) {
  int32_t top[N][M];
  EVERY_RESULT(n, m) top[n][m] = weight_of(f->c[n][m], F32);
  for (unsigned k = 0; k < f->depth; k++) {
    int32_t a_weight[M], b_weight[N];
    EVERY_ROW(m) a_weight[m] = weight_of(f->a[k][m], in->types[1]);
    for (unsigned n = 0; n < N; n++) b_weight[n] = weight_of(f->b[k][n], in->types[1]);
    EVERY_RESULT(n, m) top[n][m] = MAX(top[n][m], a_weight[m] + b_weight[n]);
  }
  double scale[N][M], sum[N][M];
  EVERY_RESULT(n, m) {
    scale[n][m] = power_of_two(25 - top[n][m]);
    sum[n][m] = 0 + trunc(f->c[n][m] * scale[n][m]);  // A sum of zeros is +0.
  }
  for (unsigned k = 0; k < f->depth; k++)
    EVERY_RESULT(n, m) sum[n][m] += trunc(f->a[k][m] * f->b[k][n] * scale[n][m]);
  EVERY_RESULT(n, m) d[n][m] = cut_to_f32(sum[n][m] * power_of_two(top[n][m] - 25));
}

static void multiply(warp *w, const instruction *in, uint32_t mask) {
  need_whole_warp(w, in, mask);
  factors f;
  uint32_t d[N][M];
  read_factors(w, in, &f);
  (is_float(in->types[0]) ? multiply_floats : multiply_integers)(in, &f, d);
  for (unsigned j = 0; j < in->results; j++) {
    uint32_t *out = *operand(w, in, j);
    EVERY_LANE(lane) out[lane] = d[2 * (lane % 4) + j % 2][lane / 4 + 8 * (j / 2)];
  }
}

static void note_size(instruction *in, lanewise *const *compute) {
  (void)compute;
  in->bytes = ROW_BYTES;
}

#define MMA(shape, types, operands, oldest)                                                       \
  {"mma.sync.aligned.row.col." shape "." types, operands, .run = multiply, .meeting = WHOLE_WARP, \
   .architecture = (oldest)}
#define BYTES "?satfinite.s32.s8|u8.s8|u8.s32"

const form matrix_forms[] = {
    {"ldmatrix.sync.aligned.m8n8.x1|x2|x4.?trans.?shared|shared::cta.b16", "vDm",
     .run = load_matrices, .finish = note_size, .meeting = WHOLE_WARP},
    MMA("m16n8k16", "f32.f16.f16.f32", "4D4S2S4S", 80),
    MMA("m16n8k8", "f32.f16.f16.f32", "4D2S1S4S", 75),
    MMA("m16n8k16", "f32.bf16.bf16.f32", "4D4S2S4S", 80),
    MMA("m16n8k8", "f32.bf16.bf16.f32", "4D2S1S4S", 80),
    MMA("m16n8k8", "f32.tf32.tf32.f32", "4D4S2S4S", 80),
    MMA("m16n8k4", "f32.tf32.tf32.f32", "4D2S1S4S", 80),
    MMA("m16n8k32", BYTES, "4D4S2S4S", 80),
    MMA("m16n8k16", BYTES, "4D2S1S4S", 80),
    MMA("m8n8k16", BYTES, "2D1S1S2S", 75),
    {0},
};
