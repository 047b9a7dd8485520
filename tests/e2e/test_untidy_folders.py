"""Folders as trainers and other tools leave them give the same output as tidy ones."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from support.files import files_of, read_safetensors, stored, write_safetensors
from support.folders import Folder, convert, tiny_llama
from support.programs import quantplan, quantplan_json
from support.terminal import Terminal

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

INDEX = "model.safetensors.index.json"
DOWN = "model.layers.1.mlp.down_proj.weight"


def llama() -> Folder:
    folder = tiny_llama(width=64)
    folder.config["architectures"] = ["LlamaForCausalLM"]
    return folder


def assert_converts_as_tidy(source: Path | str = "m") -> None:
    convert(llama().write(Path("tidy")), Path("wanted"), type_name="int8")
    convert(source, Path("got"), type_name="int8")
    assert files_of("got") == files_of("wanted")


def refusal(source: Path | str = "m") -> str:
    return quantplan("run", source, "--type", "int8", "-o", "got", status=1).stderr


def write_index(weight_map: dict[str, str]) -> None:
    Path("m", INDEX).write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))


def spread(names: Any, numbers: range, count: int) -> dict[str, str]:
    return {
        name: f"model-{numbers[i % len(numbers)]:05}-of-{count:05}.safetensors"
        for i, name in enumerate(names)
    }


def write_sharded(folder: Folder, numbers: range = range(1, 3)) -> dict[str, str]:
    """Writes it to m with no index, and returns the weight map."""
    (folder.write(Path("m")) / "model.safetensors").unlink()
    weight_map = spread(folder.tensors, numbers, numbers[-1])
    for file in set(weight_map.values()):
        tensors = {name: t for name, t in folder.tensors.items() if weight_map[name] == file}
        write_safetensors(Path("m", file), tensors)
    return weight_map


@pytest.mark.parametrize("stale", ["shards gone", "shards left", "other names", "not JSON"])
def test_the_single_file_is_read_whatever_the_index_says(stale: str) -> None:
    old = llama()
    old.tensors[DOWN] = np.ones_like(old.tensors[DOWN])
    write_index(write_sharded(old))
    if stale == "shards gone":
        for shard in Path("m").glob("model-*"):
            shard.unlink()
    elif stale == "other names":
        write_index(dict.fromkeys([DOWN, "model.layers.1.mlp.fc.weight"], "model.safetensors"))
    elif stale == "not JSON":
        Path("m", INDEX).write_text("")
    llama().write(Path("m"))
    assert_converts_as_tidy()


@pytest.mark.parametrize("stale", ["resharded", "moved", "extra names", "other names"])
def test_shards_are_read_past_a_stale_index(stale: str) -> None:
    weight_map = write_sharded(llama())
    absent = [
        "model.layers.0.self_attn.rotary_emb.inv_freq",
        "model.layers.2.mlp.down_proj.weight",
        "visual.patch_embed.proj.weight",
    ]
    write_index(
        {
            "resharded": spread(weight_map, range(1, 6), 5),
            "moved": spread(weight_map, range(2, 0, -1), 2),
            "extra names": weight_map | spread(absent, range(1, 3), 2),
            "other names": {f"module.{name}": file for name, file in weight_map.items()},
        }[stale]
    )
    assert_converts_as_tidy()


def test_a_weight_that_no_shard_holds_is_refused_unless_it_is_tied() -> None:
    folder = llama()
    del folder.tensors["lm_head.weight"]
    weight_map = write_sharded(folder)
    write_index({**weight_map, "lm_head.weight": weight_map[DOWN]})
    assert "stale-index" in convert("m", Path("tied"), type_name="int8")
    del folder.tensors[DOWN]
    write_sharded(folder)
    assert f"puts tensor {DOWN} in" in refusal()


def test_an_index_is_not_stale_because_its_shards_have_not_arrived() -> None:
    folder = llama()
    (folder.write(Path("m")) / "model.safetensors").rename("m/consolidated.safetensors")
    write_index(spread(folder.tensors, range(1, 3), 2))
    assert "model-00001-of-00002.safetensors: is missing" in refusal()


@pytest.mark.parametrize("first", [0, 1])
def test_shards_need_no_index(first: int) -> None:
    write_sharded(llama(), range(first, 3))
    assert_converts_as_tidy()
    assert_converts_as_tidy(f"m/model-{first:05}-of-00002.safetensors")


def test_the_config_may_name_the_weights() -> None:
    folder = llama()
    folder.config["transformers_weights"] = "tuned.safetensors"
    (folder.write(Path("m")) / "model.safetensors").rename("m/tuned.safetensors")
    write_safetensors(Path("m/model.safetensors"), {DOWN: folder.tensors[DOWN]})
    assert_converts_as_tidy()


W8A8 = {"num_bits": 8, "type": "int", "symmetric": True, "strategy": "channel"}
STALE_SECTIONS = [
    {"quantization_config": {"quant_method": "bitsandbytes", "load_in_8bit": True}},
    {"quantization_config": {"quant_method": "awq", "bits": 4, "version": "gemv"}},
    {"quantization_config": {"quant_method": "gptq", "bits": 3, "desc_act": True}},
    {"quantization_config": {"quant_method": "fp8", "activation_scheme": "dynamic"}},
    {"quantization_config": {"quant_method": "mxfp4"}},
    {"quantization": {"group_size": 64, "bits": 4}, "quantization_config": {"bits": 4}},
    {
        "quantization_config": {
            "quant_method": "compressed-tensors",
            "format": "int-quantized",
            "config_groups": {
                "a": {"targets": ["Linear"], "weights": W8A8, "input_activations": W8A8}
            },
        }
    },
]


@pytest.mark.parametrize("section", STALE_SECTIONS)
def test_a_quantization_config_over_floats_is_dropped(section: dict[str, Any]) -> None:
    folder = llama()
    folder.config |= section
    folder.write(Path("m"))
    assert_converts_as_tidy()


def test_a_nested_quantization_config_does_not_reach_the_output() -> None:
    folder = llama()
    stale = STALE_SECTIONS[0]
    folder.config |= {"text_config": stale, "thinker_config": {"vision_config": stale}}
    folder.tensors["model.position_ids"] = np.arange(8).reshape(1, 8)
    convert(folder.write(Path("m")), Path("got"), type_name="int8")
    assert "bitsandbytes" not in Path("got/config.json").read_text()


def test_floats_that_are_quantized_as_they_run_are_refused() -> None:
    folder = llama()
    folder.config["quantization_config"] = {"quant_method": "bitnet", "quantization_mode": "online"}
    assert "bitnet" in refusal(folder.write(Path("m")))


def renamed(pattern: str, replacement: str) -> Folder:
    folder = llama()
    folder.tensors = {re.sub(pattern, replacement, n): t for n, t in folder.tensors.items()}
    return folder


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        ("^", "module._orig_mod."),
        ("^", "_forward_module.model."),
        (r"^model\.", "model.module."),
        (r"\d\.", r"\g<0>_fsdp_wrapped_module._checkpoint_wrapped_module."),
        (r"^(.*?)(_proj)?\.weight", r"base_model.model.\1\2.base_layer.weight"),
    ],
)
def test_wrappers_leave_no_trace(pattern: str, replacement: str) -> None:
    renamed(pattern, replacement).write(Path("m"))
    assert_converts_as_tidy()


def test_a_models_own_module_keeps_its_name() -> None:
    tensors = dict.fromkeys(["module.weight", "stage.module.weight"], np.ones((4, 64), "<f4"))
    report = quantplan_json("inspect", write_safetensors(Path("m.safetensors"), tensors))
    assert {tensor["name"] for tensor in report["tensors"]} == set(tensors)


def test_wrappers_that_hide_something_are_refused() -> None:
    folder = renamed(r"^(.*)\.weight", r"base_model.model.\1.base_layer.weight")
    factor = "base_model.model.lm_head.lora_A.tuned.weight"
    folder.tensors[factor] = np.ones((2, 64), "<f4")
    assert "merge_and_unload" in refusal(folder.write(Path("m")))
    folder = llama()
    folder.tensors[f"_orig_mod.{DOWN}"] = folder.tensors[DOWN]
    assert f"{DOWN} twice" in refusal(folder.write(Path("m")))


def with_masks() -> tuple[Folder, dict[str, Any]]:
    causal = np.triu(np.full((64, 64), -np.inf, "<f4"), 1)
    masks = {
        "masked_bias": np.array(-np.inf, "<f2"),
        "bias": causal.reshape(1, 1, 64, 64),
        "causal_mask": causal,
        "input_max": np.array([np.inf], "<f4"),
    }
    masks = {f"model.layers.0.self_attn.{name}": values for name, values in masks.items()}
    folder = llama()
    folder.tensors |= masks
    return folder, masks


@pytest.mark.parametrize(
    "flags",
    [
        ["--type=int8"],
        ["--type=nf4"],
        ["--format=mlx", "--type=int4"],
        ["--format=safetensors", "--type=int4"],
        ["--format=mlx", "--bpw=16"],
    ],
)
def test_a_buffer_keeps_its_infinities(flags: list[str]) -> None:
    folder, masks = with_masks()
    output = quantplan_json("run", folder.write(Path("m")), *flags)["output"]
    written = read_safetensors(Path(output))
    for name, values in masks.items():
        assert np.array_equal(written[name].array(), stored(values).array())
    assert 0 < quantplan_json("compare", "m", output)["mean_nmse"] < 0.02


def test_the_planner_shows_a_buffers_figures(terminal: Terminal) -> None:
    terminal.start(with_masks()[0].write(Path("m")).resolve(), "--type=int8")
    terminal.wait_for(re.compile(r"error 0\.\d+%"))
    terminal.type("/causal_mask")
    terminal.press("Enter")
    terminal.wait_for("causal_mask · 64×64", "rmse 0")


def test_a_buffer_does_not_spoil_a_measurement() -> None:
    source = with_masks()[0].write(Path("m"))
    assert 0 < quantplan_json("plan", source, "--type=int8", "--measure")["mean_nmse"] < 1e-3


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("model.norm.weight", -np.inf),
        ("model.layers.0.self_attn.q_proj.bias", -np.inf),
        ("model.layers.0.self_attn.masked_bias", np.nan),
    ],
)
def test_infinite_weights_and_nan_are_refused(name: str, value: float) -> None:
    folder = llama()
    folder.tensors[name] = np.full(64, value, "<f4")
    message = refusal(folder.write(Path("m")))
    assert f"{name} holds 64 NaN or infinite" in message and "download" not in message
