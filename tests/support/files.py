"""Writes and reads small GGUF, safetensors and imatrix files, sharing no code with quantplan."""

import json
import math
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np
from numpy.typing import NDArray

NUMPY_TYPES = {
    "F64": "<f8",
    "F32": "<f4",
    "F16": "<f2",
    "I64": "<i8",
    "I32": "<i4",
    "I16": "<i2",
    "I8": "|i1",
    "U32": "<u4",
    "U8": "|u1",
    "BOOL": "|b1",
}

# Each type's id, the weights in a block and the bytes in a block.
GGUF_TYPES = {
    "F32": (0, 1, 4),
    "F16": (1, 1, 2),
    "Q4_0": (2, 32, 18),
    "Q4_1": (3, 32, 20),
    "Q5_0": (6, 32, 22),
    "Q5_1": (7, 32, 24),
    "Q8_0": (8, 32, 34),
    "Q2_K": (10, 256, 84),
    "Q3_K": (11, 256, 110),
    "Q4_K": (12, 256, 144),
    "Q5_K": (13, 256, 176),
    "Q6_K": (14, 256, 210),
    "Q8_K": (15, 256, 292),
    "IQ2_XXS": (16, 256, 66),
    "IQ2_XS": (17, 256, 74),
    "IQ3_XXS": (18, 256, 98),
    "IQ3_S": (21, 256, 110),
    "IQ2_S": (22, 256, 82),
    "IQ4_NL": (20, 32, 18),
    "IQ4_XS": (23, 256, 136),
    "I8": (24, 1, 1),
    "I16": (25, 1, 2),
    "I32": (26, 1, 4),
    "I64": (27, 1, 8),
    "F64": (28, 1, 8),
    "BF16": (30, 1, 2),
    "MXFP4": (39, 32, 17),
    "NVFP4": (40, 64, 36),
    "IQ1_S": (19, 256, 50),
    "IQ1_M": (29, 256, 56),
    "Q2_0": (42, 64, 18),
    "TQ1_0": (34, 256, 54),
    "TQ2_0": (35, 256, 66),
    "Q1_0": (41, 128, 18),
}

# A metadata value's type id is its position here; numbers have numpy's names.
VALUE_TYPES = (
    "uint8 int8 uint16 int16 uint32 int32 float32 bool string array uint64 int64 float64".split()
)


@dataclass(frozen=True)
class Stored:
    """A tensor as a file holds it, with its outermost dimension first."""

    type: str
    shape: tuple[int, ...]
    # A number stands for that many zero bytes, which are written as a hole in the file.
    data: bytes | int

    @property
    def size(self) -> int:
        return self.data if isinstance(self.data, int) else len(self.data)

    def array(self) -> NDArray[Any]:
        """The values of a type that has no blocks. BF16 becomes float32."""
        data = bytes(self.data)
        if self.type == "BF16":
            widened = np.frombuffer(data, "<u2").astype("<u4") << 16
            return np.frombuffer(widened.tobytes(), "<f4").reshape(self.shape)
        return np.frombuffer(data, NUMPY_TYPES[self.type]).reshape(self.shape)


Tensors = Mapping[str, NDArray[Any] | Stored]


def stored(tensor: NDArray[Any] | Stored) -> Stored:
    if isinstance(tensor, Stored):
        return tensor
    names = {code: name for name, code in NUMPY_TYPES.items()}
    return Stored(names[tensor.dtype.str], tensor.shape, tensor.tobytes())


def bf16(values: NDArray[Any]) -> Stored:
    """The values as BF16, rounded towards zero."""
    upper_halves = (values.astype("<f4").view("<u4") >> 16).astype("<u2")
    return Stored("BF16", values.shape, upper_halves.tobytes())


def hole(type_name: str, *shape: int) -> Stored:
    """A tensor of zeros that takes no room on the disk."""
    return Stored(type_name, shape, _byte_count(type_name, shape))


def _byte_count(type_name: str, shape: tuple[int, ...]) -> int:
    _, block_length, block_bytes = GGUF_TYPES[type_name]
    return math.prod(shape) // block_length * block_bytes


def _write_aligned(path: Path, pieces: list[bytes | int], alignment: int) -> Path:
    with path.open("wb") as file:
        for piece in pieces:
            if isinstance(piece, int):
                file.seek(piece, 1)
            else:
                file.write(piece)
            file.seek(-file.tell() % alignment, 1)
        file.truncate()
    return path


def write_safetensors(path: Path, tensors: Tensors, notes: Mapping[str, str] | None = None) -> Path:
    table = {name: stored(tensor) for name, tensor in tensors.items()}
    header: dict[str, Any] = {"__metadata__": notes or {"format": "pt"}}
    offset = 0
    for name, tensor in table.items():
        offsets = [offset, offset + tensor.size]
        header[name] = {"dtype": tensor.type, "shape": tensor.shape, "data_offsets": offsets}
        offset += tensor.size
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return _write_aligned(path, [_counted(text), *(tensor.data for tensor in table.values())], 1)


def read_safetensors(path: Path) -> dict[str, Stored]:
    """The tensors of a file, or of every file in a folder."""
    if path.is_dir():
        files = sorted(path.glob("*.safetensors"))
        return {name: tensor for file in files for name, tensor in read_safetensors(file).items()}
    with path.open("rb") as file:
        header = json.loads(file.read(_unpack(file, "<Q")[0]))
        data = file.read()
    header.pop("__metadata__", None)
    return {
        name: Stored(entry["dtype"], tuple(entry["shape"]), data[slice(*entry["data_offsets"])])
        for name, entry in header.items()
    }


def files_of(folder: Path | str) -> dict[str, bytes]:
    paths = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def _counted(text: bytes) -> bytes:
    return struct.pack("<Q", len(text)) + text


def _pack_string(text: str) -> bytes:
    return _counted(text.encode(errors="surrogateescape"))


def _pack_value(value: Any) -> tuple[int, bytes]:
    if isinstance(value, str):
        return VALUE_TYPES.index("string"), _pack_string(value)
    if isinstance(value, list | np.ndarray):
        elements = [_pack_value(element) for element in value]
        start = struct.pack("<IQ", elements[0][0] if elements else 0, len(elements))
        return VALUE_TYPES.index("array"), start + b"".join(data for _, data in elements)
    plain_types: dict[type, str] = {int: "uint32", float: "float32"}
    number = np.array(value, plain_types.get(type(value)))
    return VALUE_TYPES.index(number.dtype.name), number.tobytes()


def write_gguf(path: Path, metadata: Mapping[str, Any], tensors: Tensors, version: int = 3) -> Path:
    """An int is written as uint32 and a float as float32; numpy's scalars keep their types."""
    table = {name: stored(tensor) for name, tensor in tensors.items()}
    alignment = int(metadata.get("general.alignment", 32))
    header = bytearray(b"GGUF" + struct.pack("<IQQ", version, len(table), len(metadata)))
    for key, value in metadata.items():
        value_type, data = _pack_value(value)
        header += _pack_string(key) + struct.pack("<I", value_type) + data
    offset = 0
    for name, tensor in table.items():
        rank, type_id = len(tensor.shape), GGUF_TYPES[tensor.type][0]
        header += _pack_string(name)
        header += struct.pack(f"<I{rank}QIQ", rank, *reversed(tensor.shape), type_id, offset)
        offset += tensor.size + -tensor.size % alignment
    pieces = [bytes(header), *(tensor.data for tensor in table.values())]
    return _write_aligned(path, pieces, alignment)


@dataclass(frozen=True)
class Gguf:
    metadata: dict[str, Any]  # plain Python values and lists
    value_types: dict[str, str]  # "uint32", or "string[]" for an array
    tensors: dict[str, Stored]  # in the file's order


def _unpack(file: BinaryIO, layout: str) -> tuple[int, ...]:
    return struct.unpack(layout, file.read(struct.calcsize(layout)))


def _read_string(file: BinaryIO) -> str:
    return file.read(_unpack(file, "<Q")[0]).decode(errors="surrogateescape")


def _read_values(file: BinaryIO, type_name: str, count: int) -> list[Any]:
    if type_name == "string":
        return [_read_string(file) for _ in range(count)]
    return list(np.frombuffer(file.read(count * np.dtype(type_name).itemsize), type_name).tolist())


def read_gguf(path: Path) -> Gguf:
    """Insists, as ggml does, that the data is in table order, padded and without gaps."""
    found = Gguf({}, {}, {})
    with path.open("rb") as file:
        assert file.read(4) == b"GGUF"
        version, tensor_count, key_count = _unpack(file, "<IQQ")
        assert version in (2, 3)
        for _ in range(key_count):
            key = _read_string(file)
            assert key not in found.metadata
            type_name = VALUE_TYPES[_unpack(file, "<I")[0]]
            if type_name == "array":
                element_type, count = _unpack(file, "<IQ")
                found.metadata[key] = _read_values(file, VALUE_TYPES[element_type], count)
                found.value_types[key] = VALUE_TYPES[element_type] + "[]"
            else:
                found.metadata[key] = _read_values(file, type_name, 1)[0]
                found.value_types[key] = type_name

        type_names = {row[0]: name for name, row in GGUF_TYPES.items()}
        table = []
        for _ in range(tensor_count):
            name = _read_string(file)
            *dims, type_id, offset = _unpack(file, f"<{_unpack(file, '<I')[0]}QIQ")
            table.append((name, type_names[type_id], tuple(reversed(dims)), offset))

        alignment = found.metadata.get("general.alignment", 32)
        data_start = file.seek(-file.tell() % alignment, 1)
        for name, type_name, shape, offset in table:
            assert name not in found.tensors and file.tell() == data_start + offset
            found.tensors[name] = Stored(type_name, shape, file.read(_byte_count(type_name, shape)))
            assert not any(file.read(-file.tell() % alignment))
        assert (
            file.tell()
            == path.stat().st_size
            == data_start
            + sum(tensor.size + -tensor.size % alignment for tensor in found.tensors.values())
        )
    return found


def write_imatrix(
    path: Path,
    importance: Mapping[str, NDArray[Any]],
    layout: Literal["gguf", "legacy"] = "gguf",
    dataset: str = "calibration.txt",
) -> Path:
    """Takes each weight's mean squared inputs, shaped (columns,) or (experts, columns)."""
    chunks, chunk_size = 4, 512  # powers of two, so that both layouts give the values back exactly
    if layout == "legacy":
        data = struct.pack("<i", len(importance))
        for name, values in importance.items():
            data += struct.pack("<i", len(name.encode())) + name.encode()
            data += struct.pack("<ii", chunks, values.size)
            data += (values.astype("<f4") * chunks).astype("<f4").tobytes()
        path.write_bytes(
            data + struct.pack("<ii", chunks, len(dataset.encode())) + dataset.encode()
        )
        return path

    tokens = chunks * chunk_size
    tensors: dict[str, NDArray[Any]] = {}
    for name, values in importance.items():
        tensors[f"{name}.in_sum2"] = (values.astype("<f4") * tokens).astype("<f4")
        tensors[f"{name}.counts"] = np.full((*values.shape[:-1], 1), tokens, "<f4")
    metadata = {
        "general.type": "imatrix",
        "imatrix.datasets": [dataset],
        "imatrix.chunk_count": chunks,
        "imatrix.chunk_size": chunk_size,
    }
    return write_gguf(path, metadata, tensors)
