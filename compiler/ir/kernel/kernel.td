// The kernel dialect: what a GPU kernel needs beyond `arith`, `math`, `scf` and `vector`.
//
// A kernel is a `func.func` with no arguments, which each thread of a one-dimensional workgroup
// runs. Vectors have two or four lanes, and indices are i32.
include "dialects.td"

class KernelStatement<string mnemonic, dag inputs = (ins)> : Op<KernelDialect, mnemonic, []> {
  let arguments = inputs;
}
class KernelValue<string mnemonic, Type type, dag inputs = (ins)>
    : KernelStatement<mnemonic, inputs> {
  let results = (outs type:$result);
}
defvar Words = AnyTypeOf<[I32, VectorOfLengthAndType<[2, 4], [I32]>]>;

// The thread's index in its workgroup. Each run of `subgroup_size` threads is one subgroup.
def Kernel_ThreadIdOp : KernelValue<"thread_id", I32>;
def Kernel_WorkgroupIdOp : KernelValue<"workgroup_id", I32>;
def Kernel_SubgroupSizeOp : KernelValue<"subgroup_size", I32>;
// One of the launch's integers, or its low half.
def Kernel_IntegerOp : KernelValue<"integer", AnyTypeOf<[I32, I64]>, (ins I64Attr:$index)>;

// `offset` is signed, and counts elements of the value's type, which need not be the buffer's: a
// matmul reads its operands as i32. The address is a multiple of the whole value's size.
def Kernel_LoadOp : KernelValue<"load", AnyType, (ins I32:$offset, I64Attr:$pointer)>;
def Kernel_StoreOp : KernelStatement<"store", (ins AnyType:$value, I32:$offset, I64Attr:$pointer)>;
// Shared memory is one array of 32-bit words. A vector's offset is a multiple of its lanes.
def Kernel_LoadSharedOp : KernelValue<"load_shared", Words, (ins I32:$offset)>;
def Kernel_StoreSharedOp : KernelStatement<"store_shared", (ins Words:$value, I32:$offset)>;

// The whole workgroup must reach each of these three together. `barrier` orders shared memory, and
// `fence` also the workgroup's accesses to buffers.
def Kernel_BarrierOp : KernelStatement<"barrier">;
def Kernel_FenceOp : KernelStatement<"fence">;
// A butterfly shuffle within a subgroup: the value of thread `thread_id ^ mask`.
def Kernel_ShuffleOp : KernelValue<"shuffle", I32, (ins I32:$value, I32:$mask)>;

// The rest exist only where plumb_gpu_capabilities says so. Their offsets count words.
// Until a thread passes this, earlier launches may still be running, so it may read only weights.
def Kernel_WaitForEarlierLaunchesOp : KernelStatement<"wait_for_earlier_launches">;
def Kernel_PrefetchOp : KernelStatement<"prefetch", (ins I32:$offset, I64Attr:$pointer)>;
// Starts to copy a constant number of `words` from a buffer to shared memory. It writes zeros
// instead unless `in_bounds` holds.
def Kernel_AsyncCopyOp : KernelStatement<"async_copy",
    (ins I32:$to, I32:$from, I1:$in_bounds, I32:$words, I64Attr:$pointer)>;
// The first closes a group of the thread's copies. The second waits until at most `pending` groups
// are unfinished.
def Kernel_AsyncCommitOp : KernelStatement<"async_commit">;
def Kernel_AsyncWaitOp : KernelStatement<"async_wait", (ins I64Attr:$pending)>;
// accumulator + the dot product of the four signed bytes in each word, modulo 2^32.
def Kernel_DotOp : KernelValue<"dot", I32, (ins I32:$left, I32:$right, I32:$accumulator)>;

// Matrix units. The whole warp must reach each of these together. codegen/gpu/fragments.h says what
// each thread passes as `offset`, and which elements its registers hold.
// accumulator[i, j] + the sum over k of left[i, k] * right[j, k]. Operands of f32 count as TF32.
def Kernel_MmaOp
    : KernelValue<"mma", Fragment, (ins Fragment:$left, Fragment:$right, Fragment:$accumulator)>;
// From each of the thread's registers, or from one value for them all.
def Kernel_MakeFragmentOp : KernelValue<"make_fragment", Fragment, (ins Variadic<AnyType>:$registers)>;
def Kernel_FragmentRegisterOp
    : KernelValue<"fragment_register", AnyType, (ins Fragment:$fragment, I64Attr:$index)>;
def Kernel_LoadFragmentOp : KernelValue<"load_fragment", Fragment, (ins I32:$offset)>;
def Kernel_LoadTransposedFragmentOp
    : KernelValue<"load_transposed_fragment", Fragment, (ins I32:$offset)>;
// With cooperative matrices no register can be named, and these take the place of the last three. The
// first is a plumb_matrix_size. The others move a subgroup's part of a fragment from or to shared
// memory, where its rows are `pitch` words apart.
def Kernel_MatrixSizeOp : KernelValue<"matrix_size", I32, (ins I64Attr:$index)>;
def Kernel_LoadMatrixOp : KernelValue<"load_matrix", Fragment, (ins I32:$offset, I64Attr:$pitch)>;
def Kernel_StoreMatrixOp
    : KernelStatement<"store_matrix", (ins Fragment:$value, I32:$offset, I64Attr:$pitch)>;
