"""The safetensors format is what docs/reference/safetensors-layout.md says, and stays readable."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

from support.batch import by_name, noise, refusal
from support.files import Stored, read_safetensors, write_safetensors
from support.programs import ROOT, quantplan, quantplan_json

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

VERSION_1 = ROOT / "tests/formats/quantized-1.safetensors"
OUT = Path("q.safetensors")

NF4 = np.float32(
    [-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0]
    + [0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1]
)
FP4 = np.outer(np.float32([1, -1]), np.float32([0, 0.0625, 8, 12, 4, 6, 2, 3]) / 12).ravel()
MAGNITUDES = [(m / 8 + (e > 0)) * 2.0 ** (max(e, 1) - 7) for e in range(16) for m in range(8)]
E4M3 = np.outer(np.float32([1, -1]), np.float32(MAGNITUDES)).ravel()
STEPS = [10.0 ** (e - 6) * (0.1 + 0.9 * (k + 0.5) / 2**e) for e in range(7) for k in range(2**e)]
D = np.float32(sorted([0, 1, *STEPS, *(-step for step in STEPS)]))


def from_stream(stream, count, bits):
    assert len(stream) == math.ceil(count * bits / 8)
    digits = np.unpackbits(stream, bitorder="little")
    assert not digits[count * bits :].any()
    return digits[: count * bits].reshape(count, bits) @ (1 << np.arange(bits))


def scale_numbers(marker):
    (rows, columns), group = marker["shape"], marker["group"]
    row, column = np.divmod(np.arange(rows * columns), columns)
    if marker["grain"] == "tile":
        return row // group * math.ceil(columns / group) + column // group
    if marker["grain"] == "group":
        return (row * columns + column) // group
    return {"tensor": 0 * row, "row": row}[marker["grain"]]


def parts_of(tensors, name):
    start = f"{name}.quantplan."
    parts = {key[len(start) :]: t.array() for key, t in tensors.items() if key.startswith(start)}
    return json.loads(tensors[f"{name}.quantplan"].data), parts


def decode(tensors, name):
    """Follows the page, and nothing else."""
    marker, parts = parts_of(tensors, name)
    levels, bits, numbers = marker["levels"], marker["bits"], scale_numbers(marker)
    scales, offsets = parts.pop("scales"), parts.pop("offsets", None)
    assert len(scales) == numbers.max() + 1
    if marker["double_quant"]:
        runs = np.arange(len(scales)) // 256
        assert scales.dtype == np.uint8
        if levels in ("nf4", "fp4"):
            scales = D[scales] * parts.pop("run_scales")[runs] + parts.pop("scale_mean")
        else:
            scales = scales * parts.pop("run_scales")[runs] / np.float32(255)
        if levels == "affine":
            offsets = offsets * parts.pop("run_steps")[runs] + parts.pop("run_offsets")[runs]
    values = from_stream(parts.pop("codes"), len(numbers), bits)
    if levels == "symmetric":
        values = values - 2 ** (bits - 1)
    elif levels == "zero_point":
        values = values - from_stream(parts.pop("zero_points"), len(scales), bits)[numbers]
    elif levels != "affine":
        values = {"nf4": NF4, "fp4": FP4, "e4m3": E4M3}[levels][values]
    assert not parts
    weights = np.float32(values) * scales[numbers]
    return (weights + offsets[numbers] if levels == "affine" else weights).reshape(marker["shape"])


def quantized(tensors, *flags):
    source = write_safetensors(Path("m.safetensors"), tensors)
    report = quantplan_json("run", source, "--format", "safetensors", *flags, "-o", OUT, "--force")
    assert report["bytes"] == OUT.stat().st_size
    return read_safetensors(OUT)


def assert_read_as_documented(path):
    quantplan("run", path, "--type", "F32", "-o", "floats.safetensors", "--force")
    tensors, floats = read_safetensors(path), read_safetensors(Path("floats.safetensors"))
    names = [name.removesuffix(".quantplan") for name in tensors if name.endswith(".quantplan")]
    assert names and floats.keys() == {*names, *(n for n in tensors if ".quantplan" not in n)}
    for name in names:
        marker, _ = parts_of(tensors, name)
        expected = decode(tensors, name)
        # The page gives D as real numbers, and bitsandbytes rounds on the way to them.
        uses_d = marker["double_quant"] and marker["levels"] in ("nf4", "fp4")
        slack = 3e-7 * np.abs(expected).max() * uses_d
        np.testing.assert_allclose(floats[name].array(), expected, rtol=0, atol=slack)
    return floats


@pytest.mark.parametrize(
    ("flags", "expected", "most_error"),
    [
        ("int2 --granularity per_channel", "symmetric row 0", 0.2),
        ("int3 --scheme asymmetric --granularity per_channel", "zero_point row 0", 0.05),
        ("int3 --scheme asymmetric --group-size 7", "zero_point group 7", 0.03),
        ("int4 --scheme asymmetric --granularity per_tensor", "zero_point tensor 0", 0.02),
        ("int4 --scheme asymmetric --group-size 3 --double-quant", "zero_point group 3 dq", 0.01),
        ("int6 --group-size 8192", "symmetric group 8192", 0.002),
        ("int6 --group-size 32 --double-quant", "symmetric group 32 dq", 0.001),
        ("int8 --scheme dynamic", "symmetric row 0", 0.0001),
        ("affine4", "affine group 64 dq", 0.01),
        ("affine8", "affine group 128", 0.0001),
        ("affine8 --granularity per_tensor", "affine tensor 0", 0.0002),
        ("nf4", "nf4 group 64 dq", 0.01),
        ("fp4 --no-double-quant", "fp4 group 64", 0.02),
        ("fp8 --granularity per_block", "e4m3 tile 128", 0.001),
    ],
)
def test_every_coding_is_stored_as_asked_and_as_documented(flags, expected, most_error):
    # The first takes several slices, and its rows end inside bytes and groups.
    source = {"ragged": noise(1100, 301), "even": noise(40, 96, seed=1), "norm": noise(96)}
    tensors = quantized(source, "--type", *flags.split())
    floats = assert_read_as_documented(OUT)
    assert np.array_equal(tensors["norm"].array(), source["norm"])
    for name in "ragged", "even":
        marker, _ = parts_of(tensors, name)
        found = "{levels} {grain} {group}".format(**marker) + " dq" * marker["double_quant"]
        assert (marker["type"], found) == (flags.split()[0], expected)
        assert marker.get("dynamic_activations", False) == ("dynamic" in flags)
        assert 0 < np.mean((floats[name].array() - source[name]) ** 2) < most_error


def test_double_quantization_shrinks_what_inspect_counts():
    def bits_per_weight(*flags):
        tensors = quantized({"w": noise(256, 256)}, "--type", "affine4", *flags)
        report = quantplan_json("inspect", OUT)
        assert by_name(report, "type") == {"w": "affine4"}
        assert by_name(report, "bytes") == {"w": sum(t.size for t in tensors.values())}
        return 8 * (by_name(report, "bytes")["w"] - 192) / 256**2

    assert bits_per_weight("--no-double-quant") == 5
    assert bits_per_weight() == 4 + 16 / 64 + 96 / 64 / 256


@pytest.mark.parametrize(
    ("weights", "flags", "codes", "scales", "offsets"),
    [
        (np.arange(256) / 255, "affine8", [0, 2, 4, 6], [0.001953095] * 2, [0, 0.5019608]),
        (np.arange(64) * 0.1, "affine4", [0, 0, 0, 1, 1, 1, 1, 2], [0.42], [0]),
        (np.full(64, 0.5), "affine4", [0] * 64, [1], [0.5]),
        ([-1, 1.5, 6.5, 14, 3], "affine4 --group-size 4", [0, 3, 8, 15, 0], [1, 1], [-1, 3]),
    ],
)
def test_plain_affine_groups_give_brainwires_vectors(weights, flags, codes, scales, offsets):
    source = {"w": np.float32([weights])}
    tensors = quantized(source, "--type", *flags.split(), "--range", "minmax", "--no-double-quant")
    marker, parts = parts_of(tensors, "w")
    assert list(from_stream(parts["codes"], len(weights), marker["bits"])[: len(codes)]) == codes
    assert list(parts["scales"]) == pytest.approx(scales, rel=1e-6)
    assert list(parts["offsets"]) == pytest.approx(offsets, rel=1e-6)


def test_any_name_can_be_read_again():
    names = ["w", "w.scales", "w.codes", 'a "b"\n', "x" * 960, "x" * 1024]
    quantized({name: noise(4, 64) for name in names}, "--type", "affine4")
    types = by_name(quantplan_json("inspect", OUT), "type")
    assert [types[name] for name in names] == ["affine4"] * 5 + ["F32"]


def test_version_1_is_still_read():
    floats = assert_read_as_documented(VERSION_1)
    assert len(floats) == 8
    for tensor in floats.values():
        original = np.sin(np.arange(tensor.size // 4)).reshape(tensor.shape)
        assert np.abs(tensor.array() - original).max() < 0.2


def with_marker(text):
    return {"affine.quantplan": np.frombuffer(text.ljust(192).encode(), np.uint8)}


def edited(**changes):
    marker = json.loads(read_safetensors(VERSION_1)["affine.quantplan"].data)
    return with_marker(json.dumps(marker | changes, separators=(",", ":")))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (lambda: {"affine.quantplan.scales": None}, "lacks its tensor affine.quantplan.scales"),
        (lambda: {"affine.quantplan": None}, "already quantized"),
        (lambda: {"affine.quantplan.codes": np.zeros(9, np.uint8)}, "is U8 9, and its layer needs"),
        (lambda: {"affine.quantplan": Stored("U8", (1 << 30,), 1 << 30)}, "past the limit"),
        (lambda: {"affine": noise(5, 21)}, "affine comes twice"),
        (lambda: with_marker("[1"), "marker affine.quantplan cannot be read"),
        (lambda: edited(shape=[5]), "cannot be read"),
        (lambda: edited(version=2), "version 2"),
        (lambda: edited(shape=[1 << 40, 1 << 40]), "impossible shape"),
        (lambda: edited(shape=[1 << 20, 1 << 20]), "and its layer needs"),
        (lambda: edited(shape=[-5, 21]), "impossible shape"),
        (lambda: edited(type="Q4_K"), "impossible type"),
        (lambda: edited(levels="nf4"), "impossible levels"),
        (lambda: edited(bits=9), "impossible bits"),
        (lambda: edited(grain="tile"), "impossible grain"),
        (lambda: edited(group=0), "impossible group"),
        (lambda: edited(grain="row", group=0), "impossible double_quant"),
    ],
)
def test_a_damaged_layer_is_named(changes, words):
    tensors = read_safetensors(VERSION_1) | changes()
    write_safetensors(OUT, {name: t for name, t in tensors.items() if t is not None})
    line = refusal("inspect", OUT)
    assert OUT.name in line and words in line
