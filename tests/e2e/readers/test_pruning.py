"""Pruning keeps what llama.cpp knows of a block by its number, or is refused."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from support.batch import refusal
from support.families import PROMPT, all_families, write_family
from support.files import read_gguf
from support.folders import convert
from support.newer_llama import newer_logits
from support.programs import quantplan

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

MODEL, PRUNED = Path("model"), Path("m.gguf")


@pytest.mark.parametrize(
    ("name", "blocks", "reason"),
    [
        ("smollm3", "0", "where to leave RoPE out"),
        ("gpt_oss", "1", "a sliding window and one with full attention"),
        ("mimo_v2_flash", "1,2", "a sliding window and one with full attention"),
        ("qwen3_vl", "2", "after the first 2 blocks"),
    ],
)
def test_what_llama_cpp_would_mistake_or_abort_on_is_refused(name, blocks, reason):
    write_family(all_families()[name], MODEL)
    assert reason in refusal("plan", MODEL, "--prune-layers", blocks)


def test_a_whole_period_can_go_but_experts_cannot_shift():
    family = all_families()["llama4-maverick"]
    write_family(replace(family, settings=family.settings | {"num_hidden_layers": 8}), MODEL)
    quantplan("plan", MODEL, "--prune-layers=1-4")
    assert "where the experts are" in refusal("plan", MODEL, "--prune-layers=0,3,5,6")


def test_a_block_that_routes_by_hash_is_counted_out():
    write_family(all_families()["deepseek_v4_saved"], MODEL)
    convert(MODEL, PRUNED, "--prune-layers=0")
    assert read_gguf(PRUNED).metadata["deepseek4.hash_layer_count"] == 0
    assert np.isfinite(newer_logits(PRUNED, PROMPT)).all()
