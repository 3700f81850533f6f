// The extension module, its exceptions, and the life of a Function.
#include "native.h"

#include <structmember.h>

PyObject *native_ndarray, *native_device_tensor, *native_empty, *native_dtype_name;
PyObject *native_state_type, *native_cancellation_type, *native_input_error;
static PyObject *general_error, *state_full_error, *cancelled_error;

static PyObject *exception_for(plumb_status status) {
  switch (status) {
    case PLUMB_OUT_OF_MEMORY: return PyExc_MemoryError;
    case PLUMB_SIZE_MISMATCH:
    case PLUMB_TYPE_MISMATCH:
    case PLUMB_SHAPE_MISMATCH:
    case PLUMB_CHECK_FAILED: return native_input_error;
    case PLUMB_STATE_FULL: return state_full_error;
    case PLUMB_CANCELLED: return cancelled_error;
    default: return general_error;
  }
}

bool native_check(plumb_status status, const plumb_error *error) {
  if (status != PLUMB_OK) PyErr_Format(exception_for(status), "%s", error->message);
  return status == PLUMB_OK;
}

// `source` is a path as a str, and otherwise holds the module.
static bool open_model(native_function *f, PyObject *source, const plumb_options *options) {
  PyObject *encoded = NULL;
  Py_buffer memory = {0};
  if (PyUnicode_Check(source) ? !PyUnicode_FSConverter(source, (void *)&encoded)
                              : PyObject_GetBuffer(source, &memory, PyBUF_SIMPLE) != 0)
    return false;
  const char *path = encoded ? PyBytes_AsString(encoded) : NULL;
  plumb_error error;
  PyThreadState *thread = PyEval_SaveThread();
  plumb_status status =
      path ? plumb_model_open(path, options, &f->model, &error)
           : plumb_model_open_memory(memory.buf, memory.len, options, &f->model, &error);
  PyEval_RestoreThread(thread);
  Py_XDECREF(encoded);
  PyBuffer_Release(&memory);
  // A parameter of the wrong type or shape is no fault of an input.
  bool is_mismatch = exception_for(status) == native_input_error;
  return native_check(is_mismatch ? PLUMB_INVALID_ARGUMENT : status, &error);
}

// The contents of a tuple of bytes, in a list that the caller frees. NULL after an exception.
static const char **strings_of(PyObject *tuple) {
  Py_ssize_t count = PyTuple_Size(tuple);
  char **strings = (char **)PyMem_Calloc((size_t)count + 1, sizeof *strings);
  if (!strings) PyErr_NoMemory();
  for (Py_ssize_t i = 0; strings && i < count; i++) {
    if (PyBytes_AsStringAndSize(PyTuple_GetItem(tuple, i), &strings[i], NULL) == 0) continue;
    PyMem_Free((void *)strings);
    return NULL;
  }
  return (const char **)strings;
}

static const char pool_name[] = "plumb._native.pool";

static void close_pool(PyObject *capsule) {
  plumb_pool_close(PyCapsule_GetPointer(capsule, pool_name));
}

// `user` is GOMP_parallel, which the OpenMP runtimes of GCC, LLVM and Intel all have.
static void in_openmp(void *user, size_t threads, void (*task)(void *), void *argument) {
  ((void (*)(void (*)(void *), void *, unsigned, unsigned))user)(task, argument, threads, 0);
}

static PyObject *open_pool(PyObject *module, PyObject *arguments) {
  (void)module;
  Py_ssize_t threads;
  PyObject *address;
  if (!PyArg_ParseTuple(arguments, "nO:pool", &threads, &address)) return NULL;
  plumb_pool_options options = {
      .size = sizeof options, .threads = threads, .user = PyLong_AsVoidPtr(address)};
  options.parallel = options.user ? in_openmp : NULL;
  plumb_pool *pool;
  plumb_error error;
  if (PyErr_Occurred() || !native_check(plumb_pool_open(&options, &pool, &error), &error))
    return NULL;
  PyObject *capsule = PyCapsule_New(pool, pool_name, close_pool);
  if (!capsule) plumb_pool_close(pool);
  return capsule;
}

// `threads` is their number, or a pool to borrow.
static bool take_threads(PyObject *threads, plumb_options *options) {
  if (PyCapsule_CheckExact(threads)) {
    options->pool = PyCapsule_GetPointer(threads, pool_name);
    return options->pool;
  }
  Py_ssize_t count = PyNumber_AsSsize_t(threads, PyExc_OverflowError);
  if (count < 0 && !PyErr_Occurred())
    PyErr_Format(PyExc_ValueError, "threads cannot be %zd", count);
  options->threads = count;
  return count >= 0;
}

static PyObject *open_function(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
  static char *names[] = {"source",   "mapped", "device",     "variant", "threads",
                          "function", "seed",   "parameters", NULL};
  plumb_options options = {.size = sizeof options};
  PyObject *source, *threads, *seed, *files;
  int mapped;
  const char *function;
  if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "OpzzOzOO!:load", names, &source, &mapped,
                                   &options.device, &options.variant, &threads, &function, &seed,
                                   &PyTuple_Type, &files))
    return NULL;
  if (!take_threads(threads, &options)) return NULL;
  options.flags = mapped && PyUnicode_Check(source) ? PLUMB_OPEN_MAP : 0;
  uint64_t key = seed == Py_None ? 0 : PyLong_AsUnsignedLongLong(seed);
  options.parameter_count = (size_t)PyTuple_Size(files);
  options.parameters = PyErr_Occurred() ? NULL : strings_of(files);
  native_function *f = options.parameters ? (native_function *)PyType_GenericAlloc(type, 0) : NULL;
  if (f) {
    f->is_seeded = seed != Py_None;
    f->seed = key;
    f->pool = options.pool ? Py_NewRef(threads) : NULL;
    if (!(open_model(f, source, &options) && native_add_caller(f, function))) Py_CLEAR(f);
  }
  PyMem_Free((void *)options.parameters);
  return (PyObject *)f;
}

static PyObject *select_function(PyObject *self, PyObject *arguments) {
  const native_function *from = (native_function *)self;
  const char *name;
  if (!PyArg_ParseTuple(arguments, "s:select", &name)) return NULL;
  native_function *f = (native_function *)PyType_GenericAlloc(Py_TYPE(self), 0);
  if (!f) return NULL;
  f->model = from->model;
  f->owner = Py_NewRef(from->owner ? from->owner : self);
  f->is_seeded = from->is_seeded;
  f->seed = from->seed;
  if (!native_add_caller(f, name)) Py_CLEAR(f);
  return (PyObject *)f;
}

static PyObject *release_memory(PyObject *self, PyObject *unused) {
  (void)unused;
  native_close_callers((native_function *)self);
  Py_RETURN_NONE;
}

static PyObject *copy_module(PyObject *self, PyObject *unused) {
  (void)unused;
  const plumb_model *model = ((native_function *)self)->model;
  size_t size = plumb_model_describe(model)->module_bytes;
  PyObject *bytes = PyBytes_FromStringAndSize(NULL, size);
  plumb_error error;
  if (bytes &&
      !native_check(plumb_model_copy_module(model, PyBytes_AsString(bytes), size, &error), &error))
    Py_CLEAR(bytes);
  return bytes;
}

static void close_function(PyObject *self) {
  native_function *f = (native_function *)self;
  PyObject *type = (PyObject *)Py_TYPE(self);
  native_close_callers(f);
  if (f->owner) Py_DECREF(f->owner);
  else plumb_model_close(f->model);
  Py_XDECREF(f->pool);
  PyObject_Free(self);
  Py_DECREF(type);
}

static PyMethodDef function_methods[] = {
    {"run", (PyCFunction)(void (*)(void))native_run, METH_FASTCALL},
    {"select", select_function, METH_VARARGS},
    {"describe", native_describe, METH_NOARGS},
    {"state", native_create_state, METH_O},
    {"release_memory", release_memory, METH_NOARGS},
    {"copy_module", copy_module, METH_NOARGS},
    {0},
};
static PyMemberDef function_members[] = {
    {"runs", T_ULONGLONG, offsetof(native_function, runs)},
    {0},
};
static PyType_Slot function_slots[] = {
    {Py_tp_new, (void *)open_function},
    {Py_tp_dealloc, (void *)close_function},
    {Py_tp_methods, function_methods},
    {Py_tp_members, function_members},
    {0},
};
static PyType_Spec function_spec = {"plumb._native.Function", sizeof(native_function), 0,
                                    Py_TPFLAGS_DEFAULT, function_slots};

static PyMethodDef module_methods[] = {{"devices", native_devices, METH_NOARGS},
                                       {"read_dlpack", native_read_dlpack, METH_O},
                                       {"pool", open_pool, METH_VARARGS},
                                       {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "plumb._native", NULL, -1, module_methods};

static bool import(PyObject **out, const char *module_name, const char *name) {
  PyObject *module = PyImport_ImportModule(module_name);
  *out = module ? PyObject_GetAttrString(module, name) : NULL;
  Py_XDECREF(module);
  return *out;
}

PyMODINIT_FUNC PyInit__native(void) {  // NOLINT(misc-use-internal-linkage)
  native_dtype_name = PyUnicode_InternFromString("dtype");
  bool ok = native_dtype_name && import(&native_ndarray, "numpy", "ndarray") &&
            import(&native_empty, "numpy", "empty") &&
            import(&native_device_tensor, "plumb._cuda", "DeviceTensor") &&
            import(&general_error, "plumb._errors", "Error") &&
            import(&native_input_error, "plumb._errors", "InputError") &&
            import(&cancelled_error, "plumb._errors", "CancelledError") &&
            import(&state_full_error, "plumb._errors", "StateFullError") &&
            (native_state_type = PyType_FromSpec(&native_state_spec)) &&
            (native_cancellation_type = PyType_FromSpec(&native_cancellation_spec));
  PyObject *module = ok ? PyModule_Create(&definition) : NULL;
  PyObject *type = module ? PyType_FromSpec(&function_spec) : NULL;
  if (!type || PyModule_AddObjectRef(module, "Function", type) != 0 ||
      PyModule_AddObjectRef(module, "State", native_state_type) != 0 ||
      PyModule_AddObjectRef(module, "Cancellation", native_cancellation_type) != 0 ||
      PyModule_AddStringConstant(module, "version", plumb_version()) != 0)
    Py_CLEAR(module);
  Py_XDECREF(type);
  return module;
}
