"""The program's candidates, and the scripts that bring them to bash, zsh and fish."""

import re
import shlex

import pytest

from support.programs import QUANTPLAN, ROOT, quantplan, quantplan_json

SCRIPTS = shlex.quote(str(ROOT / "completions"))
STARTS = {
    "bash": f"source {SCRIPTS}/bash/quantplan; PS1='ready> '",
    "zsh": f"PS1='ready> '; fpath=({SCRIPTS}/zsh $fpath); autoload compinit; compinit -u -D",
    "fish": f"set -p fish_complete_path {SCRIPTS}/fish; set fish_autosuggestion_enabled 0; "
    "function fish_prompt; echo 'ready> '; end",
}
COMMANDS = {
    "bash": "bash --rcfile start",
    "zsh": "ZDOTDIR=. zsh --no-globalrcs",
    "fish": "fish --no-config --private -C 'source start'",
}


def candidates(*words):
    return [line.split("\t")[0] for line in quantplan("__complete", *words).stdout.splitlines()]


@pytest.mark.parametrize("command", ["plan", "run", "compare", "calibrate", "inspect", "types"])
def test_the_flags_are_those_of_help(command):
    described = quantplan(command, "--help").stdout
    listed = re.findall(r"^  (?:-\w,|   ) (--[a-z-]+)", described, re.MULTILINE)
    offered = candidates(command, "--")
    opposites = {f"--no-{flag[2:]}" for flag in listed}
    assert sorted(flag for flag in offered if flag not in opposites) == sorted(listed)


def test_values_follow_their_flag():
    presets = {row["name"] for row in quantplan_json("types")["types"]}
    assert presets <= set(candidates("run", "demo", "--type", ""))
    assert candidates("run", "--no-pu") == ["--no-pure"]
    assert candidates("run", "--threads", "") == []
    assert candidates("run", "--isa", "b") == ["baseline"]
    assert candidates("plan", "--export", "o") == ["oumi"]
    assert candidates("run", "--set=a=q6") == ["--set=a=Q6_K"]
    assert candidates("run", "-o", "d") == [":files"]
    assert candidates("-o", "run", "ru") == ["run", ":files"]
    assert candidates("compare", "demo", "d") == ["demo", ":files"]
    assert candidates("llama-quantize", "--tensor-type-") == ["--tensor-type-file"]
    assert candidates("llama-quantize", "in.gguf", "Q6") == ["Q6_K", ":files"]


@pytest.mark.parametrize("word", ["", "-", "--", "-=", "--=", "--nonsense=", "="])
def test_odd_words_get_no_message(word):
    assert quantplan("__complete", word, word).stderr == ""


@pytest.mark.parametrize("shell", STARTS)
def test_tab_completes_in_the_shell(shell, terminal):
    (terminal.folder / "tiny model.gguf").touch()
    (terminal.folder / "delta.gguf").touch()
    (terminal.folder / (".zshrc" if shell == "zsh" else "start")).write_text(STARTS[shell] + "\n")
    path = shlex.quote(str(QUANTPLAN.parent))
    terminal.type(f"PATH={path}:$PATH {COMMANDS[shell]}\n")
    terminal.wait_for("ready>")
    for typed, completed in [
        ("calib", "calibrate"),
        ("run dem", "run demo"),
        ("run demo --mix-r", "run demo --mix-ratio"),
        ("run --type q4_k_m", "run --type Q4_K_M"),
        ("run --format=bits", "run --format=bitsandbytes"),
        ("run --set mlp=Q6", "run --set mlp=Q6_K"),
        ("inspect tin", r"inspect tiny\ model.gguf"),
        ("run --imatrix=del", "run --imatrix=delta.gguf"),
    ]:
        terminal.type(f"quantplan {typed}\t")
        terminal.wait_for(f"ready> quantplan {completed}")
        terminal.press("C-u")
    terminal.type("quantplan inspect de\t\t")
    terminal.wait_for(re.compile(r"\bdemo\b.*delta\.gguf|delta\.gguf.*\bdemo\b", re.DOTALL))
