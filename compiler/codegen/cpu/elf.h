// elf.h: reads the little-endian ELF objects that LLVM writes, of 32 or 64 bits. Not every system
// has <elf.h>. Nothing is checked, so an object must never come from outside.
#ifndef PLUMB_CODEGEN_CPU_ELF_H
#define PLUMB_CODEGEN_CPU_ELF_H

#include <stddef.h>
#include <stdint.h>

enum { PLUMB_SHT_PROGBITS = 1, PLUMB_SHT_SYMTAB = 2, PLUMB_SHT_RELA = 4, PLUMB_SHT_REL = 9 };
enum { PLUMB_SHF_WRITE = 1, PLUMB_SHF_ALLOC = 2 };

typedef struct plumb_elf_section {
  uint32_t type;
  uint64_t flags;
  const char *data;
  size_t size, alignment;
  uint32_t link, info;
  size_t entry_count;  // Of a table of symbols or relocations.
} plumb_elf_section;

typedef struct plumb_elf_symbol {
  const char *name;
  size_t section;
  uint64_t value;
} plumb_elf_symbol;

typedef struct plumb_elf_relocation {
  uint64_t offset;
  uint32_t type;
  size_t symbol;
  int64_t addend;  // 0 in a table of PLUMB_SHT_REL, whose addends lie in the bytes to be patched.
} plumb_elf_relocation;

size_t plumb_elf_section_count(const char *object);
plumb_elf_section plumb_elf_section_at(const char *object, size_t index);
plumb_elf_symbol plumb_elf_symbol_at(const char *object, const plumb_elf_section *table,
                                     size_t index);
plumb_elf_relocation plumb_elf_relocation_at(const char *object, const plumb_elf_section *table,
                                             size_t index);

#endif
