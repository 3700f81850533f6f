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
static bool view_array(PyObject *array, PyObject *dtype, plumb_type type, Py_buffer *view) {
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
void native_describe_buffer(const Py_buffer *view, plumb_tensor *tensor) {
  for (int i = 0; i < view->ndim && i < PLUMB_MAX_RANK; i++) tensor->shape[i] = view->shape[i];
  tensor->rank = view->ndim;
  tensor->data = view->buf;
  tensor->size = view->len;
}

static bool has_shape_of(const Py_buffer *view, const plumb_tensor *tensor) {
  bool is_same = tensor->rank == (uint32_t)view->ndim;
  for (int i = 0; is_same && i < view->ndim && i < PLUMB_MAX_RANK; i++)
    is_same = tensor->shape[i] == view->shape[i];
  return is_same;
}

static void bind_input(native_caller *c, size_t index, plumb_type type) {
  c->foreseen &= has_shape_of(&c->views[index], &c->inputs[index]);
  native_describe_buffer(&c->views[index], &c->inputs[index]);
  c->inputs[index].type = type;
}

static bool bind_inputs(const plumb_function_info *info, native_caller *c, PyObject *arrays,
                        PyObject *dtypes) {
  for (size_t i = 0; i < info->input_count; i++) {
    plumb_type type = info->inputs[i]->type;
    if (!view_array(PyTuple_GetItem(arrays, i), PyTuple_GetItem(dtypes, i), type, &c->views[i]))
      return false;
    bind_input(c, i, type);
  }
  return true;
}

// The results' shapes change only with those of the inputs, or with the state.
static bool foresee_results(const plumb_function_info *info, native_caller *c) {
  if (c->foreseen && !info->uses_state) return true;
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

static PyObject *shape_of(const plumb_tensor *tensor) {
  PyObject *shape = PyTuple_New(tensor->rank);
  for (uint32_t i = 0; shape && i < tensor->rank; i++) {
    PyObject *extent = PyLong_FromLongLong(tensor->shape[i]);
    if (!extent || PyTuple_SetItem(shape, i, extent) != 0) Py_CLEAR(shape);
  }
  return shape;
}

PyObject *native_new_array(const plumb_tensor *like, PyObject *dtype) {
  PyObject *shape = shape_of(like);
  PyObject *array = shape ? PyObject_CallFunctionObjArgs(native_empty, shape, dtype, NULL) : NULL;
  Py_XDECREF(shape);
  return array;
}

// The array that a result goes to, with a view of it: `given`, or a new one if that is None.
static PyObject *array_for(const char *name, const plumb_tensor *result, PyObject *dtype,
                           PyObject *given, Py_buffer *view) {
  if (given == Py_None) {
    PyObject *array = native_new_array(result, dtype);
    if (array && PyObject_GetBuffer(array, view, PyBUF_WRITABLE) != 0) Py_CLEAR(array);
    return array;
  }
  if (view_array(given, dtype, result->type, view) && !view->readonly && has_shape_of(view, result))
    return Py_NewRef(given);
  PyObject *shape = PyErr_Occurred() ? NULL : shape_of(result);
  if (shape)
    PyErr_Format(native_input_error,
                 "out= for result '%s' must be a writable, C-contiguous array of %S with shape %S",
                 name, dtype, shape);
  Py_XDECREF(shape);
  return NULL;
}

// A tuple of arrays: copies of the context's results if `copying`, and otherwise room for them.
// `out` is None, or has an array or None for each.
static PyObject *new_results(const plumb_function_info *info, native_caller *c, PyObject *dtypes,
                             PyObject *out, bool copying) {
  PyObject *arrays = PyTuple_New(info->result_count);
  for (size_t i = 0; arrays && i < info->result_count; i++) {
    const plumb_tensor *result = copying ? plumb_context_result(c->context, i) : &c->results[i];
    Py_buffer *view = &c->views[info->input_count + i];
    PyObject *array = array_for(info->results[i]->name, result, PyTuple_GetItem(dtypes, i),
                                out == Py_None ? out : PyTuple_GetItem(out, i), view);
    if (!array || PyTuple_SetItem(arrays, i, array) != 0) {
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

static PyObject *compute(const plumb_function_info *info, native_caller *c, PyObject *dtypes,
                         PyObject *out) {
  if (!foresee_results(info, c)) return NULL;
  if (has_size_from_data(c->results, info->result_count)) {
    if (out != Py_None)
      return PyErr_Format(native_input_error,
                          "out= cannot be used, since only a run can tell the size of a result");
    return run(info, c, false) ? new_results(info, c, dtypes, out, true) : NULL;
  }
  PyObject *arrays = new_results(info, c, dtypes, out, false);
  if (arrays && !run(info, c, true)) Py_CLEAR(arrays);
  return arrays;
}

static bool is_tuple_of(PyObject *object, size_t count) {
  return PyTuple_Check(object) && (size_t)PyTuple_Size(object) == count;
}

PyObject *native_run(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
  native_function *f = (native_function *)self;
  const plumb_function_info *info = f->info;
  if (count != 5 || !is_tuple_of(arguments[0], info->input_count) ||
      !is_tuple_of(arguments[1], info->input_count) ||
      !is_tuple_of(arguments[2], info->result_count) ||
      (arguments[3] != Py_None &&
       !PyObject_TypeCheck(arguments[3], (PyTypeObject *)native_state_type)) ||
      (arguments[4] != Py_None && !is_tuple_of(arguments[4], info->result_count)))
    return PyErr_Format(PyExc_TypeError, "the arguments of run do not suit the signature");
  if (!f->idle && !native_add_caller(f, info->name)) return NULL;
  native_caller *c = f->idle;
  f->idle = c->next;
  PyObject *results = NULL;
  if (bind_inputs(info, c, arguments[0], arguments[1])) {
    plumb_context_set_run_number(c->context, f->runs++);
    plumb_context_set_state(c->context,
                            arguments[3] == Py_None ? NULL : ((native_state *)arguments[3])->state);
    results = compute(info, c, arguments[2], arguments[4]);
  } else if (!PyErr_Occurred()) {
    results = Py_NewRef(Py_None);
  }
  for (size_t i = 0; i < info->input_count + info->result_count; i++)
    PyBuffer_Release(&c->views[i]);
  make_idle(f, c);
  return results;
}
