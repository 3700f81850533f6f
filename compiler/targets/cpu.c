// cpu.c: processors, and WebAssembly. codegen/cpu/architectures has the capabilities of each, and
// codegen/cpu/microkernels.c its matmul instructions.
#include "codegen/cpu/kernels.h"
#include "ir/ops.h"
#include "targets/target.h"

static bool is_microcontroller(const plumb_target_options *options) {
  return options->machines->facts.is_microcontroller;
}

// The steps that need this spend memory to gain time, or share work among cores.
static bool has_memory_to_spare(const plumb_target_options *options) {
  return !is_microcontroller(options);
}

static bool packs_by_offset(const plumb_target_options *options) {
  return options->is_standalone || options->machines->architecture->is_bare_metal;
}

static bool packs_in_slots(const plumb_target_options *options) {
  return !packs_by_offset(options);
}

static bool has_u8_dot_product(const plumb_target_options *options) {
  return options->machines->architecture->int8_a_type == PLUMB_U8 && !is_microcontroller(options);
}

static bool has_i8_dot_product(const plumb_target_options *options) {
  return !has_u8_dot_product(options);
}

// A processor without the instruction is slower with pairs than with f32.
static bool has_bf16_dot_product(const plumb_target_options *options) {
  for (size_t i = 0; i < options->machine_count; i++) {
    plumb_microkernel_set rows = options->machines[i].facts.microkernels;
    if (plumb_choose_microkernel(rows, PLUMB_BF16, PLUMB_BF16)->kr == 1) return false;
  }
  return true;
}

static bool is_strict(const plumb_target_options *options) {
  return options->precision == PLUMB_PRECISION_STRICT;
}

static bool widens_halves_cheaply(const plumb_target_options *options) {
  return is_strict(options) && options->machines->facts.has_f16_conversion;
}

static bool rounds_to_bf16(const plumb_target_options *options) {
  return options->precision == PLUMB_PRECISION_BF16;
}

static bool may_have_add_pipes(const plumb_target_options *options) {
  for (size_t i = 0; i < options->machine_count; i++)
    if (options->machines[i].add_pipes != PLUMB_ADD_PIPES_ABSENT) return true;
  return false;
}

static const plumb_pipeline_step tensor_passes[] = {
    {"raise-attention"},
    {"sink-projections", is_microcontroller},
    {"narrow-on-store", is_microcontroller},
    // Convolutions become matmuls, each by the first of these that takes it.
    {"taps-as-columns", has_memory_to_spare},
    {"winograd", has_memory_to_spare},
    {"align-channels", is_microcontroller},
    {"reduce-depth-multipliers", is_microcontroller},
    {"im2col"},
    {"cse"},
    {"fold-constants"},
    {"sink-views"},
    {"sink-views", is_microcontroller},  // Or a grouped convolution would store its accumulators.
    {"reduce-thin-matmuls"},
    {"transpose-matmuls", has_memory_to_spare},
    {"broadcast-repeats"},
    {"gather-channels-last", has_memory_to_spare},
    {"split-reductions-cpu", has_memory_to_spare},
    {"decompose-fft-cpu"},
    // Each matmul is packed by the first of these that takes it.
    {"pack-scaled-matmuls"},
    {"narrow-exact-weights", widens_halves_cheaply},
    {"pack-quantized-weights"},
    {"pack-u8-matmuls", has_u8_dot_product},
    {"pack-i8-matmuls", has_i8_dot_product},
    {"sink-views", is_microcontroller},  // The sums of rows then take in the weights' zero point.
    {"pack-bf16-pairs", has_bf16_dot_product},
    {"pack-matmuls", is_strict},
    {"pack-matmuls-bf16", rounds_to_bf16},
    // The packing of weights is evaluated now, and any other is done as seldom as possible.
    {"cse"},
    {"fold-constants"},
    {"split-attention-keys-cpu", has_memory_to_spare},
    {"bound-attention-keys"},
    {"scale-attention-operands"},
    {"cse"},
    {"hoist-parameters"},
    {"decompose-dequantize"},
    {"arrange-weights"},
    {"hoist-packing"},
    {"share-tied-weights"},
    {"decompose-pack"},
    {"store-widened", has_memory_to_spare},
    {"find-small-pairs", has_u8_dot_product},
    {"fast-inner-product", may_have_add_pipes},
    // This follows the last CSE, which would share one mask among the layers, and so store it.
    {"fuse-attention-masks"},
    {"round-by-addition", is_microcontroller},
    {"fold-depthwise-zero-points", is_microcontroller},
    {"widen-on-load", is_microcontroller},
    {"fuse-padding", is_microcontroller},
    {0},
};

static const plumb_pipeline_step dispatch_passes[] = {
    {"form-dispatches"},
    {"stage-loops"},
    {"stage-padding", has_memory_to_spare},
    {"stage-rows", has_memory_to_spare},
    {"plan-memory", packs_in_slots},
    {"separate-buffers", packs_by_offset},
    {"insert-barriers"},
    {0},
};

static bool computes_in(plumb_builder *b, MlirOperation op, bool is_f64) {
  plumb_op_kind kind = plumb_kind_of(b, op);
  plumb_fn fn = plumb_get_fn(b, op);
  if (kind == PLUMB_OP_VIEW || kind == PLUMB_OP_GATHER || kind == PLUMB_DISPATCH_STORE ||
      !plumb_operand_count(op) || fn == PLUMB_SELECT || fn == PLUMB_BITCAST)
    return false;
  plumb_type types[] = {plumb_type_of(b, plumb_operand(op, 0)), plumb_type_of(b, plumb_result(op))};
  if (is_f64) return types[0] == PLUMB_F64 || types[1] == PLUMB_F64;
  return plumb_is_float(types[0]) || plumb_is_float(types[1]);
}

// A kernel can call no library, so floats need their hardware.
static void require_float_units(plumb_builder *b, MlirOperation op, void *user) {
  const plumb_machine *machine = user;
  if (plumb_kind_of(b, mlirOperationGetParentOperation(op)) != PLUMB_DISPATCH_KERNEL) return;
  if (machine->facts.lacks_f32 && computes_in(b, op, false))
    plumb_unsupported(b,
                      "it computes in floats, and the code for %s may use no FPU; give a --cpu "
                      "that has one and a --triple that ends in eabihf, or else a model that is "
                      "quantised from end to end, as TOSA's are",
                      machine->name);
  if (machine->facts.lacks_f64 && computes_in(b, op, true))
    plumb_unsupported(
        b,
        "it computes in f64, which the FPU of %s lacks; compile for a processor such as "
        "--cpu=cortex-m7, or if the model's own types ask for f64, use --demote-f64",
        machine->name);
}

static void generate(plumb_builder *b, const plumb_target_options *options, MlirModule dispatches,
                     plumb_variants *variants) {
  if (options->machines->facts.lacks_f64)
    plumb_walk(b, mlirModuleGetOperation(dispatches), require_float_units, options->machines);
  plumb_cpu_request request = {.machines = options->machines,
                               .machine_count = options->machine_count,
                               .form = options->form,
                               .progress = options->progress};
  plumb_generate_cpu_code(b, dispatches, &request, variants);
}

// A dot-product instruction has the rate of an FMA, so its speed is the elements in its k-group.
// One that must be made of several instructions is slower.
static plumb_layer_speeds layer_speeds(const plumb_target_options *options) {
  static const double pairs_gain = 1.42, int8_by_pairs = 1.4;
  const plumb_machine *machine = options->machines;
  plumb_microkernel_set rows = machine->facts.microkernels;
  int int16 = plumb_choose_scaled_microkernel(rows, PLUMB_I16)->kr;
  const plumb_microkernel *int8 = plumb_choose_scaled_microkernel(rows, PLUMB_U8);
  int bf16 = plumb_choose_microkernel(rows, PLUMB_BF16, PLUMB_BF16)->kr;
  plumb_layer_speeds speeds = {.is_cpu = true,
                               .has_add_pipes = machine->add_pipes == PLUMB_ADD_PIPES_PRESENT};
  speeds.in[PLUMB_LAYER_INT16] = int16 > 1 ? int16 * (speeds.has_add_pipes ? pairs_gain : 1) : 0;
  speeds.in[PLUMB_LAYER_BF16] = bf16 > 1 ? bf16 : 0;
  speeds.in[PLUMB_LAYER_INT8] = int8->kr < PLUMB_LANE_BYTES ? 0
                                : int8->pairs               ? int8_by_pairs
                                                            : int8->kr;
  return speeds;
}

const plumb_target plumb_cpu_target = {
    .name = "cpu",
    .title = "a CPU",
    .has_precision = {[PLUMB_PRECISION_STRICT] = true, [PLUMB_PRECISION_BF16] = true},
    .layer_speeds = layer_speeds,
    .tensor_passes = tensor_passes,
    .dispatch_passes = dispatch_passes,
    .generate = generate,
    .own_emit = "standalone",
    .uses_llvm = true,
    .comment = "//",
};
