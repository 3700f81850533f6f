// number.c: elements to and from their bits, on a little-endian host.
#include "ir/tensor/number.h"

#include <math.h>
#include <string.h>

int plumb_type_kind(plumb_type type) {
  static const uint8_t kinds[] = {
      [PLUMB_BOOL] = PLUMB_BOOLEANS, [PLUMB_I8] = PLUMB_SIGNED,    [PLUMB_I16] = PLUMB_SIGNED,
      [PLUMB_I32] = PLUMB_SIGNED,    [PLUMB_I64] = PLUMB_SIGNED,   [PLUMB_U8] = PLUMB_UNSIGNED,
      [PLUMB_U16] = PLUMB_UNSIGNED,  [PLUMB_U32] = PLUMB_UNSIGNED, [PLUMB_U64] = PLUMB_UNSIGNED,
      [PLUMB_F16] = PLUMB_FLOATS,    [PLUMB_BF16] = PLUMB_FLOATS,  [PLUMB_F32] = PLUMB_FLOATS,
      [PLUMB_F64] = PLUMB_FLOATS,
  };
  return (size_t)type < sizeof kinds ? kinds[type] : 0;
}

bool plumb_is_float(plumb_type type) { return plumb_type_kind(type) == PLUMB_FLOATS; }

plumb_tensor plumb_as_pairs(plumb_tensor x) {
  if (plumb_part_type(x.type) == x.type) return x;
  x.type = plumb_part_type(x.type);
  if (x.rank < PLUMB_MAX_RANK) x.shape[x.rank++] = 2;
  else x.shape[x.rank - 1] *= 2;
  return x;
}

// A binary float that is narrower than a double, by the widths of its fields.
typedef struct format {
  int exponent, fraction;
} format;
static const format f16 = {5, 10}, bf16 = {8, 7}, f32 = {8, 23};

static uint64_t ones(int count) { return ((uint64_t)1 << count) - 1; }

static uint64_t encode(format f, plumb_number x) {
  uint64_t sign = (uint64_t)(x.integer < 0) << (f.exponent + f.fraction);
  uint64_t infinity = ones(f.exponent) << f.fraction;
  if (isnan(x.real)) {
    uint64_t payload = ((uint64_t)x.integer & ones(52)) >> (52 - f.fraction);
    return sign | infinity | (payload ? payload : (uint64_t)1 << (f.fraction - 1));
  }
  int bias = (int)ones(f.exponent - 1);
  int exponent = (int)((uint64_t)x.integer >> 52 & ones(11)) - 1023;
  if (exponent > bias) return sign | infinity;
  if (exponent < 1 - bias) exponent = 1 - bias;
  // The significand's leading bit, and any carry out of it, add to the exponent field.
  uint64_t significand = (uint64_t)rint(ldexp(fabs(x.real), f.fraction - exponent));
  return sign | (((uint64_t)(exponent + bias - 1) << f.fraction) + significand);
}

static plumb_number decode(format f, uint64_t bits) {
  uint64_t sign = bits >> (f.exponent + f.fraction) << 63, fraction = bits & ones(f.fraction);
  uint64_t exponent = bits >> f.fraction & ones(f.exponent), bias = ones(f.exponent - 1);
  if (exponent == 0) {
    double size = ldexp((double)fraction, 1 - (int)bias - f.fraction);
    return (plumb_number){.real = sign ? -size : size};
  }
  exponent = exponent == ones(f.exponent) ? ones(11) : exponent - bias + 1023;
  return (plumb_number){.integer =
                            (int64_t)(sign | exponent << 52 | fraction << (52 - f.fraction))};
}

typedef union single {
  float real;
  uint32_t bits;
} single;

// The hardware converts faster, but would change a signalling NaN.
static uint32_t encode_f32(plumb_number x) {
  return isnan(x.real) ? (uint32_t)encode(f32, x) : (single){.real = (float)x.real}.bits;
}

static plumb_number decode_f32(uint32_t bits) {
  float x = (single){.bits = bits}.real;
  return isnan(x) ? decode(f32, bits) : (plumb_number){.real = x};
}

uint64_t plumb_number_bits(plumb_type type, plumb_number number) {
  switch (type) {
    case PLUMB_BOOL: return number.integer != 0;
    case PLUMB_F16: return encode(f16, number);
    case PLUMB_BF16: return encode(bf16, number);
    case PLUMB_F32: return encode_f32(number);
    default: return (uint64_t)number.integer;
  }
}

plumb_number plumb_number_from_bits(plumb_type type, uint64_t bits) {
  switch (type) {
    case PLUMB_F16: return decode(f16, bits);
    case PLUMB_BF16: return decode(bf16, bits);
    case PLUMB_F32: return decode_f32((uint32_t)bits);
    case PLUMB_BOOL: return (plumb_number){.integer = (uint8_t)bits != 0};
    case PLUMB_I8: return (plumb_number){.integer = (int8_t)bits};
    case PLUMB_I16: return (plumb_number){.integer = (int16_t)bits};
    case PLUMB_I32: return (plumb_number){.integer = (int32_t)bits};
    case PLUMB_U8: return (plumb_number){.integer = (uint8_t)bits};
    case PLUMB_U16: return (plumb_number){.integer = (uint16_t)bits};
    case PLUMB_U32: return (plumb_number){.integer = (uint32_t)bits};
    default: return (plumb_number){.integer = (int64_t)bits};
  }
}

plumb_number plumb_number_round(plumb_type type, plumb_number number) {
  return plumb_number_from_bits(type, plumb_number_bits(type, number));
}

// Weights are mostly f32, for which a copy of constant size is one instruction.
plumb_number plumb_number_load(plumb_type type, const void *data, int64_t index) {
  if (type == PLUMB_F32) {
    uint32_t bits;
    memcpy(&bits, (const char *)data + index * 4, 4);
    return decode_f32(bits);
  }
  uint64_t bits = 0;
  size_t size = plumb_type_size(type);
  memcpy(&bits, (const char *)data + index * (int64_t)size, size);
  return plumb_number_from_bits(type, bits);
}

void plumb_number_store(plumb_type type, void *data, int64_t index, plumb_number number) {
  if (type == PLUMB_F32) {
    uint32_t bits = encode_f32(number);
    memcpy((char *)data + index * 4, &bits, 4);
    return;
  }
  uint64_t bits = plumb_number_bits(type, number);
  size_t size = plumb_type_size(type);
  memcpy((char *)data + index * (int64_t)size, &bits, size);
}
