// split_reductions.c: each row of a reduction goes to one workgroup or one thread, so a few long
// rows would leave most of a processor idle. They are reduced in two steps: each of many pieces,
// and then the pieces' results.
#include "ir/ops.h"
#include "ir/tensor/views.h"
#include "passes/layout/pack.h"
#include "passes/passes.h"

enum {
  LONG_ROW = 32768,
  MAX_GPU_ROWS = 64,
  MAX_CPU_ROWS = 2,
  MAX_PIECES = 256,
  SHORTEST_PIECE = 256
};

static int64_t estimate_on(plumb_builder *b, MlirValue x, plumb_axes axes) {
  return plumb_dim_estimate(plumb_shape_product(&b->symbols, plumb_shape_of(b, x), axes));
}

// The innermost of the axes that make a piece of some length, or none if that takes them all.
static plumb_axes inner_axes(plumb_builder *b, MlirValue x, plumb_axes axes) {
  plumb_axes inner = 0;
  while (estimate_on(b, x, inner) < SHORTEST_PIECE)
    inner |= plumb_axis(plumb_last_axis(axes & ~inner));
  return estimate_on(b, x, axes & ~inner) > 1 ? inner : 0;
}

// Makes two axes of a static one, and returns a null value if nothing divides it.
static MlirValue in_pieces(plumb_builder *b, MlirValue x, int axis) {
  const plumb_shape *whole = plumb_shape_of(b, x);
  int64_t size = plumb_dim_value(whole->dims[axis]), pieces = MAX_PIECES;
  if (!plumb_dim_is_static(whole->dims[axis]) || whole->rank == PLUMB_RANK_LIMIT)
    return (MlirValue){0};
  while (size % pieces) pieces--;
  if (pieces == 1) return (MlirValue){0};
  plumb_shape shape = {0};
  for (int i = 0; i < whole->rank; i++) {
    if (i == axis) plumb_add_axis(b, &shape, plumb_dim_of(b, pieces));
    plumb_add_axis(b, &shape, i == axis ? plumb_dim_of(b, size / pieces) : whole->dims[i]);
  }
  return plumb_reshape(b, x, &shape);
}

static void split(plumb_builder *b, MlirOperation op, void *max_rows) {
  if (plumb_kind_of(b, op) != PLUMB_OP_REDUCE) return;
  MlirValue x = plumb_operand(op, 0);
  plumb_axes axes = plumb_get_axes(op);
  if (estimate_on(b, x, axes) < LONG_ROW || estimate_on(b, x, ~axes) > *(int *)max_rows) return;
  plumb_type type = plumb_type_of(b, x),
             wide = plumb_is_float(type) ? plumb_accumulator_for(type) : type;
  plumb_axes inner = inner_axes(b, x, axes);
  if (!inner) {
    int axis = plumb_last_axis(axes);
    while (plumb_dim_is(plumb_size_of(b, x, axis), 1))
      axis = plumb_last_axis(axes & (plumb_axis(axis) - 1));
    x = in_pieces(b, x, axis);
    if (!x.ptr) return;
    inner = plumb_axis(axis + 1);
    axes = (axes & (inner - 1)) | (axes & -inner) << 1 | inner;
  }
  plumb_fn fn = plumb_get_fn(b, op);
  MlirValue y =
      plumb_reduce(b, fn, plumb_reduce(b, fn, plumb_cast(b, x, wide), inner), axes & ~inner);
  plumb_replace(b, op,
                plumb_reshape(b, plumb_cast(b, y, type), plumb_shape_of(b, plumb_result(op))));
}

void plumb_split_reductions_gpu(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, split, &(int){MAX_GPU_ROWS});
  plumb_erase_unused(b, function);
}

void plumb_split_reductions_cpu(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, split, &(int){MAX_CPU_ROWS});
  plumb_erase_unused(b, function);
}
