// fold.c: evaluates an operation whose operands are constants or sizes, by plain loops. Operations
// that only move elements treat both alike: an element of sizes is a pointer.
#include <stdlib.h>
#include <string.h>

#include "ir/ops.h"
#include "ir/tensor/constants.h"
#include "support/fatal.h"

enum { BYTE_PAIRS = 1 << 16 };
enum { MAX_SYMBOLIC_ELEMENTS = 256 };  // Each element of sizes takes code of its own.

typedef struct folding {
  plumb_builder *b;
  MlirOperation op;
  bool symbolic;
  plumb_elements *operands;
  plumb_type type;
  plumb_view dense;  // Of the result.
  int64_t count;
  size_t width;
  char *result;
} folding;

static const plumb_dim *dims_in(const folding *f, size_t operand) {
  return (const plumb_dim *)f->operands[operand].data;
}

static plumb_view dense_operand(const folding *f, size_t operand) {
  return plumb_view_dense(&f->b->symbols, plumb_shape_of(f->b, plumb_operand(f->op, operand)));
}

// Folds a function of 8-bit elements through a table, since quantised weights are many and have
// only 256 values.
static void fold_bytes(folding *f, plumb_fn fn, plumb_type type) {
  uint8_t results[BYTE_PAIRS];
  for (int i = 0; i < BYTE_PAIRS; i++) {
    uint8_t bytes[] = {(uint8_t)i, (uint8_t)(i >> 8)};
    plumb_number x[] = {plumb_number_load(type, bytes, 0), plumb_number_load(type, bytes, 1)};
    plumb_number_store(f->type, results, i, plumb_evaluate(fn, f->type, type, x));
  }
  const uint8_t *x = (const uint8_t *)f->operands[0].data;
  const uint8_t *y = (const uint8_t *)f->operands[plumb_fns[fn].arity - 1].data;
  for (int64_t i = 0; i < f->count; i++) f->result[i] = (char)results[x[i] | y[i] << 8];
}

static bool fold_map(folding *f) {
  plumb_fn fn = plumb_get_fn(f->b, f->op);
  size_t arity = plumb_operand_count(f->op);
  plumb_type types[3] = {0};
  for (size_t k = 0; k < arity; k++) types[k] = plumb_type_of(f->b, plumb_operand(f->op, k));
  plumb_type type = types[plumb_fns[fn].arity - 1];
  if (f->count > BYTE_PAIRS && arity < 3 && f->width == 1 && plumb_type_size(type) == 1) {
    fold_bytes(f, fn, type);
    return true;
  }
  for (int64_t i = 0; i < f->count && !f->symbolic; i++) {
    plumb_number x[3];
    for (size_t k = 0; k < arity; k++) x[k] = plumb_number_load(types[k], f->operands[k].data, i);
    plumb_number_store(f->type, f->result, i, plumb_evaluate(fn, f->type, type, x));
  }
  for (int64_t i = 0; i < f->count && f->symbolic; i++) {
    plumb_dim x[3] = {0};
    for (size_t k = 0; k < arity; k++) x[k] = dims_in(f, k)[i];
    plumb_dim y = ((plumb_dim *)f->result)[i] = plumb_fold_sizes(f->b, fn, f->type, type, x);
    if (!y) return false;
  }
  return true;
}

// The position in the result to which the operand's element `at` contributes.
static int64_t reduced_position(const plumb_shape *shape, const plumb_view *result, int64_t at) {
  int64_t position = 0;
  for (int k = shape->rank - 1; k >= 0; k--) {
    int64_t size = plumb_dim_value(shape->dims[k]);
    if (!plumb_dim_is(result->shape.dims[k], 1))
      position += at % size * plumb_dim_value(result->strides[k]);
    at /= size;
  }
  return position;
}

static bool fold_reduce(folding *f) {
  MlirValue x = plumb_operand(f->op, 0);
  plumb_fn fn = plumb_get_fn(f->b, f->op);
  int64_t count = plumb_dim_value(plumb_count_of(f->b, x));
  if (count > PLUMB_SMALL_CONSTANT) return false;
  plumb_type wide = plumb_is_float(f->type) ? PLUMB_F64 : f->type;
  plumb_number *accumulators = PLUMB_NEW(f->b->arena, plumb_number, (size_t)f->count);
  plumb_dim *dims = (plumb_dim *)f->result;
  for (int64_t i = 0; i < f->count; i++) accumulators[i] = plumb_identity(fn, wide);
  for (int64_t i = 0; i < count; i++) {
    int64_t at = reduced_position(plumb_shape_of(f->b, x), &f->dense, i);
    if (f->symbolic) {
      plumb_dim pair[] = {dims[at], dims_in(f, 0)[i]};
      dims[at] = dims[at] ? plumb_fold_sizes(f->b, fn, f->type, f->type, pair) : pair[1];
      if (!dims[at]) return false;
      continue;
    }
    plumb_number pair[] = {accumulators[at], plumb_number_load(f->type, f->operands[0].data, i)};
    accumulators[at] = plumb_evaluate(fn, wide, wide, pair);
    plumb_number_store(f->type, f->result, at, accumulators[at]);
  }
  return count > 0;
}

// Copies an operand into the result, where it begins `offset` elements in.
static void copy_operand(folding *f, size_t operand, plumb_dim offset) {
  plumb_view from = dense_operand(f, operand), to = f->dense;
  to.shape = from.shape;
  to.offset = offset;
  plumb_copy_elements(f->result, &to, f->operands[operand].data, &from, f->width);
}

static bool fold_concat(folding *f) {
  int axis = (int)plumb_get_axis(f->op);
  plumb_dim start = plumb_dim_of(f->b, 0);
  for (size_t i = 0; i < plumb_operand_count(f->op); i++) {
    copy_operand(f, i, plumb_dim_mul(start, f->dense.strides[axis]));
    start = plumb_dim_add(start, plumb_size_of(f->b, plumb_operand(f->op, i), axis));
  }
  return true;
}

static bool fold_pad(folding *f) {
  plumb_view fill = f->dense;
  plumb_dim offset = fill.offset;
  for (int k = 0; k < fill.shape.rank; k++) {
    plumb_dim low = plumb_get_low(f->op).items[k];
    offset = plumb_dim_add(offset, plumb_dim_mul(low, f->dense.strides[k]));
    fill.strides[k] = fill.offset;
  }
  if (!plumb_dim_is_static(offset)) return false;
  plumb_copy_elements(f->result, &f->dense, f->operands[1].data, &fill, f->width);
  copy_operand(f, 0, offset);
  return true;
}

static bool fold_gather(folding *f) {
  const plumb_shape *source = plumb_shape_of(f->b, plumb_operand(f->op, 0));
  for (int64_t i = 0; i < f->count; i++) {
    int64_t row = 0;
    for (size_t k = 1; k < plumb_operand_count(f->op); k++) {
      if (f->symbolic && !plumb_dim_is_static(dims_in(f, k)[i])) return false;
      int64_t size = plumb_dim_value(source->dims[k - 1]);
      int64_t index = f->symbolic ? plumb_dim_value(dims_in(f, k)[i])
                                  : plumb_number_load(PLUMB_I64, f->operands[k].data, i).integer;
      row = row * size + (index < 0 ? 0 : index < size ? index : size - 1);
    }
    memcpy(f->result + (size_t)i * f->width,
           f->operands[0].data + (size_t)(row * f->count + i) * f->width, f->width);
  }
  return true;
}

static bool (*const folders[PLUMB_OP_KIND_COUNT])(folding *) = {
    [PLUMB_OP_MAP] = fold_map,       [PLUMB_OP_REDUCE] = fold_reduce, [PLUMB_OP_PAD] = fold_pad,
    [PLUMB_OP_CONCAT] = fold_concat, [PLUMB_OP_GATHER] = fold_gather,
};

static bool operands_may_be_known(folding *f, int64_t max_elements) {
  for (size_t i = 0; i < plumb_operand_count(f->op); i++) {
    MlirValue x = plumb_operand(f->op, i);
    plumb_dim count = plumb_count_of(f->b, x);
    bool sizes = plumb_maker_of(f->b, plumb_strip_views(f->b, x)) == PLUMB_OP_SIZES;
    if (!sizes && !plumb_is_constant(f->b, x)) return false;
    if (!plumb_dim_is_static(count) || plumb_dim_value(count) / 16 > max_elements) return false;
    f->symbolic |= sizes;
  }
  bool is_map = plumb_kind_of(f->b, f->op) == PLUMB_OP_MAP;
  return !f->symbolic || f->count <= (is_map ? MAX_SYMBOLIC_ELEMENTS : PLUMB_SMALL_CONSTANT);
}

static bool read_operands(folding *f) {
  for (size_t i = 0; i < plumb_operand_count(f->op); i++) {
    MlirValue x = plumb_operand(f->op, i);
    if (f->symbolic) f->operands[i].data = (const char *)plumb_known_dims(f->b, x);
    else f->operands[i] = plumb_read_constant(f->b, x);
    if (!f->operands[i].data) return false;
  }
  return true;
}

MlirValue plumb_fold(plumb_builder *b, MlirOperation op, int64_t max_elements) {
  bool (*folder)(folding *) = folders[plumb_kind_of(b, op)];
  const plumb_shape *shape = folder ? plumb_shape_of(b, plumb_result(op)) : NULL;
  if (!shape || !plumb_shape_is_static(shape)) return (MlirValue){0};
  folding f = {.b = b, .op = op, .type = plumb_type_of(b, plumb_result(op))};
  f.count = plumb_dim_value(plumb_count_of(b, plumb_result(op)));
  if (f.count > max_elements || !operands_may_be_known(&f, max_elements)) return (MlirValue){0};
  f.dense = plumb_view_dense(&b->symbols, shape);
  f.width = f.symbolic ? sizeof(plumb_dim) : plumb_type_size(f.type);
  f.operands = PLUMB_NEW(b->arena, plumb_elements, plumb_operand_count(op));
  if (f.symbolic) {
    f.result = plumb_arena_array(b->arena, (size_t)f.count, f.width);
    bool known = read_operands(&f) && folder(&f);
    return known ? plumb_sizes(b, f.type, shape, (plumb_dim *)f.result) : (MlirValue){0};
  }
  size_t bytes = (size_t)f.count * f.width;
  for (size_t i = 0; i < plumb_operand_count(op); i++)
    bytes += plumb_bytes_to_read(b, plumb_operand(op, i));
  plumb_require_memory(b, bytes, 1);
  f.result = plumb_need(calloc((size_t)f.count + 1, f.width));
  bool known = read_operands(&f) && folder(&f);
  for (size_t i = 0; i < plumb_operand_count(op); i++) free(f.operands[i].owned);
  if (known) return plumb_owned_constant(b, f.type, shape, f.result);
  free(f.result);
  return (MlirValue){0};
}

MlirValue plumb_fold_small(plumb_builder *b, MlirOperation op) {
  MlirValue folded = plumb_fold(b, op, PLUMB_SMALL_CONSTANT);
  if (!folded.ptr) return plumb_result(op);
  mlirOperationDestroy(op);  // Its operands stay, for the caller may hold them.
  return folded;
}
