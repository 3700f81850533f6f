// Plumb's compiler: a trained model in, one module out.
//
// Every call is independent of the others, and several threads may compile at once. A bad model or
// option returns a status and a sentence. Two failures cannot return, because LLVM does not survive
// them: when memory runs out or LLVM reports a fatal error, the compiler removes its temporary
// files, prints one sentence to stderr and exits the process with status 2. While it
// works, that also holds for a failed C++ `new` anywhere in the process.
//
// One input is trusted: TOSA bytecode goes to MLIR's reader, which can crash or hang on a damaged
// file. plumb-compile guards against that, so run it on bytecode that may be damaged.
//
// The application's locale changes nothing: a call, and its callbacks, run in the C locale.
#ifndef PLUMB_COMPILER_H
#define PLUMB_COMPILER_H

#include <plumb/runtime.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// The model: a file, or bytes in memory. Its format is detected from its content. Everything here
// is borrowed for the length of the call.
typedef struct plumb_source {
  size_t size;              // sizeof(plumb_source).
  const char *path;         // The file to read. With `data`, only its name in messages, or NULL.
  const void *data;         // The model's bytes, or NULL to read `path`.
  size_t length;            // The length of `data`.
  const char *base_folder;  // Where external weights lie. NULL: beside the file; for bytes, none.
  // Several models become the functions of one module, and share equal weights. Each then needs a
  // name for its function. A model that has several functions gives NAME.FUNCTION.
  const char *function;             // NULL keeps the model's own names.
  const struct plumb_source *next;  // The next model, or NULL.
} plumb_source;

// Receives output, piece by piece and in order. Returning false fails the compilation.
typedef struct plumb_sink {
  bool (*write)(void *user, const void *data, size_t length);
  void *user;
} plumb_sink;

// One real set of a function's inputs, for `max_error`.
typedef struct plumb_input_sample {
  const char *name;                // What messages call it, such as its file's name.
  const char *const *input_names;  // NULL if the inputs are in the function's order.
  const plumb_tensor *inputs;
  size_t input_count;
} plumb_input_sample;

// Bits of plumb_compile_options.flags.
enum {
  // i64 arguments and results become i32. Such an argument also takes i64 data whose values fit.
  PLUMB_COMPILE_DEMOTE_I64 = 1,
  PLUMB_COMPILE_DEMOTE_F64 = 2,  // Every f64 becomes f32, in the signature too.
  PLUMB_COMPILE_STRIP = 4,       // Leave out the value table, which profiles and diagnoses read.
  // IR is printed in full, and is then a model that can be compiled.
  PLUMB_COMPILE_WITH_WEIGHTS = 8,
  PLUMB_COMPILE_TIME_PASSES = 16,  // `log` receives a table of where the time went.
  // The metadata "plumb.declarations" has, in JSON, an ONNX model's own names for dimensions.
  PLUMB_COMPILE_KEEP_DECLARATIONS = 32,
};

// Zero means the default for every field but `size`. The strings are the values of plumb-compile's
// flags of the same names, and are borrowed for the length of the call.
typedef struct plumb_compile_options {
  size_t size;  // sizeof(plumb_compile_options).
  uint64_t flags;
  const char *target;        // "cpu".
  const char *cpu;           // LLVM processor names, "host" or "portable", separated by commas.
  const char *cpu_features;  // "+avx2,-fma": added to or taken from each processor.
  const char *triple;        // The architecture to compile for. Default: this machine's.
  const char *cuda_arch;
  const char *precision;    // "strict".
  const char *emit;         // "module", "object", "standalone", or a stage such as "tensor".
  const char *const *dims;  // Each "NAME=N" fixes a dynamic dimension.
  size_t dim_count;
  const char *const *input_shapes;  // Each "INPUT=1x128" fixes an input's shape.
  size_t input_shape_count;
  plumb_sink report;  // If set, receives a text that describes the dispatches and the memory plan.
  plumb_sink notes;   // If set, receives lines that add to the sentence of a failure.
  // If set, called as work proceeds, by one thread at a time. `total` is 0 when it is not known.
  void (*progress)(void *user, const char *stage, size_t done, size_t total);
  void *progress_user;
  const char *vulkan_features;  // "default" or "baseline".
  // "object" and "standalone" make the output an object file, whose symbols begin with `name`, by
  // default "model". `companion` must then be set, and receives the module or the header.
  const char *name;
  plumb_sink companion;
  // Names of passes, separated by commas: those after which `log` receives the IR, and those to
  // skip.
  const char *print_after, *disable_passes;
  plumb_sink log;
  const char
      *tile_class;  // As --tile-class takes it, such as "avx". Default: each processor's own.
  // Each "NAME=N" tunes the code for that size of a dynamic dimension, which still takes any size.
  const char *const *typical_dims;
  size_t typical_dim_count;
  // Rules such as "past_key_values.*=present.*", separated by commas. An input that matches the
  // left of one and the result that matches its right become a variable of the state.
  const char *state;
  const char *state_type;  // "f16", "bf16" or "f32": how float variables are stored.
  // Each "RESULT" or "RESULT=AXIS" keeps only the last position along that axis of the result, and
  // what only the others need is not computed. The default axis is the one before the last.
  const char *const *last_positions;
  size_t last_position_count;
  size_t state_capacity;  // For "standalone": the positions that a cache can hold. Default: 4096.
  // Each is "[SCOPE=]PATH", of a .safetensors, .gguf or .irpa file. They give the model's
  // parameters their values, and replace those of its own weights that have the same names.
  const char *const *parameters;
  size_t parameter_count;
  // If set, receives the weights as a safetensors file, and the module takes them as parameters.
  plumb_sink external_weights;
  // Above 0, each layer gets the fastest precision for which the results stay within this relative
  // RMS error. That runs the samples on this machine's CPU, and needs at least four.
  double max_error;
  const plumb_input_sample *samples;
  size_t sample_count;
  plumb_sink summary;               // If set, receives a table of the errors and the precisions.
  plumb_sink saved_precision_plan;  // If set, receives the choice as text.
  const char *precision_plan;       // Such a text, in place of `max_error` and the samples.
  const char *weights;  // "f16", "bf16", "int8" or "int4": large weights are rounded and stored so.
  // "tosa". With "litert", "single-after-layers" or "single", some or all of the rescales of a TOSA
  // model round once where it asks for twice.
  const char *rescale_rounding;
  // If set, receives the name of each file of external weights that an ONNX model is read from,
  // relative to the model's folder and followed by a zero byte.
  plumb_sink weight_files;
} plumb_compile_options;

// Compiles `source` and writes the result to `output`. Nothing is written before the compilation
// has succeeded. `options` and `error` may be NULL.
PLUMB_API plumb_status plumb_compile(const plumb_source *source,
                                     const plumb_compile_options *options, plumb_sink output,
                                     plumb_error *error);

// The same, into a file that appears whole or not at all: a failure leaves the previous one.
PLUMB_API plumb_status plumb_compile_to_file(const plumb_source *source,
                                             const plumb_compile_options *options, const char *path,
                                             plumb_error *error);

// Removes the temporary files of the compilations in progress. It is safe in a signal handler, and
// meant for one that goes on to exit.
PLUMB_API void plumb_compile_abandon(void);

#ifdef __cplusplus
}
#endif
#endif
