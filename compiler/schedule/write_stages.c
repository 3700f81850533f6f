// write_stages.c: replaces a chain of launches by one launch of a `staged_rows` kernel.
#include "schedule/stager.h"

typedef struct writer {
  plumb_builder *b;
  const plumb_chain *chain;
  plumb_stage_bindings bindings;
} writer;

static void set_row_strides(plumb_builder *b, MlirOperation op, plumb_view across) {
  if (plumb_axes_stepped_by(&across))
    plumb_set_row_strides(b, op, (size_t)across.shape.rank, across.strides);
}

// Moves the strides between rows out of the view of a load, a store or an index, and binds it.
static void confine_access(writer *w, const plumb_stage *each, MlirOperation old, MlirOperation op,
                           plumb_axes outer) {
  plumb_builder *b = w->b;
  plumb_view view = plumb_get_view(b, old), across = plumb_view_along(&view, outer);
  for (int i = 0; i < view.shape.rank; i++)
    if (outer & plumb_axis(i)) view.strides[i] = plumb_dim_of(b, 0);
  plumb_set_strides(b, op, (size_t)view.shape.rank, view.strides);
  const plumb_local *x = NULL;
  if (plumb_has_pointer(old)) {
    size_t pointer = (size_t)plumb_get_pointer(old);
    plumb_stage_binding bound = {.op = op,
                                 .buffer = plumb_operand(each->launch, pointer),
                                 .offset = plumb_get_offsets(each->launch).items[pointer]};
    x = plumb_find_local(w->chain, bound.buffer);
    bool is_store = plumb_kind_of(b, op) == PLUMB_DISPATCH_STORE;
    plumb_stage_binding_list *list = is_store ? &w->bindings.writes : &w->bindings.reads;
    if (!x) PLUMB_PUSH(b->arena, *list, bound);
    else if (!plumb_dim_is(bound.offset, 0)) plumb_set_offset(b, op, bound.offset);
  }
  if (!x) {
    set_row_strides(b, op, across);
    return;
  }
  (void)mlirOperationRemoveAttributeByName(op, plumb_ref("pointer"));
  plumb_set_local(b, op, x - w->chain->locals.items);
}

// Appends the stage's operations, with size 1 along the axes of the rows.
static void write_stage(writer *w, const plumb_stage *each) {
  plumb_builder *b = w->b;
  plumb_table values = {.arena = b->arena};
  PLUMB_EACH_OP(old, plumb_body(each->kernel, 0)) {
    MlirOperation op = plumb_clone_into_stage(b, old, &values);
    plumb_axes outer = plumb_row_axes_of(each, w->chain->rows.rank)
                       << plumb_first_space_axis(b, old);
    if (mlirOperationGetNumResults(op)) {
      plumb_shape shape = *plumb_shape_of(b, plumb_result(old));
      for (int i = 0; i < shape.rank; i++)
        if (outer & plumb_axis(i)) shape.dims[i] = plumb_dim_of(b, 1);
      mlirValueSetType(plumb_result(op),
                       plumb_tensor_type(b, plumb_type_of(b, plumb_result(old)), &shape));
    }
    if (plumb_has_inside(old)) {
      plumb_dims box = plumb_get_inside(old);
      plumb_dim inside[PLUMB_RANK_LIMIT];
      for (size_t i = 0; i < box.count; i++)
        inside[i] = outer & plumb_axis((int)i) ? plumb_dim_of(b, 1) : box.items[i];
      plumb_set_inside(b, op, box.count, inside);
    }
    if (plumb_has_pointer(old) || plumb_kind_of(b, old) == PLUMB_DISPATCH_INDEX)
      confine_access(w, each, old, op, outer);
  }
}

// Appends a stage that copies a local to its buffer.
static void write_back(writer *w, const plumb_local *x) {
  plumb_builder *b = w->b;
  plumb_dim one = plumb_dim_of(b, 1);
  plumb_shape shape = {.rank = 1, .dims = {x->size}};
  MlirOperation load =
      plumb_create_value(b, PLUMB_DISPATCH_LOAD, 0, NULL, plumb_type_of(b, x->buffer), &shape);
  plumb_set_local(b, load, x - w->chain->locals.items);
  plumb_set_strides(b, load, 1, &one);
  MlirValue row = plumb_result(load);
  MlirOperation store = plumb_create_statement(b, PLUMB_DISPATCH_STORE, 1, &row);
  plumb_set_strides(b, store, 1, &one);
  set_row_strides(b, store, plumb_dense_rows(b, &w->chain->rows, x->size));
  plumb_stage_binding bound = {.op = store, .buffer = x->buffer, .offset = plumb_dim_of(b, 0)};
  PLUMB_PUSH(b->arena, w->bindings.writes, bound);
}

static MlirOperation begin_kernel(plumb_stager *s, const plumb_chain *c) {
  plumb_builder *b = s->b;
  MlirOperation kernel = plumb_begin_staged_kernel(s, "staged_rows");
  if (c->rows.rank) plumb_set_rows(b, kernel, (size_t)c->rows.rank, c->rows.dims);
  plumb_dim sizes[PLUMB_MAX_STAGES];
  for (size_t i = 0; i < c->locals.count; i++)
    sizes[i] = plumb_dim_of(b, plumb_dim_range(c->locals.items[i].size).high);
  if (c->locals.count) plumb_set_locals(b, kernel, c->locals.count, sizes);
  return kernel;
}

void plumb_join_chain(plumb_stager *s, const plumb_chain *c) {
  plumb_builder *b = s->b;
  b->loc = mlirOperationGetLocation(c->stages[0].launch);
  for (size_t i = 1; i < c->count; i++)
    b->loc = plumb_join_locations(b->loc, mlirOperationGetLocation(c->stages[i].launch));
  MlirOperation kernel = begin_kernel(s, c);
  writer w = {.b = b, .chain = c};
  for (size_t i = 0; i < c->count; i++) write_stage(&w, &c->stages[i]);
  for (size_t i = 0; i < c->locals.count; i++)
    if (c->locals.items[i].escapes) write_back(&w, &c->locals.items[i]);

  b->before = c->stages[0].launch;
  b->block = mlirOperationGetBlock(b->before);
  plumb_launch_staged_kernel(s, kernel, &w.bindings);

  for (size_t i = 0; i < c->count; i++) mlirOperationDestroy(c->stages[i].launch);
  for (size_t i = 0; i < c->locals.count; i++)
    if (!c->locals.items[i].escapes)
      mlirOperationDestroy(plumb_producer(c->locals.items[i].buffer));
}
