"""`compare --text` finds what llama-perplexity does."""

import re

import pytest

from support.folders import convert
from support.llama import THREADS
from support.programs import ROOT, llama, quantplan_json, real_model

TEXT = ROOT / "data/text/default.txt"
WINDOWS = 2


def test_the_figures_for_a_4_bit_file(tmp_path):
    folder = real_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    whole, small, logits = (tmp_path / name for name in ("whole.gguf", "small.gguf", "logits"))
    convert(folder, whole, type_name="F16")
    convert(folder, small, type_name="Q4_K_M")
    flags = ("--ctx-size", 512, "--batch-size", 512, "--kl-divergence-base", logits, *THREADS)
    llama("perplexity", "-m", whole, "-f", TEXT, "--chunks", WINDOWS, *flags)
    printed = llama("perplexity", "-m", small, "--kl-divergence", *flags).stdout
    scoring = ("--text", TEXT, "--samples", WINDOWS, "--precision", "float32")
    ours = quantplan_json("compare", folder, small, *scoring)
    for large in (whole, small, logits):
        large.unlink()

    def theirs(label):
        return [*map(float, re.search(rf"{label} *: +([\d.]+) ± +([\d.]+)", printed).groups())]

    assert ours["kld"] == pytest.approx(theirs("Mean +KLD")[0], rel=0.05)
    assert ours["kld_error"] == pytest.approx(theirs("Mean +KLD")[1], rel=0.1)
    assert 100 * ours["same_top"] == pytest.approx(theirs("Same top p")[0], abs=2)
    assert ours["perplexity"] == pytest.approx(theirs(r"Mean PPL\(base\)")[0], rel=0.005)
    assert ours["other_perplexity"] == pytest.approx(theirs(r"Mean PPL\(Q\)")[0], rel=0.01)
