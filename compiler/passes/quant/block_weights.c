// block_weights.c: packs the narrow weights of a float matmul in the blocks of
// ir/encoding/encoding.h, which the kernel dequantises as it loads them. The encoding is the
// smallest that holds the weights exactly: 4 bits if the values span no more, the longest blocks in
// which the parameters are constant, and only those parameters that have an effect.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ir/encoding/encoding.h"
#include "ir/remarks.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/dequantize.h"
#include "ir/tensor/ranges.h"
#include "ir/tensor/views.h"
#include "passes/layout/pack.h"
#include "passes/passes.h"
#include "passes/quant/blocks.h"
#include "passes/weights/fold_weights.h"
#include "support/fatal.h"

// The operands of a `dequantize` as arrays [matrices, columns, k]. An absent parameter has no data.
typedef struct weights {
  plumb_elements operands[PLUMB_DEQUANTIZE_OPERANDS];
  plumb_type type;  // Of the values.
  int64_t matrices, columns, k;
  int lowest;  // It is taken off 8-bit values and their zero points, so that all are unsigned.
} weights;

static float parameter_at(const weights *w, int operand, int64_t index) {
  float x = 0;
  if (w->operands[operand].data) memcpy(&x, w->operands[operand].data + index * sizeof x, sizeof x);
  return x;
}

static double zero_point_at(const weights *w, int64_t index) {
  return (double)parameter_at(w, PLUMB_ZERO_POINT, index) - w->lowest;
}

// Returns 0 if the parameters change too often for any block. `run` is the length of the last K
// axis. A CPU's KC blocks begin at its multiples, so blocks that divide it are dequantised only
// once.
static int choose_block(plumb_builder *b, const weights *w, int64_t run) {
  plumb_shape shape = plumb_static_shape(b, 2, (int64_t[]){w->matrices * w->columns, w->k});
  int64_t block = PLUMB_LONGEST_BLOCK;
  for (int i = PLUMB_ZERO_POINT; i < PLUMB_DEQUANTIZE_OPERANDS; i++)
    if (w->operands[i].data)
      block = plumb_common_block_length(block, plumb_block_length(w->operands[i].data, &shape, 1));
  // Below 32 rows, more parameters would cost more than the padding of the last block.
  while (block > 32 && run % block) block /= 2;
  while (block > PLUMB_SHORTEST_BLOCK && block / 2 >= w->k) block /= 2;
  return block >= PLUMB_SHORTEST_BLOCK ? (int)block : 0;
}

// Its `block` is 0 if there is none that fits.
static plumb_encoding choose_encoding(plumb_builder *b, weights *w, int64_t run, int panel) {
  plumb_encoding e = {.values = w->type,
                      .bits = 16,
                      .block = choose_block(b, w, run),
                      .panel = panel,
                      .has_scale = w->operands[PLUMB_SCALE].data,
                      .has_offset = w->operands[PLUMB_OFFSET].data};
  int64_t rows = w->matrices * w->columns;
  if (plumb_type_size(w->type) == 1) {
    plumb_range range =
        plumb_range_of_elements(w->type, w->operands[PLUMB_VALUES].data, rows * w->k);
    e.values = PLUMB_U8;
    e.bits = range.high - range.low < 16 ? 4 : 8;
    if (range.low < 0 || range.high >> e.bits) w->lowest = (int)range.low;
  }
  for (int64_t row = 0; e.block && row < rows; row++)
    for (int64_t index = row * w->k; index < (row + 1) * w->k; index += e.block) {
      double zero_point = zero_point_at(w, index);
      bool fits_i16 = panel > 1 && fabs(zero_point) <= INT16_MAX && zero_point == rint(zero_point);
      if (zero_point != 0 && e.zero_point != PLUMB_F32)
        e.zero_point = fits_i16 ? PLUMB_I16 : PLUMB_F32;
    }
  return e;
}

// Writes one column of a block, whose first weight is at `index`. `block` starts as zeros.
static void write_column(const weights *w, const plumb_encoding *e, int64_t index, int64_t rows,
                         uint8_t *block, int64_t column) {
  plumb_block_layout at = plumb_layout_of(e);
  plumb_number scale = {.real = parameter_at(w, PLUMB_SCALE, index)},
               zero_point = {.real = zero_point_at(w, index)},
               offset = {.real = parameter_at(w, PLUMB_OFFSET, index)};
  if (e->zero_point == PLUMB_I16) zero_point = (plumb_number){.integer = (int64_t)zero_point.real};
  if (e->has_scale) plumb_number_store(PLUMB_F32, block + at.scales, column, scale);
  if (e->zero_point) plumb_number_store(e->zero_point, block + at.zero_points, column, zero_point);
  if (e->has_offset) plumb_number_store(PLUMB_F32, block + at.offsets, column, offset);
  const uint8_t *from = (const uint8_t *)w->operands[PLUMB_VALUES].data;
  uint8_t *to = block + at.values;
  for (int64_t row = 0, bit = 0; row < rows; row++, bit += e->bits) {
    if (e->bits == 16) memcpy(to + 2 * (row * e->panel + column), from + 2 * (index + row), 2);
    else to[bit / 8 * e->panel + column] |= (uint8_t)(from[index + row] - w->lowest) << bit % 8;
  }
}

// `shape` holds the batch axes.
static MlirValue encode(plumb_builder *b, const weights *w, const plumb_encoding *e,
                        plumb_shape shape) {
  int64_t panels = (w->columns + e->panel - 1) / e->panel,
          blocks = (w->k + e->block - 1) / e->block;
  int64_t size = plumb_layout_of(e).size;
  uint8_t *bytes = plumb_need(calloc((size_t)(w->matrices * panels * blocks), (size_t)size));
  for (int64_t matrix = 0; matrix < w->matrices; matrix++)
    for (int64_t column = 0; column < w->columns; column++) {
      uint8_t *block = bytes + (matrix * panels + column / e->panel) * blocks * size;
      for (int64_t row = 0; row < w->k; row += e->block, block += size)
        write_column(w, e, (matrix * w->columns + column) * w->k + row,
                     row + e->block < w->k ? e->block : w->k - row, block, column % e->panel);
    }
  plumb_add_axis(b, &shape, plumb_dim_of(b, panels));
  plumb_add_axis(b, &shape, plumb_dim_of(b, blocks));
  plumb_add_axis(b, &shape, plumb_dim_of(b, size));
  MlirValue packed = plumb_owned_constant(b, PLUMB_U8, &shape, bytes);
  mlirValueSetType(packed, plumb_encoded_type(b, PLUMB_U8, &shape, e));
  return packed;
}

// `x` is [batch..., columns, K...]. Returns a null value if it cannot be encoded.
static MlirValue packed_weights(plumb_builder *b, MlirValue x, int batch, int panel) {
  plumb_shape shape = *plumb_shape_of(b, x);
  if (shape.rank + 2 > PLUMB_RANK_LIMIT || plumb_dim_is(plumb_count_of(b, x), 0) ||
      !plumb_depends_only_on_weights(b, x))
    return (MlirValue){0};
  plumb_quantized q = plumb_quantized_of(b, x);
  double bytes = 0;
  for (int i = 0; i < PLUMB_DEQUANTIZE_OPERANDS; i++) {
    if (!q.operands[i].ptr) continue;
    q.operands[i] = plumb_evaluated(b, q.operands[i]);
    if (!q.operands[i].ptr || !plumb_is_constant(b, q.operands[i])) return (MlirValue){0};
    bytes += (double)plumb_bytes_to_read(b, q.operands[i]);
  }
  // Padding a single column to a panel multiplies its size.
  int64_t columns = plumb_dim_value(shape.dims[batch]), padding = columns < panel ? panel : 2;
  if (!plumb_can_afford(b, bytes + (double)padding * plumb_bytes_in(b, q.values)))
    return (MlirValue){0};

  plumb_axes batch_axes = plumb_axis_range(0, batch);
  weights w = {.type = plumb_type_of(b, q.values), .columns = columns};
  w.matrices = plumb_dim_value(plumb_shape_product(&b->symbols, &shape, batch_axes));
  w.k = plumb_dim_value(plumb_count_of(b, x)) / w.matrices / columns;
  for (int i = 0; i < PLUMB_DEQUANTIZE_OPERANDS; i++)
    if (q.operands[i].ptr) w.operands[i] = plumb_read_constant(b, q.operands[i]);
  plumb_encoding e = choose_encoding(b, &w, plumb_dim_value(shape.dims[shape.rank - 1]), panel);
  shape.rank = batch;
  MlirValue packed = e.block ? encode(b, &w, &e, shape) : (MlirValue){0};
  for (int i = 0; i < PLUMB_DEQUANTIZE_OPERANDS; i++) {
    free(w.operands[i].owned);
    if (q.operands[i].ptr) plumb_erase_if_dead(b, plumb_producer(q.operands[i]));
  }
  return packed;
}

typedef struct packer {
  int panel;
  plumb_type type_for_f32;  // In which the kernel multiplies.
  plumb_table packed;       // The matmuls of one block that share weights share their packed form.
} packer;

static MlirValue packed_right_operand(plumb_builder *b, MlirOperation op, packer *p) {
  MlirValue rhs = plumb_operand(op, 1);
  const void *key[] = {rhs.ptr, b->block.ptr, plumb_batch_attr(op).ptr};
  struct {
    bool was_tried;
    MlirValue packed;
  } *known = plumb_table_record(&p->packed, (const void *)key, sizeof key, sizeof *known);
  if (known->was_tried) return known->packed;
  known->was_tried = true;
  int batch = (int)plumb_get_batch(op);
  rhs = plumb_without_broadcast(b, rhs, plumb_axis_range(0, batch));
  return known->packed = packed_weights(b, plumb_move_axis(b, rhs, -1, batch), batch, p->panel);
}

static void pack(plumb_builder *b, MlirOperation op, void *user) {
  packer *p = user;
  if (!plumb_is_unpacked_matmul(b, op) || !plumb_get_depth(op) ||
      !plumb_is_dequantized(b, plumb_operand(op, 1)))
    return;
  MlirValue y = plumb_result(op);
  plumb_type type = plumb_type_of(b, y);
  plumb_type multiplied = type == PLUMB_F32 ? p->type_for_f32 : p->panel == 1 ? type : PLUMB_F32;
  // A CPU widens plain f16 and bf16 in its registers, and a GPU may multiply them as they are.
  MlirValue plain = plumb_plain_values_of(b, plumb_operand(op, 1));
  if (plain.ptr && (p->panel > 1 || plumb_type_of(b, plain) == multiplied)) return;
  MlirValue packed = packed_right_operand(b, op, p);
  if (!packed.ptr) {
    plumb_remark_slow_path(b, op,
                           "Quantised weights are widened before a matmul reads them, since they "
                           "are not constants whose scales hold for blocks of 8 or more along K.");
    return;
  }
  MlirValue operands[] = {plumb_cast_beneath(b, plumb_operand(op, 0), multiplied), packed};
  MlirOperation matmul = plumb_clone_as(b, op, operands, PLUMB_F32, plumb_shape_of(b, y));
  plumb_replace(b, op, plumb_cast(b, plumb_result(matmul), type));
}

void plumb_pack_in_blocks(plumb_builder *b, MlirOperation function, int panel,
                          plumb_type type_for_f32) {
  packer p = {.panel = panel, .type_for_f32 = type_for_f32, .packed.arena = b->arena};
  plumb_walk(b, function, pack, &p);
  plumb_erase_unused(b, function);
}

void plumb_pack_quantized_weights(plumb_builder *b, MlirOperation function) {
  plumb_pack_in_blocks(b, function, PLUMB_PANEL, PLUMB_F32);
}
