// opcodes.c: one row for each instruction of instructions.h.
#include "program/opcodes.h"

#define R PLUMB_ROLE_REGISTER

const plumb_opcode_form plumb_opcode_forms[PLUMB_DO_COUNT] = {
    [PLUMB_DO_CONSTANT] = {"constant", {R, PLUMB_ROLE_IMMEDIATE}},
    [PLUMB_DO_ADD] = {"add", {R, R, R}},
    [PLUMB_DO_MULTIPLY] = {"multiply", {R, R, R}},
    [PLUMB_DO_DIVIDE] = {"divide", {R, R, R}},
    [PLUMB_DO_MIN] = {"min", {R, R, R}},
    [PLUMB_DO_MAX] = {"max", {R, R, R}},
    [PLUMB_DO_BROADCAST] = {"broadcast", {R, R, R}},
    [PLUMB_DO_MOVE] = {"move", {R, R}},
    [PLUMB_DO_CHECK] = {"check", {R, PLUMB_ROLE_MESSAGE}},
    [PLUMB_DO_ALLOCATE] = {"allocate", {PLUMB_ROLE_ARENA_BUFFER, R}},
    [PLUMB_DO_RESULT] = {"result", {PLUMB_ROLE_RESULT_BUFFER, PLUMB_ROLE_SHAPE}},
    [PLUMB_DO_LAUNCH] = {"launch", {PLUMB_ROLE_LAUNCH}},
    [PLUMB_DO_BARRIER] = {"barrier", {PLUMB_ROLE_UNUSED}},
    [PLUMB_DO_COPY] = {"copy", {PLUMB_ROLE_WRITTEN_BUFFER, PLUMB_ROLE_BUFFER, R, R, R}},
    [PLUMB_DO_READ] = {"read", {R, PLUMB_ROLE_BUFFER, R}},
    [PLUMB_DO_JUMP] = {"jump", {PLUMB_ROLE_TARGET}},
    [PLUMB_DO_JUMP_UNLESS_LESS] = {"jump_unless_less", {PLUMB_ROLE_TARGET, R, R}},
    [PLUMB_DO_ASSERT] = {"assert", {PLUMB_ROLE_BUFFER, R, R, R, PLUMB_ROLE_MESSAGE}},
};
