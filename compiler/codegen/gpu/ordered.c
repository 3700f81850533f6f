// ordered.c: scan and sort, in which a team of threads shares each row.
#include "codegen/element/apply.h"
#include "codegen/gpu/emitters.h"

enum { MIN_THREADS = 128, MAX_THREADS = 512, SHORT_ROW = 256, SCANNED_PER_THREAD = 8 };
// With this many rows, a thread for each keeps a device busy.
enum { MANY_ROWS = 8192 };

typedef struct row {
  plumb_gpu_kernel *k;
  const plumb_step *root;
  int axis;
  plumb_team team;
  plumb_point start;
  MlirValue length;
} row;

// Gives each member about `per_member` elements, if a workgroup has that many threads.
static row begin_row(plumb_gpu_kernel *k, int per_member) {
  const plumb_fused *body = &k->e.body;
  row r = {.k = k, .root = plumb_root_of(body)};
  r.axis = plumb_ordered_axis(k->b, r.root->op);
  plumb_dim length = body->space.dims[r.axis];
  plumb_axes rows = plumb_axis_range(0, body->space.rank) & ~plumb_axis(r.axis);
  // Along an outer axis, neighbouring rows lie side by side. If each has one thread, the loads of a
  // warp coalesce.
  bool has_thread_per_row = r.axis < body->space.rank - 1 &&
                            plumb_dim_estimate(plumb_count_along(body, rows)) >= MANY_ROWS;
  int64_t longest = has_thread_per_row ? 1 : plumb_gpu_split_sizes(k, length, SHORT_ROW).high;
  int size = 1;
  while (size < MAX_THREADS && size < k->gpu.max_threads && size * per_member < longest) size *= 2;
  r.team = plumb_gpu_launch_teams(k, size > MIN_THREADS ? size : MIN_THREADS, size, 1,
                                  plumb_count_along(&k->e.body, rows));
  r.start = plumb_origin_point(&k->e);
  r.start = plumb_advance_flat(&k->e, &r.start, rows, r.team.number);
  // A surplus team gets an empty row, so it reaches the barriers and touches nothing.
  r.length = plumb_gpu_dim(k, length);
  r.length = plumb_code_select(k->c, r.team.in_bounds, r.length, plumb_code_index(k->c, 0));
  plumb_gpu_wait_for_earlier_launches(k);
  return r;
}

static plumb_point point_at(const row *r, MlirValue position) {
  return plumb_advance(&r->k->e, &r->start, r->axis, position);
}

static MlirValue source_at(const row *r, MlirValue position) {
  plumb_point p = point_at(r, position);
  return plumb_value_at(&r->k->e, &p, r->root->operands[0]);
}

static void store_at(const row *r, MlirValue position, MlirValue value) {
  plumb_point p = point_at(r, position);
  p.values[r->k->e.body.root] = value;
  plumb_store_at(&r->k->e, &p, r->k->e.body.root);
}

static MlirValue scan_segment(const row *r, MlirValue begin, MlirValue end, MlirValue sum,
                              bool stores) {
  plumb_code *c = r->k->c;
  plumb_scope loop = plumb_code_for(c, begin, end, plumb_code_index(c, 1), 1, &sum);
  sum = plumb_combine(&r->k->e, r->root, sum, source_at(r, loop.index));
  if (stores) store_at(r, loop.index, sum);
  plumb_code_end(c, &loop);
  return sum;
}

// The combination of the totals of all earlier members.
static MlirValue exclusive_prefix(const row *r, MlirValue total) {
  plumb_gpu_kernel *k = r->k;
  MlirType type = plumb_code_element(total);
  int high_offset = k->unit.threads;
  int start = plumb_gpu_reserve_shared(k, high_offset * plumb_gpu_words_in(type));
  MlirValue own = plumb_code_plus(k->c, k->thread, start),
            sum = plumb_identity_of(&k->e, r->root, 0);
  plumb_gpu_store_shared(k, own, high_offset, total);
  plumb_gpu_statement(k, "barrier");
  MlirValue first = plumb_code_sub(k->c, own, r->team.member);
  plumb_scope loop = plumb_code_for(k->c, first, own, plumb_code_index(k->c, 1), 1, &sum);
  sum = plumb_combine(&k->e, r->root, sum,
                      plumb_gpu_load_shared(k, type, 0, loop.index, high_offset));
  plumb_code_end(k->c, &loop);
  return sum;
}

// Reduce, then scan: each member totals its own segment of the row, and then scans that segment,
// starting from the total of the segments before it.
void plumb_gpu_emit_scan(plumb_gpu_kernel *k) {
  plumb_code *c = k->c;
  row r = begin_row(k, SCANNED_PER_THREAD);
  MlirValue rounded = plumb_code_plus(c, r.length, r.team.size - 1);
  MlirValue per_member = plumb_code_quotient(c, rounded, plumb_code_index(c, r.team.size));
  MlirValue begin = plumb_code_mul(c, r.team.member, per_member);
  MlirValue end = plumb_code_min(c, plumb_code_add(c, begin, per_member), r.length);
  MlirValue sum = plumb_identity_of(&k->e, r.root, 0);
  if (r.team.size > 1) sum = exclusive_prefix(&r, scan_segment(&r, begin, end, sum, false));
  (void)scan_segment(&r, begin, end, sum, true);
}

// Whether element `first` of the source comes before element `second`. Ties go by position, which
// makes the order total, and so the sort stable.
static MlirValue precedes(const row *r, MlirValue first, MlirValue second) {
  plumb_code *c = r->k->c;
  MlirValue x = source_at(r, first), y = source_at(r, second);
  MlirValue before = plumb_sorts_before(&r->k->e, r->root, x, y);
  MlirValue differ =
      plumb_code_binary(c, "arith.ori", before, plumb_sorts_before(&r->k->e, r->root, y, x));
  return plumb_code_select(c, differ, before, plumb_code_less(c, first, second));
}

static MlirValue entry_at(const row *r, MlirValue position) {
  plumb_emitter *e = &r->k->e;
  plumb_point p = point_at(r, position);
  MlirValue entry =
      e->load(e, &e->body.accesses.items[e->body.store], plumb_lanes_at(e, &p, e->body.store));
  return plumb_code_convert(&e->code, "arith.trunci", entry, plumb_code_index_type(&e->code));
}

static void set_entry(const row *r, MlirValue position, MlirValue entry) {
  MlirType wide = plumb_stored_type(r->k->c, PLUMB_I64);
  store_at(r, position, plumb_code_convert(r->k->c, "arith.extui", entry, wide));
}

// One pass of the network: entry i is ordered with entry i ^ mask, for each i with i & gap == 0.
static void compare_and_swap(const row *r, MlirValue gap, MlirValue mask) {
  plumb_code *c = r->k->c;
  MlirValue step = plumb_code_index(c, r->team.size), below = plumb_code_plus(c, gap, -1);
  MlirValue reach = plumb_code_add(c, r->length, gap);
  MlirValue pairs = plumb_code_quotient(c, reach, plumb_code_index(c, 2));
  plumb_scope loop = plumb_code_for(c, r->team.member, pairs, step, 0, NULL);
  MlirValue within = plumb_code_binary(c, "arith.andi", loop.index, below);
  MlirValue low = plumb_code_sub(c, plumb_code_times(c, loop.index, 2), within);
  MlirValue high = plumb_code_binary(c, "arith.xori", low, mask);
  plumb_scope inside =
      plumb_code_if(c, plumb_code_compare(c, PLUMB_IS_BELOW, high, r->length), 0, NULL);
  MlirValue first = entry_at(r, low), second = entry_at(r, high);
  plumb_scope swaps = plumb_code_if(c, precedes(r, second, first), 0, NULL);
  set_entry(r, low, second);
  set_entry(r, high, first);
  plumb_code_end(c, &swaps);
  plumb_code_end(c, &inside);
  plumb_code_end(c, &loop);
  plumb_gpu_statement(r->k, "fence");
}

// Merges the sorted runs of `width`. The first pass mirrors each second run, so every comparison
// points the same way, and what lies beyond the end can be left out as if it were the largest.
static void merge_runs(const row *r, MlirValue width) {
  plumb_code *c = r->k->c;
  MlirValue gap = width, mirror = plumb_code_plus(c, plumb_code_times(c, width, 2), -1);
  plumb_scope passes = plumb_code_while(c, 1, &gap);
  plumb_code_do(c, &passes, plumb_code_less(c, plumb_code_index(c, 0), gap));
  compare_and_swap(r, gap, plumb_code_select(c, plumb_code_equal(c, gap, width), mirror, gap));
  gap = plumb_code_quotient(c, gap, plumb_code_index(c, 2));
  plumb_code_end(c, &passes);
}

// An argsort: a bitonic network sorts the row's indices, in place in the result.
void plumb_gpu_emit_sort(plumb_gpu_kernel *k) {
  plumb_code *c = k->c;
  row r = begin_row(k, 2);
  plumb_scope loop =
      plumb_code_for(c, r.team.member, r.length, plumb_code_index(c, r.team.size), 0, NULL);
  set_entry(&r, loop.index, loop.index);
  plumb_code_end(c, &loop);
  plumb_gpu_statement(k, "fence");
  MlirValue length = plumb_gpu_dim(k, k->e.body.space.dims[r.axis]);
  MlirValue width = plumb_code_index(c, 1);
  plumb_scope merges = plumb_code_while(c, 1, &width);
  plumb_code_do(c, &merges, plumb_code_compare(c, PLUMB_IS_BELOW, width, length));
  merge_runs(&r, width);
  width = plumb_code_times(c, width, 2);
  plumb_code_end(c, &merges);
}
