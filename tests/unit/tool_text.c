// The text that tools write for other programs to read: JSON, and words for a shell.
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "cli/json.h"
#include "cli/text.h"

static void json_is_valid_whatever_it_is_given(void **state) {
  (void)state;
  char *text;
  size_t length;
  tool_json json = {.stream = open_memstream(&text, &length)};
  tool_json_begin_object(&json, NULL);
  tool_json_string(&json, "a\"b", "\\ \n \xC3\xA9 \xFF \xED\xA0\x80 \xE2");
  tool_json_begin_array(&json, "empty");
  tool_json_end_array(&json);
  tool_json_number(&json, "nan", NAN);
  tool_json_end_object(&json);
  fclose(json.stream);
  assert_string_equal(
      text,
      "{\n"
      "  \"a\\\"b\": \"\\\\ \\u000a \xC3\xA9 \\ufffd \\ufffd\\ufffd\\ufffd \\ufffd\",\n"
      "  \"empty\": [],\n"
      "  \"nan\": null\n"
      "}\n");
  free(text);
}

static void shell_words_are_quoted_only_when_needed(void **state) {
  (void)state;
  assert_string_equal(tool_shell_word("--input=@a/b.npy"), "--input=@a/b.npy");
  assert_string_equal(tool_shell_word("2xf32=1 2"), "'2xf32=1 2'");
  assert_string_equal(tool_shell_word("it's"), "'it'\\''s'");
  assert_string_equal(tool_shell_word(""), "''");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(json_is_valid_whatever_it_is_given),
      cmocka_unit_test(shell_words_are_quoted_only_when_needed),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
