"""Times quantplan beside llama-quantize, whole process, with the output in memory."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from bench import inputs
from bench.report import Report
from support.programs import QUANTPLAN, READERS

LEAST_RATIOS = {"Q4_K_M": 10}
MOST_RESIDENT_MIB = 500


@dataclass(frozen=True, order=True)
class Cost:
    seconds: float
    cpu_seconds: float
    resident_mib: float


def measure(output: Path | None, *command: object) -> Cost:
    """Removes the output, if one is named."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != 0:
            log.seek(0)
            sys.exit(f"{command[0]} failed:\n{log.read()[-3000:]}")
    if output and output.is_dir():
        shutil.rmtree(output)
    elif output:
        output.unlink()
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def bring_into_page_cache(path: Path) -> None:
    with path.open("rb") as file:
        while file.read(1 << 20):
            pass


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    inputs.add_model_options(parser, "1.7B")
    parser.add_argument("--presets", nargs="+", type=str.upper, default=["Q4_K_M"])
    parser.add_argument("--imatrix", action="store_true", help="give both an importance matrix")
    parser.add_argument("--isa", help="quantplan's instruction set")
    parser.add_argument("--memory", type=Path, default="/dev/shm", help="a memory-backed folder")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    source, threads = inputs.bf16_gguf(options.model), options.threads
    shared: list[object] = []
    if options.imatrix:
        chunks = options.calibration_chunks
        shared = ["--imatrix", inputs.importance_matrix(options.model, chunks, threads)]
    flags = [*shared, "--threads", threads, *(["--isa", options.isa] if options.isa else [])]
    bring_into_page_cache(source)

    report = Report(
        f"SmolLM2-{options.model} from BF16 GGUF, {threads} threads, "
        f"{'with' if options.imatrix else 'no'} importance matrix; ours is the median of 3 runs",
        *("preset", "ours, s", "CPU, s", "peer, s", "CPU, s", "ratio", "target"),
        *("peak MiB", "target"),
    )
    with tempfile.TemporaryDirectory(dir=options.memory) as folder:
        output = Path(folder) / "output.gguf"
        for preset in options.presets:
            peer_program = READERS / "bin" / "llama-quantize"
            peer = measure(output, peer_program, *shared, source, output, preset, threads)
            command = [QUANTPLAN, "run", source, "--type", preset, *flags, "-o", output]
            runs = sorted(measure(output, *command) for _ in range(3))
            ours, resident = runs[1], max(run.resident_mib for run in runs)
            ratio, least = peer.seconds / ours.seconds, LEAST_RATIOS.get(preset, 0)
            times = (ours.seconds, ours.cpu_seconds, peer.seconds, peer.cpu_seconds)
            report.row(
                preset,
                *(f"{seconds:.2f}" for seconds in times),
                *(f"{ratio:.1f}", f">= {least}" if least else "none"),
                *(f"{resident:.0f}", f"< {MOST_RESIDENT_MIB}"),
                met=ratio >= least and resident < MOST_RESIDENT_MIB,
            )
    return int(report.missed)


if __name__ == "__main__":
    sys.exit(main())
