"""The zeros of an unfinished download are refused, and a model's own zeros are not."""

from pathlib import Path

import numpy as np
import pytest

from support.files import bf16, write_safetensors
from support.folders import convert, tiny_llama
from support.programs import quantplan

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

KIB = 1024
RUN = "run", "--type=Q4_0", "--method=rtn", "-o", "out.gguf", "--force"


def erase(path: Path, start: int, end: int) -> None:
    with path.open("r+b") as file:
        file.seek(start)
        file.write(bytes(end - start))


def assert_incomplete(path: Path, *command: object) -> None:
    message = quantplan(*command, status=1).stderr
    assert f"{path}: the file is incomplete" in message and "zeros" in message
    assert not Path("out.gguf").exists()


@pytest.mark.parametrize("stored_as", ["F32", "BF16", "F16.gguf", "Q8_0.gguf"])
def test_a_missing_half_or_chunk_is_refused(stored_as: str) -> None:
    folder = tiny_llama(width=256)
    if stored_as == "BF16":
        folder.tensors = {name: bf16(values) for name, values in folder.tensors.items()}
    path = folder.write(Path("m")) / "model.safetensors"
    if stored_as.endswith(".gguf"):
        path = Path(stored_as)
        convert("m", path, type_name=path.stem)
    whole = path.read_bytes()
    chunks = [(start * KIB, (start + 64) * KIB) for start in (64, 512, 1024)]
    for start, end in [(len(whole) // 2, len(whole)), *chunks]:
        path.write_bytes(whole)
        erase(path, start, end)
        assert_incomplete(path, *RUN, path)
    assert_incomplete(path, "compare", path, path)
    quantplan("inspect", path)


def test_a_missing_end_is_refused_before_any_weight_is_converted() -> None:
    folder = tiny_llama(width=256)
    folder.tensors["model.embed_tokens.weight"][0, 0] = np.nan  # the first that a run would meet
    path = folder.write(Path("m")) / "model.safetensors"
    erase(path, path.stat().st_size - 100_000, path.stat().st_size)
    assert_incomplete(path, *RUN, "m")


def test_zeros_from_a_tensors_first_byte_to_the_end_are_refused() -> None:
    folder = tiny_llama(width=64)
    for name in list(folder.tensors)[8:]:
        folder.tensors[name] = np.zeros_like(folder.tensors[name])
    assert_incomplete(Path("m/model.safetensors"), *RUN, folder.write(Path("m")))


def test_a_shard_with_only_its_header_or_not_even_that_is_refused() -> None:
    folder = tiny_llama(width=64)
    tensors = list(folder.tensors.items())
    (folder.write(Path("m")) / "model.safetensors").unlink()
    first, second = (Path(f"m/model-0000{i}-of-00002.safetensors") for i in (1, 2))
    write_safetensors(first, dict(tensors[:8]))
    write_safetensors(second, {name: np.zeros_like(values) for name, values in tensors[8:]})
    assert_incomplete(second, *RUN, "m")
    erase(second, 100, second.stat().st_size)
    assert "ends in zeros" in quantplan(*RUN, "m", status=1).stderr
    erase(second, 0, second.stat().st_size)
    assert "starts with zeros" in quantplan(*RUN, "m", status=1).stderr


@pytest.mark.parametrize("kind", ["rows", "zero-initialised", "block", "channels", "sparse"])
def test_a_models_own_zeros_are_kept(kind: str) -> None:
    folder, random = tiny_llama(blocks=3, width=128), np.random.default_rng(1)
    for name, values in folder.tensors.items():
        if kind == "zero-initialised" and any(word in name for word in ("o_proj", "down", "norm")):
            values[...] = 0
        elif kind == "block" and ".layers.2." in name:
            values[...] = 0
        elif values.ndim == 2 and kind in ("rows", "channels", "sparse"):
            values[-24:] = values[8:24] = 0
            if kind == "channels":
                values[:, -40:] = values[:, :16] = 0
            elif kind == "sparse":
                values[random.random(values.shape) < 0.8] = 0
    quantplan(*RUN, folder.write(Path("m")))
    assert Path("out.gguf").exists()
