"""DeepSeek-V3: latent attention, leading dense blocks, a grouped router and a shared expert."""

import itertools
from pathlib import Path

import numpy as np
import pytest

from support.batch import by_name, refusal
from support.folders import converted
from support.hybrids import tiny_deepseek
from support.programs import RTN, quantplan, quantplan_json
from support.runtime import runtime_logits

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

MODEL = Path("m")
IDS = np.frombuffer(b"The quick brown fox jumps over the lazy dog. " * 4, np.uint8)[None]
GGUF, MLX = "--type=Q4_1 --pure -o q.gguf", "--format=mlx --group-size=32 -o q"
KV_B = "model.layers.1.self_attn.kv_b_proj.weight"


def test_a_gguf_holds_each_heads_keys_transposed_and_its_values_apart():
    folder = tiny_deepseek()
    tensors = converted(folder.write(MODEL))[0].tensors
    heads = folder.tensors[KV_B].reshape(2, 96, 64)
    assert np.array_equal(tensors["blk.1.attn_k_b.weight"].array(), heads[:, :32].swapaxes(1, 2))
    assert np.array_equal(tensors["blk.1.attn_v_b.weight"].array(), heads[:, 32:])
    assert "blk.0.ffn_up.weight" in tensors and "blk.0.ffn_up_exps.weight" not in tensors
    assert "blk.1.ffn_up_exps.weight" in tensors and "blk.1.ffn_up.weight" not in tensors


def test_a_rule_for_the_source_matrix_reaches_both_of_its_parts():
    plan = quantplan_json(
        "plan", tiny_deepseek().write(MODEL), "--type=Q4_0", "--set=kv_b_proj=F16"
    )
    types = by_name(plan, "type")
    assert types[f"{KV_B}.k"] == types[f"{KV_B}.v"] == "F16"


@pytest.mark.parametrize(
    ("method", "flags"),
    [("imatrix", GGUF), *itertools.product(["awq", "gptq", "qat", "best"], [GGUF, MLX])],
)
def test_every_method_brings_the_logits_nearer(method, flags):
    folder = tiny_deepseek()
    # Channels of unequal size give the methods something to gain.
    for name, gains in folder.tensors.items():
        if name.endswith("layernorm.weight"):
            gains *= np.exp(np.random.default_rng(1).normal(-1, 1, gains.shape))
    expected = runtime_logits(folder.write(MODEL), IDS)

    def error(*options):
        output = quantplan_json("run", MODEL, *flags.split(), *options, "--force")["output"]
        return np.square(runtime_logits(Path(output), IDS) - expected).mean()

    assert error(f"--method={method}", "--samples=2") < 0.95 * error(*RTN)


def test_stacked_heads_are_not_taken_for_experts():
    folder = tiny_deepseek()
    stacked = converted(folder.write(MODEL))[0].tensors
    experts = sum(len(tensor.array()) for name, tensor in stacked.items() if "_exps." in name)
    report = quantplan_json("calibrate", MODEL, "--samples=1", "-o", "imatrix.gguf")
    assert report["coverage"]["expert_matrices"] == experts

    awq = ("plan", MODEL, "--type=Q4_0", "--method=awq")
    assert "experts-not-calibrated" in quantplan_json(*awq)["warning_ids"]
    spared = quantplan_json(*awq, "--exclude=*.experts.*")
    assert "experts-not-calibrated" not in spared["warning_ids"]


def test_sensitivity_predicts_the_kl_divergence():
    source = tiny_deepseek().write(MODEL)
    Path("text").write_text("The quick brown fox jumps over the lazy dog. " * 40)
    flags = ("--method=imatrix", "--calibration=text", "--samples=2")
    plan = quantplan_json("run", source, "--bpw=7", *flags, "-o", "q.gguf")
    assert plan["costs"] == "sensitivity"
    measured = quantplan_json("compare", source, "q.gguf", "--text=text")["kld"]
    assert 0.4 < plan["predicted_kld"] / measured < 2.5


def test_only_the_latent_and_the_rotated_key_are_cached():
    plan = quantplan_json("plan", tiny_deepseek().write(MODEL), "--fit=1GiB", "--context=1024")
    assert plan["fit"]["kv_cache"] == 2 * 1024 * (64 + 32) * np.float16().itemsize


def test_an_uncounted_block_that_is_no_multi_token_head_is_refused():
    folder = tiny_deepseek(blocks=3)
    folder.config["num_hidden_layers"] = 2
    assert "the weights have more layers" in refusal("plan", folder.write(MODEL))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"rope_interleave": False}, "adjacent pairs"),
        ({"scoring_func": "softmax"}, "with a sigmoid"),
        ({"n_group": 3}, "must divide n_routed_experts"),
        ({"rope_scaling": {"type": "linear", "factor": 2.0}}, "only these: default, yarn"),
    ],
)
def test_what_llama_cpp_would_compute_otherwise_is_refused(settings, words):
    folder = tiny_deepseek()
    folder.config |= settings
    assert words in refusal("plan", folder.write(MODEL))
    quantplan("plan", MODEL, "--type=int8")
