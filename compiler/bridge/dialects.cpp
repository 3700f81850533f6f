// dialects.cpp: compiles what TableGen generates, and forwards its hooks to C.
#include "bridge/dialects.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/TypeSwitch.h>
#include <mlir/Bytecode/BytecodeOpInterface.h>
#include <mlir/CAPI/IR.h>
#include <mlir/IR/Builders.h>
#include <mlir/IR/DialectImplementation.h>
#include <mlir/IR/OpImplementation.h>

#include <dispatch_decls.inc>
#include <kernel_decls.inc>
#include <tensor_decls.inc>
#define GET_ATTRDEF_CLASSES
#include <attribute_decls.inc>
#define GET_TYPEDEF_CLASSES
#include <type_decls.inc>
#define GET_OP_CLASSES
#include <dispatch_op_decls.inc>
#define GET_OP_CLASSES
#include <kernel_op_decls.inc>
#define GET_OP_CLASSES
#include <tensor_op_decls.inc>

using tensor_ir::DataAttr;
using tensor_ir::DimsAttr;

static void *ownerOf(mlir::MLIRContext *context) {
  return context->getLoadedDialect<tensor_ir::TensorDialect>()->owner;
}

static llvm::LogicalResult verifyInC(mlir::Operation *op) {
  const char *fault = plumb_verify_op(ownerOf(op->getContext()), wrap(op));
  return fault ? op->emitOpError(fault) : llvm::success();
}

#include <dispatch_defs.inc>
#include <kernel_defs.inc>
#include <tensor_defs.inc>
#define GET_ATTRDEF_CLASSES
#include <attribute_defs.inc>
#define GET_TYPEDEF_CLASSES
#include <type_defs.inc>
#define GET_OP_CLASSES
#include <dispatch_op_defs.inc>
#define GET_OP_CLASSES
#include <kernel_op_defs.inc>
#define GET_OP_CLASSES
#include <tensor_op_defs.inc>

void tensor_ir::TensorDialect::initialize() {
  addAttributes<DimsAttr, DataAttr>();
  addOperations<
#define GET_OP_LIST
#include <tensor_op_defs.inc>
      >();
}

void dispatch_ir::DispatchDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include <dispatch_op_defs.inc>
      >();
}

void kernel_ir::KernelDialect::initialize() {
  addTypes<FragmentType>();
  addOperations<
#define GET_OP_LIST
#include <kernel_op_defs.inc>
      >();
}

void DimsAttr::print(mlir::AsmPrinter &printer) const {
  printer << "<\"";
  llvm::printEscapedString(plumb_dims_text(ownerOf(getContext()), getHandle()),
                           printer.getStream());
  printer << "\">";
}

void DataAttr::print(mlir::AsmPrinter &printer) const {
  printer << '<' << plumb_data_text(ownerOf(getContext()), getHandle()) << '>';
}

// These attributes need the symbols and the weights of a compilation, so only ir/text parses them.
mlir::Attribute DimsAttr::parse(mlir::AsmParser &parser, mlir::Type) {
  parser.emitError(parser.getNameLoc(), "Plumb's own dialects cannot be mixed with others");
  return {};
}

mlir::Attribute DataAttr::parse(mlir::AsmParser &parser, mlir::Type type) {
  return DimsAttr::parse(parser, type);
}

void plumb_load_dialects(MlirContext context, void *owner) {
  unwrap(context)->getOrLoadDialect<tensor_ir::TensorDialect>()->owner = owner;
  unwrap(context)->getOrLoadDialect<dispatch_ir::DispatchDialect>();
  unwrap(context)->getOrLoadDialect<kernel_ir::KernelDialect>();
}

MlirAttribute plumb_wrap_dims(MlirContext context, const void *handle) {
  return wrap(mlir::Attribute(DimsAttr::get(unwrap(context), handle)));
}

MlirAttribute plumb_wrap_data(MlirContext context, const void *handle) {
  return wrap(mlir::Attribute(DataAttr::get(unwrap(context), handle)));
}

const void *plumb_unwrap_dims(MlirAttribute attribute) {
  auto dims = llvm::dyn_cast_if_present<DimsAttr>(unwrap(attribute));
  return dims ? dims.getHandle() : nullptr;
}

const void *plumb_unwrap_data(MlirAttribute attribute) {
  auto data = llvm::dyn_cast_if_present<DataAttr>(unwrap(attribute));
  return data ? data.getHandle() : nullptr;
}

MlirType plumb_wrap_fragment(MlirContext context, int use, int element) {
  return wrap(mlir::Type(kernel_ir::FragmentType::get(unwrap(context), use, element)));
}

bool plumb_unwrap_fragment(MlirType type, int *use, int *element) {
  auto fragment = llvm::dyn_cast<kernel_ir::FragmentType>(unwrap(type));
  if (!fragment) return false;
  *use = fragment.getUse();
  *element = fragment.getElement();
  return true;
}
