// safetensors.c: a u64 length, that much JSON, and then the tensors' bytes.
//
//   {"__metadata__": {...}, "NAME": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]},
//   ...}
#include <string.h>

#include "parameters/reader.h"

enum { DEEPEST_JSON = 16, LARGEST_RANK = 32 };

static const char *const dtypes[] = {
    [PLUMB_BOOL] = "BOOL", [PLUMB_I8] = "I8",   [PLUMB_I16] = "I16",   [PLUMB_I32] = "I32",
    [PLUMB_I64] = "I64",   [PLUMB_U8] = "U8",   [PLUMB_U16] = "U16",   [PLUMB_U32] = "U32",
    [PLUMB_U64] = "U64",   [PLUMB_F16] = "F16", [PLUMB_BF16] = "BF16", [PLUMB_F32] = "F32",
    [PLUMB_F64] = "F64",   [PLUMB_CF32] = "C64"};
enum { DTYPE_COUNT = sizeof dtypes / sizeof *dtypes };

const char *plumb_safetensors_dtype(plumb_type type) {
  return (size_t)type < DTYPE_COUNT ? dtypes[type] : NULL;
}

// The text ends in a zero, which no step passes. Strings are decoded where they lie.
typedef struct json {
  plumb_index_reader *r;
  char *at;
} json;

static bool require(json *j, bool condition) {
  return plumb_index_require(j->r, condition, "its header is not the JSON that the format defines");
}

static char peek(json *j) {
  j->at += strspn(j->at, " \t\r\n");
  return *j->at;
}

static bool accept(json *j, char c) {
  if (peek(j) != c) return false;
  j->at++;
  return true;
}

// Steps to item number `index` of a list in these two brackets, or past its end.
static bool has_item(json *j, const char *brackets, size_t index) {
  if (!index && !require(j, accept(j, brackets[0]))) return false;
  return !accept(j, brackets[1]) && require(j, !index || accept(j, ','));
}

// The four hexadecimal digits after \u.
static uint32_t code_unit(json *j) {
  static const char digits[] = "0123456789abcdef";
  uint32_t unit = 0;
  for (int i = 0; i < 4 && require(j, strspn(j->at, "0123456789abcdefABCDEF") > 0); i++)
    unit = 16 * unit + (uint32_t)(strchr(digits, *j->at++ | ('a' - 'A')) - digits);
  return unit;
}

// Writes the character of one \u escape, or of a surrogate pair of them, as UTF-8.
static char *decode_unicode(json *j, char *to) {
  enum { HIGH = 0xd800, LOW = 0xdc00, END = 0xe000 };
  uint32_t point = code_unit(j);
  if (point >= HIGH && point < LOW && strncmp(j->at, "\\u", 2) == 0) {
    j->at += 2;
    uint32_t low = code_unit(j);
    point = low >= LOW && low < END ? 0x10000 + ((point - HIGH) << 10) + (low - LOW) : 0;
  }
  if (!require(j, point && (point < HIGH || point >= END))) return to;
  static const unsigned char leads[] = {0, 0xc0, 0xe0, 0xf0};
  int trailing = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
  *to++ = (char)(leads[trailing] | point >> 6 * trailing);
  while (trailing--) *to++ = (char)(0x80 | (point >> 6 * trailing & 0x3f));
  return to;
}

static const char *string(json *j) {
  static const char escapes[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
  if (!require(j, accept(j, '"'))) return "";
  char *start = j->at, *to = start;
  while (*j->at != '"') {
    if (!require(j, *j->at)) return "";
    char c = *j->at++;
    if (c != '\\') {
      *to++ = c;
    } else if (*j->at == 'u') {
      j->at++;
      to = decode_unicode(j, to);
    } else if (require(j, *j->at && strchr(escapes, *j->at))) {
      *to++ = meanings[strchr(escapes, *j->at++) - escapes];
    }
  }
  j->at++;
  *to = '\0';
  return start;
}

static const char *key(json *j) {
  const char *text = string(j);
  return require(j, accept(j, ':')) ? text : "";
}

static void skip_value(json *j, int depth) {
  if (!require(j, depth < DEEPEST_JSON)) return;
  char first = peek(j);
  if (first == '"') {
    (void)string(j);
  } else if (first == '{' || first == '[') {
    for (size_t i = 0; has_item(j, first == '{' ? "{}" : "[]", i); i++) {
      if (first == '{') (void)key(j);
      skip_value(j, depth + 1);
    }
  } else {
    size_t length = strspn(j->at, "+-.0123456789Eaeflnrstu");  // A number, true, false or null.
    if (require(j, length > 0)) j->at += length;
  }
}

// Reads a list of at most `capacity` whole numbers, and returns its length.
static size_t numbers(json *j, uint64_t *out, size_t capacity) {
  size_t count = 0;
  for (; has_item(j, "[]", count) && require(j, count < capacity); count++) {
    (void)require(j, peek(j) >= '0' && *j->at <= '9');
    out[count] = 0;
    while (*j->at >= '0' && *j->at <= '9' && require(j, out[count] < UINT64_MAX / 10))
      out[count] = 10 * out[count] + (uint64_t)(*j->at++ - '0');
  }
  return count;
}

static void read_tensor(json *j, const char *name, uint64_t data_start) {
  plumb_index_reader *r = j->r;
  plumb_stored_tensor tensor = {.name = name, .form = PLUMB_STORED_TYPED};
  uint64_t shape[LARGEST_RANK], range[2] = {0};
  bool has_shape = false, has_range = false;
  for (size_t i = 0; has_item(j, "{}", i); i++) {
    const char *field = key(j);
    if (strcmp(field, "dtype") == 0) {
      tensor.type_name = string(j);
    } else if (strcmp(field, "shape") == 0) {
      tensor.rank = numbers(j, shape, LARGEST_RANK);
      has_shape = true;
    } else if (strcmp(field, "data_offsets") == 0) {
      has_range = numbers(j, range, 2) == 2;
    } else {
      skip_value(j, 0);
    }
  }
  bool is_whole = tensor.type_name && has_shape && has_range && range[0] <= range[1];
  if (!require(j, is_whole) || !is_whole ||
      !plumb_index_require_range(r, data_start, range[1], r->file->source.size))
    return;
  uint64_t *kept = plumb_index_allocate(r, tensor.rank, sizeof *kept);
  if (!kept) return;
  tensor.shape = memcpy(kept, shape, tensor.rank * sizeof *kept);
  tensor.offset = data_start + range[0];
  tensor.size = range[1] - range[0];
  for (size_t type = PLUMB_BOOL; type < DTYPE_COUNT; type++)
    if (strcmp(dtypes[type], tensor.type_name) == 0) tensor.type = (plumb_type)type;
  size_t width = plumb_type_size(tensor.type);
  bool fits =
      !width || (tensor.size % width == 0 && tensor.size / width == plumb_stored_count(&tensor));
  if (plumb_index_require(r, fits, "a tensor's length does not suit its shape"))
    plumb_index_add(r, &tensor);
}

void plumb_index_safetensors(plumb_index_reader *r) {
  uint64_t length = plumb_index_number(r, sizeof length);
  json j = {.r = r, .at = plumb_index_text(r, length)};
  for (size_t i = 0; has_item(&j, "{}", i); i++) {
    const char *name = key(&j);
    if (strcmp(name, "__metadata__") == 0) skip_value(&j, 0);
    else read_tensor(&j, name, r->at);
  }
  (void)require(&j, !peek(&j));
}
