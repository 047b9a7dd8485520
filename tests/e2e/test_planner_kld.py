"""KL divergence and weighted errors in the planner."""

import math
import re

import numpy as np
import pytest

from support.files import read_gguf, write_imatrix
from support.folders import tiny_llama
from support.programs import quantplan, quantplan_json

FRESH = re.compile(r"error \S+  KLD ([\d.]+)(?![\d.]| stale)")


@pytest.fixture
def model(tmp_path):
    folder = tiny_llama(blocks=1)
    folder.tensors["model.norm.weight"] *= 30
    return folder.write(tmp_path / "model")


def test_the_divergence_is_that_of_compare_on_unseen_text_and_goes_stale(terminal, model, tmp_path):
    """Each digit is a token, so the windows after calibration's one are known."""
    digits = "".join(map(str, np.random.default_rng(0).integers(10, size=11 * 512)))
    (tmp_path / "all.txt").write_text(digits)
    (tmp_path / "unseen.txt").write_text(digits[512 : 9 * 512])
    method = ("--method", "imatrix", "--calibration", tmp_path / "all.txt", "--samples", 1)
    plan = tmp_path / "plan.yaml"
    quantplan("plan", model, "--type", "Q4_0", *method, "-o", plan)
    terminal.start(plan, "--threads", 2)
    terminal.wait_for("Mixed ratio")
    terminal.press("K")
    shown = FRESH.search(terminal.wait_for(FRESH, "same top token"))[1]
    cache = {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    expected = quantplan_json("compare", model, plan, "--text", tmp_path / "unseen.txt", env=cache)
    assert float(shown) == pytest.approx(expected["kld"], rel=0.01)

    terminal.press("2")
    terminal.wait_for(re.compile(rf"◆ KLD {shown} .*Q4_0 \+ imatrix"), "Q4_0 + imatrix → gguf")
    terminal.press("End", "Up", "Up", "Up", "Up", "Enter")
    terminal.wait_for(re.compile("Adopted Q[568]"), f"KLD {shown} stale", f"a KLD {shown}")
    terminal.press("K")
    assert float(FRESH.search(terminal.wait_for(FRESH))[1]) < float(shown)
    terminal.press("u")
    assert FRESH.search(terminal.wait_for("Undone", FRESH))[1] == shown
    terminal.press("q")
    terminal.wait_for("status 0")


def test_the_divergence_goes_stale_with_the_precision(terminal, model):
    terminal.start(model, "--type", "Q4_0", "--method", "imatrix", "--samples", 1)
    terminal.wait_for("Mixed ratio")
    terminal.press("K")
    shown = FRESH.search(terminal.wait_for(FRESH, "same top token"))[1]
    terminal.resize(80, 48)
    terminal.press("4")
    terminal.wait_for("precision ")
    terminal.click("precision ")
    terminal.press("Enter", "Down", "Enter")
    terminal.wait_for(f"KLD {shown} stale")


def test_a_measurement_is_cancelled_by_its_key_and_by_quitting(terminal):
    terminal.start("demo", "--method", "imatrix", "--threads", 1)
    terminal.wait_for("Mixed ratio")
    terminal.press("K")
    terminal.wait_for(re.compile(r"Calibrating \d+%"))
    terminal.press("+", "u", "K")
    assert not FRESH.search(terminal.wait_for("Stopped measuring", without="Calibrating"))
    terminal.press("K", "q")
    terminal.wait_for("status 0")


def test_a_model_without_calibration_support_says_so(terminal, model):
    (model / "config.json").unlink()
    terminal.start(model / "model.safetensors")
    terminal.wait_for("Mixed ratio")
    terminal.press("A")
    terminal.wait_for("Set imatrix in Settings first")
    terminal.press("K")
    terminal.wait_for("architecture", "Esc close")


def test_errors_are_weighted_by_activations(terminal, model, tmp_path):
    importance = np.where(np.arange(32) % 8 == 0, 100.0, 1.0)
    name = "blk.0.ffn_up.weight"
    flags = ("--type", "Q4_0", "--imatrix", write_imatrix(tmp_path / "i.gguf", {name: importance}))
    quantplan("run", model, *flags, "-o", tmp_path / "small.gguf")
    quantplan("run", tmp_path / "small.gguf", "--type", "F32", "-o", tmp_path / "decoded.gguf")
    weights = tiny_llama(blocks=1).tensors["model.layers.0.mlp.up_proj.weight"]
    errors = weights - read_gguf(tmp_path / "decoded.gguf").tensors[name].array()

    def row(shares):
        nmse = (shares * errors**2).sum() / (shares * weights**2).sum()
        return re.compile(rf"up_proj .* {100 * math.sqrt(nmse):#.3g}%")

    assert row(1) != row(importance)
    terminal.start(model, *flags)
    terminal.wait_for("Mixed ratio")
    terminal.type("/up_proj\r")
    terminal.wait_for(row(1))
    terminal.press("A")
    terminal.wait_for(row(importance), "Weighted", "weighted error")
    terminal.press("A")
    terminal.wait_for(row(1), without="Weighted")
