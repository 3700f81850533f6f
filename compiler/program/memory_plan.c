// memory_plan.c: assigns temporaries to slots of the arena, by linear scan over their live ranges.
//
// Each buffer takes the best-fitting free slot at its first use, and frees it after its last. A
// slot grows to the largest buffer that it ever holds. Sizes are symbolic, so the choice goes by
// their estimates, while the size of a slot is exact for every shape.
#include <stdlib.h>

#include "ir/tensor/state.h"
#include "program/planning.h"

// A slot whose size is a maximum of this many incomparable sizes takes no more of them.
enum { MAX_SIZE_DEPTH = 16 };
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
  PLUMB_LIST(plumb_dim) sizes;  // The distinct sizes of the buffers that it has held.
  PLUMB_LIST(MlirOperation) buffers;
  int64_t own_segment;  // Its number if it has become a segment, and else 0.
} slot;
typedef PLUMB_LIST(slot *) slot_list;

// The free slots whose sizes have the same estimate, in the order in which they were freed.
typedef struct free_list {
  int64_t estimate;
  slot_list slots;
} free_list;

typedef struct segment {
  slot_list slots;
  PLUMB_LIST(free_list) free_lists;  // None is empty.
} segment;

// An operation of the program. A loop lasts until the end of its body.
typedef struct program_point {
  PLUMB_LIST(struct live_range *) starts;  // The live ranges that begin here.
  slot_list freed;                         // The slots of those that end here.
  struct program_point *end;
} program_point;

typedef struct live_range {
  MlirValue buffer;
  size_t depth;  // The number of loops around its declaration.
  const program_point *last;
} live_range;

typedef struct planner {
  plumb_builder *b;
  plumb_table live_ranges, segments;
  PLUMB_LIST(program_point *) points;  // In program order.
  PLUMB_LIST(program_point *) loops;   // Around the current operation, outermost first.
  plumb_dims growing;
  int64_t last_segment;  // The highest number that a segment has.
  bool keeps_apart;      // No slot is used twice, and each is a segment.
} planner;

// A use inside a loop that began after the buffer's declaration lasts for that whole loop.
static void note_use(planner *p, MlirValue buffer, program_point *now) {
  live_range *t = *plumb_table_at_pointer(&p->live_ranges, buffer.ptr);
  if (!t) return;
  if (t->depth < p->loops.count) now = p->loops.items[t->depth];
  if (!t->last) PLUMB_PUSH(p->b->arena, now->starts, t);
  t->last = now;
}

static void find_live_ranges(planner *p, MlirBlock block) {
  plumb_arena *arena = p->b->arena;
  PLUMB_EACH_OP(op, block) {
    plumb_op_kind kind = plumb_kind_of(p->b, op);
    program_point *now = PLUMB_NEW(arena, program_point, 1);
    PLUMB_PUSH(arena, p->points, now);
    if (kind == PLUMB_DISPATCH_BUFFER && plumb_is_temporary(plumb_result(op)))
      *PLUMB_RECORD_FOR(&p->live_ranges, live_range, plumb_result(op).ptr) =
          (live_range){plumb_result(op), p->loops.count};
    if (kind == PLUMB_DISPATCH_ALLOCATE && plumb_get_segment(op) > p->last_segment)
      p->last_segment = plumb_get_segment(op);
    for (size_t i = 0; i < plumb_operand_count(op); i++) note_use(p, plumb_operand(op, i), now);
    if (kind == PLUMB_DISPATCH_LOOP) PLUMB_PUSH(arena, p->loops, now);
    for (int region = 0; region < plumb_region_count(op); region++)
      find_live_ranges(p, plumb_body(op, region));
    if (kind == PLUMB_DISPATCH_LOOP) p->loops.count--;
    now->end = p->points.items[p->points.count - 1];
  }
}

static segment *segment_at(planner *p, int64_t number) {
  return plumb_table_record(&p->segments, &number, sizeof number, sizeof(segment));
}

static void free_slot(planner *p, slot *s) {
  const plumb_atom *nested = plumb_dim_as_atom(s->size);
  if (p->keeps_apart || (nested && nested->depth > MAX_SIZE_DEPTH)) return;
  segment *owner = s->segment;
  int64_t estimate = plumb_dim_estimate(s->size);
  size_t at = 0;
  while (at < owner->free_lists.count && owner->free_lists.items[at].estimate != estimate) at++;
  if (at == owner->free_lists.count)
    PLUMB_PUSH(p->b->arena, owner->free_lists, (free_list){estimate});
  PLUMB_PUSH(p->b->arena, owner->free_lists.items[at].slots, s);
}

static bool fits_better(int64_t size, int64_t other, int64_t need) {
  return size >= need && other >= need ? size < other : size > other;
}

// The smallest free slot that is large enough, or else the largest, or else a new one. Of equals,
// the one used last, which is likeliest to be in the cache.
static slot *take_slot(planner *p, segment *owner, int64_t need) {
  if (!owner->free_lists.count) {
    slot fresh = {owner, owner->slots.count, plumb_dim_of(p->b, 0)};
    PLUMB_PUSH(p->b->arena, owner->slots, plumb_arena_copy(p->b->arena, &fresh, sizeof fresh));
    return owner->slots.items[fresh.number];
  }
  free_list *all = owner->free_lists.items, *best = all;
  for (size_t i = 1; i < owner->free_lists.count; i++)
    if (fits_better(all[i].estimate, best->estimate, need)) best = &all[i];
  slot *taken = best->slots.items[--best->slots.count];
  if (!best->slots.count) *best = all[--owner->free_lists.count];
  return taken;
}

// The slot's size is proved against each buffer's and not just the largest so far, because proofs
// do not chain, and the hazard checker must be able to repeat them.
static void grow_slot(planner *p, slot *s, plumb_dim size) {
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

static void assign_slot(planner *p, const live_range *t) {
  MlirOperation op = plumb_producer(t->buffer);
  plumb_dim size = plumb_bytes_of(p->b, t->buffer);
  slot *s = take_slot(p, segment_at(p, plumb_get_number(op)), plumb_dim_estimate(size));
  grow_slot(p, s, size);
  PLUMB_PUSH(p->b->arena, t->last->end->freed, s);
  PLUMB_PUSH(p->b->arena, s->buffers, op);
}

static int by_descending_number(const void *first, const void *second) {
  size_t x = (*(slot *const *)first)->number, y = (*(slot *const *)second)->number;
  return (x < y) - (x > y);
}

// Of the slots that are freed together, the first in its segment is the first to be taken.
static void scan_point(planner *p, const program_point *now) {
  for (size_t i = 0; i < now->starts.count; i++) assign_slot(p, now->starts.items[i]);
  slot_list freed = now->freed;
  if (freed.count) qsort((void *)freed.items, freed.count, sizeof(slot *), by_descending_number);
  for (size_t i = 0; i < freed.count; i++) free_slot(p, freed.items[i]);
}

static void place_slot(plumb_builder *b, const slot *s, int64_t segment_number, size_t position) {
  for (size_t i = 0; i < s->buffers.count; i++) {
    plumb_set_number(b, s->buffers.items[i], segment_number);
    plumb_set_slot(b, s->buffers.items[i], (int64_t)position);
  }
}

// A slot that grows with a KV cache becomes a segment of its own. No buffer's address then depends
// on the cache's length, and so most launches stay as they are from one token to the next.
static void size_segment(plumb_builder *b, MlirOperation op, void *user) {
  if (plumb_kind_of(b, op) != PLUMB_DISPATCH_ALLOCATE) return;
  planner *p = user;
  slot_list slots = segment_at(p, plumb_get_segment(op))->slots;
  PLUMB_LIST(plumb_dim) sizes = {0};
  for (size_t i = 0; i < slots.count; i++) {
    slot *s = slots.items[i];
    if (p->keeps_apart || plumb_grows_with(s->size, p->growing)) {
      MlirOperation own = plumb_create_statement(b, PLUMB_DISPATCH_ALLOCATE, 0, NULL);
      // A segment is allocated again wherever a symbol that sizes it changes.
      if (!s->own_segment) s->own_segment = ++p->last_segment;
      plumb_set_segment(b, own, s->own_segment);
      plumb_set_slots(b, own, 1, &s->size);
      place_slot(b, s, s->own_segment, 0);
    } else {
      place_slot(b, s, plumb_get_segment(op), sizes.count);
      PLUMB_PUSH(b->arena, sizes, s->size);
    }
  }
  if (sizes.count) plumb_set_slots(b, op, sizes.count, sizes.items);
  else mlirOperationDestroy(op);
}

static void plan(plumb_builder *b, MlirOperation program, bool keeps_apart) {
  planner p = {b,
               {.arena = b->arena},
               {.arena = b->arena},
               .growing = plumb_get_growing(program),
               .keeps_apart = keeps_apart};
  find_live_ranges(&p, plumb_body(program, 0));
  for (size_t i = 0; i < p.points.count; i++) scan_point(&p, p.points.items[i]);
  plumb_walk(b, program, size_segment, &p);
}

void plumb_plan_memory(plumb_builder *b, MlirOperation program) { plan(b, program, false); }

void plumb_separate_buffers(plumb_builder *b, MlirOperation program) { plan(b, program, true); }
