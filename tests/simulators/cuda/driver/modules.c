// Modules, the linker, functions and launches. The linker's output is the PTX that it was given.
#include <stdio.h>

#include "driver.h"

typedef struct {
  object object;
  program program;
  LIST(function *) functions;
} module;

typedef struct {
  char *text;
  size_t size;
} log_buffer;

typedef struct {
  object object;
  log_buffer log;
  char *text;
} linker;

static log_buffer find_log(unsigned count, const int *options, void *const *values) {
  enum { ERROR_LOG = 5, ERROR_LOG_SIZE = 6 };
  log_buffer log = {0};
  for (unsigned i = 0; i < count; i++) {
    if (options[i] == ERROR_LOG) log.text = values[i];
    if (options[i] == ERROR_LOG_SIZE) log.size = (uint32_t)(uintptr_t)values[i];
  }
  return log;
}

static result read_program(const char *text, log_buffer log, program *out) {
  result outcome = parse_program(text, architecture(), out);
  if (log.text) snprintf(log.text, log.size, "%s", out->log);
  else if (outcome) report("%s", out->log);
  if (outcome) free_program(out);
  return outcome;
}

static void release_module(void *self) {
  module *m = self;
  drain();
  EACH(f, m->functions) destroy(*f, FUNCTION);
  free(m->functions.items);
  free_program(&m->program);
}

static result load_module(module **out, const char *text, log_buffer log) {
  program p;
  result outcome = text ? read_program(text, log, &p) : ERROR_INVALID_VALUE;
  if (outcome) return outcome;
  module *m = *out = new_object(MODULE, sizeof *m, release_module);
  m->program = p;
  EACH(k, p.kernels) {
    function *f = new_object(FUNCTION, sizeof *f, NULL);
    f->kernel = k;
    f->dynamic_shared_limit = DEFAULT_SHARED_LIMIT - k->bytes[SHARED];
    APPEND(m->functions, f);
  }
  return SUCCESS;
}

API cuModuleLoadData(module **out, const void *image) {
  ENTER(WORKING);
  return load_module(out, image, (log_buffer){0});
}

API cuModuleLoadDataEx(module **out, const void *image, unsigned count, const int *options,
                       void *const *values) {
  ENTER(WORKING);
  return load_module(out, image, find_log(count, options, values));
}

API cuModuleUnload(module *m) {
  ENTER(CONTEXT);
  return destroy(m, MODULE);
}

API cuModuleGetFunction(function **out, module *m, const char *name) {
  ENTER(WORKING);
  if (!is_a(m, MODULE)) return ERROR_INVALID_HANDLE;
  EACH(f, m->functions) {
    if (strcmp((*f)->kernel->name, name) != 0) continue;
    *out = *f;
    return SUCCESS;
  }
  return ERROR_NOT_FOUND;
}

static void release_linker(void *self) { free(((linker *)self)->text); }

API cuLinkCreate_v2(unsigned count, const int *options, void *const *values, linker **out) {
  ENTER(WORKING);
  *out = new_object(LINK, sizeof **out, release_linker);
  (*out)->log = find_log(count, options, values);
  return SUCCESS;
}

API cuLinkAddData_v2(linker *l, int input_type, const void *data, size_t size, const char *name,
                     unsigned count, const int *options, void *const *values) {
  enum { PTX = 1 };
  (void)name;
  ENTER(WORKING);
  if (!is_a(l, LINK)) return ERROR_INVALID_HANDLE;
  if (input_type != PTX || l->text) return ERROR_NOT_SUPPORTED;
  if (!data || !size) return ERROR_INVALID_VALUE;
  log_buffer log = find_log(count, options, values);
  program p;
  result outcome = read_program(data, log.text ? log : l->log, &p);  // PTX must end in a NUL.
  if (outcome) return outcome;
  free_program(&p);
  l->text = duplicate(data, strlen(data));
  return SUCCESS;
}

API cuLinkComplete(linker *l, void **image, size_t *size) {
  ENTER(WORKING);
  if (!is_a(l, LINK)) return ERROR_INVALID_HANDLE;
  if (!l->text) return ERROR_INVALID_VALUE;
  *image = l->text;
  if (size) *size = strlen(l->text) + 1;
  return SUCCESS;
}

API cuLinkDestroy(linker *l) {
  ENTER(DRIVER);
  return destroy(l, LINK);
}

API cuFuncSetAttribute(function *f, int attribute, int value) {
  enum { DYNAMIC_SHARED = 8 };
  ENTER(WORKING);
  if (!is_a(f, FUNCTION)) return ERROR_INVALID_HANDLE;
  if (attribute != DYNAMIC_SHARED || (uint32_t)value > shared_limit() - f->kernel->bytes[SHARED])
    return ERROR_INVALID_VALUE;
  f->dynamic_shared_limit = value;
  return SUCCESS;
}

static const char *launch_problem(const function *f, const geometry *g) {
  const kernel *k = f->kernel;
  uint64_t threads = 1;
  for (int axis = 0; axis < 3; axis++) {
    if (g->grid[axis] - 1 >= (axis ? 65535 : INT32_MAX)) return "its grid is empty or too large";
    if (g->block[axis] - 1 >= (axis < 2 ? MAX_THREADS : 64))
      return "its block is empty or too large";
    if (k->required_block[0] && g->block[axis] != k->required_block[axis])
      return "its block differs from .reqntid";
    threads *= g->block[axis];
  }
  if (threads > k->max_threads) return "its block has too many threads";
  return g->dynamic_shared > f->dynamic_shared_limit ? "it asks for too much shared memory" : NULL;
}

result describe_launch(function *f, geometry g, void **parameters, node *out) {
  if (!is_a(f, FUNCTION)) return ERROR_INVALID_HANDLE;
  const kernel *k = f->kernel;
  const char *problem = launch_problem(f, &g);
  if (k->parameters.count && !parameters) problem = "it has no parameters";
  if (problem) {
    report("kernel %s is not launched: %s", k->name, problem);
    return ERROR_INVALID_VALUE;
  }
  *out = (node){LAUNCH, .subject = f, .geometry = g, .bytes = k->bytes[PARAM]};
  out->parameters = zeroed(out->bytes);
  EACH(p, k->parameters) memcpy(out->parameters + p->offset, *parameters++, p->size);
  return SUCCESS;
}

API cuLaunchKernel(function *f, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned x,
                   unsigned y, unsigned z, unsigned shared, stream *s, void **parameters,
                   void **extra) {
  ENTER(WORKING);
  if (extra) return ERROR_NOT_SUPPORTED;
  node n;
  geometry g = {{grid_x, grid_y, grid_z}, {x, y, z}, shared};
  result outcome = describe_launch(f, g, parameters, &n);
  return outcome ? outcome : submit(s, n);
}
