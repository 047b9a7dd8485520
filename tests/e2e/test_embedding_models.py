"""Encoders: their vocabularies, heads and refusals, and calibration by the cosine distance."""

import re
import struct
from pathlib import Path

import numpy as np
import pytest

from support.batch import noise, refusal
from support.encoders import (
    SPACE,
    pooling_files,
    tiny_bert,
    unigram_tokenizer,
    wordpiece_tokenizer,
    wordpiece_tokens,
)
from support.files import write_safetensors
from support.folders import converted, tiny_llama
from support.programs import quantplan, quantplan_json
from support.tokens import sequences, token_ids

MODEL = Path("model")
TYPES = "embeddings.token_type_embeddings.weight"

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def refused(folder):
    return refusal("plan", folder.write(MODEL), "--type", "F32")


def engines(source):
    return re.search("Loads in: (.*)", quantplan("plan", source, "--type", "F32").stdout)[1]


def measured(*flags):
    quantplan("run", MODEL, *flags, "-o", "out.gguf", "--force", "--threads", 1)
    return quantplan_json("compare", MODEL, "out.gguf", "--text", "built-in", "--samples", 4)


@pytest.mark.parametrize("pooling, methods", [("mean", ["gptq", "qat"]), ("cls", ["best"])])
def test_calibration_comes_nearer_to_the_embeddings_than_rtn(pooling, methods):
    tiny_bert(pooling).write(MODEL)
    rtn = measured("--type", "Q4_0", "--method", "rtn")
    assert "kld" not in rtn and 0.9 < rtn["embedding_cosine_min"] < rtn["embedding_cosine"] < 1
    for method in methods:
        report = measured("--type", "Q4_0", "--method", method, "--samples", 3)
        assert 1 - report["embedding_cosine"] < 0.5 * (1 - rtn["embedding_cosine"]), method


def test_a_budget_predicts_the_cosine():
    tiny_bert().write(MODEL)
    budget = "--size", "200kB", "--method", "imatrix", "--samples", 8
    predicted = quantplan_json("plan", MODEL, *budget)["predicted_cosine"]
    assert 1 - measured(*budget)["embedding_cosine"] == pytest.approx(1 - predicted, rel=0.5)


def test_the_planner_shows_the_cosine(terminal, tmp_path):
    terminal.start(tiny_bert().write(tmp_path / MODEL), "--type", "Q4_0", "--samples", 2)
    terminal.wait_for("Mixed ratio")
    terminal.press("S")
    assert "KLD" not in "".join(terminal.wait_for("cosine ≈0.9", "1-cos").splitlines()[:-1])
    terminal.press("K")
    terminal.wait_for(re.compile(r"  cosine 0\.9\d+"), "the lowest is")


def test_calibration_frames_each_sequence_and_takes_no_generated_text():
    ids, _ = sequences(tiny_bert().write(MODEL), "default", 2)
    assert np.reshape(ids, (2, -1))[:, [0, -1]].tolist() == [[2, 3], [2, 3]]
    assert "writes no text" in refusal("calibrate", MODEL, "--calibration", "self", "-o", "i.gguf")


def test_an_encoder_fits_without_a_cache_or_an_output_layer():
    fit = quantplan_json("plan", tiny_bert().write(MODEL), "--fit=1GB", "--method=rtn")["fit"]
    assert (fit["kv_cache"], fit["tied_copy"]) == (0, 0) and "--ubatch-size 512" in fit["command"]


def test_fit_states_an_encoders_system_memory_and_advises_no_cache_type():
    flags = "plan", tiny_bert().write(MODEL), "--method=rtn"
    assert quantplan_json(*flags, "--fit=1GB")["fit"]["system_memory"] == 512 * 128 * 4
    assert "also takes 256 KiB for a text of 512 tokens" in quantplan(*flags, "--fit=1GB").stdout
    assert "; a shorter --context needs less" in refusal(*flags, "--fit=1MB")


def test_fit_gives_a_bidirectional_decoder_one_batch():
    folder, fits = tiny_llama(), {}
    folder.files |= pooling_files("mean")
    for causal in (True, False):
        folder.config["is_causal"] = causal
        flags = "--fit=1GB", "--context=2048", "--method=rtn"
        fits[causal] = quantplan_json("plan", folder.write(MODEL), *flags)["fit"]
    assert "--ubatch-size 2048" in fits[False]["command"]
    assert fits[False]["compute"] > 3 * fits[True]["compute"]


def test_a_missing_pooling_file_can_be_written_as_the_message_says():
    folder = tiny_bert()
    del folder.files["1_Pooling/config.json"]
    contents = re.search("write ({.*}) there", refused(folder))[1]
    folder.files["1_Pooling/config.json"] = contents.replace("MODE", "cls").encode()
    assert converted(folder.write(MODEL))[0].metadata["bert.pooling_type"] == 2


def pieces(folder, text):
    names = wordpiece_tokens()
    return " ".join(names[i] for i in token_ids(folder.write(MODEL), text, Path()))


def test_wordpiece_from_either_file_and_in_either_case():
    folder, text = tiny_bert(), "The BÓxing,\x07 中[MASK]"
    assert pieces(folder, text) == "[CLS] the box ##ing , [UNK] [MASK]"
    assert engines(MODEL).startswith("llama.cpp b9222")
    folder.files["tokenizer.json"] = wordpiece_tokenizer(lowercase=False)
    assert pieces(folder, "The box") == "[CLS] [UNK] box"
    assert "for its cased vocabulary" in engines(MODEL)

    del folder.files["tokenizer.json"]
    (MODEL / "tokenizer.json").unlink()
    folder.files["vocab.txt"] = "\r\n".join(wordpiece_tokens()).encode()
    assert pieces(folder, text) == "[CLS] the box ##ing , [UNK] [MASK]"


@pytest.mark.parametrize(
    "settings, words",
    [
        ({"position_embedding_type": "alibi"}, "position_embedding_type is"),
        ({"hidden_act": "relu"}, "always uses GELU"),
        ({"is_decoder": True}, "as an encoder"),
        ({"num_hidden_layers": 1}, "more layers"),
        ({"architectures": ["BertForTokenClassification"]}, "labels each token"),
    ],
)
def test_an_encoder_that_llama_cpp_would_compute_otherwise_is_refused(settings, words):
    folder = tiny_bert()
    folder.config |= settings
    assert words in refused(folder)


def test_a_dense_module_after_bert_and_a_corrupt_unigram_model_are_refused():
    folder = tiny_bert()
    folder.files |= pooling_files("mean", "Dense")
    assert "a Dense module" in refused(folder)
    tokenizer = unigram_tokenizer(["<s>", "<pad>", "</s>", "<unk>"])
    folder.files |= {"tokenizer.json": tokenizer, **pooling_files("mean")}
    tokenizer["normalizer"] = {"type": "Precompiled", "precompiled_charsmap": "/////wAA"}
    assert "precompiled_charsmap is corrupt" in refused(folder)
    tokenizer["model"]["unk_id"] = 999
    assert "unknown characters" in refused(folder)
    tokenizer["model"]["vocab"][5] = ["a"]
    assert "a score each" in refused(folder)


@pytest.mark.parametrize("key", ["sentence_transformers", "other"])
def test_only_a_known_reranker_has_its_token_types_averaged(key):
    folder = tiny_bert()
    folder.config[key] = {}
    folder.tensors |= {"pooler.dense.weight": noise(64, 64), "pooler.dense.bias": noise(64)}
    folder.tensors |= {"classifier.weight": noise(1, 64), "classifier.bias": noise(1)}
    gguf, said = converted(folder.write(MODEL))
    stored = folder.tensors[TYPES]
    expected = stored[0] if key == "other" else stored.mean(0)
    assert gguf.tensors["token_types.weight"].array()[0] == pytest.approx(expected)
    assert "one-token-type" in said and gguf.metadata["bert.pooling_type"] == 4
    assert np.array_equal(gguf.tensors["cls.weight"].array(), folder.tensors["pooler.dense.weight"])


def lone_t5(blocks_with_biases, width=4, **more):
    """As ComfyUI keeps a text encoder. The MLP has XXL's width, by which ComfyUI knows it."""
    tensors = {"shared.weight": noise(16, width), "encoder.final_layer_norm.weight": noise(width)}
    for block in range(2):
        attention, mlp = (f"encoder.block.{block}.layer.{i}." for i in range(2))
        shapes = {f"{attention}SelfAttention.{x}": (6, width) for x in "qkv"}
        shapes |= {
            f"{attention}SelfAttention.o": (width, 6),
            f"{mlp}DenseReluDense.wo": (width, 10240),
        }
        shapes |= {f"{mlp}DenseReluDense.wi_{i}": (10240, width) for i in range(2)}
        shapes |= {f"{attention}layer_norm": (width,), f"{mlp}layer_norm": (width,)}
        if block < blocks_with_biases:
            shapes[f"{attention}SelfAttention.relative_attention_bias"] = (32, 2)
        tensors |= {f"{name}.weight": noise(*shape) for name, shape in shapes.items()}
    write_safetensors(Path("t5.safetensors"), tensors | more)
    return Path("t5.safetensors")


def test_comfyuis_t5_needs_neither_config_nor_tokenizer():
    gguf, said = converted(lone_t5(1))
    assert list(said) == ["no-tokenizer"] and gguf.metadata["general.architecture"] == "t5encoder"
    assert gguf.metadata["t5encoder.attention.key_length"] == 3
    roles = "attn_q attn_k attn_v attn_o attn_norm ffn_gate ffn_up ffn_down ffn_norm".split()
    names = [f"enc.blk.{block}.{role}" for block in range(2) for role in roles]
    names += ["token_embd", "enc.output_norm", "enc.blk.0.attn_rel_b"]
    assert set(gguf.tensors) == {f"{name}.weight" for name in names}
    assert engines("t5.safetensors").startswith("ComfyUI-GGUF")


def test_comfyuis_t5_is_warned_of_slow_types_and_cannot_calibrate():
    source = lone_t5(1, width=256)
    assert "comfyui-slow-type" in quantplan_json("plan", source, "--type", "IQ3_S")["warning_ids"]
    message = refusal("plan", source, "--type", "Q4_0", "--method", "imatrix", status=2)
    assert "converts it but cannot run it" in message


def test_comfyuis_umt5_brings_its_tokenizer_as_a_tensor():
    """ComfyUI-GGUF builds UMT5's tokenizer from the GGUF's keys."""
    assert "has no tokenizer" in refusal("plan", lone_t5(2), "--type", "F32", "--format", "gguf")
    model = b""
    for text, kind in {"<pad>": 3, "</s>": 3, "<unk>": 2, SPACE: 1, "a": 1}.items():
        piece = (
            bytes([10, len(text.encode())]) + text.encode() + struct.pack("<BfBB", 21, -1, 24, kind)
        )
        model += bytes([10, len(piece)]) + piece
    gguf, _ = converted(lone_t5(2, spiece_model=np.frombuffer(model, np.uint8)))
    assert "enc.blk.1.attn_rel_b.weight" in gguf.tensors
    wanted = dict(model="t5", add_space_prefix=True, remove_extra_whitespaces=True)
    wanted |= dict(eos_token_id=1, padding_token_id=0)
    assert {key: gguf.metadata[f"tokenizer.ggml.{key}"] for key in wanted} == wanted
    assert token_ids("converted.gguf", " a  bb", Path()) == [3, 4, 3, 2]
