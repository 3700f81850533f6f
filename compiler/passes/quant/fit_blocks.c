// fit_blocks.c: a matmul dequantises its weights as it loads them only if they are one `dequantize`
// whose parameters are constant in blocks of 8 or more along K. This pass rewrites other quantised
// weights into that form, so that they are not widened to f32:
//
//   weights that are divided, or scaled or shifted again   the steps fold into the parameters
//   a scale for each input channel                         x (s W) = (x s) W
//   a permuting g_idx, or blocks that are no multiple of 8 x W = x[order] W[order], where `order`
//                                                          groups channels with equal parameters
//                                                          and pads each group to whole blocks
//   zero points that change with each channel              they are subtracted when compiling
//
// A convolution is treated as a matmul: either has its input channels as the last axis of its left
// operand, and as the last but one of its right.
#include <math.h>
#include <stdlib.h>

#include "ir/encoding/encoding.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/magnitudes.h"
#include "ir/tensor/ranges.h"
#include "ir/tensor/views.h"
#include "passes/layout/pack.h"
#include "passes/passes.h"
#include "passes/quant/blocks.h"
#include "passes/quant/weight_formula.h"
#include "passes/weights/fold_weights.h"

// In bits for each weight. Subtracting zero points makes 16 of 8, so regrouping is preferred to it
// up to the first. Beyond the second it would save nothing.
enum { CHEAP_REGROUPING = 12, F32_BITS = 32 };
// Scales are multiplied together only if that stays this many binades from 1, well within f32.
enum { MAX_EXPONENT = 100 };

typedef struct layer {
  plumb_builder *b;
  int batch, channel_axis;  // Of the weights.
  int64_t channels;         // In each group of a convolution.
  plumb_quantized weights;
  MlirValue channel_scale;  // A vector that multiplies the activations, or null.
} layer;

// The elements of a formula of weights. They may be as large as the weights in f32, so they are
// released as soon as they have been read.
typedef struct reading {
  MlirValue formula, constant;
  plumb_elements elements;  // They have no data if x cannot be evaluated.
} reading;

static reading read_weights(plumb_builder *b, MlirValue x) {
  reading r = {.formula = x, .constant = plumb_evaluated(b, x)};
  if (r.constant.ptr && plumb_is_constant(b, r.constant) &&
      plumb_can_afford(b, (double)plumb_bytes_to_read(b, r.constant)))
    r.elements = plumb_read_constant(b, r.constant);
  return r;
}

static void release(plumb_builder *b, reading r) {
  free(r.elements.owned);
  if (r.constant.ptr && r.constant.ptr != r.formula.ptr)
    plumb_erase_if_dead(b, plumb_producer(r.constant));
}

// Whether a parameter, which may be null, is constant in the shortest blocks.
static bool fits(const layer *l, MlirValue parameter) {
  plumb_builder *b = l->b;
  if (!parameter.ptr) return true;
  parameter = plumb_move_axis(b, parameter, -1, l->batch);
  if (plumb_proven_block_length(b, parameter, l->batch + 1)) return true;
  parameter = plumb_without_broadcast(b, parameter, plumb_axis_range(0, l->batch + 1));
  const plumb_shape *shape = plumb_shape_of(b, parameter);
  plumb_shape rows = {.rank = 2};
  rows.dims[0] = plumb_shape_product(&b->symbols, shape, plumb_axis_range(0, l->batch + 1));
  rows.dims[1] =
      plumb_shape_product(&b->symbols, shape, plumb_axis_range(l->batch + 1, shape->rank));
  reading r = read_weights(b, parameter);
  bool has_blocks =
      r.elements.data && plumb_block_length(r.elements.data, &rows, 1) % PLUMB_SHORTEST_BLOCK == 0;
  release(b, r);
  return has_blocks;
}

// Of a formula of weights. The greatest is infinite if it cannot be evaluated.
static plumb_magnitudes magnitudes_of(plumb_builder *b, MlirValue x) {
  x = plumb_evaluated(b, plumb_strip_views(b, x));
  if (x.ptr && plumb_is_constant(b, x)) return plumb_magnitudes_of(b, x);
  return (plumb_magnitudes){.least = 0, .greatest = INFINITY};
}

// x times y, where x may be null for 1. A single number multiplies beneath the other's views, which
// then still show its blocks.
static MlirValue times(plumb_builder *b, MlirValue x, MlirValue y) {
  plumb_number number;
  if (!x.ptr) return y;
  for (int turn = 0; turn < 2; turn++) {
    MlirValue factor = turn ? x : y, other = turn ? y : x;
    if (plumb_known_splat(b, factor, &number))
      return plumb_under_same_views(
          b, other, plumb_binary_with(b, PLUMB_MUL, plumb_strip_views(b, other), number.real));
  }
  return plumb_mul(b, x, y);
}

// A step's operand in f32, as a factor to multiply by or a term to add.
static MlirValue factor_or_term(plumb_builder *b, plumb_weight_step step) {
  MlirValue stored = plumb_cast(b, plumb_strip_views(b, step.operand), PLUMB_F32);
  if (step.fn == PLUMB_DIV) stored = plumb_div(b, plumb_like(b, stored, 1), stored);
  if (step.fn == PLUMB_SUB) stored = plumb_unary(b, PLUMB_NEG, stored);
  return plumb_under_same_views(b, step.operand, stored);
}

// Multiplies the layer's weights by a factor. One that changes with each input channel and with
// nothing else goes to the activations, unless there is an offset, which it must not reach there.
static void scale_layer(layer *l, MlirValue factor, bool has_offset) {
  plumb_builder *b = l->b;
  MlirValue vector = has_offset ? (MlirValue){0} : plumb_vector_along(b, factor, l->channel_axis);
  if (vector.ptr && !fits(l, factor)) {
    l->channel_scale = times(b, l->channel_scale, vector);
    return;
  }
  l->weights.scale = times(b, l->weights.scale, factor);
  if (l->weights.offset.ptr) l->weights.offset = times(b, l->weights.offset, factor);
}

// Makes one `dequantize` of the formula. Returns false if its scales might overflow or underflow.
static bool fold_steps(layer *l, const plumb_weight_formula *f) {
  plumb_builder *b = l->b;
  plumb_weight_step steps[PLUMB_MAX_WEIGHT_STEPS + 2] = {
      {.fn = PLUMB_MUL, .operand = f->quantized.scale},
      {.fn = PLUMB_ADD, .operand = f->quantized.offset}};
  for (int i = 0; i < f->step_count; i++) steps[i + 2] = f->steps[i];
  bool has_offset = false;
  for (size_t i = 0; i < PLUMB_COUNT(steps); i++)
    has_offset |= steps[i].operand.ptr && (steps[i].fn == PLUMB_ADD || steps[i].fn == PLUMB_SUB);

  l->weights =
      (plumb_quantized){.values = f->quantized.values, .zero_point = f->quantized.zero_point};
  double least = 1, greatest = 1;
  for (size_t i = 0; i < PLUMB_COUNT(steps); i++) {
    if (!steps[i].operand.ptr) continue;
    MlirValue x = factor_or_term(b, steps[i]), offset = l->weights.offset;
    if (steps[i].fn == PLUMB_ADD || steps[i].fn == PLUMB_SUB) {
      l->weights.offset = offset.ptr ? plumb_add(b, offset, x) : x;
      continue;
    }
    plumb_magnitudes m = magnitudes_of(b, x);
    least *= fmin(m.least, 1);
    greatest *= fmax(m.greatest, 1);
    scale_layer(l, x, has_offset);
  }
  if (least < ldexp(1, -MAX_EXPONENT) || greatest > ldexp(1, MAX_EXPONENT)) return false;

  // A factor above 1 could make an activation overflow, so a power of two stays with the weights.
  double largest = l->channel_scale.ptr ? magnitudes_of(b, l->channel_scale).greatest : 0;
  if (largest > 1) {
    MlirValue power = plumb_real(b, PLUMB_F32, exp2(ceil(log2(largest))));
    l->channel_scale = plumb_div(b, l->channel_scale, power);
    l->weights.scale =
        times(b, l->weights.scale, plumb_broadcast(b, power, plumb_shape_of(b, l->weights.values)));
  }
  return isfinite(largest);
}

// The input channels in groups, each of which has the same parameters.
typedef struct grouping {
  int64_t *group_of;  // For each channel. Groups are numbered in the order of their first channels.
  int64_t *sizes, count;
  int64_t block;  // Each group is padded to a multiple of it.
  double bits;    // What a weight then takes, or infinity if there is no grouping.
} grouping;

// The number of `key`, where keys are numbered from 0 as they are first seen.
static int64_t number_of(plumb_table *numbers, const void *key, size_t size) {
  int64_t *from_one = plumb_table_record(numbers, key, size, sizeof *from_one);
  if (!*from_one) *from_one = (int64_t)numbers->count;
  return *from_one - 1;
}

// Splits the groups so that a parameter is the same within each. False if it cannot be read.
static bool split_groups(const layer *l, grouping *g, MlirValue parameter) {
  plumb_builder *b = l->b;
  parameter = plumb_move_axis(b, parameter, l->channel_axis, 0);
  parameter = plumb_without_broadcast(b, parameter, plumb_axis_range(1, l->channel_axis + 2));
  size_t row_bytes = (size_t)plumb_bytes_in(b, parameter) / (size_t)l->channels;
  reading r = read_weights(b, parameter);
  plumb_arena *scratch = plumb_arena_within(b->arena);
  plumb_table rows = {.arena = scratch}, pairs = {.arena = scratch};
  for (int64_t c = 0; r.elements.data && c < l->channels; c++) {
    int64_t pair[] = {g->group_of[c],
                      number_of(&rows, r.elements.data + (size_t)c * row_bytes, row_bytes)};
    g->group_of[c] = number_of(&pairs, pair, sizeof pair);
  }
  g->count = (int64_t)pairs.count;
  plumb_arena_free(scratch);
  release(b, r);
  return g->count > 0;
}

static int64_t padded_channels(const grouping *g, int64_t block) {
  int64_t total = 0;
  for (int64_t i = 0; i < g->count; i++) total += (g->sizes[i] + block - 1) / block * block;
  return total;
}

// Finds the groups, and the block with which they take the fewest bits.
static grouping group_channels(const layer *l) {
  plumb_builder *b = l->b;
  grouping g = {.bits = INFINITY};
  if (!plumb_can_afford(b, (double)l->channels * sizeof(int64_t))) return g;
  g.group_of = PLUMB_NEW(b->arena, int64_t, (size_t)l->channels);
  double parameter_bits = 0;
  for (int i = PLUMB_ZERO_POINT; i < PLUMB_DEQUANTIZE_OPERANDS; i++) {
    if (!l->weights.operands[i].ptr) continue;
    if (!split_groups(l, &g, l->weights.operands[i])) return g;
    parameter_bits += F32_BITS;
  }
  g.sizes = PLUMB_NEW(b->arena, int64_t, (size_t)g.count);
  for (int64_t c = 0; c < l->channels; c++) g.sizes[g.group_of[c]]++;
  double value_bits = 8 * (double)plumb_type_size(plumb_type_of(b, l->weights.values));
  for (int64_t block = PLUMB_SHORTEST_BLOCK; block <= PLUMB_LONGEST_BLOCK; block *= 2) {
    double growth = (double)padded_channels(&g, block) / (double)l->channels;
    double bits = growth * (value_bits + parameter_bits / (double)block);
    if (bits >= g.bits) continue;
    g.bits = bits;
    g.block = block;
  }
  return g;
}

// The elements of x at a vector of positions along one axis.
static MlirValue take(plumb_builder *b, MlirValue x, int axis, MlirValue positions) {
  plumb_axes others = plumb_axis_range(0, plumb_rank_of(b, x)) & ~plumb_axis(axis);
  positions = plumb_unsqueeze(b, positions, others);
  x = plumb_unsqueeze(b, plumb_move_axis(b, x, axis, 0), plumb_axis(axis + 1));
  return plumb_gather(b, x, 1, &positions);
}

// A parameter for the channels in `order`: one entry for each block, repeated by views.
static MlirValue regrouped_parameter(const layer *l, MlirValue parameter, MlirValue order,
                                     int64_t block) {
  plumb_builder *b = l->b;
  int axis = l->channel_axis;
  plumb_shape shape = *plumb_shape_of(b, parameter);
  shape.dims[axis] = plumb_count_of(b, order);
  plumb_axes all = plumb_axis_range(0, shape.rank);
  MlirValue entries = plumb_without_broadcast(b, parameter, all);
  if (plumb_dim_is(plumb_size_of(b, entries, axis), 1)) return plumb_broadcast(b, entries, &shape);
  MlirValue firsts =
      plumb_slice(b, order, 0, plumb_dim_of(b, 0), plumb_dim_ceil_div(shape.dims[axis], block),
                  plumb_dim_of(b, block));
  entries = plumb_unsqueeze(b, take(b, entries, axis, firsts), plumb_axis(axis + 1));
  plumb_shape in_blocks = shape;
  plumb_add_axis(b, &in_blocks, shape.dims[axis + 1]);
  in_blocks.dims[axis] = plumb_count_of(b, firsts);
  in_blocks.dims[axis + 1] = plumb_dim_of(b, block);
  return plumb_reshape(b, plumb_broadcast(b, entries, &in_blocks), &shape);
}

// Reorders the weights' channels, and returns the activations in the same order. The padding of a
// group repeats its last channel's weights, and meets activations of zero.
static MlirValue regroup(layer *l, const grouping *g, MlirValue x) {
  plumb_builder *b = l->b;
  int64_t count = padded_channels(g, g->block);
  int64_t *channel_at = PLUMB_NEW(b->arena, int64_t, (size_t)count);
  uint8_t *is_real = PLUMB_NEW(b->arena, uint8_t, (size_t)count);
  int64_t *next = PLUMB_NEW(b->arena, int64_t, (size_t)g->count);
  for (int64_t i = 1; i < g->count; i++)
    next[i] = next[i - 1] + (g->sizes[i - 1] + g->block - 1) / g->block * g->block;
  for (int64_t c = 0; c < l->channels; c++) {
    int64_t position = next[g->group_of[c]]++;
    channel_at[position] = c;
    is_real[position] = true;
  }
  for (int64_t i = 1; i < count; i++)
    if (!is_real[i]) channel_at[i] = channel_at[i - 1];

  plumb_shape shape = plumb_static_shape(b, 1, &count);
  MlirValue order = plumb_constant(b, PLUMB_I64, &shape, channel_at);
  l->weights.values = take(b, l->weights.values, l->channel_axis, order);
  for (int i = PLUMB_ZERO_POINT; i < PLUMB_DEQUANTIZE_OPERANDS; i++)
    if (l->weights.operands[i].ptr)
      l->weights.operands[i] = regrouped_parameter(l, l->weights.operands[i], order, g->block);
  x = take(b, x, plumb_rank_of(b, x) - 1, order);
  if (count == l->channels) return x;
  MlirValue mask = plumb_constant(b, PLUMB_BOOL, &shape, is_real);
  return plumb_select(b, mask, x, plumb_like(b, x, 0));
}

// Subtracts whole zero points from the values, which then have 8 or 16 bits. False if it cannot.
static bool subtract_zero_points(layer *l) {
  plumb_builder *b = l->b;
  plumb_quantized *q = &l->weights;
  if (plumb_is_float(plumb_type_of(b, q->values)) || !fits(l, q->scale) || !fits(l, q->offset))
    return false;
  MlirValue zero_point = plumb_evaluated(b, q->zero_point);
  if (!zero_point.ptr || !plumb_fits_in(b, zero_point, PLUMB_I16)) return false;
  zero_point = plumb_cast_beneath_views(b, zero_point, PLUMB_I32);
  MlirValue difference = plumb_sub(b, plumb_cast(b, q->values, PLUMB_I32), zero_point);
  reading r = read_weights(b, difference);
  plumb_range range = r.elements.data ? plumb_range_of(b, r.constant)
                                      : (plumb_range){.low = INT32_MIN, .high = INT32_MAX};
  release(b, r);
  if (!plumb_range_is_within(range, INT16_MIN, INT16_MAX)) return false;
  bool is_int8 = plumb_range_is_within(range, INT8_MIN, INT8_MAX);
  q->values = plumb_cast(b, difference, is_int8 ? PLUMB_I8 : PLUMB_I16);
  q->zero_point = (MlirValue){0};
  return true;
}

static bool all_fit(const layer *l, plumb_quantized q) {
  return fits(l, q.zero_point) && fits(l, q.scale) && fits(l, q.offset);
}

// Reshapes the last `replaced` axes of x into `count` axes of these sizes.
static MlirValue with_last_axes(plumb_builder *b, MlirValue x, int replaced, int count,
                                const int64_t *sizes) {
  plumb_shape shape = *plumb_shape_of(b, x);
  shape.rank -= replaced;
  for (int i = 0; i < count; i++) plumb_add_axis(b, &shape, plumb_dim_of(b, sizes[i]));
  return plumb_reshape(b, x, &shape);
}

static void fit(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  bool is_conv = plumb_kind_of(b, op) == PLUMB_OP_CONV;
  if (!is_conv && !(plumb_needs_packing(b, op) && plumb_get_depth(op))) return;
  MlirValue x = plumb_operand(op, 0), old = plumb_operand(op, 1);
  layer l = {.b = b, .batch = (int)plumb_get_batch(op), .channel_axis = plumb_rank_of(b, old) - 2};
  old = plumb_without_broadcast(b, old, plumb_axis_range(0, l.batch));
  plumb_weight_formula f = plumb_weight_formula_of(b, old);
  if (!f.quantized.values.ptr || !plumb_depends_only_on_weights(b, old) ||
      plumb_dim_value(plumb_count_of(b, old)) <= PLUMB_SMALL_CONSTANT ||
      plumb_rank_of(b, x) + 2 > PLUMB_RANK_LIMIT || l.channel_axis + 4 > PLUMB_RANK_LIMIT)
    return;
  l.channels = plumb_dim_value(plumb_size_of(b, old, l.channel_axis));
  if ((!f.step_count && all_fit(&l, f.quantized)) || !fold_steps(&l, &f)) return;
  grouping g = {0};
  if (!all_fit(&l, l.weights)) {
    g = group_channels(&l);
    if (g.bits > CHEAP_REGROUPING && subtract_zero_points(&l)) g.block = 0;
    else if (g.bits >= F32_BITS) return;
  }

  // Scaled activations would lose accuracy in a narrow float.
  plumb_type type = l.channel_scale.ptr ? PLUMB_F32 : plumb_type_of(b, x);
  x = plumb_cast(b, x, type);
  int64_t groups = is_conv ? plumb_get_groups(op) : 1;
  if (groups > 1) x = with_last_axes(b, x, 1, 2, (int64_t[]){groups, l.channels});
  if (l.channel_scale.ptr) x = plumb_mul(b, x, l.channel_scale);
  if (g.block) x = regroup(&l, &g, x);
  MlirValue weights = plumb_dequantize(b, l.weights, type);
  plumb_shape shape = *plumb_shape_of(b, weights);
  if (groups > 1)
    x = with_last_axes(b, x, 2, 1,
                       (int64_t[]){groups * plumb_dim_value(shape.dims[l.channel_axis])});
  for (int i = 0; i < l.batch; i++) shape.dims[i] = plumb_size_of(b, x, i);
  MlirValue y = plumb_result(op), operands[] = {x, plumb_broadcast(b, weights, &shape)};
  MlirValue fitted = is_conv
                         ? plumb_result(plumb_clone_as(b, op, operands, type, plumb_shape_of(b, y)))
                         : plumb_contract(b, x, operands[1], l.batch, (int)plumb_get_depth(op));
  plumb_replace(b, op, plumb_cast(b, fitted, plumb_type_of(b, y)));
}

void plumb_fit_weights_to_blocks(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, fit, NULL);
  plumb_erase_unused(b, function);
}
