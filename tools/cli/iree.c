// The table of IREE's flags, from 2022 on. Each maps to one of ours, needs no action because Plumb
// has no such choice to make, or is refused with the reason. None is silently ignored.
#include "cli/iree.h"

#include <string.h>

static const char no_such_target[] = "Plumb's targets are cpu, vulkan, cuda and metal";

static const tool_iree_flag compile_flags[] = {
    // Targets.
    {"iree-hal-target-backends iree-hal-target-device",
     TOOL_SET,
     {{"llvm-cpu dylib-llvm-aot dylib cpu local vmvx", "--target=cpu"},
      {"vulkan vulkan-spirv", "--target=vulkan"},
      {"cuda", "--target=cuda"},
      {"metal metal-spirv", "--target=metal"}},
     no_such_target},
    {"iree-hal-local-target-device-backends",
     TOOL_SET,
     {{"llvm-cpu vmvx", "--target=cpu"}},
     no_such_target},
    {"iree-llvm-target-cpu iree-llvmcpu-target-cpu",
     TOOL_TEXT,
     {{""}, {"generic", "--cpu=portable"}, {"*", "--cpu="}}},
    {"iree-llvm-target-cpu-features iree-llvmcpu-target-cpu-features",
     TOOL_TEXT,
     {{""}, {"host", "--cpu=host"}, {"*", "--cpu-features="}}},
    {"iree-llvm-target-triple iree-llvmcpu-target-triple", TOOL_TEXT, {{"*", "--triple="}}},
    {"iree-llvm-target-abi iree-llvmcpu-target-abi",
     TOOL_TEXT,
     {{""}},
     "Plumb has one calling convention for each architecture"},
    {"iree-hal-cuda-llvm-target-arch iree-cuda-target",
     TOOL_TEXT,
     {{"turing rtx20*", "--cuda-arch=sm_75"},
      {"ampere a100", "--cuda-arch=sm_80"},
      {"rtx30*", "--cuda-arch=sm_86"},
      {"ada rtx40*", "--cuda-arch=sm_89"},
      {"hopper h100", "--cuda-arch=sm_90"},
      {"*", "--cuda-arch="}}},
    {"iree-vulkan-target-triple iree-vulkan-target",
     TOOL_TEXT,
     {{"vp_android_baseline_2021 vp_android_baseline_2022", "--vulkan-features=baseline"}, {"*"}}},
    // A module lists what its kernels use, and holds variants for devices that have less.
    {"iree-cuda-target-features iree-vulkan-target-features", TOOL_TEXT, {{"*"}}},
    {"iree-vulkan-dispatch-abi",
     TOOL_TEXT,
     {{"descriptors bda all"}},
     "its values are descriptors, bda and all"},
    // Metal's kernels are source, which each of Apple's systems compiles for itself.
    {"iree-metal-target-platform",
     TOOL_TEXT,
     {{"macos ios ios-simulator"}},
     "its values are macos, ios and ios-simulator"},
    {"iree-metal-compile-to-metallib", TOOL_SWITCH, {{"*"}}},
    {"iree-rocm-target-chip iree-rocm-target iree-hip-target", TOOL_TEXT, {{0}}, no_such_target},

    // Input. IREE demotes if any one of its flags asks, so "false" undoes nothing.
    {"iree-input-type",
     TOOL_TEXT,
     {{"auto none onnx torch tosa mhlo xla stablehlo stablehlo_xla vhlo tm_tensor"}},
     "Plumb detects ONNX, torch-ONNX, StableHLO, MHLO and TOSA from the content"},
    {"iree-input-demote-i64-to-i32 iree-flow-demote-i64-to-i32 iree-mhlo-demote-i64-to-i32",
     TOOL_SWITCH,
     {{"true", "--demote-i64"}, {"false"}}},
    {"iree-input-demote-f64-to-f32 iree-flow-demote-f64-to-f32 iree-mhlo-demote-f64-to-f32",
     TOOL_SWITCH,
     {{"true", "--demote-f64"}, {"false"}}},

    // Output.
    {"output-format", TOOL_TEXT, {{"vm-bytecode"}}, "use --emit to choose another form"},
    {"iree-vm-bytecode-module-output-format",
     TOOL_TEXT,
     {{"flatbuffer-binary"}},
     "plumb-dump-module prints a module as text"},
    {"iree-mlir-to-vm-bytecode-module", TOOL_SWITCH, {{"true"}}, "use --emit to choose a form"},
    {"iree-llvm-link-static iree-llvmcpu-link-static",
     TOOL_SWITCH,
     {{"false"}},
     "use --emit=object for code to link into a program"},
    {"iree-llvm-static-library-output-path iree-llvmcpu-static-library-output-path",
     TOOL_TEXT,
     {{""}},
     "use --emit=object for code to link into a program"},
    {"iree-hal-dump-executable-sources-to iree-hal-dump-executable-files-to",
     TOOL_TEXT,
     {{""}},
     "use --emit=dispatch, --emit=llvm or --emit=asm to see the kernels"},
    {"compile-to", TOOL_TEXT, {{"end"}}, "use --emit=tensor or --emit=dispatch to stop early"},
    {"compile-from", TOOL_TEXT, {{"start"}}, "Plumb compiles only from a source model"},
    {"iree-execution-model",
     TOOL_TEXT,
     {{"async-internal"}},
     "a call into a Plumb module returns when its results are ready"},
    {"iree-preprocessing-pass-pipeline", TOOL_TEXT, {{""}}, "Plumb does not run IREE's passes"},
    {"iree-opt-import-parameters iree-parameter-import", TOOL_TEXT, {{""}, {"*", "--parameters="}}},
    {"iree-opt-export-parameters iree-parameter-export",
     TOOL_TEXT,
     {{""}},
     "Plumb writes no .irpa file; use --external-weights=FILE.safetensors"},

    // Debugging, which Plumb does at run time on the module as compiled.
    {"iree-flow-trace-dispatch-tensors",
     TOOL_SWITCH,
     {{"true", NULL, "run the module with plumb-run-module --trace_dispatches=DIR"}, {"false"}}},
    {"iree-stream-partitioning-favor",
     TOOL_TEXT,
     {{"debug", NULL, "run the module with plumb-run-module --serialize_dispatches"},
      {"max-concurrency min-peak-memory"}},
     "its values are debug, max-concurrency and min-peak-memory"},

    // Choices inside IREE that change neither a signature nor a result.
    {"iree-opt-level", TOOL_TEXT, {{"O0 O1 O2 O3"}}, "its values are O0 to O3"},
    {"iree-stream-resource-index-bits iree-vm-target-index-bits",
     TOOL_TEXT,
     {{"32 64"}},
     "its values are 32 and 64"},
    {"iree-llvm-embedded-linker-path iree-llvmcpu-embedded-linker-path "
     "iree-llvmcpu-enable-ukernels",
     TOOL_TEXT,
     {{"*"}}},
    {"iree-llvm-link-embedded iree-llvmcpu-link-embedded iree-llvm-debug-symbols "
     "iree-llvmcpu-debug-symbols iree-opt-data-tiling iree-opt-const-eval "
     "iree-opt-strip-assertions mlir-print-debuginfo mlir-print-op-on-diagnostic",
     TOOL_SWITCH,
     {{"*"}}},
    {0},
};

static const tool_iree_flag run_flags[] = {
    {"module-file", TOOL_TEXT, {{"*", "--module="}}},
    {"entry-function", TOOL_TEXT, {{"*", "--function="}}},
    {"function-input", TOOL_TEXT, {{"*", "--input="}}},
    {"driver", TOOL_TEXT, {{"*", "--device="}}},
    {"task-topology-group-count", TOOL_TEXT, {{"*", "--threads="}}},
    {"list-drivers dump-devices", TOOL_SWITCH, {{"*", "--list_devices="}}},
    {0},
};

static const tool_iree_flag benchmark_flags[] = {
    {"batch-size batch-concurrency", TOOL_TEXT, {{"1"}}, "each timed run is one call"},
    {"enable-output-processing", TOOL_SWITCH, {{"*"}}},
    {"benchmark-min-time benchmark-repetitions", TOOL_TEXT, {{0}}, "use --seconds"},
    {"benchmark-format", TOOL_TEXT, {{"console"}}, "--json prints Plumb's own form"},
    {0},
};

// In the order of the TOOL_IREE_ bits.
static const tool_iree_flag *const tables[] = {compile_flags, run_flags, benchmark_flags};

const tool_iree_flag *tool_iree_find(const char *name, unsigned tools) {
  for (size_t i = 0; i < TOOL_COUNT(tables); i++)
    for (const tool_iree_flag *flag = tables[i]; (tools >> i & 1) && flag->names; flag++)
      if (tool_list_has(tool_split(flag->names, " "), name)) return flag;
  return NULL;
}

void tool_iree_add_names(tool_list *names, unsigned tools) {
  for (size_t i = 0; i < TOOL_COUNT(tables); i++)
    for (const tool_iree_flag *flag = tables[i]; (tools >> i & 1) && flag->names; flag++) {
      tool_list spellings = tool_split(flag->names, " ");
      for (size_t j = 0; j < spellings.count; j++) tool_list_add(names, spellings.items[j]);
    }
}

static bool applies(const tool_iree_rule *rule, const char *value) {
  tool_list patterns = tool_split(rule->values, " ");
  for (size_t i = 0; i < patterns.count; i++)
    if (tool_ends_with(patterns.items[i], "*") &&
        strncmp(patterns.items[i], value, strlen(patterns.items[i]) - 1) == 0)
      return true;
  return strcmp(rule->values, value) == 0 || tool_list_has(patterns, value);
}

char *tool_iree_translate(const tool_iree_flag *flag, const char *spelling, const char *value) {
  for (const tool_iree_rule *rule = flag->rules; rule->values; rule++) {
    if (!applies(rule, value)) continue;
    if (rule->note) tool_note(tool_format("%s changes nothing here: %s", spelling, rule->note));
    if (!rule->ours) return NULL;
    return tool_format("%s%s", rule->ours, tool_ends_with(rule->ours, "=") ? value : "");
  }
  tool_fail("%s=%s cannot be honoured: %s", spelling, value, flag->refusal);
}
