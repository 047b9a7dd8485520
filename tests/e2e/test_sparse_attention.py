"""GLM-5's indexer: which blocks have one, and what becomes of its matrices."""

from pathlib import Path

import numpy as np
import pytest

from support.batch import choices, noise, refusal
from support.files import read_gguf
from support.folders import converted
from support.hybrids import tiny_deepseek
from support.programs import quantplan, quantplan_json

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

INDEXER = {"wq_b.weight": (128, 32), "wk.weight": (64, 64), "weights_proj.weight": (2, 64)}
INDEXER |= {"k_norm.weight": (64,), "k_norm.bias": (64,)}
QUERIES = "model.layers.0.self_attn.indexer.wq_b.weight"


def tiny_glm5(blocks=2, **settings):
    folder = tiny_deepseek(blocks)
    folder.config |= dict(model_type="glm_moe_dsa", index_n_heads=2, index_head_dim=64, **settings)
    for block in range(blocks):
        for name, shape in INDEXER.items():
            folder.tensors[f"model.layers.{block}.self_attn.indexer.{name}"] = noise(*shape)
    return folder.write(Path("m"))


@pytest.mark.parametrize(
    ("settings", "own"),
    [
        ({}, "11111111"),
        ({"index_topk_freq": 4, "index_skip_topk_offset": 3}, "11100010"),
        ({"index_topk_freq": 3}, "11001001"),
        ({"index_topk_freq": 4, "indexer_types": ["full", "shared"] * 4}, "10101010"),
    ],
)
def test_only_blocks_that_select_keep_their_indexer(settings, own):
    gguf = converted(tiny_glm5(8, **settings))[0]
    expected = [digit == "1" for digit in own]
    assert list(gguf.metadata["glm-dsa.attention.indexer.types"]) == expected
    assert [f"blk.{block}.indexer.proj.weight" in gguf.tensors for block in range(8)] == expected


def test_an_indexer_stays_float_unless_a_rule_or_llama_quantize_says_otherwise():
    source = tiny_glm5()
    assert choices(source, "--type=Q4_0")[QUERIES][0] == "F32"
    assert choices(source, "--bpw=8", "--method=rtn")[QUERIES][0] == "F32"
    assert choices(source, "--type=Q4_0", "--set=wq_b=Q8_0")[QUERIES][0] == "Q8_0"
    converted(source)
    quantplan("llama-quantize", "converted.gguf", "q.gguf", "Q4_0")
    assert read_gguf(Path("q.gguf")).tensors["blk.0.indexer.attn_q_b.weight"].type == "Q4_0"


def test_only_blocks_that_select_cache_their_indexers_keys():
    source = tiny_glm5(indexer_types=["full", "shared"])
    fit = quantplan_json("plan", source, "--fit=1GiB", "--context=1024", "--method=rtn")["fit"]
    assert fit["kv_cache"] == 1024 * (2 * (64 + 32) + 64) * np.float16().itemsize


def test_pruning_keeps_each_block_with_the_indexer_that_it_shares():
    source = tiny_glm5(4, indexer_types=["full", "shared"] * 2)
    assert "shares the indexer of block 2" in refusal("plan", source, "--prune-layers=2")
    metadata = converted(source, "--prune-layers=1")[0].metadata
    assert list(metadata["glm-dsa.attention.indexer.types"]) == [True, True, False]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"indexer_types": ["shared", "full"]}, "no earlier indexer"),
        ({"index_topk_freq": 2, "index_skip_topk_offset": 0}, "no earlier indexer"),
        ({"indexer_types": ["full"]}, "each of the 2 layers"),
        ({"index_topk_pattern": "FS"}, "a list in indexer_types"),
        ({"indexer_rope_interleave": False}, "adjacent pairs"),
        ({"mlp_layer_types": ["sparse", "dense"]}, "to come first"),
    ],
)
def test_what_llama_cpp_would_compute_otherwise_is_refused(settings, words):
    assert words in refusal("plan", tiny_glm5(**settings))
