// split_k.c: cuts the K of a deep matmul into pieces, where its tiles alone would not fill a GPU.
//
//   partial[rows, piece, columns] = A[rows, piece's K] * B[columns, piece's K]   a batched matmul
//   barrier
//   result = epilogue(sum of partial over the pieces)                            a reduction
//
// Both are ordinary kernels, which add in a fixed order, so no atomics are needed. The pass follows
// fusion, so the second launch keeps the matmul's epilogue and its destination, and the pieces are
// views of the weights as they are stored. If M is dynamic, the program branches on it.
#include "schedule/split_k.h"

#include <string.h>

#include "ir/encoding/encoding.h"
#include "ir/encoding/panels.h"
#include "ir/tensor/views.h"
#include "schedule/stager.h"

typedef struct splitter {
  plumb_stager stager;
  plumb_split_k_policy policy;
} splitter;

// One launch that is being split.
typedef struct split {
  plumb_stager *stager;
  MlirOperation launch, kernel, contract;
  plumb_deep_matmul matmul;
  plumb_k_split plan;
  MlirValue partials;
} split;

// False if the matmul cannot be split. Quantised weights lie in blocks that no view can cut.
static bool read_matmul(plumb_builder *b, split *s) {
  PLUMB_EACH_OP(op, plumb_body(s->kernel, 0)) {
    if (plumb_kind_of(b, op) == PLUMB_OP_CONTRACT) s->contract = op;
    // Each tensor gains an axis.
    if (mlirOperationGetNumResults(op) && plumb_rank_of(b, plumb_result(op)) == PLUMB_RANK_LIMIT)
      return false;
  }
  MlirValue a = plumb_operand(s->contract, 0), c = plumb_result(s->contract);
  const plumb_shape *shape = plumb_shape_of(b, a);
  int batch_rank = (int)plumb_get_batch(s->contract), first_k = plumb_rank_of(b, c) - 1;
  plumb_dim batch = plumb_shape_product(&b->symbols, shape, plumb_axis_range(0, batch_rank));
  plumb_dim n = plumb_size_of(b, c, -1);
  s->matmul = (plumb_deep_matmul){
      .types = {plumb_type_of(b, a), plumb_type_of(b, plumb_operand(s->contract, 1))},
      .accumulator_type = plumb_type_of(b, c),
      .batch = plumb_dim_value(batch),
      .n = plumb_dim_value(n),
      .m = plumb_shape_product(&b->symbols, shape, plumb_axis_range(batch_rank, first_k))};
  for (int i = first_k; i < shape->rank; i++) plumb_add_axis(b, &s->matmul.k, shape->dims[i]);
  return plumb_dim_is_static(batch) && plumb_dim_is_static(n) &&
         plumb_shape_is_static(&s->matmul.k) &&
         !plumb_encoding_of(b, plumb_operand(s->contract, 1));
}

static plumb_view with_axis(plumb_view view, int axis, plumb_dim size, plumb_dim stride) {
  for (int i = view.shape.rank++; i > axis; i--) {
    view.shape.dims[i] = view.shape.dims[i - 1];
    view.strides[i] = view.strides[i - 1];
  }
  view.shape.dims[axis] = size;
  view.strides[axis] = stride;
  return view;
}

// The partial sums, as [batch..., M..., piece, N].
static plumb_view view_of_partials(plumb_builder *b, const split *s) {
  plumb_shape shape = *plumb_shape_of(b, plumb_result(s->contract));
  shape.dims[shape.rank - 1] = plumb_dim_of(b, s->plan.pieces);
  plumb_add_axis(b, &shape, plumb_dim_of(b, s->matmul.n));
  return plumb_view_dense(&b->symbols, &shape);
}

// Changes the shape of an operation's result, and its strides if it has any.
static void set_view(plumb_builder *b, MlirOperation op, const plumb_view *view) {
  if (plumb_has_strides(op)) plumb_set_strides(b, op, (size_t)view->shape.rank, view->strides);
  if (!mlirOperationGetNumResults(op)) return;
  MlirValue x = plumb_result(op);
  mlirValueSetType(x,
                   plumb_panels_type(b, plumb_type_of(b, x), &view->shape, plumb_panels_of(b, x)));
}

static plumb_stage_binding binding_like(const split *s, MlirOperation old, MlirOperation op) {
  size_t pointer = (size_t)plumb_get_pointer(old);
  return (plumb_stage_binding){.op = op,
                               .buffer = plumb_operand(s->launch, pointer),
                               .offset = plumb_get_offsets(s->launch).items[pointer]};
}

static void launch_in(const split *s, MlirBlock block, MlirOperation kernel,
                      const plumb_stage_bindings *bindings) {
  plumb_builder *b = s->stager->b;
  b->block = block;
  b->before = block.ptr == mlirOperationGetBlock(s->launch).ptr ? s->launch : (MlirOperation){0};
  MlirOperation launch = plumb_launch_staged_kernel(s->stager, kernel, bindings);
  if (!plumb_has_arguments(s->launch)) return;
  plumb_set(launch, "parameters", plumb_parameters_attr(s->launch));
  plumb_set(launch, "arguments", plumb_arguments_attr(s->launch));
}

// The pieces are the first batch axis.
static void multiply_pieces(const split *s, MlirBlock block) {
  plumb_builder *b = s->stager->b;
  MlirOperation kernel = plumb_begin_staged_kernel(s->stager, "contract");
  plumb_dim bounds[] = {plumb_dim_of(b, s->plan.m.low), plumb_dim_of(b, s->plan.m.high)};
  plumb_set_m_range(b, kernel, PLUMB_COUNT(bounds), bounds);
  plumb_stage_bindings bindings = {0};
  plumb_table values = {.arena = b->arena};
  plumb_dim pieces = plumb_dim_of(b, s->plan.pieces);
  plumb_view stored = view_of_partials(b, s);
  int batch_rank = (int)plumb_get_batch(s->contract), piece_axis = stored.shape.rank - 2;
  // A is [batch..., M..., K...], and B is [batch..., N, K..., 1].
  const int first_k[] = {piece_axis, batch_rank + 1};
  for (size_t side = 0; side < PLUMB_COUNT(first_k); side++) {
    MlirOperation old = plumb_producer(plumb_operand(s->contract, side));
    MlirOperation load = plumb_clone_into_stage(b, old, &values);
    plumb_view view = plumb_get_view(b, old);
    int axis = first_k[side] + s->plan.axis;
    view.shape.dims[axis] = plumb_dim_floor_div(view.shape.dims[axis], pieces);
    view = with_axis(view, 0, pieces, plumb_dim_mul(view.strides[axis], view.shape.dims[axis]));
    set_view(b, load, &view);
    PLUMB_PUSH(b->arena, bindings.reads, binding_like(s, old, load));
  }
  plumb_view by_piece = plumb_view_along(&stored, ~plumb_axis(piece_axis));
  by_piece = with_axis(by_piece, 0, pieces, stored.strides[piece_axis]);
  MlirOperation contract = plumb_clone_into_stage(b, s->contract, &values);
  plumb_set_batch(b, contract, batch_rank + 1);
  set_view(b, contract, &by_piece);
  MlirValue products = plumb_result(contract);
  MlirOperation store = plumb_create_statement(b, PLUMB_DISPATCH_STORE, 1, &products);
  plumb_set_strides(b, store, (size_t)by_piece.shape.rank, by_piece.strides);
  plumb_stage_binding written = {.op = store, .buffer = s->partials, .offset = plumb_dim_of(b, 0)};
  PLUMB_PUSH(b->arena, bindings.writes, written);
  launch_in(s, block, kernel, &bindings);
}

// Appends an operation of the epilogue, with an axis of size 1 where the pieces were.
static MlirOperation clone_with_piece_axis(plumb_builder *b, MlirOperation old,
                                           plumb_table *values) {
  MlirOperation op = plumb_clone_into_stage(b, old, values);
  plumb_view view =
      plumb_has_strides(old) ? plumb_get_view(b, old) : plumb_whole_view(b, plumb_result(old));
  if (!view.shape.rank) return op;
  view = with_axis(view, view.shape.rank - 1, plumb_dim_of(b, 1), plumb_dim_of(b, 0));
  set_view(b, op, &view);
  return op;
}

static void add_pieces(const split *s, MlirBlock block) {
  plumb_builder *b = s->stager->b;
  MlirOperation kernel = plumb_begin_staged_kernel(s->stager, "reduce");
  plumb_view stored = view_of_partials(b, s);
  MlirOperation load = plumb_create_value(b, PLUMB_DISPATCH_LOAD, 0, NULL,
                                          s->matmul.accumulator_type, &stored.shape);
  plumb_set_strides(b, load, (size_t)stored.shape.rank, stored.strides);
  plumb_stage_bindings bindings = {0};
  plumb_stage_binding read = {.op = load, .buffer = s->partials, .offset = plumb_dim_of(b, 0)};
  PLUMB_PUSH(b->arena, bindings.reads, read);
  plumb_table values = {.arena = b->arena};
  MlirValue sum = plumb_reduce(b, PLUMB_ADD, plumb_result(load), plumb_axis(stored.shape.rank - 2));
  *plumb_table_at_pointer(&values, plumb_result(s->contract).ptr) = (void *)sum.ptr;
  PLUMB_EACH_OP(old, plumb_body(s->kernel, 0)) {
    bool is_store = plumb_kind_of(b, old) == PLUMB_DISPATCH_STORE;
    if (old.ptr == s->contract.ptr ||
        (!is_store && plumb_only_user(plumb_result(old)).ptr == s->contract.ptr))
      continue;
    MlirOperation op = clone_with_piece_axis(b, old, &values);
    plumb_stage_binding_list *list = is_store ? &bindings.writes : &bindings.reads;
    if (plumb_has_pointer(old)) PLUMB_PUSH(b->arena, *list, binding_like(s, old, op));
  }
  launch_in(s, block, kernel, &bindings);
}

// Its size is static, so it lies in the first segment of the arena whatever M depends on.
static MlirValue declare_partials(plumb_builder *b, const split *s) {
  int64_t sizes[] = {s->matmul.batch * s->plan.m.high, s->plan.pieces, s->matmul.n};
  plumb_shape shape = plumb_static_shape(b, PLUMB_COUNT(sizes), sizes);
  MlirOperation buffer =
      plumb_create_value(b, PLUMB_DISPATCH_BUFFER, 0, NULL, s->matmul.accumulator_type, &shape);
  plumb_set_buffer_kind(buffer, PLUMB_BUFFER_ARENA);
  plumb_set_number(b, buffer, 0);
  return plumb_result(buffer);
}

static void split_launch(plumb_builder *b, MlirOperation op, void *user) {
  splitter *all = user;
  if (plumb_kind_of(b, op) != PLUMB_DISPATCH_LAUNCH) return;
  split s = {.stager = &all->stager, .launch = op};
  s.kernel = plumb_kernel_launched_by(s.stager, op);
  if (strcmp(plumb_get_root(s.kernel), "contract") != 0 || !read_matmul(b, &s)) return;
  s.plan = all->policy.choose(all->policy.device, &s.matmul);
  if (!s.plan.pieces) return;

  s.partials = declare_partials(b, &s);
  plumb_dim m = plumb_in_launch(op, s.matmul.m);
  plumb_dim in_range = plumb_dim_less(m, plumb_dim_of(b, s.plan.m.high + 1));
  in_range = plumb_dim_sub(in_range, plumb_dim_less(m, plumb_dim_of(b, s.plan.m.low)));
  MlirOperation branch = {0};
  if (!plumb_dim_is(in_range, 1)) {
    branch = plumb_create_statement(b, PLUMB_DISPATCH_IF, 0, NULL);
    plumb_set_condition(b, branch, in_range);
  }
  MlirBlock block = branch.ptr ? plumb_body(branch, 0) : b->block;
  multiply_pieces(&s, block);
  add_pieces(&s, block);
  mlirOperationRemoveFromParent(op);
  if (branch.ptr) mlirBlockAppendOwnedOperation(plumb_body(branch, 1), op);
  else mlirOperationDestroy(op);
}

void plumb_split_k(plumb_builder *b, MlirOperation dispatches, plumb_split_k_policy policy) {
  splitter all = {.stager = plumb_begin_staging(b, dispatches), .policy = policy};
  plumb_walk(b, dispatches, split_launch, &all);
  plumb_end_staging(b, dispatches);
}
