// Elements. Hosts are little-endian, as modules are.
#include "tensor/element.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/process.h"

static const tool_type_facts facts[] = {
    [PLUMB_BOOL] = {'b', 9},     [PLUMB_I8] = {'i', 3},       [PLUMB_I16] = {'i', 5},
    [PLUMB_I32] = {'i', 6},      [PLUMB_I64] = {'i', 7},      [PLUMB_U8] = {'u', 2},
    [PLUMB_U16] = {'u', 4},      [PLUMB_U32] = {'u', 12},     [PLUMB_U64] = {'u', 13},
    [PLUMB_F16] = {'f', 10, 10}, [PLUMB_BF16] = {'f', 16, 7}, [PLUMB_F32] = {'f', 1, 23},
    [PLUMB_F64] = {'f', 11, 52}, [PLUMB_CF32] = {'c', 14},    [PLUMB_CF64] = {'c', 15},
};

tool_type_facts tool_facts_of(plumb_type type) { return facts[type]; }
bool tool_is_float(plumb_type type) { return facts[type].kind == 'f'; }
bool tool_is_integer(plumb_type type) { return facts[type].kind == 'i' || facts[type].kind == 'u'; }

plumb_type tool_type_named(const char *name) {
  if (name[0] == 's' && name[1] == 'i') name++;
  for (plumb_type type = PLUMB_BOOL; type < TOOL_COUNT(facts); type++)
    if (strcmp(name, plumb_type_name(type)) == 0) return type;
  return PLUMB_NO_TYPE;
}

plumb_type tool_type_of_kind(char kind, size_t size) {
  for (plumb_type type = PLUMB_BOOL; type < TOOL_COUNT(facts); type++)
    if (facts[type].kind == kind && plumb_type_size(type) == size) return type;
  return PLUMB_NO_TYPE;
}

plumb_type tool_type_of_onnx(uint64_t code) {
  for (plumb_type type = PLUMB_BOOL; type < TOOL_COUNT(facts); type++)
    if ((uint64_t)facts[type].onnx_code == code) return type;
  return PLUMB_NO_TYPE;
}

size_t tool_parts_in(plumb_type type) { return facts[type].kind == 'c' ? 2 : 1; }

plumb_tensor tool_parts_of(const plumb_tensor *tensor) {
  plumb_tensor parts = *tensor;
  parts.type = plumb_part_type(tensor->type);
  parts.rank = 1;
  parts.shape[0] = (int64_t)(plumb_tensor_bytes(tensor) / plumb_type_size(parts.type));
  return parts;
}

uint64_t tool_load_bits(const plumb_tensor *tensor, size_t index) {
  size_t size = plumb_type_size(tensor->type);
  uint64_t bits = 0;
  memcpy(&bits, (const char *)tensor->data + index * size, size);
  return bits;
}

void tool_store_bits(plumb_tensor *tensor, size_t index, uint64_t bits) {
  size_t size = plumb_type_size(tensor->type);
  memcpy((char *)tensor->data + index * size, &bits, size);
}

static uint64_t sign_bit(plumb_type type) {
  size_t size = plumb_type_size(type);
  return size ? (uint64_t)1 << (8 * size - 1) : 0;
}

int64_t tool_load_signed(const plumb_tensor *tensor, size_t index) {
  uint64_t sign = sign_bit(tensor->type);
  return (int64_t)((tool_load_bits(tensor, index) ^ sign) - sign);
}

// f16 and bf16 differ only in where the exponent ends, so one pair of functions serves both.
static double from_half(unsigned bits, int mantissa_bits) {
  unsigned one = 1U << mantissa_bits, top = 0x7FFFU / one;
  unsigned fraction = bits % one, exponent = (bits & 0x7FFFU) / one;
  int unit = 1 - (int)(top / 2) - mantissa_bits;  // The exponent of a subnormal's last place.
  double magnitude = ldexp(fraction, unit);
  if (exponent == top) magnitude = fraction ? NAN : INFINITY;
  else if (exponent) magnitude = ldexp(one + fraction, unit + (int)exponent - 1);
  return bits & 0x8000 ? -magnitude : magnitude;
}

static unsigned to_half(double value, int mantissa_bits) {
  unsigned one = 1U << mantissa_bits, top = 0x7FFFU / one, infinity = top * one;
  unsigned sign = signbit(value) ? 0x8000 : 0;
  if (!isfinite(value)) return sign | infinity | (isnan(value) ? one / 2 : 0);
  int min_exponent = 1 - (int)(top / 2);
  int exponent = fabs(value) < ldexp(1, min_exponent) ? min_exponent : ilogb(value);
  // The hidden bit, or a carry out of the fraction, adds to the exponent field.
  double bits =
      rint(ldexp(fabs(value), mantissa_bits - exponent)) + (double)(exponent - min_exponent) * one;
  return sign | (bits < infinity ? (unsigned)bits : infinity);
}

double tool_load(const plumb_tensor *tensor, size_t index) {
  if (tensor->type == PLUMB_F32) return ((const float *)tensor->data)[index];
  if (tensor->type == PLUMB_F64) return ((const double *)tensor->data)[index];
  tool_type_facts type = facts[tensor->type];
  if (type.kind == 'i') return (double)tool_load_signed(tensor, index);
  uint64_t bits = tool_load_bits(tensor, index);
  return type.kind == 'f' ? from_half((unsigned)bits, type.mantissa_bits) : (double)bits;
}

void tool_store_float(plumb_tensor *tensor, size_t index, double value) {
  if (tensor->type == PLUMB_F32) ((float *)tensor->data)[index] = (float)value;
  else if (tensor->type == PLUMB_F64) ((double *)tensor->data)[index] = value;
  else tool_store_bits(tensor, index, to_half(value, facts[tensor->type].mantissa_bits));
}

// Reads a number from the front of `text`. False if there is none, or if it overflows the type.
static bool take_float(plumb_tensor *tensor, size_t index, const char *text, char **end) {
  errno = 0;
  // Going through a double would round an f32 twice.
  double value = tensor->type == PLUMB_F32 ? strtof(text, end) : strtod(text, end);
  bool spells_infinity = isinf(value) && errno != ERANGE;
  tool_store_float(tensor, index, value);
  return *end != text && (spells_infinity || !isinf(tool_load(tensor, index)));
}

static bool parse_float(plumb_tensor *tensor, size_t index, const char *text) {
  char *end;
  return take_float(tensor, index, text, &end) && !*end;
}

// MLIR's iN is signless, so it takes the values of both signednesses.
static bool parse_integer(plumb_tensor *tensor, size_t index, const char *text) {
  bool is_negative = *text == '-';
  text += is_negative || *text == '+';
  if (*text < '0' || *text > '9') return false;
  char *end;
  errno = 0;
  uint64_t magnitude = strtoull(text, &end, text[1] == 'x' || text[1] == 'X' ? 16 : 10);
  uint64_t sign = sign_bit(tensor->type), limit = sign | (sign - 1);
  if (tensor->type == PLUMB_BOOL) limit = 1;
  if (is_negative) limit = facts[tensor->type].kind == 'i' ? sign : 0;
  tool_store_bits(tensor, index, is_negative ? -magnitude : magnitude);
  return !errno && !*end && magnitude <= limit;
}

// "1.5-2i", or with Python's j, or just the real part.
static bool parse_complex(plumb_tensor *tensor, size_t index, const char *text) {
  plumb_tensor parts = tool_parts_of(tensor);
  char *middle, *end;
  if (!take_float(&parts, 2 * index, text, &middle)) return false;
  tool_store_float(&parts, 2 * index + 1, 0);
  if (!*middle) return true;
  return strchr("+-", *middle) && take_float(&parts, 2 * index + 1, middle, &end) &&
         (strcmp(end, "i") == 0 || strcmp(end, "j") == 0);
}

bool tool_parse_element(plumb_tensor *tensor, size_t index, const char *text) {
  if (facts[tensor->type].kind == 'c') return parse_complex(tensor, index, text);
  if (tool_is_float(tensor->type)) return parse_float(tensor, index, text);
  if (tensor->type == PLUMB_BOOL && strcmp(text, "true") == 0) text = "1";
  if (tensor->type == PLUMB_BOOL && strcmp(text, "false") == 0) text = "0";
  return parse_integer(tensor, index, text);
}

// A NaN is printed with no sign.
static double load_to_print(const plumb_tensor *tensor, size_t index) {
  double value = tool_load(tensor, index);
  return isnan(value) ? NAN : value;
}

tool_element_text tool_format_element(const plumb_tensor *tensor, size_t index, int digits) {
  tool_element_text out;
  char kind = facts[tensor->type].kind;
  if (kind == 'f') {
    snprintf(out.text, sizeof out.text, "%.*G", digits, load_to_print(tensor, index));
  } else if (kind == 'c') {
    plumb_tensor parts = tool_parts_of(tensor);
    snprintf(out.text, sizeof out.text, "%.*G%+.*Gi", digits, load_to_print(&parts, 2 * index),
             digits, load_to_print(&parts, 2 * index + 1));
  } else if (kind == 'i') {
    snprintf(out.text, sizeof out.text, "%" PRId64, tool_load_signed(tensor, index));
  } else {
    snprintf(out.text, sizeof out.text, kind == 'b' ? "%02" PRIX64 : "%" PRIu64,
             tool_load_bits(tensor, index));
  }
  return out;
}
