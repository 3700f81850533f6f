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

// The thread's number in its workgroup. Each run of `subgroup_size` numbers is one subgroup.
def Kernel_ThreadOp : KernelValue<"thread", I32>;
def Kernel_GroupOp : KernelValue<"group", I32>;  // The work item.
def Kernel_SubgroupSizeOp : KernelValue<"subgroup_size", I32>;
// One of the launch's integers, or its low half.
def Kernel_IntegerOp : KernelValue<"integer", AnyTypeOf<[I32, I64]>, (ins I64Attr:$index)>;

// `offset` is signed, and counts elements of the value's type, which need not be the buffer's: a
// product reads its operands as i32. The address is a multiple of the whole value's size.
def Kernel_LoadOp : KernelValue<"load", AnyType, (ins I32:$offset, I64Attr:$pointer)>;
def Kernel_StoreOp : KernelStatement<"store", (ins AnyType:$value, I32:$offset, I64Attr:$pointer)>;
// The workgroup's memory is one array of words. A vector's offset is a multiple of its lanes.
def Kernel_ReadSharedOp : KernelValue<"read_shared", Words, (ins I32:$offset)>;
def Kernel_WriteSharedOp : KernelStatement<"write_shared", (ins Words:$value, I32:$offset)>;

// The whole workgroup reaches each of these three together. The first orders shared memory, and the
// second also the workgroup's loads and stores.
def Kernel_BarrierOp : KernelStatement<"barrier">;
def Kernel_FenceOp : KernelStatement<"fence">;
// The value of the thread whose number differs in the bits of `mask`, within one subgroup.
def Kernel_ShuffleOp : KernelValue<"shuffle", I32, (ins I32:$value, I32:$mask)>;

// The rest are NVIDIA's, and their offsets count words.
// Until a thread passes this, earlier launches may still be running, and it reads only weights.
def Kernel_AwaitOp : KernelStatement<"await">;
def Kernel_PrefetchOp : KernelStatement<"prefetch", (ins I32:$offset, I64Attr:$pointer)>;
// Starts to fill a constant number of `words` of shared memory from a buffer, or with zeros unless `wanted`.
def Kernel_CopyOp : KernelStatement<"copy",
    (ins I32:$to, I32:$from, I1:$wanted, I32:$words, I64Attr:$pointer)>;
// Closes a batch of the thread's copies, and waits until at most `pending` batches are unfinished.
def Kernel_CommitOp : KernelStatement<"commit">;
def Kernel_WaitOp : KernelStatement<"wait", (ins I64Attr:$pending)>;
// PTX's `ldmatrix.x4`, `cvt.rna.tf32`, and `mma` of 16 x 8 results and 32 bytes of depth.
def Kernel_ReadMatricesOp : KernelValue<"read_matrices", Words, (ins I32:$offset)>;
def Kernel_RoundToTf32Op : KernelValue<"round_to_tf32", I32, (ins I32:$value)>;
def Kernel_MultiplyMatricesOp : KernelValue<"multiply_matrices", AnyVectorOfNonZeroRank,
    (ins Words:$left, Words:$right, AnyVectorOfNonZeroRank:$sums, StrAttr:$left_type,
         StrAttr:$right_type)>;
