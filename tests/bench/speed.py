"""Times quantplan beside llama-quantize, whole process, with the output in memory.

For a folder the peer would first run llama.cpp's converter, which is left out in its favour.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bench import inputs
from bench.report import Report
from support.programs import QUANTPLAN, READERS, RTN, quantplan_json

PIECE_BYTES = 1 << 19
MAX_RESIDENT_MIB = 500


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


def time_of_copying(source: Path, output: Path, size: int, threads: int) -> float:
    """Reads the source and writes that many bytes, as a conversion would with no arithmetic."""
    pieces = source.stat().st_size // PIECE_BYTES
    each = size // pieces

    def copy(first: int) -> None:
        piece = memoryview(bytearray(max(PIECE_BYTES, each)))
        for number in range(first, pieces, threads):
            os.preadv(reader.fileno(), [piece[:PIECE_BYTES]], number * PIECE_BYTES)
            os.pwrite(writer.fileno(), piece[:each], number * each)

    with (
        source.open("rb") as reader,
        output.open("wb") as writer,
        ThreadPoolExecutor(threads) as pool,
    ):
        start = time.perf_counter()
        list(pool.map(copy, range(threads)))
        seconds = time.perf_counter() - start
    output.unlink()
    return seconds


@dataclass(frozen=True)
class Case:
    preset: str
    least_ratio: float
    imatrix: bool = False
    isa: str | None = None
    from_folder: bool = False

    def __str__(self) -> str:
        words = [self.preset, self.imatrix and "imatrix", self.isa, self.from_folder and "folder"]
        return "+".join(word for word in words if isinstance(word, str))


SEARCHED = "Q2_K Q3_K_S Q3_K_M Q3_K_L Q4_K_S Q5_K_S Q5_K_M Q6_K IQ4_XS IQ4_NL".split()
HEADLINE = [
    Case("Q4_K_M", 15),
    Case("Q4_K_M", 22, imatrix=True),
    Case("Q4_K_M", 8, isa="avx2"),
    Case("Q4_K_M", 20, from_folder=True),
]
CASES = [
    *HEADLINE,
    *(Case(preset, 5) for preset in SEARCHED),
    Case("Q2_K_S", 5, imatrix=True),
    *(Case(preset, 1.5) for preset in ("Q4_0", "Q5_0", "Q8_0")),
]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    inputs.add_model_options(parser, "1.7B")
    names = [str(case) for case in CASES]
    parser.add_argument("--cases", nargs="+", choices=names, default=names[: len(HEADLINE)])
    parser.add_argument("--all", dest="cases", action="store_const", const=names)
    parser.add_argument("--memory", type=Path, default="/dev/shm", help="a memory-backed folder")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    gguf, folder = inputs.bf16_gguf(options.model), inputs.smollm2(options.model)
    threads = options.threads
    for path in (gguf, *folder.glob("*.safetensors")):
        bring_into_page_cache(path)
    report = Report(
        f"SmolLM2-{options.model} from BF16, {threads} threads; ours is the median of 3 runs",
        *("case".rjust(14), "ours, s", "CPU, s", "peer, s", "CPU, s", "ratio", "target"),
        *("I/O, s", "ours / I/O", "peak MiB", "target"),
    )
    peers: dict[tuple[object, ...], Cost] = {}
    with tempfile.TemporaryDirectory(dir=options.memory) as scratch:
        output = Path(scratch) / "output.gguf"
        for case in (case for case in CASES if str(case) in options.cases):
            shared: list[object] = []
            if case.imatrix:
                chunks = options.calibration_chunks
                shared = ["--imatrix", inputs.own_importance_matrix(options.model, chunks, threads)]
            words = (*shared, gguf, output, case.preset, threads)
            if words not in peers:
                peers[words] = measure(output, READERS / "bin" / "llama-quantize", *words)
            peer = peers[words]

            plan = [folder if case.from_folder else gguf, "--type", case.preset, *(shared or RTN)]
            plan += ["--threads", threads, *(["--isa", case.isa] if case.isa else [])]
            runs = sorted(measure(output, QUANTPLAN, "run", *plan, "-o", output) for _ in range(3))
            ours, resident = runs[1], max(run.resident_mib for run in runs)
            floor = time_of_copying(gguf, output, quantplan_json("plan", *plan)["bytes"], threads)
            ratio = peer.seconds / ours.seconds
            times = (ours.seconds, ours.cpu_seconds, peer.seconds, peer.cpu_seconds)
            report.row(
                str(case),
                *(f"{seconds:.2f}" for seconds in times),
                *(f"{ratio:.1f}", f">= {case.least_ratio}"),
                *(f"{floor:.2f}", f"{ours.seconds / floor:.1f}"),
                *(f"{resident:.0f}", f"< {MAX_RESIDENT_MIB}"),
                met=ratio >= case.least_ratio and resident < MAX_RESIDENT_MIB,
            )
    return int(report.missed)


if __name__ == "__main__":
    sys.exit(main())
