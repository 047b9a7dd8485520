"""Times the planner from outside, on a pseudo-terminal, with an empty cache.

Output is only stamped with the time while the planner runs, and replayed through an emulator
afterwards, so that measuring takes no processor from what is measured.
"""

import fcntl
import os
import pty
import re
import select
import signal
import struct
import subprocess
import sys
import tempfile
import termios
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import pyte

from bench import inputs
from bench.report import Report
from support.files import Stored, hole, write_gguf
from support.preview import preview_errors, share_within
from support.programs import QUANTPLAN, ROOT, run
from support.terminal import private_environment

WIDTH, HEIGHT = 160, 48
TABS_ROW = 4
SELECTED_BACKGROUND = "005faf"
UP, DOWN, RIGHT, LEFT, HOME = "\x1bOA", "\x1bOB", "\x1bOC", "\x1bOD", "\x1b[1~"
# Every key changes the selection, the folding or the size, and a round ends where it began.
ROUND = [
    *[DOWN, LEFT, RIGHT, DOWN, DOWN, " ", "+", "+", DOWN, "t", DOWN, "\r", "g", " ", "g", "g"],
    *["2", DOWN, UP, "3", RIGHT, " ", LEFT, "4", DOWN, UP, "5", "-", "1", *"uuuuuuu"],
    *[HOME, DOWN, RIGHT, HOME],
]


@dataclass
class Recording:
    output: list[tuple[float, bytes]] = field(default_factory=list)
    presses: list[tuple[float, str]] = field(default_factory=list)
    resident_mib: float = 0
    idle_cpu_ms: float = 0


class Recorder:
    def __init__(self, model: Path, folder: Path) -> None:
        self.recording = Recording()
        self._terminal, far_end = pty.openpty()
        fcntl.ioctl(far_end, termios.TIOCSWINSZ, struct.pack("HHHH", HEIGHT, WIDTH, 0, 0))
        # The emulator lacks the escape that repeats a character, and so does this type.
        variables = {**os.environ, **private_environment(folder), "TERM": "screen-256color"}
        self._start = time.perf_counter()
        self._process = subprocess.Popen(
            [QUANTPLAN, model, "--threads", "2"], stdin=far_end, stdout=far_end, env=variables
        )
        os.close(far_end)

    def _now(self) -> float:
        return time.perf_counter() - self._start

    def listen(self, seconds: float) -> bool:
        """Says whether anything was drawn."""
        end, before = self._now() + seconds, len(self.recording.output)
        while select.select([self._terminal], [], [], max(end - self._now(), 0))[0]:
            self.recording.output.append((self._now(), os.read(self._terminal, 1 << 16)))
        return len(self.recording.output) > before

    def press(self, key: str) -> None:
        self.recording.presses.append((self._now(), key))
        os.write(self._terminal, key.encode())

    def cpu_ms(self) -> float:
        threads = Path(f"/proc/{self._process.pid}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e6

    def finish(self) -> Recording:
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        self.recording.resident_mib = int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) / 1024
        self._process.send_signal(signal.SIGKILL)
        self._process.wait()
        os.close(self._terminal)
        return self.recording


def frames(recording: Recording) -> Iterator[tuple[float, pyte.Screen]]:
    screen = pyte.Screen(WIDTH, HEIGHT)
    stream = pyte.ByteStream(screen)
    for (moment, data), (following, _) in zip(
        recording.output, [*recording.output[1:], (float("inf"), b"")], strict=True
    ):
        stream.feed(data)
        if following - moment > 0.001:
            yield moment, screen


def line(screen: pyte.Screen, row: int, columns: int = WIDTH) -> str:
    return "".join(screen.buffer[row][column].data for column in range(columns))


def state_of(screen: pyte.Screen) -> object:
    """What keys change, and arriving measurements do not."""
    selected = [
        (row, next((x for x in range(WIDTH) if screen.buffer[row][x].bg == SELECTED_BACKGROUND), 0))
        for row in range(TABS_ROW, HEIGHT)
        if any(cell.bg == SELECTED_BACKGROUND for cell in screen.buffer[row].values())
    ]
    return selected, line(screen, 1).split("bpw")[0], [line(screen, row, 9) for row in (6, 7, 8)]


def latencies_ms(recording: Recording) -> list[float]:
    changes: list[float] = []
    state = None
    for moment, screen in frames(recording):
        if state != (state := state_of(screen)):
            changes.append(moment)
    # A key that is not answered counts until the next one is.
    return [
        1000 * (next((moment for moment in changes if moment > pressed), float("inf")) - pressed)
        for pressed, _ in recording.presses
    ]


def first_moment(recording: Recording, pattern: str) -> float:
    for moment, screen in frames(recording):
        if re.search(pattern, line(screen, TABS_ROW) + line(screen, HEIGHT - 1)):
            return 1000 * moment
    return float("inf")


def record(model: Path, rounds: int, pause: float, then_idle: bool = False) -> Recording:
    with tempfile.TemporaryDirectory() as folder:
        recorder = Recorder(model, Path(folder))
        recorder.listen(1.5)
        for key in ROUND * rounds:
            recorder.press(key)
            recorder.listen(pause)
        while then_idle and recorder.listen(3):
            pass
        if then_idle:
            before = recorder.cpu_ms()
            recorder.listen(5)
            recorder.recording.idle_cpu_ms = recorder.cpu_ms() - before
        return recorder.finish()


def sparse_giant(path: Path) -> Path:
    """60 blocks of 498 experts: 90,003 tensors and 600 billion weights, all holes."""
    width, inner = 4096, 1536 + 96
    tensors: dict[str, Stored] = {"token_embd.weight": hole("BF16", 131072, width)}
    for block in range(60):
        for norm in "attn_norm", "ffn_norm":
            tensors[f"blk.{block}.{norm}.weight"] = hole("F32", width)
        for role in "attn_q", "attn_k", "attn_v", "attn_output":
            tensors[f"blk.{block}.{role}.weight"] = hole("BF16", width, width)
        for expert in range(498):
            tensors[f"blk.{block}.ffn_gate.{expert}.weight"] = hole("BF16", inner, width)
            tensors[f"blk.{block}.ffn_up.{expert}.weight"] = hole("BF16", inner, width)
            tensors[f"blk.{block}.ffn_down.{expert}.weight"] = hole("BF16", width, inner)
    tensors["output_norm.weight"] = hole("F32", width)
    tensors["output.weight"] = hole("BF16", 131072, width)
    return write_gguf(path, {"general.architecture": "giant", "giant.block_count": 60}, tensors)


def percentile_99(values: list[float]) -> float:
    return sorted(values)[int(0.99 * len(values))]


def main() -> int:
    report = Report(f"The planner at {WIDTH}x{HEIGHT}, two threads", " " * 44, "measured", "target")

    def at_most(what: str, value: float, limit: float) -> None:
        report.row(what, f"{value:.1f}", f"<= {limit}", met=value <= limit)

    model = inputs.smollm2("1.7B")
    run(Path("make"), "-C", ROOT, "tests/support/preview_errors")
    # This reads every weight, which also brings the model into the page cache.
    close = 100 * share_within(preview_errors(model, "Q4_K_M"), 0.05)
    report.row("1.7B: estimates within 5%, % of tensors", f"{close:.1f}", ">= 95", met=close >= 95)

    # Short runs, each from an empty cache, so that the workers are busy at every key.
    runs = [record(model, 2, 0.05, then_idle=number == 4) for number in range(5)]
    at_most("1.7B: first frame, worst of 5, ms", max(first_moment(r, "q quit") for r in runs), 100)
    estimated = max(first_moment(r, "measuring") for r in runs)
    at_most("1.7B: every tensor estimated, worst of 5, ms", estimated, 1000)
    keys = [latency for recording in runs for latency in latencies_ms(recording)]
    at_most(f"1.7B: 99th percentile of {len(keys)} keys, ms", percentile_99(keys), 16)
    at_most("1.7B: CPU in 5 idle seconds, ms", runs[-1].idle_cpu_ms, 0)

    with tempfile.TemporaryDirectory() as folder:
        giant = record(sparse_giant(Path(folder) / "giant.gguf"), 4, 0.25)
    at_most("600B: first frame, ms", first_moment(giant, "q quit"), 1000)
    at_most(f"600B: slowest of {len(giant.presses)} keys, ms", max(latencies_ms(giant)), 50)
    at_most("600B: peak resident memory, MiB", giant.resident_mib, 500)
    return int(report.missed)


if __name__ == "__main__":
    sys.exit(main())
