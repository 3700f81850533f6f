#include "compilation/samples.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cli/process.h"
#include "cli/text.h"
#include "tensor/formats.h"

// A hidden file, such as the ._NAME.npz that macOS writes, is no sample.
static int is_sample(const struct dirent *entry) {
  return entry->d_name[0] != '.' && tool_has_extension(entry->d_name, ".npz");
}

static int by_name(const struct dirent **x, const struct dirent **y) {
  return strcmp((*x)->d_name, (*y)->d_name);
}

static plumb_input_sample read_sample(const char *path) {
  tool_tensors arrays = tool_read_tensors(path);
  const char **names = (const char **)tool_allocate(arrays.count, sizeof *names);
  plumb_tensor *inputs = tool_allocate(arrays.count, sizeof *inputs);
  // np.savez calls its unnamed arrays arr_0, arr_1 and so on.
  bool is_named = true;
  for (size_t i = 0; i < arrays.count; i++) {
    names[i] = arrays.items[i].name;
    inputs[i] = arrays.items[i].tensor;
    is_named &= names[i] && strcmp(names[i], tool_format("arr_%zu", i)) != 0;
  }
  return (plumb_input_sample){path, is_named ? names : NULL, inputs, arrays.count};
}

void tool_read_samples(const char *folder, plumb_compile_options *options) {
  struct dirent **entries;
  int count = scandir(folder, &entries, is_sample, by_name);
  if (count < 0)
    tool_fail("--samples=%s cannot be read as a folder of .npz files: %s", folder, strerror(errno));
  if (!count)
    tool_fail("--samples=%s holds no .npz file; save each sample with np.savez(FILE, **inputs)",
              folder);
  plumb_input_sample *samples = tool_allocate((size_t)count, sizeof *samples);
  const char *separator = tool_ends_with(folder, "/") ? "" : "/";
  for (int i = 0; i < count; i++) {
    samples[i] = read_sample(tool_format("%s%s%s", folder, separator, entries[i]->d_name));
    free(entries[i]);
  }
  free((void *)entries);
  options->samples = samples;
  options->sample_count = (size_t)count;
}
