// builder.h: the state that IR is written with, and how a model is refused.
#ifndef PLUMB_IR_BUILDER_H
#define PLUMB_IR_BUILDER_H

#include <mlir-c/IR.h>
#include <plumb/runtime.h>
#include <setjmp.h>

#include "ir/shape/dim.h"

// See ir/remarks.h.
typedef struct plumb_remark {
  MlirLocation loc;
  const char *sentence;
} plumb_remark;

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

  // What import has learnt about the function that it is writing. These outlast one attempt.
  struct plumb_inputs *inputs;
  struct plumb_namesakes *namesakes;
  struct plumb_guards *guards;
  plumb_table region_facts;  // The axes that loops change, and the branches that were refused.
  jmp_buf *restart;          // Where import starts again, or NULL if it may not.

  plumb_table lists, blobs, types, kinds, checks,
      magnitudes;  // Caches that belong to the files of ir/.
  PLUMB_LIST(plumb_remark) remarks;
} plumb_builder;

// A builder with a context of its own, which lives until the arena is freed.
plumb_builder *plumb_builder_create(plumb_arena *arena);
// Starts a set of symbols in the builder's arena, whose limits refuse the model.
void plumb_init_symbols(plumb_builder *b, plumb_symbols *symbols);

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
typedef struct plumb_node {
  const char *name, *op;
} plumb_node;
// The distinct source nodes in a location, which may be a joined one; and only their names.
const plumb_node *plumb_nodes_at(plumb_builder *b, MlirLocation loc, size_t *count);
const char *const *plumb_nodes_in(plumb_builder *b, MlirLocation loc, size_t *count);
// "node 'conv1' (Conv)", "line 3:7: node '%4' (Conv)", or "" for an unknown location.
const char *plumb_describe_location(plumb_builder *b, MlirLocation loc);
MlirLocation plumb_join_locations(MlirLocation first, MlirLocation second);

plumb_dim plumb_dim_of(plumb_builder *b, int64_t value);
MlirStringRef plumb_ref(const char *string);
const char *plumb_copy_ref(plumb_builder *b, MlirStringRef ref);
void plumb_append_ref(MlirStringRef piece, void *text);  // For MLIR to print into a plumb_text.

#endif
