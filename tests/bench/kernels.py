"""Times kernels on one core: the scaled types' against memcpy, the codebook types' against ggml.

The codebook encoders take one of SmolLM2's matrices with its importance. The input of the
others is SmolLM2's weights, too many for any cache. memcpy copies them to a buffer of the
same size; an encoder finds every scale and writes a byte for each code. No file is read or written
while the clock runs.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from safetensors import safe_open

from bench import inputs
from bench.report import Report
from support import ggml
from support.files import read_gguf
from support.ggml import Floats
from support.programs import ROOT, quantplan, run

DRIVER = "tests/support/kernel_rates"
COLUMNS = 1536  # of SmolLM2-135M's down projections
SHARE_OF_MEMCPY = 0.5
SLOW_RANGES = ["percentile", "histogram", "entropy"]
CODEBOOK_MATRIX = "blk.15.ffn_down.weight"
TIMES_GGML = 5

Results = dict[str, dict[str, float]]  # by scheme, then by step


def write_weights(path: Path) -> None:
    with safe_open(inputs.smollm2("135M") / "model.safetensors", "pt") as model:
        names = [name for name in model.keys() if "down_proj" in name]  # noqa: SIM118
        np.concatenate([model.get_tensor(name).float().numpy() for name in names]).tofile(path)


def measure(isa: str, ranges: list[str]) -> tuple[Results, Results]:
    """Millions of weights a second, and relative squared errors."""
    with tempfile.TemporaryDirectory() as folder:
        weights = Path(folder) / "weights"
        write_weights(weights)
        printed = run(ROOT / DRIVER, weights, COLUMNS, isa, *ranges).stdout
    rates: Results = {}
    errors: Results = {}
    for name, step, rate, error in map(str.split, printed.splitlines()):
        rates.setdefault(name, {})[step] = float(rate)
        errors.setdefault(name, {})[step] = float(error)
    return rates, errors


def ggml_rate(type_name: str, weights: Floats, importance: Floats) -> float:
    ggml.encode(type_name, weights[:1], importance)  # which builds its tables
    start = time.thread_time()
    ggml.encode(type_name, weights, importance)
    return weights.size / (time.thread_time() - start) / 1e6


def report_codebooks(isa: str) -> bool:
    model = inputs.bf16_gguf("135M")
    imatrix = inputs.cached(
        "135M-brief-imatrix.gguf",
        lambda path: quantplan("calibrate", model, "--samples", 2, "-o", path),
    )
    weights = read_gguf(model).tensors[CODEBOOK_MATRIX].array()
    importance = read_gguf(imatrix).tensors[f"{CODEBOOK_MATRIX}.in_sum2"].array().ravel()
    report = Report(
        "Millions of weights a second, with importance", "type", "ours", "ggml", "ratio", "target"
    )
    with tempfile.TemporaryDirectory() as folder:
        rows = Path(folder) / "rows"
        np.vstack([importance, weights]).astype(np.float32).tofile(rows)
        for name in ggml.CODEBOOK_TYPES:
            ours = float(run(ROOT / DRIVER, rows, COLUMNS, isa, name).stdout)
            theirs = ggml_rate(name, weights, importance)
            cells = (f"{value:.1f}" for value in (ours, theirs, ours / theirs))
            report.row(name, *cells, f">= {TIMES_GGML}", met=ours >= TIMES_GGML * theirs)
    return report.missed


def report_scaled(options: argparse.Namespace) -> bool:
    ranges = ["mse", *(SLOW_RANGES if options.all_ranges else [])]
    rates, errors = measure(options.isa, ["minmax", *ranges])
    memcpy = rates.pop("memcpy")["copy"]
    width = max(map(len, rates))

    steps = ["minmax", *ranges, "decode", "pack", "unpack"]
    speed = Report(
        f"Millions of weights a second; memcpy copies {memcpy:.0f}",
        *("scheme".rjust(width), *steps, "minmax / memcpy", "target"),
    )
    for name, rate in rates.items():
        share = rate["minmax"] / memcpy
        cells = (f"{rate[step]:.0f}" for step in steps)
        speed.row(
            name, *cells, f"{share:.2f}", f">= {SHARE_OF_MEMCPY}", met=share >= SHARE_OF_MEMCPY
        )
        if "observe-minmax" in rate:
            cells = (f"{rate[f'observe-{step}']:.0f}" for step in ["minmax", *ranges])
            speed.row("its range observer", *cells, *[""] * 5)

    loss = Report("Squared error over minmax's", "scheme".rjust(width), *ranges, "mse's target")
    for name in rates:
        ratios = [errors[name][step] / errors[name]["minmax"] for step in ranges]
        loss.row(name, *(f"{ratio:.3f}" for ratio in ratios), "<= 1", met=ratios[0] <= 1)
    return speed.missed or loss.missed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--isa", default="best")
    parser.add_argument("--all-ranges", action="store_true", help="also the slow ones")
    parser.add_argument("--only-codebooks", action="store_true")
    options = parser.parse_args()

    run(Path("make"), "-C", ROOT, DRIVER)
    missed = not options.only_codebooks and report_scaled(options)
    return int(report_codebooks(options.isa) or missed)


if __name__ == "__main__":
    sys.exit(main())
