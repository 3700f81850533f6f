// narrow_on_store.c: quantises the parts of a concatenation, or the source of a padding, so that
// the whole is never stored in f32.
//
// A *narrowing* is a few maps with scalars and then a cast to 8 bits, as a quantisation is.
//
//   narrow(concat(x, y))    becomes    concat(narrow(x), narrow(y))
//   narrow(pad(x, 0))       becomes    pad(narrow(x), narrow(0))
//
// Where it only undoes the dequantisation of a part, both are left out.
#include "ir/ops.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/quantize.h"
#include "ir/tensor/views.h"
#include "passes/micro/scalar_maps.h"
#include "passes/passes.h"

// A quantisation is four maps or five, and a dequantisation three.
enum { LONGEST_CHAIN = 10 };

// Maps with scalars, from the last to be applied to the first.
typedef struct chain {
  MlirOperation maps[LONGEST_CHAIN];
  int count;
} chain;

// Extends the chain from x towards its source, and gives the value at which that stops.
static MlirValue extend(plumb_builder *b, chain *c, MlirValue x) {
  while (c->count < LONGEST_CHAIN && plumb_is_scalar_map(b, x)) {
    c->maps[c->count++] = plumb_producer(x);
    x = plumb_operand(plumb_producer(x), 0);
    if (plumb_is_int8_type(plumb_type_of(b, x))) break;
  }
  return x;
}

static MlirValue applied(plumb_builder *b, const chain *c, MlirValue x) {
  for (int i = c->count - 1; i >= 0; i--)
    x = plumb_fold_small(b, plumb_apply_scalar_map(b, c->maps[i], x));
  return x;
}

static bool is_identity_on(plumb_builder *b, const chain *c, plumb_type type) {
  if (type != plumb_type_of(b, plumb_result(c->maps[0]))) return false;
  MlirValue all = plumb_all_bytes(b, type);
  const plumb_number *before = plumb_known_numbers(b, all);
  const plumb_number *after = plumb_known_numbers(b, applied(b, c, all));
  for (int i = 0; before && after && i <= UINT8_MAX; i++)
    if (before[i].integer != after[i].integer) return false;
  return before && after;
}

// Whether x is a concatenation or a padding, perhaps under views, that nothing else reads.
static bool is_assembled(plumb_builder *b, MlirValue x) {
  plumb_op_kind kind = plumb_maker_of(b, x);
  if (!plumb_only_user(x).ptr) return false;
  if (kind == PLUMB_OP_VIEW) return is_assembled(b, plumb_operand(plumb_producer(x), 0));
  return kind == PLUMB_OP_CONCAT || kind == PLUMB_OP_PAD;
}

static MlirValue narrowed(plumb_builder *b, const chain *c, MlirValue x) {
  MlirOperation op = plumb_producer(x);
  if (plumb_maker_of(b, x) == PLUMB_OP_VIEW &&
      (is_assembled(b, x) || plumb_count_of(b, x) == plumb_count_of(b, plumb_operand(op, 0)))) {
    plumb_view view = plumb_get_view(b, op);
    return plumb_apply_view(b, narrowed(b, c, plumb_operand(op, 0)), &view);
  }
  if (is_assembled(b, x)) {
    MlirValue *parts = PLUMB_NEW(b->arena, MlirValue, plumb_operand_count(op));
    for (size_t i = 0; i < plumb_operand_count(op); i++)
      parts[i] = narrowed(b, c, plumb_operand(op, i));
    plumb_type type = plumb_type_of(b, parts[0]);
    return plumb_result(plumb_clone_as(b, op, parts, type, plumb_shape_of(b, x)));
  }
  chain whole = *c;
  MlirValue source = extend(b, &whole, x);
  return is_identity_on(b, &whole, plumb_type_of(b, source)) ? source : applied(b, c, x);
}

static void rewrite(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  if (plumb_kind_of(b, op) != PLUMB_OP_MAP || plumb_get_fn(b, op) != PLUMB_CAST ||
      !plumb_is_int8_type(plumb_type_of(b, plumb_result(op))))
    return;
  chain c = {0};
  MlirValue x = extend(b, &c, plumb_result(op));
  if (plumb_type_size(plumb_type_of(b, x)) > 1 && is_assembled(b, x))
    plumb_replace(b, op, narrowed(b, &c, x));
}

void plumb_narrow_on_store(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, rewrite, NULL);
  plumb_erase_unused(b, function);
}
