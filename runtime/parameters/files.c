// files.c: finds a parameter in the files, checks it against what the model needs, and reads it.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "parameters/reader.h"
#include "support/fail.h"
#include "support/file_kinds.h"

plumb_status plumb_name_parameter_file(plumb_parameter_file *file, const char *text,
                                       plumb_heap_arena *arena, plumb_error *error) {
  if (!text) return plumb_fail_null(error, "the name of a parameter file");
  size_t length = strcspn(text, "=/\\");
  bool has_scope = text[length] == '=';
  char *scope = plumb_heap_allocate(arena, length + 1, 1);
  if (!scope) return plumb_fail(error, PLUMB_OUT_OF_MEMORY, "no memory to read %s", text);
  file->scope = memcpy(scope, text, has_scope ? length : 0);
  file->path = has_scope ? text + length + 1 : text;
  return PLUMB_OK;
}

static void read_any_format(plumb_index_reader *r) {
  char start[PLUMB_FILE_MARK_BYTES] = {0};
  size_t size = r->file->source.size < sizeof start ? (size_t)r->file->source.size : sizeof start;
  plumb_index_read(r, start, size);
  r->at = 0;
  if (r->status != PLUMB_OK) return;
  if (memcmp(start, "GGUF", 4) == 0) {
    r->format = "GGUF";
    plumb_index_gguf(r);
  } else if (memcmp(start, "IRPA", 4) == 0) {
    r->format = "IRPA";
    plumb_index_irpa(r);
  } else if (memcmp(start + 4, "\0\0\0\0{", 5) == 0) {  // The high half of a length, and JSON.
    r->format = "safetensors";
    plumb_index_safetensors(r);
  } else {
    const plumb_file_kind *kind = plumb_kind_of_file(start, size);
    r->status =
        plumb_fail(r->error, PLUMB_INVALID_MODEL, "%s is not a safetensors, GGUF or IRPA file%s%s",
                   r->file->path, kind ? " but " : "", kind ? kind->name : "");
  }
}

static int compare_names(const void *x, const void *y) {
  return strcmp((*(const plumb_stored_tensor *const *)x)->name,
                (*(const plumb_stored_tensor *const *)y)->name);
}

plumb_status plumb_index_parameter_file(plumb_parameter_file *file, plumb_heap_arena *arena,
                                        plumb_error *error) {
  uint64_t size = file->source.size;
  // The start of the file is read twice.
  plumb_index_reader r = {.file = file, .arena = arena, .budget = 2 * size, .error = error};
  read_any_format(&r);
  const plumb_stored_tensor **tensors =
      (const plumb_stored_tensor **)plumb_index_allocate(&r, file->tensor_count, sizeof(void *));
  if (!tensors) return r.status;
  size_t count = 0;
  for (const plumb_stored_tensor *tensor = r.last; tensor; tensor = tensor->previous) {
    if (!tensor->pattern_length)
      (void)plumb_index_require_range(&r, tensor->offset, tensor->size, size);
    tensors[count++] = tensor;
  }
  qsort((void *)tensors, count, sizeof(void *), compare_names);
  for (size_t i = 1; i < count; i++)
    if (strcmp(tensors[i - 1]->name, tensors[i]->name) == 0)
      return plumb_fail(error, PLUMB_INVALID_MODEL, "%s has two tensors named '%s'", file->path,
                        tensors[i]->name);
  file->tensors = tensors;
  return r.status;
}

static plumb_found_parameter search(plumb_parameter_files files, const char *scope,
                                    const char *name) {
  const plumb_stored_tensor *key = &(plumb_stored_tensor){.name = name};
  for (const plumb_parameter_file *file = files.items; file < files.items + files.count; file++) {
    if (strcmp(file->scope, scope) != 0) continue;
    const plumb_stored_tensor *const *found = (const plumb_stored_tensor *const *)bsearch(
        (const void *)&key, (const void *)file->tensors, file->tensor_count, sizeof(void *),
        compare_names);
    if (found) return (plumb_found_parameter){file, *found};
  }
  return (plumb_found_parameter){0};
}

// The two shapes are compared from their last axes.
static bool has_shape(const plumb_stored_tensor *stored, const plumb_tensor *wanted) {
  if (stored->form == PLUMB_STORED_TYPED && stored->rank != wanted->rank) return false;
  for (size_t i = 1; i <= stored->rank || i <= wanted->rank; i++)
    if ((i <= stored->rank ? stored->shape[stored->rank - i] : 1) !=
        (i <= wanted->rank ? (uint64_t)wanted->shape[wanted->rank - i] : 1))
      return false;
  return true;
}

static plumb_status compare(const plumb_stored_tensor *stored, const plumb_tensor *wanted) {
  bool takes_bytes = wanted->type == PLUMB_I8 || wanted->type == PLUMB_U8;
  if (stored->form == PLUMB_STORED_BLOCKS && !takes_bytes) return PLUMB_TYPE_MISMATCH;
  if (stored->form == PLUMB_STORED_TYPED || stored->form == PLUMB_STORED_GGUF) {
    if (stored->type != wanted->type) return PLUMB_TYPE_MISMATCH;
    if (!has_shape(stored, wanted)) return PLUMB_SHAPE_MISMATCH;
  }
  return stored->size == wanted->size ? PLUMB_OK : PLUMB_SIZE_MISMATCH;
}

static void append_wanted(plumb_error *error, const plumb_tensor *wanted) {
  for (size_t i = 0; i < wanted->rank; i++)
    plumb_error_append(error, "%" PRId64 "x", wanted->shape[i]);
  plumb_error_append(error, "%s", plumb_type_name(wanted->type));
}

static void explain_mismatch(plumb_error *error, plumb_found_parameter found,
                             const plumb_tensor *wanted) {
  const plumb_stored_tensor *stored = found.tensor;
  bool by_length = stored->form == PLUMB_STORED_UNTYPED || stored->form == PLUMB_STORED_BLOCKS;
  plumb_error_set(error, "parameter '%s' in %s is ", stored->name, found.file->path);
  if (by_length)
    plumb_error_append(error, "%" PRIu64 " bytes%s", stored->size, stored->type_name ? " of " : "");
  for (size_t i = 0; i < stored->rank; i++)
    plumb_error_append(error, "%" PRIu64 "x", stored->shape[i]);
  if (stored->type_name)
    plumb_error_append(error, "%s",
                       stored->type ? plumb_type_name(stored->type) : stored->type_name);
  plumb_error_append(error, ", but the model needs ");
  append_wanted(error, wanted);
  if (by_length) plumb_error_append(error, ", which is %zu bytes", wanted->size);
}

static void explain_absence(plumb_error *error, plumb_parameter_files files,
                            const plumb_module_parameter *parameter, const plumb_tensor *wanted) {
  plumb_error_set(error, "parameter '%s' (", parameter->name);
  append_wanted(error, wanted);
  plumb_error_append(error, ")");
  if (*parameter->scope) plumb_error_append(error, " of the scope '%s'", parameter->scope);
  if (!files.count)
    plumb_error_append(error,
                       " has no value; give its file with --parameters, or as `parameters` "
                       "in the options");
  for (size_t i = 0; i < files.count; i++)
    plumb_error_append(error, "%s%s%s%s", i ? " or " : " is not in ", files.items[i].scope,
                       *files.items[i].scope ? "=" : "", files.items[i].path);
}

plumb_status plumb_find_parameter(plumb_parameter_files files, const plumb_module_parameter *wanted,
                                  bool is_required, plumb_found_parameter *out,
                                  plumb_error *error) {
  *out = search(files, wanted->scope, wanted->name);
  if (!out->tensor) *out = search(files, "", wanted->name);
  plumb_tensor tensor = plumb_static_tensor(wanted->type, wanted->dimensions, wanted->rank);
  if (!out->tensor && !is_required) return PLUMB_OK;
  plumb_status status = out->tensor ? compare(out->tensor, &tensor) : PLUMB_NOT_FOUND;
  if (!out->tensor) explain_absence(error, files, wanted, &tensor);
  else if (status != PLUMB_OK) explain_mismatch(error, *out, &tensor);
  return status;
}

plumb_status plumb_read_parameter(plumb_found_parameter found, void *to, plumb_error *error) {
  const plumb_stored_tensor *tensor = found.tensor;
  if (!tensor->pattern_length)
    return plumb_read_section(&found.file->source, tensor->offset, to, (size_t)tensor->size, NULL,
                              error);
  for (size_t at = 0; at < tensor->size; at += tensor->pattern_length)
    memcpy((char *)to + at, tensor->pattern, tensor->pattern_length);
  return PLUMB_OK;
}

plumb_tensor plumb_static_tensor(plumb_type type, const plumb_module_dimension *dimensions,
                                 size_t rank) {
  plumb_tensor tensor = {.type = type, .size = SIZE_MAX};
  if (rank > PLUMB_MAX_RANK) return tensor;
  tensor.rank = (uint32_t)rank;
  for (size_t i = 0; i < rank; i++) tensor.shape[i] = dimensions[i].value;
  tensor.size = plumb_tensor_bytes(&tensor);
  return tensor;
}
