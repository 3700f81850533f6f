// A PTX module, decoded once into instructions that each act on a whole warp.
#ifndef SIMULATOR_PROGRAM_H
#define SIMULATOR_PROGRAM_H

#include "common.h"

enum { LANES = 32, MAX_OPERANDS = 14, MAX_THREADS = 1024 };
#define ALL_LANES UINT32_MAX

// A register of a warp. A 64-bit register is two rows, low halves first. A narrower one leaves its
// upper bits undefined, so a predicate is bit 0.
typedef uint32_t row[LANES];

// Bit types such as .b32 count as unsigned.
typedef enum {
  NO_TYPE,
  PRED,
  U8,
  U16,
  U32,
  U64,
  S8,
  S16,
  S32,
  S64,
  F16,
  BF16,
  F16X2,
  BF16X2,
  TF32,
  F32,
  F64,
  TYPE_COUNT
} type;

static inline unsigned bits_of(type t) {
  static const uint8_t bits[] = {0, 1, 8, 16, 32, 64, 8, 16, 32, 64, 16, 16, 32, 32, 32, 32, 64};
  return bits[t];
}
static inline bool is_signed(type t) { return t >= S8 && t <= S64; }
static inline bool is_float(type t) { return t >= F16; }

// The constant space is part of the global one here.
typedef enum { GENERIC, GLOBAL, SHARED, LOCAL, PARAM, SPACE_COUNT } space;

// As on the hardware, no variable lies at the start of shared memory.
enum { SHARED_START = 1024 };

enum { FTZ = 1, SATURATE = 2, RELU = 4, INTEGRAL = 8, TRANSPOSE = 16, NEGATED = 32, CARRY = 64 };
enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };

// Registers that the machine fills in. Each has the row of its number; rows 0 and 1 hold zero.
enum {
  TID = 2,
  NTID = TID + 3,
  CTAID = NTID + 3,
  NCTAID = CTAID + 3,
  LANEID = NCTAID + 3,
  WARPID,
  DYNAMIC_SMEM_SIZE,
  FIRST_FREE_ROW
};

typedef struct warp warp;
typedef struct instruction instruction;

// Computes all lanes of `out`, which may be one of the sources, from the same lanes of those.
typedef void lanewise(row *out, const row *a, const row *b, const row *c, const row *d,
                      uint32_t mode);
// Executes an instruction for the lanes in `mask`, of which there is at least one.
typedef void handler(warp *w, const instruction *in, uint32_t mask);

typedef enum { ONWARD, BRANCH, BRANCH_TABLE, EXIT, BARRIER } flow;
// The lanes that an instruction synchronises with: none, the lanes that its last operand names, or
// the whole warp.
typedef enum { ALONE, MEMBERS, WHOLE_WARP } meeting;

struct instruction {
  lanewise *compute;  // With no `run`, this is the whole instruction.
  bool is_direct;     // It has only `compute`, and no guard predicate.
  uint8_t mode;       // Chooses among variants; for a comparison, the relations that make it true.
  uint8_t results, operands;
  uint32_t operand[MAX_OPERANDS];  // Rows, results first. An address counts as its base.
  handler *run;
  uint32_t guard;  // The row of a predicate, or 0.
  bool guard_negated;
  uint8_t flow, meeting, space, flags;
  uint8_t types[4];
  uint8_t vector;   // How many elements or matrices it moves.
  uint16_t wide;    // Bit i is set if operand i has 64 bits.
  uint16_t bytes;   // How many bytes each lane accesses.
  int rounding;     // A mode of <fenv.h>.
  uint32_t target;  // The instruction to branch to, or the start of a table in `jumps`.
  uint32_t line;
  int64_t offset[2];  // What each address adds to its base.
};

typedef struct {
  uint32_t row;
  uint64_t bits;
} constant;

typedef struct {
  uint32_t offset, size;
} parameter;

typedef struct {
  char *name;
  LIST(instruction) code;
  indices jumps;  // Branch tables: each is a count and then the targets.
  LIST(constant) constants;
  LIST(parameter) parameters;
  uint32_t rows;
  uint32_t bytes[SPACE_COUNT];  // Of static variables and parameters; local ones for each thread.
  uint32_t shared_granule;      // The size of the smallest access that may be to shared memory.
  uint32_t max_threads;         // From .maxntid or .reqntid.
  uint32_t required_block[3];   // From .reqntid, or zeros.
} kernel;

typedef struct {
  LIST(kernel) kernels;
  LIST(uint64_t) variables;  // The addresses of the device memory that it owns.
  char log[256];             // Why it did not load.
} program;

// Decodes `text` for a device of that architecture, such as 90. Free `out` even after a failure.
result parse_program(const char *text, unsigned architecture, program *out);
void free_program(program *p);

typedef struct {
  uint32_t grid[3], block[3], dynamic_shared;
} geometry;

// Runs every block. A fault is reported on standard error and ends the run. With `starts_early`, it
// is a programmatic dependent launch.
result run_kernel(const kernel *k, const geometry *g, uint8_t *parameters, bool starts_early);

#endif
