// The peak throughput of this machine's processor, measured by microbenchmarks.
#ifndef PLUMB_TOOLS_RUN_PEAKS_H
#define PLUMB_TOOLS_RUN_PEAKS_H

#include <stddef.h>

typedef enum tool_peak {
  TOOL_PEAK_FMA,
  TOOL_PEAK_DOT,
  TOOL_PEAK_MEMORY,
  TOOL_PEAK_COUNT
} tool_peak;

// In billions a second, on all threads at once: f32 operations, int8 operations, and bytes read
// from memory. A peak whose instruction the processor lacks is 0.
typedef struct tool_peaks {
  double rates[TOOL_PEAK_COUNT];
} tool_peaks;

tool_peaks tool_measure_peaks(size_t threads);

#endif
