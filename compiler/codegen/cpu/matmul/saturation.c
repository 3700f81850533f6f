// saturation.c: makes x86's pmaddubsw exact, for an int8 matmul on a processor without VNNI.
//
// That instruction adds two products of u8 and i8 in 16 bits, and saturates. It cannot if the two
// weights' sum is at most 128 in magnitude, as nearly all are in many trained models. So each KC
// block of B is copied to scratch, and the second weight of any other pair is left out. A vector
// that lost some gets an *extra step*, which has only those weights:
//
//   for each step of K:        acc += A[step] * B[step]
//   for each extra step:       acc += A[its own step] * its weights
//
// In scratch a panel has three parts of KC rows: the steps, the extra steps' weights, and the
// offsets of their k-groups in A. A last row has their count. Each vector of columns has a list of
// its own.
#include "codegen/cpu/matmul/matmul.h"
#include "codegen/element/apply.h"
#include "codegen/llvm.h"

enum { EXTRA_WEIGHTS = 1, EXTRA_OFFSETS, EXTRA_COUNT };  // The parts of a panel.
enum { SECOND_BYTE = -0x100 };  // The mask of a pair's second weight, as an i16.

int64_t plumb_split_panel_rows(const matmul *m) { return EXTRA_COUNT * block_steps(m) + 1; }

// The first `count` elements at an address, or a scalar for a count of 0.
static plumb_lanes row_of(const matmul *m, int count) {
  return plumb_cpu_contiguous(m->kernel, index_of(m, 0), count);
}

static MlirValue entry_at(const matmul *m, MlirValue vector, int part, MlirValue row) {
  row = plumb_code_plus(m->c, row, part * block_steps(m));
  return b_at(m, vector, plumb_code_times(m->c, row, PLUMB_PANEL));
}

static MlirValue as_pairs(const matmul *m, MlirValue x) {
  MlirType type = plumb_code_type(plumb_stored_type(m->c, PLUMB_I16), 2 * m->tiling.lanes);
  return plumb_code_op(m->c, "llvm.bitcast", type, 1, &x);
}

// Whether each pair of these weights could saturate.
static MlirValue is_large(const matmul *m, MlirValue weights) {
  plumb_code *c = m->c;
  MlirValue bytes = plumb_k_group_part(m, weights, PLUMB_I8, 0);
  MlirValue operands[] = {plumb_code_integer(c, mlirValueGetType(bytes), 1), bytes};
  MlirType type = plumb_code_type(plumb_stored_type(c, PLUMB_I16), 2 * m->tiling.lanes);
  MlirValue sums = plumb_llvm_intrinsic(c, m->microkernel->pairs->multiply, type, 2, operands);
  sums = plumb_apply(c, PLUMB_ABS, PLUMB_I16, PLUMB_I16, &sums);
  return plumb_code_less(c, plumb_code_integer(c, type, PLUMB_LARGEST_SAFE_PAIR), sums);
}

void plumb_split_panel(const matmul *m, MlirValue from, MlirValue to, MlirValue steps) {
  plumb_cpu_kernel *k = m->kernel;
  plumb_code *c = m->c;
  int lanes = m->tiling.lanes, vectors = PLUMB_PANEL / lanes;
  MlirValue zero = index_of(m, 0), counts[PLUMB_MAX_NR_VECTORS];
  for (int v = 0; v < vectors; v++) counts[v] = zero;
  plumb_scope loop = plumb_code_for(c, zero, steps, index_of(m, 1), vectors, counts);
  plumb_axes axes = plumb_axis_range(m->tiling.kc_axis, m->tiling.k.shape.rank);
  MlirValue in_a = plumb_flat_offset(&k->e, &m->tiling.k, axes, loop.index);
  for (int v = 0; v < vectors; v++) {
    MlirValue column = index_of(m, (int64_t)v * lanes), vector = b_at(m, to, column);
    MlirValue x = entry_at(m, b_at(m, from, column), 0, loop.index);
    x = plumb_cpu_load(k, x, PLUMB_I32, row_of(m, lanes));
    MlirValue large = is_large(m, x), pairs = as_pairs(m, x);
    MlirValue second = plumb_code_integer(c, mlirValueGetType(pairs), SECOND_BYTE);
    second = plumb_code_select(c, large, second, plumb_code_integer(c, mlirValueGetType(pairs), 0));
    MlirValue extra = plumb_code_binary(c, "arith.andi", pairs, second);
    MlirValue rest = plumb_code_binary(c, "arith.xori", pairs, extra);
    MlirValue address = entry_at(m, vector, 0, loop.index);
    plumb_cpu_store(k, address, PLUMB_I16, row_of(m, 2 * lanes), rest);
    // The entry is always written, and kept only if it is needed, since a branch would mispredict.
    address = entry_at(m, vector, EXTRA_WEIGHTS, counts[v]);
    plumb_cpu_store(k, address, PLUMB_I16, row_of(m, 2 * lanes), extra);
    address = entry_at(m, vector, EXTRA_OFFSETS, counts[v]);
    plumb_cpu_store(k, address, plumb_cpu_index_type(k), row_of(m, 0), in_a);
    MlirValue is_kept = plumb_code_any(c, large);
    is_kept = plumb_code_convert(c, "arith.extui", is_kept, plumb_code_index_type(c));
    counts[v] = plumb_code_add(c, counts[v], is_kept);
  }
  plumb_code_end(c, &loop);
  for (int v = 0; v < vectors; v++) {
    MlirValue address =
        entry_at(m, b_at(m, to, index_of(m, (int64_t)v * lanes)), EXTRA_COUNT, zero);
    plumb_cpu_store(k, address, plumb_cpu_index_type(k), row_of(m, 0), counts[v]);
  }
}

static MlirValue load_entry(const matmul *m, MlirValue vector, int part, MlirValue row) {
  MlirValue address = entry_at(m, vector, part, row);
  bool is_vector = part == EXTRA_WEIGHTS;
  return plumb_cpu_load(m->kernel, address, is_vector ? PLUMB_I32 : plumb_cpu_index_type(m->kernel),
                        row_of(m, is_vector ? m->tiling.lanes : 0));
}

void plumb_emit_extra_steps(const matmul *m, tile *t) {
  plumb_code *c = m->c;
  for (int v = 0; v < t->vectors; v++) {
    MlirValue zero = index_of(m, 0), count = load_entry(m, t->b[v], EXTRA_COUNT, zero);
    plumb_scope loop = plumb_code_for(c, zero, count, index_of(m, 1), t->mr * t->vectors, t->acc);
    MlirValue offset = load_entry(m, t->b[v], EXTRA_OFFSETS, loop.index);
    MlirValue b =
        plumb_k_group_part(m, load_entry(m, t->b[v], EXTRA_WEIGHTS, loop.index), PLUMB_I8, 0);
    for (int r = 0; r < t->mr; r++) {
      MlirValue a = plumb_load_a(m, a_at(m, t->a[r], offset), 0),
                *acc = &t->acc[r * t->vectors + v];
      *acc =
          m->microkernel->emit(c, m->microkernel, *acc, plumb_k_group_part(m, a, PLUMB_U8, 0), b);
    }
    plumb_code_end(c, &loop);
  }
}
