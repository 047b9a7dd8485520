"""AWQ and MLX folders are written as their layouts say, and open as plain models."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest

from support.batch import by_name, floats_of, llama_folder, noise, refusal
from support.files import Stored, read_gguf, read_safetensors, write_safetensors
from support.folders import Folder
from support.programs import quantplan, quantplan_json, warned

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

UP = "model.layers.0.mlp.up_proj"
GEMM_NIBBLES = np.argsort([0, 2, 4, 6, 1, 3, 5, 7])


def converted(source, flags, output="q"):
    quantplan("run", source, "--format", *flags.split(), "-o", output)
    return Path(output)


def arrays(path):
    return {name: tensor.array() for name, tensor in read_safetensors(path).items()}


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


def nibbles(words, order):
    return (words[..., None] >> 4 * order & 15).reshape(len(words), -1)


@pytest.mark.parametrize("version", ["gemm", "gemv"])
def test_awq_layers_taller_than_a_span_are_packed_and_read_back(version):
    # GEMM is written and read in bands of 4M weights, and these lines are read one by one.
    weights = np.tile(noise(1001, 160), (27, 1))[:27000]
    source = Folder({"model_type": "llama"}, {f"{UP}.weight": weights}).write(Path("m"))
    folder = converted(source, f"awq --awq-version {version} --range minmax")
    assert config_of(folder)["quantization_config"]["group_size"] == 32
    codes, zeros, scales = (arrays(folder)[f"{UP}.{n}"] for n in ("qweight", "qzeros", "scales"))
    if version == "gemm":
        codes, zeros = nibbles(codes, GEMM_NIBBLES).T, nibbles(zeros, GEMM_NIBBLES).T
        scales = scales.T
    else:
        codes, zeros = nibbles(codes, np.arange(8)), nibbles(zeros, np.arange(8))
        assert zeros.shape == scales.shape == (27000, 32)
        assert not zeros[:, 5:].any() and not scales[:, 5:].any()
    expected = np.float32(codes - zeros[:, :5].repeat(32, 1)) * scales[:, :5].repeat(32, 1)
    assert np.abs(expected - weights).max() < 0.3
    assert np.array_equal(floats_of(folder)[f"{UP}.weight"], expected)


def test_a_float_module_never_hides_a_quantized_one_from_transformers():
    tensors = {f"{name}.weight": noise(64, 64) for name in ("pre_classifier", "classifier", "x")}
    source = Folder({"model_type": "distilbert"}, tensors).write(Path("m"))
    settings = config_of(converted(source, "awq --exclude x"))["quantization_config"]
    assert {"classifier$", "x"} <= set(settings["modules_to_not_convert"])


def test_scales_of_activations_are_written_and_folded_back():
    down, scales = "h.0.mlp.c_proj.weight", "h.0.mlp.act.scales"
    source = Folder({"model_type": "starcoder2"}, {down: noise(32, 64)}).write(Path("m"))
    folder = converted(source, "awq")
    tensors, plain = read_safetensors(folder), floats_of(folder)
    assert list(tensors[scales].array()) == [1] * 64 and plain.keys() == {down}
    divisors = np.arange(1, 65, dtype=np.float16)
    write_safetensors(folder / "model.safetensors", tensors | {scales: divisors})
    assert np.array_equal(floats_of(folder)[down], plain[down] / divisors)


def test_mlx_names_the_modules_that_differ_and_stores_symmetric_biases():
    flags = f"mlx --type int3 --scheme symmetric --set {UP}=int8 --set embed_tokens=int6"
    folder = converted(llama_folder(width=64), flags)
    assert config_of(folder)["quantization"] == {
        **{"group_size": 64, "bits": 3, "mode": "affine"},
        UP: {"group_size": 64, "bits": 8, "mode": "affine"},
        "model.embed_tokens": {"group_size": 64, "bits": 6, "mode": "affine"},
    }
    tensors = arrays(folder)
    scales, biases = tensors[f"{UP}.scales"], tensors[f"{UP}.biases"]
    assert np.array_equal(biases, -128 * scales)
    expected = tensors[f"{UP}.weight"].view(np.uint8) * scales + biases
    assert np.array_equal(floats_of(folder)[f"{UP}.weight"], expected)


def test_experts_are_stacked_for_mlx_and_split_again():
    names = [f"model.layers.0.mlp.experts.{i}.up_proj.weight" for i in range(11)]
    experts = {name: noise(24, 64, seed=seed) for seed, name in enumerate(names)}
    source = Folder({"model_type": "qwen3_moe"}, experts).write(Path("m"))
    folder = converted(source, "mlx --type int8")
    assert arrays(folder)["model.layers.0.mlp.switch_mlp.up_proj.weight"].shape == (11, 24, 16)
    assert by_name(quantplan_json("inspect", folder), "bytes") == dict.fromkeys(names, 24 * 72)
    assert all(np.abs(w - experts[name]).max() < 0.03 for name, w in floats_of(folder).items())
    del experts[names[3]]
    Folder({"model_type": "qwen3_moe"}, experts).write(source)
    assert f"{names[4]} is not" in refusal("plan", source, "--format", "mlx")


@pytest.mark.parametrize("name", ["awq", "mlx"])
def test_a_quantized_folder_is_a_plain_model_to_every_command(name):
    source = llama_folder(width=64)
    folder = converted(source, name)
    report = quantplan_json("inspect", folder)
    assert report["format"] == name and by_name(report, "type")[f"{UP}.weight"] == "int4"
    assert by_name(report, "shape") == by_name(quantplan_json("inspect", source), "shape")
    stored_bytes = sum(tensor.size for tensor in read_safetensors(folder).values())
    assert sum(by_name(report, "bytes").values()) == stored_bytes
    assert 0 < by_name(quantplan_json("compare", source, folder), "nmse")[f"{UP}.weight"] < 0.01

    warnings = warned("run", folder, "--type", "F32", "-o", "out.gguf")
    assert warnings["requantized"].count("(int4)") == 1
    in_gguf = read_gguf(Path("out.gguf")).tensors["blk.0.ffn_up.weight"]
    assert np.array_equal(in_gguf.array(), floats_of(folder)[f"{UP}.weight"])
    plain = converted(folder, "safetensors --type F32", "plain")
    assert not [key for key in config_of(plain) if "quant" in key]


@pytest.mark.parametrize(
    ("name", "settings", "tensors", "words"),
    [
        ("awq", {}, {"qzeros": None}, f"lacks its tensor {UP}.qzeros"),
        ("awq", {}, {"qweight": None}, "already quantized (awq"),
        ("awq", {}, {"scales": noise(2, 128)}, "F32 2x128, and its layer needs F16 1x128"),
        ("awq", {}, {"qweight": np.zeros((0, 4), np.int32)}, "qweight is 0x4"),
        ("awq", {}, {"qweight": np.array(1, np.int32)}, "qweight is scalar"),
        ("awq", {"group_size": 0}, {}, "groups of 0"),
        ("awq", {"group_size": 48}, {}, "config.json's groups"),
        ("awq", {"version": "marlin"}, {}, "AWQ (marlin"),
        ("awq", {"bits": 8}, {}, "at 8 bits"),
        ("awq", {"quant_method": "gptq"}, {}, "no GPTQ matrix"),
        ("awq", {"quant_method": "hqq"}, {}, "already quantized (hqq"),
        ("mlx", {}, {"biases": None}, f"lacks its tensor {UP}.biases"),
        ("mlx", {}, {"weight": None}, "already quantized (MLX"),
        ("mlx", {}, {"weight": np.zeros((128, 7), np.uint32)}, "not whole groups"),
        ("mlx", {"bits": 2}, {}, "and its layer needs"),
        ("mlx", {"bits": 1 << 40}, {}, "cannot decode"),
        ("mlx", {"group_size": -64}, {}, "groups of -64"),
        ("mlx", {"mode": "mxfp4"}, {}, "is mxfp4"),
    ],
)
def test_a_corrupt_or_foreign_folder_is_refused(name, settings, tensors, words):
    source = Folder({"model_type": "llama"}, {f"{UP}.weight": noise(128, 64)}).write(Path("m"))
    folder = converted(source, name)
    config = config_of(folder)
    config["quantization_config" if name == "awq" else "quantization"] |= settings
    changed = read_safetensors(folder) | {f"{UP}.{part}": t for part, t in tensors.items()}
    Folder(config, {key: t for key, t in changed.items() if t is not None}).write(folder)
    assert words in refusal("inspect", folder)


def test_fp8_without_scales_or_config_is_plain_floats():
    tensors = {
        "a.weight": Stored("F8_E4M3", (2, 2), bytes([0x38, 0xC0, 0x7E, 0x01])),
        "b.weight": Stored("F8_E5M2", (1, 2), bytes([0x3C, 0xFB])),
        "a.query_norm.scale": Stored("F8_E4M3", (1,), bytes([0x30])),
    }
    quantplan("run", write_safetensors(Path("m.safetensors"), tensors), "-o", "out.gguf")
    values = {name: t.array().tolist() for name, t in read_gguf(Path("out.gguf")).tensors.items()}
    assert values == {
        "a.weight": [[1, -2], [448, 2**-9]],
        "b.weight": [[1, -57344]],
        "a.query_norm.scale": [0.5],
    }
    scaled = write_safetensors(Path("s.safetensors"), tensors | {"a.scale": noise(1)})
    assert "already quantized (FP8" in refusal("inspect", scaled)
    folder = Folder({"model_type": "llama"}, tensors).write(Path("m"))
    assert "already quantized (FP8" in refusal("inspect", folder)


@pytest.mark.parametrize("notes", [None, [1], {"a": 1, "b": {"c": None}, "d\0": "\0"}])
def test_odd_metadata_does_no_harm(notes):
    entry = {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}
    header = json.dumps({"__metadata__": notes, "w": entry}).encode()
    Path("m.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + bytes(4))
    assert floats_of("m.safetensors") == {"w": [0]}
