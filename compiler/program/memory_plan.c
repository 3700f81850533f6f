// memory_plan.c: temporaries share slots by liveness.
#include <stdlib.h>

#include "program/planning.h"

// A slot whose size is a maximum of this many incomparable sizes takes no more of them.
enum { DEEPEST_SIZE = 16 };
enum { SLOT_ALIGNMENT = 64 };

plumb_dim plumb_bytes_of(plumb_builder *b, MlirValue buffer) {
  int64_t width = (int64_t)plumb_type_size(plumb_type_of(b, buffer));
  return plumb_dim_times(plumb_count_of(b, buffer), width);
}

bool plumb_is_temporary(MlirValue buffer) {
  return plumb_get_buffer_kind(buffer) == PLUMB_BUFFER_ARENA;
}

const plumb_dim *plumb_slot_offsets(plumb_builder *b, MlirOperation allocate) {
  plumb_dims slots = plumb_get_slots(allocate);
  plumb_dim *offsets = PLUMB_NEW(b->arena, plumb_dim, slots.count + 1);
  offsets[0] = plumb_dim_of(b, 0);
  for (size_t i = 0; i < slots.count; i++) {
    plumb_dim lines = plumb_dim_ceil_div(slots.items[i], SLOT_ALIGNMENT);
    offsets[i + 1] = plumb_dim_add(offsets[i], plumb_dim_times(lines, SLOT_ALIGNMENT));
  }
  return offsets;
}

typedef struct slot {
  struct segment *segment;
  size_t number;
  plumb_dim size;
  PLUMB_LIST(plumb_dim) sizes;  // The distinct ones of its tenants.
} slot;
typedef PLUMB_LIST(slot *) slot_list;

// The free slots whose size has one estimate. The last to be freed is the last.
typedef struct vacancy {
  int64_t estimate;
  slot_list slots;
} vacancy;

typedef struct segment {
  slot_list slots;
  PLUMB_LIST(vacancy) vacancies;  // None is empty.
} segment;

// An operation of the program. A loop lasts until the end of its body.
typedef struct moment {
  PLUMB_LIST(struct tenant *) arrivals;  // Their first use is here.
  slot_list freed;                       // Their tenants' last use ends here.
  struct moment *end;
} moment;

typedef struct tenant {
  MlirValue buffer;
  size_t depth;  // The number of loops around its declaration.
  const moment *last;
} tenant;

typedef struct planner {
  plumb_builder *b;
  plumb_table tenants, segments;
  PLUMB_LIST(moment *) moments;  // In program order.
  PLUMB_LIST(moment *) loops;    // Around the current operation, outermost first.
} planner;

// A use inside a loop that began after the buffer's declaration lasts for that whole loop.
static void note_use(planner *p, MlirValue buffer, moment *now) {
  tenant *t = *plumb_table_at_pointer(&p->tenants, buffer.ptr);
  if (!t) return;
  if (t->depth < p->loops.count) now = p->loops.items[t->depth];
  if (!t->last) PLUMB_PUSH(p->b->arena, now->arrivals, t);
  t->last = now;
}

static void trace_lives(planner *p, MlirBlock block) {
  plumb_arena *arena = p->b->arena;
  PLUMB_EACH_OP(op, block) {
    plumb_op_kind kind = plumb_kind_of(p->b, op);
    moment *now = PLUMB_NEW(arena, moment, 1);
    PLUMB_PUSH(arena, p->moments, now);
    if (kind == PLUMB_DISPATCH_BUFFER && plumb_is_temporary(plumb_result(op)))
      *PLUMB_RECORD_FOR(&p->tenants, tenant, plumb_result(op).ptr) =
          (tenant){plumb_result(op), p->loops.count};
    for (size_t i = 0; i < plumb_operand_count(op); i++) note_use(p, plumb_operand(op, i), now);
    if (kind == PLUMB_DISPATCH_LOOP) PLUMB_PUSH(arena, p->loops, now);
    for (int region = 0; region < plumb_region_count(op); region++)
      trace_lives(p, plumb_body(op, region));
    if (kind == PLUMB_DISPATCH_LOOP) p->loops.count--;
    now->end = p->moments.items[p->moments.count - 1];
  }
}

static segment *segment_at(planner *p, int64_t number) {
  return plumb_table_record(&p->segments, &number, sizeof number, sizeof(segment));
}

static void vacate(planner *p, slot *s) {
  const plumb_atom *nested = plumb_dim_as_atom(s->size);
  if (nested && nested->depth > DEEPEST_SIZE) return;
  segment *home = s->segment;
  int64_t estimate = plumb_dim_estimate(s->size);
  size_t at = 0;
  while (at < home->vacancies.count && home->vacancies.items[at].estimate != estimate) at++;
  if (at == home->vacancies.count) PLUMB_PUSH(p->b->arena, home->vacancies, (vacancy){estimate});
  PLUMB_PUSH(p->b->arena, home->vacancies.items[at].slots, s);
}

static bool is_better(int64_t size, int64_t other, int64_t need) {
  return size >= need && other >= need ? size < other : size > other;
}

// The smallest free slot that is large enough, or else the largest, or else a new one. Of equals,
// the one used last, which is likeliest to be in the cache.
static slot *take_slot(planner *p, segment *home, int64_t need) {
  if (!home->vacancies.count) {
    slot fresh = {home, home->slots.count, plumb_dim_of(p->b, 0)};
    PLUMB_PUSH(p->b->arena, home->slots, plumb_arena_copy(p->b->arena, &fresh, sizeof fresh));
    return home->slots.items[fresh.number];
  }
  vacancy *all = home->vacancies.items, *best = all;
  for (size_t i = 1; i < home->vacancies.count; i++)
    if (is_better(all[i].estimate, best->estimate, need)) best = &all[i];
  slot *taken = best->slots.items[--best->slots.count];
  if (!best->slots.count) *best = all[--home->vacancies.count];
  return taken;
}

// The slot's size is proved against each tenant's and not just the largest so far, because proofs
// do not chain, and the hazard checker must be able to repeat them.
static void make_room(planner *p, slot *s, plumb_dim size) {
  bool covers_all = true;
  for (size_t i = 0; i < s->sizes.count; i++) {
    if (s->sizes.items[i] == size) return;
    covers_all = covers_all && plumb_dim_at_most(s->sizes.items[i], size);
  }
  PLUMB_PUSH(p->b->arena, s->sizes, size);
  if (covers_all) s->size = size;
  else if (!plumb_dim_at_most(size, s->size))
    s->size = plumb_dim_atom(PLUMB_ATOM_MAX, s->size, size, (plumb_range){INT64_MIN, INT64_MAX});
}

static void house(planner *p, const tenant *t) {
  MlirOperation op = plumb_producer(t->buffer);
  plumb_dim size = plumb_bytes_of(p->b, t->buffer);
  slot *s = take_slot(p, segment_at(p, plumb_get_number(op)), plumb_dim_estimate(size));
  make_room(p, s, size);
  PLUMB_PUSH(p->b->arena, t->last->end->freed, s);
  plumb_set_slot(p->b, op, (int64_t)s->number);
}

static int by_falling_number(const void *first, const void *second) {
  size_t x = (*(slot *const *)first)->number, y = (*(slot *const *)second)->number;
  return (x < y) - (x > y);
}

// Of the slots that are freed together, the first in its segment is the first to be taken.
static void pass(planner *p, const moment *now) {
  for (size_t i = 0; i < now->arrivals.count; i++) house(p, now->arrivals.items[i]);
  slot_list freed = now->freed;
  if (freed.count) qsort((void *)freed.items, freed.count, sizeof(slot *), by_falling_number);
  for (size_t i = 0; i < freed.count; i++) vacate(p, freed.items[i]);
}

static void size_segment(plumb_builder *b, MlirOperation op, void *user) {
  if (plumb_kind_of(b, op) != PLUMB_DISPATCH_ALLOCATE) return;
  slot_list slots = segment_at(user, plumb_get_segment(op))->slots;
  plumb_dim *sizes = PLUMB_NEW(b->arena, plumb_dim, slots.count);
  for (size_t i = 0; i < slots.count; i++) sizes[i] = slots.items[i]->size;
  if (slots.count) plumb_set_slots(b, op, slots.count, sizes);
  else mlirOperationDestroy(op);
}

void plumb_plan_memory(plumb_builder *b, MlirOperation program) {
  planner p = {b, {.arena = b->arena}, {.arena = b->arena}};
  trace_lives(&p, plumb_body(program, 0));
  for (size_t i = 0; i < p.moments.count; i++) pass(&p, p.moments.items[i]);
  plumb_walk(b, program, size_segment, &p);
}
