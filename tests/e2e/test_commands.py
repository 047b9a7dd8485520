"""The command line's contract: what each command prints, where, and with what status."""

import os
import pty
import re
import signal
import subprocess
from pathlib import Path

import pytest

from support.batch import UP, gguf_model, llama_folder, noise, refusal
from support.files import hole, write_gguf
from support.programs import QUANTPLAN, quantplan, quantplan_json

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def test_types_gives_true_bits_and_entrenars_figures():
    types = {row["name"]: row for row in quantplan_json("types", "--bytes", 10**9)["types"]}
    assert {
        name: (row["bits_per_weight"], row["nominal_bits"], row["quality"])
        for name, row in types.items()
        if "quality" in row
    } == {
        "Q2_K": (2.625, 2.5, 50),
        "Q3_K_M": (3.4375, 3.5, 65),
        "Q4_K_M": (4.5, 4.5, 78),
        "Q5_K_M": (5.5, 5.5, 85),
        "Q6_K": (6.5625, 6.5, 92),
        "Q8_0": (8.5, 8, 97),
        "F16": (16, 16, 100),
        "F32": (32, 32, 100),
    }
    assert types["Q4_K_M"]["estimated_bytes"] == 140624992
    assert all(row["suits"] for row in types.values())
    table = quantplan("types", "--bytes", "1GB").stdout
    assert re.search(r"^Q4_K_M +Q4_K +4.5 +4.5 +78 +140624992 ", table, re.MULTILINE)


def test_inspect_lists_metadata_and_tensors():
    metadata = {"general.architecture": "llama", "note": "a\x1b[2J" + "é" * 100}
    model = write_gguf(Path("m.gguf"), metadata, {UP: noise(4, 256)})
    report = quantplan_json("inspect", model)
    assert report["tensors"] == [{"name": UP, "shape": [4, 256], "type": "F32", "bytes": 4096}]
    assert (report["architecture"], report["bytes"]) == ("llama", model.stat().st_size)
    shown = quantplan("inspect", model).stdout
    assert UP in shown and r"a\x1b[2J" in shown and "é..." in shown and "\x1b" not in shown
    assert "é" * 100 in quantplan("inspect", model, "--verbose").stdout
    assert "synthetic" in quantplan("inspect", "demo").stdout


@pytest.mark.parametrize("command", ["plan", "run"])
def test_json_has_the_contracts_keys(command):
    report = quantplan_json(command, llama_folder(width=32), "--measure", "--exclude", "nothing")
    assert report["format"] == "gguf" and report["warning_ids"] == ["pattern-unmatched"]
    assert report["bits_per_weight"] == pytest.approx(8 * report["bytes"] / report["weights"])
    assert report["tensors"][0]["name"] == "model.embed_tokens.weight"
    for tensor in report["tensors"]:
        assert tensor.keys() >= {"name", "shape", "type", "bytes", "reason", "nmse"}


def test_every_command_takes_the_common_flags():
    model = gguf_model({UP: noise(2, 256)})
    common = ["--threads", 2, "--isa", "baseline", "--quiet", "--verbose"]
    for words in (["plan", model], ["run", model], ["compare", model, model], ["inspect", model]):
        assert quantplan_json(*words, *common)["tensors"][0]["name"] == UP
    assert quantplan_json("types", *common)["types"]


def test_a_run_ends_with_a_summary_unless_it_is_quiet():
    model = llama_folder(width=32)
    done = quantplan("run", model, "-o", "my model.gguf")
    assert f"({Path('my model.gguf').stat().st_size} bytes)" in done.stdout
    assert "llama-completion -m 'my model.gguf'" in done.stdout
    done = quantplan("run", gguf_model({UP: noise(2, 256)}), "--quiet")
    assert not done.stdout and not done.stderr


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "needs a terminal"),
        ("convert demo", "not a command"),
        ("plan", "name a model"),
        ("plan demo demo", "unexpected argument"),
        ("plan demo --model demo", "keep one"),
        ("plan demo --exclued x", "did you mean --exclude?"),
        ("plan demo --budget 4GiB", "did you mean --size?"),
        ("plan demo --fit 4GiB -c 512", "did you mean --context?"),
        ("quantize -c awq.yaml", "quantplan run FILE"),
        ("run --config awq.yaml", "quantplan run FILE"),
        ("plan demo --type fp8_scaled", "type fp8 with format comfyui"),
        ("plan demo --type NVFP4A16", "type nvfp4"),
        ("plan demo --fit 8G", "could be 8GB or 8GiB"),
        ("plan demo --context 8k", "did you mean 8192?"),
        ("demo --size 4 GB", "a size is one word"),
        ("plan demo --type", "needs a value"),
        ("plan demo --pure=1", "takes no value"),
        ("plan demo --set q_proj", "PATTERN=TYPE"),
        ("plan demo --exclude re:(", "--exclude"),
        ("plan demo --format onnx", "gguf"),
        ("plan demo --threads 0", "--threads"),
        ("plan demo --isa mmx", "baseline"),
        ("inspect demo --type Q8_0", "does not apply"),
        ("compare demo", "missing"),
        ("types --bytes lots", "not a size"),
    ],
)
def test_wrong_usage_exits_with_2(line, words):
    assert words in refusal(*line.split(), status=2)


def test_failures_exit_with_1():
    assert "absent.gguf" in refusal("plan", "absent.gguf")
    with open("/dev/full", "w") as full:
        done = subprocess.run([QUANTPLAN, "types"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1 and "standard output" in done.stderr


def test_a_terminal_shows_a_bar_with_rate_and_time_left():
    model = gguf_model({UP: hole("F16", 2**21, 2**13)})
    ours, theirs = pty.openpty()
    command = [QUANTPLAN, "plan", model, "--measure", "--threads=1"]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stderr=theirs, env=environment) as process:
        os.close(theirs)
        try:
            shown = b""
            while b"left" not in shown:
                shown += os.read(ours, 1000)
        finally:
            process.send_signal(signal.SIGTERM)
    os.close(ours)
    assert re.match(rb"\rMeasuring \[[#-]{20}\] +\d+% +\S+ weights/s .* left", shown)
