"""Checks small models of many architectures, through torch.compile, against eager PyTorch.

Each has random weights. It prints a line for each, and fails if any is refused or wrong.
"""

import argparse
import functools
import re
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import timm
import torch
import torchvision
import transformers as hf
from torch import nn
from torch.utils._pytree import tree_leaves

Case = tuple[Any, Callable[[Any], Any]]  # A module, and what to do with it.

TOLERANCE = 1e-3  # As a share of the largest result.
SMALL: dict[str, Any] = {
    "vocab_size": 99,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "pad_token_id": 0,
}
GROUPED = {**SMALL, "num_key_value_heads": 2, "head_dim": 8}
SEQ2SEQ: dict[str, Any] = {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in {"layers": 1, "attention_heads": 4, "ffn_dim": 48}.items()
} | {"d_model": 32}
T5: dict[str, Any] = {
    "d_model": 32,
    "d_kv": 8,
    "d_ff": 48,
    "num_layers": 1,
    "num_heads": 4,
    "vocab_size": 99,
}


def image(name: str, size: int = 64, **options: Any) -> Case:
    model = timm.create_model(name, **options)
    return model, lambda model: model(torch.randn(2, 3, size, size))


def tokens(length: int) -> dict[str, Any]:
    mask = torch.arange(length) >= torch.tensor([[0], [2]])
    return {"input_ids": torch.randint(3, 99, (2, length)), "attention_mask": mask.long()}


def encoder(kind: str, **options: Any) -> Case:
    """The second length makes Dynamo compile for any."""
    model = hf.AutoModel.from_config(hf.AutoConfig.for_model(kind, **options))
    return model, lambda model: [model(**tokens(length))[0] for length in (7, 12, 9)]


def generator(kind: str, cache: str | None = None, **options: Any) -> Case:
    config = hf.AutoConfig.for_model(kind, **options)
    is_pair = config.is_encoder_decoder
    model = (hf.AutoModelForSeq2SeqLM if is_pair else hf.AutoModelForCausalLM).from_config(config)
    settings = {"min_new_tokens": 5, "max_new_tokens": 5, "cache_implementation": cache}
    settings |= {"return_dict_in_generate": True, "output_logits": True, "disable_compile": True}
    return model, lambda model: model.generate(**tokens(6), **settings).logits


def other(kind: str, options: dict[str, Any], **shapes: tuple[int, ...]) -> Case:
    def inputs() -> dict[str, Any]:
        return {
            name: torch.randint(3, 99, shape) if name.endswith("ids") else torch.randn(shape)
            for name, shape in shapes.items()
        }

    model = hf.AutoModel.from_config(hf.AutoConfig.for_model(kind, **options))
    return model, lambda model: model(**inputs())[0]


def plain(model: Any, *shapes: tuple[int, ...]) -> Case:
    return model, lambda model: model(*map(torch.randn, shapes))


def padded_encoder() -> Case:
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 2)
    padding = torch.arange(6) >= torch.tensor([[6], [4]])
    return model, lambda model: model(torch.randn(2, 6, 16), src_key_padding_mask=padding)[~padding]


ONE_EACH = (1, 1, 1, 1)
PIXELS = {"pixel_values": (1, 3, 32, 32)}
PATCHES = {**SMALL, "image_size": 32, "patch_size": 8}
CASES: dict[str, Callable[[], Case]] = {
    **{
        name: functools.partial(image, name)
        for name in (
            "test_byobnet",
            "test_efficientnet_gn",
            "test_efficientnet_evos",
            "test_nfnet",
            "test_resnet",
            "test_convnext2",
            "test_mambaout",
            "mobilevit_xxs",
            "edgenext_xx_small",
            "repvgg_a0",
        )
    },
    "swinv2": lambda: image(
        "swinv2_tiny_window8_256", img_size=64, depths=(2, 1), num_heads=(3, 6)
    ),
    "eva02": lambda: image("eva02_tiny_patch14_224", 56, img_size=56, depth=1),
    "beit": lambda: image("beit_base_patch16_224", img_size=64, depth=1),
    "xcit": lambda: image("xcit_nano_12_p16_224", depth=1),
    "maxvit": lambda: image("maxvit_pico_rw_256", img_size=64, depths=ONE_EACH),
    "poolformer": lambda: image("poolformerv2_s12"),
    "pvt": lambda: image("pvt_v2_b0", depths=ONE_EACH),
    "levit": lambda: image("levit_128s", img_size=64, depth=(1, 1, 1)),
    "shufflenet": lambda: plain(torchvision.models.shufflenet_v2_x0_5(), (1, 3, 64, 64)),
    "squeezenet": lambda: plain(torchvision.models.squeezenet1_1(), (1, 3, 70, 70)),
    **{
        kind: functools.partial(encoder, kind, **SMALL)
        for kind in ("roberta", "albert", "mpnet", "deberta-v2", "modernbert", "convbert")
    },
    **{
        kind: functools.partial(generator, kind, **GROUPED)
        for kind in ("llama", "qwen3", "gemma2", "mixtral")
    },
    **{kind: functools.partial(generator, kind, **SMALL) for kind in ("gpt2", "bloom", "mamba")},
    "longformer": lambda: encoder("longformer", attention_window=4, **SMALL),
    "xlnet": lambda: encoder("xlnet", vocab_size=99, d_model=32, n_layer=1, n_head=4, d_inner=48),
    "llama-static-cache": lambda: generator("llama", "static", **GROUPED),
    "t5": lambda: generator("t5", decoder_start_token_id=0, **T5),
    "bart": lambda: generator("bart", vocab_size=99, **SEQ2SEQ),
    "whisper": lambda: other(
        "whisper",
        {**SEQ2SEQ, "max_source_positions": 20},
        input_features=(1, 80, 40),
        decoder_input_ids=(1, 4),
    ),
    "wav2vec2": lambda: other("wav2vec2", {**SMALL, "conv_dim": [8] * 7}, input_values=(1, 4000)),
    "clip": lambda: other(
        "clip", {"text_config": SMALL, "vision_config": PATCHES}, input_ids=(2, 5), **PIXELS
    ),
    "dinov2": lambda: other("dinov2", {**PATCHES, "image_size": 48}, **PIXELS),
    "transformer": lambda: plain(
        nn.Transformer(16, 2, 1, 1, 32, batch_first=True), (2, 6, 16), (2, 4, 16)
    ),
    "padded-encoder": padded_encoder,
    "gru": lambda: plain(nn.GRU(8, 8, 2, batch_first=True), (2, 6, 8)),
}


def error_of(name: str) -> float:
    torch.compiler.reset()
    torch.manual_seed(0)
    model, use = CASES[name]()
    for parameter in model.eval().parameters():  # Many start as zeros, which would hide a layer.
        parameter.add_(torch.randn_like(parameter), alpha=0.02)
    torch.manual_seed(1)
    expected = use(model)
    model.forward = torch.compile(model.forward, backend="plumb")
    torch.manual_seed(1)
    pairs = zip(tree_leaves(use(model)), tree_leaves(expected), strict=True)
    return float(torch.stack([(y - z).abs().max() / z.abs().max() for y, z in pairs]).max())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="of the names: " + ", ".join(CASES))
    pattern = parser.parse_args().pattern
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    hf.logging.set_verbosity_error()
    warnings.simplefilter("ignore")
    failures = 0
    for name in (name for name in CASES if re.search(pattern, name)):
        start = time.perf_counter()
        try:
            error = error_of(name)
            verdict = (
                f"{'agrees' if error <= TOLERANCE else 'is wrong'}, with an error of {error:.0e}"
            )
        except Exception as failure:
            verdict = f"fails: {failure!r:.400}"
        failures += not verdict.startswith("agrees")
        print(f"{name} {verdict} ({time.perf_counter() - start:.0f} s)", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
