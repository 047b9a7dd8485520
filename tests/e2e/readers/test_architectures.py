"""A small random model of each architecture gives transformers' logits in llama.cpp and here."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from support.batch import by_name, refusal
from support.families import (
    COMMON,
    PROMPT,
    YARN,
    Family,
    adds_one,
    random_model,
    save,
    sparse_config,
)
from support.files import read_gguf
from support.folders import END_ID, convert
from support.llama import last_logits
from support.programs import RTN, quantplan, quantplan_json
from support.runtime import runtime_logits

GEMMA = dict(head_dim=32, query_pre_attn_scalar=32, sliding_window=8)
GEMMA3 = dict(GEMMA, num_hidden_layers=7, rope_scaling={"rope_type": "linear", "factor": 8.0})
VISION = dict(
    hidden_size=16,
    intermediate_size=16,
    num_hidden_layers=1,
    num_attention_heads=2,
    image_size=16,
    patch_size=8,
)
EXPERTS = dict(num_local_experts=6, num_experts_per_tok=3)
QWEN_EXPERTS = dict(
    num_experts=6, num_experts_per_tok=2, moe_intermediate_size=32, norm_topk_prob=True
)
GRANITE = dict(
    attention_multiplier=0.4, embedding_multiplier=3.0, residual_multiplier=0.6, logits_scaling=2.0
)
QWEN35 = dict(
    num_hidden_layers=4,
    head_dim=32,
    linear_num_key_heads=2,
    linear_num_value_heads=6,
    linear_key_head_dim=16,
    linear_value_head_dim=16,
)
QWEN35_MOE = dict(
    QWEN35,
    num_experts=6,
    num_experts_per_tok=2,
    moe_intermediate_size=32,
    shared_expert_intermediate_size=64,
)
QWEN35_VISION = dict(depth=1, hidden_size=16, intermediate_size=16, num_heads=2, out_hidden_size=64)
GEMMA4 = dict(
    num_hidden_layers=3,
    layer_types=["sliding_attention", "sliding_attention", "full_attention"],
    head_dim=16,
    global_head_dim=32,
    sliding_window=8,
    hidden_size_per_layer_input=0,
)
GEMMA4_SMALL = dict(
    GEMMA4,
    num_hidden_layers=5,
    layer_types=[f"{kind}_attention" for kind in ("sliding", "full", "sliding", "sliding", "full")],
    num_kv_shared_layers=3,
    use_double_wide_mlp=True,
    hidden_size_per_layer_input=32,
    vocab_size_per_layer_input=COMMON["vocab_size"],
    final_logit_softcapping=3.0,
)
GEMMA4_LARGE = dict(GEMMA4, attention_k_eq_v=True, num_global_key_value_heads=1)
GEMMA4_MOE = dict(
    GEMMA4_LARGE, enable_moe_block=True, num_experts=6, top_k_experts=2, moe_intermediate_size=32
)
DEEPSEEK = dict(
    num_hidden_layers=3,
    num_key_value_heads=4,
    first_k_dense_replace=1,
    q_lora_rank=32,
    kv_lora_rank=64,
    qk_nope_head_dim=32,
    qk_rope_head_dim=8,
    v_head_dim=16,
    moe_intermediate_size=32,
    n_routed_experts=12,
    num_experts_per_tok=3,
    n_group=4,
    topk_group=2,
)
TOWERS = {
    "gemma3": dict(vision_config=VISION, mm_tokens_per_image=4),
    "gemma4": dict(vision_config=dict(VISION, num_key_value_heads=2, position_embedding_size=8)),
    "qwen3_5": dict(vision_config=QWEN35_VISION),
    "qwen3_5_moe": dict(vision_config=QWEN35_VISION),
}
GPT2 = dict(n_embd=64, n_layer=2, n_head=4, n_positions=256)
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


def longrope(pairs):
    return {
        "type": "longrope",
        "short_factor": [1 + pair / 4 for pair in range(pairs)],
        "long_factor": [2.0 + pair for pair in range(pairs)],
    }


def Case(model_type, *arguments, **options):
    """A Family, with what all the cases of its model type share."""
    options |= dict(towers=TOWERS.get(model_type, {}))
    if model_type == "gpt2":
        options |= dict(sizes=GPT2)
    elif model_type.startswith("qwen3_5"):
        options |= dict(shifted_norms=("*layernorm*", "*_norm.*", "*model.norm.*", "*visual*"))
    elif model_type.startswith(("gemma2", "gemma3")):
        options |= dict(shifted_norms=("*",))
    return Family(model_type, *arguments, **options)


CASES = {
    "llama": Case("llama", dict(rope_theta=500.0, rms_norm_eps=0.01)),
    "llama-tied-bf16": Case("llama", dict(tie_word_embeddings=True), torch.bfloat16),
    "llama-sharded-f16": Case("llama", {}, torch.float16, "50KB"),
    "llama-biases": Case("llama", dict(attention_bias=True, mlp_bias=True, head_dim=32)),
    "llama-linear": Case("llama", dict(rope_scaling={"type": "linear", "factor": 4.0})),
    "llama-llama3": Case("llama", dict(rope_scaling=LLAMA3)),
    "llama-dynamic": Case(
        "llama", dict(rope_scaling={"type": "dynamic", "factor": 2.0}), warning="rope-differs"
    ),
    "llama-yarn-attention": Case("llama", dict(rope_scaling=YARN | {"attention_factor": 1.4})),
    "llama-yarn-mscale": Case(
        "llama", dict(rope_scaling=YARN | {"mscale": 2.0, "mscale_all_dim": 0.5})
    ),
    "llama-yarn-ramp": Case(
        "llama",
        dict(rope_scaling=YARN | {"beta_fast": 4.0, "beta_slow": 0.25}),
    ),
    "llama-yarn-unrounded": Case("llama", dict(rope_scaling=YARN | {"truncate": False})),
    "mistral": Case("mistral", dict(sliding_window=None, head_dim=8)),
    "mistral-window": Case("mistral", dict(sliding_window=128), warning="context-cut"),
    "qwen2": Case("qwen2"),
    "qwen2-yarn-tied": Case("qwen2", dict(rope_scaling=YARN, tie_word_embeddings=True)),
    "qwen3": Case("qwen3"),
    "qwen3-yarn": Case("qwen3", dict(head_dim=32, rope_scaling=YARN)),
    "gemma2": Case("gemma2", dict(GEMMA, num_hidden_layers=3, attn_logit_softcapping=2.0)),
    "gemma2-linear": Case(
        "gemma2", dict(GEMMA, rope_theta=500.0, rope_scaling={"type": "linear", "factor": 4.0})
    ),
    "gemma3": Case("gemma3_text", GEMMA3, torch.bfloat16),
    "gemma3-period": Case(
        "gemma3_text",
        dict(GEMMA, num_hidden_layers=4, sliding_window_pattern=3, rope_local_base_freq=100.0),
    ),
    "gemma3-untied-capped": Case(
        "gemma3_text", dict(GEMMA3, tie_word_embeddings=False, final_logit_softcapping=2.0)
    ),
    "gemma3-multimodal": Case("gemma3", GEMMA3, warning="projector-left-out"),
    "phi3": Case("phi3"),
    "phi3-longrope-short": Case(
        "phi3", dict(original_max_position_embeddings=256, rope_scaling=longrope(8))
    ),
    "phi3-longrope-long-partial": Case(
        "phi3",
        dict(
            original_max_position_embeddings=32,
            partial_rotary_factor=0.75,
            rope_scaling=longrope(6),
        ),
    ),
    "granite": Case("granite", dict(GRANITE, mlp_bias=True)),
    "granitemoe": Case("granitemoe", dict(GRANITE, **EXPERTS, tie_word_embeddings=True)),
    "granitemoe-renamed": Case("granitemoe", original_names=False),
    "mixtral": Case("mixtral"),
    "mixtral-fused": Case("mixtral", EXPERTS, torch.bfloat16, original_names=False),
    "qwen3moe": Case("qwen3_moe", QWEN_EXPERTS),
    "qwen3moe-fused": Case("qwen3_moe", dict(QWEN_EXPERTS, head_dim=32), original_names=False),
    "qwen35": Case("qwen3_5_text", QWEN35),
    "qwen35-yarn-tied": Case(
        "qwen3_5_text",
        dict(
            QWEN35,
            linear_num_key_heads=6,
            full_attention_interval=2,
            rope_scaling=YARN,
            tie_word_embeddings=True,
        ),
        torch.bfloat16,
    ),
    "qwen35-multimodal": Case("qwen3_5", QWEN35, warning="projector-left-out"),
    "qwen35moe": Case("qwen3_5_moe_text", QWEN35_MOE),
    "qwen35moe-multimodal": Case(
        "qwen3_5_moe", QWEN35_MOE, warning="projector-left-out", original_names=False
    ),
    "gemma4": Case("gemma4_text", GEMMA4_SMALL),
    "gemma4-experts": Case("gemma4_text", GEMMA4_MOE),
    "gemma4-multimodal": Case("gemma4", GEMMA4_MOE, torch.bfloat16, warning="projector-left-out"),
    "gemma4-unified": Case("gemma4_unified_text", dict(GEMMA4_LARGE, tie_word_embeddings=False)),
    "deepseek2": Case("deepseek_v3", DEEPSEEK),
    "deepseek2-yarn": Case(
        "deepseek_v3", dict(DEEPSEEK, rope_scaling=YARN | {"mscale": 1.0, "mscale_all_dim": 1.0})
    ),
    "deepseek2-yarn-mscale": Case(
        "deepseek_v3", dict(DEEPSEEK, rope_scaling=YARN | {"mscale": 2.0, "mscale_all_dim": 0.5})
    ),
    "deepseek2-yarn-fused": Case(
        "deepseek_v3", dict(DEEPSEEK, rope_scaling=YARN), torch.bfloat16, original_names=False
    ),
    "deepseek2-lite": Case(
        "deepseek_v3",
        dict(
            DEEPSEEK,
            q_lora_rank=None,
            first_k_dense_replace=0,
            n_shared_experts=2,
            n_group=1,
            topk_group=1,
            norm_topk_prob=False,
        ),
    ),
    "gpt2": Case("gpt2"),
    "gpt2-untied": Case("gpt2", dict(n_inner=96, tie_word_embeddings=False), torch.float16),
}


def assert_same_logits(model, case, gguf):
    ids, found = last_logits(gguf, PROMPT, *case.flags)
    assert len(ids) > 48
    with torch.no_grad():
        expected = model(torch.tensor([ids])).logits[0, -1].numpy()
    # llama.cpp looks GELU up in a table of half floats.
    tolerance = 3e-3 if case.model_type.startswith(("gemma", "gpt")) else 2e-5
    assert len(found) == (END_ID + 1 if "gemma3" in case.model_type else len(expected))
    assert np.abs(found - expected[: len(found)]).max() < tolerance * np.abs(expected).max()


def assert_runs_alike(model, case, source):
    ids = np.random.default_rng(0).integers(END_ID, size=(3, 70))
    found = runtime_logits(source, ids)
    with torch.no_grad():
        expected = model(torch.tensor(ids)).logits.numpy()
    assert found.shape[2] == (END_ID + 1 if "gemma3" in case.model_type else expected.shape[2])
    assert np.abs(found - expected[..., : found.shape[2]]).max() < 1e-4


@pytest.mark.parametrize("name", CASES)
def test_logits_are_those_of_transformers(name, tmp_path):
    case, folder = CASES[name], tmp_path / "model"
    model = random_model(case)
    save(model, case, folder)
    warnings = convert(folder, tmp_path / "new.gguf")
    assert case.warning in warnings if case.warning else not warnings
    assert_same_logits(model, case, tmp_path / "new.gguf")
    assert_runs_alike(model, case, folder)

    (folder / "config.json").write_text(sparse_config(case))
    convert(folder, tmp_path / "old.gguf")
    assert_same_logits(model, case, tmp_path / "old.gguf")
    assert_runs_alike(model, case, tmp_path / "old.gguf")


@pytest.mark.usefixtures("in_scratch_folder")
def test_a_yarn_ramp_that_no_gguf_holds_is_calibrated_for_other_formats(tmp_path, monkeypatch):
    """As Kimi K2 has it."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    ramp = {"beta_fast": 1.0, "beta_slow": 1.0, "mscale": 1.0, "mscale_all_dim": 1.0}
    case = Case("deepseek_v3", dict(DEEPSEEK, rope_scaling=YARN | ramp))
    save(random_model(case), case, tmp_path / "model")
    assert "YaRN's ramp" in refusal("plan", tmp_path / "model")
    flags = ("--type=int4", "--group-size=32", "--method=gptq", "--samples=1")
    quantplan("run", tmp_path / "model", *flags, "-o", tmp_path / "q")
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "q", dtype=torch.float32)
    assert_runs_alike(loaded, case, tmp_path / "q")


NVFP4_CASES = ["llama", "llama-biases", "mixtral", "qwen2", "qwen3", "qwen3moe", "gemma2", "phi3"]
NVFP4_CASES += ["gemma3-untied-capped", "granite", "granitemoe-renamed", "qwen35", "qwen35moe"]
NVFP4_CASES += ["gemma4", "gemma4-experts", "gemma4-unified", "gpt2-untied"]
WHOLE_BLOCKS = dict(
    intermediate_size=64, n_inner=128, moe_intermediate_size=64, linear_num_value_heads=4
)


def shrink_matrices(model, case):
    """To a deviation of 0.003. The norms before them make up for it, so that every block counts."""
    norms = ("input_layernorm", "pre_feed", "ln_1", "ln_2")
    if "gemma" not in case.model_type:
        norms += ("post_attention",)
    with torch.no_grad():
        for name, weights in model.named_parameters():
            if weights.ndim > 1 and "conv1d" not in name:
                weights /= 50
            elif name.endswith("bias"):
                weights /= 10
            elif any(norm in name for norm in norms):
                weights += 20


@pytest.mark.parametrize("name", NVFP4_CASES)
def test_llama_cpp_applies_every_nvfp4_scale_that_is_written(name, tmp_path):
    case = replace(CASES[name], settings=CASES[name].settings | WHOLE_BLOCKS)
    folder, gguf = tmp_path / "model", tmp_path / "q.gguf"
    model = random_model(case)
    shrink_matrices(model, case)
    save(model, case, folder)
    done = quantplan_json("run", folder, "--type=NVFP4", "--pure", *RTN, "--measure", "-o", gguf)

    stored = read_gguf(gguf).tensors
    errors = {t["target_name"]: t["nmse"] for t in done["tensors"] if t["type"] == "NVFP4"}
    scaled = {weight for weight in errors if weight.removesuffix("weight") + "scale" in stored}
    if case.model_type == "gemma4_text":  # where that name is taken by a trained tensor
        scaled = {weight for weight in scaled if "ffn_down_exps" not in weight}
    assert len(scaled) >= 5
    assert all((error < 0.008) == (weight in scaled) for weight, error in errors.items()), errors

    ids, theirs = last_logits(gguf, PROMPT, *case.flags)
    ours = runtime_logits(gguf, np.array([ids]))[0, -1]
    # What is left is llama.cpp's rounding of inputs to 8 bits.
    assert np.linalg.norm(theirs - ours) < 0.04 * np.linalg.norm(ours)


def test_multimodal_gemma3_converts_alike_under_both_sets_of_names(tmp_path):
    case, folder = CASES["gemma3-multimodal"], tmp_path / "model"
    model = random_model(case)
    save(model, case, folder)
    weights = folder / "model.safetensors"
    assert "language_model.model.norm.weight" in load_file(weights)
    convert(folder, tmp_path / "old.gguf")

    state = {name: tensor.to(case.dtype).clone() for name, tensor in model.state_dict().items()}
    assert {"model.language_model.norm.weight", "lm_head.weight"} <= state.keys()
    save_file(state, weights)
    convert(folder, tmp_path / "new.gguf")
    assert (tmp_path / "new.gguf").read_bytes() == (tmp_path / "old.gguf").read_bytes()


FOLDED = ["llama-biases", "llama-tied-bf16", "mistral", "qwen2", "qwen3", "gemma2", "gemma3"]
FOLDED += ["gemma3-multimodal", "phi3", "gpt2"]


def make_channels_uneven(model, case):
    """Or AWQ would find nothing to scale."""
    makers = ("input_layernorm", "pre_feed", "ln_1", "ln_2", "v_proj", "up_proj", "c_attn")
    if "gemma" not in case.model_type:
        makers += ("post_attention",)
    with torch.no_grad():
        for name, weights in model.named_parameters():
            if any(maker in name for maker in makers):
                by_rows = weights.ndim == 2 and case.model_type != "gpt2"
                factors = torch.randn((len(weights), 1) if by_rows else weights.shape[-1:]).exp()
                offset = adds_one(case, name) and weights.ndim == 1
                weights.copy_(((weights + offset) * factors / 2 - float(offset)).to(case.dtype))


@pytest.mark.parametrize("name", FOLDED)
def test_awqs_folds_alone_keep_the_logits(name, tmp_path, monkeypatch):
    """At 8 bits nothing is clipped, and the runtime is given the weights before their rounding."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    case, folder, plan = CASES[name], tmp_path / "model", tmp_path / "plan.yaml"
    if name == "gpt2":
        case = Case("gpt2", dict(n_positions=512))
    model = random_model(case)
    make_channels_uneven(model, case)
    save(model, case, folder)
    convert(folder, tmp_path / "source.gguf")
    for flags in (["--type=Q8_0"], ["--type=int8", "--format=mlx"]):
        quantplan("plan", folder, *flags, "--method=awq", "--samples=1", "-o", plan, "--force")
        assert_runs_alike(model, case, plan)
        errors = by_name(quantplan_json("compare", tmp_path / "source.gguf", plan), "nmse")
        moved = [name for name, error in errors.items() if ".0." in name and error > 0.002]
        matrices = {"gpt2": 3, "phi3": 4}.get(name, 7)
        assert len([name for name in moved if name.endswith("weight")]) == 2 + matrices, moved


def squared_error(found, expected):
    return float(np.square(found - expected[..., : found.shape[-1]]).mean())


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("llama-biases", "best"),
        ("llama-tied-bf16", "qat"),
        ("qwen3", "gptq"),
        ("gemma2", "qat"),
        ("gemma3-multimodal", "best"),
        ("phi3", "best"),
        ("gpt2", "gptq"),
        ("granitemoe", "best"),
        ("mixtral", "gptq"),
        ("qwen35", "best"),
        ("qwen35moe", "gptq"),
        ("gemma4", "qat"),
        ("gemma4-experts", "gptq"),
        ("deepseek2", "best"),
    ],
)
def test_feedback_brings_each_architecture_nearer(name, method, tmp_path, monkeypatch):
    """A row in the wrong place, or a matrix the wrong way round, would take it far away."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    case, folder, gguf = CASES[name], tmp_path / "model", tmp_path / "q.gguf"
    if name == "gpt2":
        case = Case("gpt2", dict(n_positions=512))
    model = random_model(case)
    make_channels_uneven(model, case)
    save(model, case, folder)
    ids = np.frombuffer(PROMPT.encode() * 4, np.uint8).astype(np.int64)[None]
    with torch.no_grad():
        expected = model(torch.tensor(ids)).logits.numpy()

    def errors(*flags):
        quantplan("run", folder, "--type=Q4_1", "--pure", *flags, "-o", gguf, "--force")
        integers = ["--format=mlx", "--group-size=32", *flags]
        quantplan("run", folder, *integers, "-o", tmp_path / "q", "--force")
        return [squared_error(runtime_logits(q, ids), expected) for q in (gguf, tmp_path / "q")]

    plain, fed = errors(), errors(f"--method={method}", "--samples=4")
    assert fed[0] < 0.8 * plain[0] and fed[1] < 0.8 * plain[1]
    seen, found = last_logits(gguf, PROMPT, *case.flags)
    assert squared_error(found, runtime_logits(gguf, np.array([seen]))[0, -1]) < fed[0] / 4


@pytest.mark.parametrize("method", ["gptq", "qat"])
def test_transformers_loads_the_codes_that_feedback_chose(method, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    case, folder, output = CASES["qwen2"], tmp_path / "model", tmp_path / "q"
    save(random_model(case), case, folder)
    flags = ["--type=int4", "--scheme=asymmetric", f"--method={method}", "--samples=4"]
    quantplan("run", folder, *flags, "-o", output)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(output, dtype=torch.float32)
    assert_runs_alike(loaded, case, output)
