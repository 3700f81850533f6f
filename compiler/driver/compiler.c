// compiler.c: the public interface. One arena holds a compilation, and a refusal unwinds to here.
#include <plumb/compiler.h>
#include <stdio.h>
#include <string.h>

#include "driver/entry.h"
#include "driver/pipeline.h"
#include "driver/visit.h"
#include "import/named_weights.h"
#include "module/safetensors.h"
#include "module/writer.h"
#include "support/fatal.h"
#include "support/file.h"
#include "support/printable.h"

typedef struct compilation {
  const plumb_source *source;
  const plumb_compile_options *options;
  plumb_sink sink;
  const char *path;  // Of the output, if it is a file.
} compilation;

plumb_import_request plumb_open_source(plumb_builder *b, const plumb_source *source) {
  plumb_import_request request = {{source->data, source->length}, source->base_folder};
  if (source->data) return request;
  if (!source->path) plumb_stop(b, PLUMB_INVALID_ARGUMENT, "the source has no path and no data");
  int error = plumb_read_file(b->arena, source->path, &request.model.data, &request.model.size);
  if (error) plumb_stop(b, PLUMB_IO_ERROR, "cannot be read: %s", strerror(error));
  if (request.base_folder) return request;
  const char *slash = strrchr(source->path, '/');
  request.model_path = source->path;
  request.base_folder =
      slash ? plumb_arena_copy(b->arena, source->path, (size_t)(slash - source->path) + 1) : ".";
  return request;
}

static bool write_text_or_module(const plumb_artifact *artifact, plumb_sink sink) {
  return artifact->text ? sink.write(sink.user, artifact->text, strlen(artifact->text))
                        : plumb_write_module(&artifact->module, sink);
}

typedef struct counting_sink {
  plumb_sink sink;
  size_t *bytes;
} counting_sink;

static bool write_and_count(void *user, const void *data, size_t length) {
  const counting_sink *to = user;
  *to->bytes += length;
  return to->sink.write(to->sink.user, data, length);
}

static bool write_artifact(const plumb_artifact *artifact, counting_sink to) {
  plumb_sink sink = {write_and_count, &to};
  return artifact->object.data ? sink.write(sink.user, artifact->object.data, artifact->object.size)
                               : write_text_or_module(artifact, sink);
}

// Returns the bytes that it has written.
static size_t deliver(plumb_builder *b, const compilation *c, const plumb_artifact *artifact,
                      plumb_sink companion, const char **subject) {
  b->loc = mlirLocationUnknownGet(b->context);
  if (artifact->object.data && !write_text_or_module(artifact, companion))
    plumb_stop(b, PLUMB_IO_ERROR, "the object's companion could not be written");
  *subject = c->path;
  size_t bytes = 0;
  if (!c->path) {
    if (!write_artifact(artifact, (counting_sink){c->sink, &bytes}))
      plumb_stop(b, PLUMB_IO_ERROR, "the output could not be written");
    return bytes;
  }
  plumb_output_file file = plumb_output_open(b->arena, c->path);
  bool written = write_artifact(artifact, (counting_sink){{plumb_output_write, &file}, &bytes});
  int error = plumb_output_close(&file, written);
  if (error) plumb_stop(b, PLUMB_IO_ERROR, "cannot be written: %s", strerror(error));
  if (!written) plumb_out_of_memory();
  return bytes;
}

static void deliver_text(plumb_builder *b, plumb_sink sink, const char *text, const char *noun) {
  if (sink.write && text && !sink.write(sink.user, text, strlen(text)))
    plumb_stop(b, PLUMB_IO_ERROR, "%s could not be written", noun);
}

static void deliver_weights(plumb_builder *b, plumb_sink sink) {
  plumb_weight_values weights = plumb_end_named_weights(b);
  if (sink.write &&
      !plumb_write_safetensors(b, weights.count, weights.parameters, weights.values, sink))
    plumb_stop(b, PLUMB_IO_ERROR, "the external weights could not be written");
}

static void compile(plumb_builder *b, void *user, const char **subject) {
  const compilation *c = user;
  if (!c->source || (!c->path && !c->sink.write))
    plumb_stop(b, PLUMB_INVALID_ARGUMENT, "a compilation needs a source and an output");
  plumb_settings settings = plumb_read_options(b, c->options);
  plumb_artifact artifact = plumb_run_pipeline(b, &settings, c->source, subject);
  deliver_weights(b, settings.options.external_weights);
  deliver_text(b, settings.options.saved_precision_plan, artifact.precisions.plan,
               "the precision plan");
  size_t bytes = deliver(b, c, &artifact, settings.options.companion, subject);
  const char *summary = artifact.precisions.summary;
  if (summary && settings.emit == PLUMB_EMIT_MODULE)
    summary =
        plumb_format(b->arena, "%sThe module's size is %.2f MB.\n", summary, (double)bytes / 1e6);
  deliver_text(b, settings.options.summary, summary, "the summary");
}

// Names from a model may hold anything, and a sentence stays on one line. One that is too long
// loses its middle, since the cause comes last.
void plumb_explain_refusal(plumb_error *error, const char *subject, const char *refusal) {
  size_t size = sizeof error->message, length = strlen(refusal);
  size_t kept = length < size / 2 ? length : size / 2;
  if ((size_t)snprintf(error->message, size, "%s%s%s", subject ? subject : "", subject ? ": " : "",
                       refusal) >= size)
    (void)sprintf(error->message + size - kept - sizeof "...", "...%s", refusal + length - kept);
  plumb_make_printable(error->message);
}

static plumb_status work_or_refuse(plumb_builder *b,
                                   void (*work)(plumb_builder *, void *, const char **), void *user,
                                   const char **subject) {
  jmp_buf escape;
  b->refusal.escape = &escape;
  if (setjmp(escape)) return b->refusal.status;
  work(b, user, subject);
  return PLUMB_OK;
}

plumb_status plumb_with_builder(void (*work)(plumb_builder *b, void *user, const char **subject),
                                void *user, plumb_error *error) {
  plumb_visit visit = plumb_begin_visit();
  plumb_arena arena = {0};
  plumb_builder *b = plumb_builder_create(&arena);
  const char *subject = NULL;
  plumb_status status = work_or_refuse(b, work, user, &subject);
  if (status != PLUMB_OK && error) plumb_explain_refusal(error, subject, b->refusal.message);
  plumb_arena_free(&arena);
  plumb_end_visit(visit);
  return status;
}

plumb_status plumb_compile(const plumb_source *source, const plumb_compile_options *options,
                           plumb_sink output, plumb_error *error) {
  return plumb_with_builder(compile, &(compilation){source, options, output}, error);
}

plumb_status plumb_compile_to_file(const plumb_source *source, const plumb_compile_options *options,
                                   const char *path, plumb_error *error) {
  return plumb_with_builder(compile, &(compilation){source, options, .path = path}, error);
}

void plumb_compile_abandon(void) { plumb_remove_temporaries(); }
