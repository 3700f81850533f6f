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

#include "ir/dispatch/stages.h"
#include "schedule/dispatches.h"

// The first bounds a kernel's code. The second is what Vulkan devices commonly bind.
enum { MAX_STAGES = 8, MAX_POINTERS = 16 };
// In elements. A shorter row would waste lanes or threads, and a longer one would be better shared
// among cores, which a reduction's seldom is. The locals together fit an L1 cache, and 32 KB of
// shared memory beside a reduction's own.
enum { MIN_ROW = 64, MAX_ROW = 6144, MAX_REDUCED_ROW = 16384, MAX_LOCAL_ELEMENTS = 6144 };
enum { LOCAL_ELEMENT_BYTES = 4 };

// A load or a store of one launch.
typedef struct access {
  MlirOperation op;
  MlirValue buffer;
  plumb_view view;  // Its offset is the launch's.
  int first_axis;   // Of the iteration space. The axes that a gather indexes come before it.
  bool is_store;
} access;

typedef struct stage {
  MlirOperation launch, kernel;
  plumb_shape space;
  plumb_axes reduced;  // A quantisation's blocks count as reduced.
  PLUMB_LIST(access) accesses;
} stage;

typedef struct local {
  MlirValue buffer;
  plumb_dim size;
  bool escapes;  // The buffer is a result, or some other launch uses it.
} local;

// Neighbouring launches, and one way to divide them into rows.
typedef struct chain {
  const stage *stages;
  size_t count;
  plumb_shape rows;
  PLUMB_LIST(local) locals;
} chain;

typedef struct stager {
  plumb_builder *b;
  MlirOperation first_program;  // Kernels are put before it.
  plumb_table kernels;          // By label.
  plumb_table labels;           // Of the staged kernels, by their contents.
  size_t kernel_count;
} stager;

static int first_axis_of(plumb_builder *b, MlirOperation op) {
  if (plumb_kind_of(b, op) != PLUMB_DISPATCH_LOAD) return 0;
  MlirOperation user = plumb_only_user(plumb_result(op));
  bool is_table = plumb_kind_of(b, user) == PLUMB_OP_GATHER &&
                  plumb_operand(user, 0).ptr == plumb_result(op).ptr;
  return is_table ? (int)plumb_operand_count(user) - 1 : 0;
}

// False if the operation is no launch of a kernel that can be a stage.
static bool read_stage(stager *s, MlirOperation launch, stage *out) {
  plumb_builder *b = s->b;
  if (plumb_kind_of(b, launch) != PLUMB_DISPATCH_LAUNCH || plumb_has_arguments(launch))
    return false;
  MlirOperation kernel = {*plumb_table_at_string(&s->kernels, plumb_get_kernel(launch))};
  const char *root = plumb_get_root(kernel);
  if (strcmp(root, "map") != 0 && strcmp(root, "reduce") != 0 && strcmp(root, "quantize") != 0)
    return false;
  *out = (stage){.launch = launch, .kernel = kernel};
  PLUMB_EACH_OP(op, plumb_body(kernel, 0)) {
    plumb_op_kind kind = plumb_kind_of(b, op);
    bool is_root = kind == PLUMB_OP_REDUCE || kind == PLUMB_OP_QUANTIZE_BLOCKS;
    if (is_root || (kind == PLUMB_DISPATCH_STORE && !out->reduced))
      out->space = *plumb_shape_of(b, plumb_operand(op, 0));
    if (is_root)
      out->reduced = kind == PLUMB_OP_REDUCE ? plumb_get_axes(op) : plumb_axis(out->space.rank - 1);
    if (!plumb_has_pointer(op)) continue;
    size_t pointer = (size_t)plumb_get_pointer(op);
    access a = {.op = op,
                .buffer = plumb_operand(launch, pointer),
                .view = plumb_get_view(b, op),
                .first_axis = first_axis_of(b, op),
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

// The first `count` axes of the stage whose size is not 1.
static plumb_axes row_axes_of(const stage *each, int count) {
  plumb_axes live = live_axes(&each->space), axes = 0;
  for (; count && live; count--, live &= live - 1) axes |= plumb_axis(__builtin_ctz(live));
  return axes;
}

// The sizes and the strides of those axes.
static plumb_view along(const plumb_view *view, plumb_axes axes) {
  plumb_view part = {.offset = view->offset};
  for (int i = 0; i < view->shape.rank; i++) {
    if (!(axes & plumb_axis(i))) continue;
    part.strides[part.shape.rank] = view->strides[i];
    part.shape.dims[part.shape.rank++] = view->shape.dims[i];
  }
  return part;
}

// Whether the stage runs well on one of these rows at a time. It gives the elements in one.
static bool suits_rows(plumb_builder *b, const stage *each, const plumb_shape *rows,
                       plumb_dim *size) {
  plumb_axes outer = row_axes_of(each, rows->rank), inner = live_axes(&each->space) & ~outer;
  plumb_view whole = {.shape = each->space}, own = along(&whole, outer);
  if (!plumb_same_shape(&own.shape, rows) || outer & each->reduced) return false;
  // Otherwise a row would hold several reductions of short runs, which are better rows themselves.
  if (each->reduced && !(inner && each->reduced & plumb_axis(__builtin_ctz(inner)))) return false;
  // The vectors of a transposition run across rows, unless what it transposes is only broadcast.
  for (size_t i = 0; i < each->accesses.count; i++) {
    const access *a = &each->accesses.items[i];
    plumb_view across = along(&a->view, outer << a->first_axis);
    plumb_axes stepped = plumb_axes_stepped_by(&a->view) >> a->first_axis;
    for (int axis = 0; inner && (stepped & inner) == inner && axis < rows->rank; axis++)
      if (plumb_dim_is(across.strides[axis], 1)) return false;
  }
  *size = plumb_shape_product(&b->symbols, &each->space, inner);
  return plumb_dim_range(*size).high <= (each->reduced ? MAX_REDUCED_ROW : MAX_ROW);
}

// The view of a buffer whose rows are dense and `size` elements long.
static plumb_view dense_rows(plumb_builder *b, const plumb_shape *rows, plumb_dim size) {
  plumb_view view = plumb_view_dense(&b->symbols, rows);
  for (int i = 0; i < rows->rank; i++) view.strides[i] = plumb_dim_mul(view.strides[i], size);
  return view;
}

// Whether each row of the access stays within the same row of such a buffer.
static bool stays_in_row(plumb_builder *b, const access *a, plumb_axes outer,
                         const plumb_shape *rows, plumb_dim size) {
  plumb_view wanted = dense_rows(b, rows, size), across = along(&a->view, outer);
  for (int i = 0; i < rows->rank; i++)
    if (across.strides[i] != wanted.strides[i]) return false;
  plumb_view within = along(&a->view, ~outer);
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
static bool can_be_local(plumb_builder *b, const chain *c, local *x) {
  plumb_dim written = plumb_dim_of(b, 0), rest;
  plumb_dim rows = plumb_shape_count(&b->symbols, &c->rows);
  x->size = plumb_dim_divide(plumb_count_of(b, x->buffer), rows, &rest);
  plumb_buffer_kind kind = plumb_get_buffer_kind(x->buffer);
  if (!plumb_dim_is(rest, 0) ||
      plumb_type_size(plumb_type_of(b, x->buffer)) > LOCAL_ELEMENT_BYTES ||
      (kind != PLUMB_BUFFER_ARENA && kind != PLUMB_BUFFER_RESULT))
    return false;
  size_t uses = 0;
  for (const stage *each = c->stages; each < c->stages + c->count; each++) {
    plumb_axes outer = row_axes_of(each, c->rows.rank);
    for (size_t i = 0; i < each->accesses.count; i++) {
      const access *a = &each->accesses.items[i];
      if (a->buffer.ptr != x->buffer.ptr) continue;
      uses++;
      if (!stays_in_row(b, a, outer, &c->rows, x->size) || a->is_store == (written == x->size))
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

static const local *find_local(const chain *c, MlirValue buffer) {
  for (size_t i = 0; i < c->locals.count; i++)
    if (c->locals.items[i].buffer.ptr == buffer.ptr) return &c->locals.items[i];
  return NULL;
}

static size_t count_accesses(const stage *stages, size_t count, MlirValue buffer) {
  size_t found = 0;
  for (const stage *each = stages; each < stages + count; each++)
    for (size_t i = 0; i < each->accesses.count; i++)
      found += each->accesses.items[i].buffer.ptr == buffer.ptr;
  return found;
}

// Makes a local of each buffer that is written and also accessed again. False if one cannot be.
static bool find_locals(plumb_builder *b, chain *c) {
  int64_t elements = 0;
  size_t pointers = 0;
  for (const stage *each = c->stages; each < c->stages + c->count; each++) {
    local x = {.buffer = plumb_operand(each->launch, plumb_operand_count(each->launch) - 1)};
    size_t accesses = count_accesses(c->stages, c->count, x.buffer);
    pointers += each->accesses.count;
    if (accesses == 1 || find_local(c, x.buffer)) continue;
    if (!can_be_local(b, c, &x) || plumb_dim_range(x.size).high > MAX_LOCAL_ELEMENTS) return false;
    elements += plumb_dim_range(x.size).high + PLUMB_LOCAL_ALIGNMENT - 1;
    elements -= elements % PLUMB_LOCAL_ALIGNMENT;
    pointers += x.escapes - accesses;
    PLUMB_PUSH(b->arena, c->locals, x);
  }
  return elements <= MAX_LOCAL_ELEMENTS && pointers <= MAX_POINTERS;
}

// Looks for the finest rows that suit all the stages, since those give the most tasks.
static bool choose_rows(plumb_builder *b, chain *c) {
  const stage *first = c->stages;
  for (int rank = __builtin_popcount(live_axes(&first->space)); rank >= 0; rank--) {
    c->rows = along(&(plumb_view){.shape = first->space}, row_axes_of(first, rank)).shape;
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
static bool shares_a_buffer(const stage *earlier, size_t count, const stage *next) {
  for (size_t i = 0; i < next->accesses.count; i++) {
    MlirValue buffer = next->accesses.items[i].buffer;
    if (plumb_get_buffer_kind(buffer) != PLUMB_BUFFER_WEIGHT &&
        count_accesses(earlier, count, buffer))
      return true;
  }
  return false;
}

// A load or a store of the new kernel that needs one of the launch's pointers.
typedef struct binding {
  MlirOperation op;
  MlirValue buffer;
  plumb_dim offset;
} binding;
typedef PLUMB_LIST(binding) binding_list;

typedef struct writer {
  plumb_builder *b;
  const chain *chain;
  binding_list reads, writes;
} writer;

static void set_row_strides(plumb_builder *b, MlirOperation op, plumb_view across) {
  if (plumb_axes_stepped_by(&across))
    plumb_set_row_strides(b, op, (size_t)across.shape.rank, across.strides);
}

// Moves the strides between rows out of the view of a load, a store or an index, and binds it.
static void confine_access(writer *w, const stage *each, MlirOperation old, MlirOperation op,
                           plumb_axes outer) {
  plumb_builder *b = w->b;
  plumb_view view = plumb_get_view(b, old), across = along(&view, outer);
  for (int i = 0; i < view.shape.rank; i++)
    if (outer & plumb_axis(i)) view.strides[i] = plumb_dim_of(b, 0);
  plumb_set_strides(b, op, (size_t)view.shape.rank, view.strides);
  const local *x = NULL;
  if (plumb_has_pointer(old)) {
    size_t pointer = (size_t)plumb_get_pointer(old);
    binding bound = {.op = op,
                     .buffer = plumb_operand(each->launch, pointer),
                     .offset = plumb_get_offsets(each->launch).items[pointer]};
    x = find_local(w->chain, bound.buffer);
    binding_list *list = plumb_kind_of(b, op) == PLUMB_DISPATCH_STORE ? &w->writes : &w->reads;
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
static void write_stage(writer *w, const stage *each) {
  plumb_builder *b = w->b;
  plumb_table values = {.arena = b->arena};
  PLUMB_EACH_OP(old, plumb_body(each->kernel, 0)) {
    MlirOperation op = mlirOperationClone(old);
    mlirBlockAppendOwnedOperation(b->block, op);
    for (size_t i = 0; i < plumb_operand_count(old); i++)
      mlirOperationSetOperand(
          op, (intptr_t)i,
          (MlirValue){*plumb_table_at_pointer(&values, plumb_operand(old, i).ptr)});
    plumb_axes outer = row_axes_of(each, w->chain->rows.rank) << first_axis_of(b, old);
    if (mlirOperationGetNumResults(op)) {
      plumb_shape shape = *plumb_shape_of(b, plumb_result(old));
      for (int i = 0; i < shape.rank; i++)
        if (outer & plumb_axis(i)) shape.dims[i] = plumb_dim_of(b, 1);
      mlirValueSetType(plumb_result(op),
                       plumb_tensor_type(b, plumb_type_of(b, plumb_result(old)), &shape));
      *plumb_table_at_pointer(&values, plumb_result(old).ptr) = (void *)plumb_result(op).ptr;
    }
    if (plumb_has_pointer(old) || plumb_kind_of(b, old) == PLUMB_DISPATCH_INDEX)
      confine_access(w, each, old, op, outer);
  }
}

// Appends a stage that copies a local to its buffer.
static void write_back(writer *w, const local *x) {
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
  set_row_strides(b, store, dense_rows(b, &w->chain->rows, x->size));
  binding bound = {.op = store, .buffer = x->buffer, .offset = plumb_dim_of(b, 0)};
  PLUMB_PUSH(b->arena, w->writes, bound);
}

// Gives the label of the kernel, or of an equal one that replaces it.
static const char *label_for(stager *s, MlirOperation kernel) {
  plumb_text key = {.arena = s->b->arena};
  plumb_append_identity(&key, kernel);
  plumb_append_body_identity(&key, kernel);
  void **label = plumb_table_at(&s->labels, key.data, key.length);
  if (*label) {
    mlirOperationDestroy(kernel);
  } else {
    *label = plumb_format(s->b->arena, "%s_%zu", plumb_get_root(kernel), s->kernel_count++);
    plumb_set_label(kernel, *label);
  }
  return *label;
}

static MlirOperation begin_kernel(stager *s, const chain *c) {
  plumb_builder *b = s->b;
  b->block = mlirOperationGetBlock(s->first_program);
  b->before = s->first_program;
  MlirOperation kernel = plumb_create_statement(b, PLUMB_DISPATCH_KERNEL, 0, NULL);
  plumb_set_root(kernel, "staged_rows");
  if (c->rows.rank) plumb_set_rows(b, kernel, (size_t)c->rows.rank, c->rows.dims);
  plumb_dim sizes[MAX_STAGES];
  for (size_t i = 0; i < c->locals.count; i++)
    sizes[i] = plumb_dim_of(b, plumb_dim_range(c->locals.items[i].size).high);
  if (c->locals.count) plumb_set_locals(b, kernel, c->locals.count, sizes);
  plumb_insert_at_end(b, plumb_body(kernel, 0));
  return kernel;
}

// Replaces the chain's launches by one.
static void join(stager *s, const chain *c) {
  plumb_builder *b = s->b;
  b->loc = mlirOperationGetLocation(c->stages[0].launch);
  for (size_t i = 1; i < c->count; i++)
    b->loc = plumb_join_locations(b->loc, mlirOperationGetLocation(c->stages[i].launch));
  MlirOperation kernel = begin_kernel(s, c);
  writer w = {.b = b, .chain = c};
  for (size_t i = 0; i < c->count; i++) write_stage(&w, &c->stages[i]);
  for (size_t i = 0; i < c->locals.count; i++)
    if (c->locals.items[i].escapes) write_back(&w, &c->locals.items[i]);

  MlirValue buffers[MAX_POINTERS];
  plumb_dim offsets[MAX_POINTERS];
  size_t count = w.reads.count + w.writes.count;
  for (size_t i = 0; i < count; i++) {
    const binding *bound =
        i < w.reads.count ? &w.reads.items[i] : &w.writes.items[i - w.reads.count];
    plumb_set_pointer(b, bound->op, (int64_t)i);
    buffers[i] = bound->buffer;
    offsets[i] = bound->offset;
  }
  b->before = c->stages[0].launch;
  b->block = mlirOperationGetBlock(b->before);
  MlirOperation launch = plumb_create_statement(b, PLUMB_DISPATCH_LAUNCH, count, buffers);
  plumb_set_kernel(launch, label_for(s, kernel));
  plumb_set_offsets(b, launch, count, offsets);
  if (w.writes.count > 1) plumb_set_writes(b, launch, (int64_t)w.writes.count);

  for (size_t i = 0; i < c->count; i++) mlirOperationDestroy(c->stages[i].launch);
  for (size_t i = 0; i < c->locals.count; i++)
    if (!c->locals.items[i].escapes)
      mlirOperationDestroy(plumb_producer(c->locals.items[i].buffer));
}

// Joins the longest chain that begins at `op`, if there is one. Returns the next operation.
static MlirOperation join_from(stager *s, MlirOperation op) {
  stage stages[MAX_STAGES];
  chain c = {.stages = stages};
  for (MlirOperation next = op; c.count < MAX_STAGES && read_stage(s, next, &stages[c.count]);
       next = mlirOperationGetNextInBlock(next)) {
    if (c.count && !shares_a_buffer(stages, c.count, &stages[c.count])) break;
    c.count++;
  }
  while (c.count > 1 && !choose_rows(s->b, &c)) c.count--;
  if (c.count < 2) return mlirOperationGetNextInBlock(op);
  MlirOperation after = mlirOperationGetNextInBlock(stages[c.count - 1].launch);
  join(s, &c);
  return after;
}

static void stage_block(stager *s, MlirBlock block) {
  for (MlirOperation op = mlirBlockGetFirstOperation(block); op.ptr; op = join_from(s, op))
    for (int region = 0; region < plumb_region_count(op); region++)
      stage_block(s, plumb_body(op, region));
}

static void note_launch(plumb_builder *b, MlirOperation op, void *launched) {
  if (plumb_kind_of(b, op) == PLUMB_DISPATCH_LAUNCH)
    *plumb_table_at_string(launched, plumb_get_kernel(op)) = op.ptr;
}

void plumb_stage_rows(plumb_builder *b, MlirOperation dispatches) {
  plumb_table empty = {.arena = b->arena}, launched = empty;
  stager s = {.b = b, .kernels = empty, .labels = empty};
  MlirBlock top = plumb_body(dispatches, 0);
  PLUMB_EACH_OP(op, top) {
    if (plumb_kind_of(b, op) == PLUMB_DISPATCH_KERNEL) {
      *plumb_table_at_string(&s.kernels, plumb_get_label(op)) = op.ptr;
      s.kernel_count++;
    } else if (!s.first_program.ptr) {
      s.first_program = op;
    }
  }
  PLUMB_EACH_OP(op, top) {
    if (plumb_kind_of(b, op) == PLUMB_DISPATCH_PROGRAM) stage_block(&s, plumb_body(op, 0));
  }
  plumb_walk(b, dispatches, note_launch, &launched);
  PLUMB_EACH_OP(op, top) {
    if (plumb_kind_of(b, op) == PLUMB_DISPATCH_KERNEL &&
        !*plumb_table_at_string(&launched, plumb_get_label(op)))
      mlirOperationDestroy(op);
  }
}
