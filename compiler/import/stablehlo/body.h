// body.h: the function on scalars that a reduce, a scatter, a sort or a map holds as a region.
//
// It is lowered once, like any other code, on placeholders of rank 0. What that emits is taken back
// out as terms, which can be examined, and applied to whole tensors. A complex number is two
// arguments or results.
#ifndef PLUMB_IMPORT_STABLEHLO_BODY_H
#define PLUMB_IMPORT_STABLEHLO_BODY_H

#include "import/stablehlo/node.h"

// Terms are interned, so `==` compares them.
typedef struct hlo_term {
  plumb_fn fn;  // PLUMB_FN_COUNT for an argument, or for a value from outside.
  plumb_type type;
  const struct hlo_term *operands[3];
  size_t argument;
  MlirValue outside;  // Null for an argument.
} hlo_term;

typedef struct hlo_body {
  plumb_builder *b;
  PLUMB_LIST(const hlo_term *) arguments, results, terms;  // A term follows its operands.
  plumb_table interned;
} hlo_body;

// The function that a custom call names as its body, or null.
MlirOperation plumb_hlo_called_function(const mlir_node *node);
// The region, or for a custom call the function that it names. It must have these many arguments
// and results.
hlo_body *plumb_hlo_read_body(const mlir_node *node, int region, size_t arguments, size_t results);
// The body that `write` emits, on arguments of the element types of `like`.
hlo_body *plumb_hlo_trace_body(plumb_builder *b, mlir_tensors like,
                               mlir_tensors (*write)(plumb_builder *b, const MlirValue *arguments,
                                                     const void *user),
                               const void *user);

// The arguments broadcast, and are converted to the body's types. The results have their shape.
MlirValue *plumb_hlo_apply(const hlo_body *body, const MlirValue *arguments);
// The same for a body of two halves of arguments.
MlirValue *plumb_hlo_combine(const hlo_body *body, const MlirValue *first, const MlirValue *second);
MlirValue plumb_hlo_apply_term(const hlo_body *body, const hlo_term *term,
                               const MlirValue *arguments);

// For a body of two halves: the function that plumb_reduce has for result k, if that depends only
// on the k-th argument of each half. PLUMB_SELECT if it is the second's, and else PLUMB_FN_COUNT.
plumb_fn plumb_hlo_combiner(const hlo_body *body, size_t k);
bool plumb_hlo_has_combiners(const hlo_body *body, bool may_replace);  // For every result.

// Whether x is a constant that `fn` can leave out.
bool plumb_hlo_is_identity(plumb_builder *b, plumb_fn fn, MlirValue x);
// Combines `initial` with the elements along `axes` of the tensors. Those axes are removed.
MlirValue *plumb_hlo_fold(const hlo_body *body, const MlirValue *initial, const MlirValue *tensors,
                          plumb_axes axes);
// Combines each update with the element at its row-major position in the targets, unless that lies
// outside. A position may recur only along the `repeating` axes of the updates.
MlirValue *plumb_hlo_scatter(const hlo_body *body, const MlirValue *targets, MlirValue positions,
                             const MlirValue *updates, plumb_axes repeating);

#endif
