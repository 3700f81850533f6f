// visit.c: the settings that the compiler changes while it works, and puts back.
#include "driver/visit.h"

#include "bridge/llvm.h"
#include "support/fatal.h"

plumb_visit plumb_begin_visit(void) {
  plumb_bridge_begin_memory_watch(plumb_out_of_memory);
  locale_t ours = plumb_need(newlocale(LC_ALL_MASK, "C", (locale_t)0));
  return (plumb_visit){ours, uselocale(ours)};
}

void plumb_end_visit(plumb_visit visit) {
  uselocale(visit.theirs);
  freelocale(visit.ours);
  plumb_bridge_end_memory_watch();
}
