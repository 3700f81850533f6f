// What the runtime says of a model and of the machine, as Python's plain containers.
#include <string.h>

#include "native.h"

// A model's names may be any bytes.
static PyObject *text(const char *string) {
  return PyUnicode_DecodeUTF8(string, strlen(string), "surrogateescape");
}

typedef PyObject *item_maker(const void *items, size_t index);

static PyObject *tuple_of(item_maker *make, const void *items, size_t count) {
  PyObject *tuple = PyTuple_New(count);
  for (size_t i = 0; tuple && i < count; i++) {
    PyObject *item = make(items, i);
    if (!item || PyTuple_SetItem(tuple, i, item) != 0) Py_CLEAR(tuple);
  }
  return tuple;
}

static PyObject *string_at(const void *strings, size_t index) {
  return text(((const char *const *)strings)[index]);
}

static PyObject *dimension_at(const void *tensor, size_t axis) {
  const plumb_tensor_info *t = tensor;
  return t->shape[axis] < 0 ? text(t->dimensions[axis]) : PyLong_FromLongLong(t->shape[axis]);
}

static PyObject *tensor_at(const void *tensors, size_t index) {
  const plumb_tensor_info *t = ((const plumb_tensor_info *const *)tensors)[index];
  return Py_BuildValue("(NsN)", text(t->name), plumb_type_name(t->type),
                       tuple_of(dimension_at, t, t->rank));
}

static PyObject *function_at(const void *model, size_t index) {
  return text(((const plumb_model_info *)model)->functions[index]->name);
}

static PyObject *metadata_at(const void *model, size_t index) {
  const plumb_model_info *m = model;
  return Py_BuildValue("(NN)", text(m->metadata_keys[index]), text(m->metadata_values[index]));
}

PyObject *native_describe(PyObject *self, PyObject *unused) {
  (void)unused;
  const plumb_function_info *f = ((native_function *)self)->info;
  const plumb_model_info *m = plumb_model_describe(((native_function *)self)->model);
  // clang-format off
  return Py_BuildValue("{sN sN sN sN sN sN sN sN sN sN sn}",
      "function", text(f->name),
      "inputs", tuple_of(tensor_at, f->inputs, f->input_count),
      "results", tuple_of(tensor_at, f->results, f->result_count),
      "conditions", tuple_of(string_at, f->conditions, f->condition_count),
      "uses_state", PyBool_FromLong(f->uses_state),
      "variables", tuple_of(tensor_at, m->variables, m->variable_count),
      "functions", tuple_of(function_at, m, m->function_count),
      "metadata", tuple_of(metadata_at, m, m->metadata_count),
      "device", text(m->device_id),
      "variant", text(m->variant),
      "threads", (Py_ssize_t)m->threads);
  // clang-format on
}

static void add_device(void *user, const plumb_device_info *device) {
  PyObject **list = (PyObject **)user;
  if (!*list) return;
  PyObject *id = text(device->id);
  if (!id || PyList_Append(*list, id) != 0) Py_CLEAR(*list);
  Py_XDECREF(id);
}

PyObject *native_devices(PyObject *module, PyObject *unused) {
  (void)module, (void)unused;
  PyObject *list = PyList_New(0);
  plumb_list_devices(add_device, (void *)&list);
  return list;
}
