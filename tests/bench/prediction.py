"""Compares predicted KL divergence with llama-perplexity's, over random plans of one size."""

import argparse
import random
import statistics
import sys
import tempfile
from pathlib import Path

from bench import inputs
from bench.kld import Judge
from bench.report import Report
from support.programs import RTN, quantplan_json

MIN_CORRELATION = 0.85
SIZE_TOLERANCE = 0.02
# They fit rows of any of the models.
TYPES = ["IQ4_NL", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0"]
MAX_SHARE = 0.5


def random_rules(matrices: list[str], seed: int) -> list[str]:
    """Up to half of the matrices get any type. The budget then makes up the size with the rest."""
    chance = random.Random(seed)
    chosen = chance.sample(matrices, round(len(matrices) * chance.uniform(0, MAX_SHARE)))
    return [f"--set={name}={chance.choice(TYPES)}" for name in chosen]


def ranks(values: list[float]) -> list[float]:
    return [sum((other < own) + (other == own) / 2 for other in values) for own in values]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    inputs.add_model_options(parser, "135M")
    parser.add_argument("--plans", type=int, default=20)
    parser.add_argument("--chunks", type=int, default=4, help="of 512 tokens of Wikipedia")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    source = inputs.bf16_gguf(options.model)
    judge = Judge(options.model, inputs.wikipedia("evaluation"), options.chunks, options.threads)
    preset = quantplan_json("plan", source, "--type", "IQ4_XS", *RTN)
    size = preset["bytes"]
    matrices = [
        tensor["name"]
        for tensor in preset["tensors"]
        if tensor["name"].startswith("blk.") and len(tensor["shape"]) == 2
    ]
    flags = ["--size", size, "--method", "imatrix", "--threads", options.threads]

    report = Report(
        f"Plans for SmolLM2-{options.model} at the size of IQ4_XS, {size:,} bytes",
        *("plan", "rules", "size", "predicted", "measured"),
    )
    predicted, measured = [], []
    for seed in range(options.plans):
        rules = random_rules(matrices, seed)
        with tempfile.TemporaryDirectory() as folder:
            output = Path(folder) / "output.gguf"
            result = quantplan_json("run", source, *flags, *rules, "-o", output)
            predicted.append(result["predicted_kld"])
            measured.append(judge.divergence(output))
        share = result["bytes"] / size
        report.row(
            *(str(seed), str(len(rules)), f"{share:.2%}"),
            *(f"{predicted[-1]:.4f}", f"{measured[-1]:.4f}"),
            met=abs(share - 1) <= SIZE_TOLERANCE,
        )

    correlation = statistics.correlation(ranks(predicted), ranks(measured))
    ratios = [ours / theirs for ours, theirs in zip(predicted, measured, strict=True)]
    summary = Report("Over all plans", "predicted / measured", "rank correlation", "target")
    summary.row(
        f"{min(ratios):.2f} to {max(ratios):.2f}",
        *(f"{correlation:.3f}", f">= {MIN_CORRELATION}"),
        met=correlation >= MIN_CORRELATION,
    )
    return int(report.missed or summary.missed)


if __name__ == "__main__":
    sys.exit(main())
