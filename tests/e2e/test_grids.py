"""Weights that already lie on a grid keep it, and a light LoRA on such weights is kept too."""

from pathlib import Path

import numpy as np
import pytest

from support.batch import UP, floats_of, gguf_model, imatrix_for, noise, written
from support.files import read_gguf, write_gguf, write_safetensors
from support.folders import tiny_llama
from support.programs import quantplan

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

SHAPE = (32, 256)
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
E4M3 = np.array([(code & 7 | 8 * (code > 7)) << max(code // 8 - 1, 0) for code in range(127)]) / 512
NF4 = np.array(
    [
        *(-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0),
        *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
    ]
)


def half(values):
    return np.float32(np.float16(values))


def nearest_bf16(values):
    return ((np.float32(values).view("u4") + 0x8000) & 0xFFFF0000).view("f4")


def groups(length, shape=SHAPE, seed=0):
    """Ordinary weights, a group to a row, and each group's deviation."""
    weights = noise(*shape, seed=seed).reshape(-1, length) / 20
    return weights, weights.std(1, keepdims=True)


def integers(length, lowest, highest, step=0.35, shift=0.0, shape=SHAPE, seed=0):
    """The step comes from the deviation, so many groups leave the outer levels unused."""
    weights, deviation = groups(length, shape, seed)
    scale, least = half(deviation * step), half(deviation * shift)
    levels = np.rint((weights - least) / scale).clip(lowest, highest)
    return np.float32(levels * scale + least).reshape(shape)


def on_levels(weights, scale, levels):
    nearest = np.abs((weights / scale)[..., None] - levels).argmin(-1)
    return np.float32(levels[nearest] * scale).reshape(SHAPE)


def table(length, levels, scale_of):
    weights, deviation = groups(length)
    return on_levels(weights, scale_of(deviation), levels)


def signed(levels):
    return np.concatenate([levels, -levels])


def nvfp4_scales(deviation):
    upper = 3.3e-4
    return E4M3[np.abs(deviation * 0.4 / upper - E4M3).argmin(1)][:, None] * upper


GRIDS = {
    "int4/32": lambda: integers(32, -8, 7),
    "int4/32 turned": lambda: -integers(32, -8, 7),
    "int4/128": lambda: integers(128, -8, 7),
    "int4/row": lambda: integers(256, -7, 7),
    "zero point/128": lambda: integers(128, -6, 9),
    "affine/64": lambda: integers(64, 0, 15, shift=-2.6),
    "int2/128": lambda: integers(128, -2, 1, 0.9),
    "int3/128": lambda: integers(128, -4, 3, 0.6),
    "int5/32": lambda: integers(32, -16, 15, 0.17),
    "int8/row": lambda: integers(256, -127, 127, 0.03),
    "ternary": lambda: integers(SHAPE[0] * SHAPE[1], -1, 1, 1.2),
    "nf4": lambda: table(64, NF4, lambda deviation: deviation * 3),
    "mxfp4": lambda: table(
        32, signed(E2M1), lambda deviation: 2 ** np.rint(np.log2(deviation / 2))
    ),
    "nvfp4": lambda: table(16, signed(E2M1), nvfp4_scales),
    "fp8/row": lambda: table(256, signed(E4M3), lambda deviation: deviation / 77),
    "fp8/tensor": lambda: table(SHAPE[0] * SHAPE[1], signed(E4M3), lambda _: 0.0017),
}
SYMMETRIC = ["int4/128", "int4/row", "int2/128", "int3/128", "ternary"]
SMALL_GROUPS = [*SYMMETRIC, "int4/32", "int4/32 turned"]

# The grids that each output can hold.
GGUF_HOLDS = {
    "Q4_0": SMALL_GROUPS,
    "Q4_1": [*SMALL_GROUPS, "zero point/128", "affine/64"],
    "Q5_0": [*SMALL_GROUPS, "zero point/128", "int5/32", "mxfp4"],
    "Q5_1": [*SMALL_GROUPS, "affine/64", "int5/32"],
    "Q8_0": [*SMALL_GROUPS, "zero point/128", "int5/32", "int8/row", "mxfp4"],
    "MXFP4": ["mxfp4"],
    "NVFP4": ["nvfp4", "mxfp4", "ternary"],
    "Q2_K": ["ternary"],
    "Q3_K": ["ternary"],
    "Q4_K": ["ternary", "int4/row"],
    "Q6_K": ["ternary", "int4/row"],
}
FOLDER_HOLDS = {
    "--type int2": ["int2/128", "ternary"],
    "--type int3": ["int3/128", "int2/128", "ternary"],
    "--type int4": SYMMETRIC,
    "--type int4 --group-size 32": SMALL_GROUPS,
    "--type int8": ["int8/row", "int4/row", "ternary"],
    "--type int8 --granularity per_tensor": ["ternary"],
    "--format awq": [*SYMMETRIC, "zero point/128"],
    "--format mlx --type int4": [*SYMMETRIC, "zero point/128", "affine/64"],
    "--format bitsandbytes --type int8": ["int8/row", "ternary"],
    "--type nf4": ["nf4", "ternary"],
    "--type fp8": ["fp8/row", "fp8/tensor"],
    "--type fp8 --granularity per_block": ["fp8/tensor"],
    "--type mxfp4": ["mxfp4"],
    "--type nvfp4": ["nvfp4", "mxfp4"],
    "--format comfyui --type fp8": ["fp8/tensor", "ternary"],
    "--format comfyui --type int8": ["int8/row", "int4/row"],
    "--format comfyui --type nvfp4": ["nvfp4"],
}


def error(found, wanted):
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


def in_each_float(names, pattern):
    """Each grid as it is, and after it was saved as F16 and as BF16."""
    tensors = [
        rounded(GRIDS[name]()) for name in names for rounded in (np.array, half, nearest_bf16)
    ]
    return {pattern.format(i): tensor for i, tensor in enumerate(tensors)}


def assert_kept(tensors, found, names, slack=0.0):
    """What is left is no more than the rounding of the source, or of a scale, to 16 bits."""
    for i, (name, tensor) in enumerate(tensors.items()):
        limit = (5e-4, 7e-4, 2.6e-3)[i % 3] + slack
        assert error(found[name], tensor) < limit, (names[i // 3], i % 3)


def convert(source, flags, name):
    """Returns the path, which suits the format."""
    suffix = ".gguf" if "--pure" in flags else ".safetensors" if "comfyui" in flags else ""
    more = ["--family", "none"] if "comfyui" in flags else []
    more += [] if "--method" in flags else ["--method", "rtn"]
    quantplan("run", source, *flags.split(), *more, "-o", name + suffix, "--force")
    return name + suffix


def folder_of(tensors):
    folder = tiny_llama(blocks=1, width=256)
    folder.config["torch_dtype"] = "float16"
    folder.tensors = dict(tensors)
    return folder.write(Path("model"))


@pytest.mark.parametrize("type", GGUF_HOLDS)
def test_a_block_type_keeps_the_grids_that_it_can_hold(type):
    tensors = in_each_float(GGUF_HOLDS[type], "blk.{}.ffn_up.weight")
    # NVFP4 has a scale for the tensor only in the blocks that llama.cpp loads.
    keys = {"general.architecture": "llama", "llama.block_count": len(tensors)}
    source = write_gguf(Path("m.gguf"), keys, tensors)
    for flags in (["--method", "rtn"], ["--imatrix", imatrix_for(source)]):
        written(source, "--type", type, "--pure", *flags)
        assert_kept(tensors, floats_of("out.gguf"), GGUF_HOLDS[type])


@pytest.mark.parametrize("flags", FOLDER_HOLDS)
def test_a_scaled_type_keeps_the_grids_that_it_can_hold(flags):
    tensors = in_each_float(FOLDER_HOLDS[flags], "model.layers.{}.mlp.up_proj.weight")
    found = floats_of(convert(folder_of(tensors), flags, "out"))
    # Double quantization rounds NF4's scales to a byte.
    assert_kept(tensors, found, FOLDER_HOLDS[flags], slack=4e-3 if "nf4" in flags else 0)


@pytest.mark.parametrize("type", "Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_XS IQ4_NL Q4_1 Q5_0 Q8_0".split())
def test_weights_decoded_from_a_type_go_back_into_it(type):
    source = gguf_model({UP: noise(*SHAPE) * noise(SHAPE[0], 1, seed=1)})
    written(source, "--type", type, "--pure", "--imatrix", imatrix_for(source))
    decoded = floats_of("out.gguf")[UP]
    written(gguf_model({UP: decoded}), "--type", type, "--pure", "--method", "rtn")
    assert error(floats_of("out.gguf")[UP], decoded) < 5e-4


@pytest.mark.parametrize(
    ("type", "length", "lowest", "highest", "top_multiple"),
    [
        ("Q2_K", 16, 0, 3, 9),
        ("Q3_K", 16, -4, 3, 21),
        ("Q4_K", 32, 0, 15, 45),
        ("Q6_K", 16, -32, 31, 90),
    ],
)
def test_a_super_block_need_not_reach_the_highest_multiples(
    type, length, lowest, highest, top_multiple
):
    random = np.random.default_rng(0)
    scales, mins = random.integers(1, top_multiple, (2, SHAPE[0], SHAPE[1] // length, 1))
    levels = random.integers(lowest, highest + 1, (*scales.shape[:2], length))
    weights = half(3.1e-4) * scales * levels - (lowest == 0) * half(1.7e-3) * mins
    weights = np.float32(weights).reshape(SHAPE)
    written(gguf_model({UP: weights}), "--type", type, "--pure", "--method", "rtn")
    assert error(floats_of("out.gguf")[UP], weights) < 1e-5


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("--type int4 --group-size 32", "--format awq"),
        ("--type int4 --group-size 32", "--format mlx --type int4"),
        ("--type int3 --group-size 64", "--type int4"),
        ("--format awq --group-size 64", "--type int4"),
        ("--type int8 --group-size 32", "--type int8"),
        ("--type fp8 --granularity per_block", "--type fp8"),
    ],
)
def test_unstated_groups_and_zero_points_are_those_of_a_quantized_source(first, second):
    weights = noise(128, 256)
    # Scales take the type of the tensors that stay float.
    tensors = {f"{MLP}.weight": weights, "model.embed_tokens.weight": noise(264, 256)}
    source = convert(folder_of(tensors), first, "first")
    assert error(down_of(source), weights) > 0.004
    assert error(down_of(convert(source, second, "second")), down_of(source)) < 5e-4


def test_a_k_quant_keeps_the_codes_of_a_grid_whose_scales_it_must_round():
    weights = GRIDS["int4/32"]()
    written(gguf_model({UP: weights}), "--type", "Q4_K", "--pure", "--method", "rtn")
    assert error(floats_of("out.gguf")[UP], weights) < 0.01


@pytest.mark.parametrize("type", ["Q4_0", "Q8_0", "Q4_K"])
def test_a_row_has_the_same_bytes_whatever_lies_beside_it(type):
    ordinary, on_grid = nearest_bf16(noise(*SHAPE) / 20), nearest_bf16(GRIDS["int4/32"]())
    mixed = np.where(np.arange(SHAPE[0])[:, None] % 3 == 0, on_grid, ordinary)
    names = [f"blk.{i}.ffn_up.weight" for i in range(3)]
    flags = [
        gguf_model(dict(zip(names, [ordinary, on_grid, mixed], strict=True))),
        "--type",
        type,
        "--pure",
    ]
    flags += ["--method", "rtn"]
    assert written(*flags, "--isa", "baseline", "--threads", 1) == written(*flags, "--threads", 3)
    stored = read_gguf(Path("out.gguf")).tensors
    rows = [np.frombuffer(bytes(stored[name].data), "u1").reshape(SHAPE[0], -1) for name in names]
    assert (rows[2] == np.where(np.arange(SHAPE[0])[:, None] % 3 == 0, rows[1], rows[0])).all()


MLP = "model.layers.0.mlp.down_proj"


def write_lora(weights, share):
    """A LoRA of that share of the weights' norm. Returns its change."""
    down, up = noise(4, weights.shape[1], seed=2), noise(weights.shape[0], 4, seed=3)
    up *= share * np.linalg.norm(weights) / np.linalg.norm(up @ down)
    halves = {f"{MLP}.lora_down.weight": down, f"{MLP}.lora_up.weight": up}
    write_safetensors(Path("lora.safetensors"), halves | {f"{MLP}.alpha": np.array(4, "<f4")})
    return up @ down


def down_of(path):
    found = floats_of(path)
    return found.get(f"{MLP}.weight", found.get("blk.0.ffn_down.weight"))


def survival(found, base, change):
    return ((found - base) * change).sum() / (change**2).sum()


@pytest.mark.parametrize(
    "flags",
    [
        *(f"--type {type} --pure" for type in "Q4_0 Q8_0 Q4_K Q6_K IQ4_NL IQ3_S NVFP4".split()),
        *(f"--type {type}" for type in "int4 nf4 fp8 nvfp4".split()),
        *("--format awq", "--format mlx --type int4"),
        *(f"--format comfyui --type {type}" for type in "fp8 int8 nvfp4 int8_convrot w4a8".split()),
    ],
)
def test_a_lora_of_any_weight_survives_in_a_quantized_source(flags):
    folder = tiny_llama(blocks=1, width=256)
    source = convert(folder.write(Path("model")), flags, "base")
    base = down_of(source)
    usual = error(base, folder.tensors[f"{MLP}.weight"])
    for share in (0.1, 0.8):
        change = write_lora(base, share * usual)
        found = down_of(convert(source, f"{flags} --lora lora.safetensors", "out"))
        assert 0.85 < survival(found, base, change) < 1.15
        assert error(found, base + change) < usual


@pytest.mark.parametrize(
    ("type", "rounded", "share"), [("BF16", nearest_bf16, 2e-4), ("F16", half, 3e-5)]
)
def test_a_very_light_lora_survives_in_16_bits(type, rounded, share):
    base = rounded(noise(128, 256))
    change = write_lora(base, share)
    flags = f"--format comfyui --type {type} --lora lora.safetensors"
    found = down_of(convert(folder_of({f"{MLP}.weight": base}), flags, "out"))
    assert 0.85 < survival(found, base, change) < 1.15 and error(found, base + change) < 7 * share


def trained_llama():
    """Its attention's output is not on a grid, which leaves calibration something to do."""
    folder = tiny_llama(blocks=1, width=128)
    for seed, (name, tensor) in enumerate(folder.tensors.items()):
        if name.endswith("proj.weight") and "o_proj" not in name:
            folder.tensors[name] = integers(32, -8, 7, shape=tensor.shape, seed=seed)
    folder.write(Path("model"))
    return folder.tensors[f"{MLP}.weight"]


@pytest.mark.parametrize(
    ("flags", "method"),
    [
        *(("--type Q4_0 --pure", method) for method in ("imatrix", "awq", "gptq")),
        *(("--type int4 --group-size 32", method) for method in ("awq", "best")),
    ],
)
def test_calibration_leaves_a_grid_and_a_light_lora_alone(method, flags):
    base = trained_llama()
    flags += f" --method {method} --samples 2"
    assert error(down_of(convert("model", flags, "out")), base) < 5e-4
    change = write_lora(base, 0.01)
    found = down_of(convert("model", f"{flags} --lora lora.safetensors", "out"))
    assert 0.85 < survival(found, base, change) < 1.15 and error(found, base + change) < 0.05


def test_a_light_lora_gives_the_same_bytes_on_any_threads_and_instructions():
    weights = integers(32, -8, 7, shape=(1100, 256))
    write_lora(weights, 0.01)
    source = folder_of({f"{MLP}.weight": weights})
    flags = "--format comfyui --type int8 --lora lora.safetensors"
    base = convert(source, "--format comfyui --type int8", "base")
    one = convert(base, f"{flags} --threads 1 --isa baseline", "one")
    assert Path(one).read_bytes() == Path(convert(base, f"{flags} --threads 3", "all")).read_bytes()
