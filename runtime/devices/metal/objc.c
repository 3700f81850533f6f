// objc.c: finds the Objective-C runtime, and sends messages through it.
#include "devices/metal/objc.h"

#include <string.h>

#include "platform/platform.h"

// A search of this framework goes on into those that it loads: Foundation and the Objective-C
// runtime. On other systems there is only the tests' stand-in.
static const char library_name[] = PLUMB_OS_LIBRARY(
    "libMetal.so", "Metal.dll", "/System/Library/Frameworks/Metal.framework/Metal");

static bool find(const plumb_objc *objc, const char *name, void *function) {
  void *address = objc->library ? plumb_os_find_symbol(objc->library, name) : NULL;
  memcpy(function, (const void *)&address, sizeof address);
  return address;
}

bool plumb_objc_open(plumb_objc *objc) {
  objc_word (*register_name)(const char *name);
  objc->library = plumb_os_open_library(library_name);
  if (!find(objc, "sel_registerName", (void *)&register_name) ||
      !find(objc, "objc_msgSend", (void *)&objc->message) ||
      !find(objc, "objc_getClass", (void *)&objc->get_class) ||
      !find(objc, "objc_autoreleasePoolPush", (void *)&objc->push_pool) ||
      !find(objc, "objc_autoreleasePoolPop", (void *)&objc->pop_pool) ||
      !find(objc, "MTLCopyAllDevices", (void *)&objc->copy_all_devices))
    return false;
#define PLUMB_OBJC_NAME(name, text) text "\0"
  const char *name = PLUMB_OBJC_SELECTORS(PLUMB_OBJC_NAME);
  for (size_t i = 0; i < SELECTORS; i++, name += strlen(name) + 1)
    objc->selectors[i] = register_name(name);
  return true;
}

// A method ignores the registers that it has no parameter for.
objc_word plumb_objc_send_words(const plumb_objc *objc, objc_word receiver,
                                const objc_word *selector_and_words) {
  typedef objc_word method(objc_word, objc_word, objc_word, objc_word, objc_word, objc_word);
  const objc_word *w = selector_and_words;
  return ((method *)objc->message)(receiver, objc->selectors[w[0]], w[1], w[2], w[3], w[4]);
}

double plumb_objc_get_double(const plumb_objc *objc, objc_word receiver, objc_selector selector) {
  typedef double method(objc_word, objc_word);
  return ((method *)objc->message)(receiver, objc->selectors[selector]);
}

void plumb_objc_dispatch(const plumb_objc *objc, objc_word encoder, mtl_size groups,
                         mtl_size threads) {
  typedef void method(objc_word, objc_word, mtl_size, mtl_size);
  ((method *)objc->message)(encoder, objc->selectors[SEL_DISPATCH_THREADGROUPS], groups, threads);
}

objc_word plumb_objc_alloc(const plumb_objc *objc, const char *class_name) {
  return plumb_objc_send(objc, objc->get_class(class_name), SEL_ALLOC);
}

objc_word plumb_objc_new_string(const plumb_objc *objc, const void *text, size_t length) {
  return plumb_objc_send(objc, plumb_objc_alloc(objc, "NSString"), SEL_INIT_WITH_BYTES,
                         (objc_word)text, length, NS_UTF8_STRING_ENCODING);
}

const char *plumb_objc_get_text(const plumb_objc *objc, objc_word receiver,
                                objc_selector selector) {
  objc_word string = plumb_objc_send(objc, receiver, selector);
  const char *text = (const char *)plumb_objc_send(objc, string, SEL_UTF8_STRING);
  return text ? text : "it does not say why";
}
