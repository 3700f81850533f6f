// Reads the capsule that a tensor's __dlpack__ returns. NumPy would do it, but not for bf16 or for
// a GPU's memory. The capsule is left unconsumed, so it frees the tensor when it is itself freed.
#include "native.h"

// These follow the ABI of DLPack 1.
typedef struct dlpack_tensor {
  char *data;
  int32_t device_type, device_id, rank;
  uint8_t type_code, bits;
  uint16_t lanes;
  int64_t *shape, *strides;  // The strides count elements, and are NULL if the tensor is dense.
  uint64_t byte_offset;
} dlpack_tensor;

typedef struct dlpack_versioned {
  uint32_t major, minor;
  void *manager, *deleter;
  uint64_t flags;
  dlpack_tensor tensor;
} dlpack_versioned;

enum { DLPACK_READ_ONLY = 1, DLPACK_IS_COPIED = 2 };

PyObject *native_read_dlpack(PyObject *module, PyObject *capsule) {
  (void)module;
  const dlpack_versioned *versioned = PyCapsule_IsValid(capsule, "dltensor_versioned")
                                          ? PyCapsule_GetPointer(capsule, "dltensor_versioned")
                                          : NULL;
  if (versioned && versioned->major != 1)
    return PyErr_Format(PyExc_BufferError, "it uses DLPack %u, and Plumb reads version 1",
                        versioned->major);
  const dlpack_tensor *t =
      versioned ? &versioned->tensor : PyCapsule_GetPointer(capsule, "dltensor");
  if (!t) return NULL;
  // A capsule with no version cannot say that it may be written, and JAX's may not.
  bool is_read_only = !versioned || versioned->flags & (DLPACK_READ_ONLY | DLPACK_IS_COPIED);
  return Py_BuildValue("K(ii)(iii)NNN", (unsigned long long)(uintptr_t)t->data + t->byte_offset,
                       t->device_type, t->device_id, t->type_code, t->bits, t->lanes,
                       native_integers(t->shape, t->rank),
                       t->strides ? native_integers(t->strides, t->rank) : Py_NewRef(Py_None),
                       PyBool_FromLong(is_read_only));
}
