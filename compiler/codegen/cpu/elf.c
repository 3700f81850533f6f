#include "codegen/cpu/elf.h"

#include <stdbool.h>
#include <string.h>

enum { EI_CLASS = 4, ELFCLASS64 = 2 };

// Where a field lies in its record, and its bytes, in ELF32 and then in ELF64.
typedef struct field {
  struct {
    size_t offset, size;
  } in32, in64;
} field;

static const field e_shoff = {{32, 4}, {40, 8}}, e_shentsize = {{46, 2}, {58, 2}},
                   e_shnum = {{48, 2}, {60, 2}};
static const field sh_type = {{4, 4}, {4, 4}}, sh_flags = {{8, 4}, {8, 8}},
                   sh_offset = {{16, 4}, {24, 8}}, sh_size = {{20, 4}, {32, 8}},
                   sh_link = {{24, 4}, {40, 4}}, sh_info = {{28, 4}, {44, 4}},
                   sh_addralign = {{32, 4}, {48, 8}}, sh_entsize = {{36, 4}, {56, 8}};
static const field st_name = {{0, 4}, {0, 4}}, st_value = {{4, 4}, {8, 8}},
                   st_shndx = {{14, 2}, {6, 2}};
static const field r_offset = {{0, 4}, {0, 8}}, r_type = {{4, 1}, {8, 4}},
                   r_sym = {{5, 3}, {12, 4}}, r_addend = {{8, 4}, {16, 8}};

static bool is_elf64(const char *object) { return object[EI_CLASS] == ELFCLASS64; }

static uint64_t get(const char *object, const char *record, field f) {
  uint64_t value = 0;
  if (is_elf64(object)) memcpy(&value, record + f.in64.offset, f.in64.size);
  else memcpy(&value, record + f.in32.offset, f.in32.size);
  return value;
}

size_t plumb_elf_section_count(const char *object) { return get(object, object, e_shnum); }

plumb_elf_section plumb_elf_section_at(const char *object, size_t index) {
  const char *at = object + get(object, object, e_shoff) + index * get(object, object, e_shentsize);
  size_t size = get(object, at, sh_size), entry_size = get(object, at, sh_entsize);
  return (plumb_elf_section){.type = (uint32_t)get(object, at, sh_type),
                             .flags = get(object, at, sh_flags),
                             .data = object + get(object, at, sh_offset),
                             .size = size,
                             .alignment = get(object, at, sh_addralign),
                             .link = (uint32_t)get(object, at, sh_link),
                             .info = (uint32_t)get(object, at, sh_info),
                             .entry_count = entry_size ? size / entry_size : 0};
}

static const char *entry_at(const plumb_elf_section *table, size_t index) {
  return table->data + index * (table->size / table->entry_count);
}

plumb_elf_symbol plumb_elf_symbol_at(const char *object, const plumb_elf_section *table,
                                     size_t index) {
  const char *at = entry_at(table, index), *names = plumb_elf_section_at(object, table->link).data;
  return (plumb_elf_symbol){.name = names + get(object, at, st_name),
                            .section = get(object, at, st_shndx),
                            .value = get(object, at, st_value)};
}

plumb_elf_relocation plumb_elf_relocation_at(const char *object, const plumb_elf_section *table,
                                             size_t index) {
  const char *at = entry_at(table, index);
  uint64_t addend = table->type == PLUMB_SHT_RELA ? get(object, at, r_addend) : 0;
  return (plumb_elf_relocation){.offset = get(object, at, r_offset),
                                .type = (uint32_t)get(object, at, r_type),
                                .symbol = get(object, at, r_sym),
                                .addend = is_elf64(object) ? (int64_t)addend : (int32_t)addend};
}
