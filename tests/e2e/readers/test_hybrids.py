"""Qwen3.5 and Gemma 4 beyond their logits: presets, multi-token heads, tokens and other formats."""

import json
from dataclasses import replace
from pathlib import Path

# Once MLX has loaded the system's C++ library, PyTorch cannot load its newer one.
import torch

# isort: split
import mlx.core as mx
import numpy as np
import pytest
from mlx_lm.utils import load_model
from test_architectures import (
    CASES,
    PROMPT,
    assert_runs_alike,
    make_channels_uneven,
    random_model,
    save,
)
from test_moe import IDS, assert_computes_as_we_do
from test_presets import assert_presets_agree
from test_tokens import TEXT, UNSEEN, as_tokenizer_json, token_ids, train_sentencepiece
from tokenizers import normalizers
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

from support.batch import by_name
from support.files import read_gguf
from support.folders import convert
from support.hybrids import tiny_gemma4, tiny_qwen35
from support.llama import last_logits
from support.programs import quantplan, quantplan_json

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

FOLDERS = {
    "qwen35": lambda: tiny_qwen35(8, 256, multi_token=True),
    "qwen35moe": lambda: tiny_qwen35(4, 256, experts=True, multi_token=True),
    "gemma4": lambda: tiny_gemma4(8, 256),
    "gemma4-experts": lambda: tiny_gemma4(4, 256, experts=True),
}


@pytest.mark.parametrize("name", FOLDERS)
def test_presets_are_llama_quantizes_but_for_the_small_recurrent_matrices(name):
    model = Path("m.gguf")
    convert(FOLDERS[name]().write(Path("m")), model)
    assert_presets_agree(model, kept_float=("ssm_alpha.weight", "ssm_beta.weight"))


@pytest.mark.parametrize("experts", [False, True])
def test_a_multi_token_head_loads_and_changes_no_logit(experts):
    folder = tiny_qwen35(experts=experts, multi_token=True)
    convert(folder.write(Path("m")), Path("with.gguf"))
    folder.tensors = {name: t for name, t in folder.tensors.items() if not name.startswith("mtp.")}
    assert "no-multi-token-head" in convert(folder.write(Path("m")), Path("without.gguf"))
    assert "blk.2.nextn.eh_proj.weight" in read_gguf(Path("with.gguf")).tensors
    found = [last_logits(Path(name), PROMPT)[1] for name in ("with.gguf", "without.gguf")]
    assert np.array_equal(*found)


@pytest.mark.parametrize("experts", [False, True])
def test_a_pruned_hybrid_runs_with_its_head_or_without(experts):
    source = tiny_qwen35(4, experts=experts, multi_token=True).write(Path("m"))
    found = []
    for blocks in ("0,1", "0,1,4"):
        quantplan("run", source, "--type=F32", "--prune-layers", blocks, "-f", "-o", "m.gguf")
        found.append(last_logits(Path("m.gguf"), PROMPT)[1])
    assert not any("nextn" in name for name in read_gguf(Path("m.gguf")).tensors)
    assert np.array_equal(*found)


def test_gemma4s_tokens():
    tokenizer = as_tokenizer_json(train_sentencepiece(space_prefix=False))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.add_special_tokens(["<|channel>"])
    folder = tiny_gemma4()
    for name in ("model.embed_tokens.weight", "model.embed_tokens_per_layer.weight"):
        folder.tensors[name] = np.resize(folder.tensors[name], (904, folder.tensors[name].shape[1]))
    folder.config |= dict(vocab_size=904, vocab_size_per_layer_input=904)
    folder.files = {"tokenizer.json": tokenizer.to_str().encode()}
    folder.files["tokenizer_config.json"] = {"bos_token": "<s>"}
    convert(folder.write(Path("m")), Path("m.gguf"))
    metadata = read_gguf(Path("m.gguf")).metadata
    assert metadata["tokenizer.ggml.model"] == "gemma4"
    assert metadata["tokenizer.ggml.token_type"][900] == 4, "shown, for the parser of replies"
    text = f"{TEXT}<|channel> {UNSEEN}"
    assert token_ids(Path("m.gguf").absolute(), text) == tokenizer.encode(text).ids


@pytest.mark.parametrize("name", ["qwen35", "qwen35moe", "gemma4", "gemma4-experts"])
def test_awqs_folds_alone_keep_the_logits(name):
    model, plan = random_model(CASES[name]), Path("plan.yaml")
    make_channels_uneven(model, CASES[name])
    save(model, CASES[name], Path("m"))
    convert(Path("m"), Path("m.gguf"))
    for flags in (["--type=Q8_0"], ["--type=int8", "--format=mlx", "--group-size=32"]):
        quantplan("plan", "m", *flags, "--method=awq", "--samples=1", "-o", plan, "--force")
        assert_runs_alike(model, CASES[name], plan)
        errors = by_name(quantplan_json("compare", "m.gguf", plan), "nmse")
        assert errors["blk.0.attn_norm.weight"] > 0.002
        assert errors.get("blk.0.ssm_norm.weight", 1) > 0


def quantized(name, *flags):
    """The plan, and the types of the experts."""
    case = replace(CASES[name], original_names=False, dtype=torch.float32)
    save(random_model(case), case, Path("m"))
    # mlx-lm reads the keys that the published models have.
    config = json.loads(Path("m/config.json").read_text())
    if "gemma4" in name:
        text = config.get("text_config", config)
        text |= case.settings
        del text["per_layer_config"]
        config |= dict(vocab_size=text["vocab_size"])
    Path("m/config.json").write_text(json.dumps(config))
    plan = quantplan_json("run", "m", "--type=int4", "--group-size=32", *flags, "-o", "q")
    return plan, {t["type"] for t in plan["tensors"] if ".experts." in t["name"]}


@pytest.mark.parametrize(
    ("name", "experts"),
    [
        ("qwen35", set()),
        ("qwen35moe-multimodal", {"int4"}),
        ("gemma4", set()),
        ("gemma4-experts", {"F32"}),
    ],
)
def test_transformers_loads_them_from_compressed_tensors(name, experts):
    plan, types = quantized(name)
    assert types == experts and "transformers" in plan["readers"]
    maker = AutoModelForImageTextToText if "multimodal" in name else AutoModelForCausalLM
    model, report = maker.from_pretrained("q", dtype=torch.float32, output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"]
    with torch.no_grad():
        assert_computes_as_we_do(model(torch.tensor(IDS)).logits.numpy())


def test_a_float_multi_token_head_does_not_keep_transformers_from_the_experts():
    source = tiny_qwen35(experts=True, multi_token=True).write(Path("m"))
    plan = quantplan_json("run", source, "--type=int4", "-o", "q")
    assert {t["type"] for t in plan["tensors"] if t["name"].startswith("mtp.")} == {"F32"}
    assert "transformers" in plan["readers"]
    model = AutoModelForCausalLM.from_pretrained("q", dtype=torch.float32)
    with torch.no_grad():
        assert_computes_as_we_do(model(torch.tensor(IDS)).logits.numpy())


@pytest.mark.parametrize(
    "name", ["qwen35-multimodal", "qwen35moe-multimodal", "gemma4", "gemma4-multimodal"]
)
def test_mlx_lm_loads_them_in_a_mix_of_types(name):
    plan, types = quantized(name, "--format=mlx", "--set=o_proj=int8")
    assert types <= {"int4"} and "mlx-lm" in plan["readers"]
    model, _ = load_model(Path("q"), strict=True)
    assert_computes_as_we_do(np.array(model(mx.array(IDS)).astype(mx.float32)))
