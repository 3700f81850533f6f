# /// script
# requires-python = ">=3.11"
# dependencies = ["torch==2.16.0", "transformers==5.27.1", "onnx==1.24.0", "onnxscript==0.7.2",
#                 "onnx-ir", "onnxruntime==1.32.0", "onnxruntime-genai==0.18.0"]
# ///
"""Tiny language models with random weights: `uv run genai_models.py FOLDER [NAME...]`.

It writes FOLDER/NAME-PRECISION/model.onnx with onnxruntime-genai's builder, for genai.py to check.
Nothing is downloaded.
"""

import argparse
import contextlib
import itertools
import runpy
import sys
from pathlib import Path
from typing import Any
from unittest import mock

import safetensors.torch
import tokenizers
import torch
import transformers as hf

SIZES = {
    "vocab_size": 256,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
    "initializer_range": 0.1,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
WINDOWS = {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]}
GEMMA4 = WINDOWS | {
    "head_dim": 16,
    "global_head_dim": 32,
    "num_global_key_value_heads": 1,
    "attention_k_eq_v": True,
}
QWEN3_5 = {
    "head_dim": 32,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 10000.0,
        "partial_rotary_factor": 0.5,
        "mrope_section": [3, 3, 2],
        "mrope_interleaved": True,
    },
}
QWEN3_5_EXPERTS = {
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 32,
}
LONG_ROPE = {"type": "longrope", "short_factor": [1.0] * 8, "long_factor": [2.0] * 8}
# By the model type of transformers, and what follows a hyphen.
SETTINGS: dict[str, dict[str, Any]] = {
    "qwen2": {},
    "qwen3": {"head_dim": 32},
    "gemma": {"head_dim": 16},
    "gemma2": WINDOWS | {"head_dim": 16},
    "gemma3_text": WINDOWS | {"head_dim": 16},
    "phi": {"num_attention_heads": 2},
    "phi3": {"original_max_position_embeddings": 128},
    "phi3-long": {"original_max_position_embeddings": 8, "rope_parameters": LONG_ROPE},
    "gpt_oss": WINDOWS | {"head_dim": 16, "num_local_experts": 4, "num_experts_per_tok": 2},
    "lfm2_moe": {
        "layer_types": ["conv", "full_attention"],
        "num_dense_layers": 1,
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 32,
    },
    "gemma4_unified": {"text_config": GEMMA4},
    "qwen3_5": {"text_config": QWEN3_5},
    "qwen3_5_moe": {"text_config": QWEN3_5 | QWEN3_5_EXPERTS},
}
READ_CONFIG = hf.AutoConfig.from_pretrained
SMALL_VISION = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2}


def add_mxfp4_experts(path: Path) -> None:
    """The builder quantises gpt-oss from the blocks of its original checkpoint."""
    tensors = safetensors.torch.load_file(path)
    for name in [name for name in tensors if name.endswith(("gate_up_proj", "down_proj"))]:
        experts, k, n = tensors[name].shape
        blocks = (experts, n, k // 32)
        tensors[f"{name}_blocks"] = torch.randint(256, (*blocks, 16), dtype=torch.uint8)
        tensors[f"{name}_scales"] = torch.randint(121, 124, blocks, dtype=torch.uint8)
    safetensors.torch.save_file(tensors, path, {"format": "pt"})


def read_config(*arguments: Any, **options: Any) -> Any:
    """A configuration, with the settings of Gemma where the builder still looks for them."""
    config = READ_CONFIG(*arguments, **options)
    text = config.get_text_config()
    if text.model_type == "gemma3_text":
        text.rope_local_base_freq = text.rope_parameters["sliding_attention"]["rope_theta"]
        text.rope_parameters = text.rope_parameters["full_attention"]
    if text.model_type.startswith("gemma4"):
        config.allow_global_per_layer_attribute_access = True
        text.allow_global_per_layer_attribute_access = True
        text.global_head_dim = GEMMA4["global_head_dim"]
        text.num_global_key_value_heads = GEMMA4["num_global_key_value_heads"]
    return config


def write_source(name: str, folder: Path) -> None:
    kind, settings = name.partition("-")[0], SETTINGS[name]
    torch.manual_seed(0)
    if "text_config" in settings:
        vision = SMALL_VISION if kind.startswith("qwen") else None
        text = SIZES | settings["text_config"]
        config = hf.AutoConfig.for_model(kind, text_config=text, vision_config=vision)
        model = hf.AutoModelForImageTextToText.from_config(config)
    else:
        model = hf.AutoModelForCausalLM.from_config(
            hf.AutoConfig.for_model(kind, **SIZES | settings)
        )
    # Biases and the scales of normalisations begin as zeros and ones, which would hide mistakes.
    for parameter in model.parameters():
        if parameter.ndim == 1 or not parameter.any():
            parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    if kind == "gpt_oss":
        add_mxfp4_experts(folder / "model.safetensors")
    words = tokenizers.models.BPE({f"w{i}": i for i in range(256)}, [])
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(words))
    tokenizer.save_pretrained(folder)


def export(source: Path, folder: Path, precision: str) -> None:
    """The builder runs in this process, because importing torch takes longer than an export."""
    paths = ["-i", str(source), "-o", str(folder), "-c", str(source / "cache")]
    options = ["--extra_options", "hf_token=false", "exclude_embeds=false"]
    sys.argv = ["builder", "-e", "cpu", "-p", precision, *paths, *options]
    # The builder reads the configuration first for itself, and then again to load the weights.
    readers = itertools.chain([read_config], itertools.repeat(READ_CONFIG))
    patch = mock.patch.object(
        hf.AutoConfig, "from_pretrained", lambda *a, **k: next(readers)(*a, **k)
    )
    with patch, contextlib.redirect_stdout(None):
        runpy.run_module("onnxruntime_genai.models.builder", run_name="__main__")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(SETTINGS))
    options = parser.parse_args()
    torch.set_num_threads(1)
    for name in options.names or SETTINGS:
        source = options.folder / "sources" / name
        write_source(name, source)
        for precision in ("fp32", "int4"):
            export(source, options.folder / f"{name}-{precision}", precision)
        print(name, flush=True)


if __name__ == "__main__":
    main()
