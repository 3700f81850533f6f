// verify.h: what the verifiers share. Import refuses a bad model before it breaks an invariant, so
// a failure is a fault in Plumb, unless the IR was parsed from text. A verifier may therefore count
// on nothing but what the .td files state: the numbers of operands, results and attributes.
#ifndef PLUMB_IR_VERIFY_H
#define PLUMB_IR_VERIFY_H

#include "ir/ops.h"

// Returns NULL, or what is wrong, in words that follow the operation's name.
typedef const char *plumb_verifier(plumb_builder *b, MlirOperation op);

// Each has entries for the operations of one file, and NULL for the others.
extern plumb_verifier *const plumb_value_verifiers[PLUMB_OP_KIND_COUNT];
extern plumb_verifier *const plumb_control_verifiers[PLUMB_OP_KIND_COUNT];
extern plumb_verifier *const plumb_dispatch_verifiers[PLUMB_OP_KIND_COUNT];

// Of a view, a load, an index or a store.
const char *plumb_verify_strides(plumb_builder *b, MlirOperation op);

#endif
