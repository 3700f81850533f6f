// link_wasm.c: a kernel calls nothing and holds its constants as instructions. All that it may
// refer to is the stack pointer, which is global 0 in its object and in the image. So linking it is
// copying its body. The names here are those of the WebAssembly Core Specification, chapter 5.
#include "codegen/cpu/link_wasm.h"

#include <string.h>

enum { CUSTOM = 0, TYPE = 1, IMPORT = 2, FUNCTION = 3, ELEMENT = 9, CODE = 10, DATA = 11 };
enum { IMPORTS_TABLE = 1, IMPORTS_MEMORY = 2, IMPORTS_GLOBAL = 3 };
enum { I32 = 0x7F, I64 = 0x7E, FUNCREF = 0x70, FUNCTYPE = 0x60, GLOBAL_GET = 0x23, END = 0x0B };
enum { NO_MAXIMUM = 0, IMMUTABLE = 0, MUTABLE = 1, ACTIVE = 0, FUNCTION_NAMES = 1 };
enum { TABLE_BASE = 1 };  // Its number among the globals of `imports`.

static const char preamble[8] = "\0asm\1\0\0";
static const char stack_pointer[] = "__stack_pointer";
static const uint8_t kernel_type[] = {FUNCTYPE, 5, I32, I32, I64, I64, I32, 0};

static const struct {
  const char *name;
  uint8_t description[4];
  size_t size;
} imports[] = {
    {"memory", {IMPORTS_MEMORY, NO_MAXIMUM, 0}, 3},
    {"__indirect_function_table", {IMPORTS_TABLE, FUNCREF, NO_MAXIMUM, 0}, 4},
    {stack_pointer, {IMPORTS_GLOBAL, I32, MUTABLE}, 3},
    {"__table_base", {IMPORTS_GLOBAL, I32, IMMUTABLE}, 3},
};

// Numbers are LEB128: seven bits in each byte, and the top bit set in all but the last.
static size_t read_number(const uint8_t **at) {
  size_t number = 0;
  for (int shift = 0;; shift += 7) {
    uint8_t byte = *(*at)++;
    number |= (size_t)(byte & 0x7F) << shift;
    if (byte < 0x80) return number;
  }
}

static void write_number(plumb_text *to, size_t number) {
  for (; number >= 0x80; number >>= 7) plumb_append(to, &(uint8_t){(uint8_t)(number | 0x80)}, 1);
  plumb_append(to, &(uint8_t){(uint8_t)number}, 1);
}

// A name, a section and a function's body each begin with their size.
static plumb_bytes read_sized(const uint8_t **at) {
  size_t size = read_number(at);
  *at += size;
  return (plumb_bytes){*at - size, size};
}

static void write_sized(plumb_text *to, const void *data, size_t size) {
  write_number(to, size);
  plumb_append(to, data, size);
}

static void write_name(plumb_text *to, const char *name) { write_sized(to, name, strlen(name)); }

static void write_section(plumb_text *to, size_t id, const plumb_text *contents) {
  write_number(to, id);
  write_sized(to, contents->data, contents->length);
}

// Gives where the section's contents begin, or NULL.
static const uint8_t *find_section(plumb_bytes object, uint8_t id) {
  const uint8_t *at = object.data, *end = at + object.size;
  for (at += sizeof preamble; at < end;) {
    uint8_t found = *at++;
    plumb_bytes contents = read_sized(&at);
    if (found == id) return contents.data;
  }
  return NULL;
}

// Gives the name of something that the object needs and the image lacks, or NULL.
static const char *find_missing(plumb_arena *arena, plumb_bytes object) {
  const uint8_t *at = find_section(object, IMPORT);
  for (size_t left = at ? read_number(&at) : 0; left; left--) {
    (void)read_sized(&at);  // The name of the module that it comes from.
    plumb_bytes field = read_sized(&at);
    const char *name = plumb_arena_copy(arena, field.data, field.size);
    if (*at != IMPORTS_MEMORY && strcmp(name, stack_pointer) != 0) return name;
    at += 3;  // Its kind, and either the limits of an empty memory or the type of a global.
  }
  return find_section(object, DATA) ? "a data segment" : NULL;
}

static plumb_bytes body_of(plumb_bytes object) {
  const uint8_t *at = find_section(object, CODE);
  (void)read_number(&at);  // It has one function.
  return read_sized(&at);
}

static plumb_text begin_vector(plumb_arena *arena, size_t count) {
  plumb_text contents = {.arena = arena};
  write_number(&contents, count);
  return contents;
}

static void declare(plumb_text *image, size_t count) {
  plumb_text types = begin_vector(image->arena, 1);
  plumb_append(&types, kernel_type, sizeof kernel_type);
  write_section(image, TYPE, &types);

  plumb_text imported = begin_vector(image->arena, PLUMB_COUNT(imports));
  for (size_t i = 0; i < PLUMB_COUNT(imports); i++) {
    write_name(&imported, "env");
    write_name(&imported, imports[i].name);
    plumb_append(&imported, imports[i].description, imports[i].size);
  }
  write_section(image, IMPORT, &imported);

  plumb_text functions = begin_vector(image->arena, count);
  for (size_t i = 0; i < count; i++) write_number(&functions, 0);  // Each has the only type.
  write_section(image, FUNCTION, &functions);
}

static void fill_table(plumb_text *image, size_t count) {
  static const uint8_t from_table_base[] = {ACTIVE, GLOBAL_GET, TABLE_BASE, END};
  plumb_text segments = begin_vector(image->arena, 1);
  plumb_append(&segments, from_table_base, sizeof from_table_base);
  write_number(&segments, count);
  for (size_t i = 0; i < count; i++) write_number(&segments, i);
  write_section(image, ELEMENT, &segments);
}

// A browser's profiler shows these.
static void name_functions(plumb_text *image, size_t count, const plumb_module_kernel *kernels) {
  plumb_text names = begin_vector(image->arena, count), section = {.arena = image->arena};
  for (size_t i = 0; i < count; i++) {
    write_number(&names, i);
    write_name(&names, kernels[i].name);
  }
  write_name(&section, "name");
  write_section(&section, FUNCTION_NAMES, &names);
  write_section(image, CUSTOM, &section);
}

const char *plumb_link_wasm(plumb_text *image, size_t count, const plumb_bytes *objects,
                            plumb_module_kernel *kernels) {
  plumb_text bodies = begin_vector(image->arena, count);
  for (size_t i = 0; i < count; i++) {
    const char *missing = find_missing(image->arena, objects[i]);
    if (missing)
      return plumb_format(image->arena, "the kernel %s needs '%s', which a module cannot link to",
                          kernels[i].name, missing);
    plumb_bytes body = body_of(objects[i]);
    write_sized(&bodies, body.data, body.size);
    kernels[i].entry = i;
  }
  plumb_append(image, preamble, sizeof preamble);
  declare(image, count);
  fill_table(image, count);
  write_section(image, CODE, &bodies);
  name_functions(image, count, kernels);
  return NULL;
}
