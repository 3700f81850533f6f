// machine.h: the interpreter of programs, for machine.c and growth.c.
#ifndef PLUMB_PROGRAM_MACHINE_H
#define PLUMB_PROGRAM_MACHINE_H

#include "program/context.h"

typedef struct plumb_machine {
  plumb_context *c;
  int64_t *r;
  size_t next;
  bool shapes_only;
  plumb_error *error;
} plumb_machine;

// machine.c
plumb_status plumb_execute(plumb_machine *m, const plumb_instruction *i);
// Writes a launch's work, integers and addresses into a step of the plan.
plumb_status plumb_fill_step(const plumb_machine *m, const plumb_module_launch *launch,
                             size_t index);
// An input's or a result's type, shape and size, as far as the signature and the machine's symbols
// tell. A dimension that the program has to work out is -1.
plumb_tensor plumb_tensor_from_signature(const plumb_machine *m,
                                         const plumb_module_tensor *declared);

// growth.c
// Evaluates the program, and records its dependents. If the plan turns out not to be updatable, it
// leaves the remaining instructions to the caller.
plumb_status plumb_evaluate_with_dependents(plumb_machine *m);

#endif
