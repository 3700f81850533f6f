#include "quantize/layers.h"

#include <string.h>

#include "ir/shape/versions.h"
#include "support/printable.h"

typedef struct finder {
  plumb_layers layers;
  plumb_table positions;  // In `layers`, from 1, by name.
  plumb_table counts;     // Of the layers of the current version, by their nodes' names.
  const char *function, *prefix;
} finder;

// A line of a plan ends with the name, so it cannot begin or end with a space.
static const char *plain_name(plumb_builder *b, const finder *f, MlirOperation op) {
  size_t count;
  const char *const *nodes = plumb_nodes_in(b, mlirOperationGetLocation(op), &count);
  const char *node = count && *nodes[0] ? nodes[0] : "layer";
  char *name = plumb_format(b->arena, "%s%s", f->prefix, node);
  plumb_make_printable(name);
  if (*name == ' ') *name = '_';
  if (name[strlen(name) - 1] == ' ') name[strlen(name) - 1] = '_';
  return name;
}

static void find(plumb_builder *b, MlirOperation op, void *user) {
  finder *f = user;
  plumb_op_kind kind = plumb_kind_of(b, op);
  if (kind != PLUMB_OP_CONTRACT && kind != PLUMB_OP_CONV) return;
  plumb_type type = plumb_type_of(b, plumb_result(op));
  if (!plumb_is_float(type) || type == PLUMB_F64) return;
  const char *name = plain_name(b, f, op);
  size_t *earlier = plumb_table_record(&f->counts, name, strlen(name), sizeof *earlier);
  if ((*earlier)++) name = plumb_format(b->arena, "%s (%zu)", name, *earlier);
  size_t *position = plumb_table_record(&f->positions, name, strlen(name), sizeof *position);
  if (!*position) {
    PLUMB_PUSH(b->arena, f->layers, (plumb_layer){.name = name, .function = f->function});
    *position = f->layers.count;
  }
  PLUMB_PUSH(b->arena, f->layers.items[*position - 1].ops, op);
}

static void find_in(plumb_builder *b, finder *f, MlirOperation version, const char *prefix) {
  f->function = plumb_get_label(version);
  f->prefix = prefix;
  f->counts = (plumb_table){.arena = b->arena};
  plumb_walk(b, version, find, f);
}

plumb_layers plumb_find_layers(plumb_builder *b, MlirModule module) {
  size_t functions = 0;
  PLUMB_EACH_OP(function, mlirModuleGetBody(module)) {
    functions += plumb_is_first_version(function);
  }
  finder f = {.positions.arena = b->arena};
  PLUMB_EACH_OP(function, mlirModuleGetBody(module)) {
    find_in(b, &f, function,
            functions > 1 ? plumb_format(b->arena, "%s:", plumb_get_label(function)) : "");
  }
  return f.layers;
}

plumb_layers plumb_find_layers_of(plumb_builder *b, MlirOperation version, const char *prefix) {
  finder f = {.positions.arena = b->arena};
  find_in(b, &f, version, prefix);
  return f.layers;
}

void plumb_mark_layer(const plumb_layer *layer, plumb_layer_precision precision) {
  for (size_t i = 0; i < layer->ops.count; i++)
    plumb_set_layer_precision(layer->ops.items[i], precision);
}
