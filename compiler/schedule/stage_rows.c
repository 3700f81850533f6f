// stage_rows.c: joins neighbouring launches that work on the same rows into one kernel of stages.
//
// Fusion gives a kernel one iteration space and one result. So it leaves apart an add whose sum is
// both stored and normalised, a norm and the quantisation of its result, or the rotation of Q and K
// and their append to a cache. But each of these works on one token at a time:
//
//   for each row                              threads or workgroups take these
//     local = x[row] + y[row]                 each stage is one of the kernels, on one row
//     normed[row] = norm(local)
//     sum[row] = local                        only if a later launch reads it too
//
// A *row* is one position on the leading axes that all the stages have. What one stage passes to
// another lies in a *local*, which holds one row, in scratch or shared memory. So a launch never
// reads a buffer that it writes, and the order of its rows does not matter.
#include <string.h>

#include "schedule/stager.h"

// In elements. A shorter row would waste lanes or threads, and a longer one would be better shared
// among cores, which a reduction's seldom is. The locals together fit an L1 cache, and 32 KB of
// shared memory beside a reduction's own.
enum { MIN_ROW = 64, MAX_ROW = 6144, MAX_REDUCED_ROW = 16384, MAX_LOCAL_ELEMENTS = 6144 };
enum { LOCAL_ELEMENT_BYTES = 4 };

int plumb_first_space_axis(plumb_builder *b, MlirOperation op) {
  if (plumb_kind_of(b, op) != PLUMB_DISPATCH_LOAD) return 0;
  MlirOperation user = plumb_only_user(plumb_result(op));
  bool is_table = plumb_kind_of(b, user) == PLUMB_OP_GATHER &&
                  plumb_operand(user, 0).ptr == plumb_result(op).ptr;
  return is_table ? (int)plumb_operand_count(user) - 1 : 0;
}

bool plumb_read_stage(plumb_stager *s, MlirOperation launch, plumb_stage *out) {
  plumb_builder *b = s->b;
  if (plumb_kind_of(b, launch) != PLUMB_DISPATCH_LAUNCH || plumb_has_arguments(launch))
    return false;
  MlirOperation kernel = plumb_kernel_launched_by(s, launch);
  const char *root = plumb_get_root(kernel);
  if (strcmp(root, "map") != 0 && strcmp(root, "reduce") != 0 && strcmp(root, "quantize") != 0 &&
      strcmp(root, "halo") != 0)
    return false;
  *out = (plumb_stage){.launch = launch, .kernel = kernel};
  PLUMB_EACH_OP(op, plumb_body(kernel, 0)) {
    plumb_op_kind kind = plumb_kind_of(b, op);
    bool is_root = kind == PLUMB_OP_REDUCE || kind == PLUMB_OP_QUANTIZE_BLOCKS;
    if (is_root || (kind == PLUMB_DISPATCH_STORE && !out->reduced))
      out->space = *plumb_shape_of(b, plumb_operand(op, 0));
    if (is_root)
      out->reduced = kind == PLUMB_OP_REDUCE ? plumb_get_axes(op) : plumb_axis(out->space.rank - 1);
    if (!plumb_has_pointer(op)) continue;
    size_t pointer = (size_t)plumb_get_pointer(op);
    plumb_stage_access a = {.op = op,
                            .buffer = plumb_operand(launch, pointer),
                            .view = plumb_get_view(b, op),
                            .first_axis = plumb_first_space_axis(b, op),
                            .is_store = kind == PLUMB_DISPATCH_STORE};
    a.view.offset = plumb_get_offsets(launch).items[pointer];
    PLUMB_PUSH(b->arena, out->accesses, a);
  }
  return true;
}

static plumb_axes live_axes(const plumb_shape *shape) {
  plumb_axes axes = 0;
  for (int i = 0; i < shape->rank; i++)
    if (!plumb_dim_is(shape->dims[i], 1)) axes |= plumb_axis(i);
  return axes;
}

plumb_axes plumb_row_axes_of(const plumb_stage *each, int count) {
  plumb_axes live = live_axes(&each->space), axes = 0;
  for (; count && live; count--, live &= live - 1) axes |= plumb_axis(__builtin_ctz(live));
  return axes;
}

plumb_view plumb_view_along(const plumb_view *view, plumb_axes axes) {
  plumb_view part = {.offset = view->offset};
  for (int i = 0; i < view->shape.rank; i++) {
    if (!(axes & plumb_axis(i))) continue;
    part.strides[part.shape.rank] = view->strides[i];
    part.shape.dims[part.shape.rank++] = view->shape.dims[i];
  }
  return part;
}

// Whether the stage runs well on one of these rows at a time. It gives the elements in one.
static bool suits_rows(plumb_builder *b, const plumb_stage *each, const plumb_shape *rows,
                       plumb_dim *size) {
  plumb_axes outer = plumb_row_axes_of(each, rows->rank), inner = live_axes(&each->space) & ~outer;
  plumb_view whole = {.shape = each->space}, own = plumb_view_along(&whole, outer);
  if (!plumb_same_shape(&own.shape, rows) || outer & each->reduced) return false;
  // Otherwise a row would hold several reductions of short runs, which are better rows themselves.
  if (each->reduced && !(inner && each->reduced & plumb_axis(__builtin_ctz(inner)))) return false;
  // The vectors of a transposition run across rows, unless what it transposes is only broadcast.
  for (size_t i = 0; i < each->accesses.count; i++) {
    const plumb_stage_access *a = &each->accesses.items[i];
    plumb_view across = plumb_view_along(&a->view, outer << a->first_axis);
    plumb_axes stepped = plumb_axes_stepped_by(&a->view) >> a->first_axis;
    for (int axis = 0; inner && (stepped & inner) == inner && axis < rows->rank; axis++)
      if (plumb_dim_is(across.strides[axis], 1)) return false;
  }
  *size = plumb_shape_product(&b->symbols, &each->space, inner);
  return plumb_dim_range(*size).high <= (each->reduced ? MAX_REDUCED_ROW : MAX_ROW);
}

plumb_view plumb_dense_rows(plumb_builder *b, const plumb_shape *rows, plumb_dim size) {
  plumb_view view = plumb_view_dense(&b->symbols, rows);
  for (int i = 0; i < rows->rank; i++) view.strides[i] = plumb_dim_mul(view.strides[i], size);
  return view;
}

bool plumb_stays_in_row(plumb_builder *b, const plumb_stage_access *a, plumb_axes outer,
                        const plumb_shape *rows, plumb_dim size) {
  plumb_view wanted = plumb_dense_rows(b, rows, size), across = plumb_view_along(&a->view, outer);
  for (int i = 0; i < rows->rank; i++)
    if (across.strides[i] != wanted.strides[i]) return false;
  plumb_view within = plumb_view_along(&a->view, ~outer);
  plumb_dim first = within.offset, last = within.offset;
  for (int i = 0; i < within.shape.rank; i++) {
    plumb_dim span = plumb_dim_mul(within.strides[i], plumb_dim_plus(within.shape.dims[i], -1));
    if (plumb_dim_at_least(within.strides[i], 0)) last = plumb_dim_add(last, span);
    else if (plumb_dim_is_static(within.strides[i])) first = plumb_dim_add(first, span);
    else return false;
  }
  return !a->first_axis && plumb_dim_is_static(within.offset) && plumb_dim_at_least(first, 0) &&
         plumb_dim_at_most(plumb_dim_plus(last, 1), size);
}

// A buffer can be a local if the chain writes all of each row before it reads any.
static bool can_be_local(plumb_builder *b, const plumb_chain *c, plumb_local *x) {
  plumb_dim written = plumb_dim_of(b, 0), rest;
  plumb_dim rows = plumb_shape_count(&b->symbols, &c->rows);
  x->size = plumb_dim_divide(plumb_count_of(b, x->buffer), rows, &rest);
  plumb_buffer_kind kind = plumb_get_buffer_kind(x->buffer);
  if (!plumb_dim_is(rest, 0) ||
      plumb_type_size(plumb_type_of(b, x->buffer)) > LOCAL_ELEMENT_BYTES ||
      (kind != PLUMB_BUFFER_ARENA && kind != PLUMB_BUFFER_RESULT))
    return false;
  size_t uses = 0;
  for (const plumb_stage *each = c->stages; each < c->stages + c->count; each++) {
    plumb_axes outer = plumb_row_axes_of(each, c->rows.rank);
    for (size_t i = 0; i < each->accesses.count; i++) {
      const plumb_stage_access *a = &each->accesses.items[i];
      if (a->buffer.ptr != x->buffer.ptr) continue;
      uses++;
      if (!plumb_stays_in_row(b, a, outer, &c->rows, x->size) ||
          a->is_store == (written == x->size))
        return false;
      if (a->is_store)
        written = plumb_dim_add(written, plumb_shape_product(&b->symbols, &a->view.shape, ~outer));
    }
  }
  // A result's declaration is one of its uses.
  PLUMB_EACH_USE(use, x->buffer) {
    x->escapes = uses-- == 0;
    if (x->escapes) break;
  }
  return written == x->size;
}

const plumb_local *plumb_find_local(const plumb_chain *c, MlirValue buffer) {
  for (size_t i = 0; i < c->locals.count; i++)
    if (c->locals.items[i].buffer.ptr == buffer.ptr) return &c->locals.items[i];
  return NULL;
}

static size_t count_accesses(const plumb_stage *stages, size_t count, MlirValue buffer) {
  size_t found = 0;
  for (const plumb_stage *each = stages; each < stages + count; each++)
    for (size_t i = 0; i < each->accesses.count; i++)
      found += each->accesses.items[i].buffer.ptr == buffer.ptr;
  return found;
}

// Makes a local of each buffer that is written and also accessed again. False if one cannot be.
static bool find_locals(plumb_builder *b, plumb_chain *c) {
  int64_t elements = 0;
  size_t pointers = 0;
  for (const plumb_stage *each = c->stages; each < c->stages + c->count; each++) {
    plumb_local x = {.buffer = plumb_operand(each->launch, plumb_operand_count(each->launch) - 1)};
    size_t accesses = count_accesses(c->stages, c->count, x.buffer);
    pointers += each->accesses.count;
    if (accesses == 1 || plumb_find_local(c, x.buffer)) continue;
    if (!can_be_local(b, c, &x) || plumb_dim_range(x.size).high > MAX_LOCAL_ELEMENTS) return false;
    elements += plumb_dim_range(x.size).high + PLUMB_LOCAL_ALIGNMENT - 1;
    elements -= elements % PLUMB_LOCAL_ALIGNMENT;
    pointers += x.escapes - accesses;
    PLUMB_PUSH(b->arena, c->locals, x);
  }
  return elements <= MAX_LOCAL_ELEMENTS && pointers <= PLUMB_MAX_STAGED_POINTERS;
}

// Looks for the finest rows that suit all the stages, since those give the most tasks.
static bool choose_rows(plumb_builder *b, plumb_chain *c) {
  const plumb_stage *first = c->stages;
  for (int rank = __builtin_popcount(live_axes(&first->space)); rank >= 0; rank--) {
    c->rows = plumb_view_along(&(plumb_view){.shape = first->space}, plumb_row_axes_of(first, rank))
                  .shape;
    c->locals.count = 0;
    bool suits = true, is_long = false;
    for (size_t i = 0; suits && i < c->count; i++) {
      plumb_dim size;
      suits = suits_rows(b, &c->stages[i], &c->rows, &size);
      is_long |= suits && plumb_dim_estimate(size) >= MIN_ROW;
    }
    if (suits && is_long && find_locals(b, c)) return true;
  }
  return false;
}

// Launches that have only weights in common gain nothing from one another's cache lines.
static bool shares_a_buffer(const plumb_stage *earlier, size_t count, const plumb_stage *next) {
  for (size_t i = 0; i < next->accesses.count; i++) {
    MlirValue buffer = next->accesses.items[i].buffer;
    if (plumb_get_buffer_kind(buffer) != PLUMB_BUFFER_WEIGHT &&
        count_accesses(earlier, count, buffer))
      return true;
  }
  return false;
}

// Joins the longest chain that begins at `op`, if there is one. Returns the next operation.
static MlirOperation join_from(plumb_stager *s, MlirOperation op) {
  plumb_stage stages[PLUMB_MAX_STAGES];
  plumb_chain c = {.stages = stages};
  for (MlirOperation next = op;
       c.count < PLUMB_MAX_STAGES && plumb_read_stage(s, next, &stages[c.count]);
       next = mlirOperationGetNextInBlock(next)) {
    if (strcmp(plumb_get_root(stages[c.count].kernel), "halo") == 0) break;
    if (c.count && !shares_a_buffer(stages, c.count, &stages[c.count])) break;
    c.count++;
  }
  while (c.count > 1 && !choose_rows(s->b, &c)) c.count--;
  if (c.count < 2) return mlirOperationGetNextInBlock(op);
  MlirOperation after = mlirOperationGetNextInBlock(stages[c.count - 1].launch);
  plumb_join_chain(s, &c);
  return after;
}

void plumb_stage_rows(plumb_builder *b, MlirOperation dispatches) {
  plumb_stage_launches(b, dispatches, join_from);
}
