"""MXFP4 and NVFP4 in each format that holds them, and ComfyUI's scaled FP8."""

import json
from pathlib import Path

import numpy as np
import pytest

from support.batch import by_name, choices, floats_of, gguf_model, llama_folder, noise, refusal
from support.comfyui import marker
from support.files import read_gguf, read_safetensors, write_safetensors
from support.folders import tiny_llama
from support.programs import quantplan, quantplan_json

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

BLOCK = "model.layers.0."
DOWN = BLOCK + "mlp.down_proj.weight"
COMFYUI = ("--format=comfyui", "--family=none", "--force")


def checkpoint(**layers):
    tensors = {f"{name}.weight": weights for name, weights in layers.items()}
    return write_safetensors(Path("m.safetensors"), tensors)


@pytest.mark.parametrize(
    ("source", "flags", "format_name", "type_name"),
    [
        ("folder", "--type=NVFP4", "gguf", "NVFP4"),
        ("folder", "--type=nvfp4 --dtype=BF16", "compressed-tensors", "nvfp4"),
        ("folder", "--type=mxfp4 --format=gguf", "gguf", "MXFP4"),
        ("folder", "--type=mxfp4 -o q.gguf", "gguf", "MXFP4"),
        ("folder", "--type=MXFP4 --dtype=BF16 -o q/", "compressed-tensors", "mxfp4"),
        ("folder", "--type=Q8_0 --set=down_proj=nvfp4", "gguf", "NVFP4"),
        ("folder", "--type=fp8 --set=down_proj=NVFP4 --dtype=BF16", "compressed-tensors", "nvfp4"),
        ("folder", "--type=Q3_K_S --pure --mix-type=nvfp4 --mix-ratio=1", "gguf", "NVFP4"),
        ("gguf", "--type=nvfp4", "gguf", "NVFP4"),
        ("file", "--type=nvfp4 --family=none", "comfyui", "nvfp4"),
        ("file", "--type=NVFP4 --family=none -o q.safetensors", "comfyui", "nvfp4"),
    ],
)
def test_either_spelling_serves_in_each_format(source, flags, format_name, type_name):
    tensors = {DOWN: noise(32, 64)}
    makers = {
        "folder": llama_folder,
        "gguf": lambda: gguf_model(tensors),
        "file": lambda: write_safetensors(Path("m.safetensors"), tensors),
    }
    done = quantplan_json("run", makers[source](), *flags.split())
    assert (done["format"], by_name(done, "type")[DOWN]) == (format_name, type_name)
    assert done["warnings"] == []


@pytest.mark.parametrize(
    ("flags", "output", "most_error"),
    [
        ("--type=MXFP4", "q.gguf", 0.014),
        ("--type=NVFP4", "q.gguf", 0.008),
        ("--type=mxfp4", "q", 0.014),
        ("--type=nvfp4 --mix-ratio=0.3", "q", 0.008),
        ("--type=nvfp4 --bpw=9", "q", 0.008),
        ("--type=nvfp4 --format=comfyui --family=none", "q.safetensors", 0.008),
        ("--type=fp8 --format=comfyui --family=none", "q.safetensors", 0.0008),
    ],
)
def test_a_manifests_result_has_the_planned_size_and_error(flags, output, most_error):
    source = llama_folder(width=192)
    plan = quantplan_json("plan", source, *flags.split(), "--measure", "-o", "plan.yaml")
    quantplan("run", "plan.yaml", "-o", output)
    weights = Path(output, "model.safetensors") if output == "q" else Path(output)
    assert weights.stat().st_size == plan["bytes"]
    errors = by_name(quantplan_json("compare", source, output), "nmse")
    assert errors == pytest.approx(by_name(plan, "nmse"), rel=1e-4)
    assert 0 < max(errors.values()) < most_error
    stored = set(by_name(quantplan_json("inspect", output), "type").values())
    assert stored == set(by_name(plan, "type").values())


def test_layers_that_vllm_fuses_share_their_global_scales(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    folder = tiny_llama(1, width=64)
    for name, factor in {"self_attn.k_proj": 40, "mlp.up_proj": 1 / 40}.items():
        folder.tensors[f"{BLOCK}{name}.weight"] *= factor
    flags = ["--type=nvfp4", "--activations=static", "--samples=1", "--measure"]
    done = quantplan_json("run", folder.write(Path("llama")), *flags, "-o", "q")
    assert max(by_name(done, "nmse").values()) < 0.008

    tensors = read_safetensors(Path("q/model.safetensors"))
    for kind in ["weight_global_scale", "input_global_scale"]:
        scales = {
            name.split(".")[-2].removesuffix("_proj"): tensor.array().item()
            for name, tensor in tensors.items()
            if name.endswith(kind)
        }
        assert scales["q"] == scales["k"] == scales["v"] != scales["o"]
        assert scales["gate"] == scales["up"]


@pytest.mark.parametrize(
    ("flags", "inputs", "warning"),
    [
        ("--type=mxfp4 --activations=dynamic", True, None),
        ("--type=mxfp4 --activations=static", True, "its activations are dynamic"),
        ("--type=nvfp4 --activations=dynamic", False, "ask for --activations static"),
        ("--type=nvfp4 --scheme=dynamic", False, "cannot store scheme dynamic"),
        ("--type=nvfp4 --group-size=32", False, "groups of 16"),
        ("--type=mxfp4 --range=entropy", False, "those of minmax"),
        ("--type=mxfp4 --dtype=F16", False, "add --dtype BF16"),
    ],
)
def test_what_the_types_cannot_grant_is_told(flags, inputs, warning):
    done = quantplan_json("run", llama_folder(width=64), "--dtype=BF16", *flags.split(), "-o", "q")
    assert [warning in line for line in done["warnings"]] == ([True] if warning else [])
    config = json.loads(Path("q/config.json").read_text())["quantization_config"]
    assert bool(config["config_groups"]["group_0"]["input_activations"]) == inputs


@pytest.mark.parametrize(
    ("tail", "part", "words"),
    [
        ("weight_global_scale", None, "lacks its tensor"),
        ("weight_global_scale", np.zeros(1, "<f4"), "NaN or infinite"),
        ("weight_scale", noise(64, 8), "weight_scale is F32 64x8"),
        ("weight_packed", np.zeros((64, 60), np.uint8), "fit no scheme"),
        ("weight_packed", np.zeros(64, np.uint8), "is no matrix"),
    ],
)
def test_a_damaged_layer_is_refused(tail, part, words):
    quantplan("run", llama_folder(width=64), "--type=nvfp4", "-o", "q")
    path = Path("q/model.safetensors")
    tensors = read_safetensors(path) | {DOWN.removesuffix("weight") + tail: part}
    write_safetensors(path, {name: one for name, one in tensors.items() if one is not None})
    assert words in refusal("run", "q", "--type=F32", "-o", "floats.safetensors")


@pytest.mark.parametrize("mix", ["--mix-ratio=0.5", "--bpw=15.5"])
@pytest.mark.parametrize(("method", "partner"), [("rtn", "fp8"), ("gptq", "int8")])
def test_they_mix_with_a_type_that_the_method_serves(mix, method, partner, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").resolve()))
    flags = ["--type=nvfp4", mix, f"--method={method}", "--samples=1", "-o", "q"]
    done = quantplan_json("run", llama_folder(width=64), *flags)
    assert set(by_name(done, "type").values()) == {"F32", "nvfp4", partner}


def test_budgets_for_gguf_choose_neither():
    plan = quantplan_json("plan", llama_folder(width=64), "--bpw=5.4")
    assert not {"MXFP4", "NVFP4"} & set(by_name(plan, "type").values())


def test_shapes_that_do_not_fit_fall_back():
    source = checkpoint(odd=noise(32, 40), short=noise(24, 96), whole=noise(32, 64))
    assert choices(source, "--type=nvfp4", "--family=none") == {
        "odd.weight": ("fp8", "fallback"),
        "short.weight": ("fp8", "fallback"),
        "whole.weight": ("nvfp4", "preset"),
    }
    assert choices(source, "--type=NVFP4")["short.weight"] == ("IQ4_NL", "fallback")


def test_a_preset_for_experts_warns_of_a_model_without_them():
    plan = quantplan_json("plan", llama_folder(width=64), "--type=MXFP4_MOE")
    assert by_name(plan, "type")[DOWN] == "Q8_0" and "has no experts" in plan["warnings"][0]


@pytest.mark.parametrize("type_name", ["nvfp4", "fp8"])
def test_zeros_and_extreme_weights_are_kept(type_name):
    layers = {
        "zeros": 0 * noise(16, 32),
        "tiny": 1e-9 * noise(16, 32),
        "huge": 1e13 * noise(16, 32),
    }
    quantplan("run", checkpoint(**layers), "--type", type_name, *COMFYUI, "-o", "q.safetensors")
    decoded = floats_of("q.safetensors")
    for name, weights in layers.items():
        miss = decoded[f"{name}.weight"].astype(float) - weights
        assert np.linalg.norm(miss) <= 0.1 * np.linalg.norm(weights.astype(float))


def test_weights_beyond_reach_are_refused():
    source = checkpoint(fc=np.full((16, 64), 3000, np.float32))
    assert "NVFP4 holds at most 2688" in refusal("run", source, "--type=NVFP4", "-o", "q.gguf")
    source = checkpoint(fc=np.full((16, 64), np.inf, np.float32))
    assert "infinite" in refusal("run", source, "--type=nvfp4", "-o", "q.safetensors")


def test_a_tall_layer_is_written_and_read_in_several_spans():
    weights = noise(128 * 90 + 16, 48)
    quantplan("run", checkpoint(fc=weights), "--type=nvfp4", *COMFYUI, "-o", "q.safetensors")
    misses = ((floats_of("q.safetensors")["fc.weight"] - weights) ** 2).mean(axis=1)
    assert misses.max() < 0.03


@pytest.mark.parametrize("type_name", ["nvfp4", "fp8"])
def test_comfyuis_layers_are_copied_with_their_input_scales(type_name):
    quantplan("run", checkpoint(fc=noise(48, 80)), "--type", type_name, *COMFYUI, "-o", "q.sft")
    tensors = read_safetensors(Path("q.sft")) | {"fc.input_scale": np.array(0.5, "<f4")}
    source = write_safetensors(Path("scaled.safetensors"), tensors)
    quantplan("run", source, "--type", type_name, *COMFYUI, "-o", "again.safetensors")
    assert read_safetensors(Path("again.safetensors")) == read_safetensors(source)


def test_fp8_without_a_marker_gets_one():
    quantplan("run", checkpoint(fc=noise(8, 40)), "--type=fp8", *COMFYUI, "-o", "q.safetensors")
    new = read_safetensors(Path("q.safetensors"))
    old = {"fc.weight": new["fc.weight"], "fc.scale_weight": new["fc.weight_scale"]}
    quantplan("run", write_safetensors(Path("old.sft"), old), "--type=fp8", *COMFYUI, "-o", "a.sft")
    again = read_safetensors(Path("a.sft"))
    assert again.keys() == new.keys()
    expected = json.loads(marker(format="float8_e4m3fn").tobytes())
    assert json.loads(bytes(again["fc.comfy_quant"].data)) == expected


def test_compare_applies_the_scales_beside_a_ggufs_weights():
    factors = {"blk.0.ffn_up": np.float32([0.001]), "blk.0.ffn_up_exps": np.float32([0.5, 0.01])}
    raw = {"blk.0.ffn_up": noise(8, 64), "blk.0.ffn_up_exps": noise(2, 8, 64)}
    source = gguf_model({f"{name}.weight": weights for name, weights in raw.items()})
    quantplan("run", source, "--type=NVFP4", "-o", "raw.gguf")
    scales = {f"{name}.scale": factor for name, factor in factors.items()}
    scaled = gguf_model(read_gguf(Path("raw.gguf")).tensors | scales, "scaled.gguf")
    original = gguf_model({f"{name}.weight": (raw[name].T * factors[name]).T for name in raw})
    errors = by_name(quantplan_json("compare", original, scaled), "nmse")
    assert len(errors) == 2 and max(errors.values()) < 0.01
