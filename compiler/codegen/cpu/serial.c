// serial.c: kernels whose steps depend on each other: scan, sort and scatter. Rows are independent.
#include "codegen/cpu/emitters.h"
#include "codegen/element/apply.h"

// These are rough counts of instructions for each element, and only decide the size of a task.
enum { SCAN_COST = 8, SORT_COST = 200 };

static int last_axis(const plumb_cpu_kernel *k) { return k->e.body.space.rank - 1; }

static plumb_scope row_loop(plumb_cpu_kernel *k, int64_t cost, plumb_point *row) {
  const plumb_shape *space = &k->e.body.space;
  plumb_axes rows = plumb_axis_range(0, last_axis(k));
  plumb_point origin = plumb_origin_point(&k->e);
  plumb_scope loop = plumb_parallel_loop(k, plumb_shape_product(&k->b->symbols, space, rows),
                                         plumb_dim_times(space->dims[last_axis(k)], cost));
  *row = plumb_advance_flat(&k->e, &origin, rows, loop.index);
  return loop;
}

static void store_root(plumb_cpu_kernel *k, plumb_point *p, MlirValue value) {
  p->values[k->e.body.root] = value;
  plumb_store_at(&k->e, p, k->e.body.root);
}

void plumb_emit_scan(plumb_cpu_kernel *k) {
  const plumb_step *scan = plumb_root_of(&k->e.body);
  plumb_point row;
  plumb_scope rows = row_loop(k, SCAN_COST, &row);
  MlirValue acc = plumb_identity_of(&k->e, scan, 0);
  plumb_scope loop = plumb_cpu_loop(k, k->e.body.space.dims[last_axis(k)], 1, &acc);
  plumb_point p = plumb_advance(&k->e, &row, last_axis(k), loop.index);
  acc = plumb_combine(&k->e, scan, acc, plumb_value_at(&k->e, &p, scan->operands[0]));
  store_root(k, &p, acc);
  plumb_code_end(k->c, &loop);
  plumb_code_end(k->c, &rows);
}

static MlirValue key_at(plumb_cpu_kernel *k, const plumb_point *row, MlirValue position) {
  plumb_point p = plumb_advance(&k->e, row, last_axis(k), position);
  return plumb_value_at(&k->e, &p, plumb_root_of(&k->e.body)->operands[0]);
}

// Whether the element at position `first` must come before the one at `second`.
static MlirValue precedes(plumb_cpu_kernel *k, const plumb_point *row, MlirValue first,
                          MlirValue second) {
  MlirValue x = key_at(k, row, first);
  return plumb_sorts_before(&k->e, plumb_root_of(&k->e.body), x, key_at(k, row, second));
}

static MlirValue position_at(plumb_cpu_kernel *k, MlirValue list, MlirValue index) {
  return plumb_cpu_load(k, k->scratch, PLUMB_I64,
                        plumb_cpu_contiguous(k, plumb_code_add(k->c, list, index), 0));
}

// Merges the sorted runs of `width` that begin at `start` in one half of scratch into the other.
static void merge(plumb_cpu_kernel *k, const plumb_point *row, MlirValue from, MlirValue start,
                  MlirValue width) {
  plumb_code *c = k->c;
  MlirValue size = plumb_cpu_dim(k, k->e.body.space.dims[last_axis(k)]);
  MlirValue to = plumb_code_sub(c, size, from), last = plumb_code_plus(c, size, -1);
  MlirValue middle = plumb_code_min(c, plumb_code_add(c, start, width), size);
  MlirValue end = plumb_code_min(c, plumb_code_add(c, middle, width), size);
  MlirValue left = start;
  plumb_scope loop = plumb_code_for(c, start, end, plumb_code_index(c, 1), 1, &left);
  MlirValue right = plumb_code_add(c, middle, plumb_code_sub(c, loop.index, left));
  MlirValue x = position_at(k, from, plumb_code_min(c, left, last));
  MlirValue y = position_at(k, from, plumb_code_min(c, right, last));
  MlirValue has_right = plumb_code_less(c, right, end);
  MlirValue takes_right = plumb_code_binary(c, "arith.andi", has_right, precedes(k, row, y, x));
  takes_right = plumb_code_binary(c, "arith.ori", takes_right, plumb_code_equal(c, left, middle));
  plumb_lanes element = plumb_cpu_contiguous(k, plumb_code_add(c, to, loop.index), 0);
  plumb_cpu_store(k, k->scratch, PLUMB_I64, element, plumb_code_select(c, takes_right, y, x));
  left = plumb_code_select(c, takes_right, left, plumb_code_plus(c, left, 1));
  plumb_code_end(c, &loop);
}

// A bottom-up merge sort of positions, between the two halves of scratch.
void plumb_emit_sort(plumb_cpu_kernel *k) {
  plumb_code *c = k->c;
  plumb_dim length = k->e.body.space.dims[last_axis(k)];
  k->call.scratch = plumb_dim_times(length, 2 * sizeof(int64_t));
  plumb_point row;
  plumb_scope rows = row_loop(k, SORT_COST, &row), loop = plumb_cpu_loop(k, length, 0, NULL);
  plumb_cpu_store(k, k->scratch, PLUMB_I64, plumb_cpu_contiguous(k, loop.index, 0), loop.index);
  plumb_code_end(c, &loop);
  MlirValue size = plumb_cpu_dim(k, length), zero = plumb_code_index(c, 0);
  // The rounds carry the offset of the half that holds sorted runs, and the length of those runs.
  MlirValue state[] = {zero, plumb_code_index(c, 1)};
  plumb_scope rounds = plumb_code_while(c, 2, state);
  plumb_code_do(c, &rounds, plumb_code_less(c, state[1], size));
  MlirValue doubled = plumb_code_times(c, state[1], 2);
  loop = plumb_code_for(c, zero, size, doubled, 0, NULL);
  merge(k, &row, state[0], loop.index, state[1]);
  plumb_code_end(c, &loop);
  state[0] = plumb_code_sub(c, size, state[0]);
  state[1] = doubled;
  plumb_code_end(c, &rounds);
  loop = plumb_cpu_loop(k, length, 0, NULL);
  plumb_point p = plumb_advance(&k->e, &row, last_axis(k), loop.index);
  store_root(k, &p, position_at(k, state[0], loop.index));
  plumb_code_end(c, &loop);
  plumb_code_end(c, &rows);
}

static void scatter_one(plumb_cpu_kernel *k, plumb_point *p) {
  plumb_code *c = k->c;
  const plumb_step *scatter = plumb_root_of(&k->e.body);
  MlirValue target = plumb_cpu_pointer(k, k->e.body.accesses.items[k->e.body.store].pointer);
  MlirValue position = plumb_value_at(&k->e, p, scatter->operands[0]);
  MlirValue size = plumb_cpu_dim(k, plumb_count_of(k->b, plumb_result(scatter->op)));
  plumb_scope inside =
      plumb_code_if(c, plumb_code_compare(c, PLUMB_IS_BELOW, position, size), 0, NULL);
  plumb_lanes element = plumb_cpu_contiguous(k, position, 0);
  MlirValue value = plumb_value_at(&k->e, p, scatter->operands[1]);
  if (scatter->fn != PLUMB_SELECT) {
    MlirValue old =
        plumb_to_working(c, scatter->type, plumb_cpu_load(k, target, scatter->type, element));
    value = plumb_combine(&k->e, scatter, old, value);
  }
  plumb_cpu_store(k, target, scatter->type, element, plumb_to_stored(c, scatter->type, value));
  plumb_code_end(c, &inside);
}

// A scatter is a single task, because any two updates may have the same position.
void plumb_emit_scatter(plumb_cpu_kernel *k) {
  const plumb_shape *space = &k->e.body.space;
  plumb_scope loops[PLUMB_RANK_LIMIT];
  plumb_point p = plumb_origin_point(&k->e);
  for (int axis = 0; axis < space->rank; axis++) {
    loops[axis] = plumb_cpu_loop(k, space->dims[axis], 0, NULL);
    p = plumb_advance(&k->e, &p, axis, loops[axis].index);
  }
  scatter_one(k, &p);
  for (int axis = space->rank - 1; axis >= 0; axis--) plumb_code_end(k->c, &loops[axis]);
}
