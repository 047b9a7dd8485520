"""PEFT's adapters for renamed modules, experts, added tokens and classifiers merge whole."""

import shutil
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers
from transformers import AutoConfig

from support.files import read_gguf
from support.folders import END_ID, Folder, byte_level_tokenizer, convert
from support.programs import quantplan

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

ROWS = 264
IDS = dict(vocab_size=ROWS, bos_token_id=END_ID, eos_token_id=END_ID, pad_token_id=None)
BLOCK = dict(hidden_size=32, intermediate_size=48, num_hidden_layers=1, num_attention_heads=4)
TEXT = IDS | BLOCK | dict(num_key_value_heads=2, head_dim=8)
TOWER = BLOCK | dict(image_size=8, patch_size=4)
EXPERTS = TEXT | dict(num_local_experts=3, num_experts_per_tok=2)
QWEN_EXPERTS = TEXT | dict(num_experts=3, num_experts_per_tok=2, moe_intermediate_size=32)
RECURRENT = dict(
    num_hidden_layers=2,
    layer_types=["linear_attention", "full_attention"],
    head_dim=32,
    linear_num_key_heads=2,
    linear_num_value_heads=6,
    linear_key_head_dim=8,
    linear_value_head_dim=8,
)
QWEN_TOWER = dict(depth=1, hidden_size=32, intermediate_size=48, num_heads=4, out_hidden_size=32)
QWEN_ROPE = dict(rope_type="default", rope_theta=1e4, mrope_section=[2, 1, 1])

CAUSAL = transformers.AutoModelForCausalLM
VISUAL = transformers.AutoModelForImageTextToText
BARE = transformers.AutoModel
CLASSIFIER = transformers.AutoModelForSequenceClassification
# A model's class, its type and its settings.
MODELS = {
    "llama": (CAUSAL, "llama", TEXT),
    "tied": (CAUSAL, "llama", TEXT | dict(tie_word_embeddings=True)),
    "gemma3": (
        VISUAL,
        "gemma3",
        dict(
            text_config=TEXT | dict(query_pre_attn_scalar=8),
            vision_config=TOWER,
            mm_tokens_per_image=4,
        ),
    ),
    "llava": (VISUAL, "llava", dict(text_config=TEXT, vision_config=TOWER)),
    "qwen2_5_vl": (
        VISUAL,
        "qwen2_5_vl",
        dict(text_config=TEXT | dict(rope_parameters=QWEN_ROPE), vision_config=QWEN_TOWER),
    ),
    "gpt_neox": (CAUSAL, "gpt_neox", IDS | BLOCK),
    "phi3": (CAUSAL, "phi3", TEXT),
    "qwen3_5": (CAUSAL, "qwen3_5_text", TEXT | RECURRENT),
    "mixtral": (CAUSAL, "mixtral", EXPERTS),
    "qwen3_moe": (CAUSAL, "qwen3_moe", QWEN_EXPERTS | dict(norm_topk_prob=True)),
    "granitemoe": (CAUSAL, "granitemoe", EXPERTS),
    "gpt_oss": (CAUSAL, "gpt_oss", EXPERTS | dict(intermediate_size=32)),
    "bert": (transformers.AutoModelForPreTraining, "bert", IDS | BLOCK),
    "nomic_bert": (BARE, "nomic_bert", IDS | BLOCK | dict(pad_token_id=0)),
    "vit": (BARE, "vit", TOWER),
}

LINEAR = dict(target_modules="all-linear")
Q = dict(target_modules=["q_proj"])
STACKS = Q | dict(target_parameters=["experts.gate_up_proj", "experts.down_proj"])
SQUARE = dict(target_modules=[], target_parameters=["experts.down_proj"])
ENDS = ["embed_tokens", "lm_head"]
NEW = dict(trainable_token_indices=[ROWS + 1, 3, ROWS])
# The model, the adapter's settings, and the tokens that it was resized to.
CASES = {
    "Gemma 3": ("gemma3", LINEAR, ROWS),
    "Gemma 3, grown": ("gemma3", Q | dict(modules_to_save=ENDS), ROWS + 2),
    "LLaVA": ("llava", LINEAR | dict(modules_to_save=["post_layernorm", "lm_head"]), ROWS),
    "Qwen2.5-VL": ("qwen2_5_vl", LINEAR, ROWS),
    "GPT-NeoX": ("gpt_neox", dict(target_modules=["query_key_value", "lm_head"]), ROWS),
    "GPT-NeoX, grown": ("gpt_neox", dict(target_modules=["dense"]), ROWS + 2),
    "Phi-3": ("phi3", LINEAR, ROWS),
    "Qwen3.5": ("qwen3_5", LINEAR | dict(use_dora=True), ROWS),
    "Nomic BERT": ("nomic_bert", LINEAR, ROWS),
    "ViT": ("vit", LINEAR, ROWS),
    "Mixtral": ("mixtral", dict(target_modules=["q_proj", "gate", "w1", "w2", "w3"]), ROWS),
    "Mixtral, saved": ("mixtral", Q | dict(modules_to_save=["experts", "gate"]), ROWS),
    "Qwen3-MoE": ("qwen3_moe", STACKS | dict(alpha_pattern={"experts.down_proj": 3}), ROWS),
    "Qwen3-MoE, square": ("qwen3_moe", SQUARE, ROWS),
    "Granite-MoE": ("granitemoe", STACKS | dict(use_rslora=True), ROWS),
    "gpt-oss": ("gpt_oss", STACKS, ROWS),
    "gpt-oss, square": ("gpt_oss", SQUARE, ROWS),
    "grown, saved": ("llama", Q | dict(modules_to_save=ENDS), ROWS + 2),
    "grown, adapted": ("llama", dict(target_modules=ENDS), ROWS + 2),
    "grown, tokens": ("llama", Q | NEW, ROWS + 2),
    "shrunk": ("llama", Q, ROWS - 2),
    "tied, grown": ("tied", Q, ROWS + 2),
    "tied, grown, saved": ("tied", Q | dict(modules_to_save=ENDS[:1]), ROWS + 2),
    "tied, grown, tokens": ("tied", Q | NEW, ROWS + 2),
    "tokens of both ends": (
        "llama",
        Q | dict(trainable_token_indices=dict(embed_tokens=[5, 1], lm_head=[7])),
        ROWS,
    ),
    "VeLoRA": ("llama", Q | dict(velora_config={}), ROWS),
}


def save(model, folder, **options):
    Folder({}, {}, {"tokenizer.json": byte_level_tokenizer()}).write(Path(folder))
    model.save_pretrained(folder, **options)


def write_base(name, **options):
    torch.manual_seed(0)
    auto, model_type, settings = MODELS[name]
    settings = {key: dict(v) if isinstance(v, dict) else v for key, v in settings.items()}
    save(auto.from_config(AutoConfig.for_model(model_type, **settings)), "base", **options)
    return auto


def train(model, settings):
    """Writes ./adapter, and returns the merged model."""
    model = peft.get_peft_model(model, peft.LoraConfig(r=4, lora_alpha=10, **settings))
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data.add_(torch.randn_like(parameter), alpha=0.1)
    model.save_pretrained("adapter")
    return model.merge_and_unload()


def train_case(case, **options):
    name, settings, rows = CASES[case]
    auto = write_base(name, **options)
    model = auto.from_pretrained("base")
    if rows != ROWS:
        model.resize_token_embeddings(rows, mean_resizing=False)
    return auto, train(model, settings)


def merged_folder(auto):
    flags = ["--format", "safetensors", "--type", "F32"]
    quantplan("run", "base", "--lora", "adapter", *flags, "-o", "out")
    model, report = auto.from_pretrained("out", output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"]
    return model


def assert_same_weights(found, expected):
    torch.testing.assert_close(found.state_dict(), expected.state_dict(), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("case", CASES)
def test_transformers_loads_the_weights_of_merge_and_unload(case):
    auto, expected = train_case(case)
    assert_same_weights(merged_folder(auto), expected)


@pytest.mark.parametrize("case", ["LLaVA", "Mixtral", "Granite-MoE"])
def test_a_source_that_has_the_new_names_too(case):
    auto, expected = train_case(case, save_original_format=False)
    assert_same_weights(merged_folder(auto), expected)


@pytest.mark.parametrize(
    "case",
    [
        "Gemma 3",
        "Phi-3",
        "Qwen3.5",
        "Mixtral",
        "Mixtral, saved",
        "Qwen3-MoE",
        "Granite-MoE",
        "grown, adapted",
        "shrunk",
        "tied, grown, tokens",
    ],
)
def test_into_and_from_gguf(case):
    save(train_case(case)[1], "expected")
    convert("expected", Path("expected.gguf"))
    convert("base", Path("base.gguf"))
    expected = read_gguf(Path("expected.gguf"))
    for source in ("base", "base.gguf"):
        convert(source, Path("found.gguf"), "--lora", "adapter")
        found = read_gguf(Path("found.gguf"))
        assert found.tensors.keys() == expected.tensors.keys()
        for name, tensor in found.tensors.items():
            np.testing.assert_allclose(tensor.array(), expected.tensors[name].array(), 1e-5, 1e-6)
        for key, value in expected.metadata.items():
            if key.startswith("tokenizer.") or key.endswith("vocab_size"):
                assert found.metadata[key] == value, key


@pytest.mark.parametrize("name", ["llama", "tied", "bert"])
def test_a_classifier_on_a_language_model(name):
    write_base(name)
    model = CLASSIFIER.from_pretrained("base", num_labels=3)
    expected = train(model, LINEAR | dict(task_type="SEQ_CLS"))
    found = merged_folder(CLASSIFIER)
    assert found.config.architectures == [type(expected).__name__]
    assert_same_weights(found, expected)


def test_an_adapter_for_a_part_of_the_model():
    write_base("gemma3")
    expected = VISUAL.from_pretrained("base")
    train(expected.model.language_model, LINEAR)
    assert_same_weights(merged_folder(VISUAL), expected)


def test_an_adapter_beside_the_weights_as_transformers_loads_it():
    train_case("Phi-3")
    shutil.copytree("adapter", "base", dirs_exist_ok=True)
    quantplan("run", "base", "--format", "safetensors", "--type", "F32", "-o", "out")
    tokens = torch.arange(0, 260, 20)[None]
    found, expected = (CAUSAL.from_pretrained(name)(tokens).logits for name in ("out", "base"))
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)
