"""Each release that "Loads in" names for a GGUF runs it, and those that it passes over do not."""

import json
import re
import signal
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from test_architectures import CASES, random_model, save

from support.batch import noise
from support.files import read_gguf, write_gguf
from support.folders import converted, tiny_llama
from support.ggml import decode
from support.gguf_kinds import KINDS, gguf_of, llama_gguf, variant
from support.hybrids import tiny_qwen35
from support.llama import last_logits
from support.newer_llama import NEWER_LLAMA, newer_embedding, newer_logits
from support.ollama import OllamaError, serving_ollama
from support.programs import READERS, ROOT, llama, quantplan_json

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

# No merge applies, so that all engines make the same tokens of it.
PROMPT = "Packmyboxwithfivedozenliquorjugs"
OLDEST = {"llama.cpp": "b9222", "Ollama": "0.24"}
LATER_OLLAMA = OLDEST | {"Ollama": "0.33"}
TOLERANCE = 0.02
# Each build rounds the activations for a quantized matrix in its own way.
QUANTIZED_TOLERANCE = 0.06


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    with serving_ollama(tmp_path_factory.mktemp("ollama")) as server:
        yield server


def convert(source, *flags):
    """Into m.gguf. Returns the release of each engine."""
    return quantplan_json("run", source, "--method=rtn", *flags, "-o", "m.gguf")["reader_versions"]


def top_logprobs(logits):
    return np.sort(logits - np.logaddexp.reduce(logits))[::-1][:5]


def ollama_error(ollama, *files):
    """How far Ollama's log probabilities lie from those of llama.cpp b9222."""
    expected = top_logprobs(last_logits(files[0], PROMPT, "--ctx-size", 256)[1])
    return np.abs(ollama.top_logprobs(ollama.create(*files), PROMPT) - expected).max()


def newer_error(file):
    expected = last_logits(file, PROMPT, "--ctx-size", 256)[1]
    return np.abs(top_logprobs(newer_logits(file, PROMPT)) - top_logprobs(expected)).max()


def saved_case(name):
    """Only ASCII tokens are likely, since Ollama reports nothing of a part of a character. The
    window holds the whole prompt, since Ollama's is a token longer than llama.cpp's."""
    case = CASES[name]
    if "gemma" in name:
        case = replace(case, settings=case.settings | {"sliding_window": 64})
    model = random_model(case)
    with torch.no_grad():
        model.get_output_embeddings().weight[128:] = 0
    save(model, case, Path("model"))
    return Path("model")


def ascii_only(folder):
    folder.tensors["lm_head.weight"][128:] = 0
    return folder


RUN_EVERYWHERE = ["llama-llama3", "mistral", "mixtral", "qwen2-yarn-tied", "qwen3", "qwen3moe"]
RUN_EVERYWHERE += ["gemma2", "gemma3", "gemma3-multimodal", "gemma4", "gemma4-multimodal"]
RUN_EVERYWHERE += ["gemma4-unified", "phi3-longrope-short", "granite", "granitemoe", "gpt2"]
RUN_EVERYWHERE += ["qwen35", "qwen35-multimodal", "qwen35moe", "qwen35moe-multimodal"]
NEED_LATER_OLLAMA = ["qwen3-yarn", "qwen35-yarn-tied", "gemma3-period", "deepseek2-yarn"]


def test_the_cases_cover_every_architecture_that_the_oldest_ollama_is_named_for():
    """BERT is among the embedding models below."""
    named = json.loads((ROOT / "data/engines.json").read_text())["Ollama"][0]["architectures"]
    assert set(named) - {name.split("-")[0] for name in RUN_EVERYWHERE} == {"bert"}


@pytest.mark.parametrize("name", RUN_EVERYWHERE)
def test_every_architecture_runs_in_every_engine(name, ollama):
    assert convert(saved_case(name), "--type=F32") == OLDEST
    assert ollama_error(ollama, Path("m.gguf")) < TOLERANCE
    assert newer_error(Path("m.gguf")) < TOLERANCE


@pytest.mark.parametrize("name", NEED_LATER_OLLAMA)
def test_the_oldest_ollama_computes_these_wrongly(name, ollama):
    # Ollama picks its own engine for DeepSeek by the pre-tokenizer.
    flags = ["--pre-tokenizer=deepseek-v3"] if "deepseek" in name else []
    assert convert(saved_case(name), "--type=F32", *flags) == LATER_OLLAMA
    assert ollama_error(ollama, Path("m.gguf")) > TOLERANCE
    assert newer_error(Path("m.gguf")) < TOLERANCE


def gguf_types():
    presets = quantplan_json("types")["types"]
    return sorted({preset["base_type"] for preset in presets if preset["format"] == "gguf"})


@pytest.mark.parametrize("model_type", ["llama", "qwen3"])
def test_every_type_runs_in_every_engine(model_type, ollama):
    """Ollama runs Llama in its copy of llama.cpp, and Qwen3 in an engine of its own."""
    folder = ascii_only(tiny_llama(blocks=4, width=256))
    folder.config |= {"model_type": model_type, "head_dim": 64}
    matrices = [name for name in folder.tensors if name.endswith("_proj.weight")]
    for block in range(4 if model_type == "qwen3" else 0):
        for role in "qk":
            folder.tensors[f"model.layers.{block}.self_attn.{role}_norm.weight"] = noise(64)
    for name in matrices:
        folder.tensors[name] /= 4
    types = [name for name in gguf_types() if name != "NVFP4"]
    rules = [f"--set={matrix}={name}" for matrix, name in zip(matrices, types, strict=False)]
    assert convert(folder.write(Path("model")), "--type=F32", *rules) == OLDEST
    assert {tensor.type for tensor in read_gguf(Path("m.gguf")).tensors.values()} == set(types)
    assert ollama_error(ollama, Path("m.gguf")) < QUANTIZED_TOLERANCE
    assert newer_error(Path("m.gguf")) < QUANTIZED_TOLERANCE


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        (lambda: saved_case("llama-biases"), "--type=F32"),
        (lambda: tiny_qwen35(multi_token=True).write(Path("model")), "--type=F32"),
        (lambda: tiny_llama(width=64).write(Path("model")), "--type=NVFP4"),
        (lambda: tiny_llama().write(Path("model")), "--type=F32 --shards=2"),
    ],
    ids=["biases of wide heads", "multi-token head", "NVFP4", "shards"],
)
def test_the_oldest_ollama_fails_on_these(source, flags, ollama):
    assert convert(source(), *flags.split()) == LATER_OLLAMA
    files = sorted(Path().glob("m*.gguf"))
    with pytest.raises(OllamaError):
        ollama.ask("generate", ollama.create(*files), prompt=PROMPT)
    assert newer_error(files[0]) < QUANTIZED_TOLERANCE


def test_the_oldest_ollama_passes_over_a_chat_template_that_is_not_its_own(ollama):
    assert convert(KINDS["chat"](), "--type=Q8_0") == LATER_OLLAMA
    assert ollama.rendered(ollama.create(Path("m.gguf")), "Why?") == "Why?"


@pytest.mark.parametrize(
    ("kind", "releases"),
    [("qwen3 embedding", OLDEST), ("bert embedding", OLDEST), ("llama embedding", LATER_OLLAMA)],
)
def test_the_oldest_ollama_is_named_where_it_embeds_as_llama_cpp_does(kind, releases, ollama):
    assert convert(KINDS[kind](), "--type=Q8_0") == releases
    found = ollama.ask("embed", ollama.create(Path("m.gguf")), input="world")["embeddings"]
    error = np.abs(found - newer_embedding(Path("m.gguf"), "world")).max()
    assert (error < TOLERANCE) == (releases == OLDEST)


def test_ollama_does_not_embed_without_a_pooling_type(ollama):
    assert convert(KINDS["encoder"](), "--type=Q8_0") == {"llama.cpp": "b9222"}
    with pytest.raises(OllamaError):
        ollama.ask("embed", ollama.create(Path("m.gguf")), input="world")


def fused_qwen35():
    gguf = gguf_of(tiny_qwen35())
    fused = {}
    parts = {
        "attn_qkv_gate": ("attn_qkv", "attn_gate"),
        "ssm_beta_alpha": ("ssm_beta", "ssm_alpha"),
    }
    for name, halves in parts.items():
        stored = [gguf.tensors.pop(f"blk.0.{half}.weight") for half in halves]
        fused[f"blk.0.{name}.weight"] = np.concatenate([decode(half) for half in stored])
    return variant(gguf, {}, fused)


@pytest.mark.parametrize(
    "source",
    [
        lambda: variant(converted(saved_case("qwen3moe"))[0], {}, architecture="mellum"),
        lambda: variant(llama_gguf(), {"tokenizer.ggml.pre": "minicpm5"}),
        fused_qwen35,
    ],
    ids=["architecture", "pre-tokenizer", "fused tensors"],
)
def test_only_the_newer_llama_cpp_loads_these(source):
    assert convert(source(), "--type=Q8_0") == {"llama.cpp": "f5e6915c2"}
    failed = llama("simple", "-m", "m.gguf", "-n", 1, PROMPT, status=1)
    assert "error loading model" in failed.stderr
    assert np.isfinite(newer_logits(Path("m.gguf"), PROMPT)).all()


def test_only_the_newer_llama_cpp_loads_a_tied_embedding_in_nvfp4():
    gguf = llama_gguf()
    del gguf.tensors["output.weight"]
    words = ("--token-embedding-type", "nvfp4", variant(gguf, {}), "m.gguf", "Q8_0")
    assert quantplan_json("llama-quantize", *words)["reader_versions"] == {"llama.cpp": "f5e6915c2"}
    llama("simple", "-m", "m.gguf", "-n", 1, PROMPT, status=-signal.SIGABRT)
    assert np.isfinite(newer_logits(Path("m.gguf"), PROMPT)).all()


@pytest.mark.parametrize(
    "source",
    [
        lambda: variant(llama_gguf(), {}, architecture="novel"),
        lambda: variant(llama_gguf(), {}, architecture="clip"),
        lambda: variant(llama_gguf(), {"tokenizer.ggml.pre": "novel"}),
        lambda: variant(llama_gguf(), {}, {"v.patch_embd.weight": noise(4, 64)}),
    ],
    ids=["architecture", "projector", "pre-tokenizer", "vision tensors"],
)
def test_no_llama_cpp_loads_these(source):
    assert convert(source(), "--type=Q8_0") == {"quantplan": None}
    llama("simple", "-m", "m.gguf", "-n", 1, PROMPT, status=1)
    with pytest.raises(ValueError, match="Failed to load"):
        newer_logits(Path("m.gguf"), PROMPT)


def oldest_knows(metadata):
    """A file with no tensors and half a vocabulary fails either way, but for different reasons."""
    vocabulary = {"model": "gpt2", "tokens": ["a", "b"], "merges": ["a b"]}
    keys = {f"tokenizer.ggml.{key}": value for key, value in vocabulary.items()}
    write_gguf(Path("probe.gguf"), {"general.architecture": "llama"} | keys | metadata, {})
    command = [READERS / "bin/llama-tokenize", "-m", "probe.gguf", "-p", "a"]
    log = subprocess.run(command, capture_output=True, check=False).stderr
    return not re.search(rb"model architecture:|unknown pre-tokenizer", log)


@pytest.mark.parametrize(
    ("names", "key", "source", "pattern"),
    [
        ("architectures", "general.architecture", "llama-arch.cpp", r'LLM_ARCH_\w+, +"([\w.-]+)"'),
        ("pre_tokenizers", "tokenizer.ggml.pre", "llama-vocab.cpp", r'tokenizer_pre == "(.+?)"'),
    ],
)
def test_the_lists_of_names_are_those_of_each_llama_cpp(names, key, source, pattern):
    oldest, newer = json.loads((ROOT / "data/engines.json").read_text())["llama.cpp"]
    known = set(re.findall(pattern, (NEWER_LLAMA / "source/src" / source).read_text()))
    assert {*oldest[names], *newer[names]} <= known
    assert [name for name in oldest[names] if not oldest_knows({key: name})] == []
    assert [name for name in newer[names] if oldest_knows({key: name})] == []
