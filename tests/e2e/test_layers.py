"""Which layers the formats built on safetensors quantize, and what their config.json says."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from support.batch import by_name, choices, noise, refusal
from support.files import Stored, hole, read_safetensors
from support.folders import Folder, tiny_llama
from support.programs import quantplan, quantplan_json, warned, warnings_of

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

SQUARE = (128, 128)
DOWN = "model.layers.0.mlp.down_proj"


def model_of(shapes, **config):
    tensors = {f"{name}.weight": hole("F16", *shape) for name, shape in shapes.items()}
    return Folder(config, tensors).write(Path("model"))


def quantized(flags, width=128):
    """A tiny Llama's result, to be changed and written again."""
    quantplan("run", tiny_llama(width=width).write(Path("llama")), *flags.split(), "-o", "out")
    return Folder(json.loads(Path("out/config.json").read_text()), read_safetensors(Path("out")))


def decoded(folder):
    quantplan("run", folder, "--type", "F32", "-o", "plain.safetensors", "--force")
    tensors = read_safetensors(Path("plain.safetensors"))
    return {name: tensor.array() for name, tensor in tensors.items()}


def test_tensors_come_in_the_order_that_the_model_computes():
    plan = quantplan_json("plan", tiny_llama(blocks=11).write(Path("llama")), "--type", "int4")
    names = list(by_name(plan, "type"))
    assert [name.split(".")[-2] for name in names[:10] + names[-2:]] == [
        *("embed_tokens", "input_layernorm", "q_proj", "k_proj", "v_proj", "o_proj"),
        *("post_attention_layernorm", "gate_proj", "up_proj", "down_proj", "norm", "lm_head"),
    ]
    assert [int(name.split(".")[2]) for name in names[1:-2:9]] == list(range(11))


def test_what_stays_float_says_why():
    reasons = {
        "model.embed_tokens": "embedding",
        "model.embed_positions": "positions",
        "model.layers.0.mlp.gate": "router",
        "model.layers.0.mlp.gate_proj": "preset",
        "model.layers.1.mlp.gate_proj": "multi-token",
        "mtp.fc": "multi-token",
        "vision_tower.layers.0.mlp.fc1": "vision",
        "lm_head": "output",
    }
    shapes = dict.fromkeys(reasons, SQUARE) | {"model.layers.0.beta": (48, 128)}
    shapes |= {"model.layers.0.experts": (4, *SQUARE), "model.conv": (128, 128, 3)}
    reasons |= {"model.layers.0.beta": "narrow", "model.conv": "convolution"}
    reasons |= {"model.layers.0.experts": "stacked experts"}
    model = model_of(shapes, model_type="new", num_hidden_layers=1, num_nextn_predict_layers=1)
    found = by_name(quantplan_json("plan", model, "--type", "int4"), "reason")
    assert {name.removesuffix(".weight"): reason for name, reason in found.items()} == reasons

    rules = ["--set", "lm_head=int8", "--set", "vision_tower=int8"]
    assert [kind for kind, _ in choices(model, "--type", "int4", *rules).values()].count(
        "int8"
    ) == 2
    assert "never quantized" in refusal("plan", model, "--type", "int4", "--set", "mlp.gate=int8")


def test_a_vision_model_by_itself_is_quantized():
    model = model_of({"vision_model.layers.0.mlp.fc1": SQUARE}, model_type="clip_vision_model")
    plan = quantplan_json("plan", model, "--type", "int4")
    assert plan["tensors"][0]["type"] == "int4"
    assert plan["readers"] == ["transformers"]


def test_transposed_layers_go_only_where_they_are_decoded():
    weights = noise(64, 192)
    model = Folder({"model_type": "gpt2"}, {"h.0.attn.c_attn.weight": weights}).write(Path("gpt2"))
    plan = quantplan_json("plan", model, "--type", "int4")
    assert plan["tensors"][0]["reason"] == "Conv1D"
    assert "--format bitsandbytes" in warnings_of(plan)["mostly-float"]

    quantplan("run", model, "--format", "bitsandbytes", "--type", "int8", "-o", "out")
    assert read_safetensors(Path("out"))["h.0.attn.c_attn.weight"].shape == (192, 64)
    np.testing.assert_allclose(decoded("out")["h.0.attn.c_attn.weight"], weights, atol=0.05)


@pytest.mark.parametrize("is_copy", [True, False])
def test_a_tied_output_is_left_out_only_if_it_is_a_copy(is_copy):
    folder = tiny_llama()
    folder.config["tie_word_embeddings"] = True
    if is_copy:
        folder.tensors["lm_head.weight"] = folder.tensors["model.embed_tokens.weight"]
    plan = quantplan_json("plan", folder.write(Path("llama")), "--type", "int4")
    assert ("lm_head.weight" not in by_name(plan, "type")) == is_copy
    assert ("tied-copy-left-out" in plan["warning_ids"]) == is_copy


def test_experts_share_a_group_length_and_a_type():
    roles = {"gate_proj": (192, 128), "down_proj": (128, 192)}
    shapes = {
        f"layers.{block}.mlp.experts.{expert}.{role}": shape
        for block in range(2)
        for expert in range(3)
        for role, shape in roles.items()
    }
    model = model_of(shapes, model_type="qwen3_moe")
    quantplan("run", model, "--type", "int4", "-o", "out")
    (group,) = json.loads(Path("out/config.json").read_text())["quantization_config"][
        "config_groups"
    ].values()
    assert group["weights"]["group_size"] == 64

    plan = quantplan_json(
        "plan", model, "--type", "int4", "--set", "1.mlp.experts.2.down_proj=int8"
    )
    assert list(by_name(plan, "type").values()) == ["int4"] * 6 + ["int8"] * 6
    assert "transformers" not in plan["readers"]
    assert "experts" in warnings_of(plan)["transformers-will-not-load"]


@pytest.mark.parametrize(
    "flags, has_kernel",
    [
        ("--type int4 --scheme asymmetric", True),
        ("--type int8", True),
        ("--type int8 --scheme dynamic", True),
        ("--type fp8 --granularity per_block", True),
        ("--type int3", True),
        ("--type int3 --scheme asymmetric", False),
        ("--type int4 --group-size 16", False),
        ("--type int4 --granularity per_tensor", False),
        ("--type int8 --scheme asymmetric", False),
    ],
)
def test_vllm_is_named_only_where_it_has_a_kernel(flags, has_kernel):
    assert ("vLLM" in quantplan_json("plan", "demo", *flags.split())["readers"]) == has_kernel


@pytest.mark.parametrize(
    "flags, words, fix",
    [
        ("--type int4 --group-size 256", "groups of 32, 64 or 128", "--group-size 64"),
        ("--type int4 --activations dynamic", "without rounded activations", None),
        ("--type int8 --scheme asymmetric", "the symmetric scheme", "--scheme symmetric"),
        ("--type fp8 --group-size 128", "per_channel", "--granularity per_channel"),
        ("--format awq --awq-version GEMV", "GEMM", "--awq-version GEMM"),
    ],
)
def test_a_scheme_that_rules_out_vllm_gets_a_way_out(flags, words, fix):
    report = quantplan_json("plan", "demo", *flags.split())
    assert report["warning_ids"] == ["vllm-will-not-load"] and words in report["warnings"][0]
    plan = quantplan_json("plan", "demo", *(f"{flags} {fix}" if fix else "--type int4").split())
    assert "vLLM" in plan["readers"] and "vllm-will-not-load" not in plan["warning_ids"]


@pytest.mark.parametrize(
    "flags, warns",
    [
        ("--type NVFP4", False),
        ("--type MXFP4 -o served", True),
        ("--type MXFP4 -o served.gguf", False),
        ("--type MXFP4 -o served --format gguf", False),
        ("--type mxfp4 -o served", False),
    ],
)
def test_llm_compressors_spelling_does_not_give_gguf_silently(flags, warns):
    model = tiny_llama(width=64).write(Path("llama"))
    assert ("upper-case-type" in warned("run", model, *flags.split())) == warns


@pytest.mark.parametrize(
    "config, command",
    [({"text_config": {}}, "vllm serve"), ({"is_encoder_decoder": True}, "quantplan inspect")],
)
def test_a_multimodal_model_is_to_be_served(config, command):
    folder = tiny_llama(width=64)
    folder.config |= config | {"architectures": ["LlavaForConditionalGeneration"]}
    done = quantplan("run", folder.write(Path("llama")), "--type", "int4", "-o", "out")
    assert f"Try it: {command} out" in done.stdout + done.stderr


def test_lists_hold_under_other_prefixes():
    settings = quantized("--type int4 --exclude layers.1.mlp.down_proj").config
    *names, expression = settings["quantization_config"]["ignore"]
    assert {"lm_head", "model.layers.1.mlp.down_proj"} <= set(names)
    ignores = re.compile(expression.removeprefix("re:")).match
    assert all(map(ignores, ["layers.1.mlp.down_proj", "a.b.layers.1.mlp.down_proj", "score"]))
    assert not any(map(ignores, [DOWN, "layers.11.mlp.down_proj", "layers.1.mlp.up_proj"]))


@pytest.mark.parametrize(
    "flags, most_error",
    [
        ("--type int3 --scheme asymmetric --group-size 32", 0.04),
        ("--type int6 --scheme asymmetric --granularity per_channel", 0.002),
        ("--type int8 --scheme dynamic", 0.0002),
        ("--type fp8 --granularity per_block", 0.001),
        ("--type nf4", 0.01),
        ("--type fp4 --no-double-quant", 0.015),
    ],
)
def test_a_layer_of_many_slices_is_read_back(flags, most_error):
    # Rows of unlike sizes and centres, so that a scale in the wrong place shows.
    weights = (noise(3001, 384) + noise(3001, 1, seed=1) / 4) * (1 + np.abs(noise(3001, 1, seed=2)))
    model = Folder({"model_type": "new"}, {"fc.weight": weights}).write(Path("model"))
    plan = quantplan_json("run", model, *flags.split(), "-o", "out")
    assert plan["bytes"] == Path("out/model.safetensors").stat().st_size
    error = np.sum((decoded("out")["fc.weight"] - weights) ** 2) / np.sum(weights**2)
    assert 0 < error < most_error


def test_the_plain_fp8_method_is_read_with_its_short_blocks():
    one, two = 0x38, 0x40
    tensors = {
        "fc.weight": Stored("F8_E4M3", (3, 4), bytes([one, two] * 6)),
        "fc.weight_scale_inv": np.array([[1, 10], [100, 1000]], np.float32),
        "fc.input_scale": np.ones(1, np.float32),
    }
    settings = {"quant_method": "fp8", "weight_block_size": [2, 2]}
    folder = Folder({"model_type": "new", "quantization_config": settings}, tensors)
    ((name, weights),) = decoded(folder.write(Path("fp8"))).items()
    assert name == "fc.weight"
    assert weights.tolist() == [[1, 2, 10, 20], [1, 2, 10, 20], [100, 200, 1000, 2000]]


@pytest.mark.parametrize(
    "settings, weights, tensors, words",
    [
        ({}, {}, {"weight_g_idx": np.zeros(255, np.int32)}, "its layer needs I32 256"),
        ({"transform_config": {"config_groups": {}}}, {}, {}, "transforms"),
        ({"sparsity_config": {"format": "sparse-24-bitmask"}}, {}, {}, "sparse"),
        ({}, {"type": "float"}, {}, "other floats than"),
        ({}, {"num_bits": 8}, {}, "fit no scheme"),
        ({}, {"symmetric": False}, {}, "lacks its tensor"),
        ({}, {}, {"weight_shape": np.array([128, 1 << 40])}, "fit no scheme"),
        ({}, {}, {"weight_shape": np.array([-1, 256])}, "weight_shape"),
    ],
)
def test_compressed_tensors_that_cannot_be_decoded_are_refused(settings, weights, tensors, words):
    folder = quantized("--type int4")
    folder.config["quantization_config"] |= settings
    folder.config["quantization_config"]["config_groups"]["group_0"]["weights"] |= weights
    folder.tensors |= {f"{DOWN}.{tail}": tensor for tail, tensor in tensors.items()}
    assert words in refusal("inspect", folder.write(Path("changed")))


@pytest.mark.parametrize(
    "change, words",
    [
        ({"shape": [128]}, "does not describe a matrix"),
        ({"shape": [1 << 40, 1 << 40]}, "impossible shape"),
        ({"shape": [128, 512]}, "corrupt"),
        ({"blocksize": 0}, "blocksize"),
        ({"quant_type": "af4"}, "quant_type"),
    ],
)
def test_a_state_that_cannot_be_decoded_is_refused(change, words):
    folder = quantized("--type nf4")
    name = f"{DOWN}.weight.quant_state.bitsandbytes__nf4"
    state = json.dumps(json.loads(folder.tensors[name].data) | change)
    folder.tensors[name] = np.frombuffer(state.encode(), np.uint8)
    assert words in refusal("inspect", folder.write(Path("changed")))


@pytest.mark.parametrize("flag", ["--type=int4", "--type=nf4", "--format=awq"])
def test_transformers_is_not_named_for_a_family_that_it_lacks(flag):
    plan = quantplan_json("plan", model_of({DOWN: SQUARE}, model_type="kimi_k3"), flag)
    assert "transformers" not in plan["readers"]
    assert "trust_remote_code" in warnings_of(plan)["engine-untested"]
