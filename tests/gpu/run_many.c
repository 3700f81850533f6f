// plumb-run-many: plumb-run-module, once for each line of standard input, in one process. Starting
// a GPU's driver takes far longer than a small case does, so the first module stays open.
//
// A line is a folder, a module and further flags, separated by tabs. The answer is a line that
// holds only a form feed. A run that fails ends the process, as it would end the tool.
#include <unistd.h>

#define main run_module
#include "run_module.c"  // NOLINT(bugprone-suspicious-include)
#undef main

int main(int argc, char **argv) {
  (void)argc;
  plumb_model *first = NULL;
  for (char line[1 << 16]; fgets(line, sizeof line, stdin);) {
    tool_list words = tool_split(line, "\t\n");
    if (words.count < 2 || chdir(words.items[0])) tool_fail("cannot follow the line %s", line);
    if (!first) (void)plumb_model_open(words.items[1], NULL, &first, NULL);
    words.items[0] = argv[0];
    words.items[1] = tool_format("--module=%s", words.items[1]);
    int status = run_module((int)words.count, (char **)words.items);
    if (status) return status;
    puts("\f");
    fflush(stdout);
  }
  plumb_model_close(first);
  return 0;
}
