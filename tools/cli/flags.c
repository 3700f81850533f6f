// Parses a command line against tables of flags.
#include "cli/flags.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/encoding.h"
#include "cli/iree.h"

enum { MAX_FLAGFILE_DEPTH = 16, HELP_COLUMN = 32, HELP_WIDTH = 100 };

typedef struct parser {
  const tool_command *command;
  const char *operand;
  int flagfile_depth;
} parser;

// A flag as it was written.
typedef struct argument {
  const char *spelling;  // With its dashes.
  const char *name;      // In canonical form.
  const char *value;     // What followed "=", or NULL.
  char ***rest;          // The words after it, of which the first may be its value.
} argument;

static const tool_flag built_in_flags[] = {
    {"flagfile", TOOL_TEXT, 0, "FILE", "read flags from FILE, one on each line"},
    {"help", TOOL_SWITCH, 0, NULL, "print this text"},
    {"version", TOOL_SWITCH, 0, NULL, "print the version"},
    {0},
};

static char *canonical_name(const char *spelling) {
  for (int dashes = 0; dashes < 2 && *spelling == '-'; dashes++) spelling++;
  char *name = tool_copy_text(spelling, strlen(spelling));
  for (char *c = name; *c; c++)
    if (*c == '_') *c = '-';
  return name;
}

static const char *with_dashes(const char *name) {
  return tool_format("%s%s", name[1] ? "--" : "-", name);
}

static tool_list values_of(const tool_flag *flag) {
  if (flag->choices) return tool_split(flag->choices, " ");
  tool_list values = {0};
  for (size_t i = 0; flag->value_at && flag->value_at(flag->name, i); i++)
    tool_list_add(&values, flag->value_at(flag->name, i));
  return values;
}

// They stand below the flag's help, on as many lines as they need.
static void print_values(tool_list values) {
  if (!values.count) return;
  int indent = printf("  %-*s values:", HELP_COLUMN, ""), column = indent;
  for (size_t i = 0; i < values.count; i++) {
    const char *item = tool_format(" %s%s", values.items[i], i + 1 < values.count ? "," : "");
    if (column + (int)strlen(item) > HELP_WIDTH) {
      printf("\n%*s", indent, "");
      column = indent;
    }
    column += printf("%s", item);
  }
  printf("\n");
}

static void print_flags(const tool_flag *flags) {
  for (const tool_flag *flag = flags; flag->name; flag++) {
    const char *usage = with_dashes(flag->name);
    if (flag->value_name)
      usage = tool_format("%s%c%s", usage, flag->name[1] ? '=' : ' ', flag->value_name);
    printf("  %-*s %s\n", HELP_COLUMN, usage, flag->help);
    print_values(values_of(flag));
  }
}

static void print_help(const tool_command *command) {
  printf("Usage: %s%s%s [FLAG...]\n\n%s\n\nFlags:\n", command->name, command->operand ? " " : "",
         command->operand ? command->operand : "", command->summary);
  for (const tool_flag_group *group = command->groups; group->flags; group++)
    print_flags(group->flags);
  print_flags(built_in_flags);
  if (command->iree_spellings) printf("\nIREE's spellings of these flags work too.\n");
  printf("\nExample:\n  %s\n", command->example);
  printf("\nExit status: 0 success, 1 results differ from those expected, 2 any other failure.\n");
}

static size_t min_size(size_t a, size_t b) { return a < b ? a : b; }

static size_t edit_distance(const char *from, const char *to) {
  size_t length = strlen(to), *row = tool_allocate(length + 1, sizeof *row);
  for (size_t j = 0; j <= length; j++) row[j] = j;
  for (; *from; from++) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= length; j++) {
      size_t replaced = diagonal + (*from != to[j - 1]);
      diagonal = row[j];
      row[j] = min_size(replaced, min_size(row[j], row[j - 1]) + 1);
    }
  }
  size_t distance = row[length];
  tool_free(row);
  return distance;
}

static void add_names(tool_list *names, const tool_flag *flags) {
  for (const tool_flag *flag = flags; flag->name; flag++) tool_list_add(names, flag->name);
}

static const char *nearest_flag(const tool_command *command, const char *name) {
  tool_list names = {0};
  for (const tool_flag_group *group = command->groups; group->flags; group++)
    add_names(&names, group->flags);
  add_names(&names, built_in_flags);
  tool_iree_add_names(&names, command->iree_spellings);
  const char *nearest = "help";
  size_t min_distance = SIZE_MAX;
  for (size_t i = 0; i < names.count; i++) {
    size_t distance = edit_distance(name, canonical_name(names.items[i]));
    if (distance >= min_distance) continue;
    min_distance = distance;
    nearest = names.items[i];
  }
  return with_dashes(nearest);
}

static const char *value_of(const argument *given) {
  if (given->value) return given->value;
  if (!**given->rest) tool_fail("%s needs a value", given->spelling);
  return *(*given->rest)++;
}

static bool truth_of(const argument *given) {
  const char *value = given->value ? given->value : "true";
  if (tool_list_has(tool_split("true True TRUE 1", " "), value)) return true;
  if (tool_list_has(tool_split("false False FALSE 0", " "), value)) return false;
  tool_fail("%s takes true or false, not '%s'", given->spelling, value);
}

static int64_t integer_of(const argument *given) {
  const char *value = value_of(given);
  int64_t integer;
  if (!tool_parse_count(value, &integer))
    tool_fail("%s takes a whole number from 0 to %d, not '%s'", given->spelling, INT32_MAX, value);
  return integer;
}

static double number_of(const argument *given) {
  const char *value = value_of(given);
  char *end;
  double number = strtod(value, &end);
  if (end == value || *end || !isfinite(number) || number < 0)
    tool_fail("%s takes a number that is not negative, not '%s'", given->spelling, value);
  return number;
}

static tool_list words_of(const argument *given) {
  tool_list words = tool_split(value_of(given), ", ");
  if (!words.count) tool_fail("%s needs a value", given->spelling);
  return words;
}

static void add_to_set(tool_list *set, tool_list words) {
  for (size_t i = 0; i < words.count; i++)
    if (!tool_list_has(*set, words.items[i])) tool_list_add(set, words.items[i]);
}

static const char *text_of(const tool_flag *flag, const argument *given) {
  const char *value = value_of(given);
  if (flag->choices && !tool_list_has(values_of(flag), value))
    tool_fail("%s cannot be '%s'; its values are: %s", given->spelling, value,
              tool_join(values_of(flag), ", "));
  return value;
}

static void store(const tool_flag *flag, void *field, const argument *given) {
  switch (flag->kind) {
    case TOOL_SWITCH: *(bool *)field = truth_of(given); break;
    case TOOL_TEXT: *(const char **)field = text_of(flag, given); break;
    case TOOL_LIST: tool_list_add(field, value_of(given)); break;
    case TOOL_SET: add_to_set(field, words_of(given)); break;
    case TOOL_INTEGER: *(int64_t *)field = integer_of(given); break;
    case TOOL_NUMBER: *(double *)field = number_of(given); break;
  }
}

static bool apply_own(const tool_command *command, const argument *given) {
  for (const tool_flag_group *group = command->groups; group->flags; group++)
    for (const tool_flag *flag = group->flags; flag->name; flag++) {
      if (strcmp(canonical_name(flag->name), given->name) != 0) continue;
      store(flag, (char *)group->values + flag->offset, given);
      return true;
    }
  return false;
}

static void parse_words(parser *p, char **words);

static bool apply_iree(parser *p, const argument *given) {
  const tool_iree_flag *flag = tool_iree_find(given->name, p->command->iree_spellings);
  if (!flag) return false;
  tool_list values = {0};
  if (flag->kind == TOOL_SET) values = words_of(given);
  else if (flag->kind == TOOL_SWITCH) tool_list_add(&values, truth_of(given) ? "true" : "false");
  else tool_list_add(&values, value_of(given));
  for (size_t i = 0; i < values.count; i++) {
    char *ours = tool_iree_translate(flag, given->spelling, values.items[i]);
    parse_words(p, (char *[]){ours, NULL});
  }
  return true;
}

static char *trimmed(const char *line) {
  line += strspn(line, " \t");
  size_t length = strlen(line);
  while (length && isspace((unsigned char)line[length - 1])) length--;
  return tool_copy_text(line, length);
}

static void parse_flagfile(parser *p, const char *path) {
  if (++p->flagfile_depth > MAX_FLAGFILE_DEPTH) tool_fail("the flag file %s includes itself", path);
  tool_list lines = tool_split(tool_read_text("flag file", path), "\r\n");
  for (size_t i = 0; i < lines.count; i++) {
    char *line = trimmed(lines.items[i]);
    if (!*line || *line == '#' || tool_after(line, "//")) continue;
    if (*line != '-') tool_fail("the flag file %s holds '%s', which is not a flag", path, line);
    size_t name_length = strcspn(line, "= \t");
    if (line[name_length] && line[name_length] != '=')
      line = tool_format("%.*s=%s", (int)name_length, line, trimmed(line + name_length));
    parse_words(p, (char *[]){line, NULL});
  }
  p->flagfile_depth--;
}

static bool apply_built_in(parser *p, const argument *given) {
  if (strcmp(given->name, "flagfile") == 0) {
    parse_flagfile(p, value_of(given));
    return true;
  }
  if (strcmp(given->name, "help") == 0 || strcmp(given->name, "h") == 0) print_help(p->command);
  else if (strcmp(given->name, "version") == 0) printf("%s %s\n", p->command->name, PLUMB_VERSION);
  else return false;
  exit(tool_finish(TOOL_EXIT_SUCCESS));
}

static void take_flag(parser *p, const char *word, char ***rest) {
  size_t length = strcspn(word, "=");
  argument given = {.spelling = tool_copy_text(word, length), .rest = rest};
  given.name = canonical_name(given.spelling);
  given.value = word[length] ? word + length + 1 : NULL;
  if (apply_built_in(p, &given) || apply_own(p->command, &given) || apply_iree(p, &given)) return;
  tool_fail("unknown flag %s; did you mean %s?", given.spelling,
            nearest_flag(p->command, given.name));
}

static void take_operand(parser *p, const char *word) {
  if (!p->command->operand)
    tool_fail("'%s' is not a flag; quote a value that holds spaces, and see --help", word);
  if (p->command->operands) tool_list_add(p->command->operands, word);
  else if (p->operand)
    tool_fail("one %s is expected, not both '%s' and '%s'", p->command->operand, p->operand, word);
  p->operand = word;
}

static void parse_words(parser *p, char **words) {
  bool flags_have_ended = false;
  while (*words) {
    const char *word = *words++;
    if (flags_have_ended || word[0] != '-' || !word[1]) take_operand(p, word);
    else if (strcmp(word, "--") == 0) flags_have_ended = true;
    else take_flag(p, word, &words);
  }
}

const char *tool_parse(const tool_command *command, int argc, char **argv) {
  tool_start(command->name);
  parser p = {.command = command};
  if (argc > 0) parse_words(&p, argv + 1);
  if (command->operand && !command->operand_is_optional && !p.operand)
    tool_fail("no %s is given; see --help", command->operand);
  return p.operand;
}
