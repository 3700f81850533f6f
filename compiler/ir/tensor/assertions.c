#include "ir/tensor/assertions.h"

#include "ir/ops.h"
#include "ir/shape/checks.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/dequantize.h"
#include "ir/tensor/liveness.h"
#include "ir/tensor/ranges.h"
#include "ir/tensor/views.h"

// These keep import linear: how many symbolic sizes are searched for their extremes, and through
// how many operations a checked value is followed.
enum { MAX_SIZES = 8, MAX_STEPS = 16 };

// x with at most one element on each axis along which it only repeats itself.
static MlirValue without_broadcast(plumb_builder *b, MlirValue x) {
  plumb_view view;
  MlirValue source = plumb_split_view(b, x, &view);
  for (int i = 0; i < view.shape.rank; i++)
    if (plumb_dim_is(view.strides[i], 0))
      view.shape.dims[i] = plumb_dim_min(view.shape.dims[i], plumb_dim_of(b, 1));
  return plumb_apply_view(b, source, &view);
}

static MlirValue create_checked(plumb_builder *b, MlirValue value, MlirValue subject, plumb_dim low,
                                plumb_dim high, const char *complaint) {
  const plumb_shape *shape = plumb_shape_of(b, value);
  if (plumb_dim_is(plumb_count_of(b, value), 0)) return value;
  MlirValue operands[] = {value, plumb_broadcast(b, subject, shape)};
  MlirOperation op = plumb_create_value(b, PLUMB_OP_CHECKED, PLUMB_COUNT(operands), operands,
                                        plumb_type_of(b, value), shape);
  plumb_set_min(b, op, low);
  plumb_set_max(b, op, high);
  plumb_set_message(op, plumb_format(b->arena, "%s%s", plumb_message_prefix(b), complaint));
  return plumb_result(op);
}

// The smallest and the largest element of x, if it is a constant or a few sizes.
static bool known_extremes(plumb_builder *b, MlirValue x, plumb_dim *min, plumb_dim *max) {
  x = without_broadcast(b, x);
  plumb_dim count = plumb_count_of(b, x);
  bool is_cheap = plumb_dim_is_static(count) &&
                  (plumb_is_constant(b, x) || plumb_dim_value(count) <= MAX_SIZES);
  const plumb_dim *known = is_cheap && plumb_dim_value(count) ? plumb_known_dims(b, x) : NULL;
  if (!known) return false;
  *min = *max = known[0];
  for (int64_t i = 1; i < plumb_dim_value(count); i++) {
    *min = plumb_dim_min(*min, known[i]);
    *max = plumb_dim_max(*max, known[i]);
  }
  return true;
}

static bool is_proved_in_range(plumb_builder *b, MlirValue x, plumb_dim low, plumb_dim high) {
  plumb_range range = plumb_range_of(b, x);
  return range.low >= plumb_dim_range(low).high && range.high <= plumb_dim_range(high).low;
}

MlirValue plumb_assert_range(plumb_builder *b, MlirValue value, MlirValue subject, plumb_dim low,
                             plumb_dim high, const char *what) {
  if (is_proved_in_range(b, subject, low, high)) return value;
  // If the extremes are known now, the condition becomes a check of sizes, and the value stays
  // known. A check that is sure to fail refuses the model, so this is not done in a branch or a
  // loop, which may never run.
  plumb_dim min, max;
  if (known_extremes(b, subject, &min, &max)) {
    bool must_fail = plumb_dim_range(min).high < plumb_dim_range(low).low ||
                     plumb_dim_range(max).low > plumb_dim_range(high).high;
    if (!must_fail || plumb_is_top_level(b, b->block)) {
      plumb_require_at_most(b, max, high, what);
      plumb_require_at_least_size(b, min, low, what);
      return value;
    }
  }
  return create_checked(b, value, subject, low, high,
                        plumb_format(b->arena, "%s is {}, but must be from {} to {}", what));
}

MlirValue plumb_in_range(plumb_builder *b, MlirValue x, plumb_dim low, plumb_dim high,
                         const char *what) {
  return plumb_assert_range(b, x, x, low, high, what);
}

static bool is_proved_nonzero(plumb_builder *b, MlirValue x) {
  plumb_range range = plumb_range_of(b, x);
  if (range.low > 0 || range.high < 0) return true;
  x = without_broadcast(b, x);
  const plumb_number *known = plumb_is_constant(b, x) ? plumb_known_numbers(b, x) : NULL;
  for (int64_t i = 0; known && i < plumb_dim_value(plumb_count_of(b, x)); i++)
    if (!known[i].integer) return false;
  return known;
}

MlirValue plumb_assert_divisor(plumb_builder *b, MlirValue value, MlirValue divisor) {
  if (plumb_is_float(plumb_type_of(b, divisor)) || is_proved_nonzero(b, divisor)) return value;
  // The range counts up from 1 and wraps round, so it holds everything but 0.
  return create_checked(b, value, divisor, plumb_dim_of(b, 1), plumb_dim_of(b, -1),
                        "an integer is divided by {}");
}

// Whether a view leaves out some elements of its source, as a slice does.
static bool drops_elements(plumb_builder *b, MlirOperation op) {
  plumb_view view = plumb_get_view(b, op);
  plumb_dim read = plumb_shape_product(&b->symbols, &view.shape, plumb_axes_stepped_by(&view));
  return read != plumb_count_of(b, plumb_operand(op, 0));
}

// The subject of a `checked`, without the elements that no result needs. It follows the checked
// value while that has a single use that keeps elements apart. An element that a slice drops is
// dropped too, and one that a select discards becomes `low`. So `where(d != 0, x / d, 0)` is valid.
// The builder is left after all that the subject depends on.
static MlirValue needed_subject(plumb_builder *b, MlirOperation checked) {
  MlirValue x = plumb_result(checked), needed = plumb_operand(checked, 1), subject = needed;
  MlirOperation position = checked;
  for (int step = 0; step < MAX_STEPS; step++) {
    MlirOperation user = plumb_only_user(x);
    if (!user.ptr || mlirOperationGetBlock(user).ptr != mlirOperationGetBlock(checked).ptr) break;
    plumb_op_kind kind = plumb_kind_of(b, user);
    intptr_t index = mlirOpOperandGetOperandNumber(mlirValueGetFirstUse(x));
    bool is_elementwise = kind == PLUMB_OP_MAP || plumb_is_quantization(b, user) ||
                          (kind == PLUMB_OP_GATHER && index > 0) ||
                          (kind == PLUMB_OP_CHECKED && index == 0);
    if (!is_elementwise && kind != PLUMB_OP_VIEW) break;
    b->before = user;
    x = plumb_result(user);
    bool is_chosen = plumb_is_map(b, x, PLUMB_SELECT) && index > 0;
    if (kind == PLUMB_OP_VIEW) {
      plumb_view view = plumb_get_view(b, user);
      subject = plumb_apply_view(b, subject, &view);
    } else if (is_chosen) {
      MlirValue operands[3] = {plumb_operand(user, 0)};
      operands[index] = plumb_cast(b, subject, PLUMB_I64);
      operands[3 - index] = plumb_size(b, PLUMB_I64, plumb_get_min(checked));
      subject = plumb_map(b, PLUMB_SELECT, PLUMB_I64, operands);
    }
    if (is_chosen || (kind == PLUMB_OP_VIEW && drops_elements(b, user))) {
      needed = subject;
      position = user;
    }
  }
  b->before = position;
  return without_broadcast(b, needed);
}

// As unsigned distances from `low`, the elements in range are the smallest. So one maximum finds an
// element that is out of range if there is any, and it gives `low` for no elements at all.
static void create_assert(plumb_builder *b, MlirOperation checked) {
  plumb_insert_before(b, checked);
  MlirValue subject = plumb_cast(b, needed_subject(b, checked), PLUMB_I64);
  MlirValue low = plumb_size(b, PLUMB_I64, plumb_get_min(checked));
  if (!plumb_dim_is(plumb_count_of(b, subject), 1)) {
    MlirValue distances = plumb_cast(b, plumb_sub(b, subject, low), PLUMB_U64);
    MlirValue furthest =
        plumb_reduce(b, PLUMB_MAX, distances, plumb_axis_range(0, plumb_rank_of(b, distances)));
    subject = plumb_add(b, plumb_cast(b, furthest, PLUMB_I64), low);
  }
  plumb_copy_attributes(b, plumb_create_statement(b, PLUMB_OP_ASSERT, 1, &subject), checked);
}

typedef PLUMB_LIST(MlirOperation) op_list;

static void collect_checked(plumb_builder *b, MlirOperation op, void *all) {
  if (plumb_kind_of(b, op) == PLUMB_OP_CHECKED) PLUMB_PUSH(b->arena, *(op_list *)all, op);
}

void plumb_resolve_assertions(plumb_builder *b, MlirOperation function) {
  op_list all = {0};
  plumb_walk(b, function, collect_checked, &all);
  if (!all.count) return;
  plumb_table live = plumb_live_values(b, function);
  for (size_t i = 0; i < all.count; i++)
    if (*plumb_table_at_pointer(&live, plumb_result(all.items[i]).ptr))
      create_assert(b, all.items[i]);
  // In this order, erasing one that has become dead cannot take a later one with it.
  for (size_t i = 0; i < all.count; i++)
    plumb_replace(b, all.items[i], plumb_operand(all.items[i], 0));
  plumb_erase_unused(b, function);
}
