"""Mixtures of experts, stored apart or fused: conversion, FP8, calibration and budgets."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from support.batch import by_name, floats_of, llama_folder, refusal, written
from support.configs import saved
from support.files import Stored, files_of, read_gguf, write_imatrix
from support.folders import converted, tiny_mixture
from support.programs import ROOT, quantplan, quantplan_json, warned
from support.runtime import runtime_logits

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

UP = "blk.1.ffn_up_exps.weight"
FUSED_DOWN = "model.layers.0.mlp.experts.down_proj"


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    return folder


def mixture(path="mixture", **shape):
    Path(path).parent.mkdir(exist_ok=True)
    return tiny_mixture(**shape).write(Path(path))


def expert_bytes(report):
    return sum(t["bytes"] for t in report["tensors"] if "_exps." in t["target_name"])


@pytest.mark.parametrize(
    "flags",
    [
        "--type=Q4_0 --method=imatrix --samples=1 -o q/m.gguf --parents",
        "--type=int4 --method=gptq --samples=1 -o q",
        "--format=mlx --bpw=12 --calibration=built-in --samples=1 -o q",
        "--format=awq -o q",
    ],
)
def test_fused_experts_give_the_same_files_as_separate_ones(flags, cache):
    quantplan("run", mixture("apart/m"), *flags.split())
    apart = files_of(Path("q").rename("first"))
    shutil.rmtree(cache)
    fused = mixture("fused/m", fused=True)
    report = quantplan_json("run", fused, *flags.split())
    assert files_of(Path("q")) == apart
    assert {t["type"] for t in report["tensors"] if "experts" in t["name"]}.isdisjoint({"F32"})
    errors = by_name(quantplan_json("compare", fused, report["output"]), "nmse")
    assert 0 < max(error for name, error in errors.items() if "exp" in name) < 0.1


@pytest.mark.parametrize(
    ("fused", "settings", "words"),
    [
        (False, {"num_local_experts": 5}, "gate.weight is 4x64"),
        (False, {"num_experts_per_tok": 5}, "fewer experts than that"),
        (True, {"intermediate_size": 32}, "config.json makes it 4x"),
    ],
)
def test_experts_that_config_json_does_not_describe_are_refused(fused, settings, words):
    folder = tiny_mixture(fused=fused)
    folder.config |= settings
    assert words in refusal("plan", folder.write(Path("m")))


def test_a_missing_expert_is_named():
    folder, name = tiny_mixture(), "layers.1.block_sparse_moe.experts.2.w3.weight"
    del folder.tensors[f"model.{name}"]
    assert f"has no tensor {name}" in refusal("plan", folder.write(Path("m")))


def test_a_format_that_cannot_hold_fused_experts_says_so():
    source = mixture(fused=True)
    advice = warned("plan", source, "--type=nf4")["mostly-float"]
    assert "(stacked experts); --format gguf or mlx" in advice
    assert "experts.gate_up_proj" in warned("plan", source, "--type=affine4")["experts-stay-float"]
    assert not quantplan("plan", source, "--type=F16", "--format=safetensors").stderr


def in_fp8(folder, side=24):
    """Gives the experts random codes and scales, and returns the weights that those stand for."""
    random, weights = np.random.default_rng(0), {}
    folder.config["quantization_config"] = dict(quant_method="fp8", weight_block_size=[side, side])
    for name in [name for name in folder.tensors if ".experts." in name]:
        *experts, rows, columns = shape = folder.tensors[name].shape
        signs, exponents, fractions = (random.integers(n, size=shape) for n in (2, 14, 8))
        codes = np.uint8(signs << 7 | (exponents + 1) << 3 | fractions)
        grid = (*experts, -(-rows // side), -(-columns // side))
        scales = np.float32(random.uniform(0.001, 0.002, grid))
        folder.tensors[name] = Stored("F8_E4M3", shape, codes.tobytes())
        folder.tensors[f"{name}_scale_inv"] = scales
        if experts:
            folder.tensors[f"{name}_activation_scale"] = np.ones(experts, np.float32)
        values = np.float32((1 - 2 * signs) * 2.0 ** (exponents - 6) * (1 + fractions / 8))
        spread = scales.repeat(side, -2).repeat(side, -1)
        weights[name] = values * spread[..., :rows, :columns]
    return weights


@pytest.mark.parametrize("fused", [False, True])
def test_fp8_experts_are_decoded_with_the_scales_of_their_blocks(fused):
    folder, plain = tiny_mixture(fused=fused), tiny_mixture(fused=fused)
    plain.tensors |= in_fp8(folder)
    source = folder.write(Path("m"))
    gguf, warnings = converted(source)
    assert warnings["requantized"].count("(fp8)") == 1
    expected, _ = converted(plain.write(Path("plain")))
    assert gguf.tensors == expected.tensors
    decoded = floats_of(source)
    assert decoded.keys() == plain.tensors.keys()
    assert all(np.array_equal(decoded[name], plain.tensors[name]) for name in decoded)


def test_fp8_experts_without_their_scales_are_refused():
    folder, scales = tiny_mixture(fused=True), f"{FUSED_DOWN}_scale_inv"
    in_fp8(folder)
    folder.tensors[scales] = folder.tensors[scales][:, :2].copy()
    assert f"{scales} is 4x2x3" in refusal("plan", folder.write(Path("m")))
    del folder.tensors[scales]
    assert "already quantized (FP8" in refusal("plan", folder.write(Path("m")))


def with_idle_experts():
    """The last two of four score half of what the first two do, which are opposites."""
    folder = tiny_mixture()
    for block in range(2):
        router = folder.tensors[f"model.layers.{block}.block_sparse_moe.gate.weight"]
        router[1], router[2], router[3] = -router[0], router[0] / 2, router[0] / -2
    folder.config["num_experts_per_tok"] = 1
    return folder.write(Path("m"))


def test_experts_that_no_token_reaches_weigh_columns_equally_and_are_counted():
    source = with_idle_experts()
    coverage = quantplan_json("calibrate", source, "--samples=1", "-o", "i.gguf")["coverage"]
    assert (coverage["expert_matrices"], coverage["unreached_expert_matrices"]) == (24, 12)
    counts = read_gguf(Path("i.gguf")).tensors[f"{UP}.counts"].array().ravel()
    assert counts.sum() == 512 and counts[:2].all() and not counts[2:].any()
    summary = quantplan("calibrate", source, "--samples=1", "-o", "j.gguf").stdout
    assert "Reached 12 of 24 experts' matrices" in summary

    def experts(*flags):
        said = warned("run", source, "--type=Q4_1", *flags, "-o", "q.gguf", "--force")
        return np.frombuffer(read_gguf(Path("q.gguf")).tensors[UP].data, "u1").reshape(4, -1), said

    plain, _ = experts("--imatrix", write_imatrix(Path("even.gguf"), {UP: np.ones((4, 64))}))
    weighed, warnings = experts("--method=imatrix", "--samples=1")
    assert "12 of 24" in warnings["unreached-experts"]
    assert list((plain == weighed).all(axis=1)) == [False, False, True, True]
    _, warnings = experts("--method=gptq", "--samples=1")
    assert "12 that saw none" in warnings["experts-saw-few-tokens"]


def test_gptq_brings_the_experts_nearer_with_any_threads(cache):
    source = mixture()
    ids = np.frombuffer(b"Pack my box with five dozen liquor jugs. " * 6, "u1").astype("i8")[None]
    flags = [source, "--type=F32", "--set=experts=Q4_0", "--samples=2"]

    def error(*more):
        written(*flags, *more)
        return np.median(np.square(runtime_logits(Path("out.gguf"), ids) - expected))

    expected = runtime_logits(source, ids)
    assert 0.7 * error() > error("--method=gptq", "--threads=3") > 0
    on_three = Path("out.gguf").read_bytes()
    shutil.rmtree(cache)
    assert written(*flags, "--method=gptq", "--threads=1") == on_three


def test_methods_say_what_they_leave_undone_for_experts():
    source = mixture()
    assert "awq" in warned("plan", source, "--method=awq")["experts-not-calibrated"]
    trained = warned("run", source, "--method=qat", "--samples=2", "-o", "q.gguf")
    assert "qat" in trained["experts-not-calibrated"]
    static = ["--type=int8", "--activations=static", "--samples=1"]
    quantplan("run", source, *static, "--method=awq", "-o", "q")


def test_a_budget_spends_on_the_experts_that_matter():
    folder = tiny_mixture(width=256)
    for name in folder.tensors:
        if re.search(r"layers\.0\..*w2", name):
            folder.tensors[name] /= 1000
    flags = ["--bpw=5", "--method=imatrix", "--samples=1"]
    report = quantplan_json("plan", folder.write(Path("m")), *flags)
    sizes = {tensor["target_name"]: tensor["bytes"] for tensor in report["tensors"]}
    assert sizes["blk.0.ffn_up_exps.weight"] < 0.6 * sizes[UP]


def test_ram_holds_the_experts_and_fit_the_rest():
    flags = [mixture(width=256), "--context=256"]
    refused = refusal("plan", *flags, "--fit=1KiB", "--ram=1MiB")
    least = int(re.findall(r"\((\d+) bytes", refused)[0])
    assert "--ram SIZE keeps" in refusal("plan", *flags, "--fit", least)

    def planned(fit, ram):
        report = quantplan_json("plan", *flags, "--fit", fit, "--ram", ram)
        parts = report["fit"]
        assert 0.97 * ram < parts["experts"] == expert_bytes(report) <= parts["ram"] == ram
        assert parts["weights"] + parts["experts"] == report["bytes"]
        assert parts["weights"] + parts["kv_cache"] + parts["compute"] == parts["total"] <= fit
        assert "--cpu-moe" in parts["command"]
        return parts["weights"], parts["experts"]

    small, roomy = planned(least, 700_000), planned(least + 200_000 * 8 // 7, 700_000)
    assert roomy[0] > small[0] + 190_000 and roomy[1] == small[1]
    assert planned(least, 1_200_000)[0] == small[0]
    assert "Experts in system memory" in quantplan("plan", *flags, "--fit=1GB", "--ram=1MB").stdout


def test_ram_is_refused_or_remarked_on_where_it_cannot_apply():
    assert "too little for the experts" in refusal("plan", mixture(), "--fit=1GB", "--ram=1KB")
    assert "'16' (bytes, without a unit" in refusal("plan", mixture(), "--fit=1GB", "--ram=16")
    assert "has none" in refusal("plan", llama_folder(), "--fit=1GB", "--ram=1GB")
    assert "no --fit" in warned("plan", "mixture", "--ram=1GB")["no-effect"]


def test_version_1_still_has_ram():
    mixture(width=256)
    path = Path(shutil.copy(ROOT / "tests/formats/manifest-1-ram.yaml", "plan.yaml"))
    assert {"quantplan": 1} | saved(path) == yaml.safe_load(path.read_text())
    assert expert_bytes(quantplan_json("plan", path)) <= 3 << 20


def test_the_planner_folds_a_blocks_experts_into_one_row(terminal):
    source = mixture(experts=12).resolve()
    terminal.resize(132, 36)
    terminal.start(source, "--type=int4")
    screen = terminal.wait_for("experts.*.w1 ×12", "experts.*.w2 ×12")
    assert "experts.0" not in screen
    terminal.click("experts.*.w2 ×12")
    terminal.press("Space")
    terminal.wait_for("modified")
    terminal.type("wplan.yaml\r")
    terminal.wait_for("Saved the plan", without="modified")
    reasons = by_name(quantplan_json("plan", terminal.folder / "plan.yaml"), "reason")
    excluded = {name for name, reason in reasons.items() if reason == "excluded"}
    assert {f"model.layers.0.block_sparse_moe.experts.{i}.w2.weight" for i in range(12)} <= excluded
    assert all("layers.0.block_sparse_moe.experts" in name for name in excluded)


def test_the_planner_sets_ram(terminal):
    source = mixture(width=256).resolve()
    terminal.resize(132, 50)
    terminal.start(source, "--fit=1GiB")
    terminal.wait_for("Mixed ratio")
    terminal.press("4")
    terminal.wait_for(" ram ")
    terminal.click(" ram ")
    terminal.type("\r1MiB\r")
    report = quantplan_json("plan", source, "--fit=1GiB", "--ram=1MiB")
    terminal.wait_for(f" {report['bytes']:,} B")
