"""Drives the real planner in tmux."""

import os
import re
import shlex
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path
from types import TracebackType
from typing import Self

from support.programs import QUANTPLAN

# Generous, since it bounds a wait and measures nothing; sanitizers and busy machines are slow.
PATIENCE = 300.0
PROMPT = "shell$"


def private_environment(folder: Path) -> dict[str, str]:
    """The variables that keep a run's caches and saved state inside the folder."""
    return {
        "HOME": str(folder),
        "XDG_CACHE_HOME": str(folder / "cache"),
        "XDG_STATE_HOME": str(folder / "state"),
        "HF_HOME": str(folder / "huggingface"),
        "HF_HUB_CACHE": "",
        "HUGGINGFACE_HUB_CACHE": "",
        "LC_ALL": "C.UTF-8",
        "NO_COLOR": "",
    }


class Terminal:
    """A shell in a tmux server of its own, whose working folder is `folder`."""

    def __init__(self, folder: Path, width: int = 80, height: int = 24) -> None:
        self.folder = folder
        # A socket's path must be short, so it cannot lie in the folder.
        self._socket = f"quantplan-test-{os.getpid()}-{time.monotonic_ns()}"
        settings = folder / ".tmux.conf"
        settings.write_text("set -g default-terminal screen-256color\nset -g status off\n")
        shell = f"env PS1='{PROMPT} ' HISTFILE= bash --norc --noprofile"
        size = ["-x", str(width), "-y", str(height)]
        self._tmux("-u", "-f", str(settings), "new-session", "-d", *size, "-c", str(folder), shell)
        self.wait_for(PROMPT)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self.hang_up()

    def _tmux(self, *arguments: str, check: bool = True) -> str:
        environment = {**os.environ, **private_environment(self.folder), "TMUX": ""}
        command = ["tmux", "-L", self._socket, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, env=environment, check=check)
        return done.stdout

    def hang_up(self) -> None:
        """Closes the terminal, and waits for what ran in it to end."""
        running = [Path(f"/proc/{pid}/exe") for pid in self._jobs()]
        self._tmux("kill-server", check=False)
        deadline = time.monotonic() + PATIENCE
        while any(program.exists() for program in running):
            assert time.monotonic() < deadline, "the program outlived its terminal"
            time.sleep(0.02)

    def start(self, *arguments: object, environment: Mapping[str, str] | None = None) -> None:
        """Runs quantplan; the shell prints "status N" when it ends."""
        variables = [f"{name}={value}" for name, value in (environment or {}).items()]
        command = shlex.join(["env", *variables, str(QUANTPLAN), *map(str, arguments)])
        self.type(f"clear; {command}; echo status $?\n")

    def press(self, *keys: str) -> None:
        """Keys by tmux's names, such as Down, Space or C-z."""
        self._tmux("send-keys", "--", *keys)

    def type(self, text: str) -> None:
        self._tmux("send-keys", "-H", *(f"{byte:x}" for byte in text.encode()))

    def click(self, text: str) -> None:
        """Clicks on the first place where the text shows."""
        lines = self.wait_for(text).splitlines()
        row = next(number for number, line in enumerate(lines) if text in line)
        self.mouse(0, lines[row].index(text), row)
        self.mouse(3, lines[row].index(text), row)

    def mouse(self, button: int, column: int, row: int) -> None:
        """Sends a report as xterm does: button 0 is a press, 3 a release, 64 and 65 the wheel."""
        report = [0x1B, ord("["), ord("M"), 32 + button, 33 + column, 33 + row]
        self._tmux("send-keys", "-H", *(f"{byte:x}" for byte in report))

    def resize(self, width: int, height: int) -> None:
        self._tmux("resize-window", "-x", str(width), "-y", str(height))

    def screen(self, colours: bool = False) -> str:
        return self._tmux("capture-pane", "-p", *(["-e", "-N"] if colours else []))

    def ask(self, variable: str) -> str:
        """One of tmux's facts about the pane, such as alternate_on."""
        return self._tmux("display-message", "-p", f"#{{{variable}}}").strip()

    def _jobs(self) -> list[int]:
        shell = self._tmux("display-message", "-p", "#{pane_pid}", check=False).strip()
        children = Path(f"/proc/{shell}/task/{shell}/children")
        return [int(pid) for pid in children.read_text().split()] if shell else []

    def planner_pid(self) -> int:
        return self._jobs()[0]

    def wait_for(self, *wanted: str | re.Pattern[str], without: str | None = None) -> str:
        """Returns the screen once it shows all that is wanted."""
        start = time.monotonic()
        while True:
            screen = self.screen()
            shown = all(
                item in screen if isinstance(item, str) else item.search(screen) for item in wanted
            )
            if shown and not (without and without in screen):
                return screen
            waited = time.monotonic() - start
            assert waited < PATIENCE, f"no {wanted} without {without!r} in:\n{screen}"
            # Each look starts a process, which takes time from the program that is awaited.
            time.sleep(min(max(waited / 8, 0.02), 0.1))

    def settle(self) -> str:
        """Returns the screen once the plan's error is exact."""
        return self.wait_for(re.compile(r"gguf .* error [\d<]"))
