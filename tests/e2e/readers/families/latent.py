"""Families with DeepSeek's latent attention."""

from support.families import GLM_TOKENS, YARN, Family
from support.files import read_safetensors, write_safetensors
from support.kimi import write_kimi_k3

LATENT = dict(
    num_hidden_layers=3,
    num_key_value_heads=4,
    q_lora_rank=32,
    kv_lora_rank=64,
    qk_nope_head_dim=32,
    qk_rope_head_dim=8,
    v_head_dim=16,
    moe_intermediate_size=32,
    n_routed_experts=8,
    num_experts_per_tok=3,
    n_group=1,
    topk_group=1,
    # transformers keeps this epsilon in the latents' norms, whatever the config says.
    rms_norm_eps=1e-6,
)
# With few heads, many keys would tie at a score of 0.
INDEXER = dict(index_n_heads=24, index_head_dim=64, index_topk=24)
GLM_DSA = LATENT | INDEXER | dict(first_k_dense_replace=1)
KIMI_YARN = YARN | dict(mscale=1.0, mscale_all_dim=1.0, beta_fast=32.0, beta_slow=1.0)
KIMI_VISION = dict(num_hidden_layers=1, hidden_size=32, intermediate_size=32, num_attention_heads=2)
GLM5_NEXT = (LATENT | INDEXER) | dict(
    num_hidden_layers=4,
    layer_types=["linear_attention", *["indexed_attention"] * 2, "linear_attention"],
    mlp_layer_types=["dense", *["sparse"] * 3],
    indexer_types=["full", "full", "shared", "full"],
    qk_rope_head_dim=0,
    index_kpool=4,
    swiglu_limit=1.5,
    # These are as published. transformers derives its own keys, and the converter needs them.
    first_k_dense_replace=1,
    mla_use_nope=True,
    linear_attn_config=dict(
        num_heads=4, head_dim=32, short_conv_kernel_size=4, gate_lower_bound=-3.0
    ),
)
GLM_VISION = dict(
    depth=1,
    hidden_size=32,
    intermediate_size=32,
    num_heads=2,
    out_hidden_size=64,
    projection_intermediate_size=32,
)
KIMI_K25 = dict(
    settings=dict(LATENT, first_k_dense_replace=1, rope_scaling=KIMI_YARN, scoring_func="sigmoid"),
    towers=dict(vision_config=KIMI_VISION, projection_hidden_size=32, tie_word_embeddings=False),
    warning="projector-left-out",
)


def name_layers_as_published(folder):
    """transformers saves the text model's layers under the vision tower's word for them."""
    file = folder / "model.safetensors"
    tensors = read_safetensors(file)
    write_safetensors(
        file, {k.replace("model.blocks", "model.layers"): v for k, v in tensors.items()}
    )


FAMILIES = {
    "glm4_moe_lite": Family(
        "glm4_moe_lite",
        dict(LATENT, mlp_layer_types=["dense", "dense", "sparse"]),
        converter_keys={"first_k_dense_replace": 2, "scoring_func": "sigmoid"},
        converter_tokens=GLM_TOKENS,
    ),
    "glm_moe_dsa": Family(
        "glm_moe_dsa",
        dict(GLM_DSA, num_hidden_layers=4, index_topk_freq=2, index_skip_topk_offset=1),
        in_b9222=False,
        converter_tokens=GLM_TOKENS,
    ),
    "glm_moe_dsa-unshared": Family("glm_moe_dsa", GLM_DSA, in_b9222=False, whole=False),
    "glm5_next": Family(
        "glm5_next",
        GLM5_NEXT,
        towers=dict(vision_config=GLM_VISION),
        warning="projector-left-out",
        in_b9222=False,
        converter_tokens=GLM_TOKENS,
    ),
    "kimi_k3": Family("kimi_k3", write=write_kimi_k3, in_b9222=False),
    "kimi_k25": Family(
        "kimi_k25",
        **KIMI_K25,
        publish=name_layers_as_published,
        converter_keys={"architectures": ["KimiK25ForConditionalGeneration"]},
    ),
    "kimi_k25-saved": Family("kimi_k25", **KIMI_K25, whole=False),
}
