// invocation.h: what the stand-in and a compiled kernel know of each other.
#ifndef SIMULATOR_INVOCATION_H
#define SIMULATOR_INVOCATION_H

enum { BUFFER_SLOTS = 31, SIMD_WIDTH = 32 };
enum sync_point { AT_SHUFFLE, AT_BARRIER, AT_END };

struct invocation {
  unsigned long buffers[BUFFER_SLOTS];  // Their addresses.
  unsigned group[3], index;
  // Waits for the other threads. A shuffle gives the `value` of the lane that differs by `mask`.
  unsigned (*synchronize)(enum sync_point where, unsigned value, unsigned mask);
};

// The one symbol of a compiled kernel.
struct compiled_kernel {
  void (*run)(const struct invocation *invocation);
  char *threadgroup_begin, *threadgroup_end;
};

#endif
