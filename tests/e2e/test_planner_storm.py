"""Seeded storms of keys, clicks and resizes. They find most when run under the sanitizers."""

import random
import time

import numpy as np
import pytest

from support.files import write_safetensors
from support.folders import tiny_llama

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
    for _ in range(400):
        terminal.press("Escape")
        time.sleep(0.1)
        terminal.press("5", "Home")
        time.sleep(0.1)
        if "quantplan: 1" in (screen := terminal.screen()) and "q quit" in screen:
            break
    terminal.press("q", "y")
    terminal.wait_for("status 0")
