// reduce.h: kernels that reduce, once or several times over the same axes. There are three kinds:
//
//   rows      Vectors run along a reduced axis, as in softmax. See reduce.c.
//   windows   They run along a kept axis, and the accumulators are registers, as in pooling and
//             depthwise convolution. See reduce_windows.c.
//   columns   They run along a kept axis, and the accumulators are a row in scratch, so that a
//             large matrix is read in the order of memory. See reduce_columns.c.
#ifndef PLUMB_CODEGEN_CPU_REDUCE_H
#define PLUMB_CODEGEN_CPU_REDUCE_H

#include "codegen/cpu/emitters.h"

enum {
  MAX_NEIGHBOURS = 7,    // Their accumulators and one input each fit sixteen vector registers.
  CHEAP_TERM_COST = 10,  // Up to so many instructions, recomputing a term beats caching it.
  SUM_BLOCK = 512,       // The most additions in one chain of roundings.
};

typedef struct reduction {
  plumb_cpu_kernel *k;
  plumb_fused *body;
  plumb_axes kept, reduced;
  int axis, lanes;  // The axis that vectors run along, and their length.
  // A costly term that one pass of a row kernel leaves in the result's memory for the next, or -1.
  int cached_step;
} reduction;

// The rounding error of a chain of float additions grows with its length. So a sum that may be long
// is cut into blocks, whose totals are then added. The current block is from `begin` to `end`.
typedef struct blocked_sum {
  MlirValue begin, end;
  plumb_scope scope;
  MlirValue totals[MAX_NEIGHBOURS];
} blocked_sum;

// Begins a loop over `size` positions, in blocks. Each iteration adds `terms` terms to the chain,
// or just one if there are so many that they are a blocked sum themselves. End the loop, and then
// the sum.
plumb_scope plumb_blocked_loop(const reduction *r, const plumb_step *step, blocked_sum *blocks,
                               plumb_dim size, plumb_dim terms, int count, MlirValue *acc);
void plumb_end_blocked_sum(const reduction *r, const plumb_step *step, blocked_sum *blocks,
                           MlirValue *acc);
bool plumb_is_float_min_max(const plumb_step *step);
// Gives the min or the max in one instruction. If x is NaN, the result is `number`.
MlirValue plumb_min_max_ignoring_nan(plumb_code *c, plumb_fn fn, MlirValue number, MlirValue x);
// Estimates the instructions that one vector of terms takes in all the passes.
int plumb_cost_of_passes(const reduction *r);
// Stores the result at `p`, along the reduced axes too if it has them.
void plumb_store_reduced(reduction *r, plumb_point *p);

void plumb_emit_window_reduction(reduction *r);
// As plumb_accumulate, where each lane is a result of its own.
MlirValue plumb_accumulate_across(const reduction *r, const plumb_step *step, plumb_point *p,
                                  MlirValue acc);
// Gives the stride of a window that slides along `axis`, counted in its taps along `taps`, if that
// is 1 or 2. Otherwise it gives 0.
int plumb_window_stride(const plumb_view *view, int axis, int taps);

bool plumb_emit_column_reduction(reduction *r);  // False if a window kernel suits it better.

#endif
