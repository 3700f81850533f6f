// The dispatch dialect: what runs.
include "dialects.td"

class DispatchStatement<string mnemonic, dag inputs, list<Trait> traits = []>
    : PlumbOp<DispatchDialect, "PLUMB_DISPATCH_", mnemonic, inputs, traits>;
class DispatchValue<string mnemonic, dag inputs> : DispatchStatement<mnemonic, inputs> {
  let results = (outs Tensor:$result);
  let isPure = 1;
}

// A *stage* is tensor operations between loads and a store, and most kernels have one. A `staged_rows` kernel
// runs its stages once for each position in `rows`. It has `locals` of these many elements. A `staged_loop`
// kernel runs them in order, so a row may read what the one before it wrote. The `contract` kernel of a
// split matmul has an `m_range`, and is launched only where its M lies between those two numbers.
def Dispatch_KernelOp : DispatchStatement<"kernel",
    (ins Name:$label, Text:$root, OptionalAttr<Dims>:$rows, OptionalAttr<Ints>:$locals,
         OptionalAttr<Ints>:$m_range),
    [NoTerminator, IsolatedFromAbove]> {
  let regions = (region SizedRegion<1>:$body);
}
// A view of the memory at the kernel's pointer number `pointer`, which moves by `row_strides` from row to
// row. Or a view of a `local` from `offset` on, which is memory that passes from one stage to a later one.
def Dispatch_LoadOp : DispatchValue<"load",
    (ins OptionalAttr<Int>:$pointer, OptionalAttr<Int>:$local, Dims:$strides, OptionalAttr<Dim>:$offset,
         OptionalAttr<Dims>:$row_strides)>;
// The integers offset + sum(position * strides).
def Dispatch_IndexOp : DispatchValue<"index", (ins Dims:$strides, Dim:$offset, OptionalAttr<Dims>:$row_strides)>;
// With `inside`, it stores only the elements outside the box of that size that begins at `low`.
def Dispatch_StoreOp : DispatchStatement<"store",
    (ins Tensor:$value, OptionalAttr<Int>:$pointer, OptionalAttr<Int>:$local, Dims:$strides,
         OptionalAttr<Dim>:$offset, OptionalAttr<Dims>:$row_strides, OptionalAttr<Dims>:$low, OptionalAttr<Dims>:$inside)>;

// It has any `guard` and `prepares` of its function. `capacity` is the symbol for the
// number of positions that its caches have room for, and `growing` has the symbols that grow with them.
def Dispatch_ProgramOp
    : DispatchStatement<"program", (ins Name:$label, OptionalAttr<InputDim>:$guard, OptionalAttr<Dim>:$capacity,
                                        OptionalAttr<Dims>:$growing, OptionalAttr<Ints>:$prepares),
                        [NoTerminator]> {
  let regions = (region SizedRegion<1>:$body);
}
// Dense memory for one value: input, result, weight or variable number `number`, the seed, or a temporary,
// which the plan puts in slot `slot` of arena segment `number`. A weight has a `value`, or is a `parameter`, or
// is `prepared` by an initialiser, whose inputs are parameters too.
def Dispatch_BufferOp : DispatchValue<"buffer", (ins Choice:$kind, Int:$number,
                                                OptionalAttr<Int>:$slot, OptionalAttr<Data>:$value,
                                                OptionalAttr<Text>:$parameter, OptionalAttr<Text>:$scope,
                                                OptionalAttr<Int>:$prepared)> {
  let isPure = 0;
}
// Gives memory to an arena segment whose slots, in order, have these sizes in bytes.
def Dispatch_AllocateOp : DispatchStatement<"allocate", (ins Int:$segment, Dims:$slots)>;
// Declares a result or a variable's next value. A cache has `sizes`, since it does not fill its buffer.
def Dispatch_ResultOp : DispatchStatement<"result", (ins Tensor:$buffer, OptionalAttr<Dims>:$sizes)>;
// Pointer i is `offsets[i]` elements into buffer i. It writes the last buffer, or the last `writes`, and reads the others.
// The kernel's symbols among `parameters` have the values of `arguments`.
def Dispatch_LaunchOp : DispatchStatement<"launch",
    (ins Name:$kernel, Tensors:$buffers, Dims:$offsets, OptionalAttr<Dims>:$parameters,
         OptionalAttr<Dims>:$arguments, OptionalAttr<Int>:$writes)>;
def Dispatch_BarrierOp : DispatchStatement<"barrier", (ins)>;
def Dispatch_ReadOp : DispatchStatement<"read", (ins Tensor:$buffer, Dim:$offset, Dim:$symbol)>;
def Dispatch_AssignOp : DispatchStatement<"assign", (ins Dim:$symbol, Dim:$size)>;
def Dispatch_CheckOp : DispatchStatement<"check",
    (ins Dim:$margin, Text:$claim, Text:$message, Dims:$values)>;
// Reads its element as a launch would, beside others until the next barrier.
def Dispatch_AssertOp : DispatchStatement<"assert",
    (ins Tensor:$buffer, Dim:$offset, Dim:$min, Dim:$max, Text:$message)>;
def Dispatch_IfOp : DispatchStatement<"if", (ins Dim:$condition), [NoTerminator]> {
  let regions = (region SizedRegion<1>:$taken, SizedRegion<1>:$otherwise);
}
def Dispatch_LoopOp : DispatchStatement<"loop", (ins Dim:$counter, Dim:$trips), [NoTerminator]> {
  let regions = (region SizedRegion<1>:$body);
}
def Dispatch_WhileOp : DispatchStatement<"while", (ins Dim:$condition)>;
