#include "import/named_weights.h"

#include <string.h>

#include "ir/ops.h"
#include "ir/tensor/weights.h"
#include "parameters/files.h"
#include "support/checksum.h"
#include "support/file.h"

typedef struct weight {
  plumb_literal given, resolved;
} weight;

typedef struct plumb_named_weights {
  plumb_heap_arena index;  // Of the files.
  plumb_parameter_files files;
  bool is_external, takes_from_files;
  plumb_table by_name;  // Of `weight`.
  PLUMB_LIST(plumb_module_parameter) parameters;
  PLUMB_LIST(plumb_bytes) values;
} named_weights;

static void require_ok(plumb_builder *b, plumb_status status, const plumb_error *error) {
  if (status != PLUMB_OK) plumb_stop(b, status, "%s", error->message);
}

static void release_index(void *index) { plumb_heap_arena_release(index); }

void plumb_begin_named_weights(plumb_builder *b, const plumb_compile_options *options) {
  if (b->named_weights || (!options->parameter_count && !options->external_weights.write)) return;
  named_weights *w = b->named_weights = PLUMB_NEW(b->arena, named_weights, 1);
  plumb_arena_defer(b->arena, release_index, &w->index);
  w->is_external = options->external_weights.write;
  w->by_name.arena = b->arena;
  w->files.items = PLUMB_NEW(b->arena, plumb_parameter_file, options->parameter_count);
  while (w->files.count < options->parameter_count) {
    const char *text = options->parameters[w->files.count];
    plumb_parameter_file *file = &w->files.items[w->files.count++];
    plumb_error error;
    require_ok(b, plumb_name_parameter_file(file, text, &w->index, &error), &error);
    plumb_bytes bytes;
    int failure = plumb_read_file(b->arena, file->path, &bytes.data, &bytes.size);
    if (failure)
      plumb_stop(b, PLUMB_IO_ERROR, "%s cannot be read: %s", file->path, strerror(failure));
    file->source = (plumb_module_reader){.memory = bytes.data, .size = bytes.size};
    require_ok(b, plumb_index_parameter_file(file, &w->index, &error), &error);
  }
}

static size_t stored_bytes(plumb_builder *b, const plumb_literal *literal) {
  return plumb_type_size(literal->type) * (literal->splat ? 1 : plumb_literal_count(b, literal));
}

static bool are_same(plumb_builder *b, const plumb_literal *x, const plumb_literal *y) {
  if (x->type != y->type || x->rank != y->rank || x->splat != y->splat) return false;
  for (int i = 0; i < x->rank; i++)
    if (x->sizes[i] != y->sizes[i]) return false;
  return x->data == y->data ||
         (x->data && y->data && !memcmp(x->data, y->data, stored_bytes(b, x)));
}

static plumb_module_parameter describe(plumb_builder *b, const plumb_literal *literal) {
  plumb_module_dimension *dimensions =
      PLUMB_NEW(b->arena, plumb_module_dimension, (size_t)literal->rank);
  for (int i = 0; i < literal->rank; i++)
    dimensions[i] = (plumb_module_dimension){.value = literal->sizes[i], .symbol = -1};
  return (plumb_module_parameter){.scope = literal->scope ? literal->scope : "",
                                  .name = literal->name,
                                  .type = literal->type,
                                  .dimensions = dimensions,
                                  .rank = (size_t)literal->rank};
}

static const void *repeated(plumb_builder *b, const void *pattern, size_t length, size_t size) {
  plumb_require_memory(b, size, 1);
  char *data = plumb_arena_array(b->arena, size, 1);
  for (size_t at = 0; at < size; at += length) memcpy(data + at, pattern, length);
  return data;
}

// All its elements: a file's if one has them, or else the model's. NULL if there are none.
static const void *value_of(plumb_builder *b, const plumb_literal *literal,
                            const plumb_module_parameter *parameter, size_t size) {
  named_weights *w = b->named_weights;
  plumb_found_parameter found;
  plumb_error error;
  bool is_required = literal->scope && w->files.count;
  require_ok(b, plumb_find_parameter(w->files, parameter, is_required, &found, &error), &error);
  const plumb_stored_tensor *stored = found.tensor;
  w->takes_from_files |= stored != NULL;
  if (stored && stored->pattern_length)
    return repeated(b, stored->pattern, stored->pattern_length, size);
  if (stored) return found.file->source.memory + stored->offset;
  return literal->splat ? repeated(b, literal->data, stored_bytes(b, literal), size)
                        : literal->data;
}

const void *plumb_weight_from_files(plumb_builder *b, const plumb_literal *literal) {
  if (!b->named_weights || literal->rank > PLUMB_MAX_RANK) return NULL;
  plumb_module_parameter parameter = describe(b, literal);
  return value_of(b, literal, &parameter, stored_bytes(b, literal));
}

static void resolve(plumb_builder *b, plumb_literal *literal) {
  named_weights *w = b->named_weights;
  plumb_module_parameter parameter = describe(b, literal);
  plumb_bytes value = {.size = plumb_literal_count(b, literal) * plumb_type_size(literal->type)};
  value.data = value_of(b, literal, &parameter, value.size);
  if (!value.data) return;
  parameter.is_embedded = !w->is_external || literal->stays_embedded;
  if (parameter.is_embedded) parameter.checksum = plumb_checksum_of(value.data, value.size);
  if (literal->scope) b->budget.source_bytes += value.size;  // It counts as a part of the model.
  literal->splat = false;
  literal->data = parameter.is_embedded ? value.data : NULL;
  literal->scope = parameter.is_embedded ? NULL : parameter.scope;
  PLUMB_PUSH(b->arena, w->parameters, parameter);
  PLUMB_PUSH(b->arena, w->values, value);
}

// A weight is met again when an import restarts, or when a function is called twice. Subgraphs and
// further models may also give its name to another weight, which then becomes NAME.1 and so on.
const plumb_literal *plumb_resolve_weight(plumb_builder *b, const plumb_literal *literal) {
  if (literal->rank > PLUMB_MAX_RANK && !literal->scope) return literal;
  const char *scope = literal->scope ? literal->scope : "";
  for (size_t suffix = 0;; suffix++) {
    plumb_count_operation(b);
    const char *name =
        suffix ? plumb_format(b->arena, "%s.%zu", literal->name, suffix) : literal->name;
    const char *key = plumb_format(b->arena, "%zu %s%s", strlen(scope), scope, name);
    weight **known = (weight **)plumb_table_at_string(&b->named_weights->by_name, key);
    if (*known && are_same(b, &(*known)->given, literal)) return &(*known)->resolved;
    if (*known && literal->scope)
      plumb_refuse(b, "parameter '%s' is declared twice, with different types", name);
    if (*known) continue;
    weight *fresh = *known = PLUMB_NEW(b->arena, weight, 1);
    fresh->given = fresh->resolved = *literal;
    fresh->resolved.name = name;
    resolve(b, &fresh->resolved);
    return &fresh->resolved;
  }
}

static void resolve_operation(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  if (plumb_kind_of(b, op) != PLUMB_OP_PARAMETER) return;
  const plumb_shape *shape = plumb_shape_of(b, plumb_result(op));
  int64_t *sizes = PLUMB_NEW(b->arena, int64_t, (size_t)shape->rank);
  for (int i = 0; i < shape->rank; i++) sizes[i] = plumb_dim_value(shape->dims[i]);
  plumb_literal literal = {.type = plumb_type_of(b, plumb_result(op)),
                           .rank = shape->rank,
                           .sizes = sizes,
                           .name = plumb_get_label(op),
                           .scope = plumb_scope_of(op)};
  plumb_replace(b, op, plumb_literal_value(b, &literal));
}

void plumb_resolve_parameters(plumb_builder *b, MlirModule module) {
  if (b->named_weights) plumb_walk(b, mlirModuleGetOperation(module), resolve_operation, NULL);
}

plumb_weight_values plumb_end_named_weights(plumb_builder *b) {
  const named_weights *w = b->named_weights;
  if (!w) return (plumb_weight_values){0};
  b->loc = mlirLocationUnknownGet(b->context);
  if (w->files.count && !w->takes_from_files)
    plumb_stop(b, PLUMB_NOT_FOUND, "none of its weights has its name in %s%s%s%s",
               w->files.items->path, w->values.count ? "; the first is '" : "",
               w->values.count ? w->parameters.items->name : "", w->values.count ? "'" : "");
  if (w->is_external && !w->values.count)
    plumb_stop(b, PLUMB_INVALID_ARGUMENT,
               "it holds no weights for --external-weights to write; leave the flag out");
  return (plumb_weight_values){
      .parameters = w->parameters.items, .values = w->values.items, .count = w->values.count};
}
