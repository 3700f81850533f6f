// layout.h: how the tables of schema/module.fbs map to the structs of description.h. The reader and
// the writer both walk this. It is generated from the schema by schema/generate_layout.py.
#ifndef PLUMB_MODULE_LAYOUT_H
#define PLUMB_MODULE_LAYOUT_H

#include <stddef.h>

#include "module/tables.h"

#define PLUMB_ENUMERATOR(enumerator, name) enumerator,
typedef enum plumb_schema_table {
  PLUMB_EACH_SCHEMA_TABLE(PLUMB_ENUMERATOR) PLUMB_SCHEMA_TABLE_COUNT
} plumb_schema_table;
#undef PLUMB_ENUMERATOR

typedef enum plumb_schema_kind {
  PLUMB_SCHEMA_NUMBER,
  PLUMB_SCHEMA_FLAG,
  PLUMB_SCHEMA_STRING,
  // The rest are a pointer and a count in the struct, and a vector in the schema.
  PLUMB_SCHEMA_WORDS,  // Elements made of 32-bit words, which are used in place.
  PLUMB_SCHEMA_STRINGS,
  PLUMB_SCHEMA_TABLES,
} plumb_schema_kind;

typedef struct plumb_schema_field {
  const char *name;  // NULL after the last field.
  plumb_schema_kind kind;
  size_t member;             // Its offset in the struct.
  size_t size;               // The bytes of that member, or of one element if it is a vector.
  size_t width;              // The bytes of the field in the FlatBuffer's table.
  size_t count;              // For a vector, the offset of the member that counts its elements.
  plumb_schema_table table;  // The elements of PLUMB_SCHEMA_TABLES.
} plumb_schema_field;

enum { PLUMB_SCHEMA_MAX_FIELDS = 16 };

// The fields of `table`, in the schema's order.
const plumb_schema_field *plumb_schema_fields(plumb_schema_table table);

#endif
