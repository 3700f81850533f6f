// cpu.c: processors, and WebAssembly. codegen/cpu/architectures has the capabilities of each, and
// codegen/cpu/microkernels.c its matmul instructions.
#include "codegen/cpu/kernels.h"
#include "ir/ops.h"
#include "targets/target.h"

static bool has_u8_dot_product(const plumb_target_options *options) {
  return options->machines->architecture->int8_a_type == PLUMB_U8;
}

static bool has_i8_dot_product(const plumb_target_options *options) {
  return options->machines->architecture->int8_a_type == PLUMB_I8;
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
    // Convolutions become matmuls, each by the first of these that takes it.
    {"taps-as-columns"},
    {"winograd"},
    {"im2col"},
    {"cse"},
    {"fold-constants"},
    {"sink-views"},
    {"reduce-thin-matmuls"},
    {"transpose-matmuls"},
    {"broadcast-repeats"},
    {"gather-channels-last"},
    {"split-reductions-cpu"},
    {"decompose-fft-cpu"},
    // Each matmul is packed by the first of these that takes it.
    {"pack-scaled-matmuls"},
    {"narrow-exact-weights", widens_halves_cheaply},
    {"pack-quantized-weights"},
    {"pack-u8-matmuls", has_u8_dot_product},
    {"pack-i8-matmuls", has_i8_dot_product},
    {"pack-bf16-pairs", has_bf16_dot_product},
    {"pack-matmuls", is_strict},
    {"pack-matmuls-bf16", rounds_to_bf16},
    // The packing of weights is evaluated now, and any other is done as seldom as possible.
    {"cse"},
    {"fold-constants"},
    {"split-attention-keys-cpu"},
    {"bound-attention-keys"},
    {"scale-attention-operands"},
    {"cse"},
    {"hoist-parameters"},
    {"decompose-dequantize"},
    {"arrange-weights"},
    {"hoist-packing"},
    {"share-tied-weights"},
    {"decompose-pack"},
    {"store-widened"},
    {"find-small-pairs", has_u8_dot_product},
    {"fast-inner-product", may_have_add_pipes},
    // This follows the last CSE, which would share one mask among the layers, and so store it.
    {"fuse-attention-masks"},
    {0},
};

static const plumb_pipeline_step dispatch_passes[] = {
    {"form-dispatches"},
    {"stage-loops"},
    {"stage-padding"},
    {"stage-rows"},
    {"plan-memory"},
    {"insert-barriers"},
    {0},
};

static void generate(plumb_builder *b, const plumb_target_options *options, MlirModule dispatches,
                     plumb_variants *variants) {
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
