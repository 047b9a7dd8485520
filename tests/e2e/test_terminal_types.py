"""The planner draws on terminals that the system's terminfo does not know."""

import pytest


@pytest.mark.parametrize("name", ["xterm-kitty", "xterm-ghostty", "alacritty", "foot", "tmux-2099"])
def test_a_newer_terminal_gets_colours_and_keys(terminal, name):
    terminal.start("demo", environment={"TERM": name})
    terminal.wait_for("Mixed ratio", "q quit")
    assert "\x1b[38;5;" in terminal.screen(colours=True)
    terminal.press("F1")
    terminal.wait_for("Esc close")
