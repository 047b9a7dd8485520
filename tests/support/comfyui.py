"""ComfyUI checkpoints for tests: real models' layers, the mixed ratio's selection, and a decoder.
None of it shares code with quantplan."""

import json
import math
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from support.files import Stored, hole, write_safetensors

PREFIX = "model.diffusion_model."
Shapes = Mapping[str, tuple[int, ...]]


def _expand(pattern: str) -> Iterator[str]:
    braces = re.search(r"\{(.*?)\}", pattern)
    if not braces:
        yield pattern
        return
    first, dots, last = braces[1].partition("..")
    for choice in range(int(first), int(last) + 1) if dots else braces[1].split(","):
        yield from _expand(f"{pattern[: braces.start()]}{choice}{pattern[braces.end() :]}")


@cache
def model_layers(model: str) -> Shapes:
    text = Path(__file__).with_name("comfyui_models.txt").read_text()
    section = text.split(f"[{model}]\n")[1].split("\n\n")[0]
    return {
        name: tuple(map(int, shape.split("x")))
        for pattern, shape in map(str.split, section.splitlines())
        for name in _expand(pattern)
    }


def hollow_checkpoint(layers: Shapes, path: object = "m.safetensors", prefix: str = "") -> Path:
    """Its weights are zeros that take no room on the disk."""
    tensors = {f"{prefix}{name}.weight": hole("BF16", *shape) for name, shape in layers.items()}
    return write_safetensors(Path(str(path)), tensors)


def selection(names: Sequence[str], ratio: float, priority: Sequence[str] = ()) -> set[str]:
    """The layers that the ComfyUI Quantization Toolkit keeps at 8 bits."""

    def spread(items: list[str], count: int) -> set[str]:
        return {items[(2 * i + 1) * len(items) // (2 * count)] for i in range(count)}

    def mirrored(number: int) -> Fraction:
        return Fraction(int(f"{number:b}"[::-1], 2), 1 << number.bit_length())

    first = [name for name in names if any(pattern in name for pattern in priority)]
    others = [name for name in names if not any(pattern in name for pattern in priority)]
    wanted = -(-len(names) // 5)
    anchors = spread(first, min(wanted, len(first))) | spread(others, max(wanted - len(first), 0))
    ranking = []
    for anchored in (True, False):
        for group in (first, others):
            tier = [name for name in group if (name in anchors) == anchored]
            ranking += [tier[i] for i in sorted(range(len(tier)), key=lambda i: mirrored(i + 1))]
    return set(ranking[: math.ceil(len(names) * ratio)])


def marker(**settings: object) -> NDArray[np.uint8]:
    return np.frombuffer(json.dumps(settings).encode(), np.uint8)


def read_metadata(path: Path) -> Any:
    with path.open("rb") as file:
        return json.loads(file.read(struct.unpack("<Q", file.read(8))[0])).get("__metadata__", {})


def set_metadata(path: Path, metadata: Mapping[str, str]) -> Path:
    contents = path.read_bytes()
    end = 8 + struct.unpack("<Q", contents[:8])[0]
    header = json.dumps(json.loads(contents[8:end]) | {"__metadata__": metadata}).encode()
    path.write_bytes(struct.pack("<Q", len(header)) + header + contents[end:])
    return path


def floats_of(tensor: Stored) -> NDArray[Any]:
    """Bytes are taken for E4M3 numbers, none of which may be NaN."""
    if tensor.type not in ("F8_E4M3", "F8_E5M2", "U8"):
        return tensor.array()
    codes = np.frombuffer(bytes(tensor.data), np.uint8).astype(int).reshape(tensor.shape)
    if tensor.type == "F8_E5M2":
        return np.asarray((codes << 8).astype("<u2").view("<f2"), np.float32)
    exponent, fraction = codes >> 3 & 15, codes & 7
    size = np.ldexp(fraction + 8.0 * (exponent > 0), np.maximum(exponent, 1) - 10)
    return np.asarray(np.where(codes > 127, -size, size), np.float32)


def _unrotate(rows: NDArray[Any], run: int) -> NDArray[Any]:
    four = (1 - 2 * np.eye(4)[::-1]) / 2
    matrix: NDArray[Any] = four
    while len(matrix) < run:
        matrix = np.kron(matrix, four)
    return np.reshape(rows.reshape(-1, run) @ matrix, rows.shape)


def _fields(data: NDArray[Any], bits: int) -> NDArray[Any]:
    fields: NDArray[Any] = data[..., None] >> np.arange(0, 8, bits) & (1 << bits) - 1
    return fields.reshape(len(data), -1)


def decode(tensors: Mapping[str, Stored], layer: str) -> NDArray[Any]:
    """The weights of a layer in one of the six layouts."""
    settings = json.loads(bytes(tensors[f"{layer}.comfy_quant"].data))
    layout, run = settings["format"], settings.get("convrot_groupsize", 256)
    stored = tensors[f"{layer}.weight"].array().astype(int)
    if layout in ("int8_tensorwise", "convrot_w4a4"):
        levels = stored if layout == "int8_tensorwise" else (_fields(stored, 4) ^ 8) - 8
        rows = levels * tensors[f"{layer}.weight_scale"].array().reshape(-1, 1)
        return _unrotate(rows, run) if levels is not stored or settings.get("convrot") else rows

    if layout == "w6a8_int8":
        low, high = np.split(stored, [stored.shape[1] * 2 // 3], axis=1)
        levels = _fields(low, 4) + 16 * _fields(high, 2) - 32
    else:
        codebook = tensors.get(f"{layer}.weight_codebook")
        levels = (codebook.array() if codebook else np.arange(-8, 8))[_fields(stored, 4)]
    scales = floats_of(tensors[f"{layer}.weight_s_rel"]).repeat(settings.get("group_size", 16), 1)
    grid = np.rint(levels.astype(np.float32) * scales).clip(-127, 127)
    return _unrotate(grid * tensors[f"{layer}.weight_s_channel"].array()[:, None], run)
