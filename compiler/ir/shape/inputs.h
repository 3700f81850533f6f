// inputs.h: the dynamic axes of a function's inputs, and what import has learnt about their sizes.
//
// Each axis starts with a symbol of its own. Whatever is learnt narrows a symbol's range, or makes
// two axes share one, and import then starts again so that every type is as simple as it can be.
#ifndef PLUMB_IR_SHAPE_INPUTS_H
#define PLUMB_IR_SHAPE_INPUTS_H

#include "ir/builder.h"

typedef struct plumb_input_axis {
  plumb_dim symbol;  // Stands for the axis in every attempt and version. Its number is the index.
  size_t namesake;   // The first axis that was declared with the same name.
  bool has_namesakes;
  size_t bound_to;    // A namesake that an operator relates it to, or itself. See namesakes.h.
  size_t same_as;     // An axis that it is known to equal, which is no later than itself.
  plumb_range range;  // What is known of its size.
  MlirLocation low_cause,
      high_cause;  // The nodes that need each end of the range, if it is narrowed.
  plumb_dim size;  // In this attempt: a symbol, or a constant if the range has one value.
} plumb_input_axis;

typedef struct plumb_inputs {
  plumb_symbols axis_symbols;
  PLUMB_LIST(plumb_input_axis) axes;
  plumb_table first_named;  // The symbol of the first axis with each declared name.

  // The rest is reset for each attempt.
  size_t declared;                // How many axes have their size.
  PLUMB_LIST(plumb_dim) symbols;  // The sizes that are distinct symbols, in the order of numbers.
  bool is_stale;                  // Something has been learnt, so there will be another attempt.
} plumb_inputs;

// The symbol of the next dynamic axis, which `input` declares with this name.
plumb_dim plumb_declare_axis(plumb_builder *b, const char *input, const char *name);
// Translates x from the axes' own symbols to this attempt's sizes.
plumb_dim plumb_in_attempt(plumb_builder *b, plumb_dim x);
// The first axis whose size is this atom, or NULL if the atom is no symbol of an input.
plumb_input_axis *plumb_axis_of(plumb_builder *b, const plumb_atom *atom);
// x in terms of the axes' own symbols, or NULL if it is static or depends on more than the inputs'
// shapes.
plumb_dim plumb_in_axis_symbols(plumb_builder *b, plumb_dim x);
// The same, but a static size is kept too. Either kind outlives the attempt.
plumb_dim plumb_lasting_size(plumb_builder *b, plumb_dim x);

// If `margin`, in the axes' own symbols, is linear in one of them: that axis, with the range in
// which the margin is not negative. Otherwise NULL.
plumb_input_axis *plumb_solve_for_axis(plumb_builder *b, plumb_dim margin, plumb_range *range);
// Narrows an axis to its part within `range`. False, and no change, if that is all or nothing.
bool plumb_narrow_axis(plumb_builder *b, plumb_input_axis *axis, plumb_range range);
// Gives two axes one symbol. False, and no change, if their ranges do not meet.
bool plumb_unify_axes(plumb_builder *b, plumb_input_axis *first, plumb_input_axis *second);
// Restarts the import with what was just learnt about `axis`. It may return instead: the same is
// often true of the axis's many namesakes, and one attempt can then find that for all of them.
void plumb_import_again(plumb_builder *b, const plumb_input_axis *axis);

#endif
