// stage_loops.c: moves a counted loop into a kernel, if its launches are so small that planning and
// starting them takes longer than running them. The launches become the stages of a `staged_loop`
// kernel, whose *rows* are the trips, and which one thread runs in order:
//
//   loop ceil(trips / 1024) times             in the program, so that a run can be cancelled
//     for each of up to 1024 trips            in the kernel
//       each stage
//
// What the counter added to a launch's offsets becomes the row strides of its loads and stores.
#include <string.h>

#include "schedule/stager.h"

// A stage of this many elements is about one task, which no other thread could have shared.
enum { MAX_STAGE_ELEMENTS = 4096 };
// The first two bound the kernel's code. Fewer trips than the third would not repay it.
enum { MAX_LOOP_STAGES = 24, MAX_LOOP_POINTERS = 96, MIN_TRIPS = 16 };
enum { TRIPS_PER_LAUNCH = 1024 };

static plumb_dim at_trip(plumb_dim x, plumb_dim counter, plumb_dim trip) {
  return plumb_dim_rename(x, 1, &counter, &trip);
}

// How much x grows with each trip, or NULL if that is not the same for all of them.
static plumb_dim growth_of(plumb_dim x, plumb_dim counter) {
  plumb_dim first = at_trip(x, counter, plumb_dim_like(x, 0));
  plumb_dim growth = plumb_dim_sub(at_trip(x, counter, plumb_dim_like(x, 1)), first);
  return plumb_dim_add(first, plumb_dim_mul(growth, counter)) == x ? growth : NULL;
}

static bool is_access(plumb_builder *b, MlirOperation op) {
  return plumb_has_pointer(op) || plumb_kind_of(b, op) == PLUMB_DISPATCH_INDEX;
}

// Where a load or a store begins in its buffer, or the first value of an index.
static plumb_dim offset_of(plumb_builder *b, MlirOperation launch, MlirOperation access) {
  if (!plumb_has_pointer(access)) return plumb_get_view(b, access).offset;
  return plumb_get_offsets(launch).items[plumb_get_pointer(access)];
}

static bool suits_stage(plumb_builder *b, MlirOperation launch, MlirOperation kernel,
                        plumb_dim counter) {
  const char *root = plumb_get_root(kernel);
  bool is_scatter = strcmp(root, "scatter") == 0;
  if (plumb_has_arguments(launch) ||
      (!is_scatter && strcmp(root, "map") != 0 && strcmp(root, "reduce") != 0))
    return false;
  PLUMB_EACH_OP(op, plumb_body(kernel, 0)) {
    plumb_op_kind kind = plumb_kind_of(b, op);
    if (is_access(b, op)) {
      plumb_view view = plumb_get_view(b, op);
      view.offset = plumb_dim_of(b, 0);
      if (plumb_view_depends_on(&view, counter)) return false;
      plumb_dim growth = growth_of(offset_of(b, launch, op), counter);
      // A scatter's positions count from the start of its target.
      if (!growth || (is_scatter && kind == PLUMB_DISPATCH_STORE && !plumb_dim_is(growth, 0)))
        return false;
    }
    // These operands have the shape that the stage iterates over.
    bool has_space = is_scatter ? kind == PLUMB_OP_SCATTER
                                : kind == PLUMB_DISPATCH_STORE || kind == PLUMB_OP_REDUCE;
    if (!has_space) continue;
    plumb_dim count = plumb_count_of(b, plumb_operand(op, plumb_operand_count(op) - 1));
    if (plumb_dim_range(count).high > MAX_STAGE_ELEMENTS || plumb_dim_depends_on(count, counter))
      return false;
  }
  return true;
}

static bool suits_kernel(plumb_stager *s, MlirOperation loop) {
  size_t stages = 0, pointers = 0;
  PLUMB_EACH_OP(op, plumb_body(loop, 0)) {
    plumb_op_kind kind = plumb_kind_of(s->b, op);
    if (kind == PLUMB_DISPATCH_ALLOCATE) continue;
    if (kind == PLUMB_DISPATCH_BUFFER) {
      if (plumb_dim_depends_on(plumb_count_of(s->b, plumb_result(op)), plumb_get_counter(loop)))
        return false;
      continue;
    }
    if (kind != PLUMB_DISPATCH_LAUNCH || ++stages > MAX_LOOP_STAGES ||
        !suits_stage(s->b, op, plumb_kernel_launched_by(s, op), plumb_get_counter(loop)))
      return false;
    pointers += plumb_operand_count(op);
  }
  return stages && pointers <= MAX_LOOP_POINTERS &&
         plumb_dim_range(plumb_get_trips(loop)).high >= MIN_TRIPS;
}

static void stage_loop(plumb_builder *b, MlirOperation loop, void *stager) {
  plumb_stager *s = stager;
  if (plumb_kind_of(b, loop) != PLUMB_DISPATCH_LOOP || !suits_kernel(s, loop)) return;
  plumb_dim counter = plumb_get_counter(loop), trips = plumb_get_trips(loop);
  plumb_dim first_trip = plumb_dim_times(counter, TRIPS_PER_LAUNCH);
  plumb_dim rows = plumb_dim_max(plumb_dim_sub(trips, first_trip), plumb_dim_of(b, 0));
  rows = plumb_dim_min(rows, plumb_dim_of(b, TRIPS_PER_LAUNCH));

  plumb_table written = {.arena = b->arena};
  PLUMB_LIST(MlirOperation) launches = {0};
  PLUMB_EACH_OP(op, plumb_body(loop, 0)) {
    // A launch now leaves only its last trip's value in a buffer, so that loses its source name.
    if (plumb_kind_of(b, op) == PLUMB_DISPATCH_BUFFER &&
        plumb_get_buffer_kind(plumb_result(op)) == PLUMB_BUFFER_ARENA)
      (void)mlirOperationRemoveAttributeByName(op, plumb_ref(PLUMB_ORIGIN_ATTRIBUTE));
    if (plumb_kind_of(b, op) != PLUMB_DISPATCH_LAUNCH) continue;
    *plumb_table_at_pointer(&written, plumb_operand(op, plumb_first_written(op)).ptr) = op.ptr;
    MlirLocation own = mlirOperationGetLocation(op);
    b->loc = launches.count ? plumb_join_locations(b->loc, own) : own;
    PLUMB_PUSH(b->arena, launches, op);
  }

  MlirOperation kernel = plumb_begin_staged_kernel(s, "staged_loop");
  plumb_set_rows(b, kernel, 1, &rows);
  plumb_stage_bindings bindings = {0};
  for (const MlirOperation *launch = launches.items; launch < launches.items + launches.count;
       launch++) {
    plumb_table values = {.arena = b->arena};
    PLUMB_EACH_OP(old, plumb_body(plumb_kernel_launched_by(s, *launch), 0)) {
      MlirOperation op = plumb_clone_into_stage(b, old, &values);
      if (!is_access(b, op)) continue;
      plumb_dim offset = offset_of(b, *launch, old), growth = growth_of(offset, counter);
      if (!plumb_dim_is(growth, 0)) plumb_set_row_strides(b, op, 1, &growth);
      offset = at_trip(offset, counter, first_trip);
      if (!plumb_has_pointer(op)) {
        plumb_set_offset(b, op, offset);
        continue;
      }
      plumb_stage_binding bound = {op, plumb_operand(*launch, (size_t)plumb_get_pointer(op)),
                                   offset};
      // A buffer that any stage writes counts as written, wherever it is read.
      if (*plumb_table_at_pointer(&written, bound.buffer.ptr))
        PLUMB_PUSH(b->arena, bindings.writes, bound);
      else PLUMB_PUSH(b->arena, bindings.reads, bound);
    }
  }
  plumb_insert_at_end(b, plumb_body(loop, 0));
  plumb_launch_staged_kernel(s, kernel, &bindings);
  for (size_t i = 0; i < launches.count; i++) mlirOperationDestroy(launches.items[i]);
  plumb_set_trips(b, loop, plumb_dim_ceil_div(trips, TRIPS_PER_LAUNCH));
}

void plumb_stage_loops(plumb_builder *b, MlirOperation dispatches) {
  plumb_stager s = plumb_begin_staging(b, dispatches);
  plumb_walk(b, dispatches, stage_loop, &s);
  plumb_end_staging(b, dispatches);
}
