"""How the planner treats the terminal, unsaved work and existing files."""

import os
import re
import signal
import time
from pathlib import Path

import numpy as np
import pytest

from support.files import hole, write_gguf, write_safetensors
from support.patience import wait_until
from support.programs import quantplan
from support.terminal import Terminal


def assert_restored(terminal):
    assert terminal.ask("alternate_on") + terminal.ask("mouse_any_flag") == "00"
    assert terminal.ask("cursor_flag") == "1"
    terminal.type("clear; stty -a\n")
    terminal.wait_for(" icanon ", " echo ", "intr = ^C", " ixon ")


def test_without_a_terminal_it_names_the_batch_commands():
    message = quantplan("my model", status=2).stderr
    assert "quantplan plan 'my model'" in message and "quantplan run 'my model'" in message


@pytest.mark.parametrize(
    "arguments, variables, message",
    [(["missing"], {}, "missing"), (["demo"], {"TERM": "dumb"}, "cannot draw")],
)
def test_a_failure_to_start_is_left_on_the_terminal(terminal, arguments, variables, message):
    terminal.start(*arguments, environment=variables)
    terminal.wait_for(message, "status 1")
    assert_restored(terminal)


def test_unsaved_work_is_not_lost_without_a_question(planner, tmp_path):
    planner.press("+", "C-c")
    planner.wait_for("unsaved changes")
    planner.press("n", "q", "w", "Enter")
    planner.wait_for("status 0")
    assert "mix_ratio: 0.05" in (tmp_path / "demo-Q4_K_M.yaml").read_text()
    assert_restored(planner)

    planner.start("demo")
    planner.wait_for("Mixed ratio")
    planner.press("+", "q", "y")
    planner.wait_for("status 0")
    assert not list(tmp_path.glob("state/quantplan/drafts/*"))


@pytest.mark.parametrize("key", "wr")
def test_an_existing_file_is_replaced_only_on_a_yes(planner, tmp_path, key):
    precious = tmp_path / "precious"
    precious.write_text("mine")
    planner.type(f"{key}nowhere/file\r")
    planner.wait_for("does not exist")
    planner.press("C-u", *"precious", "Enter")
    planner.wait_for("Replace precious")
    planner.press("n")
    planner.wait_for("Tab complete")
    assert precious.read_text() == "mine"
    planner.press("Enter", "y")
    planner.wait_for(re.compile("Saved the plan|Done"))
    assert precious.read_bytes().startswith(b"GGUF" if key == "r" else b"quantplan: 1")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_restores_the_terminal_and_keeps_the_plan(planner, number):
    planner.press("+")
    planner.wait_for("modified")
    os.kill(planner.planner_pid(), number)
    planner.wait_for("The unsaved plan is in")
    assert_restored(planner)


def test_a_crash_restores_the_terminal(planner):
    # Curses cannot be left safely from the middle of a frame.
    planner.settle()
    os.kill(planner.planner_pid(), signal.SIGTRAP)
    planner.wait_for(f"status {128 + signal.SIGTRAP}")
    assert_restored(planner)


def test_the_plan_is_offered_again_after_a_hang_up(planner, tmp_path):
    planner.press("+", "+", "Space")
    size = re.search(r" [\d,]+ B", planner.wait_for("Excluded"))[0]
    planner.hang_up()
    (tmp_path / "other.yaml").write_text("quantplan: 1\nmodel: demo\ntype: Q8_0\n")
    with Terminal(tmp_path) as terminal:
        terminal.start()
        terminal.wait_for(re.compile("demo +has an unsaved plan"))
        terminal.press("Enter")
        terminal.wait_for("An unsaved plan was recovered", without=size)
        terminal.press("C-c", "q")
        terminal.wait_for("status 0")

        terminal.start("other.yaml")
        terminal.wait_for("An unsaved plan was recovered")
        terminal.press("y", "w", "Enter")
        terminal.wait_for(size, " 10% ", "modified", "Replace other.yaml?")


def test_a_running_planners_autosave_is_left_alone(planner, tmp_path):
    planner.press("+")
    wait_until(lambda: list(tmp_path.glob("state/quantplan/drafts/*.yaml")))
    # The autosave is locked a moment after it is written, and before the planner rests.
    planner.wait_for("modified")
    with Terminal(tmp_path) as second:
        second.start("demo")
        assert "recovered" not in second.wait_for("Mixed ratio", "q quit")


@pytest.mark.parametrize("locale", ["C.UTF-8", "C"])
def test_pasted_text_and_unknown_keys_are_not_taken_for_commands(terminal, tmp_path, locale):
    terminal.start("demo", environment={"LC_ALL": locale})
    terminal.wait_for("Mixed ratio")
    terminal.type("\x1b[1;5C\x1b[200~+q\x1b[201~w\x1b[200~é模\rq.yaml\r\x1b[201~\x1b[1;5D")
    terminal.wait_for("q.yaml", "Tab complete", "embed_tokens", without="modified")
    terminal.press("Enter")
    terminal.wait_for("Saved the plan")
    assert (tmp_path / "é模q.yaml").exists()


def test_it_suspends_and_resumes(planner):
    planner.press("C-z")
    planner.wait_for("Stopped")
    assert_restored(planner)
    planner.type("fg\n")
    planner.wait_for("Mixed ratio")
    planner.press("+", "C-c")
    planner.wait_for(" 5% ", "unsaved changes")


def test_it_follows_the_size_of_the_terminal(planner):
    planner.resize(40, 10)
    planner.wait_for("at least")
    planner.resize(200, 50)
    planner.wait_for("Shape", "In other types", "layers.7", "s sort", " 0% ")
    planner.resize(80, 24)
    screen = planner.wait_for("q quit", without="Shape")
    assert screen.splitlines()[23].endswith("q quit")


def test_the_mouse_does_what_the_keys_do(planner):
    planner.click("►")
    planner.wait_for(" 5% ")
    planner.click("u undo")
    planner.wait_for(" 0% ")
    planner.mouse(65, 10, 10)
    planner.wait_for("─ layers.0 ")
    planner.click("layers.0")
    planner.wait_for("▸ layers.0")
    planner.click("Manifest")
    planner.wait_for("type: Q4_K_M")


def test_the_help_explains_the_keys_of_the_bar(planner):
    planner.resize(160, 80)
    bar = planner.wait_for("o open").splitlines()[-1]
    planner.press("?")
    screen = planner.wait_for("Everywhere")
    for hint in bar.strip().split("  "):
        assert f"│  {hint.split()[0]} " in screen


@pytest.mark.parametrize("variables", [{"LC_ALL": "C"}, {"NO_COLOR": "1"}, {"TERM": "vt100"}])
def test_every_screen_is_legible_on_a_plain_terminal(terminal, variables):
    terminal.start("demo", "--exclude", "layers.1", environment=variables)
    terminal.settle()
    marks = {
        "1": "weights",
        "2": "Choice",
        "3": "excluded",
        "4": "Allowed",
        "5": "in batch",
        "?": "Undo",
    }
    for key, mark in marks.items():
        terminal.press(key)
        screen = terminal.wait_for(mark)
        if "LC_ALL" in variables:
            assert screen.isascii() and "?" not in re.sub(r"\? (help|F1)", "", screen)
        else:
            styled = terminal.screen(colours=True)
            assert not re.search(r"\x1b\[([34][0-8]|[\d;]*;5;)", styled)
            assert re.search(rf"\x1b\[(0;)?7m(\x1b\[\d+m)* {min(key, '5')} ", styled)


def test_a_conversion_shows_progress_and_can_be_cancelled(terminal, tmp_path):
    tensors = {f"blk.{block}.ffn_up.weight": hole("F16", 1 << 17, 4096) for block in range(8)}
    write_gguf(tmp_path / "large.gguf", {"general.architecture": "test"}, tensors)
    terminal.start("large.gguf", "--type", "Q2_K", "--threads", 1)
    terminal.wait_for("Mixed ratio")
    terminal.type("rout.gguf\r")
    terminal.wait_for("Converting", re.compile(r"weights/s .* left"))
    terminal.press("Escape")
    terminal.wait_for("Cancelled; nothing was written")
    assert not [*tmp_path.glob("out.gguf"), *tmp_path.glob("*.partial")]


def test_errors_are_cached_until_the_model_changes(terminal, tmp_path):
    def settled_error(weights=None):
        if weights is not None:
            write_safetensors(tmp_path / "m.safetensors", {"a.weight": weights.astype("<f4")})
        terminal.start("m.safetensors")
        error = re.search(r"error (\S+)", terminal.settle())[1]
        # The errors in other types are cached too.
        terminal.wait_for(without=" …")
        terminal.press("q")
        terminal.wait_for("status 0")
        return error

    random = np.random.default_rng(0)
    first = settled_error(random.standard_normal((4096, 256)))
    [cache] = tmp_path.glob("cache/quantplan/figures/*")
    written = cache.stat().st_mtime_ns
    assert settled_error() == first and cache.stat().st_mtime_ns == written
    cache.write_bytes(b"\xff" * cache.stat().st_size)
    assert settled_error() == first
    assert settled_error(random.standard_cauchy((4096, 256))) != first


def test_it_sleeps_once_everything_is_measured(planner):
    def wake_ups():
        statuses = Path(f"/proc/{pid}/task").glob("*/status")
        return [re.findall(r"ctxt_switches:\s+(\d+)", status.read_text()) for status in statuses]

    pid = planner.planner_pid()
    planner.settle()
    for _ in range(60):
        before = wake_ups()
        time.sleep(1.2)
        if wake_ups() == before:
            return
    pytest.fail("the planner keeps waking up")
