#include "codegen/cpu/matmul/tiling.h"

enum {
  SLAB_BYTES = 2048,      // Of one row. Measured best from 768 to 2048 with a 32 KiB cache.
  ENOUGH_ITEMS = 32,      // To keep sixteen cores evenly busy.
  LEAST_ITEM = 12000,     // Vector multiply-adds that are worth handing to another core.
  STREAMED_COLUMNS = 64,  // In an item whose right operand comes from memory,
  STREAMED_TILES = 24,    // and the tiles that then share each pass over it.
  WIDEST_BLOCK = 256,
  TALL = 32,  // Rows for each column, above which the left operand is the one to read just once.
};

static int64_t ceil_div(int64_t x, int64_t y) { return y > 1 ? (x + y - 1) / y : x; }
static int64_t estimate(plumb_dim x) {
  return plumb_dim_estimate(x) > 1 ? plumb_dim_estimate(x) : 1;
}

// The largest part, at most `most` and a multiple of `unit`, that cuts `whole` evenly.
static int64_t even_part(int64_t whole, int64_t most, int64_t unit) {
  return ceil_div(ceil_div(whole, ceil_div(whole, most)), unit) * unit;
}

// Accumulators, one row of the right operand and a broadcast fill the registers. Without FMA a
// product needs one more.
static void choose_registers(plumb_tiling *t, const plumb_product_sizes *sizes,
                             plumb_machine_facts machine) {
  t->lanes = machine.vector_bytes / sizes->element_bytes;
  bool flat = plumb_dim_range(sizes->rows).high <= 2;
  t->vectors = machine.vector_registers >= 32 || flat ? PLUMB_MOST_TILE_VECTORS : 2;
  if (plumb_dim_is_static(sizes->columns)) {
    int64_t needed = ceil_div(plumb_dim_value(sizes->columns), t->lanes);
    // Three vectors may straddle no panel, so they need a vector to be a whole one.
    if (t->lanes == PLUMB_PANEL || needed == 1) t->vectors = (int)even_part(needed, t->vectors, 1);
  }
  int temporaries = sizes->may_unroll ? 1 : 3;
  int spare = machine.vector_registers - t->vectors - (machine.has_fma ? temporaries : 5);
  t->rows = spare / t->vectors < PLUMB_MOST_TILE_ROWS ? spare / t->vectors : PLUMB_MOST_TILE_ROWS;
  if (flat) t->rows = 2;
  t->unroll = !sizes->may_unroll ? 1 : machine.has_fma && t->rows * t->vectors <= 12 ? 4 : 2;
}

static void share_rows(plumb_tiling *t, plumb_dim rows) {
  t->tiles = plumb_dim_ceil_div(rows, t->rows);
  t->height = plumb_dim_floor_div(rows, t->tiles);
  t->taller = plumb_dim_sub(rows, plumb_dim_mul(t->height, t->tiles));
  if (plumb_dim_is_static(t->height)) {
    int height = (int)plumb_dim_value(t->height);
    if (height < t->rows && !plumb_dim_is(t->taller, 0)) t->heights[t->height_count++] = height + 1;
    t->heights[t->height_count++] = height;
    return;
  }
  // Many rows give only the two tallest. A tile between the others repeats its last row.
  for (int height = t->rows; height > 0; height = height == t->rows ? height - 1 : height - 2)
    t->heights[t->height_count++] = height;
}

// If an axis before the slab's is empty, the slab is emptied instead, so that there is always one.
static void move_emptiness_inward(plumb_shape *depth, int slab_axis) {
  plumb_dim one = plumb_dim_like(depth->dims[0], 1);
  for (int i = 0; i < slab_axis; i++) {
    depth->dims[slab_axis] =
        plumb_dim_mul(depth->dims[slab_axis], plumb_dim_min(depth->dims[i], one));
    depth->dims[i] = plumb_dim_max(depth->dims[i], one);
  }
}

static void cut_depth(plumb_tiling *t, const plumb_product_sizes *sizes) {
  t->depth = plumb_view_merged(&sizes->depth);
  const plumb_shape *shape = &t->depth.shape;
  int64_t most = SLAB_BYTES / sizes->element_bytes / sizes->parts, inner = 1;
  t->slab_axis = shape->rank - 1;
  for (; t->slab_axis > 0; t->slab_axis--) {
    plumb_dim size = shape->dims[t->slab_axis];
    if (!plumb_dim_is_static(size) || inner * plumb_dim_value(size) > most) break;
    inner *= plumb_dim_value(size);
  }
  move_emptiness_inward(&t->depth.shape, t->slab_axis);
  plumb_dim size = shape->dims[t->slab_axis];
  t->slab_steps = most / inner;
  if (plumb_dim_is_static(size))
    t->slab_steps = even_part(plumb_dim_value(size), t->slab_steps, inner == 1 ? 4 : 1);
  if (sizes->is_widened) t->slab_steps = PLUMB_LONGEST_BLOCK;  // It then fits the first cache.
  t->step_depth = plumb_dim_like(size, inner);
  // An empty sum still takes one slab, to store its zeros.
  t->slabs_along_axis =
      plumb_dim_max(plumb_dim_ceil_div(size, t->slab_steps), plumb_dim_like(size, 1));
  plumb_dim outer = plumb_shape_product(size->symbols, shape, plumb_axis_range(0, t->slab_axis));
  t->slabs = plumb_dim_mul(outer, t->slabs_along_axis);
}

static bool uses_scratch(const plumb_product_sizes *sizes) {
  return sizes->is_widened || sizes->parts > 1;
}

static void cut_items(plumb_tiling *t, const plumb_product_sizes *sizes,
                      plumb_machine_facts machine) {
  int64_t width = (int64_t)t->lanes * t->vectors, unit = width < PLUMB_PANEL ? PLUMB_PANEL : width;
  int64_t depth = estimate(plumb_shape_count(sizes->rows->symbols, &t->depth.shape));
  int64_t columns = plumb_dim_is_static(sizes->columns) ? estimate(sizes->columns) : WIDEST_BLOCK;
  int64_t tiles = plumb_dim_is_static(t->tiles) ? estimate(t->tiles) : STREAMED_TILES;
  double right = (double)estimate(sizes->batch) * (double)depth * (double)columns;
  double room = machine.l2_bytes / (sizes->is_stage ? 4.0 : 2.0);  // Keys and values share it.
  t->prefetches = uses_scratch(sizes) || right * sizes->element_bytes > room;
  t->rows_outermost = !t->prefetches || estimate(sizes->rows) > TALL * columns;
  t->block_columns = even_part(columns, t->prefetches ? STREAMED_COLUMNS : WIDEST_BLOCK, unit);
  t->block_tiles = tiles < STREAMED_TILES ? tiles : STREAMED_TILES;
  while (!sizes->is_stage) {
    int64_t items = ceil_div(tiles, t->block_tiles) * ceil_div(columns, t->block_columns);
    int64_t height = estimate(sizes->rows) < t->rows ? estimate(sizes->rows) : t->rows;
    double item = (double)(t->block_tiles * height * t->block_columns) * (double)depth / t->lanes;
    if (items >= ENOUGH_ITEMS / estimate(sizes->batch) || item < 2.0 * LEAST_ITEM) break;
    // Streamed weights want many tiles to share them, unless cores would be left idle.
    bool is_scarce = items < ENOUGH_ITEMS / 2;
    bool may_narrow = t->block_columns > (is_scarce ? unit : 2 * unit);
    int64_t fewest = !t->prefetches ? 1 : is_scarce && !may_narrow ? 2 : STREAMED_TILES / 2;
    if (t->block_tiles > fewest) t->block_tiles = ceil_div(t->block_tiles, 2);
    else if (may_narrow)
      t->block_columns = even_part(t->block_columns, ceil_div(t->block_columns, 2), unit);
    else break;
  }
  t->row_blocks = plumb_dim_ceil_div(t->tiles, t->block_tiles);
  t->column_blocks = plumb_dim_ceil_div(sizes->columns, t->block_columns);
}

plumb_tiling plumb_choose_tiling(const plumb_product_sizes *sizes, plumb_machine_facts machine) {
  plumb_tiling t = {0};
  choose_registers(&t, sizes, machine);
  share_rows(&t, sizes->rows);
  cut_depth(&t, sizes);
  cut_items(&t, sizes, machine);
  t.prefetches &= !uses_scratch(sizes);
  double results = (double)estimate(sizes->batch) * (double)estimate(sizes->rows) *
                   (double)estimate(sizes->columns);
  t.prefetches_results =
      !sizes->is_stage && results * sizes->element_bytes > machine.l2_bytes / 2.0;
  return t;
}
