"""Asks quantplan's own tokenizer, through token_ids.c."""

import json
from pathlib import Path

from support.programs import DRIVERS, run

DRIVER = DRIVERS / "token_ids"


def token_ids(model: Path | str, text: str, scratch: Path) -> list[int]:
    """With the BOS token, if the model asks for one."""
    (scratch / "text").write_bytes(text.encode())
    return list(json.loads(run(DRIVER, model, scratch / "text").stdout))


def sequences(model: Path | str, text: Path | str, most: int) -> tuple[list[int], dict[str, str]]:
    """The ids that calibration would take, and the warnings by identifier."""
    done = run(DRIVER, model, text, most)
    return list(json.loads(done.stdout)), dict(
        line.split(": ", 1) for line in done.stderr.splitlines()
    )
