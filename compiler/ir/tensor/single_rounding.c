#include "ir/tensor/single_rounding.h"

#include <string.h>

#include "ir/ops.h"
#include "ir/tensor/views.h"

const plumb_single_rounding plumb_single_roundings[] = {
    {.name = "single-after-layers",
     .rescales = PLUMB_AFTER_DENSE | PLUMB_AFTER_CONV,
     .where = "after each convolution or dense layer"},
    {.name = "litert", .rescales = PLUMB_AFTER_DENSE, .where = "after each dense layer"},
    {.name = "single",
     .rescales = PLUMB_AFTER_DENSE | PLUMB_AFTER_CONV | PLUMB_ELSEWHERE,
     .where = "in every rescale"},
};

plumb_rescales plumb_singly_rounded(const char *name) {
  for (size_t i = 0; name && i < PLUMB_SINGLE_ROUNDING_COUNT; i++)
    if (!strcmp(name, plumb_single_roundings[i].name)) return plumb_single_roundings[i].rescales;
  return PLUMB_NO_RESCALES;
}

// A dense layer may be written as a convolution of single pixels.
static bool has_single_pixels(plumb_builder *b, MlirValue x) {
  for (int axis = 1; axis < plumb_rank_of(b, x) - 1; axis++)
    if (!plumb_dim_is(plumb_size_of(b, x, axis), 1)) return false;
  return true;
}

plumb_rescales plumb_class_of_rescaled(plumb_builder *b, MlirValue source) {
  MlirValue x = plumb_strip_views(b, source);
  if (plumb_is_map(b, x, PLUMB_ADD)) x = plumb_strip_views(b, plumb_operand(plumb_producer(x), 0));
  MlirOperation matmul = plumb_producer(x);
  if (plumb_kind_of(b, matmul) == PLUMB_OP_CONV)
    return has_single_pixels(b, plumb_operand(matmul, 0)) ? PLUMB_AFTER_DENSE : PLUMB_AFTER_CONV;
  bool is_dense = plumb_kind_of(b, matmul) == PLUMB_OP_CONTRACT && !plumb_get_batch(matmul);
  return is_dense ? PLUMB_AFTER_DENSE : PLUMB_ELSEWHERE;
}
