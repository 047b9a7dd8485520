"""Calibration data in the layouts, formats and places in which people have it."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import re
import subprocess
import tarfile
import zipfile
from pathlib import Path

import pytest

from support.files import read_gguf
from support.folders import END, END_ID, tiny_llama
from support.patience import PATIENCE
from support.programs import quantplan, run
from support.templates import record_job, render_all
from support.tokens import DRIVER, sequences

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

TEMPLATE = (
    "{% for t in tools or [] %}(has {{ t.function.name }}){% endfor %}"
    "{% for m in messages %}<{{ m.role }}>"
    "{% if m.reasoning_content %}({{ m.reasoning_content }}){% endif %}{{ m.content }}"
    "{% for c in m.tool_calls %}{{ c.function.name }}:{{ c.function.arguments.port }}{% endfor %}"
    "{% endfor %}{{ eos_token }}"
)
TEXTS = [f'{number}. "Ferry," she said;\tnaïve\n渡し船' for number in range(400)]
JOINED = "\n\n".join(TEXTS)


def model(template=None, adds_bos=False):
    folder = tiny_llama(blocks=1)
    settings = {"bos_token": END, "eos_token": END, "add_bos_token": adds_bos}
    folder.files["tokenizer_config.json"] = settings
    if adds_bos:
        start = {"SpecialToken": {"id": END, "type_id": 0}}
        folder.files["tokenizer.json"]["post_processor"] = {
            "type": "TemplateProcessing",
            "single": [start, {"Sequence": {"id": "A", "type_id": 0}}],
            "special_tokens": {END: {"id": END, "ids": [END_ID], "tokens": [END]}},
        }
    if template:
        folder.files["chat_template.jinja"] = template.encode()
    return folder.write(Path("model"))


def saved(name, data):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def decoded(ids):
    pieces = [*(bytes([byte]) for byte in range(256)), b" t", b"he", END.encode()]
    return b"".join(pieces[id_] for id_ in ids).decode(errors="ignore")


def seen(path, samples=1, **settings):
    """The text that the model is run on."""
    ids, warnings = sequences(model(**settings), path, samples)
    assert len(ids) == 512 * samples and not warnings
    return decoded(ids)


def refusal(path, **settings):
    return run(DRIVER, model(**settings), path, 1, status=1).stderr


RECORDS = [{"id": 1 << 70, "tags": ["a"], "text": text} for text in TEXTS]
ROWS = [["id", "Text", "label"], *([number, text, "x"] for number, text in enumerate(TEXTS))]
EMPTY = [None, {}, "", [], {"text": None}, {"text": " \n", "id": 1}, {"text": float("nan")}]
FILES = {
    "a.jsonl": lines(RECORDS),
    "blank-lines.jsonl": "\r\n\r\n".join(map(json.dumps, RECORDS)).encode("utf-8-sig"),
    "empty.jsonl": lines([*EMPTY, RECORDS[0], *EMPTY, {"messages": []}, *RECORDS[1:]]),
    "array.json": json.dumps(RECORDS),
    "indented.json": json.dumps([None, *RECORDS], indent=2, ensure_ascii=False).encode("utf-16"),
    "strings.json": json.dumps(TEXTS),
    "wrapped.json": json.dumps({"version": 1, "tags": ["a"], "rows": RECORDS}),
    "splits.json": json.dumps({"train": TEXTS[:3], "test": RECORDS[3:]}),
    "columns.json": json.dumps({"id": [*range(len(TEXTS))], "content": TEXTS}),
    "pandas.json": json.dumps({"text": dict(enumerate(TEXTS))}),
    "dialogue.jsonl": lines({"dialogue": text, "id": 1} for text in TEXTS),
    "content.jsonl": lines({"path": "a.c", "content": text} for text in TEXTS),
    "a.jsonl.gz": gzip.compress(lines(RECORDS[:5]).encode())
    + gzip.compress(lines(RECORDS[5:]).encode()),
    "a.txt.gz": gzip.compress(JOINED.encode()),
    "a.csv": table(ROWS),
    "a.csv.gz": gzip.compress(table(ROWS).encode()),
    "a.tsv": table(ROWS, delimiter="\t"),
    "excel.csv": table([ROWS[0], ["", "", ""], [], *ROWS[1:]], delimiter=";").encode("utf-8-sig"),
    "sep.csv": "sep=;\n" + table(ROWS, delimiter=";"),
    "spaced.csv": table(ROWS).replace("id,Text,", "id, Text, ").replace(',"', ', "', 1),
    "index.csv": table([["", "text"], *enumerate(TEXTS)]),
    "one-column.csv": table([text] for text in ["text", *TEXTS]),
}


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_text_under_any_name(name):
    for path in name, "data.txt":
        assert JOINED.startswith(seen(saved(path, FILES[name]), 3))


def test_a_table_may_have_a_title_and_unquoted_text():
    rows = "Ferries, 2024\n\nid\ttext\n" + '1\t"Go," she said\n' * 99
    assert seen(saved("a.tsv", rows)).startswith('"Go," she said\n\n"Go')
    assert seen(saved("a.csv", "text\n" + "one, two\n" * 99)).startswith("one, two\n\none")


@pytest.mark.parametrize(
    "start",
    [
        "[1] A note\n",
        "{{Infobox}}\n",
        '{"a": 1} is an object\n',
        "Well, then\n" * 9,
        "\tindented\n" * 9,
        "A table:\nid,text\n1,a\n2,b\n3,c\n",
        "text\nis one, and more\n",
        "x" * 256 + "mustard",
    ],
    ids=range(8),
)
def test_prose_stays_prose(start):
    assert (start + JOINED).startswith(seen(saved("a.txt", start + JOINED)))


@pytest.mark.parametrize("start", ["[", '{"version": 1, "data": ['])
def test_only_the_start_of_a_huge_array_is_read(start):
    path = saved("a.json", start + (json.dumps(RECORDS)[1:-1] + ", ") * 70)
    os.truncate(path, 1 << 34)
    assert JOINED.startswith(seen(path))


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


def shared(*turns):
    return [{"from": speaker, "value": value} for speaker, value in turns]


Q, A = turn("user", "Q"), turn("assistant", "A")
PAIR, WITH_CONTEXT = "<user>Q<assistant>A", "<user>Q\n\nC<assistant>A"
THOUGHT = "<user>Q<assistant>(R)A"
TOOLS = [{"type": "function", "function": {"name": "f"}}]
FUNCTION = {"name": "f", "arguments": '{"port": "P"}'}
CALLED = "(has f)<user>Q<assistant>f:P<tool>T"
CALL = turn("assistant", None, tool_calls=[{"type": "function", "function": FUNCTION}])
PARTS = [{"type": "image"}, {"type": "text", "text": "Q"}, {"type": "text", "content": "!"}]
THINKING = [{"type": "thinking", "thinking": "R"}, {"type": "text", "text": "A"}]
USE = {"type": "tool_use", "id": "1", "name": "f", "input": {"port": "P"}}
USED = [turn("assistant", [USE]), turn("user", [{"type": "tool_result", "content": "T"}])]
LAYOUTS = [
    ({"messages": [Q, A], "prompt": "Q", "text": None}, PAIR),
    ([Q, A], PAIR),
    ({"messages": json.dumps([Q, A])}, PAIR),
    ({"messages": [Q, None, A | {"tool_calls": None}]}, PAIR),
    ({"messages": [turn("developer", "S"), turn("user", PARTS)]}, "<system>S<user>Q!"),
    ({"messages": [Q, A | {"reasoning_content": "R"}]}, THOUGHT),
    ({"messages": [Q, A | {"thinking": "R"}]}, THOUGHT),
    ({"messages": [Q, turn("assistant", THINKING)]}, THOUGHT),
    ({"messages": [Q, CALL, turn("tool", "T")], "tools": TOOLS}, CALLED),
    ({"messages": [turn("tool", {"type": "fog", "km": 0.1})]}, '<tool>{"type": "fog", "km": 0.1}'),
    ({"messages": [Q, *USED], "tools": TOOLS}, CALLED),
    ({"conversations": shared(("human", "Q"), ("gpt", "A")), "system": "S"}, "<system>S" + PAIR),
    (
        {
            "conversations": shared(
                ("human", "Q"), ("function_call", json.dumps(FUNCTION)), ("observation", "T")
            ),
            "tools": json.dumps(TOOLS),
        },
        CALLED,
    ),
    ({"instruction": "Q", "input": "", "output": "A"}, PAIR),
    ({"instruction": "Q", "input": "C", "output": "A"}, WITH_CONTEXT),
    ({"instruction": "Q", "output": "A", "history": [["Q", "A"]]}, PAIR * 2),
    ({"instruction": "Q", "context": "C", "response": "A", "category": "qa"}, WITH_CONTEXT),
    ({"input": "Q", "output": "A"}, PAIR),
    ({"prompt": "Q", "completion": "A"}, PAIR),
    ({"prompt": [Q], "completion": [A]}, PAIR),
    ({"prompt": "Q"}, "<user>Q"),
    ({"Question": "Q", "Answer": 42}, "<user>Q<assistant>42"),
    ({"question": "Q", "reasoning": "R", "answer": "A"}, THOUGHT),
    ({"prompt": "Q", "chosen": "A", "rejected": "B"}, PAIR),
    ({"prompt": "Q", "chosen": [Q, A], "rejected": [Q]}, PAIR),
    ({"chosen": [Q, A], "rejected": [Q]}, PAIR),
]


@pytest.mark.parametrize("record, expected", LAYOUTS, ids=range(len(LAYOUTS)))
def test_chats_go_through_the_chat_template(record, expected):
    for data in lines([record] * 70), json.dumps({"data": [record] * 70}):
        assert ((expected + END) * 70).startswith(seen(saved("data", data), template=TEMPLATE))


def test_a_table_of_chats():
    path = saved("a.csv", table([["question", "answer"], *[["Q", "A"]] * 70]))
    assert seen(path, template=TEMPLATE).startswith((PAIR + END) * 9)
    assert END_ID in sequences("model", path, 1)[0]


def test_without_a_template_nothing_of_a_chat_is_lost():
    chat = {"messages": [Q, CALL | {"thinking": "R"}, turn("tool", "T")]}
    path = saved("a.jsonl", lines([chat, {"prompt": "Q", "completion": "A"}] * 20))
    call = '{"name": "f", "arguments": {"port": "P"}}'
    assert seen(path).startswith(f"user: Q\nassistant: R\n{call}\ntool: T\n\nQ\n\nA\n\nuser")


def test_bos_is_never_doubled():
    """Some chat starts at each place of a sequence, the second included."""
    path = saved("a.jsonl", lines([{"prompt": "QQ"}] * 999))
    folder = model("{{ bos_token }}{{ messages[0].content }}", adds_bos=True)
    ids, _ = sequences(folder, path, 4)
    for start in range(0, 4 * 512, 512):
        assert ids[start] == END_ID != ids[start + 1]
    assert decoded(ids[:6]) == f"{END}QQ{END}QQ"


@pytest.mark.parametrize(
    "template, expected",
    [
        ("{% for p in m.content %}{{ p.text }}{% endfor %}", "SQT"),
        ("{{ raise_exception('no') if m.role == 'system' else m.content }}", "S\n\nQT"),
        ("{% for c in m.tool_calls %}{{ '' + c.function.arguments }}{% endfor %}", '{"port": "P"}'),
        ("{{ m.tool_calls[0].function.arguments if m.content is none }}", "{'port': 'P'}"),
    ],
    ids=["parts", "no system role", "arguments as text", "null content"],
)
def test_messages_take_the_form_that_the_template_reads(template, expected, tmp_path):
    record = {"messages": [turn("system", "S"), Q, CALL, turn("tool", "T")]}
    job = record_job("{% for m in messages %}" + template + "{% endfor %}", record)
    assert render_all([job], tmp_path) == [{"text": expected}]


def test_chats_that_the_template_rejects():
    strict = "{{ raise_exception('user first') if messages[0].role != 'user' }}" + TEMPLATE
    good, bad = {"messages": [Q, A]}, {"messages": [A]}
    ids, warnings = sequences(model(strict), saved("a.jsonl", lines([good, bad] + [good] * 40)), 1)
    assert decoded(ids).startswith((PAIR + END) * 9)
    assert re.search(r"a\.jsonl:2: .*\(line 1: user first\)", warnings["chat-rejected"])
    assert "it rejects most" in refusal(saved("a.jsonl", lines([good, bad, bad] * 40)))


def test_an_unsupported_template_is_refused_only_for_chats():
    template = "\n{% include 'other' %}"
    assert JOINED.startswith(seen(saved("a.jsonl", lines(RECORDS)), template=template))
    assert "line 2: the tag 'include' is not supported" in refusal(saved("b", lines([[Q]])))


def test_the_files_of_a_folder_take_turns():
    saved("data/10.txt", "C" * 9000)
    saved("data/2.jsonl", lines([{"text": "B" * 9000}]))
    saved("data/1/deep.txt", "A" * 99)
    for name in "README.md", ".hidden", ".git/config", "dataset_info.json", "LICENSE":
        saved(f"data/{name}", "Z" * 9000)
    Path("data/loop").symlink_to(".")
    expected = "A" * 99 + "\n\n" + "B" * 411 + "C" * 512 + "B" * 512 + "C" * 512
    assert seen("data", 4) == expected
    assert seen("data/", 2) == expected[:1024]

    saved("data/0.png", b"\x89PNG\0\0")
    ids, warnings = sequences("model", "data", 4)
    assert decoded(ids) == expected and "0.png: " in warnings["data-not-text"]
    saved("data/0.parquet", b"PAR1\0\0")
    assert "0.parquet: is a Parquet file" in refusal("data")
    assert "has no files of data" in refusal(saved("none/README", JOINED).parent)


def test_a_pipe_is_read_once_however_often_the_text_is_needed():
    """A conversion reads it for its checkpoints' key, and again to calibrate."""
    source, path = model(), saved("a.jsonl.gz", FILES["a.jsonl.gz"])
    flags = ["--type", "Q4_0", "--method", "imatrix", "--samples", 2, "--calibration"]

    def weights(name, data, **options):
        cache = os.environ | {"XDG_CACHE_HOME": str(Path(f"{name}-cache").absolute())}
        quantplan(
            "run",
            source,
            *flags,
            data,
            "-o",
            f"{name}.gguf",
            env=cache,
            timeout=PATIENCE,
            **options,
        )
        return read_gguf(Path(f"{name}.gguf")).tensors

    expected = weights("file", path)
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as writer:
        assert weights("stdin", "-", stdin=writer.stdout) == expected
    os.mkfifo("fifo")
    with subprocess.Popen(["cp", path, "fifo"]) as writer:
        assert weights("named", "fifo") == expected
    assert writer.returncode == 0
    assert weights("other", saved("b.txt", "Z" * 2000)) != expected


def test_an_endless_pipe_is_read_only_as_far_as_needed():
    with subprocess.Popen(["yes", '{"text": "AB"}'], stdout=subprocess.PIPE) as writer:
        ids = json.loads(run(DRIVER, model(), "/dev/stdin", 1, stdin=writer.stdout).stdout)
    assert decoded(ids) == "AB\n\n" * 128


def archive(kind):
    data = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(data, "w") as file:
            file.writestr("a.txt", JOINED)
    else:
        with tarfile.open(fileobj=data, mode="w:gz") as file:
            file.addfile(tarfile.TarInfo("a.txt"))
    return data.getvalue()


REFUSALS = [
    (
        b"PAR1" + JOINED.encode(),
        "data: is a Parquet file, which is not read; save it as JSON Lines",
    ),
    (b"ARROW1\0\0", "is an Arrow file"),
    (b"\x28\xb5\x2f\xfd\0", "is compressed with zstd"),
    (lzma.compress(b"a"), "is compressed with xz"),
    (bz2.compress(b"a"), "is compressed with bzip2"),
    (archive("zip"), "is a zip archive"),
    (archive("tar"), "is a tar archive"),
    (gzip.compress(JOINED.encode())[:99], "its gzip data is cut short"),
    (
        lines([{"blurb": "a", "stars": 5}] * 3),
        'data:1: has no text under a known key or column, only "blurb", "stars"',
    ),
    (
        "id,blurb\n" + "1,so many words\n" * 99,
        'data:2: has no text under a known key or column, only "id", "blurb"',
    ),
    ("id,blurb\n" + f"1,{'long ' * 999}\n" * 9, 'only "id", "blurb"'),
    (json.dumps({"data": [{"blurb": "a"}]}), 'only "blurb"'),
    ("id,text\n1,a\n2,b, c\n", "data:3: has 3 fields, and the header has 2"),
    ('id,text\n1,a\n2,"b\n', "data:3: a field's opening quote is never closed"),
    (lines([{"messages": "[{'role': 'user'}]"}]), "data:1: its messages are neither a list nor"),
]


@pytest.mark.parametrize("data, message", REFUSALS, ids=range(len(REFUSALS)))
def test_refusals(data, message):
    assert message in refusal(saved("data", data))


ASKED = [{"role": "user", "content": "Q"}]
ANSWERED = [{"role": "assistant", "content": "A"}]
PAIR = "<user>Q<assistant>A"
IN_CONTEXT = "<user>Q\n\nC<assistant>A"


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"messages": ASKED, "response": "A"}, PAIR),
        ({"conversations": ["Q", "A"]}, PAIR),
        ({"problem": "Q", "generated_solution": "A", "expected_answer": "4"}, PAIR),
        ({"input": ASKED, "output": "A", "reasoning": "on"}, PAIR),
        ({"input": {"messages": ASKED}, "preferred_output": ANSWERED}, PAIR),
        ({"prompt": json.dumps(ASKED), "completion": json.dumps(ANSWERED)}, PAIR),
        ({"contents": [{"role": "user", "parts": [{"text": "Q"}]}, *ANSWERED]}, PAIR),
        ({"question": "Q", "context": "C", "answers": {"text": ["A"], "at": [1]}}, IN_CONTEXT),
        ({"question": "Q", "context": {"contexts": ["C"]}, "long_answer": "A"}, IN_CONTEXT),
        ({"instruction": "Q", "text": "C", "output": "A"}, IN_CONTEXT),
        ({"question": "Q", "choices": ["x", "y"], "answer": 1}, "<user>Q\n\nx\ny<assistant>1"),
        ({"Question": "Q", "Complex_CoT": "R", "Response": "A"}, "<user>Q<assistant>(R)A"),
        (
            {"query": "Q", "answers": '[{"name": "f", "arguments": {"port": 1}}]', "tools": "[]"},
            "<user>Q<assistant>f:1",
        ),
    ],
)
def test_no_part_of_an_example_is_left_out(record, expected):
    assert seen(saved("a.jsonl", lines([record] * 200)), template=TEMPLATE).startswith(
        expected + END
    )


def test_messages_in_pythons_syntax_are_not_taken_for_a_prompt():
    rows = table([["prompt", "completion"], *[[str(ASKED), str(ANSWERED)]] * 9])
    assert "in double quotes" in refusal(saved("a.csv", rows))
