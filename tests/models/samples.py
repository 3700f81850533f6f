# /// script
# requires-python = ">=3.11"
# dependencies = ["transformers==5.27.1", "onnx==1.24.0", "pillow", "scikit-image", "scikit-learn"]
# ///
"""Real inputs for exported models: `uv run samples.py FOLDER NAME ...`.

It writes 16 samples to FOLDER/NAME/samples, and 16 from other sources to FOLDER/NAME/unseen. The
photographs are those that scikit-image and scikit-learn ship, each in several crops. The samples'
texts are from Python's language reference, and the others from scikit-learn's descriptions of its
data. The speech is from Debian's package pocketsphinx-testdata, which must be installed.
"""

import itertools
import re
import sys
import wave
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnx
import skimage
import sklearn
import transformers as hf
from PIL import Image

COUNT = 16
Feed = dict[str, np.ndarray]

IMAGENET = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
NORMALISATIONS = {"vit-base": ([0.5] * 3, [0.5] * 3)}
BERT = "google-bert/bert-base-uncased"
TOKENIZERS = {"albert": "albert/albert-base-v2", "distilgpt2": "distilbert/distilgpt2"}
SKIMAGE, SKLEARN = Path(skimage.data_dir), Path(sklearn.__file__).parent / "datasets"
PHOTOGRAPHS = {
    "samples": [
        *(SKIMAGE / name for name in ["astronaut.png", "coffee.png", "rocket.jpg", "coins.png"]),
        SKLEARN / "images/china.jpg",
    ],
    "unseen": [
        *(SKIMAGE / name for name in ["chelsea.png", "motorcycle_left.png", "camera.png"]),
        SKLEARN / "images/flower.jpg",
    ],
}
SPEECH = Path("/usr/share/pocketsphinx/test/data")


def photographs(name: str, part: str, input_name: str) -> Iterator[Feed]:
    rng = np.random.default_rng(0)
    mean, deviation = np.array(NORMALISATIONS.get(name, IMAGENET), np.float32)
    for path in itertools.cycle(PHOTOGRAPHS[part]):
        image = Image.open(path).convert("RGB")
        side = int(min(image.size) * rng.uniform(0.5, 1))
        left, top = (int(rng.integers(0, size - side + 1)) for size in image.size)
        crop = image.resize((224, 224), box=(left, top, left + side, top + side))
        pixels = (np.asarray(crop, np.float32) / 255 - mean) / deviation
        yield {input_name: pixels.transpose(2, 0, 1)[None].copy()}


def texts(name: str, part: str, input_names: list[str], longest: int) -> Iterator[Feed]:
    descriptions = [path.read_text() for path in sorted((SKLEARN / "descr").glob("*.rst"))]
    documents = topics.values() if part == "samples" else descriptions
    paragraphs = {" ".join(p.split()): 0 for text in documents for p in text.split("\n\n")}
    prose = [p for p in paragraphs if re.fullmatch(r"[A-Z][\w\s,.;'\"()-]{70,}\.", p)]
    tokenizer = hf.AutoTokenizer.from_pretrained(TOKENIZERS.get(name, BERT))
    for i in np.random.default_rng(0).permutation(len(prose)):
        ids = np.array([tokenizer(prose[i], truncation=True, max_length=longest)["input_ids"]])
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        yield {key: feed[key] for key in input_names}


def speech(part: str, input_name: str) -> Iterator[Feed]:
    rng = np.random.default_rng(0)
    paths = sorted(SPEECH.glob("*/*.wav"))[part == "unseen" :: 2]
    if not paths:
        raise SystemExit(f"{SPEECH} has no speech; install pocketsphinx-testdata")
    clips = []
    for path in paths:
        with wave.open(str(path)) as file:
            clips.append(np.frombuffer(file.readframes(file.getnframes()), np.int16) / 32768)
    extractor = hf.WhisperFeatureExtractor()
    while True:
        chosen = rng.permutation(len(clips))[: rng.integers(1, len(clips) + 1)]
        audio = np.concatenate([clips[i] for i in chosen]) * rng.uniform(0.3, 1)
        features = extractor(audio, sampling_rate=16000)["input_features"]
        yield {input_name: np.array(features, np.float32)}


def feeds(case: Path, part: str) -> Iterator[Feed]:
    graph = onnx.load(case / "model.onnx", load_external_data=False).graph
    names = [each.name for each in graph.input]
    if "input_ids" in names:
        return texts(case.name, part, names, np.load(case / "input_0.npy").shape[1])
    if names == ["input_features"]:
        return speech(part, names[0])
    return photographs(case.name, part, names[0])


if __name__ == "__main__":
    for name, part in itertools.product(sys.argv[2:], ["samples", "unseen"]):
        case = Path(sys.argv[1], name)
        made = list(itertools.islice(feeds(case, part), COUNT))
        (case / part).mkdir(exist_ok=True)
        for number, feed in enumerate(made):
            np.savez(case / part / f"{number:02}.npz", allow_pickle=False, **feed)
        print(name, part, len(made), flush=True)
