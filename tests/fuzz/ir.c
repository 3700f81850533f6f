// ir.c: Plumb's own IR, of any stage. What parses must print as text that parses and prints the
// same again, and then goes through the passes.
// Seeds: ir tests/ir
// Brief: 2000
#define _GNU_SOURCE  // For memmem.

#include "compilation.h"
#include "ir/tensor/functions.h"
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

// The size becomes the symbol n, which a function that has no symbols is given first.
static void make_dynamic(mutation *m) {
  static const char none[] = "symbols []";
  const char *at = memmem(m->text.at, (size_t)(m->text.end - m->text.at), none, strlen(none));
  if (at) {
    plumb_print(&m->out, "symbols { n }\n");
    replace(m, (plumb_token){at, strlen(none)}, "symbols [n]");
  }
  change_size_to(m, "{n}");
}

static void make_polynomial(mutation *m) {
  static const char *const polynomials[] = {"n",
                                            "-n",
                                            "n - 1",
                                            "2*n",
                                            "n*n",
                                            "min(n, 2)",
                                            "max(n - 3, 0)",
                                            "floordiv(n, 2)",
                                            "floordiv(7, n)",
                                            "broadcast(n, 3)"};
  plumb_token old = any_token(m, m->text, NUMBER);
  replace(m, old, ONE_OF(m, polynomials));
}

// Empties a name or a message, or gives a map or a reduction another function.
static void change_string(mutation *m) {
  const char *function = plumb_fns[below(m, PLUMB_FN_COUNT)].name;
  plumb_token line = any_line(m, m->text);
  const char *open = memchr(line.start, '"', line.length), *end = line.start + line.length;
  const char *close = open ? memchr(open + 1, '"', (size_t)(end - open - 1)) : NULL;
  if (close)
    replace(m, (plumb_token){open + 1, (size_t)(close - open - 1)}, below(m, 3) ? function : "");
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
  static change *const changes[] = {change_size,   make_dynamic,    change_element, change_shape,
                                    change_number, make_polynomial, change_string,  change_list,
                                    drop_line,     borrow,          borrow};
  return mutate(changes, PLUMB_COUNT(changes), data, size, most, seed);
}
