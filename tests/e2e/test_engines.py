"""The "Loads in" and "Try it" lines. tests/e2e/readers holds the engines to them."""

from pathlib import Path

import pytest

from support.batch import UP, gguf_model, noise, refusal
from support.files import hole
from support.folders import tiny_llama
from support.gguf_kinds import KINDS, llama_gguf, variant
from support.programs import quantplan, quantplan_json

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

OLDEST = "llama.cpp b9222+"


def promises(source, *flags):
    printed = quantplan("run", source, "--method=rtn", *flags).stdout
    lines = dict(line.split(": ", 1) for line in printed.splitlines() if ": " in line)
    return lines["Loads in"], lines["Try it"]


@pytest.mark.parametrize(
    ("kind", "engines", "command"),
    [
        ("chat", f"{OLDEST}, Ollama 0.33+ (for its chat template)", "llama-cli -m o.gguf"),
        ("base", f"{OLDEST}, Ollama 0.24+", "llama-completion -m o.gguf -p"),
        ("qwen3 embedding", f"{OLDEST}, Ollama 0.24+", "llama-server -m o.gguf --embeddings"),
        ("encoder", OLDEST, "llama-server -m o.gguf --embeddings --pooling mean"),
        ("bert reranker", OLDEST, "llama-server -m o.gguf --reranking"),
        ("qwen3 reranker", OLDEST, "llama-server -m o.gguf --reranking"),
        ("classifier", OLDEST, "llama-embedding -m o.gguf -p Hello --pooling rank"),
    ],
)
def test_each_kind_of_gguf(kind, engines, command):
    found_engines, found_command = promises(KINDS[kind](), "-o", "o.gguf")
    assert found_engines == engines and found_command.startswith(command)


@pytest.mark.parametrize(
    ("metadata", "architecture", "reason"),
    [
        ({}, "clip", "--mmproj"),
        ({}, "unknown", "names no architecture"),
        ({}, "flux", "its architecture"),
        ({"general.type": "adapter"}, "", "--lora"),
        ({"tokenizer.ggml.pre": "novel"}, "", "its tokenizer"),
    ],
)
def test_a_file_that_no_engine_runs_by_itself(metadata, architecture, reason):
    source = variant(llama_gguf(), metadata, architecture=architecture)
    engines, command = promises(source, "-o", "o.gguf")
    assert engines.startswith("quantplan (") and reason in engines
    assert command == "quantplan inspect o.gguf"


def test_tensors_without_a_vocabulary_do_not_run():
    assert promises(gguf_model({UP: noise(2, 64)}))[0] == "quantplan (it has no vocabulary)"


def test_the_newer_llama_cpp_is_named_with_the_reason():
    gguf, newer = llama_gguf(), "llama.cpp f5e6915c2+ (November 2026, for its"
    source = variant(gguf, {}, architecture="granite_swa")
    assert promises(source, "-o", "a.gguf")[0] == f"{newer} architecture)"
    source = variant(gguf, {}, {UP: hole("Q2_0", 128, 64)})
    assert promises(source, "--type=copy", "-o", "b.gguf")[0] == f"{newer} types)"


def test_json_has_the_names_and_their_releases():
    report = quantplan_json("plan", "demo", "--shards=2")
    assert report["readers"] == ["llama.cpp", "Ollama"]
    assert report["reader_versions"] == {"llama.cpp": "b9222", "Ollama": "0.33"}
    report = quantplan_json("plan", "demo", "--type=int4")
    assert report["reader_versions"] == {"transformers": "5.27", "vLLM": "0.36"}


@pytest.mark.parametrize(
    ("class_name", "modules", "command"),
    [
        ("LlamaForCausalLM", [], "vllm serve out"),
        ("LlamaForCausalLM", ["Transformer", "Pooling"], "vllm serve out --runner pooling"),
        ("LlamaForSequenceClassification", [], "vllm serve out --runner pooling"),
        ("LlamaForQuestionAnswering", [], "quantplan inspect out"),
    ],
)
def test_each_kind_of_folder(class_name, modules, command):
    folder = tiny_llama(width=128)
    folder.config["architectures"] = [class_name]
    if modules:
        types = [f"sentence_transformers.models.{name}" for name in modules]
        folder.files["modules.json"] = [{"type": name, "path": ""} for name in types]
    assert promises(folder.write(Path("model")), "--type=int4", "-o", "out")[1] == command


@pytest.mark.parametrize(
    "words",
    [
        "run source.gguf",
        "run source.gguf --type=int8 -o out",
        "run source.gguf --type=fp8 --format=comfyui",
        "plan source.gguf",
        "calibrate source.gguf -o imatrix.gguf",
        "compare converted.gguf source.gguf",
        "compare converted.gguf source.gguf --text=built-in",
        "llama-quantize source.gguf Q8_0",
    ],
)
def test_rotated_weights_are_refused(words):
    source = variant(llama_gguf(), {"prism.hadamard.version": 1, "prism.hadamard.block_size": 64})
    assert "prism.hadamard" in refusal(*words.split())
    quantplan("inspect", source)
