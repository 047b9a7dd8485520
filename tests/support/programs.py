"""Runs quantplan and llama.cpp's tools, and finds the real models and texts."""

import fcntl
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
QUANTPLAN = Path(os.environ.get("QUANTPLAN", ROOT / "quantplan"))
# The small programs that `make check` builds beside it.
DRIVERS = QUANTPLAN.parent / "tests/support"
CACHE = Path(os.environ.get("QUANTPLAN_DEV_CACHE", Path.home() / ".cache" / "quantplan-dev"))
# llama.cpp is installed in the same environment as the Python that runs the readers' tests.
READERS = Path(sys.prefix)
# The line that a log gets every ten seconds, and so from any run on a machine that is busy enough.
PROGRESS = re.compile(r"^.* \[[#-]+\] +\d+%  .*\n", re.MULTILINE)
# Without it, a conversion to GGUF first runs the model for an importance matrix.
RTN = ("--method", "rtn")

Finished = subprocess.CompletedProcess[str]


def run(program: Path, *arguments: object, status: int = 0, **options: Any) -> Finished:
    command = [str(program), *map(str, arguments)]
    options.setdefault("stdin", subprocess.DEVNULL)
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", **options)
    assert done.returncode == status, f"{command} exited {done.returncode}:\n{done.stderr[-3000:]}"
    return done


def quantplan(*arguments: object, status: int = 0, **options: Any) -> Finished:
    done = run(QUANTPLAN, *arguments, status=status, **options)
    done.stderr = PROGRESS.sub("", done.stderr)
    return done


def quantplan_json(*arguments: object, **options: Any) -> Any:
    return json.loads(quantplan(*arguments, "--json", **options).stdout)


def warnings_of(report: Any) -> dict[str, str]:
    """A report's warnings by identifier. Those that share one have a line each."""
    found: dict[str, list[str]] = {}
    for identifier, text in zip(report["warning_ids"], report["warnings"], strict=True):
        found.setdefault(identifier, []).append(text)
    return {identifier: "\n".join(texts) for identifier, texts in found.items()}


def warned(*arguments: object, **options: Any) -> dict[str, str]:
    return warnings_of(quantplan_json(*arguments, **options))


def llama(tool: str, *arguments: object, **options: Any) -> Finished:
    return run(READERS / "bin" / f"llama-{tool}", *arguments, **options)


def real_model(repository: str) -> Path:
    """A Hugging Face model's folder, downloaded on first use."""
    folder = CACHE / "models" / repository.split("/")[1]
    complete = folder / ".complete"
    folder.mkdir(parents=True, exist_ok=True)
    # Tests run side by side, and only one of them should download.
    with (folder / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            from huggingface_hub import snapshot_download

            patterns = ["*.json", "*.txt", "*.jinja", "model*.safetensors"]
            snapshot_download(
                repository, local_dir=folder, allow_patterns=patterns, ignore_patterns=["*/*"]
            )
            complete.touch()
    return folder


def outside_data(relative: str) -> Path | None:
    """A file of the data that is not part of the project, if QUANTPLAN_DATA names its folder."""
    folder = os.environ.get("QUANTPLAN_DATA")
    return Path(folder) / relative if folder else None
