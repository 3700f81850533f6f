# /// script
# requires-python = ">=3.11"
# dependencies = ["torch==2.16.0", "transformers==5.27.1", "onnx==1.24.0", "onnxscript==0.7.2",
#                 "onnx-ir", "onnxruntime==1.32.0", "onnxruntime-genai", "gguf", "safetensors"]
# ///
"""A chat model for both sides of tests/bench/decode.py: `uv run chat_model.py FOLDER`.

It writes FOLDER/{int4,int8}/model.onnx with onnxruntime-genai's builder (GroupQueryAttention, and
MatMulNBits in blocks of 32), and FOLDER/{int4,int8}.gguf with every matrix as Q4_0 or Q8_0. The
model is SmolLM2-135M-Instruct, or with --random-layers one that is too large for any cache.
"""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import torch
import transformers as hf
from huggingface_hub import snapshot_download
from safetensors.torch import load_file

KINDS = {"int4": gguf.GGMLQuantizationType.Q4_0, "int8": gguf.GGMLQuantizationType.Q8_0}
# Those of Llama 3.2 1B, which has 16 layers.
WIDTHS_OF_1B = {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 64,
}


def download() -> Path:
    patterns = ["*.json", "*.safetensors", "*.txt"]
    return Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=patterns))


def write_random_model(source: Path, folder: Path, layers: int) -> Path:
    """A model with the source's architecture and tokenizer, but a 1B model's widths."""
    shutil.copytree(
        source, folder, ignore=shutil.ignore_patterns("*.safetensors"), dirs_exist_ok=True
    )
    config = hf.AutoConfig.from_pretrained(source, num_hidden_layers=layers, **WIDTHS_OF_1B)
    torch.manual_seed(0)
    hf.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    return folder


def write_gguf(source: Path, path: Path, kind: gguf.GGMLQuantizationType) -> None:
    config, tokenizer = (
        json.loads((source / name).read_text()) for name in ("config.json", "tokenizer.json")
    )
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    out = gguf.GGUFWriter(path, "llama")
    out.add_block_count(config["num_hidden_layers"])
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(heads["q_proj"])
    out.add_head_count_kv(heads["k_proj"])
    out.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    vocabulary = tokenizer["model"]["vocab"]
    out.add_token_list(sorted(vocabulary, key=vocabulary.get))
    out.add_token_merges(
        [m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]]
    )
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(source / "model.safetensors").items():
        x = tensor.float().numpy()
        if count := heads.get(name.split(".")[-2]):  # llama.cpp rotates neighbours, not halves.
            x = np.ascontiguousarray(
                x.reshape(count, 2, -1, x.shape[1]).swapaxes(1, 2).reshape(x.shape)
            )
        stored = kind if x.ndim == 2 else gguf.GGMLQuantizationType.F32
        out.add_tensor(
            names.get_name(name, try_suffixes=(".weight",)),
            gguf.quantize(x, stored),
            raw_dtype=stored,
        )
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


def write_onnx(source: Path, folder: Path, name: str) -> None:
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-e", "cpu", "-p", name]
    paths = ["-i", str(source), "-o", str(folder / name), "-c", str(folder / "cache")]
    options = ["--extra_options", "hf_token=false"]
    subprocess.run([*builder, *paths, *options], check=True, stdout=subprocess.DEVNULL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--weights", choices=KINDS, help="write only these")
    parser.add_argument(
        "--random-layers", type=int, help="layers of random weights, at a 1B model's widths"
    )
    options = parser.parse_args()
    folder = options.folder.resolve()
    source = download()
    if options.random_layers:
        source = write_random_model(source, folder / "source", options.random_layers)
    for name in [options.weights] if options.weights else KINDS:
        write_onnx(source, folder, name)
        write_gguf(source, folder / f"{name}.gguf", KINDS[name])
        print(name, flush=True)


if __name__ == "__main__":
    main()
