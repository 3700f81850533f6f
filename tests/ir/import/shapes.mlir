// Shape arithmetic vanishes at import, and a slice of a table to the length bounds that length.
// RUN: plumb-compile --emit=tensor %s | FileCheck %s --implicit-check-not=plumb_tensor.bind \
// RUN:   --implicit-check-not=plumb_tensor.sizes --implicit-check-not=plumb_tensor.concat
// RUN: plumb-compile --emit=dispatch %s | FileCheck %s --check-prefix=DISPATCH \
// RUN:   --implicit-check-not=plumb_dispatch.launch --implicit-check-not=plumb_dispatch.read

// DISPATCH: plumb_dispatch.launch "map
// CHECK: claim "x_0 <= 16"
// CHECK: %[[X:.+]] = plumb_tensor.input "x"
// CHECK: plumb_tensor.map "add"(%[[X]], {{.*}} : tensor<{x_0}x4xf32>
// CHECK: plumb_tensor.view({{.*}} : tensor<{x_0}x2x2xf32>
!index = !torch.vtensor<[1],si64>
!rows = !torch.vtensor<[?,4],f32>
func.func @main(%x: !rows, %table: !torch.vtensor<[16,4],f32>) -> !torch.vtensor<[?,2,2],f32>
    attributes {torch.onnx_meta.opset_version = 21 : si64} {
  %zero = torch.operator "onnx.Constant"() {torch.onnx.value_ints = [0 : si64]} : () -> !index
  %two = torch.operator "onnx.Constant"() {torch.onnx.value_ints = [2 : si64]} : () -> !index
  %rest = torch.operator "onnx.Constant"() {torch.onnx.value_ints = [-1 : si64]} : () -> !index
  %shape = torch.operator "onnx.Shape"(%x) : (!rows) -> !torch.vtensor<[2],si64>
  %length = torch.operator "onnx.Gather"(%shape, %zero) : (!torch.vtensor<[2],si64>, !index) -> !index
  %part = torch.operator "onnx.Slice"(%table, %zero, %length) : (!torch.vtensor<[16,4],f32>, !index, !index) -> !rows
  %sum = torch.operator "onnx.Add"(%x, %part) : (!rows, !rows) -> !rows
  %new = torch.operator "onnx.Concat"(%length, %two, %rest) {torch.onnx.axis = 0 : si64} : (!index, !index, !index) -> !torch.vtensor<[3],si64>
  %y = torch.operator "onnx.Reshape"(%sum, %new) : (!rows, !torch.vtensor<[3],si64>) -> !torch.vtensor<[?,2,2],f32>
  return %y : !torch.vtensor<[?,2,2],f32>
}
