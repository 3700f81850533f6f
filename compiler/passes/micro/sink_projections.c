// sink_projections.c: moves a matmul into the loop that reads one of its rows in each trip.
//
// A recurrent layer projects all its inputs before its loop, since one large matmul is faster than
// many small ones. But for an LSTM that result is four times the size of the layer's whole output.
#include "ir/ops.h"
#include "ir/tensor/views.h"
#include "ir/tensor/weights.h"
#include "passes/passes.h"

// A projection is a matmul and then at most so many maps, such as a scale and a bias.
enum { LONGEST_EPILOGUE = 4 };

static bool is_projection(plumb_builder *b, MlirValue x, int maps_left) {
  MlirOperation op = plumb_producer(x);
  if (plumb_maker_of(b, x) == PLUMB_OP_CONTRACT)
    return !plumb_get_batch(op) && plumb_rank_of(b, x) > 1 &&
           plumb_is_weight(b, plumb_operand(op, 1));
  return plumb_maker_of(b, x) == PLUMB_OP_MAP && maps_left &&
         plumb_only_user(plumb_operand(op, 0)).ptr &&
         is_projection(b, plumb_operand(op, 0), maps_left - 1);
}

static MlirValue one_row(plumb_builder *b, MlirValue x, plumb_dim row) {
  return plumb_narrow(b, x, 0, row, plumb_dim_of(b, 1));
}

static MlirValue projected_row(plumb_builder *b, MlirValue x, plumb_dim row) {
  MlirOperation op = plumb_producer(x);
  MlirValue operands[3] = {{0}};
  if (plumb_kind_of(b, op) == PLUMB_OP_CONTRACT) {
    operands[0] = one_row(b, plumb_operand(op, 0), row);
    operands[1] = plumb_operand(op, 1);
  } else {
    operands[0] = projected_row(b, plumb_operand(op, 0), row);
    for (size_t i = 1; i < plumb_operand_count(op); i++)
      operands[i] = one_row(b, plumb_operand(op, i), row);
  }
  plumb_shape shape = *plumb_shape_of(b, x);
  shape.dims[0] = plumb_dim_of(b, 1);
  return plumb_result(plumb_clone_as(b, op, operands, plumb_type_of(b, x), &shape));
}

// If `user` is a view in a loop's body that reads one row of x, and another in each trip, this
// gives that row's number, and the view within the row. Otherwise it gives NULL.
static plumb_dim row_read_by(plumb_builder *b, MlirOperation user, MlirValue x,
                             plumb_view *within) {
  MlirOperation loop = mlirOperationGetParentOperation(user);
  if (plumb_kind_of(b, user) != PLUMB_OP_VIEW || plumb_kind_of(b, loop) != PLUMB_OP_LOOP ||
      mlirOperationGetBlock(loop).ptr != plumb_block_of(x).ptr)
    return NULL;
  *within = plumb_get_view(b, user);
  plumb_dim counter = plumb_get_counter(loop), zero = plumb_dim_of(b, 0), rest;
  plumb_dim first = plumb_dim_rename(within->offset, 1, &counter, &zero), last;
  plumb_dim length = plumb_dim_floor_div(plumb_count_of(b, x), plumb_size_of(b, x, 0));
  if (!plumb_dim_is_static(first) || first == within->offset) return NULL;
  last = first = plumb_dim_of(b, plumb_dim_value(first) % plumb_dim_value(length));
  for (int i = 0; i < within->shape.rank; i++) {
    if (!plumb_dim_at_least(within->strides[i], 0)) return NULL;
    plumb_dim steps = plumb_dim_plus(within->shape.dims[i], -1);
    last = plumb_dim_add(last, plumb_dim_mul(within->strides[i], steps));
  }
  plumb_dim row = plumb_dim_divide(plumb_dim_sub(within->offset, first), length, &rest);
  within->offset = first;
  return rest == zero && plumb_dim_at_most(plumb_dim_plus(last, 1), length) ? row : NULL;
}

// Each view gets a matmul of its own, which CSE then merges.
static void sink(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  if (mlirOperationGetNumResults(op) != 1) return;
  MlirValue x = plumb_result(op);
  if (!is_projection(b, x, LONGEST_EPILOGUE) || !plumb_shape_is_static(plumb_shape_of(b, x)) ||
      plumb_dim_is(plumb_count_of(b, x), 0))
    return;
  PLUMB_LIST(MlirOperation) views = {0};
  plumb_view within;
  PLUMB_EACH_USE(use, x) {
    if (!row_read_by(b, mlirOpOperandGetOwner(use), x, &within)) return;
    PLUMB_PUSH(b->arena, views, mlirOpOperandGetOwner(use));
  }
  for (size_t i = 0; i < views.count; i++) {
    plumb_insert_before(b, views.items[i]);
    MlirValue row = projected_row(b, x, row_read_by(b, views.items[i], x, &within));
    plumb_replace(b, views.items[i], plumb_apply_view(b, row, &within));
  }
}

void plumb_sink_projections(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, sink, NULL);
  plumb_erase_unused(b, function);
}
