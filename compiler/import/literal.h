// literal.h: a constant as a reader finds it, before there is a function to put it in.
#ifndef PLUMB_IMPORT_LITERAL_H
#define PLUMB_IMPORT_LITERAL_H

#include "ir/builder.h"

// What it points to lives as long as the builder's arena.
typedef struct plumb_literal {
  plumb_type type;
  int rank;
  const int64_t *sizes;
  const void *data;  // Row-major,
  bool splat;        // or one element that stands for all.
  // A weight that a parameter file can give a value has a name. See named_weights.h.
  const char *name;
  const char *scope;    // Set only if the model has no `data` for it, and refers to a parameter.
  bool stays_embedded;  // The compiler needs its value, as it does that of a shape.
} plumb_literal;

// Refuses a shape that no tensor can have.
size_t plumb_literal_count(plumb_builder *b, const plumb_literal *literal);
MlirValue plumb_literal_value(plumb_builder *b, const plumb_literal *literal);

#endif
