"""entrenar's and oumi's configurations, read as plans."""

import os
import re
from pathlib import Path

import pytest

from support.batch import by_name, llama_folder, refusal
from support.configs import saved
from support.loras import Lora
from support.programs import outside_data, quantplan, quantplan_json, warnings_of

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

FILE = Path("config.yaml")
ENTRENAR = 'entrenar: "1.0"\nname: tiny\nversion: 0.1.0\nmodel:\n  source: llama\n'
LEGACY = "model:\n  path: llama\n  layers: [q_proj]\ndata: {train: a.parquet}\noptimizer: {lr: 1}\n"
OUMI = "model:\n  model_name: llama\n"
UP = "model.layers.0.mlp.up_proj.weight"


@pytest.fixture(autouse=True)
def model(in_scratch_folder, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", os.devnull)
    return llama_folder()


def settings(text, *flags):
    """The plan's values, but for where it reads and writes."""
    FILE.write_text(text)
    manifest = saved(FILE, *flags)
    return {key: manifest[key] for key in manifest.keys() - {"model", "output", "parents"}}


def planned(text, *flags):
    FILE.write_text(text)
    return quantplan_json("plan", FILE, *flags)


def coded(type, scheme="symmetric", granularity="per_channel", **others):
    return {"type": type, "scheme": scheme, "granularity": granularity, **others}


def grouped(type, scheme, **others):
    return coded(type, scheme, "per_group", **{"group_size": 128} | others)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (ENTRENAR + "quantize: {enabled: true, bits: 8}", coded("int8")),
        (ENTRENAR + "  dtype: float16\nquantize: {bits: 2}", coded("int2", dtype="F16")),
        (
            ENTRENAR + "quantize: {enabled: true, bits: 4, scheme: asymmetric, exclude: [lm_head],"
            " granularity: per_group, group_size: 64, qat: null,"
            " calibration: {method: percentile, percentile: 99.9}}",
            grouped("int4", "asymmetric", group_size=64, range="percentile", percentile=99.9)
            | {"exclude": ["lm_head"]},
        ),
        (
            ENTRENAR + "quantize: {enabled: true, bits: 8, scheme: dynamic,"
            " qat: {enabled: true, observer: histogram}, calibration: {samples: 9, method: mse}}",
            coded("int8", "dynamic", method="qat", range="histogram", samples=9),
        ),
        (
            ENTRENAR + "quantize: {enabled: false, bits: 4, calibration: {method: min_max}}",
            coded("int4", quantize=False, range="minmax"),
        ),
        (ENTRENAR + "quantize: {enabled: false, bits: 0}", coded("int8", quantize=False)),
        (ENTRENAR, {"type": "int8", "quantize": False}),
        (
            ENTRENAR + "lora: {rank: 8, quantize_base: true, quant_type: fp4, double_quantize: 1}",
            {"type": "fp4", "double_quant": True},
        ),
        (LEGACY + "quantize: {bits: 4}", coded("int4")),
        (
            LEGACY + "quantize: {bits: 8, symmetric: 'False', per_channel: false}",
            coded("int8", "asymmetric", "per_tensor"),
        ),
        ("quantize:\n  enabled: true\n  bits: 4\n", coded("int4")),
        ("bits: 8\nsymmetric: false\n", coded("int8", "asymmetric")),
    ],
)
def test_entrenars_fields_and_defaults(text, expected):
    assert settings(text, "--model", "llama") == expected


AWQ = grouped("int4", "asymmetric", method="awq", awq_version="gemm", samples=512)


@pytest.mark.parametrize(
    ("lines", "expected", "format"),
    [
        ("", AWQ, "awq"),
        (
            "method: awq_q4_1\nawq_group_size: 64\nawq_zero_point: no\nawq_version: GEMV\n"
            "calibration_samples: 16",
            AWQ | {"scheme": "symmetric", "group_size": 64, "awq_version": "gemv", "samples": 16},
            "awq",
        ),
        (
            "method: awq_q8_0",
            grouped("int8", "asymmetric", method="awq", samples=512),
            "compressed-tensors",
        ),
        ("method: awq_f16", {"type": "F16", "format": "safetensors"}, "safetensors"),
        ("method: bnb_4bit", {"type": "nf4", "double_quant": True, "dtype": "F16"}, "bitsandbytes"),
        (
            "  model_kwargs: {torch_dtype: torch.bfloat16}\nmethod: bnb_8bit",
            {"type": "int8", "format": "bitsandbytes", "dtype": "BF16"},
            "bitsandbytes",
        ),
        ("method: q5_1", {"type": "Q5_1"}, "gguf"),
        ("method: f32\noutput_path: m.gguf", {"type": "F32", "format": "gguf"}, "gguf"),
        ("scheme: FP8_DYNAMIC", coded("fp8", "dynamic"), "compressed-tensors"),
        ("scheme: fp8_block", coded("fp8", "dynamic", "per_block"), "compressed-tensors"),
        (
            "scheme: w4a16\ngroup_size: 32",
            grouped("int4", "symmetric", group_size=32, method="gptq", samples=512),
            "compressed-tensors",
        ),
        (
            "scheme: w4a16_asym",
            grouped("int4", "asymmetric", method="awq", samples=512, format="compressed-tensors"),
            "compressed-tensors",
        ),
        (
            "scheme: w8a16\nalgorithm: rtn\ngroup_size: -1",
            coded("int8", method="rtn"),
            "compressed-tensors",
        ),
        ("scheme: bnb_fp4", {"type": "fp4", "double_quant": True}, "bitsandbytes"),
        ("scheme: q6_k", {"type": "Q6_K", "method": "imatrix", "samples": 512}, "gguf"),
    ],
)
def test_oumis_fields_and_defaults(lines, expected, format):
    assert settings(OUMI + lines) == expected
    assert quantplan_json("plan", FILE)["format"] == format


@pytest.mark.parametrize(
    ("text", "output"),
    [
        (ENTRENAR + "quantize: {bits: 4}", "checkpoints"),
        (LEGACY + "quantize: {bits: 8}\ntraining: {epochs: 1, output_dir: ./a/b}", "a/b"),
        (
            ENTRENAR + "quantize: {bits: 8}\noutput: {dir: a, model: {format: gguf}}",
            "a/model-Q8_0.gguf",
        ),
        (OUMI + "method: bnb_8bit", "quantized_model"),
        (OUMI + "method: bnb_4bit\noutput_path: a/1.1b.pytorch\noutput_format: pytorch", "a/1.1b"),
        (OUMI + "method: q4_0", "quantized_model.gguf"),
        (OUMI + "scheme: q8_0\noutput_path: a\noutput_format: gguf", "a/model-Q8_0.gguf"),
    ],
)
def test_paths_start_from_the_current_folder_and_the_output_is_created(text, output):
    Path("elsewhere").mkdir()
    Path("elsewhere/config").write_text(text)
    quantplan("run", "elsewhere/config")
    assert Path(output).is_dir() != output.endswith(".gguf")
    assert len(quantplan_json("inspect", output)["tensors"]) > 20


def test_entrenars_templates_are_filled_in(monkeypatch):
    monkeypatch.setenv("RUNS", "runs")
    folder = "{{ env.RUNS }}/{{name}}-{{ version }}-{{ seed }}/{{ date }}_${timestamp}"
    FILE.write_text(ENTRENAR + f"seed: 7\noutput: {{dir: '{folder}'}}")
    assert re.fullmatch(r"runs/tiny-0.1.0-7/\d{4}-\d\d-\d\d_\d{8}T\d{6}Z/", saved(FILE)["output"])


def test_a_revision_joins_the_hub_id():
    FILE.write_text("model: {model_name: owner/name, model_revision: v2}")
    assert refusal("plan", FILE).startswith("config.yaml:1:21: owner/name@v2")


def test_an_adapter_is_a_lora_in_both_directions():
    lora = Lora()
    lora.add("base_model.model.model.layers.0.self_attn.q_proj", (256, 256))
    text = OUMI + f"  adapter_model: {lora.write_peft()}\nmethod: bnb_8bit"
    assert settings(text)["lora"] == ["adapter"]
    assert "  adapter_model: adapter\n" in quantplan("plan", FILE, "--export=oumi").stdout


def test_ignored_layers_are_matched_as_modules():
    ignored = "ignore_layers: ['re:.*1.mlp.down_proj$', 're:mlp', model.layers.0.self_attn.o_proj]"
    report = planned(OUMI + "scheme: fp8_dynamic\n" + ignored)
    assert [name for name, why in by_name(report, "reason").items() if why == "excluded"] == [
        "model.layers.0.self_attn.o_proj.weight",
        "model.layers.1.mlp.down_proj.weight",
    ]


@pytest.mark.parametrize(
    ("text", "place", "names"),
    [
        (
            ENTRENAR + "  device: cuda\ntraining: {epochs: 3}\nnotes: mine\nquantize: {bits: 4,"
            " group_size: 128, qat: {enabled: false, observer: minmax},"
            " calibration: {percentile: 99}}",
            "6:3",
            "model.device notes quantize.group_size quantize.qat.observer"
            " quantize.calibration.percentile",
        ),
        (
            OUMI + "  tokenizer_name: llama\n  model_revision: v2\n  adapter_model: null\n"
            "method: bnb_4bit\nawq_group_size: 64\nbatch_size: null\nverbose: true\n",
            "4:3",
            "model.model_revision awq_group_size verbose",
        ),
    ],
)
def test_fields_without_effect_share_one_warning(text, place, names):
    report = planned(text)
    assert report["warning_ids"] == ["no-effect"]
    location, _, fields = report["warnings"][0].split(": ")
    assert (location, fields.split(", ")) == (f"{FILE}:{place}", names.split())


@pytest.mark.parametrize(
    ("text", "words", "format"),
    [
        (OUMI + "method: bnb_4bit\noutput_format: pytorch", "pytorch files", "bitsandbytes"),
        (OUMI + "method: awq_q8_0", "8-bit AWQ", "compressed-tensors"),
        (OUMI + "method: awq_f16", "F16", "safetensors"),
        (OUMI + "method: q4_0\noutput_format: safetensors", "Q4_0", "gguf"),
        (OUMI + "method: bnb_8bit\noutput_format: gguf", "cannot hold int8", "gguf"),
        (
            ENTRENAR + "quantize: {bits: 4}\noutput: {dir: a, model: {format: apr}}",
            "apr files",
            "compressed-tensors",
        ),
    ],
)
def test_what_cannot_be_had_becomes_the_nearest_thing(text, words, format):
    report = planned(text)
    warning = "awq-at-16-bits" if "awq_f16" in text else "format-changed"
    assert report["format"] == format and words in warnings_of(report)[warning]


@pytest.mark.parametrize("preset", ["Q4_0", "Q4_1", "Q8_0"])
@pytest.mark.parametrize("output", ["output_path: m.gguf", "output_format: GGUF"])
def test_oumis_awq_in_gguf_is_the_type_that_it_names(preset, output):
    report = planned(OUMI + f"method: awq_{preset.lower()}\n{output}")
    assert (report["format"], report["type"], report["method"]) == ("gguf", preset, "awq")
    assert not report["warnings"]


def test_a_block_that_is_switched_off_keeps_its_settings():
    text = ENTRENAR + "quantize: {enabled: false, bits: 4}"
    report = planned(text)
    assert set(by_name(report, "type").values()) == {"F32"}
    assert "config.yaml:6:21" in warnings_of(report)["quantization-off"]
    assert by_name(planned(text, "--quantize"), "type")[UP] == "int4"


@pytest.mark.parametrize(
    ("text", "method"),
    [
        (OUMI + "scheme: w4a16", "gptq"),
        (ENTRENAR + "quantize: {bits: 8, qat: {enabled: true}}", "qat"),
    ],
)
def test_a_calibrated_method_runs_at_the_planned_size(text, method):
    size = planned(text)["bytes"]
    report = quantplan_json("run", FILE, "--samples=2")
    assert (report["format"], report["bytes"]) == ("compressed-tensors", size)
    assert report["method"] == method


@pytest.mark.parametrize(
    ("lines", "flags", "format", "type"),
    [
        ("method: bnb_8bit", ["--type=Q8_0", "-o", "x.gguf"], "gguf", "Q8_0"),
        ("method: bnb_8bit", ["--type=nf4"], "bitsandbytes", "nf4"),
        ("method: bnb_8bit", ["--type=fp8"], "compressed-tensors", "fp8"),
        ("method: awq_f16", ["-o", "x.gguf"], "gguf", "F16"),
        ("method: awq_q4_0", ["--format=mlx", "--method=rtn"], "mlx", "int4"),
        ("scheme: w4a16_asym", ["--type=Q4_K_M", "--method=rtn"], "gguf", "Q4_K"),
        ("scheme: q8_0", ["--type=Q4_0"], "gguf", "Q4_0"),
        ("scheme: q8_0", ["--type=int8"], "compressed-tensors", "int8"),
    ],
)
def test_flags_make_sense_over_an_imported_file(lines, flags, format, type):
    FILE.write_text(OUMI + lines)
    report = quantplan_json("run", FILE, *flags)
    assert (report["format"], by_name(report, "type")[UP]) == (format, type)
    assert "Q8_0" not in report["output"]
    assert report["output"].endswith(".gguf") == (format == "gguf")


@pytest.mark.parametrize(
    ("text", "place", "words"),
    [
        (ENTRENAR.replace("1.0", "2.0", 1), "1:11", "version 1.0"),
        (ENTRENAR + "quantise: {bits: 4}", "6:1", "did you mean quantize?"),
        (ENTRENAR + "quantize: true", "6:11", "indented lines"),
        (ENTRENAR + "quantize: {enabled: true}", "6:11", "2, 4 or 8"),
        (ENTRENAR + "quantize: {bits: 5}", "6:18", "choose from 2, 4, 8"),
        (ENTRENAR + "quantize: {bits: 4, sheme: x}", "6:21", "did you mean scheme?"),
        (ENTRENAR + "quantize: {bits: 4, scheme: asymetric}", "6:29", "did you mean asymmetric?"),
        (ENTRENAR + "quantize: {bits: 4, scheme: dynamic, symmetric: 1}", "6:49", "keep one"),
        (ENTRENAR + "quantize: {bits: 4, qat: {observer: minimax}}", "6:37", "minmax?"),
        (ENTRENAR + "quantize: {bits: 4, Bits: 8}", "6:21", "duplicate key"),
        (ENTRENAR + "training:\n  a: {lr: 1, lr: 2}", "7:14", "duplicate key 'lr'"),
        (ENTRENAR + "output: {dir: '{{ nmae }}'}", "6:15", "did you mean name?"),
        (ENTRENAR + "output: {dir: '{{ seed }}'}", "6:15", "'seed: ...'"),
        (ENTRENAR + "output: {dir: '{{ env.NOT_SET_HERE }}'}", "6:15", "is not set"),
        (LEGACY + "quantize: {bits: 4, symmetric: maybe}", "6:32", "false, true"),
        (ENTRENAR + "quantize:\nbits: 4", "7:1", "indent 'bits'"),
        (ENTRENAR + "quantization: {bits: 4}", "6:1", "did you mean quantize?"),
        ("model:\nmodel_name: llama\nmethod: f16", "2:1", "indent 'model_name'"),
        (OUMI + "method: awq_q4", "3:9", "did you mean awq_q4_0?"),
        (OUMI + "metod: bnb_4bit", "3:1", "did you mean method?"),
        (OUMI + "  tokeniser_name: a", "3:3", "did you mean tokenizer_name?"),
        (OUMI + "method: f16\nscheme: w4a16", "4:9", "keep one"),
        (OUMI + "scheme: bnb_nf4\nalgorithm: gptq", "4:12", "choose from auto, bnb"),
        (OUMI + "awq_group_size: many", "3:17", "whole number"),
        (OUMI + "batch_size: many", "3:13", "whole number"),
        (OUMI + "output_format: onnx", "3:16", "safetensors, gguf, pytorch"),
        ("model: llama\noutput_path: a", "1:8", "'model_name: ...'"),
    ],
    ids=lambda value: ascii(value[-24:]),
)
def test_a_mistake_is_located(text, place, words):
    FILE.write_text(text)
    message = refusal("plan", FILE)
    assert message.startswith(f"{FILE}:{place}: ") and words in message


def test_another_type_replaces_the_coding_that_oumis_word_implies():
    FILE.write_text(OUMI + "scheme: fp8_dynamic")
    flags = ["--model", "demo", "--type", "int4"]
    assert quantplan_json("plan", FILE, *flags) == quantplan_json("plan", *flags[1:])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        (
            ENTRENAR + "quantize: {enabled: true, bits: 4, granularity: per_group, group_size: 64}",
            "---\n" + ENTRENAR + "usual: &usual {bits: '8', Enabled: \"TRUE\"}  # café\n"
            "quantize:\n  <<: *usual\n  bits: '4'\n  granularity: PER-GROUP\n  group-size: '64'\n",
        ),
        (
            OUMI + "method: awq_q4_0\nawq_zero_point: false\nawq_version: GEMV\n",
            "model: {model_name: &m llama, tokenizer_name: *m}\nmethod: AWQ_Q4_0\n"
            "awq_zero_point: 'N'\nawq_version: gemv\nawq_group_size: '128'\n...\n",
        ),
    ],
    ids=["entrenar", "oumi"],
)
def test_a_file_as_people_save_it_gives_the_clean_ones_plan(clean, typed, encoding):
    Path("typed.txt").write_text(typed, encoding, newline="\r\n")
    FILE.write_text(clean)
    assert saved("typed.txt") == saved(FILE)


def test_a_manifest_never_replaces_an_imported_file():
    FILE.write_text(OUMI)
    assert "oumi" in refusal("plan", FILE, "-o", FILE, "--force")
    assert FILE.read_text() == OUMI


def test_every_sample_plans():
    folder = outside_data("samples/manifests")
    if not folder:
        pytest.skip("QUANTPLAN_DATA is not set")
    samples = list(folder.glob("*.yaml"))
    assert len(samples) >= 11
    for sample in samples:
        assert quantplan_json("plan", sample, "--model", "demo")["bits_per_weight"] < 10
