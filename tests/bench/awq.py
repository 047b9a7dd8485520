"""Compares AWQ's KL divergence with round-to-nearest's, at 4 bits in asymmetric groups of 64.

Both are written as compressed-tensors and run by transformers, on texts that calibration never saw.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from bench import inputs
from bench.report import Report
from support.programs import quantplan_json

FLAGS = "--format compressed-tensors --type int4 --scheme asymmetric --group-size 64".split()
MAX_RATIO = 0.6


def load(folder: Path) -> Any:
    loader: Any = AutoModelForCausalLM
    model, report = loader.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"], report
    return model


def predictions(model: Any, window: torch.Tensor) -> torch.Tensor:
    """Over the second half, as llama-perplexity scores."""
    logits: torch.Tensor = model(window[None], logits_to_keep=len(window) // 2).logits
    return logits[0, :-1].log_softmax(-1)


@torch.no_grad()
def divergences(original: Any, others: list[Any], windows: torch.Tensor) -> list[float]:
    means = [0.0] * len(others)
    for window in windows:
        expected = predictions(original, window)
        for index, other in enumerate(others):
            terms = expected.exp() * (expected - predictions(other, window))
            means[index] += float(terms.sum(-1).mean()) / len(windows)
    return means


def windows_of(source: Path, text: Path, count: int) -> torch.Tensor:
    ids = AutoTokenizer.from_pretrained(source)(text.read_text(), verbose=False)["input_ids"]
    return torch.tensor(ids).unfold(0, inputs.CHUNK_TOKENS, inputs.CHUNK_TOKENS)[:count]


def parse_options(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", choices=inputs.SIZES, default="135M", help="the size of SmolLM2")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--samples", type=int, help="to calibrate on, instead of the default")
    parser.add_argument("--chunks", type=int, default=8, help="of 512 tokens, from each text")
    return parser.parse_args()


def main() -> int:
    options = parse_options(__doc__)
    source = inputs.smollm2(options.model)
    torch.set_num_threads(options.threads)
    samples = ["--samples", options.samples] if options.samples else []
    with tempfile.TemporaryDirectory() as folder:
        plain, awq = Path(folder) / "plain", Path(folder) / "awq"
        run = ["run", source, *FLAGS, "--threads", options.threads]
        quantplan_json(*run, "--method", "rtn", "-o", plain)
        cold = os.environ | {"XDG_CACHE_HOME": folder}
        seconds = quantplan_json(*run, "--method", "awq", *samples, "-o", awq, env=cold)["seconds"]
        original, others = load(source), [load(plain), load(awq)]

        report = Report(
            f"KL divergence of SmolLM2-{options.model}, {options.chunks} chunks a text; "
            f"AWQ took {seconds:.0f} s",
            *("text".rjust(9), "plain", "AWQ", "ratio", "target"),
        )
        for name, text in inputs.evaluation_texts().items():
            windows = windows_of(source, text, options.chunks)
            rounded, searched = divergences(original, others, windows)
            ratio = searched / rounded
            cells = [f"{rounded:.4f}", f"{searched:.4f}", f"{ratio:.3f}", f"<= {MAX_RATIO}"]
            report.row(name, *cells, met=ratio <= MAX_RATIO)
    return int(report.missed)


if __name__ == "__main__":
    sys.exit(main())
