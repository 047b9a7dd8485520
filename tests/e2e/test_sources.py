"""Every kind of source opens whole, and a bad one gets a line that names the cause."""

import json
import pickle
import resource
import struct
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from support.files import (
    Stored,
    Tensors,
    bf16,
    hole,
    read_gguf,
    stored,
    write_gguf,
    write_imatrix,
    write_safetensors,
)
from support.programs import quantplan, quantplan_json

LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a21\nsize 269060552\n"
INDEX = "model.safetensors.index.json"
LLAMA = {"general.architecture": "llama"}


def matrix(seed: int, rows: int = 4, columns: int = 64) -> Any:
    return np.random.default_rng(seed).standard_normal((rows, columns), np.float32)


WEIGHTS = {f"blk.{i}.ffn_up.weight": matrix(i) for i in range(3)}
STALE = {name: values + 1 for name, values in WEIGHTS.items()}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    Path("m").mkdir()


def assert_refused(source: object, *words: str, **options: Any) -> None:
    done = quantplan("run", source, "-o", "refused.gguf", status=1, **options)
    assert len(done.stderr.splitlines()) == 1, done.stderr
    for word in words:
        assert word in done.stderr
    assert not done.stdout and not list(Path().glob("*refused*"))


def assert_holds(source: object, expected: Tensors, **options: Any) -> str:
    """Converts the source to F32, compares the values, and returns the messages."""
    done = quantplan("run", source, "--type", "F32", "-o", "out.gguf", "--force", **options)
    tensors = read_gguf(Path("out.gguf")).tensors
    assert tensors.keys() == expected.keys()
    for name, tensor in tensors.items():
        assert tensor.shape == expected[name].shape
        assert np.array_equal(tensor.array(), stored(expected[name]).array())
    return done.stderr


def write_index(weight_map: dict[str, str]) -> None:
    Path("m", INDEX).write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))


def write_shards(tensors: Tensors = WEIGHTS, stem: str = "model") -> dict[str, str]:
    """One tensor to a file. Returns the weight map."""
    weight_map = {}
    for number, (name, tensor) in enumerate(tensors.items(), 1):
        weight_map[name] = f"{stem}-{number:05}-of-{len(tensors):05}.safetensors"
        write_safetensors(Path("m", weight_map[name]), {name: tensor})
    return weight_map


def write_part(number: int, tensors: Tensors, count: int = 3, total: int = 3) -> Path:
    keys = {
        "split.no": np.uint16(number - 1),
        "split.count": np.uint16(count),
        "split.tensors.count": np.int32(total),
    }
    path = Path("m", f"p-{number:05}-of-{count:05}.gguf")
    return write_gguf(path, {**LLAMA, **keys} if number == 1 else keys, tensors)


def write_parts() -> list[Path]:
    return [write_part(i, {name: WEIGHTS[name]}) for i, name in enumerate(WEIGHTS, 1)]


def replace_in(path: Path, old: bytes, new: bytes) -> Path:
    data = path.read_bytes()
    assert old in data
    path.write_bytes(data.replace(old, new, 1))
    return path


def write_model(container: str, tensors: Tensors) -> Path:
    path = Path("m", f"model.{container}")
    return (
        write_gguf(path, LLAMA, tensors)
        if container == "gguf"
        else write_safetensors(path, tensors)
    )


both_containers = pytest.mark.parametrize("container", ["gguf", "safetensors"])


@both_containers
def test_each_float_type_is_read_whatever_the_suffix(container: str) -> None:
    tensors: Tensors = {
        "a.weight": matrix(0),
        "b.weight": matrix(1).astype(np.float16),
        "c.weight": bf16(matrix(2) * 1e30),
    }
    assert_holds(write_model(container, tensors).rename("weights.bin"), tensors)


@both_containers
def test_scalars_kernels_empty_and_integer_tensors_are_carried_over(container: str) -> None:
    tensors: Tensors = {
        "scalar": np.array(2.5, np.float32),
        "empty.weight": np.zeros((0, 32), np.float32),
        "conv.weight": matrix(0, 8, 9).reshape(4, 2, 3, 3),
        "position_ids": np.arange(64, dtype=np.int64).reshape(1, 64),
    }
    assert_holds(write_model(container, tensors), tensors)


@pytest.mark.parametrize(("version", "alignment"), [(2, 32), (3, 8), (3, 24), (3, 4096)])
def test_gguf_of_any_alignment_keeps_its_metadata(version: int, alignment: int) -> None:
    metadata = {**LLAMA, "x.wide": np.int64(-5), "x.tokens": ["\0", "é"], "x.flag": True}
    tensors = {"odd": np.ones(3, np.float32), **WEIGHTS}
    source = write_gguf(Path("a"), {**metadata, "general.alignment": alignment}, tensors, version)
    assert_holds(source, tensors)
    written = read_gguf(Path("out.gguf"))
    assert {key: written.metadata[key] for key in metadata} == metadata
    assert written.value_types["x.wide"] == "int64"


@both_containers
def test_a_tensor_above_4_gib_has_its_exact_size(container: str) -> None:
    source = write_model(container, {"big.weight": hole("BF16", 1 << 21, 4096), **WEIGHTS})
    plan = quantplan_json("plan", source, "--type", "Q8_0", "--pure")
    sizes = {tensor["name"]: tensor["bytes"] for tensor in plan["tensors"]}
    assert sizes["big.weight"] == (1 << 33) // 32 * 34 < plan["bytes"]


@both_containers
def test_names_are_escaped_on_the_terminal_and_exact_in_json(container: str) -> None:
    name = 'a\x1b[2J"\n: é.weight'
    source = write_model(container, {name: matrix(0)})
    shown = quantplan("inspect", source).stdout
    assert "\x1b" not in shown and "a\\x1b[2J" in shown
    assert [tensor["name"] for tensor in quantplan_json("plan", source)["tensors"]] == [name]


def test_any_part_opens_a_split_gguf() -> None:
    for part in write_parts():
        assert_holds(part, WEIGHTS)
        metadata = read_gguf(Path("out.gguf")).metadata
        assert metadata["general.architecture"] == "llama"
        assert not [key for key in metadata if key.startswith("split.")]


def test_a_missing_foreign_or_renamed_part_is_named() -> None:
    first, second, third = write_parts()
    write_part(2, {"other": matrix(0)}, total=4)
    assert_refused(first, second.name, "4 tensors")
    write_part(2, {})
    assert_refused(first, "hold 2 tensors", "counts 3")
    write_part(2, {"blk.0.ffn_up.weight": matrix(0)})
    assert_refused(third, "comes twice", first.name, second.name)
    renamed = second.rename("m/renamed.gguf")
    assert_refused(first, second.name, "missing")
    assert_refused(renamed, "rename", "-00002-of-00003.gguf")


def test_a_folder_of_gguf_says_which_file_to_name() -> None:
    assert_refused("m", f"as in {write_parts()[0]}")


def test_the_single_file_comes_first_and_then_the_index() -> None:
    write_index(write_shards())
    write_safetensors(Path("m/model-00001-of-00002.safetensors"), STALE)
    assert "not model-00001-of-00002.safetensors;" in assert_holds("m", WEIGHTS)
    write_safetensors(Path("m/model.safetensors"), STALE)
    assert "reading model.safetensors, and not" in assert_holds("m", STALE)
    assert "one of 3 shards" in assert_holds("m/model-00002-of-00003.safetensors", WEIGHTS)


def test_two_sets_with_no_index_are_ambiguous() -> None:
    write_shards()
    assert_holds("m", WEIGHTS)
    write_safetensors(Path("m/model-00001-of-00002.safetensors"), STALE)
    assert_refused("m", "2 sets", "model-00001-of-00003", "model-00001-of-00002")
    assert_holds("m/model-00003-of-00003.safetensors", WEIGHTS)


def test_mistrals_consolidated_file_and_hidden_files_are_left_out() -> None:
    write_shards()
    write_safetensors(Path("m/consolidated.safetensors"), STALE)
    Path("m/._model.safetensors").write_bytes(b"\0\5\x16\7")
    assert "not consolidated.safetensors;" in assert_holds("m", WEIGHTS)


def test_tensors_that_the_index_places_elsewhere_or_omits_are_reported() -> None:
    weight_map = write_shards()
    write_index(weight_map)
    first, second, _ = WEIGHTS
    shard = {first: WEIGHTS[first], second: STALE[second], "extra": matrix(9)}
    write_safetensors(Path("m", weight_map[first]), shard)
    messages = assert_holds("m", {**WEIGHTS, "extra": matrix(9)})
    assert "leaving out 1 tensor " in messages and "also reading 1 tensor " in messages


@pytest.mark.parametrize("indexed", [True, False])
def test_a_missing_shard_is_named(indexed: bool) -> None:
    weight_map = write_shards()
    if indexed:
        write_index(weight_map)
    Path("m/model-00002-of-00003.safetensors").unlink()
    assert_refused("m", "model-00002-of-00003.safetensors: is missing")


def test_an_index_entry_that_its_shard_lacks_is_named() -> None:
    write_index({**write_shards(), "lost.weight": "model-00001-of-00003.safetensors"})
    assert_refused("m", INDEX, "lost.weight", "model-00001-of-00003.safetensors")


def test_a_shard_outside_the_folder_is_refused() -> None:
    outside = write_safetensors(Path("w.safetensors"), {"w": matrix(0)})
    for name in "../w.safetensors", "a/../../w.safetensors", str(outside.resolve()):
        write_index({"w": name})
        assert_refused("m", INDEX, "outside the folder")


def test_300_shards_fit_the_default_limit_of_open_files() -> None:
    def limited(count: int) -> dict[str, Any]:
        return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (count, count))}

    tensors = {f"t.{i}.weight": matrix(i) for i in range(300)}
    write_index(write_shards(tensors))
    assert_holds("m", tensors, **limited(1024))
    assert_refused("m", "300 files", "ulimit -n", **limited(256))


def test_a_folder_with_no_weights_is_refused() -> None:
    Path("m/config.json").write_text("{}")
    assert_refused("m", "no tensors")


@both_containers
def test_a_file_with_no_tensors_is_refused(container: str) -> None:
    assert_refused(write_model(container, {}), "no tensors")


def test_a_missing_source_gets_advice() -> None:
    assert_refused("Qwen/Qwen3-0.6B", "no such file or folder, here or in the hub's cache")
    assert_refused("./demo", "./demo: no such file or folder; name a")
    assert_refused("m/slip", "m/slip: no such file or folder; name a")


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (LFS_POINTER.encode(), ["Git LFS pointer", "git lfs pull"]),
        (b"\n<!DOCTYPE html>\n<html><body>404</body></html>", ["HTML page"]),
        (b"", ["empty"]),
        (b"Entry not found", ["neither a GGUF nor a safetensors"]),
        (pickle.dumps({"w": [1.0]}, protocol=2), ["pickle", "save_pretrained"]),
        (struct.pack("<Q", 1 << 40) + b"{}", ["limit of 128 MiB"]),
        (b"GGUF" + struct.pack("<III", 1, 0, 0), ["version 1"]),
        (b"GGUF" + struct.pack(">IQQ", 3, 0, 0), ["big-endian"]),
        (b"GGUF" + struct.pack("<IQQ", 3, 1 << 40, 0), ["tensors, past the limit of 500000"]),
    ],
    ids=["lfs", "html", "empty", "text", "pickle", "header", "v1", "big-endian", "count"],
)
def test_a_file_that_is_something_else_says_what(contents: bytes, words: list[str]) -> None:
    Path("m/model.safetensors").write_bytes(contents)
    assert_refused("m/model.safetensors", "model.safetensors:", *words)


def test_a_folder_of_pointers_or_pickles_says_what_to_fetch() -> None:
    with zipfile.ZipFile("m/pytorch_model.bin", "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))
    for source in "m", "m/pytorch_model.bin":
        assert_refused(source, "pytorch_model.bin", "pickle", "safetensors")
    Path("m/model.safetensors").write_text(LFS_POINTER)
    assert_refused("m", "model.safetensors", "Git LFS pointer")


@both_containers
@pytest.mark.parametrize("kept", [40, -100], ids=["header", "data"])
def test_a_file_cut_short_says_so(container: str, kept: int) -> None:
    source = write_model(container, WEIGHTS)
    source.write_bytes(source.read_bytes()[:kept])
    assert_refused(source, source.name, "cut short")


def test_ranges_must_match_their_shapes_and_not_overlap() -> None:
    source = write_model("safetensors", {"w": Stored("F32", (4, 64), bytes(1000))})
    assert_refused(source, "tensor w", "1000 bytes, smaller than the 1024")
    source = replace_in(write_model("safetensors", WEIGHTS), b"[2048,3072]", b"[2000,3024]")
    assert_refused(source, "blk.2.ffn_up.weight overlaps blk.1.ffn_up.weight")


@both_containers
@pytest.mark.parametrize(
    ("spelling", "words"),
    [
        (b"blk.0", "blk.0.ffn_up.weight comes twice"),
        (b"blk\xff1", "UTF-8"),
        (b"blk\x001", "corrupt"),
    ],
    ids=["twice", "utf-8", "nul"],
)
def test_bad_names_are_refused(container: str, spelling: bytes, words: str) -> None:
    assert_refused(replace_in(write_model(container, WEIGHTS), b"blk.1", spelling), words)


@both_containers
def test_rows_past_the_limit_are_refused(container: str) -> None:
    source = write_model(container, {"w": hole("F16", 2, (1 << 22) + 1)})
    assert_refused(source, "tensor w", "4194305", "limit of 4194304")


@pytest.mark.parametrize(
    ("config", "scheme"),
    [
        ({"quantization_config": {"quant_method": "awq"}}, "awq"),
        ({"text_config": {"quantization_config": {"quant_method": "fp8"}}}, "fp8"),
        ({"quantization": {"group_size": 64, "bits": 4}}, "MLX"),
    ],
)
def test_a_quantized_folder_is_refused_by_name(config: dict[str, Any], scheme: str) -> None:
    source = write_model("safetensors", {**WEIGHTS, "l.codes": np.ones((4, 8), np.int16)})
    Path("m/config.json").write_text(json.dumps({"model_type": "llama", **config}))
    for path in "m", source:
        assert_refused(path, "config.json", "already quantized", scheme)


@pytest.mark.parametrize(
    ("tensors", "scheme"),
    [
        ({"l.qweight": np.ones((64, 8), np.int32), "l.scales": matrix(0)}, "AWQ or GPTQ"),
        ({"l.weight": np.ones((64, 1), np.uint8), "l.weight.absmax": matrix(0)}, "bitsandbytes"),
        ({"l.weight_packed": np.ones((4, 8), np.int32)}, "compressed-tensors"),
        ({"l.weight": matrix(0), "l.weight_scale_2": matrix(1)}, "scaled weights"),
        ({"l.W_q": np.ones((4, 8), np.uint8), "l.scale": matrix(0)}, "HQQ"),
        ({"l.weight": Stored("F8_E4M3", (4, 64), 256), "l.weight_scale": matrix(0)}, "FP8"),
        ({"l.weight": np.ones((4, 8), np.uint32), "l.scales": matrix(0)}, "integer codes"),
    ],
)
def test_codes_are_never_taken_for_weights(tensors: Tensors, scheme: str) -> None:
    assert_refused(write_model("safetensors", tensors), "already quantized", scheme)


def test_a_quantized_gguf_is_decoded_with_one_warning() -> None:
    codes = np.arange(-16, 16, dtype=np.int8)
    block = Stored("Q8_0", (2, 32), 2 * (np.float16(0.5).tobytes() + codes.tobytes()))
    source = write_model("gguf", {"a.weight": block, "b.weight": hole("Q4_K", 2, 256)})
    messages = assert_holds(
        source,
        {"a.weight": np.tile(codes, (2, 1)) / 2.0, "b.weight": np.zeros((2, 256), np.float32)},
    )
    assert messages.count("already quantized (Q8_0, Q4_K)") == 1


def test_a_type_with_no_decoder_is_browsed_but_not_converted() -> None:
    source = write_model("gguf", {"blk.0.ffn_up.weight": hole("Q8_K", 2, 256)})
    assert "Q8_K" in quantplan("inspect", source).stdout
    done = quantplan("run", source, "-o", "out.gguf", status=1)
    assert "Q8_K" in done.stderr.splitlines()[-1] and not Path("out.gguf").exists()


def test_a_byte_order_mark_changes_nothing() -> None:
    write_index(write_shards())
    Path("m/config.json").write_text('{"model_type": "llama", "quantization_config": null}')
    plain = quantplan_json("inspect", "m")
    for path in Path("m").glob("*.json"):
        path.write_text(path.read_text(), encoding="utf-8-sig")
    assert quantplan_json("inspect", "m") == plain


@pytest.mark.parametrize("name", ["config.json", INDEX])
def test_a_bad_companion_is_located(name: str) -> None:
    write_shards()
    Path("m", name).write_text('{\n  "a": 1,\n  "b": ?\n}')
    assert_refused("m", f"m/{name}:3:8: ")
    Path("m", name).write_text(LFS_POINTER)
    assert_refused("m", f"m/{name}: is a Git LFS pointer")


def test_both_imatrix_layouts_give_the_same_weights() -> None:
    source = write_model("gguf", WEIGHTS)
    importance = {name: np.exp(3 * values[0]) for name, values in STALE.items()}

    def quantized(*flags: object) -> dict[str, Stored]:
        quantplan("run", source, "--type", "IQ4_NL", "--pure", *flags, "-o", "out.gguf", "--force")
        return read_gguf(Path("out.gguf")).tensors

    weighted = quantized("--imatrix", write_imatrix(Path("i"), importance))
    assert weighted == quantized("--imatrix", write_imatrix(Path("i"), importance, "legacy"))
    assert weighted != quantized()
