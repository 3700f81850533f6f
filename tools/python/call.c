// One call from Python. The kernels read the caller's arrays and write into new ones, with no GIL.
#include <string.h>

#include "native.h"

// What one call at a time needs. It is kept for the next, which then finds its plan made.
struct native_caller {
  native_caller *next;
  plumb_context *context;
  const char *device;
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
  c->device = plumb_model_describe(f->model)->device_id;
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

static bool have_same_shape(const plumb_tensor *a, const plumb_tensor *b) {
  bool is_same = a->rank == b->rank;
  for (uint32_t i = 0; is_same && i < a->rank && i < PLUMB_MAX_RANK; i++)
    is_same = a->shape[i] == b->shape[i];
  return is_same;
}

static bool bind_inputs(const plumb_function_info *info, native_caller *c, PyObject *tensors,
                        PyObject *dtypes) {
  for (size_t i = 0; i < info->input_count; i++) {
    plumb_tensor input = {.type = info->inputs[i]->type};
    if (!native_describe_tensor(PyTuple_GetItem(tensors, i), PyTuple_GetItem(dtypes, i), c->device,
                                &c->views[i], &input))
      return false;
    c->foreseen &= have_same_shape(&input, &c->inputs[i]);
    c->inputs[i] = input;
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

// Makes `result` lie in `given`, or in a new array if that is None, and returns the one that it
// chose. `result` is as it was after a failure.
static PyObject *place_result(const char *name, plumb_tensor *result, PyObject *dtype,
                              PyObject *given, const char *device, Py_buffer *view) {
  PyObject *array = given == Py_None ? native_new_array(result, dtype) : Py_NewRef(given);
  if (!array) return NULL;
  plumb_tensor place = {.type = result->type};
  if (native_describe_tensor(array, dtype, device, view, &place) &&
      !(view->obj && view->readonly) && have_same_shape(&place, result)) {
    *result = place;
    return array;
  }
  Py_DECREF(array);
  PyObject *shape = PyErr_Occurred() ? NULL : native_integers(result->shape, result->rank);
  if (shape)
    PyErr_Format(native_input_error,
                 "out= for result '%s' must be a writable, C-contiguous array of %S with shape %S",
                 name, dtype, shape);
  Py_XDECREF(shape);
  return NULL;
}

// What `out` has for a result: it is None, a tuple, or a function of the result's index and shape.
static PyObject *given_for(PyObject *out, size_t index, const plumb_tensor *result) {
  if (out == Py_None) return Py_NewRef(out);
  if (PyTuple_Check(out)) return Py_NewRef(PyTuple_GetItem(out, index));
  PyObject *shape = native_integers(result->shape, result->rank);
  return PyObject_CallFunction(out, "nN", (Py_ssize_t)index, shape);
}

// A tuple of arrays: copies of the context's results if `copying`, and otherwise room for them.
static PyObject *new_results(const plumb_function_info *info, native_caller *c, PyObject *dtypes,
                             PyObject *out, bool copying) {
  PyObject *arrays = PyTuple_New(info->result_count);
  for (size_t i = 0; arrays && i < info->result_count; i++) {
    const plumb_tensor *computed = copying ? plumb_context_result(c->context, i) : NULL;
    plumb_tensor copy;
    plumb_tensor *result = computed ? memcpy(&copy, computed, sizeof copy) : &c->results[i];
    PyObject *dtype = PyTuple_GetItem(dtypes, i), *given = given_for(out, i, result);
    Py_buffer *view = &c->views[info->input_count + i];
    PyObject *array =
        given ? place_result(info->results[i]->name, result, dtype, given, c->device, view) : NULL;
    Py_XDECREF(given);
    if (!array || PyTuple_SetItem(arrays, i, array) != 0) {
      Py_DECREF(arrays);
      return NULL;
    }
    if (computed && copy.size) memcpy(copy.data, computed->data, copy.size);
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
  // All that a run takes is tensors, so these are at fault, as when a result overlaps an input.
  return native_check(status == PLUMB_INVALID_ARGUMENT ? PLUMB_CHECK_FAILED : status, &error);
}

static PyObject *compute(const plumb_function_info *info, native_caller *c, PyObject *dtypes,
                         PyObject *out) {
  if (!foresee_results(info, c)) return NULL;
  if (has_size_from_data(c->results, info->result_count)) {
    if (PyTuple_Check(out))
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

static bool is_none_or(PyObject *object, PyObject *type) {
  return object == Py_None || PyObject_TypeCheck(object, (PyTypeObject *)type);
}

PyObject *native_run(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
  enum { INPUTS, INPUT_TYPES, RESULT_TYPES, STATE, OUT, CANCELLATION, ARGUMENTS };
  native_function *f = (native_function *)self;
  const plumb_function_info *info = f->info;
  if (count != ARGUMENTS || !is_tuple_of(arguments[INPUTS], info->input_count) ||
      !is_tuple_of(arguments[INPUT_TYPES], info->input_count) ||
      !is_tuple_of(arguments[RESULT_TYPES], info->result_count) ||
      !is_none_or(arguments[STATE], native_state_type) ||
      (arguments[OUT] != Py_None && !PyCallable_Check(arguments[OUT]) &&
       !is_tuple_of(arguments[OUT], info->result_count)) ||
      !is_none_or(arguments[CANCELLATION], native_cancellation_type))
    return PyErr_Format(PyExc_TypeError, "the arguments of run do not suit the signature");
  const native_state *state = arguments[STATE] == Py_None ? NULL : (void *)arguments[STATE];
  native_cancellation *cancellation =
      arguments[CANCELLATION] == Py_None ? NULL : (void *)arguments[CANCELLATION];
  if (!f->idle && !native_add_caller(f, info->name)) return NULL;
  native_caller *c = f->idle;
  f->idle = c->next;
  native_watch watch = {.context = c->context};
  PyObject *results = NULL;
  if (bind_inputs(info, c, arguments[INPUTS], arguments[INPUT_TYPES])) {
    plumb_context_set_run_number(c->context, f->runs++);
    plumb_context_set_state(c->context, state ? state->state : NULL);
    if (cancellation) native_begin_watch(cancellation, &watch);
    results = compute(info, c, arguments[RESULT_TYPES], arguments[OUT]);
    if (cancellation) native_end_watch(cancellation, &watch);
  } else if (!PyErr_Occurred()) {
    results = Py_NewRef(Py_None);
  }
  for (size_t i = 0; i < info->input_count + info->result_count; i++)
    PyBuffer_Release(&c->views[i]);
  // A cancellation that came too late for this run would end the context's next one.
  if (watch.was_cancelled) close_caller(c);
  else make_idle(f, c);
  return results;
}
