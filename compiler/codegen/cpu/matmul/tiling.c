// tiling.c: the heuristics that tiling.h summarises, in the order in which they are applied.
#include "codegen/cpu/matmul/tiling.h"

#include "ir/encoding/balanced_blocks.h"

enum {
  // An M up to this is a matrix-vector product, whose tile is as wide as possible.
  GEMV_MR = 2,
  // The K loop is unrolled this many times if its step is short, and else twice.
  MAX_UNROLL = 4,
  // A step is short if it has no more multiply-adds than AVX2's tile of 6 rows by 2 vectors.
  SHORT_STEP_FMAS = 12,
  // A KC block has this much of each row of A. From 768 to 2048 measured best with a 32 KiB L1.
  KC_BYTES = 2048,
  // Two tasks for each of sixteen cores keep them evenly busy.
  ENOUGH_TASKS = 32,
  // Fewer vector multiply-adds than this are not worth handing to another core.
  MIN_TASK_FMAS = 12000,
  // This bounds NC where all of B stays in L2.
  MAX_NC = 256,
  // This bounds NC where B is *streamed*: it is too large for L2, or is copied to scratch.
  STREAMED_NC = 64,
  // At most this many row panels share each pass over a block of B.
  MAX_MC_PANELS = 24,
  // A transposing epilogue stores runs of MC elements, so its tasks keep at least so many panels.
  MIN_TRANSPOSED_PANELS = 12,
  // With a K up to this, storing C costs far more than reading B, and long rows of C matter most.
  SHORT_K = 32,
  // Above this M / N, reading A only once matters more than reading B only once.
  TALL_ASPECT_RATIO = 32,
  // At most this many rows share each block of B that the fast inner product balances.
  MAX_FAST_MC = 256,
  // In int16 that algorithm keeps the load ports busy, and gains 7% if its block of B stays in L1.
  PAIRED_B_BYTES = 34 << 10,
};

static int64_t ceil_div(int64_t x, int64_t y) { return y > 1 ? (x + y - 1) / y : x; }
static int64_t estimate(plumb_dim x) {
  return plumb_dim_estimate(x) > 1 ? plumb_dim_estimate(x) : 1;
}

// Cuts `whole` into as few parts of at most `limit` as it can, and returns the size that makes them
// even, rounded up to a multiple of `unit`.
static int64_t even_part(int64_t whole, int64_t limit, int64_t unit) {
  return ceil_div(ceil_div(whole, ceil_div(whole, limit)), unit) * unit;
}

// Takes the microkernel's tile, unless M or N is too small to fill it. The registers that are then
// free go to the other dimension.
static void choose_register_tile(plumb_tiling *t, const plumb_matmul_sizes *sizes,
                                 const plumb_microkernel *microkernel,
                                 plumb_machine_facts machine) {
  t->lanes = machine.vector_bytes / sizes->acc_bytes;
  bool is_gemv = plumb_dim_estimate_or(sizes->m, plumb_dim_range(sizes->m).high) <= GEMV_MR;
  t->nr_vectors = is_gemv ? PLUMB_MAX_NR_VECTORS : microkernel->nr_vectors;
  if (plumb_dim_is_static(sizes->n)) {
    int64_t needed = ceil_div(plumb_dim_value(sizes->n), t->lanes);
    // A tile of three vectors would straddle B's panels, unless each vector is a whole panel.
    if (t->lanes == PLUMB_PANEL || needed == 1)
      t->nr_vectors = (int)even_part(needed, t->nr_vectors, 1);
  }
  if (is_gemv) t->mr = GEMV_MR;
  else t->mr = t->nr_vectors < microkernel->nr_vectors ? PLUMB_MAX_MR : microkernel->mr;
  // The fewer instructions a step has, the more steps must share the overhead of the loop.
  bool is_short_step = machine.has_fma && t->mr * t->nr_vectors <= SHORT_STEP_FMAS;
  t->unroll = microkernel->forbids_unroll ? 1 : is_short_step ? MAX_UNROLL : 2;
  if (microkernel->is_mmla) t->unroll = 2;  // Its one instruction takes both steps.
  if (microkernel->is_fast_product) t->unroll = PLUMB_PAIR_PERIOD;
}

static void choose_row_panels(plumb_tiling *t, plumb_dim m) {
  t->panels = plumb_dim_ceil_div(m, t->mr);
  t->panel_rows = plumb_dim_floor_div(m, t->panels);
  t->taller_panels = plumb_dim_sub(m, plumb_dim_mul(t->panel_rows, t->panels));
  if (plumb_dim_is_static(t->panel_rows)) {
    int rows = (int)plumb_dim_value(t->panel_rows);
    if (rows < t->mr && !plumb_dim_is(t->taller_panels, 0)) t->mrs[t->mr_count++] = rows + 1;
    t->mrs[t->mr_count++] = rows;
    return;
  }
  // M is dynamic. A large one only ever has panels of MR and MR - 1 rows, so both get code. Below
  // those, every second size does, and a panel in between computes its last row twice.
  t->mrs[t->mr_count++] = t->mr;
  for (int rows = t->mr - 1; rows > 0; rows -= 2) t->mrs[t->mr_count++] = rows;
}

static int64_t longest_kc(const plumb_matmul_sizes *sizes) {
  if (sizes->scaled_block) return sizes->scaled_block;
  if (sizes->dequantizes) return PLUMB_LONGEST_BLOCK;  // The dequantised block then fits in L1.
  return KC_BYTES / sizes->acc_bytes / sizes->unpack_factor;
}

static void choose_kc(plumb_tiling *t, const plumb_matmul_sizes *sizes, int64_t limit) {
  t->k = sizes->tests_bounds ? sizes->k : plumb_view_merged(&sizes->k);
  plumb_shape *shape = &t->k.shape;
  // A block takes whole axes, from the innermost, for as long as they fit, and cuts the next one.
  int64_t inner = 1;
  for (t->kc_axis = shape->rank - 1; t->kc_axis > 0; t->kc_axis--) {
    plumb_dim size = shape->dims[t->kc_axis];
    if (!plumb_dim_is_static(size) || inner * plumb_dim_value(size) > limit || sizes->scaled_block)
      break;
    inner *= plumb_dim_value(size);
  }
  // An empty K still needs one block, which stores the zeros. So where an outer axis is empty, it
  // counts as 1 and the cut axis is empty instead.
  plumb_dim one = plumb_dim_like(shape->dims[0], 1);
  for (int i = 0; i < t->kc_axis; i++) {
    shape->dims[t->kc_axis] =
        plumb_dim_mul(shape->dims[t->kc_axis], plumb_dim_min(shape->dims[i], one));
    shape->dims[i] = plumb_dim_max(shape->dims[i], one);
  }
  plumb_dim size = shape->dims[t->kc_axis];
  t->kc = limit / inner;
  // The innermost axis is cut at a multiple of the largest unroll.
  if (plumb_dim_is_static(size) && !sizes->dequantizes && !sizes->scaled_block)
    t->kc = even_part(plumb_dim_value(size), t->kc, inner == 1 ? MAX_UNROLL : 1);
  t->inner_steps = plumb_dim_like(size, inner);
  t->kc_blocks_per_axis = plumb_dim_max(plumb_dim_ceil_div(size, t->kc), one);
  plumb_dim outer = plumb_shape_product(size->symbols, shape, plumb_axis_range(0, t->kc_axis));
  t->kc_blocks = plumb_dim_mul(outer, t->kc_blocks_per_axis);
}

// Starts from the largest task that suits the cache, and halves MC and then NC until there are
// ENOUGH_TASKS over all batches, or until a task would be too small to hand over.
static void choose_tasks(plumb_tiling *t, const plumb_matmul_sizes *sizes,
                         plumb_machine_facts machine) {
  int64_t nr = (int64_t)t->lanes * t->nr_vectors, min_nc = nr < PLUMB_PANEL ? PLUMB_PANEL : nr;
  int64_t batch = estimate(sizes->batch), m = estimate(sizes->m);
  int64_t k = estimate(plumb_shape_count(sizes->m->symbols, &t->k.shape));
  // A size of which nothing is known is taken to fill one task.
  int64_t n = plumb_dim_has_typical_size(sizes->n) ? estimate(sizes->n) : MAX_NC;
  int64_t panels = plumb_dim_has_typical_size(t->panels) ? estimate(t->panels) : MAX_MC_PANELS;

  // B may have half of L2, or a quarter in attention, whose keys and values share that half.
  double b_bytes = (double)batch * (double)k * (double)n * sizes->acc_bytes;
  bool copies_b = sizes->dequantizes || sizes->unpacks_b;
  bool is_large = b_bytes > machine.l2_bytes / (sizes->is_stage ? 4.0 : 2.0);
  bool mostly_stores =
      !sizes->is_stage &&
      plumb_dim_has_typical_size(plumb_shape_count(sizes->m->symbols, &t->k.shape)) &&
      k <= SHORT_K && m > SHORT_K;
  bool streams_b = copies_b || (is_large && !mostly_stores);
  t->prefetches_b = streams_b && !copies_b;
  double c_bytes = (double)batch * (double)m * (double)estimate(sizes->n) * sizes->acc_bytes;
  t->prefetches_c = !sizes->is_stage && c_bytes > machine.l2_bytes / 2.0;

  t->is_m_outer = !streams_b || m > TALL_ASPECT_RATIO * n;
  int64_t max_nc = streams_b || sizes->transposes ? STREAMED_NC : MAX_NC;
  while (t->unroll == PLUMB_PAIR_PERIOD && max_nc > STREAMED_NC &&
         t->kc * max_nc * sizes->acc_bytes > PAIRED_B_BYTES)
    max_nc /= 2;
  t->nc = even_part(n, max_nc, min_nc);
  t->mc_panels = panels < MAX_MC_PANELS ? panels : MAX_MC_PANELS;
  while (!sizes->is_stage) {
    int64_t m_blocks = ceil_div(panels, t->mc_panels), n_blocks = ceil_div(n, t->nc);
    if (m_blocks >= ENOUGH_TASKS || n_blocks >= ENOUGH_TASKS)
      break;  // Their product could overflow.
    int64_t tasks = m_blocks * n_blocks;
    int64_t mc = t->mc_panels * (m < t->mr ? m : t->mr);
    double fmas = (double)(mc * t->nc) * (double)k / t->lanes;
    if (tasks >= ENOUGH_TASKS / batch || fmas < 2.0 * MIN_TASK_FMAS) break;
    // Each block of M reads a streamed B once more, so MC stays large unless cores would be idle.
    bool leaves_cores_idle = tasks < ENOUGH_TASKS / 2;
    bool may_halve_nc = t->nc > (leaves_cores_idle ? min_nc : 2 * min_nc);
    int64_t min_panels = 1;
    if (streams_b) min_panels = leaves_cores_idle && !may_halve_nc ? 2 : MAX_MC_PANELS / 2;
    if (sizes->transposes) min_panels = MIN_TRANSPOSED_PANELS;
    if (t->mc_panels > min_panels) t->mc_panels = ceil_div(t->mc_panels, 2);
    else if (may_halve_nc) t->nc = even_part(t->nc, ceil_div(t->nc, 2), min_nc);
    else break;
  }
  t->m_blocks = plumb_dim_ceil_div(t->panels, t->mc_panels);
  t->task_columns = t->nc;
  t->n_blocks = plumb_dim_ceil_div(sizes->n, t->nc);
}

// The fast inner product balances B once for each task, so its tasks keep many rows. They are
// narrow, so that many cores find work, and a thread joins those that it was given.
static plumb_tiling tiling_for_fast_product(const plumb_matmul_sizes *sizes,
                                            const plumb_microkernel *microkernel,
                                            plumb_machine_facts machine) {
  plumb_tiling t = {.mr = microkernel->mr,
                    .nr_vectors = microkernel->nr_vectors,
                    .lanes = machine.vector_bytes / sizes->acc_bytes,
                    .unroll = 1,
                    .prefetches_b = true,
                    .is_m_outer = true,
                    .k = sizes->k,
                    .kc_axis = sizes->k.shape.rank - 1,
                    .kc = sizes->balanced_block,
                    .inner_steps = plumb_dim_like(sizes->m, 1)};
  choose_row_panels(&t, sizes->m);
  t.kc_blocks_per_axis = plumb_dim_ceil_div(t.k.shape.dims[t.kc_axis], t.kc);
  plumb_dim outer =
      plumb_shape_product(sizes->m->symbols, &t.k.shape, plumb_axis_range(0, t.kc_axis));
  t.kc_blocks = plumb_dim_mul(outer, t.kc_blocks_per_axis);
  t.mc_panels = MAX_FAST_MC / t.mr;
  if (plumb_dim_is_static(t.panels) && plumb_dim_value(t.panels) < t.mc_panels)
    t.mc_panels = plumb_dim_value(t.panels);
  t.m_blocks = plumb_dim_ceil_div(t.panels, t.mc_panels);
  int64_t m_blocks = plumb_dim_has_typical_size(t.m_blocks) ? estimate(t.m_blocks) : 1;
  bool leaves_cores_idle = ceil_div(estimate(sizes->n), STREAMED_NC) < ENOUGH_TASKS / 2 / m_blocks;
  t.task_columns = leaves_cores_idle ? t.nr_vectors * t.lanes : STREAMED_NC;
  t.nc = even_part(estimate(sizes->n), sizes->transposes ? STREAMED_NC : MAX_NC, t.task_columns);
  t.n_blocks = plumb_dim_ceil_div(sizes->n, t.task_columns);
  return t;
}

// A task is one row panel. Integers are summed over all of K in registers. Floats keep the blocks
// of K that other processors have, and so their rounding, unless bounds are tested along K.
static plumb_tiling tiling_for_microcontroller(const plumb_matmul_sizes *sizes,
                                               const plumb_microkernel *microkernel,
                                               plumb_machine_facts machine) {
  bool is_gemv = plumb_dim_range(sizes->m).high <= 1;
  plumb_tiling t = {.mr = is_gemv ? 1 : microkernel->mr,
                    .nr_vectors = microkernel->nr_vectors,
                    .lanes = machine.vector_bytes / sizes->acc_bytes,
                    .mc_panels = 1,
                    .nc = PLUMB_PANEL,
                    .is_m_outer = true};
  t.unroll = microkernel->forbids_unroll || t.mr > 1 ? 1 : MAX_UNROLL;
  choose_row_panels(&t, sizes->m);
  plumb_dim k = plumb_shape_count(sizes->m->symbols, &sizes->k.shape);
  bool sums_integers = microkernel->kr > 1 && !sizes->scaled_block && !sizes->unpacks_b;
  bool is_one_block = sizes->tests_bounds || (sums_integers && plumb_dim_is_static(k));
  choose_kc(&t, sizes, is_one_block ? estimate(k) : longest_kc(sizes));
  // Such a matmul has no partial sums, so a task may as well take whole rows.
  if (t.mr == 1 && plumb_dim_is(t.kc_blocks, 1) && plumb_dim_is_static(sizes->n) &&
      !sizes->dequantizes && !sizes->unpacks_b)
    t.nc = ceil_div(estimate(sizes->n), PLUMB_PANEL) * PLUMB_PANEL;
  t.task_columns = t.nc;
  t.m_blocks = t.panels;
  t.n_blocks = plumb_dim_ceil_div(sizes->n, t.nc);
  return t;
}

plumb_tiling plumb_choose_tiling(const plumb_matmul_sizes *sizes,
                                 const plumb_microkernel *microkernel,
                                 plumb_machine_facts machine) {
  if (sizes->balanced_block) return tiling_for_fast_product(sizes, microkernel, machine);
  if (machine.is_microcontroller) return tiling_for_microcontroller(sizes, microkernel, machine);
  plumb_tiling t = {0};
  choose_register_tile(&t, sizes, microkernel, machine);
  choose_row_panels(&t, sizes->m);
  choose_kc(&t, sizes, longest_kc(sizes));
  choose_tasks(&t, sizes, machine);
  return t;
}
