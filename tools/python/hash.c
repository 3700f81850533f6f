// plumb._hash: BLAKE3, for the keys of the compile cache. It is four times as fast as hashlib's
// best. The code comes from LLVM's archive, so only an installation that has the compiler has it.
#include <Python.h>
#include <llvm-c/blake3.h>
#include <unistd.h>

// A file is read in pieces that are still in L2 when they are hashed. Mapping it instead would
// crash the process if the file were truncated meanwhile.
enum { PIECE_BYTES = 256 << 10 };

static PyObject *finish(const llvm_blake3_hasher *hasher) {
  uint8_t digest[LLVM_BLAKE3_OUT_LEN];
  llvm_blake3_hasher_finalize(hasher, digest, sizeof digest);
  return PyBytes_FromStringAndSize((const char *)digest, sizeof digest);
}

static PyObject *of_bytes(PyObject *module, PyObject *data) {
  (void)module;
  Py_buffer view;
  if (PyObject_GetBuffer(data, &view, PyBUF_SIMPLE) != 0) return NULL;
  llvm_blake3_hasher hasher;
  llvm_blake3_hasher_init(&hasher);
  PyThreadState *thread = PyEval_SaveThread();
  llvm_blake3_hasher_update(&hasher, view.buf, view.len);
  PyEval_RestoreThread(thread);
  PyBuffer_Release(&view);
  return finish(&hasher);
}

static PyObject *of_file(PyObject *module, PyObject *arguments) {
  (void)module;
  int file;
  long long at, end;
  if (!PyArg_ParseTuple(arguments, "iLL:of_file", &file, &at, &end)) return NULL;
  void *piece = PyMem_Malloc(PIECE_BYTES);
  if (!piece) return PyErr_NoMemory();
  llvm_blake3_hasher hasher;
  llvm_blake3_hasher_init(&hasher);
  ssize_t length = 1;
  PyThreadState *thread = PyEval_SaveThread();
  for (; at < end && length > 0; at += length) {
    length = pread(file, piece, end - at < PIECE_BYTES ? end - at : PIECE_BYTES, at);
    if (length > 0) llvm_blake3_hasher_update(&hasher, piece, length);
  }
  PyEval_RestoreThread(thread);
  PyObject *digest = length < 0 ? PyErr_SetFromErrno(PyExc_OSError) : finish(&hasher);
  PyMem_Free(piece);
  return digest;
}

static PyMethodDef methods[] = {
    {"of_bytes", of_bytes, METH_O}, {"of_file", of_file, METH_VARARGS}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "plumb._hash", NULL, -1, methods};

PyMODINIT_FUNC PyInit__hash(void) {  // NOLINT(misc-use-internal-linkage)
  return PyModule_Create(&definition);
}
