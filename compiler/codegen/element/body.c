#include "codegen/element/body.h"

#include "ir/dispatch/stages.h"
#include "ir/tensor/constants.h"

enum { GATHER_COST = 8 };

typedef struct reader {
  plumb_fused *body;
  plumb_table steps;  // By value.
} reader;

int plumb_pointer_of(MlirOperation access) {
  if (plumb_has_local(access)) return PLUMB_FIRST_LOCAL - (int)plumb_get_local(access);
  return plumb_has_pointer(access) ? (int)plumb_get_pointer(access) : PLUMB_NO_POINTER;
}

static const plumb_view *rows_of(plumb_builder *b, MlirOperation access) {
  if (!plumb_has_row_strides(access)) return NULL;
  plumb_view *rows = PLUMB_NEW(b->arena, plumb_view, 1);
  rows->shape = plumb_rows_of(mlirOperationGetParentOperation(access));
  for (int i = 0; i < rows->shape.rank; i++)
    rows->strides[i] = plumb_get_row_strides(access).items[i];
  return rows;
}

// The first `skipped` axes of the operation's view are not the iteration space's.
static int add_access(plumb_fused *body, MlirOperation op, int skipped) {
  plumb_builder *b = body->b;
  plumb_view view = plumb_get_view(b, op);
  MlirValue x = mlirOperationGetNumResults(op) ? plumb_result(op) : plumb_operand(op, 0);
  plumb_access access = {.pointer = plumb_pointer_of(op),
                         .type = plumb_type_of(b, x),
                         .view = {.shape = body->space, .offset = view.offset},
                         .rows = rows_of(b, op)};
  for (int i = 0; i < body->space.rank; i++)
    access.view.strides[i] =
        i + skipped < view.shape.rank ? view.strides[i + skipped] : plumb_dim_of(b, 0);
  PLUMB_PUSH(b->arena, body->accesses, access);
  return (int)body->accesses.count - 1;
}

static const plumb_step *operand_of(const plumb_fused *body, const plumb_step *step, int index) {
  return &body->steps.items[step->operands[index]];
}

// Whether the step's second operand is the reduction of its first by `fn`.
static bool uses_own_reduction(const plumb_fused *body, const plumb_step *step, plumb_fn fn) {
  const plumb_step *row = operand_of(body, step, 1);
  return row->kind == PLUMB_OP_REDUCE && row->fn == fn && row->operands[0] == step->operands[0];
}

// Recognises the exponential and the division of a softmax. exp(x - max(x)) is at most 1, and the
// sum of its row is at least 1, so neither needs to handle overflow.
static bool is_in_softmax(const plumb_fused *body, const plumb_step *step) {
  if (step->kind != PLUMB_OP_MAP) return false;
  const plumb_step *x = operand_of(body, step, 0);
  if (step->fn == PLUMB_DIV)
    return x->fn == PLUMB_EXP && x->in_softmax && uses_own_reduction(body, step, PLUMB_ADD);
  return step->fn == PLUMB_EXP && x->kind == PLUMB_OP_MAP && x->fn == PLUMB_SUB &&
         uses_own_reduction(body, x, PLUMB_MAX);
}

// Returns the number of the step that computes x. Views inside a kernel only broadcast, so they are
// skipped.
static int read_step(reader *r, MlirValue x) {
  plumb_fused *body = r->body;
  plumb_builder *b = body->b;
  x = plumb_strip_views(b, x);
  int **known = (int **)plumb_table_at_pointer(&r->steps, x.ptr);
  if (*known) return **known;
  MlirOperation op = plumb_producer(x);
  plumb_step step = {plumb_kind_of(b, op), op, plumb_type_of(b, x), plumb_get_fn(b, op), {0}, -1};
  bool reads_own_operands = step.kind == PLUMB_OP_CONTRACT || step.kind == PLUMB_OP_ATTENTION ||
                            step.kind == PLUMB_OP_FFT;
  size_t count = reads_own_operands ? 0 : plumb_operand_count(op);
  if (step.kind == PLUMB_OP_TRANSFORM) count = 1;  // Its emitter reads the fallback's operands.
  step.operands = PLUMB_NEW(b->arena, int, count);
  for (size_t i = step.kind == PLUMB_OP_GATHER || step.kind == PLUMB_OP_SCATTER; i < count; i++) {
    int operand = step.operands[step.operand_count++] = read_step(r, plumb_operand(op, i));
    step.varies |= body->steps.items[operand].varies;
  }
  if (step.kind == PLUMB_OP_CONSTANT) (void)plumb_known_splat(b, x, &step.number);
  if (step.kind == PLUMB_DISPATCH_LOAD || step.kind == PLUMB_DISPATCH_INDEX)
    step.access = add_access(body, op, 0);
  if (step.kind == PLUMB_OP_GATHER) {
    MlirValue source = plumb_operand(op, 0);
    step.access = add_access(body, plumb_producer(source), step.operand_count);
    // A table may be empty if nothing is taken from it, so it is not read ahead of an empty loop.
    for (int k = 0; k < step.operand_count; k++)
      if (!plumb_dim_at_least(plumb_size_of(b, source, k), 1)) step.varies |= body->reduced;
  }
  if (step.access >= 0)
    step.varies |= plumb_axes_stepped_by(&body->accesses.items[step.access].view);
  if (step.kind != PLUMB_OP_CONSTANT && step.kind != PLUMB_OP_MAP && step.access < 0) {
    step.varies = plumb_axis_range(0, body->space.rank) & ~body->reduced;
    body->root = (int)body->steps.count;
  }
  step.in_softmax = is_in_softmax(body, &step);
  PLUMB_PUSH(b->arena, body->steps, step);
  *known = PLUMB_NEW(b->arena, int, 1);
  return **known = (int)body->steps.count - 1;
}

plumb_fused plumb_read_body(plumb_builder *b, MlirOperation store) {
  plumb_fused body = {b, .root = -1, .store_op = store};
  MlirOperation decisive = store;  // The operation of this stage whose operand spans the space.
  PLUMB_EACH_OP(op, mlirOperationGetBlock(store)) {
    plumb_op_kind kind = plumb_kind_of(b, op);
    if (op.ptr == store.ptr) break;
    if (kind == PLUMB_DISPATCH_STORE || kind == PLUMB_OP_REDUCE || kind == PLUMB_OP_SCATTER)
      decisive = kind == PLUMB_DISPATCH_STORE ? store : op;
  }
  plumb_op_kind kind = plumb_kind_of(b, decisive);
  if (kind == PLUMB_OP_REDUCE) body.reduced = plumb_get_axes(decisive);
  body.space = *plumb_shape_of(b, plumb_operand(decisive, kind == PLUMB_OP_SCATTER ? 1 : 0));
  reader r = {&body, {.arena = b->arena}};
  body.result = read_step(&r, plumb_operand(body.store_op, 0));
  body.store = add_access(&body, body.store_op, 0);
  return body;
}

plumb_fused plumb_read_values(plumb_builder *b, int count, const MlirValue *values, int *steps) {
  plumb_fused body = {b, *plumb_shape_of(b, values[0]), .root = -1, .result = -1, .store = -1};
  reader r = {&body, {.arena = b->arena}};
  for (int i = 0; i < count; i++) steps[i] = read_step(&r, values[i]);
  return body;
}

plumb_fused plumb_read_last_body(plumb_builder *b, MlirOperation kernel) {
  MlirOperation last = {0};
  PLUMB_EACH_OP(op, plumb_body(kernel, 0)) { last = op; }
  return plumb_read_body(b, last);
}

plumb_dim plumb_count_along(const plumb_fused *body, plumb_axes axes) {
  return plumb_shape_product(&body->b->symbols, &body->space, axes);
}

const plumb_step *plumb_root_of(const plumb_fused *body) { return &body->steps.items[body->root]; }

bool plumb_stores_whole_rows(const plumb_fused *body) {
  return plumb_axes_stepped_by(&body->accesses.items[body->store].view) & body->reduced;
}

int plumb_last_padded_axis(const plumb_fused *halo) {
  plumb_dims inside = plumb_get_inside(halo->store_op);
  int last = halo->space.rank - 1;
  while (inside.items[last] == halo->space.dims[last]) last--;
  return last;
}

plumb_axes plumb_live_axes(const plumb_fused *body) {
  plumb_axes axes = 0;
  for (int i = 0; i < body->space.rank; i++)
    if (!plumb_dim_is(body->space.dims[i], 1)) axes |= plumb_axis(i);
  return axes;
}

static void merge_if_possible(plumb_fused *body, int outer, int inner) {
  for (size_t i = 0; i < body->accesses.count; i++)
    if (!plumb_view_merges(&body->accesses.items[i].view, outer, inner)) return;
  body->space.dims[inner] = plumb_dim_mul(body->space.dims[outer], body->space.dims[inner]);
  body->space.dims[outer] = plumb_dim_of(body->b, 1);
  for (size_t i = 0; i < body->accesses.count; i++) {
    body->accesses.items[i].view.shape = body->space;
    body->accesses.items[i].view.strides[outer] = plumb_dim_of(body->b, 0);
  }
}

void plumb_coalesce_axes(plumb_fused *body) {
  int previous[2] = {-1, -1};
  for (int i = 0; i < body->space.rank; i++) {
    if (plumb_dim_is(body->space.dims[i], 1)) continue;
    int *outer = &previous[body->reduced >> i & 1];
    if (*outer >= 0) merge_if_possible(body, *outer, i);
    *outer = i;
  }
}

int plumb_step_cost(const plumb_fused *body, int step) {
  bool *needed = PLUMB_NEW(body->b->arena, bool, body->steps.count);
  needed[step] = true;
  int cost = 0;
  for (int i = step; i >= 0; i--) {
    const plumb_step *each = &body->steps.items[i];
    if (!needed[i] || (each->kind != PLUMB_OP_MAP && each->access < 0)) continue;
    cost += each->kind == PLUMB_OP_MAP      ? plumb_fns[each->fn].cost
            : each->kind == PLUMB_OP_GATHER ? GATHER_COST
                                            : 1;
    for (int k = 0; k < each->operand_count; k++) needed[each->operands[k]] = true;
  }
  return cost;
}
