// memory.c: a kernel's arguments, and loads and stores through plain pointers. Each access claims
// the alignment of its element and no more, since a caller's buffers promise only that. With less,
// LLVM would split it into bytes on RISC-V, and pass floats through integer registers on Arm.
#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>
#include <stdlib.h>

#include "codegen/cpu/emitters.h"
#include "codegen/element/apply.h"

// Beyond this stride, picking lanes from whole vectors takes as long as loading each alone.
enum { MAX_SHORT_STRIDE = 4 };

static MlirAttribute integer_attribute(plumb_code *c, unsigned bits, int64_t value) {
  return mlirIntegerAttrGet(mlirIntegerTypeGet(c->context, bits), value);
}

// `bits` is the width of the operation's alignment attribute.
static MlirValue access_op(plumb_code *c, const char *name, MlirType type, int count,
                           const MlirValue *operands, unsigned bits, plumb_type element) {
  return plumb_code_op_with(c, name, type, count, operands, "alignment",
                            integer_attribute(c, bits, (int64_t)plumb_type_size(element)));
}

static MlirValue argument(plumb_cpu_kernel *k, MlirValue list, MlirType type, size_t index) {
  plumb_code prologue = *k->c;
  prologue.block = k->prologue;
  MlirValue address =
      plumb_offset_pointer(&prologue, list, type, plumb_code_index(&prologue, (int64_t)index));
  return plumb_code_op(&prologue, "llvm.load", type, 1, &address);
}

MlirValue plumb_cpu_number(plumb_cpu_kernel *k, plumb_dim x) {
  MlirType i64 = plumb_stored_type(k->c, PLUMB_I64);
  if (plumb_dim_is_static(x)) return plumb_code_integer(k->c, i64, plumb_dim_value(x));
  void **slot = plumb_table_at_pointer(&k->arguments, x);
  if (*slot) return (MlirValue){*slot};
  MlirValue value = argument(k, k->integer_list, i64, k->call.integers.count);
  PLUMB_PUSH(k->b->arena, k->call.integers, x);
  *slot = (void *)value.ptr;
  return value;
}

MlirValue plumb_cpu_narrow(plumb_cpu_kernel *k, MlirValue x) {
  plumb_code prologue = *k->c;
  prologue.block = k->prologue;
  return plumb_code_convert(&prologue, "arith.trunci", x, plumb_code_index_type(k->c));
}

MlirValue plumb_cpu_dim(plumb_cpu_kernel *k, plumb_dim x) {
  if (k->c->narrow_indices) PLUMB_PUSH(k->b->arena, k->indices, x);
  if (plumb_dim_is_static(x)) return plumb_code_index(k->c, plumb_dim_value(x));
  return plumb_cpu_narrow(k, plumb_cpu_number(k, x));
}

plumb_type plumb_cpu_index_type(const plumb_cpu_kernel *k) {
  return k->c->narrow_indices ? PLUMB_I32 : PLUMB_I64;
}

MlirValue plumb_cpu_pointer(plumb_cpu_kernel *k, int pointer) {
  if (pointer <= PLUMB_FIRST_LOCAL) return k->locals[PLUMB_FIRST_LOCAL - pointer];
  void **slot = plumb_table_at(&k->arguments, &pointer, sizeof pointer);
  if (!*slot)
    *slot = (void *)argument(k, k->pointer_list, mlirValueGetType(k->scratch), (size_t)pointer).ptr;
  return (MlirValue){*slot};
}

MlirValue plumb_cpu_address(plumb_cpu_kernel *k, MlirValue base, plumb_type type,
                            MlirValue offset) {
  return plumb_offset_pointer(k->c, base, plumb_stored_type(k->c, type), offset);
}

plumb_lanes plumb_cpu_contiguous(plumb_cpu_kernel *k, MlirValue offset, int count) {
  return (plumb_lanes){offset, plumb_dim_of(k->b, 1), count};
}

static bool is_contiguous(plumb_lanes lanes) {
  return !lanes.count || (lanes.stride && plumb_dim_is(lanes.stride, 1));
}

bool plumb_is_unit_or_zero(plumb_dim stride) {
  return plumb_dim_at_least(stride, 0) && plumb_dim_range(stride).high <= 1;
}

// Gives the magnitude of a stride if its lanes are best picked from whole vectors, and else 0.
static int short_stride(plumb_dim stride, int lanes) {
  if (!plumb_dim_is_static(stride) || lanes < MAX_SHORT_STRIDE) return 0;
  int64_t value = plumb_dim_value(stride);
  return value >= -MAX_SHORT_STRIDE && value <= MAX_SHORT_STRIDE ? abs((int)value) : 0;
}

double plumb_stride_cost(plumb_dim stride, int lanes, bool is_store) {
  if (plumb_is_unit_or_zero(stride)) return 0;
  if (is_store) return PLUMB_STRIDED_STORE_COST;
  return short_stride(stride, lanes) ? 2.0 * short_stride(stride, lanes) / lanes : 2;
}

// Loads the whole vectors that span the lanes, and picks the lanes from them. The last vector steps
// back to end with the last lane, since the buffer may end there.
static MlirValue load_deinterleaved(plumb_cpu_kernel *k, MlirValue base, plumb_type type,
                                    plumb_lanes lanes) {
  int count = lanes.count, stride = (int)plumb_dim_value(lanes.stride);
  int low = stride < 0 ? (count - 1) * stride : 0, end = low + (count - 1) * abs(stride) + 1;
  int64_t *picks = PLUMB_NEW(k->b->arena, int64_t, (size_t)count);
  MlirValue result = {0};
  for (int next = low; next < end; next += count) {
    int first = next < end - count ? next : end - count;
    MlirValue offset = plumb_code_plus(k->c, lanes.offset, first);
    MlirValue piece = plumb_cpu_load(k, base, type, plumb_cpu_contiguous(k, offset, count));
    for (int lane = 0; lane < count; lane++) {
      int at = (k->swizzles_lanes ? plumb_swizzled_lane(lane) : lane) * stride - first;
      picks[lane] = at >= 0 && at < count ? count + at : lane;
    }
    result = plumb_code_shuffle(k->c, result.ptr ? result : piece, piece, count, picks);
  }
  return result;
}

// The branch goes the same way throughout a launch, so it costs next to nothing.
static MlirValue load_or_broadcast(plumb_cpu_kernel *k, MlirValue base, plumb_type type,
                                   plumb_lanes lanes) {
  plumb_code *c = k->c;
  MlirValue zero = plumb_code_index(c, 0);
  MlirValue steps = plumb_code_less(c, zero, plumb_cpu_dim(k, lanes.stride));
  MlirValue x = plumb_code_integer(c, plumb_code_type(plumb_stored_type(c, type), lanes.count), 0);
  plumb_scope branch = plumb_code_if(c, steps, 1, &x);
  lanes.stride = plumb_dim_of(k->b, 1);
  x = plumb_cpu_load(k, base, type, lanes);
  plumb_code_else(c, &branch);
  x = plumb_cpu_load(k, base, type, plumb_cpu_contiguous(k, lanes.offset, 0));
  plumb_code_end(c, &branch);
  return x;
}

// Gives the address of one lane. A masked-off lane takes the address of lane 0, which is always
// active.
static MlirValue safe_address(plumb_cpu_kernel *k, MlirValue base, plumb_type type,
                              plumb_lanes lanes, int lane) {
  MlirValue offset = plumb_offset_of_lane(&k->e, lanes, lane);
  if (lanes.mask.ptr && lane) {
    MlirValue active = plumb_code_extract(k->c, lanes.mask, lane);
    offset = plumb_code_select(k->c, active, offset, plumb_offset_of_lane(&k->e, lanes, 0));
  }
  return plumb_cpu_address(k, base, type, offset);
}

// Lanes that lie far apart move one by one, which on most cores is no slower than a gather.
MlirValue plumb_cpu_load(plumb_cpu_kernel *k, MlirValue base, plumb_type type, plumb_lanes lanes) {
  plumb_code *c = k->c;
  MlirType element = plumb_stored_type(c, type), vector = plumb_code_type(element, lanes.count);
  if (is_contiguous(lanes)) {
    MlirValue address = plumb_cpu_address(k, base, type, lanes.offset);
    if (!lanes.mask.ptr) return access_op(c, "llvm.load", vector, 1, &address, 64, type);
    MlirValue operands[] = {address, lanes.mask, plumb_code_integer(c, vector, 0)};
    return access_op(c, "llvm.intr.masked.load", vector, 3, operands, 32, type);
  }
  if (lanes.stride && plumb_is_unit_or_zero(lanes.stride))
    return load_or_broadcast(k, base, type, lanes);
  if (lanes.stride && !lanes.mask.ptr && short_stride(lanes.stride, lanes.count))
    return load_deinterleaved(k, base, type, lanes);
  MlirValue *elements = PLUMB_NEW(k->b->arena, MlirValue, (size_t)lanes.count);
  for (int lane = 0; lane < lanes.count; lane++) {
    MlirValue address = safe_address(k, base, type, lanes, lane);
    elements[lane] = access_op(c, "llvm.load", element, 1, &address, 64, type);
  }
  return plumb_code_from_elements(c, lanes.count, elements);
}

void plumb_cpu_store(plumb_cpu_kernel *k, MlirValue base, plumb_type type, plumb_lanes lanes,
                     MlirValue value) {
  plumb_code *c = k->c;
  MlirType none = {0};
  if (is_contiguous(lanes)) {
    MlirValue operands[] = {value, plumb_cpu_address(k, base, type, lanes.offset), lanes.mask};
    if (lanes.mask.ptr) (void)access_op(c, "llvm.intr.masked.store", none, 3, operands, 32, type);
    else (void)access_op(c, "llvm.store", none, 2, operands, 64, type);
    return;
  }
  // Lane 0 is stored last, because the masked-off lanes write to its address.
  for (int lane = lanes.count - 1; lane >= 0; lane--) {
    MlirValue element = plumb_code_extract(c, value, lane);
    MlirValue address = safe_address(k, base, type, lanes, lane);
    (void)access_op(c, "llvm.store", none, 2, (MlirValue[]){element, address}, 64, type);
  }
}

void plumb_cpu_prefetch(plumb_cpu_kernel *k, MlirValue address) {
  MlirOperation op = plumb_code_append(k->c, "llvm.intr.prefetch", (MlirType){0}, 1, &address);
  // These are the operands of llvm.prefetch: a read, with locality 2, into the data cache.
  plumb_set(op, "rw", integer_attribute(k->c, 32, 0));
  plumb_set(op, "hint", integer_attribute(k->c, 32, 2));
  plumb_set(op, "cache", integer_attribute(k->c, 32, 1));
}

void plumb_prefetch_at(plumb_cpu_kernel *k, const plumb_point *p, int access) {
  const plumb_access *it = &k->e.body.accesses.items[access];
  MlirValue base = plumb_cpu_pointer(k, it->pointer);
  plumb_cpu_prefetch(k,
                     plumb_cpu_address(k, base, it->type, plumb_lanes_at(&k->e, p, access).offset));
}
