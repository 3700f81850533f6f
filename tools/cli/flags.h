// The command line. A tool lists groups of flags; a group is a table and the struct that it fills.
#ifndef PLUMB_TOOLS_CLI_FLAGS_H
#define PLUMB_TOOLS_CLI_FLAGS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "cli/text.h"

typedef enum tool_flag_kind {
  TOOL_SWITCH,   // bool: --name, --name=true or --name=false.
  TOOL_TEXT,     // const char *: the last value given.
  TOOL_LIST,     // tool_list: every value given.
  TOOL_SET,      // tool_list: the distinct words of every value, which commas separate.
  TOOL_INTEGER,  // int64_t, from 0 to INT32_MAX.
  TOOL_NUMBER,   // double, not negative.
} tool_flag_kind;

typedef struct tool_flag {
  const char *name;  // Without dashes. A table ends with a null name.
  tool_flag_kind kind;
  size_t offset;           // Of the field in the group's struct, whose old value is the default.
  const char *value_name;  // For --help. NULL for a switch.
  const char *help;
  // A flag with a fixed set of values has one of these two, and --help lists them.
  const char *choices;  // Separated by spaces. The parser refuses any other value.
  // For values that the compiler knows and checks. NULL is past the last.
  const char *(*value_at)(const char *name, size_t index);
} tool_flag;

typedef struct tool_flag_group {
  const tool_flag *flags;
  void *values;
} tool_flag_group;

// Which of IREE's tools a command stands in for.
enum { TOOL_IREE_COMPILE = 1, TOOL_IREE_RUN = 2, TOOL_IREE_BENCHMARK = 4 };

typedef struct tool_command {
  const char *name;
  const char *operand;  // What its one bare word stands for, such as "MODEL". NULL: it takes none.
  const char *summary, *example;
  tool_flag_group groups[6];  // Up to the first empty one.
  unsigned iree_spellings;
  bool operand_is_optional;  // tool_parse then returns NULL if there is none.
  tool_list *operands;       // If set, several may be given, and it receives them all.
} tool_command;

// Starts the tool (tool_start), fills the groups and returns the operand. It answers --help and
// --version and exits, expands --flagfile, and fails on anything that it does not understand.
const char *tool_parse(const tool_command *command, int argc, char **argv);

#endif
