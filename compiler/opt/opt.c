#include "opt/opt.h"

#include <string.h>

#include "driver/entry.h"
#include "driver/pipeline.h"
#include "import/format.h"
#include "import/plumb/plumb.h"
#include "ir/encoding/panels.h"
#include "ir/module.h"
#include "ir/tensor/dequantize.h"
#include "opt/equivalence.h"
#include "passes/manager.h"

// What a module holds, as far as that decides which passes can take it.
typedef struct contents {
  bool has_dispatches, has_packed_matmul, has_pack, has_convolution, has_transform, has_dequantize,
      is_planned;
} contents;

static void note_contents(plumb_builder *b, MlirOperation op, void *user) {
  contents *found = user;
  plumb_op_kind kind = plumb_kind_of(b, op);
  found->has_dispatches |= kind >= PLUMB_DISPATCH_KERNEL;
  found->has_packed_matmul |= kind == PLUMB_OP_PACK || kind == PLUMB_OP_QUANTIZE_BLOCKS ||
                              kind == PLUMB_OP_BALANCE_BLOCKS || kind == PLUMB_OP_SCALE_BLOCKS ||
                              plumb_is_packed_matmul(b, op);
  found->has_pack |= kind == PLUMB_OP_PACK;
  found->has_convolution |= kind == PLUMB_OP_CONV;
  found->has_transform |= kind == PLUMB_OP_TRANSFORM;
  found->has_dequantize |= plumb_is_quantization(b, op);
  found->is_planned |= plumb_has_slot(op);
}

// The pipelines run the passes in an order that suits them. A command line may not.
static void require_stage(plumb_builder *b, const plumb_pass_info *pass, MlirModule module) {
  contents found = {0};
  plumb_walk(b, mlirModuleGetOperation(module), note_contents, &found);
  const char *need = NULL;
  if (pass->stage <= PLUMB_STAGE_DISPATCH && found.has_dispatches) need = "before form-dispatches";
  else if (pass->stage > PLUMB_STAGE_DISPATCH && !found.has_dispatches)
    need = "after form-dispatches";
  else if (pass->stage == PLUMB_STAGE_TENSOR && found.has_packed_matmul)
    need = "before matmuls are packed";
  else if (pass->stage == PLUMB_STAGE_DISPATCH && found.has_convolution) need = "after im2col";
  else if (pass->stage == PLUMB_STAGE_DISPATCH && found.has_dequantize)
    need = "after decompose-dequantize";
  else if (pass->stage == PLUMB_STAGE_DISPATCH && found.has_pack) need = "after decompose-pack";
  else if (pass->stage == PLUMB_STAGE_KERNELS && found.is_planned) need = "before plan-memory";
  bool lacks_weights = pass->stage < PLUMB_STAGE_KERNELS && plumb_has_elided_weights(b, module);
  b->loc = mlirLocationUnknownGet(b->context);
  if (need) plumb_stop(b, PLUMB_INVALID_ARGUMENT, "the pass '%s' must run %s", pass->name, need);
  if (lacks_weights)
    plumb_refuse(b, "the pass '%s' needs the weights; print the IR with --with-weights",
                 pass->name);
}

static void require_interpretable(plumb_builder *b, MlirModule module) {
  contents found = {0};
  plumb_walk(b, mlirModuleGetOperation(module), note_contents, &found);
  b->loc = mlirLocationUnknownGet(b->context);
  if (found.has_dispatches || found.has_packed_matmul || found.has_transform)
    plumb_stop(b, PLUMB_INVALID_ARGUMENT,
               "--check cannot interpret packed matmuls, Winograd's transforms or dispatches; "
               "compare the compiled module with plumb-diagnose");
}

static plumb_ir_file read_ir(plumb_builder *b, const plumb_opt_request *request) {
  plumb_import_request source = plumb_open_source(b, &request->source);
  source.options = &request->options;
  plumb_bytes text = plumb_decoded_model(b, source.model);
  if (plumb_is_ir_text(text)) {
    b->budget.source_bytes = text.size;
    return plumb_parse_ir(b, text);
  }
  plumb_imported imported = plumb_import(b, &source);
  return (plumb_ir_file){imported.module, imported.metadata};
}

static void optimize(plumb_builder *b, const plumb_opt_request *request, plumb_sink output) {
  plumb_pass_manager manager = plumb_begin_passes(b, &request->options);
  manager.verifies_each = request->verifies_each;
  manager.split_k = plumb_default_split_k_policy(b);
  plumb_ir_file file = read_ir(b, request);
  plumb_count_time(&manager, "(importing)");
  MlirModule before = request->checks ? plumb_copy_module(b, file.module) : (MlirModule){0};
  const char *names = request->passes;
  for (const plumb_pass_info *pass; (pass = plumb_next_pass(b, &names));) {
    require_stage(b, pass, file.module);
    file.module = plumb_run_pass(&manager, file.module, pass);
  }
  plumb_verify_module(b, file.module);
  if (request->checks) require_interpretable(b, file.module);
  const char *text = plumb_print_ir(b, &file, true);
  plumb_end_passes(&manager);
  if (!output.write(output.user, text, strlen(text)))
    plumb_stop(b, PLUMB_IO_ERROR, "the output could not be written");
  if (!before.ptr) return;
  plumb_admit_ir(b, before);
  plumb_admit_ir(b, file.module);
  plumb_require_equivalent(b, before, file.module);
}

typedef struct job {
  const plumb_opt_request *request;
  plumb_sink output;
} job;

static void run_job(plumb_builder *b, void *user, const char **subject) {
  const job *j = user;
  *subject = j->request->source.path;
  optimize(b, j->request, j->output);
}

plumb_status plumb_opt(const plumb_opt_request *request, plumb_sink output, plumb_error *error) {
  return plumb_with_builder(run_job, &(job){request, output}, error);
}
