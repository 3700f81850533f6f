// sink_dequantize.c: moves a `dequantize` of weights to where a kernel can compute it as it loads.
//
// A gather, such as an embedding, takes its rows from the narrow values and from their parameters,
// and only those rows are dequantised. A matmul dequantises only its right operand, so one whose
// weights are on the left is transposed: W x = (xᵀ Wᵀ)ᵀ.
#include "passes/quant/sink_dequantize.h"

#include <stdlib.h>

#include "ir/tensor/constants.h"
#include "ir/tensor/dequantize.h"
#include "ir/tensor/ranges.h"
#include "ir/tensor/views.h"
#include "ir/tensor/weights.h"
#include "passes/layout/pack.h"
#include "passes/passes.h"
#include "passes/quant/blocks.h"
#include "passes/quant/weight_formula.h"
#include "passes/weights/fold_weights.h"
#include "support/fatal.h"

static bool is_narrow(plumb_builder *b, MlirValue x) {
  return plumb_weight_formula_of(b, x).quantized.values.ptr;
}

void plumb_swap_matmul_operands(plumb_builder *b, MlirOperation op) {
  MlirValue weights = plumb_operand(op, 0), x = plumb_operand(op, 1);
  int batch = (int)plumb_get_batch(op), k_rank = (int)plumb_get_depth(op);
  // The axes of the weights' rows become the one axis of columns that a right operand has.
  const plumb_shape *old = plumb_shape_of(b, weights);
  int first_k = old->rank - k_rank;
  plumb_shape shape = {0};
  for (int i = 0; i < batch; i++) plumb_add_axis(b, &shape, old->dims[i]);
  plumb_add_axis(b, &shape,
                 plumb_shape_product(&b->symbols, old, plumb_axis_range(batch, first_k)));
  for (int i = first_k; i < old->rank; i++) plumb_add_axis(b, &shape, old->dims[i]);
  weights = plumb_move_axis(b, plumb_reshape(b, weights, &shape), batch, -1);
  MlirValue y = plumb_contract(b, plumb_move_axis(b, x, -1, batch), weights, batch, k_rank);
  y = plumb_move_axis(b, y, -1, -2);
  plumb_replace(b, op, plumb_reshape(b, y, plumb_shape_of(b, plumb_result(op))));
}

// An operand of the `dequantize`, with one entry for each block along each axis.
typedef struct table {
  MlirValue entries;
  int64_t blocks[PLUMB_RANK_LIMIT];  // Their lengths, where 0 and 1 mean that there are none.
  bool has_nibbles;                  // An entry is the two values of its block, less `lowest`.
  int lowest;
} table;

typedef struct lookup {
  int count;  // Of the indices.
  MlirValue indices[PLUMB_RANK_LIMIT];
  plumb_shape source;
  bool takes_rows;  // No index varies along the result's last axis, so that may be cut into blocks.
} lookup;

static table table_of_parameter(plumb_builder *b, const lookup *l, MlirValue x) {
  table t = {.entries = x};
  const plumb_shape *shape = plumb_shape_of(b, x);
  plumb_elements elements = plumb_read_constant(b, x);
  for (int i = 0; i < shape->rank; i++) {
    if (i >= l->count && (i < shape->rank - 1 || !l->takes_rows)) continue;
    int64_t length = plumb_block_length(elements.data, shape, i);
    t.blocks[i] = length ? length : plumb_dim_value(shape->dims[i]);
  }
  free(elements.owned);
  for (int i = 0; i < shape->rank; i++)
    if (t.blocks[i] > 1)
      t.entries = plumb_slice(b, t.entries, i, plumb_dim_of(b, 0),
                              plumb_dim_ceil_div(shape->dims[i], t.blocks[i]),
                              plumb_dim_of(b, t.blocks[i]));
  t.entries = plumb_materialize(b, t.entries);
  const plumb_blob *blob = plumb_get_blob(plumb_producer(t.entries));
  plumb_type exact = plumb_narrowest_exact_type(blob->data, blob->count);
  MlirValue narrow = plumb_evaluated(b, plumb_cast(b, t.entries, exact));
  if (narrow.ptr) t.entries = narrow;
  return t;
}

static table table_of_values(plumb_builder *b, const lookup *l, MlirValue x) {
  table t = {.entries = x};
  plumb_shape shape = *plumb_shape_of(b, x);
  plumb_type type = plumb_type_of(b, x);
  int last = shape.rank - 1;
  if (plumb_type_size(type) != 1 || !l->takes_rows || plumb_dim_value(shape.dims[last]) % 2)
    return t;
  int64_t count = plumb_dim_value(plumb_count_of(b, x));
  plumb_elements values = plumb_read_constant(b, x);
  plumb_range range = plumb_range_of_elements(type, values.data, count);
  if (range.high - range.low < 16) {
    t = (table){.has_nibbles = true, .lowest = (int)range.low};
    t.blocks[last] = 2;
    uint8_t *pairs = plumb_need(calloc((size_t)count / 2, 1));
    for (int64_t i = 0; i < count; i++)
      pairs[i / 2] |= (uint8_t)(values.data[i] - t.lowest) << i % 2 * 4;
    shape.dims[last] = plumb_dim_ceil_div(shape.dims[last], 2);
    t.entries = plumb_owned_constant(b, PLUMB_U8, &shape, pairs);
  }
  free(values.owned);
  return t;
}

// For an operand whose values are not known until the module opens. Only its views can show blocks.
static table table_of_formula(plumb_builder *b, const lookup *l, MlirValue x) {
  table t = {.entries = x};
  int last = l->source.rank - 1;
  int64_t width = plumb_dim_value(plumb_size_of(b, x, last));
  for (int64_t block = 2; l->takes_rows && block <= width; block *= 2)
    if (plumb_repeats_in_blocks(b, x, last, block)) t.blocks[last] = block;
  if (t.blocks[last])
    x = plumb_slice(b, x, last, plumb_dim_of(b, 0),
                    plumb_dim_of(b, (width - 1) / t.blocks[last] + 1),
                    plumb_dim_of(b, t.blocks[last]));
  t.entries = plumb_copy_of(b, x);  // An initialiser makes it, so that no run does.
  return t;
}

// What the gather would take from the operand that `t` stands for, which has elements of `type`.
static MlirValue look_up(plumb_builder *b, const lookup *l, const table *t, plumb_type type) {
  int last = l->source.rank - 1 - l->count;  // Of the result.
  int64_t block = l->takes_rows ? t->blocks[l->source.rank - 1] : 1;
  MlirValue indices[PLUMB_RANK_LIMIT];
  for (int i = 0; i < l->count; i++) {
    indices[i] = l->indices[i];
    if (t->blocks[i] > 1)
      indices[i] = plumb_binary_with(b, PLUMB_DIV, indices[i], (double)t->blocks[i]);
  }
  MlirValue y = plumb_gather(b, t->entries, l->count, indices);
  if (!t->has_nibbles) y = plumb_cast(b, y, type);
  if (last < 0 || block <= 1 || (!t->has_nibbles && plumb_dim_is(plumb_size_of(b, y, last), 1)))
    return y;

  // Each entry is repeated along a new last axis, which then merges with the one before it.
  plumb_shape rows = *plumb_shape_of(b, y), split = rows;
  plumb_add_axis(b, &split, plumb_dim_of(b, block));
  y = plumb_broadcast(b, plumb_unsqueeze(b, y, plumb_axis(last + 1)), &split);
  if (t->has_nibbles) {
    static const uint8_t shifts[] = {0, 4};
    plumb_shape pair = {.rank = 1, .dims = {plumb_dim_of(b, 2)}};
    y = plumb_binary(b, PLUMB_SHIFT_RIGHT, y, plumb_constant(b, PLUMB_U8, &pair, shifts));
    y = plumb_cast(b, plumb_binary_with(b, PLUMB_AND, y, 15), type);
    y = plumb_binary_with(b, PLUMB_ADD, y, t->lowest);
  }
  rows.dims[last] = plumb_dim_times(rows.dims[last], block);
  return plumb_narrow(b, plumb_reshape(b, y, &rows), last, plumb_dim_of(b, 0),
                      l->source.dims[l->source.rank - 1]);
}

// A gather reads a view of a constant where it lies. Any other operand is computed now.
static table table_of(plumb_builder *b, const lookup *l, MlirValue x, bool is_values) {
  plumb_view view;
  bool is_stored = plumb_is_stored(b, plumb_split_view(b, x, &view));
  table as_it_is = {.entries = is_stored ? x : (MlirValue){0}};
  x = plumb_without_broadcast(b, x, plumb_axis_range(l->count, l->source.rank));
  if ((is_stored && !is_values) || !plumb_depends_only_on_weights(b, x)) return as_it_is;
  if (plumb_is_from_parameters(b, x)) return is_stored ? as_it_is : table_of_formula(b, l, x);
  x = plumb_evaluated(b, x);
  if (!x.ptr || !plumb_is_constant(b, x) ||
      !plumb_can_afford(b, 2 * (double)plumb_bytes_to_read(b, x)))
    return as_it_is;
  return is_values ? table_of_values(b, l, x) : table_of_parameter(b, l, x);
}

// Replaces the values or an f32 parameter by what the gather takes of it. False if it cannot.
static bool gather_operand(plumb_builder *b, const lookup *l, MlirValue *x, bool is_values,
                           const plumb_shape *result) {
  plumb_number number;
  plumb_type type = plumb_type_of(b, *x);
  if (plumb_known_splat(b, *x, &number)) {
    *x = plumb_number_constant(b, type, number);
  } else {
    table t = table_of(b, l, *x, is_values);
    if (!t.entries.ptr) return false;
    *x = look_up(b, l, &t, type);
  }
  *x = plumb_broadcast(b, *x, result);
  return true;
}

static void gather_before_dequantizing(plumb_builder *b, MlirOperation op) {
  MlirValue source = plumb_operand(op, 0), y = plumb_result(op);
  plumb_weight_formula f = plumb_weight_formula_of(b, source);
  if (!f.quantized.values.ptr || plumb_dim_is(plumb_count_of(b, source), 0)) return;
  int rank = plumb_rank_of(b, y);
  lookup l = {.count = (int)plumb_operand_count(op) - 1, .source = *plumb_shape_of(b, source)};
  l.takes_rows = rank > 0 && l.source.rank < PLUMB_RANK_LIMIT;
  for (int i = 0; i < l.count; i++) {
    l.indices[i] = plumb_operand(op, (size_t)i + 1);
    if (rank > 0) l.indices[i] = plumb_without_broadcast(b, l.indices[i], plumb_axis(rank - 1));
    l.takes_rows = l.takes_rows && plumb_dim_is(plumb_size_of(b, l.indices[i], -1), 1);
  }
  const plumb_shape *shape = plumb_shape_of(b, y);
  for (int i = 0; i < PLUMB_DEQUANTIZE_OPERANDS; i++) {
    MlirValue *operand = &f.quantized.operands[i];
    if (operand->ptr && !gather_operand(b, &l, operand, i == PLUMB_VALUES, shape)) return;
  }
  MlirValue rows = plumb_decomposed(b, f.quantized, f.type);
  for (const plumb_weight_step *step = f.steps; step < f.steps + f.step_count; step++) {
    if (step->fn == PLUMB_CAST) {
      rows = plumb_cast(b, rows, step->type);
      continue;
    }
    MlirValue operand = plumb_cast_beneath_views(b, step->operand, PLUMB_F32);
    if (!gather_operand(b, &l, &operand, false, shape)) return;
    rows = plumb_binary(b, step->fn, rows, plumb_cast(b, operand, step->type));
  }
  plumb_replace(b, op, rows);
}

static void sink(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  plumb_op_kind kind = plumb_kind_of(b, op);
  if (kind == PLUMB_OP_GATHER) gather_before_dequantizing(b, op);
  else if (plumb_needs_packing(b, op) && plumb_get_depth(op) &&
           is_narrow(b, plumb_operand(op, 0)) && !is_narrow(b, plumb_operand(op, 1)))
    plumb_swap_matmul_operands(b, op);
}

void plumb_sink_dequantize(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, sink, NULL);
  plumb_erase_unused(b, function);
}
