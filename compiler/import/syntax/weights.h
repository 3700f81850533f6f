// weights.h: the rules that keep a text's weights away from MLIR's parser.
#ifndef PLUMB_IMPORT_SYNTAX_WEIGHTS_H
#define PLUMB_IMPORT_SYNTAX_WEIGHTS_H

#include "import/syntax/rewriter.h"

// Both leave a `dense_resource` that has no blob.
void plumb_rewrite_dense(plumb_rewriter *r);
void plumb_rewrite_opaque(plumb_rewriter *r);
// The bytes behind such a resource, or NULL.
const plumb_bytes *plumb_taken_weight(const plumb_weights *weights, const char *resource);

#endif
