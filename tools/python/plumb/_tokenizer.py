"""Text to tokens and back. Only this file needs the packages of the extra `generate`."""

import json
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import jinja2.ext
import jinja2.nodes
import jinja2.parser
import jinja2.sandbox
import tokenizers

from . import _exports
from ._errors import Error

_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"


class _GenerationTag(jinja2.ext.Extension):
    """{% generation %} marks the assistant's text for training, and means nothing here."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes for HTML, which would change the prompt."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _compile_template(source: str) -> jinja2.Template:
    """A template comes with a downloaded model, so it runs in a sandbox. The settings and the
    functions are those that Hugging Face's templates are written for."""
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, jinja2.ext.loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    environment.globals.update(raise_exception=_raise_exception, strftime_now=time.strftime)
    return environment.from_string(source)


def _read_template(folder: Path, settings: Mapping[str, Any]) -> str | None:
    if (path := folder / "chat_template.jinja").exists():
        return path.read_text(encoding="utf-8")
    template: str | list[dict[str, str]] | None = settings.get("chat_template")
    if isinstance(template, list):
        return {entry["name"]: entry["template"] for entry in template}.get("default")
    return template


def _read_tokenizer(path: Path) -> Any:
    if not path.exists():
        raise Error(f"there is no {path}; give the folder that has one as the tokenizer")
    try:
        # A prompt is neither cut nor padded, whatever the model's training did.
        tokenizer: Any = tokenizers.Tokenizer.from_file(str(path))
        if tokenizers.__version__.startswith("0."):  # transformers, if installed, demands this.
            tokenizer.no_truncation()
            tokenizer.no_padding()
            return tokenizer
        tokenizer.truncation = tokenizer.padding = None
        return tokenizer.compile()
    except Exception as error:  # The package raises nothing more specific.
        raise Error(f"{path} cannot be read: {error}") from None


class Tokenizer:
    """The tokenizer, chat template and end tokens in a model's folder."""

    def __init__(self, folder: Path) -> None:
        self._tokenizer = _read_tokenizer(folder / "tokenizer.json")
        settings = _exports.read_settings(folder / "special_tokens_map.json")
        settings |= _exports.read_settings(folder / "tokenizer_config.json")
        self._special_tokens = {
            key: value["content"] if isinstance(value, dict) else value
            for key, value in settings.items()
            if key.endswith("_token") and isinstance(value, str | dict)
        }
        self.template = _read_template(folder, settings)
        self.end_tokens = _exports.end_tokens(folder)
        if (
            end := self._tokenizer.token_to_id(self._special_tokens.get("eos_token", ""))
        ) is not None:
            self.end_tokens.add(end)

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text).ids)

    def encode_chat(self, messages: Sequence[Mapping[str, Any]], **variables: object) -> list[int]:
        """The conversation, up to the start of the assistant's next turn."""
        if self.template is None:
            raise Error("the model has no chat template, so its prompt must be plain text")
        variables = {
            **self._special_tokens,
            "tools": None,
            "add_generation_prompt": True,
            **variables,
        }
        try:
            text = _compile_template(self.template).render(variables, messages=messages)
        except Exception as error:  # A template is a program, and can fail in any way.
            raise Error(f"the model's chat template fails: {error}") from None
        # The template writes the token that begins a text, if the model has one.
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(tokens)))

    def stream(self, tokens: Iterable[int], after: Sequence[int] = ()) -> Iterator[str]:
        """The text of tokens that follow those in `after`, piece by piece.

        A token cannot be decoded alone: it may hold a part of a character, and some tokenizers
        drop the space that begins a text. So a piece is what the new tokens add to the text of the
        piece before, and it waits until its last character is whole.
        """
        known = list(after)
        new: list[int] = []
        before = self.decode(known)

        def added() -> str:
            # Some tokenizers make a whole run of bytes invalid for the sake of its last.
            text = self.decode(known + new)
            return text[len(before) :] if text.startswith(before) else self.decode(new)

        for token in tokens:
            new.append(token)
            if (piece := added()) and not piece.endswith(_INCOMPLETE):
                yield piece
                known, new = new, []
                before = self.decode(known)
        if piece := added():
            yield piece
