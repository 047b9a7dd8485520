"""Compares the KL divergence of files that were calibrated on different texts."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from bench import inputs
from bench.kld import Judge, our_scores
from bench.report import Report
from support.programs import quantplan

# How much worse than the model's own text the built-in one may do, and still be the default.
MAX_RATIO = 1.03


def matrices(size: str, samples: int, threads: int, folder: Path) -> dict[str, Path | None]:
    made: dict[str, Path | None] = {}
    texts = {"self": "self", "built-in": None, "Wikipedia": inputs.wikipedia("calibration")}
    for name, text in texts.items():
        made[name] = folder / f"{name}.gguf"
        flags = ["--samples", samples, "-j", threads, *(["--calibration", text] if text else [])]
        quantplan("calibrate", inputs.smollm2(size), *flags, "-o", made[name])
    return made


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    inputs.add_model_options(parser, "135M")
    parser.set_defaults(calibration_chunks=16)
    parser.add_argument("--presets", nargs="+", type=str.upper, default=["IQ4_XS", "Q4_K_M"])
    parser.add_argument("--chunks", type=int, default=6, help="of 512 tokens, from each text")
    options = parser.parse_args()
    size, threads, texts = options.model, options.threads, inputs.evaluation_texts()
    judges = [Judge(size, text, options.chunks, threads) for text in texts.values()]
    report = Report(
        f"KL divergence of SmolLM2-{size}, calibrated on {options.calibration_chunks} sequences",
        *("preset", "calibration", *texts, "mean", "to self", "target"),
    )
    with tempfile.TemporaryDirectory() as folder:
        made = matrices(size, options.calibration_chunks, threads, Path(folder))
        for preset in options.presets:
            means = {}
            for name, imatrix in made.items():
                scores = our_scores(size, preset, imatrix, threads, judges)
                means[name] = statistics.mean(scores)
                ratio, is_default = means[name] / means["self"], name == "built-in"
                report.row(
                    *(preset, name, *(f"{score:.4f}" for score in [*scores, means[name]])),
                    *(f"{ratio:.3f}", f"<= {MAX_RATIO}" if is_default else "none"),
                    met=ratio <= MAX_RATIO if is_default else None,
                )
    return int(report.missed)


if __name__ == "__main__":
    sys.exit(main())
