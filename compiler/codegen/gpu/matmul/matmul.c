// matmul.c: the loop over the depth, and the kernel in which each workgroup does one tile.
#include "codegen/gpu/matmul/matmul.h"

#include "codegen/element/apply.h"

enum { UNROLLED_COST = 512, TYPICAL_DEPTH = 256 };

static plumb_gpu_operand read_operand(plumb_gpu_kernel *k, MlirOperation op, int side) {
  MlirValue value = plumb_operand(op, (size_t)side);
  plumb_gpu_operand x = {(int)plumb_get_pointer(plumb_producer(value)), plumb_type_of(k->b, value),
                         plumb_get_view(k->b, plumb_producer(value))};
  int batch = (int)plumb_get_batch(op);
  int depth = side == PLUMB_LEFT ? k->e.body.space.rank - 1 : batch + 1;
  x.batch_axes = plumb_axis_range(0, batch);
  x.line_axes = plumb_axis_range(batch, depth);
  x.depth_axes = plumb_axis_range(depth, x.view.shape.rank);
  if (x.pointer <= PLUMB_BAND_POINTER) x.start = plumb_gpu_enter_band(k, &x.view);
  plumb_gpu_choose_pieces(k, &x);
  return x;
}

plumb_gpu_product plumb_gpu_read_product(plumb_gpu_kernel *k) {
  const plumb_step *root = plumb_root_of(&k->e.body);
  plumb_gpu_product p = {k, k->c, root->type};
  for (int side = PLUMB_LEFT; side <= PLUMB_RIGHT; side++) {
    const plumb_gpu_operand *x = &p.operands[side];
    p.operands[side] = read_operand(k, root->op, side);
    p.lines[side] = plumb_shape_product(&k->b->symbols, &x->view.shape, x->line_axes);
  }
  const plumb_gpu_operand *left = &p.operands[PLUMB_LEFT];
  p.batch = plumb_count_along(&k->e.body, left->batch_axes);
  p.depth = plumb_shape_product(&k->b->symbols, &left->view.shape, left->depth_axes);
  p.depth = plumb_dim_ceil_div(p.depth, left->in_word);
  p.on_tensor_cores = k->facts.is_nvidia && (plumb_type_size(left->type) == 1 ||
                                             left->type == PLUMB_F16 || left->type == PLUMB_BF16 ||
                                             (left->type == PLUMB_F32 && k->facts.allows_tf32));
  return p;
}

static int64_t typical(plumb_dim size, int64_t guess) {
  plumb_range range = plumb_dim_range(size);
  return guess < range.low ? range.low : guess > range.high ? range.high : guess;
}

plumb_gpu_product_size plumb_gpu_size_of(const plumb_gpu_product *p) {
  // A tile's ring may be cut short only if the depth is sure to be.
  int64_t depth = plumb_dim_is_static(p->depth) ? plumb_dim_value(p->depth)
                                                : typical(p->depth, 16 * TYPICAL_DEPTH);
  return (plumb_gpu_product_size){typical(p->batch, 1),
                                  typical(p->lines[PLUMB_LEFT], TYPICAL_DEPTH),
                                  typical(p->lines[PLUMB_RIGHT], TYPICAL_DEPTH),
                                  depth,
                                  plumb_gpu_plane_count(plumb_working_type(p->c, p->type)),
                                  p->on_tensor_cores};
}

static MlirValue slot_of(const plumb_gpu_product *p, MlirValue round) {
  MlirValue slot = plumb_code_remainder(p->c, round, plumb_code_index(p->c, p->tile.slots));
  return plumb_code_plus(p->c, plumb_code_times(p->c, slot, plumb_slot_words(&p->tile)), p->shared);
}

static bool copies(const plumb_gpu_product *p) {
  return p->operands[PLUMB_LEFT].is_copied || p->operands[PLUMB_RIGHT].is_copied;
}

static void commit(const plumb_gpu_product *p) {
  if (copies(p)) plumb_gpu_statement(p->k, "commit");
}

// The number of rounds by which fetching leads. If the whole depth fits in the ring, it is all.
static int lead_of(const plumb_gpu_product *p) {
  bool fits = plumb_dim_range(p->depth).high <= p->tile.slots * p->tile.depth;
  return fits ? p->tile.slots : p->tile.slots - 1;
}

// Weights come first, since they need not wait for earlier launches.
static void fill_ring(plumb_gpu_product *p, plumb_epilogue *epilogue) {
  int lead = lead_of(p), pointer = p->operands[PLUMB_RIGHT].pointer;
  bool is_early = p->k->unit.pointers[pointer].is_weight;
  MlirValue *(*fetched)[2] = plumb_arena_array(p->k->b->arena, (size_t)lead, sizeof *fetched);
  for (int early = true; early >= 0; early--) {
    if (!early) plumb_gpu_await(p->k);
    for (int i = 0; i < lead; i++) {
      MlirValue round = plumb_code_index(p->c, i), slot = slot_of(p, round);
      if (early == is_early) fetched[i][PLUMB_RIGHT] = plumb_gpu_fetch(p, PLUMB_RIGHT, round, slot);
      if (early) continue;
      fetched[i][PLUMB_LEFT] = plumb_gpu_fetch(p, PLUMB_LEFT, round, slot);
      commit(p);
    }
  }
  plumb_gpu_load_for_epilogue(epilogue);
  for (int i = 0; i < lead; i++)
    for (int side = PLUMB_LEFT; side <= PLUMB_RIGHT; side++)
      plumb_gpu_deposit(p, side, slot_of(p, plumb_code_index(p->c, i)), fetched[i][side]);
}

// The groups take turns along the slot's depth.
static void multiply_slot(const plumb_gpu_product *p, const plumb_gpu_engine *engine,
                          MlirValue slot, MlirValue *sums) {
  plumb_code *c = p->c;
  int spacing = engine->step * p->tile.groups, steps = p->tile.depth / spacing, unrolled = steps;
  while (unrolled > 1 && unrolled * engine->cost > UNROLLED_COST) unrolled /= 2;
  plumb_scope loop = {.index = plumb_code_index(c, 0)};
  if (unrolled < steps) {
    MlirValue end = plumb_code_index(c, p->tile.depth),
              step = plumb_code_index(c, unrolled * spacing);
    loop = plumb_code_for(c, loop.index, end, step, engine->count, sums);
  }
  for (int i = 0; i < unrolled; i++) {
    // A step's bits are apart from a group's, so they can be added before the permutation or after.
    MlirValue permuted = plumb_code_plus(c, loop.index, i * spacing % PLUMB_BANKS), places[2];
    for (int side = PLUMB_LEFT; side <= PLUMB_RIGHT; side++) {
      MlirValue word = plumb_code_binary(c, "arith.xori", engine->words[side], permuted);
      places[side] = plumb_code_add(c, slot, plumb_code_add(c, engine->lines[side], word));
      places[side] = plumb_code_plus(c, places[side], i * spacing / PLUMB_BANKS * PLUMB_BANKS);
    }
    engine->multiply(p, engine, places, sums);
  }
  if (unrolled < steps) plumb_code_end(c, &loop);
}

// One barrier a round shows that its slot is full, and that the last round's may be filled again.
static void sum_over_depth(plumb_gpu_product *p, const plumb_gpu_engine *engine, MlirValue *sums) {
  plumb_code *c = p->c;
  int lead = lead_of(p);
  MlirValue zero = plumb_code_index(c, 0), *fetched[2] = {0};
  MlirValue rounds = plumb_gpu_dim(p->k, plumb_dim_ceil_div(p->depth, p->tile.depth));
  plumb_scope loop = plumb_code_for(c, zero, rounds, plumb_code_index(c, 1), engine->count, sums);
  if (copies(p)) (void)plumb_gpu_op(p->k, "wait", (MlirType){0}, 0, NULL, "pending", lead - 1);
  plumb_gpu_statement(p->k, "barrier");
  MlirValue next = plumb_code_plus(c, loop.index, lead), spare = slot_of(p, next);
  for (int side = PLUMB_LEFT; lead < p->tile.slots && side <= PLUMB_RIGHT; side++)
    fetched[side] = plumb_gpu_fetch(p, side, next, spare);
  commit(p);
  multiply_slot(p, engine, slot_of(p, loop.index), sums);
  for (int side = PLUMB_LEFT; lead < p->tile.slots && side <= PLUMB_RIGHT; side++)
    plumb_gpu_deposit(p, side, spare, fetched[side]);
  plumb_code_end(c, &loop);
}

static void share_sums(const plumb_gpu_product *p, const plumb_gpu_engine *engine,
                       const MlirValue *sums) {
  int plane = p->tile.groups * p->tile.rows * plumb_sum_pitch(&p->tile);
  for (int n = 0; n < engine->count; n++)
    for (int lane = 0; lane < engine->lanes || !lane; lane += 2) {
      MlirValue place =
          plumb_code_plus(p->c, engine->corner, p->shared + engine->place_of(&p->tile, n, lane));
      plumb_gpu_write_shared(p->k, place, plane, plumb_code_slice(p->c, sums[n], lane, 2));
    }
}

void plumb_gpu_multiply_tile(plumb_gpu_product *p, MlirValue batch, const MlirValue *first) {
  plumb_gpu_kernel *k = p->k;
  MlirType type = plumb_working_type(p->c, p->type);
  p->shared = plumb_gpu_borrow_shared(k, plumb_tile_words(&p->tile, plumb_gpu_plane_count(type)));
  for (int side = PLUMB_LEFT; side <= PLUMB_RIGHT; side++)
    plumb_gpu_deal_pieces(p, side, batch, first[side]);
  plumb_gpu_engine engine = plumb_gpu_start_engine(p);
  plumb_epilogue epilogue = plumb_gpu_plan_epilogue(p, batch, first);
  fill_ring(p, &epilogue);
  MlirValue *sums = PLUMB_NEW(k->b->arena, MlirValue, (size_t)engine.count);
  for (int n = 0; n < engine.count; n++)
    sums[n] = plumb_code_integer(p->c, plumb_code_type(type, engine.lanes), 0);
  sum_over_depth(p, &engine, sums);
  plumb_gpu_statement(k, "barrier");
  share_sums(p, &engine, sums);
  plumb_gpu_statement(k, "barrier");
  plumb_gpu_finish_tile(&epilogue);
}

static void choose_alternative(plumb_gpu_product *p) {
  plumb_gpu_kernel *k = p->k;
  plumb_dim rows = p->lines[PLUMB_LEFT];
  plumb_tile_choice choices[PLUMB_MOST_TILE_CHOICES];
  int count = plumb_choose_tiles(plumb_gpu_size_of(p), plumb_dim_range(rows), &k->facts, choices);
  plumb_range served = choices[k->alternative].rows;
  p->tile = choices[k->alternative].tile;
  k->has_alternative = k->alternative + 1 < count;
  if (k->has_alternative) k->condition = plumb_dim_less(rows, plumb_dim_of(k->b, served.high + 1));
  if (k->alternative)
    k->condition =
        plumb_dim_sub(k->condition, plumb_dim_less(rows, plumb_dim_of(k->b, served.low)));
}

void plumb_gpu_emit_contract(plumb_gpu_kernel *k) {
  plumb_gpu_product p = plumb_gpu_read_product(k);
  choose_alternative(&p);
  k->unit.threads = plumb_tile_threads(&p.tile);
  plumb_dim tiles[2];
  MlirValue batch = k->group, numbers[2], first[2];
  // Neighbouring workgroups share lines of the larger operand, which is then read from memory once.
  int fast = plumb_dim_estimate(p.lines[PLUMB_LEFT]) < plumb_dim_estimate(p.lines[PLUMB_RIGHT])
                 ? PLUMB_LEFT
                 : PLUMB_RIGHT;
  for (int i = 0; i < 2; i++) {
    int side = i ? !fast : fast, lines = plumb_lines_in_tile(&p.tile, side);
    tiles[side] = plumb_dim_ceil_div(p.lines[side], lines);
    numbers[side] =
        i && plumb_dim_is(p.batch, 1) ? batch : plumb_split_index(&k->e, &batch, tiles[side]);
    first[side] = plumb_code_times(k->c, numbers[side], lines);
  }
  k->call.work = plumb_dim_mul(p.batch, plumb_dim_mul(tiles[PLUMB_LEFT], tiles[PLUMB_RIGHT]));
  if (lead_of(&p) < p.tile.slots)
    plumb_gpu_prefetch_columns(&p, batch, first[PLUMB_RIGHT], numbers[PLUMB_LEFT],
                               plumb_gpu_dim(k, tiles[PLUMB_LEFT]));
  plumb_gpu_multiply_tile(&p, batch, first);
}
