"""What merging a large LoRA adds to a conversion's time and memory."""

import argparse
import sys
import tempfile
from pathlib import Path

from bench.report import Report
from bench.speed import MAX_RESIDENT_MIB, measure
from support.batch import noise
from support.files import bf16, hole, write_safetensors
from support.programs import QUANTPLAN, RTN

WIDTH = 4096


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=256, help=f"each of {WIDTH} by {WIDTH}")
    parser.add_argument("--ranks", type=int, nargs="+", default=[16, 128])
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()

    names = [f"blocks.{i}.linear" for i in range(options.layers)]
    millions = WIDTH**2 * options.layers / 1e6
    report = Report(
        f"{options.layers} BF16 layers of {WIDTH} by {WIDTH} to Q4_0, {options.threads} threads",
        *("rank", "LoRA, MiB", "time, s", "CPU, s", "M weights/s", "peak MiB", "target"),
    )
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        model, lora, output = folder / "m.safetensors", folder / "l.safetensors", folder / "o.gguf"
        write_safetensors(model, {f"{name}.weight": hole("BF16", WIDTH, WIDTH) for name in names})
        command = [QUANTPLAN, "run", model, "--type", "Q4_0", *RTN, "--threads", options.threads]
        plain = measure(output, *command, "-o", output)
        times = f"{plain.seconds:.2f}", f"{plain.cpu_seconds:.2f}"
        report.row(
            "none", "", *times, f"{millions / plain.seconds:.0f}", f"{plain.resident_mib:.0f}", ""
        )
        for rank in options.ranks:
            pair = {"A": bf16(noise(rank, WIDTH) / 32), "B": bf16(noise(WIDTH, rank) / 32)}
            keys = {f"{name}.lora_{half}.weight": pair[half] for name in names for half in pair}
            write_safetensors(lora, keys)
            cost = measure(output, *command, "--lora", lora, "-o", output)
            report.row(
                *(str(rank), str(lora.stat().st_size >> 20)),
                *(f"{cost.seconds:.2f}", f"{cost.cpu_seconds:.2f}"),
                f"{millions / cost.seconds:.0f}",
                *(f"{cost.resident_mib:.0f}", f"< {MAX_RESIDENT_MIB}"),
                met=cost.resident_mib < MAX_RESIDENT_MIB,
            )
    return int(report.missed)


if __name__ == "__main__":
    sys.exit(main())
