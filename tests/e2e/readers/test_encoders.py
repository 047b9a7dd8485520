"""The codecs, judged by ggml's encoders and the gguf package's decoders."""

import ctypes
import json
import statistics
from pathlib import Path
from pydoc_data.topics import topics

import gguf
import numpy as np
import pytest

from bench.encoders import Sample, encode, error_ratios, sample_matrices
from bench.inputs import smollm2
from support import ggml
from support.files import GGUF_TYPES, Stored, read_gguf, write_gguf, write_safetensors
from support.newer_llama import NEWER_LLAMA
from support.programs import ROOT, llama, quantplan

NAME = "blk.0.ffn_up.weight"


@pytest.fixture(scope="module")
def real_samples(tmp_path_factory: pytest.TempPathFactory) -> dict[str, Sample]:
    folder = tmp_path_factory.mktemp("encoders")
    model, text, imatrix = folder / "model.gguf", folder / "text.txt", folder / "imatrix.gguf"
    quantplan("run", smollm2("135M"), "--type", "BF16", "-o", model)
    text.write_text(topics["types"])
    llama("imatrix", "-m", model, "-f", text, "-c", 256, "--chunks", 1, "--no-ppl", "-o", imatrix)
    return sample_matrices(model, imatrix, 8192)


@pytest.mark.parametrize("weighted", [False, True], ids=["plain", "importance"])
@pytest.mark.parametrize("type_name", ggml.BLOCK_TYPES)
def test_error_on_real_weights_is_no_higher_than_ggmls(
    real_samples: dict[str, Sample], type_name: str, weighted: bool
) -> None:
    assert statistics.mean(error_ratios(type_name, real_samples, weighted)) <= 1


@pytest.mark.parametrize("type_name", ggml.BLOCK_TYPES)
def test_random_blocks_decode_as_in_the_gguf_package(tmp_path: Path, type_name: str) -> None:
    ggml_type = gguf.GGMLQuantizationType[type_name]
    shape = gguf.quant_shape_to_byte_shape((1024, 256), ggml_type)
    blocks = np.random.default_rng(1).integers(0, 256, shape, np.uint8)
    with np.errstate(all="ignore"):
        finite = np.isfinite(gguf.dequantize(blocks, ggml_type)).all(axis=1)
    assert finite.sum() > 256
    writer = gguf.GGUFWriter(tmp_path / "in.gguf", "test")
    writer.add_tensor(NAME, blocks[finite], raw_dtype=ggml_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    quantplan("run", tmp_path / "in.gguf", "--type", "F32", "-o", tmp_path / "out.gguf")
    decoded = read_gguf(tmp_path / "out.gguf").tensors[NAME].array()
    np.testing.assert_array_equal(decoded, gguf.dequantize(blocks[finite], ggml_type))


@pytest.mark.parametrize("type_name", "IQ1_S IQ1_M TQ1_0 TQ2_0 Q1_0 Q2_0".split())
def test_the_types_that_are_only_decoded_decode_as_in_ggml(tmp_path: Path, type_name: str) -> None:
    _, length, size = GGUF_TYPES[type_name]
    blocks = np.random.default_rng(1).integers(0, 256, (1024, size), np.uint8)
    expected = np.empty((1024, length), np.float32)
    library = ctypes.CDLL(str(next(NEWER_LLAMA.glob("python/llama_cpp/lib/libggml-base.so*"))))
    decode = library["dequantize_row_" + type_name.lower()]
    decode(blocks.ctypes, expected.ctypes, ctypes.c_int64(expected.size))
    finite = np.isfinite(expected).all(axis=1)
    stored = Stored(type_name, expected[finite].shape, blocks[finite].tobytes())
    source = write_gguf(tmp_path / "in.gguf", {"general.architecture": "test"}, {NAME: stored})
    quantplan("run", source, "--type", "F32", "-o", tmp_path / "out.gguf")
    assert finite.sum() > 900
    decoded = read_gguf(tmp_path / "out.gguf").tensors[NAME].array()
    np.testing.assert_array_equal(decoded, expected[finite])


@pytest.mark.parametrize("type_name", ggml.CODEBOOK_TYPES)
def test_a_codebook_is_the_gguf_packages_grid(type_name: str) -> None:
    book = json.loads((ROOT / "data/codebooks.json").read_text())[type_name]
    members = int("".join(book["members"])[::-1], 16)
    numbers = np.array([n for n in range(members.bit_length()) if members >> n & 1])
    levels = np.array(book["levels"])
    vectors = levels[numbers[:, None] // len(levels) ** np.arange(book["length"]) % len(levels)]
    theirs = getattr(gguf.quants, type_name)
    theirs.init_grid()
    np.testing.assert_array_equal(vectors, theirs.grid.squeeze() / theirs.grid.min())


@pytest.mark.parametrize("type_name", ["F16", "BF16"])
def test_floats_round_as_in_ggml(tmp_path: Path, type_name: str) -> None:
    random = np.random.default_rng(1)
    weights = np.ldexp(random.uniform(-1, 1, (64, 250)), random.integers(-40, 16, (64, 250)))
    source = write_safetensors(tmp_path / "in.safetensors", {NAME: weights.astype(np.float32)})
    quantplan("run", source, "--type", type_name, "--pure", "-o", tmp_path / "out.gguf")
    ours = read_gguf(tmp_path / "out.gguf").tensors[NAME]
    assert ours == ggml.encode(type_name, weights.astype(np.float32))


@pytest.mark.parametrize("type_name", ggml.BLOCK_TYPES)
def test_hard_rows_are_read_back_by_the_gguf_package(type_name: str) -> None:
    random = np.random.default_rng(1)
    # NVFP4's blocks reach only 448 * 6.
    sizes = np.array([0, 1e-42, 1e-20, 1, 500 if type_name == "NVFP4" else 1e4])
    weights = (random.normal(size=(len(sizes), 512)) * sizes[:, None]).astype(np.float32)
    importance = random.exponential(size=512).astype(np.float32)
    importance[:256] = importance[::7] = 0

    decoded = ggml.decode(encode(type_name, {NAME: Sample(weights, importance)}, True)[NAME])
    assert not decoded[:3].any()
    errors = ((decoded - weights)[3:] ** 2).sum(axis=1) / (weights[3:] ** 2).sum(axis=1)
    bits = int(type_name.lstrip("IQMXNVFP")[0])
    # MXFP4's steps are powers of two, which seldom fit a block's peak.
    # IQ3_XXS makes its signs even at the cost of the columns without importance.
    assert (errors < {"MXFP4": 6, "IQ3_XXS": 7}.get(type_name, 3) / 4**bits).all()
