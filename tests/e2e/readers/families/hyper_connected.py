"""The families whose residual is several streams wide: Qwen4 and DeepSeek-V4."""

import json
import re
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from support.families import YARN, Family, sparse_config
from support.files import Stored, read_safetensors, write_safetensors
from support.folders import END_ID
from support.hyper_releases import is_fp8_in_deepseek4
from support.published import E2M1, as_type

FP8_EXPONENT = -8
FP8_METHOD = dict(quant_method="fp8", scale_fmt="ue8m0", weight_block_size=[128, 128])


def on_fp8_grid(weights):
    return (weights * 2**-FP8_EXPONENT).to(torch.float8_e4m3fn).float() * 2**FP8_EXPONENT


def fp8_codes(tensor):
    codes = (torch.tensor(tensor.array()) * 2**-FP8_EXPONENT).to(torch.float8_e4m3fn)
    return as_type("F8_E4M3", codes.view(torch.uint8).numpy())


def add_to_config(folder, **settings):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | settings))


def round_ngram_table(model):
    for name, weights in model.named_parameters():
        if "ngram_embedding" in name:
            weights.copy_(on_fp8_grid(weights))


def add_multi_token_head(folder):
    tensors, random = read_safetensors(folder), np.random.default_rng(0)
    for name, tensor in list(tensors.items()):
        if re.match(r"model\.(layers\.1|hyper_connection_mixer)\.", name):
            tensors[name.replace("model.", "mtp.").replace("layers.1", "layers.0")] = tensor
    shapes = dict(fc_embedding=(64, 64), fc_hidden=(64, 64))
    shapes |= dict(pre_fc_norm_embedding=64, pre_fc_norm_hidden=256)
    for name, shape in shapes.items():
        tensors[f"mtp.{name}.weight"] = random.normal(0, 0.15, shape).astype("<f4")
    write_safetensors(folder / "model.safetensors", tensors)
    add_to_config(folder, mtp_num_hidden_layers=1)


def store_ngram_table_in_fp8(folder):
    """The shards share one scale."""
    tensors = read_safetensors(folder)
    for name in [name for name in tensors if ".shard_" in name]:
        tensors[name] = fp8_codes(tensors[name])
        scale = f"{name.partition('.shard_')[0]}.weight_scale"
        tensors[scale] = np.array([2.0**FP8_EXPONENT], "<f4")
    write_safetensors(folder / "model.safetensors", tensors)
    add_to_config(folder, quantization_config=FP8_METHOD)


QWEN4 = Family(
    "qwen4_exp_text",
    dict(
        num_hidden_layers=4,
        layer_types=["linear_attention", "full_attention"] * 2,
        head_dim=32,
        rope_parameters=dict(
            rope_type="default", rope_theta=1e4, partial_rotary_factor=0.5, mrope_section=[3, 3, 2]
        ),
        linear_key_head_dim=16,
        linear_value_head_dim=16,
        linear_num_key_heads=2,
        linear_num_value_heads=4,
        output_gate_type="sigmoid",
        num_experts=4,
        num_experts_per_tok=2,
        moe_intermediate_size=32,
        shared_expert_intermediate_size=32,
        hc_lowrank=32,
        indexer_n_heads=24,  # so many that no two pools tie with a score of 0
        indexer_kv_heads=1,
        indexer_head_dim=32,
        indexer_budget=24,
        indexer_compress_ratio=4,
        ple_layer_ids=[3],
        heads_per_ngram=1,
        ngram_vocab_size_base=300,
        split_ngram_parts=4,
        eos_token_id=ord("o"),  # so that texts restart their n-grams
    ),
    shifted_norms=("*hc_norm.*", "*[qk]_norm.*", "*_layernorm.*", "*ple.norm_*"),
    prepare=round_ngram_table,
    publish=add_multi_token_head,
    in_b9222=False,
    converter_keys=dict(full_attention_interval=2),
    converter_differs={
        f"*.{name}.weight": "it stacks the matrices that share an input"
        for name in (
            "attn_qkv*",
            "attn_gate",
            "ssm_alpha",
            "ssm_beta*",
            "hc_[af]*_down*",
            "*_inject",
        )
    },
)


QWEN4_TOWERS = dict(
    vision_config=dict(
        depth=2,
        hidden_size=32,
        intermediate_size=48,
        num_heads=2,
        patch_size=4,
        num_position_embeddings=64,
        out_hidden_size=64,
        deepstack_visual_indexes=[],
    ),
    image_token_id=END_ID + 1,
)


def add_processor(folder):
    settings = dict(image_mean=[0.5] * 3, image_std=[0.5] * 3)
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))


def to_mxfp4(weights):
    """The codes and the exponents, by group."""
    groups = weights.reshape(*weights.shape[:-1], -1, 32, 1)
    exponents = np.ceil(np.log2(np.abs(groups).max(-2, keepdims=True) / 6))
    return np.abs(groups / 2**exponents - E2M1).argmin(-1).astype(np.uint8), exponents[..., 0]


def prepare_deepseek(model):
    """Fills the table of routes, and rounds weights as the published files hold them."""
    for name, table in model.named_buffers():
        if name.endswith("tid2eid"):
            order = torch.rand(len(table), model.config.n_routed_experts).argsort()
            table.copy_(order[:, : table.shape[1]])
    for name, weights in model.named_parameters():
        if ".experts." in name:
            codes, exponents = to_mxfp4(weights.detach().numpy())
            weights.copy_(torch.tensor(E2M1[codes] * 2**exponents).reshape(weights.shape))
        elif weights.ndim == 2:
            weights.copy_(on_fp8_grid(weights))


def publish_deepseek(folder, fp8):
    renames = {"^model.": "", "embed_tokens": "embed", "head.hc": "head", r"n\.norm": "n.kv_norm"}
    tensors = {}
    for name, tensor in read_safetensors(folder).items():
        for old, new in renames.items():
            name = re.sub(old, new, name)
        scale, tensors[name] = name.replace(".weight", ".scale"), tensor
        if ".experts." in name:
            codes, exponents = to_mxfp4(tensor.array())
            codes = codes.reshape(len(codes), -1)
            tensors[name] = as_type("I8", codes[:, ::2] | codes[:, 1::2] << 4)
            tensors[scale] = as_type("F8_E8M0", (exponents[..., 0] + 127).astype(np.uint8))
        elif fp8 and is_fp8_in_deepseek4(name):
            grid = tuple(-(-size // 128) for size in tensor.shape)
            tensors[name] = fp8_codes(tensor)
            tensors[scale] = Stored("F8_E8M0", grid, bytes([127 + FP8_EXPONENT]) * np.prod(grid))
    write_safetensors(folder / "model.safetensors", tensors)
    (folder / "config.json").write_text(sparse_config(DEEPSEEK4))
    add_to_config(folder, architectures=["DeepseekV4ForCausalLM"], quantization_config=FP8_METHOD)


DEEPSEEK4 = Family(
    "deepseek_v4",
    sizes=dict(
        hidden_size=64,
        num_hidden_layers=3,
        num_attention_heads=4,
        num_key_value_heads=1,
        max_position_embeddings=1024,
        compress_ratios=[0, 4, 128, 0],
        num_hash_layers=1,
        head_dim=32,
        qk_rope_head_dim=16,
        rope_scaling=YARN,
        q_lora_rank=32,
        o_groups=2,
        o_lora_rank=32,
        sliding_window=12,
        index_n_heads=24,
        index_head_dim=64,
        index_topk=6,
        n_routed_experts=4,
        num_experts_per_tok=2,
        moe_intermediate_size=32,
        swiglu_limit=1.5,
    ),
    prepare=prepare_deepseek,
    publish=partial(publish_deepseek, fp8=False),
    warning="requantized no-chat-template",
    in_b9222=False,
    converter_keys=dict(
        n_shared_experts=1,
        norm_topk_prob=True,
        routed_scaling_factor=1.5,
        compress_rope_theta=160000,
        hc_mult=4,
        hc_sinkhorn_iters=20,
        hc_eps=1e-6,
        rms_norm_eps=1e-6,
        rope_theta=10000,
        scoring_func="sqrtsoftplus",
    ),
)
SAVED_DEEPSEEK4 = replace(DEEPSEEK4, publish=None, warning="no-chat-template", whole=False)

FAMILIES = {
    # With transformers 5.27 the converter writes a file that attends densely, so this budget covers
    # the text on which the two files are compared. The next entry's does not.
    "qwen4_exp": replace(QWEN4, settings=QWEN4.settings | dict(indexer_budget=72)),
    "qwen4_exp_fp8": replace(
        QWEN4, publish=store_ngram_table_in_fp8, warning="requantized", whole=False
    ),
    "qwen4_exp-vision": replace(
        QWEN4, model_type="qwen4_exp", towers=QWEN4_TOWERS, publish=add_processor, whole=False
    ),
    "deepseek_v4": DEEPSEEK4,
    # The converter makes Q8_0 of FP8, so the entry above has none.
    "deepseek_v4_fp8": replace(DEEPSEEK4, publish=partial(publish_deepseek, fp8=True), whole=False),
    "deepseek_v4_saved": SAVED_DEEPSEEK4,
    "deepseek_v4_as_in_memory": replace(SAVED_DEEPSEEK4, original_names=False),
}
