"""The models, texts and importance matrices of the benchmarks.

What is slow to make is kept under CACHE/bench. Delete that folder to make it all again.
"""

import argparse
import hashlib
import inspect
import os
import sys
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics

from support.programs import CACHE, llama, outside_data, quantplan, real_model

SIZES = ["135M", "360M", "1.7B"]
GRANITE = "granite-4.0-350m"
CHUNK_TOKENS = 512


def add_model_options(parser: argparse.ArgumentParser, size: str) -> None:
    parser.add_argument("--model", choices=SIZES, default=size, help="the size of SmolLM2")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--calibration-chunks", type=int, default=8, metavar="N")


def smollm2(size: str) -> Path:
    return real_model(f"HuggingFaceTB/SmolLM2-{size}-Instruct")


def cached(name: str, make: Callable[[Path], object]) -> Path:
    """`make` writes under another name, so that an interrupted run leaves no file to trust."""
    path = CACHE / "bench" / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"partial-{os.getpid()}-{name}")
        try:
            make(partial)
            partial.rename(path)
        finally:
            partial.unlink(missing_ok=True)
    return path


def fingerprint(text: Path) -> str:
    return hashlib.sha256(text.read_bytes()).hexdigest()[:8]


def bf16_gguf(size: str) -> Path:
    """Of a size of SmolLM2, or of GRANITE."""

    def convert(path: Path) -> None:
        folder = real_model(f"ibm-granite/{GRANITE}") if size == GRANITE else smollm2(size)
        quantplan("run", folder, "--type", "BF16", "-o", path)

    return cached(f"{size}-BF16.gguf", convert)


def wikipedia(name: str) -> Path:
    path = outside_data(f"texts/{name}.txt")
    if path is None or not path.exists():
        sys.exit(f"set QUANTPLAN_DATA to a folder that holds Wikipedia text in texts/{name}.txt")
    return path


def evaluation_texts() -> dict[str, Path]:
    """Code and prose come from Python itself: a module's source, and the language reference."""
    prose = "\n".join(topics[name] for name in ("types", "execmodel", "specialnames"))
    return {
        "Wikipedia": wikipedia("evaluation"),
        "code": cached("code.txt", lambda path: path.write_text(inspect.getsource(argparse))),
        "prose": cached("prose.txt", lambda path: path.write_text(" ".join(prose.split()))),
    }


def importance_matrix(size: str, chunks: int, threads: int) -> Path:
    text = wikipedia("calibration")
    options = ["-f", text, "-c", CHUNK_TOKENS, "--chunks", chunks, "-t", threads, "--no-ppl"]
    return cached(
        f"{size}-imatrix-{fingerprint(text)}-{chunks}.gguf",
        lambda path: llama("imatrix", "-m", bf16_gguf(size), *options, "-o", path),
    )


def own_importance_matrix(size: str, chunks: int, threads: int) -> Path:
    """Quicker to make, and needs no outside text."""
    options = ["--samples", chunks, "--threads", threads]
    return cached(
        f"{size}-own-imatrix-{chunks}.gguf",
        lambda path: quantplan("calibrate", bf16_gguf(size), *options, "-o", path),
    )
