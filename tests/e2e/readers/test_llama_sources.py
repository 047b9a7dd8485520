"""Files that others wrote, as sources and importance matrices: llama.cpp's, and a real folder."""

import json
from pathlib import Path

import gguf
import numpy as np
import pytest

from support.files import read_gguf
from support.programs import ROOT, llama, quantplan, quantplan_json, real_model


def convert(source: object, output: Path, *flags: object) -> Path:
    quantplan("run", source, *flags, "-o", output)
    return output


@pytest.fixture(scope="module")
def demo(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return convert("demo", tmp_path_factory.mktemp("demo") / "demo.gguf", "--type", "F16")


@pytest.mark.parametrize("flags", [[], ["--no-tensor-first-split"]], ids=["plain", "bare-first"])
def test_a_split_source_gives_the_same_file(demo: Path, tmp_path: Path, flags: list[str]) -> None:
    llama("gguf-split", "--split", "--split-max-tensors", 10, *flags, demo, tmp_path / "part")
    parts = sorted(tmp_path.glob("part-*.gguf"))
    assert len(parts) > 2
    expected = convert(demo, tmp_path / "whole.gguf", "--type", "Q8_0").read_bytes()
    for part in parts[0], parts[-1]:
        assert convert(part, part.with_suffix(".out"), "--type", "Q8_0").read_bytes() == expected


def test_a_quantized_source_is_decoded_exactly(demo: Path, tmp_path: Path) -> None:
    source, output = tmp_path / "source.gguf", tmp_path / "out.gguf"
    llama("quantize", demo, source, "Q4_K_M", 2)
    report = quantplan_json("run", source, "--type", "F32", "-o", output)
    assert report["warning_ids"].count("requantized") == 1
    decoded = read_gguf(output).tensors
    originals = gguf.GGUFReader(source).tensors
    assert len(decoded) == len(originals)
    for tensor in originals:
        expected = gguf.quants.dequantize(tensor.data, tensor.tensor_type)
        assert np.array_equal(decoded[tensor.name].array(), expected), tensor.name


def test_both_layouts_of_llama_imatrix_are_equivalent(demo: Path, tmp_path: Path) -> None:
    # 128 tokens in 2 chunks: both layouts then scale the sums by powers of two, without rounding.
    calibration = ["-m", demo, "-f", ROOT / "dev", "-c", 128, "--chunks", 2, "-t", 2, "--no-ppl"]
    outputs = {}
    for layout in "gguf", "dat":
        imatrix = tmp_path / f"imatrix.{layout}"
        llama("imatrix", *calibration, "--output-format", layout, "-o", imatrix)
        assert imatrix.read_bytes().startswith(b"GGUF") == (layout == "gguf")
        outputs[layout] = read_gguf(
            convert(demo, tmp_path / f"{layout}.gguf", "--imatrix", imatrix)
        )

    assert outputs["gguf"].tensors == outputs["dat"].tensors
    assert outputs["gguf"].tensors != read_gguf(convert(demo, tmp_path / "plain.gguf")).tensors
    for output in outputs.values():
        assert output.metadata["quantize.imatrix.chunks_count"] == 2


@pytest.fixture
def folder(tmp_path: Path) -> Path:
    """A real model whose JSON files a test may change."""
    copy = tmp_path / "model"
    copy.mkdir()
    original = real_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    (copy / "model.safetensors").symlink_to(original / "model.safetensors")
    for path in original.glob("*.json"):
        (copy / path.name).write_bytes(path.read_bytes())
    return copy


def test_byte_order_marks_and_naming_the_file_change_nothing(folder: Path, tmp_path: Path) -> None:
    expected = convert(folder, tmp_path / "plain.gguf", "--type", "Q4_0").read_bytes()
    for path in folder.glob("*.json"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes())
    marked = convert(folder / "model.safetensors", tmp_path / "marked.gguf", "--type", "Q4_0")
    assert marked.read_bytes() == expected


def test_a_token_may_hold_a_nul(folder: Path, tmp_path: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    vocabulary = tokenizer["model"]["vocab"]
    last = max(vocabulary, key=vocabulary.get)
    vocabulary["a\0b"] = vocabulary.pop(last)
    del tokenizer["model"]["merges"][-1]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    output = read_gguf(convert(folder, tmp_path / "out.gguf", "--type", "Q4_0"))
    assert output.metadata["tokenizer.ggml.tokens"][-1] == "a\0b"


def test_a_tokenizer_that_is_an_lfs_pointer_is_named(folder: Path) -> None:
    (folder / "tokenizer.json").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "tokenizer.json: is a Git LFS pointer" in quantplan("plan", folder, status=1).stderr
