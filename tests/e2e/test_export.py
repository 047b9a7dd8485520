"""What goes into a GGUF file from each kind of source, and what is refused or warned of."""

import json
import struct

import numpy as np
import pytest

from support.files import bf16, read_gguf, write_gguf, write_safetensors
from support.folders import END_ID, convert, converted, tiny_llama
from support.programs import quantplan, quantplan_json

EMBEDDING = "model.embed_tokens.weight"
BLOCK_ORDER = "attn_norm attn_q attn_k attn_v attn_output ffn_norm ffn_gate ffn_up ffn_down".split()


@pytest.fixture
def folder():
    return tiny_llama()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


def refusal(source):
    output = source.with_name("refused.gguf")
    message = quantplan("run", source, "-o", output, status=1).stderr
    assert not output.exists()
    return message.splitlines()[-1]


def ones(*shape, dtype="<f4"):
    return np.ones(shape, dtype)


def add_token(folder, number, text, **flags):
    folder.files["tokenizer.json"]["added_tokens"].append({"id": number, "content": text, **flags})


def as_gemma(folder, model_type):
    folder.config |= {"model_type": model_type, "head_dim": 8, "query_pre_attn_scalar": 8}
    del folder.tensors["lm_head.weight"]
    norms = {"pre_feedforward_layernorm": 32, "post_feedforward_layernorm": 32}
    if model_type != "gemma2":
        norms |= {"self_attn.q_norm": 8, "self_attn.k_norm": 8}
    for block in range(2):
        folder.tensors |= {f"model.layers.{block}.{n}.weight": ones(k) for n, k in norms.items()}
    return folder


def test_tensors_come_in_the_models_own_order(path):
    gguf, _ = converted(tiny_llama(blocks=11).write(path))
    blocks = [f"blk.{block}.{role}" for block in range(11) for role in BLOCK_ORDER]
    stems = ["token_embd", *blocks, "output_norm", "output"]
    assert list(gguf.tensors) == [f"{stem}.weight" for stem in stems]


def test_a_folder_and_its_bf16_gguf_give_the_same_file(path, tmp_path):
    folder = tiny_llama(width=256)
    folder.tensors = {name: bf16(values) for name, values in folder.tensors.items()}
    convert(folder.write(path), tmp_path / "direct.gguf", type_name="Q4_K_M")
    convert(path, tmp_path / "bf16.gguf", type_name="BF16")
    convert(tmp_path / "bf16.gguf", tmp_path / "indirect.gguf", type_name="Q4_K_M")
    assert (tmp_path / "direct.gguf").read_bytes() == (tmp_path / "indirect.gguf").read_bytes()
    assert read_gguf(tmp_path / "direct.gguf").tensors["output_norm.weight"].type == "F32"


@pytest.mark.parametrize("stored", [[EMBEDDING], ["lm_head.weight"], [EMBEDDING, "lm_head.weight"]])
def test_a_tied_embedding_is_stored_once(stored, folder, path):
    folder.config["tie_word_embeddings"] = True
    del folder.tensors["lm_head.weight"]
    shared = folder.tensors.pop(EMBEDDING)
    folder.tensors |= dict.fromkeys(stored, shared)
    gguf, warnings = converted(folder.write(path))
    assert "output.weight" not in gguf.tensors and not warnings
    assert np.array_equal(gguf.tensors["token_embd.weight"].array(), shared)


def test_an_output_layer_that_belies_the_tie_is_kept(folder, path):
    folder.config["tie_word_embeddings"] = True
    gguf, warnings = converted(folder.write(path))
    assert "output.weight" in gguf.tensors and "untied" in warnings


@pytest.mark.parametrize(
    "settings, words",
    [
        ({"model_type": 7}, ["model_type must be a string"]),
        ({"hidden_size": "32"}, ['hidden_size is "32"', "whole number"]),
        ({"hidden_size": None}, ["hidden_size is not set"]),
        ({"num_attention_heads": 0}, ["num_attention_heads is 0"]),
        ({"num_hidden_layers": 2.5}, ["num_hidden_layers is 2.5"]),
        ({"num_hidden_layers": 1}, ["num_hidden_layers is 1", "model.layers.1.input_layernorm"]),
        ({"num_attention_heads": 3}, ["must divide num_attention_heads"]),
        ({"head_dim": 16}, ["q_proj.weight is 32x32", "64x32", "num_attention_heads * head_dim"]),
        ({"rms_norm_eps": "1e-5"}, ["rms_norm_eps", "number above 0"]),
        ({"tie_word_embeddings": "false"}, ["tie_word_embeddings", "true or false"]),
        ({"attention_bias": True}, ["no tensor layers.0.self_attn.q_proj.bias"]),
        ({"hidden_act": "relu"}, ['hidden_act is "relu"', "SiLU"]),
        ({"partial_rotary_factor": 0.5}, ["partial_rotary_factor is 0.5"]),
        ({"rope_scaling": "linear"}, ["rope_scaling", "an object"]),
        ({"rope_scaling": {"factor": 2}}, ["rope_scaling.rope_type is not set"]),
        ({"rope_scaling": {"type": "linear"}}, ["rope_scaling.factor is not set"]),
        ({"rope_parameters": {"rope_type": "ntk"}}, ['rope_type is "ntk"', "yarn"]),
        ({"eos_token_id": "2"}, ['eos_token_id is "2"']),
    ],
)
def test_a_bad_config_is_refused(settings, words, folder, path):
    folder.config |= settings
    message = refusal(folder.write(path))
    assert all(word in message for word in [str(path), "config.json", *words]), message


@pytest.mark.parametrize(
    "model_type, settings, words",
    [
        ("gemma2", {"query_pre_attn_scalar": 144}, "query_pre_attn_scalar is 144"),
        ("gemma2", {"attn_logit_softcapping": None}, "attn_logit_softcapping"),
        ("gemma2", {"tie_word_embeddings": False}, "not tied"),
        ("gemma3_text", {"layer_types": ["full_attention", "sliding_attention"]}, "fixed period"),
        ("gemma3_text", {"rope_scaling": {"rope_type": "yarn", "factor": 2}}, "only these"),
    ],
)
def test_a_gemma_that_llama_cpp_would_misread_is_refused(model_type, settings, words, folder, path):
    as_gemma(folder, model_type).config |= settings
    assert words in refusal(folder.write(path))


@pytest.mark.parametrize(
    "settings, warning, words",
    [
        ({"model_type": "mistral"}, "context-cut", "sliding_window is 4096"),
        (
            {"rope_scaling": {"type": "linear", "factor": 2, "alpha": 3}},
            "rope-differs",
            "rope_scaling.alpha",
        ),
        ({"pad_token_id": 5000}, "no-such-token", "pad_token_id is 5000"),
    ],
)
def test_what_the_file_cannot_express_is_reported(settings, warning, words, folder, path):
    folder.config |= settings
    assert words in converted(folder.write(path))[1][warning]


@pytest.mark.parametrize("period, mixed", [(1, False), (2, True), (6, False)])
def test_llama_cpp_is_named_only_for_a_gemma_with_both_kinds_of_layer(period, mixed, folder, path):
    as_gemma(folder, "gemma3_text").config["sliding_window_pattern"] = period
    assert ("llama.cpp" in quantplan_json("plan", folder.write(path))["readers"]) == mixed


def test_only_known_buffers_are_dropped(folder, path):
    folder.tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = ones(4)
    assert len(converted(folder.write(path))[0].tensors) == 21
    folder.tensors["other_head.weight"] = ones(1, 32)
    assert "other_head.weight has no place" in refusal(folder.write(path))


def test_gemma3_leaves_out_vision_and_the_rows_and_token_that_go_with_it(folder, path):
    as_gemma(folder, "gemma3")
    folder.config = {"model_type": "gemma3", "text_config": folder.config}
    folder.tensors = {f"language_model.{name}": values for name, values in folder.tensors.items()}
    folder.tensors |= {"vision_tower.a.weight": ones(4, 4), "multi_modal_projector.b": ones(4)}
    add_token(folder, 264, "<image_soft_token>")
    gguf, warnings = converted(folder.write(path))
    assert warnings["projector-left-out"].count("2 vision tensors (20 weights)") == 1
    assert gguf.tensors["token_embd.weight"].shape == (END_ID + 1, 32)
    assert len(gguf.metadata["tokenizer.ggml.tokens"]) == END_ID + 1
    assert (gguf.tensors["blk.0.attn_q_norm.weight"].array() == 2).all()


def test_added_tokens_get_their_types_and_a_short_list_is_padded(folder, path):
    add_token(folder, 259, "<think>")
    add_token(folder, 261, "<|unmarked|>")
    folder.files["added_tokens.json"] = {'a\n"b"': 262}
    metadata = converted(folder.write(path))[0].metadata
    tokens = ["<think>", "[PAD260]", "<|unmarked|>", 'a\n"b"', "[PAD263]"]
    assert metadata["tokenizer.ggml.tokens"][259:] == tokens
    assert metadata["tokenizer.ggml.token_type"][257:] == [1, 3, 4, 5, 3, 4, 5]


@pytest.mark.parametrize(
    "number, text, words",
    [
        (300, "<extra>", "has id 300, but the embedding has only 264 rows"),
        (260, "he", "tokens 257 and 260 are both 'he'"),
        ("260", "<extra>", "'<extra>' needs a whole-number id"),
    ],
)
def test_a_bad_added_token_is_refused(number, text, words, folder, path):
    add_token(folder, number, text)
    assert words in refusal(folder.write(path))


@pytest.mark.parametrize(
    "files, words",
    [
        ({}, "has no tokenizer"),
        ({"tokenizer.json": b'{"model": {"vocab": {"a": 0,\n "b'}, "tokenizer.json:2:"),
        ({"tokenizer.json": {"model": {"vocab": {"a": "0"}}}}, "whole-number ids"),
        ({"tokenizer.json": {"model": {"type": "WordLevel", "vocab": {"a": 0}}}}, "neither"),
        ({"tokenizer.model": b"\x0a\x7fcut off"}, "not a whole SentencePiece model"),
        ({"vocab.json": {"a": 0}}, "merges.txt: is missing"),
        ({"vocab.json": {"a": 0}, "merges.txt": b"#version: 0.2\na\n"}, "merges.txt:2:"),
    ],
)
def test_a_bad_tokenizer_is_refused(files, words, folder, path):
    folder.files = files
    assert words in refusal(folder.write(path))


def test_the_spelling_of_tokenizer_json_does_not_matter(folder, path):
    expected = converted(folder.write(path))[0].metadata
    document = folder.files["tokenizer.json"]
    document["model"]["merges"] = ["Ġ t", "h e"]
    text = json.dumps(document, ensure_ascii=False, indent="\t", sort_keys=True)
    folder.files["tokenizer.json"] = text.replace("\n", "\r\n").encode("utf-8-sig")
    assert converted(folder.write(path))[0].metadata == expected


def test_sentencepiece_gives_scores_and_types(folder, path):
    pieces = [("<unk>", 0.0, 2), ("</s>", 0.0, 3), ("▁a", -1.5, 1), ("▁▁", 0.0, 4)]
    model = b""
    for text, score, kind in pieces:
        piece = bytes([0x0A, len(text.encode())]) + text.encode()
        piece += struct.pack("<BfBB", 0x15, score, 0x18, kind)
        model += bytes([0x0A, len(piece)]) + piece
    folder.files = {"tokenizer.model": model}
    gguf, warnings = converted(folder.write(path))
    assert gguf.metadata["tokenizer.ggml.tokens"][:4] == ["<unk>", "</s>", "▁a", "  "]
    assert gguf.metadata["tokenizer.ggml.token_type"][:5] == [2, 3, 1, 4, 5]
    assert gguf.metadata["tokenizer.ggml.scores"][2] == -1.5
    assert "not-bpe" in warnings and "no-byte-pieces" in warnings


def test_an_unknown_pre_tokenizer_must_be_named(folder, path):
    folder.files["tokenizer.json"]["pre_tokenizer"]["add_prefix_space"] = True
    assert "--pre-tokenizer" in refusal(folder.write(path))
    gguf, _ = converted(path, "--pre-tokenizer", "falcon")
    assert gguf.metadata["tokenizer.ggml.pre"] == "falcon"


def test_a_normalizer_is_reported(folder, path):
    folder.files["tokenizer.json"]["normalizer"] = {"type": "NFC"}
    assert "NFC normalizer" in converted(folder.write(path))[1]["normalizer-skipped"]


def test_a_split_that_sentencepiece_lacks_is_reported(folder, path):
    folder.files["tokenizer.json"]["pre_tokenizer"] = {"type": "Digits", "individual_digits": True}
    folder.files["tokenizer.json"]["model"]["byte_fallback"] = True
    assert "Digits pre_tokenizer" in converted(folder.write(path))[1]["normalizer-skipped"]


def test_named_special_tokens_beat_the_ids_of_config_json(folder, path):
    add_token(folder, 259, "<|im_end|>")
    folder.config["bos_token_id"] = [257, 256]
    folder.files["tokenizer_config.json"] = {"eos_token": {"content": "<|im_end|>"}}
    folder.files["special_tokens_map.json"] = {"pad_token": "he"}
    metadata = converted(folder.write(path))[0].metadata
    ids = [metadata[f"tokenizer.ggml.{role}_token_id"] for role in ("bos", "eos", "padding")]
    assert ids == [257, 259, 257]


@pytest.mark.parametrize(
    "files",
    [
        {"tokenizer_config.json": {"chat_template": "a\nb"}},
        {"chat_template.jinja": b"a\r\nb"},
        {"chat_template.json": {"chat_template": "a\nb"}},
    ],
)
def test_a_chat_template_is_found(files, folder, path):
    folder.files |= files
    assert converted(folder.write(path))[0].metadata["tokenizer.chat_template"] == "a\nb"


def test_named_chat_templates(folder, path):
    templates = [{"name": "default", "template": "a"}, {"name": "tool use", "template": "b"}]
    folder.files["tokenizer_config.json"] = {"chat_template": templates}
    metadata = converted(folder.write(path))[0].metadata
    assert metadata["tokenizer.chat_template"] == "a"
    assert metadata["tokenizer.chat_template.tool_use"] == "b"
    assert metadata["tokenizer.chat_templates"] == ["tool_use"]


def test_a_gguf_of_any_architecture_passes_through(tmp_path):
    half = {"dtype": "<f2"}
    in_order = {
        "token_embd.weight": (ones(4, 32), "Q8_0"),
        "position_embd.weight": (ones(4, 32, **half), "F16"),
        "blk.2.ssm_conv1d.weight": (ones(4, 32), "F32"),
        "blk.2.ffn_gate_inp.weight": (ones(4, 32), "F32"),
        "blk.2.ffn_down_exps.weight": (ones(3, 4, 32), "Q8_0"),
        "blk.2.mix9.weight": (ones(4, 32), "Q8_0"),
        "blk.2.mix10.weight": (ones(1, 32), "F32"),
        "blk.10.attn_q.weight": (ones(4, 32), "Q8_0"),
        "blk.10.ssm_a": (ones(4, 32), "F32"),
        "output_norm.weight": (ones(32, **half), "F16"),
        "empty.weight": (ones(0, 32), "F32"),
        "kernel.weight": (ones(2, 2, 4, 32, **half), "F16"),
        "table.weight": (ones(4, 32, dtype="<i4"), "I32"),
    }
    metadata = {"general.architecture": "novel", "novel.sizes": [1, 2], "quantize.old": "note"}
    tensors = {name: in_order[name][0] for name in sorted(in_order)}
    source = write_gguf(tmp_path / "in.gguf", metadata, tensors)
    convert(source, tmp_path / "out.gguf", type_name="Q8_0")
    gguf = read_gguf(tmp_path / "out.gguf")
    assert [(name, tensor.type, tensor.shape) for name, tensor in gguf.tensors.items()] == [
        (name, kind, values.shape) for name, (values, kind) in in_order.items()
    ]
    assert gguf.metadata["novel.sizes"] == [1, 2] and "quantize.old" not in gguf.metadata


@pytest.mark.parametrize(
    "tensors, quantized",
    [
        (
            {
                "fc.weight": ones(4, 32),
                "norm1.linear.weight": ones(4, 32),
                "LayerNorm.weight": ones(4, 32),
                "conv.weight": ones(2, 4, 32),
                "table": ones(4, 32),
                "steps": ones(dtype="<i8"),
            },
            {"fc.weight", "norm1.linear.weight"},
        ),
        ({"w1": ones(4, 32), "b1": ones(32)}, {"w1"}),
    ],
)
def test_bare_tensors_keep_their_names(tensors, quantized, tmp_path):
    source = write_safetensors(tmp_path / "bare.safetensors", tensors)
    warnings = convert(source, tmp_path / "out.gguf", type_name="Q8_0")
    gguf = read_gguf(tmp_path / "out.gguf")
    assert "config.json" in warnings["names-kept"]
    assert gguf.metadata["general.architecture"] == "unknown"
    assert list(gguf.tensors) == sorted(tensors)
    for name, tensor in gguf.tensors.items():
        if name in quantized:
            assert tensor.type == "Q8_0"
        else:
            assert tensor.data == tensors[name].tobytes()


@pytest.mark.parametrize(
    "name, values, words",
    [
        ("n" * 64, ones(2), "64 bytes"),
        ("video", ones(2, 2, 2, 2, 2), "5 dimensions"),
        ("mask", ones(2, dtype="|b1"), "BOOL"),
        ("image", ones(2, dtype="|u1"), "U8"),
    ],
)
def test_what_gguf_cannot_hold_is_refused(name, values, words, tmp_path):
    message = refusal(write_safetensors(tmp_path / "bare.safetensors", {name: values}))
    assert name in message and words in message
