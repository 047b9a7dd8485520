"""Qwen4 and DeepSeek-V4, beyond what test_families.py checks of every family."""

import json
import math
import re
import shutil
from fnmatch import fnmatchcase

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from support.families import PROMPT, all_families, write_family
from support.files import read_gguf, read_safetensors, write_safetensors
from support.folders import convert
from support.hyper_releases import DEEPSEEK_FLASH, DEEPSEEK_PRO, QWEN_FLASH_NEXT, deepseek4, qwen4
from support.newer_llama import bindings, newer_exact_logits, newer_quantize
from support.programs import RTN, quantplan, quantplan_json
from support.runtime import runtime_logits

QWEN4, DEEPSEEK4 = "qwen4_exp_fp8", "deepseek_v4_saved"
MIB = 1 << 20
Q4_K_M = 15


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """The folder and the model of each."""
    families, root = all_families(), tmp_path_factory.mktemp("tiny")
    return {n: (root / n, write_family(families[n], root / n)) for n in (QWEN4, DEEPSEEK4)}


@pytest.mark.parametrize(
    ("write", "config", "weights"),
    [
        (qwen4, QWEN_FLASH_NEXT, 66e9),
        (deepseek4, DEEPSEEK_FLASH, 27.4e9),
        (deepseek4, DEEPSEEK_PRO, 104e9),
    ],
    ids=["Qwen3.8-Flash-Next", "DeepSeek-V4-Flash", "DeepSeek-V4-Pro"],
)
def test_the_first_blocks_of_a_release_plan(write, config, weights, tmp_path):
    folder = write(config | dict(num_hidden_layers=4)).write(tmp_path / "model")
    plan = quantplan_json("plan", folder, "--type=Q4_K_M", *RTN)
    planned = sum(math.prod(tensor["shape"]) for tensor in plan["tensors"])
    assert planned == pytest.approx(weights, rel=0.01)
    assert plan["reader_versions"]["llama.cpp"] == "f5e6915c2"


def test_a_text_that_fills_a_pool_of_128_tokens(tiny, tmp_path):
    folder, model = tiny[DEEPSEEK4]
    convert(folder, tmp_path / "m.gguf")
    ids, found = newer_exact_logits(tmp_path / "m.gguf", PROMPT * 4)
    assert len(ids) > 200
    with torch.no_grad():
        expected = model(torch.tensor([ids])).logits.numpy()
    assert np.abs(found - expected[0, -1]).max() < 1e-4
    assert np.abs(runtime_logits(folder, np.array([ids])) - expected).max() < 1e-4


def newer_buffers(file, context, cache_type, capfd):
    """The bytes of each kind of buffer that the newer llama.cpp allocates."""
    llama_cpp = bindings()
    kind = getattr(llama_cpp, f"GGML_TYPE_{cache_type.upper()}")
    options = dict(type_k=kind, type_v=kind, flash_attn=True, swa_full=False, n_threads=1)
    llama_cpp.Llama(str(file), n_ctx=context, **options).close()
    sizes = dict.fromkeys(["KV", "RS", "state", "compute", "rotation"], 0.0)
    for name, size in re.findall(r"(\w+) buffer size = +([\d.]+) MiB", capfd.readouterr().err):
        sizes[name] = sizes.get(name, 0) + float(size) * MIB
    return sizes


@pytest.mark.parametrize("name", [QWEN4, DEEPSEEK4])
@pytest.mark.parametrize("cache_type", ["f16", "q8_0"])
def test_fit_counts_what_llama_cpp_allocates(name, cache_type, tiny, tmp_path, capfd):
    flags = ("--fit=1GiB", "--context=20000", f"--cache-type={cache_type}", *RTN)
    fit = quantplan_json("run", tiny[name][0], *flags, "-o", tmp_path / "m.gguf")["fit"]
    sizes = newer_buffers(tmp_path / "m.gguf", 20000, cache_type, capfd)
    assert sizes["KV"] == pytest.approx(fit["kv_cache"], abs=0.021 * MIB)
    assert sizes["RS"] + sizes["state"] == pytest.approx(fit["recurrent_state"], abs=0.016 * MIB)
    assert 0 < sizes["compute"] + sizes["rotation"] <= fit["compute"]


def test_the_ngram_table_stays_in_system_memory_with_the_experts(tiny, tmp_path):
    output = tmp_path / "m.gguf"
    flags = ("--fit=1GiB", "--ram=300KiB", "--context=512", *RTN)
    fit = quantplan_json("run", tiny[QWEN4][0], *flags, "-o", output)["fit"]
    sizes = {name: tensor.size for name, tensor in read_gguf(output).tensors.items()}
    experts = sum(size for name, size in sizes.items() if "_exps." in name)
    assert fit["experts"] == experts + sizes["per_layer_token_embd.weight"]


@pytest.mark.parametrize(
    ("write", "config", "kept_float"),
    [
        (
            qwen4,
            QWEN_FLASH_NEXT
            | dict(num_experts=4, shared_expert_intermediate_size=256, ngram_vocab_size_base=128)
            | dict(linear_num_key_heads=2, linear_num_value_heads=2, hc_lowrank=32),
            ("*_inject.*", "*ssm_alpha.*", "*ssm_beta.*", "*ple_conv1d.*"),
        ),
        (
            lambda config: deepseek4(config, quantized=False),
            DEEPSEEK_FLASH | dict(n_routed_experts=4, o_groups=2, o_lora_rank=128, q_lora_rank=256),
            ("*_fn.*", "*indexer*", "*_ape.*"),
        ),
    ],
    ids=["qwen4", "deepseek4"],
)
def test_a_preset_gives_llama_quantizes_types(write, config, kept_float, tmp_path):
    config = config | dict(hidden_size=256, num_hidden_layers=4, vocab_size=264, head_dim=256)
    config |= dict(num_attention_heads=2, moe_intermediate_size=256, num_experts_per_tok=2)
    source, theirs = tmp_path / "f16.gguf", tmp_path / "theirs.gguf"
    convert(write(config).write(tmp_path / "model"), source, type_name="F16")
    newer_quantize(source, theirs, Q4_K_M)
    planned = quantplan_json("plan", source, "--type=Q4_K_M", *RTN)["tensors"]
    types = {tensor["name"]: tensor["type"] for tensor in planned}
    for name, tensor in read_gguf(theirs).tensors.items():
        if any(fnmatchcase(name, pattern) for pattern in kept_float):
            assert types[name] in ("F32", "F16", "BF16"), name
        else:
            assert types[name] == tensor.type, name


def refusal(folder, tmp_path, settings=None, change=None):
    copy = shutil.copytree(folder, tmp_path / "model")
    config, tensors = json.loads((copy / "config.json").read_text()), read_safetensors(copy)
    (copy / "config.json").write_text(json.dumps(config | (settings or {})))
    if change:
        change(tensors)
        write_safetensors(copy / "model.safetensors", tensors)
    return quantplan("run", copy, "--type=F32", "-o", tmp_path / "m.gguf", status=1).stderr


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        (QWEN4, "output_gate_type", "silu"),
        (QWEN4, "output_gate_type", None),
        (QWEN4, "norm_topk_prob", False),
        (QWEN4, "ple_layer_ids", [1, 3]),
        (QWEN4, "ple_layer_ids", [2]),
        (QWEN4, "ple_layer_ids", [9]),
        (QWEN4, "ple_embed_dim", 128),
        (QWEN4, "indexer_compress_ratio", 5),
        (DEEPSEEK4, "hc_mult", 2),
        (DEEPSEEK4, "scoring_func", "sigmoid"),
        (DEEPSEEK4, "compress_rate_csa", 8),
        (DEEPSEEK4, "index_head_dim", 32),
        (DEEPSEEK4, "mlp_layer_types", ["moe", "hash_moe", "moe"]),
    ],
)
def test_a_setting_that_llama_cpp_lacks_is_refused(name, key, value, tiny, tmp_path):
    assert f"config.json: {key} is " in refusal(tiny[name][0], tmp_path, {key: value})


TABLE = "model.layers.2.ple.ple_embedding"
ROUTES = "model.layers.0.ffn.gate.tid2eid"


@pytest.mark.parametrize(
    ("name", "tensor", "values", "message"),
    [
        (QWEN4, f"{TABLE}.ngram_embedding.shard_3.weight", None, "hold only 480 of 618 rows"),
        (QWEN4, f"{TABLE}.ngram_heads_vocab_sizes", np.array([307, 0]), "holds 0, which"),
        (QWEN4, f"{TABLE}.layer_multipliers", np.ones(3, "<f4"), "must be I32 or I64"),
        (DEEPSEEK4, ROUTES, np.full((264, 2), 4), "holds 4, where config.json allows 0 to 3"),
    ],
    ids=["missing shard", "empty head", "rounded constants", "unknown expert"],
)
def test_a_corrupt_table_is_refused(name, tensor, values, message, tiny, tmp_path):
    def change(tensors):
        del tensors[tensor]
        if values is not None:
            tensors[tensor] = values

    assert message in refusal(tiny[name][0], tmp_path, change=change)


@pytest.mark.parametrize(("name", "kind"), [(QWEN4, "fp8"), (DEEPSEEK4, "int8")])
def test_transformers_loads_a_quantized_folder(name, kind, tiny, tmp_path):
    folder, model = tiny[name]
    flags = ["--format=compressed-tensors", f"--type={kind}", *RTN]
    quantplan_json("run", folder, "-o", tmp_path / kind, *flags)
    loaded, report = AutoModelForCausalLM.from_pretrained(
        tmp_path / kind, dtype=torch.float32, output_loading_info=True
    )
    assert not any(report.values()), report
    ids = torch.arange(5, 45)[None]
    with torch.no_grad():
        found, expected = loaded(ids).logits, model(ids).logits
    assert (found - expected).norm() < 0.3 * expected.norm()
