// builder.h: the state that IR is written with, and how a model is refused.
#ifndef PLUMB_IR_BUILDER_H
#define PLUMB_IR_BUILDER_H

#include <mlir-c/IR.h>
#include <plumb/runtime.h>
#include <setjmp.h>

#include "ir/dim.h"

// What import has had to assume about an input's dimension. See ir/checks.h.
typedef struct plumb_assumption {
  plumb_range range;
  const char *same_as;  // The name of an earlier symbol, or NULL.
} plumb_assumption;

typedef struct plumb_builder {
  plumb_arena *arena;
  MlirContext context;
  plumb_symbols symbols;
  plumb_budget budget;

  MlirBlock block;       // New operations go in this block,
  MlirOperation before;  // before this operation, or at the end if it is null,
  MlirLocation loc;      // and come from this source node.

  jmp_buf *escape;  // Where plumb_refuse goes,
  plumb_status status;
  const char *refusal;  // leaving its sentence here.

  plumb_table assumptions;  // By symbol name. They outlast one attempt at import.
  plumb_table input_symbols;
  PLUMB_LIST(plumb_dim) input_symbol_list;
  jmp_buf *restart;  // Where a new assumption goes, or NULL if none may be made.

  plumb_table lists, blobs, types, kinds, checks;  // Caches that belong to the files of ir/.
} plumb_builder;

// A builder with a context of its own, which lives until the arena is freed.
plumb_builder *plumb_builder_create(plumb_arena *arena);

// Ends the compilation with one sentence, which is prefixed with the node at b->loc. It unwinds to
// b->escape, so lowerings check nothing; whatever they own must belong to the arena. Never call it
// from a callback of MLIR's. The status is PLUMB_INVALID_MODEL, PLUMB_UNSUPPORTED or the one given.
_Noreturn void plumb_refuse(plumb_builder *b, const char *format, ...) PLUMB_PRINTF(2, 3);
_Noreturn void plumb_unsupported(plumb_builder *b, const char *format, ...) PLUMB_PRINTF(2, 3);
_Noreturn void plumb_stop(plumb_builder *b, plumb_status status, const char *format, ...)
    PLUMB_PRINTF(3, 4);

// A place in a text, or an unknown location if `line` is 0.
MlirLocation plumb_line_location(plumb_builder *b, unsigned line, unsigned column);
// The location of a source node. `place` is its line and column in a text, or an unknown location.
MlirLocation plumb_node_location(plumb_builder *b, const char *name, const char *op,
                                 MlirLocation place);
// The names of the distinct source nodes in a location, which may be a joined one.
const char *const *plumb_nodes_in(plumb_builder *b, MlirLocation loc, size_t *count);
// "node 'conv1' (Conv)", "line 3:7: node '%4' (Conv)", or "" for an unknown location.
const char *plumb_describe_location(plumb_builder *b, MlirLocation loc);
MlirLocation plumb_join_locations(MlirLocation first, MlirLocation second);

plumb_dim plumb_dim_of(plumb_builder *b, int64_t value);
MlirStringRef plumb_ref(const char *string);
const char *plumb_copy_ref(plumb_builder *b, MlirStringRef ref);
void plumb_append_ref(MlirStringRef piece, void *text);  // For MLIR to print into a plumb_text.

#endif
