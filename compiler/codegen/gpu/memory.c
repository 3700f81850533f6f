// memory.c: a kernel's arguments, and its loads and stores. A vector is one access where its
// alignment can be proved, and otherwise one for each lane. No access is masked.
#include <assert.h>
#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>

#include "codegen/element/apply.h"
#include "codegen/gpu/emitters.h"

MlirValue plumb_gpu_op(plumb_gpu_kernel *k, const char *name, MlirType type, int count,
                       const MlirValue *operands, const char *attribute, int64_t value) {
  MlirAttribute number = mlirIntegerAttrGet(mlirIntegerTypeGet(k->c->context, 64), value);
  name = plumb_format(k->b->arena, "plumb_kernel.%s", name);
  if (!attribute) return plumb_code_op(k->c, name, type, count, operands);
  return plumb_code_op_with(k->c, name, type, count, operands, attribute, number);
}

void plumb_gpu_statement(plumb_gpu_kernel *k, const char *name) {
  (void)plumb_gpu_op(k, name, (MlirType){0}, 0, NULL, NULL, 0);
}

void plumb_gpu_wait_for_earlier_launches(plumb_gpu_kernel *k) {
  if (k->gpu.has_dependent_launch && !k->has_waited)
    plumb_gpu_statement(k, "wait_for_earlier_launches");
  k->has_waited = true;
}

static MlirValue argument(plumb_gpu_kernel *k, plumb_dim x, MlirType type) {
  if (plumb_dim_is_static(x)) return plumb_code_integer(k->c, type, plumb_dim_value(x));
  size_t index = 0;
  while (index < k->call.integers.count && k->call.integers.items[index] != x) index++;
  if (index == k->call.integers.count) PLUMB_PUSH(k->b->arena, k->call.integers, x);
  return plumb_gpu_op(k, "integer", type, 0, NULL, "index", (int64_t)index);
}

MlirValue plumb_gpu_dim(plumb_gpu_kernel *k, plumb_dim x) {
  PLUMB_PUSH(k->b->arena, k->indices, x);
  return argument(k, x, plumb_code_index_type(k->c));
}

static MlirValue dim(plumb_emitter *e, plumb_dim x) {
  return plumb_gpu_dim((plumb_gpu_kernel *)e, x);
}

static MlirValue number(plumb_emitter *e, plumb_dim x) {
  return argument((plumb_gpu_kernel *)e, x, mlirIntegerTypeGet(e->code.context, 64));
}

static bool is_local(int pointer) { return pointer <= PLUMB_FIRST_LOCAL; }

MlirValue plumb_gpu_load_aligned(plumb_gpu_kernel *k, int pointer, MlirType type,
                                 MlirValue offset) {
  bool is_vector = mlirTypeIsAVector(type);
  if (is_local(pointer))
    return plumb_gpu_load_shared(k, is_vector ? mlirShapedTypeGetElementType(type) : type,
                                 is_vector ? (int)mlirShapedTypeGetDimSize(type, 0) : 0, offset, 0);
  assert(k->has_waited || k->unit.pointers[pointer].is_weight);
  return plumb_gpu_op(k, "load", type, 1, &offset, "pointer", pointer);
}

static void store_aligned(plumb_gpu_kernel *k, int pointer, MlirValue offset, MlirValue value) {
  assert(k->has_waited);
  if (is_local(pointer)) plumb_gpu_store_shared(k, offset, 0, value);
  else
    (void)plumb_gpu_op(k, "store", (MlirType){0}, 2, (MlirValue[]){value, offset}, "pointer",
                       pointer);
}

int plumb_gpu_vector_width(const plumb_gpu_kernel *k, int pointer, plumb_type type,
                           const plumb_view *view, int axis, int max) {
  if (!plumb_dim_is(view->strides[axis], 1)) return 1;
  int width = (int)plumb_type_size(type);
  if (is_local(pointer)) max = plumb_power_of_two_factor(view->offset, max);
  else if (max * width > k->unit.pointers[pointer].alignment)
    max = k->unit.pointers[pointer].alignment / width;
  for (int i = 0; i < view->shape.rank; i++)
    max = plumb_power_of_two_factor(i == axis ? view->shape.dims[i] : view->strides[i], max);
  return max;
}

// The indices of a gather add multiples of further strides, which must keep the alignment too.
static int gathered_vector_width(const plumb_gpu_kernel *k, const plumb_access *access, int max) {
  const plumb_fused *body = &k->e.body;
  for (size_t i = 0; i < body->steps.count; i++) {
    const plumb_step *step = &body->steps.items[i];
    if (step->kind != PLUMB_OP_GATHER || &body->accesses.items[step->access] != access) continue;
    plumb_view source = plumb_get_view(k->b, plumb_producer(plumb_operand(step->op, 0)));
    for (int axis = 0; axis < step->operand_count; axis++)
      max = plumb_power_of_two_factor(source.strides[axis], max);
  }
  return max;
}

static bool is_one_access(const plumb_gpu_kernel *k, const plumb_access *access,
                          plumb_lanes lanes) {
  if (!lanes.count) return true;
  if (!lanes.stride || !plumb_dim_is(lanes.stride, 1)) return false;
  // The lanes do not say which axis they run along, so any axis may prove it. That is safe: if two
  // axes have a stride of 1, each makes the other's vectors unaligned.
  for (int axis = 0; axis < access->view.shape.rank; axis++) {
    int width =
        plumb_gpu_vector_width(k, access->pointer, access->type, &access->view, axis, lanes.count);
    if (gathered_vector_width(k, access, width) == lanes.count) return true;
  }
  return false;
}

static MlirValue load(plumb_emitter *e, const plumb_access *access, plumb_lanes lanes) {
  plumb_gpu_kernel *k = (plumb_gpu_kernel *)e;
  MlirType element = plumb_stored_type(k->c, access->type);
  if (is_one_access(k, access, lanes))
    return plumb_gpu_load_aligned(k, access->pointer, plumb_code_type(element, lanes.count),
                                  lanes.offset);
  MlirValue elements[PLUMB_GPU_MAX_LANES];
  for (int lane = 0; lane < lanes.count; lane++)
    elements[lane] =
        plumb_gpu_load_aligned(k, access->pointer, element, plumb_offset_of_lane(e, lanes, lane));
  return plumb_code_from_elements(k->c, lanes.count, elements);
}

static void store(plumb_emitter *e, const plumb_access *access, plumb_lanes lanes,
                  MlirValue value) {
  plumb_gpu_kernel *k = (plumb_gpu_kernel *)e;
  if (is_one_access(k, access, lanes)) {
    store_aligned(k, access->pointer, lanes.offset, value);
    return;
  }
  for (int lane = 0; lane < lanes.count; lane++) {
    MlirValue offset = plumb_offset_of_lane(e, lanes, lane);
    store_aligned(k, access->pointer, offset, plumb_code_extract(k->c, value, lane));
  }
}

void plumb_gpu_set_callbacks(plumb_gpu_kernel *k) {
  k->e.dim = dim;
  k->e.number = number;
  k->e.load = load;
  k->e.store = store;
}
