// parse.c: operations, their attributes and their types. Each operation is made just as it is
// written, with no folding, and the verifiers then judge the whole module.
#include <ctype.h>
#include <mlir-c/BuiltinAttributes.h>
#include <string.h>

#include "ir/encoding/encoding.h"
#include "ir/encoding/panels.h"
#include "ir/module.h"
#include "ir/shape/scopes.h"
#include "ir/text/parser.h"
#include "ir/text/text.h"

typedef PLUMB_LIST(plumb_dim) dim_list;

typedef struct parsed_type {
  plumb_type element;
  plumb_shape shape;
  MlirType type;
} parsed_type;

static plumb_type parse_element_type(plumb_parser *p, const char *expected) {
  for (plumb_type type = PLUMB_BOOL; type <= PLUMB_F64; type++)
    if (plumb_accept_word(p, plumb_type_name(type))) return type;
  plumb_parse_error(p, "expected %s", expected);
}

static int parse_small_number(plumb_parser *p) {
  uint64_t number = plumb_parse_unsigned(p);
  if (number > INT16_MAX) plumb_parse_error(p, "the number is too large for an encoding");
  return (int)number;
}

// blocked<values ui8, bits 4, block 32, panel 16, scale, zero_point i16, offset>
static plumb_encoding parse_encoding(plumb_parser *p) {
  static const char a_type[] = "an element type";
  plumb_encoding e = {.values = PLUMB_U8, .k_group = 1};
  if (!plumb_accept_word(p, "blocked"))
    plumb_parse_error(p, "expected the encoding 'panels' or 'blocked'");
  plumb_expect(p, '<');
  for (size_t count = 0; plumb_more_items(p, '>', count); count++) {
    if (plumb_accept_word(p, "values")) e.values = parse_element_type(p, a_type);
    else if (plumb_accept_word(p, "bits")) e.bits = parse_small_number(p);
    else if (plumb_accept_word(p, "block")) e.block = parse_small_number(p);
    else if (plumb_accept_word(p, "panel")) e.panel = parse_small_number(p);
    else if (plumb_accept_word(p, "k_group")) e.k_group = parse_small_number(p);
    else if (plumb_accept_word(p, "scale"))
      e.scale = isalpha((unsigned char)plumb_peek(p)) ? parse_element_type(p, a_type) : PLUMB_F32;
    else if (plumb_accept_word(p, "shared_zero_point")) e.shared_zero_point = parse_small_number(p);
    else if (plumb_accept_word(p, "zero_point")) e.zero_point = parse_element_type(p, a_type);
    else if (plumb_accept_word(p, "offset")) e.has_offset = true;
    else
      plumb_parse_error(p,
                        "expected values, bits, block, panel, k_group, scale, shared_zero_point, "
                        "zero_point or offset");
  }
  return e;
}

// <columns 16, group 4>
static plumb_panels parse_panels(plumb_parser *p) {
  plumb_panels panels = {0};
  plumb_expect(p, '<');
  for (size_t count = 0; plumb_more_items(p, '>', count); count++) {
    if (plumb_accept_word(p, "columns")) panels.columns = parse_small_number(p);
    else if (plumb_accept_word(p, "group")) panels.group = parse_small_number(p);
    else plumb_parse_error(p, "expected columns or group");
  }
  if (!panels.columns) plumb_parse_error(p, "panels need columns");
  return panels;
}

// tensor<{batch}x3xf32>, or with an encoding after a comma.
static parsed_type parse_type(plumb_parser *p) {
  plumb_builder *b = p->b;
  parsed_type parsed = {0};
  b->loc = plumb_parser_location(p);
  if (!plumb_accept_word(p, "tensor"))
    plumb_parse_error(p, "expected a type, such as tensor<4xf32>");
  plumb_expect(p, '<');
  for (;; plumb_expect(p, 'x')) {
    if (plumb_accept(p, '{')) {
      plumb_add_axis(b, &parsed.shape, plumb_parse_dim(p, &p->symbols));
      plumb_expect(p, '}');
    } else if (isdigit((unsigned char)plumb_peek(p))) {
      plumb_add_axis(b, &parsed.shape, plumb_dim_of(b, plumb_parse_signed(p)));
    } else {
      break;
    }
  }
  parsed.element = parse_element_type(p, "a size, {a polynomial} or an element type");
  if (!plumb_accept(p, ',')) {
    parsed.type = plumb_tensor_type(b, parsed.element, &parsed.shape);
  } else if (plumb_accept_word(p, "panels")) {
    parsed.type = plumb_panels_type(b, parsed.element, &parsed.shape, parse_panels(p));
  } else {
    plumb_encoding encoding = parse_encoding(p);
    parsed.type = plumb_encoded_type(b, parsed.element, &parsed.shape, &encoding);
  }
  plumb_expect(p, '>');
  return parsed;
}

static const char *parse_value_name(plumb_parser *p) {
  plumb_expect(p, '%');
  return plumb_parse_word(p, "the name of a value");
}

static void define_value(plumb_parser *p, const char *name, MlirValue x) {
  MlirValue *entry = (MlirValue *)plumb_table_at_string(&p->values, name);
  if (entry->ptr) plumb_refuse(p->b, "%%%s is defined twice", name);
  *entry = x;
  PLUMB_PUSH(p->b->arena, p->defined_here, entry);
}

static MlirValue parse_operand(plumb_parser *p) {
  plumb_parser start = *p;
  const char *name = parse_value_name(p);
  MlirValue x = *(MlirValue *)plumb_table_at_string(&p->values, name);
  if (!x.ptr) plumb_parse_error(&start, "%%%s is not defined here", name);
  return x;
}

static MlirAttribute parse_dims(plumb_parser *p, plumb_attribute_kind kind) {
  bool of_inputs = kind == PLUMB_ATTRIBUTE_INPUT_DIM || kind == PLUMB_ATTRIBUTE_INPUT_DIMS;
  plumb_symbol_scope *scope = of_inputs ? &p->axes : &p->symbols;
  dim_list dims = {0};
  if (kind == PLUMB_ATTRIBUTE_DIM || kind == PLUMB_ATTRIBUTE_INPUT_DIM) {
    PLUMB_PUSH(p->b->arena, dims, plumb_parse_dim(p, scope));
  } else if (kind == PLUMB_ATTRIBUTE_INT) {
    PLUMB_PUSH(p->b->arena, dims, plumb_dim_of(p->b, plumb_parse_signed(p)));
  } else {
    bool is_static = kind == PLUMB_ATTRIBUTE_INTS || kind == PLUMB_ATTRIBUTE_AXES;
    plumb_expect(p, '[');
    while (plumb_more_items(p, ']', dims.count))
      PLUMB_PUSH(p->b->arena, dims,
                 is_static ? plumb_dim_of(p->b, plumb_parse_signed(p)) : plumb_parse_dim(p, scope));
  }
  for (size_t i = 0; kind == PLUMB_ATTRIBUTE_AXES && i < dims.count; i++) {
    int64_t axis = plumb_dim_value(dims.items[i]);
    if (axis <= (i ? plumb_dim_value(dims.items[i - 1]) : -1) || axis >= PLUMB_RANK_LIMIT)
      plumb_parse_error(p, "axes must rise, from 0 to %d", PLUMB_RANK_LIMIT - 1);
  }
  return plumb_dims_attribute(p->b, dims.count, dims.items);
}

static MlirAttribute parse_text(plumb_parser *p) {
  return mlirStringAttrGet(p->b->context, plumb_ref(plumb_parse_string(p)));
}

static MlirAttribute parse_attribute(plumb_parser *p, plumb_attribute_kind kind) {
  if (kind == PLUMB_ATTRIBUTE_TEXT) return parse_text(p);
  if (kind == PLUMB_ATTRIBUTE_REALS) return plumb_parse_reals(p);
  if (kind != PLUMB_ATTRIBUTE_TEXTS) return parse_dims(p, kind);
  PLUMB_LIST(MlirAttribute) texts = {0};
  plumb_expect(p, '[');
  while (plumb_more_items(p, ']', texts.count)) PLUMB_PUSH(p->b->arena, texts, parse_text(p));
  return mlirArrayAttrGet(p->b->context, (intptr_t)texts.count, texts.items);
}

// "name", or "name" [shape] [strides] [offset].
static MlirAttribute parse_origin(plumb_parser *p) {
  MlirAttribute parts[4] = {parse_text(p)};
  if (plumb_peek(p) != '[') return mlirArrayAttrGet(p->b->context, 1, parts);
  for (size_t i = 1; i < PLUMB_COUNT(parts); i++) parts[i] = parse_dims(p, PLUMB_ATTRIBUTE_DIMS);
  size_t rank = plumb_dims_in(parts[1]).count;
  if (rank > PLUMB_RANK_LIMIT || plumb_dims_in(parts[2]).count != rank ||
      plumb_dims_in(parts[3]).count != 1)
    plumb_parse_error(p, "a source needs a stride for each of its axes, and one offset");
  return mlirArrayAttrGet(p->b->context, PLUMB_COUNT(parts), parts);
}

// ("node"("Operator"), ...). The first node keeps the place in the text, for messages.
static MlirLocation parse_nodes(plumb_parser *p, MlirLocation place) {
  MlirLocation loc = place;
  plumb_expect(p, '(');
  for (size_t count = 0; plumb_more_items(p, ')', count); count++) {
    const char *name = plumb_parse_string(p);
    plumb_expect(p, '(');
    MlirLocation node = plumb_node_location(p->b, name, plumb_parse_string(p), place);
    plumb_expect(p, ')');
    loc = count ? plumb_join_locations(loc, node) : node;
  }
  return loc;
}

// What is written of an operation before its regions.
typedef struct header {
  plumb_op_kind kind;
  PLUMB_LIST(const char *) names;
  PLUMB_LIST(MlirValue) operands;
  PLUMB_LIST(MlirNamedAttribute) attributes;
  PLUMB_LIST(MlirType) types;
  MlirLocation loc;
} header;

static void add_attribute(plumb_parser *p, header *h, const char *name, MlirAttribute value) {
  MlirIdentifier identifier = mlirIdentifierGet(p->b->context, plumb_ref(name));
  for (size_t i = 0; i < h->attributes.count; i++)
    if (h->attributes.items[i].name.ptr == identifier.ptr)
      plumb_parse_error(p, "'%s' is given twice", name);
  PLUMB_PUSH(p->b->arena, h->attributes, mlirNamedAttributeGet(identifier, value));
}

static plumb_op_kind parse_kind(plumb_parser *p) {
  for (plumb_op_kind kind = PLUMB_OP_NONE + 1; kind < PLUMB_OP_KIND_COUNT; kind++)
    if (plumb_accept_word(p, plumb_op_schemas[kind].name)) return kind;
  plumb_parser ahead = *p;
  plumb_parse_error(p, "'%s' is no operation of Plumb's, nor an attribute of the one before it",
                    plumb_parse_word(&ahead, "an operation"));
}

// The next attribute, or NULL if there are no more.
static const plumb_attribute_schema *parse_attribute_name(plumb_parser *p, plumb_op_kind kind) {
  PLUMB_EACH_ATTRIBUTE(attribute, kind) {
    if (attribute != plumb_subject_of(kind) && plumb_accept_word(p, attribute->name))
      return attribute;
  }
  return NULL;
}

static header parse_header(plumb_parser *p) {
  plumb_arena *arena = p->b->arena;
  header h = {.loc = plumb_parser_location(p)};
  while (plumb_peek(p) == '%' || h.names.count) {
    if (!plumb_more_items(p, '=', h.names.count)) break;
    PLUMB_PUSH(arena, h.names, parse_value_name(p));
  }
  h.kind = parse_kind(p);
  if (plumb_subject_of(h.kind)) add_attribute(p, &h, plumb_subject_of(h.kind)->name, parse_text(p));
  if (plumb_accept(p, '('))
    while (plumb_more_items(p, ')', h.operands.count))
      PLUMB_PUSH(arena, h.operands, parse_operand(p));

  // Elements come before their type, so the parser returns to them.
  plumb_parser at_data = {0};
  const char *data_name = NULL;
  for (const plumb_attribute_schema *attribute; (attribute = parse_attribute_name(p, h.kind));) {
    if (attribute->kind != PLUMB_ATTRIBUTE_DATA) {
      add_attribute(p, &h, attribute->name, parse_attribute(p, attribute->kind));
      continue;
    }
    at_data = *p;
    data_name = attribute->name;
    plumb_skip_data(p);
  }
  if (plumb_accept_word(p, "source")) add_attribute(p, &h, PLUMB_ORIGIN_ATTRIBUTE, parse_origin(p));
  parsed_type last = {0};
  for (size_t i = 0; i < h.names.count; i++) {
    plumb_expect(p, i ? ',' : ':');
    last = parse_type(p);
    PLUMB_PUSH(arena, h.types, last.type);
  }
  if (data_name) {
    if (h.names.count != 1 || !plumb_shape_is_static(&last.shape))
      plumb_parse_error(&at_data, "a constant needs one result, of static shape");
    int64_t count = plumb_dim_value(plumb_shape_count(&p->b->symbols, &last.shape));
    add_attribute(p, &h, data_name, plumb_parse_data(&at_data, last.element, count));
    p->repeated_bytes = at_data.repeated_bytes;
  }
  if (plumb_accept_word(p, "loc")) h.loc = parse_nodes(p, h.loc);
  return h;
}

static void parse_operation(plumb_parser *p, MlirBlock block);

// (%argument: type, ...) { operations }
static void parse_region(plumb_parser *p, MlirBlock block) {
  if (++p->depth > 2 * PLUMB_MAX_CALL_DEPTH)
    plumb_parse_error(p, "regions go beyond the limit of %d levels", 2 * PLUMB_MAX_CALL_DEPTH);
  size_t outer = p->defined_here.count;
  if (plumb_accept(p, '('))
    for (size_t count = 0; plumb_more_items(p, ')', count); count++) {
      const char *name = parse_value_name(p);
      plumb_expect(p, ':');
      MlirType type = parse_type(p).type;
      define_value(p, name, mlirBlockAddArgument(block, type, p->b->loc));
    }
  plumb_expect(p, '{');
  while (!plumb_accept(p, '}')) parse_operation(p, block);
  while (p->defined_here.count > outer)
    *p->defined_here.items[--p->defined_here.count] = (MlirValue){0};
  p->depth--;
}

static void parse_operation(plumb_parser *p, MlirBlock block) {
  plumb_builder *b = p->b;
  header h = parse_header(p);
  plumb_insert_at_end(b, block);
  b->loc = h.loc;
  MlirOperation op =
      plumb_create_op(b, h.kind, h.operands.count, h.operands.items, h.types.count, h.types.items);
  for (size_t i = 0; i < h.attributes.count; i++)
    plumb_set(op, mlirIdentifierStr(h.attributes.items[i].name).data,
              h.attributes.items[i].attribute);
  for (int region = 0; region < plumb_region_count(op); region++)
    parse_region(p, plumb_body(op, region));
  b->loc = h.loc;
  for (size_t i = 0; i < h.names.count; i++)
    define_value(p, h.names.items[i], mlirOperationGetResult(op, (intptr_t)i));
}

static plumb_parser parser_for(plumb_builder *b, plumb_bytes text) {
  const char *start = text.data, *end = start + text.size;
  return (plumb_parser){.b = b, .at = start, .end = end, .line_start = start, .line = 1};
}

bool plumb_is_ir_text(plumb_bytes text) {
  static const char *const first_words[] = {"metadata",
                                            "symbols",
                                            "axes",
                                            "plumb_tensor.function",
                                            "plumb_dispatch.kernel",
                                            "plumb_dispatch.program"};
  plumb_parser p = parser_for(NULL, text);
  for (size_t i = 0; i < PLUMB_COUNT(first_words); i++)
    if (plumb_accept_word(&p, first_words[i])) return true;
  return false;
}

plumb_ir_file plumb_parse_ir(plumb_builder *b, plumb_bytes text) {
  plumb_table empty = {.arena = b->arena};
  plumb_parser p = parser_for(b, text);
  p.values = empty;
  p.symbols = (plumb_symbol_scope){&b->symbols, empty};
  p.axes = (plumb_symbol_scope){PLUMB_NEW(b->arena, plumb_symbols, 1), empty};
  plumb_init_symbols(b, p.axes.symbols);
  plumb_ir_file file = {plumb_create_module(b)};
  while (plumb_peek(&p) || p.at < p.end) {
    if (plumb_accept_word(&p, "metadata")) {
      plumb_module_property property = {plumb_parse_string(&p)};
      plumb_expect(&p, '=');
      property.value = plumb_parse_string(&p);
      PLUMB_PUSH(b->arena, file.metadata, property);
    } else if (plumb_accept_word(&p, "symbols")) {
      plumb_parse_declarations(&p, &p.symbols);
    } else if (plumb_accept_word(&p, "axes")) {
      plumb_parse_declarations(&p, &p.axes);
    } else {
      parse_operation(&p, mlirModuleGetBody(file.module));
    }
  }
  plumb_verify_parsed_module(b, file.module);
  plumb_verify_scopes(b, file.module);
  b->loc = mlirLocationUnknownGet(b->context);
  return file;
}

static void find_elided(plumb_builder *b, MlirOperation op, void *found) {
  (void)b;
  const plumb_blob *blob = plumb_get_blob(op);
  *(bool *)found |= blob && blob->count && !blob->data;
}

bool plumb_has_elided_weights(plumb_builder *b, MlirModule module) {
  bool found = false;
  plumb_walk(b, mlirModuleGetOperation(module), find_elided, &found);
  return found;
}
