"""plumb-generate: text from a language model, on the command line."""

import argparse
import io
import os
import sys
import time
from collections.abc import Iterator
from typing import Any, NoReturn

from ._errors import Error
from ._generate import Generator, Prompt
from ._native import version
from ._sampling import Sampler

_FAILURE = 2  # As in the other tools.
_OPENING = "tokenizer", "context", "device", "threads", "parameters", "state_type", "weights"
_SAMPLING = "temperature", "top_k", "top_p", "seed"


def _fail(sentence: object) -> NoReturn:
    print(f"plumb-generate: {sentence}", file=sys.stderr)
    sys.exit(_FAILURE)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _fail(f"{message}; see --help")


def _parse() -> dict[str, Any]:
    parser = _Parser(
        prog="plumb-generate",
        description="Streams a language model's answer to a prompt. With no prompt it chats, and"
        " answers each line of standard input. Defaults are in parentheses.",
        epilog='Example: plumb-generate smollm2 "What is a compiler?" --temperature=0.7 --seed=1',
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="an exported model's folder, an .onnx file or a module")
    add("prompt", metavar="PROMPT", nargs="?", help="- is all of standard input")
    add("--system", metavar="TEXT", help="the system message (the chat template's own)")
    add("--raw", action="store_true", help="continue the prompt as it is, with no chat template")
    add("--max-tokens", type=int, metavar="N", help="the longest answer (until the model ends it)")
    add("--stop", action="append", default=[], metavar="TEXT", help="end an answer before this")
    add("--temperature", type=float, metavar="T", help="(0, or 1 with --top-k or --top-p)")
    add("--top-k", type=int, metavar="K", help="draw from the K likeliest tokens")
    add("--top-p", type=float, metavar="P", help="draw from the likeliest that have the share P")
    add("--seed", type=int, metavar="N", help="make the draws repeatable")
    add("--context", type=int, metavar="N", help="the most tokens in all (4096)")
    add("--tokenizer", metavar="FOLDER", help="where tokenizer.json lies (beside the model)")
    add("--parameters", action="append", metavar="[SCOPE=]FILE", help="a file of weights")
    add("--device", metavar="NAME", help="(cpu), cuda, vulkan or metal")
    add("--threads", type=int, metavar="N", help="(the performance cores)")
    add("--weights", metavar="TYPE", help="f16, bf16, int8 or int4, for a model that is no module")
    add("--state-type", metavar="TYPE", help="f16, bf16 or f32, for the KV cache of such a model")
    add("--stats", action="store_true", help="print the speed of each answer to standard error")
    add("--version", action="version", version=f"%(prog)s {version}")
    return vars(parser.parse_intermixed_args())


def _answer(generator: Generator, prompt: Prompt, flags: dict[str, Any]) -> str:
    options = {name: flags[name] for name in (*_SAMPLING, "max_tokens", "stop")}
    generation = generator.generate(prompt, chat=False, **options)
    pieces: list[str] = []
    first = start = time.perf_counter()
    early = 0  # The tokens of the first piece, whose time is the prompt's.
    for piece in generation:
        if not pieces:
            first, early = time.perf_counter(), len(generation.tokens)
        pieces.append(piece)
        print(piece, end="", flush=True)
    rate = (len(generation.tokens) - early) / (time.perf_counter() - first)
    print(flush=True)
    if flags["stats"]:
        print(
            f"prompt: {len(generation.prompt_tokens)} tokens in {1e3 * (first - start):.0f} ms;"
            f" answer: {len(generation.tokens)} tokens at {rate:.1f} a second",
            file=sys.stderr,
        )
    if generation.finish_reason == "context":
        _fail(f"the context of {generator.context} tokens is full; give --context or --max-tokens")
    return "".join(pieces)


def _prompts(given: str | None) -> Iterator[str]:
    if given is not None:
        yield sys.stdin.read() if given == "-" else given
        return
    while True:
        if sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            return
        if line.strip():
            yield line.rstrip("\r\n")


def _converse(flags: dict[str, Any]) -> None:
    Sampler(*(flags[name] for name in _SAMPLING))  # A bad flag is refused before the compilation.
    generator = Generator(flags["model"], **{name: flags[name] for name in _OPENING})
    is_chat = generator.tokenizer.template is not None and not flags["raw"]
    if flags["system"] is not None and not is_chat:
        _fail("--system needs a model with a chat template, and does nothing with --raw")
    messages = [] if flags["system"] is None else [{"role": "system", "content": flags["system"]}]
    for prompt in _prompts(flags["prompt"]):
        prompt.encode()  # Bytes that are not UTF-8 arrive as surrogates, which this refuses.
        messages.append({"role": "user", "content": prompt})
        answer = _answer(generator, messages if is_chat else prompt, flags)
        messages.append({"role": "assistant", "content": answer})
        if flags["seed"] is not None:
            flags["seed"] += 1  # The same draws for each answer would tend to repeat the last.


def main() -> None:
    flags = _parse()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # The terminal may lack the model's characters.
    try:
        _converse(flags)
    except KeyboardInterrupt:
        _fail("interrupted")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes on exit.
        _fail("standard output was closed")
    except (Error, OSError, ValueError, MemoryError) as error:
        _fail(error)


if __name__ == "__main__":
    main()
