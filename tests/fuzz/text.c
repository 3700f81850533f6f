// text.c: MLIR text in any dialect, through import and the passes.
// Seeds: mlir
// Brief: 1500
#define DYNAMIC_SIZE "?"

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
