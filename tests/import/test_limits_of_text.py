"""Short texts on which MLIR's parser or printer would take gigabytes, minutes or its stack."""

import pytest
from mlir_text import function
from test_limits import compiles, refuses


def aliases(first, later, count):
    """Each is `later`, with the one before it in the place of {0}."""
    name = first[:2]
    lines = [f"{name}{i + 1} = {later.format(name + str(i))}" for i in range(count)]
    return "\n".join([f"{name}0 = {first[5:]}", *lines, ""])


def negation(before="", operand="%v", attribute="unit"):
    body = f"%y = stablehlo.negate {operand} {{note = {attribute}}} : <3xf32>"
    return before + function(body, "%y: <3xf32>")


VAST = "<4000000000xi8>"
TEXTS_BEYOND_MLIR = {
    "types that double": (negation(aliases("!t = f32", "tuple<{0}, {0}>", 40)), "factor of 16"),
    "lists that double": (negation(aliases("#a = 1", "[{0}, {0}]", 40)), "factor of 16"),
    "a chain of aliases": (negation(aliases("#a = 1", "[{0}]", 50000)), "limit of 512"),
    "brackets": (negation(attribute="[" * 50000 + "]" * 50000), "limit of 512"),
    "angles": (negation("!t = " + "tuple<(>) -> " * 50000), "limit of 512"),
    "signs": (negation(f"#m = affine_map<(i) -> ({'-' * 50000}i)>"), "limit of 512"),
    "operations": (negation("stablehlo.constant " * 50000), "limit of 512"),
    "regions": (negation('"a.b"() ({ stablehlo.abs ))%v : f32 ' * 50000), "limit of 512"),
    "a result's number": (negation(operand="%v#4000000000"), "result beyond"),
    "an integer's width": (negation(attribute="dense<1> : <9xi16777215>"), "limit of 1024"),
    "a list of elements": (
        function(f"%y = tensor.from_elements %n : {VAST}", f"%y: {VAST}", "%n: i8"),
        "number of elements",
    ),
    "the same, generic": (
        function(f'%y = "tensor.from_elements"() : () -> {VAST}', f"%y: {VAST}"),
        "number of elements",
    ),
    "an array of indices": (negation(attribute="array<index: 1>"), "array's type"),
    "the same, by an alias": (negation("!t = index\n", attribute="array<!t: 1>"), "array's type"),
    "a number": (negation(attribute="9" * 10**6), "limit of 4096"),
    "a shape": (negation(attribute=f"<{'1x' * 10**6}f32>"), "limit of 4096"),
}


@pytest.mark.parametrize("case", TEXTS_BEYOND_MLIR)
def test_text_that_would_exhaust_the_parser(plumb, case):
    refuses(plumb, *TEXTS_BEYOND_MLIR[case])


def test_locations_that_double_are_never_written_out(plumb):
    text = negation(aliases('#l = loc("x")', "loc(callsite({0} at {0}))", 1000), attribute="#l1000")
    compiles(plumb, text)
    refuses(plumb, text.replace("negate %v {note", "compare %v, %v {comparison_direction"), "EQ")


def test_blocks(plumb):
    def chain(count, branch):
        body = "".join(f"{branch.format(i)} ^b{i}: " for i in range(count))
        return function(body + "cf.br ^end ^end:", "%v: <3xf32>", "%v: <3xf32>, %c: i1")

    compiles(plumb, chain(1000, "cf.br ^b{}"))
    refuses(plumb, chain(1030, "cf.br ^b{}"), "blocks", "1024")
    refuses(plumb, chain(130, "cf.cond_br %c, ^b{}, ^end"), "nested too deeply", "128")
