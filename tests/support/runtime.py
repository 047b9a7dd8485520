"""The logits of quantplan's own forward pass, in float32."""

import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from support.programs import ROOT, run


def runtime_logits(model: Path, ids: NDArray[np.int64], threads: int = 2) -> NDArray[np.float32]:
    """After each token of each sequence. `make check` builds the program."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "logits"
        run(ROOT / "tests/support/logits", model, ids.shape[1], threads, output, *ids.flat)
        return np.fromfile(output, np.float32).reshape(*ids.shape, -1)
