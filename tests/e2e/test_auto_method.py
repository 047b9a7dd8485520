"""The default method, and the forecast that comes before any calibration."""

import os
import resource
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
import yaml

from support.batch import imatrix_for, llama_folder, refusal, written
from support.files import hole, read_gguf
from support.folders import tiny_llama, tiny_mixture
from support.programs import QUANTPLAN, RTN, quantplan, quantplan_json, run

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


@pytest.fixture
def llama(in_scratch_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return llama_folder(width=64)


def test_the_default_is_an_importance_matrix_of_two_sequences(llama):
    default = written(llama)
    assert read_gguf(Path("out.gguf")).metadata["quantize.imatrix.dataset"] == "built-in"
    assert default == written(llama, "--method=imatrix", "--samples=2")
    assert default != written(llama, "--method=imatrix", "--samples=3")
    done = quantplan("run", llama, "--method=auto", "-o", "auto.gguf")
    assert Path("auto.gguf").read_bytes() == default
    assert "Method: imatrix, from 2 sequences" in done.stdout and not done.stderr


def test_a_text_or_a_count_that_is_named_is_used(llama):
    def sequences(*flags):
        report = quantplan_json("plan", llama, *flags)
        assert (report["method"], report["warnings"]) == ("imatrix", [])
        return report["forecast"]["sequences"]

    Path("short.txt").write_text("x" * 1600)
    assert sequences("--samples=5") == 5
    assert sequences("--calibration=built-in") == 64
    assert sequences("--calibration=short.txt") == 3


def test_many_experts_get_more_sequences():
    folder = tiny_mixture(experts=32, width=32)
    used = folder.config["num_experts_per_tok"]
    sequences = quantplan_json("plan", folder.write(Path("moe")))["forecast"]["sequences"]
    assert sequences * 512 * used / 32 == 256


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("llama --type=Q8_0", "gain nothing"),
        ("llama --exclude=layers", "gain nothing"),
        ("llama --type=int4", "is only for GGUF"),
        ("llama --override-kv=llama.attention.head_count=int:0", "cannot calibrate this model"),
        ("llama --override-kv=tokenizer.ggml.model=str:rwkv", "no tokenizer that quantplan runs"),
        ("q4_0.gguf --type=Q4_0", "the source is Q4_0 already"),
    ],
)
def test_otherwise_it_is_rtn_and_says_why(llama, flags, reason):
    quantplan("run", llama, "--type=Q4_0", *RTN, "-o", "q4_0.gguf")
    summary = quantplan("plan", *flags.split(), "--quiet").stdout
    [line] = [line for line in summary.splitlines() if line.startswith("Method: rtn")]
    assert reason in line
    auto, rtn = (quantplan_json("plan", *flags.split(), *more) for more in ((), RTN))
    assert (auto["method"], auto["bytes"], auto["tensors"]) == ("rtn", rtn["bytes"], rtn["tensors"])


def wide_llama():
    """One block of 16 GiB in float32, as a sparse file."""
    folder = tiny_llama(blocks=1, width=256)
    inner = folder.config["intermediate_size"] = 1 << 21
    for name, shape in ("gate", (inner, 256)), ("up", (inner, 256)), ("down", (256, inner)):
        folder.tensors[f"model.layers.0.mlp.{name}_proj.weight"] = hole("BF16", *shape)
    return folder.write(Path("wide"))


@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="the sanitizer reserves address space")
def test_a_model_too_large_for_memory_is_rtn_or_is_refused_before_it_starts():
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))

    wide = wide_llama()
    assert "of memory" in quantplan_json("plan", wide, preexec_fn=cap)["rtn_reason"]
    report = quantplan_json("plan", wide, "--method=gptq", preexec_fn=cap)
    assert report["warning_ids"] == ["will-not-fit"] and "may use 2.00 GiB" in report["warnings"][0]
    assert "may use 2.00 GiB" in refusal("run", wide, "--method=gptq", "-q", preexec_fn=cap)


def test_a_disk_too_small_for_calibration_is_refused_before_it_starts(llama):
    def on_a_small_disk(*command, status):
        script = 'mount -t tmpfs -o size=1m tmpfs disk && "$@"'
        return run(Path("unshare"), "-rm", "sh", "-c", script, "sh", *command, status=status).stderr

    Path("disk").mkdir()
    if subprocess.run(["unshare", "-rm", "mount", "-t", "tmpfs", "tmpfs", "disk"]).returncode:
        pytest.skip("private mounts are not allowed here")
    convert = (QUANTPLAN, "run", llama, "--samples=8")
    on_a_small_disk(*convert, *RTN, "-o", "disk/out.gguf", status=0)
    said = on_a_small_disk(*convert, "--method=gptq", "-o", "disk/out.gguf", status=1)
    assert "more while it calibrates, but the disk has 1.00 MiB free" in said
    said = on_a_small_disk(
        "env", "TMPDIR=disk", *convert, "--method=best", "--memory=1MiB", status=1
    )
    assert "of temporary files, and the disk of disk has 1.00 MiB free" in said


def test_files_and_llama_quantize_that_state_no_method_mean_rtn(llama):
    rtn = written(llama, "--type=Q4_0", *RTN)
    Path("own.yaml").write_text("quantplan: 1\nmodel: llama\ntype: Q4_0\n")
    assert written("own.yaml") == rtn
    assert written("own.yaml", "--method=auto") == written(llama, "--type=Q4_0") != rtn
    imatrix = ("--imatrix", imatrix_for(llama))
    assert written("own.yaml", *imatrix) == written(llama, "--type=Q4_0", *imatrix)
    quantplan("plan", "own.yaml", "-o", "again.yaml")
    assert written("again.yaml") == rtn

    for tool in "oumi", "entrenar":
        quantplan("plan", llama, "--type=Q4_0", "--export", tool, "-o", f"{tool}.yaml")
        assert quantplan_json("plan", f"{tool}.yaml", "--type=Q4_0")["method"] == "rtn"
    quantplan("run", llama, "--type=F32", "-o", "f32.gguf")
    quantplan("llama-quantize", "f32.gguf", "dropped-in.gguf", "Q4_0")
    assert Path("dropped-in.gguf").read_bytes() == written("f32.gguf", "--type=Q4_0", *RTN)


def test_a_saved_manifest_says_auto(llama):
    quantplan("plan", llama, "-o", "plan.yaml")
    assert yaml.safe_load(Path("plan.yaml").read_text())["method"] == "auto"
    assert written("plan.yaml") == written(llama)


def test_each_type_of_a_set_is_what_it_would_be_alone(llama):
    quantplan("run", llama, "--type=Q4_0,Q8_0,Q5_1", "-o", "{type}.gguf")
    for name in "Q4_0", "Q8_0", "Q5_1":
        assert Path(f"{name}.gguf").read_bytes() == written(llama, "--type", name)


@pytest.mark.parametrize("flags", ["-o a.gguf", "--type=int4 -o a"])
def test_the_better_command_runs_and_writes_no_more(llama, flags):
    def better(*more):
        summary = quantplan("run", "it's here", *flags.split(), "--force", *more).stdout
        lines = [
            line for line in summary.splitlines() if line.startswith("Better at this size, in")
        ]
        return [shlex.split(line.split(": ", 1)[1]) for line in lines]

    llama.rename("it's here")
    assert better(*RTN) == []
    [command] = better()
    report = quantplan_json(*command[1:], "--samples=1")
    assert report["method"] == "best"
    size = quantplan_json("plan", "it's here", *flags.split()[:-2])["bytes"]
    assert 0.9 * size < report["bytes"] <= size


def test_a_weight_that_is_not_finite_is_named(llama):
    folder = tiny_llama(width=64)
    folder.tensors["model.layers.0.self_attn.v_proj.weight"][3, 5] = np.nan
    said = quantplan("run", folder.write(llama), status=1).stderr
    assert "v_proj.weight holds 1 NaN or infinite value, the first at [3, 5]" in said


def test_the_planners_prompt_shows_the_forecast(terminal, llama):
    terminal.resize(132, 36)
    terminal.start(llama.resolve())
    terminal.wait_for("Q4_K_M + imatrix")
    terminal.press("r")
    terminal.wait_for("Convert to", "Calibrating", "memory")
