// The parts of a concatenation are computed where they belong in it.
// RUN: plumb-compile --emit=dispatch %s | FileCheck %s --implicit-check-not=plumb_dispatch.launch \
// RUN:   --implicit-check-not=temporary

// CHECK: %[[TANH:.+]] = plumb_tensor.map "tanh"
// CHECK-NEXT: plumb_dispatch.store(%[[TANH]]) {{.*}} strides [16, 1]
// CHECK: %[[Y:.+]] = plumb_dispatch.buffer "result"
// CHECK: plumb_dispatch.launch {{.*}}, %[[Y]]) offsets [0, 0]
// CHECK: plumb_dispatch.launch {{.*}}, %[[Y]]) offsets [0, 8]
!part = !torch.vtensor<[?,8],f32>
!whole = !torch.vtensor<[?,16],f32>
func.func @main(%x: !part) -> !whole attributes {torch.onnx_meta.opset_version = 21 : si64} {
  %a = torch.operator "onnx.Tanh"(%x) : (!part) -> !part
  %b = torch.operator "onnx.Neg"(%x) : (!part) -> !part
  %y = torch.operator "onnx.Concat"(%a, %b) {torch.onnx.axis = 1 : si64} : (!part, !part) -> !whole
  return %y : !whole
}
