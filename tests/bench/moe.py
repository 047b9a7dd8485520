"""Measures the memory in which a real mixture of experts converts."""

import argparse
import sys
import tempfile
from pathlib import Path

from bench.report import Report
from bench.speed import MAX_RESIDENT_MIB, measure
from support.programs import QUANTPLAN, RTN, real_model

MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
CASES = {"Q4_K_M": ["--type", "Q4_K_M"], "mlx int4": ["--format", "mlx", "--type", "int4"]}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    threads, source = parser.parse_args().threads, real_model(MODEL)
    report = Report(f"{source.name}, {threads} threads", "output", "CPU, s", "peak MiB", "target")
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "output"
        for name, flags in CASES.items():
            command = [QUANTPLAN, "run", source, *flags, *RTN, "--threads", threads, "-o", output]
            cost = measure(output, *command)
            report.row(
                name,
                *(f"{cost.cpu_seconds:.2f}", f"{cost.resident_mib:.0f}", f"< {MAX_RESIDENT_MIB}"),
                met=cost.resident_mib < MAX_RESIDENT_MIB,
            )
    return int(report.missed)


if __name__ == "__main__":
    sys.exit(main())
