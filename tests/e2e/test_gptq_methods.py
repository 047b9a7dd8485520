"""--method gptq, qat and best, on a small model whose inputs are far from independent."""

from pathlib import Path

import numpy as np
import pytest
import yaml

from support.batch import by_name, noise, refusal, written
from support.folders import tiny_gpt2, tiny_llama
from support.programs import quantplan, quantplan_json, warned, warnings_of

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

BLOCK = "model.layers.0."
EMBEDDING = "model.embed_tokens.weight"


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    return folder / "quantplan/searches"


def skewed_llama(width=64, tied=False):
    folder = tiny_llama(2 if width == 64 else 1, width=width)
    rows = folder.tensors[EMBEDDING]
    rows[:] = 0.2 * rows + rows[:, :8] @ noise(8, width, seed=1) / 3
    for seed, (name, weights) in enumerate(folder.tensors.items()):
        if "layernorm" in name:
            weights[:] = np.exp(noise(width, seed=seed) / 2)
    if tied:
        folder.config["tie_word_embeddings"] = True
        del folder.tensors["lm_head.weight"]
    return folder


@pytest.fixture
def llama():
    return skewed_llama().write(Path("llama"))


def random_text(seed):
    path = Path(f"text-{seed}.txt")
    path.write_bytes(np.random.default_rng(seed).integers(32, 127, 9000, "u1").tobytes())
    return path


def method(name, samples=2):
    return [f"--method={name}", f"--samples={samples}", "--calibration", random_text(1)]


def divergence(other):
    flags = ["--text", random_text(0), "--samples=2"]
    return quantplan_json("compare", "llama", other, *flags)["kld"]


@pytest.mark.parametrize(
    ("name", "flags", "output", "model"),
    [
        ("best", "--type=IQ2_M", "q.gguf", {"width": 256}),
        ("gptq", "--type=Q3_K_M", "q.gguf", {"width": 256}),
        ("gptq", "--type=IQ4_NL --pure", "q.gguf", {"tied": True}),
        ("gptq", "--format=awq --group-size=32", "q", {}),
        ("gptq", "--type=int3 --granularity=per_tensor", "q", {}),
        ("gptq", "--format=safetensors --type=int4 --group-size=48 --double-quant", "q", {}),
        ("gptq", "--type=NVFP4 --pure", "q.gguf", {}),
        ("gptq", "--type=mxfp4 --dtype=BF16", "q", {}),
        ("best", "--type=nvfp4 --dtype=BF16", "q", {}),
        ("qat", "--type=MXFP4", "q.gguf", {}),
        ("qat", "--type=int4 --range=minmax", "q", {}),
        ("best", "--type=Q4_K_M", "q.gguf", {"width": 256, "tied": True}),
        ("best", "--format=mlx --group-size=32 --exclude=up_proj --effort=2", "q", {}),
        ("best", "--type=int4 --granularity=per_channel --dtype=BF16", "q", {}),
    ],
)
def test_gptq_lowers_kl_divergence_in_the_planned_types(name, flags, output, model):
    llama = skewed_llama(**model).write(Path("llama"))
    plain = quantplan_json("run", llama, *flags.split(), "--method=rtn", "-o", f"plain-{output}")
    planned = quantplan_json("plan", llama, *flags.split(), *method(name), "-o", "plan.yaml")
    done = quantplan_json("run", "plan.yaml", "-o", output)
    of_rtn = ("needs-calibration", "no-effect")
    shared = {key: text for key, text in warnings_of(plain).items() if key not in of_rtn}
    assert (done["method"], warnings_of(done)) == (name, shared)
    assert by_name(done, "type") == by_name(plain, "type")
    weights = Path(output) if output.endswith(".gguf") else Path(output, "model.safetensors")
    assert weights.stat().st_size == planned["bytes"] == plain["bytes"]
    assert divergence("plan.yaml") == divergence(output) < 0.6 * divergence(f"plain-{output}")


@pytest.mark.parametrize("name", ["qat", "best"])
def test_the_bytes_depend_on_neither_the_manner_of_running_nor_the_cache(llama, cache, name):
    flags = (llama, "--type=Q4_1", *method(name, 3))
    first = written(*flags, "--threads=1")
    [kept] = cache.iterdir()
    made = kept.stat().st_ino
    assert written(*flags) == first and kept.stat().st_ino == made
    kept.unlink()
    assert written(*flags, "--threads=3", "--batch-size=2", "--memory=1KiB") == first
    assert written(*flags, "--effort=2") != first


def test_entrenars_qat_trains_from_its_observers_ranges(llama):
    def trained(observer):
        block = {"enabled": True, "bits": 2, "granularity": "per_group", "group_size": 32}
        block |= {"qat": {"enabled": True, "observer": observer}, "calibration": {"samples": 16}}
        config = {"entrenar": "1.0", "name": "n", "version": "1", "model": {"source": "llama"}}
        Path("entrenar.yaml").write_text(yaml.safe_dump(config | {"quantize": block}))
        flags = ["--calibration", random_text(1), "-o", observer]
        assert "held-out error in 2 of 2 blocks" in quantplan("run", "entrenar.yaml", *flags).stderr
        return divergence(observer)

    results = trained("minmax"), trained("histogram")
    flags = ["--range=minmax", *method("best", 14)]
    quantplan("run", "entrenar.yaml", *flags, "-o", "start")
    assert results[1] != results[0] < divergence("start")


def test_training_needs_a_sequence_to_hold_out(llama):
    assert "at least 2" in warned("plan", llama, "--type=int4", *method("qat", 1))["method-refused"]
    Path("short.txt").write_bytes(random_text(1).read_bytes()[:600])
    flags = ["--type=int4", "--method=qat", "--calibration=short.txt"]
    assert "a longer text" in refusal("run", llama, *flags, "-o", "q")


@pytest.mark.parametrize("name", ["gptq", "qat", "best"])
def test_dead_channels_and_matrices_of_zeros_stay_finite(name):
    folder = skewed_llama()
    folder.tensors[BLOCK + "input_layernorm.weight"][:40] = 0
    folder.tensors[BLOCK + "mlp.up_proj.weight"][:] = 0
    folder.tensors[BLOCK + "self_attn.o_proj.weight"][:] *= 1e-30
    folder.write(Path("llama"))
    quantplan("run", "llama", "--type=Q5_1", "-o", "plain.gguf")
    report = quantplan_json(
        "run", "llama", "--type=Q5_1", *method(name), "--measure", "-o", "q.gguf"
    )
    assert divergence("q.gguf") < divergence("plain.gguf")
    assert by_name(report, "nmse")[BLOCK + "mlp.down_proj.weight"] < 0.01


@pytest.mark.parametrize("name", ["gptq", "best"])
def test_weights_that_are_not_finite_are_named(cache, name):
    folder = skewed_llama()
    folder.tensors[BLOCK + "self_attn.v_proj.weight"][2, 5] = np.nan
    folder.write(Path("llama"))
    line = refusal("run", "llama", "--type=int4", *method(name), "-o", "q")
    assert "v_proj.weight holds 1 NaN" in line and "[2, 5]" in line
    assert not list(cache.glob("*")) and not Path("q").exists()


@pytest.mark.parametrize(
    ("flags", "config", "words"),
    [
        ("--type=nf4", {}, "not nf4 in the bitsandbytes format"),
        ("--type=fp8", {}, "not fp8 in the compressed-tensors format"),
        ("--type=int4", {"model_type": "olmo"}, "'olmo' does not support calibration"),
    ],
)
def test_what_gptq_cannot_serve_is_planned_but_never_falls_back_to_rtn(flags, config, words):
    folder = skewed_llama()
    folder.config |= config
    flags = [folder.write(Path("llama")), *flags.split(), "--method=gptq"]
    plan = quantplan_json("plan", *flags)
    line = refusal("run", *flags, "-o", "q")
    assert words in line and "--method rtn" in line
    assert quantplan_json("run", *flags, "--method=rtn", "-o", "q")["bytes"] == plan["bytes"]


def test_a_layer_that_the_format_keeps_transposed_is_refused():
    flags = [tiny_gpt2().write(Path("gpt2")), "--type=int4", *method("gptq"), "-o", "q"]
    line = refusal("run", *flags, "--format=safetensors")
    assert "h.0.attn.c_attn.weight the other way round" in line and "mlx" in line
    assert quantplan_json("run", *flags, "--format=mlx")["method"] == "gptq"


def test_a_digit_in_a_name_makes_no_block():
    folder = skewed_llama()
    folder.tensors["adapter.fc1.weight"] = noise(64, 128)
    flags = ["--format=safetensors", "--type=F32", "--set=fc1=int4", "--method=gptq"]
    report = quantplan_json("plan", folder.write(Path("llama")), *flags)
    assert report["warning_ids"] == ["method-refused"] and "every matrix" in report["warnings"][0]
