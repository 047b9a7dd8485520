"""--method awq and static activation scales, on a small model that has a few loud channels."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from support.batch import by_name, noise, refusal, written
from support.files import bf16, read_gguf, read_safetensors
from support.folders import tiny_llama
from support.programs import ROOT, quantplan, quantplan_json, warned

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

AWQ = ("--method=awq", "--samples=1")
BLOCK = "model.layers.0."
NORM = BLOCK + "input_layernorm.weight"


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    return folder / "quantplan/searches"


def loud_llama(blocks=1):
    folder = tiny_llama(blocks, width=64)
    for seed, (name, weights) in enumerate(folder.tensors.items()):
        if "layernorm" in name:
            weights[:] = np.exp(noise(64, seed=seed)) / 2
        elif "v_proj" in name or "up_proj" in name:
            weights *= np.exp(noise(len(weights), 1, seed=seed)) / 2
    return folder


@pytest.fixture
def llama():
    return loud_llama().write(Path("llama"))


def tensors_of(folder):
    return read_safetensors(Path(folder, "model.safetensors"))


def random_text(seed):
    path = Path(f"text-{seed}.txt")
    path.write_bytes(np.random.default_rng(seed).integers(32, 127, 2200, "u1").tobytes())
    return path


def divergence(other):
    return quantplan_json("compare", "llama", other, "--text", random_text(0))["kld"]


@pytest.mark.parametrize(
    ("flags", "output"),
    [
        ("--format=awq", "q"),
        ("--format=compressed-tensors --type=int3", "q"),
        ("--format=mlx --group-size=32", "q"),
        ("--type=Q4_0", "q.gguf"),
    ],
)
def test_awq_lowers_kl_divergence_at_the_planned_size(llama, flags, output):
    flags = [*flags.split(), "--exclude=lm_head", "--exclude=embed_tokens"]
    plain = quantplan_json("run", llama, *flags, "--method=rtn", "-o", f"plain-{output}")
    flags += [*AWQ, "--calibration", random_text(1)]
    planned = quantplan_json("plan", llama, *flags, "-o", "plan.yaml")
    assert (plain["method"], planned["method"], planned["warnings"]) == ("rtn", "awq", [])
    quantplan("run", "plan.yaml", "-o", output)
    weights = Path(output) if output.endswith(".gguf") else Path(output, "model.safetensors")
    assert weights.stat().st_size == planned["bytes"] == plain["bytes"]
    assert divergence("plan.yaml") == divergence(output) < 0.6 * divergence(f"plain-{output}")


def test_the_bytes_depend_on_neither_the_manner_of_running_nor_the_cache(llama, cache):
    flags = (llama, "--type=Q4_0", "--method=awq", "--samples=2")
    first = written(*flags, "--threads=1")
    [kept] = cache.iterdir()
    made = kept.stat().st_ino
    assert written(*flags) == first and kept.stat().st_ino == made

    kept.write_bytes(bytes(64) + kept.read_bytes()[64:])
    assert written(*flags, "--threads=3", "--batch-size=1", "--memory=1KiB") == first
    assert written(*flags, "--samples=1") != first

    shutil.rmtree(cache)
    cache.touch()
    assert written(*flags) == first


def test_a_gguf_source_gives_what_its_folder_does(llama):
    quantplan("run", llama, "--type=F32", "-o", "source.gguf")
    written("source.gguf", "--type=Q4_1", *AWQ)
    from_gguf = read_gguf(Path("out.gguf")).tensors
    written(llama, "--type=Q4_1", *AWQ)
    assert read_gguf(Path("out.gguf")).tensors == from_gguf


def test_scales_are_bounded_dead_channels_keep_theirs_and_float_layers_are_scaled_too():
    folder = loud_llama()
    gains, keys = folder.tensors[NORM], folder.tensors[BLOCK + "self_attn.k_proj.weight"]
    gains[:3] = 0, 1e-30, 1e-5
    folder.tensors[NORM] = bf16(gains)
    gains = folder.tensors[NORM].array()
    folder.write(Path("llama"))
    quantplan("run", "llama", "--format=mlx", "--exclude=k_proj", "--dtype=F32", *AWQ, "-o", "q")
    result = tensors_of("q")
    scales = result[BLOCK + "self_attn.k_proj.weight"].array()[0] / keys[0]
    assert list(scales[:2]) == [1, 1]
    assert 1 / 32.1 < scales.min() < 0.5 and 1.5 < scales.max() < 32.1
    np.testing.assert_allclose(result[NORM].array() * scales, gains, rtol=1e-5)


def test_weights_that_are_not_finite_are_named(cache):
    folder = loud_llama()
    folder.tensors[BLOCK + "self_attn.v_proj.weight"][2, 5] = np.nan
    folder.write(Path("llama"))
    line = refusal("run", "llama", "--type=int4", *AWQ, "-o", "q")
    assert "v_proj.weight holds 1 NaN" in line and "[2, 5]" in line
    assert not list(cache.glob("*"))


@pytest.mark.parametrize(
    ("flags", "config", "words"),
    [
        ("--type=nf4", {}, "not the bitsandbytes format"),
        ("--format=safetensors", {}, "not the safetensors format"),
        ("--type=int4", {"model_type": "olmo"}, "'olmo' does not support calibration"),
        ("--format=mlx --exclude=layers --set=lm_head=int4", {}, "keeps the source's type"),
    ],
)
def test_what_awq_cannot_serve_is_refused_and_never_rounded_plainly(flags, config, words):
    folder = loud_llama()
    folder.config |= config
    folder.write(Path("llama"))
    line = refusal("run", "llama", *flags.split(), *AWQ, "-o", "q")
    assert words in line and "--method rtn" in line


def test_errors_say_what_they_measure(llama):
    plain = quantplan("run", llama, "--format=awq", "--measure", "-o", "plain").stdout
    assert "without AWQ's search" in plain and "Method: AWQ" not in plain
    assert quantplan_json("compare", llama, "plain")["warnings"] == []

    said = quantplan("run", llama, "--format=awq", *AWQ, "--measure", "-o", "q").stdout
    assert "Method: AWQ" in said and "as AWQ scaled and clipped" in said and "plain" not in said
    assert "vectors-differ" in warned("compare", llama, "q")
    report = quantplan_json("plan", llama, "--format=awq", *AWQ, "--measure")
    assert report["error_against"] == "refined" and 0 < max(by_name(report, "nmse").values()) < 0.02


def test_the_planner_shows_plain_errors_and_writes_what_run_does(llama, terminal):
    flags = (llama.resolve(), "--type=Q4_0", *AWQ)
    terminal.start(*flags)
    terminal.wait_for("Q4_0 + awq", "RTN error")
    terminal.press("r")
    terminal.wait_for("> llama-Q4_0.gguf")
    terminal.press("Enter")
    terminal.wait_for("Wrote llama-Q4_0.gguf")
    assert Path("llama-Q4_0.gguf").read_bytes() == written(*flags)


@pytest.mark.parametrize(
    ("method", "output", "format_name"),
    [
        ("awq_q4_0", "out", "awq"),
        ("awq_q4_0", "out.gguf", "gguf"),
        ("awq_q4_1", "out", "awq"),
        ("awq_q8_0", "out", "compressed-tensors"),
    ],
)
def test_oumis_methods_run(llama, method, output, format_name):
    config = {"model": {"model_name": "llama"}, "method": method, "output_path": output}
    Path("oumi.yaml").write_text(yaml.safe_dump(config | {"calibration_samples": 1}))
    report = quantplan_json("run", "oumi.yaml")
    assert (report["method"], report["format"]) == ("awq", format_name)
    assert by_name(quantplan_json("compare", llama, output), "nmse")[NORM] > 0.01


def first_inputs(folder, sequence):
    """Of the first block's attention, for a sequence of these bytes."""
    rows = folder.tensors["model.embed_tokens.weight"][list(sequence)]
    return rows / np.sqrt((rows**2).mean(1, keepdims=True) + 1e-6) * folder.tensors[NORM]


def input_scales(*flags):
    quantplan("run", "llama", "--activations=static", *flags, "-o", "q", "--force")
    return {
        name.removesuffix(".input_scale"): float(tensor.array()[0])
        for name, tensor in tensors_of("q").items()
        if name.endswith(".input_scale")
    }


def test_static_scales_follow_the_range_of_the_inputs():
    folder = loud_llama()
    folder.write(Path("llama"))
    letters = np.random.default_rng(0).integers(ord("A"), ord("Z"), 512).astype("u1").tobytes()
    sequences = [b"q" * 512, letters]
    Path("text.txt").write_bytes(b"".join(sequences))
    inputs = np.array([first_inputs(folder, sequence) for sequence in sequences])
    averages = [0.99, 0.01] @ np.array([inputs.min((1, 2)), inputs.max((1, 2))]).T
    expected = {
        "--type=int8 --range=minmax": np.abs(inputs).max() / 127,
        "--type=fp8 --range=minmax": np.abs(inputs).max() / 448,
        "--type=int8 --percentile=90": np.percentile(np.abs(inputs), 90, method="higher") / 127,
        "--type=int8 --range=moving_average": np.abs(averages).max() / 127,
    }
    for flags, scale in expected.items():
        scales = input_scales(*flags.split(), "--calibration=text.txt", "--samples=2")
        assert scales[BLOCK + "self_attn.q_proj"] == pytest.approx(scale, rel=1e-4), flags
        assert len(scales) == 7 and len(set(scales.values())) == 4
        assert scales[BLOCK + "self_attn.q_proj"] == scales[BLOCK + "self_attn.v_proj"]
        assert scales[BLOCK + "mlp.gate_proj"] == scales[BLOCK + "mlp.up_proj"]

    scales = input_scales("--type=int8", "--range=minmax", "--calibration=text.txt", *AWQ)
    folder.tensors[NORM] = tensors_of("q")[NORM].array()
    scale = np.abs(first_inputs(folder, sequences[0])).max() / 127
    assert scales[BLOCK + "self_attn.k_proj"] == pytest.approx(scale, rel=1e-4)


def test_version_1_still_has_its_key_for_activations(llama):
    shutil.copy(ROOT / "tests/formats/manifest-1-activations.yaml", "plan.yaml")
    report = quantplan_json("run", "plan.yaml", "--set=lm_head=int8")
    assert Path("out/model.safetensors").stat().st_size == report["bytes"]
    assert report["warning_ids"] == ["vllm-will-not-load"]
    assert "lm_head.weight is int8" in report["warnings"][0]
    assert tensors_of("out")["lm_head.input_scale"].array() > 0
    settings = json.loads(Path("out/config.json").read_text())["quantization_config"]
    inputs = settings["config_groups"]["group_0"]["input_activations"]
    assert (inputs["strategy"], inputs["dynamic"]) == ("tensor", False)


def test_activations_are_dynamic_idle_or_refused_elsewhere(llama):
    for output, flag in {"a": "--activations=dynamic", "b": "--scheme=dynamic"}.items():
        quantplan("run", llama, "--type=int8", flag, "-o", output)
    for name in ("model.safetensors", "config.json"):
        assert Path("a", name).read_bytes() == Path("b", name).read_bytes()
    warnings = warned("plan", llama, "--format=mlx", "--activations=static")
    assert "--activations" in warnings["no-effect"]

    folder = loud_llama()
    folder.config["model_type"] = "olmo"
    folder.write(Path("olmo"))
    assert "--activations dynamic" in refusal("plan", "olmo", "--type=fp8", "--activations=static")
