"""Times calibration beside llama-imatrix, compares their matrices, and measures its memory."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from bench import inputs
from bench.report import Report
from bench.speed import Cost, bring_into_page_cache, measure
from support.programs import QUANTPLAN, READERS
from support.runtime import importance, importance_differences

MIN_RATIO = 3
MAX_DIFFERENCE = 0.01
MAX_RESIDENT_MIB = 1536


def calibrate(model: Path, samples: int, threads: int, output: Path) -> Cost:
    flags = ["--calibration", inputs.wikipedia("calibration"), "--samples", samples]
    return measure(None, QUANTPLAN, "calibrate", model, *flags, "-j", threads, "-o", output)


def race(options: argparse.Namespace, folder: Path) -> bool:
    source, chunks, threads = (
        inputs.bf16_gguf(options.model),
        options.calibration_chunks,
        options.threads,
    )
    bring_into_page_cache(source)
    report = Report(
        f"SmolLM2-{options.model} in BF16, {chunks} sequences, {threads} threads",
        *("ours, s", "CPU, s", "peer, s", "CPU, s", "ratio", "target"),
        *("difference", "target"),
    )
    ours = calibrate(source, chunks, threads, folder / "ours.gguf")
    text = ["-f", inputs.wikipedia("calibration"), "-c", inputs.CHUNK_TOKENS, "--chunks", chunks]
    program, output = READERS / "bin" / "llama-imatrix", folder / "peer.gguf"
    peer = measure(None, program, "-m", source, *text, "-t", threads, "--no-ppl", "-o", output)
    ratio = peer.seconds / ours.seconds
    difference = statistics.median(
        importance_differences(importance(folder / "ours.gguf"), importance(output))
    )
    times = (ours.seconds, ours.cpu_seconds, peer.seconds, peer.cpu_seconds)
    report.row(
        *(f"{seconds:.1f}" for seconds in times),
        *(f"{ratio:.2f}", f">= {MIN_RATIO}", f"{difference:.3%}", f"< {MAX_DIFFERENCE:.0%}"),
        met=ratio >= MIN_RATIO and difference < MAX_DIFFERENCE,
    )
    return report.missed


def weigh(options: argparse.Namespace, folder: Path) -> bool:
    size, samples = options.memory_model, options.memory_samples
    report = Report(f"SmolLM2-{size}, {samples} sequences", "seconds", "peak MiB", "target")
    cost = calibrate(inputs.smollm2(size), samples, options.threads, folder / "large.gguf")
    report.row(
        *(f"{cost.seconds:.0f}", f"{cost.resident_mib:.0f}", f"< {MAX_RESIDENT_MIB}"),
        met=cost.resident_mib < MAX_RESIDENT_MIB,
    )
    return report.missed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    inputs.add_model_options(parser, "360M")
    parser.add_argument("--memory-model", choices=inputs.SIZES, default="1.7B")
    parser.add_argument("--memory-samples", type=int, default=64, metavar="N", help="0 skips it")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        missed = race(options, Path(folder))
        return int((options.memory_samples > 0 and weigh(options, Path(folder))) or missed)


if __name__ == "__main__":
    sys.exit(main())
