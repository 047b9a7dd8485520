"""Writing ComfyUI checkpoints, and reading back ours and others'."""

import json
from pathlib import Path

import numpy as np
import pytest

from support.batch import noise, refusal
from support.comfyui import PREFIX, decode, floats_of, marker, read_metadata, set_metadata
from support.files import Stored, bf16, read_safetensors, stored, write_safetensors
from support.programs import quantplan, quantplan_json

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

SOURCE, OUTPUT = Path("m.safetensors"), Path("out.safetensors")
ROWS, COLUMNS = 12, 768
ROTATED = {"convrot_groupsize": 256}
GRID = {"weight_s_channel": ("F32", (ROWS,))}

# Each mode's marker, bits, other tensors, and greatest relative squared error.
MODES = {
    "int8": ({"format": "int8_tensorwise"}, 8, {"weight_scale": ("F32", (ROWS, 1))}, 7e-5),
    "int8_convrot": (
        {"format": "int8_tensorwise", "convrot": True} | ROTATED,
        *(8, {"weight_scale": ("F32", (ROWS, 1))}, 7e-5),
    ),
    "int4_full": (
        {"format": "convrot_w4a4"} | ROTATED,
        *(4, {"weight_scale": ("F32", (ROWS,))}, 0.0135),
    ),
    "w4a8": (
        {"format": "asym_w4a8_int8", "group_size": 16} | ROTATED,
        4,
        GRID | {"weight_s_rel": ("F8_E4M3", (ROWS, 48)), "weight_codebook": ("F32", (16,))},
        0.0053,
    ),
    "w6a8": (
        {"format": "w6a8_int8", "group_size": 32} | ROTATED,
        *(6, GRID | {"weight_s_rel": ("F8_E4M3", (ROWS, 24))}, 0.00055),
    ),
}


def convert(type, *flags, source=SOURCE, output=OUTPUT):
    flags = ["--format", "comfyui", "--family", "none", "--type", type, *flags]
    report = quantplan_json("run", source, *flags, "-o", output, "--force")
    assert report["bytes"] == output.stat().st_size
    return read_safetensors(output)


def decoded(source):
    quantplan("run", source, "--type", "F32", "-o", "plain.safetensors", "--force")
    return {name: one.array() for name, one in read_safetensors(Path("plain.safetensors")).items()}


def error(weights, approximation):
    return ((weights - approximation) ** 2).sum() / (weights**2).sum()


def random_bytes(type, *shape, below=256):
    data = np.random.default_rng(shape).integers(0, below, shape, np.uint8)
    return Stored(type, shape, data.tobytes())


def in_layer(parts, layer="fc"):
    return {f"{layer}.{tail}": stored(tensor) for tail, tensor in parts.items()}


@pytest.mark.parametrize("mode", MODES)
def test_each_mode_writes_its_layout(mode):
    settings, bits, others, most_error = MODES[mode]
    layer, weights, bias = f"{PREFIX}fc", noise(ROWS, COLUMNS), bf16(noise(ROWS))
    weights[3] = 0
    tensors = in_layer({"weight": weights, "bias": bias}, layer)
    write_safetensors(SOURCE, tensors | {f"{PREFIX}odd.weight": noise(5, 300)})
    found = convert(mode)

    assert found[f"{layer}.bias"] == bias
    text = bytes(found[f"{layer}.comfy_quant"].data)
    assert json.loads(text) == settings
    assert {
        name.removeprefix(f"{layer}."): (tensor.type, tensor.shape)
        for name, tensor in found.items()
        if name.startswith(layer)
    } == others | {
        "weight": ("I8", (ROWS, COLUMNS * bits // 8)),
        "bias": ("BF16", (ROWS,)),
        "comfy_quant": ("U8", (len(text),)),
    }
    assert json.loads(found[f"{PREFIX}odd.comfy_quant"].data) == {"format": "int8_tensorwise"}
    assert error(noise(5, 300), decode(found, f"{PREFIX}odd")) < 1e-4

    values = decode(found, layer)
    assert error(weights, values) < most_error and not values[3].any()
    np.testing.assert_allclose(decoded(OUTPUT)[f"{layer}.weight"], values, atol=2e-6)
    assert convert(mode, source=OUTPUT, output=Path("again.safetensors")) == found
    assert error(weights, decode(convert(mode, "--range", "minmax"), layer)) > error(
        weights, values
    )


@pytest.mark.parametrize("mode", ["int4_full", "w6a8"])
def test_a_layer_of_many_slices_is_the_same_on_any_threads(mode):
    weights = noise(1100, 1280)
    write_safetensors(SOURCE, {"fc.weight": weights})
    found = convert(mode, "--threads", 3)
    assert found == convert(mode, "--threads", 1, "--isa", "baseline")
    assert error(weights[-9:], decoded(OUTPUT)["fc.weight"][-9:]) < 1.1 * MODES[mode][3]


def test_the_format_alone_means_int8_and_shards_make_one_file():
    Path("model").mkdir()
    shards = {f"{name}.weight": f"model-0000{n}-of-00002.safetensors" for n, name in ("1a", "2b")}
    for seed, (name, file) in enumerate(shards.items()):
        write_safetensors(Path("model", file), {name: noise(4, 256, seed=seed).astype("<f2")})
    Path("model/model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    Path("model/config.json").write_text('{"_class_name": "WanModel"}')
    quantplan("run", "model", "--format", "comfyui", "-o", OUTPUT)
    found = read_safetensors(OUTPUT)
    for seed, layer in enumerate("ab"):
        assert json.loads(found[f"{layer}.comfy_quant"].data) == {"format": "int8_tensorwise"}
        assert error(noise(4, 256, seed=seed), decode(found, layer)) < 1e-4


def test_metadata_is_kept_but_for_stale_markers():
    kept = {"config": '{"transformer": {"name": "\u00e9\\n"}}', "license": "x"}
    stale = json.dumps({"layers": {name: {"format": "float8_e4m3fn"} for name in ("fc", "gone")}})
    write_safetensors(SOURCE, {"fc.weight": noise(4, 256)})
    set_metadata(SOURCE, kept | {"_quantization_metadata": stale})
    convert("w4a8")
    assert read_metadata(OUTPUT) == kept


def grid_layer(bits, scales, **settings):
    return {
        "weight": random_bytes("I8", 6, 512 * bits // 8),
        "weight_s_rel": scales,
        "weight_s_channel": noise(6),
        "comfy_quant": marker(format="asym_w4a8_int8" if bits == 4 else "w6a8_int8", **settings),
    }


def row_layer(scales, width=512, format="int8_tensorwise", **settings):
    return {
        "weight": random_bytes("I8", 6, width),
        "weight_scale": scales,
        "comfy_quant": marker(format=format, **settings),
    }


ONE_SCALE = np.array(0.25, np.float32)
FOREIGN = {
    "one scale": ("int8", row_layer(ONE_SCALE)),
    "BF16 scales": ("int8_convrot", row_layer(bf16(noise(6, 1)), convrot=True)),
    "rotation of 64": (
        "int8_convrot",
        row_layer(noise(6, 1), 192, convrot=True, convrot_groupsize=64),
    ),
    "level -8": ("w4a4", row_layer(noise(6), 256, "convrot_w4a4", linear_dtype="int8")),
    "no codebook": ("w4a8", grid_layer(4, random_bytes("U8", 6, 32, below=127))),
    "own codebook": (
        "w4a8",
        grid_layer(4, 60 * noise(6, 16), group_size=32) | {"weight_codebook": noise(16)},
    ),
    "groups of 16": ("w6a8", grid_layer(6, random_bytes("F8_E4M3", 6, 32, below=80))),
}


@pytest.mark.parametrize("noted", [False, True], ids=["marked", "in the metadata"])
@pytest.mark.parametrize("variety", FOREIGN)
def test_other_writers_layers_are_decoded_and_copied(variety, noted):
    type, parts = FOREIGN[variety]
    layer = f"{PREFIX}fc"
    tensors, name = in_layer(parts, layer), f"{layer}.comfy_quant"
    settings = json.loads(tensors[name].data)
    write_safetensors(
        SOURCE, {key: one for key, one in tensors.items() if not noted or key != name}
    )
    if noted:
        set_metadata(SOURCE, {"_quantization_metadata": json.dumps({"layers": {"fc": settings}})})

    values = decoded(SOURCE)
    assert list(values) == [f"{layer}.weight"]
    assert error(decode(tensors, layer), values[f"{layer}.weight"]) < 1e-12
    copy = convert(type)
    assert json.loads(copy.pop(name).data) == settings
    assert copy | {name: tensors[name]} == tensors
    assert "_quantization_metadata" not in read_metadata(OUTPUT)


def test_a_copied_int8_scale_gains_the_dimension_that_comfyui_needs():
    write_safetensors(SOURCE, in_layer(row_layer(noise(6))))
    assert convert("int8")["fc.weight_scale"] == stored(noise(6, 1))


E4M3, E5M2 = (random_bytes(type, 6, 256, below=120) for type in ("F8_E4M3", "F8_E5M2"))
OLD_FLAG = {"scaled_fp8": Stored("F8_E4M3", (0,), b"")}
FP8_FORMS = {
    "plain": (E4M3, 1, {}),
    "plain E5M2": (E5M2, 1, {}),
    "old": (E4M3, 0.25, in_layer({"scale_weight": ONE_SCALE, "scale_input": noise(1)}) | OLD_FLAG),
    "old E5M2": (E5M2, 0.25, in_layer({"scale_weight": ONE_SCALE}) | OLD_FLAG),
    "flagged": (E4M3, 0.25, in_layer({"weight_scale": ONE_SCALE}) | OLD_FLAG),
    "marked": (
        *(E4M3, 0.25),
        in_layer({"weight_scale": ONE_SCALE, "input_scale": ONE_SCALE})
        | in_layer({"comfy_quant": marker(format="float8_e4m3fn")}),
    ),
    "by rows": (
        *(E5M2, noise(6, 1)),
        in_layer({"weight_scale": noise(6, 1), "comfy_quant": marker(format="float8_e5m2")}),
    ),
}


@pytest.mark.parametrize("form", FP8_FORMS)
def test_fp8_sources_convert_with_their_scales(form):
    codes, scale, others = FP8_FORMS[form]
    write_safetensors(SOURCE, {"fc.weight": codes} | others)
    weights = floats_of(codes) * scale
    np.testing.assert_array_equal(decoded(SOURCE)["fc.weight"], weights)
    found = convert("int8_convrot")
    assert set(found) == {"fc.weight", "fc.weight_scale", "fc.comfy_quant"}
    assert error(weights, decode(found, "fc")) < 1e-4


def lora_for(*layers):
    halves = {"lora_down.weight": noise(2, 256), "lora_up.weight": noise(16, 2, seed=1)}
    tensors = {f"{layer}.{key}": half for layer in layers for key, half in halves.items()}
    return ["--lora", write_safetensors(Path("lora.safetensors"), tensors)]


def input_settings(found, layer):
    settings = json.loads(bytes(found[f"{layer}.comfy_quant"].data))
    scale = found.get(f"{layer}.input_scale")
    return settings.get("full_precision_matrix_mult"), scale and scale.array().item()


CODES = random_bytes("F8_E4M3", 16, 256, below=120)
INPUT_SCALE = np.array(2.5, "<f4")


def test_an_fp8_layer_that_is_encoded_again_keeps_its_settings_for_inputs():
    plain = {
        "weight": CODES,
        "weight_scale": ONE_SCALE,
        "comfy_quant": marker(format="float8_e4m3fn"),
    }
    full = {"comfy_quant": marker(format="float8_e4m3fn", full_precision_matrix_mult=True)}
    scaled = {"input_scale": INPUT_SCALE}
    layers = {"a": plain, "b": plain | full, "c": plain | scaled, "d": plain | full | scaled}
    write_safetensors(
        SOURCE, {f"{name}.{key}": part for name in layers for key, part in layers[name].items()}
    )
    found = convert("fp8", *lora_for(*layers))
    assert found["d.weight"] != CODES
    wanted = [(None, None), (True, None), (None, 2.5), (True, 2.5)]
    assert [input_settings(found, name) for name in layers] == wanted
    # The input scale is for FP8's range.
    for type in ("nvfp4", "w4a8"):
        assert input_settings(convert(type), "d") == (True, None)


def test_an_nvfp4_layer_that_is_encoded_again_keeps_its_input_scale():
    write_safetensors(SOURCE, {"fc.weight": noise(16, 256)})
    write_safetensors(SOURCE, convert("nvfp4") | {"fc.input_scale": INPUT_SCALE})
    assert input_settings(convert("nvfp4", *lora_for("fc")), "fc") == (None, 2.5)


@pytest.mark.parametrize(("flag_length", "full"), [(0, None), (2, True)])
def test_the_older_fp8_keeps_its_codes_and_its_settings_for_inputs(flag_length, full):
    flag = {"scaled_fp8": Stored("F8_E4M3", (flag_length,), bytes(flag_length))}
    layer = {"weight": CODES, "scale_weight": ONE_SCALE, "scale_input": INPUT_SCALE}
    write_safetensors(SOURCE, in_layer(layer) | flag)
    assert input_settings(convert("fp8"), "fc") == (full, 2.5)
    np.testing.assert_allclose(decoded(OUTPUT)["fc.weight"], floats_of(CODES) / 4, rtol=1e-6)


def test_plain_fp8_that_must_stay_float_takes_a_lora():
    layer = "text_model.encoder.layers.0.mlp.fc1"
    write_safetensors(SOURCE, {f"{layer}.weight": CODES})
    assert convert("fp8", *lora_for(layer))[f"{layer}.weight"].type == "BF16"


def test_plain_fp8_converts_beside_a_diffusion_models_config():
    write_safetensors(SOURCE, {"fc.weight": E4M3})
    Path("config.json").write_text('{"_class_name": "WanModel", "model_type": "t2v"}')
    assert error(floats_of(E4M3), decode(convert("int8_convrot"), "fc")) < 1e-4


def test_fp8_that_stays_unquantized_is_copied_or_decoded():
    plain = {
        f"{PREFIX}img_in.weight": E4M3,
        f"{PREFIX}fc.bias": random_bytes("F8_E4M3", 6, below=9),
    }
    scaled = in_layer({"weight": E4M3, "scale_weight": ONE_SCALE}, "text_encoders.t5.q")
    unit = in_layer({"weight": noise(6, 256), "scale_weight": np.ones(1, "<f4")}, f"{PREFIX}fc")
    flag = {"text_encoders.t5.scaled_fp8": OLD_FLAG["scaled_fp8"]}
    write_safetensors(SOURCE, plain | scaled | unit | flag)
    found = convert("w4a8", "--family", "flux2")
    assert found.items() >= plain.items()
    assert found["text_encoders.t5.q.weight"] == bf16(floats_of(E4M3) / 4)
    assert not any("scale_weight" in name or "scaled_fp8" in name for name in found)


W4A8 = FOREIGN["no codebook"][1]
INT8 = row_layer(noise(6, 1))


@pytest.mark.parametrize(
    ("parts", "complaint"),
    [
        (INT8 | {"comfy_quant": marker(format="mxfp8")}, "the format mxfp8"),
        (INT8 | {"comfy_quant": marker(format="nvfp4")}, "fc.weight_scale is F32 6x1"),
        (INT8 | {"comfy_quant": marker(per_row=True)}, "the format (unnamed)"),
        (INT8 | {"comfy_quant": np.frombuffer(b"{format", np.uint8)}, "not a JSON object"),
        (INT8 | {"comfy_quant": np.zeros(0, np.uint8)}, "not a JSON object"),
        (INT8 | {"weight": noise(6, 512)}, "marked as int8, but is F32 6x512"),
        (INT8 | {"weight_scale": noise(5, 1)}, "fc.weight_scale is F32 5x1"),
        (INT8 | {"weight_scale": None}, "lacks its tensor fc.weight_scale"),
        (INT8 | {"weight": None}, "has no tensor fc.weight"),
        (INT8 | {"comfy_quant": None}, "already quantized"),
        (INT8 | {"pre_quant_scale": noise(512)}, "the tensor pre_quant_scale"),
        (row_layer(ONE_SCALE, convrot=True, convrot_groupsize=128), "convrot_groupsize 128"),
        (row_layer(ONE_SCALE, 100, convrot=True), "divide its rows of 100"),
        (grid_layer(4, noise(6, 32), group_size=0), "the group_size of layer fc.weight"),
        (grid_layer(6, noise(6, 16)), "needs F32 6x32"),
        (grid_layer(6, noise(6, 32)) | {"weight_codebook": noise(16)}, "tensor weight_codebook"),
        (row_layer(ONE_SCALE, quarot=True), "the setting quarot"),
        (W4A8 | {"weight_correction": noise(32, 6)}, "the tensor weight_correction"),
        (W4A8 | {"weight_s_rel": Stored("U8", (6, 32), b"\x7f" * 192)}, "NaN"),
        ({"weight": noise(6, 256), "scale_weight": ONE_SCALE}, "fc.scale_weight"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_varieties_and_damage_are_refused(parts, complaint):
    present = {tail: tensor for tail, tensor in parts.items() if tensor is not None}
    write_safetensors(SOURCE, in_layer(present))
    assert complaint in refusal("run", SOURCE, "--type", "int4_full", "-o", OUTPUT)
