// Plumb's runtime: open a compiled module, run it, close it.
//
// The runtime never prints, aborts or keeps globals, and writes no file but a pipeline cache that
// it is given. A call that can fail returns a status and, if `error` is not NULL, puts a sentence
// there. Every `close` accepts NULL.
//
// The interface can grow. An options struct begins with its own size, zero is the default of every
// other field, and NULL means all defaults. Structs that the runtime hands out are reached through
// pointers, one at a time, and may gain fields at their ends. Enums may gain values.
//
// A module holds native code: trust one as you would a shared library.
#ifndef PLUMB_RUNTIME_H
#define PLUMB_RUNTIME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifndef PLUMB_API
#if defined(__GNUC__) && !defined(_WIN32)
#define PLUMB_API __attribute__((visibility("default")))
#else
#define PLUMB_API
#endif
#endif

#ifdef __cplusplus
extern "C" {
#endif

// ---- Failures ----

typedef enum plumb_status {
  PLUMB_OK = 0,
  PLUMB_INVALID_ARGUMENT = 1,  // A call or an option makes no sense.
  PLUMB_INVALID_MODEL = 2,     // A model or module is damaged, or is not one.
  PLUMB_UNSUPPORTED = 3,       // Valid, but beyond this version of Plumb or this machine.
  PLUMB_IO_ERROR = 4,
  PLUMB_OUT_OF_MEMORY = 5,
  PLUMB_SIZE_MISMATCH = 6,   // A buffer's length does not suit its shape.
  PLUMB_INTERNAL = 7,        // A bug in Plumb.
  PLUMB_TYPE_MISMATCH = 8,   // An input has the wrong element type.
  PLUMB_SHAPE_MISMATCH = 9,  // An input has the wrong rank or dimension.
  PLUMB_CHECK_FAILED = 10,   // The inputs break a condition that the model needs.
  PLUMB_NOT_FOUND = 11,      // The module has no function, variant or device of that name.
  PLUMB_CANCELLED = 12,
  PLUMB_DEVICE_ERROR = 13,
  PLUMB_STATE_FULL = 14,  // A cache would outgrow its state's capacity.
} plumb_status;

// Written only by a call that fails.
typedef struct plumb_error {
  char message[1024];  // One sentence, with no line break and no final full stop.
  uint64_t reserved[4];
} plumb_error;

// The runtime's version, such as "0.1.0".
PLUMB_API const char *plumb_version(void);

// ---- Tensors ----

#define PLUMB_MAX_RANK 12
#define PLUMB_MAX_DIMENSION ((int64_t)1 << 40)

// Modules store these numbers.
typedef enum plumb_type {
  PLUMB_NO_TYPE = 0,
  PLUMB_BOOL = 1,  // One byte, 0 or 1.
  PLUMB_I8 = 2,
  PLUMB_I16 = 3,
  PLUMB_I32 = 4,
  PLUMB_I64 = 5,
  PLUMB_U8 = 6,
  PLUMB_U16 = 7,
  PLUMB_U32 = 8,
  PLUMB_U64 = 9,
  PLUMB_F16 = 10,
  PLUMB_BF16 = 11,
  PLUMB_F32 = 12,
  PLUMB_F64 = 13,
  PLUMB_CF32 = 14,  // Complex: the real part and then the imaginary one, aligned as one of them.
  PLUMB_CF64 = 15,
} plumb_type;

// The bytes in one element, or 0 if `type` is not one that this version knows.
PLUMB_API size_t plumb_type_size(plumb_type type);
// MLIR's spelling: "f32", "i64", "ui8", "i1"; and "cf32". "none" if `type` is not known.
PLUMB_API const char *plumb_type_name(plumb_type type);
// The type of a complex type's two parts. Any other type is its own.
PLUMB_API plumb_type plumb_part_type(plumb_type type);

typedef enum plumb_memory { PLUMB_HOST_MEMORY = 0, PLUMB_DEVICE_MEMORY = 1 } plumb_memory;

// Dense, row-major elements, aligned for their type. Start from all zeros.
//
// Only CUDA takes device memory: `data` is then an address in the GPU's primary context, aligned to
// 64, and whatever writes it must have ended before the run starts.
typedef struct plumb_tensor {
  plumb_type type;
  uint32_t rank;
  int64_t shape[PLUMB_MAX_RANK];
  void *data;   // Never written if this is an input. May be NULL if `size` is 0.
  size_t size;  // The bytes at `data`: exactly an input's length, and at least a result's.
  plumb_memory memory;
  uint32_t reserved[7];  // Must be zero.
} plumb_tensor;

// The bytes that the tensor's type and shape need, or SIZE_MAX if they are invalid or too many.
PLUMB_API size_t plumb_tensor_bytes(const plumb_tensor *tensor);

// ---- Memory and threads ----

// Where the runtime gets all its memory but mapped files, code pages, thread stacks and what
// a GPU's driver holds. With no functions, the system's. Several threads may call them at once.
typedef struct plumb_allocator {
  // `size` is not 0 and `alignment` is a power of two. NULL fails the call that needed the memory.
  void *(*allocate)(void *user, size_t size, size_t alignment);
  void (*release)(void *user, void *memory, size_t size);
  void *user;
} plumb_allocator;

// Threads that any number of models can share. They help one run or open at a time: one that finds
// them busy, or is in the child of a fork, proceeds on its caller's thread. Results are the same.
typedef struct plumb_pool plumb_pool;

typedef struct plumb_pool_options {
  size_t size;  // sizeof(plumb_pool_options).
  // Counts the caller's, so 1 starts none. Default: the performance cores that the process may use.
  size_t threads;
  plumb_allocator allocator;
  // Lends the application's threads, such as OpenMP's, and the pool then starts none. It must call
  // `task(argument)` from once to `threads` times, best on as many threads at once, and return when
  // all those calls have.
  void (*parallel)(void *user, size_t threads, void (*task)(void *), void *argument);
  void *user;
} plumb_pool_options;

PLUMB_API plumb_status plumb_pool_open(const plumb_pool_options *options, plumb_pool **out,
                                       plumb_error *error);
// Close the models that use a pool before the pool.
PLUMB_API void plumb_pool_close(plumb_pool *pool);
PLUMB_API size_t plumb_pool_threads(const plumb_pool *pool);

// ---- Devices ----

typedef struct plumb_device_info {
  const char *id;           // "cpu", "cuda://0": what plumb_options.device takes.
  const char *description;  // The driver's, or "".
  bool software;            // A GPU that the CPU only imitates.
} plumb_device_info;

// The info lasts until the call returns.
typedef void (*plumb_device_callback)(void *user, const plumb_device_info *device);
// Reports each device of this machine that this runtime has a driver for.
PLUMB_API void plumb_list_devices(plumb_device_callback callback, void *user);

// ---- Models ----

// An open module. It never changes, and any number of threads may use it at once. If it is on a
// GPU, the child of a fork can only close it.
typedef struct plumb_model plumb_model;

// The CPU code of a module, linked into the application. `plumb-compile --emit=object -o NAME.o`
// writes NAME.plumb, and an object file that defines `const plumb_kernels NAME_kernels`.
typedef struct plumb_kernels plumb_kernels;

// Bits of plumb_options.flags.
enum {
  // With PLUMB_OPEN_MAP, read all the weights once and compare their checksum. Without it they are
  // always verified, and every other byte is verified at every open.
  PLUMB_OPEN_VERIFY_WEIGHTS = 1,
  // Use the module where it lies, and trust its weights: a file is mapped, and memory is borrowed.
  // That opens at once, and processes share the weights, but the bytes must not change until the
  // model is closed. A module that does not start at a multiple of 64 is copied all the same.
  PLUMB_OPEN_MAP = 2,
};

typedef struct plumb_options {
  size_t size;  // sizeof(plumb_options).
  uint64_t flags;
  // "cpu", "vulkan", "cuda", "metal", one device such as "vulkan://1", or "auto", which tries real
  // GPUs first. Default: the CPU if the module has it, and otherwise the first device that works.
  const char *device;
  const char *variant;  // Such as "x86-64-v3". Default: the best that the device supports.
  size_t threads;       // The size of the model's own pool, as in plumb_pool_options.
  plumb_pool *pool;     // A pool to borrow instead.
  plumb_allocator allocator;
  // A file in which Vulkan's compiled kernels are kept from one process to the next. It is read
  // when the model opens, and replaced when it closes. Default: none.
  const char *pipeline_cache;
  // For a module that holds no CPU code. No memory is then made executable. Other kernels than
  // the module's own are refused.
  const plumb_kernels *kernels;
  // For a module whose weights lie outside it: each is "[SCOPE=]PATH", of a .safetensors, .gguf or
  // .irpa file. They are read while the model opens, and may be changed or removed afterwards.
  const char *const *parameters;
  size_t parameter_count;
} plumb_options;

// Reads the module into the model's own memory and verifies all of it, on the threads of the pool.
// The file may then be changed or removed. On a GPU the host's copy of the weights is freed again.
PLUMB_API plumb_status plumb_model_open(const char *path, const plumb_options *options,
                                        plumb_model **out, plumb_error *error);
// The same for a module that starts `offset` bytes into a file. Anything may follow it.
PLUMB_API plumb_status plumb_model_open_at(const char *path, uint64_t offset,
                                           const plumb_options *options, plumb_model **out,
                                           plumb_error *error);
// The same for a module in memory, at any alignment. `data` may be freed when the call returns.
PLUMB_API plumb_status plumb_model_open_memory(const void *data, size_t size,
                                               const plumb_options *options, plumb_model **out,
                                               plumb_error *error);
// Writes the module that a model on the CPU was opened from, to be opened again elsewhere. `size`
// must be the `module_bytes` of plumb_model_info. A model on a GPU no longer has it, and is
// refused.
PLUMB_API plumb_status plumb_model_copy_module(const plumb_model *model, void *data, size_t size,
                                               plumb_error *error);
// Close a model's contexts before the model.
PLUMB_API void plumb_model_close(plumb_model *model);

// Runs the default function. The caller sets `data` and `size` of each result, and the run sets its
// type, rank and shape, even when it then finds the buffer too short. Results may overlap neither
// each other nor an input. An integer input may differ from the signature in signedness if all its
// values fit both types, or if the signature's is signless.
PLUMB_API plumb_status plumb_model_run(plumb_model *model, const plumb_tensor *inputs,
                                       size_t input_count, plumb_tensor *results,
                                       size_t result_count, plumb_error *error);

// ---- What a model says of itself. All of it belongs to the model, and no string is NULL. ----

typedef struct plumb_tensor_info {
  const char *name;
  plumb_type type;
  // What the source declared. If that is PLUMB_I64 and `type` is PLUMB_I32, an input takes either.
  plumb_type source_type;
  uint32_t rank;
  int64_t shape[PLUMB_MAX_RANK];           // -1 where dynamic.
  const char *dimensions[PLUMB_MAX_RANK];  // A symbol or expression where dynamic, and else "".
  // An integer that is only a width, as MLIR's iN: unsigned values of that width pass as their
  // bits.
  bool signless;
  // Only for a variable of the state: its index in plumb_model_info, and the axis along which it is
  // appended to, or -1 if it is no cache.
  size_t variable;
  int32_t cache_axis;
} plumb_tensor_info;

typedef struct plumb_function_info {
  const char *name;
  const plumb_tensor_info *const *inputs, *const *results;
  size_t input_count, result_count;
  const char *const *symbols;  // The names of the inputs' dynamic dimensions.
  size_t symbol_count;
  const char *const *conditions;  // What a run checks at entry, such as "length <= 512".
  size_t condition_count;
  bool uses_state;  // Its context needs a plumb_state.
  // The variables that it reads and writes, under the source model's names for those tensors.
  const plumb_tensor_info *const *state_inputs, *const *state_results;
  size_t state_input_count, state_result_count;
} plumb_function_info;

typedef struct plumb_model_info {
  const plumb_function_info *const *functions;  // The first is the default.
  size_t function_count;
  const char *const *metadata_keys, *const *metadata_values;  // The source model's own.
  size_t metadata_count;
  uint32_t format_version;
  const char *compiler_version, *compiler_flags, *precision;
  const char *source_name, *source_hash;
  const char *device, *variant;  // What this open chose.
  size_t threads;
  uint64_t module_bytes, weight_bytes;
  const char *device_id, *device_description;  // As in plumb_device_info.
  const char *graph_hash;  // Like `source_hash`, but the same if the model was only saved again.
  const plumb_tensor_info *const *variables;  // The tensors that a state of this model holds.
  size_t variable_count;
  const char *precision_plan;  // What --save-precision-plan would write, or "".
} plumb_model_info;

PLUMB_API const plumb_model_info *plumb_model_describe(const plumb_model *model);

// ---- Watching a run ----

// One buffer of a launch. In a stripped module the strings are "" and the tensor has no type.
typedef struct plumb_launch_value {
  const char *name;        // The source value, or "" for one that the compiler made.
  const char *layout;      // How it differs from the source value, or "" if it does not.
  const char *shape_text;  // Its symbolic shape.
  plumb_tensor tensor;     // In host memory, to be read only.
  bool written;            // The launch writes it.
  bool constant;           // It is a weight.
  bool scratch;            // It only joins launches that are to be judged as one.
  // The source value within `tensor`, with the layout undone: its element i is element
  // `offset + sum(i[k] * strides[k])`. Check that against the size before reading it.
  uint32_t source_rank;
  int64_t source_shape[PLUMB_MAX_RANK], source_strides[PLUMB_MAX_RANK], source_offset;
} plumb_launch_value;

typedef struct plumb_launch_event {
  size_t index;  // Which of the program's launches: a loop reports the same one many times.
  const char *kernel;
  const char *const *nodes;  // The source nodes that it computes, in the model's order.
  size_t node_count;
  const plumb_launch_value *const *values;
  size_t value_count;
  uint64_t start_ns, duration_ns;  // `start_ns` counts from the start of the run.
  uint64_t work_items;
  uint64_t operations, bytes;  // Arithmetic done, and memory read and written. 0 if stripped.
  bool winograd;  // It is a transform of Winograd's convolution, which rounds more than a direct
                  // sum.
} plumb_launch_event;

// Called on the thread that started the run, when a launch has ended and before the next starts.
// A launch with no work is passed over. The event lasts until the call returns.
typedef void (*plumb_launch_callback)(void *user, const plumb_launch_event *event);

// ---- Contexts ----

// One caller's function, working memory and results. One thread at a time may use it. A run
// allocates only when it needs more memory than any before it.
typedef struct plumb_context plumb_context;

// Bits of plumb_context_options.flags. Only the last changes the results of a correct module.
enum {
  PLUMB_RUN_SERIALIZE = 1,   // Put a barrier after every launch.
  PLUMB_RUN_POISON = 2,      // Fill the arena and the results with 0xff, a NaN, before each run.
  PLUMB_RUN_TIMES_ONLY = 4,  // The callback's tensors have no data, which spares a GPU the copies.
  PLUMB_RUN_DEVICE_RESULTS = 8,  // plumb_context_run leaves its results in device memory.
  PLUMB_RUN_SEEDED = 16,         // Use `seed` even if it is 0.
};

typedef struct plumb_context_options {
  size_t size;  // sizeof(plumb_context_options).
  uint64_t flags;
  const char *function;
  plumb_launch_callback on_launch;
  void *user;
  // Each of this many launches, from the first of a run on, starts ahead of all others since the
  // last barrier. That changes the results only of a module that lacks one.
  size_t overtaking;
  // Makes the draws of random operators repeatable: they then depend only on this and on the run's
  // number. Default: no two runs draw alike, but for nodes that have a seed of their own.
  uint64_t seed;
} plumb_context_options;

PLUMB_API plumb_status plumb_context_open(plumb_model *model, const plumb_context_options *options,
                                          plumb_context **out, plumb_error *error);
PLUMB_API void plumb_context_close(plumb_context *context);
PLUMB_API const plumb_function_info *plumb_context_function(const plumb_context *context);

// Runs the function, and leaves its results in the context.
PLUMB_API plumb_status plumb_context_run(plumb_context *context, const plumb_tensor *inputs,
                                         size_t input_count, plumb_error *error);
// A result of the last run, which lasts until the next starts and so cannot be its input. NULL if
// there is no such result, or that run failed.
PLUMB_API const plumb_tensor *plumb_context_result(const plumb_context *context, size_t index);

// Runs the function into the caller's buffers, as plumb_model_run does.
PLUMB_API plumb_status plumb_context_run_into(plumb_context *context, const plumb_tensor *inputs,
                                              size_t input_count, plumb_tensor *results,
                                              size_t result_count, plumb_error *error);

// Copies a tensor to device memory that the context keeps for input `index`, and describes that in
// `out`, which any run may take as an input. It lasts until the next upload for that input.
PLUMB_API plumb_status plumb_context_upload(plumb_context *context, size_t index,
                                            const plumb_tensor *tensor, plumb_tensor *out,
                                            plumb_error *error);

// Runs nothing, and reads only the inputs' types and shapes. Overwrites each result with its type,
// shape and size, and no data. A dimension that only a run can tell is -1, and the size then 0.
// Like a run, this ends the life of the last run's results.
PLUMB_API plumb_status plumb_context_result_shapes(plumb_context *context,
                                                   const plumb_tensor *inputs, size_t input_count,
                                                   plumb_tensor *results, size_t result_count,
                                                   plumb_error *error);

// Runs are numbered from 0, and each that succeeds adds one. This sets the number of the next, to
// repeat its seeded draws or to share one sequence of them among several contexts.
PLUMB_API void plumb_context_set_run_number(plumb_context *context, uint64_t number);

// Makes the run in progress, or else the next one, end soon with PLUMB_CANCELLED. The context stays
// usable. Any thread or signal handler may call this. A GPU first ends its current submission.
PLUMB_API void plumb_context_cancel(plumb_context *context);

// The bytes of arena that the context holds for temporaries.
PLUMB_API size_t plumb_context_arena_bytes(const plumb_context *context);

// ---- State ----

// What a model keeps from one run to the next, such as a KV cache. It lies on the model's device,
// and all the model's functions can use it. Any number of states may share a model, but one thread
// at a time may use each. A run that fails or is cancelled leaves its state as it was.
typedef struct plumb_state plumb_state;

#define PLUMB_DEFAULT_CAPACITY 4096

// `capacity` is the most positions that a cache can hold, or 0 for the default.
PLUMB_API plumb_status plumb_state_create(plumb_model *model, size_t capacity, plumb_state **out,
                                          plumb_error *error);
// Destroy a model's states before the model. Accepts NULL.
PLUMB_API void plumb_state_destroy(plumb_state *state);

// The context's later runs read and update this state, which may be NULL.
PLUMB_API void plumb_context_set_state(plumb_context *context, plumb_state *state);

// Runs nothing, and reads only the inputs' types and shapes. Each variable that the function reads
// and that has not been used yet gets its memory and its initial value, as in a first run.
PLUMB_API plumb_status plumb_context_prepare_state(plumb_context *context,
                                                   const plumb_tensor *inputs, size_t input_count,
                                                   plumb_error *error);

PLUMB_API size_t plumb_state_capacity(const plumb_state *state);
// The positions in its longest cache.
PLUMB_API size_t plumb_state_length(const plumb_state *state);
// Forgets all but the first `length` positions of each cache. A state with recurrent variables,
// such as an LSTM's, cannot be rewound, and is refused.
PLUMB_API plumb_status plumb_state_truncate(plumb_state *state, size_t length, plumb_error *error);
// Makes it as it was when it was created. It keeps its memory.
PLUMB_API plumb_status plumb_state_reset(plumb_state *state, plumb_error *error);
// Creates a state with the same contents and capacity.
PLUMB_API plumb_status plumb_state_copy(plumb_state *state, plumb_state **out, plumb_error *error);

// Copies variable `index` of plumb_model_info into the caller's `data` and `size`. It sets the
// type, rank and shape, even when it then finds the buffer too short. In a variable that has not
// been used yet, each dynamic dimension is 0.
PLUMB_API plumb_status plumb_state_get(plumb_state *state, size_t index, plumb_tensor *out,
                                       plumb_error *error);
// Replaces that variable by a copy of a tensor in host memory.
PLUMB_API plumb_status plumb_state_set(plumb_state *state, size_t index, const plumb_tensor *value,
                                       plumb_error *error);

#ifdef __cplusplus
}
#endif
#endif
