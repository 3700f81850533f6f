"""Usage: PYTHONPATH=tests/support:build/python python tests/compatibility/interface.py FOLDER

Lists what programs and scripts may rely on in the build of $PLUMB_TOOLS, a fact to a line, in one
file for each kind. A later release must have those that the docs show.
"""

import importlib
import inspect
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from helpers import TOOLS, Plumb, parse


def symbols(plumb: Plumb) -> Iterator[str]:
    for library in ("libplumb-runtime.so.0", "libplumb-compiler.so.0"):
        command = ["nm", "--dynamic", "--defined-only", "-j", str(TOOLS.parent / "lib" / library)]
        for name in subprocess.check_output(command, text=True).split():
            yield f"{library} {name}"


def flags(plumb: Plumb) -> Iterator[str]:
    for tool in ("compile", "run-module", "benchmark-module", "dump-module", "diagnose"):
        for flag, more in re.findall(r"^  (-[\w-]+)(=| \w)?", plumb.succeed(tool, "--help"), re.M):
            yield f"plumb-{tool} {flag.replace('_', '-')}{'=' if more else ''}"


def keys_in(value: Any, path: str) -> Iterator[str]:
    if isinstance(value, dict):
        for key, member in value.items():
            yield f"{path}.{key}"
            yield from keys_in(member, f"{path}.{key}")
    if isinstance(value, list):
        for element in value:
            yield from keys_in(element, f"{path}[]")


def json_keys(plumb: Plumb) -> Iterator[str]:
    model = plumb.save(parse("g (float[n] x) => (float[n] y) { y = Neg(x) }"))
    module = plumb.compile(model, "--target=cpu,cuda", "--cpu=host")
    for tool, *arguments in [
        ("dump-module", str(module)),
        ("benchmark-module", f"--module={module}", "--seconds=0"),
        ("diagnose", str(model), f"--module={module}", "--input=2xf32=1,2"),
    ]:
        yield from keys_in(json.loads(plumb.succeed(tool, *arguments, "--json")), f"plumb-{tool} ")


def parameters_of(function: Any, name: str) -> Iterator[str]:
    """`f(0: x)` takes x as its first argument, and `f(x=)` takes it only by name."""
    for position, p in enumerate(inspect.signature(function).parameters.values()):
        if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) and p.name != "self":
            yield f"{name}({position}: {p.name})"
        elif p.kind == p.KEYWORD_ONLY:
            yield f"{name}({p.name}=)"


def names_in(value: Any, name: str) -> Iterator[str]:
    yield name
    if inspect.isfunction(value):
        yield from parameters_of(value, name)
    if inspect.isclass(value):
        for key in {*vars(value), *inspect.get_annotations(value)}:
            if not key.startswith("_") or key in ("__init__", "__call__"):
                yield from names_in(vars(value).get(key), f"{name}.{key}")


def python_names(plumb: Plumb) -> Iterator[str]:
    package = importlib.import_module("plumb")
    for name in package.__all__:
        yield from names_in(getattr(package, name), name)


KINDS = {kind.__name__: kind for kind in (symbols, flags, json_keys, python_names)}

if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    for kind, facts in KINDS.items():
        with tempfile.TemporaryDirectory() as work:
            lines = sorted({f"{fact}\n" for fact in facts(Plumb(Path(work)))})
        Path(sys.argv[1], f"{kind}.txt").write_text("".join(lines))
