// facts.h: what the parts of the report know of one program.
#ifndef PLUMB_REPORT_FACTS_H
#define PLUMB_REPORT_FACTS_H

#include "ir/ops.h"

typedef struct plumb_launch_facts {
  MlirOperation launch, kernel;
  plumb_dim operations, bytes;  // Of one launch.
  plumb_dim tasks;              // NULL if no code was generated.
  double repeats;               // At the typical sizes: the trips of the loops around it, or 0.
  double time;                  // Of all its repeats, in units that only serve to compare launches.
} plumb_launch_facts;

typedef struct plumb_program_facts {
  MlirOperation program;
  PLUMB_LIST(plumb_launch_facts) launches;
  PLUMB_LIST(MlirOperation) allocations, reads;
  size_t kernel_count, barrier_count;
  plumb_dim weight_bytes, port_bytes, temporary_bytes;  // A port is an input or a result.
  double time;
} plumb_program_facts;

// The value of x at the sizes that the model is tuned for.
double plumb_typical_value(plumb_dim x);
// For whatever holds a model's names, as a formula does.
const char *plumb_printable_copy(plumb_builder *b, const char *text);

void plumb_print_summary(plumb_builder *b, plumb_text *text, const plumb_program_facts *facts);
void plumb_print_slow_paths(plumb_builder *b, plumb_text *text, const plumb_program_facts *facts);
void plumb_print_listing(plumb_builder *b, plumb_text *text, const plumb_program_facts *facts);

#endif
