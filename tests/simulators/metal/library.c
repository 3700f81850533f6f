// library.c: MTLCompileOptions, MTLLibrary, MTLFunction and MTLComputePipelineState. A library has
// one kernel, whose source becomes C++ with a caller that supplies its arguments.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "simulator.h"

enum { COMPILE_FAILURE = 3, VERSION_2_3 = 0x20003, MOST_THREADGROUP_BYTES = 32768 };

typedef struct options {
  object header;
  bool is_ready, fast_math;
  NSUInteger version;
} options;

static options *init(options *self, SELECTOR) {
  self->is_ready = self->fast_math = true;
  return self;
}

static void set_fast_math(options *self, SELECTOR, bool enabled) { self->fast_math = enabled; }
static void set_version(options *self, SELECTOR, NSUInteger version) { self->version = version; }

const class_info options_class = {"MTLCompileOptions", sizeof(options),
                                  (const method[]){METHOD("init", init),
                                                   METHOD("setFastMathEnabled:", set_fast_math),
                                                   METHOD("setLanguageVersion:", set_version),
                                                   {0}}};

static bool begins(const char *text, const char *start) {
  return strncmp(text, start, strlen(start)) == 0;
}

// Two things are beyond macros: a variable in threadgroup memory must be static, and in
// `uint4 (&x)[8]` the type is not a call.
static void write_body(FILE *out, const char *source) {
  for (const char *at = source; *at; at++) {
    if (begins(at, "    threadgroup ")) fputs("PLUMB_VARIABLE", out);
    if (begins(at, " (&")) fputs(" PLUMB_NO_CALL", out);
    fputc(*at, out);
  }
}

// A parameter is `TYPE NAME [[ATTRIBUTE]]`. Returns NULL, or what is wrong with it.
static const char *write_argument(FILE *out, library *l, const char *type, const char *attribute) {
  if (!begins(attribute, "buffer(")) {
    fprintf(out, "PLUMB_%.*s", (int)strcspn(attribute, "]"), attribute);
    return NULL;
  }
  unsigned long slot = strtoul(attribute + strlen("buffer("), NULL, 10);
  if (slot >= BUFFER_SLOTS) return "error: 'buffer' attribute parameter is out of bounds";
  if (l->used_buffers >> slot & 1) return "error: two arguments have the same 'buffer' index";
  l->used_buffers |= 1U << slot;
  int length = (int)strcspn(type, "&*");
  fprintf(out, "%s(%.*s*)at->buffers[%lu]", type[length] == '&' ? "*" : "", length, type, slot);
  return NULL;
}

static const char *write_caller(FILE *out, library *l, const char *source) {
  const char *at = strstr(source, "kernel void "), *fault = NULL;
  if (!at || sscanf(at, "kernel void %63[^(]", l->name) != 1) return "error: there is no kernel";
  at += strcspn(at, "(");
  fprintf(out,
          "\nstatic void plumb_run(const invocation *at) { plumb_synchronize = at->synchronize; %s",
          l->name);
  for (const char *attribute; !fault && *at != ')' && (attribute = strstr(at, "[["));) {
    fputc(*at, out);
    fault = write_argument(out, l, at + 1, attribute + 2);
    at = strstr(attribute, "]]");
    if (!at) return "error: an attribute does not end";
    at += 2;
  }
  fputs("); }\ncompiled_kernel plumb_kernel = {plumb_run, __start_shared, __stop_shared};\n", out);
  return fault;
}

static const char *fill_library(library *l, const char *source, bool fast_math, char *log,
                                size_t size) {
  char *text = NULL;
  size_t length = 0;
  FILE *out = need(open_memstream(&text, &length));
  write_body(out, source);
  const char *fault = write_caller(out, l, source);
  fclose(out);
  if (!fault) l->handle = compile(text, fast_math, log, size);
  free(text);
  if (!l->handle) return fault ? fault : log;
  l->kernel = dlsym(l->handle, "plumb_kernel");
  l->synchronizes = strstr(source, "threadgroup_barrier") || strstr(source, "simd_shuffle");
  return NULL;
}

static void finish_library(void *any) {
  const library *self = any;
  if (self->handle) dlclose(self->handle);
}

// A function has the same contents as a pipeline.
static void finish_pipeline(void *self) { release(((pipeline *)self)->library); }
static const class_info function_class = {"MTLFunction", sizeof(pipeline), (const method[]){{0}},
                                          finish_pipeline};

static pipeline *new_for_library(const class_info *class, library *l) {
  pipeline *p = new_object(class);
  p->library = retain(l);
  return p;
}

static pipeline *new_function(library *self, SELECTOR, string *name) {
  instance_of(&string_class, name);
  if (strcmp(name->text, self->name) != 0 || fails_now()) return NULL;
  return new_for_library(&function_class, self);
}

static void *failure(void **error, const char *why) {
  if (error) *error = pooled_error(COMPILE_FAILURE, why);
  return NULL;
}

library *new_library(void *device, SELECTOR, string *source, void *given, void **error) {
  (void)device;
  static const method methods[] = {METHOD("newFunctionWithName:", new_function), {0}};
  static const class_info class = {"MTLLibrary", sizeof(library), methods, finish_library};
  const options *o = instance_of(&options_class, given);
  instance_of(&string_class, source);
  require(o->is_ready && o->version == VERSION_2_3, "the options do not ask for Metal 2.3");
  if (fails_now()) return failure(error, "the compiler fails, as asked");
  library *l = new_object(&class);
  char log[2048];
  const char *fault = fill_library(l, source->text, o->fast_math, log, sizeof log);
  failure(error, fault ? fault : "Compilation succeeded with: a warning");
  if (fault) release(l);
  return fault ? NULL : l;
}

static NSUInteger max_threads(void) { return MAX_THREADS; }
static NSUInteger simd_width(void) { return SIMD_WIDTH; }

const class_info pipeline_class = {
    "MTLComputePipelineState", sizeof(pipeline),
    (const method[]){METHOD("maxTotalThreadsPerThreadgroup", max_threads),
                     METHOD("threadExecutionWidth", simd_width),
                     {0}},
    finish_pipeline};

pipeline *new_pipeline(void *device, SELECTOR, void *function, void **error) {
  (void)device;
  library *l = ((pipeline *)instance_of(&function_class, function))->library;
  if (l->kernel->threadgroup_end - l->kernel->threadgroup_begin > MOST_THREADGROUP_BYTES)
    return failure(error, "Threadgroup memory size exceeds the maximum allowed (32768)");
  if (fails_now()) return failure(error, "the pipeline fails, as asked");
  return new_for_library(&pipeline_class, l);
}
