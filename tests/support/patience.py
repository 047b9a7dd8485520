"""Waiting for what another process does."""

import time
from collections.abc import Callable

# Generous, since it bounds a wait and measures nothing; sanitizers and busy machines are slow.
PATIENCE = 300.0


def wait_until(condition: Callable[[], object], failure: str = "it never happened") -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, failure
        time.sleep(0.02)
