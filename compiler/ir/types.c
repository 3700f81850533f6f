// types.c: tensor types. MLIR's encoding attribute holds the symbolic shape of a type that is not
// static, the layout of a packed operand, or both.
#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>

#include "ir/encoding/encoding.h"
#include "ir/encoding/panels.h"
#include "ir/ops.h"

typedef struct type_facts {
  plumb_type type;
  plumb_shape shape;
  plumb_dim count;
  const plumb_encoding *encoding;
  plumb_panels panels;
} type_facts;

static MlirType element_type(plumb_builder *b, plumb_type type) {
  unsigned bits = type == PLUMB_BOOL ? 1 : 8 * (unsigned)plumb_type_size(type);
  switch (type) {
    case PLUMB_F16: return mlirF16TypeGet(b->context);
    case PLUMB_BF16: return mlirBF16TypeGet(b->context);
    case PLUMB_F32: return mlirF32TypeGet(b->context);
    case PLUMB_F64: return mlirF64TypeGet(b->context);
    default:
      return plumb_type_kind(type) == PLUMB_UNSIGNED ? mlirIntegerTypeUnsignedGet(b->context, bits)
                                                     : mlirIntegerTypeGet(b->context, bits);
  }
}

static void check_extent(plumb_builder *b, const plumb_shape *shape) {
  double count = 1;
  for (int i = 0; i < shape->rank; i++) {
    plumb_range range = plumb_dim_range(shape->dims[i]);
    if (range.high < 0)
      plumb_refuse(b, "the shape %s has a negative size", plumb_shape_text(b->arena, shape));
    if (range.low > 1) count *= (double)range.low;
  }
  if (count > (double)PLUMB_MAX_ELEMENTS)
    plumb_unsupported(b, "the shape %s is beyond the limit of 2^48 elements",
                      plumb_shape_text(b->arena, shape));
}

static MlirType make_type(plumb_builder *b, plumb_type type, const plumb_shape *shape,
                          const plumb_encoding *storage, plumb_panels panels) {
  check_extent(b, shape);
  int64_t sizes[PLUMB_RANK_LIMIT];
  for (int i = 0; i < shape->rank; i++)
    sizes[i] = plumb_dim_is_static(shape->dims[i]) ? plumb_dim_value(shape->dims[i])
                                                   : mlirShapedTypeGetDynamicSize();
  MlirAttribute encoding = {0};
  if (!plumb_shape_is_static(shape))
    encoding = plumb_dims_attribute(b, (size_t)shape->rank, shape->dims);
  if (storage)
    encoding = mlirStringAttrGet(b->context, plumb_ref(plumb_encoding_text(b->arena, storage)));
  if (panels.columns) {
    const char *text = plumb_panels_text(b->arena, panels);
    MlirAttribute parts[] = {mlirStringAttrGet(b->context, plumb_ref(text)), encoding};
    encoding = mlirArrayAttrGet(b->context, encoding.ptr ? 2 : 1, parts);
  }
  MlirType tensor = mlirRankedTensorTypeGet(shape->rank, sizes, element_type(b, type), encoding);
  void **slot = plumb_table_at_pointer(&b->cache.types, tensor.ptr);
  if (*slot) return tensor;
  type_facts facts = {type, {shape->rank}, plumb_shape_count(&b->symbols, shape), .panels = panels};
  for (int i = 0; i < shape->rank; i++) facts.shape.dims[i] = shape->dims[i];
  if (storage) facts.encoding = plumb_arena_copy(b->arena, storage, sizeof *storage);
  *slot = plumb_arena_copy(b->arena, &facts, sizeof facts);
  return tensor;
}

MlirType plumb_tensor_type(plumb_builder *b, plumb_type type, const plumb_shape *shape) {
  return make_type(b, type, shape, NULL, (plumb_panels){0});
}

MlirType plumb_encoded_type(plumb_builder *b, plumb_type type, const plumb_shape *shape,
                            const plumb_encoding *encoding) {
  const char *fault = plumb_check_encoding(encoding, type, shape);
  if (fault) plumb_refuse(b, "the encoding is not valid: %s", fault);
  return make_type(b, type, shape, encoding, (plumb_panels){0});
}

MlirType plumb_panels_type(plumb_builder *b, plumb_type type, const plumb_shape *shape,
                           plumb_panels panels) {
  const char *fault = panels.columns ? plumb_check_panels(panels, type, shape) : NULL;
  if (fault) plumb_refuse(b, "the encoding is not valid: %s", fault);
  return make_type(b, type, shape, NULL, panels);
}

static const type_facts *facts_of(plumb_builder *b, MlirValue x) {
  if (!x.ptr) plumb_refuse(b, "a required operand is missing");
  return *plumb_table_at_pointer(&b->cache.types, mlirValueGetType(x).ptr);
}

plumb_type plumb_type_of(plumb_builder *b, MlirValue x) { return facts_of(b, x)->type; }
const plumb_shape *plumb_shape_of(plumb_builder *b, MlirValue x) { return &facts_of(b, x)->shape; }
int plumb_rank_of(plumb_builder *b, MlirValue x) { return facts_of(b, x)->shape.rank; }
plumb_dim plumb_count_of(plumb_builder *b, MlirValue x) { return facts_of(b, x)->count; }

const plumb_encoding *plumb_encoding_of(plumb_builder *b, MlirValue x) {
  return facts_of(b, x)->encoding;
}

plumb_panels plumb_panels_of(plumb_builder *b, MlirValue x) { return facts_of(b, x)->panels; }

plumb_dim plumb_size_of(plumb_builder *b, MlirValue x, int axis) {
  const plumb_shape *shape = plumb_shape_of(b, x);
  if (axis < -shape->rank || axis >= shape->rank)
    plumb_refuse(b, "an operand of rank %d has no axis %d", shape->rank, axis);
  return shape->dims[axis < 0 ? axis + shape->rank : axis];
}

void plumb_add_axis(plumb_builder *b, plumb_shape *shape, plumb_dim size) {
  if (shape->rank == PLUMB_RANK_LIMIT)
    plumb_unsupported(b, "a tensor would go beyond the limit of %d axes", PLUMB_RANK_LIMIT);
  shape->dims[shape->rank++] = size;
}

plumb_shape plumb_static_shape(plumb_builder *b, int rank, const int64_t *sizes) {
  plumb_shape shape = {0};
  for (int i = 0; i < rank; i++) plumb_add_axis(b, &shape, plumb_dim_of(b, sizes[i]));
  return shape;
}
