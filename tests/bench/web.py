"""Time each WebAssembly variant of a model in Node, beside native 128-bit code on one thread.

They take turns, round after round, and each keeps its least time. The results from Node are
checked first. A figure in parentheses is the time over the native one.

A MODEL is a name from tests/models, a folder in --models, or the path of a case's folder.
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from bench import ROOT, fetch

sys.path.insert(0, str(ROOT / "tests/conformance"))
import check_cases

Command = list[str | Path]


def output_of(command: Command, case: Path) -> bytes:
    return subprocess.check_output(command, cwd=case)


def commands_for(case: Path, scratch: Path, options: argparse.Namespace) -> dict[str, Command]:
    """Compiles the case, and gives the command that times each variant."""
    native, web = scratch / "native.plumb", scratch / "web.plumb"
    compiler = [options.tools / "plumb-compile", *check_cases.model_of(case), *options.flag]
    output_of([*compiler, f"--cpu={options.cpu}", "-o", native], case)
    output_of([*compiler, "--triple=wasm32", "-o", web], case)
    benchmark = options.tools / "plumb-benchmark-module"
    commands = {options.cpu: [benchmark, f"--module={native}", "--threads=1", "--json"]}
    facts = json.loads(output_of([options.tools / "plumb-dump-module", "--json", web], case))
    for name in (variant["name"] for variant in facts["variants"]):
        runner = [*options.node, ROOT / "tests/web/run_module.js"]
        commands[name] = [*runner, f"--module={web}", f"--variant={name}"]
        check(case, commands[name])
    return commands


def check(case: Path, command: Command) -> None:
    try:
        check_cases.judge(case, lambda flags: check_cases.call([*command, *flags], case, 600))
    except check_cases.Failure as failure:
        sys.exit(f"{case.name} with {command[-1]}: {': '.join(failure.args)}")


def compare(case: Path, options: argparse.Namespace) -> str:
    flags = [*check_cases.describe(case)[0], f"--seconds={options.seconds}"]
    with tempfile.TemporaryDirectory() as scratch:
        commands = commands_for(case, Path(scratch), options)
        least = dict.fromkeys(commands, float("inf"))
        for _ in range(options.rounds):
            for name, command in commands.items():
                timed = json.loads(output_of([*command, *flags], case))
                least[name] = min(least[name], timed["min_ms"])
    native = least.pop(options.cpu)
    web = "".join(f"  {name} {ms:.4g} ms ({ms / native:.2f})" for name, ms in least.items())
    return f"{case.name:19} {options.cpu} {native:.4g} ms{web}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", metavar="MODEL", nargs="*", default=["minilm", "mobilenetv2"])
    parser.add_argument("--models", type=Path, default=ROOT / "build/models")
    parser.add_argument("--tools", type=lambda p: Path(p).resolve(), default=ROOT / "build/bin")
    parser.add_argument("--node", type=shlex.split, default="node", help="with any flags for V8")
    parser.add_argument("--cpu", default="x86-64-v2", help="the native variant")
    parser.add_argument("--flag", action="append", default=[], help="passed to plumb-compile")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.5, help="for each variant in a round")
    options = parser.parse_args()
    for name in options.names:
        case = Path(name) if "/" in name else fetch(name, options.models)
        print(compare(case.resolve(), options), flush=True)


if __name__ == "__main__":
    main()
