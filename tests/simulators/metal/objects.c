// objects.c: the Objective-C runtime, and the little of Foundation that Metal's callers meet.
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "simulator.h"

// For tests in the same process: the objects that are alive, and the number of the next call to
// fail, among those that can.
EXPORT atomic_long plumb_simulator_objects, plumb_simulator_failing_call;

bool fails_now(void) { return atomic_fetch_sub(&plumb_simulator_failing_call, 1) == 1; }

void reject(const char *format, ...) {
  char line[512];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  fprintf(stderr, "metal simulator: %s\n", line);
  abort();
}

void *need(void *memory) {
  require(memory, "the host has no memory left");
  return memory;
}

// Ownership. An object's memory is never reused, so a message to a dead one is always seen.

static _Atomic(object *) newest;

void *new_object(const class_info *class) {
  object *o = need(calloc(1, class->size));
  o->isa = class;
  o->references = 1;
  o->older = atomic_exchange(&newest, o);
  plumb_simulator_objects++;
  return o;
}

void *instance_of(const class_info *class, void *any) {
  const object *o = any;
  require(o && o->isa == class && o->references > 0, "an argument is not a live %s", class->name);
  return any;
}

void *retain(void *any) {
  ((object *)any)->references++;
  return any;
}

void release(void *any) {
  object *o = any;
  if (!o) return;
  long left = --o->references;
  require(left >= 0, "a %s was released once too often", o->isa->name);
  if (left) return;
  if (o->isa->finish) o->isa->finish(o);
  plumb_simulator_objects--;
}

__attribute__((destructor)) static void report_leaks(void) {
  for (object *o = newest; getenv("PLUMB_SIM_LEAKS") && o; o = o->older)
    if (o->references > 0) fprintf(stderr, "metal simulator: a %s leaked\n", o->isa->name);
}

// A pool is a null entry in this stack, with its objects above it.
enum { MOST_POOLED = 64 };
static _Thread_local void *pooled[MOST_POOLED];
static _Thread_local size_t pooled_count;

static void *add_to_pools(void *any) {
  require(pooled_count < MOST_POOLED, "autorelease pools are not being drained");
  pooled[pooled_count] = any;
  return (void *)&pooled[pooled_count++];
}

void *autorelease(void *any) {
  add_to_pools(any);
  return any;
}

EXPORT void *objc_autoreleasePoolPush(void) { return add_to_pools(NULL); }

EXPORT void objc_autoreleasePoolPop(void *pool) {
  size_t at = (size_t)((void **)pool - pooled);
  require(at < pooled_count && !pooled[at], "a pool was popped that this thread does not have");
  while (pooled_count > at) release(pooled[--pooled_count]);
}

// Messages. A selector is its name.

EXPORT const char *sel_registerName(const char *name) { return name; }

// It stands for zero in the registers of both integers and floats.
typedef struct {
  long integer;
  double real;
} nothing;
static nothing ignore(void) { return (nothing){0}; }

// Any method may leave something in the pool, so each needs one.
__attribute__((used)) static void (*find_method(const object *receiver,
                                                const char *selector))(void) {
  if (!receiver) return (void (*)(void))ignore;
  const char *class = receiver->isa->name;
  require(receiver->references > 0, "%s was sent to a %s that is dead", selector, class);
  require(pooled_count, "%s was sent to a %s with no autorelease pool in place", selector, class);
  if (strcmp(selector, "release") == 0) return (void (*)(void))release;
  const method *m = receiver->isa->methods;
  while (m->selector && strcmp(m->selector, selector) != 0) m++;
  require(m->selector, "a %s does not recognise %s", class, selector);
  return m->function;
}

// Like Apple's, it jumps to the method with the arguments where the caller put them.
__asm__(
    ".pushsection .text\n.globl objc_msgSend\n.type objc_msgSend, %function\nobjc_msgSend:\n"
#if defined(__x86_64__)
    "push %rdi; push %rsi; push %rdx; push %rcx; push %r8; push %r9; push %rax\n"
    "call find_method; mov %rax, %r11\n"
    "pop %rax; pop %r9; pop %r8; pop %rcx; pop %rdx; pop %rsi; pop %rdi\n"
    "jmp *%r11\n"
#elif defined(__aarch64__)
    "stp x29, x30, [sp, -64]!; stp x0, x1, [sp, 16]; stp x2, x3, [sp, 32]; stp x4, x5, [sp, 48]\n"
    "bl find_method; mov x16, x0\n"
    "ldp x4, x5, [sp, 48]; ldp x2, x3, [sp, 32]; ldp x0, x1, [sp, 16]; ldp x29, x30, [sp], 64\n"
    "br x16\n"
#endif
    ".popsection\n");

typedef struct class_object {
  object header;
  const class_info *info;
} class_object;

static void *alloc(const class_object *self, SELECTOR) { return new_object(self->info); }

EXPORT void *objc_getClass(const char *name) {
  static const method methods[] = {METHOD("alloc", alloc), {0}};
  static const class_info metaclass = {"Class", 0, methods};
  static class_object classes[] = {{{&metaclass, 1}, &string_class},
                                   {{&metaclass, 1}, &options_class}};
  for (size_t i = 0; i < sizeof classes / sizeof *classes; i++)
    if (strcmp(classes[i].info->name, name) == 0) return &classes[i];
  return NULL;
}

// NSString. An `init` that fails releases its receiver.

static string *init_with_bytes(string *self, SELECTOR, const void *bytes, NSUInteger length,
                               NSUInteger encoding) {
  require(encoding == 4, "the encoding is not NSUTF8StringEncoding");
  if (fails_now()) return release(self), NULL;
  self->text = need(strndup(bytes, length));
  return self;
}

static const char *utf8_string(const string *self, SELECTOR) { return self->text; }

static void finish_string(void *any) {
  string *self = any;
  if (self->text) explicit_bzero(self->text, strlen(self->text));
  free(self->text);
}

const class_info string_class = {
    "NSString", sizeof(string),
    (const method[]){METHOD("initWithBytes:length:encoding:", init_with_bytes),
                     METHOD("UTF8String", utf8_string),
                     {0}},
    finish_string};

string *pooled_string(const char *text) {
  string *s = new_object(&string_class);
  s->text = need(strdup(text));
  return autorelease(s);
}

// NSError and NSArray: a number, and an object.

typedef struct boxed {
  object header;
  long number;
  void *held;
} boxed;

static long number_of(const boxed *self, SELECTOR) { return self->number; }
static void *description_of(const boxed *self, SELECTOR) { return self->held; }
static void finish_boxed(void *self) { release(((boxed *)self)->held); }

static void *object_at_index(const boxed *self, SELECTOR, NSUInteger index) {
  require(index < (NSUInteger)self->number, "index %lu is beyond the array", index);
  return self->held;
}

static boxed *new_boxed(const class_info *class, long number, void *held) {
  boxed *h = new_object(class);
  h->number = number;
  h->held = held;
  return h;
}

void *pooled_error(long code, const char *description) {
  static const method methods[] = {
      METHOD("code", number_of), METHOD("localizedDescription", description_of), {0}};
  static const class_info class = {"NSError", sizeof(boxed), methods, finish_boxed};
  return autorelease(new_boxed(&class, code, retain(pooled_string(description))));
}

void *new_array(void *only_element) {
  static const method methods[] = {
      METHOD("count", number_of), METHOD("objectAtIndex:", object_at_index), {0}};
  static const class_info class = {"NSArray", sizeof(boxed), methods, finish_boxed};
  return new_boxed(&class, only_element != NULL, only_element);
}
