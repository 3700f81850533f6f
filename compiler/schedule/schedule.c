// schedule.c: walks a function in order and writes its program.
//
// Whenever a symbol gets its value, the checks that waited for it come first, and then the memory
// whose size waited for it. So nothing is sized or launched on an unchecked dimension.
#include "ir/module.h"
#include "ir/tensor/views.h"
#include "program/planning.h"
#include "schedule/dispatches.h"
#include "schedule/scheduler.h"

typedef PLUMB_LIST(void *) list;

static list *list_at(plumb_table *lists, int number) {
  return plumb_table_record(lists, &number, sizeof number, sizeof(list));
}

static int last_symbol_in(plumb_dim x, int last) {
  return x->latest && x->latest->number > last ? x->latest->number : last;
}

MlirOperation plumb_schedule(plumb_scheduler *s, plumb_op_kind kind,
                             const plumb_buffer_view *buffer) {
  plumb_insert_at_end(s->o.b, s->o.block);
  return plumb_create_statement(s->o.b, kind, buffer != NULL, buffer ? &buffer->buffer : NULL);
}

MlirOperation plumb_schedule_like(plumb_scheduler *s, plumb_op_kind kind, MlirOperation op) {
  MlirOperation copy = plumb_schedule(s, kind, NULL);
  plumb_copy_attributes(s->o.b, copy, op);
  return copy;
}

// Segment 0 is sized by the inputs; each later symbol has one of its own.
static int segment_for(const plumb_scheduler *s, MlirValue buffer) {
  const plumb_shape *shape = plumb_shape_of(s->o.b, buffer);
  int last = s->input_symbols - 1;
  for (int i = 0; i < shape->rank; i++) last = last_symbol_in(shape->dims[i], last);
  return last + 1 - s->input_symbols;
}

static void provide_memory(plumb_scheduler *s, int segment) {
  MlirOperation allocate = plumb_schedule(s, PLUMB_DISPATCH_ALLOCATE, NULL);
  plumb_set_segment(s->o.b, allocate, segment);
  plumb_set_slots(s->o.b, allocate, 0, NULL);  // Until plan-memory has run.
  const list *results = list_at(&s->results, segment);
  for (size_t i = 0; i < results->count; i++) {
    const plumb_buffer_view *result = results->items[i];
    const plumb_shape *shape = &result->view.shape;
    MlirOperation op = plumb_schedule(s, PLUMB_DISPATCH_RESULT, result);
    if (!plumb_same_shape(shape, plumb_shape_of(s->o.b, result->buffer)))
      plumb_set_sizes(s->o.b, op, (size_t)shape->rank, shape->dims);
  }
}

void plumb_provide_memory(plumb_scheduler *s, plumb_dim symbol) {
  provide_memory(s, symbol->latest->number + 1 - s->input_symbols);
}

// Queues each check from `op` on under the last symbol that it needs, or else under the horizon.
// A check after a `while` need only hold if the loop goes on, so it is queued once that is known.
static void queue_checks(plumb_scheduler *s, plumb_table *checks, MlirOperation op) {
  plumb_builder *b = s->o.b;
  for (; op.ptr && plumb_kind_of(b, op) != PLUMB_OP_WHILE; op = mlirOperationGetNextInBlock(op)) {
    if (plumb_kind_of(b, op) != PLUMB_OP_CHECK) continue;
    plumb_dims values = plumb_get_values(op);
    int last = last_symbol_in(plumb_get_margin(op), s->horizon);
    for (size_t i = 0; i < values.count; i++) last = last_symbol_in(values.items[i], last);
    list *waiting = list_at(checks, last);
    PLUMB_PUSH(b->arena, *waiting, op.ptr);
  }
}

// Schedules the checks that are queued under the symbols from `first` to the horizon.
static void run_checks(plumb_scheduler *s, plumb_table *checks, int first) {
  for (int symbol = first; symbol <= s->horizon; symbol++) {
    list *ready = list_at(checks, symbol);
    for (size_t i = 0; i < ready->count; i++)
      (void)plumb_schedule_like(s, PLUMB_DISPATCH_CHECK, (MlirOperation){ready->items[i]});
    ready->count = 0;
  }
}

static void assemble(plumb_scheduler *s, MlirOperation op) {
  plumb_builder *b = s->o.b;
  const plumb_buffer_view *whole = *plumb_location_of(&s->o, plumb_result(op));
  const plumb_buffer_view *parts = plumb_subviews_of_parts(b, op, whole);
  for (size_t i = 0; i < plumb_part_count(b, op); i++)
    plumb_launch_copy(&s->o, plumb_operand(op, i), &parts[i]);
  if (plumb_kind_of(b, op) == PLUMB_OP_PAD) plumb_launch_halo_fill(&s->o, op, whole);
}

// An outer symbol (ir/shape/dim.h) that is bound only chooses among branches.
static bool binds_size(MlirOperation bind) { return plumb_get_symbol(bind)->latest->number >= 0; }

static void read_back(plumb_scheduler *s, MlirOperation bind) {
  const plumb_buffer_view *location = plumb_locate(&s->o, plumb_operand(bind, 0));
  MlirOperation read = plumb_schedule(s, PLUMB_DISPATCH_READ, location);
  plumb_set_offset(s->o.b, read, location->view.offset);
  plumb_set(read, "symbol", plumb_symbol_attr(bind));
  if (binds_size(bind)) s->horizon = plumb_get_symbol(bind)->latest->number;
}

// An assertion needs a barrier after the launch that computes its subject. It is put off until the
// program next waits for everything in any case, so that all of a model's assertions share one.
static void schedule_assertions(plumb_scheduler *s) {
  plumb_builder *b = s->o.b;
  MlirLocation here = b->loc;
  for (size_t i = 0; i < s->assertions.count; i++) {
    MlirOperation op = s->assertions.items[i];
    b->loc = mlirOperationGetLocation(op);
    const plumb_buffer_view *location = plumb_locate(&s->o, plumb_operand(op, 0));
    MlirOperation assertion = plumb_schedule(s, PLUMB_DISPATCH_ASSERT, location);
    plumb_set_offset(b, assertion, location->view.offset);
    plumb_copy_attributes(b, assertion, op);
  }
  s->assertions.count = 0;
  b->loc = here;
}

static void schedule_op(plumb_scheduler *s, MlirOperation op) {
  plumb_outliner *o = &s->o;
  plumb_op_kind kind = plumb_kind_of(o->b, op);
  if (kind == PLUMB_OP_BIND || kind == PLUMB_OP_WHILE || kind == PLUMB_OP_YIELD ||
      plumb_region_count(op))
    schedule_assertions(s);
  const plumb_group *group = plumb_group_of(&o->fusion, op);
  if (group && group->exit.ptr == op.ptr && !group->next_stage)
    plumb_launch_group(o, group, *plumb_location_of(o, plumb_result(op)));
  switch (kind) {
    case PLUMB_OP_INPUT:
      if (plumb_has_variable(op)) break;
      *plumb_location_of(o, plumb_result(op)) =
          plumb_new_buffer(o, PLUMB_BUFFER_INPUT, s->input_count++, plumb_result(op));
      if (plumb_has_prepares(o->program))
        plumb_name_parameter(*plumb_location_of(o, plumb_result(op)), op);
      break;
    case PLUMB_OP_SEED:
      *plumb_location_of(o, plumb_result(op)) =
          plumb_new_buffer(o, PLUMB_BUFFER_SEED, 0, plumb_result(op));
      break;
    case PLUMB_OP_ASSERT: PLUMB_PUSH(o->b->arena, s->assertions, op); break;
    case PLUMB_OP_CONCAT: assemble(s, op); break;
    case PLUMB_OP_PAD:
      if (!plumb_get_fused(op)) assemble(s, op);
      break;
    case PLUMB_OP_BIND: read_back(s, op); break;
    case PLUMB_OP_IF: plumb_schedule_if(s, op); break;
    case PLUMB_OP_LOOP: plumb_schedule_loop(s, op); break;
    case PLUMB_OP_WHILE: (void)plumb_schedule_like(s, PLUMB_DISPATCH_WHILE, op); break;
    default: break;
  }
}

void plumb_schedule_block(plumb_scheduler *s, MlirBlock block,
                          const plumb_buffer_view *const *results, plumb_dim counter) {
  plumb_builder *b = s->o.b;
  plumb_table checks = {.arena = b->arena};
  queue_checks(s, &checks, mlirBlockGetFirstOperation(block));
  plumb_choose_destinations(&s->o, block, results, s->horizon);
  run_checks(s, &checks, s->horizon);
  if (counter) plumb_provide_memory(s, counter);
  if (s->o.block.ptr == plumb_body(s->o.program, 0).ptr) provide_memory(s, 0);
  PLUMB_EACH_OP(op, block) {
    int horizon = s->horizon;
    plumb_op_kind kind = plumb_kind_of(b, op);
    b->loc = mlirOperationGetLocation(op);
    schedule_op(s, op);
    if (kind == PLUMB_OP_WHILE) queue_checks(s, &checks, op_next);
    run_checks(s, &checks, horizon);
    if (kind == PLUMB_OP_BIND && binds_size(op)) plumb_provide_memory(s, plumb_get_symbol(op));
  }
}

static void finish_declarations(plumb_builder *b, MlirOperation op, void *user) {
  if (plumb_kind_of(b, op) != PLUMB_DISPATCH_BUFFER || !plumb_is_temporary(plumb_result(op)))
    return;
  if (!mlirValueGetFirstUse(plumb_result(op)).ptr) mlirOperationDestroy(op);
  else plumb_set_number(b, op, segment_for(user, plumb_result(op)));
}

static void schedule_function(plumb_scheduler *s, MlirOperation function) {
  plumb_outliner *o = &s->o;
  plumb_builder *b = o->b;
  plumb_insert_at_end(b, mlirModuleGetBody(o->module));
  o->program = plumb_create_statement(b, PLUMB_DISPATCH_PROGRAM, 0, NULL);
  plumb_set(o->program, "label", plumb_label_attr(function));
  if (plumb_has_guard(function)) plumb_set(o->program, "guard", plumb_guard_attr(function));
  if (plumb_has_prepares(function))
    plumb_set(o->program, "prepares", plumb_prepares_attr(function));
  o->block = plumb_body(o->program, 0);
  o->fusion = plumb_fuse(b, function, s->limits);
  o->symbols = plumb_get_symbols(function);
  s->input_symbols = (int)o->symbols.count;
  s->horizon = s->input_symbols - 1;
  s->input_count = 0;
  MlirOperation yield = mlirBlockGetTerminator(plumb_body(function, 0));
  size_t count = plumb_operand_count(yield);
  const plumb_buffer_view **results = PLUMB_NEW(b->arena, const plumb_buffer_view *, count);
  s->results = (plumb_table){.arena = b->arena};
  plumb_place_variables(s, function, results);
  for (size_t i = 0, number = 0; i < count; i++) {
    if (!plumb_variable_of_result(function, i))
      results[i] = plumb_new_buffer(o, PLUMB_BUFFER_RESULT, number++, plumb_operand(yield, i));
    if (!results[i]) continue;
    list *alike = list_at(&s->results, segment_for(s, results[i]->buffer));
    PLUMB_PUSH(b->arena, *alike, (void *)results[i]);
  }
  plumb_schedule_block(s, plumb_body(function, 0), results, NULL);
  for (size_t i = 0; i < count; i++) {
    b->loc = mlirValueGetLocation(plumb_operand(yield, i));
    if (results[i]) plumb_launch_copy(o, plumb_operand(yield, i), results[i]);
  }
  plumb_walk(b, o->program, finish_declarations, s);
}

MlirModule plumb_form_dispatches(plumb_builder *b, MlirModule tensors,
                                 plumb_query_tile_limits limits) {
  plumb_table empty = {.arena = b->arena};
  plumb_scheduler s = {{b, plumb_create_module(b), .kernels = empty, .key.arena = b->arena,
                        .locations = empty, .copies = empty, .views = empty},
                       .limits = limits,
                       .variables = plumb_variables_of(b, tensors)};
  PLUMB_EACH_OP(function, mlirModuleGetBody(tensors)) { schedule_function(&s, function); }
  return s.o.module;
}
