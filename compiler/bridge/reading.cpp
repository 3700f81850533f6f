// reading.cpp: forwards the calls of reading.h.
#include "bridge/reading.h"

#include <mlir/CAPI/IR.h>
#include <mlir/CAPI/Support.h>
#include <mlir/IR/BuiltinAttributes.h>
#include <mlir/IR/DialectResourceBlobManager.h>

static mlir::DenseResourceElementsHandle handle(MlirAttribute resource) {
  return llvm::cast<mlir::DenseResourceElementsAttr>(unwrap(resource)).getRawHandle();
}

MlirStringRef plumb_resource_name(MlirAttribute resource) {
  return wrap(handle(resource).getKey());
}

MlirStringRef plumb_resource_blob(MlirAttribute resource) {
  const mlir::AsmResourceBlob *blob = handle(resource).getBlob();
  if (!blob) return {nullptr, 0};
  return {blob->getData().data(), blob->getData().size()};
}

MlirStringRef plumb_dense_bytes(MlirAttribute dense) {
  auto numbers = llvm::dyn_cast<mlir::DenseIntOrFPElementsAttr>(unwrap(dense));
  if (!numbers) return {nullptr, 0};
  return {numbers.getRawData().data(), numbers.getRawData().size()};
}

MlirOperation plumb_last_operation(MlirBlock block) {
  return wrap(unwrap(block)->empty() ? nullptr : &unwrap(block)->back());
}
