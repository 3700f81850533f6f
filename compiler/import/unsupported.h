// unsupported.h: the unsupported operators of a model, gathered so that one refusal names them all.
#ifndef PLUMB_IMPORT_UNSUPPORTED_H
#define PLUMB_IMPORT_UNSUPPORTED_H

#include <plumb/compiler.h>

#include "ir/builder.h"

typedef struct plumb_missing_op {
  const char *op, *first_node;
  size_t count;
} plumb_missing_op;

// `{.by_name.arena = arena}` is an empty one.
typedef struct plumb_unsupported_ops {
  plumb_table by_name;
  PLUMB_LIST(plumb_missing_op *) missing;
} plumb_unsupported_ops;

void plumb_count_missing(plumb_unsupported_ops *unsupported, const char *op, const char *node);
// Returns only if nothing is missing. What does not fit in the message goes to `notes`.
void plumb_refuse_missing(plumb_builder *b, const plumb_unsupported_ops *unsupported,
                          plumb_sink notes);

#endif
