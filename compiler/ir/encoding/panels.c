#include "ir/encoding/panels.h"

#include "ir/encoding/encoding.h"
#include "ir/ops.h"

int plumb_panel_of(plumb_builder *b, MlirValue x) {
  const plumb_encoding *blocks = plumb_encoding_of(b, x);
  return blocks ? blocks->panel : plumb_panels_of(b, x).columns;
}

bool plumb_is_packed_matmul(plumb_builder *b, MlirOperation op) {
  return plumb_kind_of(b, op) == PLUMB_OP_CONTRACT && plumb_panel_of(b, plumb_operand(op, 1));
}

const char *plumb_check_panels(plumb_panels panels, plumb_type type, const plumb_shape *shape) {
  if (panels.columns != 1 && panels.columns != PLUMB_PANEL) return "its columns must be 1 or 16";
  bool fills_lane = (size_t)panels.group * plumb_type_size(type) == PLUMB_LANE_BYTES;
  if (panels.group && (panels.group == 1 || !fills_lane || panels.columns == 1))
    return "its group must be several elements that fill 32 bits, in a panel of 16";
  int last = shape->rank - 1, columns = panels.group ? last - 1 : last;
  bool fits = columns >= (panels.group ? 2 : 1) &&
              plumb_dim_is(shape->dims[columns], panels.columns) &&
              (!panels.group || plumb_dim_is(shape->dims[last], panels.group));
  return fits ? NULL : "it needs the shape [batch..., panels, K..., columns], and then any group";
}

const char *plumb_panels_text(plumb_arena *arena, plumb_panels panels) {
  if (!panels.group) return plumb_format(arena, "panels<columns %d>", panels.columns);
  return plumb_format(arena, "panels<columns %d, group %d>", panels.columns, panels.group);
}
