// One call from Python. The kernels read the caller's arrays and write into new ones, with no GIL.
#include <string.h>

#include "native.h"

// What one call at a time needs. It is kept for the next, which then finds its plan made.
struct native_caller {
  native_caller *next;
  plumb_context *context;
  plumb_tensor *inputs, *results;  // One array.
  Py_buffer *views;                // Of the same tensors, during a call.
  bool foreseen;                   // `results` has the shapes that follow from those in `inputs`.
};

static void close_caller(native_caller *c) {
  plumb_context_close(c->context);
  PyMem_Free(c->inputs);
  PyMem_Free(c->views);
  PyMem_Free(c);
}

void native_close_callers(native_function *f) {
  while (f->idle) {
    native_caller *c = f->idle;
    f->idle = c->next;
    close_caller(c);
  }
}

static void make_idle(native_function *f, native_caller *c) {
  c->next = f->idle;
  f->idle = c;
}

static bool allocated(const void *memory) { return memory || PyErr_NoMemory(); }

static bool open_caller(native_function *f, native_caller *c, const char *name) {
  plumb_context_options options = {.size = sizeof options,
                                   .flags = f->is_seeded ? PLUMB_RUN_SEEDED : 0,
                                   .function = name,
                                   .seed = f->seed};
  plumb_error error;
  if (!native_check(plumb_context_open(f->model, &options, &c->context, &error), &error))
    return false;
  if (!f->info) f->info = plumb_context_function(c->context);
  size_t count = f->info->input_count + f->info->result_count;
  c->inputs = PyMem_Calloc(count, sizeof *c->inputs);
  c->views = PyMem_Calloc(count, sizeof *c->views);
  if (!allocated(c->inputs) || !allocated(c->views)) return false;
  c->results = c->inputs + f->info->input_count;
  return true;
}

bool native_add_caller(native_function *f, const char *name) {
  native_caller *c = PyMem_Calloc(1, sizeof *c);
  if (!allocated(c)) return false;
  bool opened = open_caller(f, c, name);
  if (opened) make_idle(f, c);
  else close_caller(c);
  return opened;
}

// Whether the kernels can read `array` where it lies. If that cannot be told, an exception is set.
static bool view_input(PyObject *array, PyObject *dtype, plumb_type type, Py_buffer *view) {
  if (!PyObject_TypeCheck(array, (PyTypeObject *)native_ndarray)) return false;
  PyObject *given = PyObject_GetAttr(array, native_dtype_name);
  bool same_type = given && PyObject_RichCompareBool(given, dtype, Py_EQ) == 1;
  Py_XDECREF(given);
  // The format is not asked for, because the buffer protocol cannot spell bf16.
  if (!same_type || PyObject_GetBuffer(array, view, PyBUF_STRIDES) != 0) return false;
  bool aligned = !view->len || (uintptr_t)view->buf % plumb_type_size(plumb_part_type(type)) == 0;
  return aligned && PyBuffer_IsContiguous(view, 'C');
}

// A rank beyond the greatest is passed on, for the runtime to refuse.
static void bind_input(native_caller *c, size_t index, plumb_type type) {
  const Py_buffer *view = &c->views[index];
  plumb_tensor *tensor = &c->inputs[index];
  c->foreseen &= tensor->rank == (uint32_t)view->ndim;
  for (int i = 0; i < view->ndim && i < PLUMB_MAX_RANK; i++) {
    c->foreseen &= tensor->shape[i] == view->shape[i];
    tensor->shape[i] = view->shape[i];
  }
  tensor->type = type;
  tensor->rank = view->ndim;
  tensor->data = view->buf;
  tensor->size = view->len;
}

static bool bind_inputs(const plumb_function_info *info, native_caller *c, PyObject *arrays,
                        PyObject *dtypes) {
  for (size_t i = 0; i < info->input_count; i++) {
    plumb_type type = info->inputs[i]->type;
    if (!view_input(PyTuple_GetItem(arrays, i), PyTuple_GetItem(dtypes, i), type, &c->views[i]))
      return false;
    bind_input(c, i, type);
  }
  return true;
}

// Asking discards the context's plan, so it is done only when a shape has changed.
static bool foresee_results(const plumb_function_info *info, native_caller *c) {
  if (c->foreseen) return true;
  plumb_error error;
  c->foreseen = native_check(plumb_context_result_shapes(c->context, c->inputs, info->input_count,
                                                         c->results, info->result_count, &error),
                             &error);
  return c->foreseen;
}

static bool has_size_from_data(const plumb_tensor *tensors, size_t count) {
  for (size_t i = 0; i < count; i++)
    for (uint32_t axis = 0; axis < tensors[i].rank; axis++)
      if (tensors[i].shape[axis] < 0) return true;
  return false;
}

static PyObject *new_array(const plumb_tensor *like, PyObject *dtype) {
  PyObject *shape = PyTuple_New(like->rank);
  for (uint32_t i = 0; shape && i < like->rank; i++) {
    PyObject *extent = PyLong_FromLongLong(like->shape[i]);
    if (!extent || PyTuple_SetItem(shape, i, extent) != 0) Py_CLEAR(shape);
  }
  PyObject *array = shape ? PyObject_CallFunctionObjArgs(native_empty, shape, dtype, NULL) : NULL;
  Py_XDECREF(shape);
  return array;
}

// A tuple of arrays: copies of the context's results if `copying`, and otherwise room for them.
static PyObject *new_results(const plumb_function_info *info, native_caller *c, PyObject *dtypes,
                             bool copying) {
  PyObject *arrays = PyTuple_New(info->result_count);
  for (size_t i = 0; arrays && i < info->result_count; i++) {
    const plumb_tensor *result = copying ? plumb_context_result(c->context, i) : &c->results[i];
    Py_buffer *view = &c->views[info->input_count + i];
    PyObject *array = new_array(result, PyTuple_GetItem(dtypes, i));
    if (!array || PyTuple_SetItem(arrays, i, array) != 0 ||
        PyObject_GetBuffer(array, view, PyBUF_WRITABLE) != 0) {
      Py_DECREF(arrays);
      return NULL;
    }
    if (copying && view->len) memcpy(view->buf, result->data, view->len);
    c->results[i].data = view->buf;
    c->results[i].size = view->len;
  }
  return arrays;
}

static bool run(const plumb_function_info *info, native_caller *c, bool into_results) {
  plumb_error error;
  PyThreadState *thread = PyEval_SaveThread();
  plumb_status status = into_results
                            ? plumb_context_run_into(c->context, c->inputs, info->input_count,
                                                     c->results, info->result_count, &error)
                            : plumb_context_run(c->context, c->inputs, info->input_count, &error);
  PyEval_RestoreThread(thread);
  return native_check(status, &error);
}

static PyObject *compute(const plumb_function_info *info, native_caller *c, PyObject *dtypes) {
  if (!foresee_results(info, c)) return NULL;
  if (has_size_from_data(c->results, info->result_count))
    return run(info, c, false) ? new_results(info, c, dtypes, true) : NULL;
  PyObject *arrays = new_results(info, c, dtypes, false);
  if (arrays && !run(info, c, true)) Py_CLEAR(arrays);
  return arrays;
}

static bool is_tuple_of(PyObject *object, size_t count) {
  return PyTuple_Check(object) && (size_t)PyTuple_Size(object) == count;
}

PyObject *native_run(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
  native_function *f = (native_function *)self;
  const plumb_function_info *info = f->info;
  if (count != 3 || !is_tuple_of(arguments[0], info->input_count) ||
      !is_tuple_of(arguments[1], info->input_count) ||
      !is_tuple_of(arguments[2], info->result_count))
    return PyErr_Format(PyExc_TypeError, "run takes three tuples that suit the signature");
  if (!f->idle && !native_add_caller(f, info->name)) return NULL;
  native_caller *c = f->idle;
  f->idle = c->next;
  PyObject *results = NULL;
  if (bind_inputs(info, c, arguments[0], arguments[1])) {
    plumb_context_set_run_number(c->context, f->runs++);
    results = compute(info, c, arguments[2]);
  } else if (!PyErr_Occurred()) {
    results = Py_NewRef(Py_None);
  }
  for (size_t i = 0; i < info->input_count + info->result_count; i++)
    PyBuffer_Release(&c->views[i]);
  make_idle(f, c);
  return results;
}
