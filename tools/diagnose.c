// plumb-diagnose: says why a model's results differ from those expected.
#include "diagnose.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/output.h"
#include "cli/progress.h"
#include "compilation/compilation.h"
#include "run/bind.h"
#include "run/session.h"
#include "run/trace.h"
#include "tensor/compare.h"
#include "tensor/formats.h"

typedef struct diagnose_flags {
  tool_list expected;
  const char *golden_folder, *report, *reproducer;
  bool json;
  tool_tolerance tolerance;
  tool_list golden_paths, golden_names;  // Not flags: the files read so far, and for which values.
} diagnose_flags;

#define FIELD(name) offsetof(diagnose_flags, name)
static const tool_flag diagnose_flag_table[] = {
    {"expected_output", TOOL_LIST, FIELD(expected), "TENSOR",
     "for each result: as --input, or (ignored)"},
    {"golden-dir", TOOL_TEXT, FIELD(golden_folder), "DIR",
     "another runtime's intermediate values, as DIR/NAME.npy"},
    {"json", TOOL_SWITCH, FIELD(json), NULL, "print the verdict and its evidence as JSON"},
    {"report", TOOL_TEXT, FIELD(report), "FILE", "write an HTML page with plots"},
    {"reproducer", TOOL_TEXT, FIELD(reproducer), "DIR", "write a small case that shows the fault"},
    {0},
};

static void check_flags(const diagnose_flags *flags, const tool_run_flags *run, const char *model) {
  struct stat status;
  if (flags->golden_folder && (stat(flags->golden_folder, &status) || !S_ISDIR(status.st_mode)))
    tool_fail("--golden-dir=%s is not a folder", flags->golden_folder);
  if (flags->reproducer && !*flags->reproducer) tool_fail("--reproducer needs a folder");
  if (flags->reproducer && (access(tool_format("%s/model.onnx", flags->reproducer), F_OK) == 0 ||
                            access(tool_format("%s/input_0.npy", flags->reproducer), F_OK) == 0))
    tool_fail("--reproducer=%s already holds a case; name a new folder", flags->reproducer);
  if (!flags->report) return;
  if (tool_is_same_file(flags->report, model) ||
      (run->modules.count && tool_is_same_file(flags->report, run->modules.items[0])))
    tool_fail("--report=%s would overwrite the model or the module", flags->report);
  if (flags->json && tool_is_standard_output(flags->report))
    tool_fail("--report and --json cannot both go to standard output");
  tool_output_check(flags->report);
}

typedef struct chunks {
  tool_bytes *items;
  size_t count, length;
} chunks;

static bool keep_chunk(void *user, const void *data, size_t length) {
  chunks *p = user;
  p->items = tool_grow(p->items, p->count, sizeof *p->items);
  p->items[p->count++] = (tool_bytes){(uint8_t *)tool_copy_text(data, length), length};
  p->length += length;
  return true;
}

// The module lasts until exit. Its memory is aligned, so that its weights are used in place.
static tool_bytes compiled(plumb_source source, plumb_compile_options options) {
  chunks p = {0};
  options.flags &= ~(uint64_t)PLUMB_COMPILE_STRIP;
  tool_compile(source, options, (plumb_sink){keep_chunk, &p});
  uint8_t *module = tool_allocate(p.length, 1), *end = module;
  for (size_t i = 0; i < p.count; end += p.items[i++].length) {
    memcpy(end, p.items[i].data, p.items[i].length);
    tool_free((void *)p.items[i].data);
  }
  return (tool_bytes){module, p.length};
}

static bool matches(void *flags, const plumb_tensor *actual, const plumb_tensor *expected) {
  tool_comparison comparison =
      tool_compare(actual, expected, &((diagnose_flags *)flags)->tolerance);
  return tool_matches(&comparison);
}

// A file has the value's name, or else the stem that a trace would give it.
static const plumb_tensor *golden(void *user, const char *name) {
  diagnose_flags *flags = user;
  const char *path = tool_format("%s/%s.npy", flags->golden_folder, name);
  if (strchr(name, '/') || access(path, F_OK) != 0)
    path = tool_format("%s/%s.npy", flags->golden_folder, tool_file_stem(name));
  if (access(path, F_OK) != 0) return NULL;
  for (size_t i = 0; i < flags->golden_paths.count; i++) {
    const char *other = flags->golden_names.items[i];
    if (tool_is_same_name(flags->golden_paths.items[i], path) && strcmp(other, name) != 0)
      tool_fail("%s could hold either '%s' or '%s'; remove it", path, other, name);
  }
  tool_list_add(&flags->golden_paths, path);
  tool_list_add(&flags->golden_names, tool_format("%s", name));
  tool_tensors tensors = tool_read_tensors(path);
  return tensors.count ? &tensors.items[0].tensor : NULL;
}

static void save_reproducer(const diagnose_flags *flags, const plumb_reproducer *r) {
  const char *folder = flags->reproducer;
  if (!r->model) return;
  tool_make_folder(folder);
  tool_write(tool_output_replace(tool_format("%s/model.onnx", folder)), r->model, r->length);
  for (size_t i = 0; i < r->input_count; i++)
    tool_write_npy(tool_output_replace(tool_format("%s/input_%zu.npy", folder, i)), r->inputs[i]);
  tool_write_npy(tool_output_replace(tool_format("%s/expected_0.npy", folder)), r->expected);
  fprintf(tool_output_replace(tool_format("%s/tolerance", folder)), "%g %g\n",
          flags->tolerance.relative, tool_absolute_tolerance(&flags->tolerance, r->expected));
  tool_print_line(tool_output_replace(tool_format("%s/about.txt", folder)), "%s", r->note);
}

static int write_outputs(const diagnose_flags *flags, const plumb_diagnosis *d, const char *model) {
  if (flags->report) tool_print_diagnosis_html(tool_output_replace(flags->report), d, model);
  if (d->reproducer) save_reproducer(flags, d->reproducer);
  if (flags->json) tool_print_diagnosis_json(stdout, d);
  else
    tool_print_diagnosis(flags->report && tool_is_standard_output(flags->report) ? stderr : stdout,
                         d);
  return d->benign ? TOOL_EXIT_SUCCESS : TOOL_EXIT_MISMATCH;
}

// The same module on another number of threads. A GPU has no such choice.
static tool_session open_with_other_threads(const tool_session *session, tool_run_flags *flags) {
  const plumb_model_info *info = plumb_model_describe(session->model);
  if (strcmp(info->device, "cpu") != 0) return (tool_session){0};
  flags->threads = info->threads == 1 ? 3 : 1;
  flags->device = info->device;
  flags->print_statistics = false;
  return tool_session_open(flags, 0);
}

static plumb_diagnosis *diagnose(const plumb_diagnose_request *request) {
  plumb_diagnosis *diagnosis;
  plumb_error error;
  if (plumb_diagnose(request, &diagnosis, &error) != PLUMB_OK) tool_fail("%s", error.message);
  return diagnosis;
}

// The tensors are meant for the model, and may not fit a stale module. NULL if its signature fits.
static plumb_diagnosis *diagnose_signature(plumb_diagnose_request request) {
  request.flags |= PLUMB_DIAGNOSE_SIGNATURE_ONLY;
  plumb_diagnosis *diagnosis = diagnose(&request);
  if (!diagnosis->benign) return diagnosis;
  plumb_diagnosis_close(diagnosis);
  return NULL;
}

int main(int argc, char **argv) {
  diagnose_flags flags = {.tolerance = tool_default_tolerance};
  tool_compile_flags compile = {0};
  tool_run_flags run = {0};
  tool_list converted = {0};
  const tool_command command = {
      .name = "plumb-diagnose",
      .operand = "MODEL",
      .summary =
          "Says why a model's results differ from those expected: rounding, a bad golden file,\n"
          "or a bug. It compiles MODEL, unless --module is given. Defaults are in parentheses.",
      .example = "plumb-diagnose model.onnx --input=@x.npy --expected_output=@y.npy",
      .groups = {{diagnose_flag_table, &flags},
                 {tool_run_flag_table, &run},
                 {tool_tolerance_flag_table, &flags.tolerance},
                 {tool_compile_flag_table, &compile},
                 {tool_converted_flag_table, &converted}},
      .iree_spellings = TOOL_IREE_COMPILE | TOOL_IREE_RUN,
  };
  const char *model = tool_parse(&command, argc, argv);
  check_flags(&flags, &run, model);

  plumb_source source = tool_source_at(model, converted);
  if (!source.data && tool_is_stream(model)) {  // It is read twice.
    tool_bytes bytes = tool_read_file(model);
    source.data = bytes.data;
    source.length = bytes.length;
  }
  const char *target = tool_target_of_device(run.device);
  if (target && !compile.targets.count) tool_list_add(&compile.targets, target);
  plumb_compile_options options = tool_compile_options(&compile);
  options.parameters = run.parameters.items;
  options.parameter_count = run.parameters.count;
  bool has_module = run.modules.count;
  if (!has_module) {
    run.compiled = compiled(source, options);
    tool_list_add(&run.modules, model);
  } else if (tool_is_stream(run.modules.items[0])) {
    run.compiled = tool_read_file(run.modules.items[0]);  // It is opened twice.
  }
  tool_session session = tool_session_open(&run, PLUMB_OPEN_VERIFY_WEIGHTS);
  if (!options.target) options.target = plumb_model_describe(session.model)->device;
  tool_run_flags other_threads = run;
  tool_session rethreaded = open_with_other_threads(&session, &other_threads);
  plumb_diagnose_request request = {
      .size = sizeof request,
      .flags = flags.reproducer ? PLUMB_DIAGNOSE_REPRODUCER : 0,
      .source = &source,
      .options = &options,
      .model = session.model,
      .rethreaded = rethreaded.model,
      .function = run.function,
      .matches = matches,
      .golden = flags.golden_folder ? golden : NULL,
      .user = &flags,
      .seed = session.seed,
  };
  plumb_diagnosis *diagnosis = has_module ? diagnose_signature(request) : NULL;
  if (!diagnosis) {
    tool_binding inputs = tool_bind_inputs(run.inputs, session.with_state);
    tool_require_every_input(&session, inputs);
    tool_binding expected = tool_bind_expected(flags.expected, session.with_state);
    request.inputs = inputs.tensors;
    request.input_count = session.with_state->input_count;
    request.expected = expected.tensors;
    request.expected_count = expected.given ? session.with_state->result_count : 0;
    diagnosis = diagnose(&request);
  }
  tool_progress_end();
  int status = write_outputs(&flags, diagnosis, model);
  plumb_diagnosis_close(diagnosis);
  if (rethreaded.model) tool_session_close(&rethreaded);
  tool_session_close(&session);
  return tool_finish(status);
}
