// builder.h: the state that IR is written with, and how a model is refused.
//
// A call that takes the builder may not return. There are two ways out, and both are a longjmp:
//
// - It may refuse the model, which jumps to `refusal.escape`.
// - During import it may learn something about the inputs' shapes, such as that two dynamic axes
//   are equal. It then jumps to `inference.restart`, and the function is imported again from its
//   first node, so that every type is as simple as it can be. See ir/shape/versions.h.
//
// So the caller allocates only in the arena, and a lowering keeps no value or dimension in anything
// that outlives it. Passes run after import, and are never restarted.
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

// Where plumb_refuse jumps to, and what it leaves there.
typedef struct plumb_refusal {
  jmp_buf *escape;
  plumb_status status;
  const char *message;
} plumb_refusal;

// What shape inference has learnt about the function that is being imported. It survives restarts.
typedef struct plumb_shape_inference {
  struct plumb_inputs *inputs;        // The ranges of the inputs' dynamic axes.
  struct plumb_namesakes *namesakes;  // Which axes that share a name are really equal.
  struct plumb_guards *guards;        // What this version assumes about the inputs' shapes.
  plumb_table region_facts;  // The axes that loops change, and the branches that were refused.
  jmp_buf *restart;          // Where the import starts again, or NULL if it may not.
} plumb_shape_inference;

// Each table is private to the file that is named beside it.
typedef struct plumb_builder_cache {
  plumb_table lists;       // Interned lists of dimensions: ir/attributes.c.
  plumb_table blobs;       // Interned constant data: ir/tensor/constants.c.
  plumb_table types;       // The shape of each MLIR type: ir/types.c.
  plumb_table kinds;       // Operations and scalar functions, by name: ir/ops.c, ir/attributes.c.
  plumb_table checks;      // The run-time checks that were already emitted: ir/shape/checks.c.
  plumb_table magnitudes;  // The magnitudes of each float constant: ir/tensor/magnitudes.c.
  plumb_table quantized;   // The scales and zero points of imported values: ir/tensor/entry.c.
  plumb_table ranges;      // The range of each constant: ir/tensor/ranges.c.
} plumb_builder_cache;

typedef struct plumb_builder {
  plumb_arena *arena;
  MlirContext context;
  plumb_symbols symbols;

  // The insertion point, as in MLIR's OpBuilder.
  MlirBlock block;
  MlirOperation before;  // Null to append to the block.
  MlirLocation loc;      // The source node that new operations come from.

  plumb_budget budget;
  plumb_refusal refusal;
  plumb_shape_inference inference;
  plumb_builder_cache cache;
  PLUMB_LIST(plumb_remark) remarks;
  struct plumb_named_weights *named_weights;  // See import/named_weights.h. It may be NULL.
} plumb_builder;

// A builder with a context of its own, which lives until the arena is freed.
plumb_builder *plumb_builder_create(plumb_arena *arena);
// Starts a set of symbols in the builder's arena, whose limits refuse the model.
void plumb_init_symbols(plumb_builder *b, plumb_symbols *symbols);

// Ends the compilation with one message, which is prefixed with the node at b->loc. It unwinds to
// b->refusal.escape, so lowerings need no error handling, but whatever they own must belong to the
// arena. Never call it from an MLIR callback. The status is PLUMB_INVALID_MODEL, PLUMB_UNSUPPORTED
// or the one given.
_Noreturn void plumb_refuse(plumb_builder *b, const char *format, ...) PLUMB_PRINTF(2, 3);
_Noreturn void plumb_unsupported(plumb_builder *b, const char *format, ...) PLUMB_PRINTF(2, 3);
_Noreturn void plumb_stop(plumb_builder *b, plumb_status status, const char *format, ...)
    PLUMB_PRINTF(3, 4);

// A position in a text, or an unknown location if `line` is 0.
MlirLocation plumb_line_location(plumb_builder *b, unsigned line, unsigned column);
// The location of a source node. `position` is its line and column in a text, or an unknown
// location.
MlirLocation plumb_node_location(plumb_builder *b, const char *name, const char *op,
                                 MlirLocation position);
typedef struct plumb_node {
  const char *name, *op;
} plumb_node;
// The distinct source nodes in a location, which may be a joined one. The second gives only their
// names.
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
