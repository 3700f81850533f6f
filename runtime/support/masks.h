// masks.h: the values that a comparison takes for masks. They are compared like any other, but
// their size must not widen the tolerance of the rest. The tools and the diagnosis share this rule.
#ifndef PLUMB_SUPPORT_MASKS_H
#define PLUMB_SUPPORT_MASKS_H

#include <stdbool.h>

// Models mask logits with anything from -100 (Swin) to -infinity, and distances with 1e4 or more.
static inline bool plumb_is_mask(double value) { return value <= -100 || value >= 1e4; }

#endif
