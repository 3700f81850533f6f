// variations.h: further inputs that are made from the samples, to find the long tail of errors.
//
// A model may be far more sensitive on a few inputs than on the rest: one photograph in thirty
// gives a ViT four times its usual error. Sixteen samples seldom hold such an input. But which
// inputs they are changes with a small change of gain, so among the samples at several gains there
// are some.
#ifndef PLUMB_QUANTIZE_VARIATIONS_H
#define PLUMB_QUANTIZE_VARIATIONS_H

#include "quantize/samples.h"

enum { PLUMB_VARIATIONS = 4 };  // Of each sample.

// The sample with its signals multiplied by a gain, which depends on `which`. A signal is an input
// of many floats that is no mask. If there is none, the result has no `inputs`.
plumb_bound_sample plumb_vary_sample(plumb_arena *arena, const plumb_bound_sample *sample,
                                     size_t which);

#endif
