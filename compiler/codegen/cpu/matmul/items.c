// items.c: the outer loops of a product: work items, their slabs and their strips.
#include "codegen/cpu/matmul/matmul.h"

typedef struct item {
  plumb_point matrix;
  MlirValue left, right;  // Pointers to the batch's matrices.
  MlirValue first_tile, end_tile;
  MlirValue next_columns;  // From this item's panels to the next one's, in elements.
  plumb_stretch columns;
} item;

static item find_item(const product *p, MlirValue flat) {
  plumb_cpu_kernel *k = p->k;
  plumb_code *c = p->c;
  item it = {0};
  MlirValue block = {0};
  if (!p->t.rows_outermost) block = plumb_split_index(&k->e, &flat, p->t.row_blocks);
  it.columns = plumb_split_chunk(k, &flat, p->column_axis, p->t.block_columns);
  if (p->t.rows_outermost) block = plumb_split_index(&k->e, &flat, p->t.row_blocks);
  MlirValue blocks = plumb_cpu_dim(k, p->t.row_blocks), next = plumb_code_plus(c, block, 1);
  it.first_tile = plumb_code_quotient(c, scaled(p, block, p->t.tiles), blocks);
  it.end_tile = plumb_code_quotient(c, scaled(p, next, p->t.tiles), blocks);
  it.next_columns =
      plumb_cpu_dim(k, plumb_dim_times(p->panel_stride, p->t.block_columns / PLUMB_PANEL));
  if (!p->t.rows_outermost) {
    MlirValue stays = plumb_code_less(c, next, blocks);
    it.next_columns = plumb_code_select(c, stays, index_of(p, 0), it.next_columns);
  }
  plumb_point origin = plumb_origin_point(&k->e);
  it.matrix = plumb_advance_flat(&k->e, &origin, p->batch_axes, flat);
  it.left = left_at(p, p->left_base, plumb_flat_offset(&k->e, &p->left, p->batch_axes, flat));
  it.right = right_at(p, p->right_base, plumb_flat_offset(&k->e, &p->right, p->batch_axes, flat));
  return it;
}

// While a slab is used, its tiles take turns to fetch the next: the following one of the same
// panels, or the first of the next item's.
static strip find_slab(const product *p, const item *it, MlirValue slab, MlirValue is_last) {
  plumb_cpu_kernel *k = p->k;
  plumb_code *c = p->c;
  const plumb_tiling *t = &p->t;
  plumb_dim size = t->depth.shape.dims[t->slab_axis];
  strip s = {.matrix = it->matrix, .columns = it->columns, .steps = plumb_cpu_dim(k, size)};
  if (!plumb_dim_is(t->slabs, 1)) s.is_first = plumb_code_equal(c, slab, index_of(p, 0));
  MlirValue first =
      plumb_code_times(c, plumb_split_index(&k->e, &slab, t->slabs_along_axis), t->slab_steps);
  bool is_even = plumb_dim_is_static(size) && plumb_dim_value(size) % t->slab_steps == 0;
  MlirValue most = index_of(p, t->slab_steps);
  s.steps = is_even ? most : plumb_code_min(c, plumb_code_sub(c, s.steps, first), most);
  MlirValue left = plumb_flat_offset(&k->e, &t->depth, plumb_axis_range(0, t->slab_axis), slab);
  s.left = left_at(p, it->left,
                   plumb_code_add(c, left, scaled(p, first, t->depth.strides[t->slab_axis])));
  plumb_dim step = plumb_dim_times(t->step_depth, PLUMB_PANEL);
  MlirValue right = scaled(p, plumb_code_add(c, scaled(p, slab, size), first), step);
  s.right = p->bits ? plumb_widen_slab(p, &s, first) : right_at(p, it->right, right);
  if (p->parts > 1) s.right = plumb_spread_slab(p, &s);
  MlirValue next_item = plumb_code_sub(c, it->next_columns, right);
  s.ahead = plumb_code_select(c, is_last, next_item, scaled(p, s.steps, step));
  return s;
}

// Tile `number` is the `turn`th of its item.
static void place_strip(const product *p, const item *it, strip *s, MlirValue number,
                        MlirValue turn) {
  plumb_code *c = p->c;
  MlirValue taller = plumb_cpu_dim(p->k, p->t.taller), height = plumb_cpu_dim(p->k, p->t.height);
  MlirValue is_taller = plumb_code_less(c, number, taller);
  s->height = plumb_code_select(c, is_taller, plumb_code_plus(c, height, 1), height);
  s->first_row = plumb_code_mul(c, number, height);
  s->first_row = plumb_code_add(c, s->first_row, plumb_code_min(c, number, taller));
  s->corner = plumb_advance_flat(&p->k->e, &it->matrix, p->row_axes, s->first_row);
  s->sums = p->sums_base;
  if (s->is_first.ptr)
    s->sums = at(p, s->sums, plumb_code_times(c, turn, p->t.rows * p->t.block_columns));
}

static void sum_strip(const product *p, const strip *s) {
  if (p->parts == 1) {
    plumb_sum_strip(p, s);
    return;
  }
  product parts = plumb_product_of_parts(p);
  strip spread = plumb_spread_strip(p, s);
  plumb_sum_strip(&parts, &spread);
}

static void do_item(const product *p, MlirValue flat) {
  plumb_cpu_kernel *k = p->k;
  plumb_code *c = p->c;
  const plumb_tiling *t = &p->t;
  item it = find_item(p, flat);
  plumb_dim count = plumb_dim_max(t->slabs, plumb_dim_of(k->b, 1));
  plumb_scope slabs = plumb_cpu_loop(k, count, 0, NULL);
  MlirValue slab = plumb_dim_is(count, 1) ? index_of(p, 0) : slabs.index;
  MlirValue is_last = plumb_code_equal(c, slab, plumb_cpu_dim(k, plumb_dim_plus(count, -1)));
  strip s = find_slab(p, &it, slab, is_last);
  MlirValue turns = plumb_code_sub(c, it.end_tile, it.first_tile), ahead = s.ahead;
  MlirValue share = plumb_code_plus(c, turns, (int64_t)t->unroll * PLUMB_PANEL - 1);
  share = plumb_code_quotient(c, share, turns);
  s.ahead_step = plumb_code_min(c, share, index_of(p, PLUMB_PANEL));
  MlirValue turn_length = scaled(p, plumb_code_mul(c, s.ahead_step, s.steps), t->step_depth);
  turn_length = plumb_code_quotient(c, turn_length, index_of(p, t->unroll));
  plumb_scope tiles = plumb_code_for(c, it.first_tile, it.end_tile, index_of(p, 1), 0, NULL);
  MlirValue turn = plumb_code_sub(c, tiles.index, it.first_tile);
  place_strip(p, &it, &s, tiles.index, turn);
  s.ahead = plumb_code_add(c, ahead, plumb_code_mul(c, turn, turn_length));
  sum_strip(p, &s);
  plumb_scope finish = plumb_code_if(c, is_last, 0, NULL);
  if (!p->in_registers) plumb_finish_strip(p, &s);
  plumb_code_end(c, &finish);
  plumb_code_end(c, &tiles);
  plumb_code_end(c, &slabs);
}

static MlirValue read_operand(product *p, MlirOperation op, size_t index, plumb_view *view) {
  plumb_cpu_kernel *k = p->k;
  MlirOperation load = plumb_producer(plumb_operand(op, index));
  int pointer = (int)plumb_get_pointer(load);
  *view = plumb_get_view(k->b, load);
  for (int i = 0; i < plumb_get_batch(op); i++)
    view->shape.dims[i] = plumb_size_of(k->b, plumb_result(op), i);
  MlirValue start = plumb_enter_band(k, pointer, view, index == 0);
  return plumb_cpu_address(k, plumb_cpu_pointer(k, pointer),
                           plumb_type_of(k->b, plumb_result(load)), start);
}

static plumb_product_sizes sizes_of(const product *p) {
  plumb_builder *b = p->k->b;
  const plumb_shape *space = &p->k->e.body.space;
  plumb_product_sizes sizes = {.batch = plumb_shape_product(&b->symbols, space, p->batch_axes),
                               .rows = plumb_shape_product(&b->symbols, space, p->row_axes),
                               .columns = space->dims[p->column_axis],
                               .depth = {.offset = p->left.offset},
                               .element_bytes = (int)plumb_type_size(p->type),
                               .is_stage = p->k->band != NULL,
                               .parts = p->parts,
                               .is_widened = p->bits > 0,
                               .may_unroll = plumb_is_float(p->type) || p->group / p->parts == 4};
  for (int i = p->column_axis; i < p->left.shape.rank; i++) {
    int step = i == p->left.shape.rank - 1 ? p->group : 1;
    sizes.depth.strides[sizes.depth.shape.rank] = plumb_dim_times(p->left.strides[i], step);
    plumb_add_axis(b, &sizes.depth.shape, plumb_dim_ceil_div(p->left.shape.dims[i], step));
  }
  return sizes;
}

static void read_types(product *p, MlirOperation op) {
  plumb_builder *b = p->k->b;
  p->type = plumb_type_of(b, plumb_result(op));
  p->left_type = plumb_type_of(b, plumb_operand(op, 0));
  p->right_type = plumb_type_of(b, plumb_operand(op, 1));
  p->flips = plumb_get_flips(op);
  if (p->flips) p->left_type = p->left_type == PLUMB_U8 ? PLUMB_I8 : PLUMB_U8;
  p->bits = (int)plumb_get_bits(op);
  if (p->bits) {
    plumb_dim blocks = plumb_size_of(b, plumb_operand(op, 1), 1);
    p->block_rows = (int)(plumb_dim_value(plumb_size_of(b, plumb_operand(op, 0), -1)) /
                          plumb_dim_value(blocks));
    p->right_type = PLUMB_F32;
  }
  p->group = plumb_lane_group(p->left_type);
  p->parts = plumb_parts_of_lane(p->left_type, p->k->facts);
  p->lane_type = p->group > 1 ? PLUMB_I32 : p->right_type;
}

// What is widened or spread, and then the sums.
static void claim_scratch(product *p) {
  int64_t operands = p->bits        ? p->t.slab_steps * p->t.block_columns
                     : p->parts > 1 ? plumb_spread_lanes(p)
                                    : 0;
  operands = (operands + PLUMB_PANEL - 1) / PLUMB_PANEL * PLUMB_PANEL;
  int64_t strips = plumb_dim_is(p->t.slabs, 1) ? 1 : p->t.block_tiles;
  int64_t lanes = operands + strips * p->t.rows * p->t.block_columns;
  p->k->call.scratch = plumb_dim_of(p->k->b, lanes * (int64_t)plumb_type_size(p->type));
  p->sums_base = at(p, p->k->scratch, index_of(p, operands));
}

void plumb_emit_contract(plumb_cpu_kernel *k) {
  const plumb_step *root = plumb_root_of(&k->e.body);
  int batch = (int)plumb_get_batch(root->op);
  product p = {k, k->c, .column_axis = k->e.body.space.rank - 1};
  read_types(&p, root->op);
  p.left_base = read_operand(&p, root->op, 0, &p.left);
  p.right_base = read_operand(&p, root->op, 1, &p.right);
  p.batch_axes = plumb_axis_range(0, batch);
  p.row_axes = plumb_axis_range(batch, p.column_axis);
  for (int i = 0; i < batch; i++)
    p.right.strides[i] = plumb_dim_ceil_div(p.right.strides[i], p.group);
  plumb_product_sizes sizes = sizes_of(&p);
  p.t = plumb_choose_tiling(&sizes, k->facts);
  plumb_dim steps = plumb_shape_count(&k->b->symbols, &sizes.depth.shape);
  p.panel_stride =
      plumb_dim_times(p.bits ? plumb_dim_of(k->b, p.t.slab_steps) : steps, PLUMB_PANEL);
  p.in_registers = plumb_finishes_in_registers(&p);
  claim_scratch(&p);
  plumb_claim_work(k, plumb_dim_mul(sizes.batch, plumb_dim_mul(p.t.row_blocks, p.t.column_blocks)));
  plumb_scope items = plumb_code_for(k->c, k->begin, k->end, index_of(&p, 1), 0, NULL);
  do_item(&p, items.index);
  plumb_code_end(k->c, &items);
}
