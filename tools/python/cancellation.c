// A Cancellation: a flag that ends the runs which were given it, now or when they start.
// The GIL guards all of it.
#include "native.h"

static PyObject *get_flag(PyObject *self, void *unused) {
  (void)unused;
  return PyBool_FromLong(((native_cancellation *)self)->is_set);
}

static int set_flag(PyObject *self, PyObject *value, void *unused) {
  (void)unused;
  native_cancellation *cancellation = (native_cancellation *)self;
  cancellation->is_set = value == Py_True;
  for (native_watch *w = cancellation->watches; w && cancellation->is_set; w = w->next) {
    plumb_context_cancel(w->context);
    w->was_cancelled = true;
  }
  return 0;
}

void native_begin_watch(native_cancellation *cancellation, native_watch *watch) {
  watch->next = cancellation->watches;
  cancellation->watches = watch;
  watch->was_cancelled = cancellation->is_set;
  if (cancellation->is_set) plumb_context_cancel(watch->context);
}

void native_end_watch(native_cancellation *cancellation, const native_watch *watch) {
  native_watch **link = &cancellation->watches;
  while (*link != watch) link = &(*link)->next;
  *link = watch->next;
}

static PyGetSetDef attributes[] = {{"is_set", get_flag, set_flag}, {0}};
static PyType_Slot slots[] = {{Py_tp_getset, attributes}, {0}};
PyType_Spec native_cancellation_spec = {"plumb._native.Cancellation", sizeof(native_cancellation),
                                        0, Py_TPFLAGS_DEFAULT, slots};
