"""Each tensor's predicted KL divergence, against that of a file in which it alone is quantized."""

from pathlib import Path

import numpy as np
import pytest

from support.batch import by_name, noise, refusal
from support.folders import tiny_gpt2, tiny_llama
from support.programs import quantplan_json, warnings_of

SAMPLES = 4
TEXT = ("--calibration", "text.txt", "--samples", SAMPLES)
LAYER = "model.layers.1."
QUERY, VALUE, DOWN = (
    LAYER + role for role in ["self_attn.q_proj", "self_attn.v_proj", "mlp.down_proj"]
)
# A cost is a mean over errors of one size, and in matrices this small a single one strays from it.
MOST_RATIO = 2


@pytest.fixture(autouse=True)
def text(in_scratch_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    letters = np.random.default_rng(0).integers(ord("0"), ord("h"), SAMPLES * 512, np.uint8)
    Path("text.txt").write_bytes(letters.tobytes())


def uneven_llama(tied=False):
    """With sharp attention, and a few large rows in each matrix that a blind sample could miss."""
    folder = tiny_llama(width=128)
    for name, weights in folder.tensors.items():
        if weights.ndim == 1:
            weights[:] = 1
        else:
            weights *= 0.8 if name.endswith(("q_proj.weight", "k_proj.weight")) else 0.5
            weights[5::37] *= 4
    if tied:
        folder.config["tie_word_embeddings"] = True
        del folder.tensors["lm_head.weight"]
    return folder


def predictions(*flags):
    report = quantplan_json("plan", "model", "--bpw", 40, *TEXT, *flags)
    assert report["costs"] == "sensitivity"
    return by_name(report, "predicted_kld")


def cached():
    return {path: path.stat().st_ino for path in Path("cache/quantplan/sensitivity").iterdir()}


@pytest.mark.parametrize(
    ("make", "format_name", "type_name", "layers"),
    [
        (uneven_llama, "gguf", "Q4_0", [QUERY, VALUE, DOWN, "model.embed_tokens", "lm_head"]),
        (lambda: uneven_llama(tied=True), "gguf", "Q5_1", ["model.embed_tokens"]),
        (uneven_llama, "compressed-tensors", "int4", [QUERY]),
        (tiny_gpt2, "bitsandbytes", "nf4", ["h.0.mlp.c_fc"]),
        (tiny_gpt2, "safetensors", "int4", ["h.0.mlp.c_fc", "wpe"]),
    ],
)
def test_a_tensor_costs_what_quantizing_it_alone_does(make, format_name, type_name, layers):
    make().write(Path("model"))
    target = ("--format", format_name)
    predicted = predictions(*target, *(f"--set={layer}={type_name}" for layer in layers))
    method = ("--method", "imatrix", *TEXT) if format_name == "gguf" else ()
    output = "out.gguf" if format_name == "gguf" else "out"
    for layer in layers:
        flags = (*target, "--type", "F32", f"--set={layer}={type_name}", *method)
        types = by_name(quantplan_json("run", "model", *flags, "-o", output, "--force"), "type")
        # A format may make those that are fused with it alike.
        cost = sum(predicted[name] for name in types if types[name] == type_name)
        scoring = ("--text", "text.txt", "--precision", "float32")
        measured = quantplan_json("compare", "model", output, *scoring)["kld"]
        assert 1 / MOST_RATIO < cost / measured < MOST_RATIO, layer


def test_a_tensor_that_never_runs_costs_what_the_blocks_do_for_each_weight():
    folder = tiny_llama(width=64)
    for block in range(2):
        for norm in ["pre_feedforward_layernorm", "post_feedforward_layernorm"]:
            folder.tensors[f"model.layers.{block}.{norm}.weight"] = np.zeros(64, "<f4")
        for norm in ["q_norm", "k_norm"]:
            folder.tensors[f"model.layers.{block}.self_attn.{norm}.weight"] = np.zeros(16, "<f4")
    del folder.tensors["lm_head.weight"]
    folder.config = {
        "model_type": "gemma3",
        "text_config": folder.config | {"head_dim": 16, "query_pre_attn_scalar": 16},
    }
    folder.tensors = {f"language_model.{name}": values for name, values in folder.tensors.items()}
    folder.tensors["vision_tower.out_proj.weight"] = 7 * noise(128, 64)
    folder.write(Path("model"))
    costs = predictions("--format", "safetensors", "--set=*_proj=int4")
    idle = costs.pop("vision_tower.out_proj.weight") / (128 * 64)
    matrices = [name for name in costs if name.endswith("_proj.weight")]
    mean = sum(costs[name] for name in matrices) / sum(folder.tensors[m].size for m in matrices)
    assert idle == pytest.approx(mean, rel=0.1)


def test_threads_batches_and_spilling_change_nothing():
    uneven_llama().write(Path("model"))
    usual = predictions("--set=*_proj=Q4_0", "-j1")
    assert any(usual.values())
    (path,) = cached()
    before = path.read_bytes()
    path.unlink()
    predictions("-j5", "--batch-size=1", "--memory=300KiB")
    assert path.read_bytes() == before


def test_it_is_cached_by_tokens_and_scheme_and_a_corrupt_cache_is_rebuilt():
    tiny_llama(width=64).write(Path("model"))
    flags = ("--format", "compressed-tensors", "--set=*_proj=int4")
    first = predictions(*flags)
    ((path, inode),) = cached().items()
    predictions("--format", "compressed-tensors", "--set=*_proj=int8")
    assert cached() == {path: inode}

    sound = path.read_bytes()
    for corrupt in [sound[:-4], sound[:20] + b"\1" + sound[21:]]:
        path.write_bytes(corrupt)
        assert predictions(*flags) == first
        assert path.read_bytes() == sound
    assert predictions(*flags, "--group-size", 32) != first
    assert predictions(*flags, "--samples", 2) != first
    assert len(cached()) == 3


def test_a_cache_that_cannot_be_written_costs_only_a_warning():
    tiny_llama().write(Path("model"))
    Path("cache").touch()
    report = quantplan_json("plan", "model", "--bpw", 8, *TEXT)
    assert report["predicted_kld"] > 0
    assert "sensitivity" in warnings_of(report)["not-cached"]


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (np.nan, "holds 1 NaN or infinite value, the first at [3, 4]"),
        (3e38, "cannot be calibrated"),
    ],
)
def test_weights_that_cannot_be_run_are_refused(value, words):
    folder = tiny_llama()
    folder.tensors[LAYER + "mlp.up_proj.weight"][3, 4] = value
    folder.tensors[LAYER + "mlp.gate_proj.weight"][3, 4] = 1e30
    folder.write(Path("model"))
    assert words in refusal("plan", "model", "--bpw", 20, *TEXT)


def test_a_type_that_cannot_hold_a_weight_is_not_chosen():
    folder = tiny_llama()
    name = "model.embed_tokens.weight"
    folder.tensors[name][263, 0] = 1e9
    folder.write(Path("model"))
    assert by_name(quantplan_json("plan", "model", "--bpw", 12, *TEXT), "type")[name] == "BF16"
