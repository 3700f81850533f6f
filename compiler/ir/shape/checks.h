// checks.h: facts about dimensions that a model needs. One that is proved costs nothing, one that
// is disproved refuses the model, and any other becomes a check that fails the run.
//
// Only invalid input may break such a fact; ir/shape/guards.h is for those that valid input can
// break. Outside any branch or loop, one about the inputs' dimensions also narrows them: see
// ir/shape/inputs.h.
//
// A fact is stored as its *margin*: a dimension that is negative exactly when the fact is false.
// The margin of `n <= 512` is 512 - n.
#ifndef PLUMB_IR_SHAPE_CHECKS_H
#define PLUMB_IR_SHAPE_CHECKS_H

#include "ir/builder.h"

// `what` names the quantity x in the message, such as "the width of B".
void plumb_require_equal(plumb_builder *b, plumb_dim x, plumb_dim y, const char *what);
void plumb_require_at_most(plumb_builder *b, plumb_dim x, plumb_dim bound, const char *what);
void plumb_require_at_least(plumb_builder *b, plumb_dim x, int64_t bound, const char *what);
void plumb_require_at_least_size(plumb_builder *b, plumb_dim x, plumb_dim bound, const char *what);
// x / y, where y must divide x. `what` names x.
plumb_dim plumb_require_quotient(plumb_builder *b, plumb_dim x, plumb_dim y, const char *what);
// The size that x and y broadcast to.
plumb_dim plumb_require_broadcast(plumb_builder *b, plumb_dim x, plumb_dim y);
// The stride, 0 or 1, by which an axis of size `from` is read when it is broadcast to size `to`.
plumb_dim plumb_require_stretch(plumb_builder *b, plumb_dim from, plumb_dim to);

// Whether x is at least `bound` here, by a proof or by an earlier check of just that.
bool plumb_is_sure(plumb_builder *b, plumb_dim x, int64_t bound);
// The same for x being equal to y.
bool plumb_is_sure_equal(plumb_builder *b, plumb_dim x, plumb_dim y);
// Notes that x equals y in all of this block, as a branch's condition ensures. It emits no check.
void plumb_note_equal(plumb_builder *b, plumb_dim x, plumb_dim y);
// "node 'x' (Gather): " or "", to begin the message of a check. A "{}" in a name is escaped, so it
// is not taken for a placeholder.
const char *plumb_message_prefix(plumb_builder *b);

// Notes a `check` that was parsed, so that the same fact is not checked again in its block.
void plumb_note_check(plumb_builder *b, MlirOperation check);

// Checks that a new symbol lies in the range that it was made with, which no proof can do.
void plumb_check_range(plumb_builder *b, plumb_dim symbol, plumb_range known);
// Checks from which nothing is concluded about the inputs.
void plumb_check_at_least(plumb_builder *b, plumb_dim x, int64_t bound, const char *what);
void plumb_check_equal(plumb_builder *b, plumb_dim x, plumb_dim y, const char *what);
void plumb_check_not_one(plumb_builder *b, plumb_dim x, const char *what);

#endif
