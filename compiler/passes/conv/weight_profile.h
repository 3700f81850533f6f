// weight_profile.h: what Winograd's guard must know of the weights of a 3x3 convolution.
#ifndef PLUMB_PASSES_CONV_WEIGHT_PROFILE_H
#define PLUMB_PASSES_CONV_WEIGHT_PROFILE_H

#include "ir/tensor/tensor.h"

enum { PLUMB_TAPS = 3 };  // Along one axis. A kernel that has only two there lacks the first.
// A channel whose weights are smaller than the others by this factor may be dead.
#define PLUMB_NEGLIGIBLE 0x1p-12

// A kernel is the weights that join one input channel to one output channel. Each output
// channel is divided by a scale of its own, which changes no relative error. The arrays then
// describe, for each input channel, its kernels in all the outputs.
typedef struct plumb_weight_profile {
  int64_t channels;
  int taps[2];      // A kernel's rows and columns.
  double *typical;  // The mean magnitude of a weight.
  double *low;      // A magnitude that the kernel of every output can be counted on for.
  double *high;     // An RMS that no output's kernel exceeds. The largest is 1.
  double spread;    // `high` is at least this many times `low` in every channel.
  // For each of those taps, the share of `low` that it reaches in the output where it is weakest.
  double coverage[PLUMB_TAPS * PLUMB_TAPS];
} plumb_weight_profile;

// `weights` is an f32 constant [rows, columns, channels, outputs]. Returns NULL if any output needs
// a direct sum whatever the input is: if its weights are sparse, of one sign, whole numbers, not
// finite, or near the ends of f32's range.
const plumb_weight_profile *plumb_profile_weights(plumb_builder *b, MlirValue weights);

#endif
