// plumb._native: the runtime, for Python. It keeps to the stable ABI and reaches NumPy through the
// buffer protocol, so one build serves every later Python and NumPy. What to convert, and how to
// name things, is decided in the package's Python.
#ifndef PLUMB_TOOLS_PYTHON_NATIVE_H
#define PLUMB_TOOLS_PYTHON_NATIVE_H

#include <Python.h>
#include <plumb/runtime.h>

typedef struct native_caller native_caller;

// One function of an open module. The GIL guards `idle` and `runs`, and nothing else changes.
typedef struct native_function {
  PyObject ob_base;
  plumb_model *model;
  PyObject *owner;  // The function that opened `model` and will close it, or NULL for that one.
  PyObject *pool;   // The capsule of the threads that `model` borrows, or NULL.
  const plumb_function_info *info;
  native_caller *idle;  // A list with an entry for each call that has ever run at one time.
  bool is_seeded;
  uint64_t seed;
  uint64_t runs;  // The callers share one sequence of run numbers, so that none repeats a draw.
} native_function;

// A state. It keeps alive the function that created it, and so the model.
typedef struct native_state {
  PyObject ob_base;
  plumb_state *state;
  PyObject *function;
} native_state;
extern PyType_Spec native_state_spec;

// A run in progress that a Cancellation can end.
typedef struct native_watch {
  struct native_watch *next;
  plumb_context *context;
  bool was_cancelled;
} native_watch;

typedef struct native_cancellation {
  PyObject ob_base;
  bool is_set;
  native_watch *watches;
} native_cancellation;
extern PyType_Spec native_cancellation_spec;

void native_begin_watch(native_cancellation *cancellation, native_watch *watch);
void native_end_watch(native_cancellation *cancellation, const native_watch *watch);

// Set when the extension is imported.
extern PyObject *native_state_type, *native_cancellation_type, *native_input_error;
extern PyObject *native_ndarray, *native_device_tensor, *native_empty, *native_dtype_name;

// Raises the exception that suits `status`. Returns whether that was PLUMB_OK.
bool native_check(plumb_status status, const plumb_error *error);

// Adds an idle caller of the function `name`, or of the default one, and so sets `info`.
bool native_add_caller(native_function *function, const char *name);
void native_close_callers(native_function *function);

// A new tuple.
PyObject *native_integers(const int64_t *values, size_t count);
// A new NumPy array of the tensor's shape.
PyObject *native_new_array(const plumb_tensor *like, PyObject *dtype);
// Gives the tensor the shape and the data of a dense buffer.
void native_describe_buffer(const Py_buffer *view, plumb_tensor *tensor);
// The same for an array or a DeviceTensor, if `device` can use it where it lies as a tensor of
// the type that `tensor` has. If that cannot be told, an exception is set. Release `view` later.
bool native_describe_tensor(PyObject *object, PyObject *dtype, const char *device, Py_buffer *view,
                            plumb_tensor *tensor);
// read_dlpack(capsule), as _native.pyi has it.
PyObject *native_read_dlpack(PyObject *module, PyObject *capsule);

// Function.run, as _native.pyi has it.
PyObject *native_run(PyObject *self, PyObject *const *arguments, Py_ssize_t count);

// Function.state(capacity).
PyObject *native_create_state(PyObject *self, PyObject *capacity);

// The signature and the module's facts, as a new dict.
PyObject *native_describe(PyObject *self, PyObject *unused);
// The machine's devices, as a new list.
PyObject *native_devices(PyObject *module, PyObject *unused);

#endif
