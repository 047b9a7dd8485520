"""A merged LoRA gives the weights of PEFT's merge_and_unload."""

from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from support.files import read_gguf
from support.folders import END_ID, Folder, byte_level_tokenizer, convert
from support.loras import merged

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

COMMON = dict(vocab_size=264, bos_token_id=END_ID, eos_token_id=END_ID)
DECODER = dict(COMMON, hidden_size=32, intermediate_size=48, num_hidden_layers=2)
LLAMA = dict(DECODER, num_attention_heads=4, num_key_value_heads=2)
CONFIGS = {
    "llama": lambda: transformers.LlamaConfig(**LLAMA, attention_bias=True),
    "tied": lambda: transformers.LlamaConfig(**LLAMA, tie_word_embeddings=True),
    "gpt2": lambda: transformers.GPT2Config(**COMMON, n_embd=32, n_layer=2, n_head=4),
}
ENDS = ["q_proj", "embed_tokens", "lm_head"]
CASES = {
    "every linear layer": ("llama", dict(target_modules="all-linear")),
    "patterns": (
        "llama",
        dict(use_rslora=True, rank_pattern={"v_proj": 3}, alpha_pattern={r"1\..*q_proj": 5}),
    ),
    "biases": ("llama", dict(target_modules=["k_proj"], lora_bias=True, bias="all")),
    "embedding and output": ("llama", dict(target_modules=ENDS)),
    "saved modules": ("llama", dict(modules_to_save=["lm_head", "norm"])),
    "DoRA": ("llama", dict(target_modules=ENDS, use_dora=True)),
    "tied, saved output": ("tied", dict(modules_to_save=["lm_head"])),
    "tied, saved embedding": ("tied", dict(modules_to_save=["embed_tokens"])),
    "tied, saved as one": ("tied", dict(modules_to_save=ENDS[1:], ensure_weight_tying=True)),
    "GPT-2": ("gpt2", dict(target_modules=["c_attn", "c_proj", "c_fc"])),
    "GPT-2, DoRA": ("gpt2", dict(target_modules=["c_attn", "c_proj"], use_dora=True)),
}


def train(architecture, settings):
    """Writes ./base and ./adapter, and returns the model that PEFT loads from them."""
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(CONFIGS[architecture]())
    Folder({}, {}, {"tokenizer.json": byte_level_tokenizer()}).write(Path("base"))
    model.save_pretrained("base")
    model = peft.get_peft_model(model, peft.LoraConfig(r=4, lora_alpha=10, **settings))
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data.add_(torch.randn_like(parameter), alpha=0.1)
    model.save_pretrained("adapter")
    base = transformers.AutoModelForCausalLM.from_pretrained("base")
    return peft.PeftModel.from_pretrained(base, "adapter")


def assert_same_weights(found, model, prefix=""):
    expected = {name: value.detach().numpy() for name, value in model.named_parameters()}
    assert {prefix + name for name in found} == expected.keys()
    for name, weights in found.items():
        np.testing.assert_allclose(weights, expected[prefix + name], 1e-5, 1e-6, err_msg=name)


@pytest.mark.parametrize("case", CASES)
def test_the_weights_of_merge_and_unload(case):
    model = train(*CASES[case]).merge_and_unload()
    found, warnings = merged("base", "adapter")
    assert "lora-keys-left-out" not in warnings
    assert_same_weights(found, model)


@pytest.mark.parametrize("case", ["biases", "DoRA", "tied, saved output", "GPT-2", "GPT-2, DoRA"])
def test_into_and_from_gguf(case):
    model = train(*CASES[case]).merge_and_unload()
    Folder({}, {}, {"tokenizer.json": byte_level_tokenizer()}).write(Path("expected"))
    model.save_pretrained("expected")
    convert("expected", Path("expected.gguf"))
    convert("base", Path("base.gguf"))
    expected = read_gguf(Path("expected.gguf")).tensors
    for source in ("base", "base.gguf"):
        convert(source, Path("found.gguf"), "--lora", "adapter")
        found = read_gguf(Path("found.gguf")).tensors
        assert found.keys() == expected.keys()
        for name, tensor in found.items():
            np.testing.assert_allclose(tensor.array(), expected[name].array(), 1e-5, 1e-6)


def test_a_checkpoint_without_the_base_models_prefix():
    model = train(*CASES["GPT-2"]).merge_and_unload()
    tensors = load_file("base/model.safetensors")
    bare = {name.removeprefix("transformer."): value.clone() for name, value in tensors.items()}
    save_file(bare, "base/model.safetensors")
    assert_same_weights(merged("base", "adapter")[0], model, "transformer.")


@pytest.mark.parametrize(
    "architecture, settings",
    [
        ("tied", dict(target_modules=ENDS, ensure_weight_tying=True)),
        ("tied", dict(target_modules=ENDS)),
        ("tied", dict(target_modules=["embed_tokens"])),
        ("tied", dict(target_modules=["lm_head"])),
        ("gpt2", dict(target_modules=["wte", "lm_head"])),
    ],
)
def test_tied_layers_compute_what_was_trained(architecture, settings):
    """merge_and_unload gives another model, so here the judge is the unmerged model's output."""
    unmerged = train(architecture, settings).eval()
    convert("base", Path("out"), "--lora", "adapter", "--format", "compressed-tensors")
    ours = transformers.AutoModelForCausalLM.from_pretrained("out")
    tokens = torch.arange(0, 260, 20)[None]
    torch.testing.assert_close(ours(tokens).logits, unmerged(tokens).logits, rtol=0, atol=1e-4)
