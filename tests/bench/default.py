"""Judges `quantplan run MODEL`, with no flags, beside llama-quantize's Q4_K_M.

Its KL divergence is compared with that of the peer's file with an importance matrix, which is what
people download. Its time is compared with the peer's without one, which is the peer's quickest.
"""

import argparse
import os
import statistics
import sys
import tempfile
from pathlib import Path

from bench import inputs
from bench.kld import Judge, peer_file
from bench.report import Report
from bench.speed import bring_into_page_cache, measure
from support.programs import QUANTPLAN, READERS, quantplan

PRESET = "Q4_K_M"
MAX_KLD_RATIO = 1.05
MIN_SPEED_RATIO = 5  # on cores with BF16
MAX_RESIDENT_MIB = 1024


def compare_divergence(options: argparse.Namespace, scratch: Path) -> bool:
    texts, threads = inputs.evaluation_texts(), options.threads
    report = Report(
        f"KL divergence of the default {PRESET}, ours / llama-quantize's with an importance matrix"
        f" of {options.calibration_chunks} chunks, {options.chunks} chunks a text",
        *("model".rjust(16), *(name.rjust(15) for name in [*texts, "mean"]), "ratio", "target"),
    )
    for model in options.models:
        judges = [Judge(model, text, options.chunks, threads) for text in texts.values()]
        imatrix = inputs.importance_matrix(model, options.calibration_chunks, threads)
        peer = peer_file(model, PRESET, imatrix, threads)
        output = scratch / "default.gguf"
        quantplan("run", inputs.bf16_gguf(model), "--threads", threads, "-o", output, "--force")
        theirs = [judge.cached_divergence(peer) for judge in judges]
        ours = [judge.divergence(output) for judge in judges]
        pairs = [*zip(ours, theirs, strict=True), (statistics.mean(ours), statistics.mean(theirs))]
        ratio = sum(ours) / sum(theirs)
        report.row(
            *(model, *(f"{our:.4f} / {their:.4f}" for our, their in pairs)),
            *(f"{ratio:.3f}", f"<= {MAX_KLD_RATIO}"),
            met=ratio <= MAX_KLD_RATIO,
        )
    return report.missed


def compare_speed(threads: int, scratch: Path) -> bool:
    source, output = inputs.bf16_gguf("1.7B"), scratch / "timed.gguf"
    bring_into_page_cache(source)
    has_bf16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    peer = measure(output, READERS / "bin/llama-quantize", source, output, PRESET, threads)
    runs = []
    for _ in range(3):
        # A rerun would find its importance matrix in the cache.
        with tempfile.TemporaryDirectory(dir=scratch) as cache:
            os.environ["XDG_CACHE_HOME"] = cache
            runs.append(measure(output, QUANTPLAN, "run", source, "-j", threads, "-o", output))
    ours, resident = sorted(runs)[1], max(run.resident_mib for run in runs)
    ratio = peer.seconds / ours.seconds
    report = Report(
        f"The default {PRESET} of SmolLM2-1.7B beside llama-quantize without an importance matrix,"
        f" {threads} threads {'with' if has_bf16 else 'without'} BF16; the median of 3 runs",
        *("ours, s", "peer, s", "ratio", "target", "peak MiB", "target"),
    )
    report.row(
        *(f"{ours.seconds:.2f}", f"{peer.seconds:.2f}", f"{ratio:.1f}"),
        f">= {MIN_SPEED_RATIO}" if has_bf16 else "needs BF16",
        *(f"{resident:.0f}", f"< {MAX_RESIDENT_MIB}"),
        met=resident < MAX_RESIDENT_MIB and (ratio >= MIN_SPEED_RATIO or not has_bf16),
    )
    return report.missed


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    models = [inputs.GRANITE, "360M"]
    parser.add_argument("--models", nargs="+", choices=[*models, "135M", "1.7B"], default=models)
    parser.add_argument("--only", choices=["divergence", "speed"])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--chunks", type=int, default=4, help="of 512 tokens, from each text")
    parser.add_argument("--calibration-chunks", type=int, default=16, metavar="N")
    parser.add_argument("--memory", type=Path, default="/dev/shm", help="a memory-backed folder")
    return parser.parse_args()


def main() -> int:
    options, missed = parse_options(), False
    with tempfile.TemporaryDirectory(dir=options.memory) as scratch:
        if options.only != "speed":
            missed |= compare_divergence(options, Path(scratch))
        if options.only != "divergence":
            missed |= compare_speed(options.threads, Path(scratch))
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
