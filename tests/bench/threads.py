"""What a second thread gains, and what would hold many back: serial work and waiting on locks."""

import argparse
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

from bench import inputs
from bench.report import Report
from bench.speed import bring_into_page_cache, measure
from support.programs import QUANTPLAN, RTN, quantplan_json

MIN_GAIN = 1.8
MANY = 64
WRITE_BYTES = 72 << 10  # a slice of Q4_K
# With this much, 64 threads still give over 32 times one.
MAX_SERIAL_SHARE = 1 / MANY


def traced(output: Path, calls: str, *command: object) -> list[tuple[int, float, str]]:
    """Each call's thread, its time, and the rest of strace's line."""
    log = output.with_suffix(".log")
    options = ("-f", "--seccomp-bpf", "-ttt", "-T", "-y", "-s0", "-e", f"trace={calls}", "-o", log)
    measure(output, "strace", *options, *command)
    lines = (line.split(maxsplit=2) for line in log.read_text().splitlines())
    return [(int(thread), float(moment), rest) for thread, moment, rest in lines]


def serial_seconds(events: list[tuple[int, float, str]], source: Path) -> float:
    """Before the last worker starts, and after the first of them has read its last slice.

    Workers stay in their pool until the program ends, so their exits say nothing.
    """
    start = max(moment for _, moment, rest in events if rest.startswith("clone"))
    name = source.resolve().name
    last_reads = {
        thread: moment
        for thread, moment, rest in events
        if rest.startswith("pread64") and name in rest
    }
    return (start - events[0][1]) + (events[-1][1] - min(last_reads.values()))


def seconds_in(events: list[tuple[int, float, str]], call: str, word: str) -> float:
    """In those calls that have the word, whose lines another thread's may have split."""
    total, begun = 0.0, {}
    for thread, _, rest in events:
        if rest.startswith(call):
            begun[thread] = word in rest
        taken = re.search(r"<([\d.]+)>$", rest)
        if taken and begun.pop(thread, False):
            total += float(taken[1])
    return total


def time_of_writing(output: Path, size: int) -> float:
    """Linux lets one thread at a time write to a file, so no count of threads can beat this."""
    piece = bytes(WRITE_BYTES)
    with output.open("wb", buffering=0) as file:
        start = time.perf_counter()
        for _ in range(size // WRITE_BYTES):
            file.write(piece)
        seconds = time.perf_counter() - start
    output.unlink()
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    inputs.add_model_options(parser, "1.7B")
    parser.add_argument("--memory", type=Path, default="/dev/shm", help="a memory-backed folder")
    options = parser.parse_args()
    source = inputs.bf16_gguf(options.model)
    bring_into_page_cache(source)
    report = Report(
        f"SmolLM2-{options.model} to Q4_K_M", "quantity".rjust(44), "measured", "target"
    )
    with tempfile.TemporaryDirectory(dir=options.memory) as folder:
        output = Path(folder) / "output.gguf"
        command = (QUANTPLAN, "run", source, *RTN, "-o", output, "--threads")
        pairs = [[measure(output, *command, count).seconds for count in (1, 2)] for _ in range(5)]
        alone = statistics.median(one for one, _ in pairs)
        gain = statistics.median(one / two for one, two in pairs)
        report.row("one thread, s", f"{alone:.2f}", "none")
        report.row("two threads over one", f"{gain:.2f}", f">= {MIN_GAIN}", met=gain >= MIN_GAIN)

        events = traced(output, "execve,clone,clone3,pread64,exit_group", *command, 2)
        serial = serial_seconds(events, source)
        share = serial / alone
        report.row("serial, ms", f"{1000 * serial:.0f}", "none")
        report.row(
            "serial share of one thread's time",
            *(f"{share:.2%}", f"< {MAX_SERIAL_SHARE:.2%}"),
            met=share < MAX_SERIAL_SHARE,
        )
        # A mutex waits with FUTEX_WAIT, and a pool's idle thread with FUTEX_WAIT_BITSET.
        for flags in ((), ("--measure",)):
            waits = seconds_in(
                traced(output, "futex", *command, MANY, *flags), "futex", "FUTEX_WAIT_PRIVATE"
            )
            report.row(
                f"{MANY} threads' waits on locks, ms {' '.join(flags)}",
                f"{1000 * waits:.1f}",
                "none",
            )
        size = quantplan_json("plan", source, *RTN)["bytes"]
        writing = min(time_of_writing(output, size) for _ in range(3))
        report.row("writing the output alone, s", f"{writing:.2f}", "none")
    return int(report.missed)


if __name__ == "__main__":
    sys.exit(main())
