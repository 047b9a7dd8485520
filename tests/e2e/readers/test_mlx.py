"""mlx-lm loads our folders, and we read its own."""

import json
from pathlib import Path

# Once MLX has loaded the system's C++ library, PyTorch cannot load its newer one.
import torch

# isort: split
import mlx.core as mx
import numpy as np
import pytest
from mlx_lm.utils import load_model, quantize_model, save_config, save_model
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from support.batch import by_name, floats_of, llama_folder
from support.files import read_safetensors
from support.programs import ROOT, quantplan_json, real_model
from support.tiny_models import tiny_model

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def loaded(source, *flags):
    report = quantplan_json("run", source, "--format", "mlx", *flags, "-o", "q")
    return load_model(Path("q"), strict=True)[0], report


def lively_model(model_type, **changes):
    """A tiny model whose logits depend on RoPE's base, which is no default of either program."""
    multimodal = {"qwen3_5": "Qwen3_5", "qwen3_5_moe": "Qwen3_5Moe"}.get(model_type)
    class_name = MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[model_type]
    if multimodal:
        class_name = f"{multimodal}ForConditionalGeneration"
    usual = tiny_model(class_name, **changes)
    rope = getattr(usual.config.get_text_config(), "rope_parameters", None) or {}
    for place, parameters in enumerate([rope] if "rope_type" in rope else rope.values()):
        parameters["rope_theta"] = 30.0 if model_type == "olmo3" else 30.0 + 70 * place
    model = type(usual)(usual.config).eval().requires_grad_(False)
    for name, weights in model.named_parameters():
        if weights.dim() >= 2 and "bias" not in name:
            weights.normal_(0, 0.08)
    return model


def distance(model, original):
    """The median token's relative error, from transformers' logits to mlx-lm's."""
    tokens = [[5, 17, 40, 9, 33, 21, 8, 60, 3, 77, 12, 90]]
    expected = original(input_ids=torch.tensor(tokens)).logits.numpy()
    errors = np.linalg.norm(np.array(model(mx.array(tokens))) - expected, axis=-1)
    return np.median(errors / np.linalg.norm(expected, axis=-1))


def quantized_modules(model):
    return {name: module for name, module in model.named_modules() if "scales" in module}


def decoded(weight, scales, biases, group, bits):
    wide = [values.astype(mx.float32) for values in (scales, biases)]
    return np.array(mx.dequantize(weight, *wide, group_size=group, bits=bits))


def weights_of(module):
    return decoded(module.weight, module.scales, module.biases, module.group_size, module.bits)


def as_in_mlx(tensors, name, model):
    if model.model_type != "gpt2":
        return tensors[f"{name}.weight"]
    weights = tensors[f"{name.removeprefix('model.')}.weight"]
    return weights.T if ".h." in name else weights


@pytest.mark.parametrize(
    ("repository", "tokens", "following"),
    [
        # "one, two, three," goes on with " four".
        ("HuggingFaceTB/SmolLM2-135M-Instruct", [586, 28, 827, 28, 1296, 28], 1876),
        ("openai-community/gpt2", [505, 11, 734, 11, 1115, 11], 1440),
    ],
    ids=["SmolLM2", "GPT-2"],
)
def test_real_models_load_with_our_weights_and_less_error(repository, tokens, following):
    source = real_model(repository)
    rules = ["--set", "embed_tokens=int8" if "Smol" in repository else "wte=int8"]
    model, report = loaded(source, "--type", "int4", "--mix-ratio", "0.2", "--exclude", "3", *rules)
    modules = quantized_modules(model)
    planned = [name for name in by_name(report, "type").values() if name.startswith("int")]
    assert sorted(planned) == sorted(f"int{module.bits}" for module in modules.values())
    assert {"int4", "int8"} == set(planned)
    assert model(mx.array([tokens]))[0, -1].argmax().item() == following

    ours, originals = floats_of("q"), mx.load(str(source / "model.safetensors"))
    our_error = their_error = 0
    for name in [name for name in sorted(modules) if modules[name].bits == 4][::9]:
        weights, original = weights_of(modules[name]), as_in_mlx(originals, name, model)
        assert np.array_equal(weights, as_in_mlx(ours, name, model))
        theirs = decoded(*mx.quantize(original, group_size=64, bits=4), 64, 4)
        original = np.array(original.astype(mx.float32))
        our_error += np.square(weights - original).sum()
        their_error += np.square(theirs - original).sum()
    assert our_error < their_error
    errors = by_name(quantplan_json("compare", source, "q"), "nmse")
    assert len(errors) == len(ours) and max(errors.values()) < 0.03


@pytest.mark.parametrize(
    ("bits", "flags"),
    [
        (2, ""),
        (3, "--group-size 32"),
        (4, "--dtype F16"),
        (6, "--scheme symmetric"),
        (8, "--group-size 128"),
    ],
)
def test_every_width_decodes_to_our_weights(bits, flags):
    source = llama_folder(width=128)
    model, _ = loaded(source, "--type", f"int{bits}", "--set", f"lm_head=int{bits}", *flags.split())
    ours, originals = floats_of("q"), mx.load(str(source / "model.safetensors"))
    assert len(quantized_modules(model)) == 15
    for name, module in quantized_modules(model).items():
        weights, original = weights_of(module), originals[f"{name}.weight"]
        assert module.bits == bits
        # Where scales are F32, MLX may fuse the multiplication and the addition.
        np.testing.assert_allclose(weights, ours[f"{name}.weight"], rtol=0, atol=1e-7)
        if bits <= 4:
            group = module.group_size
            theirs = decoded(*mx.quantize(original, group_size=group, bits=bits), group, bits)
            original = np.array(original)
            assert np.square(weights - original).sum() < np.square(theirs - original).sum()


def test_a_folder_that_mlx_lm_quantized_is_read():
    config = {"model_type": "gpt2", "n_ctx": 32, "n_embd": 128, "n_head": 4, "n_layer": 2}
    config |= {"n_positions": 32, "layer_norm_epsilon": 1e-5, "vocab_size": 96}
    widths = iter([2, 3, 4, 5, 6, 8, 4, 4, 4])

    def settings(name, _):
        return "1.mlp.c_fc" not in name and {"bits": next(widths), "group_size": 32}

    folder = Path("theirs")
    folder.mkdir()
    save_config(config, folder / "config.json")
    model, config = load_model(folder, strict=False)
    model.set_dtype(mx.bfloat16)
    model, config = quantize_model(model, config, 64, 4, quant_predicate=settings)
    save_model(folder, model)
    save_config(config, folder / "config.json")

    ours, modules = floats_of(folder), quantized_modules(model)
    assert len(modules) == 9
    for name, module in modules.items():
        assert np.array_equal(weights_of(module), as_in_mlx(ours, name, model))
    kept = np.array(model.model.h[1].mlp.c_fc.weight.astype(mx.float32))
    assert np.array_equal(ours["h.1.mlp.c_fc.weight"], kept.T)


@pytest.mark.parametrize("model_type", ["mixtral", "qwen3_moe"])
def test_the_experts_of_a_block_load_alike(model_type):
    """mlx-lm stacks the first kind as it loads, and needs the second stacked."""
    original = lively_model(model_type, num_local_experts=12)
    original.save_pretrained("m")
    model, _ = loaded("m", "--type", "int6", "--mix-ratio", "0.5")
    stacks = [module for name, module in quantized_modules(model).items() if "switch_mlp" in name]
    assert len(stacks) == 6
    assert {module.bits for module in quantized_modules(model).values()} == {6, 8}
    assert distance(model, original) < 0.15
    errors = by_name(quantplan_json("compare", "m", "q"), "nmse")
    assert errors.keys() == read_safetensors(Path("m")).keys() and max(errors.values()) < 0.001


@pytest.mark.parametrize("model_type", json.loads((ROOT / "data/mlx.json").read_text())["models"])
def test_every_architecture_computes_as_in_transformers(model_type):
    original = lively_model(model_type)
    original.save_pretrained("m")
    # In floats the two differ only in their approximations of GELU. Rounding may change a route.
    for type_name, most_distance in ("F32", 0.005), ("int8", 0.1):
        model, report = loaded("m", "--type", type_name, "--force")
        assert "mlx-lm" in report["readers"]
        assert distance(model, original) < most_distance


LINEAR = {"rope_type": "linear", "factor": 4}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LONG = {"rope_type": "longrope", "original_max_position_embeddings": 8}
LONG |= {"short_factor": [3.0] * 32, "long_factor": [3.0] * 32}
SHORT = LONG | {"short_factor": [1.0] * 32, "original_max_position_embeddings": 128}
BY_LAYER = {"full_attention": LINEAR, "sliding_attention": {"rope_type": "default"}}


@pytest.mark.parametrize(
    "model_type, changes, supported",
    [
        ("llama", {"rope_parameters": LLAMA3}, True),
        ("qwen2", {"rope_parameters": YARN}, True),
        ("deepseek_v3", {"rope_parameters": YARN}, True),
        ("nemotron", {"rope_parameters": LINEAR}, True),
        ("phi3", {"rope_parameters": LONG, "original_max_position_embeddings": 8}, True),
        ("gemma3_text", {"rope_parameters": BY_LAYER}, True),
        ("gpt_neox", {"rotary_pct": 0.75}, True),
        ("stablelm", {"partial_rotary_factor": 0.75}, True),
        ("phi3", {"rope_parameters": SHORT, "original_max_position_embeddings": 128}, False),
        ("qwen3_moe", {"rope_parameters": YARN}, False),
        ("llama", {"hidden_act": "relu"}, False),
        ("olmoe", {"clip_qkv": 0.5}, False),
        ("gemma3_text", {"layer_types": ["full_attention", "sliding_attention"]}, False),
    ],
)
def test_a_setting_is_honoured_or_mlx_lm_is_not_named(model_type, changes, supported):
    original = lively_model(model_type, **changes)
    original.save_pretrained("m")
    model, report = loaded("m", "--type", "F32")
    assert ("mlx-lm" in report["readers"]) == supported == (distance(model, original) < 0.005)
