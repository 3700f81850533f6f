// A GRU is one loop. The product with the input comes before it, and only the state's is inside.
// RUN: plumb-compile --emit=tensor %s | FileCheck %s --implicit-check-not=plumb_tensor.contract
// RUN: plumb-compile --emit=dispatch %s | FileCheck %s --check-prefix=DISPATCH \
// RUN:   --implicit-check-not='launch "contract'

// DISPATCH: plumb_dispatch.launch "contract
// DISPATCH: plumb_dispatch.loop {{.*}} trips 35
// DISPATCH: plumb_dispatch.launch "contract
// CHECK: plumb_tensor.contract({{.*}}tensor<35x2x24xf32>
// CHECK: plumb_tensor.loop({{.*}}trips 35
// CHECK: plumb_tensor.contract({{.*}}tensor<2x24xf32>
// CHECK: plumb_tensor.yield
!input = !torch.vtensor<[35,2,8],f32>
!weights = !torch.vtensor<[1,24,8],f32>
!output = !torch.vtensor<[35,1,2,8],f32>
func.func @main(%x: !input, %w: !weights, %r: !weights) -> !output
    attributes {torch.onnx_meta.opset_version = 21 : si64} {
  %y = torch.operator "onnx.GRU"(%x, %w, %r) {torch.onnx.linear_before_reset = 1 : si64}
      : (!input, !weights, !weights) -> !output
  return %y : !output
}
