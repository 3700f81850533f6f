// What the dialects share. The operations of the first two are verified in C, and ir/text prints and
// parses them.
#ifndef PLUMB_DIALECTS_TD
#define PLUMB_DIALECTS_TD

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
  let useDefaultTypePrinterParser = 1;
}

// Its parameters are those of a plumb_fragment, which ir/kernel/fragment.h describes.
def Fragment : TypeDef<KernelDialect, "Fragment"> {
  let mnemonic = "fragment";
  let summary = "a matrix in the registers of a warp";
  let parameters = (ins "int":$use, "int":$element);
  let assemblyFormat = "`<` struct(params) `>`";
}

// An attribute that stands for an interned C object, which prints itself.
class HandleAttr<string attrName, string attrMnemonic> : AttrDef<TensorDialect, attrName> {
  let mnemonic = attrMnemonic;
  let parameters = (ins "const void *":$handle);
  let hasCustomAssemblyFormat = 1;
}
def DimsAttr : HandleAttr<"Dims", "dims">;
def DataAttr : HandleAttr<"Data", "data">;

// `kind` is a plumb_attribute_kind, which decides the attribute's accessors and its text.
class PlumbAttr<Attr storage, string kind> : ConfinedAttr<storage, []> { string plumbKind = kind; }
def Dim : PlumbAttr<DimsAttr, "DIM">;              // A polynomial of the symbols.
def Dims : PlumbAttr<DimsAttr, "DIMS">;            // A list of them.
def Int : PlumbAttr<DimsAttr, "INT">;              // A constant.
def Ints : PlumbAttr<DimsAttr, "INTS">;            // A list of them.
def Axes : PlumbAttr<DimsAttr, "AXES">;            // A set of axes, in rising order.
def InputDim : PlumbAttr<DimsAttr, "INPUT_DIM">;   // In the symbols of the inputs' axes.
def InputDims : PlumbAttr<DimsAttr, "INPUT_DIMS">;
def Text : PlumbAttr<StrAttr, "TEXT">;
def Texts : PlumbAttr<StrArrayAttr, "TEXTS">;
def Name : PlumbAttr<StrAttr, "NAME">;             // Printed first, as in `function "main"`.
def Choice : PlumbAttr<StrAttr, "CHOICE">;         // Likewise, and it stands for an enumerator.
def Data : PlumbAttr<DataAttr, "DATA">;            // The elements of the result.
def Reals : PlumbAttr<DataAttr, "REALS">;          // A short list of f64.

class PlumbOp<Dialect dialect, string prefix, string mnemonic, dag inputs, list<Trait> traits>
    : Op<dialect, mnemonic, traits> {
  string enumPrefix = prefix;  // Of its plumb_op_kind.
  bit isPure = 0;              // It may be erased if its result is unused.
  let arguments = inputs;
  let hasVerifier = 1;
  let extraClassDefinition = [{
    llvm::LogicalResult $cppClass::verify() { return verifyInC(*this); }
  }];
}

defvar Tensor = AnyRankedTensor;
defvar Tensors = Variadic<AnyRankedTensor>;

#endif
