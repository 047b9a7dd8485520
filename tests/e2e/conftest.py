import os
import signal

import pytest

from support.hub import serving
from support.patience import PATIENCE
from support.terminal import Terminal

# A shell starts background jobs with Ctrl-C ignored, which the programs under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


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


@pytest.fixture(autouse=True)
def configuration_folder(tmp_path, monkeypatch):
    """Keeps the user's own descriptions from every test."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    return tmp_path / "config/quantplan"


@pytest.fixture(autouse=True)
def away_from_the_hub(request, tmp_path, monkeypatch):
    """Keeps the network, and the user's own cache and token, from all but the readers' tests."""
    if "readers" not in request.path.parts[-2:]:
        _use_scratch_hub_home(tmp_path, monkeypatch)
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")


def _use_scratch_hub_home(folder, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_OFFLINE")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", str(folder / "huggingface"))


@pytest.fixture
def scratch_hub_home(away_from_the_hub, tmp_path, monkeypatch):
    """Online, with an empty cache and no token."""
    _use_scratch_hub_home(tmp_path, monkeypatch)


@pytest.fixture
def hub(scratch_hub_home, monkeypatch):
    """A mock of the hub, which the programs started from now on use."""
    with serving() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url + "/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        # A mock that gets no turn on a busy machine must not pass for a stalled one.
        for wait in "HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT":
            monkeypatch.setenv(wait, str(int(PATIENCE)))
        yield hub
