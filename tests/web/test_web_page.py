"""The example page in Chromium, with a tiny encoder in MiniLM's place. tests/models has MiniLM."""

import unicodedata
from contextlib import closing

import numpy as np
import onnx
import pytest

from browser import Browser
from example_page import (
    SCREENSHOTS,
    SPECIAL_TOKENS,
    TEXTS,
    build_page,
    check_ranking,
    check_tokenizer,
)
from helpers import parse, random_floats
from web_helpers import serving

ENCODER = """g (int64[batch_size, sequence_length] input_ids,
                int64[batch_size, sequence_length] attention_mask,
                int64[batch_size, sequence_length] token_type_ids)
             => (float[batch_size, sequence_length, 64] last_hidden_state) {
  masked = Mul(input_ids, attention_mask)
  rows = Add(masked, token_type_ids)
  x = Gather(table, rows)
  y = MatMul(x, w)
  last_hidden_state = Tanh(y)
}"""


def arc(x, y, width, height, start, end):
    """Angles are degrees, anticlockwise from the right."""
    angles = np.radians(np.linspace(start, end, 9))
    return list(zip(x + width * np.cos(angles), y - height * np.sin(angles), strict=True))


# Each digit's strokes, across the pad.
DIGITS = [
    [arc(0.5, 0.5, 0.2, 0.33, 90, 450)],
    [[(0.52, 0.15), (0.5, 0.85)]],
    [[*arc(0.5, 0.33, 0.2, 0.17, 160, -30), (0.3, 0.83), (0.75, 0.83)]],
    [arc(0.48, 0.33, 0.2, 0.16, 150, -90) + arc(0.48, 0.66, 0.22, 0.18, 90, -150)],
    [[(0.5, 0.15), (0.25, 0.62), (0.78, 0.62)], [(0.63, 0.35), (0.6, 0.87)]],
    [[(0.72, 0.17), (0.35, 0.17), *arc(0.47, 0.63, 0.23, 0.21, 130, -140)]],
    [[(0.6, 0.14), (0.42, 0.3), *arc(0.5, 0.66, 0.19, 0.18, 170, 540)]],
    [[(0.27, 0.18), (0.73, 0.18), (0.43, 0.85)]],
    [arc(0.5, 0.32, 0.17, 0.16, -90, 270), arc(0.5, 0.66, 0.2, 0.18, 90, 450)],
    [[*arc(0.5, 0.33, 0.18, 0.17, 0, 360), (0.68, 0.6), (0.6, 0.82), (0.4, 0.85)]],
]


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    # Both cases and forms of the texts' characters have ids, so that a wrong one shows.
    text = "".join(TEXTS) + "the quick brown fox jumps over a lazy dog"
    characters = set(text + unicodedata.normalize("NFD", text.lower())) - set("\n\r😀")
    letters = sorted(c for c in characters if not c.isspace())
    pieces = [*SPECIAL_TOKENS, *letters, *(f"##{c}" for c in letters)]
    pieces += ["the", "pro", "program", "##gram", "##er", "fast", "cafe", "run", "##ing"]
    (folder / "vocab.txt").write_text("".join(f"{piece}\n" for piece in pieces))
    (folder / "onnx").mkdir()
    weights = {"table": random_floats(len(pieces), 64), "w": random_floats(64, 64) / 8}
    onnx.save(parse(ENCODER, weights), folder / "onnx/model.onnx")
    return folder / "onnx/model.onnx"


@pytest.fixture(scope="module")
def page(tmp_path_factory, encoder):
    return build_page(tmp_path_factory.mktemp("page"), encoder.parents[1])


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with closing(Browser(tmp_path_factory.mktemp("profile"))) as opened:
        yield opened


@pytest.fixture
def server(page):
    with serving(page) as started:
        yield started


def guess(browser, strokes):
    browser.wait_for("#digits-status", "textContent.includes('KB')")
    browser.click("#clear")
    assert browser.get("#guess") == ""
    for stroke in strokes:
        browser.drag("#pad", stroke)
    return int(browser.get("#guess"))


def test_it_reads_each_digit(browser, server):
    browser.open(server.url)
    assert [guess(browser, strokes) for strokes in DIGITS] == list(range(10))
    assert not browser.faults


@pytest.mark.parametrize(("name", "width"), [("desktop", 1200), ("phone", 360)])
def test_it_fits_the_screen_and_reads_a_small_digit_in_a_corner(browser, server, name, width):
    browser.open(server.url, width)
    assert guess(browser, [[(x / 2, y / 2) for x, y in DIGITS[3][0]]]) == 3
    browser.wait_for("#ranking", "ariaBusy === 'false'")
    assert browser.get("html", "scrollWidth") <= browser.get("html", "clientWidth")
    browser.save_screenshot(SCREENSHOTS / f"{name}.png")


def test_it_shows_progress_and_then_ranks_what_was_typed_meanwhile(browser, server, page, encoder):
    server.held = {"encoder.plumb"}
    browser.open(server.url)
    size = (page / "encoder.plumb").stat().st_size
    browser.wait_for("#progress", f"value === {size // 2}")
    assert browser.get("#progress", "max") == size
    browser.type("#query", "Where is the cat?")
    server.go_on.set()
    assert len(check_ranking(browser, encoder, page)) == 7
    assert browser.get("#progress", "hidden")


def test_sentences_are_added_as_text_and_removed(browser, server, page, encoder):
    browser.open(server.url)
    sentence = "<b>Crème</b> brûlée 東京"
    browser.type("#sentence", sentence)
    browser.click("#add button")
    browser.type("#query", sentence.upper())
    first, *others = check_ranking(browser, encoder, page)
    assert first == sentence
    browser.click("#ranking button")
    assert check_ranking(browser, encoder, page) == others


@pytest.mark.parametrize(
    ("file", "status"),
    [
        ("digits.plumb", "#digits-status"),
        ("encoder.plumb", "#sentences-status"),
        ("vocab.txt", "#sentences-status"),
    ],
)
def test_it_says_what_is_missing(browser, server, file, status):
    server.missing = {file}
    browser.open(server.url)
    browser.wait_for(status, "role === 'alert'")
    assert f"cannot read {file}: the server answered 404" in browser.get(status)


def test_the_tokenizer(plumb, page):
    check_tokenizer(plumb, page, TEXTS)
