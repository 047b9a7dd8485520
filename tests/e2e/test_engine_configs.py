"""What config.json tells vLLM, AutoAWQ and mlx-lm. The readers' tests load such folders."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from support.folders import tiny_llama, tiny_mixture
from support.programs import quantplan_json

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
    (warning,) = [warning for warning in report["warnings"] if "vLLM" in warning]
    assert "vLLM" not in report["readers"] and "experts.0.w1" in warning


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
    report, config = written(folder, "--format mlx")
    assert {key: config.get(key) for key in expected} == expected
    assert "mlx-lm" in report["readers"]


@pytest.mark.parametrize("rope", [[], "yarn", {"full_attention": 1}, {"rope_type": 3}])
def test_malformed_rope_parameters_are_copied_as_they_are(rope):
    folder = tiny_llama(width=64)
    folder.config |= {"rope_parameters": rope, "layer_types": [1], "per_layer_config": []}
    assert written(folder, "--format mlx")[1]["rope_parameters"] == rope
