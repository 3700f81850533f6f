// tables.h: Generated from schema/module.fbs by schema/generate_layout.py. Do not edit.
// clang-format off
#ifndef PLUMB_MODULE_TABLES_H
#define PLUMB_MODULE_TABLES_H

#define PLUMB_EACH_SCHEMA_TABLE(X) \
  X(PLUMB_SCHEMA_DIMENSION, Dimension) \
  X(PLUMB_SCHEMA_TENSOR, Tensor) \
  X(PLUMB_SCHEMA_VARIABLE, Variable) \
  X(PLUMB_SCHEMA_STATEINPUT, StateInput) \
  X(PLUMB_SCHEMA_STATERESULT, StateResult) \
  X(PLUMB_SCHEMA_FUNCTION, Function) \
  X(PLUMB_SCHEMA_BUFFER, Buffer) \
  X(PLUMB_SCHEMA_BINDING, Binding) \
  X(PLUMB_SCHEMA_LAUNCH, Launch) \
  X(PLUMB_SCHEMA_MESSAGE, Message) \
  X(PLUMB_SCHEMA_VALUE, Value) \
  X(PLUMB_SCHEMA_PROVENANCE, Provenance) \
  X(PLUMB_SCHEMA_PROGRAM, Program) \
  X(PLUMB_SCHEMA_KERNEL, Kernel) \
  X(PLUMB_SCHEMA_INITIALIZER, Initializer) \
  X(PLUMB_SCHEMA_VARIANT, Variant) \
  X(PLUMB_SCHEMA_PROPERTY, Property) \
  X(PLUMB_SCHEMA_SEGMENT, Segment) \
  X(PLUMB_SCHEMA_PARAMETER, Parameter) \
  X(PLUMB_SCHEMA_MODULE, Module)

#endif
