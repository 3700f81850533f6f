// control_flow.c: branches and loops in a program, and the buffers that cross their edges.
#include "ir/tensor/views.h"
#include "schedule/scheduler.h"

static void assign(plumb_scheduler *s, plumb_dim symbol, plumb_dim value) {
  MlirOperation op = plumb_schedule(s, PLUMB_DISPATCH_ASSIGN, NULL);
  plumb_set_symbol(s->o.b, op, symbol);
  plumb_set_size(s->o.b, op, value);
  plumb_provide_memory(s, symbol);
  if (symbol->latest->number > s->horizon) s->horizon = symbol->latest->number;
}

static void assign_all(plumb_scheduler *s, plumb_dims symbols, plumb_dims values) {
  for (size_t i = 0; i < symbols.count; i++) assign(s, symbols.items[i], values.items[i]);
}

// Copies x to a dense buffer whose shape, under other symbols, is the same.
static void copy_whole(plumb_scheduler *s, MlirValue x, const plumb_buffer_view *to) {
  plumb_buffer_view whole = {to->buffer, plumb_whole_view(s->o.b, x)};
  whole.view.offset = to->view.offset;
  plumb_launch_copy(&s->o, x, &whole);
}

static const plumb_buffer_view **result_locations(plumb_scheduler *s, MlirOperation op) {
  size_t count = (size_t)mlirOperationGetNumResults(op);
  const plumb_buffer_view **locations = PLUMB_NEW(s->o.b->arena, const plumb_buffer_view *, count);
  for (size_t i = 0; i < count; i++) {
    MlirValue x = mlirOperationGetResult(op, (intptr_t)i);
    const plumb_buffer_view **chosen = plumb_location_of(&s->o, x);
    if (!*chosen) *chosen = plumb_new_temporary(&s->o, x);
    locations[i] = *chosen;
  }
  return locations;
}

static void schedule_branch(plumb_scheduler *s, MlirOperation op, int region,
                            const plumb_buffer_view *const *results) {
  plumb_builder *b = s->o.b;
  MlirOperation yield = mlirBlockGetTerminator(plumb_body(op, region));
  size_t count = plumb_operand_count(yield);
  // A result whose size the branch decides has no memory until the branch ends.
  const plumb_buffer_view **early = PLUMB_NEW(b->arena, const plumb_buffer_view *, count);
  for (size_t i = 0; i < count; i++)
    if (plumb_same_shape(&results[i]->view.shape, plumb_shape_of(b, plumb_operand(yield, i))))
      early[i] = results[i];
  plumb_schedule_block(s, plumb_body(op, region), early, NULL);
  assign_all(s, plumb_get_symbols(op), plumb_get_sizes(yield));
  for (size_t i = 0; i < count; i++) copy_whole(s, plumb_operand(yield, i), results[i]);
}

void plumb_schedule_if(plumb_scheduler *s, MlirOperation op) {
  const plumb_buffer_view **results = result_locations(s, op);
  MlirBlock outer = s->o.block;
  int horizon = s->horizon;
  MlirOperation branch = plumb_schedule_like(s, PLUMB_DISPATCH_IF, op);
  for (int region = 0; region < 2; region++) {
    s->o.block = plumb_body(branch, region);
    s->horizon = horizon;
    schedule_branch(s, op, region, results);
  }
  s->o.block = outer;
}

// Row `counter` of a stacked result.
static const plumb_buffer_view *row_of(plumb_builder *b, const plumb_buffer_view *stack,
                                       plumb_dim counter) {
  plumb_buffer_view *row = PLUMB_NEW(b->arena, plumb_buffer_view, 1);
  row->buffer = stack->buffer;
  row->view.offset = plumb_dim_mul(counter, stack->view.strides[0]);
  for (int i = 1; i < stack->view.shape.rank; i++) {
    plumb_add_axis(b, &row->view.shape, stack->view.shape.dims[i]);
    row->view.strides[i - 1] = stack->view.strides[i];
  }
  return row;
}

// A loop-carried value that keeps its shape stays in one buffer. One whose shape changes is held in
// a second buffer between iterations, because resizing a buffer loses its contents.
typedef struct carried_value {
  MlirValue argument;
  const plumb_buffer_view *within, *between;
} carried_value;

// The symbol that stands between iterations for one that stands within them, or NULL.
static plumb_dim between_for(MlirOperation loop, plumb_dim within) {
  plumb_dims symbols = plumb_get_within(loop);
  for (size_t i = 0; i < symbols.count; i++)
    if (symbols.items[i] == within) return plumb_get_between(loop).items[i];
  return NULL;
}

static carried_value carried_value_for(plumb_scheduler *s, MlirOperation loop, size_t index) {
  plumb_builder *b = s->o.b;
  MlirValue result = mlirOperationGetResult(loop, (intptr_t)index);
  carried_value c = {mlirBlockGetArgument(plumb_body(loop, 0), (intptr_t)index)};
  const plumb_buffer_view **location = plumb_location_of(&s->o, result);
  plumb_shape shape = *plumb_shape_of(b, c.argument);
  for (int i = 0; i < shape.rank; i++)
    if (between_for(loop, shape.dims[i])) shape.dims[i] = between_for(loop, shape.dims[i]);
  c.between = *location;
  if (plumb_same_shape(&shape, plumb_shape_of(b, c.argument))) c.within = *location;
  else
    mlirValueSetType((*location)->buffer, plumb_tensor_type(b, plumb_type_of(b, result), &shape));
  return c;
}

static void store_carried(plumb_scheduler *s, MlirOperation loop, const carried_value *c,
                          MlirValue x) {
  const plumb_shape *shape = plumb_shape_of(s->o.b, c->argument);
  for (int i = 0; i < shape->rank; i++)
    if (between_for(loop, shape->dims[i]))
      assign(s, between_for(loop, shape->dims[i]), plumb_size_of(s->o.b, x, i));
  copy_whole(s, x, c->between);
}

static void load_carried(plumb_scheduler *s, carried_value *c) {
  if (!c->within) {
    c->within = plumb_new_temporary(&s->o, c->argument);
    plumb_launch_move(&s->o, &(plumb_buffer_view){c->between->buffer, c->within->view}, c->within);
  }
  *plumb_location_of(&s->o, c->argument) = c->within;
}

// All carried values change at once, so a new value that lies in one of their buffers is first
// copied to a temporary.
static void carry(plumb_scheduler *s, MlirOperation loop, const carried_value *carriers) {
  MlirOperation yield = mlirBlockGetTerminator(plumb_body(loop, 0));
  size_t count = plumb_operand_count(loop);
  const plumb_buffer_view **next = PLUMB_NEW(s->o.b->arena, const plumb_buffer_view *, count);
  plumb_table changing = {.arena = s->o.b->arena};
  for (size_t i = 0; i < count; i++)
    *plumb_table_at_pointer(&changing, carriers[i].between->buffer.ptr) = s;
  for (size_t i = 0; i < count; i++) {
    MlirValue x = plumb_operand(yield, i);
    if (carriers[i].within == carriers[i].between) next[i] = plumb_locate(&s->o, x);
    else store_carried(s, loop, &carriers[i], x);
    if (!next[i] || next[i] == carriers[i].within ||
        !*plumb_table_at_pointer(&changing, next[i]->buffer.ptr))
      continue;
    next[i] = plumb_new_temporary(&s->o, x);
    plumb_launch_copy(&s->o, x, next[i]);
  }
  for (size_t i = 0; i < count; i++)
    if (next[i]) plumb_launch_move(&s->o, next[i], carriers[i].within);
}

void plumb_schedule_loop(plumb_scheduler *s, MlirOperation op) {
  plumb_builder *b = s->o.b;
  MlirBlock body = plumb_body(op, 0), outer = s->o.block;
  MlirOperation yield = mlirBlockGetTerminator(body);
  size_t carried = plumb_operand_count(op), count = plumb_operand_count(yield);
  plumb_dim counter = plumb_get_counter(op);
  const plumb_buffer_view **results = result_locations(s, op);
  const plumb_buffer_view **rows = PLUMB_NEW(b->arena, const plumb_buffer_view *, count);
  carried_value *carriers = PLUMB_NEW(b->arena, carried_value, carried);
  for (size_t i = 0; i < carried; i++) {
    carriers[i] = carried_value_for(s, op, i);
    store_carried(s, op, &carriers[i], plumb_operand(op, i));
  }
  for (size_t i = carried; i < count; i++) rows[i] = row_of(b, results[i], counter);
  MlirOperation loop = plumb_schedule_like(s, PLUMB_DISPATCH_LOOP, op);
  s->o.block = plumb_body(loop, 0);
  s->horizon = counter->latest->number;
  assign_all(s, plumb_get_within(op), plumb_get_between(op));
  for (size_t i = 0; i < carried; i++) load_carried(s, &carriers[i]);
  plumb_schedule_block(s, body, rows, counter);
  for (size_t i = carried; i < count; i++)
    plumb_launch_copy(&s->o, plumb_operand(yield, i), rows[i]);
  carry(s, op, carriers);
  s->o.block = outer;
  assign_all(s, plumb_get_symbols(op), plumb_get_between(op));
}
