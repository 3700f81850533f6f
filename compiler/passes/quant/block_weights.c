// block_weights.c: packs the narrow weights of a float matmul in the blocks of
// ir/encoding/encoding.h. The blocks are the longest in which the parameters are constant, and the
// encoding is the smallest that holds the weights exactly: the fewest bits that the values span,
// and only those parameters that have an effect.
//
// Weights from a parameter file have no values yet. Their encoding is the smallest that their views
// and their types prove to be enough, and block_formula.c packs them when the module opens.
//
// The kernel dequantises the weights as it loads them, unless the matmul allows int8 activations. A
// CPU then quantises those, and multiplies integers.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ir/encoding/encoding.h"
#include "ir/encoding/int8_blocks.h"
#include "ir/remarks.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/dequantize.h"
#include "ir/tensor/pack.h"
#include "ir/tensor/ranges.h"
#include "ir/tensor/views.h"
#include "ir/tensor/weights.h"
#include "passes/layout/pack.h"
#include "passes/passes.h"
#include "passes/quant/bit_fields.h"
#include "passes/quant/block_formula.h"
#include "passes/quant/blocks.h"
#include "passes/weights/fold_weights.h"
#include "support/fatal.h"

// The operands of a `dequantize`, as arrays [matrices, columns, k] of values and [matrices,
// columns, blocks] of parameters. An absent parameter has no data.
typedef struct weights {
  plumb_elements operands[PLUMB_DEQUANTIZE_OPERANDS];
  plumb_bit_fields fields;  // If it has bytes, the values are read from these, and have no data.
  plumb_type type;          // Of the values.
  int64_t matrices, columns, k, blocks;
  int lowest;  // It is taken off 8-bit values and their zero points, so that all are unsigned.
} weights;

static int64_t parameter_count(const weights *w) { return w->matrices * w->columns * w->blocks; }

static float parameter_at(const weights *w, int operand, int64_t index) {
  float x = 0;
  if (w->operands[operand].data) memcpy(&x, w->operands[operand].data + index * sizeof x, sizeof x);
  return x;
}

static double zero_point_at(const weights *w, int64_t index) {
  return (double)parameter_at(w, PLUMB_ZERO_POINT, index) - w->lowest;
}

// The longest block of an encoding in which a parameter is constant, or less than the shortest.
// `parameter` is [batch..., columns, K...].
static int64_t longest_block(plumb_builder *b, const weights *w, MlirValue parameter, int batch) {
  int64_t proven = plumb_proven_block_length(b, parameter, batch + 1);
  if (proven) return proven;
  if (!plumb_is_constant(b, parameter) ||
      !plumb_can_afford(b, (double)plumb_bytes_to_read(b, parameter)))
    return 0;
  plumb_shape shape = plumb_static_shape(b, 2, (int64_t[]){w->matrices * w->columns, w->k});
  plumb_elements elements = plumb_read_constant(b, parameter);
  int64_t length = plumb_block_length(elements.data, &shape, 1);
  free(elements.owned);
  return plumb_common_block_length(PLUMB_LONGEST_BLOCK, length);
}

// Returns 0 if the parameters change too often for any block.
static int choose_block(plumb_builder *b, const weights *w, plumb_quantized q, int batch,
                        int shortest) {
  int64_t block = PLUMB_LONGEST_BLOCK;
  for (int i = PLUMB_ZERO_POINT; i < PLUMB_DEQUANTIZE_OPERANDS; i++) {
    int64_t longest = q.operands[i].ptr ? longest_block(b, w, q.operands[i], batch) : block;
    if (longest < block) block = longest;
  }
  // A CPU's KC blocks begin at multiples of the last K axis, so blocks that divide it are
  // dequantised only once. Below 32 rows, more parameters would cost more than that gains.
  int64_t run = plumb_dim_value(plumb_size_of(b, q.values, -1));
  while (block > 32 && run % block) block /= 2;
  while (block > shortest && block / 2 >= w->k) block /= 2;
  return block >= PLUMB_SHORTEST_BLOCK ? (int)block : 0;
}

// A parameter's first element in each block, as [batch..., columns, blocks].
static MlirValue once_per_block(plumb_builder *b, const weights *w, MlirValue parameter, int batch,
                                int block) {
  plumb_view view = plumb_whole_view(b, parameter);
  view.shape.rank = batch + 1;
  plumb_add_view_axis(b, &view, plumb_dim_of(b, w->blocks), plumb_dim_of(b, block));
  return plumb_apply_view(b, parameter, &view);
}

static void choose_bits(plumb_builder *b, weights *w, MlirValue values, plumb_encoding *e) {
  e->values = w->type;
  e->bits = 16;
  if (plumb_type_size(w->type) != 1) return;
  const char *known = w->operands[PLUMB_VALUES].data;
  plumb_range range;
  if (w->fields.bytes) range = (plumb_range){.low = 0, .high = (1 << w->fields.bits) - 1};
  else if (known) range = plumb_range_of_elements(w->type, known, w->matrices * w->columns * w->k);
  else range = plumb_range_of_stored(b, values);
  e->values = PLUMB_U8;
  e->bits = e->k_group > 1 ? 2 : 4;
  while ((range.high - range.low) >> e->bits) e->bits *= 2;
  if (range.low < 0 || range.high >> e->bits) w->lowest = (int)range.low;
}

// The zero points, less `lowest`, lie from `low` to `high`.
static void choose_zero_point_within(double low, double high, bool are_whole, plumb_encoding *e) {
  bool are_bytes = are_whole && low >= 0 && high <= UINT8_MAX;
  bool fit_u8 = are_bytes && e->k_group > 1;
  bool fit_i16 = are_whole && e->k_group == 1 && e->panel > 1 && fmax(-low, high) <= INT16_MAX;
  if (are_bytes && low == high && (low == 0 || e->scale)) e->shared_zero_point = (int)low;
  else e->zero_point = fit_u8 ? PLUMB_U8 : fit_i16 ? PLUMB_I16 : PLUMB_F32;
}

static void choose_zero_point(const weights *w, plumb_encoding *e) {
  double low = INFINITY, high = -INFINITY;
  bool are_whole = true;
  for (int64_t i = 0; i < parameter_count(w); i++) {
    double zero_point = zero_point_at(w, i);
    are_whole &= zero_point == rint(zero_point);
    low = fmin(low, zero_point);
    high = fmax(high, zero_point);
  }
  choose_zero_point_within(low, high, are_whole, e);
}

// Decoding is bound by the bytes that it reads, of which f32 scales would be a fifth. Most were
// computed from bf16 or f16 weights, and are exact in that type.
static plumb_type choose_scale(const weights *w, const plumb_encoding *e) {
  if (!w->operands[PLUMB_SCALE].data) return PLUMB_NO_TYPE;
  if (e->panel == 1) return PLUMB_F32;
  return plumb_narrowest_exact_type(w->operands[PLUMB_SCALE].data, parameter_count(w));
}

// Writes the parameters of one column of a block.
static void write_parameters(const weights *w, const plumb_encoding *e, int64_t index,
                             uint8_t *block, int64_t column) {
  plumb_block_layout at = plumb_layout_of(e);
  plumb_number scale = {.real = parameter_at(w, PLUMB_SCALE, index)},
               zero_point = {.real = zero_point_at(w, index)},
               offset = {.real = parameter_at(w, PLUMB_OFFSET, index)};
  if (e->zero_point && e->zero_point != PLUMB_F32)
    zero_point = (plumb_number){.integer = (int64_t)zero_point.real};
  if (e->scale) plumb_number_store(e->scale, block + at.scales, column, scale);
  if (e->zero_point) plumb_number_store(e->zero_point, block + at.zero_points, column, zero_point);
  if (e->has_offset) plumb_number_store(PLUMB_F32, block + at.offsets, column, offset);
}

// Writes one column of a block, from row `first` of line `line` of the values on. `to` starts as
// zeros.
static void write_values(const weights *w, const plumb_encoding *e, int64_t line, int64_t first,
                         uint8_t *to, int64_t column) {
  int64_t rows = first + e->block < w->k ? e->block : w->k - first;
  uint8_t split[PLUMB_LONGEST_BLOCK];
  const uint8_t *from = split;
  if (w->fields.bytes) plumb_read_bit_fields(&w->fields, line, first, rows, split);
  else
    from = (const uint8_t *)w->operands[PLUMB_VALUES].data +
           (line * w->k + first) * (int64_t)plumb_type_size(w->type);
  for (int64_t row = 0, bit = 0; row < rows; row += e->k_group, bit += e->bits) {
    if (e->bits == 16) {
      memcpy(to + 2 * (row * e->panel + column), from + 2 * row, 2);
      continue;
    }
    uint8_t *group = to + (bit / 8 * e->panel + column) * e->k_group;
    for (int i = 0; i < e->k_group && row + i < rows; i++)
      group[i] |= (uint8_t)(from[row + i] - w->lowest) << bit % 8;
  }
}

// `shape` holds the batch axes.
static MlirValue encode(plumb_builder *b, const weights *w, const plumb_encoding *e,
                        plumb_shape shape) {
  int64_t panels = (w->columns + e->panel - 1) / e->panel;
  plumb_block_layout at = plumb_layout_of(e);
  uint8_t *bytes = plumb_need(calloc((size_t)(w->matrices * panels * w->blocks), (size_t)at.size));
  for (int64_t matrix = 0, line = 0; matrix < w->matrices; matrix++)
    for (int64_t column = 0; column < w->columns; column++, line++) {
      uint8_t *block = bytes + (matrix * panels + column / e->panel) * w->blocks * at.size;
      for (int64_t i = 0, row = 0; i < w->blocks; i++, row += e->block, block += at.size) {
        write_parameters(w, e, line * w->blocks + i, block, column % e->panel);
        write_values(w, e, line, row, block + at.values, column % e->panel);
      }
    }
  plumb_add_axis(b, &shape, plumb_dim_of(b, panels));
  plumb_add_axis(b, &shape, plumb_dim_of(b, w->blocks));
  plumb_add_axis(b, &shape, plumb_dim_of(b, at.size));
  MlirValue packed = plumb_owned_constant(b, PLUMB_U8, &shape, bytes);
  mlirValueSetType(packed, plumb_encoded_type(b, PLUMB_U8, &shape, e));
  return packed;
}

// The type that f32 scales were widened from, which therefore holds them.
static plumb_type stored_type_of(plumb_builder *b, MlirValue scale) {
  MlirValue leaf = plumb_strip_views(b, scale), source = plumb_plain_values_of(b, leaf);
  if (plumb_is_map(b, leaf, PLUMB_CAST)) source = plumb_operand(plumb_producer(leaf), 0);
  plumb_type type = source.ptr ? plumb_type_of(b, source) : PLUMB_F32;
  return type == PLUMB_F16 || type == PLUMB_BF16 ? type : PLUMB_F32;
}

// `e` has its block and its k-group. The rest is chosen without reading a value.
static MlirValue encode_parameters(plumb_builder *b, weights *w, plumb_quantized q, int batch,
                                   plumb_encoding e) {
  choose_bits(b, w, q.values, &e);
  if (q.scale.ptr) e.scale = e.panel > 1 ? stored_type_of(b, q.scale) : PLUMB_F32;
  plumb_range zero = q.zero_point.ptr ? plumb_range_of_stored(b, q.zero_point) : (plumb_range){0};
  choose_zero_point_within((double)zero.low - w->lowest, (double)zero.high - w->lowest,
                           zero.low != INT64_MIN, &e);
  for (int i = PLUMB_ZERO_POINT; i < PLUMB_DEQUANTIZE_OPERANDS; i++)
    if (q.operands[i].ptr) q.operands[i] = once_per_block(b, w, q.operands[i], batch, e.block);
  return plumb_block_formula(b, q, batch, &e, w->lowest);
}

// What a matmul asks of the encoding of its weights.
typedef struct request {
  int batch, panel;
  int int8_block;  // If it is not 0, the weights should be in k-groups, in blocks at least as long.
} request;

// The operands of q are [batch..., columns, K...]. Returns a null value if they cannot be encoded.
static MlirValue encode_weights(plumb_builder *b, plumb_quantized q, request r,
                                bool has_parameters) {
  plumb_shape shape = *plumb_shape_of(b, q.values);
  weights w = {.type = plumb_type_of(b, q.values), .columns = plumb_dim_value(shape.dims[r.batch])};
  w.matrices =
      plumb_dim_value(plumb_shape_product(&b->symbols, &shape, plumb_axis_range(0, r.batch)));
  w.k = plumb_dim_value(plumb_count_of(b, q.values)) / w.matrices / w.columns;
  plumb_encoding e = {.panel = r.panel, .k_group = 1, .has_offset = q.offset.ptr};
  e.block = choose_block(b, &w, q, r.batch, r.int8_block ? r.int8_block : PLUMB_SHORTEST_BLOCK);
  if (!e.block) return (MlirValue){0};
  if (r.int8_block && e.block >= r.int8_block && plumb_type_size(w.type) == 1 && q.scale.ptr &&
      !q.offset.ptr)
    e.k_group = PLUMB_LANE_BYTES;
  w.blocks = (w.k + e.block - 1) / e.block;
  if (has_parameters) return encode_parameters(b, &w, q, r.batch, e);

  // Padding a single column to a panel multiplies its size.
  double bytes = (w.columns < r.panel ? r.panel : 2) * plumb_bytes_in(b, q.values);
  w.fields = plumb_bit_fields_of(b, q.values);
  if (w.fields.bytes) q.values = (MlirValue){0};
  for (int i = 0; i < PLUMB_DEQUANTIZE_OPERANDS; i++) {
    if (!q.operands[i].ptr) continue;
    if (i != PLUMB_VALUES) q.operands[i] = once_per_block(b, &w, q.operands[i], r.batch, e.block);
    if (!plumb_is_constant(b, q.operands[i])) return (MlirValue){0};
    bytes += (double)plumb_bytes_to_read(b, q.operands[i]);
  }
  if (!plumb_can_afford(b, bytes)) return (MlirValue){0};

  for (int i = 0; i < PLUMB_DEQUANTIZE_OPERANDS; i++)
    if (q.operands[i].ptr) w.operands[i] = plumb_read_constant(b, q.operands[i]);
  choose_bits(b, &w, q.values, &e);
  e.scale = choose_scale(&w, &e);
  choose_zero_point(&w, &e);
  shape.rank = r.batch;
  MlirValue packed = encode(b, &w, &e, shape);
  for (int i = 0; i < PLUMB_DEQUANTIZE_OPERANDS; i++) free(w.operands[i].owned);
  return packed;
}

// `x` is [batch..., columns, K...]. Returns a null value if it cannot be encoded.
static MlirValue packed_weights(plumb_builder *b, MlirValue x, request r) {
  if (plumb_rank_of(b, x) + 2 > PLUMB_RANK_LIMIT || plumb_dim_is(plumb_count_of(b, x), 0) ||
      !plumb_depends_only_on_weights(b, x))
    return (MlirValue){0};
  plumb_quantized q = plumb_quantized_of(b, x);
  bool has_parameters = false;
  for (int i = 0; i < PLUMB_DEQUANTIZE_OPERANDS; i++)
    has_parameters |= q.operands[i].ptr && plumb_is_from_parameters(b, q.operands[i]);
  if (has_parameters) return encode_weights(b, q, r, true);
  for (int i = 0; i < PLUMB_DEQUANTIZE_OPERANDS; i++) {
    if (!q.operands[i].ptr || (i == PLUMB_VALUES && plumb_bit_fields_of(b, q.values).bytes))
      continue;
    q.operands[i] = plumb_evaluated(b, q.operands[i]);
    if (!q.operands[i].ptr || !plumb_is_constant(b, q.operands[i])) return (MlirValue){0};
  }
  MlirValue packed = encode_weights(b, q, r, false);
  plumb_erase_if_dead(b, plumb_producer(q.values));  // This frees the values that were unpacked.
  return packed;
}

// The quantised form of x, which is [M..., K]. K is padded with zeros to whole blocks.
static MlirValue in_int8_blocks(plumb_builder *b, MlirValue x, int64_t block) {
  plumb_shape shape = *plumb_shape_of(b, x);
  int k = shape.rank - 1;
  shape.dims[k] = plumb_dim_ceil_div(shape.dims[k], block);
  x = plumb_padded_to(b, x, k, plumb_dim_times(shape.dims[k], block));
  plumb_add_axis(b, &shape, plumb_dim_of(b, block + PLUMB_INT8_TRAILER_BYTES));
  MlirOperation op = plumb_create_value(b, PLUMB_OP_QUANTIZE_BLOCKS, 1, &x, PLUMB_U8, &shape);
  plumb_set_int8_block(b, op, block);
  return plumb_result(op);
}

typedef struct packer {
  int panel;
  plumb_type type_for_f32;  // In which the kernel multiplies.
  plumb_table packed;       // The matmuls of one block that share weights share their packed form.
} packer;

static MlirValue packed_right_operand(plumb_builder *b, MlirOperation op, packer *p) {
  MlirValue rhs = plumb_operand(op, 1);
  request r = {.batch = (int)plumb_get_batch(op), .panel = p->panel};
  if (p->panel > 1 && !r.batch && plumb_get_depth(op) == 1 &&
      plumb_rank_of(b, plumb_result(op)) < PLUMB_RANK_LIMIT)
    r.int8_block = (int)plumb_get_int8_block(op);
  const uintptr_t key[] = {(uintptr_t)rhs.ptr, (uintptr_t)b->block.ptr, (uintptr_t)r.batch,
                           (uintptr_t)r.int8_block};
  struct {
    bool was_tried;
    MlirValue packed;
  } *known = plumb_table_record(&p->packed, (const void *)key, sizeof key, sizeof *known);
  if (known->was_tried) return known->packed;
  known->was_tried = true;
  rhs = plumb_without_broadcast(b, rhs, plumb_axis_range(0, r.batch));
  return known->packed = packed_weights(b, plumb_move_axis(b, rhs, -1, r.batch), r);
}

static void pack(plumb_builder *b, MlirOperation op, void *user) {
  packer *p = user;
  if (!plumb_needs_packing(b, op) || !plumb_get_depth(op) ||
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
  bool multiplies_integers = plumb_encoding_of(b, packed)->k_group > 1;
  if (!multiplies_integers && p->panel > 1 && plumb_has_int8_block(op))
    plumb_remark_slow_path(b, op,
                           "A matmul that allows int8 activations multiplies floats, since its "
                           "weights are not one matrix of integers with a scale for each block.");
  if (multiplies_integers) operands[0] = in_int8_blocks(b, operands[0], plumb_get_int8_block(op));
  MlirOperation matmul = plumb_clone_as(b, op, operands, PLUMB_F32, plumb_shape_of(b, y));
  if (multiplies_integers) plumb_set_depth(b, matmul, 2);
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
