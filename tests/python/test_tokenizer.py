"""Chat templates, and decoding piece by piece."""

import json

import plumb
import pytest
import tokenizers
from plumb._tokenizer import Tokenizer

import tiny_chat
from tiny_chat import END, START


def with_template(folder, template):
    tiny_chat.write_tokenizer(folder, template)
    return Tokenizer(folder)


def test_the_template_writes_the_prompt(tmp_path):
    tokens = with_template(tmp_path, tiny_chat.TEMPLATE).encode_chat(
        [{"role": "user", "content": "é"}]
    )
    assert tokens == [START, *"\n[user]é".encode(), END, *b"\n[assistant]"]


def test_a_template_is_found_wherever_exporters_put_it(tmp_path):
    named = [{"name": "tool_use", "template": "T"}, {"name": "default", "template": "D"}]
    assert with_template(tmp_path, named).encode_chat([]) == [*b"D"]
    (tmp_path / "chat_template.jinja").write_text("{{ ['<é>'] | tojson }}", encoding="utf-8")
    assert Tokenizer(tmp_path).encode_chat([]) == [*'["<é>"]'.encode()]


@pytest.mark.parametrize(
    ("template", "words"),
    [
        (tiny_chat.TEMPLATE, "no tools here"),
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{{ messages.clear() }}", "unsafe"),
        ("{% if %}", "template fails"),
        (None, "no chat template"),
    ],
)
def test_a_template_that_fails_or_leaves_its_sandbox_is_an_error(tmp_path, template, words):
    with pytest.raises(plumb.Error, match=words):
        with_template(tmp_path, template).encode_chat([{"role": "tool", "content": ""}])


def test_end_tokens_come_from_every_file(tmp_path):
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": [1, 2]}')
    (tmp_path / "genai_config.json").write_text('{"model": {"eos_token_id": 0}}')
    assert with_template(tmp_path, None).end_tokens == {0, 1, 2, END}


def test_a_character_waits_for_its_last_byte(tmp_path):
    tokenizer, text = with_template(tmp_path, None), "aé漢🙂🙂b"
    assert list(tokenizer.stream([START, *text.encode()])) == list(text)
    assert list(tokenizer.stream("漢b".encode(), after=[*"é".encode()])) == ["漢", "b"]
    assert "".join(tokenizer.stream("a🙂".encode()[:2])) == "a\N{REPLACEMENT CHARACTER}"
    assert "".join(tokenizer.stream(b"a\xff")) == "a\N{REPLACEMENT CHARACTER}"


def save(folder, vocabulary, decoder):
    model = tokenizers.models.BPE({piece: i for i, piece in enumerate(vocabulary)}, [])
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.decoder = decoder
    tokenizer.add_special_tokens(["<s>"])
    tokenizer.save(folder / "tokenizer.json")
    return Tokenizer(folder)


def test_only_the_start_of_a_text_loses_its_space(tmp_path):
    tokenizer = save(tmp_path, ["▁a", "▁b", "<s>"], tokenizers.decoders.Metaspace())
    assert list(tokenizer.stream([0, 1, 2, 0])) == ["a", " b", " a"]
    assert list(tokenizer.stream([1], after=[0])) == [" b"]


def test_a_token_may_end_one_character_and_begin_the_next(tmp_path):
    # In GPT-2's alphabet these stand for the bytes C3, A9 C3 and A9, which spell "éé".
    tokenizer = save(tmp_path, ["Ã", "©Ã", "©", "<s>"], tokenizers.decoders.ByteLevel())
    assert "".join(tokenizer.stream([0, 1, 2, 0, 2])) == "ééé"


def test_a_damaged_file_is_named(tmp_path):
    with pytest.raises(plumb.Error, match=r"there is no .*tokenizer\.json"):
        Tokenizer(tmp_path)
    for name in "tokenizer.json", "tokenizer_config.json", "generation_config.json":
        tiny_chat.write_tokenizer(tmp_path)
        (tmp_path / name).write_text("{")
        with pytest.raises(plumb.Error, match=f"{name} (cannot be read|is not JSON)"):
            Tokenizer(tmp_path)


def test_a_prompt_is_not_cut_as_training_cut_its_texts(tmp_path):
    tiny_chat.write_tokenizer(tmp_path)
    settings = json.loads((tmp_path / "tokenizer.json").read_text())
    cut = {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0}
    (tmp_path / "tokenizer.json").write_text(json.dumps(settings | {"truncation": cut}))
    assert Tokenizer(tmp_path).encode("abcd") == [*b"abcd"]
