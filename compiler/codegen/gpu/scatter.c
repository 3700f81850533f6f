// scatter.c: a deterministic scatter, which applies colliding updates in order and has no atomics.
//
// If enough axes are known never to collide, threads are spread over those, and each applies its
// updates serially. Otherwise each workgroup owns some blocks of the target, and reads all the
// updates, one chunk at a time. If several in a chunk collide, the first thread applies them all.
#include "codegen/element/apply.h"
#include "codegen/gpu/emitters.h"

enum { THREADS = 128, OWNED_BLOCK = 128, UNROLLED = 32, UPDATES_PER_WORKGROUP = 512 };

// THREADS updates, one from each thread.
typedef struct chunk {
  plumb_gpu_kernel *k;
  int start;           // Where shared memory has their positions, followed by their values.
  MlirValue position;  // That of this thread's update, or -1 if another workgroup owns it.
} chunk;

static const plumb_access *target_of(const plumb_gpu_kernel *k) {
  return &k->e.body.accesses.items[k->e.body.store];
}

static MlirValue position_at(plumb_gpu_kernel *k, plumb_point *p, MlirValue *inside) {
  MlirValue wide = plumb_value_at(&k->e, p, plumb_root_of(&k->e.body)->operands[0]);
  MlirValue size =
      k->e.number(&k->e, plumb_count_of(k->b, plumb_result(plumb_root_of(&k->e.body)->op)));
  *inside = plumb_code_compare(k->c, PLUMB_IS_BELOW, wide, size);
  return plumb_code_convert(k->c, "arith.trunci", wide, plumb_code_index_type(k->c));
}

static MlirValue element_at(plumb_gpu_kernel *k, MlirValue position) {
  return plumb_to_working(k->c, target_of(k)->type,
                          k->e.load(&k->e, target_of(k), (plumb_lanes){position}));
}

static void set_element(plumb_gpu_kernel *k, MlirValue position, MlirValue x) {
  k->e.store(&k->e, target_of(k), (plumb_lanes){position},
             plumb_to_stored(k->c, target_of(k)->type, x));
}

// The result is rounded as if it had been stored, so both schedules give the same bits.
static MlirValue apply_update(plumb_gpu_kernel *k, MlirValue x, MlirValue update) {
  const plumb_step *scatter = plumb_root_of(&k->e.body);
  if (scatter->fn == PLUMB_SELECT) return update;
  x = plumb_to_stored(k->c, scatter->type, plumb_combine(&k->e, scatter, x, update));
  return plumb_to_working(k->c, scatter->type, x);
}

static void emit_serial(plumb_gpu_kernel *k, plumb_axes disjoint, plumb_axes others) {
  plumb_code *c = k->c;
  plumb_team team =
      plumb_gpu_launch_teams(k, THREADS, 1, 1, plumb_count_along(&k->e.body, disjoint));
  plumb_point start = plumb_origin_point(&k->e);
  start = plumb_advance_flat(&k->e, &start, disjoint, team.number);
  MlirValue zero = plumb_code_index(c, 0), inside;
  MlirValue end = plumb_code_select(c, team.in_bounds,
                                    plumb_gpu_dim(k, plumb_count_along(&k->e.body, others)), zero);
  plumb_gpu_wait_for_earlier_launches(k);
  plumb_scope loop = plumb_code_for(c, zero, end, plumb_code_index(c, 1), 0, NULL);
  plumb_point p = plumb_advance_flat(&k->e, &start, others, loop.index);
  MlirValue position = position_at(k, &p, &inside);
  MlirValue update = plumb_value_at(&k->e, &p, plumb_root_of(&k->e.body)->operands[1]);
  plumb_scope guard = plumb_code_if(c, inside, 0, NULL);
  set_element(k, position, apply_update(k, element_at(k, position), update));
  plumb_code_end(c, &guard);
  plumb_code_end(c, &loop);
}

static MlirValue owned_position(plumb_gpu_kernel *k, plumb_point *p, MlirValue in_bounds) {
  plumb_code *c = k->c;
  MlirValue inside, position = position_at(k, p, &inside);
  MlirValue block = plumb_code_quotient(c, position, plumb_code_index(c, OWNED_BLOCK));
  MlirValue owner = plumb_code_remainder(c, block, plumb_gpu_dim(k, k->call.work));
  MlirValue is_owned = plumb_code_binary(c, "arith.andi", in_bounds, inside);
  is_owned = plumb_code_binary(c, "arith.andi", is_owned, plumb_code_equal(c, owner, k->workgroup));
  return plumb_code_select(c, is_owned, position, plumb_code_index(c, -1));
}

// Applies those of four updates that hit this thread's position. `state` is the element's value,
// and the first thread that updates it.
static void apply_four(const chunk *h, MlirValue first, MlirValue *state) {
  plumb_gpu_kernel *k = h->k;
  plumb_code *c = k->c;
  MlirValue positions =
      plumb_gpu_load_shared_words(k, plumb_code_plus(c, first, h->start), PLUMB_GPU_MAX_LANES);
  MlirValue updates = plumb_gpu_load_shared(k, plumb_code_element(state[0]), PLUMB_GPU_MAX_LANES,
                                            plumb_code_plus(c, first, h->start + THREADS), THREADS);
  for (int lane = 0; lane < PLUMB_GPU_MAX_LANES; lane++) {
    MlirValue collides = plumb_code_equal(c, plumb_code_extract(c, positions, lane), h->position);
    MlirValue next = apply_update(k, state[0], plumb_code_extract(c, updates, lane));
    state[0] = plumb_code_select(c, collides, next, state[0]);
    MlirValue earliest = plumb_code_min(c, state[1], plumb_code_plus(c, first, lane));
    state[1] = plumb_code_select(c, collides, earliest, state[1]);
  }
}

static void apply_chunk(const chunk *h) {
  plumb_gpu_kernel *k = h->k;
  plumb_code *c = k->c;
  MlirValue state[] = {element_at(k, h->position), k->thread};
  MlirValue zero = plumb_code_index(c, 0), end = plumb_code_index(c, THREADS);
  plumb_scope loop = plumb_code_for(c, zero, end, plumb_code_index(c, UNROLLED), 2, state);
  for (int first = 0; first < UNROLLED; first += PLUMB_GPU_MAX_LANES)
    apply_four(h, plumb_code_plus(c, loop.index, first), state);
  plumb_code_end(c, &loop);
  plumb_scope is_first = plumb_code_if(c, plumb_code_equal(c, state[1], k->thread), 0, NULL);
  set_element(k, h->position, state[0]);
  plumb_code_end(c, &is_first);
}

static void emit_chunks(plumb_gpu_kernel *k, plumb_axes axes) {
  plumb_code *c = k->c;
  plumb_dim count = plumb_count_along(&k->e.body, axes);
  k->unit.threads = THREADS;
  k->call.work = plumb_dim_min(plumb_dim_ceil_div(count, UPDATES_PER_WORKGROUP),
                               plumb_dim_of(k->b, k->gpu.cores));
  chunk h = {k, plumb_gpu_reserve_shared(k, 3 * THREADS)};
  plumb_point origin = plumb_origin_point(&k->e);
  MlirValue zero = plumb_code_index(c, 0), end = plumb_gpu_dim(k, count);
  MlirValue own = plumb_code_plus(c, k->thread, h.start), last = plumb_code_plus(c, end, -1);
  plumb_gpu_wait_for_earlier_launches(k);
  plumb_scope chunks = plumb_code_for(c, zero, end, plumb_code_index(c, THREADS), 0, NULL);
  MlirValue update = plumb_code_add(c, chunks.index, k->thread);
  plumb_point p = plumb_advance_flat(&k->e, &origin, axes, plumb_code_min(c, update, last));
  h.position = owned_position(k, &p, plumb_code_less(c, update, end));
  MlirValue value = plumb_value_at(&k->e, &p, plumb_root_of(&k->e.body)->operands[1]);
  plumb_gpu_store_shared_words(k, own, h.position);
  plumb_gpu_store_shared(k, plumb_code_plus(c, own, THREADS), THREADS, value);
  plumb_gpu_statement(k, "barrier");
  plumb_scope guard =
      plumb_code_if(c, plumb_code_compare(c, PLUMB_IS_LESS_EQUAL, zero, h.position), 0, NULL);
  apply_chunk(&h);
  plumb_code_end(c, &guard);
  plumb_gpu_statement(k, "fence");
  plumb_code_end(c, &chunks);
}

void plumb_gpu_emit_scatter(plumb_gpu_kernel *k) {
  plumb_axes axes = plumb_axis_range(0, k->e.body.space.rank),
             disjoint = plumb_get_axes(plumb_root_of(&k->e.body)->op);
  int64_t parallel = plumb_dim_estimate(plumb_count_along(&k->e.body, disjoint));
  int64_t serial_length = plumb_dim_range(plumb_count_along(&k->e.body, axes & ~disjoint)).high;
  if (parallel >= THREADS || serial_length <= UNROLLED) emit_serial(k, disjoint, axes & ~disjoint);
  else emit_chunks(k, axes);
}
