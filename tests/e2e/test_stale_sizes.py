"""A folder whose config is out of date, or whose tensors are in MLX's layout, converts as the
folder that it was made from."""

from pathlib import Path

import numpy as np
import pytest

from support.batch import refusal
from support.files import files_of
from support.folders import convert, tiny_gpt2, tiny_llama, tiny_mixture
from support.hybrids import tiny_qwen35
from support.kinds import tiny_qwen3

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def outputs(folder):
    """As a GGUF and as a folder; and the warnings."""
    source = folder.write(Path("model"))
    warnings = convert(source, Path("out.gguf"))
    convert(source, Path("out"), type_name="int8")
    kept = {name: files_of("out")[name] for name in ("config.json", "model.safetensors")}
    return (Path("out.gguf").read_bytes(), kept), warnings


@pytest.mark.parametrize(
    "make, key, value",
    [
        (tiny_llama, "vocab_size", 256),
        (tiny_llama, "vocab_size", 32000),
        (tiny_llama, "intermediate_size", 48),
        (tiny_llama, "num_key_value_heads", 4),
        (tiny_llama, "num_hidden_layers", 4_000_000_000),
        (tiny_qwen3, "head_dim", 128),
        (tiny_qwen3, "num_attention_heads", 8),
        (tiny_mixture, "intermediate_size", 32),
        (tiny_gpt2, "n_positions", 1024),
        (tiny_qwen35, "vocab_size", 248320),
    ],
)
def test_the_tensors_correct_a_size(make, key, value):
    folder = make()
    expected, warnings = outputs(folder)
    assert "stale-size" not in warnings
    folder.config[key] = value
    found, warnings = outputs(folder)
    assert found == expected and f"{key} is {value}," in warnings["stale-size"]


@pytest.mark.parametrize("flaw", ["gap", "no end", "width"])
def test_what_the_tensors_leave_open_is_refused(flaw):
    folder = tiny_llama(blocks=3)
    lost = {"gap": ("model.layers.1.",), "no end": ("model.layers.2.", "model.norm."), "width": ()}
    folder.tensors = {n: t for n, t in folder.tensors.items() if not n.startswith(lost[flaw])}
    if flaw == "width":
        folder.config |= {"hidden_size": 64, "vocab_size": 300}
    message = refusal("run", folder.write(Path("model")), "-o", "out.gguf")
    assert "config.json" in message and "download" not in message and "is used" not in message


@pytest.mark.parametrize("experts", [False, True])
def test_qwen35_as_mlx_saves_it(experts):
    folder = tiny_qwen35(experts=experts)
    kind = folder.config["model_type"].removesuffix("_text")
    folder.config = {"model_type": kind, "text_config": folder.config}
    norms = "layernorm.weight", "model.norm.weight", "q_norm.weight", "k_norm.weight"
    patches = np.arange(4 * 3 * 2 * 5 * 5, dtype="<f4").reshape(4, 3, 2, 5, 5)
    original = {"model.visual.patch_embed.proj.weight": patches}
    saved = {"vision_tower.patch_embed.proj.weight": np.moveaxis(patches, 1, -1).copy()}
    for name, values in folder.tensors.items():
        values = np.round(values * 1024) / 1024  # so that adding 1 is exact
        original[name.replace("model.", "model.language_model.")] = values
        moved = np.moveaxis(values, 1, -1).copy() if "conv1d" in name else values
        saved[f"language_model.{name}"] = moved + 1 if name.endswith(norms) else moved
    folder.tensors = {name: values + np.float32(0) for name, values in original.items()}
    expected, _ = outputs(folder)
    folder.tensors = {name: values + np.float32(0) for name, values in saved.items()}
    assert outputs(folder)[0] == expected
