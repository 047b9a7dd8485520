"""A small random Kimi K3, which transformers lacks, with the published names and layout."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from support.files import write_safetensors
from support.folders import END_ID

TEXT_CONFIG: dict[str, Any] = dict(
    model_type="kimi_linear",
    vocab_size=264,
    bos_token_id=END_ID,
    eos_token_id=END_ID,
    hidden_size=64,
    intermediate_size=96,
    num_hidden_layers=4,
    num_attention_heads=4,
    num_key_value_heads=4,
    max_position_embeddings=1024,
    rms_norm_eps=1e-6,
    q_lora_rank=32,
    kv_lora_rank=64,
    qk_nope_head_dim=32,
    qk_rope_head_dim=8,
    v_head_dim=16,
    mla_use_nope=True,
    mla_use_output_gate=True,
    linear_attn_config=dict(
        full_attn_layers=[2, 4],
        kda_layers=[1, 3],
        num_heads=4,
        head_dim=32,
        short_conv_kernel_size=4,
        gate_lower_bound=-3.0,
    ),
    attn_res_block_size=2,
    hidden_act="situ",
    activation_situ_beta=1.5,
    activation_situ_linear_beta=2.5,
    first_k_dense_replace=1,
    num_experts=6,
    num_experts_per_token=3,
    num_shared_experts=2,
    moe_intermediate_size=32,
    routed_expert_hidden_size=96,
    latent_moe_use_norm=True,
    routed_scaling_factor=1.5,
    moe_renormalize=True,
    moe_router_activation_func="sigmoid",
)

Shapes = Iterator[tuple[str, tuple[int, ...]]]


def _mlp(stem: str, names: str, n_embd: int, n_ff: int) -> Shapes:
    gate, up, down = names.split()
    yield from ((f"{stem}.{name}.weight", (n_ff, n_embd)) for name in (gate, up))
    yield f"{stem}.{down}.weight", (n_embd, n_ff)


def _linear_attention(config: dict[str, Any]) -> Shapes:
    linear, n_embd = config["linear_attn_config"], config["hidden_size"]
    dim, rows = linear["head_dim"], linear["head_dim"] * linear["num_heads"]
    yield from ((f"{part}_proj.weight", (rows, n_embd)) for part in "qkvg")
    for part in "qkv":
        yield f"{part}_conv1d.weight", (rows, 1, linear["short_conv_kernel_size"])
    yield "f_a_proj.weight", (dim, n_embd)
    yield "f_b_proj.weight", (rows, dim)
    yield "dt_bias", (rows,)
    yield "A_log", (dim,)  # only the first num_heads count
    yield "b_proj.weight", (linear["num_heads"], n_embd)
    yield "o_norm.weight", (dim,)
    yield "o_proj.weight", (n_embd, rows)


def _latent_attention(config: dict[str, Any]) -> Shapes:
    n_embd, n_head = config["hidden_size"], config["num_attention_heads"]
    q_rank, kv_rank = config["q_lora_rank"], config["kv_lora_rank"]
    nope, rope, value = (config[f"{part}_head_dim"] for part in ("qk_nope", "qk_rope", "v"))
    yield "q_a_proj.weight", (q_rank, n_embd)
    yield "q_a_layernorm.weight", (q_rank,)
    yield "q_b_proj.weight", (n_head * (nope + rope), q_rank)
    yield "kv_a_proj_with_mqa.weight", (kv_rank + rope, n_embd)
    yield "kv_a_layernorm.weight", (kv_rank,)
    yield "kv_b_proj.weight", (n_head * (nope + value), kv_rank)
    yield "g_proj.weight", (n_head * value, n_embd)
    yield "o_proj.weight", (n_embd, n_head * value)


def _mixture(config: dict[str, Any]) -> Shapes:
    n_embd, n_ff = config["hidden_size"], config["moe_intermediate_size"]
    latent, n_expert = config["routed_expert_hidden_size"], config["num_experts"]
    yield "gate.weight", (n_expert, n_embd)
    yield "gate.e_score_correction_bias", (n_expert,)
    yield "routed_expert_down_proj.weight", (latent, n_embd)
    yield "routed_expert_norm.weight", (latent,)
    yield "routed_expert_up_proj.weight", (n_embd, latent)
    shared = config["num_shared_experts"] * n_ff
    yield from _mlp("shared_experts", "gate_proj up_proj down_proj", n_embd, shared)
    for expert in range(n_expert):
        yield from _mlp(f"experts.{expert}", "w1 w3 w2", latent, n_ff)


def _residual_query(stem: str, n_embd: int) -> Shapes:
    yield f"{stem}_res_norm.weight", (n_embd,)
    yield f"{stem}_res_proj.weight", (1, n_embd)


def _block(config: dict[str, Any], block: int) -> Shapes:
    n_embd = config["hidden_size"]
    yield "input_layernorm.weight", (n_embd,)
    yield "post_attention_layernorm.weight", (n_embd,)
    yield from _residual_query("self_attention", n_embd)
    yield from _residual_query("mlp", n_embd)
    is_full = block + 1 in config["linear_attn_config"]["full_attn_layers"]
    for name, shape in (_latent_attention if is_full else _linear_attention)(config):
        yield f"self_attn.{name}", shape
    if block < config["first_k_dense_replace"]:
        yield from _mlp("mlp", "gate_proj up_proj down_proj", n_embd, config["intermediate_size"])
    else:
        yield from ((f"block_sparse_moe.{name}", shape) for name, shape in _mixture(config))


def kimi_k3_shapes(config: dict[str, Any]) -> Shapes:
    n_embd, stem = config["hidden_size"], "language_model.model"
    yield f"{stem}.embed_tokens.weight", (config["vocab_size"], n_embd)
    for block in range(config["num_hidden_layers"]):
        yield from ((f"{stem}.layers.{block}.{n}", shape) for n, shape in _block(config, block))
    yield from _residual_query(f"{stem}.output_attn", n_embd)
    yield f"{stem}.norm.weight", (n_embd,)
    yield "language_model.lm_head.weight", (config["vocab_size"], n_embd)


def write_kimi_k3(folder: Path, settings: dict[str, Any]) -> None:
    random = np.random.default_rng(0)
    tensors = {
        name: random.normal("norm" in name, 0.15, shape).astype(np.float32)
        for name, shape in kimi_k3_shapes(TEXT_CONFIG | settings)
    }
    write_safetensors(folder / "model.safetensors", tensors)
    config = dict(
        model_type="kimi_k3",
        architectures=["KimiK3ForConditionalGeneration"],
        text_config=TEXT_CONFIG | settings,
    )
    (folder / "config.json").write_text(json.dumps(config))
