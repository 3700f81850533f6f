"""The folders that onnxruntime-genai's builder and Optimum export a language model to."""

import json
from pathlib import Path
from typing import Any

from ._errors import Error

# Both exporters give the KV cache and the logits these names, whatever the architecture.
STATE_RULE = "past_key_values.*=present.*"
LOGITS = "logits"


def read_settings(path: Path) -> dict[str, Any]:
    """A JSON object. Each exporter writes only some of the files, so an absent one is empty."""
    if not path.exists():
        return {}
    try:
        settings = json.loads(path.read_bytes())
    except ValueError as error:
        raise Error(f"{path} is not JSON: {error}") from None
    if not isinstance(settings, dict):
        raise Error(f"{path} does not hold a JSON object")
    return settings


def _genai_settings(folder: Path) -> dict[str, Any]:
    return dict(read_settings(folder / "genai_config.json").get("model", {}))


def model_file(folder: Path) -> Path:
    if (folder / "encoder_model.onnx").exists():
        raise Error(
            f"{folder} holds an encoder and a decoder, and only a lone decoder continues a text;"
            " Plumb's docs/generation.md shows how to run both"
        )
    name = _genai_settings(folder).get("decoder", {}).get("filename", "model.onnx")
    for path in folder / name, folder / "onnx" / name:
        if path.exists():
            return Path(path)
    raise Error(
        f"{folder} has no {name}; export the model to ONNX as Plumb's docs/generation.md shows, or"
        " give the path of its .onnx file"
    )


def folder_of(file: Path) -> Path:
    """Where the tokenizer of a model or a module lies. On the Hub, models are in a folder onnx."""
    folder = file.absolute().parent
    is_apart = folder.name == "onnx" and not (folder / "tokenizer.json").exists()
    return folder.parent if is_apart else folder


def end_tokens(folder: Path) -> set[int]:
    files = [read_settings(folder / name) for name in ("generation_config.json", "config.json")]
    tokens: set[int] = set()
    for settings in [*files, _genai_settings(folder)]:
        ids = settings.get("eos_token_id")
        tokens.update(ids if isinstance(ids, list) else [] if ids is None else [ids])
    return tokens


def longest_context(folder: Path) -> int | None:
    settings = read_settings(folder / "config.json") | _genai_settings(folder)
    keys = "context_length", "max_position_embeddings", "n_positions"
    return next((int(settings[key]) for key in keys if settings.get(key)), None)
