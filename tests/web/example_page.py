"""Builds the example page and uses it, and does its work again with other implementations."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

from browser import Browser
from helpers import ROOT, Plumb
from web_helpers import run_script

SCREENSHOTS = ROOT / "build/screenshots"
SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
TEXTS = [
    "How do I make my program run faster?",
    "Naïve CAFÉ owners' crème brûlée, in İstanbul, Straße and Ångström's Việt Nam",
    "ΟΔΥΣΣΕΥΣ πολύτροπος. Привет, МИР! Йод",
    "東京タワーに行きました。中文没有空格\uff0c对吗 한국어 𠀀𫠠𫤠",
    "مرحبا بالعالم שָׁלוֹם नमस्ते दुनिया สวัสดี",
    "$3.50+tax<=4^2|a~b`c_d@e.com «quoted» — dash… ¿qué? 5€ ½ ﬁ ™",
    "tab\tnew\nline\r\nno\u00a0break\u2003em\u3000wide\u2028sep",
    "zero\u200bwidth\ufeff soft\u00adhyphen",
    "nul\0bell\x07del\x7fnext\x85vt\x0bff\x0c\ufffd private\ue000 emoji 😀 👨\u200d👩 ❤️",
    "a [MASK] here[SEP]and [mask] [CLS ##ing __proto__ constructor",
    "a" * 100 + " " + "a" * 101,
    "",
    "   ",
    "word " * 300,
]


def build_page(page: Path, *encoder: Path) -> Path:
    subprocess.run([ROOT / "examples/web/build", page, *encoder], check=True)
    return page


def reference_ids(vocabulary: Path, texts: Sequence[str]) -> list[list[int]]:
    """The ids from the package tokenizers, set up as for bert-base-uncased."""
    ids = {piece: i for i, piece in enumerate(vocabulary.read_text().split("\n")[:-1])}
    plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    cleaning = dict.fromkeys(["clean_text", "handle_chinese_chars", "lowercase"], True)
    settings = {
        "version": "1.0",
        "added_tokens": [
            {"id": ids[t], "content": t, "special": True, **plain} for t in SPECIAL_TOKENS
        ],
        "normalizer": {"type": "BertNormalizer", "strip_accents": None, **cleaning},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": ids,
        },
    }
    encodings = Tokenizer.from_str(json.dumps(settings)).compile().encode_batch(list(texts))
    return [[ids["[CLS]"], *map(int, each.ids[:254]), ids["[SEP]"]] for each in encodings]


def check_tokenizer(plumb: Plumb, page: Path, texts: Sequence[str]) -> None:
    script = """
        const { WordPiece } = await import(`${page}/wordpiece.js`);
        const tokenizer = new WordPiece(fs.readFileSync(`${page}/vocab.txt`, "utf8"));
        return texts.map((text) => tokenizer.encode(text, 256));"""
    actual = run_script(plumb, script, page=page, texts=texts)
    for text, got, wanted in zip(
        texts, actual, reference_ids(page / "vocab.txt", texts), strict=True
    ):
        assert got == wanted, ascii(text)


def reference_scores(model: Path, vocabulary: Path, texts: Sequence[str]) -> list[float]:
    """The cosine of each text after the first with that one, from ONNX Runtime."""
    session = onnxruntime.InferenceSession(model)
    directions = []
    for tokens in reference_ids(vocabulary, texts):
        ids = np.array([tokens])
        feed = {"input_ids": ids, "attention_mask": 0 * ids + 1, "token_type_ids": 0 * ids}
        total = session.run(None, feed)[0][0].sum(axis=0)
        directions.append(total / np.linalg.norm(total))
    return list(np.array(directions[1:]) @ directions[0])


def check_ranking(browser: Browser, model: Path, page: Path) -> list[str]:
    """Waits for the scores, which show two decimals, and gives the sentences from the best down."""
    browser.wait_for("#ranking", "ariaBusy === 'false'")
    rows = browser.evaluate(
        """[...document.querySelectorAll("#ranking li")].map(
          (row) => [".text", ".score"].map((part) => row.querySelector(part).textContent))"""
    )
    sentences, scores = [text for text, _ in rows], [float(score) for _, score in rows]
    expected = reference_scores(
        model, page / "vocab.txt", [browser.get("#query", "value"), *sentences]
    )
    np.testing.assert_allclose(scores, expected, rtol=0, atol=0.01)
    assert scores == sorted(scores, reverse=True)
    assert not browser.faults
    return sentences
