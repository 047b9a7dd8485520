"""Whole screens of the planner, compared with the expected text in screens/.

After a change that is meant to show, write the files anew and review their diff:

    QUANTPLAN_UPDATE_SCREENS=1 python3 -m pytest tests/e2e/test_planner_screens.py
"""

import difflib
import os
import re
from pathlib import Path

import pytest

from support.folders import tiny_llama

SCREENS = Path(__file__).parent / "screens"
UPDATING = bool(os.environ.get("QUANTPLAN_UPDATE_SCREENS"))

# Seconds without activity. The first outlasts the pause between two frames of measurements; the
# second outlasts every timer of the planner, and comes before a screen is failed or recorded.
BRIEF_REST, LONG_REST = 0.2, 2.0

# All that depends on the machine.
MASKS = [
    (re.compile(r"(?<=the disk has )[\d.]+ \w?i?B"), "<SIZE>"),
    (re.compile(r"(?<=bits per weight, in )\d[^│]*[^│ ]"), "<TIME>"),
]


def masked(screen):
    """A mask keeps the right edge of its dialog in place."""
    lines = []
    for line in screen.splitlines():
        for pattern, mask in MASKS:
            if found := pattern.search(line):
                edge = line.index("│", found.end())
                inside = line[: found.start()] + mask + line[found.end() : edge]
                line = inside.rstrip().ljust(edge) + line[edge:]
        lines.append(line.rstrip() + "\n")
    return "".join(lines)


def expect(terminal, name, *keys):
    """Presses the keys, and compares what the planner then shows with screens/NAME.txt."""
    if keys:
        terminal.press(*keys)
    path = SCREENS / f"{name}.txt"
    expected = path.read_text("utf-8") if path.exists() else ""
    if not UPDATING and masked(terminal.still_screen(BRIEF_REST)) == expected:
        return
    shown = masked(terminal.still_screen(LONG_REST))
    if UPDATING:
        path.write_text(shown, "utf-8")
    elif shown != expected:
        lines = expected.splitlines(keepends=True), shown.splitlines(keepends=True)
        diff = "".join(difflib.unified_diff(*lines, f"screens/{path.name}", "shown", n=99))
        advice = "If the change is meant, run this test with QUANTPLAN_UPDATE_SCREENS=1."
        pytest.fail(f"{diff}\n{advice}", pytrace=False)


def start(terminal, *arguments, size=(80, 24), locale="C.UTF-8"):
    terminal.resize(*size)
    terminal.start(*arguments, environment={"LC_ALL": locale})
    terminal.wait_for("Mixed ratio")


@pytest.fixture
def model(tmp_path):
    """Its path is relative, so that no screen shows the temporary folder."""
    folder = tiny_llama(blocks=3, width=64)
    folder.tensors["model.norm.weight"] *= 30
    return folder.write(tmp_path / "tiny").name


def test_the_five_screens(terminal):
    start(terminal, "demo")
    expect(terminal, "layers")
    expect(terminal, "tradeoffs", "2")
    expect(terminal, "map", "3")
    expect(terminal, "map_of_types", "v")
    expect(terminal, "settings", "4")
    expect(terminal, "manifest", "5")


def test_a_large_terminal_after_edits(terminal, model):
    start(terminal, model, "--type", "Q4_0", "--method", "rtn", size=(150, 40))
    expect(terminal, "large_layers")
    expect(terminal, "large_pinned", "p", "Space")
    expect(terminal, "large_tradeoffs", "2")
    expect(terminal, "large_by_role", "1", "g", "Down", "+")


def test_a_small_terminal_without_unicode(terminal, model):
    start(terminal, model, "--type", "Q4_0", "--method", "rtn", size=(60, 16), locale="C")
    expect(terminal, "ascii_layers")
    expect(terminal, "ascii_tradeoffs", "2")
    terminal.resize(50, 10)
    expect(terminal, "too_small")


def test_predictions_under_a_budget(terminal, model):
    # The last bits of a product depend on the instruction set, and can move a dot of the curve.
    terminal.type("export ONEDNN_MAX_CPU_ISA=AVX2\r")
    calibration = ("--method", "imatrix", "--samples", 1, "--precision", "float32")
    start(terminal, model, "--size", "110KiB", *calibration, size=(100, 30))
    expect(terminal, "budget_layers")
    expect(terminal, "budget_tradeoffs", "2")
    expect(terminal, "dialog_best_changes", "c")


def test_the_dialogs_that_edit_a_plan(terminal, model):
    start(terminal, model, "--type", "Q4_0", "--method", "rtn")
    expect(terminal, "dialog_help", "?")
    expect(terminal, "dialog_types", "q", "t")
    expect(terminal, "dialog_presets", "q", "T")
    expect(terminal, "dialog_sort", "q", "s")
    expect(terminal, "dialog_budget", "q", "b", *"fit 1GiB")
    expect(terminal, "filter", "C-c", "f", *"mlp")


def test_the_dialogs_that_open_and_write_files(terminal, model):
    start(terminal, model, "--type", "Q4_0", "--method", "rtn", "--exclude", "no_such_tensor")
    expect(terminal, "warning")
    expect(terminal, "dialog_warnings", "!")
    expect(terminal, "dialog_open", "q", "o", *"tiny/")
    expect(terminal, "dialog_write", "C-c", "w")
    expect(terminal, "dialog_convert", "C-c", "r")
    expect(terminal, "dialog_done", *"out.gguf", "Enter")
    expect(terminal, "dialog_replace", "q", "r", "o", "Tab", "Enter")
    expect(terminal, "dialog_unsaved", "n", "C-c", "Space", "q")
