// layout_rows.h: the macros that the rows of the generated layout.c are written in.
#ifndef PLUMB_MODULE_LAYOUT_ROWS_H
#define PLUMB_MODULE_LAYOUT_ROWS_H

#include "module/description.h"
#include "module/layout.h"

// `type` completes the name of a struct in description.h.
#define AT(type, member) offsetof(plumb_module_##type, member)
#define MEMBER(type, member) (((plumb_module_##type *)0)->member)
#define SINGLE(kind, type, member, width) \
  {#member, PLUMB_SCHEMA_##kind, AT(type, member), sizeof MEMBER(type, member), width}
#define VECTOR(kind, type, member, count, table) \
  {                                              \
      #member,                                   \
      PLUMB_SCHEMA_##kind,                       \
      AT(type, member),                          \
      sizeof *MEMBER(type, member),              \
      4,                                         \
      AT(type, count),                           \
      table}

#define NUMBER(type, member, width) SINGLE(NUMBER, type, member, width)
#define FLAG(type, member) SINGLE(FLAG, type, member, 1)
#define STRING(type, member) SINGLE(STRING, type, member, 4)
#define WORDS(type, member, count) VECTOR(WORDS, type, member, count, 0)
#define STRINGS(type, member, count) VECTOR(STRINGS, type, member, count, 0)
#define TABLES(type, member, count, table) VECTOR(TABLES, type, member, count, PLUMB_SCHEMA_##table)

#endif
