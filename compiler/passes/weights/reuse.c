// reuse.c: a packed operand serves more than its own matmul: the later iterations of its loop, and
// an embedding whose table is tied to it.
#include <string.h>

#include "ir/ops.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/pack.h"
#include "ir/tensor/views.h"
#include "passes/passes.h"

enum { LONGEST_PACKING = 6, LARGE_TABLE = 1 << 16 };

static bool is_in(MlirValue x, MlirBlock block) { return plumb_block_of(x).ptr == block.ptr; }

// Nothing symbolic may move, since the loop may define a symbol or check it.
static bool is_invariant(plumb_builder *b, MlirValue x, MlirBlock body, int depth) {
  MlirOperation op = plumb_producer(x);
  plumb_op_kind kind = plumb_kind_of(b, op);
  if (!plumb_shape_is_static(plumb_shape_of(b, x))) return false;
  if (!is_in(x, body) || kind == PLUMB_OP_CONSTANT) return true;
  bool may_move = kind == PLUMB_OP_PACK || kind == PLUMB_OP_VIEW || kind == PLUMB_OP_PAD ||
                  kind == PLUMB_OP_MAP;
  if (!depth || !may_move || !plumb_has_static_attributes(op)) return false;
  for (size_t i = 0; i < plumb_operand_count(op); i++)
    if (!is_invariant(b, plumb_operand(op, i), body, depth - 1)) return false;
  return true;
}

static void move_out(MlirValue x, MlirOperation loop) {
  if (!is_in(x, plumb_body(loop, 0))) return;
  MlirOperation op = plumb_producer(x);
  for (size_t i = 0; i < plumb_operand_count(op); i++) move_out(plumb_operand(op, i), loop);
  mlirOperationMoveBefore(op, loop);
}

static void hoist(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  MlirOperation loop = mlirOperationGetParentOperation(op);
  if (plumb_kind_of(b, op) != PLUMB_OP_PACK || plumb_kind_of(b, loop) != PLUMB_OP_LOOP ||
      !is_invariant(b, plumb_result(op), plumb_body(loop, 0), LONGEST_PACKING))
    return;
  move_out(plumb_result(op), loop);
  // The decomposition alone is a view, which would be copied where it is used, in each iteration.
  plumb_insert_before(b, op);
  plumb_panels panels = plumb_panels_of(b, plumb_result(op));
  MlirValue view = plumb_in_panels(b, plumb_operand(op, 0), (int)plumb_get_batch(op), panels);
  plumb_replace(b, op, plumb_as_panels(b, plumb_copy_of(b, view), panels));
}

void plumb_hoist_packing(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, hoist, NULL);
}

// The large constant whose whole rows `op` gathers, or a null value.
static MlirValue embedding_of(plumb_builder *b, MlirOperation op) {
  if (plumb_kind_of(b, op) != PLUMB_OP_GATHER || plumb_operand_count(op) != 2)
    return (MlirValue){0};
  plumb_view view;
  MlirValue table = plumb_split_view(b, plumb_operand(op, 0), &view);
  int last = view.shape.rank - 1;
  plumb_dim width = view.shape.dims[last], count = plumb_count_of(b, table);
  bool takes_rows = plumb_axes_stepped_by(&view) == (1 | plumb_axis(last)) &&
                    view.strides[0] == width && plumb_dim_is(view.strides[last], 1) &&
                    plumb_dim_is(view.offset, 0) &&
                    plumb_dim_mul(view.shape.dims[0], width) == count;
  bool is_large =
      plumb_maker_of(b, table) == PLUMB_OP_CONSTANT && plumb_dim_value(count) >= LARGE_TABLE;
  return takes_rows && is_large ? table : (MlirValue){0};
}

// The type that the gather's table would have if each of its rows were a column of a matmul.
static MlirType type_in_panels(plumb_builder *b, MlirOperation gather) {
  MlirValue source = plumb_operand(gather, 0);
  plumb_dim rows = plumb_size_of(b, source, 0), width = plumb_size_of(b, source, -1);
  plumb_shape shape = {
      3, {plumb_dim_ceil_div(rows, PLUMB_PANEL), width, plumb_dim_of(b, PLUMB_PANEL)}};
  return plumb_panels_type(b, plumb_type_of(b, source), &shape,
                           (plumb_panels){.columns = PLUMB_PANEL});
}

// Whether `panels`, which has that type, holds the same elements as the gather's table.
static bool holds_table(plumb_builder *b, MlirValue panels, MlirOperation gather) {
  MlirValue table = embedding_of(b, gather), source = plumb_operand(gather, 0);
  plumb_dim rows = plumb_size_of(b, source, 0), width = plumb_size_of(b, source, -1);
  const char *next = plumb_get_blob(plumb_producer(table))->data,
             *packed = plumb_get_blob(plumb_producer(panels))->data;
  size_t size = plumb_type_size(plumb_type_of(b, table)), k = (size_t)plumb_dim_value(width);
  for (size_t row = 0; row < (size_t)plumb_dim_value(rows); row++) {
    const char *column = packed + (row / PLUMB_PANEL * k * PLUMB_PANEL + row % PLUMB_PANEL) * size;
    for (size_t i = 0; i < k; i++, next += size)
      for (size_t byte = 0; byte < size; byte++)
        if (next[byte] != column[i * PLUMB_PANEL * size + byte]) return false;
  }
  return true;
}

static void gather_from_panels(plumb_builder *b, MlirOperation gather, MlirValue panels) {
  mlirOperationMoveBefore(plumb_producer(panels), gather);
  plumb_insert_before(b, gather);
  MlirValue index = plumb_operand(gather, 1), indices[2];
  double last = (double)plumb_dim_value(plumb_size_of(b, plumb_operand(gather, 0), 0)) - 1;
  index = plumb_binary_with(b, PLUMB_MIN, plumb_binary_with(b, PLUMB_MAX, index, 0), last);
  indices[0] = plumb_binary_with(b, PLUMB_DIV, index, PLUMB_PANEL);
  indices[1] = plumb_binary_with(b, PLUMB_REM, index, PLUMB_PANEL);
  MlirValue source = plumb_move_axis(b, panels, 2, 1);
  source = plumb_unsqueeze(b, source, plumb_axis_range(2, plumb_rank_of(b, index) + 1));
  plumb_replace(b, gather, plumb_gather(b, source, 2, indices));
}

void plumb_share_tied_weights(plumb_builder *b, MlirOperation function) {
  typedef PLUMB_LIST(MlirOperation) op_list;
  plumb_table by_type = {.arena = b->arena};
  PLUMB_EACH_OP(op, plumb_body(function, 0)) {
    if (embedding_of(b, op).ptr) {
      op_list *alike = PLUMB_RECORD_FOR(&by_type, op_list, type_in_panels(b, op).ptr);
      PLUMB_PUSH(b->arena, *alike, op);
    }
    if (plumb_kind_of(b, op) != PLUMB_OP_CONTRACT) continue;
    MlirValue panels = plumb_operand(op, 1);
    if (plumb_maker_of(b, panels) != PLUMB_OP_CONSTANT || !plumb_only_user(panels).ptr) continue;
    op_list *gathers = PLUMB_RECORD_FOR(&by_type, op_list, mlirValueGetType(panels).ptr);
    for (size_t i = 0; i < gathers->count; i++) {
      if (!holds_table(b, panels, gathers->items[i])) continue;
      gather_from_panels(b, gathers->items[i], panels);
      gathers->items[i] = gathers->items[--gathers->count];
      break;
    }
  }
}
