// schema.h: the operations of the tensor and dispatch dialects and their attributes, as tables that
// are generated from the .td files.
#ifndef PLUMB_IR_SCHEMA_H
#define PLUMB_IR_SCHEMA_H

#include <stdbool.h>
#include <stddef.h>

// PLUMB_OP_VIEW is plumb_tensor.view, PLUMB_DISPATCH_LOAD is plumb_dispatch.load, and so on.
typedef enum plumb_op_kind {
  PLUMB_OP_NONE,  // A block argument, or an operation of another dialect.
#include <op_kinds.inc>
  PLUMB_OP_KIND_COUNT
} plumb_op_kind;

// dialects.td says what each of these holds.
typedef enum plumb_attribute_kind {
  PLUMB_ATTRIBUTE_DIM,
  PLUMB_ATTRIBUTE_DIMS,
  PLUMB_ATTRIBUTE_INT,
  PLUMB_ATTRIBUTE_INTS,
  PLUMB_ATTRIBUTE_AXES,
  PLUMB_ATTRIBUTE_INPUT_DIM,
  PLUMB_ATTRIBUTE_INPUT_DIMS,
  PLUMB_ATTRIBUTE_TEXT,
  PLUMB_ATTRIBUTE_TEXTS,
  PLUMB_ATTRIBUTE_NAME,
  PLUMB_ATTRIBUTE_CHOICE,
  PLUMB_ATTRIBUTE_DATA,
  PLUMB_ATTRIBUTE_REALS,
} plumb_attribute_kind;

typedef struct plumb_attribute_schema {
  const char *name;
  plumb_attribute_kind kind;
} plumb_attribute_schema;

typedef struct plumb_op_schema {
  const char *name;  // "plumb_tensor.view".
  bool is_pure;
  int regions;
  const plumb_attribute_schema *attributes;  // Up to one with no name.
} plumb_op_schema;

extern const plumb_op_schema plumb_op_schemas[PLUMB_OP_KIND_COUNT];

// The attribute that the text of an operation gives first, with no name. NULL if there is none.
static inline const plumb_attribute_schema *plumb_subject_of(plumb_op_kind kind) {
  const plumb_attribute_schema *first = plumb_op_schemas[kind].attributes;
  bool is_subject = first->kind == PLUMB_ATTRIBUTE_NAME || first->kind == PLUMB_ATTRIBUTE_CHOICE;
  return is_subject ? first : NULL;
}

#define PLUMB_EACH_ATTRIBUTE(attribute, kind)                                         \
  for (const plumb_attribute_schema *(attribute) = plumb_op_schemas[kind].attributes; \
       (attribute)->name; (attribute)++)

#endif
