#include "ir/dispatch/stages.h"

int64_t plumb_local_offset(MlirOperation kernel, size_t local) {
  int64_t lines = 0;
  for (size_t i = 0; i < local; i++)
    lines += plumb_dim_value(
        plumb_dim_ceil_div(plumb_get_locals(kernel).items[i], PLUMB_LOCAL_ALIGNMENT));
  return lines * PLUMB_LOCAL_ALIGNMENT;
}

plumb_shape plumb_rows_of(MlirOperation kernel) {
  plumb_dims sizes = plumb_get_rows(kernel);
  plumb_shape rows = {.rank = (int)sizes.count};
  for (size_t i = 0; i < sizes.count; i++) rows.dims[i] = sizes.items[i];
  return rows;
}

plumb_dim plumb_row_count(plumb_builder *b, MlirOperation kernel) {
  plumb_shape rows = plumb_rows_of(kernel);
  return plumb_shape_count(&b->symbols, &rows);
}

size_t plumb_first_written(MlirOperation launch) {
  return plumb_operand_count(launch) -
         (plumb_has_writes(launch) ? (size_t)plumb_get_writes(launch) : 1);
}
