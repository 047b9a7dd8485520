"""Releases of gpt-oss, Mistral 3, MiniMax, MiMo, Muse, Spark and Llama 4, without their weights.

Each function gives a folder whose weights are holes, with the names and types that were published.
"""

import math
from typing import Any

from support.files import Stored, hole
from support.folders import END_ID, Folder, byte_level_tokenizer

Holes = dict[str, Stored]
FP8_BLOCKS = dict(quant_method="fp8", activation_scheme="dynamic", weight_block_size=[128, 128])
NORMS = ("input_layernorm", "post_attention_layernorm")


def codes(type_name: str, *shape: int) -> Stored:
    """A hole of a type of one byte."""
    return Stored(type_name, shape, math.prod(shape))


def sizes(blocks: int, width: int, ff: int, heads: int, keys: int, head: int) -> dict[str, Any]:
    return dict(
        num_hidden_layers=blocks,
        hidden_size=width,
        intermediate_size=ff,
        num_attention_heads=heads,
        num_key_value_heads=keys,
        head_dim=head,
        bos_token_id=END_ID,
        eos_token_id=END_ID,
    )


def matrices(shapes: dict[str, tuple[int, int]], storage: str = "BF16") -> Holes:
    """`storage` is BF16, or FP8 with scales for "blocks" or for each "tensor"."""
    holes = {}
    for name, (rows, columns) in shapes.items():
        holes[f"{name}.weight"] = (
            hole("BF16", rows, columns) if storage == "BF16" else codes("F8_E4M3", rows, columns)
        )
        if storage == "blocks":
            holes[f"{name}.weight_scale_inv"] = hole("F32", -(-rows // 128), -(-columns // 128))
        if storage == "tensor":
            holes[f"{name}.weight_scale_inv"] = holes[f"{name}.activation_scale"] = hole("BF16")
    return holes


def attention(config: dict[str, Any]) -> dict[str, tuple[int, int]]:
    width, head = config["hidden_size"], config["head_dim"]
    heads, keys = config["num_attention_heads"], config["num_key_value_heads"]
    value = config.get("v_head_dim", head)
    rows = dict(q=heads * head, k=keys * head, v=keys * value)
    shapes = {f"self_attn.{name}_proj": (count, width) for name, count in rows.items()}
    return shapes | {"self_attn.o_proj": (width, heads * value)}


def mlp(module: str, width: int, ff: int) -> dict[str, tuple[int, int]]:
    shapes = dict(gate=(ff, width), up=(ff, width), down=(width, ff))
    return {f"{module}.{name}_proj": shape for name, shape in shapes.items()}


def folder_of(
    config: dict[str, Any], blocks: list[Holes], body: str = "model", head: str = "lm_head"
) -> Folder:
    text = config.get("text_config", config)
    width, table = text["hidden_size"], hole("BF16", text["vocab_size"], text["hidden_size"])
    norms = {f"{name}.weight": hole("BF16", width) for name in NORMS}
    tensors: dict[str, Any] = {
        f"{body}.layers.{number}.{name}": tensor
        for number, block in enumerate(blocks)
        for name, tensor in (norms | block).items()
    }
    tensors |= {f"{body}.embed_tokens.weight": table, f"{body}.norm.weight": hole("BF16", width)}
    if not text.get("tie_word_embeddings"):
        tensors[f"{head}.weight"] = table
    return Folder(config, tensors, {"tokenizer.json": byte_level_tokenizer()})


def gpt_oss(blocks: int, experts: int) -> Folder:
    ramp = dict(beta_fast=32.0, beta_slow=1.0, truncate=False)
    config = sizes(blocks, 2880, 2880, 64, 8, 64) | dict(
        model_type="gpt_oss",
        vocab_size=201088,
        num_local_experts=experts,
        layer_types=["sliding_attention", "full_attention"] * (blocks // 2),
        rope_theta=150000,
        rope_scaling=dict(ramp, rope_type="yarn", factor=32, original_max_position_embeddings=4096),
        swiglu_limit=7.0,
        quantization_config=dict(quant_method="mxfp4"),
    )
    shapes = attention(config) | {"mlp.router": (experts, 2880)}
    block = matrices(shapes) | {f"{name}.bias": hole("BF16", shapes[name][0]) for name in shapes}
    block["self_attn.sinks"] = hole("BF16", 64)
    for name, rows in dict(gate_up_proj=5760, down_proj=2880).items():
        block[f"mlp.experts.{name}_blocks"] = codes("U8", experts, rows, 90, 16)
        block[f"mlp.experts.{name}_scales"] = codes("U8", experts, rows, 90)
        block[f"mlp.experts.{name}_bias"] = hole("BF16", experts, rows)
    return folder_of(config, [block] * blocks)


def mistral3(blocks: int, width: int, ff: int, storage: str, **settings: Any) -> Folder:
    text = sizes(blocks, width, ff, 32, 8, 128) | dict(vocab_size=131072, sliding_window=None)
    config = dict(model_type="mistral3", text_config=text | settings)
    if storage == "tensor":
        config["quantization_config"] = dict(
            FP8_BLOCKS, activation_scheme="static", weight_block_size=None
        )
    block = matrices(attention(text) | mlp("mlp", width, ff), storage)
    return folder_of(config, [block] * blocks, "language_model.model", "language_model.lm_head")


def ministral3(blocks: int, width: int, ff: int, tied: bool = False) -> Folder:
    rope = dict(type="yarn", rope_type="yarn", rope_theta=1e6, factor=16.0, mscale=1.0)
    rope |= dict(mscale_all_dim=1.0, original_max_position_embeddings=16384)
    rope |= dict(beta_fast=32.0, beta_slow=1.0, llama_4_scaling_beta=0.1)
    settings = dict(model_type="ministral3", max_position_embeddings=262144, rope_parameters=rope)
    return mistral3(blocks, width, ff, "tensor", tie_word_embeddings=tied, **settings)


def minimax_m2(blocks: int) -> Folder:
    config = sizes(blocks, 3072, 1536, 48, 8, 128) | dict(
        model_type="minimax_m2",
        vocab_size=200064,
        num_local_experts=256,
        rotary_dim=64,
        rope_theta=5000000,
        scoring_func="sigmoid",
        shared_intermediate_size=0,
        use_mtp=True,
        quantization_config=FP8_BLOCKS,
    )
    expert = dict(w1=(1536, 3072), w2=(3072, 1536), w3=(1536, 3072))
    experts = {f"block_sparse_moe.experts.{e}.{w}": expert[w] for e in range(256) for w in expert}
    block = matrices(attention(config) | experts, "blocks") | {
        "self_attn.q_norm.weight": hole("BF16", 6144),
        "self_attn.k_norm.weight": hole("BF16", 1024),
        "block_sparse_moe.gate.weight": hole("F32", 256, 3072),
        "block_sparse_moe.e_score_correction_bias": hole("F32", 256),
    }
    return folder_of(config, [block] * blocks)


def mimo_v2_flash(blocks: int) -> Folder:
    slides = [int(block > 0 and block % 6 != 5) for block in range(blocks)]
    config = sizes(blocks, 4096, 16384, 64, 4, 192) | dict(
        model_type="mimo_v2_flash",
        vocab_size=152576,
        v_head_dim=128,
        swa_num_key_value_heads=8,
        hybrid_layer_pattern=slides,
        moe_layer_freq=[0] + [1] * (blocks - 1),
        sliding_window=128,
        sliding_window_size=128,
        routed_scaling_factor=None,
        add_swa_attention_sink_bias=True,
        add_full_attention_sink_bias=False,
        quantization_config=FP8_BLOCKS,
    )
    output = {"self_attn.o_proj": (4096, 8192)}
    full, sliding = (
        matrices({k: v for k, v in attention(own).items() if k not in output}, "blocks")
        | matrices(output)
        for own in (config, config | dict(num_key_value_heads=8))
    )
    full["self_attn.k_proj.weight_scale_inv"] = hole("F32", 8, 32)
    sliding["self_attn.attention_sink_bias"] = hole("BF16", 64)
    mixture = {"mlp.gate.weight": hole("F32", 256, 4096)}
    mixture["mlp.gate.e_score_correction_bias"] = hole("F32", 256)
    for expert in range(256):
        mixture |= matrices(mlp(f"mlp.experts.{expert}", 4096, 2048), "blocks")
    first = full | matrices(mlp("mlp", 4096, 16384), "blocks")
    return folder_of(config, [first] + [(sliding if s else full) | mixture for s in slides[1:]])


def muse_glimmer() -> Folder:
    text = sizes(52, 6656, 19968, 32, 2, 128) | dict(
        vocab_size=202048,
        layer_types=(["sliding_attention"] * 3 + ["full_attention"]) * 13,
        layer_rope_theta=[500000.0, 500000.0, 500000.0, 0] * 13,
        rope_parameters=dict(rope_theta=500000.0, rope_type="default"),
        post_norm_eps=1e-8,
    )
    block = matrices(attention(text) | mlp("mlp", 6656, 19968))
    block |= matrices({"self_attn.gate_proj": (4096, 6656)})
    block |= {
        f"{side}_feedforward_layernorm.weight": hole("BF16", 6656) for side in ("pre", "post")
    }
    config = dict(model_type="muse_glimmer", text_config=text)
    return folder_of(config, [block] * 52, "model.language_model")


def spark2_5() -> Folder:
    config = sizes(28, 2048, 6656, 8, 2, 256) | dict(
        model_type="spark2_5",
        vocab_size=131072,
        max_position_embeddings=1048576,
        hidden_act="gelu",
        headwise_attn_output_gate=True,
        gate_attn_act_mode="sigmoid",
        layer_types=(["sliding_attention"] * 3 + ["full_attention"]) * 7,
        rope_parameters=dict(
            full_attention=dict(partial_rotary_factor=0.25, rope_theta=5000000),
            sliding_attention=dict(partial_rotary_factor=1.0, rope_theta=10000),
        ),
        sliding_window=512,
        tie_word_embeddings=True,
    )
    rows = dict(q_k_v_proj=3072, g_proj=8, out_proj=2048)
    shapes = {f"self_attn.{name}": (count, 2048) for name, count in rows.items()}
    folder = folder_of(config, [matrices(shapes | mlp("mlp", 2048, 6656))] * 28)
    folder.tensors["model.embedding.weight"] = folder.tensors.pop("model.embed_tokens.weight")
    return folder


def llama4(experts: int, step: int, **settings: Any) -> Folder:
    text = sizes(48, 5120, 8192, 40, 8, 128) | settings
    text |= dict(vocab_size=202048, num_local_experts=experts, interleave_moe_layer_step=step)
    dense = matrices(attention(text) | mlp("feed_forward", 5120, 16384))
    sparse = matrices(attention(text) | mlp("feed_forward.shared_expert", 5120, 8192)) | {
        "feed_forward.router.weight": hole("BF16", experts, 5120),
        "feed_forward.experts.gate_up_proj": hole("BF16", experts, 5120, 16384),
        "feed_forward.experts.down_proj": hole("BF16", experts, 8192, 5120),
    }
    blocks = [dense if (block + 1) % step else sparse for block in range(48)]
    config = dict(model_type="llama4", text_config=text)
    return folder_of(config, blocks, "language_model.model", "language_model.lm_head")
