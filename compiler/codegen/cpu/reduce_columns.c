// reduce_columns.c: reduces the columns of a matrix, as a sum over its first axis does, or a matmul
// with few rows. A kernel that kept its accumulators in registers would walk down each column, and
// take one cache line from each page. This one keeps them in scratch, and reads along the rows:
//
//   for each chunk of the columns                   threads take these
//     for each reduction
//       totals[:] = identity
//       for each few rows
//         for each vector v of the chunk: totals[v] = combine(totals[v], the terms of those rows)
//     for each vector of the chunk: store the result
//
// Outputs that read the same matrix, such as the rows of a matmul's result, are *neighbours*. Each
// has totals of its own, and they share the loads.
#include "codegen/cpu/reduce.h"
#include "codegen/element/apply.h"

enum {
  MIN_ROWS = 8,
  MIN_COLUMNS = 64,
  MIN_BYTES = 32 << 10,  // A smaller matrix stays in L1, where the order of reading is no matter.
  MAX_COLUMN_NEIGHBOURS = 8,
  ROWS_AT_ONCE = 4,  // Two vectors of each, and their accumulators, fit sixteen registers.
  // The longer a chunk is, the better the hardware prefetches it. It is shorter where that leaves
  // threads too few tasks, or where its totals would not stay in L1.
  MIN_CHUNK = 256,
  MAX_CHUNK = 4096,
  LONGEST_PREFETCHED_CHUNK = 512,  // The kernel itself prefetches the next rows of a short one.
  ENOUGH_TASKS = 8,
  LARGE_SIZE = 2048,
};

typedef struct columns {
  reduction *r;
  int row_axis;
  int neighbour_axis, neighbours;  // The axis is -1 if there is just one.
  int64_t chunk;
  int lanes;
  int prefetched;  // The access of the matrix if it is prefetched, and else -1.
  plumb_interval interval;
  plumb_point starts[MAX_COLUMN_NEIGHBOURS];  // Column 0 of row 0, for each neighbour.
  MlirValue *totals;                          // Pointers into scratch, for each reduction so far.
} columns;

// Narrow floats accumulate in f32.
static plumb_type total_type(const plumb_step *step) {
  return step->type == PLUMB_F16 || step->type == PLUMB_BF16 ? PLUMB_F32 : step->type;
}

// Locates `lanes` totals of neighbour n, from the column that is `index` along the whole axis.
static plumb_lanes total_lanes(const columns *s, int n, MlirValue index, int lanes) {
  plumb_code *c = s->r->k->c;
  MlirValue offset = plumb_code_plus(c, plumb_code_sub(c, index, s->interval.begin), n * s->chunk);
  return plumb_cpu_contiguous(s->r->k, offset, lanes);
}

static MlirValue load_totals(const columns *s, const plumb_step *step, MlirValue base,
                             plumb_lanes lanes) {
  plumb_type type = total_type(step);
  return plumb_to_working(s->r->k->c, type, plumb_cpu_load(s->r->k, base, type, lanes));
}

static void store_totals(const columns *s, const plumb_step *step, MlirValue base,
                         plumb_lanes lanes, MlirValue value) {
  plumb_type type = total_type(step);
  plumb_cpu_store(s->r->k, base, type, lanes, plumb_to_stored(s->r->k->c, type, value));
}

// Sets the totals at `base` to the identity. If `sum` is not null, they are first added to it.
static void reset_totals(const columns *s, const plumb_step *step, MlirValue base, MlirValue sum) {
  plumb_cpu_kernel *k = s->r->k;
  MlirValue by = plumb_code_index(k->c, s->lanes);
  plumb_scope loop = plumb_code_for(k->c, s->interval.begin, s->interval.end, by, 0, NULL);
  for (int n = 0; n < s->neighbours; n++) {
    plumb_lanes lanes = total_lanes(s, n, loop.index, s->lanes);
    if (sum.ptr) {
      MlirValue earlier = load_totals(s, step, sum, lanes);
      MlirValue both = plumb_combine(&k->e, step, earlier, load_totals(s, step, base, lanes));
      store_totals(s, step, sum, lanes, both);
    }
    store_totals(s, step, base, lanes, plumb_identity_of(&k->e, step, s->lanes));
  }
  plumb_code_end(k->c, &loop);
}

// Gives the sweep's vector for neighbour n, with the values of the reductions that are complete.
static plumb_point vector_of(const columns *s, const plumb_sweep *sweep, int n) {
  plumb_emitter *e = &s->r->k->e;
  plumb_point p = plumb_advance(e, &s->starts[n], s->r->axis, sweep->index);
  p = plumb_vectorize(e, &p, s->r->axis, sweep->point.lanes, sweep->point.mask);
  for (size_t i = 0; i < e->body.steps.count; i++)
    if (s->totals[i].ptr)
      p.values[i] = load_totals(s, &e->body.steps.items[i], s->totals[i],
                                total_lanes(s, n, sweep->index, p.lanes));
  return p;
}

// Sweeps the chunk over `count` rows from `row` on. It combines the terms of `step` into the totals
// at `base`, or for a null `step` stores the result.
static void sweep_rows(const columns *s, const plumb_step *step, MlirValue base, MlirValue row,
                       int count) {
  plumb_cpu_kernel *k = s->r->k;
  int term = step ? step->operands[0] : k->e.body.result;
  plumb_sweep sweep = plumb_sweep_over(&s->starts[0], s->interval, s->lanes, 0, NULL);
  while (plumb_sweep_next(k, &sweep)) {
    plumb_point shared[ROWS_AT_ONCE];
    for (int n = 0; n < s->neighbours; n++) {
      plumb_point top = vector_of(s, &sweep, n);
      plumb_hoist(&k->e, &top, term, s->r->reduced);
      top = plumb_advance(&k->e, &top, s->row_axis, row);
      plumb_lanes lanes = total_lanes(s, n, sweep.index, top.lanes);
      MlirValue acc = step ? load_totals(s, step, base, lanes) : (MlirValue){0};
      for (int i = 0; i < count; i++) {
        plumb_point p = plumb_shift(&k->e, &top, s->row_axis, i);
        // LLVM cannot share a load across the store of a total, so the neighbours do it here.
        for (size_t j = 0; n && j < k->e.body.steps.count; j++)
          if (!(k->e.body.steps.items[j].varies & plumb_axis(s->neighbour_axis)))
            p.values[j] = shared[i].values[j];
        if (step) acc = plumb_accumulate_across(s->r, step, &p, acc);
        else plumb_store_at(&k->e, &p, term);
        if (n) continue;
        shared[i] = p;
        if (s->prefetched < 0 || !step) continue;
        plumb_point below = plumb_shift(&k->e, &p, s->row_axis, 2 * (int64_t)ROWS_AT_ONCE);
        plumb_prefetch_at(k, &below, s->prefetched);
      }
      if (step) store_totals(s, step, base, lanes, acc);
    }
  }
}

// Takes several rows at a time, which share each trip of the totals through memory.
static void pass_over_rows(const columns *s, const plumb_step *step, MlirValue base,
                           MlirValue begin, MlirValue end) {
  plumb_code *c = s->r->k->c;
  const plumb_fused *body = s->r->body;
  int cost = plumb_step_cost(body, step ? step->operands[0] : body->result);
  int unroll = cost > 4 * CHEAP_TERM_COST ? 1 : ROWS_AT_ONCE;
  plumb_dim rows = body->space.dims[s->row_axis];
  MlirValue by = plumb_code_index(c, unroll);
  MlirValue whole = plumb_code_mul(c, plumb_code_quotient(c, end, by), by);
  plumb_scope loop = plumb_code_for(c, begin, whole, by, 0, NULL);
  sweep_rows(s, step, base, loop.index, unroll);
  plumb_code_end(c, &loop);
  if (unroll == 1 || (plumb_dim_is_static(rows) && plumb_dim_value(rows) % unroll == 0)) return;
  loop = plumb_code_for(c, whole, end, plumb_code_index(c, 1), 0, NULL);
  sweep_rows(s, step, base, loop.index, 1);
  plumb_code_end(c, &loop);
}

// Claims scratch for one set of totals.
static MlirValue new_totals(const columns *s, const plumb_step *step) {
  plumb_cpu_kernel *k = s->r->k;
  MlirValue base = plumb_cpu_address(k, k->scratch, PLUMB_U8, plumb_cpu_dim(k, k->call.scratch));
  int64_t bytes = s->neighbours * s->chunk * (int64_t)plumb_type_size(total_type(step));
  k->call.scratch = plumb_dim_plus(k->call.scratch, bytes);
  reset_totals(s, step, base, (MlirValue){0});
  return base;
}

// Returns the pointer to the totals. A long float sum goes in blocks, as a blocked_sum does.
static MlirValue reduce_columns(const columns *s, const plumb_step *step) {
  plumb_cpu_kernel *k = s->r->k;
  plumb_code *c = k->c;
  plumb_dim rows = s->r->body->space.dims[s->row_axis];
  MlirValue totals = new_totals(s, step), zero = plumb_code_index(c, 0);
  MlirValue end = plumb_cpu_dim(k, rows);
  if (step->fn != PLUMB_ADD || !plumb_is_float(step->type) ||
      plumb_dim_range(rows).high <= SUM_BLOCK) {
    pass_over_rows(s, step, totals, zero, end);
    return totals;
  }
  MlirValue partials = new_totals(s, step);
  plumb_scope blocks = plumb_code_for(c, zero, end, plumb_code_index(c, SUM_BLOCK), 0, NULL);
  end = plumb_code_min(c, plumb_code_plus(c, blocks.index, SUM_BLOCK), end);
  pass_over_rows(s, step, partials, blocks.index, end);
  reset_totals(s, step, partials, totals);
  plumb_code_end(c, &blocks);
  return totals;
}

// Gives the access that reads the matrix, or NULL if there is none or the kernel reads windows.
static const plumb_access *find_matrix(const reduction *r, int row_axis) {
  const plumb_access *matrix = NULL;
  for (size_t i = 0; i < r->body->steps.count; i++) {
    const plumb_step *step = &r->body->steps.items[i];
    if (step->kind == PLUMB_OP_GATHER) return NULL;
    if (step->kind != PLUMB_DISPATCH_LOAD) continue;
    const plumb_access *access = &r->body->accesses.items[step->access];
    for (int axis = 0; axis < r->body->space.rank; axis++)
      if (r->kept & plumb_axis(axis) && plumb_window_stride(&access->view, axis, row_axis))
        return NULL;
    if (step->varies & r->reduced && step->varies & plumb_axis(r->axis)) matrix = access;
  }
  return matrix;
}

// A size of which nothing is known is taken to be large.
static int64_t expected_size(plumb_dim size) {
  int64_t most = plumb_dim_range(size).high;
  return plumb_dim_estimate_or(size, most < LARGE_SIZE ? most : LARGE_SIZE);
}

static int count_reductions(const plumb_fused *body) {
  int count = 0;
  for (size_t i = 0; i < body->steps.count; i++)
    count += body->steps.items[i].kind == PLUMB_OP_REDUCE;
  return count;
}

static bool plan_columns(columns *s) {
  const reduction *r = s->r;
  if (r->k->query_tile || r->k->facts.is_microcontroller || __builtin_popcount(r->reduced) != 1)
    return false;
  s->row_axis = plumb_last_axis(r->reduced);
  const plumb_access *matrix = find_matrix(r, s->row_axis);
  int64_t rows = expected_size(r->body->space.dims[s->row_axis]);
  int64_t width = expected_size(r->body->space.dims[r->axis]);
  if (!matrix || rows < MIN_ROWS || width < MIN_COLUMNS) return false;
  double bytes = (double)rows * (double)width * (double)plumb_type_size(matrix->type);
  if (bytes < MIN_BYTES) return false;

  plumb_axes outer = r->kept ^ plumb_axis(r->axis);
  plumb_axes repeated = outer & ~plumb_axes_stepped_by(&matrix->view);
  if (repeated) {
    s->neighbour_axis = plumb_last_axis(repeated);
    int64_t count = expected_size(r->body->space.dims[s->neighbour_axis]);
    if (count > MAX_COLUMN_NEIGHBOURS || plumb_cost_of_passes(r) > CHEAP_TERM_COST) return false;
    s->neighbours = count > 1 ? (int)count : 1;
    outer ^= plumb_axis(s->neighbour_axis);
  }
  // Two vectors share each broadcast of a matmul's left operand.
  s->lanes =
      s->neighbours > 1 || plumb_cost_of_passes(r) <= CHEAP_TERM_COST ? 2 * r->lanes : r->lanes;
  double all = (double)width * (double)plumb_dim_estimate_or(plumb_count_along(r->body, outer), 1);
  // Each later pass reads the chunk of every row again, which should then still be in L2.
  bool has_passes = plumb_stores_whole_rows(r->body) || count_reductions(r->body) > 1;
  s->chunk = has_passes ? MAX_CHUNK / 4 : MAX_CHUNK;
  while (s->chunk > MIN_CHUNK &&
         (all < (double)(ENOUGH_TASKS * s->chunk) || s->chunk * s->neighbours > MAX_CHUNK))
    s->chunk /= 2;
  bool is_in_pieces = s->chunk < width && s->chunk <= LONGEST_PREFETCHED_CHUNK && !has_passes;
  s->prefetched =
      is_in_pieces && matrix->pointer >= 0 ? (int)(matrix - r->body->accesses.items) : -1;
  return true;
}

// Sets the start of each neighbour. A group that reaches past the end of their axis repeats the
// last, and stores its results again.
static void locate_task(columns *s, MlirValue flat, plumb_axes outer, plumb_dim groups) {
  plumb_cpu_kernel *k = s->r->k;
  s->interval = plumb_split_chunk(k, &flat, s->r->axis, s->chunk);
  MlirValue first = plumb_code_times(k->c, plumb_split_index(&k->e, &flat, groups), s->neighbours);
  plumb_point origin = plumb_origin_point(&k->e);
  plumb_point start = s->starts[0] = plumb_advance_flat(&k->e, &origin, outer, flat);
  for (int n = 0; s->neighbour_axis >= 0 && n < s->neighbours; n++) {
    MlirValue last = plumb_cpu_dim(k, plumb_dim_plus(k->e.body.space.dims[s->neighbour_axis], -1));
    MlirValue at = plumb_code_min(k->c, plumb_code_plus(k->c, first, n), last);
    s->starts[n] = plumb_advance(&k->e, &start, s->neighbour_axis, at);
  }
}

bool plumb_emit_column_reduction(reduction *r) {
  plumb_cpu_kernel *k = r->k;
  const plumb_fused *body = r->body;
  columns s = {r, .neighbour_axis = -1, .neighbours = 1};
  if (!plan_columns(&s)) return false;
  plumb_axes outer = r->kept ^ plumb_axis(r->axis);
  plumb_dim groups = plumb_dim_of(k->b, 1), rows = body->space.dims[s.row_axis];
  if (s.neighbour_axis >= 0) {
    outer ^= plumb_axis(s.neighbour_axis);
    groups = plumb_chunk_count(k, s.neighbour_axis, s.neighbours);
  }
  plumb_dim count = plumb_dim_mul(plumb_count_along(body, outer), groups);
  plumb_dim length = plumb_dim_min(body->space.dims[r->axis], plumb_dim_of(k->b, s.chunk));
  plumb_dim terms = plumb_dim_mul(plumb_dim_ceil_div(length, r->lanes), rows);
  plumb_scope loop =
      plumb_parallel_loop(k, plumb_dim_mul(count, plumb_chunk_count(k, r->axis, s.chunk)),
                          plumb_dim_times(terms, (int64_t)s.neighbours * plumb_cost_of_passes(r)));
  locate_task(&s, loop.index, outer, groups);

  s.totals = PLUMB_NEW(k->b->arena, MlirValue, body->steps.count);
  for (size_t i = 0; i < body->steps.count; i++)
    if (body->steps.items[i].kind == PLUMB_OP_REDUCE)
      s.totals[i] = reduce_columns(&s, &body->steps.items[i]);
  MlirValue zero = plumb_code_index(k->c, 0), none = {0};
  if (plumb_stores_whole_rows(body)) pass_over_rows(&s, NULL, none, zero, plumb_cpu_dim(k, rows));
  else sweep_rows(&s, NULL, none, zero, 1);
  plumb_code_end(k->c, &loop);
  return true;
}
