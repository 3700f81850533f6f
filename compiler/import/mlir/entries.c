#include "import/mlir/entries.h"

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>
#include <string.h>

#include "bridge/reading.h"
#include "import/formulas/axes.h"
#include "import/mlir/globals.h"
#include "import/mlir/quantized_type.h"
#include "ir/ops.h"
#include "ir/tensor/entry.h"
#include "ir/tensor/state.h"

// Where exporters put the name of an argument or a result.
static const char *const naming_attributes[] = {
    "iree.identifier",  "iree.abi.name", "ml_program.identifier", "tf_saved_model.index_path",
    "tosa.tensor_name", "jax.arg_info",  "jax.result_info"};

// An index path is a list of keys, which may be numbers.
static const char *name_in(plumb_builder *b, MlirAttribute a) {
  if (!a.ptr || !mlirAttributeIsAArray(a)) return plumb_string_of(a);
  plumb_text path = {.arena = b->arena};
  for (intptr_t i = 0; i < mlirArrayAttrGetNumElements(a); i++) {
    const char *key = plumb_string_of(mlirArrayAttrGetElement(a, i));
    if (*key) plumb_print(&path, "%s%s", path.length ? "." : "", key);
  }
  return plumb_string(&path);
}

static MlirAttribute listed_in(MlirOperation function, const char *list, intptr_t index) {
  MlirAttribute all = plumb_attribute_of(function, list);
  bool has = all.ptr && mlirAttributeIsAArray(all) && index < mlirArrayAttrGetNumElements(all);
  return has ? mlirArrayAttrGetElement(all, index) : (MlirAttribute){0};
}

static MlirAttribute attributes_of(MlirOperation function, bool result, intptr_t index) {
  return listed_in(function, result ? "res_attrs" : "arg_attrs", index);
}

// For each of `count` arguments or results; "" where no attribute names it.
static const char **given_names(plumb_builder *b, MlirOperation function, bool result,
                                size_t count) {
  MlirAttribute lists = plumb_attribute_of(function, "tf.entry_function");  // With commas.
  const char *list = plumb_string_of(plumb_entry_of(lists, result ? "outputs" : "inputs"));
  const char **names = PLUMB_NEW(b->arena, const char *, count);
  for (size_t i = 0; i < count; i++) {
    MlirAttribute own = attributes_of(function, result, (intptr_t)i);
    names[i] = "";
    for (size_t k = 0; !*names[i] && k < PLUMB_COUNT(naming_attributes); k++)
      names[i] = name_in(b, plumb_entry_of(own, naming_attributes[k]));
    size_t length = strcspn(list, ",");
    if (!*names[i]) names[i] = plumb_arena_copy(b->arena, list, length);
    list += length + (list[length] == ',');
  }
  return names;
}

static void add_ports(mlir_entry *entry, plumb_table *taken, const char *name, MlirType declared) {
  plumb_builder *b = entry->lowering->b;
  if (mlirTypeIsATuple(declared)) {
    for (intptr_t i = 0; i < mlirTupleTypeGetNumTypes(declared); i++)
      add_ports(entry, taken, plumb_format(b->arena, "%s.%d", name, (int)i),
                mlirTupleTypeGetType(declared, i));
    return;
  }
  mlir_type type = plumb_read_type(b, declared);
  plumb_port port = {plumb_unique_name(taken, name), type.rank};
  port.dims = PLUMB_NEW(b->arena, plumb_declared_dim, PLUMB_RANK_LIMIT);
  for (int axis = 0; axis < type.rank; axis++) port.dims[axis].size = type.sizes[axis];
  PLUMB_PUSH(b->arena, entry->inputs, plumb_arena_copy(b->arena, &port, sizeof port));
}

// An argument that is a buffer of IREE's has the type of the tensor that it is cast to.
static MlirType type_of_argument(MlirValue argument) {
  MlirOperation user = plumb_only_user(argument);
  bool is_cast = user.ptr && strstr(plumb_op_name(user), "buffer_view_to_tensor") &&
                 mlirOperationGetNumResults(user);
  return mlirValueGetType(is_cast ? plumb_result(user) : argument);
}

// JAX reads each symbol from a dimension of an argument, and passes it on under its name.
static const char *symbol_passed_by(mlir_lowering *l, MlirOperation size) {
  PLUMB_EACH_USE(use, plumb_result(size)) {
    MlirOperation user = mlirOpOperandGetOwner(use);
    if (plumb_op_is(user, "stablehlo.convert") && mlirOperationGetNumResults(user) &&
        !plumb_op_is(size, "stablehlo.convert"))
      return symbol_passed_by(l, user);
    MlirAttribute callee = plumb_attribute_of(user, "callee");
    MlirOperation function = {*plumb_table_at_string(&l->symbols, plumb_string_of(callee))};
    MlirAttribute own = function.ptr
                            ? attributes_of(function, false, mlirOpOperandGetOperandNumber(use))
                            : (MlirAttribute){0};
    const char *name = plumb_string_of(plumb_entry_of(own, "jax.global_constant"));
    if (*name) return name;
  }
  return NULL;
}

static void name_dimensions(mlir_lowering *l, MlirValue argument, const plumb_port *port) {
  PLUMB_EACH_USE(use, argument) {
    MlirOperation user = mlirOpOperandGetOwner(use);
    MlirAttribute axis = plumb_attribute_of(user, "dimension");
    if (!plumb_op_is(user, "stablehlo.get_dimension_size") || !plumb_is_integer(axis) ||
        !mlirOperationGetNumResults(user))
      continue;
    int64_t at = plumb_integer_of(axis);
    if (at >= 0 && at < port->rank && port->dims[at].size == PLUMB_UNKNOWN && !port->dims[at].name)
      port->dims[at].name = symbol_passed_by(l, user);
  }
}

// The Python package keeps the symbols of torch.aten text in this attribute.
static void name_listed_dimensions(MlirAttribute own, const plumb_port *port) {
  MlirAttribute names = plumb_entry_of(own, "plumb.dim_names");
  if (!names.ptr || !mlirAttributeIsAArray(names)) return;
  for (int axis = 0; axis < port->rank && axis < mlirArrayAttrGetNumElements(names); axis++) {
    const char *name = plumb_string_of(mlirArrayAttrGetElement(names, axis));
    if (*name && port->dims[axis].size == PLUMB_UNKNOWN) port->dims[axis].name = name;
  }
}

mlir_entry plumb_read_entry(mlir_lowering *l, MlirOperation function) {
  mlir_entry entry = {l, function};
  plumb_table taken = {.arena = l->b->arena};
  MlirBlock block = plumb_first_block(l->b, function, 0);
  size_t count = (size_t)mlirBlockGetNumArguments(block);
  const char **names = given_names(l->b, function, false, count);
  for (size_t i = 0; i < count; i++) {
    MlirValue argument = mlirBlockGetArgument(block, (intptr_t)i);
    if (!*names[i]) names[i] = plumb_argument_name(l->b, l->text, argument);
    add_ports(&entry, &taken, names[i], type_of_argument(argument));
    if (!entry.inputs.count || !mlirTypeIsATensor(mlirValueGetType(argument))) continue;
    const plumb_port *port = entry.inputs.items[entry.inputs.count - 1];
    name_listed_dimensions(attributes_of(function, false, (intptr_t)i), port);
    name_dimensions(l, argument, port);
  }
  return entry;
}

static void refuse_narrow_float(plumb_builder *b, const char *port, MlirType declared) {
  for (intptr_t i = 0; mlirTypeIsATuple(declared) && i < mlirTupleTypeGetNumTypes(declared); i++)
    refuse_narrow_float(b, port, mlirTupleTypeGetType(declared, i));
  mlir_type type = plumb_read_type(b, declared);
  if (type.narrow_float)
    plumb_unsupported(b,
                      "'%s' has type %s, which cannot be passed; pass it as bf16 or f32, and "
                      "convert it in the model",
                      port, type.text);
}

static bool has_complex_form(plumb_type half) { return half == PLUMB_F32 || half == PLUMB_F64; }

static mlir_value declare_complex(const mlir_entry *entry, size_t index, const mlir_type *type) {
  plumb_builder *b = entry->lowering->b;
  plumb_port pairs = *entry->inputs.items[index];
  int rank = pairs.rank;
  if (rank != PLUMB_UNKNOWN) {
    pairs.dims = PLUMB_NEW(b->arena, plumb_declared_dim, (size_t)++pairs.rank);
    memcpy(pairs.dims, entry->inputs.items[index]->dims, (size_t)rank * sizeof *pairs.dims);
    pairs.dims[rank].size = 2;
  }
  MlirValue x = plumb_declare_input(b, entry->lowering->options, &pairs, type->element);
  plumb_mark_complex_port(b, false, index);
  MlirValue real = plumb_at(b, x, rank, plumb_dim_of(b, 0));
  return (mlir_value){real, plumb_at(b, x, rank, plumb_dim_of(b, 1))};
}

// Declares the inputs that an argument stands for, which are several if it is a tuple. `*next` is
// the number of the first, and is advanced past the last.
static mlir_value declare_argument(const mlir_entry *entry, MlirType declared, size_t *next) {
  const mlir_lowering *l = entry->lowering;
  plumb_builder *b = l->b;
  if (mlirTypeIsATuple(declared)) {
    size_t count = (size_t)mlirTupleTypeGetNumTypes(declared);
    mlir_value *items = PLUMB_NEW(b->arena, mlir_value, count);
    for (size_t i = 0; i < count; i++)
      items[i] = declare_argument(entry, mlirTupleTypeGetType(declared, (intptr_t)i), next);
    return (mlir_value){.count = count, .items = items};
  }
  const plumb_port *port = entry->inputs.items[(*next)++];
  refuse_narrow_float(b, port->name, declared);
  mlir_type type = plumb_read_type(b, declared);
  if (!type.element || (type.is_complex && !has_complex_form(type.element)))
    plumb_unsupported(b, "input '%s' has type %.80s, which cannot be passed", port->name,
                      type.text);
  if (type.is_complex) return declare_complex(entry, *next - 1, &type);
  MlirValue argument = plumb_declare_input(b, l->options, port, type.element);
  if (type.is_signless) plumb_mark_signless_input(b, argument);
  return (mlir_value){argument};
}

typedef struct result_list {
  mlir_tensors values;
  PLUMB_LIST(const char *) names;
  plumb_table taken;
} result_list;

static void note_quantization(const mlir_lowering *l, MlirType declared, MlirValue x) {
  plumb_builder *b = l->b;
  mlir_type type = plumb_read_type(b, declared);
  if (!x.ptr || !type.is_quantized) return;
  mlir_quantized_type q = plumb_read_quantized_type(b, l->options, &type);
  if (q.is_per_axis) return;
  MlirValue scale = plumb_real(b, PLUMB_F64, q.scales.items[0]);
  plumb_note_quantization(b, x, scale, plumb_real(b, PLUMB_F64, q.zero_points.items[0]));
}

// TOSA's types have no scales. The Python package lists those of a .tflite file in attributes.
static void note_listed_quantization(const mlir_entry *entry, const char *list, size_t index,
                                     MlirValue x) {
  plumb_builder *b = entry->lowering->b;
  MlirAttribute own = listed_in(entry->function, list, (intptr_t)index);
  MlirAttribute scale = plumb_entry_of(own, "scale"),
                zero_point = plumb_entry_of(own, "zero_point");
  if (!x.ptr || !scale.ptr || !mlirAttributeIsAFloat(scale) || !plumb_is_integer(zero_point))
    return;
  MlirValue step = plumb_real(b, PLUMB_F64, mlirFloatAttrGetValueDouble(scale));
  plumb_note_quantization(b, x, step,
                          plumb_real(b, PLUMB_F64, (double)plumb_integer_of(zero_point)));
}

static MlirValue interleave(plumb_builder *b, mlir_value z, size_t index) {
  int rank = plumb_rank_of(b, z.tensor);
  if (!has_complex_form(plumb_type_of(b, z.tensor)))
    plumb_unsupported(b, "a complex result must be of f32 or f64");
  plumb_mark_complex_port(b, true, index);
  MlirValue real = plumb_insert_axes(b, z.tensor, rank, 1);
  return plumb_concat(b, 2, (MlirValue[]){real, plumb_insert_axes(b, z.imaginary, rank, 1)}, rank);
}

static void declare_result(const mlir_lowering *l, result_list *results, const char *name,
                           mlir_value value) {
  plumb_builder *b = l->b;
  for (size_t i = 0; i < value.count; i++)
    declare_result(l, results, plumb_format(b->arena, "%s.%zu", name, i), value.items[i]);
  if (!value.tensor.ptr) return;
  if (value.imaginary.ptr) value.tensor = interleave(b, value, results->values.count);
  name = plumb_unique_name(&results->taken, name);
  PLUMB_PUSH(b->arena, results->values, plumb_declare_result(b, l->options, name, value.tensor));
  PLUMB_PUSH(b->arena, results->names, name);
}

static bool returns_signed_integer(plumb_builder *b, MlirOperation function) {
  MlirOperation end = plumb_last_operation(plumb_first_block(b, function, 0));
  for (size_t i = 0; i < plumb_operand_count(end); i++) {
    mlir_type type = plumb_read_type(b, mlirValueGetType(plumb_operand(end, i)));
    if (plumb_type_kind(type.element) == PLUMB_SIGNED && !type.is_signless) return true;
  }
  return false;
}

static void end_function(const mlir_entry *entry, mlir_values values) {
  plumb_builder *b = entry->lowering->b;
  result_list results = {.taken.arena = b->arena};
  const char **names = given_names(b, entry->function, true, values.count);
  MlirType signature = mlirTypeAttrGetValue(plumb_attribute_of(entry->function, "function_type"));
  for (size_t i = 0; i < values.count; i++) {
    if (!*names[i]) names[i] = plumb_format(b->arena, "result%zu", i);
    if ((intptr_t)i < mlirFunctionTypeGetNumResults(signature)) {
      MlirType declared = mlirFunctionTypeGetResult(signature, (intptr_t)i);
      refuse_narrow_float(b, names[i], declared);
      note_quantization(entry->lowering, declared, values.items[i].tensor);
    }
    note_listed_quantization(entry, "plumb.result_quantization", i, values.items[i].tensor);
    declare_result(entry->lowering, &results, names[i], values.items[i]);
  }
  if (!returns_signed_integer(b, entry->function)) plumb_mark_signless_results(b);
  mlir_names written = plumb_written_globals(entry->lowering, entry->function, &results.values);
  const char **variables = PLUMB_NEW(b->arena, const char *, results.values.count);
  for (size_t i = 0; i < written.count; i++) {
    variables[results.names.count] = written.items[i];
    PLUMB_PUSH(b->arena, results.names, plumb_unique_name(&results.taken, written.items[i]));
  }
  plumb_function_end(b, results.values.count, results.values.items, results.names.items);
  plumb_store_results_in(b, mlirBlockGetParentOperation(b->block), variables);
}

void plumb_lower_entry(plumb_builder *b, void *user) {
  const mlir_entry *entry = user;
  mlir_lowering *l = entry->lowering;
  l->names = (plumb_table){.arena = b->arena};
  for (size_t i = 0; i < entry->inputs.count; i++)
    (void)plumb_unique_name(&l->names, entry->inputs.items[i]->name);
  MlirBlock block = plumb_first_block(b, entry->function, 0);
  size_t count = (size_t)mlirBlockGetNumArguments(block);
  mlir_values arguments = {count, PLUMB_NEW(b->arena, mlir_value, count)};
  size_t ports = 0;
  for (size_t i = 0; i < count; i++)
    arguments.items[i] =
        declare_argument(entry, type_of_argument(mlirBlockGetArgument(block, (intptr_t)i)), &ports);
  plumb_read_globals(l, entry->function);
  for (size_t i = 0; i < count; i++) {
    MlirValue x = arguments.items[i].tensor;
    note_quantization(l, type_of_argument(mlirBlockGetArgument(block, (intptr_t)i)), x);
    note_listed_quantization(entry, "plumb.input_quantization", i, x);
  }
  end_function(entry, plumb_lower_block((mlir_scope){l, .prefix = ""}, block, arguments));
}
