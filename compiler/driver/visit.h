// visit.h: shields a compilation from the application's global settings, such as its locale.
#ifndef PLUMB_DRIVER_VISIT_H
#define PLUMB_DRIVER_VISIT_H

#include <locale.h>
#ifdef __APPLE__
#include <xlocale.h>
#endif

// Each entry point lies between these two, which may nest. There the thread has the C locale, and
// C++ running out of memory is fatal as it is for the arena.
typedef struct plumb_visit {
  locale_t ours, theirs;
} plumb_visit;
plumb_visit plumb_begin_visit(void);
void plumb_end_visit(plumb_visit visit);

#endif
