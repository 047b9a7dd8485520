"""Asks llama.cpp what it makes of a GGUF file."""

import json
import os
import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from support.programs import llama

THREADS = ("--threads", os.environ.get("LLAMA_ARG_THREADS", "2"))


def token_ids(model: Path, text: str) -> list[int]:
    """With the BOS token, if the file asks for one."""
    prompt = model.with_suffix(".txt")
    prompt.write_bytes(text.encode())
    printed = llama("tokenize", "-m", model, "-f", prompt, "--ids", "--no-escape").stdout
    return list(json.loads(printed))


def last_logits(model: Path, text: str, *flags: object) -> tuple[list[int], NDArray[np.float32]]:
    """The text's ids and the logits after the last, computed in float32 throughout."""
    folder = model.with_suffix(".logits")
    exact = ("--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off")
    saving = ("--save-logits", "--logits-output-dir", folder)
    llama("debug", "-m", model, "-p", text, "--threads", "1", *exact, *saving, *flags)
    ids = np.fromfile(folder / f"llamacpp-{model.stem}-tokens.bin", np.int32)
    return list(ids.tolist()), np.fromfile(folder / f"llamacpp-{model.stem}.bin", np.float32)


def perplexity(model: Path, text: Path, window: int, windows: int) -> float:
    """Over the second half of each window."""
    sizes = ("--ctx-size", window, "--batch-size", window, "--chunks", windows)
    done = llama("perplexity", "-m", model, "-f", text, "--no-escape", *sizes, *THREADS)
    found = re.search(r"Final estimate: PPL = ([\d.]+)", done.stdout + done.stderr)
    assert found, done.stderr[-3000:]
    return float(found[1])


def answer(model: Path, question: str, tokens: int) -> str:
    """The most likely reply, through the file's own chat template."""
    chat = ("--jinja", "--conversation", "--single-turn", "--no-display-prompt")
    sampling = ("--temp", "0", "--predict", tokens, "--ctx-size", "512")
    return llama("completion", "-m", model, "-p", question, *chat, *sampling, *THREADS).stdout
