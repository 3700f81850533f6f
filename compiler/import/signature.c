#include "import/signature.h"
#include "import/last_position.h"
#include "ir/ops.h"
#include "ir/shape/inputs.h"
#include "ir/tensor/assertions.h"
#include "ir/tensor/entry.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct fixer {
  plumb_builder *b;
  size_t count;
  plumb_port *const *inputs;
  plumb_model_set *set;        // Or NULL.
  const char *flag, *setting;  // Being applied.
} fixer;

static _Noreturn void reject(const fixer *f, const char *cause) {
  plumb_stop(f->b, PLUMB_INVALID_ARGUMENT, "--%s=%s: %s", f->flag, f->setting, cause);
}

// Splits a setting NAME=VALUE at its last '=', since a name may hold one too. Returns the name.
static const char *split_setting(const fixer *f, const char *form, const char **value) {
  const char *equals = strrchr(f->setting, '=');
  if (!equals) reject(f, plumb_format(f->b->arena, "expected %s", form));
  *value = equals + 1;
  const char *name = plumb_arena_copy(f->b->arena, f->setting, (size_t)(equals - f->setting));
  if (!f->set) return name;
  size_t length = strlen(f->set->name);
  return strncmp(name, f->set->name, length) == 0 && name[length] == ':' ? name + length + 1 : name;
}

static int64_t parse_size(const fixer *f, const char **text, char separator) {
  char *end;
  int64_t size = strtoll(*text, &end, 10);
  if (!isdigit((unsigned char)**text) || size > PLUMB_MAX_DIMENSION ||
      (*end && (*end != separator || !end[1])))
    reject(f, "a size must be a whole number from 0 to 2^40");
  *text = *end ? end + 1 : end;
  return size;
}

static void fix_one(const fixer *f, const plumb_port *input, int axis, int64_t size) {
  int64_t *fixed = &input->dims[axis].size;
  if (*fixed != PLUMB_UNKNOWN && *fixed != size)
    reject(f, plumb_format(f->b->arena, "dimension %d of input '%s' is already %" PRId64, axis,
                           input->name, *fixed));
  *fixed = size;
}

// Whether any input has a dimension of this name.
static bool fix_named(const fixer *f, const char *name, int64_t size) {
  bool found = false;
  for (size_t i = 0; i < f->count; i++)
    for (int axis = 0; axis < f->inputs[i]->rank; axis++) {
      const char *its_name = f->inputs[i]->dims[axis].name;
      if (!its_name || strcmp(its_name, name) != 0) continue;
      fix_one(f, f->inputs[i], axis, size);
      found = true;
    }
  return found;
}

static void list_once(plumb_text *list, plumb_table *listed, const char *name) {
  void **seen = plumb_table_at_string(listed, name);
  if (!*seen) plumb_print(list, "%s'%s'", list->length ? ", " : "", name);
  *seen = list;
}

static _Noreturn void reject_name(const fixer *f, const char *name, bool of_dimension) {
  plumb_text list = {.arena = f->b->arena};
  plumb_table listed = {.arena = f->b->arena};
  for (size_t i = 0; i < f->count; i++) {
    const plumb_port *input = f->inputs[i];
    if (!of_dimension) list_once(&list, &listed, input->name);
    for (int axis = 0; of_dimension && axis < input->rank; axis++)
      if (input->dims[axis].name) list_once(&list, &listed, input->dims[axis].name);
  }
  reject(f, plumb_format(
                f->b->arena, "%s %s '%s'; %s %s", f->set ? "no model has the" : "the model has no",
                of_dimension ? "dynamic dimension" : "input", name, f->set ? "they have" : "it has",
                list.length ? plumb_string(&list) : "none"));
}

static void note_match(const fixer *f, bool found, const char *name, bool of_dimension) {
  if (!found && !f->set) reject_name(f, name, of_dimension);
  if (found && f->set) *plumb_table_at_pointer(&f->set->matched, f->setting) = f->set;
}

static void apply_dim(const fixer *f) {
  const char *value, *name = split_setting(f, "NAME=N", &value);
  note_match(f, fix_named(f, name, parse_size(f, &value, '\0')), name, true);
}

static void fix_shape(const fixer *f, plumb_port *input, const char *sizes) {
  int rank = *sizes != '\0';
  for (const char *at = sizes; *at; at++) rank += *at == 'x';
  if (input->rank == PLUMB_UNKNOWN) {
    input->rank = rank;
    input->dims = PLUMB_NEW(f->b->arena, plumb_declared_dim, (size_t)rank);
    for (int axis = 0; axis < rank; axis++) input->dims[axis].size = PLUMB_UNKNOWN;
  }
  if (input->rank != rank)
    reject(f, plumb_format(f->b->arena, "input '%s' has rank %d", input->name, input->rank));
  for (int axis = 0; axis < rank; axis++) fix_one(f, input, axis, parse_size(f, &sizes, 'x'));
}

// A size that --input-shape gives also goes to the dimensions of that name that were given none.
static void fix_namesakes(plumb_builder *b, size_t count, plumb_port *const *inputs) {
  plumb_table fixed = {.arena = b->arena};
  for (size_t i = 0; i < count; i++)
    for (int axis = 0; axis < inputs[i]->rank; axis++) {
      plumb_declared_dim *dim = &inputs[i]->dims[axis];
      if (dim->name && dim->size != PLUMB_UNKNOWN) *plumb_table_at_string(&fixed, dim->name) = dim;
    }
  for (size_t i = 0; i < count; i++)
    for (int axis = 0; axis < inputs[i]->rank; axis++) {
      plumb_declared_dim *dim = &inputs[i]->dims[axis];
      const plumb_declared_dim *given =
          dim->name ? *plumb_table_at_string(&fixed, dim->name) : NULL;
      if (given && dim->size == PLUMB_UNKNOWN) dim->size = given->size;
    }
}

static void apply_input_shape(const fixer *f) {
  const char *sizes, *name = split_setting(f, "INPUT=1x128", &sizes);
  bool found = false;
  for (size_t i = 0; i < f->count; i++) {
    if (strcmp(f->inputs[i]->name, name) != 0) continue;
    fix_shape(f, f->inputs[i], sizes);
    found = true;
  }
  note_match(f, found, name, false);
}

static void name_dimensions(plumb_builder *b, size_t count, plumb_port *const *inputs) {
  plumb_table taken = {.arena = b->arena};
  for (size_t i = 0; i < count; i++)
    for (int axis = 0; axis < inputs[i]->rank; axis++)
      if (inputs[i]->dims[axis].name)
        *plumb_table_at_string(&taken, inputs[i]->dims[axis].name) = b;
  for (size_t i = 0; i < count; i++)
    for (int axis = 0; axis < inputs[i]->rank; axis++) {
      plumb_declared_dim *dim = &inputs[i]->dims[axis];
      if (dim->name || dim->size != PLUMB_UNKNOWN) continue;
      dim->name = plumb_format(b->arena, "%s_%d", inputs[i]->name, axis);
      while (*plumb_table_at_string(&taken, dim->name))
        dim->name = plumb_format(b->arena, "%s_", dim->name);
    }
}

void plumb_fix_inputs(plumb_builder *b, const plumb_import_request *request, size_t count,
                      plumb_port *const *inputs) {
  const plumb_compile_options *options = request->options;
  plumb_model_set *set = request->set;
  for (size_t i = 0; set && i < count; i++) PLUMB_PUSH(b->arena, set->inputs, inputs[i]);
  name_dimensions(b, count, inputs);
  for (size_t i = 0; i < options->input_shape_count; i++)
    apply_input_shape(&(fixer){b, count, inputs, set, "input-shape", options->input_shapes[i]});
  fix_namesakes(b, count, inputs);
  for (size_t i = 0; i < options->dim_count; i++)
    apply_dim(&(fixer){b, count, inputs, set, "dim", options->dims[i]});
}

static void refuse_unmatched(fixer f, const char *const *settings, size_t count,
                             bool of_dimension) {
  for (size_t i = 0; i < count; i++) {
    if (*plumb_table_at_pointer(&f.set->matched, settings[i])) continue;
    f.setting = settings[i];
    const char *end = strrchr(f.setting, '=');
    size_t length = end ? (size_t)(end - f.setting) : strlen(f.setting);
    reject_name(&f, plumb_arena_copy(f.b->arena, f.setting, length), of_dimension);
  }
}

void plumb_refuse_unmatched_sizes(plumb_builder *b, const plumb_compile_options *options,
                                  plumb_model_set *set) {
  fixer f = {b, set->inputs.count, set->inputs.items, set, .flag = "input-shape"};
  refuse_unmatched(f, options->input_shapes, options->input_shape_count, false);
  f.flag = "dim";
  refuse_unmatched(f, options->dims, options->dim_count, true);
}

plumb_type plumb_computed_type(const plumb_compile_options *options, plumb_type type) {
  return type == PLUMB_F64 && options->flags & PLUMB_COMPILE_DEMOTE_F64 ? PLUMB_F32 : type;
}

// An i64 is demoted only in the signature: inside, it may hold a sentinel such as INT64_MAX.
static plumb_type passed_type(const plumb_compile_options *options, plumb_type type) {
  return type == PLUMB_I64 && options->flags & PLUMB_COMPILE_DEMOTE_I64 ? PLUMB_I32 : type;
}

MlirValue plumb_declare_input(plumb_builder *b, const plumb_compile_options *options,
                              const plumb_port *input, plumb_type type) {
  if (input->rank == PLUMB_UNKNOWN)
    plumb_unsupported(b, "input '%s' has no declared rank; give its shape with --input-shape",
                      input->name);
  plumb_shape shape = {0};
  for (int axis = 0; axis < input->rank; axis++) {
    plumb_declared_dim dim = input->dims[axis];
    if (dim.size > PLUMB_MAX_DIMENSION)
      plumb_unsupported(b, "dimension %d of input '%s' is larger than 2^40", axis, input->name);
    bool dynamic = dim.size == PLUMB_UNKNOWN;
    plumb_add_axis(
        b, &shape,
        dynamic ? plumb_declare_axis(b, input->name, dim.name) : plumb_dim_of(b, dim.size));
  }
  type = plumb_computed_type(options, type);
  return plumb_function_input(b, input->name, passed_type(options, type), type, &shape);
}

MlirValue plumb_declare_result(plumb_builder *b, const plumb_compile_options *options,
                               const char *name, MlirValue x) {
  x = plumb_keep_last_position(b, options, name, x);
  plumb_type type = passed_type(options, plumb_type_of(b, x));
  if (type == plumb_type_of(b, x)) return x;
  if (plumb_producer(x).ptr) b->loc = mlirOperationGetLocation(plumb_producer(x));
  return plumb_assert_range(b, plumb_cast(b, x, type), x, plumb_dim_of(b, INT32_MIN),
                            plumb_dim_of(b, INT32_MAX), "a result that --demote-i64 makes i32");
}
