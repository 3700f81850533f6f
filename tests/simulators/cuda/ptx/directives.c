// Reads the structure of a module: its header, variables, kernels, scopes and labels.
#include <stdio.h>

#include "parser.h"
#include "regions.h"

// The newest .version that driver 580 reads, and the most static shared memory that it allows.
enum { NEWEST_VERSION = 90, STATIC_SHARED_LIMIT = 48 << 10, SIZE_LIMIT = 1 << 30 };

static type take_type(parser *p) {
  token t = take(p);
  type found = *t.start == '.' ? type_named((token){t.start + 1, t.length - 1}) : NO_TYPE;
  if (!found) refuse(p, "'%.*s' is not a type", t.length, t.start);
  return found;
}

static uint32_t take_size(parser *p) {
  uint64_t size = take_number(p);
  if (size == 0 || size > SIZE_LIMIT) refuse(p, "a size is out of range");
  return size;
}

static void take_registers(parser *p) {
  value v = {.width = bits_of(take_type(p))};
  do {
    symbol s = {take(p), REGISTER, p->values.count};
    if (accept(p, "<")) {
      s.count = take_size(p);
      expect(p, ">");
    }
    for (uint32_t i = 0; i < MAX(s.count, 1); i++) add_value(p, v);
    APPEND(p->symbols, s);
  } while (accept(p, ","));
  expect(p, ";");
}

typedef struct {
  token name;
  uint64_t alignment, element, size;  // The size is 0 for `name[]`.
} variable;

static variable take_variable(parser *p) {
  variable v = {.alignment = accept(p, ".align") ? take_size(p) : 1};
  v.size = v.element = round_up(bits_of(take_type(p)), 8) / 8;
  v.alignment = MAX(v.alignment, v.element);
  if (accept(p, ".ptr")) {  // What follows describes the memory that it points to.
    (void)(accept(p, ".global") || accept(p, ".const"));
    if (accept(p, ".align")) take_size(p);
  }
  v.name = take(p);
  if (accept(p, "[")) {
    v.size *= is(p->token, "]") ? 0 : take_size(p);
    expect(p, "]");
  }
  if (v.size > SIZE_LIMIT) refuse(p, "a variable is too large");
  return v;
}

static parameter place_variable(parser *p, space s) {
  variable v = take_variable(p);
  uint32_t *used = &p->kernel->bytes[s], offset = round_up(*used, v.alignment);
  if (s == SHARED && !v.size) {
    APPEND(p->symbols, (symbol){v.name, DYNAMIC_SHARED, v.alignment});
    return (parameter){0};
  }
  if (s == SHARED && p->shared_is_closed) refuse(p, "a shared variable is declared too late");
  *used = offset + v.size;
  if (*used > (s == SHARED ? STATIC_SHARED_LIMIT : SIZE_LIMIT))
    refuse(p, "'%.*s' does not fit in its space", v.name.length, v.name.start);
  APPEND(p->symbols, (symbol){v.name, VARIABLE, offset + (s == SHARED ? SHARED_START : 0)});
  return (parameter){offset, v.size};
}

static void take_global(parser *p) {
  variable v = take_variable(p);
  region r = add_region(MODULE_MEMORY, v.size);
  if (!r.bytes) refuse(p, "there is no memory for a variable");
  APPEND(p->program->variables, r.address);
  APPEND(p->symbols, (symbol){v.name, VARIABLE, r.address});
  memset(r.bytes, 0, v.size);
  if (!accept(p, "=")) return;
  bool braced = accept(p, "{");
  uint64_t at = 0;
  do {
    uint64_t bits = take_number(p);
    if (at == v.size) refuse(p, "a variable has too many values");
    memcpy(r.bytes + at, &bits, v.element);
    at += v.element;
  } while (accept(p, ","));
  if (braced) expect(p, "}");
}

// Declarations that may stand both inside and outside a kernel.
static bool accept_declaration(parser *p) {
  if (accept(p, ".shared")) place_variable(p, SHARED);
  else if (accept(p, ".global") || accept(p, ".const")) take_global(p);
  else if (accept(p, ".local")) place_variable(p, LOCAL);
  else if (accept(p, ".pragma")) take(p);
  else return false;
  expect(p, ";");
  return true;
}

static void take_label(parser *p, token name) {
  kernel *k = p->kernel;
  if (!accept(p, ".branchtargets")) {
    APPEND(p->labels, (label){name, k->code.count});
    return;
  }
  uint32_t table = APPEND(k->jumps, 0);
  APPEND(p->labels, (label){name, table, .is_table = true});
  do {
    uint32_t entry = APPEND(k->jumps, 0);
    APPEND(p->label_uses, (label){take(p), entry, p->line, .is_table = true});
    k->jumps.items[table]++;
  } while (accept(p, ","));
  expect(p, ";");
}

static bool resolve(kernel *k, const label *use, const label *l) {
  bool wants_table = !use->is_table && k->code.items[use->index].flow == BRANCH_TABLE;
  if (!same(use->name, l->name) || l->is_table != wants_table) return false;
  *(use->is_table ? &k->jumps.items[use->index] : &k->code.items[use->index].target) = l->index;
  return true;
}

// Uses of labels that the scope does not define are left to the scope around it.
static void resolve_labels(parser *p, uint32_t first_label, uint32_t first_use) {
  uint32_t kept = first_use;
  for (uint32_t u = first_use; u < p->label_uses.count; u++) {
    label use = p->label_uses.items[u];
    uint32_t l = first_label;
    while (l < p->labels.count && !resolve(p->kernel, &use, &p->labels.items[l])) l++;
    if (l == p->labels.count) p->label_uses.items[kept++] = use;
  }
  p->label_uses.count = kept;
  p->labels.count = first_label;
}

static void take_statement(parser *p) {
  instruction in = {0};
  if (accept(p, "@")) {
    argument guard = take_argument(p);
    if (guard.kind != SINGLE || p->values.items[guard.values[0]].width != 1)
      refuse(p, "a guard is not a predicate");
    in = (instruction){.guard = guard.values[0], .guard_negated = guard.negated};
  }
  token word = take(p);
  if (!in.guard && accept(p, ":")) take_label(p, word);
  else take_instruction(p, word, in);
}

static void take_scope(parser *p) {
  uint32_t symbols = p->symbols.count, labels = p->labels.count, uses = p->label_uses.count;
  while (!accept(p, "}")) {
    if (accept(p, "{")) take_scope(p);
    else if (accept(p, ".reg")) take_registers(p);
    else if (!accept_declaration(p)) take_statement(p);
  }
  resolve_labels(p, labels, uses);
  p->symbols.count = symbols;
}

static void take_block_limit(parser *p, uint32_t extent[3]) {
  p->kernel->max_threads = 1;
  for (int axis = 0; axis < 3; axis++) {
    extent[axis] = axis == 0 || accept(p, ",") ? take_size(p) : 1;
    p->kernel->max_threads = MIN((uint64_t)p->kernel->max_threads * extent[axis], MAX_THREADS);
  }
}

static void take_signature(parser *p) {
  kernel *k = p->kernel;
  expect(p, "(");
  while (!accept(p, ")")) {
    if (k->parameters.count) expect(p, ",");
    expect(p, ".param");
    APPEND(k->parameters, place_variable(p, PARAM));
  }
  for (uint32_t unused[3];;) {
    if (accept(p, ".maxntid")) take_block_limit(p, unused);
    else if (accept(p, ".reqntid")) take_block_limit(p, k->required_block);
    else if (accept(p, ".minnctapersm") || accept(p, ".maxnreg")) take_size(p);
    else if (!accept_declaration(p)) return;
  }
}

static void start_kernel(parser *p, token name) {
  uint32_t index = APPEND(p->program->kernels, p->outside);
  p->kernel = &p->program->kernels.items[index];
  p->kernel->name = duplicate(name.start, name.length);
  p->shared_is_closed = false;
  p->values.count = p->constants.count = 0;
  while (p->values.count < FIRST_FREE_ROW) add_value(p, (value){.width = 32});
}

static void take_kernel(parser *p) {
  uint32_t symbols = p->symbols.count;
  start_kernel(p, take(p));
  take_signature(p);
  expect(p, "{");
  take_scope(p);
  EACH(use, p->label_uses) {
    p->last_line = use->line;
    refuse(p, "there is no label '%.*s'", use->name.length, use->name.start);
  }
  APPEND(p->kernel->code, (instruction){.flow = EXIT, .line = p->last_line});
  assign_rows(p);
  p->symbols.count = symbols;
  p->kernel = &p->outside;
  p->shared_is_closed = false;
}

static void take_header(parser *p, unsigned architecture) {
  expect(p, ".version");
  char *dot;
  unsigned long version = 10 * strtoul(take(p).start, &dot, 10);
  if (*dot != '.') refuse(p, "the version is not a number");
  if (version + strtoul(dot + 1, NULL, 10) > NEWEST_VERSION) {
    p->failure = ERROR_UNSUPPORTED_PTX_VERSION;
    refuse(p, "the .version is newer than %d.%d", NEWEST_VERSION / 10, NEWEST_VERSION % 10);
  }
  expect(p, ".target");
  token target = take(p);
  p->target = strncmp(target.start, "sm_", 3) ? 0 : strtoul(target.start + 3, NULL, 10);
  if (!p->target || p->target > architecture)
    refuse(p, "code for %.*s does not run on sm_%u", target.length, target.start, architecture);
  expect(p, ".address_size");
  expect(p, "64");
}

static void take_module(parser *p, unsigned architecture) {
  if (setjmp(p->escape)) return;
  take(p);
  take_header(p, architecture);
  while (p->token.length) {
    if (accept(p, ".visible") || accept(p, ".extern") || accept(p, ".weak")) continue;
    if (accept(p, ".entry")) take_kernel(p);
    else if (!accept_declaration(p)) {
      token t = take(p);
      refuse(p, "'%.*s' is not a directive that the simulator knows", t.length, t.start);
    }
  }
}

result parse_program(const char *text, unsigned architecture, program *out) {
  *out = (program){0};
  parser p = {text, .line = 1, .program = out,
              .outside = {.shared_granule = 16, .max_threads = MAX_THREADS}};
  p.kernel = &p.outside;
  take_module(&p, architecture);
  free(p.symbols.items);
  free(p.values.items);
  free(p.constants.items);
  free(p.labels.items);
  free(p.label_uses.items);
  return p.failure;
}

void free_program(program *p) {
  EACH(k, p->kernels) {
    free(k->name);
    free(k->code.items);
    free(k->jumps.items);
    free(k->constants.items);
    free(k->parameters.items);
  }
  EACH(address, p->variables) remove_region(*address);
  free(p->kernels.items);
  free(p->variables.items);
}
