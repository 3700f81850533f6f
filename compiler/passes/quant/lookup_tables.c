// lookup_tables.c: an elementwise function of one small integer that does several table lookups
// becomes a single lookup. The exponential of an int8 softmax is eight lookups and forty other
// operations. So does a costly function from int8 to int8, such as a quantised sigmoid.
#include "passes/quant/lookup_tables.h"

#include "ir/ops.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/ranges.h"
#include "ir/tensor/views.h"
#include "passes/passes.h"

enum { MAX_ENTRIES = 512, COSTLY = 16, LONGEST_FUNCTION = 256 };  // The last, in operations.
enum { TABLE_BYTES = 128 };  // A table is a whole number of these.

MlirValue plumb_table_of(plumb_builder *b, MlirOperation op) {
  if (plumb_kind_of(b, op) != PLUMB_OP_GATHER || plumb_operand_count(op) != 2)
    return (MlirValue){0};
  return plumb_vector_along(b, plumb_operand(op, 0), 0);
}

MlirValue plumb_look_up(plumb_builder *b, MlirValue table, MlirValue index) {
  table = plumb_unsqueeze(b, table, plumb_axis_range(1, plumb_rank_of(b, index) + 1));
  index = plumb_cast(b, index, PLUMB_I64);
  return plumb_gather(b, table, 1, &index);
}

// How a value is an elementwise function of `root` alone.
typedef struct unary_function {
  MlirValue root;
  MlirOperation lookup;  // The lookup between the root and the value, if any.
  bool has_several;      // There is more than one such lookup.
  bool is_costly;        // A function such as exp lies between them.
} unary_function;

static unary_function *function_of(plumb_table *all, MlirValue x) {
  return PLUMB_RECORD_FOR(all, unary_function, x.ptr);
}

static bool is_small(plumb_builder *b, MlirValue x) {
  if (!(plumb_type_kind(plumb_type_of(b, x)) & PLUMB_INTEGERS)) return false;
  plumb_range range = plumb_range_of(b, x);
  return range.low >= INT16_MIN && range.high <= INT16_MAX && range.high - range.low < MAX_ENTRIES;
}

static bool is_constant_lookup(plumb_builder *b, MlirOperation op) {
  MlirValue table = plumb_table_of(b, op);
  return table.ptr && plumb_is_constant(b, table);
}

static unary_function trace(plumb_builder *b, plumb_table *all, MlirOperation op) {
  bool is_lookup = is_constant_lookup(b, op);
  unary_function d = {.lookup = is_lookup ? op : (MlirOperation){0}};
  if (!is_lookup && plumb_kind_of(b, op) != PLUMB_OP_MAP) return d;
  d.is_costly = !is_lookup && plumb_fns[plumb_get_fn(b, op)].cost >= COSTLY;
  for (size_t i = is_lookup; i < plumb_operand_count(op); i++) {
    MlirValue x = plumb_operand(op, i);
    plumb_number number;
    if (plumb_known_splat(b, x, &number)) continue;
    unary_function before = *function_of(all, x);
    if (!before.root.ptr && is_small(b, x)) before = (unary_function){x};
    if (!before.root.ptr || (d.root.ptr && d.root.ptr != before.root.ptr))
      return (unary_function){0};
    d.root = before.root;
    d.is_costly |= before.is_costly;
    d.has_several |= before.has_several ||
                     (d.lookup.ptr && before.lookup.ptr && d.lookup.ptr != before.lookup.ptr);
    if (before.lookup.ptr) d.lookup = before.lookup;
  }
  return d;
}

// x, with the vectors in `values` in place of their keys, or a null value if that takes too many
// operations. It folds as it is built.
static MlirValue evaluate(plumb_builder *b, plumb_table *values, MlirValue x) {
  plumb_number number;
  if (plumb_known_splat(b, x, &number))
    return plumb_number_constant(b, plumb_type_of(b, x), number);
  MlirValue *y = PLUMB_RECORD_FOR(values, MlirValue, x.ptr);
  if (y->ptr || values->count > LONGEST_FUNCTION) return *y;
  MlirOperation op = plumb_producer(x);
  MlirValue table = plumb_table_of(b, op), operands[3] = {{0}};
  for (size_t i = table.ptr != NULL; i < plumb_operand_count(op); i++) {
    operands[i] = evaluate(b, values, plumb_operand(op, i));
    if (!operands[i].ptr) return operands[i];
  }
  return *y = table.ptr ? plumb_look_up(b, table, operands[1])
                        : plumb_map(b, plumb_get_fn(b, op), plumb_type_of(b, x), operands);
}

// A null value if the function is too long.
static MlirValue tabulated(plumb_builder *b, MlirValue y, MlirValue root) {
  plumb_range range = plumb_range_of(b, root);
  int64_t unit = TABLE_BYTES / (int64_t)plumb_type_size(plumb_type_of(b, y));
  plumb_shape entries = {1, {plumb_dim_of(b, (range.high - range.low + unit) / unit * unit)}};
  MlirValue all =
      plumb_binary_with(b, PLUMB_ADD, plumb_iota(b, entries.dims[0]), (double)range.low);
  plumb_table values = {.arena = b->arena};
  *PLUMB_RECORD_FOR(&values, MlirValue, root.ptr) = plumb_cast(b, all, plumb_type_of(b, root));
  MlirValue table = evaluate(b, &values, y);
  if (!table.ptr) return table;
  table = plumb_broadcast(b, table, &entries);
  MlirValue index =
      plumb_binary_with(b, PLUMB_SUB, plumb_cast(b, root, PLUMB_I32), (double)range.low);
  return plumb_look_up(b, table, index);
}

// An entry is an integer of at most 32 bits, since only those are looked up in registers.
static void visit(plumb_builder *b, MlirOperation op, void *all) {
  if (mlirOperationGetNumResults(op) != 1) return;
  MlirValue y = plumb_result(op);
  plumb_type type = plumb_type_of(b, y);
  unary_function d =
      plumb_is_float(type) && type != PLUMB_F32 ? (unary_function){0} : trace(b, all, op);
  size_t widest = d.has_several ? 4 : d.is_costly;
  if (d.root.ptr && plumb_type_kind(type) & PLUMB_INTEGERS && plumb_type_size(type) <= widest) {
    y = tabulated(b, y, d.root);
    if (!y.ptr) return;
    mlirValueReplaceAllUsesOfWith(plumb_result(op), y);
    plumb_set_origin(b, y, plumb_get_origin(b, plumb_result(op)));
    d = (unary_function){d.root, plumb_producer(y), .is_costly = d.is_costly};
  }
  *function_of(all, y) = d;
}

void plumb_fuse_lookup_tables(plumb_builder *b, MlirOperation function) {
  plumb_table all = {.arena = b->arena};
  plumb_walk(b, function, visit, &all);
  plumb_erase_unused(b, function);
}
