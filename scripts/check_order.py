"""Usage: check_order.py FILE...

Finds expressions in C that make two calls which emit, in an order that C leaves open. GCC and
Clang choose differently, and the compiler's output would then depend on which of them built it.
Give it all the compiler's sources and headers at once, since it follows calls from file to file.
"""

import itertools
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

# A function emits if it calls one of these, or a function that emits. Most members are taken to.
EMITTERS = re.compile(
    r"mlirOperation(Create|Clone)|mlirBlockAddArgument|LLVM(Build|Add|Append)\w+"
    r"|plumb_dim_symbol|plumb_spirv_(new_id|write)|->(?!too_complex|value|release)\w+"
)
# These only draft what is emitted later, in a fixed order. See codegen/element/term.h.
DRAFTERS = re.compile(r"plumb_term_(?!emit|any)\w+")
SKIPPED = re.compile(r"""//.*|/\*[\s\S]*?\*/|"(\\.|[^"\\])*"|'(\\.|[^'\\])*'|^#(.*\\\n)*.*""", re.M)
TOKEN = re.compile(r"\w+|&&|\|\||->|\S|\n")
SEQUENCE_POINTS = {";", "&&", "||", "?", ":"}
HEADINGS = ("if", "for", "while", "switch")
KEYWORDS = (*HEADINGS, "return", "else", "sizeof")

Function = tuple[Path | None, str]  # With its file, if it is private to one.


@dataclass
class Group:
    """What lies between two brackets."""

    opener: str
    line: int
    callee: str | None = None
    items: list["str | Group"] = field(default_factory=list)

    def calls(self) -> Iterator[str]:
        if self.callee:
            yield self.callee
        for item in self.items:
            if isinstance(item, Group):
                yield from item.calls()


def callee_at_end(items: list[str | Group]) -> str | None:
    before, name = ["", "", *items[-2:]][-2:]
    if not isinstance(name, str) or not name.isidentifier() or name in KEYWORDS:
        return None
    return f"->{name}" if before in (".", "->") else name


def parse(path: Path) -> Group:
    text = SKIPPED.sub(lambda match: "\n" * match[0].count("\n"), path.read_text())
    stack, line = [Group("{", 1)], 1
    for token in TOKEN.findall(text):
        items = stack[-1].items
        if token == "\n":
            line += 1
        elif token in "([{":
            stack.append(Group(token, line, callee_at_end(items) if token == "(" else None))
            items.append(stack[-1])
        elif token in ")]}":
            stack.pop()
        else:
            items.append(token)
    return stack[0]


class Program:
    def __init__(self, paths: list[Path]) -> None:
        self.bodies: dict[Function, tuple[Path, Group]] = {}
        for path in paths:
            self.read(path)
        calls = {
            function: {self.resolve(path, name) for name in body.calls()}
            for function, (path, body) in self.bodies.items()
            if not DRAFTERS.fullmatch(function[1])
        }
        self.emitting = {
            callee
            for callees in calls.values()
            for callee in callees
            if EMITTERS.fullmatch(callee[1])
        }
        while (
            more := {f for f, callees in calls.items() if callees & self.emitting} - self.emitting
        ):
            self.emitting |= more

    def read(self, path: Path) -> None:
        items = parse(path).items
        for head, body in itertools.pairwise(items):
            if isinstance(head, Group) and head.callee and isinstance(body, Group):
                is_private = path.suffix == ".c" and not head.callee.startswith("plumb_")
                self.bodies[path if is_private else None, head.callee] = (path, body)

    def resolve(self, path: Path, name: str) -> Function:
        return (path, name) if (path, name) in self.bodies else (None, name)

    def emits(self, path: Path, group: Group) -> bool:
        return any(self.resolve(path, name) in self.emitting for name in group.calls())

    def faults(self, path: Path, group: Group) -> Iterator[int]:
        """The lines within `group` that have a second unordered call."""
        is_block = group.opener == "{" and any(map(is_statement, group.items))
        # Whether one has come: before the last comma, after it, and since the last sequence point.
        before = after = since = False
        for previous, item in itertools.pairwise(["", *group.items]):
            if is_statement(item) or (is_block and item == ","):
                before = after = since = False
            elif isinstance(item, str):
                before |= after and item == ","
                since &= item not in SEQUENCE_POINTS
            elif self.emits(path, item) and previous not in HEADINGS:
                if before or since:
                    yield item.line
                after = since = True
            if isinstance(item, Group):
                yield from self.faults(path, item)


def is_statement(item: str | Group) -> bool:
    """Whether it ends a statement, or is a block of them."""
    if isinstance(item, str):
        return item == ";"
    return item.opener == "{" and any(map(is_statement, item.items))


def main(arguments: list[str]) -> int:
    program = Program(list(map(Path, arguments)))
    faults = [
        f"{path}:{line}: C does not order this emitting call and the one before it; name the values"
        for path, body in program.bodies.values()
        for line in program.faults(path, body)
    ]
    sys.stderr.write("".join(f"{fault}\n" for fault in faults))
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
