"""Whole models in WebAssembly: in Node, and MiniLM on the example page in Chromium."""

import random
import unicodedata
from contextlib import closing

import pytest

import check_cases
from bench import fetch
from browser import Browser
from example_page import SCREENSHOTS, TEXTS, build_page, check_ranking, check_tokenizer
from test_full_size import FOLDER
from web_helpers import RUNNER, WASM, serving


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    return build_page(tmp_path_factory.mktemp("page"))


@pytest.mark.parametrize("name", ["minilm", "minilm-int8", "mobilenetv2"])
def test_a_model_in_node(name):
    case = fetch(name, FOLDER)
    options = check_cases.parse_options([str(case), f"--flag={WASM}", f"--runner={RUNNER}"])
    assert check_cases.check(case, options) == ("passed", "")


def test_the_page_ranks_with_minilm(page, tmp_path):
    model = fetch("minilm", FOLDER) / "model.onnx"
    with serving(page) as server, closing(Browser(tmp_path)) as browser:
        server.held = {"encoder.plumb"}
        browser.open(server.url)
        browser.wait_for("#progress", "position > 0.4")
        browser.save_screenshot(SCREENSHOTS / "minilm-loading.png")
        server.go_on.set()
        assert "slowest loop" in check_ranking(browser, model, page)[0]
        browser.type("#query", "Do I need an umbrella on Saturday?")
        assert "rain" in check_ranking(browser, model, page)[0]
        browser.save_screenshot(SCREENSHOTS / "minilm.png")


def test_the_tokenizer_with_minilms_vocabulary(plumb, page):
    # Libraries differ on characters that are newer than their tables, so these are of Unicode 3.2.
    category = unicodedata.ucd_3_2_0.category
    old = [c for c in map(chr, range(0x10000)) if category(c) == unicodedata.category(c)]
    characters = [c for c in old if category(c) not in ("Cn", "Cs")]
    words = (page / "vocab.txt").read_text().replace("##", "").split()
    chance = random.Random(0)
    texts = [f"a{c}b" for c in characters]
    texts += [
        "".join(chance.choices(words, k=3) + chance.choices(TEXTS[:9])).upper() for _ in range(2000)
    ]
    check_tokenizer(plumb, page, TEXTS + texts)
