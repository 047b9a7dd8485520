"""Inputs that have broken other quantizers, in the formats other than GGUF and in the planner.

test_weights.py and test_sources.py have them for GGUF on the command line.
"""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest

from support.batch import DOWN, UP, floats_of, gguf_model, noise, refusal
from support.files import (
    Stored,
    bf16,
    hole,
    read_safetensors,
    stored,
    write_imatrix,
    write_safetensors,
)
from support.folders import Folder, tiny_llama, tiny_mixture
from support.programs import quantplan, quantplan_json

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

LAYER = "model.layers.0.mlp.up_proj.weight"
CODINGS = [
    "safetensors affine4",
    "safetensors int4 --double-quant",
    "safetensors int8 --granularity=per_tensor",
    "compressed-tensors int4 --scheme=asymmetric",
    "compressed-tensors int8",
    "compressed-tensors fp8",
    "awq int4",
    "bitsandbytes nf4 --double-quant",
    "bitsandbytes fp4",
    "bitsandbytes int8",
    "mlx affine4",
    "comfyui int8",
    "comfyui int8_convrot",
    "comfyui w4a4",
    "comfyui w4a8",
    "comfyui w6a8",
]


def conversion(coding, weights, others=None):
    """The arguments that quantize the weights as LAYER, which end with the output."""
    target, type_name, *flags = coding.split()
    source = Folder({"model_type": "llama"}, {LAYER: weights, **(others or {})}).write(Path("m"))
    if target == "comfyui":
        source, flags = source / "model.safetensors", [f"--set=up_proj={type_name}"]
    else:
        flags.append(f"--type={type_name}")
    output = "out.safetensors" if target == "comfyui" else "out"
    return ["run", source, f"--format={target}", *flags, "--force", "-o", output]


@pytest.mark.parametrize("coding", CODINGS)
def test_zeros_tiny_values_and_carried_tensors(coding):
    weights = noise(64, 512)
    weights[0] = weights[1, :256] = 0
    weights[2:5] *= np.array([[1e-20], [1e-30], [1e-42]], np.float32)
    carried = {
        "model.conv.weight": noise(4, 2, 3, 3),
        "model.scale": np.array(2.5, np.float32),
        "model.empty.weight": noise(0, 256),
        "model.position_ids": np.arange(512).reshape(2, 256),
    }
    command = conversion(coding, weights, carried)
    quantplan(*command)
    written = read_safetensors(Path(command[-1]))
    for name, values in carried.items():
        assert written[name].shape == values.shape
        assert np.allclose(written[name].array(), values, rtol=2**-8, atol=0)
    assert written["model.position_ids"] == stored(carried["model.position_ids"])
    for name, part in written.items():
        assert part.type not in ("F32", "F16", "BF16") or np.isfinite(part.array()).all(), name
    decoded = floats_of(command[-1])[LAYER]
    assert not decoded[0].any() and not decoded[1, :256].any()
    assert np.abs(decoded[2:5]).max() < 0.05
    assert 0.9 < np.corrcoef(decoded[5:].ravel(), weights[5:].ravel())[0, 1] < 1

    quantplan(*conversion(coding, weights * 0))
    assert not floats_of(command[-1])[LAYER].any()


@pytest.mark.parametrize("coding", CODINGS)
def test_huge_values_are_kept_or_refused_and_nan_is_located(coding):
    for size in 1e7, 5e13, 5e37:
        source = bf16(noise(64, 256) * np.float32(size))
        command = conversion(coding, source)
        if size > 2**48 or coding == "awq int4":  # whose scales must be F16
            line = refusal(*command)
            assert LAYER in line and "BF16" in line
            continue
        quantplan(*command)
        error = floats_of(command[-1])[LAYER].astype(float) - source.array()
        assert np.sqrt(np.mean(error**2)) < 0.2 * size

    weights = noise(64, 256)
    weights[9, 17], weights[10, 0] = np.nan, -np.inf
    line = refusal(*conversion(coding, weights))
    assert f"{LAYER} holds 2 NaN or infinite values, the first at [9, 17]" in line


def test_a_tensor_named_as_a_part_of_another_is_refused():
    command = conversion("safetensors int4", noise(64, 256))
    quantplan(*command)
    part = next(name for name in read_safetensors(Path("out")) if name.endswith("scales"))
    source = gguf_model({LAYER: noise(64, 256), part: noise(4)})
    line = refusal("plan", source, "--format=safetensors", "--type=int4")
    assert f"two tensors named {part}" in line
    assert quantplan_json("plan", source, "--format=safetensors", "--type=F16")["tensors"]


def test_two_tensors_that_the_export_names_alike_are_refused():
    folder = tiny_mixture()
    folder.tensors |= tiny_mixture(fused=True).tensors
    line = refusal("plan", folder.write(Path("both")), "--type=int4")
    assert "two tensors named model.layers.0.block_sparse_moe." in line

    source = gguf_model({f"blk.{block}.ffn_up.weight": noise(8, 32) for block in ["0", "1", "01"]})
    line = refusal("plan", source, "--type=Q8_0", "--prune-layers=0")
    assert "two tensors named blk.0.ffn_up.weight" in line


def write_bad_sources():
    """Returns what is to be said of each."""
    weights = {"a.weight": noise(8, 256)}
    Path("pointer.gguf").write_text("version https://git-lfs.github.com/spec/v1\n")
    Path("pickle.ckpt").write_bytes(pickle.dumps({}, protocol=2))
    short = write_safetensors(Path("short.safetensors"), weights)
    short.write_bytes(short.read_bytes()[:-8])
    write_safetensors(Path("range.safetensors"), {"w": Stored("F32", (4, 64), bytes(8))})
    write_safetensors(Path("codes.safetensors"), {"l.qweight": np.ones((8, 8), np.int32)})
    for folder in "empty", "sets":
        Path(folder).mkdir()
    for name in "ab":
        write_safetensors(Path(f"sets/{name}.safetensors"), weights)
    return {
        "pointer.gguf": ["LFS"],
        "pickle.ckpt": ["PyTorch", "safetensors"],
        "short.safetensors": ["cut short"],
        "range.safetensors": ["smaller"],
        "codes.safetensors": ["quantized", "AWQ"],
        "empty": ["holds no tensors"],
        "sets": ["2 sets"],
    }


def test_the_planner_says_what_is_wrong_with_a_source(terminal):
    terminal.resize(250, 24)
    for source, words in write_bad_sources().items():
        terminal.start(source)
        terminal.wait_for(f"{source}:", *words, "status 1")


def test_the_planner_shows_odd_tensors_and_what_became_of_them(terminal):
    tensors = {
        UP: noise(8, 96),
        DOWN: np.zeros((8, 256), np.float32),
        "blk.0.attn_q.weight": hole("Q8_0", 8, 256),
        "blk.0.conv.weight": noise(4, 2, 3, 3),
        "blk.0.empty.weight": noise(0, 256),
        "blk.0.ids": np.arange(8, dtype="<i4"),
        "blk.0.scale": np.array(2.5, np.float32),
    }
    imatrix = write_imatrix(Path("i.gguf"), {DOWN: np.zeros(256)})
    terminal.resize(160, 50)
    terminal.start(gguf_model(tensors), "--imatrix", imatrix, "--exclude=ffn_upp")
    terminal.wait_for(re.compile(r"ffn_up .* Q5_0"), re.compile(r"ids .* I32"))
    terminal.settle()
    terminal.press("!")
    terminal.wait_for("already quantized", "ffn_upp", "covers 1 of 3")
    terminal.press("Escape")
    terminal.wait_for("q quit", without="covers 1 of 3")
    terminal.press("r", "C-u", *"m.gguf", "Enter")
    terminal.wait_for("input")
    terminal.press("C-u", *"out.gguf", "Enter")
    terminal.wait_for("Done")
    quantplan("run", "m.gguf", "--imatrix", imatrix, "-o", "batch.gguf")
    assert Path("out.gguf").read_bytes() == Path("batch.gguf").read_bytes()


def test_the_planner_refuses_what_a_type_cannot_hold_and_shows_4_gib(terminal):
    terminal.resize(200, 30)
    terminal.start(gguf_model({UP: bf16(noise(4, 256) * np.float32(1e12))}))
    terminal.wait_for(re.compile(r"ffn_up .* Q4_K .* bad"))
    terminal.press("r")
    terminal.wait_for("holds at most", "BF16")
    terminal.press("Escape")
    terminal.wait_for("q quit", without="holds at most")
    terminal.press("q")
    terminal.wait_for("status 0")
    terminal.start(gguf_model({UP: hole("BF16", 1 << 20, 4096)}), "--type=Q8_0")
    terminal.wait_for(re.compile(r"ffn_up .* Q8_0 .* 4\.25 GiB"))


def test_the_planner_refuses_a_bad_importance_matrix_and_too_many_tokens(terminal):
    terminal.resize(250, 24)
    model = gguf_model({UP: noise(2, 256)})
    for values, words in (np.full(256, np.nan), "holds a NaN"), (np.ones(128), "128 values"):
        terminal.start(model, "--imatrix", write_imatrix(Path("i.gguf"), {UP: values}))
        terminal.wait_for(UP, words)
    terminal.start(tiny_llama(rows=200).write(Path("rows")), "--type=Q8_0")
    terminal.wait_for("has id 200", "only 200 rows", "status 1")
