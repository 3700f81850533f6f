// limits.h: what a model may ask of the compiler. Each limit lies well above real models, and its
// refusal names it. docs/limits.md lists them for users.
#ifndef PLUMB_IR_LIMITS_H
#define PLUMB_IR_LIMITS_H

#include <plumb/runtime.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The rank of any tensor. It is above the signature's PLUMB_MAX_RANK, since lowerings split axes.
enum { PLUMB_RANK_LIMIT = 24 };
// One dimension is at most the runtime's PLUMB_MAX_DIMENSION.
#define PLUMB_MAX_ELEMENTS ((int64_t)1 << 48)

// How deeply branches, loops and inlined calls may nest.
enum { PLUMB_MAX_CALL_DEPTH = 128 };

// Limits on MLIR text. A region takes two levels of brackets, and an alias counts with the aliases
// in it expanded.
enum { PLUMB_MAX_BRACKET_DEPTH = 512, PLUMB_ALIAS_GROWTH = 16, PLUMB_MAX_BLOCKS = 1024 };
enum { PLUMB_MAX_TOKEN_LENGTH = 4096, PLUMB_MAX_INTEGER_BITS = 1024 };

// Of the constants in Plumb's IR that are filled by repeating a shorter list, all together.
enum { PLUMB_MOST_REPEATED_BYTES = 16 << 20 };

// Limits on a size that is a polynomial of the dynamic dimensions.
enum { PLUMB_MAX_TERMS = 1024, PLUMB_MAX_FACTORS = 64, PLUMB_MAX_ATOM_DEPTH = 200 };

// The versions of one entry point, each for some shapes of its inputs. See ir/shape/versions.h.
enum { PLUMB_MAX_VERSIONS = 64 };

// Inlining, unrolling and folding let a short model stand for a vast one. So the operations and
// kernels that it becomes, and the memory that they take, are limited in proportion to its bytes.
enum { PLUMB_FREE_OPERATIONS = 200000, PLUMB_OPERATIONS_PER_BYTE = 4 };
enum { PLUMB_FREE_KERNELS = 1000, PLUMB_BYTES_PER_KERNEL = 8 };
enum { PLUMB_FREE_MEMORY = 512 << 20, PLUMB_MEMORY_PER_BYTE = 1024 };
// Of that memory, this much is for constants that a pass may compute or leave to the run. Four bits
// that are dequantised, transformed for Winograd and then packed grow 64 times.
enum { PLUMB_FREE_OPTIONAL_MEMORY = 16 << 20, PLUMB_OPTIONAL_MEMORY_PER_BYTE = 128 };

typedef struct plumb_budget {
  size_t source_bytes;    // Of the model and its external weights, as far as they have been read.
  size_t constant_bytes;  // Of the elements that constants own now, outside the arena.
  size_t operations;      // The operations that import has counted.
  bool is_importing;
  bool keeps_weights_small;  // --weights was given, so no pass may trade much size for speed.
} plumb_budget;

struct plumb_builder;
// The builder counts each operation that it makes. A front end also counts each node that it
// lowers, since some make none.
void plumb_count_operation(struct plumb_builder *b);
// Refuses the model if one target needs too many distinct kernels.
void plumb_require_kernels(struct plumb_builder *b, size_t count);
// Refuses the model unless `count` elements of `size` bytes fit beside what the compilation holds.
// Call it before an allocation whose size comes from a number in the model.
void plumb_require_memory(struct plumb_builder *b, size_t count, size_t size);
// Whether the model is large enough to justify constants of so many more bytes. A few nodes can
// broadcast or double a weight to any size, so a pass asks first, and else leaves the work to the
// run.
bool plumb_can_afford(struct plumb_builder *b, double bytes);

#endif
