"""What quantplan's own forward pass gives: logits in float32, and importance matrices."""

import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from support.files import read_gguf
from support.programs import DRIVERS, run


def runtime_logits(
    model: Path, ids: NDArray[np.int64], threads: int = 2, drafts: bool = False
) -> NDArray[np.float32]:
    """After each token of each sequence. `make check` builds the program."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "logits"
        run(
            DRIVERS / "logits",
            *["--drafts"] * drafts,
            model,
            ids.shape[1],
            threads,
            output,
            *ids.flat,
        )
        return np.fromfile(output, np.float32).reshape(*ids.shape, -1)


def importance(path: Path) -> dict[str, NDArray[np.float32]]:
    """The mean squared input of each column, by the name of the weight."""
    tensors = read_gguf(path).tensors
    names = [name.removesuffix(".in_sum2") for name in tensors if name.endswith(".in_sum2")]
    return {n: tensors[f"{n}.in_sum2"].array() / tensors[f"{n}.counts"].array() for n in names}


def importance_differences(
    found: dict[str, NDArray[np.float32]], expected: dict[str, NDArray[np.float32]]
) -> NDArray[np.float32]:
    """Relative, for every column of every entry."""
    assert found.keys() == expected.keys()
    return np.concatenate([np.abs(found[n].ravel() / expected[n].ravel() - 1) for n in expected])
