"""compressed-tensors and bitsandbytes folders, judged by transformers and their own libraries."""

import json
import shutil
from unittest import mock

import pytest
import torch
import transformers
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.quantization import (
    QuantizationArgs,
    QuantizationConfig,
    apply_quantization_config,
    fake_quantize,
)
from compressed_tensors.quantization.utils import calculate_qparams
from safetensors.torch import load_file
from transformers.pytorch_utils import Conv1D

from support.folders import byte_level_tokenizer
from support.programs import quantplan, quantplan_json, real_model

# Online, it would fetch a kernel from the hub.
with mock.patch("huggingface_hub.constants.HF_HUB_OFFLINE", True):
    import bitsandbytes as bnb

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINI = "sentence-transformers/all-MiniLM-L6-v2"
VIT = "google/vit-base-patch16-224"
# "The cat sat on the mat." to the encoder.
SENTENCE = {"input_ids": torch.tensor([[101, 1996, 4937, 2938, 2006, 1996, 13523, 1012, 102]])}
IDS = torch.tensor([[5, 17, 40, 9, 33, 21, 8, 60]])
TEXT = {"input_ids": IDS}
SEQUENCES = {"input_ids": IDS, "decoder_input_ids": IDS}
SIZES = dict(hidden_size=128, intermediate_size=192, num_hidden_layers=2, num_attention_heads=4)
LLAMA = dict(SIZES, vocab_size=96, num_key_value_heads=2)


@pytest.fixture(autouse=True)
def tidy(tmp_path):
    torch.set_num_threads(1)
    with torch.no_grad():
        yield
    shutil.rmtree(tmp_path)


def picture(side):
    return {"pixel_values": torch.rand(1, 3, side, side, generator=torch.manual_seed(0))}


def tiny(folder, class_name, **settings):
    model_class = getattr(transformers, class_name)
    torch.manual_seed(0)
    model_class(model_class.config_class(**settings)).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return tiny(tmp_path_factory.mktemp("llama"), "LlamaForCausalLM", **LLAMA)


def load(folder, class_name):
    model, report = getattr(transformers, class_name).from_pretrained(
        folder, dtype=torch.float32, device_map="cpu", output_loading_info=True
    )
    return model, (set(report["missing_keys"]), set(report["unexpected_keys"]))


def bitsandbytes_weights(model):
    """To be asked before a forward pass, which may repack them."""
    decoded = {}
    for name, module in model.named_modules():
        if isinstance(module, bnb.nn.Linear4bit):
            weight = bnb.functional.dequantize_4bit(module.weight.data, module.weight.quant_state)
        elif isinstance(module, bnb.nn.Linear8bitLt):
            weight = bnb.functional.int8_vectorwise_dequant(module.weight.data, module.weight.SCB)
        else:
            continue
        decoded[f"{name}.weight"] = weight.T if module.source_cls is Conv1D else weight
    return decoded


def distance(values, expected):
    return float((values.float() - expected).norm() / expected.norm())


def compare_with_ours(folder, class_name, inputs, keys_amiss=(set(), set())):
    """Holds what the reader decodes to what quantplan does, and returns the reader's output."""
    plain = folder.with_name(f"{folder.name}-decoded")
    quantplan("run", folder, "--type", "F32", "--format", "safetensors", "-o", plain, "--force")
    model, amiss = load(folder, class_name)
    ours, our_amiss = load(plain, class_name)
    assert amiss == our_amiss == keys_amiss
    decoded = bitsandbytes_weights(model)
    output = model(**inputs)[0]
    theirs = dict(model.named_parameters()) | decoded
    for name, weight in ours.named_parameters():
        if name not in amiss[0]:
            torch.testing.assert_close(theirs[name].float(), weight, rtol=2e-7, atol=0, msg=name)
    if not amiss[0]:
        # Activations are rounded in some schemes, and bitsandbytes multiplies in BF16.
        assert distance(output, ours(**inputs)[0]) < 0.15
    return output


def check(source, tmp_path, class_name, inputs, flags, keys_amiss=(set(), set())):
    """Returns the plan, and the reader's output."""
    folder = tmp_path / "quantized"
    plan = quantplan_json("run", source, *flags.split(), "-o", folder, "--force")
    assert "transformers" in plan["readers"]
    assert plan["bits_per_weight"] < 30, "something is quantized"
    return plan, compare_with_ours(folder, class_name, inputs, keys_amiss)


def types_of(plan):
    return {tensor["type"] for tensor in plan["tensors"]}


@pytest.mark.parametrize("flags", ["--type int4 --bpw 10", "--type int2 --bpw 7"])
def test_a_budgets_mix_of_widths(llama, tmp_path, flags):
    plan, _ = check(llama, tmp_path, "LlamaForCausalLM", TEXT, flags)
    assert plan["bytes"] <= plan["budget"] and len(types_of(plan) - {"F32"}) > 1


@pytest.mark.parametrize(
    "flags",
    [
        "--type int2 --scheme asymmetric",
        "--type int3 --scheme asymmetric --group-size 32",
        "--type int3 --granularity per_channel",
        "--type int4 --granularity per_tensor",
        "--type int4 --scheme asymmetric --granularity per_tensor",
        "--type int4 --scheme dynamic",
        "--type int6 --scheme asymmetric --granularity per_channel",
        "--type int8",
        "--type int8 --scheme asymmetric --group-size 64",
        "--type int8 --scheme dynamic",
        "--type fp8",
        "--type fp8 --scheme symmetric --granularity per_tensor",
        "--type fp8 --granularity per_block",
        "--type int4 --set layers.0.mlp=fp8 --set lm_head=int8 --exclude layers.1.self_attn",
        "--type nf4 --no-double-quant --group-size 32",
        "--type fp4 --group-size 128",
        "--type nf4 --set o_proj=fp4 --set lm_head=nf4 --mix-ratio 0.3",
        "--type int8 --format bitsandbytes",
    ],
)
def test_every_scheme_loads_with_our_weights(llama, tmp_path, flags):
    check(llama, tmp_path, "LlamaForCausalLM", TEXT, flags)


@pytest.mark.parametrize(
    "repository, class_name, inputs, flags, most_distance",
    [
        (SMOL, "AutoModelForCausalLM", TEXT, "--type int4 --mix-ratio 0.5", 0.6),
        (SMOL, "AutoModelForCausalLM", TEXT, "--type nf4", 0.6),
        ("openai-community/gpt2", "AutoModelForCausalLM", TEXT, "--type nf4", 0.2),
        (MINI, "AutoModel", SENTENCE, "--type int4", 0.4),
        (MINI, "AutoModel", SENTENCE, "--type fp4", 0.4),
        (VIT, "AutoModelForImageClassification", picture(224), "--type int4 --mix-ratio 0.2", 0.5),
        ("facebook/dinov2-small", "AutoModel", picture(56), "--type nf4 --exclude layer.0", 0.7),
        ("google-t5/t5-small", "AutoModelForSeq2SeqLM", SEQUENCES, "--type int4", 0.2),
        ("google-t5/t5-small", "AutoModelForSeq2SeqLM", SEQUENCES, "--type nf4", 0.2),
    ],
)
def test_real_models_compute_as_they_did(
    tmp_path, repository, class_name, inputs, flags, most_distance
):
    source = real_model(repository)
    original, amiss = load(source, class_name)
    _, output = check(source, tmp_path, class_name, inputs, flags, amiss)
    assert distance(output, original(**inputs)[0]) < most_distance


@pytest.mark.parametrize(
    "flags",
    [
        "--type int8 --activations static",
        "--type int8 --activations static --method awq --set lm_head=int8 --range minmax",
        "--type fp8 --activations static --granularity per_tensor --exclude layers.0.mlp",
        "--type int6 --activations static --percentile 99.99",
        "--type int4 --scheme asymmetric --format compressed-tensors --method awq",
    ],
)
def test_calibrated_folders_load_and_compute_as_the_source(tmp_path, monkeypatch, flags):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    source = tiny(tmp_path / "llama", "LlamaForCausalLM", **LLAMA | {"vocab_size": 264})
    (source / "tokenizer.json").write_text(json.dumps(byte_level_tokenizer()))
    _, output = check(source, tmp_path, "LlamaForCausalLM", TEXT, f"{flags} --samples 2")
    original, _ = load(source, "LlamaForCausalLM")
    assert distance(output, original(**TEXT)[0]) < (0.25 if "int4" in flags else 0.1)


@pytest.mark.parametrize("flags", ["--type int4 --mix-ratio 0.4", "--type nf4 --mix-ratio 0.4"])
def test_lists_hold_where_transformers_renames_modules(tmp_path, flags):
    source = tiny(tmp_path / "vit", "ViTForImageClassification", **SIZES, image_size=32)
    assert any("intermediate.dense" in name for name in load_file(source / "model.safetensors"))
    plan, _ = check(source, tmp_path, "ViTForImageClassification", picture(32), flags)
    assert plan["mix"]["raised"] > 0


@pytest.mark.parametrize("type_name", ["int4", "nf4"])
@pytest.mark.parametrize("class_name", ["AutoModel", "AutoModelForSequenceClassification"])
def test_a_folder_loads_under_other_heads(llama, tmp_path, type_name, class_name):
    flags = f"--type {type_name} --mix-ratio 0.3 --exclude layers.1.mlp"
    check(llama, tmp_path, class_name, TEXT, flags, load(llama, class_name)[1])


def test_experts_take_one_scheme_and_clashes_are_told(tmp_path):
    source = tiny(tmp_path / "mixtral", "MixtralForCausalLM", **LLAMA, num_local_experts=4)
    plan, _ = check(source, tmp_path, "MixtralForCausalLM", TEXT, "--type int4 --mix-ratio 1")
    assert types_of(plan) == {"F32", "int4", "int8"}
    check(source, tmp_path, "MixtralForCausalLM", TEXT, "--type nf4")

    folder = tmp_path / "asymmetric"
    plan = quantplan_json("run", source, "--type", "int4", "--scheme", "asymmetric", "-o", folder)
    assert "transformers" not in plan["readers"]
    with pytest.raises(RuntimeError):
        load(folder, "MixtralForCausalLM")


def test_a_vision_tower_stays_float(tmp_path):
    source = tiny(
        tmp_path / "llava",
        "LlavaForConditionalGeneration",
        text_config=dict(LLAMA, model_type="llama"),
        vision_config=dict(SIZES, model_type="clip_vision_model", image_size=32, patch_size=16),
    )
    flags = "--type int4 --mix-ratio 0.5"
    plan, _ = check(source, tmp_path, "LlavaForConditionalGeneration", TEXT, flags)
    tower = [tensor for tensor in plan["tensors"] if "vision_tower" in tensor["name"]]
    assert {tensor["type"] for tensor in tower} == {"F32"}


def test_an_encoder_decoder_generates(tmp_path):
    sizes = dict(d_model=128, encoder_layers=1, decoder_layers=1, vocab_size=96)
    source = tiny(tmp_path / "bart", "BartForConditionalGeneration", **sizes)
    quantplan("run", source, "--type", "int8", "-o", tmp_path / "out")
    written, original = (
        load(folder, "BartForConditionalGeneration")[0].generate(
            IDS, max_new_tokens=1, output_logits=True, return_dict_in_generate=True
        )
        for folder in (tmp_path / "out", source)
    )
    assert distance(written.logits[0], original.logits[0]) < 0.05


def library_scales(weight, arguments):
    width = arguments.group_size or (weight.shape[1] if arguments.strategy == "channel" else None)
    groups = weight.reshape(len(weight), -1, width) if width else weight.reshape(1, -1)
    return calculate_qparams(groups.amin(-1), groups.amax(-1), arguments)


@pytest.mark.parametrize("type_name", ["int2", "int3", "int4", "int4 asymmetric", "nf4", "fp4"])
def test_less_error_than_the_library(tmp_path, type_name):
    type_name, *scheme = type_name.split()
    source = real_model(MINI)
    flags = ["--type", type_name, *(["--scheme", *scheme] if scheme else [])]
    plan = quantplan_json("plan", source, *flags, "--exclude", "re:layer\\.[1-5]", "--measure")
    weights = load_file(source / "model.safetensors")
    layers = [tensor for tensor in plan["tensors"] if tensor["type"] == type_name]
    assert len(layers) >= 6
    for layer in layers:
        weight = weights[layer["name"]]
        if type_name.startswith("int"):
            arguments = QuantizationArgs(
                num_bits=int(type_name[-1]), symmetric=not scheme, group_size=128
            )
            theirs = fake_quantize(weight, *library_scales(weight, arguments), arguments)
        else:
            theirs = bnb.functional.dequantize_4bit(
                *bnb.functional.quantize_4bit(
                    weight, blocksize=64, quant_type=type_name, compress_statistics=True
                )
            )
        assert layer["nmse"] < distance(theirs, weight) ** 2, layer["name"]


STATIC = {"num_bits": 8, "strategy": "tensor"}


@pytest.mark.parametrize(
    "weights, inputs",
    [
        ({"num_bits": 4, "group_size": 64}, None),
        ({"num_bits": 5, "group_size": 32, "symmetric": False}, None),
        ({"num_bits": 8, "strategy": "channel", "symmetric": False}, STATIC),
        ({"num_bits": 8, "strategy": "tensor", "type": "float"}, STATIC | {"type": "float"}),
    ],
)
def test_folders_that_compressed_tensors_wrote_are_read(llama, tmp_path, weights, inputs):
    model, _ = load(llama, "LlamaForCausalLM")
    group = {"targets": ["Linear"], "weights": weights, "input_activations": inputs}
    config = QuantizationConfig(config_groups={"group_0": group}, ignore=["lm_head"])
    apply_quantization_config(model, config)
    for module in model.modules():
        if hasattr(module, "weight_scale"):
            scale, zero_point = library_scales(module.weight, module.quantization_scheme.weights)
            module.weight_scale.copy_(scale)
            module.weight_zero_point.copy_(zero_point)
        if hasattr(module, "input_scale"):
            module.input_scale.fill_(0.03)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    folder = tmp_path / "theirs"
    model.save_pretrained(folder)
    compressor.update_config(folder)
    compare_with_ours(folder, "LlamaForCausalLM", TEXT)


@pytest.mark.parametrize(
    "settings",
    [
        {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True},
        {"load_in_4bit": True, "bnb_4bit_quant_type": "fp4", "bnb_4bit_quant_storage": "float32"},
        {"load_in_8bit": True},
    ],
)
def test_folders_that_bitsandbytes_wrote_are_read(tmp_path, settings):
    source = tiny(
        tmp_path / "gpt2", "GPT2LMHeadModel", n_embd=128, n_layer=1, n_head=4, vocab_size=96
    )
    config = transformers.BitsAndBytesConfig(**settings)
    folder = tmp_path / "theirs"
    transformers.GPT2LMHeadModel.from_pretrained(
        source, quantization_config=config, device_map="cpu", dtype=torch.float32
    ).save_pretrained(folder)
    assert "quantization_config" in json.loads((folder / "config.json").read_text())
    compare_with_ours(folder, "GPT2LMHeadModel", TEXT)
