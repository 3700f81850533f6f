#include "ir/encoding/scaled_blocks.h"

#include <math.h>

#include "ir/encoding/panels.h"
#include "ir/tensor/pack.h"

plumb_type plumb_scaled_type_of(plumb_layer_precision precision) {
  if (precision == PLUMB_LAYER_INT16 || precision == PLUMB_LAYER_FINE_INT16) return PLUMB_I16;
  return precision == PLUMB_LAYER_INT8 ? PLUMB_U8 : PLUMB_NO_TYPE;
}

static int64_t longest_block(plumb_layer_precision precision) {
  return precision == PLUMB_LAYER_FINE_INT16 ? PLUMB_FINE_SCALED_BLOCK
         : precision == PLUMB_LAYER_INT16    ? PLUMB_INT16_BLOCK
                                             : PLUMB_LONGEST_SCALED_BLOCK;
}

// It is half a step, with a hundredth to spare for the rounding of the scale.
double plumb_scaled_block_error(plumb_layer_precision precision) {
  plumb_type type = plumb_scaled_type_of(precision);
  if (type == PLUMB_NO_TYPE) return 0;
  double step = type == PLUMB_U8 ? 1.0 / PLUMB_INT8_LIMIT
                                 : sqrt((double)longest_block(precision)) / PLUMB_INT16_NORM;
  return 0.505 * step;
}

int64_t plumb_choose_scaled_block(int64_t length, plumb_layer_precision precision) {
  int64_t longest = longest_block(precision);
  int64_t count = (length + longest - 1) / longest;
  // A block of whole vectors is quantised faster, and with one more block it may need no padding.
  for (int64_t blocks = count; blocks <= count + 1; blocks++)
    if (length % (blocks * PLUMB_PANEL) == 0) return length / blocks;
  int64_t group = plumb_k_group_of(plumb_scaled_type_of(precision));
  return (length + count * group - 1) / (count * group) * group;
}

MlirValue plumb_scale_blocks(plumb_builder *b, MlirValue x, int64_t block, plumb_type type) {
  plumb_shape shape = *plumb_shape_of(b, x);
  int last = shape.rank - 1;
  shape.dims[last] = plumb_dim_ceil_div(shape.dims[last], block);
  x = plumb_padded_to(b, x, last, plumb_dim_times(shape.dims[last], block));
  plumb_add_axis(b, &shape, plumb_dim_of(b, block + plumb_trailer_of(type)));
  return plumb_result(plumb_create_value(b, PLUMB_OP_SCALE_BLOCKS, 1, &x, type, &shape));
}

int64_t plumb_scaled_block_of(plumb_builder *b, MlirValue x) {
  return plumb_dim_value(plumb_size_of(b, x, -1)) - plumb_trailer_of(plumb_type_of(b, x));
}

bool plumb_multiplies_scaled_blocks(plumb_builder *b, MlirOperation op) {
  return plumb_kind_of(b, op) == PLUMB_OP_CONTRACT &&
         plumb_panels_of(b, plumb_operand(op, 1)).group &&
         !plumb_is_float(plumb_type_of(b, plumb_operand(op, 0))) &&
         plumb_type_of(b, plumb_result(op)) == PLUMB_F32;
}

const char *plumb_check_scaled_block(plumb_builder *b, MlirValue x) {
  plumb_type type = plumb_type_of(b, x);
  if (type != PLUMB_I16 && type != PLUMB_U8) return "needs scaled blocks of i16 or u8";
  bool is_static = plumb_rank_of(b, x) && plumb_dim_is_static(plumb_size_of(b, x, -1));
  int64_t block = is_static ? plumb_scaled_block_of(b, x) : 0;
  if (block < 1 || block > PLUMB_LONGEST_SCALED_BLOCK || block % plumb_k_group_of(type))
    return "needs scaled blocks of whole k-groups, with at most 384 elements and a trailer";
  return NULL;
}

const char *plumb_verify_scale_blocks(plumb_builder *b, MlirOperation op) {
  MlirValue x = plumb_operand(op, 0), y = plumb_result(op);
  const char *fault = plumb_check_scaled_block(b, y);
  if (fault) return fault;
  plumb_shape shape = *plumb_shape_of(b, y);
  shape.dims[--shape.rank] = NULL;
  if (plumb_type_of(b, x) != PLUMB_F32 || !shape.rank) return "must cut f32 into whole blocks";
  plumb_dim *length = &shape.dims[shape.rank - 1];
  *length = plumb_dim_times(*length, plumb_scaled_block_of(b, y));
  return plumb_same_shape(&shape, plumb_shape_of(b, x)) ? NULL : "must cut f32 into whole blocks";
}
