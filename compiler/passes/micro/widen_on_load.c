// widen_on_load.c: keeps narrow tensors narrow in memory, and has each reader widen what it loads.
//
// A *widening* is a cast to a wider type and then a few maps with constants, as a dequantisation
// is. Fusion stores its result if a view follows it, or a reduction, or several users, and that
// takes up to four times the memory. So each user gets its own copy of the widening, above any
// views:
//
//   reduce(view(pad(widen(x), 0)))    becomes    reduce(widen(view(pad(x, zero point))))
//
// Constants that fit a narrower integer, such as depthwise weights and shifts, are stored in that.
#include "ir/ops.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/ranges.h"
#include "ir/tensor/views.h"
#include "passes/micro/scalar_maps.h"
#include "passes/passes.h"
#include "passes/weights/fold_weights.h"

// A dequantisation is three operations, a normalisation with ReLU four, and the windows of a
// pooling three more.
enum { LONGEST_CHAIN = 10 };
// A smaller constant would save less than the instruction that extends it takes.
enum { MIN_NARROWED_COUNT = 16 };

// The operations from a user's operand down to the narrow value.
typedef struct chain {
  MlirOperation ops[LONGEST_CHAIN];
  int count;
  bool is_stored;  // Fusion would not compute all of it in the user's kernel.
} chain;

static bool is_widening_cast(plumb_builder *b, MlirValue x) {
  if (!plumb_is_map(b, x, PLUMB_CAST)) return false;
  size_t size = plumb_type_size(plumb_type_of(b, plumb_operand(plumb_producer(x), 0)));
  return size <= sizeof(int16_t) && size < plumb_type_size(plumb_type_of(b, x));
}

static bool applies_scalar(plumb_builder *b, MlirValue x) {
  return (plumb_is_map(b, x, PLUMB_SUB) || plumb_is_map(b, x, PLUMB_ADD) ||
          plumb_is_map(b, x, PLUMB_MUL)) &&
         plumb_is_scalar_map(b, x);
}

// A quantiser leaves in floats what it has no operator for, such as a batch normalisation.
static bool applies_constant(plumb_builder *b, MlirValue x) {
  MlirOperation op = plumb_producer(x);
  return plumb_maker_of(b, x) == PLUMB_OP_MAP && plumb_type_of(b, x) == PLUMB_F32 &&
         plumb_operand_count(op) == 2 && plumb_is_constant(b, plumb_operand(op, 1));
}

static bool find_chain(plumb_builder *b, MlirValue x, chain *c) {
  bool has_users_shape = true;  // No constant but a scalar can follow a change of shape.
  for (; c->count < LONGEST_CHAIN; x = plumb_operand(plumb_producer(x), 0)) {
    plumb_op_kind kind = plumb_maker_of(b, x);
    bool moves = kind == PLUMB_OP_VIEW || kind == PLUMB_OP_PAD;
    has_users_shape &= !moves;
    if (!moves && !applies_scalar(b, x) && !is_widening_cast(b, x) &&
        !(has_users_shape && applies_constant(b, x)))
      return false;
    c->ops[c->count++] = plumb_producer(x);
    c->is_stored |= moves || !plumb_only_user(x).ptr;
    if (is_widening_cast(b, x)) return true;
  }
  return false;
}

// Applies the maps of the chain, from the cast up to but not including number `end`. It folds
// nothing.
static MlirValue widened(plumb_builder *b, const chain *c, int end, MlirValue x) {
  for (int i = c->count - 1; i > end; i--) {
    if (plumb_kind_of(b, c->ops[i]) != PLUMB_OP_MAP) continue;
    MlirOperation map = plumb_apply_scalar_map(b, c->ops[i], x);
    x = end < 0 ? plumb_result(map) : plumb_fold_small(b, map);
  }
  return x;
}

// The 8-bit value that widens to the padding of operation `at`, or a null value if there is none.
static MlirValue narrow_padding(plumb_builder *b, const chain *c, int at, plumb_type type) {
  MlirValue wide = plumb_operand(c->ops[at], 1);
  plumb_number padding;
  if (plumb_type_size(type) > 1 || !plumb_known_splat(b, wide, &padding)) return (MlirValue){0};
  MlirValue all = plumb_all_bytes(b, type);
  const plumb_number *narrow = plumb_known_numbers(b, all);
  const plumb_number *values = plumb_known_numbers(b, widened(b, c, at, all));
  for (int i = 0; narrow && values && i <= UINT8_MAX; i++)
    if (values[i].integer == padding.integer) return plumb_number_constant(b, type, narrow[i]);
  return (MlirValue){0};
}

// Applies the views and the pads of the chain to the narrow value.
static MlirValue moved(plumb_builder *b, const chain *c) {
  MlirValue x = plumb_operand(c->ops[c->count - 1], 0);
  plumb_type type = plumb_type_of(b, x);
  for (int i = c->count - 1; i >= 0; i--) {
    plumb_op_kind kind = plumb_kind_of(b, c->ops[i]);
    if (kind == PLUMB_OP_VIEW) {
      plumb_view view = plumb_get_view(b, c->ops[i]);
      x = plumb_apply_view(b, x, &view);
    } else if (kind == PLUMB_OP_PAD) {
      MlirValue operands[] = {x, narrow_padding(b, c, i, type)};
      if (!operands[1].ptr) return operands[1];
      const plumb_shape *shape = plumb_shape_of(b, plumb_result(c->ops[i]));
      x = plumb_result(plumb_clone_as(b, c->ops[i], operands, type, shape));
    }
  }
  return x;
}

// A view that changes nothing. Fusion does not look through it, and so stores x as it is.
static MlirValue stored(plumb_builder *b, MlirValue x) {
  if (plumb_maker_of(b, x) == PLUMB_OP_VIEW) return x;
  plumb_view whole = plumb_whole_view(b, x);
  MlirOperation op = plumb_create_value(b, PLUMB_OP_VIEW, 1, &x, plumb_type_of(b, x), &whole.shape);
  plumb_set_strides(b, op, (size_t)whole.shape.rank, whole.strides);
  plumb_set_offset(b, op, whole.offset);
  return plumb_result(op);
}

static MlirValue own_widening(plumb_builder *b, MlirValue x, bool is_reduced) {
  chain c = {.is_stored = is_reduced};
  if (!find_chain(b, x, &c) || !c.is_stored) return (MlirValue){0};
  MlirValue narrow = moved(b, &c);
  return narrow.ptr ? widened(b, &c, -1, stored(b, narrow)) : narrow;
}

static MlirValue narrowed_constant(plumb_builder *b, MlirValue x) {
  static const plumb_type types[] = {PLUMB_I8, PLUMB_U8, PLUMB_I16};
  MlirValue leaf = plumb_strip_views(b, x);
  if (plumb_maker_of(b, leaf) != PLUMB_OP_CONSTANT || plumb_type_of(b, x) != PLUMB_I32)
    return (MlirValue){0};
  int64_t count = plumb_dim_value(plumb_count_of(b, leaf));
  for (size_t i = 0; count >= MIN_NARROWED_COUNT && i < PLUMB_COUNT(types); i++) {
    if (!plumb_fits_in(b, leaf, types[i])) continue;
    MlirValue narrow = plumb_evaluated(b, plumb_cast(b, leaf, types[i]));
    if (!narrow.ptr) return narrow;
    narrow = plumb_under_same_views(b, x, narrow);
    MlirOperation cast = plumb_create_elementwise(b, PLUMB_OP_MAP, 1, &narrow, PLUMB_I32);
    plumb_set_fn(cast, PLUMB_CAST);
    return plumb_result(cast);
  }
  return (MlirValue){0};
}

// Whether x is an int8 matmul's accumulators, less the terms for zero points.
static bool is_accumulator(plumb_builder *b, MlirValue x) {
  while (plumb_is_map(b, x, PLUMB_SUB)) x = plumb_operand(plumb_producer(x), 0);
  return plumb_maker_of(b, x) == PLUMB_OP_CONTRACT && plumb_type_of(b, x) == PLUMB_I32;
}

// The weights' zero point needs the sums of a matmul's rows. If K equals N, fusion would give the
// epilogue to that reduction, and the matmul would store its accumulators.
static void store_row_sums(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  if (plumb_kind_of(b, op) != PLUMB_OP_MAP || plumb_get_fn(b, op) != PLUMB_SUB) return;
  MlirValue term = plumb_operand(op, 1);
  if (!is_accumulator(b, plumb_operand(op, 0)) || plumb_maker_of(b, term) != PLUMB_OP_VIEW ||
      plumb_is_constant(b, term))
    return;
  MlirValue sums = stored(b, plumb_operand(plumb_producer(term), 0));
  mlirOperationSetOperand(op, 1, plumb_result(plumb_clone(b, plumb_producer(term), &sums)));
}

static void widen_operands(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  plumb_op_kind kind = plumb_kind_of(b, op);
  if (kind != PLUMB_OP_MAP && kind != PLUMB_OP_REDUCE) return;
  for (size_t i = 0; i < plumb_operand_count(op); i++) {
    MlirValue x = plumb_operand(op, i), own = narrowed_constant(b, x);
    if (!own.ptr) own = own_widening(b, x, kind == PLUMB_OP_REDUCE);
    if (own.ptr) mlirOperationSetOperand(op, (intptr_t)i, own);
  }
}

void plumb_widen_on_load(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, widen_operands, NULL);
  plumb_walk(b, function, store_row_sums, NULL);
  plumb_erase_unused(b, function);
}
