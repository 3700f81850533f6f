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

// Attributes hold addresses in the compiler's memory, so the text is for reading only.
static mlir::ParseResult refuseToParse(mlir::AsmParser &parser) {
  return parser.emitError(parser.getNameLoc(), "Plumb's own dialects cannot be compiled from text");
}

// The names of dimensions come from the model.
static std::string escaped(llvm::StringRef text) {
  std::string result;
  llvm::raw_string_ostream stream(result);
  llvm::printEscapedString(text, stream);
  return result;
}

static void printValue(mlir::Attribute value, mlir::OpAsmPrinter &printer) {
  void *owner = ownerOf(value.getContext());
  if (const void *dims = plumb_unwrap_dims(wrap(value))) {
    printer << '[' << escaped(plumb_dims_text(owner, dims)) << ']';
  } else if (const void *data = plumb_unwrap_data(wrap(value))) {
    printer << '<' << plumb_data_text(owner, data) << '>';
  } else if (auto array = llvm::dyn_cast<mlir::ArrayAttr>(value)) {
    llvm::interleave(array, printer, [&](mlir::Attribute x) { printValue(x, printer); }, " ");
  } else {
    printer << value;
  }
}

// `op "subject"(operands) attribute value ... {regions} : result types`.
static void printPlainly(mlir::Operation *op, mlir::OpAsmPrinter &printer) {
  auto isSubject = [](mlir::NamedAttribute x) {
    return llvm::is_contained({"fn", "label", "kernel", "kind"}, x.getName().strref());
  };
  mlir::DictionaryAttr attributes = op->getAttrDictionary();
  for (mlir::NamedAttribute x : attributes)
    if (isSubject(x)) printer << ' ' << x.getValue();
  if (op->getNumOperands()) printer << '(' << op->getOperands() << ')';
  for (mlir::NamedAttribute x : attributes) {
    if (isSubject(x)) continue;
    printer << ' ' << x.getName().strref() << ' ';
    printValue(x.getValue(), printer);
  }
  for (mlir::Region &region : op->getRegions()) {
    printer << ' ';
    printer.printRegion(region);
  }
  if (op->getNumResults()) printer << " : " << op->getResultTypes();
}

#include <dispatch_defs.inc>
#include <kernel_defs.inc>
#include <tensor_defs.inc>
#define GET_ATTRDEF_CLASSES
#include <attribute_defs.inc>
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

mlir::Attribute DimsAttr::parse(mlir::AsmParser &parser, mlir::Type) {
  (void)refuseToParse(parser);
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
