// schemas.cpp: a TableGen back end that describes the tensor and dispatch dialects to C, so that
// the .td files are the only list of operations and attributes. See ir/schema.h.
#include <llvm/ADT/MapVector.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/FormatVariadic.h>
#include <llvm/TableGen/Error.h>
#include <llvm/TableGen/Main.h>
#include <llvm/TableGen/Record.h>
#include <llvm/TableGen/TableGenBackend.h>

using llvm::formatv;
using llvm::raw_ostream;
using llvm::Record;
using llvm::RecordKeeper;
using llvm::StringRef;

namespace {

struct Attribute {
  StringRef name, kind;
};

// In the order of their definitions.
std::vector<const Record *> operationsIn(const RecordKeeper &records) {
  std::vector<const Record *> operations = records.getAllDerivedDefinitions("PlumbOp");
  llvm::sort(operations, llvm::LessRecordByID());
  return operations;
}

std::string enumeratorOf(const Record *op) {
  return (op->getValueAsString("enumPrefix") + op->getValueAsString("opName").upper()).str();
}

std::vector<Attribute> attributesOf(const Record *op) {
  std::vector<Attribute> attributes;
  const llvm::DagInit *arguments = op->getValueAsDag("arguments");
  for (unsigned i = 0; i < arguments->getNumArgs(); i++) {
    const Record *argument = llvm::cast<llvm::DefInit>(arguments->getArg(i))->getDef();
    if (!argument->isSubClassOf("Attr")) continue;
    if (argument->getValueAsBit("isOptional")) argument = argument->getValueAsDef("baseAttr");
    attributes.push_back({arguments->getArgNameStr(i), argument->getValueAsString("plumbKind")});
  }
  return attributes;
}

void emitKinds(const RecordKeeper &records, raw_ostream &out) {
  for (const Record *op : operationsIn(records)) out << enumeratorOf(op) << ",\n";
}

void emitSchemas(const RecordKeeper &records, raw_ostream &out) {
  for (const Record *op : operationsIn(records)) {
    out << formatv("[{0}] = {{\"{1}.{2}\", {3}, {4}, (const plumb_attribute_schema[]){{\n",
                   enumeratorOf(op), op->getValueAsDef("opDialect")->getValueAsString("name"),
                   op->getValueAsString("opName"), op->getValueAsBit("isPure"),
                   op->getValueAsDag("regions")->getNumArgs());
    for (Attribute attribute : attributesOf(op))
      out << formatv("  {{\"{0}\", PLUMB_ATTRIBUTE_{1}},\n", attribute.name, attribute.kind);
    out << "  {0}}},\n";
  }
}

// An attribute has one kind in every operation, so one set of accessors serves them all.
void emitAccessors(const RecordKeeper &records, raw_ostream &out) {
  llvm::MapVector<StringRef, StringRef> kinds;
  for (const Record *op : operationsIn(records))
    for (Attribute attribute : attributesOf(op))
      if (kinds.insert({attribute.name, attribute.kind}).first->second != attribute.kind)
        llvm::PrintFatalError(op, "'" + attribute.name + "' has another kind in an earlier op");
  for (auto [name, kind] : kinds) out << formatv("PLUMB_{0}_ACCESSORS({1})\n", kind, name);
}

const llvm::TableGen::Emitter::Opt backEnds[] = {
    {"gen-op-kinds", emitKinds, "The enumerators of plumb_op_kind"},
    {"gen-op-schemas", emitSchemas, "The rows of plumb_op_schemas"},
    {"gen-op-accessors", emitAccessors, "Typed accessors of attributes"},
};

}  // namespace

int main(int argc, char **argv) {
  llvm::cl::ParseCommandLineOptions(argc, argv);
  return llvm::TableGenMain(argv[0], llvm::MultiFileTableGenMainFn());
}
