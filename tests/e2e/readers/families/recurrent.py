"""Families with recurrent blocks: Gated DeltaNet, Mamba2 and the short convolution."""

import json

import torch
from safetensors.torch import load_file, save_file

from support.families import DECODER, YARN, Family


def with_config(**changes):
    """Gives config.json the keys of a published model. None removes one."""

    def publish(folder):
        config = json.loads((folder / "config.json").read_text()) | changes
        gone = [key for key, value in changes.items() if value is None]
        (folder / "config.json").write_text(
            json.dumps({k: config[k] for k in config if k not in gone})
        )

    return publish


def with_head(blocks, matrix, norms):
    """Adds a multi-token head, whose blocks are copies of the model's, by prefix."""

    def publish(folder):
        tensors = load_file(folder / "model.safetensors")
        for own, copy in blocks.items():
            tensors |= {n.replace(own, copy): t.clone() for n, t in tensors.items() if own in n}
        tensors[f"{matrix}.weight"] = torch.normal(0, 0.1, (64, 128))
        tensors |= {f"{norm}.weight": torch.full((64,), 0.5) for norm in norms}
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})

    return publish


LEFT_OUT = "b9222 does not load this architecture's multi-token head"

GRANITE = dict(
    layer_types=["mamba", "attention"],
    mamba_n_heads=4,
    mamba_d_state=16,
    mamba_chunk_size=16,
    shared_intermediate_size=32,
    num_local_experts=4,
    attention_multiplier=0.2,
    embedding_multiplier=1.5,
    residual_multiplier=0.7,
    logits_scaling=0.8,
)
DENSE_GRANITE = GRANITE | dict(
    num_local_experts=0, num_experts_per_tok=0, shared_intermediate_size=96
)
ONLY_ATTENTION = dict(layer_types=["attention"] * 2, position_embedding_type="rope")
OLDER_LAYER_TYPES = with_config(layer_types=GRANITE["layer_types"])

DELTA_NET = dict(
    layer_types=["linear_attention", "full_attention"],
    head_dim=32,
    linear_key_head_dim=16,
    linear_value_head_dim=16,
    linear_num_key_heads=2,
    linear_num_value_heads=4,
)
QWEN3_NEXT = DELTA_NET | dict(
    num_experts=4,
    num_experts_per_tok=2,
    moe_intermediate_size=32,
    shared_expert_intermediate_size=64,
)
QWEN_NORMS = ("*layernorm.weight", "*_norm.weight", "model.norm.weight")
QWEN_HEAD = with_head(
    {"model.layers.1.": "mtp.layers.0."},
    "mtp.fc",
    ("mtp.norm", "mtp.pre_fc_norm_embedding", "mtp.pre_fc_norm_hidden"),
)

NEMOTRON_SIZES = {key: size for key, size in DECODER.items() if key != "num_hidden_layers"}
NEMOTRON = dict(
    head_dim=32,
    mamba_num_heads=12,
    mamba_head_dim=16,
    n_groups=2,
    ssm_state_size=16,
    chunk_size=16,
    n_routed_experts=4,
    moe_intermediate_size=32,
    moe_shared_expert_intermediate_size=64,
    routed_scaling_factor=2.5,
)


def nemotron(pattern, **settings):
    return NEMOTRON | dict(hybrid_override_pattern=pattern) | settings


def as_pattern(pattern, **changes):
    return with_config(
        layers_block_type=None,
        hybrid_override_pattern=pattern,
        num_hidden_layers=len(pattern),
        **changes,
    )


LFM2 = dict(layer_types=["conv", "full_attention"], intermediate_size=120, block_multiple_of=32)
LFM2_MOE = dict(
    num_hidden_layers=3,
    layer_types=["conv", "full_attention", "conv"],
    num_dense_layers=1,
    num_experts=4,
    num_experts_per_tok=2,
    moe_intermediate_size=32,
)
LFM3 = dict(
    num_hidden_layers=3,
    layer_types=["conv", "sliding_attention", "full_attention"],
    head_dim=32,
    sliding_window=16,
)

FAMILIES = {
    "granitehybrid": Family("granitemoehybrid", GRANITE, publish=OLDER_LAYER_TYPES),
    "granitehybrid-dense": Family(
        "granitemoehybrid",
        DENSE_GRANITE | dict(mamba_n_groups=2, position_embedding_type="rope", attention_bias=True),
        torch.bfloat16,
        whole=False,
    ),
    "granitehybrid-as-granite": Family(
        "granitemoehybrid", DENSE_GRANITE | ONLY_ATTENTION, whole=False
    ),
    "granitehybrid-as-granitemoe": Family(
        "granitemoehybrid",
        GRANITE | ONLY_ATTENTION,
        original_names=False,
        whole=False,
    ),
    "granitehybrid-as-granite-without-rope": Family(
        "granitemoehybrid",
        DENSE_GRANITE | ONLY_ATTENTION | dict(position_embedding_type="nope"),
        whole=False,
    ),
    "qwen35-fused": Family(
        "qwen3_5_text",
        DELTA_NET | dict(mtp_num_hidden_layers=1),
        shifted_norms=QWEN_NORMS,
        publish=QWEN_HEAD,
        converter_differs=dict.fromkeys(
            ("blk.0.attn_qkv*", "blk.0.attn_gate.*", "blk.0.ssm_alpha.*", "blk.0.ssm_beta*"),
            "the newer converter fuses these, and b9222 does not load that",
        ),
    ),
    "qwen3next": Family(
        "qwen3_next",
        QWEN3_NEXT | dict(rope_scaling=YARN),
        shifted_norms=QWEN_NORMS,
        publish=QWEN_HEAD,
        warning="multi-token-head-left-out",
        converter_differs={"blk.2.*": LEFT_OUT},
    ),
    "nemotron_h": Family(
        "nemotron_h",
        nemotron("M*-", mlp_bias=True),
        sizes=NEMOTRON_SIZES,
        publish=as_pattern("M*-", num_experts_per_tok=None, n_routed_experts=None),
        # Through transformers 5's defaults, the converter takes every model for a mixture.
        converter_keys={"model_type": "unknown"},
    ),
    "nemotron_h_moe": Family(
        "nemotron_h",
        nemotron("M*E", moe_latent_size=32, num_nextn_predict_layers=1),
        sizes=NEMOTRON_SIZES,
        publish=with_head(
            {"backbone.layers.1.": "mtp.layers.0.", "backbone.layers.2.": "mtp.layers.1."},
            "mtp.layers.0.eh_proj",
            ("mtp.layers.0.enorm", "mtp.layers.0.hnorm", "mtp.layers.1.final_layernorm"),
        ),
        warning="multi-token-head-left-out",
        converter_differs={"blk.3.*": LEFT_OUT},
    ),
    "nemotron_h_moe-wide": Family(
        "nemotron_h",
        nemotron("ME*E", n_routed_experts=8, n_group=2, norm_topk_prob=False),
        sizes=NEMOTRON_SIZES,
        original_names=False,
        whole=False,
    ),
    "lfm2": Family("lfm2", LFM2),
    "lfm2-by-indices": Family(
        "lfm2",
        LFM2 | dict(block_ffn_dim_multiplier=1.5, tie_word_embeddings=False),
        publish=with_config(
            layer_types=None, full_attn_idxs=[1], intermediate_size=None, block_ff_dim=120
        ),
        whole=False,
    ),
    "lfm2moe": Family("lfm2_moe", LFM2_MOE),
    "lfm3": Family("lfm3", LFM3, in_b9222=False),
    "lfm3-without-post-norms": Family(
        "lfm3", LFM3 | dict(use_sandwich_norm=False), in_b9222=False, whole=False
    ),
}
