#include "import/plumb/plumb.h"

#include <math.h>

#include "ir/encoding/panels.h"
#include "ir/module.h"
#include "ir/ops.h"
#include "ir/shape/checks.h"
#include "ir/tensor/attention.h"
#include "ir/tensor/fft.h"
#include "ir/tensor/views.h"
#include "ir/text/text.h"

// Proofs take it that no coefficient wraps, so a product of a stride and a size must stay well
// below 2^63. This is the sum of the coefficients' magnitudes.
static double weight_of(plumb_dim x) {
  double sum = 0;
  for (int i = 0; i < x->count; i++) sum += fabs((double)x->terms[i].coefficient);
  return sum;
}

static void require_modest(plumb_builder *b, double weight) {
  if (weight > (double)PLUMB_MAX_ELEMENTS)
    plumb_unsupported(b, "a size, a stride or an offset goes beyond the limit of 2^48");
}

static void require_natural(plumb_builder *b, plumb_dim x, const char *what) {
  require_modest(b, weight_of(x));
  plumb_require_at_least(b, x, 0, what);
}

static void admit_view(plumb_builder *b, MlirOperation op) {
  plumb_view view = plumb_get_view(b, op);
  plumb_dim zero = plumb_dim_of(b, 0), first = view.offset, last = view.offset;
  plumb_dim count = plumb_count_of(b, plumb_operand(op, 0));
  plumb_dim is_read = plumb_dim_min(plumb_count_of(b, plumb_result(op)), plumb_dim_of(b, 1));
  if (plumb_dim_is(is_read, 0)) return;
  require_modest(b, weight_of(view.offset));
  for (int i = 0; i < view.shape.rank; i++) {
    plumb_dim steps = plumb_dim_plus(view.shape.dims[i], -1);
    require_modest(b, weight_of(view.strides[i]) * weight_of(steps));
    first = plumb_dim_add(first, plumb_dim_mul(plumb_dim_min(view.strides[i], zero), steps));
    last = plumb_dim_add(last, plumb_dim_mul(plumb_dim_max(view.strides[i], zero), steps));
  }
  plumb_dim margins[] = {first, plumb_dim_plus(plumb_dim_sub(count, last), -1)};
  for (size_t i = 0; i < PLUMB_COUNT(margins); i++)
    if (!plumb_dim_at_least(margins[i], 0))
      plumb_require_at_least(b, plumb_dim_mul(margins[i], is_read), 0,
                             "the room that a view leaves at an end of its source");

  // A pass may go by the steps in place of the strides, so those must stay within the source too.
  plumb_dims steps = plumb_get_steps(op);
  for (size_t i = 0; i < steps.count; i++) {
    require_natural(b, steps.items[i], "a step");
    plumb_require_at_most(b, steps.items[i], plumb_dim_of(b, 1), "a step");
    plumb_dim reach = plumb_dim_mul(steps.items[i], plumb_dim_plus(view.shape.dims[i], -1));
    plumb_require_at_most(b, plumb_dim_mul(plumb_dim_plus(reach, 1), is_read),
                          plumb_size_of(b, plumb_operand(op, 0), (int)i), "the reach of a step");
  }
}

// For an op that gives only the first of the results along an axis of its operand.
static void admit_prefix(plumb_builder *b, MlirOperation op, int axis, int result_axis,
                         const char *what) {
  plumb_require_at_most(b, plumb_size_of(b, plumb_result(op), result_axis),
                        plumb_size_of(b, plumb_operand(op, 0), axis), what);
}

static void admit_pad(plumb_builder *b, MlirOperation op) {
  plumb_dims low = plumb_get_low(op);
  for (int i = 0; i < (int)low.count; i++) {
    require_natural(b, low.items[i], "the padding");
    plumb_require_at_most(b, plumb_dim_add(low.items[i], plumb_size_of(b, plumb_operand(op, 0), i)),
                          plumb_size_of(b, plumb_result(op), i), "the end of what is padded");
  }
}

static void admit_gather(plumb_builder *b, MlirOperation op) {
  plumb_dim any = plumb_dim_min(plumb_count_of(b, plumb_result(op)), plumb_dim_of(b, 1));
  for (size_t i = 1; i < plumb_operand_count(op); i++)
    plumb_require_at_most(b, any, plumb_size_of(b, plumb_operand(op, 0), (int)i - 1),
                          "the number of elements taken from an empty axis");
}

static void admit_conv(plumb_builder *b, MlirOperation op) {
  plumb_window window = plumb_get_window(op);
  MlirValue x = plumb_operand(op, 0), weights = plumb_operand(op, 1);
  (void)plumb_require_quotient(b, plumb_size_of(b, weights, -1),
                               plumb_dim_of(b, plumb_get_groups(op)),
                               "the number of output channels");
  for (int i = 0; i < window.rank; i++) {
    require_natural(b, window.low[i], "the padding");
    require_natural(b, window.high[i], "the padding");
    plumb_dim count =
        plumb_window_count(b, &window, i, plumb_size_of(b, x, i + 1), plumb_size_of(b, weights, i));
    plumb_require_equal(b, plumb_size_of(b, plumb_result(op), i + 1), count,
                        "the size of the result");
  }
}

static void note_check(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  if (plumb_kind_of(b, op) == PLUMB_OP_CHECK) plumb_note_check(b, op);
}

// The checks go after the operation, where the symbols that it defines have their values. A program
// runs each check as soon as it can, which is before anything uses those.
static void admit_operation(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  plumb_op_kind kind = plumb_kind_of(b, op);
  if (kind == PLUMB_OP_TRANSFORM || kind == PLUMB_OP_PACK || kind == PLUMB_OP_PREPARED ||
      kind == PLUMB_OP_QUANTIZE_BLOCKS || kind == PLUMB_OP_SCALE_BLOCKS ||
      plumb_has_prepares(mlirOperationGetParentOperation(op)) || plumb_is_packed_matmul(b, op))
    plumb_unsupported(
        b, "the IR has been prepared for a target; print it with --emit=imported or --emit=tensor");
  b->before = mlirOperationGetNextInBlock(op);
  for (intptr_t k = 0; k < mlirOperationGetNumResults(op); k++) {
    const plumb_shape *shape = plumb_shape_of(b, mlirOperationGetResult(op, k));
    double weight = 1;
    for (int i = 0; i < shape->rank; i++) {
      require_natural(b, shape->dims[i], "a size");
      weight *= fmax(weight_of(shape->dims[i]), 1);
    }
    require_modest(b, weight);
  }
  if (kind == PLUMB_OP_BIND)
    plumb_check_range(b, plumb_get_symbol(op), (plumb_range){INT64_MIN, INT64_MAX});
  if (kind == PLUMB_OP_LOOP)
    plumb_require_at_least(b, plumb_get_trips(op), 0, "the number of trips");
  if (kind == PLUMB_OP_VIEW) admit_view(b, op);
  if (kind == PLUMB_OP_PAD) admit_pad(b, op);
  if (kind == PLUMB_OP_GATHER) admit_gather(b, op);
  if (kind == PLUMB_OP_CONV) admit_conv(b, op);
  if (kind == PLUMB_OP_TOPK) admit_prefix(b, op, -1, -1, "k");
  if (kind == PLUMB_OP_FFT) {
    int axis = (int)plumb_get_axis(op);
    admit_prefix(b, op, axis, axis + 1, "the number of frequencies");
    // Its roots follow from its length, and the target's pass gives it those that its kernel needs.
    MlirValue signal[] = {plumb_operand(op, 0), plumb_operand(op, 1)};
    mlirOperationSetOperands(op, PLUMB_COMPLEX_PARTS, signal);
  }
  if (kind != PLUMB_OP_ATTENTION) return;
  // The reference interpreter runs the decomposition, and a target that has an emitter raises it.
  plumb_attention_op attention = plumb_read_attention(b, op);
  plumb_insert_before(b, op);
  plumb_replace(b, op, plumb_decompose_attention(b, &attention));
}

void plumb_admit_ir(plumb_builder *b, MlirModule module) {
  if (plumb_has_elided_weights(b, module)) {
    b->loc = mlirLocationUnknownGet(b->context);
    plumb_refuse(b, "the IR lacks its weights; print it with --with-weights");
  }
  plumb_admit_signatures(b, module);
  PLUMB_EACH_OP(function, mlirModuleGetBody(module)) {
    plumb_walk(b, function, note_check, NULL);
    plumb_insert_before(b, mlirBlockGetFirstOperation(plumb_body(function, 0)));
    plumb_dims symbols = plumb_get_symbols(function);
    for (size_t i = 0; i < symbols.count; i++)
      plumb_check_range(b, symbols.items[i], (plumb_range){0, PLUMB_MAX_DIMENSION});
    plumb_walk(b, function, admit_operation, NULL);
  }
  b->loc = mlirLocationUnknownGet(b->context);
}

plumb_imported plumb_import_ir(plumb_builder *b, const plumb_import_request *request) {
  const plumb_compile_options *options = request->options;
  // Among several models, the sizes may be meant for another.
  bool fixes_sizes = !request->set && (options->dim_count || options->input_shape_count);
  if (fixes_sizes || options->flags & (PLUMB_COMPILE_DEMOTE_I64 | PLUMB_COMPILE_DEMOTE_F64))
    plumb_stop(
        b, PLUMB_INVALID_ARGUMENT,
        "the shapes and types of IR are settled; give --dim, --input-shape and the flags that "
        "demote when it is printed from its model");
  plumb_ir_file file = plumb_parse_ir(b, request->model);
  plumb_admit_ir(b, file.module);
  return (plumb_imported){.module = file.module, .metadata = file.metadata};
}
