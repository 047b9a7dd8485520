"""The recurrent families beyond test_families.py: fused matrices, presets and refusals."""

import functools
import json
from pathlib import Path

import numpy as np
import pytest
from test_families import FAMILIES, TEXT_IDS
from test_presets import their_types

from support.batch import by_name
from support.converter import convert_with_llama_cpp
from support.families import PROMPT, write_family
from support.files import read_gguf, read_safetensors
from support.folders import END, convert
from support.llama import last_logits
from support.newer_llama import newer_exact_logits
from support.programs import RTN, quantplan, quantplan_json
from support.runtime import runtime_logits

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    @functools.cache
    def written(name):
        folder = tmp_path_factory.mktemp(name) / "model"
        write_family(FAMILIES[name], folder)
        return folder

    return written


def test_the_converters_fused_qwen35_calibrates_and_keeps_its_decays(folder_of):
    folder = folder_of("qwen35-fused")
    tokenizer = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": END}
    (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer))
    source, output = convert_with_llama_cpp(folder), Path("q.gguf")
    expected = runtime_logits(source, TEXT_IDS)

    def error(*flags):
        quantplan("run", source, "--type=Q4_1", "--pure", *flags, "-o", output, "--force")
        return np.square(runtime_logits(output, TEXT_IDS) - expected).mean()

    assert error(*RTN) * 0.9 > error("--method=gptq", "--samples=4")
    tensors = read_gguf(output).tensors
    assert tensors["blk.0.attn_qkv_gate.weight"].type == "Q4_1"
    assert tensors["blk.0.ssm_beta_alpha.weight"].type == "F32"
    assert np.isfinite(newer_exact_logits(output, PROMPT)[1]).all()

    # As in the newer llama-quantize, the fused matrix is favoured as attn_qkv is.
    fused, apart = (
        by_name(quantplan_json("plan", model, "--type=Q3_K_L", *RTN), "type")
        for model in (source, folder)
    )
    assert fused["blk.0.attn_qkv_gate.weight"] != fused["blk.0.ffn_up.weight"]
    assert (
        fused["blk.0.attn_qkv_gate.weight"]
        == apart["model.layers.0.linear_attn.in_proj_qkv.weight"]
    )


@pytest.mark.parametrize("name", ["granitehybrid", "qwen3next", "nemotron_h_moe", "lfm2moe"])
def test_presets_are_llama_quantizes(name, folder_of):
    convert(folder_of(name), Path("m.gguf"))
    for preset in ("Q3_K_M", "Q4_K_M"):
        ours = by_name(quantplan_json("plan", "m.gguf", "--type", preset, *RTN), "type")
        theirs = their_types("m.gguf", preset, ())
        assert ours == theirs | {tensor: "F32" for tensor in theirs if "ssm_ba." in tensor}


@pytest.mark.parametrize(
    ("name", "fused"),
    [("granitehybrid", "shared_mlp.input_linear"), ("qwen3next", "linear_attn.in_proj_qkvz")],
)
def test_a_matrix_that_gguf_splits_is_calibrated_whole_for_a_folder(name, fused, folder_of):
    folder, codes, errors = folder_of(name), {}, {}
    expected = runtime_logits(folder, TEXT_IDS)
    for method, flags in (("rtn", ()), ("gptq", ("--samples=4",))):
        flags += ("--type=int4", "--group-size=32", f"--method={method}")
        quantplan("run", folder, *flags, "-o", method)
        codes[method] = read_safetensors(Path(method))[f"model.layers.0.{fused}.weight_packed"].data
        errors[method] = np.square(runtime_logits(Path(method), TEXT_IDS) - expected).mean()
    assert codes["gptq"] != codes["rtn"]
    assert errors["gptq"] < 0.9 * errors["rtn"]


@pytest.mark.parametrize("name", ["granitehybrid", "nemotron_h_moe", "lfm2moe"])
def test_llama_cpp_applies_the_nvfp4_scales(name, folder_of):
    quantplan("run", folder_of(name), "--type=NVFP4", "--pure", *RTN, "-o", "q.gguf")
    assert sum(tensor.endswith(".scale") for tensor in read_gguf(Path("q.gguf")).tensors) >= 4
    ids, theirs = last_logits(Path("q.gguf"), PROMPT, "--ctx-size", 256)
    ours = runtime_logits(Path("q.gguf"), np.array([ids]))[0, -1]
    # What is left is llama.cpp's rounding of inputs to 8 bits.
    assert np.linalg.norm(theirs - ours) < 0.04 * np.linalg.norm(ours)


def test_pruning_keeps_a_hybrid_runnable(folder_of):
    """The first block is the one without experts, and the second the one that attends."""
    arguments = ("run", folder_of("lfm2moe"), "--type=F32", "-o", "m.gguf")
    assert "keep one of each" in quantplan(*arguments, "--prune-layers=1", status=1).stderr
    quantplan(*arguments, "--prune-layers=0")
    ids, logits = newer_exact_logits(Path("m.gguf"), PROMPT)
    assert np.allclose(runtime_logits(Path("m.gguf"), np.array([ids]))[0, -1], logits, atol=1e-4)


NO_LIST = {"layers_block_type": None}


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("granitehybrid", {"time_step_limit": [0.001, 0.1]}, "no limit on Mamba2's time steps"),
        ("granitehybrid", {"mamba_expand": 4}, "mamba_expand is 4, but llama.cpp takes it to be 2"),
        ("granitehybrid", {"mamba_n_groups": 3}, "it must divide mamba_n_heads"),
        ("granitehybrid", {"layer_types": ["attention"] * 2}, "always applies RoPE"),
        ("granitehybrid", {"layer_types": ["mamba"]}, "for each of the 2 layers"),
        ("nemotron_h_moe", NO_LIST | {"hybrid_override_pattern": "M?E"}, "have M, *, - or E for"),
        ("nemotron_h_moe", {"layers_block_type": ["mamba", "mlp", "moe"]}, "both MLPs and experts"),
        ("nemotron_h_moe", {"mlp_hidden_act": "silu"}, "always uses a squared ReLU"),
        ("lfm2moe", {"routed_scaling_factor": 2.5}, "does not scale this architecture's experts"),
        ("lfm2moe", {"conv_bias": True}, "no biases in the short convolution"),
        ("lfm2moe", {"layer_types": None, "full_attn_idxs": ["1"]}, "the numbers of layers"),
        ("qwen3next", {"mlp_only_layers": [0]}, "needs experts in every block"),
    ],
)
def test_a_setting_that_llama_cpp_lacks_is_refused(name, changes, message, folder_of):
    source, folder = folder_of(name), Path("m")
    folder.mkdir()
    for file in ("model.safetensors", "tokenizer.json"):
        (folder / file).symlink_to(source / file)
    config = json.loads((source / "config.json").read_text()) | changes
    (folder / "config.json").write_text(json.dumps(config))
    assert message in quantplan("plan", folder, "--type=F32", status=1).stderr
