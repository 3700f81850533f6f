"""What LLVM's NVPTX back end emits runs on the simulator as the same IR runs on the processor.

Each operation is compiled for scalars and short vectors of each type. In the table, T is that
type, W the result's, and B the type of a comparison; $a, $b and $c are the operands.
"""

import ctypes
import re
import shutil
import subprocess

import ml_dtypes
import numpy as np
import pytest

CLANG = shutil.which("clang-22") or "clang"
COUNT = 256
INTEGERS = {"i8": np.int8, "i16": np.int16, "i32": np.int32, "i64": np.int64}
FLOATS = {"half": np.float16, "bfloat": ml_dtypes.bfloat16, "float": np.float32, "double": float}
TYPES = {name: np.dtype(dtype) for name, dtype in (INTEGERS | FLOATS).items()}


def call(name, operands, suffix=""):
    return f"call T @llvm.{name}({', '.join(f'T ${x}' for x in operands)}{suffix})"


def choice(comparison):
    return f"$p = {comparison} T $a, $b; select B $p, T $a, T $c"


SMALL = "$n = and T $b, ONES(7)"
DIVISOR = "$e = and T $b, ONES(-2); $n = or T $e, ONES(2)"  # Neither 0 nor -1.
ON_INTEGERS = [
    *(f"{op} T $a, $b" for op in ["add", "sub", "mul", "and", "or", "xor"]),
    *(f"{SMALL}; {op} T $a, $n" for op in ["shl", "lshr", "ashr"]),
    *(f"{DIVISOR}; {op} T $a, $n" for op in ["sdiv", "udiv", "srem", "urem"]),
    *(f"{op} T $a, ONES(7)" for op in ["sdiv", "urem", "ashr"]),
    *(choice(f"icmp {relation}") for relation in ["eq", "slt", "uge"]),
    *(call(op, "ab") for op in ["smin", "smax", "umin", "umax", "sadd.sat", "usub.sat"]),
    *(call(op, "a", ", i1 false") for op in ["abs", "ctlz", "cttz"]),
    *(call(op, "a") for op in ["ctpop", "bitreverse"]),
    *(call(op, "abc") for op in ["fshl", "fshr"]),
    "$n = shl T $c, ONES(3); " + call("fshr", "abn"),
    "$m = mul T $a, $b; add T $m, $c",
    "$s = lshr T $a, ONES(3); and T $s, ONES(15)",
    "$p = trunc T $a to B; $q = icmp sgt T $b, $c; $x = xor B $p, $q; sext B $x to T",
]
ON_FLOATS = [
    *(f"{op} T $a, $b" for op in ["fadd", "fsub", "fmul", "fdiv"]),
    *(choice(f"fcmp {relation}") for relation in ["oeq", "one", "olt", "uge", "uno"]),
    *(call(op, "ab") for op in ["minimum", "maximum", "minimumnum", "copysign"]),
    *(call(op, "a") for op in ["fabs", "sqrt", "floor", "ceil", "trunc", "roundeven"]),
    "fneg T $a",
    call("fma", "abc"),
    "$p = call B @llvm.is.fpclass(T $a, i32 516); select B $p, T $b, T $c",
]


def conversions(source):
    for target, dtype in TYPES.items():
        change = dtype.itemsize - TYPES[source].itemsize
        if source in FLOATS and target in INTEGERS:
            yield from ((f"call W @llvm.fpto{sign}i.sat(T $a)", target) for sign in "su")
            continue
        if source in FLOATS:
            casts = ["fpext"] if change > 0 else ["fptrunc"] if change else []
        elif target in FLOATS:
            casts = ["sitofp", "uitofp"]
        else:
            casts = ["sext", "zext"] if change > 0 else ["trunc"] if change else []
        yield from ((f"{cast} T $a to W", target) for cast in casts)


def cases(element):
    operations = ON_FLOATS if element in FLOATS else ON_INTEGERS
    return [(operation, element) for operation in operations] + list(conversions(element))


def function(name, operation, element, target, width):
    """IR that computes element %i of the result."""
    *steps, last = operation.split("; ")
    text = "\n".join(
        [
            f"define internal void @{name}.one(ptr %pa, ptr %pb, ptr %pc, ptr %out, i32 %i) {{",
            *(f"%{x}.at = getelementptr T, ptr %p{x}, i32 %i" for x in "abc"),
            *(f"%{x} = load T, ptr %{x}.at" for x in "abc"),
            *steps,
            f"%result = {last}",
            "%at = getelementptr W, ptr %out, i32 %i\nstore W %result, ptr %at\nret void\n}\n",
        ]
    )
    for letter, scalar in {"T": element, "W": target, "B": "i1"}.items():
        text = re.sub(rf"\b{letter}\b", scalar if width == 1 else f"<{width} x {scalar}>", text)
    constant = r"\1" if width == 1 else rf"splat ({element} \1)"
    return re.sub(r"ONES\((-?\d+)\)", constant, text).replace("$", "%")


ON_DEVICE = """
define ptx_kernel void @{0}(ptr %a, ptr %b, ptr %c, ptr %out) {{
  %i = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  call void @{0}.one(ptr %a, ptr %b, ptr %c, ptr %out, i32 %i)
  ret void
}}
"""
ON_HOST = """
define void @{0}(ptr %a, ptr %b, ptr %c, ptr %out, i32 %i) {{
  call void @{0}.one(ptr %a, ptr %b, ptr %c, ptr %out, i32 %i)
  ret void
}}
"""


def compile_ir(functions, entry, *flags):
    text = "".join(body + entry.format(name) for name, body in functions.items())
    command = [CLANG, "-w", "-x", "ir", "-", *flags]
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def operands(element):
    """Random bits, small numbers with ties, and the edges of the type, shuffled together."""
    random, dtype = np.random.default_rng(0), TYPES[element]
    values = np.frombuffer(random.bytes(3 * COUNT * dtype.itemsize), dtype).copy()
    values[:COUNT] = random.integers(-12, 12, COUNT) / (2 if element in FLOATS else 1)
    if element in FLOATS:
        edges = [0.0, -0.0, np.inf, -np.inf, np.nan, ml_dtypes.finfo(dtype).smallest_subnormal]
    else:
        edges = [0, -1, np.iinfo(dtype).min, np.iinfo(dtype).max]
    values[: COUNT // 2] = np.resize(np.array(edges, dtype), COUNT // 2)
    return list(random.permutation(values).reshape(3, COUNT))


def bits(array):
    """Any NaN counts as any other."""
    with np.errstate(invalid="ignore"):
        return np.where(array != array, 0x7F, array.view(f"u{array.itemsize}"))


@pytest.mark.parametrize("element", TYPES)
@pytest.mark.parametrize(("chip", "widths"), [("sm_80", (1, 4)), ("sm_90", (2,))])
def test_operations(cuda, tmp_path, element, chip, widths):
    table = [(*case, width) for case in cases(element) for width in widths]
    functions = {
        f"k{i}": function(f"k{i}", operation, element, target, width)
        for i, (operation, target, width) in enumerate(table)
    }
    device = ["--target=nvptx64-nvidia-cuda", f"-march={chip}", "--cuda-feature=+ptx80"]
    ptx = compile_ir(functions, ON_DEVICE, *device, "-O3", "-S", "-o", "-")
    module = cuda.create("cuModuleLoadData", ptx.encode())
    library = tmp_path / "host.so"
    compile_ir(functions, ON_HOST, "-shared", "-fPIC", "--rtlib=compiler-rt", "-lm", "-o", library)
    host, inputs, wrong = ctypes.CDLL(str(library)), operands(element), []
    for name, (operation, target, width) in zip(functions, table, strict=True):
        expected = np.zeros(COUNT, TYPES[target])
        pointers = [ctypes.c_void_p(x.ctypes.data) for x in (*inputs, expected)]
        kernel = cuda.create("cuModuleGetFunction", module, name.encode())
        got = cuda.run(kernel, [*inputs, expected], block=(COUNT // width, 1, 1))[-1]
        for i in range(COUNT // width):
            host[name](*pointers, i)
        for i in np.flatnonzero(bits(got) != bits(expected))[:1]:
            given = ", ".join(str(x[i]) for x in inputs)
            wrong.append(
                f"{operation} ({width} x {target}) of {given}: {got[i]}, not {expected[i]}"
            )
    assert not wrong, "\n".join(wrong)
