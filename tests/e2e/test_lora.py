"""Merging LoRAs while converting: PEFT's settings, strengths, sources, outputs and refusals."""

import json
from pathlib import Path

import numpy as np
import pytest
import yaml

from support.batch import by_name, gguf_model, noise, refusal, written
from support.files import bf16, read_gguf, read_safetensors, write_safetensors
from support.folders import convert, tiny_llama
from support.loras import KOHYA, RANK, Lora, assert_changed_by, merged
from support.programs import quantplan, quantplan_json, warned

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

BASE = "base_model.model."
Q = "model.layers.0.self_attn.q_proj"
K = "model.layers.1.self_attn.k_proj"
DOWN = "model.layers.1.mlp.down_proj"
EMBEDDING = "model.embed_tokens"
SHAPES = {Q: (32, 32), K: (16, 32), DOWN: (32, 64)}


@pytest.fixture
def llama(in_scratch_folder):
    """The weights of the model in ./llama."""
    folder = tiny_llama()
    folder.write(Path("llama"))
    return folder.tensors


def peft_lora(*modules):
    lora = Lora()
    return lora, {f"{name}.weight": lora.add(BASE + name, SHAPES[name]) for name in modules}


def times(factor, changes):
    return {name: factor * change for name, change in changes.items()}


def test_a_peft_folder_or_its_file(llama):
    lora, changes = peft_lora(Q, K, DOWN)
    folder = lora.write_peft(lora_alpha=12)
    for path in (folder, folder / "adapter_model.safetensors"):
        found, warnings = merged("llama", path)
        assert_changed_by(found, llama, times(3, changes))
        assert not any("adapter" in text for text in warnings.values())

    (folder / "adapter_config.json").unlink()
    for path in (folder, folder / "adapter_model.safetensors"):
        assert "lora_alpha, so its scale is unknown" in refusal("plan", "llama", "--lora", path)
    assert_changed_by(merged("llama", f"{folder}:3")[0], llama, times(3, changes))


def test_rank_stabilised_scales_and_patterns(llama):
    lora, changes = peft_lora(Q, K)
    changes = {f"{Q}.weight": changes[f"{Q}.weight"] * 3, f"{K}.weight": changes[f"{K}.weight"] / 2}
    changes[f"{DOWN}.weight"] = lora.add(BASE + DOWN, SHAPES[DOWN], rank=9) * 2
    patterns = {"rank_pattern": {"down_proj": 9}, "alpha_pattern": {"proj": 9, r"1\..*k_proj": 1}}
    found, _ = merged("llama", lora.write_peft(lora_alpha=6, use_rslora=True, **patterns))
    assert_changed_by(found, llama, changes)


def test_several_loras_add_up_by_their_strengths(llama):
    (one, first), (other, second) = peft_lora(Q, K), peft_lora(DOWN, Q)
    saved = other.tensors[f"{BASE}{K}.weight"] = noise(16, 32)
    one.write_peft("one"), other.write_peft("other")
    changes = times(0.5, first) | times(-1.25, second)
    changes[f"{Q}.weight"] += 0.5 * first[f"{Q}.weight"]
    changes[f"{K}.weight"] += -1.25 * (saved - llama[f"{K}.weight"])
    assert_changed_by(merged("llama", "one:0.5", "other:-1.25")[0], llama, changes)
    assert_changed_by(merged("llama", "one:0")[0], llama, {})


def test_dora_blends_by_its_strength(llama):
    lora, changes = peft_lora(DOWN)
    magnitudes = lora.tensors[f"{BASE}{DOWN}.lora_magnitude_vector"] = noise(32)
    before = llama[f"{DOWN}.weight"]
    direction = before + changes[f"{DOWN}.weight"]
    after = direction * (magnitudes / np.linalg.norm(direction, axis=1))[:, None]
    found, _ = merged("llama", f"{lora.write_peft(use_dora=True)}:0.25")
    assert_changed_by(found, llama, {f"{DOWN}.weight": (after - before) / 4})


def test_a_trained_output_layer_ends_a_tie():
    folder = tiny_llama()
    folder.config["tie_word_embeddings"] = True
    trained = folder.tensors.pop("lm_head.weight")
    folder.write(Path("llama"))
    lora, changes = peft_lora(Q)
    lora.tensors[f"{BASE}lm_head.weight"] = trained
    adapter = lora.write_peft(modules_to_save=["lm_head"])
    flags = ["--lora", adapter, "--format", "compressed-tensors", "--type", "F32"]
    assert "untied" in warned("run", "llama", *flags, "-o", "out")
    found = {name: tensor.array() for name, tensor in read_safetensors(Path("out")).items()}
    assert_changed_by(found, folder.tensors | {"lm_head.weight": trained}, changes)
    assert json.loads(Path("out/config.json").read_text())["tie_word_embeddings"] is False

    (adapter / "adapter_config.json").unlink()
    message = refusal("plan", "llama", "--lora", f"{adapter}:2")
    assert "scale is unknown" in message and "strength" not in message


def test_gguf_output_and_gguf_source(llama):
    """Both agree with converting weights that were merged beforehand, in llama.cpp's row order."""
    lora, changes = peft_lora(Q, K, DOWN)
    endings = (".lora_embedding_A", ".lora_embedding_B")
    changes[f"{EMBEDDING}.weight"] = lora.add(BASE + EMBEDDING, (32, 264), endings).T
    changes[f"{K}.weight"] += lora.tensors.setdefault(f"{BASE}{K}.diff", noise(16, 32))
    adapter = lora.write_peft()
    beforehand = tiny_llama()
    for name, change in changes.items():
        beforehand.tensors[name] = (llama[name] + change).astype("<f4")
    convert(beforehand.write(Path("beforehand")), Path("expected.gguf"))
    convert("llama", Path("base.gguf"))
    for source in ("llama", "base.gguf"):
        convert(source, Path("found.gguf"), "--lora", adapter)
        found = read_gguf(Path("found.gguf")).tensors
        for name, expected in read_gguf(Path("expected.gguf")).tensors.items():
            np.testing.assert_allclose(found[name].array(), expected.array(), 0, 1e-5, err_msg=name)


def test_threads_and_instruction_sets_give_the_same_bytes():
    source = write_safetensors(Path("m.safetensors"), {"a.weight": bf16(noise(600, 768))})
    lora = Lora()
    lora.add("a", (600, 768), rank=130)
    lora.tensors = {name: bf16(factor) for name, factor in lora.tensors.items()}
    flags = [source, "--lora", lora.write(), "--type", "F32"]
    assert written(*flags, "--threads", 4) == written(*flags, "--threads", 1, "--isa", "baseline")


def test_a_manifest_keeps_its_loras(llama):
    peft_lora(Q)[0].write_peft("one"), peft_lora(K, Q)[0].write_peft("other")
    flags = ["--lora", "one", "--lora", "other:-0.5", "--type", "Q8_0"]
    Path("plans").mkdir()
    quantplan("plan", "llama", *flags, "-o", "plans/plan.yaml")
    assert len(yaml.safe_load(Path("plans/plan.yaml").read_text())["lora"]) == 2
    assert written("plans/plan.yaml") == written("llama", *flags) != written("llama", *flags[2:])


def test_remembered_figures_follow_the_strength(llama, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").resolve()))
    adapter = peft_lora(Q)[0].write_peft()
    errors = [
        by_name(quantplan_json("plan", "llama", "--lora", lora, "--measure"), "nmse")[f"{Q}.weight"]
        for lora in (adapter, f"{adapter}:-3", adapter)
    ]
    assert errors[0] == errors[2] != errors[1]


def test_keys_that_match_no_layer(llama):
    lora, _ = peft_lora(Q)
    lora.add(f"{BASE}model.layers.1.mlp.dawn_proj", SHAPES[DOWN])
    message = refusal("run", "llama", "--lora", lora.write_peft(), "-o", "out.gguf")
    assert "2 of 4 keys match no layer of llama, such as " in message
    assert f"dawn_proj.lora_A.weight, for which the nearest name is {DOWN}.weight" in message

    del lora.tensors[f"{BASE}{Q}.lora_A.weight"], lora.tensors[f"{BASE}{Q}.lora_B.weight"]
    assert "matches no layer of llama" in refusal("plan", "llama", "--lora", lora.write_peft())
    unknown = gguf_model({"blk.0.other.weight": noise(2, 32)})
    assert "into the safetensors of" in refusal("plan", unknown, "--lora", "adapter")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"lora_B.weight": None}, "lora_A.weight comes without its layer's B (up) matrix"),
        ({"lora_A.weight": None}, "lora_B.weight comes without its layer's A (down) matrix"),
        ({"lora_A.weight": noise(RANK, 31)}, f"4x31 and its partner 32x4, which does not fit {Q}"),
        ({"lora_B.weight": noise(32, 3)}, "4x32 and its partner 32x3, which does not fit"),
        ({"lora_A.weight": noise(0, 32), "lora_B.weight": noise(32, 0)}, "does not fit"),
        ({"lora_A.weight": np.ones((RANK, 32), "<i4")}, "is I32, not floats"),
        ({"lora_B.weight": noise(32, RANK) * np.nan}, "lora_B.weight holds NaN or infinite"),
        ({"diff": noise(32, 32) * np.inf}, "diff holds NaN or infinite"),
        ({"alpha": np.array(np.nan)}, "alpha is NaN or infinite"),
        ({"alpha": noise(2)}, "alpha is not a number"),
        ({"base_layer.weight": noise(33, 32)}, "is 33x32, which does not fit"),
        ({"lora_magnitude_vector": noise(31)}, "is 31, which does not fit"),
        ({"lora_B.bias": noise(32)}, "needs a bias beside"),
        ({"lora_A.other.weight": noise(RANK, 32)}, "two values for one thing"),
        ({"hada_w1_a": noise(2, 2)}, "uses LoHa"),
        ({"lokr_w1": noise(2, 2)}, "uses LoKr"),
        ({"dora_scale": noise(32, 1)}, "uses LyCORIS DoRA"),
        ({"novel_gain": noise(32)}, f"novel_gain is an unknown kind of change to {Q}.weight"),
    ],
)
def test_bad_keys(llama, keys, words):
    lora, _ = peft_lora(Q)
    tensors = lora.tensors | {f"{BASE}{Q}.{key}": value for key, value in keys.items()}
    adapter = Lora({key: value for key, value in tensors.items() if value is not None}).write_peft()
    message = refusal("run", "llama", "--lora", adapter, "-o", "out.gguf")
    assert "adapter_model.safetensors: " in message and words in message


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"peft_type": "IA3"}, "peft_type is IA3"),
        ({"r": 8}, "the rank 8, but it has 4"),
        ({"lora_alpha": "16"}, "lora_alpha must give a number"),
        ({"use_rslora": "yes"}, "use_rslora must be true or false"),
        ({"alpha_pattern": {"(": 1}}, "( is not a usable regular expression"),
        ({"init_lora_weights": "pissa_niter_4"}, "fits a changed copy of the model"),
        ({"layer_replication": [[0, 2]]}, "layer_replication is set"),
    ],
)
def test_bad_settings(llama, settings, words):
    message = refusal("plan", "llama", "--lora", peft_lora(Q)[0].write_peft(**settings))
    assert "adapter_config.json: " in message and words in message


def test_patterns_that_would_take_too_long(llama):
    lora = Lora({f"layer{i}.diff": noise(1) for i in range(1000)})
    adapter = lora.write_peft(alpha_pattern={f"other{i}": 1 for i in range(40000)})
    assert "too many patterns" in refusal("plan", "llama", "--lora", adapter)


def test_files_that_are_not_loras(llama):
    Path("old").mkdir()
    Path("old/adapter_model.bin").write_bytes(b"PK\3\4" + bytes(60))
    for path, words in {
        "old": "PyTorch pickle",
        "old/adapter_model.bin": "PyTorch pickle",
        "llama": "holds no adapter_model.safetensors",
        "llama/model.safetensors": "is not a LoRA",
        gguf_model({"a": noise(2)}): "is a GGUF file",
        "missing.safetensors": "cannot open",
    }.items():
        assert words in refusal("plan", "llama", "--lora", path)


def test_the_lora_is_never_the_output(llama):
    lora = Lora()
    lora.add(Q, SHAPES[Q], KOHYA)
    path = lora.write()
    assert "one of the inputs" in refusal("run", "llama", "--lora", path, "-o", path, "--force")


@pytest.mark.parametrize("mode", ["int8_convrot", "int4_mixed", "w4a8_mixed", "w6a8"])
def test_a_quantized_checkpoint_keeps_its_types_and_its_other_layers(mode):
    names = [f"model.diffusion_model.blocks.{i}.attn.weight" for i in range(4)]
    tensors = {name: bf16(noise(64, 256, seed=i) / 8) for i, name in enumerate(names)}
    source, output = Path("q.safetensors"), Path("out.safetensors")
    flags = ["--type", mode, *(["--mix-ratio", 0.5] if "mixed" in mode else [])]
    write_safetensors(Path("m.safetensors"), tensors)
    types = by_name(quantplan_json("run", "m.safetensors", *flags, "-o", source), "type")
    assert len(set(types.values())) == 1 + ("mixed" in mode) and "BF16" not in types.values()
    lora = Lora()
    changes = {names[i]: lora.add(f"lora_unet_blocks_{i}_attn", (64, 256), KOHYA) for i in (0, 3)}
    report = quantplan_json("run", source, "--lora", lora.write(), "-o", output)
    assert by_name(report, "type") == types

    before, after = read_safetensors(source), read_safetensors(output)
    assert before.keys() == after.keys()
    for name in before:
        assert before[name] == after[name] or ".0." in name or ".3." in name
    decoded, found = merged(source)[0], merged(output)[0]
    for name, change in changes.items():
        error = found[name] - decoded[name] - change
        assert np.sum(error**2) < 0.05 * np.sum(change**2)
