// epilogue.c: adds the accumulators of the split-K slices, evaluates the operations that are fused
// after the matmul, and stores the result.
//
// A thread finishes several vectors in each iteration. It loads for all of them before it stores
// any, because the back ends cannot move a load above a store that might alias it.
#include "codegen/element/apply.h"
#include "codegen/gpu/matmul/matmul.h"

enum { UNROLLED_COST = 100 };  // In instructions, for one iteration.
enum { MAX_PRELOADED = 2 };    // The vectors whose operands may hold registers in the main loop.

// Turns a row or column of the tile into one of C. If that may lie beyond the end, it is clamped so
// that loads stay valid, and `in_bounds` records it so that nothing is stored.
static MlirValue index_in_c(const plumb_gpu_epilogue *e, int side, MlirValue index,
                            MlirValue *in_bounds) {
  const plumb_gpu_matmul *m = e->m;
  plumb_code *c = m->c;
  index = plumb_code_add(c, e->origin[side], index);
  if (!plumb_gpu_has_partial_tile(m, side)) return index;
  MlirValue end = plumb_gpu_dim(m->kernel, m->mn[side]);
  *in_bounds = plumb_code_binary(c, "arith.andi", *in_bounds, plumb_code_less(c, index, end));
  return plumb_code_min(c, index, plumb_code_plus(c, end, side == PLUMB_A ? -1 : -e->lanes));
}

// Vector number `index` of the tile, in row-major order.
static plumb_gpu_output output_at(const plumb_gpu_epilogue *e, MlirValue index) {
  const plumb_gpu_matmul *m = e->m;
  plumb_gpu_kernel *k = m->kernel;
  plumb_code *c = m->c;
  int per_row = m->tile.n / e->lanes, n_axis = k->e.body.space.rank - 1;
  plumb_gpu_output out = {.in_bounds = plumb_code_integer(c, plumb_working_type(c, PLUMB_BOOL), 1)};
  MlirValue row = index;
  MlirValue column =
      plumb_code_times(c, plumb_split_index(&k->e, &row, plumb_dim_of(k->b, per_row)), e->lanes);
  if (e->iterations * e->unroll * k->unit.threads > m->tile.m * per_row) {
    out.in_bounds = plumb_code_less(c, row, plumb_code_index(c, m->tile.m));
    row = plumb_code_min(c, row, plumb_code_index(c, m->tile.m - 1));
  }
  out.shared_offset =
      plumb_code_add(c, plumb_code_times(c, row, plumb_accumulator_pitch(&m->tile)), column);
  row = index_in_c(e, PLUMB_A, row, &out.in_bounds);
  out.point = plumb_advance_flat(&k->e, &e->matrix, m->operands[PLUMB_A].mn_axes, row);
  column = index_in_c(e, PLUMB_B, column, &out.in_bounds);
  out.point = plumb_advance(&k->e, &out.point, n_axis, column);
  if (e->lanes > 1)
    out.point = plumb_vectorize(&k->e, &out.point, n_axis, e->lanes, (MlirValue){0});
  return out;
}

// Finds the thread's vectors for one iteration, and emits all the loads that they need.
static void load_operands(plumb_gpu_epilogue *e, MlirValue iteration) {
  plumb_gpu_kernel *k = e->m->kernel;
  int threads = k->unit.threads;
  MlirValue first =
      plumb_code_add(k->c, plumb_code_times(k->c, iteration, e->unroll * threads), k->thread);
  for (int i = 0; i < e->unroll; i++)
    e->outputs[i] = output_at(e, plumb_code_plus(k->c, first, i * threads));
  for (size_t step = 0; step < k->e.body.steps.count; step++) {
    if (k->e.body.steps.items[step].kind != PLUMB_DISPATCH_LOAD) continue;
    for (int i = 0; i < e->unroll; i++)
      (void)plumb_value_at(&k->e, &e->outputs[i].point, (int)step);
  }
}

plumb_gpu_epilogue plumb_gpu_plan_epilogue(plumb_gpu_matmul *m, MlirValue batch,
                                           const MlirValue *origin) {
  plumb_gpu_kernel *k = m->kernel;
  plumb_gpu_epilogue e = {.m = m, .matrix = plumb_origin_point(&k->e), .origin = origin};
  e.matrix = plumb_advance_flat(&k->e, &e.matrix, m->operands[PLUMB_A].batch_axes, batch);
  // Vectors are narrowed until every thread has one.
  int results = m->tile.m * m->tile.n;
  e.lanes = plumb_power_of_two_factor(m->mn[PLUMB_B], PLUMB_GPU_MAX_LANES);
  while (e.lanes > 1 && results < e.lanes * k->unit.threads) e.lanes /= 2;
  // A cheaper epilogue is unrolled further, and the iterations then share the vectors evenly.
  int per_thread = (results / e.lanes - 1) / k->unit.threads + 1;
  e.unroll = UNROLLED_COST / (plumb_step_cost(&k->e.body, k->e.body.result) + 1) + 1;
  if (e.unroll > PLUMB_MAX_EPILOGUE_UNROLL) e.unroll = PLUMB_MAX_EPILOGUE_UNROLL;
  e.iterations = (per_thread - 1) / e.unroll + 1;
  e.unroll = (per_thread - 1) / e.iterations + 1;
  return e;
}

// Operands that are loaded early stay in registers throughout the main loop.
static bool is_preloaded(const plumb_gpu_epilogue *e) {
  const plumb_gpu_kernel *k = e->m->kernel;
  int registers = 0;
  for (size_t i = 0; i < k->e.body.steps.count; i++)
    if (k->e.body.steps.items[i].kind == PLUMB_DISPATCH_LOAD) registers += e->unroll * e->lanes;
  plumb_gpu_matmul_size size = plumb_gpu_typical_size(e->m);
  return e->iterations == 1 && e->unroll <= MAX_PRELOADED &&
         registers <= plumb_spare_registers(&e->m->tile, &size, &k->gpu);
}

void plumb_gpu_preload_epilogue(plumb_gpu_epilogue *e) {
  if (is_preloaded(e)) load_operands(e, plumb_code_index(e->m->c, 0));
}

static MlirValue reduce_split_k(const plumb_gpu_matmul *m, const plumb_gpu_output *out) {
  int slice_words = m->tile.m * plumb_accumulator_pitch(&m->tile);
  MlirType type = plumb_working_type(m->c, m->accumulator_type);
  MlirValue sum = {0};
  for (int slice = 0; slice < m->tile.split_k; slice++) {
    MlirValue offset =
        plumb_code_plus(m->c, out->shared_offset, m->shared_offset + slice * slice_words);
    MlirValue partial = plumb_gpu_load_shared(m->kernel, type, out->point.lanes, offset,
                                              m->tile.split_k * slice_words);
    sum = slice ? plumb_code_add(m->c, sum, partial) : partial;
  }
  return sum;
}

void plumb_gpu_emit_epilogue(plumb_gpu_epilogue *e) {
  plumb_gpu_kernel *k = e->m->kernel;
  plumb_code *c = k->c;
  MlirValue zero = plumb_code_index(c, 0), end = plumb_code_index(c, e->iterations);
  plumb_scope loop = plumb_code_for(c, zero, end, plumb_code_index(c, 1), 0, NULL);
  if (!is_preloaded(e)) load_operands(e, e->iterations > 1 ? loop.index : zero);
  for (int i = 0; i < e->unroll; i++) {
    plumb_gpu_output *out = &e->outputs[i];
    out->point.values[k->e.body.root] = reduce_split_k(e->m, out);
    (void)plumb_value_at(&k->e, &out->point, k->e.body.result);
  }
  for (int i = 0; i < e->unroll; i++)
    plumb_gpu_store_if(k, &e->outputs[i].point, e->outputs[i].in_bounds);
  plumb_code_end(c, &loop);
}
