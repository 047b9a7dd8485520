"""MXFP4 and NVFP4 in each format that holds them, and ComfyUI's scaled FP8."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from support.batch import by_name, choices, floats_of, gguf_model, llama_folder, noise, refusal
from support.comfyui import marker
from support.files import read_gguf, read_safetensors, write_gguf, write_safetensors
from support.folders import tiny_llama
from support.programs import quantplan, quantplan_json

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

BLOCK = "model.layers.0."
DOWN = BLOCK + "mlp.down_proj.weight"
UP = BLOCK + "mlp.up_proj.weight"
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
    plan = quantplan_json(
        "plan", source, *flags.split(), "--method=rtn", "--measure", "-o", "plan.yaml"
    )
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
        ("--type=mxfp4 --activations=static", True, "dynamic-activations"),
        ("--type=nvfp4 --activations=dynamic", False, "float-activations"),
        ("--type=nvfp4 --scheme=dynamic", False, "scheme-changed"),
        ("--type=nvfp4 --group-size=32", False, "scheme-changed"),
        ("--type=mxfp4 --range=entropy", False, "range-changed"),
        ("--type=mxfp4 --dtype=F16", False, "needs-bf16"),
    ],
)
def test_what_the_types_cannot_grant_is_told(flags, inputs, warning):
    done = quantplan_json("run", llama_folder(width=64), "--dtype=BF16", *flags.split(), "-o", "q")
    assert done["warning_ids"] == ([warning] if warning else [])
    assert "--group-size" not in flags or "groups of 16" in done["warnings"][0]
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
    assert by_name(plan, "type")[DOWN] == "Q8_0" and plan["warning_ids"][0] == "no-experts"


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


def converted_by_llama_cpp():
    """NVFP4 with both kinds of scale, and the weights that it stands for."""
    factors = {"blk.0.ffn_up": np.float32([0.001]), "blk.0.ffn_up_exps": np.float32([0.5, 0.01])}
    raw = {"blk.0.ffn_up": noise(8, 64), "blk.0.ffn_up_exps": noise(2, 8, 64)}
    source = gguf_model({f"{name}.weight": weights for name, weights in raw.items()})
    quantplan("run", source, "--type=NVFP4", "-o", "raw.gguf")
    scales = {f"{name}.scale": factor for name, factor in factors.items()}
    scales |= {f"{name}.input_scale": 3 * factor for name, factor in factors.items()}
    scaled = gguf_model(read_gguf(Path("raw.gguf")).tensors | scales, "scaled.gguf")
    return scaled, gguf_model({f"{name}.weight": (raw[name].T * factors[name]).T for name in raw})


def test_a_ggufs_scales_are_applied_wherever_it_is_read():
    scaled, original = converted_by_llama_cpp()
    quantplan("run", scaled, "--type=Q8_0", "-o", "q8.gguf")
    quantplan("run", scaled, "--type=F32", "-o", "plain.safetensors")
    quantplan("run", "plain.safetensors", "--type=F32", "-o", "plain.gguf")
    quantplan("llama-quantize", "--allow-requantize", scaled, "drop-in.gguf", "Q8_0")
    for result in (scaled, "q8.gguf", "plain.gguf", "drop-in.gguf"):
        errors = by_name(quantplan_json("compare", original, result), "nmse")
        assert len(errors) == 2 and max(errors.values()) < 0.01
    assert len(read_gguf(Path("q8.gguf")).tensors) == 2
    assert read_gguf(Path("drop-in.gguf")).tensors.keys() == read_gguf(scaled).tensors.keys()
    sizes = by_name(quantplan_json("inspect", scaled), "bytes")
    assert sizes == {"blk.0.ffn_up.weight": 288 + 8, "blk.0.ffn_up_exps.weight": 576 + 16}


def test_copied_blocks_keep_their_scales_or_their_lack_of_any():
    scaled, _ = converted_by_llama_cpp()
    quantplan("llama-quantize", small_weights(), "bare.gguf", "F32")
    flags = ["--tensor-type", "attn=nvfp4", "bare.gguf", "unscaled.gguf", "Q8_0"]
    quantplan("llama-quantize", *flags)
    assert not scales_in("unscaled.gguf")
    for source in (scaled, Path("unscaled.gguf")):
        done = quantplan_json("run", source, "--no-quantize", "--force", "-o", "copy.gguf")
        assert read_gguf(Path("copy.gguf")).tensors == read_gguf(source).tensors
        assert Path("copy.gguf").stat().st_size == done["bytes"]


def small_weights():
    folder = tiny_llama(1, width=64)
    for name, weights in folder.tensors.items():
        folder.tensors[name] = weights / 50 if weights.ndim == 2 else weights + 1
    return folder.write(Path("small"))


def scales_in(path):
    return {name for name in read_gguf(Path(path)).tensors if name.endswith("scale")}


@pytest.mark.parametrize("method", ["rtn", "imatrix", "awq", "gptq", "best"])
def test_small_weights_lose_no_more_than_others_in_gguf(method):
    source, flags = small_weights(), ["--type=NVFP4", f"--method={method}", "--samples=2"]
    done = quantplan_json("run", source, *flags, "--measure", "-o", "q.gguf")
    assert Path("q.gguf").stat().st_size == done["bytes"]
    assert len(scales_in("q.gguf")) == 7
    errors = by_name(quantplan_json("compare", source, "q.gguf"), "nmse")
    # Without a scale they lose 2.3%. Calibration adds to this error, to lessen that of the outputs.
    if method != "awq":  # which moves the weights
        assert 0 < errors[UP] < (0.007 if method == "rtn" else 0.017)
        assert errors[UP] == pytest.approx(by_name(done, "nmse")[UP], rel=1e-4)


def test_scales_are_reused_with_their_blocks():
    source = small_weights()
    quantplan("run", source, "--type=NVFP4", "-o", "old.gguf")
    flags = ["--type=NVFP4", "--set=q_proj=Q8_0"]
    quantplan("run", source, *flags, "-o", "fresh.gguf")
    done = quantplan_json("run", source, *flags, "--reuse=old.gguf", "-o", "new.gguf")
    assert done["warnings"] == []
    assert Path("new.gguf").read_bytes() == Path("fresh.gguf").read_bytes()


def test_a_multi_token_head_and_unknown_architectures_get_no_scales():
    tensors = {
        f"{name}.weight": noise(8, 64) for name in ["blk.0.ffn_up", "blk.1.ffn_up", "output"]
    }
    for architecture, expected in [("qwen35", {"blk.0.ffn_up.scale"}), ("new", set())]:
        counts = {"block_count": np.uint32(2), "nextn_predict_layers": np.uint32(1)}
        keys = {f"{architecture}.{key}": count for key, count in counts.items()}
        source = write_gguf(Path("m.gguf"), {"general.architecture": architecture} | keys, tensors)
        quantplan("run", source, "--type=NVFP4", "--pure", "--force", "-o", "q.gguf")
        assert scales_in("q.gguf") == expected


def test_a_tied_embedding_is_never_nvfp4():
    source = llama_folder(tied=True)
    done = quantplan_json("plan", source, "--type=NVFP4", "--pure")
    assert by_name(done, "type")["model.embed_tokens.weight"] == "Q6_K"
    assert done["warning_ids"][0] == "type-replaced"
    assert "aborts on a tied" in refusal("run", source, "--type=Q8_0", "--set=embed_tokens=NVFP4")


def test_gguf_takes_no_static_activations():
    done = quantplan_json("plan", small_weights(), "--type=NVFP4", "--activations=static")
    assert done["warning_ids"] == ["no-effect"]
    assert re.match("--activations .* input_scale", done["warnings"][0])
