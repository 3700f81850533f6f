// writer.c: places code and weights, encodes the contents by following layout.h, and streams it
// all. Everything is stored once by content, which is what makes a second variant cost little but
// code.
#include "module/writer.h"

#include <string.h>

#include "bridge/flatbuffer.h"
#include "module/header.h"
#include "support/checksum.h"
#include "support/heap.h"
#include "support/table.h"

// Each piece starts at a multiple of the segment alignment.
typedef struct section {
  PLUMB_LIST(plumb_bytes) pieces;
  uint64_t size;
  plumb_table placed;  // By checksum.
} section;

// The kinds of object. A table's is TABLE plus its own.
enum { STRING, NUMBERS, INSTRUCTIONS, REFERENCES, TABLE, KINDS = TABLE + PLUMB_SCHEMA_TABLE_COUNT };

typedef struct writer {
  plumb_arena *arena;
  plumb_flatbuffer *flat;
  plumb_table objects[KINDS];
  section code, weights;
} writer;

// The FlatBuffer reference of an object with these contents, or 0 if none has been written yet.
static uint32_t *recall(writer *w, size_t kind, const void *data, size_t size) {
  return plumb_table_record(&w->objects[kind], data, size, sizeof(uint32_t));
}

// ---- The derived fields ----

static uint64_t aligned(uint64_t size) { return plumb_heap_round(size, PLUMB_SEGMENT_ALIGNMENT); }

static plumb_module_segment append_segment(writer *w, section *s, plumb_bytes bytes) {
  typedef struct placement {
    const void *data;
    plumb_module_segment segment;
  } placement;
  if (!bytes.size) return (plumb_module_segment){0};
  uint64_t key[] = {plumb_checksum_of(bytes.data, bytes.size), bytes.size};
  placement *known = plumb_table_record(&s->placed, key, sizeof key, sizeof *known);
  if (known->data && memcmp(known->data, bytes.data, bytes.size) == 0) return known->segment;
  *known = (placement){bytes.data, {s->size, bytes.size}};
  s->size = aligned(s->size + bytes.size);
  PLUMB_PUSH(w->arena, s->pieces, bytes);
  return known->segment;
}

static void derive_program(writer *w, plumb_module_program *program) {
  size_t count = program->provenance ? program->launch_count : 0;
  plumb_module_provenance *rows =
      plumb_arena_copy(w->arena, program->provenance, count * sizeof *rows);
  for (size_t i = 0; i < count; i++)
    rows[i].value_count = rows[i].values ? program->launches[i].binding_count : 0;
  program->provenance = rows;
  program->provenance_count = count;
}

static void derive_variant(writer *w, plumb_module_variant *variant, size_t function_count) {
  plumb_module_program *programs =
      plumb_arena_copy(w->arena, variant->programs, function_count * sizeof *programs);
  for (size_t i = 0; i < function_count; i++) derive_program(w, &programs[i]);
  variant->programs = programs;
  variant->program_count = function_count;
  variant->image_segment = append_segment(w, &w->code, variant->image);
}

static void derive(writer *w, plumb_module_description *d) {
  plumb_module_segment *segments = PLUMB_NEW(w->arena, plumb_module_segment, d->weight_count);
  plumb_module_variant *variants =
      plumb_arena_copy(w->arena, d->variants, d->variant_count * sizeof *variants);
  for (size_t i = 0; i < d->weight_count; i++)
    segments[i] = append_segment(w, &w->weights, d->weights[i]);
  for (size_t i = 0; i < d->variant_count; i++) derive_variant(w, &variants[i], d->function_count);
  d->weight_segments = segments;
  d->variants = variants;
}

// ---- The contents ----

static uint32_t encode_table(writer *w, plumb_schema_table table, const char *object);

static uint32_t encode_string(writer *w, const char *text) {
  if (!text || !*text) return 0;
  uint32_t *known = recall(w, STRING, text, strlen(text));
  if (!*known) *known = plumb_flatbuffer_string(w->flat, text);
  return *known;
}

static uint32_t encode_words(writer *w, const void *words, size_t count, size_t size) {
  uint32_t *known =
      recall(w, size == sizeof(uint32_t) ? NUMBERS : INSTRUCTIONS, words, count * size);
  if (!*known) *known = plumb_flatbuffer_words(w->flat, words, count, size);
  return *known;
}

static uint32_t encode_vector(writer *w, const plumb_schema_field *field, const void *elements,
                              size_t count) {
  if (!count) return 0;
  if (field->kind == PLUMB_SCHEMA_WORDS) return encode_words(w, elements, count, field->size);
  uint32_t *references = PLUMB_NEW(w->arena, uint32_t, count);
  for (size_t i = 0; i < count; i++) {
    const char *element = (const char *)elements + i * field->size;
    references[i] = field->kind == PLUMB_SCHEMA_TABLES
                        ? encode_table(w, field->table, element)
                        : encode_string(w, *(const char *const *)element);
    // Unlike a field, an element cannot be left out.
    if (!references[i]) references[i] = plumb_flatbuffer_string(w->flat, "");
  }
  uint32_t *known = recall(w, REFERENCES, references, count * sizeof *references);
  if (!*known) *known = plumb_flatbuffer_references(w->flat, references, count);
  return *known;
}

static uint64_t encode_field(writer *w, const plumb_schema_field *field, const char *object) {
  const void *member = object + field->member;
  uint64_t number = 0;
  switch (field->kind) {
    case PLUMB_SCHEMA_NUMBER:
    case PLUMB_SCHEMA_FLAG: memcpy(&number, member, field->size); return number;
    case PLUMB_SCHEMA_STRING: return encode_string(w, *(const char *const *)member);
    default:
      return encode_vector(w, field, *(const void *const *)member,
                           *(const size_t *)(object + field->count));
  }
}

static uint32_t encode_table(writer *w, plumb_schema_table table, const char *object) {
  uint64_t values[PLUMB_SCHEMA_MAX_FIELDS];
  size_t count = 0;
  for (const plumb_schema_field *field = plumb_schema_fields(table); field->name; field++)
    values[count++] = encode_field(w, field, object);
  uint32_t *known = recall(w, TABLE + table, values, count * sizeof *values);
  if (!*known) *known = plumb_flatbuffer_table(w->flat, table, values, count);
  return *known;
}

// ---- The file ----

static bool stream(const section *s, plumb_sink sink) {
  static const char zeros[PLUMB_SEGMENT_ALIGNMENT] = {0};
  for (size_t i = 0; i < s->pieces.count; i++) {
    plumb_bytes piece = s->pieces.items[i];
    size_t padding = aligned(piece.size) - piece.size;
    if (!sink.write(sink.user, piece.data, piece.size)) return false;
    if (padding && !sink.write(sink.user, zeros, padding)) return false;
  }
  return true;
}

static bool add_to_checksum(void *sum, const void *data, size_t size) {
  plumb_checksum_add(sum, data, size);
  return true;
}

static uint64_t checksum(const section *sections, size_t count) {
  plumb_checksum sum = plumb_checksum_begin();
  for (size_t i = 0; i < count; i++) stream(&sections[i], (plumb_sink){add_to_checksum, &sum});
  return plumb_checksum_end(&sum);
}

static bool write_file(const writer *w, plumb_bytes contents, plumb_sink sink) {
  const section sections[] = {{{&contents, 1}, aligned(contents.size)}, w->code, w->weights};
  plumb_module_header header = {.version = PLUMB_FORMAT_VERSION};
  memcpy(&header.root, contents.data, sizeof header.root);
  memcpy(header.identifier, PLUMB_MODULE_IDENTIFIER, sizeof header.identifier);
  header.root += sizeof header;
  header.code_offset = sizeof header + sections[0].size;
  header.weight_offset = header.code_offset + w->code.size;
  header.size = header.weight_offset + w->weights.size;
  header.body_checksum = checksum(sections, 2);
  header.weight_checksum = checksum(&w->weights, 1);
  header.header_checksum =
      plumb_checksum_of(&header, offsetof(plumb_module_header, header_checksum));
  return sink.write(sink.user, &header, sizeof header) && stream(&sections[0], sink) &&
         stream(&w->code, sink) && stream(&w->weights, sink);
}

bool plumb_write_module(const plumb_module_description *description, plumb_sink sink) {
  plumb_arena arena = {0};
  plumb_table empty = {.arena = &arena};
  writer w = {&arena, plumb_flatbuffer_create(), .code.placed = empty, .weights.placed = empty};
  for (size_t i = 0; i < KINDS; i++) w.objects[i] = empty;
  plumb_module_description derived = *description;
  derive(&w, &derived);
  uint32_t root = encode_table(&w, PLUMB_SCHEMA_MODULE, (const char *)&derived);
  plumb_bytes contents = {0};
  contents.data = plumb_flatbuffer_finish(w.flat, root, &contents.size);
  bool written = write_file(&w, contents, sink);
  plumb_flatbuffer_destroy(w.flat);
  plumb_arena_free(&arena);
  return written;
}
