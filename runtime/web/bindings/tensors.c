// tensors.c: writes and reads a plumb_tensor for JavaScript, in which f16 and bf16 travel as f32.
#include <math.h>
#include <string.h>

#include "web/bindings/bindings.h"

PLUMB_EXPORT("tensorSize") size_t plumb_web_tensor_size(void) { return sizeof(plumb_tensor); }

PLUMB_EXPORT("setTensor")
void plumb_web_set_tensor(plumb_tensor *tensor, plumb_type type, uint32_t rank, void *data,
                          size_t count) {
  tensor->type = type;
  tensor->rank = rank;
  tensor->data = data;
  tensor->size = count * plumb_type_size(plumb_part_type(type));
}

// The runtime refuses a rank that is too high, by the rank alone.
PLUMB_EXPORT("setDimension")
void plumb_web_set_dimension(plumb_tensor *tensor, size_t axis, double size) {
  if (axis < PLUMB_MAX_RANK) tensor->shape[axis] = (int64_t)size;
}

PLUMB_EXPORT("tensorType") plumb_type plumb_web_tensor_type(const plumb_tensor *tensor) {
  return tensor->type;
}

PLUMB_EXPORT("tensorRank") uint32_t plumb_web_tensor_rank(const plumb_tensor *tensor) {
  return tensor->rank;
}

PLUMB_EXPORT("tensorDimension")
double plumb_web_tensor_dimension(const plumb_tensor *tensor, size_t axis) {
  return (double)tensor->shape[axis];
}

PLUMB_EXPORT("tensorData") void *plumb_web_tensor_data(const plumb_tensor *tensor) {
  return tensor->data;
}

// A complex number counts as two.
PLUMB_EXPORT("tensorLength") size_t plumb_web_tensor_length(const plumb_tensor *tensor) {
  return plumb_tensor_bytes(tensor) / plumb_type_size(plumb_part_type(tensor->type));
}

// ---- f16 and bf16 ----

typedef union single {
  float value;
  uint32_t bits;
} single;

typedef union half {
  __fp16 value;
  uint16_t bits;
} half;

static float widen(plumb_type type, uint16_t bits) {
  return type == PLUMB_F16 ? (half){.bits = bits}.value
                           : (single){.bits = (uint32_t)bits << 16}.value;
}

// Rounds to nearest, and a tie to even.
static uint16_t narrow(plumb_type type, float value) {
  enum { BF16_NAN = 0x7fc0 };
  if (type == PLUMB_F16) return (half){.value = value}.bits;
  uint32_t bits = (single){.value = value}.bits;
  return isnan(value) ? BF16_NAN : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

PLUMB_EXPORT("widen")
void plumb_web_widen(plumb_type type, float *to, const uint16_t *from, size_t count) {
  for (size_t i = 0; i < count; i++) to[i] = widen(type, from[i]);
}

// Narrows f32 in place. Returns the index of the first that is too large for the type, or `count`.
PLUMB_EXPORT("narrow") size_t plumb_web_narrow(plumb_type type, float *data, size_t count) {
  for (size_t i = 0; i < count; i++) {
    uint16_t bits = narrow(type, data[i]);
    if (isinf(widen(type, bits)) && !isinf(data[i])) return i;
    memcpy((char *)data + i * sizeof bits, &bits, sizeof bits);
  }
  return count;
}
