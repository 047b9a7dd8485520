"""Compares --size and --method best with llama-quantize under an importance matrix.

Our file is no larger than the peer's, and starts from an empty cache. Time is compared where
llama-imatrix makes the peer's matrix.
"""

import argparse
import os
import statistics
import sys
import tempfile
from pathlib import Path

from bench import inputs
from bench.kld import Judge
from bench.report import Report
from bench.speed import Cost, bring_into_page_cache, measure
from support.programs import QUANTPLAN, READERS

# A model's first preset is its default.
TARGETS = {
    "135M": {"IQ4_XS": 0.40},
    "360M": {"Q4_K_M": 0.45},
    "1.7B": {"Q4_K_M": 0.55, "IQ2_M": 0.60},
}
TEXT_SLACK = 0.1
MAX_TIME_RATIO = 3
MAX_RESIDENT_MIB = 6144


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    inputs.add_model_options(parser, "135M")
    parser.set_defaults(calibration_chunks=64)
    parser.add_argument("--chunks", type=int, default=8, help="of 512 tokens, from each text")
    parser.add_argument("--samples", type=int, default=64, help="that our file calibrates on")
    parser.add_argument(
        "--quick-imatrix",
        action="store_true",
        help="make the peer's matrix with quantplan calibrate, from the same text",
    )
    parser.add_argument("--preset", type=str.upper, help="of the peer's file")
    options = parser.parse_args()
    presets = list(TARGETS[options.model])
    options.preset = options.preset or presets[0]
    if options.preset not in presets:
        parser.error(f"the presets with a target for {options.model} are {', '.join(presets)}")
    return options


def make_peer(options: argparse.Namespace, source: Path, output: Path) -> float:
    """Returns the seconds that it took."""
    text, chunks = inputs.wikipedia("calibration"), options.calibration_chunks
    matrix, threads = output.with_name("imatrix.gguf"), options.threads
    calibrate: list[object] = [READERS / "bin" / "llama-imatrix", "-m", source, "-f", text]
    calibrate += ["-c", inputs.CHUNK_TOKENS, "--chunks", chunks, "-t", threads, "--no-ppl"]
    if options.quick_imatrix:
        calibrate = [QUANTPLAN, "calibrate", source, "--calibration", text, "--samples", chunks]
    quantize = [READERS / "bin" / "llama-quantize", "--imatrix", matrix, source, output]
    return (
        measure(None, *calibrate, "-o", matrix).seconds
        + measure(None, *quantize, options.preset, threads).seconds
    )


def report_cost(ours: Cost, peer_seconds: float | None) -> bool:
    report = Report("Cost", "quantity".rjust(22), "measured", "target")
    report.row("ours, s", f"{ours.seconds:.0f}", "")
    report.row("ours, CPU s", f"{ours.cpu_seconds:.0f}", "")
    if peer_seconds:
        ratio = ours.seconds / peer_seconds
        report.row("peer, s", f"{peer_seconds:.0f}", "")
        report.row("ratio", f"{ratio:.2f}", f"<= {MAX_TIME_RATIO}", met=ratio <= MAX_TIME_RATIO)
    cells = "peak MiB", f"{ours.resident_mib:.0f}", f"< {MAX_RESIDENT_MIB}"
    report.row(*cells, met=ours.resident_mib < MAX_RESIDENT_MIB)
    return report.missed


def report_kld(options: argparse.Namespace, ours: Path, peer: Path) -> bool:
    preset, target = options.preset, TARGETS[options.model][options.preset]
    report = Report(
        f"KL divergence of SmolLM2-{options.model}, {options.chunks} chunks a text: "
        f"{ours.stat().st_size} bytes against {preset}'s {peer.stat().st_size}",
        *("text".rjust(9), "ours", "peer", "ratio", "target"),
    )
    ratios = []
    for name, text in inputs.evaluation_texts().items():
        judge = Judge(options.model, text, options.chunks, options.threads)
        our, their = judge.divergence(ours), judge.divergence(peer)
        ratios.append(our / their)
        most = target + TEXT_SLACK
        cells = [f"{our:.4f}", f"{their:.4f}", f"{our / their:.3f}", f"<= {most:.2f}"]
        report.row(name, *cells, met=our / their <= most)
    mean = statistics.mean(ratios)
    report.row("mean", "", "", f"{mean:.3f}", f"<= {target:.2f}", met=mean <= target)
    return report.missed or ours.stat().st_size > peer.stat().st_size


def main() -> int:
    options = parse_options()
    source = inputs.bf16_gguf(options.model)
    bring_into_page_cache(source)
    with tempfile.TemporaryDirectory() as folder:
        ours, peer = Path(folder) / "ours.gguf", Path(folder) / "peer.gguf"
        os.environ["XDG_CACHE_HOME"] = folder
        seconds = make_peer(options, source, peer)
        flags = ["--size", peer.stat().st_size, "--method", "best", "--samples", options.samples]
        cost = measure(None, QUANTPLAN, "run", source, *flags, "-j", options.threads, "-o", ours)
        missed = report_cost(cost, None if options.quick_imatrix else seconds)
        return int(report_kld(options, ours, peer) or missed)


if __name__ == "__main__":
    sys.exit(main())
