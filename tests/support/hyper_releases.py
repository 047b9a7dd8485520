"""Releases of Qwen4 and DeepSeek-V4, with the published names and types, and holes as weights."""

import copy
import itertools
import re
from typing import Any

import numpy as np
import torch
import transformers

from support.attention_releases import FP8_BLOCKS, codes
from support.files import hole
from support.folders import END_ID, Folder, byte_level_tokenizer

QWEN_FLASH_NEXT = dict(
    model_type="qwen4_exp_text",
    hidden_size=2560,
    num_hidden_layers=48,
    num_attention_heads=24,
    linear_num_value_heads=48,
    max_position_embeddings=262144,
    rope_parameters=dict(rope_type="default", rope_theta=1e7, partial_rotary_factor=0.25),
    output_gate_type="sigmoid",
    moe_intermediate_size=640,
    shared_expert_intermediate_size=640,
    indexer_n_heads=4,
    indexer_kv_heads=1,
    indexer_head_dim=128,
    indexer_budget=2048,
    indexer_compress_ratio=4,
    ple_layer_ids=[2],
    split_ngram_parts=128,
    mtp_num_hidden_layers=1,
)
DEEPSEEK_FLASH = dict(
    model_type="deepseek_v4",
    compress_ratios=[0, 0, *[4, 128] * 20, 4, 0],
    qk_rope_head_dim=64,
    rope_scaling=dict(type="yarn", factor=16, original_max_position_embeddings=65536),
)
DEEPSEEK_PRO = DEEPSEEK_FLASH | dict(
    hidden_size=7168,
    num_hidden_layers=61,
    num_attention_heads=128,
    q_lora_rank=1536,
    o_groups=16,
    moe_intermediate_size=3072,
    n_routed_experts=384,
    index_topk=1024,
    compress_ratios=[128, 128, *[4, 128] * 29, 4, 0],
)


def empty_model(config: dict[str, Any]) -> Any:
    loaded = transformers.AutoConfig.for_model(**copy.deepcopy(config), eos_token_id=END_ID)
    maker: Any = transformers.AutoModelForCausalLM
    with torch.device("meta"):
        return maker.from_config(loaded)


def shapes_of(model: Any) -> dict[str, tuple[int, ...]]:
    return {name: tuple(weights.shape) for name, weights in model.state_dict().items()}


def qwen4(config: dict[str, Any]) -> Folder:
    model = empty_model(config)
    shapes, width = shapes_of(model), config["hidden_size"]
    for name, shape in list(shapes.items()):
        if re.match(r"model\.(layers\.3|hyper_connection_mixer)\.", name):
            shapes[name.replace("model.", "mtp.").replace("layers.3", "layers.0")] = shape
    shapes |= {f"mtp.fc_{part}.weight": (width, width) for part in ("embedding", "hidden")}
    shapes["mtp.pre_fc_norm_embedding.weight"] = (width,)
    shapes["mtp.pre_fc_norm_hidden.weight"] = (4 * width,)

    module, ngrams = "model.layers.1.ple.ple_embedding", model.model.layers[1].ple.ple_embedding
    rows, columns = shapes.pop(f"{module}.ngram_embedding.weight")
    for shard in range(128):
        shapes[f"{module}.ngram_embedding.shard_{shard}.weight"] = (rows // 128, columns)
    tensors: dict[str, Any] = {name: hole("BF16", *shape) for name, shape in shapes.items()}
    tensors[f"{module}.layer_multipliers"] = np.array([3, 5, 7]) << 40
    tensors[f"{module}.ngram_heads_vocab_sizes"] = np.array(ngrams.head_vocab_sizes)
    tensors[f"{module}.ngram_heads_offsets"] = np.array(ngrams.head_offsets)
    return Folder(
        dict(model_type="qwen4_exp", text_config=config | dict(eos_token_id=END_ID)),
        {re.sub("^model", "model.language_model", name): t for name, t in tensors.items()},
        {"tokenizer.json": byte_level_tokenizer()},
    )


DEEPSEEK_NAMES = {
    r"^model\.": "",
    "embed_tokens": "embed",
    "lm_head": "head",
    r"hc_head\.hc": "hc_head",
    r"(attn|ffn)_hc\.": r"hc_\1_",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn": "attn",
    "mlp": "ffn",
    "sinks": "attn_sink",
    r"compressor\.indexer\.(scorer\.|(?=q_b))": "indexer.",
    r"compressor\.indexer": "indexer.compressor",
    r"compressor\.kv_norm": "compressor.norm",
    r"compressor\.gate_proj": "compressor.wgate",
    r"(kv|[qo]_[ab])_proj": r"w\1",
    "q_a_norm": "q_norm",
    "position_bias": "ape",
    "e_score_correction_bias": "bias",
    r"\.gate_proj": ".w1",
    r"\.down_proj": ".w2",
    r"\.up_proj": ".w3",
}


def is_fp8_in_deepseek4(name: str) -> bool:
    return bool(re.search(r"\.(w[qo]_[ab]|attn\.wkv|shared_experts\.w\d)\.", name))


def deepseek4(config: dict[str, Any], quantized: bool = True) -> Folder:
    """If `quantized`, the experts are in MXFP4, and the other large matrices in FP8."""
    shapes = {}
    for name, shape in shapes_of(empty_model(config)).items():
        for old, new in DEEPSEEK_NAMES.items():
            name = re.sub(old, new, name)
        if ".experts." not in name:
            shapes[name] = shape
            continue
        parts = ("w1", "w3") if "gate_up" in name else ("w2",)
        for expert, part in itertools.product(range(shape[0]), parts):
            matrix = f"{name.rpartition('.')[0]}.{expert}.{part}.weight"
            shapes[matrix] = (shape[1] // len(parts), shape[2])
    tensors: dict[str, Any] = {"mtp.0.enorm.weight": hole("BF16", *shapes["norm.weight"])}
    for name, shape in shapes.items():
        scale = name.replace(".weight", ".scale")
        if quantized and ".experts." in name:
            tensors[name] = codes("I8", shape[0], shape[1] // 2)
            tensors[scale] = codes("F8_E8M0", shape[0], shape[1] // 32)
        elif quantized and is_fp8_in_deepseek4(name):
            tensors[name] = codes("F8_E4M3", *shape)
            tensors[scale] = codes("F8_E8M0", shape[0] // 128, shape[1] // 128)
        else:
            tensors[name] = hole("I64" if "tid2eid" in name else "BF16", *shape)
    config = config | dict(eos_token_id=END_ID)
    if quantized:
        config |= dict(expert_dtype="fp4", quantization_config=FP8_BLOCKS)
    return Folder(config, tensors, {"tokenizer.json": byte_level_tokenizer()})
