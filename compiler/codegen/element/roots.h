// roots.h: what the roots mean, element by element, whichever target's loops go around them.
#ifndef PLUMB_CODEGEN_ELEMENT_ROOTS_H
#define PLUMB_CODEGEN_ELEMENT_ROOTS_H

#include "codegen/element/point.h"

// These apply the function of `step`, which is a reduce, a scan or a scatter, and give its
// identity.
MlirValue plumb_combine(plumb_emitter *e, const plumb_step *step, MlirValue x, MlirValue y);
MlirValue plumb_identity_of(plumb_emitter *e, const plumb_step *step, int lanes);
// Combines `acc` with a reduce's term at `p`. A float sum of products uses fused multiply-adds.
MlirValue plumb_accumulate(plumb_emitter *e, const plumb_step *step, plumb_point *p, MlirValue acc);
// Whether a sort puts the key x before the key y. NaN is the largest value.
MlirValue plumb_sorts_before(plumb_emitter *e, const plumb_step *sort, MlirValue x, MlirValue y);
// Whether position `flat` among the first `count` axes lies in the halo that this kernel fills.
MlirValue plumb_is_in_halo(plumb_emitter *e, MlirValue flat, int count);

#endif
