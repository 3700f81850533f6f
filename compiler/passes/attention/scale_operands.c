// scale_operands.c: gives an attention whose precision is int16 its queries, keys and values in
// scaled blocks. ir/tensor/attention.h has their shapes.
#include "ir/encoding/scaled_blocks.h"
#include "ir/tensor/attention.h"
#include "ir/tensor/views.h"
#include "passes/passes.h"

// Each row of x as one block.
static MlirValue as_blocks(plumb_builder *b, MlirValue x) {
  int64_t length = plumb_dim_value(plumb_size_of(b, x, -1));
  x = plumb_scale_blocks(b, plumb_cast(b, x, PLUMB_F32), length, PLUMB_I16);
  return plumb_squeeze(b, x, plumb_axis(plumb_rank_of(b, x) - 2));
}

// The second matmul sums over the keys, so V's blocks run down its columns.
static MlirValue in_key_blocks(plumb_builder *b, MlirValue value) {
  MlirValue x = plumb_move_axis(b, plumb_cast(b, value, PLUMB_F32), -1, -2);
  x = plumb_scale_blocks(b, plumb_copy_of(b, x), PLUMB_KEY_BLOCK, PLUMB_I16);
  plumb_shape shape = *plumb_shape_of(b, x);
  int last = --shape.rank;
  shape.dims[last - 1] = plumb_dim_mul(shape.dims[last - 1], shape.dims[last]);
  shape.dims[last] = NULL;
  return plumb_move_axis(b, plumb_reshape(b, x, &shape), -1, -2);
}

static void rewrite(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  if (plumb_kind_of(b, op) != PLUMB_OP_ATTENTION) return;
  plumb_attention_op attention = plumb_read_attention(b, op);
  MlirValue *x = attention.operands;
  if (attention.precision != PLUMB_LAYER_INT16 || attention.splits ||
      plumb_has_scaled_operands(b, &attention) ||
      !plumb_is_scalable_head(plumb_size_of(b, x[PLUMB_KEY], -1)))
    return;
  x[PLUMB_QUERY] = as_blocks(b, x[PLUMB_QUERY]);
  x[PLUMB_KEY] = as_blocks(b, x[PLUMB_KEY]);
  x[PLUMB_VALUE] = in_key_blocks(b, x[PLUMB_VALUE]);
  plumb_replace(b, op, plumb_create_attention(b, &attention));
}

void plumb_scale_attention_operands(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, rewrite, NULL);
}
