// winograd_guard.h: decides which outputs of a 3x3 convolution may come from Winograd's algorithm.
#ifndef PLUMB_PASSES_CONV_WINOGRAD_GUARD_H
#define PLUMB_PASSES_CONV_WINOGRAD_GUARD_H

#include "passes/conv/weight_profile.h"

enum { PLUMB_WIDEST_TILE = 6 };

// The matrices of F(m×m, 3×3), row-major.
typedef struct plumb_winograd_variant {
  int outputs, width;                                    // m and m + 2.
  double input[PLUMB_WIDEST_TILE * PLUMB_WIDEST_TILE];   // Bᵀ.
  double weights[PLUMB_WIDEST_TILE * PLUMB_TAPS];        // G.
  double output[PLUMB_WIDEST_TILE * PLUMB_WIDEST_TILE];  // Aᵀ.
} plumb_winograd_variant;

// [n, rows, columns, channels] as [n, tile row, tile column, i, j, channels].
MlirValue plumb_tiles_of(plumb_builder *b, MlirValue padded, const plumb_winograd_variant *m);

// Whether ordinary activations would pass the guard. If not, the algorithm only adds work.
bool plumb_guard_seldom_fires(const plumb_weight_profile *profile, const plumb_winograd_variant *m);

// The constants of the test, which winograd_guard.c defines. Layers that share weights share them.
typedef struct plumb_winograd_guard {
  plumb_winograd_variant matrices;
  MlirValue low, high_squared;  // [channels].
  MlirValue noise, terms;       // [i, j, output pixels].
} plumb_winograd_guard;
plumb_winograd_guard plumb_make_guard(plumb_builder *b, const plumb_weight_profile *profile,
                                      const plumb_winograd_variant *m);

// Two sums over the channels of each pixel, tiled like the input.
typedef struct plumb_pixel_norms {
  MlirValue magnitude, energy;
} plumb_pixel_norms;
plumb_pixel_norms plumb_measure_pixels(plumb_builder *b, const plumb_winograd_guard *guard,
                                       MlirValue padded);

// Booleans [n, tile row, tile column, m * m], which are true for the pixels that need a direct sum.
// `result` is the convolution's shape. The pixels of a partial tile that lie beyond it are false.
MlirValue plumb_flag_inaccurate_pixels(plumb_builder *b, const plumb_winograd_guard *guard,
                                       plumb_pixel_norms norms, const plumb_shape *result);

#endif
