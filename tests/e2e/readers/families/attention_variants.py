"""Families with sinks, gates, chunks or a temperature in their attention."""

import json

import torch
from safetensors.torch import load_file, save_file

from support.families import COMMON, DECODER, YARN, Family

EXPERTS = dict(head_dim=32, intermediate_size=32, num_local_experts=6, num_experts_per_tok=2)
TOWER = dict(hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2)
LEFT_OUT = "projector-left-out"


def reach_the_clamps(model):
    for layer in model.model.layers:
        layer.mlp.experts.gate_up_proj *= 4
        layer.mlp.experts.down_proj /= 16
        layer.self_attn.sinks *= 20


GPT_OSS = dict(EXPERTS, sliding_window=8, rope_scaling=dict(YARN, truncate=True))

# The prompt is four times as long as the original context, so the temperature rises in it.
MINISTRAL_ROPE = dict(
    YARN,
    rope_theta=100.0,
    original_max_position_embeddings=16,
    mscale=1.0,
    mscale_all_dim=1.0,
    llama_4_scaling_beta=0.3,
)
MINISTRAL = dict(head_dim=32, max_position_embeddings=64, rope_parameters=MINISTRAL_ROPE)
DEVSTRAL_ROPE = dict(YARN, rope_theta=1e4, beta_fast=4.0, mscale=1.0, mscale_all_dim=0.0)
PIXTRAL = dict(vision_config=dict(TOWER, model_type="pixtral", head_dim=8, image_size=28))

MIMO = dict(
    num_hidden_layers=3,
    num_key_value_heads=1,
    head_dim=48,
    v_head_dim=32,
    moe_intermediate_size=32,
    n_routed_experts=8,
    num_experts_per_tok=2,
    sliding_window=8,
)


def publish_mimo(folder):
    """Xiaomi's own keys, and a multi-token head."""
    config = json.loads((folder / "config.json").read_text())
    for key in ("layer_types", "mlp_layer_types", "rope_parameters", "rms_norm_eps"):
        del config[key]
    config |= MIMO_KEYS | dict(sliding_window=7, sliding_window_size=7, routed_scaling_factor=None)
    (folder / "config.json").write_text(json.dumps(config))
    tensors = load_file(folder / "model.safetensors")
    tensors["model.mtp.layers.0.enorm.weight"] = torch.ones(64)
    save_file(tensors, folder / "model.safetensors")


MIMO_KEYS = dict(
    hybrid_layer_pattern=[0, 1, 1],
    moe_layer_freq=[0, 1, 1],
    layernorm_epsilon=1e-5,
    rope_theta=5000000,
    swa_rope_theta=10000,
    partial_rotary_factor=0.334,
    swa_num_attention_heads=4,
    swa_num_key_value_heads=2,
    swa_head_dim=48,
    swa_v_head_dim=32,
    topk_method="noaux_tc",
)
# The converter fails on the config as transformers rewrites it, and reads an unknown type's raw.
MIMO_FOR_CONVERTER = dict(MIMO_KEYS, model_type="mimo_v2", rope_parameters=None)

SPARK = dict(
    COMMON | DECODER,
    model_type="spark2_5",
    architectures=["Spark2_5ForCausalLM"],
    num_hidden_layers=3,
    head_dim=32,
    hidden_act="gelu",
    rms_norm_eps=1e-6,
    headwise_attn_output_gate=True,
    gate_attn_act_mode="sigmoid",
    tie_word_embeddings=True,
    sliding_window=8,
    layer_types=["sliding_attention", "full_attention", "sliding_attention"],
    rope_parameters={
        "full_attention": {"partial_rotary_factor": 0.25, "rope_theta": 5000000},
        "sliding_attention": {"partial_rotary_factor": 1.0, "rope_theta": 10000},
    },
)


def write_spark(folder, settings):
    config = SPARK | settings
    n_embd, n_ff, head = (config[key] for key in ("hidden_size", "intermediate_size", "head_dim"))
    block = {
        "input_layernorm": [n_embd],
        "post_attention_layernorm": [n_embd],
        "self_attn.q_k_v_proj": [8 * head, n_embd],
        "self_attn.g_proj": [4, n_embd],
        "self_attn.out_proj": [n_embd, 4 * head],
        "mlp.gate_proj": [n_ff, n_embd],
        "mlp.up_proj": [n_ff, n_embd],
        "mlp.down_proj": [n_embd, n_ff],
    }
    shapes = {f"layers.{i}.{name}": shape for i in range(3) for name, shape in block.items()}
    shapes |= {"embedding": [264, n_embd], "norm": [n_embd]}
    torch.manual_seed(0)
    tensors = {f"model.{k}.weight": torch.normal(len(v) == 1, 0.15, v) for k, v in shapes.items()}
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))


LLAMA4 = dict(EXPERTS, num_hidden_layers=4, intermediate_size_mlp=96)
SCOUT_ROPE = dict(
    rope_type="llama3",
    factor=16.0,
    low_freq_factor=1.0,
    high_freq_factor=1.0,
    original_max_position_embeddings=256,
)
MAVERICK = dict(
    LLAMA4,
    num_local_experts=128,
    num_experts_per_tok=1,
    interleave_moe_layer_step=2,
    use_qk_norm=False,
)
LLAMA4_TOWER = dict(TOWER, image_size=28, projector_input_dim=16, projector_output_dim=16)

FAMILIES = {
    "gpt_oss": Family("gpt_oss", GPT_OSS, prepare=reach_the_clamps),
    "ministral3": Family("ministral3", MINISTRAL),
    "ministral3-ramp": Family(
        "ministral3",
        dict(head_dim=32, rope_parameters=dict(DEVSTRAL_ROPE, llama_4_scaling_beta=0.0)),
        whole=False,
    ),
    "mistral3": Family(
        "mistral3",
        dict(model_type="mistral", head_dim=32, rope_theta=1e9, sliding_window=None),
        towers=dict(PIXTRAL, tie_word_embeddings=False),
        warning=LEFT_OUT,
        whole=False,
    ),
    "minimax_m2": Family("minimax_m2", dict(EXPERTS, rotary_dim=16)),
    "mimo_v2_flash": Family("mimo_v2_flash", MIMO, converter_keys=MIMO_FOR_CONVERTER),
    "mimo_v2_flash-published": Family(
        "mimo_v2_flash",
        MIMO,
        publish=publish_mimo,
        warning="multi-token-head-left-out",
        whole=False,
    ),
    "mimo_v2_flash-groups": Family(
        "mimo_v2_flash",
        dict(
            MIMO,
            n_group=4,
            topk_group=2,
            layer_types=["sliding_attention", "full_attention", "sliding_attention"],
            mlp_layer_types=["sparse", "dense", "sparse"],
        ),
        original_names=False,
        whole=False,
    ),
    "muse_glimmer": Family(
        "muse_glimmer",
        dict(num_hidden_layers=5, head_dim=32, sliding_window=8, qk_scale_factor=1.5),
        towers=dict(
            vision_config=TOWER,
            out_hidden_size=64,
            projector_hidden_size=16,
            tie_word_embeddings=False,
        ),
        shifted_norms=("*language_model*layernorm.weight",),
        warning=LEFT_OUT,
        in_b9222=False,
        converter_tokens=("<|eot|>",),
    ),
    # llama.cpp looks up GELU in a table of half floats.
    "spark2_5": Family("spark2_5", write=write_spark, in_b9222=False, tolerance=3e-3),
    "llama4_text": Family("llama4_text", dict(LLAMA4, rope_scaling=SCOUT_ROPE)),
    "llama4-maverick": Family(
        "llama4", MAVERICK, towers=dict(vision_config=LLAMA4_TOWER), warning=LEFT_OUT, whole=False
    ),
}
