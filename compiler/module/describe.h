// describe.h: from the two dialects to the plain data that the writer serialises.
#ifndef PLUMB_MODULE_DESCRIBE_H
#define PLUMB_MODULE_DESCRIBE_H

#include "codegen/variant.h"
#include "ir/shape/versions.h"
#include "ir/tensor/state.h"
#include "module/description.h"
#include "module/registers.h"
#include "schedule/dispatches.h"

typedef struct plumb_module_source {
  MlirModule tensors;
  plumb_variants variants;  // Those made from the same dispatches are neighbours.
  bool strip;
  // The weights that have names. The module records those of them that are embedded.
  const plumb_module_parameter *named_weights;
  size_t named_weight_count;
} plumb_module_source;

// Fills in the functions, weights and variants. The rest of this header serves it.
plumb_module_description plumb_describe_module(plumb_builder *b, const plumb_module_source *source);

// The versions of an entry point, and the symbols of the one signature that they share. Two axes of
// the inputs have one symbol if they are equal in every version.
typedef struct plumb_entry_point {
  plumb_versions versions;
  plumb_axis_sizes *axes;         // For each version.
  PLUMB_LIST(plumb_dim) symbols;  // Each is that of the first axis that has it.
  int32_t *symbol_of_axis;        // An index in `symbols`, or -1 if the axis is a constant.
  size_t input_symbol_count;  // The caller's inputs bind this many symbols, and the state the rest.
  plumb_state_accesses state;  // In the first version.
} plumb_entry_point;
plumb_entry_point plumb_read_entry_point(plumb_builder *b, MlirOperation first_version);

// The signature of an entry point in the tensor dialect, given its first version.
plumb_module_function plumb_describe_function(plumb_builder *b, MlirOperation function);
plumb_module_tensor plumb_describe_input(plumb_builder *b, const plumb_entry_point *entry,
                                         MlirOperation op);

plumb_module_variable plumb_describe_variable(plumb_builder *b, const plumb_variable *variable);
// Completes that signature, if the function uses state.
void plumb_describe_use_of_state(plumb_builder *b, const plumb_entry_point *entry,
                                 plumb_variables *variables, plumb_module_function *function);

// A kernel of a module of dispatches, in one variant.
typedef struct plumb_kernel_facts {
  const plumb_kernel_call *call;
  plumb_kernel_cost cost;
  plumb_algorithm algorithm;
} plumb_kernel_facts;

typedef struct plumb_program_source {
  const plumb_entry_point *entry;
  const MlirOperation *programs;  // In a module of dispatches: one for each version.
  plumb_table *kernels;           // The facts of that module's kernels, by label.
  const uint32_t *originals;      // For each weight, the first with the same bytes.
  size_t first_weight;            // The number of that module's first weight.
  bool strip;
} plumb_program_source;
plumb_module_program plumb_describe_program(plumb_builder *b, const plumb_program_source *source);

typedef struct plumb_parameter_list {
  PLUMB_LIST(plumb_module_parameter) all;
  plumb_table numbers;
} plumb_parameter_list;
typedef PLUMB_LIST(plumb_module_initializer) plumb_initializer_list;

// That of the parameter which a buffer holds. It is added to the list if it is new.
uint32_t plumb_parameter_number(plumb_builder *b, plumb_parameter_list *list, MlirOperation buffer);
// Adds one that has no program, for a weight buffer that holds a parameter as it is.
void plumb_add_plain_initializer(plumb_builder *b, plumb_initializer_list *list,
                                 MlirOperation buffer, uint32_t parameter, uint32_t weight);
// `source` has the one program and no entry point. Its results become these weights.
plumb_module_initializer plumb_describe_initializer(plumb_builder *b, plumb_program_source source,
                                                    plumb_parameter_list *list,
                                                    const uint32_t *weights);
void plumb_order_initializers(plumb_builder *b, plumb_initializer_list *list,
                              const plumb_parameter_list *parameters);

// The value table's row for a launch.
plumb_module_provenance plumb_describe_launch(plumb_registers *r, MlirOperation launch,
                                              plumb_kernel_cost cost);

#endif
