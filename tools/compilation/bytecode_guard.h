// Ends the tool with a message that the file is damaged, if MLIR's bytecode reader crashes or
// hangs.
#ifndef PLUMB_TOOLS_COMPILATION_BYTECODE_GUARD_H
#define PLUMB_TOOLS_COMPILATION_BYTECODE_GUARD_H

// Guards every later read of bytecode, and blames the file `name`.
void tool_guard_bytecode(const char *name);

#endif
