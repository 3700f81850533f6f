// transposed_store.c: stores a block of values whose vectors run across the result's order in
// memory, such as the rows of a convolution whose result has its channels first.
//
//   for each vector of columns
//     for each vector of rows: transpose that square, in registers, into a strip of scratch
//     for each of those columns
//       for each vector of rows: load it from the strip, finish the kernel's body, and store
//
// So each column is stored as one run of whole vectors, and the rest of the body, such as a bias or
// a residual, is emitted once and reads along the result too.
#include "codegen/cpu/emitters.h"
#include "codegen/element/apply.h"

enum { MAX_LANES = 16 };

static int64_t padded_rows(const plumb_transposed_block *block) {
  return (block->max_rows + block->lanes - 1) / block->lanes * block->lanes;
}

int64_t plumb_transposed_block_size(const plumb_transposed_block *block) {
  return padded_rows(block) * (block->pitch + block->lanes);
}

plumb_dim plumb_even_rows(const plumb_fused *body, plumb_axes row_axes) {
  plumb_dim count = plumb_dim_of(body->b, 1);
  int inner = -1;
  for (int axis = body->space.rank - 1; axis >= 0; axis--) {
    if (!(row_axes & plumb_live_axes(body) & plumb_axis(axis))) continue;
    for (size_t i = 0; inner >= 0 && i < body->accesses.count; i++)
      if (!plumb_view_merges(&body->accesses.items[i].view, axis, inner)) return count;
    count = plumb_dim_mul(count, body->space.dims[axis]);
    inner = axis;
  }
  return count;
}

// A square that reaches beyond the block's rows or columns moves unused scratch.
static void fill_strip(plumb_cpu_kernel *k, const plumb_transposed_block *block, MlirValue strip,
                       MlirValue first_column) {
  plumb_code *c = k->c;
  MlirValue zero = plumb_code_index(c, 0), square[MAX_LANES] = {{0}};
  MlirValue column = plumb_code_sub(c, first_column, block->columns.begin);
  plumb_scope rows =
      plumb_code_for(c, zero, block->rows, plumb_code_index(c, block->lanes), 0, NULL);
  MlirValue corner = plumb_code_add(c, plumb_code_times(c, rows.index, block->pitch), column);
  for (int i = 0; i < block->lanes; i++) {
    MlirValue offset = plumb_code_plus(c, corner, i * block->pitch);
    square[i] = plumb_cpu_load(k, block->values, block->type,
                               plumb_cpu_contiguous(k, offset, block->lanes));
  }
  plumb_transpose_vectors(c, square, block->lanes);
  for (int i = 0; i < block->lanes; i++) {
    MlirValue offset = plumb_code_plus(c, rows.index, i * padded_rows(block));
    plumb_cpu_store(k, strip, block->type, plumb_cpu_contiguous(k, offset, block->lanes),
                    square[i]);
  }
  plumb_code_end(c, &rows);
}

// Stores `count` rows of one column, `lanes` at a time or singly for 0. The last vector steps back
// to end with them.
static void store_run(plumb_cpu_kernel *k, const plumb_transposed_block *block,
                      const plumb_point *start, MlirValue values, MlirValue count, int lanes) {
  plumb_code *c = k->c;
  int axis = plumb_last_axis(block->row_axes & plumb_live_axes(&k->e.body));
  MlirValue zero = plumb_code_index(c, 0), last = plumb_code_plus(c, count, -lanes);
  plumb_scope loop =
      plumb_code_for(c, zero, count, plumb_code_index(c, lanes ? lanes : 1), 0, NULL);
  MlirValue row = lanes ? plumb_code_min(c, loop.index, last) : loop.index;
  plumb_point p = plumb_advance(&k->e, start, axis, row);
  p = plumb_vectorize(&k->e, &p, axis, lanes, (MlirValue){0});
  if (lanes) {
    // A run is too short for the hardware's prefetcher, so this strip fetches the next one's.
    plumb_point next = plumb_shift(&k->e, &p, block->columns.axis, block->lanes);
    plumb_prefetch_at(k, &next, k->e.body.store);
  }
  MlirValue x = plumb_cpu_load(k, values, block->type, plumb_cpu_contiguous(k, row, lanes));
  p.values[block->step] = plumb_to_working(c, block->type, x);
  plumb_store_at(&k->e, &p, k->e.body.result);
  plumb_code_end(c, &loop);
}

// Stores `count` evenly spaced rows of each column of the strip, from the block's row `row` on.
static void store_columns(plumb_cpu_kernel *k, const plumb_transposed_block *block,
                          const plumb_point *origin, MlirValue strip, MlirValue first_column,
                          MlirValue row, MlirValue count) {
  plumb_code *c = k->c;
  plumb_point top =
      plumb_advance_flat(&k->e, origin, block->row_axes, plumb_code_add(c, block->first_row, row));
  MlirValue end = plumb_code_plus(c, first_column, block->lanes);
  end = plumb_code_min(c, end, block->columns.end);
  plumb_scope columns = plumb_code_for(c, first_column, end, plumb_code_index(c, 1), 0, NULL);
  plumb_point start = plumb_advance(&k->e, &top, block->columns.axis, columns.index);
  if (block->step != k->e.body.result)
    plumb_hoist(&k->e, &start, k->e.body.result, block->row_axes);
  MlirValue offset = plumb_code_sub(c, columns.index, first_column);
  offset = plumb_code_add(c, plumb_code_times(c, offset, padded_rows(block)), row);
  MlirValue values = plumb_cpu_address(k, strip, block->type, offset);
  MlirValue is_short = plumb_code_less(c, count, plumb_code_index(c, block->lanes));
  plumb_scope branch = plumb_code_if(c, is_short, 0, NULL);
  store_run(k, block, &start, values, count, 0);
  plumb_code_else(c, &branch);
  store_run(k, block, &start, values, count, block->lanes);
  plumb_code_end(c, &branch);
  plumb_code_end(c, &columns);
}

void plumb_store_transposed(plumb_cpu_kernel *k, const plumb_transposed_block *block,
                            const plumb_point *origin) {
  plumb_code *c = k->c;
  MlirValue strip = plumb_cpu_address(k, block->values, block->type,
                                      plumb_code_index(c, padded_rows(block) * block->pitch));
  plumb_scope columns = plumb_code_for(c, block->columns.begin, block->columns.end,
                                       plumb_code_index(c, block->lanes), 0, NULL);
  fill_strip(k, block, strip, columns.index);
  MlirValue row = plumb_code_index(c, 0);
  plumb_dim even = plumb_even_rows(&k->e.body, block->row_axes);
  if (even == plumb_count_along(&k->e.body, block->row_axes)) {
    store_columns(k, block, origin, strip, columns.index, row, block->rows);
  } else {
    // The rows are not evenly spaced, as in a padded image, so they go in runs that are.
    plumb_scope runs = plumb_code_while(c, 1, &row);
    plumb_code_do(c, &runs, plumb_code_less(c, row, block->rows));
    MlirValue length = plumb_cpu_dim(k, even), at = plumb_code_add(c, block->first_row, row);
    MlirValue count = plumb_code_sub(c, length, plumb_code_remainder(c, at, length));
    count = plumb_code_min(c, count, plumb_code_sub(c, block->rows, row));
    store_columns(k, block, origin, strip, columns.index, row, count);
    row = plumb_code_add(c, row, count);
    plumb_code_end(c, &runs);
  }
  plumb_code_end(c, &columns);
}
