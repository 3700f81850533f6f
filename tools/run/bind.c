// Reads the tensors that flags name, and matches them to a signature's inputs or results.
#include "run/bind.h"

#include <inttypes.h>
#include <string.h>

#include "tensor/element.h"
#include "tensor/formats.h"
#include "tensor/notation.h"
#include "tensor/tensor.h"

enum { QUOTED_LENGTH = 120 };

// A file is read once, and remembers how far the flags have got.
typedef struct open_file {
  const char *path;
  bool is_raw;
  tool_bytes bytes;
  tool_tensors tensors;
  size_t position;  // In bytes if it is raw, and otherwise in tensors.
} open_file;

typedef struct given_tensor {
  plumb_tensor tensor;
  bool is_signless;    // It was written as iN, so it takes the signedness of its slot.
  const char *origin;  // The flag that gave it.
} given_tensor;

typedef struct binder {
  const char *flag, *noun;  // "--input" and "input".
  const plumb_tensor_info *const *slots;
  size_t slot_count;
  tool_list values;
  size_t current;      // The value being read.
  const char *origin;  // The same, as a flag to quote.
  open_file *files;
  size_t file_count;
  given_tensor *positional;
  size_t positional_count;
  tool_binding binding;
} binder;

const char *tool_describe_slot(const plumb_tensor_info *slot) {
  tool_list parts = {0};
  bool is_static = true;
  for (uint32_t axis = 0; axis < slot->rank; axis++) {
    int64_t extent = slot->shape[axis];
    tool_list_add(&parts, extent < 0 ? slot->dimensions[axis] : tool_format("%" PRId64, extent));
    is_static = is_static && extent >= 0;
  }
  tool_list_add(&parts, plumb_type_name(slot->type));
  return tool_format("%s: %s", slot->name, tool_join(parts, is_static ? "x" : " x "));
}

static const char *describe_slots(const binder *b) {
  tool_list slots = {0};
  for (size_t i = 0; i < b->slot_count; i++) tool_list_add(&slots, tool_describe_slot(b->slots[i]));
  return slots.count ? tool_join(slots, ", ") : "none";
}

// Returns slot_count if there is none.
static size_t slot_named(const binder *b, const char *name) {
  size_t slot = 0;
  while (slot < b->slot_count && !(name && strcmp(b->slots[slot]->name, name) == 0)) slot++;
  return slot;
}

static open_file *file_at(binder *b, const char *path, bool is_raw) {
  for (size_t i = 0; i < b->file_count; i++)
    if (strcmp(b->files[i].path, path) == 0 && b->files[i].is_raw == is_raw) return &b->files[i];
  open_file file = {.path = path, .is_raw = is_raw};
  if (is_raw) file.bytes = tool_read_file(path);
  else file.tensors = tool_read_tensors(path);
  b->files = tool_grow(b->files, b->file_count, sizeof *b->files);
  b->files[b->file_count] = file;
  return &b->files[b->file_count++];
}

static bool is_continued_later(const binder *b, const char *path) {
  for (size_t i = b->current + 1; i < b->values.count; i++)
    if (tool_ends_with(b->values.items[i], tool_format("=+%s", path))) return true;
  return false;
}

// A raw file must end where its last tensor does: surplus bytes usually mean the wrong type.
static void read_raw(binder *b, const char *reference, plumb_tensor *tensor) {
  const char *path = reference + 1;
  open_file *file = file_at(b, path, true);
  if (*reference == '@') file->position = 0;
  tool_bytes bytes = file->bytes;
  tool_take(&bytes, file->position, path);
  size_t size = plumb_tensor_bytes(tensor);
  if (size < bytes.length && is_continued_later(b, path)) bytes.length = size;
  file->position += bytes.length;
  tool_read_raw(bytes, tensor, path);
}

static void bind_slot(binder *b, size_t slot, given_tensor given) {
  plumb_tensor tensor = given.tensor;
  const char *origin = given.origin;
  if (b->binding.origins[slot])
    tool_fail("%s gives the %s '%s' a second time", origin, b->noun, b->slots[slot]->name);
  // A module compiled with a demotion flag still takes the data of its source's type.
  const plumb_tensor_info *info = b->slots[slot];
  if (tensor.type == info->source_type &&
      plumb_type_size(tensor.type) > plumb_type_size(info->type))
    tensor = tool_demote(&tensor, origin);
  if ((given.is_signless || info->signless) &&
      tool_are_equally_wide_integers(tensor.type, info->type))
    tensor.type = info->type;
  b->binding.tensors[slot] = tensor;
  b->binding.origins[slot] = origin;
  b->binding.given++;
}

static void bind_tensor(binder *b, const char *name, given_tensor given) {
  given.origin = b->origin;
  size_t slot = slot_named(b, name);
  if (slot < b->slot_count) {
    bind_slot(b, slot, given);
    return;
  }
  b->positional = tool_grow(b->positional, b->positional_count, sizeof *b->positional);
  b->positional[b->positional_count++] = given;
}

static plumb_tensor next_tensor(open_file *file, const char *name) {
  for (size_t i = 0; name && i < file->tensors.count; i++)
    if (file->tensors.items[i].name && strcmp(file->tensors.items[i].name, name) == 0)
      return file->tensors.items[i].tensor;
  if (name && file->tensors.count > 1 && file->tensors.items[0].name)
    tool_fail("%s has no array named '%s'", file->path, name);
  if (file->position == file->tensors.count) tool_fail("%s has no more tensors", file->path);
  return file->tensors.items[file->position++].tensor;
}

static void bind_member(binder *b, const open_file *file, tool_named_tensor member) {
  // np.savez calls its unnamed arrays arr_0, arr_1 and so on.
  bool has_own_name = member.name && !tool_after(member.name, "arr_");
  if (has_own_name && file->tensors.count > 1 && slot_named(b, member.name) == b->slot_count)
    tool_fail("%s holds '%s', which is not the name of an %s (%s)", file->path, member.name,
              b->noun, describe_slots(b));
  bind_tensor(b, member.name, (given_tensor){.tensor = member.tensor});
}

static void read_from_file(binder *b, const char *name, const char *reference) {
  open_file *file = file_at(b, reference + 1, false);
  if (*reference == '@') file->position = 0;
  bool is_archive = file->tensors.count && file->tensors.items[0].name;
  if (!name && (*reference == '*' || (*reference == '@' && is_archive)))
    while (file->position < file->tensors.count)
      bind_member(b, file, file->tensors.items[file->position++]);
  else bind_tensor(b, name, (given_tensor){.tensor = next_tensor(file, name)});
}

// "+" also begins a number.
static bool names_a_file(const char *text) {
  if (*text != '+') return *text == '@';
  double parts[2];
  plumb_tensor number = {.type = PLUMB_CF64, .data = parts};
  return !tool_parse_element(&number, 0,
                             tool_copy_text(text, strcspn(text, TOOL_VALUE_SEPARATORS)));
}

static void read_declared(binder *b, const char *name, const char *text, given_tensor *given) {
  plumb_tensor *tensor = &given->tensor;
  if (!names_a_file(text)) {
    tool_parse_elements(text, tensor, given->is_signless, b->origin);
  } else if (tool_has_extension(text, ".npy") || tool_has_extension(text, ".npz") ||
             tool_has_extension(text, ".pb")) {
    open_file *file = file_at(b, text + 1, false);
    if (*text == '@') file->position = 0;
    plumb_tensor stored = next_tensor(file, tool_has_extension(text, ".npz") ? name : NULL);
    if (!tool_are_comparable(tensor, &stored))
      tool_fail("%s holds %s, not %s", file->path, tool_describe(&stored), tool_describe(tensor));
    *given = (given_tensor){.tensor = stored};  // The file states its own signedness.
  } else {
    read_raw(b, text, tensor);
  }
}

// The NAME of NAME=VALUE, which may itself hold an '='. NULL if it is the name of no slot.
static const char *leading_name(const binder *b, const char *text) {
  const char *longest = NULL;
  for (size_t i = 0; i < b->slot_count; i++) {
    const char *name = b->slots[i]->name, *rest = tool_after(text, name);
    if (rest && rest[0] == '=' && rest[1] && (!longest || strlen(name) > strlen(longest)))
      longest = name;
  }
  return longest;
}

static void read_value(binder *b, const char *name, const char *text) {
  size_t head_length = strcspn(text, "=");
  const char *head = tool_copy_text(text, head_length);
  const char *tail = text + head_length + (text[head_length] == '=');
  const char *leading = name ? NULL : leading_name(b, text);
  const char *shaped_type = head + (*head == '&');
  given_tensor given = {0};
  if (*text && strchr("@+*", *text)) {
    read_from_file(b, name, text);
  } else if (strcmp(text, "(ignored)") == 0 || strcmp(text, "(null)") == 0) {
    bind_tensor(b, name, given);
  } else if (tool_parse_shaped_type(shaped_type, &given.tensor, b->origin)) {
    given.is_signless = tool_is_signless(shaped_type);
    read_declared(b, name, tail, &given);
    bind_tensor(b, name, given);
  } else if (leading) {
    read_value(b, leading, text + strlen(leading) + 1);
  } else {
    tool_fail(
        "%s: '%s' is neither a shape and type such as 2x3xf32, nor @FILE, nor the name of an %s "
        "(%s)",
        b->origin, head, b->noun, describe_slots(b));
  }
}

static void fill_free_slots(binder *b) {
  size_t slot = 0, given = b->binding.given + b->positional_count;
  if (given > b->slot_count)
    tool_fail("%s gives %zu tensors, but the function has %zu (%s)", b->flag, given, b->slot_count,
              describe_slots(b));
  for (size_t i = 0; i < b->positional_count; i++) {
    while (b->binding.origins[slot]) slot++;
    bind_slot(b, slot, b->positional[i]);
  }
}

static tool_binding bind_all(binder b) {
  b.binding.tensors = tool_allocate(b.slot_count, sizeof *b.binding.tensors);
  b.binding.origins = (const char **)tool_allocate(b.slot_count, sizeof *b.binding.origins);
  for (; b.current < b.values.count; b.current++) {
    const char *text = b.values.items[b.current];
    b.origin = tool_format("%s=%.*s%s", b.flag, QUOTED_LENGTH, text,
                           strlen(text) > QUOTED_LENGTH ? "..." : "");
    read_value(&b, NULL, text);
  }
  fill_free_slots(&b);
  return b.binding;
}

tool_binding tool_bind_inputs(tool_list values, const plumb_function_info *function) {
  return bind_all((binder){"--input", "input", function->inputs, function->input_count, values});
}

tool_binding tool_bind_expected(tool_list values, const plumb_function_info *function) {
  return bind_all(
      (binder){"--expected_output", "output", function->results, function->result_count, values});
}
