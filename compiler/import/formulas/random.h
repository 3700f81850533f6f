// random.h: random numbers as a pure function of a key and a position, so that they do not depend
// on the threads or the target. The key changes with the node, the run and each loop's iteration.
#ifndef PLUMB_IMPORT_FORMULAS_RANDOM_H
#define PLUMB_IMPORT_FORMULAS_RANDOM_H

#include "ir/tensor/views.h"

// The key of a node, which is a u64 of rank 0. `identity` tells it from the model's other nodes.
// With `has_own_seed`, the key depends on the number of the run but not on the caller's seed.
MlirValue plumb_random_key(plumb_builder *b, uint64_t identity, bool has_own_seed);

// The results are f64 if `type` is, and otherwise f32. Uniform ones are from 0 to just below 1.
MlirValue plumb_random_uniform(plumb_builder *b, MlirValue key, plumb_type type,
                               const plumb_shape *shape);
MlirValue plumb_random_normal(plumb_builder *b, MlirValue key, plumb_type type,
                              const plumb_shape *shape);

#endif
