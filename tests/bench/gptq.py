"""Compares gptq with AWQ, and qat with the codes that it starts from, in bench.awq's manner."""

import os
import statistics
import sys
import tempfile
from pathlib import Path

import torch

from bench import inputs
from bench.awq import FLAGS, divergences, load, parse_options, windows_of
from bench.report import Report
from support.programs import quantplan_json

HELD_OUT_SHARE = 8
# Each is a share of the row before it.
MAX_RATIOS = {"qat": 0.95, "gptq": 1.0}


def main() -> int:
    options = parse_options(__doc__)
    source, samples = inputs.smollm2(options.model), options.samples or 64
    torch.set_num_threads(options.threads)
    texts = inputs.evaluation_texts()
    windows = [windows_of(source, text, options.chunks) for text in texts.values()]
    runs = {
        "qat's start": ("best", samples - max(samples // HELD_OUT_SHARE, 1)),
        "qat": ("qat", samples),
        "awq": ("awq", samples),
        "gptq": ("gptq", samples),
    }
    report = Report(
        f"KL divergence of SmolLM2-{options.model}, {options.chunks} chunks a text",
        *("codes".rjust(11), "seconds", *texts, "mean", "ratio", "target"),
    )
    original, means = load(source), []
    for name, (method, count) in runs.items():
        with tempfile.TemporaryDirectory() as folder:
            output, cold = Path(folder) / "output", os.environ | {"XDG_CACHE_HOME": folder}
            flags = [*FLAGS, "--method", method, "--samples", count, "--threads", options.threads]
            seconds = quantplan_json("run", source, *flags, "-o", output, env=cold)["seconds"]
            model = load(output)
            scores = [divergences(original, [model], some)[0] for some in windows]
        means.append(statistics.mean(scores))
        cells = [name, f"{seconds:.0f}", *(f"{score:.4f}" for score in [*scores, means[-1]])]
        if most := MAX_RATIOS.get(name):
            ratio = means[-1] / means[-2]
            report.row(*cells, f"{ratio:.3f}", f"< {most}", met=ratio < most)
        else:
            report.row(*cells, "", "")
    return int(report.missed)


if __name__ == "__main__":
    sys.exit(main())
