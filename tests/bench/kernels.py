"""Times the scaled types' kernels on one core, against memcpy on the same floats.

The input is SmolLM2's weights, too many for any cache. memcpy copies them to a buffer of the same
size; an encoder finds every scale and writes a byte for each code. No file is read or written
while the clock runs.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from safetensors import safe_open

from bench import inputs
from bench.report import Report
from support.programs import ROOT, run

DRIVER = "tests/support/kernel_rates"
COLUMNS = 1536  # of SmolLM2-135M's down projections
SHARE_OF_MEMCPY = 0.5
SLOW_RANGES = ["percentile", "histogram", "entropy"]

Figures = dict[str, dict[str, float]]  # by coding, then by step


def write_weights(path: Path) -> None:
    with safe_open(inputs.smollm2("135M") / "model.safetensors", "pt") as model:
        names = [name for name in model.keys() if "down_proj" in name]  # noqa: SIM118
        np.concatenate([model.get_tensor(name).float().numpy() for name in names]).tofile(path)


def measure(isa: str, ranges: list[str]) -> tuple[Figures, Figures]:
    """Millions of weights a second, and relative squared errors."""
    run(Path("make"), "-C", ROOT, DRIVER)
    with tempfile.TemporaryDirectory() as folder:
        weights = Path(folder) / "weights"
        write_weights(weights)
        printed = run(ROOT / DRIVER, weights, COLUMNS, isa, *ranges).stdout
    rates: Figures = {}
    errors: Figures = {}
    for name, step, rate, error in map(str.split, printed.splitlines()):
        rates.setdefault(name, {})[step] = float(rate)
        errors.setdefault(name, {})[step] = float(error)
    return rates, errors


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--isa", default="best")
    parser.add_argument("--all-ranges", action="store_true", help="also the slow ones")
    options = parser.parse_args()

    ranges = ["mse", *(SLOW_RANGES if options.all_ranges else [])]
    rates, errors = measure(options.isa, ["minmax", *ranges])
    memcpy = rates.pop("memcpy")["copy"]
    width = max(map(len, rates))

    steps = ["minmax", *ranges, "decode", "pack", "unpack"]
    speed = Report(
        f"Millions of weights a second; memcpy copies {memcpy:.0f}",
        *("coding".rjust(width), *steps, "minmax / memcpy", "target"),
    )
    for name, rate in rates.items():
        share = rate["minmax"] / memcpy
        cells = (f"{rate[step]:.0f}" for step in steps)
        speed.row(
            name, *cells, f"{share:.2f}", f">= {SHARE_OF_MEMCPY}", met=share >= SHARE_OF_MEMCPY
        )
        if "survey-minmax" in rate:
            cells = (f"{rate[f'survey-{step}']:.0f}" for step in ["minmax", *ranges])
            speed.row("its survey", *cells, *[""] * 5)

    loss = Report("Squared error over minmax's", "coding".rjust(width), *ranges, "mse's target")
    for name in rates:
        ratios = [errors[name][step] / errors[name]["minmax"] for step in ranges]
        loss.row(name, *(f"{ratio:.3f}" for ratio in ratios), "<= 1", met=ratios[0] <= 1)
    return int(speed.missed or loss.missed)


if __name__ == "__main__":
    sys.exit(main())
