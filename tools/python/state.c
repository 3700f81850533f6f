// The life of a State, and the calls that change it outside a run. They hold the GIL.
#include "native.h"

static plumb_state *state_of(PyObject *self) { return ((native_state *)self)->state; }

// Takes over `state`, which `status` is the outcome of creating.
static PyObject *wrap(plumb_status status, const plumb_error *error, plumb_state *state,
                      PyObject *function) {
  if (!native_check(status, error)) return NULL;
  native_state *s = (native_state *)PyType_GenericAlloc((PyTypeObject *)native_state_type, 0);
  if (!s) {
    plumb_state_destroy(state);
    return NULL;
  }
  s->state = state;
  s->function = Py_NewRef(function);
  return (PyObject *)s;
}

PyObject *native_create_state(PyObject *self, PyObject *capacity) {
  size_t positions = PyLong_AsSize_t(capacity);
  if (PyErr_Occurred()) return NULL;
  plumb_state *state = NULL;
  plumb_error error;
  plumb_status status =
      plumb_state_create(((native_function *)self)->model, positions, &state, &error);
  return wrap(status, &error, state, self);
}

static void destroy(PyObject *self) {
  PyObject *type = (PyObject *)Py_TYPE(self);
  plumb_state_destroy(state_of(self));
  Py_XDECREF(((native_state *)self)->function);
  PyObject_Free(self);
  Py_DECREF(type);
}

static PyObject *copy(PyObject *self, PyObject *unused) {
  (void)unused;
  plumb_state *state = NULL;
  plumb_error error;
  plumb_status status = plumb_state_copy(state_of(self), &state, &error);
  return wrap(status, &error, state, ((native_state *)self)->function);
}

static PyObject *length(PyObject *self, PyObject *unused) {
  (void)unused;
  return PyLong_FromSize_t(plumb_state_length(state_of(self)));
}

static PyObject *capacity(PyObject *self, PyObject *unused) {
  (void)unused;
  return PyLong_FromSize_t(plumb_state_capacity(state_of(self)));
}

static PyObject *none_unless_failed(plumb_status status, const plumb_error *error) {
  return native_check(status, error) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *truncate_to(PyObject *self, PyObject *wanted) {
  size_t positions = PyLong_AsSize_t(wanted);
  if (PyErr_Occurred()) return NULL;
  plumb_error error;
  return none_unless_failed(plumb_state_truncate(state_of(self), positions, &error), &error);
}

static PyObject *reset(PyObject *self, PyObject *unused) {
  (void)unused;
  plumb_error error;
  return none_unless_failed(plumb_state_reset(state_of(self), &error), &error);
}

static PyObject *get(PyObject *self, PyObject *arguments) {
  Py_ssize_t index;
  PyObject *dtype;
  if (!PyArg_ParseTuple(arguments, "nO", &index, &dtype)) return NULL;
  plumb_tensor tensor = {0};
  plumb_error error;
  plumb_status status = plumb_state_get(state_of(self), index, &tensor, &error);  // For its shape.
  if (status != PLUMB_SIZE_MISMATCH && !native_check(status, &error)) return NULL;
  PyObject *array = native_new_array(&tensor, dtype);
  Py_buffer view = {0};
  if (array && PyObject_GetBuffer(array, &view, PyBUF_WRITABLE) != 0) Py_CLEAR(array);
  tensor.data = view.buf;
  tensor.size = view.len;
  if (array && !native_check(plumb_state_get(state_of(self), index, &tensor, &error), &error))
    Py_CLEAR(array);
  PyBuffer_Release(&view);
  return array;
}

static PyObject *set(PyObject *self, PyObject *arguments) {
  Py_ssize_t index;
  PyObject *array;
  Py_buffer view;
  if (!PyArg_ParseTuple(arguments, "nO", &index, &array) ||
      PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS) != 0)
    return NULL;
  const plumb_model_info *model =
      plumb_model_describe(((native_function *)((native_state *)self)->function)->model);
  plumb_tensor tensor = {0};
  if ((size_t)index < model->variable_count) tensor.type = model->variables[index]->type;
  native_describe_buffer(&view, &tensor);
  plumb_error error;
  plumb_status status = plumb_state_set(state_of(self), index, &tensor, &error);
  PyBuffer_Release(&view);
  return none_unless_failed(status, &error);
}

static PyMethodDef methods[] = {
    {"length", length, METH_NOARGS},   {"capacity", capacity, METH_NOARGS},
    {"truncate", truncate_to, METH_O}, {"reset", reset, METH_NOARGS},
    {"copy", copy, METH_NOARGS},       {"get", get, METH_VARARGS},
    {"set", set, METH_VARARGS},        {0},
};
static PyType_Slot slots[] = {{Py_tp_dealloc, (void *)destroy}, {Py_tp_methods, methods}, {0}};
PyType_Spec native_state_spec = {"plumb._native.State", sizeof(native_state), 0,
                                 Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
