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
from transformers import AutoConfig, AutoModelForCausalLM

from support.batch import by_name, floats_of, llama_folder
from support.files import read_safetensors
from support.programs import quantplan_json, real_model

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def loaded(source, *flags):
    report = quantplan_json("run", source, "--format", "mlx", *flags, "-o", "q")
    return load_model(Path("q"), strict=True)[0], report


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
    config = source / "config.json"
    config.write_text(config.read_text().replace("{", '{"rms_norm_eps": 1e-5, ', 1))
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
    sizes = {"hidden_size": 64, "intermediate_size": 64, "moe_intermediate_size": 64}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 32, "vocab_size": 64}
    experts = {"num_experts": 12, "num_local_experts": 12, "num_experts_per_tok": 2}
    config = AutoConfig.for_model(model_type, num_hidden_layers=2, **sizes, **experts)
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained("m")
    saved = json.loads(Path("m/config.json").read_text())
    Path("m/config.json").write_text(json.dumps(saved | experts | {"rope_theta": 1e4}))

    model, _ = loaded("m", "--type", "int6", "--mix-ratio", "0.5")
    stacks = [module for name, module in quantized_modules(model).items() if "switch_mlp" in name]
    assert len(stacks) == 6 and {module.bits for module in quantized_modules(model).values()} == {
        6,
        8,
    }
    tokens = mx.array([[3, 9, 27]])
    expected = load_model(Path("m"))[0](tokens)
    assert mx.linalg.norm(model(tokens) - expected) < 0.05 * mx.linalg.norm(expected)
    errors = by_name(quantplan_json("compare", "m", "q"), "nmse")
    assert errors.keys() == read_safetensors(Path("m")).keys() and max(errors.values()) < 0.001
