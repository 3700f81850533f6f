// fold_weights.c: computation on weights at compile time.
#include "passes/weights/fold_weights.h"

#include <stdlib.h>
#include <string.h>

#include "ir/ops.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/dequantize.h"
#include "ir/tensor/pack.h"
#include "ir/tensor/views.h"
#include "ir/tensor/weights.h"
#include "passes/layout/pack.h"
#include "passes/passes.h"
#include "passes/weights/unpack_bytes.h"
#include "support/fatal.h"

enum { LARGE_MATRIX = 1 << 16 };  // In elements.

double plumb_bytes_in(plumb_builder *b, MlirValue x) {
  return (double)plumb_dim_value(plumb_count_of(b, x)) *
         (double)plumb_type_size(plumb_type_of(b, x));
}

static MlirValue fold_if_affordable(plumb_builder *b, MlirOperation op, int64_t max_count) {
  return plumb_can_afford(b, plumb_bytes_to_fold(b, op)) ? plumb_fold(b, op, max_count)
                                                         : (MlirValue){0};
}

MlirValue plumb_evaluated(plumb_builder *b, MlirValue x) {
  if (plumb_is_constant(b, x)) return x;
  MlirOperation op = plumb_producer(x);
  if (plumb_is_quantization(b, op)) {
    MlirValue maps = plumb_quantization_as_maps(b, op);
    MlirValue y = plumb_evaluated(b, maps);
    if (y.ptr != maps.ptr) plumb_erase_if_dead(b, plumb_producer(maps));
    return y;
  }
  MlirValue unpacked = plumb_unpacked_bytes(b, x);
  if (unpacked.ptr) return unpacked;
  MlirValue *operands = PLUMB_NEW(b->arena, MlirValue, plumb_operand_count(op));
  for (size_t i = 0; i < plumb_operand_count(op); i++) {
    operands[i] = plumb_evaluated(b, plumb_operand(op, i));
    if (!operands[i].ptr) return operands[i];
  }
  op = plumb_clone(b, op, operands);
  if (plumb_kind_of(b, op) == PLUMB_OP_VIEW) return plumb_result(op);
  MlirValue y = fold_if_affordable(b, op, INT64_MAX);
  plumb_erase_if_dead(b, op);
  return y;
}

static int64_t stored_count(plumb_builder *b, MlirValue x) {
  MlirValue leaf = plumb_strip_views(b, x);
  bool stored = plumb_maker_of(b, leaf) == PLUMB_OP_CONSTANT;
  return stored ? plumb_dim_value(plumb_count_of(b, leaf)) : 0;
}

// Whether x is, under any views, the weights of a matmul or a convolution that has yet to be
// packed, or with `by_maps` an operand of a map that is computed at run time.
static bool is_read_by_kernel(plumb_builder *b, MlirValue x, bool by_maps) {
  PLUMB_EACH_USE(use, x) {
    MlirOperation user = mlirOpOperandGetOwner(use);
    plumb_op_kind kind = plumb_kind_of(b, user);
    bool multiplies = kind == PLUMB_OP_CONV || plumb_needs_packing(b, user);
    // An int8 matmul reads both of its operands narrow, and a float one only the right.
    bool reads_narrow = mlirOpOperandGetOperandNumber(use) == 1 || plumb_type_of(b, x) == PLUMB_I32;
    if ((multiplies && reads_narrow) ||
        (kind == PLUMB_OP_VIEW && is_read_by_kernel(b, plumb_result(user), by_maps)) ||
        (kind == PLUMB_OP_MAP && by_maps && !plumb_depends_only_on_weights(b, plumb_result(user))))
      return true;
  }
  return false;
}

// Weights that no kernel can dequantise as it loads them are widened now, and not on every run.
static void fold_quantization(plumb_builder *b, MlirOperation op) {
  MlirValue x = plumb_result(op);
  if (!plumb_depends_only_on_weights(b, x)) return;
  // A map can do it if it finds every operand in memory, and it is worth doing for large tensors.
  bool by_maps = plumb_kind_of(b, op) == PLUMB_OP_DEQUANTIZE &&
                 plumb_dim_value(plumb_count_of(b, x)) > PLUMB_SMALL_CONSTANT;
  for (size_t i = 0; i < plumb_operand_count(op); i++) {
    plumb_view view;
    MlirValue source = plumb_split_view(b, plumb_operand(op, i), &view);
    by_maps = by_maps && plumb_maker_of(b, source) == PLUMB_OP_CONSTANT;
  }
  if (is_read_by_kernel(b, x, by_maps)) return;
  MlirValue folded = plumb_evaluated(b, x);
  if (folded.ptr) plumb_replace(b, op, folded);
}

static void fold(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  if (plumb_is_quantization(b, op)) {
    fold_quantization(b, op);
    return;
  }
  if (!plumb_is_pure(b, op)) return;
  int64_t max_count = PLUMB_SMALL_CONSTANT;
  for (size_t i = 0; i < plumb_operand_count(op); i++)
    max_count += stored_count(b, plumb_operand(op, i));
  // Padding a single column to a panel multiplies its size.
  if (plumb_kind_of(b, op) == PLUMB_OP_PAD) max_count *= PLUMB_PANEL;
  MlirValue folded = fold_if_affordable(b, op, max_count);
  if (folded.ptr) plumb_replace(b, op, folded);
}

// Packs a large matrix whose last panel is partial, such as a language model's head, straight from
// its source. Padding it first would hold two copies of it at once. Null for any other operand.
static MlirValue packed_in_one_step(plumb_builder *b, MlirOperation op) {
  MlirValue x = plumb_operand(op, 0), packed = plumb_result(op);
  plumb_panels panels = plumb_panels_of(b, packed);
  plumb_view from;
  MlirValue source = plumb_split_view(b, x, &from);
  if (from.shape.rank != 2 || plumb_get_batch(op) || panels.group || !plumb_is_constant(b, x) ||
      plumb_maker_of(b, source) != PLUMB_OP_CONSTANT)
    return (MlirValue){0};
  int64_t columns = plumb_dim_value(from.shape.dims[1]), width = panels.columns;
  int64_t count = plumb_dim_value(plumb_count_of(b, x));
  if (columns % width == 0 || count < LARGE_MATRIX || count > stored_count(b, x) ||
      !plumb_can_afford(b, plumb_bytes_in(b, packed)))
    return (MlirValue){0};
  plumb_type type = plumb_type_of(b, x);
  size_t size = plumb_type_size(type), total = (size_t)plumb_dim_value(plumb_count_of(b, packed));
  plumb_require_memory(b, total, size);
  plumb_view to = plumb_view_dense(&b->symbols, plumb_shape_of(b, packed));
  void *data = plumb_need(calloc(total + 1, size));
  const void *elements = plumb_get_blob(plumb_producer(source))->data;
  // Both views are [panels, K, columns]: first of the whole panels, and then of the last.
  to.shape.dims[0] = plumb_dim_of(b, columns / width);
  from = (plumb_view){
      .shape = to.shape,
      .strides = {plumb_dim_times(from.strides[1], width), from.strides[0], from.strides[1]},
      .offset = from.offset};
  plumb_copy_elements(data, &to, elements, &from, size);
  from.offset = plumb_dim_add(from.offset, plumb_dim_times(from.strides[0], columns / width));
  to.offset = plumb_dim_times(to.strides[0], columns / width);
  to.shape.dims[0] = plumb_dim_of(b, 1);
  to.shape.dims[2] = plumb_dim_of(b, columns % width);
  from.shape = to.shape;
  plumb_copy_elements(data, &to, elements, &from, size);
  return plumb_as_panels(b, plumb_owned_constant(b, type, plumb_shape_of(b, packed), data), panels);
}

// A packed constant becomes a view of a padded one, which arrange-weights then stores in order.
static void decompose_packed_constant(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  if (plumb_kind_of(b, op) != PLUMB_OP_PACK || !stored_count(b, plumb_operand(op, 0))) return;
  MlirValue packed = packed_in_one_step(b, op);
  plumb_replace(b, op, packed.ptr ? packed : plumb_decomposed_pack(b, op));
}

void plumb_fold_constants(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, fold, NULL);
  plumb_walk(b, function, decompose_packed_constant, NULL);
  plumb_erase_unused(b, function);
  plumb_walk(b, function, fold, NULL);  // The pads that packing has added.
  plumb_erase_unused(b, function);
}

MlirValue plumb_materialize(plumb_builder *b, MlirValue x) {
  plumb_elements elements = plumb_read_constant(b, x);
  plumb_type type = plumb_type_of(b, x);
  size_t size = (size_t)plumb_dim_value(plumb_count_of(b, x)) * plumb_type_size(type);
  // A part of another constant cannot be borrowed, since that one may be freed.
  void *data = elements.owned;
  if (data != elements.data) {
    data = memcpy(plumb_need(malloc(size + 1)), elements.data, size);
    free(elements.owned);
  }
  return plumb_owned_constant(b, type, plumb_shape_of(b, x), data);
}

static bool only_feeds_views(plumb_builder *b, MlirValue x) {
  PLUMB_EACH_USE(use, x) {
    if (plumb_kind_of(b, mlirOpOperandGetOwner(use)) != PLUMB_OP_VIEW) return false;
  }
  return true;
}

static void arrange(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  if (plumb_kind_of(b, op) != PLUMB_OP_VIEW || only_feeds_views(b, plumb_result(op))) return;
  int64_t stored = stored_count(b, plumb_result(op));
  if (stored < 2) return;
  plumb_view view = plumb_get_view(b, op), once = view;
  for (int i = 0; i < view.shape.rank; i++)
    if (plumb_dim_is(view.strides[i], 0)) once.shape.dims[i] = plumb_dim_of(b, 1);
  MlirValue source = plumb_operand(op, 0);
  int64_t count = plumb_dim_value(plumb_shape_count(&b->symbols, &once.shape));
  bool in_order = plumb_view_is_dense(&once) && plumb_maker_of(b, source) == PLUMB_OP_CONSTANT;
  if (count > stored + PLUMB_SMALL_CONSTANT || (in_order && count > stored / 2)) return;
  MlirValue part = plumb_apply_view(b, source, &once);
  if (plumb_is_constant(b, part) && plumb_can_afford(b, (double)plumb_bytes_to_read(b, part))) {
    MlirValue arranged = plumb_broadcast(b, plumb_materialize(b, part), &view.shape);
    plumb_replace(b, op, plumb_as_panels(b, arranged, plumb_panels_of(b, plumb_result(op))));
  }
  if (part.ptr != source.ptr) plumb_erase_if_dead(b, plumb_producer(part));
}

void plumb_arrange_weights(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, arrange, NULL);
  plumb_erase_unused(b, function);
}
