// guards.h: what a version of a function assumes about the shapes of its inputs.
//
// A lowering that is exact for every size can be slow for all of them: x[1:] has max(n - 1, 0)
// elements, which no proof sees as n - 1. So it may ask for a *guard*, such as n >= 1, and write
// the simple form. Valid inputs that fail the guard go to another version: see ir/shape/versions.h.
#ifndef PLUMB_IR_SHAPE_GUARDS_H
#define PLUMB_IR_SHAPE_GUARDS_H

#include "ir/builder.h"

// From the weakest, which every version may make, to the strongest.
typedef enum plumb_guard_kind {
  PLUMB_GUARD_RANK,   // A size is not 1. No one version can serve both cases.
  PLUMB_GUARD_RANGE,  // One axis has a minimum size. Below that, it is often just 0.
  PLUMB_GUARD_OTHER,  // Failing it makes no size known.
} plumb_guard_kind;

typedef struct plumb_guard {
  plumb_guard_kind kind;
  plumb_dim margin;  // In the axes' own symbols. The guard holds unless this is negative.
  // The guard outlives this attempt, since later ones may rely on it without asking again.
  bool persists;
} plumb_guard;

typedef PLUMB_LIST(plumb_dim) plumb_margins;

// The guards of the version that is being imported.
typedef struct plumb_guards {
  plumb_margins given;         // What holds of all the inputs that reach it.
  plumb_guard_kind strongest;  // The strongest kind of guard that it may make.
  // If set, `given` does not narrow the symbols' ranges. An operation that it makes invalid then
  // fails a run-time check, and does not refuse the model.
  bool keeps_symbols;
  PLUMB_LIST(plumb_guard) made;
} plumb_guards;

// Each of these says whether the lowering may rely on the fact, by a proof or by a guard. If not,
// it must write the exact form.

// That x is not negative, where only an empty input could make it so.
bool plumb_guard_nonempty(plumb_builder *b, plumb_dim x);
// That x is at least `bound`, on any guard. `what` names x.
bool plumb_guard_at_least(plumb_builder *b, plumb_dim x, int64_t bound, const char *what);

// Takes the two sides of each broadcast in x to be equal, if they are axes of the inputs.
void plumb_guard_no_broadcast(plumb_builder *b, plumb_dim x);
// Whether `size` is 1 in this version, for a lowering whose rank depends on that. One that only
// data can tell is required not to be.
bool plumb_guard_is_one(plumb_builder *b, plumb_dim size, const char *what);
// Whether no proof, earlier check or guard can say if `size` is 1.
bool plumb_only_data_tells_one(plumb_builder *b, plumb_dim size);

// The margin that is negative exactly where this one is not.
plumb_dim plumb_negate_margin(plumb_dim margin);

#endif
