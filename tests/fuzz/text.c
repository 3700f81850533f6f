// text.c: MLIR text in any dialect, through import and the passes.
// Seeds: mlir
// Brief: 1500
#include "compilation.h"
#include "token_mutator.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  // MLIR's reader of bytecode trusts what it reads: see docs/importing.md.
  if (plumb_is_bytecode((plumb_bytes){data, size})) return -1;
  plumb_compile_options options = {.target = size % 8 == 1 ? "cuda" : NULL};
  if (size % 8 == 0) options.flags = PLUMB_COMPILE_DEMOTE_I64 | PLUMB_COMPILE_DEMOTE_F64;
  compile_to_dispatches(data, size, options);
  return 0;
}

static void make_dynamic(mutation *m) { change_size_to(m, "?"); }

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
  static change *const changes[] = {change_size,  change_size,   make_dynamic,  change_element,
                                    change_shape, change_number, change_number, change_list,
                                    drop_line,    borrow,        borrow};
  return mutate(changes, PLUMB_COUNT(changes), data, size, most, seed);
}
