#include "ir/builder.h"

#include <mlir-c/BuiltinAttributes.h>
#include <string.h>

#include "bridge/dialects.h"
#include "ir/shape/guards.h"
#include "ir/shape/inputs.h"
#include "ir/shape/namesakes.h"

static void destroy_context(void *builder) {
  mlirContextDestroy(((plumb_builder *)builder)->context);
}

static void refuse_complex_size(void *builder) {
  plumb_unsupported(builder,
                    "a size is too complex an expression of the dynamic dimensions: the limits are "
                    "%d terms, %d factors and %d levels",
                    PLUMB_MAX_TERMS, PLUMB_MAX_FACTORS, PLUMB_MAX_ATOM_DEPTH);
}

void plumb_init_symbols(plumb_builder *b, plumb_symbols *symbols) {
  plumb_symbols_init(symbols, b->arena);
  symbols->too_complex = refuse_complex_size;
  symbols->user = b;
}

plumb_builder *plumb_builder_create(plumb_arena *arena) {
  plumb_builder *b = PLUMB_NEW(arena, plumb_builder, 1);
  plumb_table empty = {.arena = arena};
  b->arena = arena;
  b->inference.region_facts = empty;
  b->cache = (plumb_builder_cache){empty, empty, empty, empty, empty, empty, empty, empty};
  plumb_init_symbols(b, &b->symbols);
  b->inference.inputs = PLUMB_NEW(arena, plumb_inputs, 1);
  b->inference.namesakes = PLUMB_NEW(arena, plumb_namesakes, 1);
  b->inference.guards = PLUMB_NEW(arena, plumb_guards, 1);
  b->context = mlirContextCreateWithThreading(true);
  plumb_arena_defer(arena, destroy_context, b);
  plumb_load_dialects(b->context, b);
  b->loc = mlirLocationUnknownGet(b->context);
  return b;
}

static void note_refusal(plumb_builder *b, plumb_status status, const char *message) {
  const char *node = plumb_describe_location(b, b->loc);
  b->refusal.message = *node ? plumb_format(b->arena, "%s: %s", node, message) : message;
  b->refusal.status = status;
}

#define STOP(status)                                                   \
  va_list arguments;                                                   \
  va_start(arguments, format);                                         \
  note_refusal(b, status, plumb_vformat(b->arena, format, arguments)); \
  va_end(arguments);                                                   \
  longjmp(*b->refusal.escape, 1)

void plumb_refuse(plumb_builder *b, const char *format, ...) { STOP(PLUMB_INVALID_MODEL); }
void plumb_unsupported(plumb_builder *b, const char *format, ...) { STOP(PLUMB_UNSUPPORTED); }
void plumb_stop(plumb_builder *b, plumb_status status, const char *format, ...) { STOP(status); }

MlirLocation plumb_line_location(plumb_builder *b, unsigned line, unsigned column) {
  return line ? mlirLocationFileLineColGet(b->context, plumb_ref(""), line, column)
              : mlirLocationUnknownGet(b->context);
}

// A node's location nests three: the node's name, the operator's name, and the position in the
// text.
MlirLocation plumb_node_location(plumb_builder *b, const char *name, const char *op,
                                 MlirLocation position) {
  MlirLocation inner = mlirLocationNameGet(b->context, plumb_ref(op), position);
  return mlirLocationNameGet(b->context, plumb_ref(name), inner);
}

static const char *name_in(MlirLocation loc) {
  MlirStringRef name = mlirIdentifierStr(mlirLocationNameGetName(loc));
  return name.length ? name.data : "";  // MLIR keeps no characters for an empty string.
}

// Joins two locations as a call site, which is a pair. MLIR's fused locations are flat lists, so
// joining one to each of many others would take quadratic time.
MlirLocation plumb_join_locations(MlirLocation first, MlirLocation second) {
  if (mlirLocationEqual(first, mlirLocationUnknownGet(mlirLocationGetContext(first))))
    return second;
  return first.ptr == second.ptr ? first : mlirLocationCallSiteGet(first, second);
}

static plumb_node node_in(MlirLocation loc) {
  MlirLocation op = mlirLocationNameGetChildLoc(loc);
  return (plumb_node){name_in(loc), mlirLocationIsAName(op) ? name_in(op) : ""};
}

const plumb_node *plumb_nodes_at(plumb_builder *b, MlirLocation loc, size_t *count) {
  PLUMB_LIST(plumb_node) nodes = {0};
  PLUMB_LIST(MlirLocation) waiting = {0};
  plumb_table seen = {.arena = b->arena};
  PLUMB_PUSH(b->arena, waiting, loc);
  while (waiting.count) {
    loc = waiting.items[--waiting.count];
    void **was_seen = plumb_table_at_pointer(&seen, loc.ptr);
    if (*was_seen) continue;
    *was_seen = b;
    if (mlirLocationIsAName(loc)) PLUMB_PUSH(b->arena, nodes, node_in(loc));
    if (!mlirLocationIsACallSite(loc)) continue;
    PLUMB_PUSH(b->arena, waiting, mlirLocationCallSiteGetCaller(loc));
    PLUMB_PUSH(b->arena, waiting, mlirLocationCallSiteGetCallee(loc));
  }
  *count = nodes.count;
  return nodes.items;
}

const char *const *plumb_nodes_in(plumb_builder *b, MlirLocation loc, size_t *count) {
  const plumb_node *nodes = plumb_nodes_at(b, loc, count);
  const char **names = PLUMB_NEW(b->arena, const char *, *count);
  for (size_t i = 0; i < *count; i++) names[i] = nodes[i].name;
  return names;
}

const char *plumb_describe_location(plumb_builder *b, MlirLocation loc) {
  while (mlirLocationIsACallSite(loc)) loc = mlirLocationCallSiteGetCallee(loc);
  if (mlirLocationIsAFileLineColRange(loc))
    return plumb_format(b->arena, "line %d:%d", mlirLocationFileLineColRangeGetStartLine(loc),
                        mlirLocationFileLineColRangeGetStartColumn(loc));
  if (!mlirLocationIsAName(loc)) return "";
  MlirLocation op = mlirLocationNameGetChildLoc(loc);
  if (!mlirLocationIsAName(op)) return plumb_format(b->arena, "node '%s'", name_in(loc));
  const char *position = plumb_describe_location(b, mlirLocationNameGetChildLoc(op));
  return plumb_format(b->arena, "%s%snode '%s' (%s)", position, *position ? ": " : "", name_in(loc),
                      name_in(op));
}

plumb_dim plumb_dim_of(plumb_builder *b, int64_t value) {
  return plumb_dim_constant(&b->symbols, value);
}

MlirStringRef plumb_ref(const char *string) { return mlirStringRefCreate(string, strlen(string)); }

const char *plumb_copy_ref(plumb_builder *b, MlirStringRef ref) {
  return plumb_arena_copy(b->arena, ref.data, ref.length);
}

void plumb_append_ref(MlirStringRef piece, void *text) {
  plumb_append(text, piece.data, piece.length);
}
