"""Small folders of the models whose blocks differ in kind, from numpy alone."""

import numpy as np

from support.folders import END_ID, Folder, tiny_llama

Shapes = dict[str, tuple[int, ...]]
ROWS = 264


def _folder(config: dict[str, object], shapes: Shapes, gain: float) -> Folder:
    random = np.random.default_rng(0)
    tensors = {}
    for name, shape in shapes.items():
        middle, spread = (gain, 0.1) if len(shape) == 1 else (0, shape[-1] ** -0.5)
        tensors[name] = random.normal(middle, spread, shape).astype("<f4")
    common = dict(vocab_size=ROWS, bos_token_id=END_ID, eos_token_id=END_ID, pad_token_id=END_ID)
    return Folder({**common, **config}, dict(tensors), tiny_llama().files)


def _weights(prefix: str, shapes: Shapes) -> Shapes:
    return {f"{prefix}{name}.weight": shape for name, shape in shapes.items()}


def _dense(prefix: str, width: int, inner: int) -> Shapes:
    shapes = {"gate_proj": (inner, width), "up_proj": (inner, width), "down_proj": (width, inner)}
    return _weights(prefix, dict(shapes))


def _attention(prefix: str, width: int, queries: int, heads: int, keys: int, head: int) -> Shapes:
    shapes: Shapes = {"q_proj": (queries, width), "o_proj": (width, heads * head)}
    shapes |= {"k_proj": (keys * head, width), "v_proj": (keys * head, width)}
    return _weights(f"{prefix}self_attn.", shapes | {"q_norm": (head,), "k_norm": (head,)})


def _experts(prefix: str, width: int) -> Shapes:
    return {
        f"{prefix}experts.gate_up_proj": (4, 2 * width, width),
        f"{prefix}experts.down_proj": (4, width, width),
    }


def _recurrence(prefix: str, width: int) -> Shapes:
    shapes: Shapes = {"in_proj_qkv": (2 * width, width), "conv1d": (2 * width, 1, 4)}
    shapes |= {"in_proj_z": (width, width), "out_proj": (width, width), "norm": (width // 4,)}
    shapes |= {"in_proj_a": (4, width), "in_proj_b": (4, width)}
    return _weights(prefix, shapes) | {f"{prefix}A_log": (4,), f"{prefix}dt_bias": (4,)}


def tiny_qwen35(
    blocks: int = 2, width: int = 64, experts: bool = False, multi_token: bool = False
) -> Folder:
    """Every second block is recurrent."""
    config: dict[str, object] = dict(model_type="qwen3_5_text", hidden_size=width)
    config |= dict(num_hidden_layers=blocks, full_attention_interval=2, intermediate_size=width)
    config |= dict(num_attention_heads=width // 32, num_key_value_heads=1, head_dim=32)
    config |= dict(linear_num_key_heads=2, linear_num_value_heads=4)
    config |= dict(linear_key_head_dim=width // 4, linear_value_head_dim=width // 4)
    ends: Shapes = {"model.embed_tokens": (ROWS, width), "lm_head": (ROWS, width)}
    shapes = _weights("", ends | {"model.norm": (width,)})
    prefixes = [f"model.layers.{block}." for block in range(blocks)]
    if multi_token:
        config |= dict(mtp_num_hidden_layers=1)
        norms = ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden")
        shapes |= _weights("mtp.", {"fc": (width, 2 * width), **dict.fromkeys(norms, (width,))})
        prefixes.append("mtp.layers.0.")
    if experts:
        config |= dict(model_type="qwen3_5_moe_text", num_experts=4, num_experts_per_tok=2)
        config |= dict(moe_intermediate_size=width, shared_expert_intermediate_size=width)
    for block, prefix in enumerate(prefixes):
        shapes |= _weights(prefix, {"input_layernorm": (width,)})
        shapes |= _weights(prefix, {"post_attention_layernorm": (width,)})
        if block % 2 == 0 and block < blocks:
            shapes |= _recurrence(f"{prefix}linear_attn.", width)
        else:
            shapes |= _attention(prefix, width, 2 * width, width // 32, 1, 32)
        shapes |= _dense(f"{prefix}mlp.{'shared_expert.' * experts}", width, width)
        if experts:
            shapes |= _experts(f"{prefix}mlp.", width)
            shapes |= _weights(prefix, {"mlp.gate": (4, width)})
            shapes |= _weights(prefix, {"mlp.shared_expert_gate": (1, width)})
    return _folder(config, shapes, 0)


def tiny_gemma4(blocks: int = 4, width: int = 64, experts: bool = False) -> Folder:
    """Every second block slides. Without experts, blocks have inputs of their own, and the last two
    share keys, though they store some, as real checkpoints do."""
    kinds = ["sliding_attention", "full_attention"] * (blocks // 2)
    config: dict[str, object] = dict(model_type="gemma4_text", hidden_size=width, layer_types=kinds)
    config |= dict(num_hidden_layers=blocks, intermediate_size=width, sliding_window=16)
    config |= dict(num_attention_heads=width // 32, num_key_value_heads=1)
    config |= dict(head_dim=32, global_head_dim=64, hidden_size_per_layer_input=0)
    ends: Shapes = {"embed_tokens": (ROWS, width), "norm": (width,)}
    norms = ["input", "post_attention", "pre_feedforward", "post_feedforward"]
    norms = [f"{name}_layernorm" for name in norms]
    if experts:
        config |= dict(enable_moe_block=True, num_experts=4, top_k_experts=2)
        config |= dict(moe_intermediate_size=width)
        norms += [f"{norms[2]}_2", f"{norms[3]}_1", f"{norms[3]}_2"]
    else:
        config |= dict(hidden_size_per_layer_input=width, vocab_size_per_layer_input=ROWS)
        config |= dict(num_kv_shared_layers=2)
        norms.append("post_per_layer_input_norm")
        ends["embed_tokens_per_layer"] = (ROWS, blocks * width)
        ends["per_layer_model_projection"] = (blocks * width, width)
        ends["per_layer_projection_norm"] = (width,)
    shapes = _weights("model.", ends)
    for block in range(blocks):
        prefix, head = f"model.layers.{block}.", 64 if block % 2 else 32
        shapes |= _attention(prefix, width, width // 32 * head, width // 32, 1, head)
        shapes |= _weights(prefix, dict.fromkeys(norms, (width,))) | {f"{prefix}layer_scalar": (1,)}
        shapes |= _dense(f"{prefix}mlp.", width, width)
        if experts:
            shapes |= _experts(prefix, width) | {f"{prefix}router.proj.weight": (4, width)}
            shapes |= {f"{prefix}router.scale": (width,), f"{prefix}router.per_expert_scale": (4,)}
        else:
            own = ("per_layer_input_gate", "per_layer_projection")
            shapes |= _weights(prefix, dict.fromkeys(own, (width, width)))
    return _folder(config, shapes, 1)


def tiny_deepseek(blocks: int = 2, width: int = 64) -> Folder:
    """After one dense block, each token takes two experts from one of two groups."""
    config: dict[str, object] = dict(model_type="deepseek_v3", hidden_size=width)
    config |= dict(num_hidden_layers=blocks, first_k_dense_replace=1, num_attention_heads=2)
    config |= dict(q_lora_rank=32, kv_lora_rank=64, v_head_dim=64)
    config |= dict(qk_nope_head_dim=32, qk_rope_head_dim=32)
    config |= dict(intermediate_size=2 * width, moe_intermediate_size=width)
    config |= dict(n_routed_experts=4, num_experts_per_tok=2, n_group=2, topk_group=1)
    attention: Shapes = {"q_a_proj": (32, width), "q_a_layernorm": (32,), "q_b_proj": (128, 32)}
    attention |= {"kv_a_proj_with_mqa": (96, width), "kv_a_layernorm": (64,)}
    attention |= {"kv_b_proj": (192, 64), "o_proj": (width, 128)}
    ends: Shapes = {"model.embed_tokens": (ROWS, width), "lm_head": (ROWS, width)}
    shapes = _weights("", ends | {"model.norm": (width,)})
    for block in range(blocks):
        prefix = f"model.layers.{block}."
        shapes |= _weights(prefix, {"input_layernorm": (width,)})
        shapes |= _weights(f"{prefix}self_attn.", attention)
        shapes |= _weights(prefix, {"post_attention_layernorm": (width,)})
        if block == 0:
            shapes |= _dense(f"{prefix}mlp.", width, 2 * width)
            continue
        shapes[f"{prefix}mlp.gate.weight"] = (4, width)
        shapes[f"{prefix}mlp.gate.e_score_correction_bias"] = (4,)
        for expert in ("shared_experts", *(f"experts.{number}" for number in range(4))):
            shapes |= _dense(f"{prefix}mlp.{expert}.", width, width)
    return _folder(config, shapes, gain=1)
