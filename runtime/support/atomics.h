// atomics.h: a flag that threads exchange.
#ifndef PLUMB_SUPPORT_ATOMICS_H
#define PLUMB_SUPPORT_ATOMICS_H

#include <stdatomic.h>

// It is a whole word, because on RISC-V GCC 12 calls libatomic to exchange anything smaller.
typedef atomic_int plumb_atomic_flag;

#endif
