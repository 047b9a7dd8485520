"""Text to run a model on, from files as people save them."""

import pytest

from support.programs import run
from support.tokens import DRIVER, sequences, token_ids

TEXT = "".join(f"line {number}: naïve 渡し船 <|im_end|>\n" for number in range(60))
LONG = "so many words " * 80


def saved(path, data):
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_byte_order_mark_and_line_ends_change_nothing(encoding, tmp_path):
    plain = saved(tmp_path / "plain.txt", TEXT.encode())
    windows = saved(
        tmp_path / "windows.txt", f"\ufeff{TEXT}".replace("\n", "\r\n").encode(encoding)
    )
    ids, warnings = sequences("demo", plain, 2)
    assert len(ids) == 1024 and not warnings
    assert sequences("demo", windows, 2)[0] == ids


def test_plain_text_has_no_control_tokens(tmp_path):
    [control] = token_ids("demo", "<|im_end|>", tmp_path)
    assert control not in sequences("demo", saved(tmp_path / "a.txt", TEXT.encode()), 1)[0]


@pytest.mark.parametrize("line", ["渡し船は出た。\n", '{"text": "渡し船は出た。"}\n'])
def test_only_the_start_of_a_huge_file_is_read(line, tmp_path):
    path = saved(tmp_path / "huge", line.encode() * 2000)
    expected = sequences("demo", path, 50)[0][:1024]
    with path.open("ab") as file:
        file.truncate(1 << 34)
    assert sequences("demo", path, 2) == (expected, {})


def test_the_built_in_text_outlasts_calibration():
    ids, warnings = sequences("demo", "default", 72)
    assert len({tuple(ids[start : start + 512]) for start in range(0, len(ids), 512)}) == 72
    assert not warnings


def test_fewer_sequences_of_the_built_in_text_are_its_first():
    assert sequences("demo", "default", 2)[0] == sequences("demo", "default", 72)[0][:1024]


def test_too_little_text_is_reported(tmp_path):
    ids, warnings = sequences("demo", saved(tmp_path / "a.txt", LONG.encode()), 64)
    assert len(ids) == 512 and "1 sequence of 512 tokens, not 64" in warnings["short-calibration"]


@pytest.mark.parametrize(
    "name, data, message",
    [
        ("a.txt", b"", "a.txt: has 0 tokens, and one sequence takes 512"),
        (
            "a.txt",
            TEXT.encode("utf-16-le"),
            "a.txt:1: is not text in UTF-8, since it has a NUL byte",
        ),
        ("a.txt", "one\ncafé noir".encode("cp1252"), "a.txt:2: is not text in UTF-8"),
        ("a.jsonl", b'{"text": "a"}\n\n{"text": a}', "a.jsonl:3:10: "),
        ("a.jsonl", b'{"text": "a"}\n{"rating": 5}', "a.jsonl:2: has no text"),
        ("a.jsonl", b'{"messages": [{"from": "human"}]}', "a.jsonl:1: has a message that"),
        ("a.json", b'[\n{"text": "a"}\n', "a.json:3:1: ',' expected"),
    ],
    ids=range(7),
)
def test_refusals(name, data, message, tmp_path):
    assert message in run(DRIVER, "demo", saved(tmp_path / name, data), 1, status=1).stderr
