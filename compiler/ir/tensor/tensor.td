// The tensor dialect. ir/tensor/tensor.h and ir/tensor/control.h give the full meaning of its operations.
include "dialects.td"

class TensorStatement<string mnemonic, dag inputs, list<Trait> traits = []>
    : PlumbOp<TensorDialect, "PLUMB_OP_", mnemonic, inputs, traits>;
class TensorValue<string mnemonic, dag inputs> : TensorStatement<mnemonic, inputs> {
  let results = (outs Tensor:$result);
  let isPure = 1;
}

// With a `guard`, it is a further version of the function before it: see ir/shape/versions.h.
// With `prepares`, it is an initialiser, and its results are those prepared weights: see ir/tensor/weights.h.
// `quantized` names inputs and results, for each of which `quantization` has a scale and a zero point.
def Tensor_FunctionOp : TensorStatement<"function",
    (ins Name:$label, OptionalAttr<Dims>:$symbols, OptionalAttr<InputDim>:$guard, OptionalAttr<Int>:$signless,
         OptionalAttr<Ints>:$complex_inputs, OptionalAttr<Ints>:$complex_results, OptionalAttr<Ints>:$prepares,
         OptionalAttr<Texts>:$quantized, OptionalAttr<Reals>:$quantization)> {
  let regions = (region SizedRegion<1>:$body);
}
// `axis_symbols` is its shape as declared, with a symbol for each dynamic axis that all versions share.
// With `variable`, it is the value of a variable of the state: see ir/tensor/state.h. One that the
// model itself declares starts with `sizes`, and as zeros unless it has a `value`.
def Tensor_InputOp : TensorValue<"input",
    (ins Name:$label, OptionalAttr<Text>:$declared, OptionalAttr<InputDims>:$axis_symbols,
         OptionalAttr<Int>:$signless, OptionalAttr<Text>:$variable, OptionalAttr<Int>:$cache_axis,
         OptionalAttr<Dims>:$sizes, OptionalAttr<Data>:$value, OptionalAttr<Text>:$scope)> {
  let isPure = 0;
}
def Tensor_ConstantOp : TensorValue<"constant", (ins Data:$value)>;
// Weights whose values are not known until the module opens. See ir/tensor/weights.h.
def Tensor_ParameterOp : TensorValue<"parameter", (ins Name:$label, OptionalAttr<Text>:$scope)>;
def Tensor_PreparedOp : TensorValue<"prepared", (ins Int:$number)>;
def Tensor_SizesOp : TensorValue<"sizes", (ins Dims:$values)>;
// The two u64 of a plumb_seed, which differ from run to run.
def Tensor_SeedOp : TensorValue<"seed", (ins)>;
def Tensor_IotaOp : TensorValue<"iota", (ins)>;
// With `steps`, each of its axes is the same axis of the source, read with that step of 0 or 1.
def Tensor_ViewOp : TensorValue<"view", (ins Tensor:$source, Dims:$strides, Dim:$offset, OptionalAttr<Dims>:$steps)>;
def Tensor_MapOp : TensorValue<"map", (ins Choice:$fn, Tensors:$inputs)>;
// (values - zero_point) * scale + offset, elementwise. See ir/tensor/dequantize.h.
def Tensor_DequantizeOp : TensorValue<"dequantize",
    (ins Tensor:$narrow, Tensor:$zero_point, Tensor:$scale, Tensor:$shift)>;
// saturate(round(source / scale) + zero_point), also to `min` and `max` if it has them. See ir/tensor/quantize.h.
def Tensor_QuantizeOp : TensorValue<"quantize",
    (ins Tensor:$source, Tensor:$scale, Tensor:$zero_point, OptionalAttr<Dim>:$min, OptionalAttr<Dim>:$max)>;
// i32(narrow) - zero_point, of 8-bit values that a matmul or a convolution reads.
def Tensor_SubtractZeroPointOp : TensorValue<"subtract_zero_point", (ins Tensor:$narrow, Tensor:$zero_point)>;
// source * multiplier / 2^shift, rounded to i32. See ir/tensor/rescale.h.
def Tensor_RescaleOp : TensorValue<"rescale",
    (ins Tensor:$source, Tensor:$multiplier, Tensor:$shift, OptionalAttr<Int>:$double_round)>;
def Tensor_ReduceOp : TensorValue<"reduce", (ins Choice:$fn, Tensor:$source, Axes:$axes)>;
// With no `axis`, it runs along the last.
def Tensor_ScanOp : TensorValue<"scan", (ins Choice:$fn, Tensor:$source, OptionalAttr<Int>:$axis)>;
def Tensor_SortOp : TensorValue<"sort", (ins Tensor:$source, Int:$descending)>;
// The first k positions of each row that `sort` would give, where k is the result's last size.
def Tensor_TopkOp : TensorValue<"topk", (ins Tensor:$source, Int:$descending)>;
// The discrete Fourier transform. ir/tensor/fft.h has the shapes and the formula.
def Tensor_FftOp : TensorValue<"fft", (ins Tensor:$real, Tensor:$imaginary, Tensors:$roots, Int:$axis)>;
def Tensor_ConcatOp : TensorValue<"concat", (ins Tensors:$parts, Int:$axis)>;
// If it is `fused`, the kernels that read it test the bounds themselves: see ir/tensor/windows.h.
def Tensor_PadOp : TensorValue<"pad", (ins Tensor:$source, Tensor:$padding, Dims:$low, OptionalAttr<Int>:$fused)>;
// Only within a kernel may it have a `fill`, which it gives for an index out of range instead of clamping that.
def Tensor_GatherOp : TensorValue<"gather", (ins Tensor:$source, Tensors:$indices, OptionalAttr<Reals>:$fill)>;
// Updates that differ on one of its `axes` never meet.
def Tensor_ScatterOp : TensorValue<"scatter",
    (ins Choice:$fn, Tensor:$target, Tensor:$positions, Tensor:$updates, OptionalAttr<Axes>:$axes)>;
// Gives a matmul's right operand the layout that the result's type names. See ir/tensor/pack.h.
def Tensor_PackOp : TensorValue<"pack", (ins Tensor:$source, Int:$batch)>;
// It is *packed* if the type of its right operand has an encoding. In `panels` (ir/encoding/panels.h),
// a left operand of bytes, i16 or bf16 gives sums of 32 bits, and needs a `group` on a CPU; one of f32
// may meet f16 or bf16. `flips` turns the left bytes from signed to unsigned or back, by flipping their
// top bits. With any float on the left, the right operand may be `blocked` (ir/encoding/encoding.h),
// and the result is then f32.
// `int8_block` allows the left operand to be quantised: see ir/encoding/int8_blocks.h. If the right
// one is blocked in k-groups, the left one has been, and its two K axes are its blocks and their bytes.
// `precision`, here and on `attention` and `conv`, allows narrower arithmetic: see ir/tensor/layer_precision.h.
// `small_pairs` is a hint that neighbouring int8 weights seldom sum beyond PLUMB_LARGEST_SAFE_PAIR.
// `balanced` allows Winograd's fast inner product: see ir/encoding/balanced_blocks.h.
def Tensor_ContractOp : TensorValue<"contract",
    (ins Tensor:$lhs, Tensor:$rhs, Tensors:$balanced, Int:$batch, Int:$depth,
         OptionalAttr<Int>:$flips, OptionalAttr<Int>:$int8_block, OptionalAttr<Int>:$small_pairs,
         OptionalAttr<Text>:$precision)>;
// Scales each block of its last `depth` axes by a power of two, as that file says.
def Tensor_BalanceBlocksOp : TensorValue<"balance_blocks", (ins Tensor:$source, Int:$depth)>;
// Quantises the last axis in blocks, as ir/encoding/int8_blocks.h says. Only the CPU's packing makes it.
def Tensor_QuantizeBlocksOp : TensorValue<"quantize_blocks", (ins Tensor:$source, Int:$int8_block)>;
// Quantises the last axis to int16 or int8, as ir/encoding/scaled_blocks.h says. Only the CPU's packing makes it.
def Tensor_ScaleBlocksOp : TensorValue<"scale_blocks", (ins Tensor:$source)>;
// softmax(logits) @ value. ir/tensor/attention.h has the shapes and the formula.
def Tensor_AttentionOp : TensorValue<"attention",
    (ins Tensor:$query, Tensor:$key, Tensor:$value, Tensor:$mask, Tensor:$bias, Tensors:$bounds,
         Reals:$score_scale, OptionalAttr<Reals>:$softcap, Text:$zeroed_rows, OptionalAttr<Dim>:$splits,
         OptionalAttr<Text>:$precision)>;
def Tensor_ConvOp : TensorValue<"conv", (ins Tensor:$source, Tensor:$weights, Dims:$strides,
                                             Ints:$dilations, Dims:$low, Dims:$high, Int:$groups,
                                             OptionalAttr<Text>:$precision)>;
// Multiplies by `matrix`, which is row-major, along each of two axes. Only passes make it.
// Winograd's output transform, [n, tile row, i, tile column, j, outputs], has a `fallback`: the input
// tiles [n, tile row, tile column, i, j, channels], flags [n, tile row, tile column, pixels] and 3x3
// weights in panels. A flagged pixel is the direct convolution of its tile, as its neighbours may be.
def Tensor_TransformOp : TensorValue<"transform",
    (ins Tensor:$source, Tensors:$fallback, Axes:$axes, Reals:$matrix)>;
def Tensor_BindOp : TensorStatement<"bind", (ins Tensor:$source, Dim:$symbol)>;
// Fails the run if `margin` is negative. Each "{}" in the message stands for one of `values`.
def Tensor_CheckOp : TensorStatement<"check",
    (ins Dim:$margin, Text:$claim, Text:$message, Dims:$values)>;
// Gives `value` unchanged, and demands that `subject` be in range wherever a result needs that value.
// It exists only during import, which ends by making it an `assert` or dropping it. See ir/tensor/assertions.h.
def Tensor_CheckedOp : TensorValue<"checked",
    (ins Tensor:$value, Tensor:$subject, Dim:$min, Dim:$max, Text:$message)>;
// Fails the run unless its one i64 is from `min` to `max`, a range that may wrap round. The "{}" in
// the message stand for those three. Unlike a `bind`, it does not make the program wait for the value.
def Tensor_AssertOp : TensorStatement<"assert",
    (ins Tensor:$subject, Dim:$min, Dim:$max, Text:$message)>;
// Its branches give `symbols` the values that their yields list.
def Tensor_IfOp : TensorStatement<"if", (ins Dim:$condition, Dims:$symbols)> {
  let results = (outs Tensors:$outputs);
  let regions = (region SizedRegion<1>:$taken, SizedRegion<1>:$otherwise);
}
// Each carried dimension that changes has three symbols: `between` iterations, `within` one, and in
// the results. Each symbol thus keeps its value for as long as anything that it sizes is in use.
def Tensor_LoopOp : TensorStatement<"loop",
    (ins Tensors:$initial, Dim:$counter, Dim:$trips, OptionalAttr<Dims>:$between,
         OptionalAttr<Dims>:$within, OptionalAttr<Dims>:$symbols)> {
  let results = (outs Tensors:$outputs);
  let regions = (region SizedRegion<1>:$body);
}
// Leaves the enclosing loop unless `condition` is positive.
def Tensor_WhileOp : TensorStatement<"while", (ins Dim:$condition)>;
// A function's has, for each value, the variable that it is stored in or "", and its cache axis or -1.
def Tensor_YieldOp : TensorStatement<"yield",
    (ins Tensors:$values, OptionalAttr<Dims>:$sizes, OptionalAttr<Texts>:$labels,
         OptionalAttr<Texts>:$variables, OptionalAttr<Ints>:$cache_axes), [Terminator]>;
