// What the dialects share. The operations of the first two are verified in C, and printed in one style.
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"

class PlumbDialect<string dialectName> : Dialect {
  let name = dialectName;
  let cppNamespace = "::" # !subst("plumb_", "", dialectName) # "_ir";
}

def TensorDialect : PlumbDialect<"plumb_tensor"> {
  let summary = "A model as whole tensors with symbolic shapes";
  let useDefaultAttributePrinterParser = 1;
  let extraClassDeclaration = [{ void *owner = nullptr; }];
}

def DispatchDialect : PlumbDialect<"plumb_dispatch"> {
  let summary = "Kernels, and the program that launches them over planned memory";
}

def KernelDialect : PlumbDialect<"plumb_kernel"> {
  let summary = "The threads and memories of a GPU";
}

// An attribute that stands for an interned C object, which prints itself.
class HandleAttr<string attrName, string attrMnemonic> : AttrDef<TensorDialect, attrName> {
  let mnemonic = attrMnemonic;
  let parameters = (ins "const void *":$handle);
  let hasCustomAssemblyFormat = 1;
}
def Dims : HandleAttr<"Dims", "dims">;  // A list of symbolic dimensions.
def Data : HandleAttr<"Data", "data">;  // The elements of a constant.

class PlumbOp<Dialect dialect, string mnemonic, dag inputs, list<Trait> traits>
    : Op<dialect, mnemonic, traits> {
  let arguments = inputs;
  let hasVerifier = 1;
  let hasCustomAssemblyFormat = 1;
  let extraClassDefinition = [{
    llvm::LogicalResult $cppClass::verify() { return verifyInC(*this); }
    void $cppClass::print(mlir::OpAsmPrinter &printer) { printPlainly(*this, printer); }
    mlir::ParseResult $cppClass::parse(mlir::OpAsmParser &parser, mlir::OperationState &) {
      return refuseToParse(parser);
    }
  }];
}

defvar Tensor = AnyRankedTensor;
defvar Tensors = Variadic<AnyRankedTensor>;
