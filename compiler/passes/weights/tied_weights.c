// tied_weights.c: an embedding whose table is tied to a matmul's weights reads their packed form,
// so that the module holds them once. Exporters often store the two apart, so they are matched by
// their contents. A quantised embedding is two tables, of values and of scales, and each is matched
// alone.
#include "ir/encoding/encoding.h"
#include "ir/ops.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/pack.h"
#include "ir/tensor/views.h"
#include "passes/passes.h"

enum { LARGE_TABLE = 1 << 16 };

// The large weight whose whole rows `op` gathers, or a null value.
static MlirValue table_of(plumb_builder *b, MlirOperation op, plumb_op_kind kind) {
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
  bool is_large = plumb_maker_of(b, table) == kind && plumb_dim_value(count) >= LARGE_TABLE;
  return takes_rows && is_large ? table : (MlirValue){0};
}

static MlirValue embedding_of(plumb_builder *b, MlirOperation op) {
  return table_of(b, op, PLUMB_OP_CONSTANT);
}

static int64_t rows_of(plumb_builder *b, MlirOperation gather) {
  return plumb_dim_value(plumb_size_of(b, plumb_operand(gather, 0), 0));
}

// The gather's index, as the gather would clamp it.
static MlirValue clamped_row(plumb_builder *b, MlirOperation gather) {
  MlirValue index = plumb_binary_with(b, PLUMB_MAX, plumb_operand(gather, 1), 0);
  return plumb_binary_with(b, PLUMB_MIN, index, (double)rows_of(b, gather) - 1);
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
  MlirValue index = clamped_row(b, gather), indices[2];
  indices[0] = plumb_binary_with(b, PLUMB_DIV, index, PLUMB_PANEL);
  indices[1] = plumb_binary_with(b, PLUMB_REM, index, PLUMB_PANEL);
  MlirValue source = plumb_move_axis(b, panels, 2, 1);
  source = plumb_unsqueeze(b, source, plumb_axis_range(2, plumb_rank_of(b, index) + 1));
  plumb_replace(b, gather, plumb_gather(b, source, 2, indices));
}

// Where the rows of a table lie in blocked weights, of which each is a column. An element is put
// together from `pieces` bit fields, the first in its low bits. Piece i of element j of row r is at
// bit shifts[i][j] of the byte
//
//   r / panel * panel_bytes + r % panel * column_bytes + offsets[i][j].
typedef struct table_layout {
  int64_t width, panel, panel_bytes, column_bytes;
  int pieces, piece_bits;
  int64_t *offsets;
  uint32_t *shifts;
  plumb_type type;  // Of what the pieces make: u8 for values, and else the scales' type.
  uint8_t addend;   // Packing may have taken this off each byte of values.
} table_layout;

// Guesses from the table's type and width whether it holds the values or the scales of `weights`.
// The layout has no pieces if it can hold neither.
static table_layout guess_layout(plumb_builder *b, MlirOperation gather, MlirValue weights) {
  const plumb_encoding *e = plumb_encoding_of(b, weights);
  plumb_block_layout block = plumb_layout_of(e);
  plumb_type type = plumb_type_of(b, plumb_result(gather));
  int64_t blocks = plumb_dim_value(plumb_size_of(b, weights, 1));
  table_layout l = {.width = plumb_dim_value(plumb_size_of(b, plumb_result(gather), -1)),
                    .panel = e->panel,
                    .panel_bytes = blocks * block.size};
  bool are_values = (type == PLUMB_U8 || type == PLUMB_I8) && e->values == PLUMB_U8 &&
                    l.width * 8 <= blocks * e->block * e->bits;
  bool are_scales = plumb_is_float(type) && e->scale && l.width % blocks == 0;
  if (!are_values && !are_scales) return l;
  l.type = are_values ? PLUMB_U8 : e->scale;
  l.column_bytes = are_values ? e->k_group : (int64_t)plumb_type_size(e->scale);
  l.piece_bits = are_values ? e->bits : 8;
  l.pieces = 8 * (int)plumb_type_size(l.type) / l.piece_bits;
  l.offsets = PLUMB_NEW(b->arena, int64_t, (size_t)(l.pieces * l.width));
  l.shifts = PLUMB_NEW(b->arena, uint32_t, (size_t)(l.pieces * l.width));
  for (int64_t i = 0, at = 0; i < l.pieces; i++)
    for (int64_t j = 0; j < l.width; j++, at++) {
      if (are_scales) {
        l.offsets[at] = j / (l.width / blocks) * block.size + block.scales + i;
        continue;
      }
      int64_t k = j * l.pieces + i, bit = plumb_bit_of_value(e, k % e->block, 0);
      l.offsets[at] = k / e->block * block.size + block.values + bit / 8;
      l.shifts[at] = (uint32_t)(bit % 8);
    }
  return l;
}

// Whether the weights hold the gather's table in that layout. It sets the layout's addend.
static bool blocks_hold_table(plumb_builder *b, MlirOperation gather, MlirValue weights,
                              table_layout *l) {
  const plumb_blob *table = plumb_get_blob(plumb_producer(embedding_of(b, gather)));
  const uint8_t *packed = plumb_get_blob(plumb_producer(weights))->data, *bytes = table->data;
  for (int64_t row = 0, index = 0, rows = rows_of(b, gather); row < rows; row++) {
    const uint8_t *column =
        packed + row / l->panel * l->panel_bytes + row % l->panel * l->column_bytes;
    for (int64_t j = 0; j < l->width; j++, index++) {
      uint32_t bits = 0, mask = (1U << l->piece_bits) - 1;
      for (int64_t i = 0, at = j; i < l->pieces; i++, at += l->width)
        bits |= (column[l->offsets[at]] >> l->shifts[at] & mask) << i * l->piece_bits;
      if (index == 0 && l->type == PLUMB_U8) l->addend = (uint8_t)(bytes[0] - bits);
      bool is_same = l->type == PLUMB_U8 ? (uint8_t)(bits + l->addend) == bytes[index]
                                         : plumb_number_load(l->type, &bits, 0).integer ==
                                               plumb_number_load(table->type, bytes, index).integer;
      if (!is_same) return false;
    }
  }
  return true;
}

// Replaces the gather by the formula of blocks_hold_table.
static void gather_from_blocks(plumb_builder *b, MlirOperation gather, MlirValue weights,
                               const table_layout *l) {
  mlirOperationMoveBefore(plumb_producer(weights), gather);
  plumb_insert_before(b, gather);
  MlirValue row = clamped_row(b, gather), y = plumb_result(gather), bits = {0};
  MlirValue panel = plumb_binary_with(b, PLUMB_DIV, row, (double)l->panel);
  panel = plumb_binary_with(b, PLUMB_MUL, panel, (double)l->panel_bytes);
  MlirValue column = plumb_binary_with(b, PLUMB_REM, row, (double)l->panel);
  column = plumb_add(b, panel, plumb_binary_with(b, PLUMB_MUL, column, (double)l->column_bytes));

  plumb_shape flat = {.rank = 1, .dims = {plumb_count_of(b, weights)}};
  MlirValue source = plumb_reshape(b, weights, &flat);
  source = plumb_unsqueeze(b, source, plumb_axis_range(1, plumb_rank_of(b, y) + 1));
  plumb_shape width = plumb_static_shape(b, 1, &l->width);
  for (int64_t i = 0; i < l->pieces; i++) {
    MlirValue index = plumb_constant(b, PLUMB_I64, &width, l->offsets + i * l->width);
    index = plumb_add(b, column, index);
    MlirValue piece = plumb_cast(b, plumb_gather(b, source, 1, &index), PLUMB_U32);
    MlirValue shifts = plumb_constant(b, PLUMB_U32, &width, l->shifts + i * l->width);
    piece = plumb_binary(b, PLUMB_SHIFT_RIGHT, piece, shifts);
    piece = plumb_binary_with(b, PLUMB_AND, piece, (1 << l->piece_bits) - 1);
    piece = plumb_binary_with(b, PLUMB_SHIFT_LEFT, piece, (double)(i * l->piece_bits));
    bits = i ? plumb_binary(b, PLUMB_OR, bits, piece) : piece;
  }
  if (l->type == PLUMB_U8) {
    bits = plumb_binary_with(b, PLUMB_ADD, bits, l->addend);
  } else {
    bits = plumb_cast(b, bits, l->type == PLUMB_F32 ? PLUMB_U32 : PLUMB_U16);
    bits = plumb_map(b, PLUMB_BITCAST, l->type, &bits);
  }
  plumb_replace(b, gather, plumb_cast(b, bits, plumb_type_of(b, y)));
}

// Makes the gather read `weights`, a packed constant, if they hold its table.
static bool share(plumb_builder *b, MlirOperation gather, MlirValue weights) {
  const plumb_encoding *e = plumb_encoding_of(b, weights);
  if (!e) {
    bool holds = mlirTypeEqual(type_in_panels(b, gather), mlirValueGetType(weights)) &&
                 holds_table(b, weights, gather);
    if (holds) gather_from_panels(b, gather, weights);
    return holds;
  }
  table_layout l = guess_layout(b, gather, weights);
  bool holds = l.pieces && blocks_hold_table(b, gather, weights, &l);
  if (holds) gather_from_blocks(b, gather, weights, &l);
  return holds;
}

// The packed constant that `op` multiplies by, or a null value.
static MlirValue weights_of(plumb_builder *b, MlirOperation op) {
  if (plumb_kind_of(b, op) != PLUMB_OP_CONTRACT || plumb_get_batch(op)) return (MlirValue){0};
  MlirValue weights = plumb_operand(op, 1);
  return plumb_maker_of(b, weights) == PLUMB_OP_CONSTANT ? weights : (MlirValue){0};
}

typedef PLUMB_LIST(MlirOperation) op_list;

static void share_within(plumb_builder *b, MlirOperation function) {
  plumb_table by_rows = {.arena = b->arena};
  PLUMB_EACH_OP(op, plumb_body(function, 0)) {
    if (embedding_of(b, op).ptr) {
      op_list *alike =
          PLUMB_RECORD_FOR(&by_rows, op_list, plumb_size_of(b, plumb_operand(op, 0), 0));
      PLUMB_PUSH(b->arena, *alike, op);
    }
    MlirValue weights = weights_of(b, op);
    if (!weights.ptr || !plumb_only_user(weights).ptr) continue;
    // The gathers are visited last to first, so the weights end up before the earliest.
    op_list *gathers = PLUMB_RECORD_FOR(&by_rows, op_list, plumb_size_of(b, plumb_result(op), -1));
    for (size_t i = gathers->count; i-- > 0;)
      if (gathers->items[i].ptr && share(b, gathers->items[i], weights))
        gathers->items[i] = (MlirOperation){0};
  }
}

// Gives the gather's function a constant of its own, with the elements of another function's.
static bool share_across(plumb_builder *b, MlirOperation gather, MlirValue weights) {
  plumb_insert_before(b, gather);
  MlirOperation copy = plumb_clone(b, plumb_producer(weights), NULL);
  bool holds = share(b, gather, plumb_result(copy));
  if (holds) plumb_share_constant(copy);
  else mlirOperationDestroy(copy);
  return holds;
}

// A multimodal model's embedding is a model of its own, and so another function than the head's.
void plumb_share_tied_weights(plumb_builder *b, MlirOperation module) {
  plumb_table by_columns = {.arena = b->arena};
  PLUMB_EACH_OP(function, plumb_body(module, 0)) {
    share_within(b, function);
    PLUMB_EACH_OP(op, plumb_body(function, 0)) {
      if (!weights_of(b, op).ptr) continue;
      op_list *alike =
          PLUMB_RECORD_FOR(&by_columns, op_list, plumb_size_of(b, plumb_result(op), -1));
      PLUMB_PUSH(b->arena, *alike, op);
    }
  }
  PLUMB_EACH_OP(function, plumb_body(module, 0)) {
    PLUMB_EACH_OP(op, plumb_body(function, 0)) {
      if (!embedding_of(b, op).ptr) continue;
      const op_list *matmuls =
          PLUMB_RECORD_FOR(&by_columns, op_list, plumb_size_of(b, plumb_operand(op, 0), 0));
      for (size_t i = 0; i < matmuls->count; i++)
        if (mlirOperationGetParentOperation(matmuls->items[i]).ptr != function.ptr &&
            share_across(b, op, weights_of(b, matmuls->items[i])))
          break;
    }
  }
}

// Two parameters may get different values, so only a `pack` of the table's own transpose is tied.
void plumb_share_tied_parameters(plumb_builder *b, MlirOperation function) {
  plumb_table gathers = {.arena = b->arena};  // By table.
  PLUMB_EACH_OP(op, plumb_body(function, 0)) {
    MlirValue table = table_of(b, op, PLUMB_OP_PARAMETER);
    if (table.ptr) *plumb_table_at_pointer(&gathers, table.ptr) = op.ptr;
    if (plumb_kind_of(b, op) != PLUMB_OP_PACK) continue;
    plumb_view view;
    MlirValue columns = plumb_operand(op, 0), source = plumb_split_view(b, columns, &view);
    MlirOperation gather = {*plumb_table_at_pointer(&gathers, source.ptr)};
    if (!gather.ptr ||
        !mlirTypeEqual(type_in_panels(b, gather), mlirValueGetType(plumb_result(op))) ||
        !plumb_dim_is(view.shape.dims[1], rows_of(b, gather)) ||
        !plumb_dim_is(view.strides[0], 1) || view.strides[1] != view.shape.dims[0] ||
        source.ptr == columns.ptr)
      continue;
    if (mlirOperationIsBeforeInBlock(gather, plumb_producer(columns)))
      mlirOperationMoveBefore(plumb_producer(columns), gather);
    gather_from_panels(b, gather, plumb_result(op));
    *plumb_table_at_pointer(&gathers, source.ptr) = NULL;
  }
}
