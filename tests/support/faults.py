"""Runs quantplan with one of its system calls going wrong; faults.c says how."""

import functools
import os
import subprocess
import tempfile
from pathlib import Path

from support.programs import QUANTPLAN, ROOT


@functools.cache
def _library() -> tuple[tempfile.TemporaryDirectory[str], Path]:
    """With its folder, which lasts as long as it is held."""
    folder = tempfile.TemporaryDirectory()
    library = Path(folder.name) / "faults.so"
    source = ROOT / "tests/support/faults.c"
    flags = ["-D_GNU_SOURCE", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, "-o", library, source, "-ldl"], check=True)
    return folder, library


def faulty(**settings: object) -> dict[str, str]:
    """An environment with those of faults.c's variables, as in faulty(calls="fsync", at=2)."""
    sanitizer = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    return {
        **os.environ,
        "LD_PRELOAD": str(_library()[1]),
        "ASAN_OPTIONS": sanitizer,
        **{f"FAULT_{name.upper()}": str(value) for name, value in settings.items()},
    }


def start(*arguments: object, **settings: object) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [str(QUANTPLAN), *map(str, arguments)],
        env=faulty(**settings),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )


def attempt(*arguments: object, **settings: object) -> tuple[int, str]:
    """The exit status and the messages."""
    with start(*arguments, **settings) as process:
        messages = process.communicate()[1]
    return process.returncode, messages
