// simulator.h: the parts of the stand-in for Metal, Foundation and the Objective-C runtime.
//   objects.c   messages, ownership and pools; strings, errors and arrays
//   device.c    the device and its buffers
//   library.c   libraries, functions and pipelines
//   compile.c   runs Clang
//   commands.c  queues, command buffers and encoders
//   machine.c   runs one dispatch
// Each method has the parameters that Apple's headers give it, and is called with no adaptor.
#ifndef SIMULATOR_SIMULATOR_H
#define SIMULATOR_SIMULATOR_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "include/invocation.h"

#define EXPORT __attribute__((visibility("default")))
#define SELECTOR const char *selector __attribute__((unused))

typedef unsigned long NSUInteger;
typedef struct {
  NSUInteger location, length;
} NSRange;
typedef struct {
  NSUInteger width, height, depth;
} MTLSize;

typedef struct method {
  const char *selector;
  void (*function)(void);
} method;
#define METHOD(selector, function) {selector, (void (*)(void))(function)}

typedef struct class_info {
  const char *name;
  size_t size;
  const method *methods;  // They end in a null one.
  void (*finish)(void *self);
} class_info;

// Every object begins with this.
typedef struct object {
  const class_info *isa;
  atomic_long references;
  struct object *older;
} object;

// objects.c
// Ends the process, as Metal's validation layer does.
_Noreturn void reject(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define require(condition, ...) ((condition) ? (void)0 : reject(__VA_ARGS__))
void *need(void *memory);
void *instance_of(const class_info *class, void *any);  // Fails unless it is of that class.
void *new_object(const class_info *class);
void *retain(void *any);
void release(void *any);
void *autorelease(void *any);
bool fails_now(void);  // Asked by each call that can fail.

typedef struct string {
  object header;
  char *text;
} string;
extern const class_info string_class;
string *pooled_string(const char *text);
void *pooled_error(long code, const char *description);
void *new_array(void *only_element);  // Takes ownership. NULL makes it empty.

// device.c
typedef struct buffer {
  object header;
  char *contents, *own_pages;
  NSUInteger length, own_length;
  bool is_shared;
} buffer;
extern const class_info buffer_class;

// library.c
typedef struct library {
  object header;
  void *handle;
  const struct compiled_kernel *kernel;
  char name[64];
  uint32_t used_buffers;  // A bit for each slot.
  bool synchronizes;      // It has a barrier or a shuffle.
} library;

typedef struct pipeline {
  object header;
  library *library;
} pipeline;

enum { MAX_THREADS = 384 };  // What an M1 allows a kernel that takes all the registers it can.
extern const class_info options_class, pipeline_class;
library *new_library(void *device, const char *selector, string *source, void *given, void **error);
pipeline *new_pipeline(void *device, const char *selector, void *function, void **error);

// compile.c
// Returns a handle from dlopen, or else NULL and Clang's complaints in `log`.
void *compile(const char *text, bool fast_math, char *log, size_t size);

// commands.c
void *new_queue(void *device, const char *selector);

// machine.c
// Returns NULL, or else the fault. One dispatch runs at a time in a process.
const char *run_dispatch(const library *code, const unsigned long *buffers, MTLSize groups,
                         unsigned threads);

#endif
