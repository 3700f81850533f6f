// prefetch.c: while a tile is summed, it fetches what will soon be needed: the next slab of the
// right operand, and the lines that its epilogue reads and writes.
// Rows are taken to be evenly spaced, which at worst fetches a line in vain.
#include "codegen/cpu/matmul/matmul.h"

// A core drops prefetches that come in a burst, so a sum that is long enough spreads them out.
enum { LONG_SUM = 64 };

static bool spreads(const product *p) {
  return p->t.slab_steps >= LONG_SUM && p->t.slab_axis == p->t.depth.shape.rank - 1;
}

static void fetch_line(const product *p, MlirValue first, const plumb_access *access, MlirValue row,
                       MlirValue line) {
  const plumb_view *view = &access->view;
  plumb_type type = access->type;
  plumb_axes rows = plumb_axes_stepped_by(view) & p->row_axes;
  if (!rows) return;
  MlirValue down = scaled(p, row, view->strides[plumb_last_axis(rows)]);
  MlirValue along = plumb_code_times(p->c, line, LINE_BYTES / (int64_t)plumb_type_size(type));
  plumb_cpu_prefetch(p->k, plumb_cpu_address(p->k, first, type, plumb_code_add(p->c, down, along)));
}

static int lines_in_a_row(const product *p, const tile *t, plumb_type type) {
  return (t->vectors * p->t.lanes * (int)plumb_type_size(type) + LINE_BYTES - 1) / LINE_BYTES;
}

// Where the tile begins in the epilogue's access number `i`, or null if that is not worth fetching.
static MlirValue corner_in(const product *p, const strip *s, const tile *t, size_t i) {
  const plumb_access *access = &p->k->e.body.accesses.items[i];
  if (!p->t.prefetches_results || access->pointer < 0 ||
      !plumb_dim_is(access->view.strides[p->column_axis], 1))
    return (MlirValue){0};
  MlirValue offset = plumb_code_add(p->c, s->corner.offsets[i], t->column);
  return plumb_cpu_address(p->k, plumb_cpu_pointer(p->k, access->pointer), access->type, offset);
}

void plumb_prefetch_before_sum(const product *p, const strip *s, const tile *t) {
  for (size_t i = 0; !spreads(p) && plumb_dim_is(p->t.slabs, 1) && i < p->k->e.body.accesses.count;
       i++) {
    const plumb_access *access = &p->k->e.body.accesses.items[i];
    MlirValue first = corner_in(p, s, t, i);
    int lines = lines_in_a_row(p, t, access->type);
    for (int n = 0; first.ptr && n < t->rows * lines; n++) {
      MlirValue row = index_of(p, n / lines);
      fetch_line(p, first, access, row, index_of(p, n % lines));
    }
  }
}

// Successive rounds go down the rows, and then on to the next line.
static void fetch_in_turn(const product *p, const strip *s, const tile *t, MlirValue step) {
  plumb_code *c = p->c;
  MlirValue round = plumb_code_quotient(c, step, index_of(p, p->t.unroll));
  MlirValue rows = index_of(p, PLUMB_MOST_TILE_ROWS), row = plumb_code_remainder(c, round, rows);
  MlirValue line = plumb_code_quotient(c, round, rows);
  for (size_t i = 0; i < p->k->e.body.accesses.count; i++) {
    const plumb_access *access = &p->k->e.body.accesses.items[i];
    MlirValue first = corner_in(p, s, t, i);
    if (!first.ptr) continue;
    int count = lines_in_a_row(p, t, access->type);
    MlirValue lines = index_of(p, count == 3 ? 4 : count);  // The remainder is then a mask.
    fetch_line(p, first, access, row, plumb_code_remainder(c, line, lines));
  }
}

void plumb_prefetch_in_sum(const product *p, const strip *s, tile *t, MlirValue step) {
  if (spreads(p)) fetch_in_turn(p, s, t, step);
  if (!p->t.prefetches) return;
  MlirValue *next = &t->sums[(ptrdiff_t)t->rows * t->vectors];
  for (int v = 0; v < t->vectors; v++)
    if (v * p->t.lanes % PLUMB_PANEL == 0)
      plumb_cpu_prefetch(p->k, right_at(p, t->right[v], *next));
  *next = plumb_code_add(p->c, *next, s->ahead_step);
}
