// neon.c: two steps of K at once, for Arm's instructions on k-groups. Each row of A is read by one
// load of two k-groups, and stays in a register while B's vectors pass.
//
// SDOT and BFDOT can take their k-group of A from any lane. The matrix instructions, SMMLA and
// BFMMLA, multiply 2 rows by 2 columns over both k-groups, which is twice the work. Each operand is
// a vector of four k-groups, and the accumulator is a 2 x 2 block:
//
//   a = [row 0: k, k + 1; row 1: k, k + 1]     acc = [c00, c01, c10, c11]
//   b = [col 0: k, k + 1; col 1: k, k + 1]
//
// B's panels are shared with processors that have only dot products, so unpack.c zips each KC block
// into this form in scratch. A's two rows are loaded from where they lie.
#include "codegen/cpu/matmul/matmul.h"

static MlirValue pick(plumb_code *c, MlirValue x, MlirValue y, const int64_t lanes[4]) {
  return plumb_code_shuffle(c, x, y, 4, lanes);
}

static MlirValue load_b(const matmul *m, const tile *t, int vector, MlirValue offset, int step) {
  offset = plumb_code_plus(m->c, offset, (int64_t)step * PLUMB_PANEL);
  plumb_lanes run = plumb_cpu_contiguous(m->kernel, offset, m->tiling.lanes);
  return plumb_k_group_part(m, plumb_cpu_load(m->kernel, t->b[vector], m->b_lane_type, run),
                            m->b_type, 0);
}

static void emit_dot_steps(const matmul *m, tile *t, const MlirValue *rows, MlirValue b_offset) {
  for (int step = 0; step < 2; step++) {
    for (int v = 0; v < t->vectors; v++) {
      MlirValue b = load_b(m, t, v, b_offset, step);
      for (int r = 0; r < t->mr; r++) {
        MlirValue a = pick(m->c, rows[r], rows[r], (int64_t[]){step, step, step, step});
        MlirValue *acc = &t->acc[r * t->vectors + v];
        *acc = m->microkernel->emit(m->c, m->microkernel, *acc, b,
                                    plumb_k_group_part(m, a, m->a_type, 0));
      }
    }
  }
}

void plumb_zip_k_groups(const matmul *m, MlirValue *steps) {
  MlirValue first = steps[0], second = steps[1];
  steps[0] = pick(m->c, first, second, (int64_t[]){0, 4, 1, 5});
  steps[1] = pick(m->c, first, second, (int64_t[]){2, 6, 3, 7});
}

// While K is summed, acc[r][v] of an even r holds the first two of vector v's columns for the rows
// r and r + 1, and acc[r + 1][v] holds the other two.
static void emit_matrix_steps(const matmul *m, tile *t, const MlirValue *rows, MlirValue b_offset) {
  MlirValue a[PLUMB_MAX_MR / 2];
  for (int r = 0; r < t->mr; r += 2) {
    MlirValue both = pick(m->c, rows[r], rows[r + 1], (int64_t[]){0, 1, 2, 3});
    a[r / 2] = plumb_k_group_part(m, both, m->a_type, 0);
  }
  for (int v = 0; v < t->vectors; v++) {
    for (int half = 0; half < 2; half++) {
      MlirValue b = load_b(m, t, v, b_offset, half);
      for (int r = 0; r < t->mr; r += 2) {
        MlirValue *acc = &t->acc[(r + half) * t->vectors + v];
        *acc = m->microkernel->emit(m->c, m->microkernel, *acc, a[r / 2], b);
      }
    }
  }
}

void plumb_emit_neon_steps(const matmul *m, tile *t, MlirValue a_offset, MlirValue b_offset) {
  MlirValue rows[PLUMB_MAX_MR];
  for (int r = 0; r < t->mr; r++) rows[r] = plumb_load_a(m, a_at(m, t->a[r], a_offset), 2);
  if (m->microkernel->is_mmla) emit_matrix_steps(m, t, rows, b_offset);
  else emit_dot_steps(m, t, rows, b_offset);
}

void plumb_unzip_accumulators(const matmul *m, tile *t) {
  for (int r = 0; r < t->mr; r += 2) {
    for (int v = 0; v < t->vectors; v++) {
      MlirValue *upper = &t->acc[r * t->vectors + v], *lower = upper + t->vectors, left = *upper;
      *upper = pick(m->c, left, *lower, (int64_t[]){0, 1, 4, 5});
      *lower = pick(m->c, left, *lower, (int64_t[]){2, 3, 6, 7});
    }
  }
}
