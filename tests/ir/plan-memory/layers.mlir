// Five equal layers share one kernel, and the four values between them share two slots.
// RUN: plumb-compile --emit=dispatch %s | FileCheck %s --implicit-check-not=plumb_tensor.contract
// RUN: plumb-compile --emit=asm --triple=x86_64-linux-gnu --cpu=x86-64-v4 %s \
// RUN:   | FileCheck %s --check-prefix=WIDE

// CHECK: plumb_dispatch.kernel "[[LAYER:contract_[0-9]+]]"
// CHECK: plumb_tensor.contract
// CHECK: plumb_dispatch.allocate segment 0 slots [64*x_0, 64*x_0]
// CHECK-COUNT-5: plumb_dispatch.launch "[[LAYER]]"

// WIDE: vfmadd{{[0-9]+}}ps {{.*}}%zmm
!rows = !torch.vtensor<[?,16],f32>
!weights = !torch.vtensor<[16,16],f32>
func.func @main(%x: !rows, %v: !weights, %w: !weights) -> !rows
    attributes {torch.onnx_meta.opset_version = 21 : si64} {
  %a = torch.operator "onnx.MatMul"(%x, %v) : (!rows, !weights) -> !rows
  %b = torch.operator "onnx.MatMul"(%a, %w) : (!rows, !weights) -> !rows
  %c = torch.operator "onnx.MatMul"(%b, %v) : (!rows, !weights) -> !rows
  %d = torch.operator "onnx.MatMul"(%c, %w) : (!rows, !weights) -> !rows
  %y = torch.operator "onnx.MatMul"(%d, %v) : (!rows, !weights) -> !rows
  return %y : !rows
}
