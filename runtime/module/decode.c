// decode.c: a FlatBuffer reader that follows layout.h and checks every access.
// Failure is sticky: after it every read gives 0, which stands for an absent field.
#include <string.h>

#include "module/layout.h"
#include "module/module.h"

// Tables are shared, so a few bytes could decode to very many. No real module comes near this.
enum { MOST_ELEMENTS_PER_BYTE = 64 };

typedef struct decoder {
  const unsigned char *bytes;
  uint64_t size, budget;
  plumb_heap_arena *arena;
  bool with_programs;
  const char *field, *problem;  // The names of the field being read, and of the first bad one.
} decoder;

static bool require(decoder *d, bool condition) {
  if (!condition && !d->problem) d->problem = d->field;
  return !d->problem;
}

static bool holds(decoder *d, uint64_t at, uint64_t length) {
  return require(d, at <= d->size && length <= d->size - at);
}

static uint64_t number(decoder *d, uint64_t at, size_t width) {
  uint64_t value = 0;
  if (at && holds(d, at, width)) memcpy(&value, d->bytes + at, width);
  return value;
}

static uint64_t follow(decoder *d, uint64_t at) { return at + number(d, at, 4); }

// Where field number `index` lies, as the table's vtable says.
static uint64_t find_field(decoder *d, uint64_t table, size_t index) {
  uint64_t vtable = table - (uint64_t)(int64_t)(int32_t)number(d, table, 4), entry = 4 + 2 * index;
  uint64_t offset = entry < number(d, vtable, 2) ? number(d, vtable + entry, 2) : 0;
  return offset ? table + offset : 0;
}

static const char *string(decoder *d, uint64_t at) {
  uint64_t length = number(d, at, 4);
  if (!at || !holds(d, at + 4, length + 1) || !require(d, !d->bytes[at + 4 + length])) return "";
  return (const char *)d->bytes + at + 4;
}

static void decode_table(decoder *d, uint64_t at, plumb_schema_table table, void *out);

static const void *elements(decoder *d, uint64_t first, size_t count,
                            const plumb_schema_field *field) {
  bool in_place = field->kind == PLUMB_SCHEMA_WORDS;
  if (!holds(d, first, (uint64_t)count * (in_place ? field->size : 4))) return NULL;
  if (in_place) return require(d, first % 4 == 0) ? d->bytes + first : NULL;
  if (!require(d, count <= d->budget)) return NULL;
  d->budget -= count;
  char *out = plumb_heap_allocate(d->arena, count, field->size);
  require(d, out != NULL);
  for (size_t i = 0; out && !d->problem && i < count; i++) {
    uint64_t at = follow(d, first + 4 * i);
    if (field->kind == PLUMB_SCHEMA_STRINGS) ((const char **)out)[i] = string(d, at);
    else decode_table(d, at, field->table, out + i * field->size);
  }
  return out;
}

static void decode_vector(decoder *d, uint64_t at, const plumb_schema_field *field, char *out) {
  size_t count = (size_t)number(d, at, 4);
  if (!count || (field->table == PLUMB_SCHEMA_PROGRAM && !d->with_programs)) return;
  const void *pointer = elements(d, at + 4, count, field);
  memcpy(out + field->member, (const void *)&pointer, sizeof pointer);
  memcpy(out + field->count, &count, sizeof count);
}

static void decode_field(decoder *d, uint64_t at, const plumb_schema_field *field, char *out) {
  void *member = out + field->member;
  switch (field->kind) {
    case PLUMB_SCHEMA_NUMBER:
      memcpy(member, &(uint64_t){number(d, at, field->width)}, field->size);
      break;
    case PLUMB_SCHEMA_FLAG: *(bool *)member = number(d, at, field->width) != 0; break;
    case PLUMB_SCHEMA_STRING: *(const char **)member = string(d, follow(d, at)); break;
    default: decode_vector(d, follow(d, at), field, out);
  }
}

static void decode_table(decoder *d, uint64_t at, plumb_schema_table table, void *out) {
  const plumb_schema_field *fields = plumb_schema_fields(table);
  for (size_t i = 0; fields[i].name; i++) {
    d->field = fields[i].name;
    decode_field(d, find_field(d, at, i), &fields[i], out);
  }
}

static decoder begin(plumb_loaded_module *module, bool with_programs) {
  uint64_t size = module->header.code_offset;
  return (decoder){module->bytes,  size,          size * MOST_ELEMENTS_PER_BYTE,
                   &module->arena, with_programs, "contents"};
}

const char *plumb_decode_contents(plumb_loaded_module *module) {
  decoder d = begin(module, false);
  decode_table(&d, module->header.root, PLUMB_SCHEMA_MODULE, &module->contents);
  return d.problem;
}

const char *plumb_decode_programs(plumb_loaded_module *module, size_t variant) {
  decoder d = begin(module, true);
  size_t field = 0;
  while (plumb_schema_fields(PLUMB_SCHEMA_MODULE)[field].table != PLUMB_SCHEMA_VARIANT) field++;
  uint64_t variants = follow(&d, find_field(&d, module->header.root, field));
  decode_table(&d, follow(&d, variants + 4 + 4 * variant), PLUMB_SCHEMA_VARIANT,
               (plumb_module_variant *)&module->contents.variants[variant]);
  return d.problem;
}
