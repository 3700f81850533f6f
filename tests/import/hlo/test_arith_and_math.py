"""What IREE's samples are written in: `arith`, `math` and `util`. NumPy and JAX are the judges."""

import operator

import numpy as np
import pytest
from jax.scipy import special
from mlir_text import function, spelled

from jax_cases import assert_runs, compile_text

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def element_of(array):
    kind = "f" if array.dtype.kind == "f" else "i"
    return "i1" if array.dtype == bool else f"{kind}{array.itemsize * 8}"


def check(plumb, inputs, cases, first=""):
    """A case is an operation on %x and %y, in which <T> is their type, and its expected result."""
    size, own = inputs[0].size, element_of(inputs[0])
    lines, results = [first], []
    for i, (op, expected) in enumerate(cases.items()):
        lines.append(f"%{i} = {op}" + ("" if ":" in op else " : <T>"))
        results.append(f"%{i}: <{size}x{element_of(expected)}>")
    body = "\n".join(lines).replace("<T>", f"<N{own}>").replace("<N", f"<{size}x")
    text = function(body, ", ".join(results), f"%x: <{size}x{own}>, %y: <{size}x{own}>")
    signless = [e.view(f"i{e.itemsize}") if e.dtype.kind == "u" else e for e in cases.values()]
    assert_runs(plumb, compile_text(plumb, text), inputs, signless)


def pairs(values, dtype):
    return [z.ravel() for z in np.meshgrid(*[np.array(values, dtype)] * 2)]


ORDERS = {name: getattr(operator, name) for name in ["lt", "le", "gt", "ge"]}


def test_floats(plumb):
    x, y = pairs([-np.inf, -2.5, -0.7, 0, 0.3, 0.5, 1, 3.5, 8, 1000, np.inf, np.nan], np.float32)
    same = "cbrt ceil cos cosh exp exp2 expm1 floor isfinite isinf isnan log log10 log1p log2 sin"
    same += " sinh sqrt tan tanh trunc acos acosh asin asinh atan atanh"
    cases = {f"math.{name} %x": getattr(np, name)(x) for name in same.split()}
    unordered = np.isnan(x) | np.isnan(y)
    for name, test in (ORDERS | {"eq": operator.eq, "ne": operator.ne}).items():
        cases[f"arith.cmpf o{name}, %x, %y"] = test(x, y) & ~unordered
        cases[f"arith.cmpf u{name}, %x, %y"] = test(x, y) | unordered
    cases |= {
        "arith.cmpf uno, %x, %y": unordered,
        "arith.cmpf ord, %x, %y": ~unordered,
        "arith.cmpf true, %x, %y": np.ones_like(unordered),
        "arith.cmpf false, %x, %y": np.zeros_like(unordered),
        "arith.addf %x, %y fastmath<none>": x + y,
        "arith.subf %x, %y": x - y,
        "arith.mulf %x, %y": x * y,
        "arith.divf %x, %y": x / y,
        "arith.remf %x, %y": np.fmod(x, y),
        "arith.negf %x": -x,
        "arith.maximumf %x, %y": np.maximum(x, y),
        "arith.minf %x, %y": np.minimum(x, y),
        "arith.maxnumf %x, %y": np.fmax(x, y),
        "arith.minnumf %x, %y": np.fmin(x, y),
        "arith.truncf %x : <T> to <Nf16>": x.astype(np.float16),
        "arith.bitcast %x : <T> to <Ni32>": x.view(np.int32),
        "math.absf %x": abs(x),
        "math.atan2 %x, %y": np.atan2(x, y),
        "math.copysign %x, %y": np.copysign(x, y),
        "math.erf %x": np.asarray(special.erf(x)),
        "math.erfc %x": np.asarray(special.erfc(x)),
        "math.fma %x, %y, %x": x * y + x,
        "math.fpowi %x, %three : <T>, <Ni32>": x**3,
        "math.isnormal %x": np.isfinite(x) & (x != 0),
        "math.powf %x, %y": x**y,
        "math.round %x": np.trunc(x + np.copysign(0.5, x)),
        "math.roundeven %x": np.rint(x),
        "math.rsqrt %x": 1 / np.sqrt(x),
        "math.clampf %x to [%low, %high]": np.clip(x, -1, 2),
        "math.floor %log": np.floor(np.log2(x)),
        "math.absf %cos": abs(np.cos(x)),
    }
    first = """%three = arith.constant dense<3> : <Ni32>
    %low = arith.constant dense<-1.0> : <T>
    %high = util.unfoldable_constant dense<2.0> : <T>
    %log = math.log2 %x : <T>
    %sin, %cos = math.sincos %x : <T>"""
    check(plumb, [x, y], cases, first)


@pytest.mark.parametrize("bits", [8, 32])
def test_integers_are_read_as_each_operation_says(plumb, bits):
    x, y = pairs([-127, -100, -7, -2, -1, 1, 2, 3, 7, 96, 127], f"int{bits}")
    u, v, count = x.view(f"uint{bits}"), y.view(f"uint{bits}"), y & 7
    cases = {}
    for sign, (p, q) in {"s": (x, y), "u": (u, v)}.items():
        cases |= {f"arith.cmpi {sign}{name}, %x, %y": test(p, q) for name, test in ORDERS.items()}
        wide = p.astype(object)
        cases |= {
            f"arith.div{sign}i %x, %y": (p - np.fmod(p, q)) // q,
            f"arith.ceildiv{sign}i %x, %y": (-(-wide // q)).astype(p.dtype),
            f"arith.rem{sign}i %x, %y": np.fmod(p, q),
            f"arith.max{sign}i %x, %y": np.maximum(p, q),
            f"arith.min{sign}i %x, %y": np.minimum(p, q),
            f"arith.shr{sign}i %x, %count": p >> count.astype(p.dtype),
            f"arith.ext{sign}i %x : <T> to <Ni64>": p.astype(np.int64),
            f"arith.{sign}itofp %x : <T> to <Nf32>": p.astype(np.float32),
            f"arith.fpto{sign}i %{sign}f : <Nf64> to <T>": p,
            f"arith.ori %{sign}#1, %{sign}#1": (wide * q >> bits).astype(p.dtype),
        }
    cases |= {
        "arith.addi %x, %y": x + y,
        "arith.subi %x, %y": x - y,
        "arith.muli %x, %y": x * y,
        "arith.xori %x, %y": x ^ y,
        "arith.floordivsi %x, %y": x // y,
        "arith.shli %x, %count": x << count,
        "arith.select %carry, %sum, %y : <Ni1>, <T>": np.where(u + v < u, x + y, y),
        "arith.addi %p, %q : <Ni1>": (x ^ y) & 1 == 1,
        "arith.cmpi slt, %p, %q : <Ni1>": -(x & 1) < -(y & 1),
        "arith.extsi %p : <Ni1> to <T>": -(x & 1),
        "arith.extui %p : <Ni1> to <T>": x & 1,
        "arith.extui %nibble : <Ni4> to <T>": x & 15,
        "arith.extsi %square : <Ni4> to <T>": (x * x & 15 ^ 8) - 8,
        "math.absi %x": abs(x),
        "math.ipowi %x, %count": x**count,
        "math.ctpop %x": np.bitwise_count(u).astype(x.dtype),
        "math.ctlz %x": np.array([bits - int(n).bit_length() for n in u], x.dtype),
        "math.cttz %x": np.array([int(n & -n).bit_length() - 1 for n in x], x.dtype),
    }
    first = """%seven = arith.constant dense<7> : <T>
    %count = arith.andi %y, %seven : <T>
    %s:2 = arith.mulsi_extended %x, %y : <T>
    %u:2 = arith.mului_extended %x, %y : <T>
    %sum, %carry = arith.addui_extended %x, %y : <T>, <Ni1>
    %sf = arith.sitofp %x : <T> to <Nf64>
    %uf = arith.uitofp %x : <T> to <Nf64>
    %p = arith.trunci %x : <T> to <Ni1>
    %q = arith.trunci %y : <T> to <Ni1>
    %nibble = arith.trunci %x : <T> to <Ni4>
    %square = arith.muli %nibble, %nibble : <Ni4>"""
    check(plumb, [x, y], cases, first)


@pytest.mark.parametrize("negate", ["stablehlo.negate %s : <?xf32>", "arith.negf %s : <?xf32>"])
def test_the_functions_and_barriers_of_util(plumb, negate):
    text = f"""
    util.func private @square(%x: <?xf32>) -> <?xf32> {{
      %y = arith.mulf %x, %x : <?xf32>
      util.return %y : <?xf32>
    }}
    util.func public @main(%x: <?xf32>) -> (<?xf32>, f32) {{
      %k = util.unfoldable_constant 2.5 : f32
      %b:2 = util.optimization_barrier %x, %k : <?xf32>, f32
      %s = util.call @square(%b#0) : (<?xf32>) -> <?xf32>
      %y = {negate}
      util.return %y, %b#1 : <?xf32>, f32
    }}"""
    x = np.float32([1, -2, 3])
    assert_runs(plumb, compile_text(plumb, spelled(text)), [x], [-x * x, np.float32(2.5)])


def test_tosa_may_hold_them_too(plumb):
    body = """%k = util.unfoldable_constant dense<[1.0, -4.0, 9.0]> : <3xf32>
    %a = tosa.abs %k : (<3xf32>) -> <3xf32>
    %r = math.sqrt %a : <3xf32>
    %y = arith.addf %r, %v : <3xf32>"""
    module = compile_text(plumb, function(body, "%y: <3xf32>", "%v: <3xf32>"))
    assert_runs(plumb, module, [np.float32([1, 1, 1])], [np.float32([2, 3, 4])])


@pytest.mark.parametrize("dialect", ["stablehlo.abs", "tosa.abs"])
@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("%y = mine.spin %v by 3 : <3xf32>", "mine.spin"),
        ("%y = arith.spin %v : <3xf32>", "arith.spin"),
        ('%y = "math.spin"(%v) : (<3xf32>) -> <3xf32>', "math.spin"),
        ("%y = stablehlo.spin %v around [1] { } : <3xf32>", "stablehlo.spin"),
        ("%y = tosa.spin %v around 1 : <3xf32>", "tosa.spin"),
        ("%y = util.null : !util.buffer", "util.null"),
        ("util.unreachable", "util.unreachable"),
        ("check.expect_almost_eq_const(%v, dense<1.0> : <3xf32>) : <3xf32>", "check.expect_almost"),
        ("scf.for %n = %v to %v step %v { }", "scf.for"),
    ],
)
def test_an_unknown_operation_is_named(plumb, dialect, line, name):
    text = function(f"%a = {dialect} %v : (<3xf32>) -> <3xf32>\n{line}", "%a: <3xf32>")
    assert dialect not in plumb.refuses_model(text, "unsupported operator", name)


@pytest.mark.parametrize("op", ["torch.aten.abs", "linalg.abs"])
def test_lowered_and_torch_text_is_refused_with_a_command(plumb, op):
    text = function(f"%y = {op} %v : <3xf32>", "%y: <3xf32>")
    plumb.refuses_model(text, "torch-mlir-opt", "to-stablehlo-backend-pipeline", "-o model.mlir")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("%y = arith.truncf %v toward_zero : <3xf32> to <3xf16>", ["to_nearest_even"]),
        ("%n = arith.trunci %i : <2x2xi32> to <2x2xi4> %y = math.ctlz %n : <2x2xi4>", ["i4"]),
    ],
)
def test_refusals_name_their_cause(plumb, line, words):
    plumb.refuses_model(function(line, "%v: <3xf32>"), *words)
