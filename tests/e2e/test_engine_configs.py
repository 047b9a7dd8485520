"""What config.json tells vLLM, AutoAWQ and mlx-lm. The readers' tests load such folders."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from support.files import read_safetensors
from support.folders import converted, tiny_llama, tiny_mixture
from support.programs import quantplan, quantplan_json, warnings_of

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def written(folder, flags):
    report = quantplan_json("run", folder.write(Path("model")), *flags.split(), "-o", "out")
    return report, json.loads(Path("out/config.json").read_text())


def covers(entries, module):
    return any(re.match(e[3:], module) if e.startswith("re:") else e == module for e in entries)


@pytest.mark.parametrize("name", ["compressed-tensors", "awq"])
def test_stacked_experts_are_declared_float(name):
    folder = tiny_llama(width=64)
    folder.config["model_type"] = "granitemoe"
    stack = np.ones((2, 64, 64), "<f4")
    folder.tensors["model.layers.0.block_sparse_moe.output_linear.weight"] = stack
    settings = written(folder, f"--format {name}")[1]["quantization_config"]
    experts = "model.layers.0.block_sparse_moe.experts"
    if name == "awq":
        assert any(entry in experts for entry in settings["modules_to_not_convert"])
    else:
        assert covers(settings["ignore"], f"{experts}.0.w1")


@pytest.mark.parametrize("excluded, named", [("down_proj", True), ("layers.1", False)])
def test_autoawq_is_told_of_float_layers_by_their_names_in_a_block(excluded, named):
    report, config = written(tiny_llama(width=64), f"--format awq --exclude {excluded}")
    entries = config["quantization_config"]["modules_to_not_convert"]
    assert ("AutoAWQ" in report["readers"]) == ("mlp.down_proj" in entries) == named


def test_a_quantized_output_layer_is_a_target():
    config = written(tiny_llama(width=64, rows=272), "--type int8 --set lm_head=int8")[1]
    (group,) = config["quantization_config"]["config_groups"].values()
    assert covers(group["targets"], "language_model.lm_head")


@pytest.mark.parametrize(
    "config, flags, named",
    [
        ({"architectures": ["LlamaForCausalLM"]}, "--type int4", True),
        ({"architectures": ["LlamaForQuestionAnswering"]}, "--type int4", False),
        ({"model_type": "jamba"}, "--type int4", False),
        ({}, "--type nf4", False),
    ],
)
def test_vllm_is_named_only_for_what_it_has(config, flags, named):
    folder = tiny_llama(width=64)
    folder.config |= config
    assert ("vLLM" in written(folder, flags)[0]["readers"]) == named


def test_the_layer_that_rules_out_vllm_is_named():
    report, _ = written(tiny_mixture(), "--type fp8 --scheme symmetric")
    assert report["warning_ids"].count("vllm-will-not-load") == 1
    assert "experts.0.w1" in warnings_of(report)["vllm-will-not-load"]
    assert "vLLM" not in report["readers"]


@pytest.mark.parametrize(
    "stated, expected",
    [
        (
            {"rope_parameters": {"rope_theta": 5e5, "rope_type": "default"}},
            {"rope_theta": 5e5, "rope_scaling": None, "rms_norm_eps": 1e-6},
        ),
        (
            {"rope_theta": 7.0, "rope_scaling": {"rope_type": "linear", "factor": 2}},
            {"rope_theta": 7, "rope_scaling": dict(rope_type="linear", type="linear", factor=2)},
        ),
        (
            {"model_type": "gpt_neox", "intermediate_size": 256}
            | {"rope_parameters": {"rope_theta": 9.0, "partial_rotary_factor": 0.5}},
            {"rotary_emb_base": 9, "rotary_pct": 0.5},
        ),
        (
            {"model_type": "gemma3_text", "layer_types": ["sliding_attention", "full_attention"]}
            | {"rope_parameters": {"full_attention": {"rope_theta": 8.0}}},
            {"rope_theta": 8, "sliding_window_pattern": 2},
        ),
    ],
)
def test_mlx_lm_gets_the_keys_that_it_reads(stated, expected):
    folder = tiny_llama(width=64)
    folder.config |= stated
    if folder.config["model_type"] == "gpt_neox":
        renames = {"model.": "gpt_neox.", "embed_tokens": "embed_in", "lm_head": "embed_out"}
        renames |= {".norm.": ".final_layer_norm.", "self_attn.o_proj": "attention.dense"}
        renames |= {"up_proj": "dense_h_to_4h", "down_proj": "dense_4h_to_h"}
        for old, new in (renames | {"self_attn.q_proj": "attention.query_key_value"}).items():
            folder.tensors = {name.replace(old, new): t for name, t in folder.tensors.items()}
    if folder.config["model_type"] == "gemma3_text":
        norms = ["pre_feedforward_layernorm", "post_feedforward_layernorm"]
        for norm in [*norms, "self_attn.q_norm", "self_attn.k_norm"]:
            for block in range(2):
                folder.tensors[f"model.layers.{block}.{norm}.weight"] = np.ones(64, "<f4")
    report, config = written(folder, "--format mlx")
    assert {key: config.get(key) for key in expected} == expected
    assert "mlx-lm" in report["readers"]


@pytest.mark.parametrize("rope", [[], "yarn", {"full_attention": 1}, {"rope_type": 3}])
def test_malformed_rope_parameters_are_copied_as_they_are(rope):
    folder = tiny_llama(width=64)
    folder.config |= {"rope_parameters": rope, "layer_types": [1], "per_layer_config": []}
    assert written(folder, "--format mlx")[1]["rope_parameters"] == rope


@pytest.mark.parametrize(
    "stated, words",
    [
        ({"is_causal": False}, "is_causal"),
        ({"architectures": ["LlamaBiModel"]}, "class"),
        ({"rope_scaling": {"type": "yarn", "attention_factor": 1.5}}, "attention_factor"),
        ({"rope_scaling": {"type": "yarn", "truncate": False}}, "truncate"),
        ({"rope_scaling": {"short_factor": [1], "long_factor": [2]}}, "short_factor"),
        ({"model_type": "gemma2", "attn_logit_softcapping": None}, "attn_logit_softcapping"),
        ({"model_type": "qwen2", "head_dim": 8}, "head_dim"),
        ({"model_type": "gemma3_text", "layer_types": ["sliding_attention"] * 2}, "layer_types"),
    ],
)
def test_settings_that_rule_out_mlx_lm(stated, words):
    folder = tiny_llama(width=64)
    folder.config |= stated
    report, _ = written(folder, "--format mlx")
    assert "mlx-lm" not in report["readers"]
    assert words in warnings_of(report)["engine-lacks-setting"]


def test_mlx_lm_ignoring_a_window_is_reported():
    folder = tiny_llama(width=64)
    folder.config |= dict(model_type="mistral", sliding_window=8, max_position_embeddings=64)
    report, _ = written(folder, "--format mlx")
    assert (
        "mlx-lm" in report["readers"] and "sliding window" in warnings_of(report)["engine-differs"]
    )


@pytest.mark.parametrize(
    "old, new",
    [
        ("^", "pretrained_model."),
        ("^", "language_model."),
        (r"^model\.", ""),
        (r"^model\.embed_tokens", "lm_head"),
    ],
)
def test_other_spellings_and_leftovers_give_the_same_tensors(old, new):
    folder = tiny_llama(width=64)
    folder.config["tie_word_embeddings"] = True
    del folder.tensors["lm_head.weight"]
    expected_gguf = converted(folder.write(Path("model")))[0].tensors.keys()
    written(folder, "--format mlx")
    expected = read_safetensors(Path("out"))

    leftovers = ["v_head.summary.bias", "model.rotary_emb.inv_freq", "model.norm._extra_state"]
    folder.tensors |= dict.fromkeys(leftovers, np.ones(4, "<f4"))
    folder.tensors = {re.sub(old, new, name): value for name, value in folder.tensors.items()}
    assert "mlx-lm" in written(folder, "--format mlx --force")[0]["readers"]
    assert read_safetensors(Path("out")) == expected
    assert converted(Path("model"))[0].tensors.keys() == expected_gguf


@pytest.mark.parametrize("flags", ["--type int8", "--format mlx"])
@pytest.mark.parametrize("missing", ["lm_head.weight", "model.layers.1.mlp.down_proj.weight"])
def test_no_engine_is_named_when_a_weight_is_missing(missing, flags):
    folder = tiny_llama(width=64)
    folder.config["architectures"] = ["LlamaForCausalLM"]
    del folder.tensors[missing]
    report, _ = written(folder, flags)
    assert set(report["readers"]) <= {"quantplan"}
    assert missing.removeprefix("model.") in warnings_of(report)["missing-tensor"]


def test_a_key_that_mixtral_does_not_read_is_passed_over():
    folder = tiny_mixture()
    folder.config["moe_intermediate_size"] = 8
    assert "blk.0.ffn_up_exps.weight" in converted(folder.write(Path("model")))[0].tensors


def test_a_git_lfs_pointer_is_not_copied():
    folder = tiny_llama(width=64)
    folder.files["tokenizer.json"] = b"version https://git-lfs.github.com/spec/v1\n"
    done = quantplan("run", folder.write(Path("m")), "--type", "int8", "-o", "out", status=1)
    assert "git lfs pull" in done.stderr and not Path("out").exists()
