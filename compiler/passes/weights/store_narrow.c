// store_narrow.c: the passes of --weights, which round the large float weights of matmuls,
// convolutions and embeddings to fewer bits. Each becomes a `dequantize`, as if the model had been
// quantised before it was exported, so the later passes and the kernels need nothing of their own.
//
//   f16, bf16                        y = x dequantize(halves)
//   int8, and an int4 convolution    y = x dequantize(values, scales)
//   an int4 matmul                   y = (x * factors) dequantize(values, scales)
//   an int8 or int4 embedding        y = dequantize(values, scales)[i] * factors + means
//   and a matmul of the same sizes   y = (x * factors) dequantize(values, scales) + x · means
//
// In int4, the last two are also whitened if they are large. roundable.h says which weights are
// rounded, and quant/rounding.h and quant/equalizer.h how. An embedding that is tied to a matmul
// gets the same values as the matmul's weights, and share-tied-weights finds that out.
#include <float.h>
#include <stdlib.h>

#include "ir/encoding/int8_blocks.h"
#include "ir/remarks.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/dequantize.h"
#include "ir/tensor/magnitudes.h"
#include "ir/tensor/views.h"
#include "passes/layout/pack.h"
#include "passes/passes.h"
#include "passes/quant/rounding.h"
#include "passes/quant/sink_dequantize.h"
#include "passes/weights/fold_weights.h"
#include "passes/weights/roundable.h"
#include "support/fatal.h"

// A block is a whole number of those of int8 activations, so that the two meet in dot products.
enum { BLOCK = PLUMB_LONGEST_INT8_BLOCK, LONG_BLOCK = 2 * BLOCK };
// Fewer rows say little about their channels, and do not repay the vectors of an equalizer.
enum { FEWEST_EQUALIZED_ROWS = 64 };
enum { FEWEST_WHITENED_ROWS = 1 << 14 };  // Its matrices then add at most 3%.

static const double largest_f16 = 65504, least_normal_f16 = 0x1p-14;

typedef struct format {
  int bits;
  plumb_type half;  // The type, if there are 16 bits.
} format;
static const format as_f16 = {.bits = 16, .half = PLUMB_F16};

// Weights as an operation reads them. They are rounded once for all that read the same value.
typedef struct matrix {
  MlirValue operand;
  // The same as a constant under views, with no repeats and with K as its last axes. A matmul's or
  // a convolution's columns have been moved to `column_axis` for that. For a gather it is -1.
  MlirValue in_rows;
  int column_axis;
  int64_t rows, k;
  format format;  // It has no bits if the weights stay as they are.
  plumb_block_quantizer quantizer;
  MlirValue rounded;
} matrix;

typedef struct reader {
  MlirOperation op;
  matrix *weights;
  struct reader *next_sibling;  // A later linear layer of the same activations.
} reader;

typedef struct narrower {
  format format;
  plumb_table verdicts;    // For plumb_is_roundable.
  plumb_table matrices;    // By operand and column axis.
  plumb_table embeddings;  // By rows and width.
  plumb_table siblings;    // The last reader of each left operand.
  plumb_table scaled;      // The activations times their factors, by value, equalizer and block.
  PLUMB_LIST(reader *) readers;
  PLUMB_LIST(MlirOperation) factor_tables;
} narrower;

static bool is_embedding(const matrix *m) { return m->column_axis < 0; }

// Whether it multiplies rows by one matrix. Only such a matmul can take int8 activations.
static bool is_linear_layer(plumb_builder *b, MlirOperation op) {
  return plumb_kind_of(b, op) == PLUMB_OP_CONTRACT && !plumb_get_batch(op) &&
         plumb_get_depth(op) == 1;
}

// Whether a constant is finite, and its type would hold it so many times larger. A further factor
// of 2 is kept spare, since a rounded weight may exceed the largest.
static bool can_grow(plumb_builder *b, MlirValue constant, double factor) {
  double largest = plumb_type_of(b, constant) == PLUMB_F16 ? largest_f16 : FLT_MAX;
  return 2 * factor * plumb_magnitudes_of(b, constant).greatest <= largest;
}

// Whether rounding the constant can neither overflow nor leave only zeros and subnormals.
static bool is_in_range(plumb_builder *b, MlirValue constant, format f) {
  if (f.half != PLUMB_F16) return can_grow(b, constant, 1);
  double greatest = plumb_magnitudes_of(b, constant).greatest;
  return greatest <= largest_f16 && (greatest >= least_normal_f16 || greatest == 0);
}

// Where the input channels are too few to fill a block, as in a first or a depthwise convolution,
// integers would save little and cost much accuracy.
static format format_for(plumb_builder *b, MlirOperation op, MlirValue in_rows, format wanted) {
  bool fills_blocks = plumb_dim_value(plumb_size_of(b, in_rows, -1)) >= BLOCK;
  format f = wanted.half || fills_blocks ? wanted : as_f16;
  if (8 * (int)plumb_type_size(plumb_type_of(b, in_rows)) <= f.bits ||
      !plumb_is_constant(b, in_rows) ||
      !plumb_can_afford(b, plumb_bytes_in(b, in_rows) + (double)plumb_bytes_to_read(b, in_rows)))
    return (format){0};
  if (is_in_range(b, in_rows, f)) return f;
  plumb_remark_slow_path(b, op,
                         "--weights leaves weights as they are, since some are infinite or NaN, or "
                         "they lie beyond the range of the narrower type.");
  return (format){0};
}

static matrix matrix_of(plumb_builder *b, MlirOperation op, MlirValue operand, int column_axis,
                        format wanted) {
  MlirValue plain = plumb_plain_values_of(b, operand), x = plain.ptr ? plain : operand;
  int rank = plumb_rank_of(b, x), first_k = column_axis < 0 ? rank - 1 : column_axis + 1;
  x = plumb_without_broadcast(b, x, plumb_axis_range(0, rank));
  if (column_axis >= 0) x = plumb_move_axis(b, x, -1, column_axis);
  int64_t rows = plumb_dim_value(
      plumb_shape_product(&b->symbols, plumb_shape_of(b, x), plumb_axis_range(0, first_k)));
  format f = format_for(b, op, x, wanted);
  bool is_conv = plumb_kind_of(b, op) == PLUMB_OP_CONV;
  return (matrix){
      .operand = operand,
      .in_rows = x,
      .column_axis = column_axis,
      .rows = rows,
      .k = plumb_dim_value(plumb_count_of(b, x)) / rows,
      .format = f,
      .quantizer = {.bits = f.bits, .block = BLOCK, .cancels_errors = is_conv && f.bits == 4}};
}

static void **embedding_like(narrower *n, const matrix *m) {
  return plumb_table_at(&n->embeddings, (int64_t[]){m->rows, m->k}, 2 * sizeof(int64_t));
}

static void move_weights_right(plumb_builder *b, MlirOperation op, void *user) {
  narrower *n = user;
  if (plumb_kind_of(b, op) == PLUMB_OP_CONTRACT &&
      plumb_is_roundable(b, &n->verdicts, op, 0, n->format.bits))
    plumb_swap_matmul_operands(b, op);
}

static void find_reader(plumb_builder *b, MlirOperation op, void *user) {
  narrower *n = user;
  plumb_op_kind kind = plumb_kind_of(b, op);
  if (kind == PLUMB_OP_CONSTANT && plumb_is_factor_table(b, plumb_result(op)))
    PLUMB_PUSH(b->arena, n->factor_tables, op);
  size_t operand = kind != PLUMB_OP_GATHER;
  if (!plumb_is_roundable(b, &n->verdicts, op, operand, n->format.bits)) return;
  MlirValue x = plumb_operand(op, operand);
  int column_axis = kind == PLUMB_OP_GATHER ? -1 : (int)plumb_get_batch(op);
  const uintptr_t key[] = {(uintptr_t)x.ptr, (uintptr_t)column_axis, is_linear_layer(b, op)};
  matrix *m = plumb_table_record(&n->matrices, key, sizeof key, sizeof *m);
  if (!m->operand.ptr) *m = matrix_of(b, op, x, column_axis, n->format);
  if (!m->format.bits) return;

  reader *r = plumb_arena_copy(b->arena, &(reader){.op = op, .weights = m}, sizeof *r);
  PLUMB_PUSH(b->arena, n->readers, r);
  if (is_embedding(m)) *embedding_like(n, m) = m;
  if (!is_linear_layer(b, op)) return;
  reader **last = (reader **)plumb_table_at_pointer(&n->siblings, plumb_operand(op, 0).ptr);
  if (*last) (*last)->next_sibling = r;
  *last = r;
}

static plumb_weight_rows rows_of(plumb_builder *b, const matrix *m, plumb_elements elements) {
  return (plumb_weight_rows){
      .type = plumb_type_of(b, m->in_rows), .data = elements.data, .rows = m->rows, .k = m->k};
}

// Whether the weights are an embedding, or have the sizes of one, as a language model's head does.
// If the two are tied they must be rounded alike, so nothing but their elements may decide how.
static bool is_like_embedding(plumb_builder *b, narrower *n, const reader *r) {
  return is_embedding(r->weights) || (is_linear_layer(b, r->op) && *embedding_like(n, r->weights));
}

// With eight bits, only embeddings and heads gain enough by an equalizer.
static bool lacks_equalizer(plumb_builder *b, narrower *n, const reader *r) {
  const matrix *m = r->weights;
  bool gains = is_like_embedding(b, n, r) || (m->format.bits == 4 && is_linear_layer(b, r->op));
  return gains && !m->quantizer.equalizer && !m->format.half && m->rows >= FEWEST_EQUALIZED_ROWS &&
         can_grow(b, m->in_rows, 2 * PLUMB_EQUALIZER_RANGE);
}

// Whitening needs f32, with room to spare in its range.
static bool repays_whitening(plumb_builder *b, const matrix *m) {
  return m->format.bits == 4 && m->rows >= FEWEST_WHITENED_ROWS &&
         plumb_type_of(b, m->operand) == PLUMB_F32 &&
         plumb_magnitudes_of(b, m->in_rows).greatest <= largest_f16;
}

static void equalize_like_embedding(plumb_builder *b, matrix *m) {
  plumb_equalizer *e = PLUMB_NEW(b->arena, plumb_equalizer, 1);
  double *energies = PLUMB_NEW(b->arena, double, (size_t)m->k);
  plumb_elements elements = plumb_read_constant(b, m->in_rows);
  plumb_weight_rows rows = rows_of(b, m, elements);
  plumb_find_means(b->arena, e, rows);
  plumb_add_channel_energies(e, rows, energies);
  plumb_find_factors(b->arena, e, energies, m->k);
  if (repays_whitening(b, m)) plumb_find_whitening(b->arena, e, rows);
  free(elements.owned);
  m->quantizer.equalizer = e;
}

// Linear layers of the same activations share an equalizer, so that those activations are scaled
// and quantised only once.
static void equalize_with_siblings(plumb_builder *b, narrower *n, const reader *first) {
  int64_t k = first->weights->k;
  plumb_equalizer *e = PLUMB_NEW(b->arena, plumb_equalizer, 1);
  double *energies = PLUMB_NEW(b->arena, double, (size_t)k);
  PLUMB_LIST(matrix *) widening = {0};
  for (const reader *r = first; r; r = r->next_sibling) {
    matrix *m = r->weights;
    if (!lacks_equalizer(b, n, r) || is_like_embedding(b, n, r)) continue;
    plumb_elements elements = plumb_read_constant(b, m->in_rows);
    plumb_add_channel_energies(e, rows_of(b, m, elements), energies);
    free(elements.owned);
    m->quantizer.equalizer = e;
    if (m->rows >= 2 * k && k % LONG_BLOCK == 0) PLUMB_PUSH(b->arena, widening, m);
  }
  plumb_find_factors(b->arena, e, energies, k);
  // The gate and up projections of a gated MLP hold about half of a language model's weights. Their
  // longer blocks pay for the equalizers and the code, so the module stays within 4.5 bits a
  // weight.
  for (size_t i = 0; widening.count > 1 && i < widening.count; i++)
    widening.items[i]->quantizer.block = LONG_BLOCK;
}

// A scale for each block, as one for each weight of the matrix.
static MlirValue scales_of(plumb_builder *b, const matrix *m, int64_t blocks, float *scales) {
  int64_t block = m->quantizer.block;
  plumb_shape each = plumb_static_shape(b, 3, (int64_t[]){m->rows, blocks, 1});
  plumb_shape repeated = plumb_static_shape(b, 3, (int64_t[]){m->rows, blocks, block});
  plumb_shape padded = plumb_static_shape(b, 2, (int64_t[]){m->rows, blocks * block});
  MlirValue x = plumb_broadcast(b, plumb_owned_constant(b, PLUMB_F32, &each, scales), &repeated);
  x = plumb_narrow(b, plumb_reshape(b, x, &padded), 1, plumb_dim_of(b, 0), plumb_dim_of(b, m->k));
  return plumb_reshape(b, x, plumb_shape_of(b, m->in_rows));
}

// What replaces the matrix's operand. It is made beside that, where every reader can use it.
static MlirValue rounded(plumb_builder *b, const matrix *m) {
  plumb_insert_before(b, plumb_producer(m->operand));
  size_t count = (size_t)(m->rows * m->k);
  plumb_require_memory(b, plumb_bytes_to_read(b, m->in_rows) + count * sizeof(uint16_t), 1);
  plumb_elements elements = plumb_read_constant(b, m->in_rows);
  const plumb_shape *shape = plumb_shape_of(b, m->in_rows);
  plumb_quantized q = {0};
  if (m->format.half) {
    uint16_t *halves = plumb_need(malloc(count * sizeof *halves));
    plumb_round_to_halves(rows_of(b, m, elements), m->format.half, halves);
    free(elements.owned);
    q.values = plumb_owned_constant(b, m->format.half, shape, halves);
  } else {
    int64_t blocks = (m->k + m->quantizer.block - 1) / m->quantizer.block;
    int8_t *values = plumb_need(malloc(count));
    float *scales = plumb_need(malloc((size_t)(m->rows * blocks) * sizeof *scales));
    plumb_quantize_weight_blocks(rows_of(b, m, elements), m->quantizer, values, scales);
    free(elements.owned);
    q.values = plumb_owned_constant(b, PLUMB_I8, shape, values);
    q.scale = scales_of(b, m, blocks, scales);
  }
  MlirValue y = plumb_dequantize(b, q, plumb_type_of(b, m->operand));
  if (!is_embedding(m)) y = plumb_move_axis(b, y, m->column_axis, -1);
  return plumb_broadcast(b, y, plumb_shape_of(b, m->operand));
}

// A vector of the matrix's equalizer, in the type of the activations.
static MlirValue vector_of(plumb_builder *b, const matrix *m, const float *elements) {
  plumb_shape channels = plumb_static_shape(b, 1, &m->k);
  return plumb_cast(b, plumb_constant(b, PLUMB_F32, &channels, elements),
                    plumb_type_of(b, m->rounded));
}

// The result of a copy of `op`, from which a replacement for op's own can be computed.
static MlirValue repeated_result(plumb_builder *b, MlirOperation op) {
  MlirValue *operands = PLUMB_NEW(b->arena, MlirValue, plumb_operand_count(op));
  for (size_t i = 0; i < plumb_operand_count(op); i++) operands[i] = plumb_operand(op, i);
  return plumb_result(plumb_clone(b, op, operands));
}

// x A for the rows of an embedding, or x Aᵀ for the activations of a head, with equalizer.h's A.
static MlirValue unwhitened(plumb_builder *b, const matrix *m, MlirValue x) {
  const plumb_equalizer *e = m->quantizer.equalizer;
  if (!e->basis) return x;
  plumb_shape tall = plumb_static_shape(b, 2, (int64_t[]){m->k, PLUMB_WHITENED_DIRECTIONS});
  plumb_shape wide = plumb_static_shape(b, 2, (int64_t[]){PLUMB_WHITENED_DIRECTIONS, m->k});
  MlirValue first = plumb_constant(b, PLUMB_F32, &tall, e->basis);
  MlirValue second = plumb_constant(b, PLUMB_F32, &wide, e->restoring);
  if (!is_embedding(m)) {
    MlirValue basis = first;
    first = plumb_move_axis(b, second, 1, 0);
    second = plumb_move_axis(b, basis, 1, 0);
  }
  return plumb_add(b, x, plumb_contract(b, plumb_contract(b, x, first, 0, 1), second, 0, 1));
}

static void undo_equalizer_of_gather(plumb_builder *b, const reader *r) {
  const matrix *m = r->weights;
  MlirValue rows = unwhitened(b, m, repeated_result(b, r->op));
  rows = plumb_mul(b, rows, vector_of(b, m, m->quantizer.equalizer->factors));
  plumb_replace(b, r->op, plumb_add(b, rows, vector_of(b, m, m->quantizer.equalizer->means)));
}

static void undo_equalizer_of_matmul(plumb_builder *b, narrower *n, const reader *r) {
  const matrix *m = r->weights;
  const plumb_equalizer *e = m->quantizer.equalizer;
  MlirValue x = plumb_operand(r->op, 0);
  const void *key[] = {x.ptr, e, b->block.ptr};
  MlirValue *scaled = plumb_table_record(&n->scaled, (const void *)key, sizeof key, sizeof *scaled);
  if (!scaled->ptr) *scaled = unwhitened(b, m, plumb_mul(b, x, vector_of(b, m, e->factors)));
  mlirOperationSetOperand(r->op, 0, *scaled);
  if (!e->means) return;
  MlirValue shift = plumb_mul(b, x, vector_of(b, m, e->means));
  shift = plumb_reduce(b, PLUMB_ADD, shift, plumb_axis(plumb_rank_of(b, x) - 1));
  plumb_replace(b, r->op, plumb_add(b, repeated_result(b, r->op), shift));
}

// A convolution of one tap is a linear layer on each pixel. Returns that, or else the convolution.
static MlirOperation as_linear_layer(plumb_builder *b, MlirOperation conv) {
  MlirValue x = plumb_operand(conv, 0), weights = plumb_operand(conv, 1);
  plumb_window window = plumb_get_window(conv);
  const plumb_shape *shape = plumb_shape_of(b, weights);
  plumb_axes taps = plumb_axis_range(0, window.rank);
  if (plumb_get_groups(conv) != 1 ||
      !plumb_dim_is(plumb_shape_product(&b->symbols, shape, taps), 1))
    return conv;
  x = plumb_windows(b, x, &window, shape->dims, plumb_like(b, x, 0));
  x = plumb_squeeze(b, x, taps << (window.rank + 1));
  MlirValue y = plumb_contract(b, x, plumb_squeeze(b, weights, taps), 0, 1);
  plumb_replace(b, conv, y);
  return plumb_producer(y);
}

static void round_weights(plumb_builder *b, narrower *n, reader *r) {
  matrix *m = r->weights;
  if (lacks_equalizer(b, n, r)) {
    if (is_like_embedding(b, n, r)) equalize_like_embedding(b, m);
    else equalize_with_siblings(b, n, r);
  }
  if (!m->rounded.ptr) m->rounded = rounded(b, m);
  mlirOperationSetOperand(r->op, !is_embedding(m), m->rounded);
  if (m->format.half) return;
  plumb_insert_before(b, r->op);
  if (plumb_kind_of(b, r->op) == PLUMB_OP_CONV) r->op = as_linear_layer(b, r->op);
  if (is_linear_layer(b, r->op)) plumb_set_int8_block(b, r->op, BLOCK);
  if (!m->quantizer.equalizer) return;
  if (is_embedding(m)) undo_equalizer_of_gather(b, r);
  else undo_equalizer_of_matmul(b, n, r);
}

// Such a table can outweigh a layer. A few bits would not do for it, but in f16 each factor is off
// by at most 2^-12.
static void round_factor_table(plumb_builder *b, MlirOperation constant) {
  plumb_insert_before(b, constant);
  matrix m = matrix_of(b, constant, plumb_result(constant), -1, as_f16);
  if (m.format.bits) plumb_replace(b, constant, rounded(b, &m));
}

static void store_weights(plumb_builder *b, MlirOperation module, format wanted) {
  narrower n = {.format = wanted};
  n.verdicts = n.matrices = n.embeddings = n.siblings = n.scaled = (plumb_table){.arena = b->arena};
  b->budget.keeps_weights_small = true;
  plumb_walk(b, module, move_weights_right, &n);
  plumb_walk(b, module, find_reader, &n);
  for (size_t i = 0; i < n.readers.count; i++) round_weights(b, &n, n.readers.items[i]);
  for (size_t i = 0; i < n.factor_tables.count; i++)
    round_factor_table(b, n.factor_tables.items[i]);
  PLUMB_EACH_OP(function, plumb_body(module, 0)) plumb_sink_dequantize(b, function);
}

void plumb_store_weights_f16(plumb_builder *b, MlirOperation module) {
  store_weights(b, module, as_f16);
}

void plumb_store_weights_bf16(plumb_builder *b, MlirOperation module) {
  store_weights(b, module, (format){.bits = 16, .half = PLUMB_BF16});
}

void plumb_store_weights_int8(plumb_builder *b, MlirOperation module) {
  store_weights(b, module, (format){.bits = 8});
}

void plumb_store_weights_int4(plumb_builder *b, MlirOperation module) {
  store_weights(b, module, (format){.bits = 4});
}
