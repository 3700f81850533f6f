// instructions.h: the instruction set of the program machine, as the schema stores it.
// Numbers are part of the module format: add at the end, and never reuse one.
#ifndef PLUMB_PROGRAM_INSTRUCTIONS_H
#define PLUMB_PROGRAM_INSTRUCTIONS_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

// r[x] is register x. Arithmetic that overflows fails the run.
typedef enum plumb_opcode {
  PLUMB_DO_CONSTANT = 0,   // r[a] = b | c << 32
  PLUMB_DO_ADD = 1,        // r[a] = r[b] + r[c]
  PLUMB_DO_MULTIPLY = 2,   // r[a] = r[b] * r[c]
  PLUMB_DO_DIVIDE = 3,     // r[a] = floor(r[b] / r[c]), or 0 if r[c] is 0
  PLUMB_DO_MIN = 4,        // r[a] = min(r[b], r[c])
  PLUMB_DO_MAX = 5,        // r[a] = max(r[b], r[c])
  PLUMB_DO_BROADCAST = 6,  // r[a] = r[b] == 1 ? r[c] : r[b]
  PLUMB_DO_MOVE = 7,       // r[a] = r[b]
  PLUMB_DO_CHECK = 8,      // Fail with message b unless r[a] >= 0.
  // Give arena buffer a at least r[b] bytes, aligned to 64. Its contents are lost.
  PLUMB_DO_ALLOCATE = 9,
  // Give result buffer a its memory, for the shape in the registers listed from lists[b]. If a is a
  // variable's buffer, that is the shape which the variable takes if the run succeeds.
  PLUMB_DO_RESULT = 10,
  PLUMB_DO_LAUNCH = 11,   // Start launch a. It may run beside others until the next barrier.
  PLUMB_DO_BARRIER = 12,  // Everything started so far ends before anything later starts.
  // Start copying r[c] bytes to buffer a from buffer b, at the offsets in registers d and e.
  PLUMB_DO_COPY = 13,
  PLUMB_DO_READ = 14,  // After a barrier of its own, r[a] = the i64 at r[c] in buffer b.
  PLUMB_DO_JUMP = 15,  // Go on at instruction a.
  PLUMB_DO_JUMP_UNLESS_LESS = 16,  // Go on at instruction a unless r[b] < r[c].
  // Start reading the i64 at r[b] in buffer a, and fail with message e unless it lies in the range
  // from r[c] to r[d]. The program does not wait for the value, so its plan can still be replayed.
  PLUMB_DO_ASSERT = 17,
  PLUMB_DO_COUNT = 18
} plumb_opcode;

enum { PLUMB_MESSAGE_VALUES = 8 };  // The most that one message shows.

// A program ends, with a barrier, when it runs past its last instruction.
typedef struct plumb_instruction {
  uint32_t opcode, a, b, c, d, e;
} plumb_instruction;

typedef enum plumb_buffer_kind {
  PLUMB_BUFFER_INPUT = 0,
  PLUMB_BUFFER_RESULT = 1,
  PLUMB_BUFFER_WEIGHT = 2,
  PLUMB_BUFFER_ARENA = 3,
  PLUMB_BUFFER_SEED = 4,        // One plumb_seed, which the runtime writes before each run.
  PLUMB_BUFFER_STATE = 5,       // A variable's value. Only a cache's is written, beyond its length.
  PLUMB_BUFFER_NEXT_STATE = 6,  // What replaces a variable's value if the run succeeds.
} plumb_buffer_kind;

static inline bool plumb_is_state_buffer(plumb_buffer_kind kind) {
  return kind == PLUMB_BUFFER_STATE || kind == PLUMB_BUFFER_NEXT_STATE;
}

// What the random operators of one run draw from.
typedef struct plumb_seed {
  uint64_t key;  // The caller's seed, or else new entropy.
  uint64_t run;  // The number of runs before this one.
} plumb_seed;

// The range of an assertion counts up from `low` and may wrap round, so that 1 to -1 is all but 0.
static inline bool plumb_is_in_range(int64_t value, int64_t low, int64_t high) {
  return (uint64_t)value - (uint64_t)low <= (uint64_t)high - (uint64_t)low;
}

// A variant lists these among its features if its programs have assertions, a seed or state, so
// that a runtime which lacks them passes over it. They ask nothing of the device.
#define PLUMB_FEATURE_ASSERT "assert"
#define PLUMB_FEATURE_SEED "seed"
#define PLUMB_FEATURE_VARIABLES "variables"
#define PLUMB_FEATURE_PARAMETERS "parameters"  // It has initialisers.

static inline bool plumb_is_program_feature(const char *name) {
  return strcmp(name, PLUMB_FEATURE_ASSERT) == 0 || strcmp(name, PLUMB_FEATURE_SEED) == 0 ||
         strcmp(name, PLUMB_FEATURE_VARIABLES) == 0 || strcmp(name, PLUMB_FEATURE_PARAMETERS) == 0;
}

#endif
