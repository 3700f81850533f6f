// cost.c: the constants come from profiles of the benchmark's models on one Zen 5 core.
#include "quantize/cost.h"

#include <math.h>
#include <string.h>

#include "ir/encoding/balanced_blocks.h"
#include "ir/encoding/scaled_blocks.h"
#include "ir/tensor/attention.h"
#include "ir/tensor/weights.h"
#include "passes/conv/winograd.h"
#include "passes/quant/scaled_matmuls.h"
#include "passes/raise/attention.h"

// Reading a byte of weights from memory.
static const double byte_cost = 4;
// Quantising an activation, finding the scale of a block, and launching the kernel that does both.
static const double element_cost = 8, block_cost = 500, launch_cost = 5e4;
// Scaling one sum of a block, and adding it to the others.
static const double sum_cost = 4;
// Rounding an activation to bf16.
static const double rounding_cost = 3;
// What the softmax of one score takes, and what quantising its weight adds.
static const double softmax_cost = 22, weight_cost = 4;
// A large f32 matmul gains this much from add pipes.
static const double fast_product_speed = 1.2;
// A convolution with fewer inputs for each output than this may become a reduction.
enum { MIN_CHANNELS = 2 };
// An attention with few queries would quantise all its keys for each.
enum { MIN_QUERIES = 32 };

typedef struct estimator {
  plumb_builder *b;
  const plumb_layer_speeds *speeds;
  plumb_table symbols;  // Their values, for those that the sample's shapes give.
} estimator;

static int64_t value_of(void *user, const plumb_atom *symbol) {
  const int64_t *known = *plumb_table_at_pointer(&((estimator *)user)->symbols, symbol);
  return known ? *known : plumb_dim_estimate(symbol->dim);
}

static double size_of(estimator *e, plumb_dim size) {
  return (double)plumb_dim_evaluate(size, value_of, e);
}

static double product_of(estimator *e, const plumb_shape *shape, int from, int to) {
  double product = 1;
  for (int i = from; i < to; i++) product *= size_of(e, shape->dims[i]);
  return product;
}

static double count_of(estimator *e, MlirValue x) {
  return product_of(e, plumb_shape_of(e->b, x), 0, plumb_rank_of(e->b, x));
}

static void read_symbols(estimator *e, MlirOperation function, const plumb_bound_sample *sample) {
  const plumb_tensor *given = sample->inputs;
  PLUMB_EACH_OP(op, plumb_body(function, 0)) {
    if (plumb_kind_of(e->b, op) != PLUMB_OP_INPUT || plumb_has_variable(op)) continue;
    const plumb_shape *shape = plumb_shape_of(e->b, plumb_result(op));
    for (int i = 0; i < shape->rank && (uint32_t)i < given->rank; i++) {
      const plumb_atom *symbol = plumb_dim_as_atom(shape->dims[i]);
      if (symbol) *plumb_table_at_pointer(&e->symbols, symbol) = (void *)&given->shape[i];
    }
    given++;
  }
}

// A matmul or a convolution, as one matmul for each group.
typedef struct matmul_sizes {
  double rows;         // Of all groups.
  double k, run;       // All of K, and its last axis.
  double columns;      // Of one group, in whole panels.
  double activations;  // That are quantised. Overlapping windows count once.
  double weights;
  double transforms;  // The cost of Winograd's.
} matmul_sizes;

static matmul_sizes sizes_of(estimator *e, MlirOperation op) {
  plumb_builder *b = e->b;
  const plumb_shape *right = plumb_shape_of(b, plumb_operand(op, 1));
  bool is_conv = plumb_kind_of(b, op) == PLUMB_OP_CONV;
  int last = right->rank - 1;
  double columns = size_of(e, right->dims[last]) / (is_conv ? (double)plumb_get_groups(op) : 1);
  matmul_sizes s = {.rows = count_of(e, plumb_result(op)) / fmax(columns, 1),
                    .k = product_of(e, right, (int)plumb_get_batch(op), last),
                    .run = last > plumb_get_batch(op) ? size_of(e, right->dims[last - 1]) : 1,
                    .columns = ceil(columns / PLUMB_PANEL) * PLUMB_PANEL,
                    .weights = count_of(e, plumb_operand(op, 1))};
  s.activations = fmin(count_of(e, plumb_operand(op, 0)), s.rows * s.k);
  return s;
}

// The batched matmul of Winograd's algorithm, if the convolution gets that.
static matmul_sizes with_winograd(estimator *e, MlirOperation op, matmul_sizes s) {
  int tile = plumb_kind_of(e->b, op) == PLUMB_OP_CONV ? plumb_winograd_tile(e->b, op) : 1;
  if (tile == 1) return s;
  const plumb_shape *shape = plumb_shape_of(e->b, plumb_result(op));
  double points = (tile + 2) * (tile + 2), rows = points * size_of(e, shape->dims[0]);
  for (int i = 1; i <= 2; i++) rows *= ceil(size_of(e, shape->dims[i]) / tile);
  return (matmul_sizes){.rows = rows,
                        .k = s.run,
                        .run = s.run,
                        .columns = s.columns,
                        .activations = rows * s.run,
                        .weights = points * s.run * s.columns,
                        .transforms = PLUMB_TRANSFORM_COST * rows * (s.run + s.columns)};
}

// Reading the weights overlaps with multiplying, but not quite.
static double total_cost(const matmul_sizes *s, double for_each_product, double weight_bytes) {
  return hypot(s->rows * s->k * s->columns * for_each_product,
               s->weights * weight_bytes * byte_cost) +
         s->transforms;
}

static double scaled_cost(const matmul_sizes *s, plumb_layer_precision precision, double speed) {
  plumb_type type = plumb_scaled_type_of(precision);
  double block = (double)plumb_choose_scaled_block((int64_t)s->run, precision);
  double blocks = ceil(s->run / block) / s->run;  // For each element of K.
  double bytes = blocks * (block + plumb_trailer_of(type)) * (double)plumb_type_size(type);
  return total_cost(s, blocks * (block / speed + sum_cost), bytes) + launch_cost +
         s->activations * (element_cost + blocks * block_cost);
}

static void estimate_matmul(estimator *e, MlirOperation op, double *costs) {
  plumb_builder *b = e->b;
  const double *speed = e->speeds->in;
  matmul_sizes direct = sizes_of(e, op);
  bool is_f32 = plumb_type_of(b, plumb_result(op)) == PLUMB_F32;
  if (!e->speeds->is_cpu) {
    costs[PLUMB_LAYER_F32] = direct.rows * direct.k * direct.columns;
    for (int i = PLUMB_LAYER_F32 + 1;
         is_f32 && direct.run >= MIN_CHANNELS && i < PLUMB_LAYER_PRECISION_COUNT; i++)
      costs[i] = costs[PLUMB_LAYER_F32] / speed[i];
    return;
  }
  matmul_sizes best = with_winograd(e, op, direct);
  bool is_fast = e->speeds->has_add_pipes && plumb_kind_of(b, op) == PLUMB_OP_CONTRACT &&
                 direct.rows >= PLUMB_FAST_PRODUCT_MIN_ROWS;
  costs[PLUMB_LAYER_F32] = total_cost(&best, is_fast ? 1 / fast_product_speed : 1, sizeof(float));
  if (direct.run < MIN_CHANNELS || !plumb_can_scale_weights(b, op)) return;
  double int16 = speed[PLUMB_LAYER_INT16];
  if (direct.run > PLUMB_FINE_SCALED_BLOCK)
    costs[PLUMB_LAYER_FINE_INT16] = scaled_cost(&direct, PLUMB_LAYER_FINE_INT16, int16);
  costs[PLUMB_LAYER_INT16] = scaled_cost(&best, PLUMB_LAYER_INT16, int16);
  costs[PLUMB_LAYER_INT8] = scaled_cost(&direct, PLUMB_LAYER_INT8, speed[PLUMB_LAYER_INT8]);
  double padding = (direct.run + fmod(direct.run, 2)) / direct.run;
  if (is_f32)
    costs[PLUMB_LAYER_BF16] = total_cost(&direct, padding / speed[PLUMB_LAYER_BF16], 2) +
                              direct.activations * rounding_cost;
}

// It counts both matmuls.
static bool estimate_attention(estimator *e, MlirOperation op, double *costs) {
  plumb_attention_match match;
  if (!e->speeds->is_cpu || !plumb_match_attention(e->b, op, &match)) return false;
  const plumb_shape *query = &match.query.view.shape, *value = &match.value.view.shape;
  plumb_dim head_size = query->dims[query->rank - 1], key_count = value->dims[value->rank - 2];
  double head = size_of(e, head_size), width = size_of(e, value->dims[value->rank - 1]);
  double rows = product_of(e, query, 0, query->rank - 1), keys = size_of(e, key_count);
  costs[PLUMB_LAYER_F32] = rows * keys * (head + width + softmax_cost);

  bool has_many_queries = false;
  for (int i = 0; i < query->rank - 1; i++)
    has_many_queries |=
        !plumb_varies_along(match.key, i) &&
        (query->dims[i] == key_count || plumb_dim_at_least(query->dims[i], MIN_QUERIES));
  if (!has_many_queries || !plumb_is_scalable_head(head_size)) return true;
  double speed = e->speeds->in[PLUMB_LAYER_INT16];
  double heads = count_of(e, match.value.source) / fmax(keys * width, 1);
  double padded_keys = ceil(keys / PLUMB_KEY_BLOCK) * PLUMB_KEY_BLOCK;
  costs[PLUMB_LAYER_INT16] = rows * keys * ((head + width) / speed + softmax_cost + weight_cost) +
                             (rows + heads * keys) * (head * element_cost + block_cost) +
                             2 * heads * padded_keys * width * element_cost + 4 * launch_cost;
  return true;
}

plumb_layer_costs plumb_estimate_layer(plumb_builder *b, MlirOperation op,
                                       const plumb_layer_speeds *speeds,
                                       const plumb_bound_sample *sample) {
  estimator e = {b, speeds, {.arena = b->arena}};
  MlirOperation function = plumb_function_of(b, op);
  read_symbols(&e, function, sample);

  plumb_layer_costs costs = {0};
  for (int i = 0; i < PLUMB_LAYER_PRECISION_COUNT; i++) costs.in[i] = INFINITY;
  if (!estimate_attention(&e, op, costs.in)) estimate_matmul(&e, op, costs.in);

  // A loop that ends by a condition may state no real limit.
  enum { MAX_TRIPS = 1024 };
  for (; op.ptr != function.ptr; op = mlirOperationGetParentOperation(op))
    for (int i = 0; plumb_kind_of(b, op) == PLUMB_OP_LOOP && i < PLUMB_LAYER_PRECISION_COUNT; i++)
      costs.in[i] *= fmin(fmax(size_of(&e, plumb_get_trips(op)), 1), MAX_TRIPS);
  return costs;
}
