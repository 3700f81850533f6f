// scaled_matmuls.c: packs the matmuls whose precision is int16 or int8 in the scaled blocks of
// ir/encoding/scaled_blocks.h. The weights are quantised here, and the activations in each run.
#include "passes/quant/scaled_matmuls.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "ir/encoding/balanced_blocks.h"
#include "ir/encoding/scaled_blocks.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/dequantize.h"
#include "ir/tensor/layer_precision.h"
#include "ir/tensor/magnitudes.h"
#include "ir/tensor/pack.h"
#include "ir/tensor/views.h"
#include "passes/layout/pack.h"
#include "passes/passes.h"
#include "passes/weights/fold_weights.h"
#include "support/fatal.h"
#include "support/parallel.h"

// So many weights repay starting a thread.
enum { WEIGHTS_PER_THREAD = 1 << 17 };

typedef float panel_row[PLUMB_PANEL];
typedef int32_t integer_row[PLUMB_PANEL];

// f32 weights [matrices, runs, run length, columns], where a *run* is the last axis of K. They
// become [matrices, panels, runs, blocks, k-groups and trailer, 16 lanes].
typedef struct weight_packer {
  const char *from;
  char *to;
  plumb_type type;
  int64_t matrices, runs, run_length, columns;
  int64_t panels, blocks, block;
  atomic_long next_panel;  // Among those of all matrices.
} weight_packer;

static void choose_scales(const weight_packer *w, const panel_row *x, float *scales) {
  panel_row largest = {0}, unit, squares = {0};
  for (int64_t i = 0; i < w->block; i++)
    for (int j = 0; j < PLUMB_PANEL; j++)
      largest[j] = largest[j] > fabsf(x[i][j]) ? largest[j] : fabsf(x[i][j]);
  for (int j = 0; j < PLUMB_PANEL; j++) {
    largest[j] = fmaxf(largest[j], (float)PLUMB_SMALLEST_BLOCK_MAXIMUM);
    scales[j] = largest[j] / PLUMB_INT8_LIMIT;
    unit[j] = 1 / largest[j];
  }
  if (w->type != PLUMB_I16) return;
  // The squares are of numbers up to 1, so that they neither overflow nor all underflow.
  for (int64_t i = 0; i < w->block; i++)
    for (int j = 0; j < PLUMB_PANEL; j++) squares[j] += x[i][j] * unit[j] * (x[i][j] * unit[j]);
  for (int j = 0; j < PLUMB_PANEL; j++)
    scales[j] = largest[j] * fmaxf(sqrtf(squares[j]) / PLUMB_INT16_NORM, 1.0F / PLUMB_INT16_LIMIT);
}

// These two write the integers of one block, and then its row of corrections to `corrections`.
static void store_int16(const integer_row *q, int64_t block, int16_t *to, void *corrections) {
  enum { GROUP = 2, PERIOD = GROUP * PLUMB_PAIR_PERIOD };
  for (int64_t i = 0; i < block; i += GROUP)
    for (int j = 0; j < PLUMB_PANEL; j++)
      for (int k = 0; k < GROUP; k++) *to++ = (int16_t)q[i + k][j];
  integer_row sums = {0};
  for (int64_t i = 0; i + PERIOD <= block; i += PERIOD)
    for (int k = 0; k < GROUP; k++)
      for (int j = 0; j < PLUMB_PANEL; j++) sums[j] -= q[i + k][j] * q[i + k + GROUP][j];
  memcpy(corrections, sums, sizeof sums);
}

static void store_int8(const integer_row *q, int64_t block, int8_t *to, void *corrections) {
  enum { GROUP = 4 };
  for (int64_t i = 0; i < block; i += GROUP)
    for (int j = 0; j < PLUMB_PANEL; j++)
      for (int k = 0; k < GROUP; k++) *to++ = (int8_t)q[i + k][j];
  panel_row sums = {0};
  for (int64_t i = 0; i < block; i++)
    for (int j = 0; j < PLUMB_PANEL; j++) sums[j] += (float)q[i][j];
  memcpy(corrections, sums, sizeof sums);
}

static void pack_block(const weight_packer *w, const panel_row *x, char *to) {
  static const float rounder = 0x1.8p23F;  // Adding it rounds to an integer.
  panel_row scales, reciprocals;
  integer_row q[PLUMB_LONGEST_SCALED_BLOCK];
  choose_scales(w, x, scales);
  for (int j = 0; j < PLUMB_PANEL; j++) reciprocals[j] = 1 / scales[j];
  for (int64_t i = 0; i < w->block; i++)
    for (int j = 0; j < PLUMB_PANEL; j++)
      q[i][j] = (int32_t)(x[i][j] * reciprocals[j] + rounder - rounder);
  panel_row *trailer = (panel_row *)to + w->block / plumb_k_group_of(w->type);
  memcpy(trailer[PLUMB_BLOCK_SCALE], scales, sizeof scales);
  void *corrections = trailer[PLUMB_BLOCK_CORRECTION];
  if (w->type == PLUMB_I16) store_int16(q, w->block, (int16_t *)to, corrections);
  else store_int8(q, w->block, (int8_t *)to, corrections);
}

static int64_t block_bytes(const weight_packer *w) {
  return (w->block / plumb_k_group_of(w->type) + PLUMB_TRAILER_LANES) * (int64_t)sizeof(panel_row);
}

static void *pack_panels(void *shared) {
  weight_packer *w = shared;
  for (int64_t panel; (panel = atomic_fetch_add(&w->next_panel, 1)) < w->matrices * w->panels;) {
    int64_t column = panel % w->panels * PLUMB_PANEL;
    int64_t width = w->columns - column < PLUMB_PANEL ? w->columns - column : PLUMB_PANEL;
    char *to = w->to + panel * w->runs * w->blocks * block_bytes(w);
    for (int64_t i = 0; i < w->runs * w->blocks; i++, to += block_bytes(w)) {
      int64_t run = panel / w->panels * w->runs + i / w->blocks, first = i % w->blocks * w->block;
      panel_row x[PLUMB_LONGEST_SCALED_BLOCK];
      memset(x, 0, (size_t)w->block * sizeof *x);
      for (int64_t k = first; k < first + w->block && k < w->run_length; k++) {
        int64_t at = (run * w->run_length + k) * w->columns + column;
        memcpy(x[k - first], w->from + at * (int64_t)sizeof(float), (size_t)width * sizeof(float));
      }
      pack_block(w, x, to);
    }
  }
  return NULL;
}

static int64_t static_product(plumb_builder *b, const plumb_shape *shape, int from, int to) {
  return plumb_dim_value(plumb_shape_product(&b->symbols, shape, plumb_axis_range(from, to)));
}

// `weights` is [batch..., K..., N]. Returns a null value if their packing cannot be afforded.
static MlirValue packed_weights(plumb_builder *b, MlirValue weights, int batch, plumb_type type,
                                int64_t block) {
  plumb_shape shape = *plumb_shape_of(b, weights);
  int last_k = shape.rank - 2;
  weight_packer w = {.type = type,
                     .block = block,
                     .matrices = static_product(b, &shape, 0, batch),
                     .runs = static_product(b, &shape, batch, last_k),
                     .run_length = plumb_dim_value(shape.dims[last_k]),
                     .columns = plumb_dim_value(shape.dims[last_k + 1])};
  w.panels = (w.columns + PLUMB_PANEL - 1) / PLUMB_PANEL;
  w.blocks = (w.run_length + w.block - 1) / w.block;
  int64_t bytes = w.matrices * w.panels * w.runs * w.blocks * block_bytes(&w);
  MlirValue wide = plumb_cast_beneath_views(b, weights, PLUMB_F32);
  if (!plumb_can_afford(b, (double)bytes + plumb_bytes_in(b, wide))) return (MlirValue){0};
  wide = plumb_evaluated(b, wide);
  if (!wide.ptr) return wide;

  plumb_elements elements = plumb_read_constant(b, wide);
  w.from = elements.data;
  w.to = plumb_need(malloc((size_t)bytes));
  size_t count = (size_t)plumb_dim_value(plumb_count_of(b, wide));
  plumb_work_on_all_cores(pack_panels, &w, count / WEIGHTS_PER_THREAD + 1);
  free(elements.owned);
  plumb_erase_if_dead(b, plumb_producer(wide));

  shape.dims[last_k] = plumb_dim_of(b, w.blocks);
  shape.dims[last_k + 1] = plumb_dim_of(b, w.block + plumb_trailer_of(type));
  plumb_add_axis(b, &shape, plumb_dim_of(b, w.columns));
  plumb_panels panels = {.columns = PLUMB_PANEL, .group = plumb_k_group_of(type)};
  shape = plumb_packed_shape(b, &shape, batch, panels);
  plumb_type stored = type == PLUMB_U8 ? PLUMB_I8 : type;
  return plumb_as_panels(b, plumb_owned_constant(b, stored, &shape, w.to), panels);
}

static bool divide_exactly(plumb_dim *x, plumb_dim divisor) {
  plumb_dim rest;
  *x = plumb_dim_divide(*x, divisor, &rest);
  return plumb_dim_is(rest, 0);
}

// x in scaled blocks. The windows of a convolution overlap, so where x is a view of whole rows of
// its source, those are quantised once, and the view is of the blocks.
static MlirValue scaled_activations(plumb_builder *b, MlirValue x, plumb_type type, int64_t block) {
  plumb_view view;
  MlirValue source = plumb_split_view(b, x, &view);
  int last = view.shape.rank - 1;
  plumb_dim width = view.shape.dims[last], rows = plumb_count_of(b, source);
  bool takes_rows = source.ptr != x.ptr && plumb_dim_is(view.strides[last], 1) &&
                    plumb_dim_estimate(rows) <= plumb_dim_estimate(plumb_count_of(b, x)) &&
                    divide_exactly(&rows, width) && divide_exactly(&view.offset, width);
  for (int i = 0; i < last; i++) takes_rows = takes_rows && divide_exactly(&view.strides[i], width);
  if (!takes_rows) return plumb_scale_blocks(b, plumb_cast(b, x, PLUMB_F32), block, type);

  // With its own shape, the source's maps can fuse into the quantisation.
  if (!plumb_rank_of(b, source) || plumb_size_of(b, source, -1) != width)
    source = plumb_reshape(b, source, &(plumb_shape){2, {rows, width}});
  MlirValue blocks = plumb_scale_blocks(b, plumb_cast(b, source, PLUMB_F32), block, type);
  plumb_dim count = plumb_size_of(b, blocks, -2), length = plumb_size_of(b, blocks, -1);
  plumb_dim pitch = plumb_dim_mul(count, length);
  view.offset = plumb_dim_mul(view.offset, pitch);
  for (int i = 0; i < last; i++) view.strides[i] = plumb_dim_mul(view.strides[i], pitch);
  view.shape.dims[last] = count;
  view.strides[last] = length;
  plumb_add_view_axis(b, &view, length, plumb_dim_of(b, 1));
  return plumb_apply_view(b, blocks, &view);
}

bool plumb_can_scale_weights(plumb_builder *b, MlirOperation op) {
  MlirValue weights = plumb_operand(op, 1), plain = plumb_plain_values_of(b, weights);
  if (plain.ptr) weights = plain;
  plumb_type type = plumb_type_of(b, weights);
  // Blocks add one axis to the weights, and panels two more.
  return plumb_is_float(type) && type != PLUMB_F64 && plumb_is_constant(b, weights) &&
         plumb_rank_of(b, weights) + 3 <= PLUMB_RANK_LIMIT &&
         plumb_rank_of(b, plumb_operand(op, 0)) < PLUMB_RANK_LIMIT &&
         !plumb_dim_is(plumb_count_of(b, weights), 0) && plumb_is_known_finite(b, weights);
}

static void pack(plumb_builder *b, MlirOperation op, void *packed_before) {
  if (!plumb_needs_packing(b, op)) return;
  plumb_layer_precision precision = plumb_layer_precision_of(op);
  plumb_type type = plumb_scaled_type_of(precision);
  if (!type || !plumb_get_depth(op) || !plumb_can_scale_weights(b, op)) return;
  MlirValue rhs = plumb_operand(op, 1), y = plumb_result(op);
  int batch = (int)plumb_get_batch(op);
  int64_t block = plumb_choose_scaled_block(plumb_dim_value(plumb_size_of(b, rhs, -2)), precision);
  const uintptr_t key[] = {(uintptr_t)rhs.ptr, (uintptr_t)b->block.ptr, (uintptr_t)batch,
                           precision};
  MlirValue *packed =
      plumb_table_record(packed_before, (const void *)key, sizeof key, sizeof *packed);
  if (!packed->ptr) {
    rhs = plumb_without_broadcast(b, rhs, plumb_axis_range(0, batch));
    *packed = packed_weights(b, rhs, batch, type, block);
  }
  if (!packed->ptr) return;
  MlirValue operands[] = {scaled_activations(b, plumb_operand(op, 0), type, block), *packed};
  MlirOperation matmul = plumb_clone_as(b, op, operands, PLUMB_F32, plumb_shape_of(b, y));
  plumb_set_depth(b, matmul, plumb_get_depth(op) + 1);
  plumb_replace(b, op, plumb_cast(b, plumb_result(matmul), plumb_type_of(b, y)));
}

void plumb_pack_scaled_matmuls(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, pack, &(plumb_table){.arena = b->arena});
  plumb_erase_unused(b, function);
}
