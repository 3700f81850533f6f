// pack_cpu.c: brings matmuls into the one form that the CPU multiplies: any view on the left, and
// panels of columns on the right. Elements narrower than the accumulators are interleaved in
// k-groups of 32 bits, as dot-product instructions read them, and
// then the last axis of K must have a stride of 1 on the left.
#include "passes/layout/pack.h"

#include "ir/tensor/dequantize.h"
#include "ir/tensor/layer_precision.h"
#include "ir/tensor/pack.h"
#include "ir/tensor/ranges.h"
#include "ir/tensor/views.h"
#include "ir/tensor/weights.h"
#include "passes/passes.h"
#include "passes/quant/narrow.h"

plumb_type plumb_accumulator_for(plumb_type type) {
  if (plumb_type_size(type) >= 4) return type;
  return plumb_is_float(type) ? PLUMB_F32 : PLUMB_I32;
}

MlirValue plumb_cast_beneath(plumb_builder *b, MlirValue x, plumb_type type) {
  if (plumb_type_of(b, x) == type) return x;
  plumb_view view;
  MlirValue source = plumb_split_view(b, x, &view);
  if (plumb_dim_estimate(plumb_count_of(b, source)) > plumb_dim_estimate(plumb_count_of(b, x)))
    return plumb_cast(b, x, type);
  if (plumb_maker_of(b, source) != PLUMB_OP_PAD)
    return plumb_apply_view(b, plumb_cast(b, source, type), &view);
  // Beneath the padding too, the cast is fused with the producer of the image.
  MlirOperation pad = plumb_producer(source);
  MlirValue operands[2];
  for (size_t i = 0; i < 2; i++) operands[i] = plumb_cast(b, plumb_operand(pad, i), type);
  pad = plumb_clone_as(b, pad, operands, type, plumb_shape_of(b, source));
  return plumb_apply_view(b, plumb_result(pad), &view);
}

// Gives x another source, in which the neighbours along its last axis are adjacent: if possible the
// same elements in another order, which their producer can store at no cost.
static MlirValue with_unit_inner_stride(plumb_builder *b, MlirValue x, plumb_view *view) {
  MlirValue source = plumb_split_view(b, x, view);
  plumb_view whole = plumb_whole_view(b, source), moved, back;
  int last = view->shape.rank - 1;
  for (int axis = 0; axis < whole.shape.rank; axis++) {
    if (whole.strides[axis] != view->strides[last]) continue;
    MlirValue other = plumb_move_axis(b, source, axis, -1);
    if (plumb_split_view(b, other, &moved).ptr == source.ptr &&
        plumb_view_invert(&moved, &whole.shape, &back) && plumb_view_compose(view, &back, &moved) &&
        plumb_dim_is(moved.strides[last], 1)) {
      *view = moved;
      return other;
    }
  }
  *view = plumb_whole_view(b, x);
  return x;
}

// Merges the K axes that step like one, and returns how many are left.
static int merge_k_axes(plumb_view *view, int k_rank) {
  int first = view->shape.rank - k_rank;
  plumb_view part = {.shape.rank = k_rank, .offset = view->offset};
  for (int i = 0; i < k_rank; i++) {
    part.shape.dims[i] = view->shape.dims[first + i];
    part.strides[i] = view->strides[first + i];
  }
  part = plumb_view_merged(&part);
  view->shape.rank = first + part.shape.rank;
  for (int i = 0; i < k_rank; i++) {
    view->shape.dims[first + i] = i < part.shape.rank ? part.shape.dims[i] : NULL;
    view->strides[first + i] = i < part.shape.rank ? part.strides[i] : NULL;
  }
  return part.shape.rank;
}

// The last k-group of a row may reach into the next row, or into padding after the last. The right
// operand has zeros there.
static MlirValue in_whole_k_groups(plumb_builder *b, MlirValue lhs, int64_t group, plumb_view *view,
                                   int *k_rank) {
  MlirValue source = plumb_split_view(b, lhs, view);
  bool is_strided = !plumb_dim_is(view->strides[view->shape.rank - 1], 1) &&
                    !plumb_dim_is(plumb_size_of(b, lhs, -1), 1);
  if (is_strided) source = with_unit_inner_stride(b, lhs, view);
  plumb_view merged = *view;
  int fewer = merge_k_axes(&merged, *k_rank);
  if (plumb_dim_is(merged.strides[merged.shape.rank - 1], 1)) {
    *view = merged;
    *k_rank = fewer;
  }
  plumb_view whole = *view;
  int last = whole.shape.rank - 1;
  whole.shape.dims[last] =
      plumb_dim_times(plumb_dim_ceil_div(whole.shape.dims[last], group), group);
  whole.strides[last] = plumb_dim_of(b, 1);
  if (is_strided || whole.shape.dims[last] != view->shape.dims[last]) {
    plumb_shape flat = {1, {plumb_count_of(b, source)}};
    source =
        plumb_padded_to(b, plumb_reshape(b, source, &flat), 0, plumb_dim_plus(flat.dims[0], group));
  }
  return plumb_apply_view(b, source, &whole);
}

// A batch axis on which the right operand only repeats is packed once.
static MlirOperation packed(plumb_builder *b, MlirOperation op, MlirValue lhs, MlirValue rhs,
                            int group) {
  int batch = (int)plumb_get_batch(op);
  rhs = plumb_without_broadcast(b, rhs, plumb_axis_range(0, batch));
  rhs = plumb_pack(b, rhs, batch, (plumb_panels){.columns = PLUMB_PANEL, .group = group});
  return plumb_clone_as(b, op, (MlirValue[]){lhs, rhs},
                        plumb_accumulator_for(plumb_type_of(b, lhs)),
                        plumb_shape_of(b, plumb_result(op)));
}

MlirOperation plumb_k_grouped_matmul(plumb_builder *b, MlirOperation op, MlirValue lhs,
                                     MlirValue rhs) {
  int group = PLUMB_LANE_BYTES / (int)plumb_type_size(plumb_type_of(b, lhs));
  int batch = (int)plumb_get_batch(op), k_rank = (int)plumb_get_depth(op);
  plumb_view left;
  lhs = in_whole_k_groups(b, lhs, group, &left, &k_rank);
  plumb_shape shape = {batch};
  for (int i = 0; i < batch; i++) shape.dims[i] = left.shape.dims[i];
  for (int i = left.shape.rank - k_rank; i < left.shape.rank; i++)
    plumb_add_axis(b, &shape, left.shape.dims[i]);
  plumb_add_axis(b, &shape, plumb_size_of(b, rhs, -1));
  MlirOperation matmul = packed(b, op, lhs, plumb_reshape(b, rhs, &shape), group);
  plumb_set_depth(b, matmul, k_rank);
  return matmul;
}

bool plumb_needs_packing(plumb_builder *b, MlirOperation op) {
  return plumb_kind_of(b, op) == PLUMB_OP_CONTRACT && !plumb_is_packed_matmul(b, op);
}

// Whether K is even. Otherwise the last pair of a row would include an element of the next row, and
// an infinity there would make NaN of the zero that it meets.
static bool has_even_k(plumb_builder *b, MlirOperation op) {
  plumb_dim size = plumb_get_depth(op) ? plumb_size_of(b, plumb_operand(op, 0), -1) : NULL;
  return size && plumb_dim_is_static(size) && plumb_dim_value(size) % 2 == 0;
}

// Only matmuls with weights get pairs: the others would spend on rounding and packing what they
// gain.
static void pack_in_pairs(plumb_builder *b, MlirOperation op) {
  MlirValue weights = plumb_strip_views(b, plumb_operand(op, 1));
  if (!plumb_is_weight(b, weights) && !plumb_plain_values_of(b, weights).ptr) return;
  MlirValue lhs = plumb_cast_beneath(b, plumb_operand(op, 0), PLUMB_BF16);
  MlirValue rhs = plumb_cast_beneath(b, plumb_operand(op, 1), PLUMB_BF16);
  MlirValue accumulators = plumb_result(plumb_k_grouped_matmul(b, op, lhs, rhs));
  plumb_replace(b, op, plumb_cast(b, accumulators, plumb_type_of(b, plumb_result(op))));
}

static bool is_unpacked_in(plumb_builder *b, MlirOperation op, plumb_type type) {
  return plumb_needs_packing(b, op) && plumb_type_of(b, plumb_result(op)) == type;
}

static void pack_bf16_matmul(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  if (is_unpacked_in(b, op, PLUMB_BF16) && has_even_k(b, op)) pack_in_pairs(b, op);
}

void plumb_pack_bf16_pairs(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, pack_bf16_matmul, NULL);
  plumb_erase_unused(b, function);
}

static void pack_in_bf16(plumb_builder *b, MlirOperation op, void *takes_all) {
  // A layer with a precision of its own was measured on finite values, so its K may be odd.
  bool is_chosen = plumb_layer_precision_of(op) == PLUMB_LAYER_BF16 && plumb_get_depth(op);
  if (!is_chosen && !(*(bool *)takes_all && has_even_k(b, op))) return;
  if (is_unpacked_in(b, op, PLUMB_F32)) pack_in_pairs(b, op);
}

// Weights of f16 or bf16 stay so, and the kernel widens them as it loads them.
static MlirValue as_stored(plumb_builder *b, MlirValue rhs, plumb_type wide) {
  MlirValue plain = plumb_plain_values_of(b, rhs);
  if (plain.ptr) return plain;
  plumb_type type = plumb_type_of(b, rhs);
  bool is_half = type == PLUMB_F16 || type == PLUMB_BF16;
  if (is_half && plumb_is_weight(b, rhs)) return rhs;
  return plumb_cast_beneath(b, rhs, wide);
}

static MlirOperation packed_matmul(plumb_builder *b, MlirOperation op, plumb_type wide) {
  MlirValue lhs = plumb_operand(op, 0), rhs = plumb_operand(op, 1);
  if (wide == PLUMB_I32 && plumb_get_depth(op) && plumb_fits_in(b, lhs, PLUMB_I16) &&
      plumb_fits_in(b, rhs, PLUMB_I16)) {
    lhs = plumb_narrowed(b, lhs, PLUMB_I16);
    return plumb_k_grouped_matmul(b, op, lhs, plumb_narrowed(b, rhs, PLUMB_I16));
  }
  lhs = plumb_cast_beneath(b, lhs, wide);
  return packed(b, op, lhs, as_stored(b, rhs, wide), 0);
}

static void pack(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  if (!plumb_needs_packing(b, op)) return;
  plumb_type type = plumb_type_of(b, plumb_result(op));
  MlirValue accumulators = plumb_result(packed_matmul(b, op, plumb_accumulator_for(type)));
  plumb_replace(b, op, plumb_cast(b, accumulators, type));
}

static void pack_all(plumb_builder *b, MlirOperation function, bool rounds_all) {
  plumb_walk(b, function, pack_in_bf16, &rounds_all);
  plumb_walk(b, function, pack, NULL);
  plumb_erase_unused(b, function);
}

void plumb_pack_matmuls(plumb_builder *b, MlirOperation function) { pack_all(b, function, false); }

void plumb_pack_matmuls_bf16(plumb_builder *b, MlirOperation function) {
  pack_all(b, function, true);
}
