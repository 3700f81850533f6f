// Two convolutions, with batch normalization and an activation between them.
// RUN: plumb-compile --emit=tensor %s | FileCheck %s --check-prefix=TENSOR
// RUN: plumb-compile --emit=dispatch %s | FileCheck %s --check-prefix=DISPATCH

// The normalization is in the weights and the bias, and the transposes between the two cancel.
// TENSOR: %[[WEIGHTS:.+]] = plumb_tensor.constant value dense<1.414{{[0-9]*}}, 5.196{{[0-9]*}}, 11.18
// TENSOR: %[[FIRST:.+]] = plumb_tensor.conv(%{{.+}}, %[[WEIGHTS]])
// TENSOR-NOT: plumb_tensor.map
// TENSOR: %[[BIASED:.+]] = plumb_tensor.map "add"(%[[FIRST]],
// TENSOR-NOT: plumb_tensor.map
// TENSOR: %[[ACTIVE:.+]] = plumb_tensor.map "max"(%[[BIASED]],
// TENSOR: plumb_tensor.conv(%[[ACTIVE]],

// The bias and the activation follow the first product in its kernel, and nothing is copied.
// DISPATCH: %[[PRODUCT:.+]] = plumb_tensor.contract
// DISPATCH: %[[BIASED:.+]] = plumb_tensor.map "add"(%[[PRODUCT]],
// DISPATCH: %[[ACTIVE:.+]] = plumb_tensor.map "max"(%[[BIASED]],
// DISPATCH-NEXT: plumb_dispatch.store(%[[ACTIVE]])
// DISPATCH: plumb_dispatch.result
// DISPATCH-NEXT: plumb_dispatch.launch "contract
// DISPATCH-NEXT: plumb_dispatch.barrier
// DISPATCH-NEXT: plumb_dispatch.launch "contract
// DISPATCH-NEXT: }
!input = !torch.vtensor<[1,2,9,9],f32>
!middle = !torch.vtensor<[1,3,9,9],f32>
!output = !torch.vtensor<[1,2,9,9],f32>
!first = !torch.vtensor<[3,2,1,1],f32>
!second = !torch.vtensor<[2,3,1,1],f32>
!vector = !torch.vtensor<[3],f32>
func.func @main(%x: !input) -> !output attributes {torch.onnx_meta.opset_version = 21 : si64} {
  %w = torch.operator "onnx.Constant"() {torch.onnx.value = dense<[[[[1.0]], [[2.0]]], [[[3.0]], [[4.0]]], [[[5.0]], [[6.0]]]]> : tensor<3x2x1x1xf32>} : () -> !first
  %v = torch.operator "onnx.Constant"() {torch.onnx.value = dense<[[[[1.0]], [[2.0]], [[3.0]]], [[[4.0]], [[5.0]], [[7.0]]]]> : tensor<2x3x1x1xf32>} : () -> !second
  %s = torch.operator "onnx.Constant"() {torch.onnx.value_floats = [2.0 : f32, 3.0 : f32, 5.0 : f32]} : () -> !vector
  %a = torch.operator "onnx.Conv"(%x, %w, %s) : (!input, !first, !vector) -> !middle
  %b = torch.operator "onnx.BatchNormalization"(%a, %s, %s, %s, %s) : (!middle, !vector, !vector, !vector, !vector) -> !middle
  %c = torch.operator "onnx.Relu"(%b) : (!middle) -> !middle
  %y = torch.operator "onnx.Conv"(%c, %v) : (!middle, !second) -> !output
  return %y : !output
}
