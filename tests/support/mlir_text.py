"""Writes short functions of MLIR text."""

import re

ARGUMENTS = "%x: <2x3xf32>, %v: <3xf32>, %i: <2x2xi32>"


def spelled(text: str) -> str:
    """<2xf32> is short for tensor<2xf32>."""
    return re.sub(
        r"(?<![\w.])(?<!tensor )<((?:[\d?]+x)*(?:u?i\d+|f\d+|index|complex<\w+>))>",
        r"tensor<\1>",
        text,
    )


def function(
    body: str, results: str, arguments: str = ARGUMENTS, keyword: str = "func.func"
) -> str:
    """`results` is "%a: type, %b: type"."""
    pairs = [result.split(": ") for result in results.split(", ")]
    names, types = (", ".join(column) for column in zip(*pairs, strict=True))
    head = f"{keyword} @main({arguments}) -> ({types}) {{"
    return spelled(f"{head}\n{body.strip()}\nreturn {names} : {types}\n}}\n")
