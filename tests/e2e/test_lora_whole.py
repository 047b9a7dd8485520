"""Every key of an adapter is merged, whatever its names and however experts are stored."""

import json
from pathlib import Path

import numpy as np
import pytest

from support.batch import noise, refusal
from support.files import read_gguf, read_safetensors, write_safetensors
from support.folders import convert, tiny_llama, tiny_mixture
from support.loras import KOHYA, RANK, Lora, assert_changed_by, merged
from support.programs import quantplan

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

BASE = "base_model.model."
Q = "layers.0.self_attn.q_proj"
SQUARE = (32, 32)
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
EXPERTS, WIDTH = 4, 64


def write(folder, name="model"):
    folder.write(Path(name))
    return folder.tensors


def lora_on_q():
    lora = Lora()
    return lora, {f"model.{Q}.weight": lora.add(f"{BASE}model.{Q}", SQUARE)}


def merged_folder(*loras):
    flags = [word for lora in loras for word in ("--lora", lora)]
    flags += ["--format", "safetensors", "--type", "F32", "--force"]
    quantplan("run", "model", *flags, "-o", "out")
    tensors = {name: tensor.array() for name, tensor in read_safetensors(Path("out")).items()}
    return tensors, json.loads(Path("out/config.json").read_text())


@pytest.mark.parametrize(
    "module",
    [
        f"module.{BASE}model.{Q}",
        f"{BASE}_orig_mod.module.model.{Q}",
        f"_fsdp_wrapped_module.{BASE}model.layers.0._checkpoint_wrapped_module.self_attn.q_proj",
        f"pretrained_model.{BASE}{BASE}model.{Q}.base_layer",
        f"{BASE}{Q}",
        f"{BASE}model.language_model.{Q}",
    ],
)
def test_wrappers_around_a_module(module):
    before, lora = write(tiny_llama()), Lora()
    endings = (".lora_A.default._fsdp_wrapped_module.weight", ".lora_B.default.weight")
    change = lora.add(module, SQUARE, endings)
    assert_changed_by(merged("model", lora.write_peft())[0], before, {f"model.{Q}.weight": change})


@pytest.mark.parametrize(
    ("model_type", "stored", "trained"),
    [
        ("gpt_neox", "embed_out", "lm_head"),
        ("llava", "vision_tower.vision_model.encoder.fc1", "model.vision_tower.encoder.fc1"),
        ("llava", "model.vision_tower.encoder.fc1", "vision_tower.vision_model.encoder.fc1"),
        ("mixtral", "model.layers.0.block_sparse_moe.gate", "model.layers.0.mlp.gate"),
        ("vit", "vit.encoder.layer.0.attention.output.dense", "layers.0.attention.o_proj"),
        ("mamba", "backbone.layers.0.mixer.in_proj", "layers.0.mixer.in_proj"),
    ],
)
def test_modules_that_transformers_renames(model_type, stored, trained):
    folder = tiny_llama(blocks=0)
    folder.config["model_type"] = model_type
    folder.tensors = {f"{stored}.weight": noise(*SQUARE)}
    before, lora = write(folder), Lora()
    changes = {f"{stored}.weight": lora.add(BASE + trained, SQUARE)}
    assert_changed_by(merged("model", lora.write_peft())[0], before, changes)


def test_an_untrained_layer_is_sound_and_an_unwritten_one_is_not():
    before, (lora, changes) = write(tiny_llama()), lora_on_q()
    other = f"{BASE}model.layers.1.self_attn.q_proj"
    lora.add(other, SQUARE)
    lora.tensors[f"{other}.lora_B.weight"].fill(0)
    assert_changed_by(merged("model", lora.write_peft())[0], before, changes)
    lora.tensors[f"{other}.lora_A.weight"].fill(0)
    assert "the file is incomplete" in refusal("plan", "model", "--lora", lora.write_peft())


def stacked_lora(transposed):
    """Returns it with each expert's changes."""
    lora, changes = Lora(), {}
    stacks = {"experts.base_layer": ("gate_up", 2 * WIDTH), "experts": ("down", WIDTH)}
    for module, (role, rows) in stacks.items():
        key = f"{BASE}model.layers.0.mlp.{module}"
        lora.add(key, (WIDTH, rows) if transposed else (rows, WIDTH), rank=RANK * EXPERTS)
        down = lora.tensors[f"{key}.lora_A.weight"].reshape(EXPERTS, RANK, -1)
        up = lora.tensors[f"{key}.lora_B.weight"].reshape(-1, RANK, EXPERTS)
        changes[role] = np.einsum("ore,eri->eio" if transposed else "ore,eri->eoi", up, down)
    changes["gate"], changes["up"] = np.split(changes.pop("gate_up"), 2, axis=1)
    return lora, changes, dict(target_parameters=["experts.down_proj", "mlp.experts.gate_up_proj"])


def numbered_lora():
    lora, changes = Lora(), {}
    for role, name in dict(gate="w1", up="w3", down="w2").items():
        key = f"{BASE}model.layers.0.block_sparse_moe.experts.{{}}.{name}"
        changes[role] = np.stack([lora.add(key.format(e), (WIDTH, WIDTH)) for e in range(EXPERTS)])
    return lora, changes, {}


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("kind", ["stacked", "stacked by PEFT 0.18", "numbered"])
def test_experts(kind, fused):
    lora, changes, settings = numbered_lora() if kind == "numbered" else stacked_lora("18" in kind)
    adapter = lora.write_peft(**settings)
    write(tiny_mixture(EXPERTS, fused, WIDTH))
    convert("model", Path("base.gguf"))
    before = {name: t.array() for name, t in read_gguf(Path("base.gguf")).tensors.items()}
    changes = {f"blk.0.ffn_{role}_exps.weight": change for role, change in changes.items()}
    for source in ("model", "base.gguf"):
        convert(source, Path("out.gguf"), "--lora", adapter)
        found = {name: t.array() for name, t in read_gguf(Path("out.gguf")).tensors.items()}
        assert_changed_by(found, before, changes)


def test_experts_of_another_model_are_refused():
    write(tiny_mixture(EXPERTS - 1, False, WIDTH))
    lora, _, settings = stacked_lora(False)
    assert "does not fit" in refusal("plan", "model", "--lora", lora.write_peft(**settings))
    lora = numbered_lora()[0].write_peft()
    assert "6 of 24 keys match no layer" in refusal("plan", "model", "--lora", lora)


def test_new_rows_are_the_adapters_at_any_strength():
    before = write(tiny_llama())
    lora, changes = lora_on_q()
    saved = {EMBEDDING: noise(266, 32, seed=7), HEAD: noise(266, 32, seed=8)}
    lora.tensors |= {BASE + name: values for name, values in saved.items()}
    adapter = lora.write_peft()
    found, config = merged_folder(f"{adapter}:0.5")
    assert config["vocab_size"] == 266
    for name, values in saved.items():
        expected = np.vstack([(before[name] + values[:264]) / 2, values[264:]])
        np.testing.assert_allclose(found[name], expected, 0, 1e-6)
    found, config = merged_folder(f"{adapter}:0")
    assert_changed_by(found, before, {})
    assert config["vocab_size"] == 264

    del lora.tensors[BASE + HEAD]
    message = refusal("plan", "model", "--lora", lora.write_peft())
    assert "was trained with 266 tokens, but lacks the new rows of lm_head.weight" in message


@pytest.mark.parametrize("stores_both", [False, True])
def test_trainable_tokens_of_a_tied_model(stores_both):
    folder = tiny_llama()
    folder.config["tie_word_embeddings"] = True
    del folder.tensors[HEAD]
    names = [EMBEDDING, HEAD][: 1 + stores_both]
    folder.tensors |= dict.fromkeys(names, folder.tensors[EMBEDDING])
    before, (lora, _) = write(folder), lora_on_q()
    rows = noise(2, 32, seed=9)
    lora.tensors[f"{BASE}model.embed_tokens.token_adapter.trainable_tokens_delta"] = rows
    found, config = merged_folder(lora.write_peft(trainable_token_indices=[264, 5]))
    expected = np.vstack([before[EMBEDDING], rows[:1]])
    expected[5] = rows[1]
    for name in found.keys() & {EMBEDDING, HEAD}:
        np.testing.assert_array_equal(found[name], expected)
    assert (config["vocab_size"], config["tie_word_embeddings"]) == (265, True)

    for indices, words in ([270, 5], "not among the 264 rows"), ([5], "names 1 tokens"):
        adapter = lora.write_peft(trainable_token_indices=indices)
        assert words in refusal("plan", "model", "--lora", adapter)


def test_saved_copies_that_differ_end_a_tie():
    folder = tiny_llama()
    folder.config["tie_word_embeddings"] = True
    del folder.tensors[HEAD]
    write(folder)
    lora, _ = lora_on_q()
    saved = {EMBEDDING: noise(264, 32, seed=7), HEAD: noise(264, 32, seed=8)}
    lora.tensors |= {BASE + name: values for name, values in saved.items()}
    found, config = merged_folder(lora.write_peft())
    assert config["tie_word_embeddings"] is False
    for name, values in saved.items():
        np.testing.assert_array_equal(found[name], values)


def test_a_classifiers_head_replaces_the_language_models():
    folder = tiny_llama()
    folder.config["architectures"] = ["LlamaForCausalLM"]
    before, (lora, changes) = dict(write(folder)), lora_on_q()
    before["score.weight"] = lora.tensors[f"{BASE}score.weight"] = noise(3, 32)
    del before[HEAD]
    found, config = merged_folder(lora.write_peft(task_type="SEQ_CLS"))
    assert_changed_by(found, before, changes)
    assert config["architectures"] == ["LlamaForSequenceClassification"]
    assert config["id2label"] == {str(i): f"LABEL_{i}" for i in range(3)}
    assert "such as base_model.model.score" in refusal("plan", "model", "--lora", lora.write_peft())


def test_a_saved_pooler_is_added_to_a_source_that_has_none():
    write(tiny_llama())
    lora, _ = lora_on_q()
    lora.tensors[f"{BASE}score.weight"] = noise(3, 32)
    pooler = lora.tensors[f"{BASE}model.pooler.dense.weight"] = noise(32, 32)
    found, config = merged_folder(lora.write_peft(task_type="SEQ_CLS"))
    np.testing.assert_array_equal(found["model.pooler.dense.weight"], pooler)
    assert len(config["id2label"]) == 3


@pytest.mark.parametrize("kept", [False, True])
def test_a_lora_on_a_tied_output_layer_leaves_the_embedding(kept):
    folder = tiny_llama()
    folder.config["tie_word_embeddings"] = True
    del folder.tensors[HEAD]
    before, lora = write(folder)[EMBEDDING], Lora()
    change = lora.add(f"{BASE}lm_head", before.shape)
    found, config = merged_folder(lora.write_peft(ensure_weight_tying=kept))
    assert config["tie_word_embeddings"] == kept
    assert np.array_equal(found[EMBEDDING], before) != kept
    np.testing.assert_allclose(found[EMBEDDING if kept else HEAD], before + change, atol=1e-5)


def test_a_vision_towers_keys_are_for_another_file_only_beside_a_gguf():
    write(tiny_llama())
    convert("model", Path("base.gguf"))
    lora, _ = lora_on_q()
    lora.add(f"{BASE}model.vision_tower.encoder.layers.0.self_attn.q_proj", SQUARE)
    adapter = lora.write_peft()
    said = convert("base.gguf", Path("out.gguf"), "--lora", adapter)["lora-keys-left-out"]
    assert "2 of 4 keys" in said and "base.gguf" in said
    assert "2 of 4 keys match no layer of model" in refusal("plan", "model", "--lora", adapter)


def test_a_text_encoders_keys_are_for_another_file_only_if_the_source_has_none():
    denoiser = {"model.diffusion_model.a.weight": noise(*SQUARE)}
    encoder = {"cond_stage_model.transformer.other.weight": noise(*SQUARE)}
    source, lora = write_safetensors(Path("m.safetensors"), denoiser), Lora()
    changes = dict.fromkeys(denoiser, lora.add("lora_unet_a", SQUARE, KOHYA))
    lora.add("lora_te_b", SQUARE, KOHYA)
    found, warnings = merged(source, lora.write())
    assert_changed_by(found, denoiser, changes)
    assert "lora_te_b.lora_down.weight" in warnings["lora-keys-left-out"]

    whole = write_safetensors(Path("whole.safetensors"), denoiser | encoder)
    assert "such as lora_te_b" in refusal("plan", whole, "--lora", lora.write())
    lora.add("lora_unet_c", SQUARE, KOHYA)
    assert "2 of 6 keys match no layer" in refusal("plan", source, "--lora", lora.write())
