// unpack_bytes.c: evaluates the maps that unpack the bit fields of quantised weights in one step.
//
//   values[..., j] = and(shift_right(bytes[...], shifts[j]), 15)
//
// Folding one map at a time writes out each broadcast operand and each intermediate, and so needs
// six times the weights' memory for 4 bits. But whatever the maps are, the values depend only on a
// byte and on j. So the maps are evaluated for the 256 bytes, and each byte is then looked up.
#include "passes/weights/unpack_bytes.h"

#include <stdlib.h>
#include <string.h>

#include "ir/ops.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/number.h"
#include "ir/tensor/views.h"
#include "passes/weights/fold_weights.h"
#include "support/fatal.h"

enum { BYTE_VALUES = 256, MAX_FIELDS = 8, LARGE_COUNT = 1 << 16, MAX_MAPS = 16 };

typedef struct unpacking {
  plumb_builder *b;
  int64_t fields;   // The length of the last axis.
  MlirValue bytes;  // The one operand that varies along the other axes.
  int maps;
} unpacking;

// A table has the value of field j of a byte at [byte * fields + j].
static void fill_from_leaf(const unpacking *u, MlirValue x, plumb_number *table) {
  plumb_view view;
  const plumb_blob *blob = plumb_get_blob(plumb_producer(plumb_split_view(u->b, x, &view)));
  int64_t offset = plumb_dim_value(view.offset);
  int64_t stride = plumb_dim_value(view.strides[view.shape.rank - 1]);
  for (int64_t i = 0; i < BYTE_VALUES * u->fields; i++) {
    uint8_t byte = (uint8_t)(i / u->fields);
    table[i] = x.ptr == u->bytes.ptr
                   ? plumb_number_load(blob->type, &byte, 0)
                   : plumb_number_load(blob->type, blob->data, offset + i % u->fields * stride);
  }
}

// Whether x is a constant that varies only along the last axis, or else is the bytes.
static bool admit_leaf(unpacking *u, MlirValue x) {
  plumb_view view;
  MlirValue source = plumb_split_view(u->b, x, &view);
  if (plumb_maker_of(u->b, source) != PLUMB_OP_CONSTANT || !plumb_is_constant(u->b, x))
    return false;
  plumb_axes stepped = plumb_axes_stepped_by(&view), last = plumb_axis(view.shape.rank - 1);
  if (!(stepped & ~last)) return true;
  if (!u->bytes.ptr) u->bytes = x;
  plumb_type type = plumb_type_of(u->b, x);
  return x.ptr == u->bytes.ptr && !(stepped & last) && (type == PLUMB_U8 || type == PLUMB_I8);
}

// The values of x for each byte and field, or NULL if it depends on more.
static const plumb_number *table_of(unpacking *u, plumb_arena *scratch, MlirValue x) {
  plumb_builder *b = u->b;
  plumb_number *table = PLUMB_NEW(scratch, plumb_number, (size_t)(BYTE_VALUES * u->fields));
  if (plumb_maker_of(b, x) != PLUMB_OP_MAP) {
    if (!admit_leaf(u, x)) return NULL;
    fill_from_leaf(u, x, table);
    return table;
  }
  if (++u->maps > MAX_MAPS) return NULL;
  MlirOperation op = plumb_producer(x);
  size_t arity = plumb_operand_count(op);
  const plumb_number *operands[3];
  for (size_t k = 0; k < arity; k++) {
    operands[k] = table_of(u, scratch, plumb_operand(op, k));
    if (!operands[k]) return NULL;
  }
  plumb_fn fn = plumb_get_fn(b, op);
  plumb_type result = plumb_type_of(b, x), type = plumb_type_of(b, plumb_operand(op, arity - 1));
  for (int64_t i = 0; i < BYTE_VALUES * u->fields; i++) {
    plumb_number arguments[3];
    for (size_t k = 0; k < arity; k++) arguments[k] = operands[k][i];
    table[i] = plumb_number_round(result, plumb_evaluate(fn, result, type, arguments));
  }
  return table;
}

MlirValue plumb_unpacked_bytes(plumb_builder *b, MlirValue x) {
  const plumb_shape *shape = plumb_shape_of(b, x);
  plumb_type type = plumb_type_of(b, x);
  int64_t count = plumb_dim_value(plumb_count_of(b, x));
  if (plumb_maker_of(b, x) != PLUMB_OP_MAP || plumb_type_size(type) != 1 || count < LARGE_COUNT)
    return (MlirValue){0};
  unpacking u = {.b = b, .fields = plumb_dim_value(shape->dims[shape->rank - 1])};
  if (u.fields > MAX_FIELDS) return (MlirValue){0};
  plumb_arena *scratch = plumb_arena_within(b->arena);
  const plumb_number *table = table_of(&u, scratch, x);
  uint8_t rows[BYTE_VALUES][MAX_FIELDS] = {{0}};
  for (int64_t i = 0; table && i < BYTE_VALUES * u.fields; i++)
    plumb_number_store(type, rows[i / u.fields], i % u.fields, table[i]);
  plumb_arena_free(scratch);
  if (!table || !u.bytes.ptr || !plumb_can_afford(b, 2 * (double)count)) return (MlirValue){0};

  plumb_require_memory(b, (size_t)count, 2);
  MlirValue once = plumb_without_broadcast(b, u.bytes, plumb_axis(shape->rank - 1));
  plumb_elements bytes = plumb_read_constant(b, once);
  // A copy of a fixed size is one move. The next overwrites its excess, and the last has room.
  uint8_t *values = plumb_need(malloc((size_t)count + MAX_FIELDS));
  for (int64_t i = 0; i < count / u.fields; i++)
    memcpy(values + i * u.fields, rows[(uint8_t)bytes.data[i]], MAX_FIELDS);
  free(bytes.owned);
  if (once.ptr != u.bytes.ptr) plumb_erase_if_dead(b, plumb_producer(once));
  return plumb_owned_constant(b, type, shape, values);
}
