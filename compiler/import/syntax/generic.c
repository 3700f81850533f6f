#include "import/syntax/generic.h"

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>
#include <string.h>

const char *plumb_op_name(MlirOperation op) {
  return mlirIdentifierStr(mlirOperationGetName(op)).data;
}

bool plumb_op_is(MlirOperation op, const char *name) { return !strcmp(plumb_op_name(op), name); }

MlirAttribute plumb_attribute_of(MlirOperation op, const char *name) {
  return mlirOperationGetAttributeByName(op, plumb_ref(name));
}

MlirAttribute plumb_entry_of(MlirAttribute dictionary, const char *name) {
  if (!dictionary.ptr || !mlirAttributeIsADictionary(dictionary)) return (MlirAttribute){0};
  return mlirDictionaryAttrGetElementByName(dictionary, plumb_ref(name));
}

const char *plumb_string_of(MlirAttribute a) {
  MlirStringRef string = {0};
  if (a.ptr && mlirAttributeIsAString(a)) string = mlirStringAttrGetValue(a);
  if (a.ptr && mlirAttributeIsASymbolRef(a)) string = mlirSymbolRefAttrGetLeafReference(a);
  return string.length ? string.data : "";
}

bool plumb_is_integer(MlirAttribute a) {
  if (!a.ptr || !mlirAttributeIsAInteger(a)) return false;
  MlirType type = mlirAttributeGetType(a);
  return !mlirTypeIsAInteger(type) || mlirIntegerTypeGetWidth(type) <= 64;
}

int64_t plumb_integer_of(MlirAttribute a) {
  MlirType type = mlirAttributeGetType(a);
  if (!mlirTypeIsAInteger(type)) return mlirIntegerAttrGetValueInt(a);  // An index.
  if (mlirIntegerTypeIsUnsigned(type)) return (int64_t)mlirIntegerAttrGetValueUInt(a);
  if (mlirAttributeIsABool(a)) return mlirBoolAttrGetValue(a);
  return mlirIntegerTypeIsSigned(type) ? mlirIntegerAttrGetValueSInt(a)
                                       : mlirIntegerAttrGetValueInt(a);
}

const char *plumb_attribute_text(plumb_builder *b, MlirAttribute a) {
  plumb_text text = {.arena = b->arena};
  mlirAttributePrint(a, plumb_append_ref, &text);
  return plumb_string(&text);
}

const char *plumb_type_text(plumb_builder *b, MlirType type) {
  plumb_text text = {.arena = b->arena};
  mlirTypePrint(type, plumb_append_ref, &text);
  return plumb_string(&text);
}
