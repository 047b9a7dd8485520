"""Families that differ from Llama only in their norms, their RoPE and the order of a block."""

from support.families import GLM_TOKENS, YARN, Family

WINDOWS = dict(num_hidden_layers=4, sliding_window=8)
GLM4_MOE = dict(
    num_hidden_layers=3,
    head_dim=32,
    moe_intermediate_size=32,
    n_routed_experts=8,
    num_experts_per_tok=3,
    routed_scaling_factor=1.5,
    num_nextn_predict_layers=0,
)
QWEN2_MOE = dict(
    num_experts=6,
    num_experts_per_tok=2,
    moe_intermediate_size=32,
    shared_expert_intermediate_size=64,
)
# transformers has the exact GELU, and llama.cpp its tanh form, in a table of half floats.
NEOX = dict(warning="engine-differs", tolerance=3e-3, runtime_tolerance=5e-3)

FAMILIES = {
    "glm4": Family("glm4", dict(head_dim=32), converter_tokens=GLM_TOKENS),
    "glm4_moe": Family(
        "glm4_moe",
        dict(GLM4_MOE, attention_bias=True, use_qk_norm=True),
        converter_tokens=GLM_TOKENS,
    ),
    "glm4_moe-groups": Family(
        "glm4_moe",
        dict(GLM4_MOE, n_group=4, topk_group=2, first_k_dense_replace=0, norm_topk_prob=False),
        whole=False,
    ),
    "smollm3": Family("smollm3", dict(num_hidden_layers=4)),
    "olmo2": Family("olmo2"),
    "olmo2-tied": Family("olmo2", dict(tie_word_embeddings=True), whole=False),
    "olmo3": Family("olmo3", dict(WINDOWS, rope_scaling=YARN)),
    "qwen2_moe": Family("qwen2_moe", QWEN2_MOE),
    "cohere2": Family("cohere2", dict(WINDOWS, logit_scale=0.5), converter_keys={"rotary_pct": 1}),
    "gpt_neox": Family(
        "gpt_neox", dict(num_key_value_heads=4), converter_keys={"rotary_pct": 0.25}, **NEOX
    ),
    "gpt_neox-sequential": Family(
        "gpt_neox", dict(use_parallel_residual=False, rotary_pct=0.5), whole=False, **NEOX
    ),
}
