"""We, and llama.cpp with our files, split text as the tokenizers and sentencepiece libraries do."""

import inspect
import io
import json
import textwrap
import unicodedata

import pytest
import sentencepiece
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

from support import llama, tokens
from support.files import read_gguf
from support.folders import END, convert, tiny_llama
from support.newer_llama import bindings
from support.programs import ROOT, real_model

PROSE = (
    "The ferry didn't leave until 10:45, and we'd been waiting since 1987... or so it felt. "
    "\"THEY'LL never believe it,\" said O'Neill;  he paid $1,234,567.89 for McDonald's iPhone.\n\n"
)
OTHER_SCRIPTS = (
    "Паром ушёл без нас. 渡し船は私たちを待たずに出た。渡轮没等我们就开走了，２０２４年。\n"
    "غادرت العبارة ١٢٣ नाव हमारे बिना चली गई। Ça m'énerve, Straße! 🚢👩‍👩‍👧 ½\r\n\t \n"
)
TEXT = PROSE + inspect.getsource(textwrap.TextWrapper)[-5000:] + OTHER_SCRIPTS
UNSEEN = "Ǆ ᚠᛇᚻ 🦩 unheard-of"
ROWS = 1100

SPLITTERS = json.loads((ROOT / "data" / "pre_tokenizers.json").read_text())
ENGINES = json.loads((ROOT / "data" / "engines.json").read_text())
NEWER_SPLITTERS = ENGINES["llama.cpp"][1]["pre_tokenizers"]


def newer_token_ids(gguf, text):
    loaded = bindings().Llama(str(gguf), vocab_only=True, verbose=False)
    return loaded.tokenize(text.encode(), special=True)


def token_ids(gguf, text):
    """llama.cpp's, once ours from the GGUF and from the folder beside it have agreed."""
    is_newer = read_gguf(gguf).metadata.get("tokenizer.ggml.pre") in NEWER_SPLITTERS
    ids = newer_token_ids(gguf, text) if is_newer else llama.token_ids(gguf, text)
    for model in (gguf, gguf.with_suffix("")):
        assert tokens.token_ids(model, text, gguf.parent) == ids
    return ids


def pre_tokenizer_step(words):
    if words.startswith("Split "):
        return pre_tokenizers.Split(Regex(words.removeprefix("Split ")), "isolated")
    if words == "Digits":
        return pre_tokenizers.Digits(individual_digits=True)
    return pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=words != "ByteLevel")


def train_byte_level(splitter):
    """Trained on unsplit lines, so that its merges cross any boundary that llama.cpp misplaces."""
    tokenizer = Tokenizer(models.BPE(ignore_merges=splitter.get("ignore_merges", False)))
    tokenizer.pre_tokenizer = pre_tokenizer_step("ByteLevel")
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=1000, initial_alphabet=alphabet, max_token_length=5)
    tokenizer.train_from_iterator([TEXT, *[PROSE, OTHER_SCRIPTS] * 3], trainer)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*map(pre_tokenizer_step, splitter["steps"])])
    tokenizer.add_special_tokens([END])
    tokenizer.add_tokens(["<think>", "two words"])
    return tokenizer


def gguf_with(tmp_path, files, rows=ROWS, flags=()):
    folder = tiny_llama(blocks=1, rows=rows)
    folder.config |= {"bos_token_id": None, "eos_token_id": None}
    folder.files = files
    convert(folder.write(tmp_path / "model"), tmp_path / "model.gguf", *flags)
    return tmp_path / "model.gguf"


@pytest.mark.parametrize("name", SPLITTERS["recognised"])
def test_byte_level(name, tmp_path):
    tokenizer = train_byte_level(SPLITTERS["recognised"][name])
    gguf = gguf_with(tmp_path, {"tokenizer.json": tokenizer.to_str(pretty=True).encode()})
    assert read_gguf(gguf).metadata["tokenizer.ggml.pre"] == name
    text = f"{TEXT}<think>in two words{END} {UNSEEN}"
    if "caveat" in SPLITTERS["recognised"][name]:
        assert "combining marks" in convert(tmp_path / "model", gguf)["pre-tokenizer-differs"]
        assert tokens.token_ids(gguf, text, tmp_path) == tokenizer.encode(text).ids
        text = "".join(letter for letter in text if unicodedata.category(letter)[0] != "M")
        if "capitals" in SPLITTERS["recognised"][name]["caveat"]:
            text = text.lower()
    assert token_ids(gguf, text) == tokenizer.encode(text).ids


@pytest.mark.parametrize("pattern", SPLITTERS["respelled"], ids=lambda pattern: pattern[:12])
def test_another_spelling_of_an_expression_splits_alike(pattern, tmp_path):
    tokenizer = train_byte_level({"steps": [f"Split {pattern}", "ByteLevel"]})
    gguf = gguf_with(tmp_path, {"tokenizer.json": tokenizer.to_str().encode()})
    assert token_ids(gguf, TEXT) == tokenizer.encode(TEXT).ids


def test_llama_cpp_knows_every_name_that_the_flag_takes(tmp_path):
    tokenizer = train_byte_level(SPLITTERS["recognised"]["gpt-2"])
    files = {"tokenizer.json": tokenizer.to_str().encode()}
    text = "".join(letter for letter in TEXT if unicodedata.category(letter)[0] != "M")
    for name in SPLITTERS["by_name_only"]:
        gguf = gguf_with(tmp_path, files, flags=("--pre-tokenizer", name))
        ids = llama.token_ids(gguf, text)
        assert "".join(map(tokenizer.id_to_token, ids)).startswith("The"), name
        if name in SPLITTERS["splits_as"]:
            assert tokens.token_ids(gguf, text, tmp_path) == ids, name


@pytest.mark.parametrize("form", ["NFC", "NFD", "NFKC", "NFKD"])
def test_a_folder_normalizes_as_its_tokenizer_says(form, tmp_path):
    tokenizer = train_byte_level(SPLITTERS["recognised"]["qwen2"])
    tokenizer.normalizer = getattr(normalizers, form)()
    gguf_with(tmp_path, {"tokenizer.json": tokenizer.to_str().encode()})
    text = f"{OTHER_SCRIPTS}cafe\u0301 \ufb01n a\u0307\u0323 \u1112\u1161\u11ab \0\u00e9"
    assert tokens.token_ids(tmp_path / "model", text, tmp_path) == tokenizer.encode(text).ids


def test_a_post_processor_adds_its_first_token(tmp_path):
    tokenizer = train_byte_level(SPLITTERS["recognised"]["gpt-2"])
    framing = processors.TemplateProcessing(
        single=f"{END} $A", special_tokens=[(END, tokenizer.token_to_id(END))]
    )
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), framing])
    gguf = gguf_with(tmp_path, {"tokenizer.json": tokenizer.to_str().encode()})
    assert token_ids(gguf, PROSE) == tokenizer.encode(PROSE).ids


@pytest.mark.parametrize(
    "repository, names",
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", ["tokenizer.json", "tokenizer_config.json"]),
        ("openai-community/gpt2", ["tokenizer.json"]),
        ("openai-community/gpt2", ["vocab.json", "merges.txt"]),
    ],
)
def test_real_tokenizers(repository, names, tmp_path):
    source = real_model(repository)
    files = {"tokenizer_config.json": {"tokenizer_class": "GPT2Tokenizer"}}
    files |= {name: (source / name).read_bytes() for name in names}
    expected = Tokenizer.from_file(str(source / "tokenizer.json")).encode(TEXT).ids
    assert token_ids(gguf_with(tmp_path, files, rows=50257), TEXT) == expected


def train_sentencepiece(space_prefix):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXT.splitlines()),
        model_writer=model,
        model_type="bpe",
        vocab_size=900,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        add_dummy_prefix=space_prefix,
        num_threads=1,
        minloglevel=2,
    )
    return model.getvalue()


@pytest.mark.parametrize("space_prefix", [True, False])
def test_sentencepiece_model(space_prefix, tmp_path):
    model = train_sentencepiece(space_prefix)
    files = {"tokenizer.model": model, "tokenizer_config.json": {"bos_token": "<s>"}}
    expected = sentencepiece.SentencePieceProcessor(model_proto=model).encode(TEXT + UNSEEN)
    assert token_ids(gguf_with(tmp_path, files), TEXT + UNSEEN) == [1, *expected]


def as_tokenizer_json(model):
    """Every way to make a piece from two others is a merge, in the order of the pieces' scores."""
    pieces = sentencepiece.SentencePieceProcessor(model_proto=model)
    vocab = {pieces.id_to_piece(number): number for number in range(len(pieces))}
    splits = [(piece[:cut], piece[cut:]) for piece in vocab for cut in range(1, len(piece))]
    merges = [pair for pair in splits if pair[0] in vocab and pair[1] in vocab]
    tokenizer = Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>"])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return tokenizer


@pytest.mark.parametrize("with_model", [False, True])
@pytest.mark.parametrize("style", ["llama2", "metaspace", "gemma"])
def test_byte_fallback_json(style, with_model, tmp_path):
    model = train_sentencepiece(style != "gemma")
    tokenizer = as_tokenizer_json(model)
    spaces = normalizers.Replace(" ", "▁")
    text = TEXT + UNSEEN
    if style == "llama2":
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), spaces])
    elif style == "metaspace":
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    else:
        tokenizer.normalizer = spaces
        tokenizer.add_tokens([AddedToken(added, normalized=False) for added in ("\n\n", "<table>")])
        text += "</s> a <table>"
    files = {
        "tokenizer.json": tokenizer.to_str().encode(),
        "tokenizer_config.json": {"bos_token": "<s>"},
    } | ({"tokenizer.model": model} if with_model else {})
    assert token_ids(gguf_with(tmp_path, files), text) == tokenizer.encode(text).ids


def test_tokens_that_swallow_spaces_as_in_phi3(tmp_path):
    tokenizer = as_tokenizer_json(train_sentencepiece(space_prefix=False))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.add_special_tokens([END, AddedToken("<|user|>", rstrip=True, normalized=False)])
    files = {
        "tokenizer.json": tokenizer.to_str().encode(),
        "tokenizer_config.json": {"bos_token": "<s>"},
    }
    text = "<|user|>\n The ferry"
    assert token_ids(gguf_with(tmp_path, files), text) == tokenizer.encode(text).ids


def test_a_folder_named_after_phi3_loads_with_another_vocabulary(tmp_path):
    convert(tiny_llama().write(tmp_path / "Phi-3-distilled"), tmp_path / "model.gguf")
    assert llama.token_ids(tmp_path / "model.gguf", "he") == [257]
