// equalizer.h: a change of basis for the input channels of a matrix, after which rounding its
// weights does less harm. It is found from the weights alone, and undone on the activations:
//
//   row = equalised * factors + means,   so   x · row = (x * factors) · equalised + x · means
//
// A channel with large activations tends to have small weights, which in a block with larger ones
// would round to noise. So the factors give all channels one size. In a language model's head, such
// a channel's weights are also far from zero and nearly equal, so its means are taken off first.
//
// The same holds of directions that are no channels, and the rows of a head have a few in which
// they are far larger or smaller than in the rest. *Whitening* gives those the common size too:
//
//   equalised = whitened A,   where   A = I + basis restoring   and   A⁻¹ = I + basis whitening
#ifndef PLUMB_PASSES_QUANT_EQUALIZER_H
#define PLUMB_PASSES_QUANT_EQUALIZER_H

#include "passes/quant/weight_rows.h"
#include "support/arena.h"

enum { PLUMB_EQUALIZER_RANGE = 256, PLUMB_WHITENED_DIRECTIONS = 16 };

typedef struct plumb_equalizer {
  float *factors;  // [k]: from 1 / PLUMB_EQUALIZER_RANGE to 1, and exact in f16 and bf16.
  float *means;    // [k], or NULL if none are taken off.
  // [k, directions], and twice [directions, k]. They are NULL if the rows are not whitened.
  float *basis, *whitening, *restoring;
} plumb_equalizer;

// These fill it in, in this order. Only the factors are needed, and they may be those of several
// matrices, each of which adds to `energies`, which is [k].
void plumb_find_means(plumb_arena *arena, plumb_equalizer *e, plumb_weight_rows from);
void plumb_add_channel_energies(const plumb_equalizer *e, plumb_weight_rows from, double *energies);
void plumb_find_factors(plumb_arena *arena, plumb_equalizer *e, const double *energies, int64_t k);
// It needs the means, and does nothing if the rows span too few directions.
void plumb_find_whitening(plumb_arena *arena, plumb_equalizer *e, plumb_weight_rows from);

// Replaces a row by what is to be rounded.
void plumb_equalize_row(const plumb_equalizer *e, float *weights, int64_t k);

#endif
