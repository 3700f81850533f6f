// tensor.c: the facts of element types and of a tensor's length.
#include <plumb/runtime.h>

static const struct {
  const char *name;
  size_t size;
} types[] = {
    [PLUMB_NO_TYPE] = {"none", 0}, [PLUMB_BOOL] = {"i1", 1},  [PLUMB_I8] = {"i8", 1},
    [PLUMB_I16] = {"i16", 2},      [PLUMB_I32] = {"i32", 4},  [PLUMB_I64] = {"i64", 8},
    [PLUMB_U8] = {"ui8", 1},       [PLUMB_U16] = {"ui16", 2}, [PLUMB_U32] = {"ui32", 4},
    [PLUMB_U64] = {"ui64", 8},     [PLUMB_F16] = {"f16", 2},  [PLUMB_BF16] = {"bf16", 2},
    [PLUMB_F32] = {"f32", 4},      [PLUMB_F64] = {"f64", 8},  [PLUMB_CF32] = {"cf32", 8},
    [PLUMB_CF64] = {"cf64", 16},
};

static size_t row(plumb_type type) {
  return (size_t)type < sizeof types / sizeof *types ? (size_t)type : 0;
}

size_t plumb_type_size(plumb_type type) { return types[row(type)].size; }
const char *plumb_type_name(plumb_type type) { return types[row(type)].name; }

plumb_type plumb_part_type(plumb_type type) {
  return type == PLUMB_CF32 ? PLUMB_F32 : type == PLUMB_CF64 ? PLUMB_F64 : type;
}

size_t plumb_tensor_bytes(const plumb_tensor *tensor) {
  size_t bytes = plumb_type_size(tensor->type);
  if (!bytes || tensor->rank > PLUMB_MAX_RANK) return SIZE_MAX;
  for (uint32_t i = 0; i < tensor->rank; i++) {
    int64_t extent = tensor->shape[i];
    if (extent < 0) return SIZE_MAX;
    // Too many stays too many, unless a later dimension is 0.
    bool small = (bytes | (uint64_t)extent) < 1u << 15;
    bool fits = small || !extent || bytes <= (uint64_t)PTRDIFF_MAX / (uint64_t)extent;
    bytes = fits ? bytes * (size_t)extent : SIZE_MAX;
  }
  return bytes;
}

const char *plumb_version(void) { return PLUMB_VERSION; }
