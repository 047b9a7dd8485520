"""The main releases of the recurrent families plan, with their real sizes and sparse weights.

transformers gives the tensors' names and shapes, and `as_published` the ways in which the published
files differ from those. To save time, the test keeps only the first blocks of each.
"""

import copy
import math
import re

import pytest
import torch
import transformers

from support.files import hole
from support.folders import END_ID, Folder, byte_level_tokenizer
from support.programs import RTN, quantplan_json


def sizes(width, blocks, heads, kv_heads, **others):
    keys = ("hidden_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")
    return dict(zip(keys, (width, blocks, heads, kv_heads), strict=True)) | others


def kinds(blocks, usual, attention, full):
    return [attention if block in full else usual for block in range(blocks)]


def qwen35(width, blocks, heads, kv_heads, value_heads, mlp, experts=0, used=0, tied=False):
    rope = dict(rope_type="default", rope_theta=1e7, partial_rotary_factor=0.25)
    config = sizes(width, blocks, heads, kv_heads, head_dim=256, vocab_size=248320)
    config |= dict(
        model_type="qwen3_5_moe_text" if experts else "qwen3_5_text",
        layer_types=kinds(blocks, "linear_attention", "full_attention", range(3, blocks, 4)),
        linear_num_value_heads=value_heads,
        rope_parameters=rope | dict(mrope_interleaved=True, mrope_section=[11, 11, 10]),
        mtp_num_hidden_layers=1,
        tie_word_embeddings=tied,
    )
    if not experts:
        return config | dict(intermediate_size=mlp)
    mlps = dict(moe_intermediate_size=mlp, shared_expert_intermediate_size=mlp)
    return config | mlps | dict(num_experts=experts, num_experts_per_tok=used)


def granite(width, heads, kv_heads, mlp, shared, experts=0, used=0):
    return sizes(width, 40, heads, kv_heads, model_type="granitemoehybrid") | dict(
        vocab_size=100352,
        layer_types=kinds(40, "mamba", "attention", range(5, 40, 10)),
        position_embedding_type="nope",
        mamba_n_heads=width // 32,
        mamba_d_head=64,
        mamba_d_state=128,
        intermediate_size=mlp,
        shared_intermediate_size=shared,
        num_local_experts=experts,
        num_experts_per_tok=used,
        tie_word_embeddings=True,
    )


def nemotron(width, heads, kv_heads, pattern, **others):
    config = sizes(width, len(pattern), heads, kv_heads, model_type="nemotron_h", head_dim=128)
    return config | dict(hybrid_override_pattern=pattern, time_step_limit=[0.0, math.inf]) | others


def nemotron_experts(count, used, mlp):
    mlps = dict(moe_intermediate_size=mlp, moe_shared_expert_intermediate_size=2 * mlp)
    return mlps | dict(n_routed_experts=count, num_experts_per_tok=used, intermediate_size=mlp)


def lfm2(width, heads, block_ff_dim):
    config = sizes(width, 16, heads, 8, model_type="lfm2", block_ff_dim=block_ff_dim)
    return config | dict(full_attn_idxs=[2, 5, 8, 10, 12, 14], rope_theta=1e6)


NANO_2 = "M-M-M-MM-M-M-M*-M-M-M*-M-M-M-M*-M-M-M-M*-M-MM-M-M-M-M-M-"
NANO_3 = "MEMEM*E" * 5 + "MEMEMEM*E" + "MEMEMEME"
SUPER_3 = "MEMEMEM*E" * 3 + "MEMEMEMEM*E" * 4 + "MEMEMEM*E" + "MEMEMEME"
RELEASES = {
    "Qwen3.5-0.8B": qwen35(1024, 24, 8, 2, 16, 3584, tied=True),
    "Qwen3.5-4B": qwen35(2560, 32, 16, 4, 32, 9216, tied=True),
    "Qwen3.5-9B": qwen35(4096, 32, 16, 4, 32, 12288),
    "Qwen3.5-27B": qwen35(5120, 64, 24, 4, 48, 17408),
    "Qwen3.5-35B-A3B": qwen35(2048, 40, 16, 2, 32, 512, 256, 8),
    "Qwen3.5-122B-A10B": qwen35(3072, 48, 32, 2, 64, 1024, 256, 8),
    "Qwen3.5-397B-A17B": qwen35(4096, 60, 32, 2, 64, 1024, 512, 10),
    "Qwen3-Next-80B-A3B": sizes(2048, 48, 16, 2, model_type="qwen3_next", rope_theta=1e7),
    "granite-4.0-h-micro": granite(2048, 32, 8, 8192, 8192),
    "granite-4.0-h-tiny": granite(1536, 12, 4, 512, 1024, 64, 6),
    "granite-4.0-h-small": granite(4096, 32, 8, 768, 1536, 72, 10),
    "Nemotron-Nano-9B-v2": nemotron(
        4480, 40, 8, NANO_2, intermediate_size=15680, mamba_head_dim=80
    ),
    "Nemotron-3-Nano-30B-A3B": nemotron(
        2688, 32, 2, NANO_3, mamba_num_heads=64, **nemotron_experts(128, 6, 1856)
    ),
    "Nemotron-3-Super-120B-A12B": nemotron(
        4096, 32, 2, SUPER_3, moe_latent_size=1024, **nemotron_experts(512, 22, 2688)
    ),
    "LFM2-350M": lfm2(1024, 16, 6656),
    "LFM2-1.2B": lfm2(2048, 32, 12288),
    "LFM2-8B-A1B": sizes(2048, 24, 32, 8, model_type="lfm2_moe")
    | dict(layer_types=kinds(24, "conv", "full_attention", (2, 6, 10, 14, 18, 21))),
    "LFM3-1.7B": sizes(2048, 24, 16, 4, model_type="lfm3")
    | dict(
        layer_types=["conv", *(["conv", "full_attention", "conv", "sliding_attention"] * 6)[:23]]
    ),
}

GLU = {"gate_up_proj": ("gate_proj", "up_proj"), "down_proj": ("down_proj",)}
NUMBERED_EXPERTS = {
    "qwen3_next": GLU,
    "nemotron_h": {"up_proj": ("up_proj",), "down_proj": ("down_proj",)},
    "lfm2_moe": {"gate_up_proj": ("w1", "w3"), "down_proj": ("w2",)},
}
RENAMES = {
    "nemotron_h": {"^model": "backbone"},
    "granitemoehybrid": {
        "experts.gate_up_proj": "input_linear.weight",
        "experts.down_proj": "output_linear.weight",
        "router.weight": "router.layer.weight",
    },
    "lfm3": {"g_proj": "gate_proj"},
    "qwen3_5_text": {"^model": "model.language_model"},
    "qwen3_5_moe_text": {"^model": "model.language_model"},
}


def with_numbered_experts(shapes, parts):
    numbered = {}
    for name, shape in shapes.items():
        owner, _, role = name.rpartition(".")
        if role not in parts:
            numbered[name] = shape
        for part in parts.get(role, ()):
            matrix = (shape[1] // len(parts[role]), shape[2])
            numbered |= {f"{owner}.{expert}.{part}.weight": matrix for expert in range(shape[0])}
    return numbered


def qwen35_head(shapes, width):
    """Its block is like one of full attention, with numbered experts."""
    block = {n.replace("model.layers.3.", "mtp.layers.0."): s for n, s in shapes.items()}
    head = with_numbered_experts({n: s for n, s in block.items() if n.startswith("mtp.")}, GLU)
    norms = ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden")
    return (
        head | {f"mtp.{n}.weight": (width,) for n in norms} | {"mtp.fc.weight": (width, 2 * width)}
    )


def as_published(config):
    kind = config["model_type"]
    loaded = transformers.AutoConfig.for_model(**copy.deepcopy(config))
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(loaded)
    shapes = {name: tuple(weights.shape) for name, weights in model.state_dict().items()}
    if loaded.tie_word_embeddings:
        del shapes["lm_head.weight"]
    if kind.startswith("qwen3_5"):
        shapes |= qwen35_head(shapes, config["hidden_size"])
        config = dict(model_type=kind.removesuffix("_text"), text_config=config)
    shapes = with_numbered_experts(shapes, NUMBERED_EXPERTS.get(kind, {}))
    for old, new in RENAMES.get(kind, {}).items():
        shapes = {re.sub(old, new, name): shape for name, shape in shapes.items()}
    tensors = {name: hole("BF16", *shape) for name, shape in shapes.items()}
    files = {"tokenizer.json": byte_level_tokenizer()}
    return Folder(config | dict(eos_token_id=END_ID), tensors, files)


def first_blocks(config):
    """Enough of them to have one of each kind."""
    for key in {"layer_types", "hybrid_override_pattern"} & config.keys():
        count = 1 + max(config[key].index(kind) for kind in config[key])
        return config | {key: config[key][:count], "num_hidden_layers": count}
    return config | dict(num_hidden_layers=4)


@pytest.mark.parametrize("name", RELEASES)
def test_a_release_plans_with_all_its_weights(name, tmp_path):
    folder = as_published(first_blocks(RELEASES[name]))
    plan = quantplan_json("plan", folder.write(tmp_path / "model"), "--type=Q4_K_M", *RTN)
    stored = [tensor for tensor in plan["tensors"] if "rope_freqs" not in tensor["name"]]
    planned = sum(math.prod(tensor["shape"]) for tensor in stored)
    assert planned == sum(math.prod(tensor.shape) for tensor in folder.tensors.values())
    assert plan["reader_versions"]["llama.cpp"] == ("f5e6915c2" if "LFM3" in name else "b9222")
