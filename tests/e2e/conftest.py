import pytest

from support.terminal import Terminal


@pytest.fixture
def terminal(tmp_path):
    with Terminal(tmp_path) as terminal:
        yield terminal


@pytest.fixture
def planner(terminal):
    """The planner, open on the demo."""
    terminal.start("demo")
    terminal.wait_for("Mixed ratio", "q quit")
    return terminal


@pytest.fixture
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
