// staleness.c: whether the module was compiled from another model, which is no fault of Plumb's.
#include <string.h>

#include "diagnose/session.h"
#include "driver/hashes.h"
#include "module/describe.h"

// Both hashes must differ. The source's hash also changes when the same model is saved again, and
// the graph's with Plumb's version or with a compile flag that was not given again.
bool plumb_is_stale(plumb_session *session) {
  const plumb_model_info *info = plumb_model_describe(session->request.model);
  if (!*info->source_hash) return false;
  // A module with no hash of its graph has none of its external weights either.
  plumb_files weight_files = *info->graph_hash ? session->imported.weight_files : (plumb_files){0};
  // A module of several models lists the hashes of each.
  return !strstr(info->source_hash,
                 plumb_hash_source(session->b, session->source.model, weight_files)) &&
         !strstr(info->graph_hash, plumb_hash_graph(session->b, session->imported.module));
}

bool plumb_conclude_stale_module(plumb_session *session) {
  const char *name = plumb_model_describe(session->request.model)->source_name;
  plumb_explain(
      session,
      "The module was compiled from another model, or from another version of this one or of "
      "its weights%s. Compile it again.",
      *name ? plumb_format(session->arena, " (its file was '%s')", name) : "");
  return plumb_conclude(session, PLUMB_VERDICT_STALE_MODULE);
}

// A dimension may be static on only one side, as it is if the module's --dim was not given again.
static bool is_same_tensor(const plumb_module_tensor *source, const plumb_tensor_info *compiled) {
  if (source->type != compiled->type || source->rank != compiled->rank) return false;
  for (size_t i = 0; i < source->rank; i++) {
    int64_t size = source->dimensions[i].value;
    if (size >= 0 && compiled->shape[i] >= 0 && size != compiled->shape[i]) return false;
  }
  return true;
}

// Returns a clause that says how the two differ, or NULL if they do not.
static const char *difference_in(plumb_session *session, const char *noun,
                                 const plumb_module_tensor *source, size_t source_count,
                                 const plumb_tensor_info *const *compiled, size_t compiled_count) {
  if (source_count != compiled_count)
    return plumb_format(session->arena,
                        "the number of %ss is %zu in the model and %zu in the module", noun,
                        source_count, compiled_count);
  for (size_t i = 0; i < source_count; i++)
    if (!is_same_tensor(&source[i], compiled[i]))
      return plumb_format(session->arena, "%s '%s' has another type or shape", noun,
                          source[i].name);
  return NULL;
}

// A clause about the first tensor whose name differs, or NULL. A renamed tensor cannot be bound by
// name.
static const char *renamed_in(plumb_session *session, const char *noun,
                              const plumb_module_tensor *source,
                              const plumb_tensor_info *const *compiled, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (strcmp(source[i].name, compiled[i]->name) != 0)
      return plumb_format(session->arena, "%s '%s' is '%s' in the module", noun, source[i].name,
                          compiled[i]->name);
  return NULL;
}

bool plumb_try_changed_signature(plumb_session *session, const plumb_function_info *compiled) {
  plumb_module_function source = plumb_describe_function(session->b, session->function);
  const char *difference = difference_in(session, "input", source.inputs, source.input_count,
                                         compiled->inputs, compiled->input_count);
  if (!difference)
    difference = difference_in(session, "result", source.results, source.result_count,
                               compiled->results, compiled->result_count);
  if (difference && !plumb_is_stale(session))
    plumb_stop(session->b, PLUMB_INVALID_ARGUMENT,
               "its inputs and results are not the module's (%s); give the flags that the module "
               "was compiled with: %s",
               difference, plumb_model_describe(session->request.model)->compiler_flags);
  if (!difference)
    difference = renamed_in(session, "input", source.inputs, compiled->inputs, source.input_count);
  if (!difference)
    difference =
        renamed_in(session, "result", source.results, compiled->results, source.result_count);
  if (!difference || !plumb_is_stale(session)) return false;
  (void)plumb_conclude_stale_module(session);
  plumb_explain(session, "The model's inputs and results are not the module's: %s.", difference);
  return true;
}
