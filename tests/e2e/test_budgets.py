"""--size, --bpw, --fit and --mix-order sensitivity."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import yaml

from support.batch import UP, by_name, choices, gguf_model, llama_folder, noise, refusal, written
from support.configs import saved
from support.files import files_of, read_gguf, write_gguf, write_safetensors
from support.folders import tiny_llama
from support.programs import ROOT, quantplan, quantplan_json, warnings_of

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

MEASURED = ("--method=imatrix", "--samples=1")
GEOMETRY = {"block_count": 2, "embedding_length": 64, "attention.head_count": 4}


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


def plan(*arguments):
    return quantplan_json("plan", *arguments)


def chosen(report):
    return {tensor["type"] for tensor in report["tensors"] if tensor["reason"] == "budget"}


def smallest(*arguments):
    return int(
        re.findall(r"smallest possible is .*? \((\d+) bytes", refusal("plan", *arguments))[0]
    )


@pytest.mark.parametrize("bpw", [2.8, 3.5, 4.25, 5.1, 6.9, 11])
def test_a_budget_is_filled(bpw):
    report = plan("demo", "--bpw", bpw)
    assert 0.995 * bpw <= report["bits_per_weight"] <= bpw
    assert report["format"] == "gguf" and report["costs"] == "error"
    assert report["warning_ids"] == ["costs-by-prior"] and "predicted_kld" not in report
    assert "--calibration" in report["warnings"][0]
    assert plan("demo", "--size", report["budget"])["tensors"] == report["tensors"]


def test_the_file_is_as_planned_and_named_after_its_mix():
    planned = plan(llama_folder(), "--size=800kB", "-j1")
    report = quantplan_json("run", "llama", "--size=800kB", "-j2")
    path = Path(report["output"])
    assert report["tensors"] == planned["tensors"] and len(chosen(report)) > 2
    assert 796_000 <= path.stat().st_size == report["bytes"] <= 800_000
    assert path.name == f"llama-{report['type']}-{report['bits_per_weight']:.2f}bpw.gguf"
    written("llama", "--type", report["type"])
    label = read_gguf(Path("out.gguf")).metadata["general.file_type"]
    assert read_gguf(path).metadata["general.file_type"] == label


@pytest.mark.parametrize(
    ("flags", "types"),
    [
        ("--type=int4 --split-size=1MB", {"int4", "int8", "F32"}),
        ("--type=int2 --bpw=8.2", {"int2", "int3", "int4", "int6", "int8", "F32"}),
        ("--type=fp8 --bpw=16", {"fp8", "F32"}),
        ("--format=mlx", {"int2", "int3", "int4", "int6", "int8"}),
        ("--format=awq", {"int4", "F32"}),
        ("--type=nf4", {"nf4", "F32"}),
        ("--type=affine4", {"affine4", "affine8"}),
    ],
)
def test_other_formats_mix_the_widths_that_go_with_their_type(flags, types):
    report = quantplan_json("run", llama_folder(), "--bpw=9", *flags.split(), "-o", "out")
    size = sum(path.stat().st_size for path in Path("out").glob("*.safetensors"))
    assert 0.9 * report["budget"] < size == report["bytes"] <= report["budget"]
    assert len(chosen(report)) > 1 and chosen(report) <= types
    plain = [flag for flag in flags.split() if "bpw" not in flag]
    # AutoAWQ takes a layer as float in every block or in none.
    assert set(report["readers"]) >= set(plan("llama", *plain)["readers"]) - {"AutoAWQ"}
    kinds = by_name(report, "type")
    for block in range(2 if "vLLM" in report["readers"] else 0):
        names = [f"model.layers.{block}.self_attn.{role}_proj.weight" for role in "qkv"]
        assert len({kinds[name] for name in names}) == 1


def test_comfyui_mixes_its_rotated_types():
    layers = {f"blocks.{i}.attn.to_q.weight": noise(64, 256, seed=i) for i in range(8)}
    layers["blocks.8.attn.to_q.weight"] = noise(64, 96)
    model = write_safetensors(Path("m.safetensors"), layers)
    report = quantplan_json("run", model, "--type=w4a8", "--bpw=6.5", "-o", "out.safetensors")
    assert Path("out.safetensors").stat().st_size == report["bytes"] <= report["budget"]
    assert by_name(report, "type")["blocks.8.attn.to_q.weight"] == "int8"
    assert {"w4a8", "w6a8"} <= chosen(report) <= {"w4a8", "w6a8", "int8_convrot", "int8"}


def test_rules_and_exclusions_come_first_and_the_ratio_gives_way():
    rules = ("--exclude=lm_head", "--set=layers.0.mlp=Q2_K", "--bpw=8")
    report = plan(llama_folder(), *rules, "--type=Q8_0", "--mix-ratio=0.5")
    assert re.search("--type, --mix-ratio .* budget", warnings_of(report)["no-effect"])
    assert report["tensors"] == plan("llama", *rules)["tensors"]
    found = choices("llama", *rules)
    assert found["lm_head.weight"] == ("F32", "excluded")
    assert found["model.layers.0.mlp.up_proj.weight"] == ("Q2_K", "rule")
    assert report["bits_per_weight"] <= 8


@pytest.mark.parametrize("flags", [(), ("--type=int4",), ("--exclude=mlp",)])
def test_an_impossible_budget_is_told_the_smallest(flags):
    least = smallest(llama_folder(), "--size=1kB", *flags)
    assert plan("llama", "--size", least, *flags)["bytes"] == least
    assert smallest("llama", "--size", least - 1, *flags) == least


@pytest.mark.parametrize("width", [64, 256])
def test_an_impossible_budget_says_if_the_rows_rule_out_the_low_types(width):
    message = refusal("plan", llama_folder(width=width), "--bpw=1")
    assert ("do not divide by 256" in message) == (width == 64)


def test_the_smallest_size_can_be_typed_back_as_it_is_shown():
    message = refusal("plan", "demo", "--size=4.5")
    assert "'4.5' (bytes, without a unit" in message
    [shown] = re.findall(r"smallest possible is (.*?) \(", message)
    assert plan("demo", "--size", shown)["bytes"] >= smallest("demo", "--size=1kB")


@pytest.mark.parametrize(
    ("flags", "ending"),
    [
        ("--method=imatrix", "rounding with an importance matrix"),
        ("--method=best", "rounding with an importance matrix, without the gain of --method best"),
        ("--calibration=built-in", "rounding with an importance matrix"),
        ("--calibration=built-in --type=int4", "round-to-nearest"),
        ("--method=gptq --type=int4", "round-to-nearest, without the gain of --method gptq"),
    ],
)
def test_a_prediction_says_which_rounding_it_is_for(flags, ending):
    model = tiny_llama().write(Path("tiny"))
    done = quantplan("plan", model, "--mix-order=sensitivity", "--samples=1", *flags.split())
    [line] = re.findall(r"Predicted KL divergence: .*", done.stdout)
    assert line.endswith(ending)


def test_sensitivity_without_calibration_says_how_to_get_a_prediction():
    report = plan("demo", "--mix-order=sensitivity")
    assert report["warning_ids"] == ["no-effect"] and "add --calibration" in report["warnings"][0]


def test_a_budget_that_cannot_be_filled_says_why():
    model = gguf_model({UP: noise(64, 256)})
    assert "lossless" in warnings_of(plan(model, "--size=1GB"))["budget-unspent"]
    assert choices(model, "--size=1GB")[UP] == ("F32", "budget")
    assert "steps" in warnings_of(plan(model, "--bpw=12"))["budget-unspent"]


def test_types_that_cannot_hold_a_tensor_are_passed_over():
    model = gguf_model({UP: noise(4, 256) * 1e30, "blk.1.ffn_up.weight": noise(4, 256)})
    written(model, "--bpw=14")
    assert read_gguf(Path("out.gguf")).tensors[UP].type == "BF16"


def test_a_plan_has_one_budget_and_a_flag_replaces_the_manifests():
    llama_folder()
    assert "both budgets" in refusal("plan", "llama", "--size=1MB", "--bpw=5", status=2)
    assert saved("llama", "--size=1MB", to="a.yaml") == {
        "model": "llama",
        "format": "gguf",
        "method": "auto",
        "size": "1MB",
    }
    assert plan("a.yaml")["warning_ids"] == ["costs-by-prior"]
    assert "size" not in saved("a.yaml", "--bpw=5", to="b.yaml")
    Path("a.yaml").write_text("quantplan: 1\nmodel: llama\nsize: 1MB\nfit: 1GB\n")
    assert refusal("plan", "a.yaml").startswith("a.yaml:4:6: size and fit are both")


@pytest.mark.parametrize(
    "flag", ["--size=big", "--bpw=0", "--bpw=nan", "--context=0", "--effort=9"]
)
def test_a_bad_value_is_wrong_usage(flag):
    assert flag.split("=")[0] in refusal("plan", "demo", flag, status=2)


@pytest.mark.parametrize("name", ["size", "bpw", "fit"])
def test_version_1_still_has_its_budgets(name):
    llama_folder(width=128)
    path = Path(shutil.copy(ROOT / f"tests/formats/manifest-1-{name}.yaml", "plan.yaml"))
    assert {"quantplan": 1} | saved(path) == yaml.safe_load(path.read_text())
    report = plan(path)
    assert chosen(report) and report["bytes"] <= report["budget"]


def test_llama_quantize_is_told_every_type():
    done = quantplan("plan", llama_folder(), "--bpw=5", "--method=rtn", "--export=llama-quantize")
    assert "--tensor-type" in done.stdout and "Not carried" not in done.stdout
    assert (
        "Not carried: bpw 9"
        in quantplan("plan", "llama", "--bpw=9", "--type=int4", "--export=entrenar").stdout
    )


def test_a_model_on_the_hub_is_planned_from_samples_to_the_same_mix(hub):
    hub.publish("owner/tiny", files_of(llama_folder("tiny", width=512)))
    remote = plan("owner/tiny", "--bpw=4.5")
    blobs = Path("huggingface").rglob("blobs/*")
    assert sum(blob.stat().st_size for blob in blobs) < 100_000
    assert remote["tensors"] == plan("tiny", "--bpw=4.5")["tensors"]


@pytest.fixture
def lopsided():
    """Its first block adds nothing to the stream, which weight error cannot know."""
    folder = tiny_llama(width=64)
    for role in "self_attn.o_proj", "mlp.down_proj":
        folder.tensors[f"model.layers.0.{role}.weight"] *= 1e-3
    return folder.write(Path("llama"))


def bytes_in_block(report, block):
    return sum(size for name, size in by_name(report, "bytes").items() if f".{block}." in name)


def test_measured_costs_put_the_bytes_where_they_matter(lopsided):
    report = quantplan_json("run", lopsided, "--bpw=7", *MEASURED, "-o", "measured.gguf")
    assert report["costs"] == "sensitivity" and "costs-by-prior" not in report["warning_ids"]
    assert Path("measured.gguf").stat().st_size <= report["budget"]
    assert bytes_in_block(report, 0) < 0.8 * bytes_in_block(report, 1)
    parts = by_name(report, "predicted_kld").values()
    assert report["predicted_kld"] == pytest.approx(sum(parts), rel=1e-6)
    assert "Predicted KL divergence" in quantplan("plan", lopsided, "--bpw=7", *MEASURED).stdout

    quantplan("run", lopsided, "--bpw=7", "-o", "guessed.gguf")
    measured, guessed = (
        quantplan_json("compare", lopsided, path, "--text=built-in", "--samples=2")["kld"]
        for path in ("measured.gguf", "guessed.gguf")
    )
    assert measured < guessed


def test_the_ratio_can_go_by_sensitivity_which_alone_predicts(lopsided):
    flags = ("--type=int4", "--calibration=built-in", "--samples=1", "--mix-order=sensitivity")
    plain, mixed = plan(lopsided, *flags), plan(lopsided, *flags, "--mix-ratio=0.5")
    assert plain["warnings"] == mixed["warnings"] == []
    raised = [name for name, reason in by_name(mixed, "reason").items() if reason == "ratio"]
    assert len(raised) == 7 and all(".1." in name for name in raised)
    assert 0 < mixed["predicted_kld"] < plain["predicted_kld"] / 10
    uncalibrated = plan(lopsided, "--mix-order=sensitivity", "--mix-ratio=0.5", "--type=Q4_0")
    assert uncalibrated["warning_ids"] == ["costs-by-prior"]


@pytest.mark.parametrize("chooser", ["--bpw=7", "--mix-order=sensitivity --mix-ratio=0.5"])
def test_gguf_goes_by_sensitivity_only_if_it_rounds_by_importance(lopsided, chooser):
    flags = (lopsided, *chooser.split(), "--calibration=built-in", "--samples=1")
    report = quantplan_json("run", *flags, "-o", "implied.gguf")
    assert (report["method"], report["costs"], report["warnings"]) == ("imatrix", "sensitivity", [])
    quantplan("run", *flags, "--method=imatrix", "-o", "stated.gguf")
    assert Path("implied.gguf").read_bytes() == Path("stated.gguf").read_bytes()

    plain = plan(*flags, "--method=rtn")
    assert (plain["method"], plain["costs"]) == ("rtn", "error")
    assert plain["warning_ids"] == ["costs-by-prior", "no-effect"]
    assert "--calibration, --samples" in plain["warnings"][1]


def test_a_model_that_cannot_run_goes_by_error():
    report = plan(gguf_model({UP: noise(64, 256)}), "--bpw=4.6", "--calibration=built-in")
    assert (
        report["costs"] == "error" and "cannot be measured" in warnings_of(report)["costs-by-prior"]
    )


def test_fit_shows_its_parts_and_the_command():
    flags = ("--fit=16MiB", "--context=1000", "--cache-type=q8_0")
    report = quantplan_json("run", llama_folder(tied=True), *flags, "-o", "it's.gguf")
    fit = report["fit"]
    assert fit["kv_cache"] == 1024 * 2 * 2 * 128 * 34 // 32
    assert fit["tied_copy"] == by_name(report, "bytes")["model.embed_tokens.weight"]
    parts = sum(fit[part] for part in ("weights", "tied_copy", "kv_cache", "compute"))
    assert parts == fit["total"] <= fit["memory"] - fit["margin"] == 14 << 20
    assert "--n-gpu-layers all --fit off" in fit["command"]
    assert shlex.split(fit["command"])[:5] == [
        "llama-server",
        "-m",
        "it's.gguf",
        "--ctx-size",
        "1000",
    ]
    assert "llama-server -m llama-" in quantplan("plan", "llama", *flags).stdout
    least = smallest("llama", *flags, "--fit=1MB")
    fit = plan("llama", *flags, "--fit", least)["fit"]
    assert fit["total"] + fit["margin"] == least
    assert "too little" in refusal("plan", "llama", *flags, "--fit", least - 1)


@pytest.mark.parametrize(("memory", "margin"), [("4GiB", "512 MiB"), ("24GiB", "1.00 GiB")])
def test_fit_states_its_margin(memory, margin):
    assert f"Margin: {margin} stays free" in quantplan("plan", described(), "--fit", memory).stdout


def described(tensor=UP, **settings):
    metadata = {f"novel.{key}": value for key, value in (GEOMETRY | settings).items()}
    return write_gguf(
        Path("m.gguf"), {"general.architecture": "novel"} | metadata, {tensor: noise(4, 64)}
    )


def test_fit_goes_by_tensors_and_not_by_leftover_keys():
    plain = plan(described(), "--fit=1GB")["fit"]
    assert plan(described(**{"ssm.state_size": 16}), "--fit=1GB")["fit"]["total"] == pytest.approx(
        plain["total"], abs=64
    )
    for recurrent in "ssm_in", "time_mix_key", "shortconv.in_proj":
        assert "recurrent" in refusal("plan", described(f"blk.0.{recurrent}.weight"), "--fit=1GB")


def test_fit_counts_each_blocks_heads_in_an_architecture_that_it_does_not_know():
    report = plan(described(**{"attention.head_count_kv": [4, 1]}), "--fit=1GB", "--context=512")
    assert report["fit"]["kv_cache"] == 512 * 5 * 16 * 2 * 2
    assert "fit-unknown-architecture" in report["warning_ids"]


def test_fit_refuses_what_it_cannot_count():
    assert "heads of 16" in refusal("plan", described(), "--fit=1GB", "--cache-type=q4_0")
    assert "use --size" in refusal("plan", gguf_model({UP: noise(4, 64)}), "--fit=1GB")
    assert "serves GGUF" in refusal("plan", "demo", "--type=int4", "--fit=1GB")
    assert "no --fit" in warnings_of(plan("demo", "--context=512"))["no-effect"]
    assert "gptq, qat or best" in warnings_of(plan("demo", "--effort=2"))["no-effect"]
