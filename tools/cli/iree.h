// IREE's spellings of flags, so that its command lines work with only the program's name changed.
#ifndef PLUMB_TOOLS_CLI_IREE_H
#define PLUMB_TOOLS_CLI_IREE_H

#include "cli/flags.h"

typedef struct tool_iree_rule {
  const char *values;  // Those that it applies to, separated by spaces. A final "*" is any text.
  const char *ours;    // Our flag; after a final "=" comes the value. NULL: nothing needs doing.
  const char *note;    // Printed when the rule applies.
} tool_iree_rule;

typedef struct tool_iree_flag {
  const char *names;        // Separated by spaces.
  tool_flag_kind kind;      // TOOL_SWITCH, TOOL_TEXT, or TOOL_SET for values between commas.
  tool_iree_rule rules[7];  // The first that applies decides.
  const char *refusal;      // Why a value that no rule applies to cannot be honoured.
} tool_iree_flag;

// `tools` is a set of TOOL_IREE_ bits. `name` has no leading dashes and no underscores.
const tool_iree_flag *tool_iree_find(const char *name, unsigned tools);
void tool_iree_add_names(tool_list *names, unsigned tools);

// The flag of ours that means the same, or NULL if nothing needs doing. Fails if there is none.
char *tool_iree_translate(const tool_iree_flag *flag, const char *spelling, const char *value);

#endif
