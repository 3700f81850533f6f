#include "ir/attributes.h"

#include <mlir-c/BuiltinAttributes.h>
#include <string.h>

#include "bridge/dialects.h"
#include "ir/ops.h"

MlirAttribute plumb_dims_attribute(plumb_builder *b, size_t count, const plumb_dim *dims) {
  size_t size = count * sizeof(plumb_dim);
  void **slot = plumb_table_at(&b->cache.lists, (const void *)dims, size);
  if (!*slot) {
    plumb_dims *list = PLUMB_NEW(b->arena, plumb_dims, 1);
    list->count = count;
    list->items = (const plumb_dim *)plumb_arena_copy(b->arena, (const void *)dims, size);
    *slot = (void *)plumb_wrap_dims(b->context, list).ptr;
  }
  return (MlirAttribute){*slot};
}

plumb_dims plumb_dims_in(MlirAttribute attribute) {
  const plumb_dims *list = plumb_unwrap_dims(attribute);
  return list ? *list : (plumb_dims){0};
}

const char *plumb_dims_text(void *owner, const void *handle) {
  const plumb_dims *list = handle;
  plumb_text text = {.arena = ((plumb_builder *)owner)->arena};
  for (size_t i = 0; i < list->count; i++) {
    if (i) plumb_print(&text, ", ");
    plumb_dim_print(&text, list->items[i]);
  }
  return plumb_string(&text);
}

MlirAttribute plumb_get(MlirOperation op, const char *name) {
  return mlirOperationGetAttributeByName(op, plumb_ref(name));
}

void plumb_set(MlirOperation op, const char *name, MlirAttribute value) {
  mlirOperationSetAttributeByName(op, plumb_ref(name), value);
}

plumb_dims plumb_get_dims(MlirOperation op, const char *name) {
  return plumb_dims_in(plumb_get(op, name));
}

void plumb_set_dims(plumb_builder *b, MlirOperation op, const char *name, size_t count,
                    const plumb_dim *dims) {
  plumb_set(op, name, plumb_dims_attribute(b, count, dims));
}

plumb_dim plumb_get_dim(MlirOperation op, const char *name) {
  plumb_dims list = plumb_get_dims(op, name);
  return list.count ? list.items[0] : NULL;
}

void plumb_set_dim(plumb_builder *b, MlirOperation op, const char *name, plumb_dim dim) {
  plumb_set_dims(b, op, name, 1, &dim);
}

int64_t plumb_get_int(MlirOperation op, const char *name) {
  plumb_dim dim = plumb_get_dim(op, name);
  return dim ? plumb_dim_value(dim) : 0;
}

void plumb_set_int(plumb_builder *b, MlirOperation op, const char *name, int64_t value) {
  plumb_set_dim(b, op, name, plumb_dim_of(b, value));
}

// MLIR ends the text of a string attribute with a zero byte.
const char *plumb_string_in(MlirAttribute attribute) {
  if (!attribute.ptr) return "";
  MlirStringRef text = mlirStringAttrGetValue(attribute);
  return text.length ? text.data : "";
}

const char *plumb_get_string(MlirOperation op, const char *name) {
  return plumb_string_in(plumb_get(op, name));
}

void plumb_set_string(MlirOperation op, const char *name, const char *value) {
  plumb_set(op, name, mlirStringAttrGet(mlirOperationGetContext(op), plumb_ref(value)));
}

void plumb_copy_attributes(plumb_builder *b, MlirOperation to, MlirOperation from) {
  PLUMB_EACH_ATTRIBUTE(attribute, plumb_kind_of(b, to)) {
    MlirAttribute value = plumb_get(from, attribute->name);
    if (value.ptr) plumb_set(to, attribute->name, value);
  }
}

plumb_axes plumb_get_axes(MlirOperation op) {
  plumb_dims list = plumb_get_dims(op, "axes");
  plumb_axes axes = 0;
  for (size_t i = 0; i < list.count; i++) axes |= plumb_axis((int)plumb_dim_value(list.items[i]));
  return axes;
}

void plumb_set_axes(plumb_builder *b, MlirOperation op, plumb_axes axes) {
  plumb_shape list = {0};
  for (int i = 0; i < PLUMB_RANK_LIMIT; i++)
    if (axes & plumb_axis(i)) plumb_add_axis(b, &list, plumb_dim_of(b, i));
  plumb_set_dims(b, op, "axes", (size_t)list.rank, list.dims);
}

plumb_fn plumb_get_fn(plumb_builder *b, MlirOperation op) {
  MlirAttribute name = plumb_fn_attr(op);
  if (!name.ptr) return PLUMB_FN_COUNT;
  const plumb_fn_info **known =
      (const plumb_fn_info **)plumb_table_at_pointer(&b->cache.kinds, name.ptr);
  for (int fn = 0; !*known; fn++)
    if (fn == PLUMB_FN_COUNT || strcmp(plumb_fns[fn].name, plumb_string_in(name)) == 0)
      *known = plumb_fns + fn;
  return (plumb_fn)(*known - plumb_fns);
}

void plumb_set_fn(MlirOperation op, plumb_fn fn) { plumb_set_string(op, "fn", plumb_fns[fn].name); }

static plumb_shape shape_in(MlirAttribute attribute) {
  plumb_dims list = plumb_dims_in(attribute);
  plumb_shape shape = {.rank = (int)list.count};
  for (size_t i = 0; i < list.count; i++) shape.dims[i] = list.items[i];
  return shape;
}

plumb_window plumb_get_window(MlirOperation conv) {
  plumb_shape strides = shape_in(plumb_strides_attr(conv)), low = shape_in(plumb_low_attr(conv));
  plumb_shape dilations = shape_in(plumb_dilations_attr(conv)),
              high = shape_in(plumb_high_attr(conv));
  plumb_window window = {.rank = strides.rank};
  for (int i = 0; i < window.rank; i++) {
    window.strides[i] = plumb_dim_value(strides.dims[i]);
    window.dilations[i] = plumb_dim_value(dilations.dims[i]);
    window.low[i] = low.dims[i];
    window.high[i] = high.dims[i];
  }
  return window;
}

plumb_dim plumb_in_launch(MlirOperation launch, plumb_dim x) {
  plumb_dims parameters = plumb_get_parameters(launch);
  return plumb_dim_rename(x, parameters.count, parameters.items, plumb_get_arguments(launch).items);
}

static const char *const buffer_kinds[] = {[PLUMB_BUFFER_INPUT] = "input",
                                           [PLUMB_BUFFER_RESULT] = "result",
                                           [PLUMB_BUFFER_WEIGHT] = "weight",
                                           [PLUMB_BUFFER_ARENA] = "temporary",
                                           [PLUMB_BUFFER_SEED] = "seed",
                                           [PLUMB_BUFFER_STATE] = "state",
                                           [PLUMB_BUFFER_NEXT_STATE] = "next_state"};

plumb_buffer_kind plumb_get_buffer_kind(MlirValue buffer) {
  const char *name = plumb_get_string(plumb_producer(buffer), "kind");
  int kind = 0;
  while (kind + 1 < (int)PLUMB_COUNT(buffer_kinds) && strcmp(buffer_kinds[kind], name) != 0) kind++;
  return (plumb_buffer_kind)kind;
}

bool plumb_has_known_buffer_kind(MlirOperation op) {
  const char *name = buffer_kinds[plumb_get_buffer_kind(plumb_result(op))];
  return strcmp(plumb_get_string(op, "kind"), name) == 0;
}

void plumb_set_buffer_kind(MlirOperation op, plumb_buffer_kind kind) {
  plumb_set_string(op, "kind", buffer_kinds[kind]);
}

static plumb_view view_from(plumb_shape shape, MlirAttribute strides, plumb_dim offset) {
  plumb_view view = {.shape = shape, .offset = offset};
  memcpy((void *)view.strides, (const void *)shape_in(strides).dims, sizeof view.strides);
  return view;
}

plumb_view plumb_get_view(plumb_builder *b, MlirOperation op) {
  MlirValue x = mlirOperationGetNumResults(op) ? plumb_result(op) : plumb_operand(op, 0);
  plumb_dim offset = plumb_get_offset(op);
  return view_from(*plumb_shape_of(b, x), plumb_strides_attr(op),
                   offset ? offset : plumb_dim_of(b, 0));
}

// An origin is stored as [name], or as [name, shape, strides, offset] if its view is not plain.
plumb_origin plumb_get_origin(plumb_builder *b, MlirValue x) {
  MlirOperation op = plumb_producer(x);
  MlirAttribute stored = op.ptr ? plumb_origin_attr(op) : (MlirAttribute){0};
  if (!stored.ptr) return (plumb_origin){0};
  plumb_origin origin = {plumb_string_in(mlirArrayAttrGetElement(stored, 0))};
  if (mlirArrayAttrGetNumElements(stored) == 1)
    origin.view = plumb_view_dense(&b->symbols, plumb_shape_of(b, x));
  else
    origin.view =
        view_from(shape_in(mlirArrayAttrGetElement(stored, 1)), mlirArrayAttrGetElement(stored, 2),
                  shape_in(mlirArrayAttrGetElement(stored, 3)).dims[0]);
  return origin;
}

// Looks through a view only if it is a permutation of its source. One that drops or repeats
// elements is a different value, not another layout of the same one.
static bool look_beneath(plumb_builder *b, MlirValue *x, plumb_view *view) {
  plumb_view inner;
  int order[PLUMB_RANK_LIMIT];
  *x = plumb_split_view(b, *x, &inner);
  return plumb_view_is_bijection(&inner, plumb_count_of(b, *x), order) &&
         plumb_view_compose(view, &inner, view);
}

void plumb_set_origin(plumb_builder *b, MlirValue x, plumb_origin origin) {
  if (!origin.name) return;
  while (plumb_maker_of(b, x) == PLUMB_OP_VIEW)
    if (!look_beneath(b, &x, &origin.view)) return;
  MlirOperation op = plumb_producer(x);
  if (!op.ptr || plumb_region_count(op) || plumb_origin_attr(op).ptr) return;
  size_t rank = (size_t)origin.view.shape.rank;
  MlirAttribute parts[] = {mlirStringAttrGet(b->context, plumb_ref(origin.name)),
                           plumb_dims_attribute(b, rank, origin.view.shape.dims),
                           plumb_dims_attribute(b, rank, origin.view.strides),
                           plumb_dims_attribute(b, 1, &origin.view.offset)};
  plumb_view plain = plumb_view_dense(&b->symbols, plumb_shape_of(b, x));
  intptr_t count = plumb_same_view(&origin.view, &plain) ? 1 : 4;
  plumb_set(op, PLUMB_ORIGIN_ATTRIBUTE, mlirArrayAttrGet(b->context, count, parts));
}

void plumb_name_value(plumb_builder *b, MlirValue x, const char *name) {
  plumb_view whole = plumb_view_dense(&b->symbols, plumb_shape_of(b, x));
  plumb_set_origin(b, x, (plumb_origin){name, whole});
}

bool plumb_has_static_attributes(MlirOperation op) {
  static const char *const names[] = {"strides", "offset", "low"};
  for (size_t i = 0; i < PLUMB_COUNT(names); i++) {
    plumb_dims dims = plumb_get_dims(op, names[i]);
    for (size_t k = 0; k < dims.count; k++)
      if (!plumb_dim_is_static(dims.items[k])) return false;
  }
  return true;
}
