"""Seeded storms of keys, clicks and resizes. They find most when run under the sanitizers."""

import random
import re
import time

import numpy as np
import pytest

from support.files import write_safetensors
from support.folders import tiny_llama
from support.patience import wait_until

# F3 stands in for '/', which could lead a typed path out of the test's folder. No key here quits.
KEYS = [
    *["Up", "Down", "Down", "Left", "Right", "Enter", "Enter", "Space", "Escape"] * 4,
    *"1112345++-tTmMgsInN*vadpuuUzfrw!?0l<>KA[[]]{}bBcS",
    *["PageUp", "PageDown", "Home", "End", "Tab", "BTab", "BSpace", "DC", "F3", "C-l", "é", "漢"],
]


def odd_model(folder):
    """Two stacks, experts, rows that fit few types, strange names, and data that are no weights."""
    generator = np.random.default_rng(1)
    shapes = {"wide.漢字.weight": (2100, 256), "a b\n.*.weight": (3, 7), "7": (), "void": (0, 32)}
    for block in range(12):
        shapes[f"encoder.{block}.attn.weight"] = (40, 96)
        shapes[f"decoder.{block * 3}.experts.{block % 5}.up.weight"] = (16, 256)
    tensors = {
        name: generator.standard_normal(shape).astype("<f4") for name, shape in shapes.items()
    }
    tensors["steps"] = np.arange(4)
    tensors["broken.weight"] = np.full((2, 32), np.inf, "<f4")
    return write_safetensors(folder / "odd.safetensors", tensors)


def repeat(terminal, keys, *wanted):
    """Presses the keys until they get through: a run eats them until it has been cancelled, and a
    measurement that fails can open a dialog at any moment."""

    def got_through():
        terminal.press(*keys)
        screen = terminal.wait_for()
        return all(re.search(pattern, screen) for pattern in wanted)

    wait_until(got_through, f"no {wanted} after {keys}")


@pytest.mark.parametrize("seed", range(5))
def test_a_storm_leaves_the_planner_working(terminal, seed):
    chance = random.Random(seed)
    if seed == 4:
        # Its sensitivity is in at once, so most of the storm meets predictions.
        model = tiny_llama(width=64).write(terminal.folder / "tiny")
        terminal.start(model, "--bpw", 6, "--method", "imatrix", "--samples", 1, "--threads", 3)
    else:
        terminal.start("demo" if seed % 2 else odd_model(terminal.folder), "--threads", 3)
    terminal.wait_for("Mixed ratio")
    for _ in range(100):
        terminal.press(*chance.choices(KEYS, k=12))
        # Above the key bar of the lowest terminal that is drawn on, where a click could quit.
        terminal.mouse(chance.choice([0, 0, 64, 65]), chance.randrange(90), chance.randrange(15))
        if chance.random() < 0.25:
            terminal.resize(chance.randint(45, 200), chance.randint(12, 60))
        time.sleep(0.02)

    terminal.resize(100, 30)
    repeat(terminal, ["Escape", "5", "Home"], "quantplan: 1", "q quit")
    repeat(terminal, ["Escape", "q", "y"], r"status \d")
    assert "status 0" in terminal.screen()
