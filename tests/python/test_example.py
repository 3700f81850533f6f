"""examples/similarity, beside ONNX Runtime."""

import runpy

import huggingface_hub
import onnxruntime
import pytest

from helpers import ROOT


def test_sentences_are_ranked_as_onnx_runtime_scores_them(capsys):
    example = runpy.run_path(ROOT / "examples/similarity/similarity.py")
    sentences = example["SENTENCES"]
    try:
        path = huggingface_hub.hf_hub_download(example["REPOSITORY"], "onnx/model.onnx")
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    tokens = example["tokenize"](sentences)
    [states] = onnxruntime.InferenceSession(path).run(None, tokens)
    scores = example["similarities"](states, tokens["attention_mask"])

    example["main"](sentences)
    lines = [line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines()[1:]]
    printed = {sentence: float(score) for score, sentence in lines}
    assert printed == pytest.approx(dict(zip(sentences[1:], scores, strict=True)), abs=1e-4)
    assert next(iter(printed)).startswith("Profile the code")
