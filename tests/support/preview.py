"""The errors in the planner's preview, at full precision."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from support.programs import DRIVERS, run


@dataclass(frozen=True)
class TensorError:
    estimate: float
    settled: float


def preview_errors(model: Path, preset: str) -> dict[str, TensorError]:
    """Each tensor's NMSE, measured afresh. `make check` builds the program."""
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "XDG_CACHE_HOME": cache}
        printed = run(DRIVERS / "preview_errors", model, preset, env=environment).stdout
    rows = (line.split() for line in printed.splitlines())
    return {name: TensorError(float(estimate), float(settled)) for name, estimate, settled in rows}


def share_within(errors: dict[str, TensorError], tolerance: float) -> float:
    """Among the tensors that lose anything, the share whose estimate is that close."""
    lossy = [error for error in errors.values() if error.settled > 0]
    return sum(abs(e.estimate / e.settled - 1) <= tolerance for e in lossy) / len(lossy)
