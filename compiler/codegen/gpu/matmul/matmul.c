// matmul.c: the kernel in which each workgroup computes one tile, and its pipelined loop over K.
#include "codegen/gpu/matmul/matmul.h"

#include "codegen/element/apply.h"
#include "ir/tensor/pack.h"

enum { MAX_UNROLLED_COST = 512 };  // In instructions, for the steps of one K block.
enum { TYPICAL_MN = 256, TYPICAL_K_WORDS = 4096 };

static plumb_gpu_operand read_operand(plumb_gpu_kernel *k, MlirOperation contract, int side) {
  MlirValue value = plumb_operand(contract, (size_t)side);
  plumb_gpu_operand x = {.pointer = plumb_pointer_of(plumb_producer(value)),
                         .type = plumb_type_of(k->b, value),
                         .view = plumb_get_view(k->b, plumb_producer(value))};
  // The axes of A are [batch..., M..., K...], and those of B are [batch..., N, K...].
  int batch_rank = (int)plumb_get_batch(contract);
  int first_k_axis = side == PLUMB_A ? k->e.body.space.rank - 1 : batch_rank + 1;
  x.batch_axes = plumb_axis_range(0, batch_rank);
  x.mn_axes = plumb_axis_range(batch_rank, first_k_axis);
  x.k_axes = plumb_axis_range(first_k_axis, x.view.shape.rank);
  if (x.pointer <= PLUMB_FIRST_LOCAL) x.start = plumb_gpu_enter_query_tile(k, &x.view);
  x.flips = side == PLUMB_A && plumb_get_flips(contract);
  if (x.flips) x.type = plumb_multiplied_left_type(k->b, contract);
  x.encoding = side == PLUMB_B ? plumb_encoding_of(k->b, value) : NULL;
  if (x.encoding) plumb_gpu_view_encoded(k, &x, contract);
  else plumb_gpu_vectorize_operand(k, &x);
  return x;
}

plumb_gpu_matmul plumb_gpu_read_matmul(plumb_gpu_kernel *k) {
  const plumb_step *root = plumb_root_of(&k->e.body);
  plumb_gpu_matmul m = {.kernel = k, .c = k->c, .accumulator_type = root->type};
  for (int side = PLUMB_A; side <= PLUMB_B; side++) {
    const plumb_gpu_operand *x = &m.operands[side];
    m.operands[side] = read_operand(k, root->op, side);
    m.mn[side] = plumb_shape_product(&k->b->symbols, &x->view.shape, x->mn_axes);
  }
  const plumb_gpu_operand *a = &m.operands[PLUMB_A];
  m.batch = plumb_count_along(&k->e.body, a->batch_axes);
  plumb_dim k_units = plumb_shape_product(&k->b->symbols, &a->view.shape, a->k_axes);
  m.k_words = plumb_dim_ceil_div(k_units, a->units_per_word);
  m.on_tensor_cores = plumb_gpu_has_mma(&k->gpu, a->type, m.operands[PLUMB_B].type);
  return m;
}

static int64_t clamp_guess(plumb_dim size, int64_t guess) {
  plumb_range range = plumb_dim_range(size);
  if (plumb_dim_estimate_or(size, 0) > 0) guess = plumb_dim_estimate(size);
  return guess < range.low ? range.low : guess > range.high ? range.high : guess;
}

// Each of the loads that a copy packs into one word has a register until it arrives. A load that
// branches to a window also has the window's number, and an address within it.
static plumb_copy_size copy_size_of(const plumb_gpu_kernel *k, const plumb_gpu_operand *x) {
  int registers = x->is_async ? 0 : x->copy_words * x->units_per_word;
  if (k->gpu.has_windows && x->pointer > PLUMB_FIRST_LOCAL &&
      k->unit.pointers[x->pointer].bytes > PLUMB_WINDOW_BYTES)
    registers += 2;
  return (plumb_copy_size){.words = x->copy_words, .registers = registers};
}

plumb_gpu_matmul_size plumb_gpu_typical_size(const plumb_gpu_matmul *m) {
  // A dynamic K counts as long, because a short one would shorten the pipeline for every size.
  int64_t k_words = plumb_dim_range(m->k_words).high;
  if (k_words > TYPICAL_K_WORDS) {
    k_words = clamp_guess(m->k_words, TYPICAL_K_WORDS);
    if (k_words < TYPICAL_K_WORDS) k_words = TYPICAL_K_WORDS;
  }
  const plumb_gpu_operand *a = &m->operands[PLUMB_A], *b = &m->operands[PLUMB_B];
  return (plumb_gpu_matmul_size){
      .batch = clamp_guess(m->batch, 1),
      .m = clamp_guess(m->mn[PLUMB_A], TYPICAL_MN),
      .n = clamp_guess(m->mn[PLUMB_B], TYPICAL_MN),
      .k_words = k_words,
      .has_typical_m = plumb_dim_has_typical_size(m->mn[PLUMB_A]),
      .accumulator_words = plumb_gpu_words_in(plumb_working_type(m->c, m->accumulator_type)),
      .types = {a->type, b->type},
      .copies = {copy_size_of(m->kernel, a), copy_size_of(m->kernel, b)},
      .on_tensor_cores = m->on_tensor_cores};
}

// The offset in shared memory of the stage that holds a K block.
static MlirValue stage_of(const plumb_gpu_matmul *m, MlirValue block) {
  MlirValue stage = plumb_code_remainder(m->c, block, plumb_code_index(m->c, m->tile.stages));
  return plumb_code_plus(m->c, plumb_code_times(m->c, stage, plumb_stage_words(&m->tile)),
                         m->shared_offset);
}

static bool has_async_copies(const plumb_gpu_matmul *m) {
  return m->operands[PLUMB_A].is_async || m->operands[PLUMB_B].is_async;
}

// If all of K fits in the stages, the prologue copies it all, and the main loop copies nothing.
static bool reuses_stages(const plumb_gpu_matmul *m) {
  return plumb_dim_range(m->k_words).high > m->tile.stages * m->tile.k;
}

// The number of K blocks by which the copies run ahead of the multiplication.
static int prefetch_distance(const plumb_gpu_matmul *m) {
  return reuses_stages(m) ? m->tile.stages - 1 : m->tile.stages;
}

// Fills the first stages. No launch writes a weight, so if B is one, its copies start before the
// kernel waits for earlier launches.
static void emit_prologue(plumb_gpu_matmul *m, plumb_gpu_epilogue *epilogue) {
  plumb_gpu_kernel *k = m->kernel;
  int blocks = prefetch_distance(m);
  bool b_is_weight = k->unit.pointers[m->operands[PLUMB_B].pointer].is_weight;
  MlirValue *(*registers)[2] = plumb_arena_array(k->b->arena, (size_t)blocks, sizeof *registers);
  for (int i = 0; b_is_weight && i < blocks; i++) {
    MlirValue block = plumb_code_index(m->c, i);
    registers[i][PLUMB_B] = plumb_gpu_start_copy(m, PLUMB_B, block, stage_of(m, block));
  }
  plumb_gpu_wait_for_earlier_launches(k);
  for (int i = 0; i < blocks; i++) {
    MlirValue block = plumb_code_index(m->c, i), stage = stage_of(m, block);
    if (!b_is_weight) registers[i][PLUMB_B] = plumb_gpu_start_copy(m, PLUMB_B, block, stage);
    registers[i][PLUMB_A] = plumb_gpu_start_copy(m, PLUMB_A, block, stage);
    if (has_async_copies(m)) plumb_gpu_statement(k, "async_commit");
  }
  plumb_gpu_preload_epilogue(epilogue);
  for (int i = 0; i < blocks; i++)
    for (int side = PLUMB_A; side <= PLUMB_B; side++)
      plumb_gpu_finish_copy(m, side, stage_of(m, plumb_code_index(m->c, i)), registers[i][side]);
}

// Multiplies one K block. The split-K slices interleave along it, one step of the atom each.
static void multiply_stage(const plumb_gpu_matmul *m, const plumb_gpu_mma *mma, MlirValue stage,
                           MlirValue *accumulators) {
  plumb_code *c = m->c;
  int stride = mma->k_words * m->tile.split_k, steps = m->tile.k / stride, unroll = steps;
  while (unroll > 1 && unroll * mma->cost > MAX_UNROLLED_COST) unroll /= 2;
  plumb_scope loop = {.index = plumb_code_index(c, 0)};
  if (unroll < steps) {
    MlirValue end = plumb_code_index(c, m->tile.k), step = plumb_code_index(c, unroll * stride);
    loop = plumb_code_for(c, loop.index, end, step, mma->accumulator_count, accumulators);
  }
  for (int i = 0; i < unroll; i++) {
    // The step and the thread's first word have no bits in common, so XOR adds the step and keeps
    // the swizzle. Multiples of the bank count are not swizzled, and stay a constant offset.
    int swizzled = i * stride % PLUMB_SHARED_BANKS, unswizzled = i * stride - swizzled;
    MlirValue step = plumb_code_plus(c, loop.index, swizzled), offsets[2];
    for (int side = PLUMB_A; side <= PLUMB_B; side++) {
      MlirValue word = plumb_code_binary(c, "arith.xori", mma->first_words[side], step);
      offsets[side] = plumb_code_add(c, stage, plumb_code_add(c, mma->row_offsets[side], word));
      offsets[side] = plumb_code_plus(c, offsets[side], unswizzled);
    }
    mma->step(m, mma, offsets, accumulators);
  }
  if (unroll < steps) plumb_code_end(c, &loop);
}

// One barrier for each K block is enough. It shows both that this block's stage is full, and that
// every thread has finished with the previous block, whose stage may then be overwritten.
static void emit_main_loop(plumb_gpu_matmul *m, const plumb_gpu_mma *mma, MlirValue *accumulators) {
  plumb_gpu_kernel *k = m->kernel;
  plumb_code *c = m->c;
  int distance = prefetch_distance(m);
  MlirValue zero = plumb_code_index(c, 0), *registers[2] = {0};
  MlirValue blocks = plumb_gpu_dim(k, plumb_dim_ceil_div(m->k_words, m->tile.k));
  plumb_scope loop =
      plumb_code_for(c, zero, blocks, plumb_code_index(c, 1), mma->accumulator_count, accumulators);
  if (has_async_copies(m))
    (void)plumb_gpu_op(k, "async_wait", (MlirType){0}, 0, NULL, "pending", distance - 1);
  plumb_gpu_statement(k, "barrier");
  MlirValue ahead = plumb_code_plus(c, loop.index, distance), free_stage = stage_of(m, ahead);
  for (int side = PLUMB_A; reuses_stages(m) && side <= PLUMB_B; side++)
    registers[side] = plumb_gpu_start_copy(m, side, ahead, free_stage);
  if (has_async_copies(m)) plumb_gpu_statement(k, "async_commit");
  multiply_stage(m, mma, stage_of(m, loop.index), accumulators);
  for (int side = PLUMB_A; reuses_stages(m) && side <= PLUMB_B; side++)
    plumb_gpu_finish_copy(m, side, free_stage, registers[side]);
  plumb_code_end(c, &loop);
}

void plumb_gpu_emit_tile(plumb_gpu_matmul *m, MlirValue batch, const MlirValue *origin) {
  plumb_gpu_kernel *k = m->kernel;
  MlirType type = plumb_working_type(m->c, m->accumulator_type);
  m->shared_offset =
      plumb_gpu_reserve_shared(k, plumb_tile_shared_words(&m->tile, plumb_gpu_words_in(type)));
  for (int side = PLUMB_A; side <= PLUMB_B; side++)
    plumb_gpu_partition_copies(m, side, batch, origin[side]);
  plumb_gpu_mma mma = plumb_gpu_partition_mma(m);
  plumb_gpu_epilogue epilogue = plumb_gpu_plan_epilogue(m, batch, origin);

  emit_prologue(m, &epilogue);
  MlirValue *accumulators = PLUMB_NEW(k->b->arena, MlirValue, (size_t)mma.accumulator_count);
  for (int i = 0; i < mma.accumulator_count; i++) accumulators[i] = mma.zero;
  emit_main_loop(m, &mma, accumulators);

  plumb_gpu_statement(k, "barrier");  // The accumulators overwrite the stages.
  mma.store(m, &mma, accumulators);
  plumb_gpu_statement(k, "barrier");
  plumb_gpu_emit_epilogue(&epilogue);
}

static MlirOperation kernel_op(const plumb_gpu_kernel *k) {
  return mlirOperationGetParentOperation(k->e.body.store_op);
}

// The values of M with which the kernel may be launched.
static plumb_range range_of_m(const plumb_gpu_matmul *m) {
  plumb_dims bounds = plumb_get_m_range(kernel_op(m->kernel));
  if (!bounds.count) return plumb_dim_range(m->mn[PLUMB_A]);
  return (plumb_range){plumb_dim_value(bounds.items[0]), plumb_dim_value(bounds.items[1])};
}

// Takes the tile of the alternative that is being emitted, which runs when low <= M <= high.
static void choose_alternative(plumb_gpu_matmul *m) {
  plumb_gpu_kernel *k = m->kernel;
  plumb_dim rows = m->mn[PLUMB_A];
  plumb_tile_choice choices[PLUMB_MAX_TILE_CHOICES];
  int count = plumb_choose_tiles(plumb_gpu_typical_size(m), range_of_m(m), &k->gpu, choices);
  plumb_range served = choices[k->alternative].m;
  m->tile = choices[k->alternative].tile;
  k->has_alternative = k->alternative + 1 < count;
  if (k->has_alternative) k->condition = plumb_dim_less(rows, plumb_dim_of(k->b, served.high + 1));
  if (k->alternative)
    k->condition =
        plumb_dim_sub(k->condition, plumb_dim_less(rows, plumb_dim_of(k->b, served.low)));
}

void plumb_gpu_emit_matmul(plumb_gpu_kernel *k) {
  plumb_gpu_matmul m = plumb_gpu_read_matmul(k);
  choose_alternative(&m);
  k->unit.threads = plumb_tile_threads(&m.tile);
  // A matmul is split only if it has few tiles, so a core seldom has two to run at once.
  if (plumb_has_m_range(kernel_op(k))) k->unit.resident_workgroups = 1;

  // Consecutive workgroups step along the smaller operand. They then share rows of the larger one,
  // which is read from memory once and from L2 after that.
  bool a_is_smaller = plumb_dim_estimate(m.mn[PLUMB_A]) < plumb_dim_estimate(m.mn[PLUMB_B]);
  int inner = a_is_smaller ? PLUMB_A : PLUMB_B, outer = a_is_smaller ? PLUMB_B : PLUMB_A;
  plumb_dim tiles[2];
  MlirValue batch = k->workgroup, tile_index[2], origin[2];
  for (int i = 0; i < 2; i++) {
    int side = i ? outer : inner, extent = plumb_tile_extent(&m.tile, side);
    bool is_outermost = side == outer && plumb_dim_is(m.batch, 1);
    tiles[side] = plumb_dim_ceil_div(m.mn[side], extent);
    tile_index[side] = is_outermost ? batch : plumb_split_index(&k->e, &batch, tiles[side]);
    origin[side] = plumb_code_times(k->c, tile_index[side], extent);
  }
  k->call.work = plumb_dim_mul(m.batch, plumb_dim_mul(tiles[PLUMB_A], tiles[PLUMB_B]));

  if (reuses_stages(&m))
    plumb_gpu_prefetch_weights(&m, batch, origin[PLUMB_B], tile_index[PLUMB_A],
                               plumb_gpu_dim(k, tiles[PLUMB_A]));
  plumb_gpu_emit_tile(&m, batch, origin);
}
