"""The planner and what an earlier process left."""

import os
import signal

from support.faults import attempt
from support.folders import tiny_llama
from support.terminal import Terminal


def test_a_corrupt_autosave_is_not_offered(planner, tmp_path):
    planner.press("+", "+")
    planner.wait_for(" 10% ")
    os.kill(planner.planner_pid(), signal.SIGTERM)
    planner.wait_for("The unsaved plan is in")
    [autosave] = tmp_path.glob("state/quantplan/drafts/*.yaml")
    assert "0.1" in autosave.read_text()
    autosave.write_text(autosave.read_text().replace("0.1", "0.3"))
    with Terminal(tmp_path) as terminal:
        terminal.start("demo")
        assert "recovered" not in terminal.wait_for("Mixed ratio", "q quit")


def test_it_asks_before_discarding_more_than_a_minute(terminal, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    model = tiny_llama().write(tmp_path / "m")
    earlier = ("--type=Q4_0", "--method=gptq", "--samples=1", "-o", tmp_path / "out.gguf")
    attempt("run", model, *earlier, calls="rename", at=2, signal=int(signal.SIGKILL))
    [checkpoint] = tmp_path.glob("out.gguf.partial/calibration/*.bookmark")
    later = checkpoint.stat().st_mtime + 300
    os.utime(checkpoint, (later, later))

    terminal.start(model, "--type=Q8_0", "-o", "out.gguf")
    terminal.wait_for("Mixed ratio")
    terminal.press("r", "Enter")
    terminal.wait_for("Replace 5 min", "gptq")
    assert checkpoint.exists()
    terminal.press("y")
    terminal.wait_for("Wrote")
    assert not checkpoint.exists()
