"""Tiny random models of any class of transformers, saved as it saves real ones."""

import copy
from pathlib import Path
from typing import Any

import torch
import transformers

# A config takes those of these keys that its class has.
SIZES: dict[str, Any] = {
    **dict.fromkeys(["num_hidden_layers", "num_layers", "encoder_layers", "decoder_layers"], 2),
    **dict.fromkeys(["hidden_size", "d_model", "embed_dim", "word_embed_proj_dim"], 128),
    **dict.fromkeys(["out_hidden_size", "output_dim", "projection_dim", "q_lora_rank"], 128),
    **dict.fromkeys(["intermediate_size", "intermediate_size_mlp", "ffn_dim"], 256),
    **dict.fromkeys(["encoder_ffn_dim", "decoder_ffn_dim", "ffn_hidden_size"], 256),
    **dict.fromkeys(["moe_intermediate_size", "shared_expert_intermediate_size"], 128),
    **dict.fromkeys(["shared_intermediate_size", "moe_shared_expert_intermediate_size"], 128),
    **dict.fromkeys(["num_attention_heads", "num_key_value_heads", "num_heads"], 2),
    **dict.fromkeys(["encoder_attention_heads", "decoder_attention_heads", "index_n_heads"], 2),
    **dict.fromkeys(["head_dim", "v_head_dim", "qk_nope_head_dim", "qk_rope_head_dim"], 64),
    **dict.fromkeys(["linear_key_head_dim", "linear_value_head_dim"], 64),
    **dict.fromkeys(["linear_num_key_heads", "linear_num_value_heads"], 2),
    **dict.fromkeys(["num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts"], 4),
    **dict.fromkeys(["num_experts_per_tok", "moe_k"], 2),
    **dict.fromkeys(["n_group", "topk_group", "first_k_dense_replace", "num_dense_layers"], 1),
    **dict.fromkeys(["vocab_size", "vocab_size_per_layer_input"], 320),
    **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], 0),
    "kv_lora_rank": 128,
    "hidden_size_per_layer_input": 64,
    "depth": 1,
    "num_nextn_predict_layers": 0,
}

LINEAR_THEN_FULL = {"layer_types": ["linear_attention", "full_attention"]}
SLIDING_THEN_FULL = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 4}
MAMBA = {"mamba_n_heads": 16, "mamba_d_head": 16, "mamba_d_state": 64}
GEMMA4 = SLIDING_THEN_FULL | {"enable_moe_block": True, "top_k_experts": 2, "global_head_dim": 128}
# By model_type, what else a tiny config needs to be valid and to have each kind of block.
CHANGES: dict[str, dict[str, Any]] = {
    **dict.fromkeys(["qwen3_next", "qwen3_5_text", "qwen3_5_moe_text"], LINEAR_THEN_FULL),
    **dict.fromkeys(["gemma3_text", "cohere2", "olmo3", "exaone4", "gpt_oss"], SLIDING_THEN_FULL),
    "cohere2_vision": {"alignment_intermediate_size": 256},
    "dots1": {"n_shared_experts": 1},
    "falcon": {"ffn_hidden_size": 512},
    "falcon_h1": MAMBA | {"mamba_d_ssm": 256},
    "gemma3n_text": SLIDING_THEN_FULL | {"num_kv_shared_layers": 0},
    "gemma4": {"vision_config": {}},
    "gemma4_text": GEMMA4,
    "gemma4_unified": {"vision_config": {"mm_embed_dim": 128, "output_proj_dims": 128}},
    "gpt_bigcode": {"n_inner": 512},
    "gpt_neox": {"intermediate_size": 512},
    "granitemoehybrid": MAMBA | LINEAR_THEN_FULL,
    "lfm2": {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False},
    "lfm2_vl": {"vision_config": {"vision_use_head": False}},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "llama4_vision_model": {"projector_input_dim": 128, "projector_output_dim": 128}
    | {"vision_output_dim": 128, "intermediate_size": 512},
    "mamba2": {"num_heads": 16, "head_dim": 16, "n_groups": 1},
    "nemotron_h": {"mamba_num_heads": 16, "mamba_head_dim": 16, "n_groups": 1},
    "phimoe": {"attention_bias": True, "lm_head_bias": True},
    "zaya": {"num_experts_per_tok": 1},
}


def tiny_settings(default: Any, changes: dict[str, Any]) -> dict[str, Any]:
    """The arguments for a config like `default`, but small, and likewise for those within it."""
    stated = default.to_dict().keys() | default.attribute_map.keys()
    settings = {
        default.attribute_map.get(key, key): size for key, size in SIZES.items() if key in stated
    }
    settings |= copy.deepcopy(CHANGES.get(default.model_type, {}) | changes)
    for key, inner_class in default.sub_configs.items():
        inner = getattr(default, key, None)
        if inner is None and key in settings:
            inner = inner_class()
        if isinstance(inner, transformers.PreTrainedConfig):
            settings[key] = tiny_settings(inner, settings.get(key, {}))
            settings[key].setdefault("model_type", inner.model_type)
    return settings


def tiny_model(class_name: str, **changes: Any) -> Any:
    model_class = getattr(transformers, class_name)
    config_class = model_class.config_class
    torch.manual_seed(0)
    return model_class(config_class(**tiny_settings(config_class(), changes))).eval()


def save_tiny_model(folder: Path, class_name: str, **changes: Any) -> Path:
    tiny_model(class_name, **changes).to(torch.bfloat16).save_pretrained(folder)
    return folder
