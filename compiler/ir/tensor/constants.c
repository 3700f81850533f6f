// constants.c: making constants and sizes, and reading them back through views.
#include "ir/tensor/constants.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "bridge/dialects.h"
#include "ir/ops.h"
#include "ir/tensor/views.h"
#include "support/fatal.h"
#include "support/file.h"

enum { INTERNED_BYTES = 512, PRINTED_ELEMENTS = 8, MAX_IOTA_LENGTH = 1 << 24 };
enum { MAX_SIZES_LENGTH = 1 << 18, MAX_WASTE = 16 };
// Weights are computed from the mapped model, whose pages are given back after this many new bytes.
// Otherwise the source and its packed copy would both be resident in the end.
enum { RELEASE_BYTES = 16 << 20 };

plumb_blob *plumb_get_blob(MlirOperation op) {
  return (plumb_blob *)plumb_unwrap_data(plumb_value_attr(op));
}

// The memory behind owned blobs, which equal ones share. Each version of a function, and each model
// of a module, packs the same weights for itself.
typedef struct storage {
  void *data;  // NULL once its last user has gone.
  size_t users;
} storage;

static void free_storage(void *kept) { free(((storage *)kept)->data); }

static size_t bytes_of(const plumb_blob *blob) {
  return (size_t)blob->count * plumb_type_size(blob->type);
}

void plumb_release_constant(plumb_builder *b, MlirOperation op) {
  plumb_blob *blob = plumb_get_blob(op);
  storage *kept = blob->owned;
  if (!kept) return;
  blob->owned = NULL;
  b->budget.constant_bytes -= bytes_of(blob);
  if (--kept->users) return;
  free(kept->data);
  kept->data = NULL;
}

static void release_constant(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  if (plumb_kind_of(b, op) == PLUMB_OP_CONSTANT) plumb_release_constant(b, op);
}

void plumb_release_constants_in(plumb_builder *b, MlirOperation root) {
  plumb_walk(b, root, release_constant, NULL);
}

// Takes over `data`, and frees it if an earlier storage has the same bytes. Only the latest with
// the same start, middle and end is compared, so that nothing large is hashed.
static storage *store(plumb_builder *b, char *data, size_t size) {
  enum { SAMPLE = INTERNED_BYTES / 2 };
  uint64_t key[] = {PLUMB_NO_TYPE, size, plumb_hash(data, SAMPLE),
                    plumb_hash(data + size / 2, SAMPLE), plumb_hash(data + size - SAMPLE, SAMPLE)};
  storage **known = (storage **)plumb_table_at(&b->cache.blobs, key, sizeof key);
  if (*known && (*known)->data && memcmp((*known)->data, data, size) == 0) {
    free(data);
  } else {
    *known = plumb_arena_copy(b->arena, &(storage){data}, sizeof(storage));
    plumb_arena_defer(b->arena, free_storage, *known);
  }
  (*known)->users++;
  size_t before = b->budget.constant_bytes;
  b->budget.constant_bytes += size;
  if (before / RELEASE_BYTES != (before + size) / RELEASE_BYTES) plumb_release_mapped_pages();
  return *known;
}

void plumb_share_constant(MlirOperation op) { plumb_get_blob(op)->owned = NULL; }

const char *plumb_data_text(void *owner, const void *handle) {
  const plumb_blob *blob = handle;
  plumb_text text = {.arena = ((plumb_builder *)owner)->arena};
  if (blob->count > PRINTED_ELEMENTS || !blob->data) return "elided";
  for (int64_t i = 0; i < blob->count; i++) {
    plumb_number number = plumb_number_load(blob->type, blob->data, i);
    if (i) plumb_print(&text, ", ");
    if (plumb_is_float(blob->type)) plumb_print(&text, "%.9g", number.real);
    else plumb_print(&text, "%" PRId64, number.integer);
  }
  return plumb_string(&text);
}

static plumb_blob *keep_blob(plumb_builder *b, plumb_blob blob) {
  size_t size = bytes_of(&blob);
  if (size > INTERNED_BYTES && blob.owned) {
    storage *kept = store(b, blob.owned, size);
    blob.data = kept->data;
    blob.owned = kept;
    return plumb_arena_copy(b->arena, &blob, sizeof blob);
  }
  if (size > INTERNED_BYTES) {
    // A weight that a model names several times is one blob, and so is packed once.
    uint64_t key[] = {PLUMB_NO_TYPE, blob.type, size, (uintptr_t)blob.data};
    void **slot = plumb_table_at(&b->cache.blobs, key, sizeof key);
    if (!*slot) *slot = plumb_arena_copy(b->arena, &blob, sizeof blob);
    return *slot;
  }
  char key[INTERNED_BYTES + 1] = {(char)blob.type};
  if (size) memcpy(key + 1, blob.data, size);
  free(blob.owned);
  void **slot = plumb_table_at(&b->cache.blobs, key, size + 1);
  if (*slot) return *slot;
  blob = (plumb_blob){blob.type, blob.count, plumb_arena_copy(b->arena, key + 1, size)};
  return *slot = plumb_arena_copy(b->arena, &blob, sizeof blob);
}

MlirAttribute plumb_blob_attribute(plumb_builder *b, plumb_blob blob) {
  bool is_elided = !blob.data && blob.count;
  return plumb_wrap_data(
      b->context, is_elided ? plumb_arena_copy(b->arena, &blob, sizeof blob) : keep_blob(b, blob));
}

const plumb_blob *plumb_blob_in(MlirAttribute attribute) { return plumb_unwrap_data(attribute); }

void plumb_set_reals(plumb_builder *b, MlirOperation op, const char *name, size_t count,
                     const double *values) {
  plumb_set(op, name, plumb_blob_attribute(b, (plumb_blob){PLUMB_F64, (int64_t)count, values}));
}

// It is small enough to be interned, which copies it.
void plumb_set_matrix(plumb_builder *b, MlirOperation op, size_t count, const double *elements) {
  assert(count <= PLUMB_MAX_MATRIX_ELEMENTS);
  plumb_set_reals(b, op, "matrix", count, elements);
}

const double *plumb_get_matrix(MlirOperation op) {
  return plumb_blob_in(plumb_matrix_attr(op))->data;
}

// The blob comes first, so that the arena owns its elements if the operation is refused.
static MlirValue make_constant(plumb_builder *b, const plumb_shape *shape, plumb_blob blob) {
  MlirType type = plumb_tensor_type(b, blob.type, shape);
  blob.count = plumb_dim_value(plumb_shape_count(&b->symbols, shape));
  const plumb_blob *kept = keep_blob(b, blob);
  MlirOperation op = plumb_create_op(b, PLUMB_OP_CONSTANT, 0, NULL, 1, &type);
  plumb_set(op, "value", plumb_wrap_data(b->context, kept));
  return plumb_result(op);
}

MlirValue plumb_constant(plumb_builder *b, plumb_type type, const plumb_shape *shape,
                         const void *data) {
  return make_constant(b, shape, (plumb_blob){.type = type, .data = data});
}

MlirValue plumb_owned_constant(plumb_builder *b, plumb_type type, const plumb_shape *shape,
                               void *data) {
  return make_constant(b, shape, (plumb_blob){.type = type, .data = data, .owned = data});
}

MlirValue plumb_number_constant(plumb_builder *b, plumb_type type, plumb_number number) {
  int64_t bytes = 0;
  plumb_number_store(type, &bytes, 0, number);
  return plumb_constant(b, type, &(plumb_shape){0}, &bytes);
}

MlirValue plumb_filled(plumb_builder *b, plumb_type type, const plumb_shape *shape,
                       plumb_number number) {
  return plumb_broadcast(b, plumb_number_constant(b, type, number), shape);
}

MlirValue plumb_real(plumb_builder *b, plumb_type type, double value) {
  plumb_number real = {.real = value};
  return plumb_number_constant(b, type, plumb_evaluate(PLUMB_CAST, type, PLUMB_F64, &real));
}

MlirValue plumb_integer(plumb_builder *b, plumb_type type, int64_t value) {
  plumb_number integer = {.integer = value};
  return plumb_number_constant(b, type, plumb_evaluate(PLUMB_CAST, type, PLUMB_I64, &integer));
}

MlirValue plumb_like(plumb_builder *b, MlirValue x, double value) {
  return plumb_real(b, plumb_type_of(b, x), value);
}

MlirValue plumb_sizes(plumb_builder *b, plumb_type type, const plumb_shape *shape,
                      const plumb_dim *values) {
  int64_t count = plumb_dim_value(plumb_shape_count(&b->symbols, shape));
  for (int64_t i = 0; i < count; i++) {
    if (plumb_dim_is_static(values[i])) continue;
    MlirOperation op = plumb_create_value(b, PLUMB_OP_SIZES, 0, NULL, type, shape);
    plumb_set_values(b, op, (size_t)count, values);
    return plumb_result(op);
  }
  void *data = plumb_need(calloc((size_t)count + 1, plumb_type_size(type)));
  for (int64_t i = 0; i < count; i++) {
    plumb_number value = {.integer = plumb_dim_value(values[i])};
    plumb_number_store(type, data, i, plumb_evaluate(PLUMB_CAST, type, PLUMB_I64, &value));
  }
  return plumb_owned_constant(b, type, shape, data);
}

MlirValue plumb_size(plumb_builder *b, plumb_type type, plumb_dim value) {
  return plumb_sizes(b, type, &(plumb_shape){0}, &value);
}

MlirValue plumb_iota(plumb_builder *b, plumb_dim count) {
  plumb_shape shape = {1, {count}};
  return plumb_result(plumb_create_value(b, PLUMB_OP_IOTA, 0, NULL, PLUMB_I64, &shape));
}

typedef struct strided {
  int rank;
  int64_t sizes[PLUMB_RANK_LIMIT], to[PLUMB_RANK_LIMIT], from[PLUMB_RANK_LIMIT];  // In bytes.
  size_t run;  // The bytes that are adjacent on both sides.
} strided;

static void copy_axis(const strided *s, int axis, char *to, const char *from) {
  int64_t size = s->sizes[axis], to_step = s->to[axis], from_step = s->from[axis];
  if (axis + 1 < s->rank)
    for (int64_t i = 0; i < size; i++)
      copy_axis(s, axis + 1, to + i * to_step, from + i * from_step);
  else if (s->run == 4)  // A fixed size makes the copy one move.
    for (int64_t i = 0; i < size; i++) memcpy(to + i * to_step, from + i * from_step, 4);
  else if (s->run == 2)
    for (int64_t i = 0; i < size; i++) memcpy(to + i * to_step, from + i * from_step, 2);
  else if (s->run == 1)
    for (int64_t i = 0; i < size; i++) to[i * to_step] = from[i * from_step];
  else
    for (int64_t i = 0; i < size; i++) memcpy(to + i * to_step, from + i * from_step, s->run);
}

void plumb_copy_elements(void *to, const plumb_view *to_view, const void *from,
                         const plumb_view *from_view, size_t width) {
  strided s = {.sizes = {1}, .run = width};
  for (int i = 0; i < to_view->shape.rank; i++) {
    int64_t size = plumb_dim_value(to_view->shape.dims[i]);
    if (size == 0) return;
    if (size == 1) continue;
    s.to[s.rank] = plumb_dim_value(to_view->strides[i]) * (int64_t)width;
    s.from[s.rank] = plumb_dim_value(from_view->strides[i]) * (int64_t)width;
    s.sizes[s.rank++] = size;
  }
  while (s.rank > 1 && s.to[s.rank - 1] == (int64_t)s.run && s.from[s.rank - 1] == (int64_t)s.run)
    s.run *= (size_t)s.sizes[--s.rank];
  char *target = (char *)to + plumb_dim_value(to_view->offset) * (int64_t)width;
  const char *source = (const char *)from + plumb_dim_value(from_view->offset) * (int64_t)width;
  // An embedding can be a third of a model, so its pages are given back as it is copied.
  int64_t rows = s.sizes[0], row_bytes = (int64_t)s.run;
  for (int i = 1; i < s.rank; i++) row_bytes *= s.sizes[i];
  int64_t step = RELEASE_BYTES / row_bytes + 1;
  for (int64_t row = 0; row < rows; row += step) {
    if (row) plumb_release_mapped_pages();
    s.sizes[0] = rows - row < step ? rows - row : step;
    copy_axis(&s, 0, target + row * s.to[0], source + row * s.from[0]);
  }
}

// The kind of operation beneath x's views, if it and they are static and can be read. Reading
// materialises each view, so none may be far larger than both x and the stored data.
static plumb_op_kind static_leaf(plumb_builder *b, MlirValue x) {
  int64_t wanted = plumb_dim_value(plumb_count_of(b, x)), largest = 0, count;
  for (;; x = plumb_operand(plumb_producer(x), 0)) {
    if (!plumb_shape_is_static(plumb_shape_of(b, x))) return PLUMB_OP_NONE;
    count = plumb_dim_value(plumb_count_of(b, x));
    if (count > largest) largest = count;
    if (plumb_maker_of(b, x) != PLUMB_OP_VIEW) break;
    if (!plumb_has_static_attributes(plumb_producer(x))) return PLUMB_OP_NONE;
  }
  plumb_op_kind kind = plumb_maker_of(b, x);
  int64_t stored = kind == PLUMB_OP_IOTA ? 0 : count;
  bool is_vast = largest / MAX_WASTE > wanted + stored + PLUMB_SMALL_CONSTANT;
  return is_vast || count - stored > MAX_IOTA_LENGTH ? PLUMB_OP_NONE : kind;
}

bool plumb_is_constant(plumb_builder *b, MlirValue x) {
  plumb_op_kind leaf = static_leaf(b, x);
  return leaf == PLUMB_OP_CONSTANT || leaf == PLUMB_OP_IOTA;
}

// For a `sizes` operation, each element is a plumb_dim.
static plumb_elements read_elements(plumb_builder *b, MlirValue x, size_t width) {
  MlirOperation op = plumb_producer(x);
  plumb_op_kind kind = plumb_kind_of(b, op);
  if (kind == PLUMB_OP_CONSTANT) return (plumb_elements){plumb_get_blob(op)->data};
  if (kind == PLUMB_OP_SIZES) return (plumb_elements){(const char *)plumb_get_values(op).items};
  int64_t count = plumb_dim_value(plumb_count_of(b, x));
  if (kind == PLUMB_OP_IOTA) {
    int64_t *steps = plumb_need(calloc((size_t)count + 1, sizeof *steps));
    for (int64_t i = 0; i < count; i++) steps[i] = i;
    return (plumb_elements){(char *)steps, steps};
  }
  plumb_view view = plumb_get_view(b, op), dense = plumb_view_dense(&b->symbols, &view.shape);
  plumb_elements source = read_elements(b, plumb_operand(op, 0), width);
  if (count && plumb_view_is_dense(&view))
    return (plumb_elements){source.data + (size_t)plumb_dim_value(view.offset) * width,
                            source.owned};
  char *copy = plumb_need(malloc((size_t)count * width + 1));
  plumb_copy_elements(copy, &dense, source.data, &view, width);
  free(source.owned);
  return (plumb_elements){copy, copy};
}

size_t plumb_bytes_to_read(plumb_builder *b, MlirValue x) {
  size_t count = 0, width = plumb_type_size(plumb_type_of(b, x));
  for (; plumb_maker_of(b, x) != PLUMB_OP_CONSTANT; x = plumb_operand(plumb_producer(x), 0)) {
    count += (size_t)plumb_dim_value(plumb_count_of(b, x));
    if (plumb_maker_of(b, x) != PLUMB_OP_VIEW) break;
  }
  return count * width;
}

plumb_elements plumb_read_constant(plumb_builder *b, MlirValue x) {
  plumb_require_memory(b, plumb_bytes_to_read(b, x), 1);
  return read_elements(b, x, plumb_type_size(plumb_type_of(b, x)));
}

const plumb_number *plumb_known_numbers(plumb_builder *b, MlirValue x) {
  int64_t count = plumb_dim_value(plumb_count_of(b, x));
  plumb_type type = plumb_type_of(b, x);
  if (count > MAX_IOTA_LENGTH) return NULL;
  bool constant = plumb_is_constant(b, x);
  const plumb_dim *dims = !constant ? plumb_known_dims(b, x) : NULL;
  if (!constant && !dims) return NULL;
  plumb_require_memory(b, (size_t)count, sizeof(plumb_number));
  plumb_number *numbers = PLUMB_NEW(b->arena, plumb_number, (size_t)count);
  for (int64_t i = 0; dims && i < count; i++) {
    if (!plumb_dim_is_static(dims[i])) return NULL;
    plumb_number whole = {.integer = plumb_dim_value(dims[i])};
    numbers[i] = plumb_evaluate(PLUMB_CAST, type, PLUMB_I64, &whole);
  }
  if (dims) return numbers;
  plumb_elements elements = plumb_read_constant(b, x);
  for (int64_t i = 0; i < count; i++) numbers[i] = plumb_number_load(type, elements.data, i);
  free(elements.owned);
  return numbers;
}

const plumb_dim *plumb_known_dims(plumb_builder *b, MlirValue x) {
  size_t count = (size_t)plumb_dim_value(plumb_count_of(b, x));
  if (count > MAX_SIZES_LENGTH) return NULL;
  if (plumb_dim_is(plumb_count_of(b, x), 0)) return PLUMB_NEW(b->arena, plumb_dim, 0);
  if (static_leaf(b, x) == PLUMB_OP_SIZES) {
    plumb_elements elements = read_elements(b, x, sizeof(plumb_dim));
    const void *dims = plumb_arena_copy(b->arena, elements.data, count * sizeof(plumb_dim));
    free(elements.owned);
    return (const plumb_dim *)dims;
  }
  const plumb_number *numbers = plumb_is_constant(b, x) ? plumb_known_numbers(b, x) : NULL;
  if (!numbers) return NULL;
  plumb_dim *dims = PLUMB_NEW(b->arena, plumb_dim, count);
  plumb_type type = plumb_type_of(b, x);
  for (size_t i = 0; i < count; i++) {
    double real = numbers[i].real;
    if (plumb_is_float(type) && !(fabs(real) < 0x1p53 && real == floor(real))) return NULL;
    if (type == PLUMB_U64 && numbers[i].integer < 0) return NULL;
    dims[i] = plumb_dim_of(b, plumb_is_float(type) ? (int64_t)real : numbers[i].integer);
  }
  return dims;
}

bool plumb_known_splat(plumb_builder *b, MlirValue x, plumb_number *value) {
  plumb_view view;
  MlirValue source = plumb_split_view(b, x, &view), leaf = plumb_strip_views(b, source);
  if (plumb_maker_of(b, leaf) != PLUMB_OP_CONSTANT) return false;
  const plumb_blob *blob = plumb_get_blob(plumb_producer(leaf));
  bool one_element = source.ptr == leaf.ptr && plumb_dim_is_static(view.offset);
  for (int i = 0; i < view.shape.rank; i++) one_element &= plumb_dim_is(view.strides[i], 0);
  int64_t at = blob->count > 1 && one_element ? plumb_dim_value(view.offset) : 0;
  if ((blob->count != 1 && !one_element) || at < 0 || at >= blob->count) return false;
  *value = plumb_number_load(blob->type, blob->data, at);
  return true;
}
