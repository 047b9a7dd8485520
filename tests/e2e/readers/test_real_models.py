"""Trained models, and the demo, work in llama.cpp once converted."""

import difflib
import inspect
import math
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

from support.folders import convert
from support.llama import answer, last_logits, perplexity
from support.programs import QUANTPLAN, RTN, quantplan, quantplan_json, real_model

WINDOW, WINDOWS = 256, 2


def transformers_perplexity(folder, text):
    ids = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
    windows = torch.tensor(ids[: WINDOW * WINDOWS]).view(WINDOWS, WINDOW)
    sees = (folder / "preprocessor_config.json").exists()
    maker = AutoModelForImageTextToText if sees else AutoModelForCausalLM
    model = maker.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        logits = model(windows).logits[:, WINDOW // 2 : -1]
    targets = windows[:, WINDOW // 2 + 1 :]
    return math.exp(torch.nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten()))


@pytest.fixture
def gguf(tmp_path):
    """Removed afterwards, since pytest keeps its folders and these files are large."""
    yield tmp_path / "model.gguf"
    (tmp_path / "model.gguf").unlink(missing_ok=True)


@pytest.mark.parametrize(
    ("repository", "tolerance"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", 0.002),
        ("HuggingFaceTB/SmolVLM-256M-Instruct", 0.002),
        ("openai-community/gpt2", 0.002),
        ("ibm-granite/granite-4.0-350m", 0.002),
        ("EleutherAI/pythia-160m", 0.01),  # llama.cpp lacks the exact GELU
    ],
)
def test_perplexity_is_that_of_transformers(repository, tolerance, gguf, tmp_path):
    folder = real_model(repository)
    text = tmp_path / "text.txt"
    text.write_text(" ".join(f"{difflib.SequenceMatcher.__doc__} {difflib.Differ.__doc__}".split()))
    convert(folder, gguf, "--mmproj=none")
    expected = transformers_perplexity(folder, text.read_text())
    assert perplexity(gguf, text, WINDOW, WINDOWS) == pytest.approx(expected, rel=tolerance)


def test_best_loses_less_than_gptq(gguf, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    folder, text = real_model("HuggingFaceTB/SmolLM2-135M-Instruct"), tmp_path / "text.txt"
    text.write_text(inspect.getsource(difflib))

    def kld(method):
        flags = ("--type=Q4_0", "--calibration=built-in", "--samples=4", "--force")
        quantplan("run", folder, f"--method={method}", *flags, "-o", gguf)
        return quantplan_json("compare", folder, gguf, "--text", text, "--samples=4")["kld"]

    assert kld("best") < kld("gptq")


def test_a_quantized_model_chats(gguf):
    convert(real_model("HuggingFaceTB/SmolLM2-360M-Instruct"), gguf, type_name="Q4_K_M")
    # Asked for a capital, this model is about as likely to apologise as to answer, even in BF16.
    # For these questions its first token is clear.
    for question, word in [
        ("What is the opposite of hot?", "cold"),
        ("What color is a ripe banana?", "yellow"),
        ("What is the largest ocean?", "Pacific"),
    ]:
        reply = answer(gguf, question, tokens=64)
        assert word in reply and "[end of text]" in reply, reply


def test_a_mixture_of_experts_runs_whole_and_in_parts(gguf, tmp_path):
    folder = real_model("ibm-granite/granite-3.1-1b-a400m-instruct")
    convert(folder, gguf, *RTN, type_name="Q4_K_M")
    assert "Paris" in answer(gguf, "What is the capital of France?", tokens=12)
    text = tmp_path / "text.txt"
    text.write_text(" ".join(difflib.SequenceMatcher.__doc__.split()))
    with tempfile.TemporaryDirectory(dir=tmp_path) as parts:
        command = [
            QUANTPLAN,
            "run",
            folder,
            *RTN,
            "-o",
            f"{parts}/p.gguf",
            "--quiet",
            "--threads=1",
        ]
        processes = [subprocess.Popen([*command, f"--part={part}/3"]) for part in (1, 2, 3)]
        assert [process.wait() for process in processes] == [0, 0, 0]
        first = Path(parts) / "p-00001-of-00003.gguf"
        assert perplexity(first, text, 64, 1) == perplexity(gguf, text, 64, 1)


def test_the_demo_runs(gguf):
    convert("demo", gguf, type_name="Q4_K_M")
    _, logits = last_logits(gguf, "hello there")
    assert np.isfinite(logits).all() and logits.std() > 0.5
    assert len(answer(gguf, "hello there", tokens=16).strip()) >= 16
