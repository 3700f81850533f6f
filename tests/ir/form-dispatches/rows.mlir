// Softmax and layer normalization are one kernel each, and need no memory of their own.
// RUN: plumb-compile --emit=dispatch %s | FileCheck %s --implicit-check-not=plumb_dispatch.launch \
// RUN:   --implicit-check-not=temporary

// CHECK-LABEL: plumb_dispatch.program "softmax"
// CHECK: plumb_dispatch.launch "reduce
// CHECK-LABEL: plumb_dispatch.program "layer_norm"
// CHECK: plumb_dispatch.launch "reduce
!rows = !torch.vtensor<[?,40],f32>
!vector = !torch.vtensor<[40],f32>
func.func @softmax(%x: !rows) -> !rows attributes {torch.onnx_meta.opset_version = 21 : si64} {
  %y = torch.operator "onnx.Softmax"(%x) : (!rows) -> !rows
  return %y : !rows
}
func.func @layer_norm(%x: !rows, %scale: !vector, %shift: !vector) -> !rows
    attributes {torch.onnx_meta.opset_version = 21 : si64} {
  %y = torch.operator "onnx.LayerNormalization"(%x, %scale, %shift) : (!rows, !vector, !vector) -> !rows
  return %y : !rows
}
