// roots.h: what the roots mean, element by element, whichever target's loops go around them.
#ifndef PLUMB_CODEGEN_ELEMENT_ROOTS_H
#define PLUMB_CODEGEN_ELEMENT_ROOTS_H

#include "codegen/element/point.h"

// Of the function of `step`, which is a reduce, a scan or a scatter.
MlirValue plumb_combine(plumb_emitter *e, const plumb_step *step, MlirValue x, MlirValue y);
MlirValue plumb_identity_of(plumb_emitter *e, const plumb_step *step, int lanes);
// Combines `sum` with a reduce's term at `p`. A sum of products rounds once for each.
MlirValue plumb_accumulate(plumb_emitter *e, const plumb_step *step, plumb_point *p, MlirValue sum);
// Whether a sort puts the key x before the key y. NaN is the largest value.
MlirValue plumb_sorts_before(plumb_emitter *e, const plumb_step *sort, MlirValue x, MlirValue y);
// Whether position `flat` among the first `count` axes lies outside the box of a margin's store.
MlirValue plumb_is_in_margin(plumb_emitter *e, MlirValue flat, int count);

#endif
