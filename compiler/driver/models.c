// models.c: each model is imported alone, and its functions are then moved into one module. Nothing
// here compares weights: equal ones are packed to equal bytes, which a module stores once.
#include "driver/models.h"

#include <string.h>

#include "driver/entry.h"
#include "driver/hashes.h"
#include "driver/options.h"
#include "import/signature.h"
#include "import/typical_dims.h"
#include "ir/module.h"
#include "ir/shape/versions.h"
#include "support/file.h"

typedef PLUMB_LIST(plumb_source) source_list;

// The names must differ, which also ends a list that leads back into itself.
static source_list read_sources(plumb_builder *b, const plumb_source *first) {
  source_list sources = {0};
  plumb_table names = {.arena = b->arena};
  for (const plumb_source *given = first; given;) {
    plumb_source source = {0};
    plumb_read_sized(b, "plumb_source", given, &source, sizeof source);
    if (source.function && !*source.function) source.function = NULL;
    if (!source.function && (source.next || sources.count))
      plumb_stop(b, PLUMB_INVALID_ARGUMENT,
                 "model %zu has no function name, which each of several models needs",
                 sources.count + 1);
    void **taken = plumb_table_at_string(&names, source.function ? source.function : "");
    if (*taken)
      plumb_stop(b, PLUMB_INVALID_ARGUMENT, "two models are called '%s'", source.function);
    *taken = b;
    PLUMB_PUSH(b->arena, sources, source);
    given = source.next;
  }
  return sources;
}

static void add_to_list(plumb_text *list, const char *entry) {
  plumb_print(list, "%s%s", list->length ? ", " : "", entry);
}

static const char *file_name_of(const plumb_source *source) {
  const char *path = source->path ? source->path : "", *slash = strrchr(path, '/');
  return slash ? slash + 1 : path;
}

static const char *subject_for(plumb_builder *b, const plumb_source *source) {
  if (!source->function || !source->path) return source->path ? source->path : source->function;
  return plumb_format(b->arena, "%s=%s", source->function, source->path);
}

// A model's only function takes its name. Each of several is called NAME.FUNCTION.
static void name_functions(plumb_builder *b, MlirModule model, const char *name) {
  size_t count = 0;
  PLUMB_EACH_OP(function, mlirModuleGetBody(model)) { count += plumb_is_first_version(function); }
  PLUMB_EACH_OP(function, mlirModuleGetBody(model)) {
    const char *own = plumb_get_label(function);
    plumb_set_label(function, count > 1 ? plumb_format(b->arena, "%s.%s", name, own) : name);
  }
}

static void move_functions(plumb_builder *b, MlirModule from, MlirModule to, plumb_table *labels) {
  PLUMB_EACH_OP(function, mlirModuleGetBody(from)) {
    void **taken = plumb_table_at_string(labels, plumb_get_label(function));
    if (*taken && plumb_is_first_version(function))
      plumb_stop(b, PLUMB_INVALID_ARGUMENT, "two functions would be called '%s'; rename a model",
                 plumb_get_label(function));
    *taken = b;
    mlirOperationRemoveFromParent(function);
    mlirBlockAppendOwnedOperation(mlirModuleGetBody(to), function);
  }
}

// Exporters give every model the same keys, so among several models each is called NAME.KEY.
static void add_metadata(plumb_builder *b, plumb_metadata *all, plumb_metadata own,
                         const char *name) {
  for (size_t i = 0; i < own.count; i++) {
    plumb_module_property property = own.items[i];
    if (name) property.key = plumb_format(b->arena, "%s.%s", name, property.key);
    PLUMB_PUSH(b->arena, *all, property);
  }
}

static void list_weight_files(plumb_builder *b, plumb_sink sink, plumb_files files) {
  for (size_t i = 0; sink.write && i < files.count; i++)
    if (!sink.write(sink.user, files.items[i].location, strlen(files.items[i].location) + 1))
      plumb_stop(b, PLUMB_IO_ERROR, "the list of weight files could not be written");
}

plumb_models plumb_import_models(plumb_builder *b, const plumb_source *first,
                                 const plumb_compile_options *options, bool with_hashes,
                                 const char **subject) {
  source_list sources = read_sources(b, first);
  plumb_models models = {plumb_create_module(b)};
  plumb_table labels = {.arena = b->arena};
  plumb_model_set set = {.matched.arena = b->arena};
  plumb_text empty = {.arena = b->arena};
  plumb_text subjects = empty, file_names = empty, source_hashes = empty, graph_hashes = empty;
  for (const plumb_source *source = sources.items; source < sources.items + sources.count;
       source++) {
    *subject = subject_for(b, source);
    plumb_import_request request = plumb_open_source(b, source);
    request.options = options;
    request.set = source->function ? &set : NULL;
    set.name = source->function;
    plumb_imported imported = plumb_import(b, &request);
    plumb_verify_module(b, imported.module);
    list_weight_files(b, options->weight_files, imported.weight_files);
    // The hashes are those of the model alone, which plumb-diagnose is given.
    if (with_hashes) {
      add_to_list(&source_hashes, plumb_hash_source(b, request.model, imported.weight_files));
      add_to_list(&graph_hashes, plumb_hash_graph(b, imported.module));
    }
    plumb_release_mapped_pages();
    if (source->function) name_functions(b, imported.module, source->function);
    move_functions(b, imported.module, models.module, &labels);
    add_metadata(b, &models.metadata, imported.metadata, sources.count > 1 ? set.name : NULL);
    add_to_list(&file_names, file_name_of(source));
    if (*subject) add_to_list(&subjects, *subject);
  }
  *subject = subjects.length ? plumb_string(&subjects) : NULL;
  if (set.name) {
    plumb_refuse_unmatched_sizes(b, options, &set);
    plumb_apply_typical_dims(b, options, models.module);
  }
  models.file_names = plumb_string(&file_names);
  models.source_hashes = plumb_string(&source_hashes);
  models.graph_hashes = plumb_string(&graph_hashes);
  return models;
}
