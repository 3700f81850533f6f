"""plumb.generate and plumb-generate, beside ONNX Runtime on a tiny model."""

import shutil
import subprocess
import sys

import numpy as np
import plumb
import pytest
from plumb._decoder import CHUNK

import tiny_chat
from helpers import assert_refusal, parse
from tiny_chat import END, START, greedy

STATE = "past_key_values.*=present.*"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tiny_chat.export(tmp_path_factory.mktemp("optimum"), "optimum")


@pytest.fixture(scope="module")
def module(path):
    """It has all the logits, where a folder is compiled to give only the last."""
    plumb.compile(path, state=STATE, cpu="host", output=path.with_suffix(".plumb"))
    return path.with_suffix(".plumb")


def chat(*turns):
    """What the template makes of pairs of a role and a text."""
    tokens = [START, *b"\n"]
    for role, text in turns:
        tokens += [*f"[{role}]{text}".encode(), END, *b"\n"]
    return [*tokens, *b"[assistant]"]


def answer(path, prompt, count):
    return bytes(greedy(path, prompt, count)).decode()


@pytest.mark.parametrize("exporter", ["genai", "optimum"])
def test_a_folder_gives_the_text_of_onnx_runtime(tmp_path, exporter):
    path, question = tiny_chat.export(tmp_path, exporter), "é?" * (CHUNK // 2)  # Two chunks.
    generation = plumb.generate(tmp_path, question, max_tokens=12, threads=1)
    assert "".join(generation) == answer(path, chat(("user", question)), 12)
    assert generation.finish_reason == "length"


@pytest.mark.parametrize("device", ["cuda", "vulkan", "metal"])
@pytest.mark.parametrize("exporter", ["genai", "optimum"])
def test_a_gpu_gives_the_same_text(tmp_path, exporter, device):
    path = tiny_chat.export(tmp_path, exporter)
    generation = plumb.generate(path, [*b"abc"], max_tokens=4, device=device, dim={"batch": 1})
    assert "".join(generation) == answer(path, b"abc", 4)


def test_a_prompt_may_be_text_messages_or_tokens(path, module):
    generator = plumb.Generator(module.read_bytes(), tokenizer=path.parent, threads=1)
    messages = [{"role": "system", "content": "s"}, {"role": "user", "content": "u"}]
    for prompt, tokens in (
        (messages, chat(("system", "s"), ("user", "u"))),
        ("plain", [*b"plain"]),
        ([7, 8, 9], [7, 8, 9]),
    ):
        generation = generator.generate(prompt, chat=False, max_tokens=6)
        assert "".join(generation) == answer(path, tokens, 6)
        assert generation.prompt_tokens == tokens


def test_the_cache_is_reused_as_far_as_prompts_agree(path, module, monkeypatch):
    generator, fed = plumb.Generator(module, threads=1), []
    call = plumb.Model.__call__

    def counting(model, ids, *others, **keywords):
        fed.append(ids.size)
        return call(model, ids, *others, **keywords)

    monkeypatch.setattr(plumb.Model, "__call__", counting)
    for prompt, new in (b"abcdef", 6), (b"abcdef", 1), (b"abcxy", 2), (b"abc", 1), (b"z", 1):
        fed.clear()
        assert "".join(generator.generate([*prompt], max_tokens=4)) == answer(path, prompt, 4)
        assert fed == [new, 1, 1, 1]


def test_two_generations_may_take_turns(path, module):
    generator = plumb.Generator(module, threads=1)
    both = [generator.generate([*prompt], max_tokens=5) for prompt in (b"abc", b"abd")]
    first, second = zip(*zip(*both, strict=True), strict=True)
    assert ("".join(first), "".join(second)) == (answer(path, b"abc", 5), answer(path, b"abd", 5))


def test_a_failed_run_spoils_nothing(path, module):
    generator = plumb.Generator(module, threads=1)
    with pytest.raises(plumb.InputError):
        next(generator.generate([1] * CHUNK + [tiny_chat.VOCABULARY]))
    assert "".join(generator.generate([1, 1, 1], max_tokens=4)) == answer(path, [1, 1, 1], 4)


def test_what_ends_a_text(path, module, tmp_path):
    text = answer(path, b"abc", 16)
    generator = plumb.Generator(module, context=19, threads=1)

    def until(generator, **options):
        generation = generator.generate("abc", chat=False, **options)
        return "".join(generation), generation.finish_reason

    assert until(generator) == (text, "context")
    assert until(generator, max_tokens=0) == ("", "length")
    assert until(generator, stop=text[9:12]) == (text.partition(text[9:12])[0], "stop")
    assert until(generator, stop=[text[3:5] + " ", text[-2:] + " "]) == (text, "context")
    before = text.partition(text[6])[0], "stop"
    assert until(generator, stop=[ord(text[6])]) == before
    tiny_chat.write_tokenizer(tmp_path)
    (tmp_path / "generation_config.json").write_text(f'{{"eos_token_id": {ord(text[6])}}}')
    assert until(plumb.Generator(generator.model, tokenizer=tmp_path, context=19)) == before


def test_a_seed_repeats_a_sampled_text(module):
    generator = plumb.Generator(module, threads=1)
    texts = ["".join(generator.generate("a", top_k=9, seed=s, max_tokens=16)) for s in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]


def test_a_model_with_no_cache_reads_the_whole_sequence(path):
    text = """g (int32[1, n] input_ids) => (float[1, n, 128] logits) {
      sums = CumSum(input_ids, one)  next = Mod(sums, size)
      logits = OneHot(next, size, values) }"""
    weights = {"one": np.int32(1), "size": np.int32(128), "values": np.float32([0, 1])}
    module = plumb.compile(parse(text, weights), cpu="host")
    generation = plumb.generate(module, [1, 2], tokenizer=path.parent, max_tokens=3)
    assert "".join(generation).encode() == bytes([3, 6, 12])


def test_mistakes_are_explained(path, module, tmp_path):
    generator = plumb.Generator(module, context=8)
    with pytest.raises(plumb.InputError, match="8 tokens, which leaves no room in a context of 8"):
        generator.generate([1] * 8)
    with pytest.raises(plumb.InputError, match="the prompt is empty"):
        generator.generate("", chat=False)
    with pytest.raises(plumb.Error, match="'state_type' does nothing"):
        plumb.Generator(module, state_type="f16")
    with pytest.raises(plumb.Error, match="needs the folder of its tokenizer"):
        plumb.Generator(generator.model)
    with pytest.raises(plumb.Error, match=r"has no model\.onnx"):
        plumb.Generator(tmp_path)
    stateless = plumb.compile(parse("g (float[1] past) => (float[1] y) { y = Neg(past) }"))
    with pytest.raises(plumb.Error, match=r"input 'past' is none of .* --state="):
        plumb.Generator(stateless, tokenizer=path.parent)
    shutil.copy(path, tmp_path / "encoder_model.onnx")
    with pytest.raises(plumb.Error, match="an encoder and a decoder"):
        plumb.Generator(tmp_path)


def command(*arguments, stdin=""):
    program = [sys.executable, "-m", "plumb._generate_command", *map(str, arguments)]
    return subprocess.run(program, input=stdin, capture_output=True, text=True, timeout=300)


def test_the_command_answers_a_prompt(path, module):
    done = command(module, "--raw", "--max-tokens=5", "abc", "--stats")
    assert done.stdout == answer(path, b"abc", 5) + "\n"
    assert "prompt: 3 tokens" in done.stderr and "answer: 5 tokens" in done.stderr


def test_the_command_chats(path, module):
    first = answer(path, chat(("system", "s"), ("user", "hi")), 4)
    turns = ("system", "s"), ("user", "hi"), ("assistant", first), ("user", "more")
    done = command(module, "--system=s", "--max-tokens=4", stdin="hi\n\nmore\n")
    assert done.stdout.splitlines() == [first, answer(path, chat(*turns), 4)]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--top-p=2"], "top-p must be"),
        (["--context=4", "--raw"], "the context of 4 tokens is full"),
        (["--tokenizer=absent"], "there is no absent"),
        (["--top-k=x"], "see --help"),
    ],
)
def test_the_command_fails_in_one_sentence(module, flags, words):
    assert_refusal(command(module, "a", *flags), "plumb-generate: ", words)
