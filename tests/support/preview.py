"""The figures of the planner's preview, at full precision."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from support.programs import DRIVERS, run


@dataclass(frozen=True)
class Figure:
    estimate: float
    settled: float


def preview_figures(model: Path, preset: str) -> dict[str, Figure]:
    """Each tensor's NMSE, measured afresh. `make check` builds the program."""
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "XDG_CACHE_HOME": cache}
        printed = run(DRIVERS / "preview_figures", model, preset, env=environment).stdout
    rows = (line.split() for line in printed.splitlines())
    return {name: Figure(float(estimate), float(settled)) for name, estimate, settled in rows}


def share_within(figures: dict[str, Figure], tolerance: float) -> float:
    """Among the tensors that lose anything, the share whose estimate is that close."""
    lossy = [figure for figure in figures.values() if figure.settled > 0]
    return sum(abs(f.estimate / f.settled - 1) <= tolerance for f in lossy) / len(lossy)
