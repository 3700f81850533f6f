// Between Python's tensors and the runtime's: NumPy arrays, and tensors in a GPU's memory.
#include "native.h"

PyObject *native_integers(const int64_t *values, size_t count) {
  PyObject *tuple = PyTuple_New(count);
  for (size_t i = 0; tuple && i < count; i++) {
    PyObject *value = PyLong_FromLongLong(values[i]);
    if (!value || PyTuple_SetItem(tuple, i, value) != 0) Py_CLEAR(tuple);
  }
  return tuple;
}

PyObject *native_new_array(const plumb_tensor *like, PyObject *dtype) {
  PyObject *shape = native_integers(like->shape, like->rank);
  PyObject *array = shape ? PyObject_CallFunctionObjArgs(native_empty, shape, dtype, NULL) : NULL;
  Py_XDECREF(shape);
  return array;
}

// A rank beyond the greatest is passed on, for the runtime to refuse.
void native_describe_buffer(const Py_buffer *view, plumb_tensor *tensor) {
  for (int i = 0; i < view->ndim && i < PLUMB_MAX_RANK; i++) tensor->shape[i] = view->shape[i];
  tensor->rank = view->ndim;
  tensor->data = view->buf;
  tensor->size = view->len;
  tensor->memory = PLUMB_HOST_MEMORY;
}

static bool describe_array(PyObject *array, Py_buffer *view, plumb_tensor *tensor) {
  // The format is not asked for, because the buffer protocol cannot spell bf16.
  if (PyObject_GetBuffer(array, view, PyBUF_STRIDES) != 0) return false;
  native_describe_buffer(view, tensor);
  size_t alignment = plumb_type_size(plumb_part_type(tensor->type));
  return (!view->len || (uintptr_t)view->buf % alignment == 0) && PyBuffer_IsContiguous(view, 'C');
}

// A DeviceTensor is a named tuple that begins with its address and its shape.
static bool describe_device_tensor(PyObject *fields, const char *device, plumb_tensor *tensor) {
  PyObject *answer = PyObject_CallMethod(fields, "suits", "s", device);
  bool suits = answer == Py_True;
  Py_XDECREF(answer);
  if (!suits) return false;
  PyObject *shape = PyTuple_GetItem(fields, 1);
  tensor->rank = PyTuple_Size(shape);
  for (uint32_t i = 0; i < tensor->rank && i < PLUMB_MAX_RANK && !PyErr_Occurred(); i++)
    tensor->shape[i] = PyLong_AsLongLong(PyTuple_GetItem(shape, i));
  tensor->data = PyErr_Occurred() ? NULL : PyLong_AsVoidPtr(PyTuple_GetItem(fields, 0));
  tensor->size = plumb_tensor_bytes(tensor);
  tensor->memory = PLUMB_DEVICE_MEMORY;
  return !PyErr_Occurred();
}

bool native_describe_tensor(PyObject *object, PyObject *dtype, const char *device, Py_buffer *view,
                            plumb_tensor *tensor) {
  bool is_array = PyObject_TypeCheck(object, (PyTypeObject *)native_ndarray);
  if (!is_array && !Py_IS_TYPE(object, (PyTypeObject *)native_device_tensor)) return false;
  PyObject *given = PyObject_GetAttr(object, native_dtype_name);
  bool is_of_type = given && PyObject_RichCompareBool(given, dtype, Py_EQ) == 1;
  Py_XDECREF(given);
  if (!is_of_type) return false;
  return is_array ? describe_array(object, view, tensor)
                  : describe_device_tensor(object, device, tensor);
}
