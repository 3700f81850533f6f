#include "passes/micro/scalar_maps.h"

#include "ir/ops.h"
#include "ir/tensor/constants.h"

bool plumb_is_scalar_map(plumb_builder *b, MlirValue x) {
  if (plumb_maker_of(b, x) != PLUMB_OP_MAP) return false;
  MlirOperation map = plumb_producer(x);
  size_t count = plumb_operand_count(map);
  plumb_number scalar;
  return count == 1 || (count == 2 && plumb_known_splat(b, plumb_operand(map, 1), &scalar));
}

MlirOperation plumb_apply_scalar_map(plumb_builder *b, MlirOperation map, MlirValue x) {
  const plumb_shape *shape = plumb_shape_of(b, x);
  MlirValue operands[2] = {x};
  if (plumb_operand_count(map) == 2) operands[1] = plumb_operand(map, 1);
  plumb_number scalar;
  if (operands[1].ptr && plumb_known_splat(b, operands[1], &scalar))
    operands[1] = plumb_filled(b, plumb_type_of(b, operands[1]), shape, scalar);
  return plumb_clone_as(b, map, operands, plumb_type_of(b, plumb_result(map)), shape);
}

MlirValue plumb_all_bytes(plumb_builder *b, plumb_type type) {
  return plumb_cast(b, plumb_iota(b, plumb_dim_of(b, UINT8_MAX + 1)), type);
}
