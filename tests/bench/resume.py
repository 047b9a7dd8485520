"""Times a rerun after a kill at 80%, and a run with --reuse, against a whole run."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench import inputs
from bench.report import Report
from bench.speed import bring_into_page_cache, measure
from support.programs import CACHE, QUANTPLAN, RTN

KILLED_AT = 0.8
MAX_SHARE = 0.5


def kill_after(seconds: float, *command: object) -> None:
    quiet = subprocess.DEVNULL
    with subprocess.Popen(list(map(str, command)), stdout=quiet, stderr=quiet) as process:
        time.sleep(seconds)
        if process.poll() is not None:
            sys.exit("the run ended before it was killed; try again on a quieter machine")
        process.kill()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    inputs.add_model_options(parser, "1.7B")
    options = parser.parse_args()
    source = inputs.bf16_gguf(options.model)
    bring_into_page_cache(source)
    report = Report(
        f"SmolLM2-{options.model} to Q4_K_M on disk, {options.threads} threads",
        *("run", "seconds", "share", "target"),
    )
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        output = Path(folder) / "output.gguf"
        command = [QUANTPLAN, "run", source, *RTN, "--threads", options.threads, "-o", output]
        whole = min(measure(output, *command).seconds for _ in range(3))
        report.row("whole", f"{whole:.2f}", "1", "none")
        kill_after(KILLED_AT * whole, *command)
        rest = measure(None, *command).seconds
        share = rest / whole
        report.row("rerun", f"{rest:.2f}", f"{share:.2f}", f"< {MAX_SHARE}", met=share < MAX_SHARE)
        changed = ["--set", "blk.0=Q8_0", "--reuse", output, "--force"]
        again = measure(output, *command, *changed).seconds
        report.row("--reuse", f"{again:.2f}", f"{again / whole:.2f}", "none")
    return int(report.missed)


if __name__ == "__main__":
    sys.exit(main())
