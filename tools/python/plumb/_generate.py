"""Generating text."""

import operator
import os
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from . import _exports, _native, _tools
from ._compile import compile_into
from ._decoder import Decoder
from ._errors import Error, InputError
from ._model import Bytes, FilePath, Model, Parameters, is_module, load
from ._sampling import Sampler

if TYPE_CHECKING:
    from ._tokenizer import Tokenizer

LanguageModel = FilePath | Bytes | Model
Prompt = str | Sequence[Mapping[str, Any]] | Sequence[int]

_DEFAULT_CONTEXT = 4096


class Generation(Iterator[str]):
    """The pieces of a text. The model runs as they are asked for."""

    prompt_tokens: list[int]
    # Once it has ended: at a stop token or string, at `max_tokens`, or with the context full.
    finish_reason: Literal["stop", "length", "context"] | None = None

    def __init__(
        self,
        generator: "Generator",
        prompt: list[int],
        continues_prompt: bool,
        sample: Sampler,
        max_tokens: int | None,
        stop: Collection[str | int],
    ) -> None:
        self.prompt_tokens = prompt
        self._sequence = list(prompt)
        ends = generator.tokenizer.end_tokens | {end for end in stop if not isinstance(end, str)}
        tokens = self._sample(generator, sample, max_tokens, ends)
        pieces = generator.tokenizer.stream(tokens, prompt if continues_prompt else ())
        self._pieces = self._until(pieces, [end for end in stop if isinstance(end, str)])

    @property
    def tokens(self) -> list[int]:
        """Those generated so far, without the stop token."""
        return self._sequence[len(self.prompt_tokens) :]

    def __next__(self) -> str:
        return next(self._pieces)

    def _sample(
        self, generator: "Generator", sample: Sampler, max_tokens: int | None, ends: set[int]
    ) -> Iterator[int]:
        room = generator.context - len(self._sequence)
        count = room if max_tokens is None else min(max_tokens, room)
        for _ in range(count):
            token = sample(generator._decoder.next_logits(self._sequence))
            if token in ends:
                self.finish_reason = "stop"
                return
            self._sequence.append(token)
            yield token
        self.finish_reason = "length" if count == max_tokens else "context"

    def _until(self, pieces: Iterator[str], stops: Sequence[str]) -> Iterator[str]:
        """Ends before the first stop string, and so holds back text that may begin one."""
        text = ""
        for piece in pieces:
            text += piece
            if found := [text.index(stop) for stop in stops if stop in text]:
                self.finish_reason, text = "stop", text[: min(found)]
                break
            starts = (i for i in range(len(text)) for stop in stops if stop.startswith(text[i:]))
            if ready := next(starts, len(text)):
                yield text[:ready]
                text = text[ready:]
        if text:
            yield text


class Generator:
    """A language model, ready for any number of prompts.

    `model` is the folder that onnxruntime-genai's builder or Optimum exported, an ONNX file, or a
    module: its path, its bytes or a Model. `tokenizer` is the folder with tokenizer.json, by
    default the model's. `context` is the most tokens of a prompt and its answer together: 4,096, or
    the model's own limit if that is less. Other keywords are options of `compile`.
    """

    tokenizer: "Tokenizer"

    def __init__(
        self,
        model: LanguageModel,
        *,
        tokenizer: FilePath | None = None,
        context: int | None = None,
        device: str | None = None,
        threads: int | None = None,
        parameters: Parameters = None,
        **options: _tools.Option,
    ) -> None:
        folder = None if tokenizer is None else Path(tokenizer)
        if not isinstance(model, Bytes | Model):
            model = _exports.model_file(Path(model)) if os.path.isdir(model) else Path(model)
            model.stat()  # A missing model is reported before its missing tokenizer.
            folder = folder or _exports.folder_of(model)
        if folder is None:
            raise Error("a model in memory needs the folder of its tokenizer, as tokenizer=")
        if context is None:
            context = min(_DEFAULT_CONTEXT, _exports.longest_context(folder) or _DEFAULT_CONTEXT)
        if operator.index(context) < 2:
            raise ValueError(f"the context must be 2 tokens or more, not {context}")
        self.context = context
        self.tokenizer = _open_tokenizer(folder)
        self.model = _open_model(model, device, threads, parameters, options)
        self._decoder = Decoder(self.model, context)

    def generate(
        self,
        prompt: Prompt,
        *,
        chat: bool | None = None,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: str | Collection[str | int] = (),
    ) -> Generation:
        """`prompt` is a text, a list of messages with `role` and `content`, or a list of token ids.

        A text is a user's message if the model has a chat template, and with `chat=False` is
        continued as it is. The likeliest token is taken, unless `temperature`, `top_k` or `top_p`
        is given. `stop` has strings and token ids that end the text, beside the model's own.
        """
        sample = Sampler(temperature, top_k, top_p, seed)
        stop = [stop] if isinstance(stop, str) else stop
        if "" in stop:
            raise ValueError("a stop string cannot be empty")
        if max_tokens is not None and operator.index(max_tokens) < 0:
            raise ValueError(f"the most tokens must be 0 or more, not {max_tokens}")
        if isinstance(prompt, str) and (self.tokenizer.template if chat is None else chat):
            prompt = [{"role": "user", "content": prompt}]
        items: list[Any] = [] if isinstance(prompt, str) else list(prompt)
        is_chat = bool(items) and isinstance(items[0], Mapping)
        if isinstance(prompt, str):
            tokens = self.tokenizer.encode(prompt)
        else:
            tokens = self.tokenizer.encode_chat(items) if is_chat else [*map(operator.index, items)]
        if not tokens:
            raise InputError("the prompt is empty")
        if min(tokens) < 0:
            raise InputError(f"the prompt has the token id {min(tokens)}")
        if len(tokens) >= self.context:
            raise InputError(
                f"the prompt has {len(tokens)} tokens, which leaves no room in a context of"
                f" {self.context}; shorten it, or ask for a longer context"
            )
        return Generation(self, tokens, not is_chat, sample, max_tokens, stop)


def generate(
    model: LanguageModel, prompt: Prompt, *, tokenizer: FilePath | None = None, **options: Any
) -> Generation:
    """Streams the answer to one prompt. The keywords are those of Generator.generate and Generator.

    >>> for piece in plumb.generate("smollm2", "What is a compiler?", max_tokens=100):
    ...     print(piece, end="", flush=True)
    """
    keywords = Generator.generate.__kwdefaults__ or {}
    sampling = {name: options.pop(name) for name in keywords if name in options}
    return Generator(model, tokenizer=tokenizer, **options).generate(prompt, **sampling)


def _open_tokenizer(folder: Path) -> "Tokenizer":
    try:
        from ._tokenizer import Tokenizer
    except ModuleNotFoundError as error:
        raise Error(
            f"generating text needs the package {error.name}; install Plumb with its extra"
            " 'generate', or pip install tokenizers jinja2"
        ) from None
    return Tokenizer(folder)


def _open_model(
    model: LanguageModel,
    device: str | None,
    threads: int | None,
    parameters: Parameters,
    options: Mapping[str, _tools.Option],
) -> Model:
    if isinstance(model, Model) or is_module(model):
        given = (
            {**options, "device": device, "threads": threads, "parameters": parameters}
            if isinstance(model, Model)
            else options
        )
        for name, value in given.items():
            if value is not None:
                raise Error(
                    f"the option '{name}' does nothing for a model that is already compiled"
                )
        if isinstance(model, Model):
            return model
        return load(model, device=device, threads=threads, parameters=parameters)
    devices = _native.devices() if device == "auto" else [device or "cpu"]
    defaults: dict[str, _tools.Option] = {
        "target": [name.partition(":")[0] for name in devices],
        "cpu": "host",
        "state": _exports.STATE_RULE,
        "last_position": _exports.LOGITS,
        "parameters": parameters,
    }
    # The module is read and not mapped, since decoding is faster from huge pages.
    with tempfile.TemporaryFile() as file:
        compile_into(file, model, **{**defaults, **options})
        return load(_tools.path_of(file), device=device, threads=threads)
