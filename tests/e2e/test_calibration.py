"""`calibrate`, and `--method imatrix` with no matrix given."""

import os
import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support.batch import DOWN, UP, refusal, written
from support.files import read_gguf, write_gguf, write_safetensors
from support.folders import converted, tiny_llama
from support.programs import QUANTPLAN, quantplan, quantplan_json
from support.runtime import importance

TEXT = ("--calibration", "text.txt", "--samples", 3)
ON_THE_WAY = ("llama", "--type", "Q4_0", "--method", "imatrix")


@pytest.fixture(autouse=True)
def model_and_text(in_scratch_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    Path("tmp").mkdir()
    tiny_llama().write(Path("llama"))
    Path("text.txt").write_text("".join(np.random.default_rng(0).choice(list("abcdefg ,"), 1600)))


def calibrated(*arguments):
    quantplan("calibrate", *arguments, "-o", "i.gguf", "--force")
    return Path("i.gguf").read_bytes()


def cached(kind):
    return {path: path.stat().st_ino for path in Path("cache/quantplan", kind).iterdir()}


def test_the_first_inputs_are_the_normalised_embeddings():
    report = quantplan_json("calibrate", "llama", *TEXT, "--precision=float32", "-o", "i.gguf")
    assert (report["samples"], report["tokens"], report["precision"]) == (3, 1536, "float32")
    assert report["coverage"] == dict(tensors=16, covered=14, columns=512, silent_columns=0)
    assert read_gguf(Path("i.gguf")).metadata == {
        "general.type": "imatrix",
        "imatrix.datasets": ["text.txt"],
        "imatrix.chunk_count": 3,
        "imatrix.chunk_size": 512,
    }
    weights = tiny_llama().tensors
    rows = weights["model.embed_tokens.weight"][list(Path("text.txt").read_bytes()[:1536])]
    normed = rows / np.sqrt((rows**2).mean(1, keepdims=True) + 1e-6)
    expected = ((normed * weights["model.layers.0.input_layernorm.weight"]) ** 2).mean(0)
    assert np.allclose(importance(Path("i.gguf"))["blk.0.attn_k.weight"], expected, rtol=1e-4)


def test_threads_batches_spilling_and_the_kind_of_source_change_nothing():
    usual = calibrated("llama", *TEXT, "-j1")
    assert calibrated("llama", *TEXT, "-j5", "--batch-size=2", "--memory=64KiB") == usual
    assert calibrated("llama", *TEXT, "-j2", "--batch-size=1", "--memory=0") == usual
    converted(Path("llama"))
    assert calibrated("converted.gguf", *TEXT) == usual
    assert not list(Path("tmp").iterdir())


def test_on_the_way_it_gives_the_same_tensors_at_the_planned_size():
    calibrated("llama", *TEXT)
    written("llama", "--type", "Q4_0", "--imatrix", "i.gguf")
    expected = read_gguf(Path("out.gguf")).tensors
    planned = quantplan_json("plan", *ON_THE_WAY, *TEXT)
    assert planned["method"] == "imatrix" and not planned["warnings"]
    assert not Path("cache").exists()
    assert len(written(*ON_THE_WAY, *TEXT)) == planned["bytes"]
    assert read_gguf(Path("out.gguf")).tensors == expected
    written("llama", "--type", "Q4_0")
    assert read_gguf(Path("out.gguf")).tensors[UP] != expected[UP]

    def errors(*flags):
        report = quantplan_json("plan", "llama", "--type", "Q4_0", "--measure", *flags)
        return report["mean_nmse"]

    assert errors("--method=imatrix", *TEXT) == errors("--imatrix", "i.gguf") != errors()


def test_the_cache_serves_only_the_same_model_and_text():
    first = written(*ON_THE_WAY, *TEXT)
    kept = cached("imatrix")
    assert written(*ON_THE_WAY, *TEXT) == first and cached("imatrix") == kept
    next(iter(kept)).write_bytes(b"GGUF")
    assert written(*ON_THE_WAY, *TEXT) == first

    Path("text.txt").write_text(Path("text.txt").read_text().upper())
    written(*ON_THE_WAY, *TEXT)
    config = Path("llama/config.json")
    config.write_text(config.read_text().replace("{", '{"rope_theta": 5,'))
    written(*ON_THE_WAY, *TEXT)
    assert len(cached("imatrix")) == 3


@pytest.mark.skipif("avx2" not in Path("/proc/cpuinfo").read_text().split(), reason="needs AVX2")
def test_the_cache_serves_only_the_same_strength_of_a_lora():
    rows, columns = tiny_llama().tensors["model.layers.0.mlp.up_proj.weight"].shape
    first_row_only = np.eye(rows, 1, dtype=np.float32)
    pair = {"lora_down": np.ones((1, columns), np.float32), "lora_up": first_row_only}
    keys = {f"model.layers.0.mlp.up_proj.{half}.weight": values for half, values in pair.items()}
    write_safetensors(Path("l.safetensors"), keys)
    for strength in (1, 0.5, 1):
        written(*ON_THE_WAY, *TEXT, "--lora", f"l.safetensors:{strength}")
    assert len(cached("imatrix")) == 2


def test_the_cache_serves_only_the_same_instruction_set():
    for isa in "baseline", "avx2":
        written(*ON_THE_WAY, "--calibration=self", "--samples=1", "--isa", isa)
    assert len(cached("imatrix")) == len(cached("text")) == 2


def test_a_cache_that_cannot_be_written_is_only_a_warning():
    Path("cache").write_text("a file")
    report = quantplan_json("run", *ON_THE_WAY, *TEXT, "-o", "out.gguf")
    assert report["warning_ids"][0] == "not-cached"
    assert not list(Path("tmp").iterdir())


def test_the_models_own_text_is_repeatable_and_cached():
    own = ("llama", "--calibration", "self", "--samples", 2)
    first = calibrated(*own, "-j1")
    [(path, inode)] = cached("text").items()
    tokens = np.frombuffer(path.read_bytes()[:-16], "<u4")  # a digest follows
    assert tokens.size == 1024 and len(set(tokens)) > 200
    assert calibrated(*own) == first and cached("text") == {path: inode}
    path.write_bytes((tokens ^ 1).tobytes() + path.read_bytes()[-16:])
    assert calibrated(*own, "-j2") == first

    Path("plans").mkdir()
    quantplan("plan", *ON_THE_WAY, "--calibration", "self", "-o", "plans/p.yaml")
    assert "calibration: self\n" in Path("plans/p.yaml").read_text()


def test_the_models_own_text_opens_with_bos_where_a_file_would():
    """A GGUF of Llama 3 may leave that to the pre-tokenizer's name."""
    source, _ = converted(Path("llama"))
    metadata = source.metadata | {
        "tokenizer.ggml.pre": "llama-bpe",
        "tokenizer.ggml.bos_token_id": 7,
    }
    metadata = {k: v for k, v in metadata.items() if not isinstance(v, list) and "add_bos" not in k}
    model = write_gguf(Path("odd.gguf"), metadata, source.tensors)
    calibrated(model, "--calibration=self", "--samples=2")
    [path] = cached("text")
    assert list(np.frombuffer(path.read_bytes()[:-16], "<u4")[::512]) == [7, 7]


def test_the_built_in_text_can_be_named():
    usual = ("llama", "--samples=1")
    assert calibrated(*usual, "--calibration=built-in") == calibrated(*usual)
    Path("plans").mkdir()
    quantplan("plan", *ON_THE_WAY, "--samples=1", "--calibration=built-in", "-o", "plans/p.yaml")
    assert "calibration: built-in\n" in Path("plans/p.yaml").read_text()
    assert written("plans/p.yaml") == written(*ON_THE_WAY, "--samples=1")


def test_columns_that_nothing_reaches_are_reported_and_their_weights_survive():
    folder = tiny_llama()
    folder.tensors["model.layers.0.mlp.up_proj.weight"][:32] = 0
    folder.write(Path("llama"))
    assert "32 of their 512 columns" in quantplan("calibrate", "llama", *TEXT, "-oi.gguf").stdout
    report = quantplan_json("plan", *ON_THE_WAY, *TEXT, "--measure")
    [down] = [tensor for tensor in report["tensors"] if tensor["target_name"] == DOWN]
    assert down["nmse"] < 0.02


def test_oumis_settings_keep_the_working_folder():
    Path("oumi.yaml").write_text(
        "model: {model_name: llama}\nscheme: q6_k\noutput_path: o.gguf\nbatch_size: 2\n"
        "cleanup_temp: false\ncalibration_samples: 3\ncalibration_dataset: text.txt"
    )
    told = quantplan("run", "oumi.yaml", "--memory=0").stderr
    [folder] = Path("tmp").iterdir()
    assert folder.name in told and "no effect" not in told
    assert len((folder / "tokens.txt").read_text().splitlines()) == 3
    assert (folder / "imatrix.gguf").read_bytes() == calibrated("llama", *TEXT)
    assert [path.stat().st_size for path in folder.glob("*activations*")] == [3 * 512 * 32 * 4]
    quantplan("plan", "oumi.yaml", "-o", "plan.yaml")
    assert "batch_size: 2" in Path("plan.yaml").read_text()


def test_entrenars_samples_serve_a_method_that_a_flag_chooses():
    Path("e.yaml").write_text("quantize: {bits: 4, calibration: {samples: 2}}")
    flags = ("--model", "llama", "--format=gguf", "--calibration=text.txt", "--keep-temp")
    written("e.yaml", *flags, "--method=imatrix")
    [tokens] = Path("tmp").glob("*/tokens.txt")
    assert len(tokens.read_text().splitlines()) == 2


def test_bad_requests_are_refused(monkeypatch):
    def refused(*arguments, status=1):
        return refusal("calibrate", "llama", *arguments, status=status)

    assert "-o imatrix.gguf" in refused(status=2)
    assert "does not apply" in refused("--type=Q4_0", "-oi.gguf", status=2)
    assert "4GiB" in refused("--memory=lots", "-oi.gguf", status=2)
    assert "absent.txt" in refused("--calibration=absent.txt", "-oi.gguf")
    for path in "text.txt", "llama/model.safetensors":
        assert "one of the inputs" in refused(*TEXT, "-o", path, "--force")
    Path("taken").touch()
    assert "--force" in refused(*TEXT, "-o", "taken")
    monkeypatch.setenv("TMPDIR", "absent")
    assert "absent: cannot hold" in refused(*TEXT, "--memory=0", "-oi.gguf")
    Path("llama/config.json").write_text('{"model_type": "bart"}')
    assert "does not support model_type 'bart'" in refused("-oi.gguf")


def test_a_corrupt_weight_is_traced_to_its_block():
    folder = tiny_llama()
    folder.tensors["model.layers.1.self_attn.k_proj.weight"][3, 3] = np.nan
    folder.write(Path("llama"))
    assert "layers.1.self_attn.o_proj" in refusal("calibrate", "llama", *TEXT, "-oi.gguf")
    assert "not finite" in refusal("calibrate", "llama", "--calibration=self", "--samples=1", "-oi")


@pytest.mark.parametrize(
    ("keys", "tensors", "words"),
    [
        ({"general.architecture": "mamba"}, {}, "'mamba' does not support calibration; use llama"),
        ({"llama.expert_count": 8}, {}, "llama.expert_used_count is 0"),
        ({"llama.block_count": 3}, {}, "blk.2.attn_norm.weight is missing"),
        ({"llama.block_count": 1 << 30}, {}, "llama.block_count"),
        ({"llama.attention.head_count_kv": 3}, {}, "cannot share"),
        ({"llama.rope.dimension_count": 64}, {}, "rope.dimension_count"),
        ({"llama.feed_forward_length": 96}, {}, "is 64x32 where its settings call for 96x32"),
        ({}, {"blk.0.attn_rel_b.weight": np.ones(4, "<f4")}, "that has blk.0.attn_rel_b.weight"),
    ],
)
def test_a_model_that_cannot_run_is_refused_by_name(keys, tensors, words):
    source, _ = converted(Path("llama"))
    metadata = {key: value for key, value in source.metadata.items() if "tokenizer" not in key}
    model = write_gguf(Path("odd.gguf"), metadata | keys, source.tensors | tensors)
    assert words in refusal("calibrate", model, "-oi.gguf")
    assert words in refusal("plan", model, "--method=imatrix", status=2)


def test_a_long_run_says_its_cost_first_and_a_signal_leaves_nothing():
    Path("text.txt").write_text("x," * 20000)
    command = [
        QUANTPLAN,
        "calibrate",
        "demo",
        "--calibration=text.txt",
        "--memory=8MiB",
        "-oi.gguf",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        line = process.stderr.readline()
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert re.fullmatch(
        r"Calibrating on 64 sequences takes about .* and 56.0 MiB of temp.*\n", line
    )
    assert process.returncode == -signal.SIGINT
    assert sorted(os.listdir()) == ["llama", "text.txt", "tmp"] and not os.listdir("tmp")


def test_the_planner_calibrates_when_it_converts(terminal):
    terminal.start(*ON_THE_WAY, *TEXT, "--keep-temp", environment={"TMPDIR": "tmp"})
    terminal.wait_for("RTN error")
    terminal.press("r")
    terminal.wait_for("Convert to")
    terminal.press("Enter")
    terminal.wait_for("Wrote", "quantplan-calibration-")
    assert Path("llama-Q4_0.gguf").read_bytes() == written(*ON_THE_WAY, *TEXT)


def test_a_plan_warns_of_calibration_text_that_is_missing():
    assert quantplan_json("plan", *ON_THE_WAY, *TEXT)["warnings"] == []
    report = quantplan_json("plan", *ON_THE_WAY, "--calibration", "absent.txt")
    assert report["warning_ids"] == ["missing-calibration"]
    assert report["warnings"][0].startswith("absent.txt: ")
