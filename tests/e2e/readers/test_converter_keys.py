"""Our keys are those that the newer llama.cpp's converter writes, or differ for a listed reason."""

import json
from dataclasses import replace
from fnmatch import fnmatchcase as matches

import pytest
from test_architectures import CASES, random_model, save
from test_tokens import as_tokenizer_json, train_sentencepiece
from tokenizers import decoders

from support.converter import convert_with_llama_cpp
from support.files import read_gguf
from support.folders import END, convert, tiny_mixture
from support.kinds import add_tokens, as_embedder, frame, tiny_qwen3
from support.programs import real_model

ARCHITECTURES = [
    *("llama", "llama-llama3", "mistral", "granite", "granitemoe", "gpt2"),
    *("qwen2", "qwen3-yarn", "qwen3moe", "qwen35", "qwen35moe", "phi3", "gemma2", "gemma3"),
    *("gemma4", "gemma4-experts", "deepseek2-yarn"),
]
KINDS = ["mixtral", "chat", "embedder", "reranker", "bidirectional"]
REAL = "SmolLM2-135M-Instruct"
CARD = """---
license: other
license_name: own-terms
license_link: https://example.org/terms
base_model: [some-one/seed-7B-v0.2, https://huggingface.co/other/Second]
datasets: [some-one/texts]
language: [en, fr]
tags: [chat]
pipeline_tag: text-generation
---
"""

# Who has the key (ours, theirs, or both with other values), in which cases, and the keys, with
# ARCH for the architecture's name. Cases and keys are patterns.
DIFFERENCES = {
    ("both", "*", "general.name"): "the folder's name as it is, where they put it in title case",
    ("both", "*", "general.size_label"): "the weights are counted, and not read from the name",
    ("both", "chat", "general.dataset.0.repo_url"): "their address lacks /datasets/",
    ("ours", "*", "ARCH.attention.*_length ARCH.rope.dimension_count"): "llama.cpp's default",
    ("ours", "gemma2", "ARCH.rope.freq_base"): "they assume the usual base",
    ("ours", "gemma[23]", "ARCH.attention.sliding_window_pattern"): "they assume the usual period",
    ("ours", "gemma4*", "ARCH.final_logit_softcapping"): "0 says that there is no cap",
    ("theirs", "phi3", "ARCH.attention.sliding_window"): "their 0 says that there is none",
    ("theirs", "phi3", "ARCH.rope.scaling.original_context_length"): "nothing is scaled",
    ("theirs", "qwen35*", "ARCH.attention.recurrent_layers"): "full_attention_interval says it",
    ("theirs", "qwen35moe", "ARCH.feed_forward_length"): "the model has no dense matrices",
    ("ours", "deepseek2*", "ARCH.expert_gating_func"): "they need scoring_func in the config",
    ("ours", "*", "tokenizer.ggml.add_?os_token"): "llama.cpp's default depends on the vocabulary",
    ("ours", "*", "tokenizer.ggml.clean_spaces"): "llama.cpp's default is not transformers'",
    ("ours", "phi3", "tokenizer.ggml.add_space_prefix"): "they assume Phi-3's own tokenizer",
    ("theirs", REAL, "tokenizer.ggml.add_space_prefix"): "byte-level BPE does not read it",
    ("ours", "*", "tokenizer.ggml.eos_token_ids"): "Ollama stops only at these",
    ("ours", "chat", "tokenizer.ggml.eot_token_id"): "they keep only one stop token",
    ("ours", "gemma4*", "tokenizer.ggml.pre"): "llama.cpp derives it from the tokenizer's kind",
    ("both", "phi3", "tokenizer.ggml.scores"): "of control tokens, which no merge makes",
    ("both", "gemma4*", "tokenizer.ggml.scores"): "this kind goes by merges and reads no score",
    ("both", "phi3 gemma4*", "tokenizer.ggml.token_type"): "<unk> keeps the type UNKNOWN",
}


def save_architecture(name, folder):
    case = CASES[name]
    settings = dict(case.settings, n_ctx=256) if name == "gpt2" else dict(case.settings)
    if name.startswith(("gemma", "phi3")):
        settings |= dict(vocab_size=900, bos_token_id=1, eos_token_id=2, pad_token_id=0)
    if name.startswith("gemma4"):
        settings["vocab_size_per_layer_input"] = 900
    case = replace(case, settings=settings)
    save(random_model(case), case, folder)
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": END}
    if "vocab_size" in case.settings:
        pieces = train_sentencepiece(space_prefix=False)
        (folder / "tokenizer.model").write_bytes(pieces)
        tokenizer = as_tokenizer_json(pieces)
        tokenizer.decoder = decoders.Sequence([decoders.ByteFallback()])
        tokenizer.save(str(folder / "tokenizer.json"))
        config |= {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def kind_of_model(kind):
    folder = tiny_mixture() if kind == "mixtral" else tiny_qwen3()
    folder.config |= {"max_position_embeddings": 512, "rms_norm_eps": 1e-6, "rope_theta": 10000.0}
    turn, other, *_ = add_tokens(folder, "<|im_end|>", "<|other|>", "yes", "no")
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|im_end|>"}
    folder.files["tokenizer_config.json"] = config
    if kind == "chat":
        config |= {"chat_template": "older", "clean_up_tokenization_spaces": True}
        folder.files["tokenizer.json"]["normalizer"] = {"type": "NFC"}
        sampling = {"temperature": 0.6, "top_k": 20, "top_p": 0.9, "repetition_penalty": 1.1}
        folder.files |= {
            "README.md": CARD.encode(),
            "generation_config.json": {"eos_token_id": [turn, other], **sampling},
            "chat_template.jinja": b"chat",
            "additional_chat_templates/tool_use.jinja": b"tools",
        }
    elif kind == "embedder":
        folder.files["tokenizer.json"]["post_processor"] = frame(folder, "A", END)
        as_embedder(folder, pooling_mode_lasttoken=True).config["tie_word_embeddings"] = True
    elif kind == "reranker":
        folder.files["README.md"] = b"# Qwen3-Reranker"
    elif kind == "bidirectional":
        folder.config["is_causal"] = False
    else:
        folder.config["architectures"] = ["MixtralForCausalLM"]
    return folder


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """By case: our keys and the converter's."""
    folders = {}
    for name in [*ARCHITECTURES, *KINDS, REAL]:
        own_name = {REAL: REAL, "chat": "Seed-3-mini-Instruct-v2"}.get(name, "model")
        folder = folders[name] = tmp_path_factory.mktemp(name) / own_name
        if name == REAL:
            folder.mkdir()
            for file in real_model(f"HuggingFaceTB/{REAL}").iterdir():
                (folder / file.name).symlink_to(file)
        elif name in KINDS:
            kind_of_model(name).write(folder)
        else:
            save_architecture(name, folder)
        convert(folder, folder.with_name("ours.gguf"))
        # transformers saves no multi-token head.
        convert_with_llama_cpp(folder, *["--no-mtp"] * name.startswith("qwen35"))

    def read(path):
        metadata = read_gguf(path).metadata
        path.unlink()
        prefix = metadata["general.architecture"] + "."
        return {
            f"ARCH.{key.removeprefix(prefix)}" if key.startswith(prefix) else key: value
            for key, value in metadata.items()
        }

    return {
        name: [read(folder.with_name(f"{side}.gguf")) for side in ("ours", "theirs")]
        for name, folder in folders.items()
    }


def test_every_difference_has_a_reason_and_every_reason_a_difference(keys):
    unexplained, used = [], set()
    for case, (ours, theirs) in keys.items():
        for key in sorted(ours | theirs):
            if ours.get(key) == theirs.get(key):
                continue
            side = "theirs" if key not in ours else "ours" if key not in theirs else "both"
            found = {
                entry
                for entry in DIFFERENCES
                if entry[0] == side
                and any(matches(case, pattern) for pattern in entry[1].split())
                and any(matches(key, pattern) for pattern in entry[2].split())
            }
            used |= found
            if not found:
                unexplained.append(f"{case}: {key}: {ours.get(key)!s:.60}, {theirs.get(key)!s:.60}")
    assert not unexplained, "\n".join(unexplained)
    assert used == set(DIFFERENCES)
