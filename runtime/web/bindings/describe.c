// describe.c: a model's description, as calls that build a JavaScript object.
#include "web/bindings/bindings.h"

// Each adds a value to the innermost open object under `key`, or with NULL to the open array.
PLUMB_IMPORT("addText") void add_text(const char *key, const char *text);
PLUMB_IMPORT("addNumber") void add_number(const char *key, double number);
PLUMB_IMPORT("beginObject") void begin_object(const char *key);
PLUMB_IMPORT("beginArray") void begin_array(const char *key);
PLUMB_IMPORT("end") void end(void);

static void add_texts(const char *key, const char *const *texts, size_t count) {
  begin_array(key);
  for (size_t i = 0; i < count; i++) add_text(NULL, texts[i]);
  end();
}

static void add_tensors(const char *key, const plumb_tensor_info *const *tensors, size_t count) {
  begin_array(key);
  for (size_t i = 0; i < count; i++) {
    const plumb_tensor_info *tensor = tensors[i];
    begin_object(NULL);
    add_text("name", tensor->name);
    add_text("type", plumb_type_name(tensor->type));
    begin_array("shape");
    for (size_t axis = 0; axis < tensor->rank; axis++) {
      if (tensor->shape[axis] < 0) add_text(NULL, tensor->dimensions[axis]);
      else add_number(NULL, (double)tensor->shape[axis]);
    }
    end();
    end();
  }
  end();
}

void plumb_web_describe(const plumb_model_info *info) {
  add_text("variant", info->variant);
  add_texts("metadataKeys", info->metadata_keys, info->metadata_count);
  add_texts("metadataValues", info->metadata_values, info->metadata_count);
  add_tensors("variables", info->variables, info->variable_count);
  begin_array("functions");
  for (size_t i = 0; i < info->function_count; i++) {
    const plumb_function_info *function = info->functions[i];
    begin_object(NULL);
    add_text("name", function->name);
    add_tensors("inputs", function->inputs, function->input_count);
    add_tensors("results", function->results, function->result_count);
    add_texts("conditions", function->conditions, function->condition_count);
    add_number("usesState", function->uses_state);
    end();
  }
  end();
}
