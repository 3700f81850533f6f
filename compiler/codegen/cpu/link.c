// link.c: a kernel refers only to its own constants and to libcalls, by their distance. Linking it
// is copying its sections and filling in those distances; anything else is refused.
#include "codegen/cpu/link.h"

#include <string.h>

#include "codegen/cpu/elf.h"
#include "codegen/cpu/libcalls.h"

enum { NOT_PLACED = -1 };

typedef struct placed_object {
  plumb_linker *linker;
  const char *bytes, *function;
  size_t section_count;
  int64_t *offsets;  // Of each section in the image, or NOT_PLACED.
  plumb_elf_section symbols;
} placed_object;

plumb_linker plumb_linker_for(plumb_text *image, const plumb_machine *machine) {
  return (plumb_linker){.image = image, .machine = machine, .libcalls = {.arena = image->arena}};
}

static int64_t place(plumb_text *image, const plumb_elf_section *section) {
  uint64_t access = section->flags & (PLUMB_SHF_ALLOC | PLUMB_SHF_WRITE);
  if (section->type != PLUMB_SHT_PROGBITS || access != PLUMB_SHF_ALLOC) return NOT_PLACED;
  while (section->alignment && image->length % section->alignment) plumb_append(image, "", 1);
  int64_t offset = (int64_t)image->length;
  plumb_append(image, section->data, section->size);
  return offset;
}

static int64_t offset_of(const placed_object *o, plumb_elf_symbol symbol) {
  if (symbol.section >= o->section_count || o->offsets[symbol.section] == NOT_PLACED)
    return NOT_PLACED;
  return o->offsets[symbol.section] + (int64_t)symbol.value;
}

static const char *find_entry(const placed_object *o, uint64_t *entry) {
  for (size_t i = 0; i < o->symbols.entry_count; i++) {
    plumb_elf_symbol symbol = plumb_elf_symbol_at(o->bytes, &o->symbols, i);
    if (strcmp(symbol.name, o->function) != 0 || offset_of(o, symbol) == NOT_PLACED) continue;
    *entry = (uint64_t)offset_of(o, symbol);
    return NULL;
  }
  return plumb_format(o->linker->image->arena, "the kernel %s has no function of that name",
                      o->function);
}

// Finds a symbol in the image. A libcall is compiled and linked when it is first needed.
static const char *resolve(const placed_object *o, plumb_elf_symbol symbol, int64_t *offset) {
  *offset = offset_of(o, symbol);
  if (*offset != NOT_PLACED) return NULL;
  plumb_arena *arena = o->linker->image->arena;
  void **entry = plumb_table_at_string(&o->linker->libcalls, symbol.name);
  const char *error = NULL;
  if (!*entry) {
    const char *libcall = plumb_compile_libcall(arena, symbol.name, o->linker->machine);
    if (!libcall)
      return plumb_format(arena, "the kernel %s needs '%s', which a module cannot link to",
                          o->function, symbol.name);
    *entry = PLUMB_NEW(arena, uint64_t, 1);
    error = plumb_link(o->linker, libcall, symbol.name, *entry);
  }
  *offset = (int64_t)*(const uint64_t *)*entry;
  return error;
}

static const char *relocate(const placed_object *o, const plumb_elf_section *table) {
  plumb_text *image = o->linker->image;
  plumb_relocation *relocations = PLUMB_NEW(image->arena, plumb_relocation, table->entry_count);
  plumb_table by_site = {.arena = image->arena};
  for (size_t i = 0; i < table->entry_count; i++) {
    plumb_elf_relocation r = plumb_elf_relocation_at(o->bytes, table, i);
    int64_t target, site = o->offsets[table->info] + (int64_t)r.offset;
    const char *error = resolve(o, plumb_elf_symbol_at(o->bytes, &o->symbols, r.symbol), &target);
    if (error) return error;
    relocations[i] =
        (plumb_relocation){.type = r.type, .site = site, .distance = target + r.addend - site};
    *plumb_table_at(&by_site, &site, sizeof site) = &relocations[i];
  }
  for (plumb_relocation *r = relocations; r < relocations + table->entry_count; r++) {
    int64_t target = r->site + r->distance;
    r->at_target = *plumb_table_at(&by_site, &target, sizeof target);
    uint32_t word;
    memcpy(&word, image->data + r->site, sizeof word);
    if (!o->linker->machine->architecture->relocate(r, &word))
      return plumb_format(image->arena, "the kernel %s cannot be linked: relocation type %u",
                          o->function, r->type);
    memcpy(image->data + r->site, &word, sizeof word);
  }
  return NULL;
}

const char *plumb_link(plumb_linker *linker, const char *object, const char *name,
                       uint64_t *entry) {
  size_t count = plumb_elf_section_count(object);
  placed_object o = {.linker = linker,
                     .bytes = object,
                     .function = name,
                     .section_count = count,
                     .offsets = PLUMB_NEW(linker->image->arena, int64_t, count)};
  for (size_t i = 0; i < count; i++) {
    plumb_elf_section section = plumb_elf_section_at(object, i);
    o.offsets[i] = place(linker->image, &section);
    if (section.type == PLUMB_SHT_SYMTAB) o.symbols = section;
  }
  const char *error = find_entry(&o, entry);
  for (size_t i = 0; i < count && !error; i++) {
    plumb_elf_section table = plumb_elf_section_at(object, i);
    if ((table.type == PLUMB_SHT_RELA || table.type == PLUMB_SHT_REL) &&
        o.offsets[table.info] != NOT_PLACED)
      error = relocate(&o, &table);
  }
  return error;
}
