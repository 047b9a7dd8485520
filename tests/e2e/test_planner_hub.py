"""The planner on a model that is still on the hub, against a mock of it."""

import re
from pathlib import Path

import pytest

from support.batch import llama_folder, written
from support.files import files_of
from support.hub import Reply
from support.terminal import Terminal

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

NAME = "owner/tiny"
ESTIMATE = re.compile(r"error ~(\d+\.\d+)%")
EXACT = re.compile(r"error (\d+\.\d+)%")


@pytest.fixture
def terminal(hub, tmp_path):
    """Its shell inherits the mock's address."""
    with Terminal(tmp_path) as terminal:
        yield terminal


def publish(hub, width):
    files = files_of(llama_folder("tiny", width=width))
    hub.publish(NAME, files)
    return len(files["model.safetensors"])


def is_sample(request):
    return request.on_storage and request.start > 0


def test_it_estimates_from_a_little_and_downloads_to_run(hub, terminal):
    size = publish(hub, 512)
    terminal.start(NAME)
    screen = terminal.wait_for("on the hub: r downloads 19.", "sampled 100%", ESTIMATE)
    estimate = float(ESTIMATE.search(screen)[1])
    # Tall enough for every choice, so that none is still being sampled out of sight.
    terminal.resize(80, 80)
    terminal.press("2")
    terminal.wait_for(re.compile(r"Q2_K +[\d.]+ MiB"), "F32  ", without=" …")
    assert hub.sent("model.safetensors") < size / 25
    spans = sorted((r.start, r.end) for r in hub.requests if r.on_storage and r.sent)
    assert all(end <= start for (_, end), (start, _) in zip(spans, spans[1:], strict=False))

    hub.signature += 1
    terminal.press("r")
    terminal.wait_for("It first downloads 19.")
    terminal.press("Enter")
    terminal.wait_for("Wrote")
    terminal.press("Escape")
    screen = terminal.wait_for(EXACT, without="on the hub")
    assert estimate == pytest.approx(float(EXACT.search(screen)[1]), rel=0.05)
    [output] = Path().glob("*.gguf")
    assert output.read_bytes() == written("tiny")


def test_it_streams_when_the_plan_says_so(hub, terminal):
    publish(hub, 256)
    terminal.start(NAME, "--stream", "--type", "Q8_0")
    terminal.wait_for("on the hub: r streams")
    terminal.press("r")
    terminal.wait_for("It streams")
    terminal.press("Enter")
    terminal.wait_for("Wrote")
    terminal.press("Escape")
    terminal.wait_for("on the hub: r streams", "sampled 100%", ESTIMATE)
    [output] = Path().glob("*.gguf")
    assert output.read_bytes() == written("tiny", "--type", "Q8_0")


def test_a_failing_network_is_not_taken_for_corruption(hub, terminal):
    publish(hub, 256)
    hub.tamper = lambda request, _: is_sample(request) and Reply(503, {"Retry-After": "0"})
    terminal.start(NAME)
    assert "bad" not in terminal.wait_for("hub unreachable")
    terminal.press("!")
    terminal.wait_for("503")


def test_keys_do_not_wait_for_a_silent_hub(hub, terminal):
    publish(hub, 256)
    silence = Reply(200, body=b"never sent", stop_at=0, stall=True)
    # Longer than any test waits.
    patient = {"HF_HUB_DOWNLOAD_TIMEOUT": "3600"}
    hub.tamper = lambda *_: silence
    terminal.start(NAME, environment=patient)
    terminal.wait_for("Waiting for the hub")
    terminal.press("C-c")
    terminal.wait_for("cancelled", "status 1")

    hub.tamper = lambda request, _: request.on_storage and request.end > 65536 and silence
    terminal.start(NAME, environment=patient)
    terminal.wait_for("sampled")
    terminal.press("r")
    terminal.wait_for("It first downloads")
    terminal.press("Enter")
    terminal.wait_for("Downloading")
    terminal.press("Escape")
    terminal.wait_for("Cancelled")
    terminal.press("q")
    terminal.wait_for("status 0")


def test_a_budget_goes_by_samples_and_sensitivity_waits_for_the_download(hub, terminal):
    size = publish(hub, 512)
    terminal.start(NAME, "--bpw", 5, "--samples", 1)
    terminal.wait_for("used  by weight error")
    assert hub.sent("model.safetensors") < size / 10
    terminal.press("S")
    terminal.wait_for("provisional", "r downloads them")
    terminal.press("r")
    terminal.wait_for("The types go by sensitivity")
    terminal.press("y")
    terminal.wait_for("used  by sensitivity", "predicted", without="on the hub")
