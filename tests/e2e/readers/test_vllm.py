"""Wherever a plan names vLLM, vLLM's own loaders take the folder and end up with our weights.

These tests run in the environment of vllm-requirements.txt, in one process.
"""

import itertools
import json
import random
import re
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from support import vllm_loaders
from support.folders import byte_level_tokenizer
from support.programs import ROOT, quantplan, quantplan_json
from support.tiny_models import save_tiny_model

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

KNOWLEDGE = json.loads((ROOT / "data/vllm.json").read_text())
CLASSES = list(itertools.chain(*KNOWLEDGE["models"].values()))
# Keys of the published configs that vLLM needs and transformers does not know.
PUBLISHED_KEYS = {
    "afmoe": dict(score_func="sigmoid", route_norm=True, n_group=1, topk_group=1),
    "glm4_moe_lite": dict(first_k_dense_replace=1),
    "minimax_m2": dict(rotary_dim=32),
}
LLAMA, MOE = "LlamaForCausalLM", "Qwen3MoeForCausalLM"


@pytest.fixture(autouse=True)
def tidy(tmp_path):
    torch.set_num_threads(1)
    yield
    shutil.rmtree(tmp_path)


def model_type_of(class_name):
    return getattr(transformers, class_name).config_class.model_type


def source_of(class_name, **changes):
    """A tiny model, with the keys and the vision tower's names that published ones have."""
    changes |= PUBLISHED_KEYS.get(model_type_of(class_name), {})
    folder = save_tiny_model(Path("source"), class_name, **changes)
    tensors = load_file(folder / "model.safetensors")
    if any("vision_tower.embeddings.patch_embedding." in name for name in tensors):
        tower = "vision_tower."
        tensors = {name.replace(tower, f"{tower}vision_model."): t for name, t in tensors.items()}
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def convert(source, *flags):
    shutil.rmtree("out", ignore_errors=True)
    return quantplan_json("run", source, *flags, "--threads", "1", "-o", "out")


def assert_vllm_has_our_weights():
    """Compares vLLM's model of the folder with its model of the floats that we decode from it."""
    model, dtype = vllm_loaders.load(Path("out"))
    shutil.rmtree("floats", ignore_errors=True)
    quantplan("run", "out", "--type", "F32", "--format", "safetensors", "-o", "floats")
    loaded = vllm_loaders.decoded_weights(model)
    meant = vllm_loaders.decoded_weights(vllm_loaders.load(Path("floats"), dtype)[0])
    assert meant
    for name, weights in meant.items():
        # vLLM rounds the floats to 16 bits.
        torch.testing.assert_close(loaded[name], weights, rtol=2**-7, atol=1e-6, msg=name)
    return loaded


def loads(source, *flags):
    """Whether the plan names vLLM. If it does, the promise is checked."""
    plan = convert(source, *flags)
    if "vLLM" in plan["readers"]:
        assert_vllm_has_our_weights()
    return "vLLM" in plan["readers"]


def scattered_rules(source, flags, types):
    """Rules that give each layer one of the types, or with None exclude it."""
    choose = random.Random(0).choice
    rules = []
    for tensor in quantplan_json("plan", source, *flags)["tensors"]:
        if tensor["type"] == "int4" and not re.search(r"experts\.[1-9]", tensor["name"]):
            pattern, chosen = f"re:^{re.escape(tensor['name'])}$", choose(types)
            rules += ["--set", f"{pattern}={chosen}"] if chosen else ["--exclude", pattern]
    return rules


@pytest.mark.parametrize("class_name", CLASSES)
def test_every_architecture_loads_in_each_format(class_name):
    source, model_type = source_of(class_name), model_type_of(class_name)
    if model_type in KNOWLEDGE["scales_by_row"]:
        assert not loads(source, "--type", "int4") and loads(source, "--type", "fp8")
        return
    # Where the mixed ratio keeps layers float, transformers allows only one quantized type.
    mixes = quantplan_json("plan", source, "--type", "int4", "--mix-ratio", "0.5")["mix"]["type"]
    scaled = json.loads((ROOT / "data/awq.json").read_text())["scaled_activations"]
    for name, types in ("compressed-tensors", ["int4", mixes, None]), ("awq", ["int4", None]):
        flags = ["--format", name, "--type", "int4"]
        if model_type not in KNOWLEDGE["uniform"][name]:
            flags += scattered_rules(source, flags, types)
        refused = name == "awq" and model_type in [*KNOWLEDGE["not_from"]["awq"], *scaled]
        assert loads(source, *flags) != refused


@pytest.mark.parametrize(
    "flags, with_experts",
    [
        ("--type int2", True),
        ("--type int3", True),
        ("--type int6 --group-size 32", True),
        ("--type int4 --scheme asymmetric --granularity per_channel", True),
        ("--type int4 --mix-ratio 0.4", True),
        ("--type int4 --exclude layers.1", True),
        ("--type int4 --exclude mlp", True),
        ("--type int8 --set lm_head=int8", True),
        ("--type int4 --set lm_head=int8", True),
        ("--type int8 --scheme dynamic", True),
        ("--type int8 --scheme dynamic --granularity per_tensor", False),
        ("--type fp8 --set lm_head=fp8", True),
        ("--type fp8 --exclude mlp", True),
        ("--type fp8 --granularity per_block", True),
        ("--type fp8 --granularity per_tensor", False),
        ("--type fp8 --scheme symmetric", False),
        ("--type mxfp4", True),
        ("--type nvfp4 --mix-ratio 0.4", True),
        ("--format awq --group-size 32", True),
        ("--format awq --granularity per_channel", False),
        ("--format awq --exclude layers.1", True),
        ("--format awq --exclude mlp", True),
    ],
)
def test_every_scheme_loads_or_is_not_promised(flags, with_experts):
    flags = flags.split()
    assert loads(source_of(LLAMA), *flags)
    assert loads(source_of(MOE), *flags) == with_experts
    if not with_experts:
        with pytest.raises((AssertionError, RuntimeError, ValueError)):
            vllm_loaders.load(Path("out"))


@pytest.mark.parametrize(
    "flags, with_experts",
    [("--type int8", False), ("--type fp8 --granularity per_tensor", True), ("--type nvfp4", True)],
)
def test_static_activation_scales_load(flags, with_experts, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for class_name, promised in (LLAMA, True), (MOE, with_experts):
        # Calibration runs a model as llama.cpp would, which normalizes the experts' weights.
        source = source_of(class_name, norm_topk_prob=True)
        (source / "tokenizer.json").write_text(json.dumps(byte_level_tokenizer()))
        assert (
            loads(source, *flags.split(), "--activations", "static", "--samples", "1") == promised
        )


@pytest.mark.parametrize("flags", ["--type int4", "--type fp8", "--format awq"])
@pytest.mark.parametrize("family", ["GraniteMoe", "GraniteMoeHybrid", "Gemma4", "Llama4", "GptOss"])
def test_stacked_experts_stay_float(family, flags):
    assert "vLLM" in convert(source_of(f"{family}ForCausalLM"), *flags.split())["readers"]
    assert any("w13_weight" in name for name in assert_vllm_has_our_weights())


@pytest.mark.parametrize("class_name", [c for c in CLASSES if c.endswith("ForCausalLM")])
def test_an_untied_output_layer_loads_or_is_not_promised(class_name):
    source = source_of(class_name, tie_word_embeddings=False)
    tensors = quantplan_json("plan", source, "--type", "fp8")["tensors"]
    output = [tensor["name"] for tensor in tensors if tensor["reason"] == "output"][-1]
    plan = convert(source, "--type", "fp8", "--set", f"{output}=fp8")
    if "vLLM" in plan["readers"]:
        assert any("lm_head" in name for name in assert_vllm_has_our_weights())
    else:
        assert {"vllm-will-not-load", "engine-lacks-setting"} & set(plan["warning_ids"])


def test_a_head_that_differs_from_its_tied_embedding_is_loaded():
    source = source_of(LLAMA, tie_word_embeddings=True)
    tensors = load_file(source / "model.safetensors")
    head = tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].clone()
    head[7] += 1
    save_file(tensors, source / "model.safetensors", {"format": "pt"})
    assert "vLLM" in convert(source, "--type", "int4")["readers"]
    assert torch.equal(assert_vllm_has_our_weights()["lm_head.weight"], head.float())


@pytest.mark.parametrize(
    "class_name, changes, flags",
    [
        ("BloomForCausalLM", {}, "--type int4"),
        (LLAMA, {"num_key_value_heads": 1}, "--type fp8 --granularity per_block"),
        ("Phi3ForCausalLM", {"num_key_value_heads": 1}, "--type fp8 --granularity per_block"),
        ("Qwen3NextForCausalLM", {}, "--type int8 --set lm_head=int8"),
        ("BertForSequenceClassification", {"num_labels": 64}, "--type int8 --set classifier=int8"),
        (LLAMA, {}, "--type nf4"),
    ],
)
def test_what_is_not_promised_does_not_load(class_name, changes, flags):
    assert not loads(source_of(class_name, **changes), *flags.split())
    with pytest.raises((AssertionError, RuntimeError, ValueError)):
        assert_vllm_has_our_weights()


def test_experts_that_do_not_fill_fp8_blocks_load_with_a_scale_for_each_row():
    source = source_of(MOE, moe_intermediate_size=192)
    assert loads(source, "--type", "fp8", "--granularity", "per_block")
