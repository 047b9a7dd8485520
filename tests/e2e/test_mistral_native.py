"""Mistral's own folders open as the models that transformers holds."""

import json
from pathlib import Path

import numpy as np
import pytest

from support.batch import floats_of, noise, refusal
from support.files import read_gguf, write_safetensors
from support.folders import converted, tiny_llama, tiny_mixture
from support.kinds import RANKED, tekken_file
from support.programs import quantplan, quantplan_json
from support.published import as_type

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

PARAMS = dict(dim=64, n_layers=2, head_dim=16, hidden_dim=128, n_heads=4, n_kv_heads=2)
PARAMS |= dict(vocab_size=300, norm_eps=1e-5, rope_theta=1e6, causal=True, q_lora_rank=None)
NAMES = {
    "model.embed_tokens": "tok_embeddings",
    "lm_head": "output",
    "model.": "",
    "input_layernorm": "attention_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn": "attention",
    "mlp": "feed_forward",
    "block_sparse_moe": "feed_forward",
    **{f"{role}_proj": f"w{n}" for n, role in enumerate(["gate", "down", "up"], 1)},
    **{f"{role}_proj": f"w{role}" for role in "qkvo"},
}


def in_pairs(matrix, head_dim):
    return (
        matrix.reshape(-1, 2, head_dim // 2, matrix.shape[1]).swapaxes(1, 2).reshape(matrix.shape)
    )


def native_tensors(tensors):
    renamed = {}
    for name, tensor in tensors.items():
        for theirs, own in NAMES.items():
            name = name.replace(theirs, own)
        renamed[name] = (
            in_pairs(tensor, 16) if name.endswith(("wq.weight", "wk.weight")) else tensor
        )
    return renamed


def native(tensors, version="v7", **params):
    folder = Path("native")
    folder.mkdir(exist_ok=True)
    write_safetensors(folder / "consolidated.safetensors", tensors)
    tekken = tekken_file(RANKED, 300, 24)
    tekken["config"]["version"] = version
    (folder / "tekken.json").write_text(json.dumps(tekken))
    (folder / "params.json").write_text(json.dumps(PARAMS | params))
    return folder


@pytest.fixture
def plain():
    return tiny_llama(width=64, rows=300).tensors


def test_a_gguf_has_the_native_rows_and_a_folder_has_transformers(plain):
    stored = native_tensors(plain)
    gguf, warnings = converted(native(stored))
    assert warnings.keys() == {"pre-tokenizer-differs"}
    assert gguf.metadata["llama.rope.freq_base"] == 1e6
    assert gguf.metadata["general.name"] == "native"
    for role in "qk":
        found = gguf.tensors[f"blk.1.attn_{role}.weight"].array()
        assert np.array_equal(found, stored[f"layers.1.attention.w{role}.weight"])
    found = floats_of("native")
    assert found.keys() == plain.keys() and all(np.array_equal(found[n], plain[n]) for n in plain)

    quantplan("run", "native", "--type=int8", "-o", "q")
    assert json.loads(Path("q/config.json").read_text())["model_type"] == "mistral"
    assert Path("q/tekken.json").exists() and not Path("q/params.json").exists()


def test_experts_are_mixtrals():
    plain = tiny_mixture().tensors
    moe = dict(num_experts=4, num_experts_per_tok=2)
    folder = native(native_tensors(plain), moe=moe, hidden_dim=64, vocab_size=264)
    assert quantplan_json("inspect", folder)["architecture"] == "mixtral"
    found = floats_of(folder)
    assert found.keys() == plain.keys() and all(np.array_equal(found[n], plain[n]) for n in plain)


@pytest.mark.parametrize("scales", [False, True])
def test_ministral_3_has_yarn_a_temperature_and_fp8(plain, scales):
    stored, wq = native_tensors(plain), "layers.0.attention.wq"
    exponents = np.random.default_rng(0).integers(1, 15, (64, 64), np.uint8)
    stored[f"{wq}.weight"] = as_type("F8_E4M3", exponents << 3)
    stored[f"{wq}.qscale_weight"] = stored[f"{wq}.qscale_act"] = np.array(0.25, "<f4")
    context = dict(original_max_position_embeddings=256)
    folder = native(
        stored,
        max_position_embeddings=4096,
        yarn=dict(factor=16, apply_scale=scales, beta=32, alpha=1, **context),
        llama_4_scaling=dict(beta=0.125, **context),
        quantization=dict(qformat_weight="fp8_e4m3", qscheme_act="TENSOR"),
    )
    gguf = converted(folder)[0]
    assert np.array_equal(gguf.tensors["blk.0.attn_q.weight"].array(), 2.0 ** (exponents - 9.0))
    assert gguf.metadata["mistral3.attention.temperature_scale"] == 0.125
    assert gguf.metadata["mistral3.rope.scaling.factor"] == 16
    # llama.cpp multiplies this by YaRN's own magnitude.
    factor = gguf.metadata.get("mistral3.rope.scaling.attn_factor", 1)
    assert factor == pytest.approx(1 if scales else 1 / (1 + 0.1 * np.log(16)))


def test_the_vision_tower_gets_transformers_names_and_rows(plain):
    keys = noise(32, 32)
    tower = {
        "vision_encoder.transformer.layers.0.attention.wk.weight": in_pairs(keys, 8),
        "vision_encoder.transformer.layers.0.feed_forward.w1.weight": noise(64, 32),
        "vision_language_adapter.w_in.weight": noise(64, 32),
        "pre_mm_projector_norm.weight": noise(32),
    }
    settings = dict(hidden_size=32, num_attention_heads=4, patch_size=14, spatial_merge_size=2)
    settings |= dict(add_pre_mm_projector_layer_norm=True)
    found = floats_of(native(native_tensors(plain) | tower, vision_encoder=settings))
    layer = "vision_tower.transformer.layers.0"
    assert np.array_equal(found[f"{layer}.attention.k_proj.weight"], keys)
    assert found.keys() - {f"language_model.{name}" for name in plain} == {
        f"{layer}.attention.k_proj.weight",
        f"{layer}.feed_forward.gate_proj.weight",
        "multi_modal_projector.linear_1.weight",
        "multi_modal_projector.norm.weight",
    }
    quantplan("run", "native", "--type=F32", "-o", "q/")
    assert json.loads(Path("q/config.json").read_text())["model_type"] == "mistral3"
    assert json.loads(Path("q/preprocessor_config.json").read_text())["patch_size"] == 14


def test_the_tokenizers_version_gives_a_chat_template_where_the_folder_has_none(plain):
    def template(version):
        quantplan("run", native(stored, version), "--type=F32", "-o", "m.gguf", "--force")
        return read_gguf(Path("m.gguf")).metadata.get("tokenizer.chat_template", "")

    stored = native_tensors(plain)
    assert "[SYSTEM_PROMPT]" in template("v13")
    assert "[INST]" in template("v3") and "[SYSTEM_PROMPT]" not in template("v3")
    assert not template("v99")
    Path("native/chat_template.jinja").write_text("own")
    assert template("v13") == "own"


@pytest.mark.parametrize(
    ("params", "words"),
    [
        (dict(kv_lora_rank=512), "kv_lora_rank is 512, but quantplan cannot read"),
        (dict(sliding_window=[None, 64]), "sliding_window is [null, 64], but"),
        (dict(quantization=dict(qformat_weight="int4")), "quantization.qformat_weight"),
        (dict(hidden_dim=None), "has no number for hidden_dim"),
        (dict(n_heads=-4), "n_heads is -4, but it must be a whole number"),
        (dict(n_heads=3), "3 heads, which do not divide"),
        (dict(norm_eps=-1), "rms_norm_eps is -1"),
    ],
)
def test_a_setting_with_no_translation_is_refused_by_name(plain, params, words):
    said = refusal("plan", native(native_tensors(plain), **params))
    assert said.startswith("native/params.json: ") and words in said
