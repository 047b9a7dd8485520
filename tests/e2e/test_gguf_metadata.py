"""A GGUF says all that its folder said of how the model is used."""

from pathlib import Path

import numpy as np
import pytest

from support.batch import refusal
from support.files import read_gguf
from support.folders import END, END_ID, convert, converted, tiny_llama
from support.hybrids import tiny_qwen35
from support.kinds import (
    EMBEDDING,
    HEAD,
    add_modules,
    add_tokens,
    as_classifier,
    as_embedder,
    frame,
    tiny_qwen3,
)
from support.programs import quantplan

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
MODEL = Path("model")
TEMPLATE = "tokenizer.chat_template"


@pytest.fixture
def folder():
    return tiny_qwen3()


def keys(folder, prefix="", path=MODEL):
    metadata = converted(folder.write(path))[0].metadata
    return {key.removeprefix(prefix): v for key, v in metadata.items() if key.startswith(prefix)}


def warnings(folder):
    return converted(folder.write(MODEL))[1]


def refused(folder):
    return refusal("run", folder.write(MODEL), "--type", "F32", "-o", "out.gguf")


def test_stop_tokens_take_the_roles_at_which_llama_cpp_stops(folder):
    known, *others = add_tokens(folder, "<|im_end|>", *(f"<stop{i}>" for i in range(6)))
    folder.files["tokenizer_config.json"] = {"eos_token": END}
    folder.files["generation_config.json"] = {"eos_token_id": [known, *others, END_ID]}
    found = keys(folder, "tokenizer.ggml.")
    roles = "eos", "eot", "eom", "fim_pad", "fim_sep", "fim_rep"
    assert [found[f"{role}_token_id"] for role in roles] == [END_ID, *others[:5]]
    assert found["eos_token_ids"] == [END_ID, known, *others]
    assert "'<stop5>'" in warnings(folder)["too-many-stop-tokens"]


def test_stop_tokens_come_from_every_file(folder):
    turn, configured, nested, string = add_tokens(folder, "<turn>", "<a>", "<b>", "STOP")
    folder.files["tokenizer_config.json"] = {"eos_token": "<turn>"}
    folder.config |= {"eos_token_id": [configured, 2], "text_config": {"eos_token_id": nested}}
    assert keys(folder)["tokenizer.ggml.eos_token_ids"] == [turn, configured, 2, nested]
    # Beside this file, the ordinary token in config.json is a leftover.
    folder.files["generation_config.json"] = {"eos_token_id": END_ID, "stop_strings": ["STOP"]}
    expected = [turn, END_ID, string, configured, nested]
    assert keys(folder)["tokenizer.ggml.eos_token_ids"] == expected


def test_an_eos_that_the_tokenizer_does_not_name_comes_from_the_generation_config(folder):
    folder.config["eos_token_id"] = 2
    folder.files["generation_config.json"] = {"eos_token_id": END_ID}
    found = keys(folder, "tokenizer.ggml.")
    assert found["eos_token_id"] == END_ID and "eos_token_ids" not in found


def test_an_appended_token_becomes_eos_and_templates_keep_the_named_one(folder):
    (turn,) = add_tokens(folder, "<turn>")
    folder.files["tokenizer.json"]["post_processor"] = frame(folder, "A", END)
    folder.files["tokenizer_config.json"] = {
        "eos_token": "<turn>",
        "chat_template": "{{eos_token}}",
    }
    found = keys(folder, "tokenizer.ggml.")
    assert (found["eos_token_id"], found["add_eos_token"]) == (END_ID, True)
    assert found["eot_token_id"] == turn
    assert keys(folder)[TEMPLATE] == '{% set eos_token = "<turn>" %}\n{{eos_token}}'


def test_a_second_leading_token_is_reported(folder):
    first, _ = add_tokens(folder, "<a>", "<b>")
    folder.files["tokenizer.json"]["post_processor"] = frame(folder, "<a>", "<b>", "A")
    assert keys(folder)["tokenizer.ggml.bos_token_id"] == first
    assert "2 tokens before" in warnings(folder)["added-tokens"]


@pytest.mark.parametrize("lists_tokens, winner", [(False, 1), (True, 0)])
def test_the_special_tokens_map_wins_only_in_older_folders(lists_tokens, winner, folder):
    ids = add_tokens(folder, "<a>", "<b>")
    config = {"eos_token": "<a>"} | ({"added_tokens_decoder": {}} if lists_tokens else {})
    folder.files |= {
        "tokenizer_config.json": config,
        "special_tokens_map.json": {"eos_token": "<b>"},
    }
    assert keys(folder)["tokenizer.ggml.eos_token_id"] == ids[winner]


@pytest.mark.parametrize("chats", [False, True])
def test_a_space_at_the_start_only_is_kept_for_plain_text_or_for_chats(chats):
    folder = tiny_llama()
    tokenizer = folder.files["tokenizer.json"]
    tokenizer["pre_tokenizer"] = {"type": "Metaspace", "prepend_scheme": "first"}
    tokenizer["model"]["byte_fallback"] = True
    folder.files["tokenizer_config.json"] = {"chat_template": "a"} if chats else {}
    assert keys(folder)["tokenizer.ggml.add_space_prefix"] is not chats
    assert "space-prefix" in warnings(folder)
    folder.files["tokenizer_config.json"] |= {"tokenizer_class": "LlamaTokenizer", "legacy": True}
    assert keys(folder)["tokenizer.ggml.add_space_prefix"] and "space-prefix" not in warnings(
        folder
    )


IN_CONFIG = {"tokenizer_config.json": {"chat_template": {"default": "config", "rag": "config rag"}}}
IN_JSON = {"chat_template.json": {"chat_template": "json"}}
IN_FILE = {"chat_template.jinja": b"file\r"}
TOOLS = {"additional_chat_templates/tool use.jinja": b"tools"}


@pytest.mark.parametrize(
    "files, expected",
    [
        (IN_CONFIG | IN_JSON, {"": "config", ".rag": "config rag", "s": ["rag"]}),
        (IN_CONFIG | IN_JSON | IN_FILE, {"": "file\n"}),
        (IN_CONFIG | IN_FILE | TOOLS, {"": "file\n", ".tool_use": "tools", "s": ["tool_use"]}),
        (IN_CONFIG | TOOLS, {"": "config", ".tool_use": "tools", "s": ["tool_use"]}),
        (IN_JSON | {"processor_config.json": {"chat_template": "processor"}}, {"": "processor"}),
    ],
)
def test_the_precedence_of_chat_templates(files, expected, folder):
    folder.files |= files
    assert keys(folder, TEMPLATE) == expected


def test_a_multimodal_model_has_its_processors_template():
    folder = tiny_qwen35()
    folder.config = {"model_type": "qwen3_5", "text_config": folder.config}
    folder.files |= IN_CONFIG | IN_JSON
    assert keys(folder, TEMPLATE) == {"": "json"}


def test_templates_on_the_hub_are_found(folder, hub):
    folder.files |= IN_FILE | TOOLS | {"README.md": b"---\nlicense: mit\n---\n"}
    as_embedder(folder, pooling_mode="cls").write(MODEL)
    files = {str(p.relative_to(MODEL)): p.read_bytes() for p in MODEL.rglob("*") if p.is_file()}
    hub.publish("owner/model", files)
    convert("hf://owner/model", Path("out.gguf"))
    assert read_gguf(Path("out.gguf")).metadata == keys(folder)


@pytest.mark.parametrize(
    "settings, expected",
    [
        (
            {"temperature": 1, "top_k": 20.0, "top_p": 0.5, "min_p": None},
            {"temp": 1, "top_k": 20, "top_p": 0.5},
        ),
        (
            {"do_sample": False, "temperature": 0.5, "repetition_penalty": 1.25},
            {"temp": 0, "penalty_repeat": 1.25},
        ),
        ({"max_length": 20}, {}),
    ],
)
def test_sampling_defaults(settings, expected, folder):
    folder.files["generation_config.json"] = settings
    assert keys(folder, "general.sampling.") == expected


def test_an_older_config_has_sampling_defaults_only_if_it_samples(folder):
    folder.config |= {"do_sample": False, "top_k": 50}
    assert keys(folder, "general.sampling.") == {}
    folder.config["do_sample"] = True
    assert keys(folder, "general.sampling.") == {"top_k": 50}


@pytest.mark.parametrize("key, value", [("top_k", 0.5), ("top_p", "1"), ("eos_token_id", [END])])
def test_a_bad_generation_config_is_refused(key, value, folder):
    folder.files["generation_config.json"] = {key: value}
    assert f"generation_config.json: {key} is" in refused(folder)


CARD = """---
license: [apache-2.0, other]  # either
license_link: LICENSE
language: &spoken
\t- no
\t- "de"
languages: *spoken
base_model:
  - some-one/seed-7B-v0.2
  - /home/me/base
  - ./merged
  - runs/first/checkpoint-9
  - C:\\models\\base
  - https://me:secret@example.org/base
  - https://example.org/base
datasets: https://huggingface.co/datasets/some-one/texts
model-index:
  - results: [{license: nested}]
tags: [chat, "base_model:adapter:/home/me/base", chat, 2024]
pipeline_tag: text-generation
---
license: prose
"""


@pytest.mark.parametrize("start, ending", [("", "\n"), ("\ufeff\n", "\r\n"), ("", "\r")])
def test_the_model_card(start, ending, folder):
    plain = keys(folder, "general.")
    folder.files["README.md"] = (start + CARD.replace("\n", ending)).encode() + b"caf\xe9"
    assert keys(folder, "general.") == plain | {
        "license": "apache-2.0,other",
        "license.link": "LICENSE",
        "languages": ["no", "de"],
        "base_model.count": 2,
        "base_model.0.name": "Seed 7B v0.2",
        "base_model.0.version": "v0.2",
        "base_model.0.organization": "Some One",
        "base_model.0.repo_url": "https://huggingface.co/some-one/seed-7B-v0.2",
        "base_model.1.repo_url": "https://example.org/base",
        "dataset.count": 1,
        "dataset.0.name": "Texts",
        "dataset.0.organization": "Some One",
        "dataset.0.repo_url": "https://huggingface.co/datasets/some-one/texts",
        "tags": ["chat", "2024", "text-generation"],
    }


@pytest.mark.parametrize("flaw", [b"title: a: b", b"deep: " + b"[" * 5000])
def test_a_mistake_in_the_card_does_not_stop_a_conversion(flaw, folder):
    folder.files["README.md"] = b"---\nlicense: mit\n" + flaw + b"\n---\n"
    assert keys(folder)["general.license"] == "mit"
    assert "README.md:3: " in warnings(folder)["bad-model-card"]


@pytest.mark.parametrize(
    "name, parts",
    [
        ("Seed-3.1-8B-Instruct-v0.3", ["Seed-3.1", "Instruct", "v0.3"]),
        ("Seed-4-mini-128k-instruct-bf16", ["Seed-4", "128k-instruct", None]),
        ("Seed3-30B-A3B", ["Seed3", None, None]),
        ("my-model", [None, None, None]),
    ],
)
def test_the_parts_of_a_name(name, parts, folder):
    found = keys(folder, "general.", Path(name))
    assert [found.get(part) for part in ("basename", "finetune", "version")] == parts


@pytest.mark.parametrize(
    "pooling, number",
    [
        ({"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": False}, 1),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, 2),
        ({"pooling_mode": "lasttoken"}, 3),
        ({"pooling_mode": ["cls"]}, 2),
    ],
)
def test_an_embedding_model_pools_and_needs_no_output_layer(pooling, number):
    assert keys(as_embedder(tiny_llama(), **pooling))["llama.pooling_type"] == number


@pytest.mark.parametrize(
    "modules, words",
    [
        ({"Pooling": {"pooling_mode": "weightedmean"}}, "the pooling is weightedmean"),
        ({"Pooling": {"pooling_mode": ["mean", "cls"]}}, "the pooling is mean and cls"),
        ({"Pooling": {"pooling_mode": "mean"}, "Dense": {}}, "a Dense module"),
        ({"Pooling": None}, "1_Pooling/config.json: is missing"),
    ],
)
def test_a_result_that_llama_cpp_cannot_give_is_refused(modules, words, folder):
    assert words in refused(add_modules(folder, **modules))
    # The other formats keep those modules, and may still be calibrated.
    calibrated = "--method", "gptq", "--samples", 1
    quantplan("plan", MODEL, "--type", "int8", *calibrated)


def test_a_model_with_no_output_layer_and_no_pooling_is_refused(folder):
    del folder.tensors[HEAD]
    assert "if it is an embedding model" in refused(folder)


@pytest.mark.parametrize("tied", [False, True])
def test_a_reranker_has_the_rows_of_its_answers(tied, folder):
    no, yes = add_tokens(folder, "no", "yes")
    folder.files["README.md"] = b"# Qwen3-Reranker-0.6B"
    folder.config["tie_word_embeddings"] = tied
    output = folder.tensors[EMBEDDING if tied else HEAD]
    folder.tensors[HEAD] = output
    convert(folder.write(MODEL), Path("out.gguf"), type_name="Q8_0")
    gguf = read_gguf(Path("out.gguf"))
    assert np.array_equal(gguf.tensors["cls.output.weight"].array(), output[[yes, no]])
    assert gguf.metadata["qwen3.classifier.output_labels"] == ["yes", "no"]
    assert "{document}" in gguf.metadata[f"{TEMPLATE}.rerank"]
    quantplan("calibrate", MODEL, "--samples", 1, "-o", "imatrix.gguf")


def test_a_reranker_may_name_its_answer_in_a_module(folder):
    gguf, said = converted(add_modules(folder, LogitScore={"true_token_id": 49}).write(MODEL))
    rows = gguf.tensors["cls.output.weight"].array()
    assert np.array_equal(rows[0], folder.tensors[HEAD][49]) and not rows[1].any()
    assert "reranker-prompt" in said


def test_an_embedding_model_is_no_reranker_whatever_its_name(folder):
    as_embedder(folder, pooling_mode="lasttoken")
    assert keys(folder, path=Path("beside-Qwen3-Reranker"))["qwen3.pooling_type"] == 3


def test_a_classifier_keeps_its_labels_in_order(folder):
    labels = [f"label {number}" for number in range(11)]
    as_classifier(folder, *labels).config["id2label"] = dict(reversed(list(enumerate(labels))))
    assert keys(folder)["qwen3.classifier.output_labels"] == labels


def test_a_classifier_that_llama_cpp_would_misread_is_refused(folder):
    assert "runs no classifier on a llama" in refused(as_classifier(tiny_llama(), "a", "b"))
    as_classifier(folder, "a", "b").config["problem_type"] = "multi_label_classification"
    assert "add up to 1" in refused(folder)


@pytest.mark.parametrize("setting", [{"is_causal": False}, {"use_bidirectional_attention": True}])
def test_bidirectional_attention(setting, folder):
    folder.config |= setting
    assert keys(folder)["qwen3.attention.causal"] is False
    recurrent = tiny_qwen35()
    recurrent.config |= setting
    assert "runs this architecture causally" in refused(recurrent)


@pytest.mark.parametrize(
    "settings, context",
    [
        ({"use_sliding_window": True, "max_window_layers": 0}, 600),
        ({"use_sliding_window": True, "max_window_layers": 2}, 32768),
        ({"use_sliding_window": False, "max_window_layers": 0}, 32768),
    ],
)
def test_the_context_ends_where_a_sliding_window_would_start(settings, context, folder):
    folder.config |= {"sliding_window": 600, **settings}
    assert keys(folder)["qwen3.context_length"] == context


@pytest.mark.parametrize("kind", ["bidirectional", "classifier"])
def test_a_decoder_that_predicts_no_tokens_is_calibrated(kind, folder):
    if kind == "classifier":
        as_classifier(folder, "a", "b")
    else:
        folder.config["is_causal"] = False
    convert(folder.write(MODEL), Path("model.gguf"))
    for source in MODEL, "model.gguf":
        quantplan("calibrate", source, "--samples", 1, "-o", "imatrix.gguf", "--force")
        scored = quantplan("compare", source, "model.gguf", "--text", "built-in", "--samples", 1)
        assert "Cosine to the original's embeddings: 1" in scored.stdout
        assert ("KL divergence" in scored.stdout) == (kind == "classifier")


@pytest.mark.parametrize("name", ["Qwen3BiModel", "Qwen3BidirectionalModel"])
def test_a_class_that_names_bidirectional_attention(name, folder):
    folder.config["architectures"] = [name]
    assert keys(folder)["qwen3.attention.causal"] is False


def test_heads_that_llama_cpp_would_change(folder):
    assert "sigmoid-score" in warnings(as_classifier(folder, "score"))
    folder.config["problem_type"] = "regression"
    assert "only the sigmoid" in refused(folder)
    folder.config["architectures"] = ["Qwen3ForTokenClassification"]
    assert "labels each token" in refused(folder)


@pytest.mark.parametrize("setting", [{"truncate": False}, {"beta_fast": 2}])
def test_a_yarn_ramp_is_stored_as_divisors_or_refused(setting, folder):
    scaling = {"rope_scaling": {"type": "yarn", "factor": 2} | setting}
    folder.config |= scaling
    assert "YaRN's ramp" in refused(folder)
    llama = tiny_llama()
    llama.config |= scaling
    assert converted(llama.write(MODEL))[0].tensors["rope_freqs.weight"].array()[-1] > 1
