"""MXFP4 and NVFP4, judged by llama.cpp, transformers and compressed-tensors."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import preset_name_to_scheme
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from bench.inputs import smollm2
from support.folders import byte_level_tokenizer, tiny_llama
from support.kitchen import relative_error
from support.llama import last_logits
from support.programs import quantplan, quantplan_json

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

IDS = torch.tensor([[5, 17, 40, 9, 33, 21, 8, 60]])
SIZES = dict(hidden_size=128, intermediate_size=192, num_hidden_layers=1, num_attention_heads=4)
SIZES |= dict(vocab_size=264, num_key_value_heads=2)


@pytest.fixture(autouse=True)
def alone(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    torch.set_num_threads(1)
    with torch.no_grad():
        yield


def tiny(class_name="LlamaForCausalLM", **settings):
    model_class = getattr(transformers, class_name)
    torch.manual_seed(0)
    model_class(model_class.config_class(**SIZES | settings)).bfloat16().save_pretrained("source")
    Path("source/tokenizer.json").write_text(json.dumps(byte_level_tokenizer()))
    return "source"


def load(folder):
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.bfloat16, device_map="cpu", output_loading_info=True
    )
    assert not report["missing_keys"] and not report["unexpected_keys"]
    return model


def assert_loads_with_our_weights(folder, most_error):
    quantplan("run", folder, "--type=F32", "--format=safetensors", "-o", "plain")
    model, ours = load(folder), load("plain")
    assert relative_error(ours(IDS).logits, model(IDS).logits) <= most_error
    theirs = dict(model.named_parameters())
    for name, weight in ours.named_parameters():
        assert relative_error(weight, theirs[name]) == 0, name


@pytest.mark.parametrize(
    ("flags", "most_error"),
    [
        ("--type=mxfp4", 0),
        ("--type=nvfp4 --set=o_proj=mxfp4 --set=down_proj=fp8 --scheme=symmetric", 0),
        ("--type=nvfp4 --method=gptq --samples=2", 0),
        ("--type=mxfp4 --activations=dynamic", 0.05),
        ("--type=nvfp4 --activations=static --samples=2", 0.03),
    ],
)
def test_transformers_runs_our_folders(flags, most_error):
    done = quantplan_json("run", tiny(), *flags.split(), "-o", "q")
    assert {"transformers", "vLLM"} <= set(done["readers"])
    assert_loads_with_our_weights("q", most_error)


def test_input_scales_are_the_librarys():
    source = tiny("MixtralForCausalLM", num_local_experts=2)
    text = "".join(chr(33 + i * 7 % 94) for i in range(512))
    Path("text.txt").write_text(text)
    flags = ["--activations=static", "--range=minmax", "--samples=1", "--calibration=text.txt"]
    quantplan("run", source, "--type=nvfp4", *flags, "-o", "q")

    model, inputs = load(source).float(), {}
    block = model.model.layers[0]
    for name, module in {"v_proj": block.self_attn.v_proj, "w3": block.mlp}.items():
        module.register_forward_pre_hook(lambda _, seen, name=name: inputs.update({name: seen[0]}))
    model(transformers.AutoTokenizer.from_pretrained(source)(text, return_tensors="pt").input_ids)
    # Every token visits both experts.
    gate, up = (inputs["w3"] @ block.mlp.experts.gate_up_proj.mT).chunk(2, -1)
    inputs["w2"] = torch.nn.functional.silu(gate) * up

    ours = load_file("q/model.safetensors")
    for role, seen in inputs.items():
        [scale] = {ours[name].item() for name in ours if f"{role}.input_global_scale" in name}
        assert scale == pytest.approx(generate_gparam(seen.min(), seen.max()).item(), 0.02)


def test_transformers_decodes_experts_only_without_a_global_scale():
    source = tiny("MixtralForCausalLM", num_local_experts=2)
    assert "transformers" in quantplan_json("run", source, "--type=mxfp4", "-o", "q")["readers"]
    assert_loads_with_our_weights("q", 0)

    done = quantplan_json("run", source, "--type=nvfp4", "-o", "nv")
    assert "transformers" not in done["readers"]
    broken = transformers.AutoModelForCausalLM.from_pretrained("nv")
    assert relative_error(load(source)(IDS).logits, broken(IDS).logits) > 0.5


def library_layer(weight, type_name):
    scheme = preset_name_to_scheme(f"{type_name.upper()}A16", ["Linear"])
    groups = weight.reshape(len(weight), -1, scheme.weights.group_size)
    parts = {"weight": weight}
    if type_name == "nvfp4":
        parts["weight_global_scale"] = generate_gparam(weight.min(), weight.max())
    parts["weight_scale"], _ = calculate_qparams(
        groups.amin(-1), groups.amax(-1), scheme.weights, parts.get("weight_global_scale")
    )
    compressor = BaseCompressor.get_value_from_registry(f"{type_name}-pack-quantized")
    stored = compressor.compress(parts, scheme)
    return stored, compressor.decompress(stored, scheme)["weight"]


@pytest.mark.parametrize("type_name", ["mxfp4", "nvfp4"])
def test_the_librarys_layers_are_read_back_and_have_more_error(type_name):
    with safe_open(smollm2("135M") / "model.safetensors", "pt") as file:
        names = [name for name in file.keys() if "layers.11." in name and "proj" in name]
        weights = {name: file.get_tensor(name)[:192].float() for name in names}
    Path("source").mkdir()
    Path("source/config.json").write_text('{"model_type": "new"}')
    save_file(weights, "source/model.safetensors")
    done = quantplan_json("run", "source", "--type", type_name, "--measure", "-o", "q")

    theirs = {name: library_layer(weight, type_name) for name, weight in weights.items()}
    assert len(done["tensors"]) == 7
    for layer in done["tensors"]:
        name = layer["name"]
        assert 0 < layer["nmse"] <= relative_error(weights[name], theirs[name][1]), name

    parts = {
        name.removesuffix("weight") + tail: part
        for name, (stored, _) in theirs.items()
        for tail, part in stored.items()
    }
    save_file(parts, "q/model.safetensors")
    quantplan("run", "q", "--type=F32", "-o", "back.safetensors")
    for name, decoded in load_file("back.safetensors").items():
        assert relative_error(decoded, theirs[name][1]) < 1e-5  # it decodes to BF16


@pytest.mark.parametrize("flags", ["--type=MXFP4", "--type=NVFP4 --method=gptq --samples=2"])
def test_llama_cpp_runs_our_files(flags):
    source = tiny_llama(1, width=64).write(Path("llama"))
    quantplan("run", source, *flags.split(), "--pure", "-o", "q.gguf")
    quantplan("run", "q.gguf", "--type=F32", "-o", "plain.gguf")
    theirs, ours = (last_logits(Path(name), "the cat")[1] for name in ["q.gguf", "plain.gguf"])
    # What is left is its rounding of inputs to 8 bits.
    assert np.linalg.norm(theirs - ours) < 0.03 * np.linalg.norm(ours)


def test_llama_cpp_finds_the_scales_in_shards():
    source = tiny_llama(1, width=64).write(Path("llama"))
    quantplan("run", source, "--type=NVFP4", "-o", "one.gguf")
    quantplan("run", source, "--type=NVFP4", "--shards=3", "-o", "q.gguf")
    files = [Path("one.gguf"), Path("q-00001-of-00003.gguf")]
    assert np.array_equal(*(last_logits(file, "the cat")[1] for file in files))
