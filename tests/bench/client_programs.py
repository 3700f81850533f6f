"""Programs that use libraries built on ONNX Runtime, as those libraries' documentation shows.

Each opens its models, and returns a job. A job returns arrays of floats, which must agree within a
tolerance, and texts or integers, which must be equal. Nothing here knows of Plumb.
"""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Job = Callable[[], list[Any]]
EXPORTS = Path(__file__).resolve().parents[2] / "build/models/optimum"

SENTENCES = [
    "The harbour was quiet before the first ferry left.",
    "She measured the shelf twice, and still cut the board too short.",
    "Rain.",
    "A compiler that runs ahead of time can spend seconds to save microseconds, since the program"
    " that it writes may then be run a billion times on machines that it will never see.",
    "Turn left at the bakery, then take the second street on your right.",
    "How many moons has Jupiter?",
]


def piper(voice: str = "en/en_US/ljspeech/medium/en_US-ljspeech-medium") -> Job:
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    model, config = (
        hf_hub_download("rhasspy/piper-voices", f"{voice}.onnx{end}") for end in ("", ".json")
    )
    speaker = PiperVoice.load(model, config)
    steady = SynthesisConfig(noise_scale=0, noise_w_scale=0)  # Or each run would draw afresh.
    return lambda: [c.audio_float_array for c in speaker.synthesize(" ".join(SENTENCES), steady)]


def voice_detector() -> Job:
    """On a minute of buzzing syllables and pauses."""
    from faster_whisper.vad import get_speech_timestamps, get_vad_model

    time = np.arange(60 * 16000) / 16000
    pitch = 2 * np.pi * np.cumsum(130 + 30 * np.sin(3 * time)) / 16000
    formant = 600 + 300 * np.sin(11 * time)
    voice = sum(np.sin(k * pitch) / (1 + ((130 * k - formant) / 150) ** 2) for k in range(1, 20))
    audio = (0.1 * voice * np.sin(12 * time) ** 2 * (time % 10 < 6)).astype(np.float32)
    get_vad_model.cache_clear()
    detector = get_vad_model()
    return lambda: [detector(audio[: 512 * 1800].copy()), str(get_speech_timestamps(audio))]


def fastembed(file: str = "onnx/model.onnx") -> Job:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = f"minilm/{file}"
    if not any(model["model"] == name for model in TextEmbedding.list_supported_models()):
        source = ModelSource(hf="Xenova/all-MiniLM-L6-v2")
        TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, source, 384, file)
    model = TextEmbedding(name)
    documents = [" ".join(SENTENCES[i % 6 :] * (1 + i % 3)) for i in range(48)]
    return lambda: [np.stack([*model.embed(documents), *model.query_embed(SENTENCES[5])])]


def optimum(name: str, use_io_binding: bool = False) -> Job:
    from optimum.onnxruntime import ORTModelForCausalLM, ORTModelForSeq2SeqLM
    from transformers import AutoConfig, AutoTokenizer

    is_seq2seq = AutoConfig.from_pretrained(name).is_encoder_decoder
    kind, folder = ORTModelForSeq2SeqLM if is_seq2seq else ORTModelForCausalLM, EXPORTS / name
    if not folder.exists():
        kind.from_pretrained(name, export=True).save_pretrained(folder)
    model = kind.from_pretrained(folder, use_io_binding=use_io_binding)
    tokenizer = AutoTokenizer.from_pretrained(name)
    prompt = tokenizer(f"Tell the story of this morning. {SENTENCES[0]} Then", return_tensors="pt")
    settings = {"min_new_tokens": 48, "max_new_tokens": 48, "do_sample": False, "pad_token_id": 0}

    def job() -> list[Any]:
        made = model.generate(
            **prompt, **settings, output_logits=True, return_dict_in_generate=True
        )
        return [tokenizer.decode(made.sequences[0]), made.logits[-1].numpy()]

    return job


def rapidocr() -> Job:
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr import RapidOCR

    page = Image.new("RGB", (1000, 700), "white")
    for line, sentence in enumerate(SENTENCES * 2):
        font = ImageFont.load_default(20 + line)
        ImageDraw.Draw(page).text((30, 20 + 55 * line), sentence[:60], "black", font)
    reader = RapidOCR(params={"Global.log_level": "error"})
    reader(np.asarray(page)[:80])  # It opens each model when that is first needed.

    def job() -> list[Any]:
        found = reader(np.asarray(page))
        return [found.txts, found.boxes.tolist(), np.array(found.scores)]

    return job


PROGRAMS: dict[str, Callable[[], Job]] = {
    "piper-tts": piper,
    "faster-whisper-vad": voice_detector,
    "fastembed": fastembed,
    "optimum-distilgpt2": functools.partial(optimum, "distilbert/distilgpt2"),
    "optimum-smollm2": functools.partial(optimum, "HuggingFaceTB/SmolLM2-135M-Instruct"),
    "optimum-smollm2-binding": functools.partial(
        optimum, "HuggingFaceTB/SmolLM2-135M-Instruct", True
    ),
    "optimum-flan-t5": functools.partial(optimum, "google/flan-t5-small"),
    "rapidocr": rapidocr,
}
