"""Drives the real planner in tmux."""

import fcntl
import os
import re
import shlex
import subprocess
import termios
import time
from collections.abc import Mapping
from pathlib import Path
from types import TracebackType
from typing import Self

from support.patience import PATIENCE, wait_until
from support.programs import QUANTPLAN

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


def _pattern(text: str | re.Pattern[str]) -> re.Pattern[str]:
    return re.compile(re.escape(text)) if isinstance(text, str) else text


def _mouse_report(button: int, column: int, row: int) -> bytes:
    """As xterm sends it: button 0 is a press, 3 a release, 64 and 65 the wheel."""
    return b"\x1b[M" + bytes([32 + button, 33 + column, 33 + row])


def _status(pid: int | str) -> dict[str, str]:
    """The kernel's facts about a process; none once it is gone."""
    try:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    except (FileNotFoundError, ProcessLookupError):
        return {}
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def _has_ended(pid: int) -> bool:
    """Its files, and so its locks, are let go only with its last thread."""
    status = _status(pid)
    return not status or (status["State"][0] == "Z" and status["Threads"] == "1")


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
        self._shell, self._device = self.ask("pane_pid"), self.ask("pane_tty")
        self._size = (width, height)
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
        jobs = self._jobs()
        self._tmux("kill-server", check=False)
        wait_until(lambda: all(map(_has_ended, jobs)), "the program outlived its terminal")

    def start(self, *arguments: object, environment: Mapping[str, str] | None = None) -> None:
        """Runs quantplan; the shell prints "status N" when it ends."""
        variables = [f"{name}={value}" for name, value in (environment or {}).items()]
        command = shlex.join(["env", *variables, str(QUANTPLAN), *map(str, arguments)])
        self.type(f"clear; {command}; echo status $?\n")

    def press(self, *keys: str) -> None:
        """Keys by tmux's names, such as Down, Space or C-z."""
        self._tmux("send-keys", "--", *keys)

    def send(self, data: bytes) -> None:
        self._tmux("send-keys", "-H", *(f"{byte:x}" for byte in data))

    def type(self, text: str) -> None:
        self.send(text.encode())

    def click(self, text: str | re.Pattern[str]) -> None:
        """Clicks on the first place where the text shows."""
        above = _pattern(text).split(self.wait_for(text))[0].split("\n")
        place = len(above[-1]), len(above) - 1
        # In one write, so that the planner meets the press and the release alike every time.
        self.send(_mouse_report(0, *place) + _mouse_report(3, *place))

    def mouse(self, button: int, column: int, row: int) -> None:
        self.send(_mouse_report(button, column, row))

    def resize(self, width: int, height: int) -> None:
        self._tmux("resize-window", "-x", str(width), "-y", str(height))
        self._size = (width, height)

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

    def _is_at_rest(self) -> bool:
        """Whether the program in front has its new size, has read every key, and sleeps."""
        device = os.open(self._device, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
        try:
            # tmux holds back a resize that follows another closely.
            resized = os.get_terminal_size(device) == self._size
            unread = any(fcntl.ioctl(device, termios.FIONREAD, bytes(4)))
        finally:
            os.close(device)
        in_front = Path(f"/proc/{self._shell}/stat").read_text().rpartition(")")[2].split()[5]
        return resized and not unread and _status(in_front).get("State", "").startswith("S")

    def wait_for(self, *wanted: str | re.Pattern[str], without: str | None = None) -> str:
        """Returns the screen once it shows all that is wanted, which must be a state that lasts.

        A look can catch a frame that is half drawn, or that keys have yet to change. So what it
        finds must still be there after the program has come to rest.
        """

        def shows(screen: str) -> bool:
            unwanted = without is not None and without in screen
            return not unwanted and all(_pattern(item).search(screen) for item in wanted)

        start = time.monotonic()
        while True:
            screen = self.screen()
            if shows(screen) and self._is_at_rest() and shows(screen := self.screen()):
                return screen
            waited = time.monotonic() - start
            assert waited < PATIENCE, f"no {wanted} without {without!r} in:\n{screen}"
            # Each look starts a process, which takes time from the program that is awaited.
            time.sleep(min(max(waited / 8, 0.02), 0.1))

    def _activity(self) -> tuple[str, str | None] | None:
        """What changes whenever the planner works or draws; None while any of it is awake."""
        pid = self.planner_pid()
        threads = [_status(f"{pid}/task/{tid}") for tid in os.listdir(f"/proc/{pid}/task")]
        if not self._is_at_rest() or any(thread.get("State", "")[:1] != "S" for thread in threads):
            return None
        return self.screen(), _status(pid).get("voluntary_ctxt_switches")

    def still_screen(self, seconds: float) -> str:
        """Returns the screen once the planner, with all its measuring, has slept for that long."""
        deadline = time.monotonic() + PATIENCE
        while True:
            before = self._activity()
            time.sleep(seconds if before else 0.1)
            if before and before == self._activity():
                return before[0]
            assert time.monotonic() < deadline, f"the planner never rests:\n{self.screen()}"

    def settle(self) -> str:
        """Returns the screen once the plan's error is exact."""
        return self.wait_for(re.compile(r"gguf .* error [\d<]"))
