// link.c: a kernel calls nothing and refers only to its own constants, by their distance. Linking
// it is copying its sections and filling in those distances; anything else is refused.
#include "codegen/cpu/link.h"

#include <stdbool.h>
#include <string.h>

// ELF64, little-endian. Not every system has <elf.h>.
typedef struct elf_header {
  uint8_t identity[16];
  uint16_t type, machine;
  uint32_t version;
  uint64_t entry, segments_at, sections_at;
  uint32_t flags;
  uint16_t size, segment_size, segment_count, section_size, section_count, names;
} elf_header;

typedef struct elf_section {
  uint32_t name, type;
  uint64_t flags, address, offset, size;
  uint32_t link, info;
  uint64_t alignment, entry_size;
} elf_section;

typedef struct elf_symbol {
  uint32_t name;
  uint8_t info, other;
  uint16_t section;
  uint64_t value, size;
} elf_symbol;

typedef struct elf_relocation {
  uint64_t offset;
  uint32_t type, symbol;
  int64_t addend;
} elf_relocation;

enum { SHT_PROGBITS = 1, SHT_SYMTAB = 2, SHT_RELA = 4, SHF_WRITE = 1, SHF_ALLOC = 2 };
enum { R_X86_64_PC32 = 2, R_AARCH64_LD_PREL_LO19 = 273, R_AARCH64_ADR_PREL_LO21 = 274 };

typedef struct linker {
  plumb_text *image;
  const char *object;
  elf_section *sections;  // Those that were placed have their offset in the image as `address`.
  size_t section_count;
  const elf_section *symbols;
} linker;

static bool is_loaded(const elf_section *section) {
  return section->type == SHT_PROGBITS && (section->flags & (SHF_ALLOC | SHF_WRITE)) == SHF_ALLOC;
}

static void append_section(linker *l, elf_section *section) {
  while (section->alignment && l->image->length % section->alignment) plumb_append(l->image, "", 1);
  section->address = l->image->length;
  plumb_append(l->image, l->object + section->offset, section->size);
}

// Returns the symbol's name. `address` is its offset in the image, or -1 if it has none.
static const char *read_symbol(const linker *l, size_t index, int64_t *address) {
  elf_symbol symbol;
  memcpy(&symbol, l->object + l->symbols->offset + index * sizeof symbol, sizeof symbol);
  bool loaded = symbol.section < l->section_count && is_loaded(&l->sections[symbol.section]);
  *address = loaded ? (int64_t)(l->sections[symbol.section].address + symbol.value) : -1;
  return l->object + l->sections[l->symbols->link].offset + symbol.name;
}

static bool fits(int64_t distance, int bits) {
  return distance >= -((int64_t)1 << (bits - 1)) && distance < (int64_t)1 << (bits - 1);
}

static bool patch(char *at, uint32_t type, int64_t distance) {
  uint32_t word, bits = (uint32_t)distance, words = (bits >> 2 & 0x7FFFF) << 5;
  memcpy(&word, at, sizeof word);
  if (type == R_X86_64_PC32 && fits(distance, 32)) word = bits;
  else if (type == R_AARCH64_LD_PREL_LO19 && fits(distance, 21) && bits % 4 == 0) word |= words;
  else if (type == R_AARCH64_ADR_PREL_LO21 && fits(distance, 21)) word |= words | bits % 4 << 29;
  else return false;
  memcpy(at, &word, sizeof word);
  return true;
}

static const char *relocate(linker *l, const elf_section *table, const char *kernel) {
  for (uint64_t at = 0; at < table->size; at += sizeof(elf_relocation)) {
    elf_relocation r;
    memcpy(&r, l->object + table->offset + at, sizeof r);
    int64_t target, site = (int64_t)(l->sections[table->info].address + r.offset);
    const char *name = read_symbol(l, r.symbol, &target);
    if (target < 0)
      return plumb_format(l->image->arena,
                          "the kernel %s needs '%s', which a module cannot link to", kernel, name);
    if (!patch(l->image->data + site, r.type, target + r.addend - site))
      return plumb_format(l->image->arena, "the kernel %s cannot be linked: relocation type %u",
                          kernel, r.type);
  }
  return NULL;
}

static const char *find_entry(const linker *l, const char *name, uint64_t *entry) {
  for (size_t i = 0; l->symbols && i < l->symbols->size / sizeof(elf_symbol); i++) {
    int64_t address;
    if (strcmp(read_symbol(l, i, &address), name) != 0 || address < 0) continue;
    *entry = (uint64_t)address;
    return NULL;
  }
  return plumb_format(l->image->arena, "the kernel %s has no function of that name", name);
}

const char *plumb_link(plumb_text *image, const char *object, const char *name, uint64_t *entry) {
  elf_header header;
  memcpy(&header, object, sizeof header);
  linker l = {.image = image, .object = object, .section_count = header.section_count};
  l.sections = plumb_arena_copy(image->arena, object + header.sections_at,
                                l.section_count * sizeof(elf_section));
  for (size_t i = 0; i < l.section_count; i++) {
    if (is_loaded(&l.sections[i])) append_section(&l, &l.sections[i]);
    if (l.sections[i].type == SHT_SYMTAB) l.symbols = &l.sections[i];
  }
  const char *error = find_entry(&l, name, entry);
  for (size_t i = 0; i < l.section_count && l.symbols && !error; i++)
    if (l.sections[i].type == SHT_RELA && is_loaded(&l.sections[l.sections[i].info]))
      error = relocate(&l, &l.sections[i], name);
  return error;
}
