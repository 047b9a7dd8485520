"""tekken.json and tiktoken files, which rank their tokens and list no merges."""

from pathlib import Path

import pytest

from support.batch import refusal
from support.folders import byte_tokens, converted, tiny_llama
from support.kinds import RANKED, tekken_file, tiktoken_file

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
MERGES = ["h e", "Ġ t", "t h", "Ġt he", "Ã ©", "1 2"]
CONTROL, COUNT = 3, len(RANKED)


def written(files, **config):
    folder = tiny_llama(blocks=1, rows=300)
    folder.config |= {"bos_token_id": None, "eos_token_id": None, **config}
    folder.files = files
    return folder.write(Path("model"))


def tokenizer_keys(files, **config):
    metadata = converted(written(files, **config))[0].metadata
    return {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}


def test_tekken_puts_special_tokens_first_and_stops_at_its_size():
    found = tokenizer_keys({"tekken.json": tekken_file(RANKED, 24 + COUNT - 1, 24)})
    assert found["tokens"][:4] == ["<unk>", "<s>", "</s>", "[INST]"]
    assert found["tokens"][23:280] == ["<SPECIAL_23>", *byte_tokens()]
    assert found["token_type"][:25] == [CONTROL] * 24 + [1]
    assert (found["pre"], found["merges"]) == ("tekken", MERGES[:-1])
    assert (found["bos_token_id"], found["eos_token_id"], found["add_bos_token"]) == (1, 2, True)


def test_tekken_may_list_its_special_tokens():
    tekken = tekken_file(RANKED, 300, 5)
    texts = ["<unk>", "<s>", "</s>", "[THINK]"]
    tekken["special_tokens"] = [{"rank": rank, "token_str": t} for rank, t in enumerate(texts)][
        ::-1
    ]
    assert tokenizer_keys({"tekken.json": tekken})["tokens"][:5] == [*texts, "<SPECIAL_4>"]


@pytest.mark.parametrize("name", ["tokenizer.model", "tiktoken.model", "own.tiktoken"])
def test_tiktoken_takes_its_special_tokens_from_the_config(name):
    config = {"eos_token": "<end>", "added_tokens_decoder": {COUNT + 1: {"content": "<end>"}}}
    lines = tiktoken_file(RANKED).replace(b"\n", b"\r\n")
    found = tokenizer_keys({name: lines, "tokenizer_config.json": config})
    assert found["tokens"][:256] == byte_tokens() and found["merges"] == MERGES
    assert (found["pre"], found["eos_token_id"]) == ("llama-bpe", COUNT + 1)


def test_tiktoken_appends_the_tokens_that_the_config_only_names():
    config = {"eos_token": "<end>", "bos_token": "<start>", "additional_special_tokens": ["<a>"]}
    files = {"tokenizer.model": tiktoken_file(RANKED), "tokenizer_config.json": config}
    assert tokenizer_keys(files)["tokens"][COUNT : COUNT + 3] == ["<a>", "<start>", "<end>"]


def test_qwens_tiktoken_is_known_by_its_name():
    found = tokenizer_keys({"qwen.tiktoken": tiktoken_file(RANKED)})
    assert (found["pre"], found["eos_token_id"]) == ("qwen2", COUNT)
    assert found["tokens"][COUNT + 2] == "<|im_end|>"


OWN_CODE = {"auto_map": {"AutoTokenizer": ["own.Tokenizer", None]}, "eos_token": "<end>"}


@pytest.mark.parametrize(
    "files, words",
    [
        ({"tokenizer.model": b"IQ== 0\nIg==\n"}, "tokenizer.model:2: expected a token"),
        ({"a.tiktoken": tiktoken_file([b"a" * 2000])}, "up to 1024 bytes"),
        ({"a.tiktoken": b"IQ== 0\nIg== 0\n"}, "two tokens have id 0"),
        ({"a.tiktoken": b"", "b.tiktoken": b""}, "has both a.tiktoken and b.tiktoken"),
        (
            {"a.tiktoken": tiktoken_file(RANKED), "tokenizer_config.json": OWN_CODE},
            "--pre-tokenizer",
        ),
        ({"tekken.json": {"vocab": [{"token_bytes": "?"}]}}, "token_bytes in Base64"),
        ({"tekken.json": {"vocab": [], "special_tokens": [{"rank": 1}]}}, "needs a token_str"),
        ({"tekken.json": tekken_file(RANKED, 400, 100)}, "has only 300 rows"),
    ],
)
def test_a_bad_vocabulary_is_refused(files, words):
    assert words in refusal("run", written(files), "-o", "out.gguf")
