// ir.c: Plumb's own IR, of any stage. What parses must print as text that parses and prints the
// same again, and then goes through the passes.
// Seeds: ir tests/ir
// Brief: 1500
#define DYNAMIC_SIZE "{n}"

#include "compilation.h"
#include "ir/text/text.h"
#include "opt/opt.h"
#include "token_mutator.h"

static bool append(void *text, const void *data, size_t size) {
  plumb_append(text, data, size);
  return true;
}

static plumb_status reprint(const void *data, size_t size, plumb_text *text, plumb_error *error) {
  plumb_opt_request request = {.source = {sizeof(plumb_source), .data = data, .length = size},
                               .options = {sizeof(plumb_compile_options)}};
  return plumb_opt(&request, (plumb_sink){append, text}, error);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (!plumb_is_ir_text((plumb_bytes){data, size})) return -1;
  plumb_arena arena = {0};
  plumb_text first = {.arena = &arena}, second = {.arena = &arena};
  plumb_error error;
  plumb_status status = reprint(data, size, &first, &error);
  if (status == PLUMB_INTERNAL) report_finding(error.message);
  // Text that only declares symbols prints as nothing.
  if (status == PLUMB_OK && first.length) {
    if (reprint(first.data, first.length, &second, &error) != PLUMB_OK)
      report_finding(plumb_format(&arena, "what was printed does not parse: %s", error.message));
    if (strcmp(plumb_string(&first), plumb_string(&second)) != 0)
      report_finding("what was printed does not print the same again");
    compile_to_dispatches(data, size, (plumb_compile_options){.target = size % 4 ? NULL : "cuda"});
  }
  plumb_arena_free(&arena);
  return 0;
}
