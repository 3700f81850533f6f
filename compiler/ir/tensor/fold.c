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
  MlirValue *values;  // The operands as they are read.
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

// The strides of the elements that were read of a gather's operand, which are 0 where it repeats.
static void strides_of(const folding *f, size_t operand, int64_t *strides) {
  const plumb_shape *shape = plumb_shape_of(f->b, f->values[operand]);
  int64_t stride = 1;
  for (int i = shape->rank - 1; i >= 0; i--) {
    int64_t size = plumb_dim_value(shape->dims[i]);
    strides[i] = size == 1 ? 0 : stride;
    stride *= size;
  }
}

static bool fold_gather(folding *f) {
  int count = (int)plumb_operand_count(f->op) - 1, rank = f->dense.shape.rank;
  const plumb_shape *source = plumb_shape_of(f->b, plumb_operand(f->op, 0));
  int64_t sizes[PLUMB_RANK_LIMIT] = {0}, position[PLUMB_RANK_LIMIT] = {0};
  for (int i = 0; i < source->rank; i++) sizes[i] = plumb_dim_value(source->dims[i]);
  // The source's axes are first those that are indexed, and then those of the result.
  int64_t strides[PLUMB_RANK_LIMIT + 1][PLUMB_RANK_LIMIT] = {{0}}, at[PLUMB_RANK_LIMIT + 1] = {0};
  for (int k = 0; k <= count; k++) strides_of(f, (size_t)k, strides[k] + (k ? count : 0));
  for (int64_t i = 0; i < f->count; i++) {
    int64_t element = at[0];
    for (int k = 1; k <= count; k++) {
      if (f->symbolic && !plumb_dim_is_static(dims_in(f, (size_t)k)[at[k]])) return false;
      int64_t index = f->symbolic
                          ? plumb_dim_value(dims_in(f, (size_t)k)[at[k]])
                          : plumb_number_load(PLUMB_I64, f->operands[k].data, at[k]).integer;
      element += strides[0][k - 1] * (index < 0              ? 0
                                      : index < sizes[k - 1] ? index
                                                             : sizes[k - 1] - 1);
    }
    memcpy(f->result + (size_t)i * f->width, f->operands[0].data + (size_t)element * f->width,
           f->width);
    for (int axis = count + rank - 1; axis >= count; axis--) {
      bool wraps = ++position[axis] == sizes[axis];
      for (int k = 0; k <= count; k++) at[k] += strides[k][axis] * (wraps ? 1 - sizes[axis] : 1);
      if (!wraps) break;
      position[axis] = 0;
    }
  }
  return true;
}

static bool (*const folders[PLUMB_OP_KIND_COUNT])(folding *) = {
    [PLUMB_OP_MAP] = fold_map,       [PLUMB_OP_REDUCE] = fold_reduce, [PLUMB_OP_PAD] = fold_pad,
    [PLUMB_OP_CONCAT] = fold_concat, [PLUMB_OP_GATHER] = fold_gather,
};

// A gather's source is repeated for each index, so its operands are read without their broadcasts.
// The caller gives the value back with release_operand.
static MlirValue operand_to_read(plumb_builder *b, MlirOperation op, size_t index) {
  MlirValue x = plumb_operand(op, index);
  if (plumb_kind_of(b, op) != PLUMB_OP_GATHER || plumb_maker_of(b, x) != PLUMB_OP_VIEW) return x;
  plumb_view view = plumb_get_view(b, plumb_producer(x));
  bool repeats = false;
  for (int i = 0; i < view.shape.rank; i++) {
    if (!plumb_dim_is(view.strides[i], 0) || !plumb_dim_at_least(view.shape.dims[i], 2)) continue;
    view.shape.dims[i] = plumb_dim_of(b, 1);
    repeats = true;
  }
  if (!repeats) return x;
  MlirValue source = plumb_operand(plumb_producer(x), 0);
  return plumb_result(
      plumb_clone_as(b, plumb_producer(x), &source, plumb_type_of(b, x), &view.shape));
}

static void release_operand(MlirOperation op, size_t index, MlirValue x) {
  if (x.ptr != plumb_operand(op, index).ptr) mlirOperationDestroy(plumb_producer(x));
}

static bool is_known(plumb_builder *b, MlirValue x) {
  plumb_op_kind leaf = plumb_maker_of(b, plumb_strip_views(b, x));
  return leaf == PLUMB_OP_CONSTANT || leaf == PLUMB_OP_IOTA || leaf == PLUMB_OP_SIZES;
}

double plumb_bytes_to_fold(plumb_builder *b, MlirOperation op) {
  MlirValue y = plumb_result(op);
  double bytes =
      (double)plumb_dim_value(plumb_count_of(b, y)) * (double)plumb_type_size(plumb_type_of(b, y));
  for (size_t i = 0; i < plumb_operand_count(op); i++) {
    MlirValue x = operand_to_read(b, op, i);
    bytes += (double)plumb_bytes_to_read(b, x);
    release_operand(op, i, x);
  }
  return bytes;
}

static bool operands_may_be_read(folding *f, int64_t max_elements) {
  for (size_t i = 0; i < plumb_operand_count(f->op); i++) {
    MlirValue x = f->values[i];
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
    MlirValue x = f->values[i];
    if (f->symbolic) f->operands[i].data = (const char *)plumb_known_dims(f->b, x);
    else f->operands[i] = plumb_read_constant(f->b, x);
    if (!f->operands[i].data) return false;
  }
  return true;
}

static MlirValue evaluate(folding *f, bool (*folder)(folding *)) {
  plumb_builder *b = f->b;
  const plumb_shape *shape = plumb_shape_of(b, plumb_result(f->op));
  f->dense = plumb_view_dense(&b->symbols, shape);
  f->width = f->symbolic ? sizeof(plumb_dim) : plumb_type_size(f->type);
  f->operands = PLUMB_NEW(b->arena, plumb_elements, plumb_operand_count(f->op));
  if (f->symbolic) {
    f->result = plumb_arena_array(b->arena, (size_t)f->count, f->width);
    bool known = read_operands(f) && folder(f);
    return known ? plumb_sizes(b, f->type, shape, (plumb_dim *)f->result) : (MlirValue){0};
  }
  plumb_require_memory(b, (size_t)plumb_bytes_to_fold(b, f->op), 1);
  f->result = plumb_need(calloc((size_t)f->count + 1, f->width));
  bool known = read_operands(f) && folder(f);
  for (size_t i = 0; i < plumb_operand_count(f->op); i++) free(f->operands[i].owned);
  if (known) return plumb_owned_constant(b, f->type, shape, f->result);
  free(f->result);
  return (MlirValue){0};
}

MlirValue plumb_fold(plumb_builder *b, MlirOperation op, int64_t max_elements) {
  bool (*folder)(folding *) = folders[plumb_kind_of(b, op)];
  if (!folder || !plumb_shape_is_static(plumb_shape_of(b, plumb_result(op)))) return (MlirValue){0};
  folding f = {.b = b, .op = op, .type = plumb_type_of(b, plumb_result(op))};
  f.count = plumb_dim_value(plumb_count_of(b, plumb_result(op)));
  size_t count = plumb_operand_count(op);
  if (f.count > max_elements) return (MlirValue){0};
  for (size_t i = 0; i < count; i++)
    if (!is_known(b, plumb_operand(op, i))) return (MlirValue){0};
  f.values = PLUMB_NEW(b->arena, MlirValue, count);
  for (size_t i = 0; i < count; i++) f.values[i] = operand_to_read(b, op, i);
  MlirValue y = operands_may_be_read(&f, max_elements) ? evaluate(&f, folder) : (MlirValue){0};
  for (size_t i = 0; i < count; i++) release_operand(op, i, f.values[i]);
  return y;
}

MlirValue plumb_fold_small(plumb_builder *b, MlirOperation op) {
  MlirValue folded = plumb_fold(b, op, PLUMB_SMALL_CONSTANT);
  if (!folded.ptr) return plumb_result(op);
  mlirOperationDestroy(op);  // Its operands stay, for the caller may hold them.
  return folded;
}
