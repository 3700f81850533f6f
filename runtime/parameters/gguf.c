// gguf.c: versions 2 and 3 of llama.cpp's format.
//
//   "GGUF", u32 version, u64 tensors, u64 keys
//   for each key:     string, u32 type, value
//   for each tensor:  string, u32 rank, u64 sizes with the fastest axis first, u32 type, u64 offset
//   padding to the alignment, and then the bytes that those offsets count from
#include <string.h>

#include "parameters/reader.h"

enum { DEFAULT_ALIGNMENT = 32, DEEPEST_ARRAY = 8 };
enum { VALUE_U32 = 4, VALUE_STRING = 8, VALUE_ARRAY = 9 };
// For each type of a key's value. A string and an array have no fixed size.
static const uint8_t value_bytes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

// By ggml's numbers. The last axis of a tensor is a whole number of blocks.
static const struct {
  char name[8];
  uint16_t block_elements, block_bytes;
  plumb_type type;
} tensor_types[] = {
    [0] = {"F32", 1, 4, PLUMB_F32},  [1] = {"F16", 1, 2, PLUMB_F16},
    [2] = {"Q4_0", 32, 18},          [3] = {"Q4_1", 32, 20},
    [6] = {"Q5_0", 32, 22},          [7] = {"Q5_1", 32, 24},
    [8] = {"Q8_0", 32, 34},          [10] = {"Q2_K", 256, 84},
    [11] = {"Q3_K", 256, 110},       [12] = {"Q4_K", 256, 144},
    [13] = {"Q5_K", 256, 176},       [14] = {"Q6_K", 256, 210},
    [15] = {"Q8_K", 256, 292},       [16] = {"IQ2_XXS", 256, 66},
    [17] = {"IQ2_XS", 256, 74},      [18] = {"IQ3_XXS", 256, 98},
    [19] = {"IQ1_S", 256, 50},       [20] = {"IQ4_NL", 32, 18},
    [21] = {"IQ3_S", 256, 110},      [22] = {"IQ2_S", 256, 82},
    [23] = {"IQ4_XS", 256, 136},     [24] = {"I8", 1, 1, PLUMB_I8},
    [25] = {"I16", 1, 2, PLUMB_I16}, [26] = {"I32", 1, 4, PLUMB_I32},
    [27] = {"I64", 1, 8, PLUMB_I64}, [28] = {"F64", 1, 8, PLUMB_F64},
    [29] = {"IQ1_M", 256, 56},       [30] = {"BF16", 1, 2, PLUMB_BF16},
    [34] = {"TQ1_0", 256, 54},       [35] = {"TQ2_0", 256, 66},
    [39] = {"MXFP4", 32, 17},        [40] = {"NVFP4", 64, 36},
    [41] = {"Q1_0", 128, 18},
};

static uint64_t u32(plumb_index_reader *r) { return plumb_index_number(r, sizeof(uint32_t)); }
static uint64_t u64(plumb_index_reader *r) { return plumb_index_number(r, sizeof(uint64_t)); }

static void skip_values(plumb_index_reader *r, uint64_t type, uint64_t count, int depth) {
  if (!plumb_index_require(r, type < sizeof value_bytes && depth < DEEPEST_ARRAY,
                           "a key has a value of an unknown type") ||
      !plumb_index_require_range(r, r->at, count, r->file->source.size))
    return;
  if (value_bytes[type]) {
    plumb_index_skip(r, count * value_bytes[type]);
    return;
  }
  for (uint64_t i = 0; i < count && r->status == PLUMB_OK; i++) {
    uint64_t inner = type == VALUE_ARRAY ? u32(r) : 0, length = u64(r);
    if (type == VALUE_STRING) plumb_index_skip(r, length);
    else skip_values(r, inner, length, depth + 1);
  }
}

// Only one key matters here. Returns its value.
static uint64_t read_alignment(plumb_index_reader *r, uint64_t key_count) {
  uint64_t alignment = DEFAULT_ALIGNMENT;
  for (uint64_t i = 0; i < key_count && r->status == PLUMB_OK; i++) {
    const char *key = plumb_index_text(r, u64(r));
    uint64_t type = u32(r);
    if (strcmp(key, "general.alignment") != 0) skip_values(r, type, 1, 0);
    else alignment = type == VALUE_U32 ? u32(r) : 0;
  }
  (void)plumb_index_require(r, alignment > 0, "its alignment is not valid");
  return alignment ? alignment : 1;
}

// A tensor of a type that is newer than this table is listed, but no parameter can take it.
static void read_tensor(plumb_index_reader *r) {
  plumb_stored_tensor tensor = {.form = PLUMB_STORED_GGUF, .type_name = "an unknown type"};
  tensor.name = plumb_index_text(r, u64(r));
  tensor.rank = (size_t)u32(r);
  (void)plumb_index_require(r, tensor.rank <= PLUMB_MAX_RANK, "a tensor has too many axes");
  uint64_t *shape = plumb_index_allocate(r, tensor.rank, sizeof *shape);
  if (!shape) return;
  for (size_t i = tensor.rank; i--;) shape[i] = u64(r);
  tensor.shape = shape;
  uint64_t type = u32(r);
  tensor.offset = u64(r);
  if (type < sizeof tensor_types / sizeof *tensor_types && tensor_types[type].block_bytes) {
    uint64_t block = tensor_types[type].block_elements, count = plumb_stored_count(&tensor);
    bool fits = count % block == 0 && count / block <= r->file->source.size;
    (void)plumb_index_require(r, fits, "it is truncated, or a tensor's shape is damaged");
    tensor.type = tensor_types[type].type;
    tensor.type_name = tensor_types[type].name;
    tensor.size = count / block * tensor_types[type].block_bytes;
    if (block > 1) tensor.form = PLUMB_STORED_BLOCKS;
  }
  plumb_index_add(r, &tensor);
}

void plumb_index_gguf(plumb_index_reader *r) {
  plumb_index_skip(r, strlen("GGUF"));
  uint64_t version = u32(r);
  (void)plumb_index_require(r, version == 2 || version == 3,
                            "it is big-endian, or its version is neither 2 nor 3");
  uint64_t tensor_count = u64(r), key_count = u64(r);
  uint64_t alignment = read_alignment(r, key_count);
  for (uint64_t i = 0; i < tensor_count && r->status == PLUMB_OK; i++) read_tensor(r);
  uint64_t data_start = plumb_heap_round(r->at, alignment);
  for (plumb_stored_tensor *tensor = r->last; tensor; tensor = tensor->previous)
    if (plumb_index_require_range(r, data_start, tensor->offset, r->file->source.size))
      tensor->offset += data_start;
}
