"""Planning the formats built on safetensors, and writing their files and folders safely."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from support.batch import by_name, choices, gguf_model, llama_folder, noise, refusal
from support.files import files_of, write_safetensors
from support.programs import quantplan, quantplan_json, warned, warnings_of

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

ATTENTION = "model.layers.0.self_attn.{}_proj.weight"
PLANS = [
    "--type int4 --mix-ratio 0.5",
    "--type int3 --scheme asymmetric --granularity per_tensor",
    "--type fp8 --granularity per_block",
    "--type nf4",
    "--format bitsandbytes --type int8",
    "--format awq",
    "--format mlx --type int6",
    "--type affine4 --group-size 100",
    "--format safetensors --type BF16",
]


def resolved(*arguments):
    report = quantplan_json("plan", *arguments)
    return report["format"], report["type"], warnings_of(report)


@pytest.mark.parametrize("flags", PLANS)
def test_the_plan_gives_the_size_and_error_of_the_folder_and_a_manifest_its_bytes(flags):
    model = llama_folder()
    plan = quantplan_json("plan", model, *flags.split(), "--measure", "-o", "plan.yaml")
    quantplan("run", model, *flags.split(), "-o", "out", "--threads", 3)
    assert Path("out/model.safetensors").stat().st_size == plan["bytes"]
    found = by_name(quantplan_json("compare", model, "out"), "nmse")
    assert found == pytest.approx(by_name(plan, "nmse"), rel=1e-5)
    quantplan("run", "plan.yaml", "-o", "again", "--threads", 1, "--isa", "baseline")
    assert files_of("again") == files_of("out")


def test_a_folder_has_its_shards_index_and_companions_and_nothing_stale():
    model = llama_folder()
    (model / "1_Pooling").mkdir()
    copied = ["generation_config.json", "preprocessor_config.json", "1_Pooling/config.json"]
    for name in [*copied, "pytorch_model.bin.index.json", "notes.bin"]:
        (model / name).write_text("{}")
    flags = ["--type", "int8", "-o", "out"]
    report = quantplan_json("run", model, *flags, "--split-size", "1MB")
    shards = sorted(Path("out").glob("*.safetensors"))
    assert len(shards) == report["shards"] > 1
    assert sum(shard.stat().st_size for shard in shards) == report["bytes"]
    index = json.loads(Path("out/model.safetensors.index.json").read_text())
    assert set(index["weight_map"].values()) == {shard.name for shard in shards}
    assert index["metadata"]["total_size"] == sum(t["bytes"] for t in report["tensors"])

    Path("out/mine.txt").write_text("stays")
    assert "--force" in refusal("run", model, *flags)
    Path("out/chat_template.jinja").write_text("another model's")
    quantplan("run", model, *flags, "--force")
    tokenizer = [path.name for path in model.glob("tokenizer*")]
    expected = {"config.json", "model.safetensors", "mine.txt", *copied, *tokenizer}
    assert tokenizer and files_of("out").keys() == expected


def test_a_failed_run_leaves_an_earlier_folder_as_it_was():
    good = noise(64, 256)
    write_safetensors(Path("good.safetensors"), {"a.weight": good})
    write_safetensors(Path("bad.safetensors"), {"a.weight": np.where(good > 3, np.nan, good)})
    assert "NaN" in refusal("run", "bad.safetensors", "--type", "int4", "-o", "out")
    quantplan("run", "good.safetensors", "--type", "int4", "-o", "out")
    before = files_of("out")
    assert "NaN" in refusal("run", "bad.safetensors", "--type", "int4", "-o", "out", "--force")
    assert files_of("out") == before


def test_outputs_that_cannot_be_are_refused():
    run = ["run", llama_folder(), "--type", "int4", "--force", "-o"]
    Path("file").write_text("mine")
    Path("link").symlink_to("llama")
    assert "holds the source" in refusal(*run, "link")
    assert "is a file" in refusal(*run, "file")
    assert "name a folder" in refusal(*run, "x.safetensors", status=2)
    assert "--parents" in refusal(*run, "a/b/c")
    quantplan(*run, "a/b/c/", "--parents")
    assert Path("a/b/c/config.json").exists()


def test_a_source_of_links_into_the_output_is_spared():
    model = llama_folder()
    Path("links").mkdir()
    for path in model.iterdir():
        Path("links", path.name).symlink_to(path.resolve())
    before = files_of(model)
    assert "holds the source" in refusal("run", "links", "--type", "int4", "-o", model, "--force")
    assert files_of(model) == before


@pytest.mark.parametrize("name", ["family.json", "text.txt", "llama/modeling.py"])
def test_no_input_is_replaced(name):
    model = llama_folder()
    text = '{"families": {"mine": {}}}'
    for path in ["family.json", "text.txt", "llama/modeling.py"]:
        Path(path).write_text(text)
    plan = [model, "--type", "w4a8", "--family", "family.json", "--calibration", "text.txt"]
    for command in ["plan", "run"]:
        assert "one of the inputs" in refusal(command, *plan, "-o", name, "--force")
    assert Path(name).read_text() == text


def test_an_earlier_result_inside_the_source_is_no_companion():
    model = llama_folder()
    quantplan("run", model, "--type", "int4", "-o", model / "4_bit")
    quantplan("run", model, "--type", "int8", "-o", "out")
    assert not Path("out/4_bit").exists()


def test_a_tensor_named_as_the_metadata_is_refused():
    source = gguf_model({"__metadata__": noise(64, 256)})
    assert "cannot hold" in refusal("run", source, "--type", "F16", "-o", "out.safetensors")
    assert not Path("out.safetensors").exists()


def test_numbers_that_only_python_writes_pass_through_the_config():
    """Mamba 2 and its hybrids have a time_step_limit of [0.0, Infinity]."""
    config = llama_folder() / "config.json"
    odd = {"limit": [0.0, np.inf], "inner": {"least": -np.inf, "none": np.nan, "text": "NaN"}}
    config.write_text(json.dumps({**json.loads(config.read_text()), **odd}))
    quantplan("run", config.parent, "--type", "int4", "-o", "out")
    written = json.loads(Path("out/config.json").read_text())
    assert json.dumps({key: written[key] for key in odd}) == json.dumps(odd)
    for damaged in ['{"limit": Infinityx}', "{NaN: 1}", '{"limit": -NaN}']:
        config.write_text(damaged)
        assert "config.json:1:" in refusal("plan", config.parent, "--type", "int4")


def test_a_companion_whose_name_is_not_utf8_is_copied():
    model, name = llama_folder(), os.fsdecode(b"additional_chat_templates/caf\xe9.jinja")
    (model / name).parent.mkdir()
    (model / name).write_text("notes")
    quantplan("run", model, "--type", "int8", "-o", "out")
    assert Path("out", name).read_text() == "notes"


def test_only_a_companion_is_held_to_the_limit_of_size():
    model = llama_folder()
    with (model / "train.json").open("wb") as file:
        file.truncate(200 << 20)
    quantplan("run", model, "--type", "int8", "-o", "first")
    (model / "train.json").rename(model / "vocab.txt")
    assert "move it out" in refusal("run", model, "--type", "int8", "-o", "out")
    assert not Path("out").exists()


def test_the_format_follows_from_the_type_the_source_and_the_output():
    model, gguf = llama_folder(), gguf_model({"a.weight": noise(64, 256)})
    for source, name, format in [
        (model, "int4", "compressed-tensors"),
        (model, "fp8", "compressed-tensors"),
        (model, "fp4", "bitsandbytes"),
        (model, "affine8", "safetensors"),
        (model, "F16", "gguf"),
        (gguf, "int8", "safetensors"),
        (gguf, "w6a8", "comfyui"),
    ]:
        assert resolved(source, "--type", name)[:2] == (format, name)
    assert quantplan_json("run", model, "--type", "f16", "-o", "f/")["format"] == "safetensors"
    assert quantplan_json("run", model, "--type", "int8", "-o", "a.gguf")["type"] == "Q8_0"


@pytest.mark.parametrize(
    "flags, format, name, warning, words",
    [
        ("--format awq --type int8", "compressed-tensors", "int8", "format-changed", "int8"),
        ("--format mlx --type Q4_K_M", "mlx", "int4", "format-changed", "Q4_K_M"),
        ("--format mlx --type affine4", "mlx", "affine4", "scheme-changed", "double"),
        ("--type int4 --group-size 100", "compressed-tensors", "int4", "scheme-changed", "100"),
        (
            "--type Q8_0 --scheme asymmetric --range minmax",
            "gguf",
            "Q8_0",
            "no-effect",
            "--scheme, --range",
        ),
        (
            "--type nf4 --mix-ratio 1 --mix-type int8",
            "bitsandbytes",
            "nf4",
            "mix-type-changed",
            "int8",
        ),
    ],
)
def test_what_cannot_be_had_becomes_the_nearest_thing_with_a_warning(
    flags, format, name, warning, words
):
    *outcome, warnings = resolved(llama_folder(), *flags.split())
    assert outcome == [format, name] and words in warnings[warning]


def test_other_tools_words_and_habits_are_answered_with_ours():
    model = llama_folder()
    assert "int8 with scheme dynamic" in refusal("plan", model, "--type", "W8A8", status=2)
    assert "such as BF16" in resolved(model, "--type", "fp8", "--mix-ratio", 0.2)[2]["no-effect"]
    assert (
        "rows of 256" in warned("plan", model, "--type=int4", "--group-size=100")["scheme-changed"]
    )
    assert "as in :0.8" in refusal("plan", model, "--lora", "style.safetensors:0,8")


def test_a_rule_that_the_format_cannot_obey_lists_the_types_that_fit():
    message = refusal("plan", llama_folder(), "--type", "nf4", "--set", "down_proj=int8")
    assert "holds one width" in message and "nf4, fp4" in message


def test_fused_projections_are_planned_as_one_layer():
    model = llama_folder()
    types = choices(model, "--type", "int4", "--set", "v_proj=int8")
    assert [types[ATTENTION.format(role)][0] for role in "qkvo"] == ["int8"] * 3 + ["int4"]
    assert "vLLM" in resolved(model, "--type", "int4", "--exclude", "up_proj")[2]["fused-tensors"]
    alone = choices(model, "--format", "mlx", "--set", "v_proj=int8")
    assert alone[ATTENTION.format("q")][0] == "int4"

    fused, single = (
        quantplan_json("plan", model, "--type", "int4", "--format", format)["mix"]["layers"]
        for format in ("compressed-tensors", "mlx")
    )
    assert fused * 7 == single * 4
    for ratio in (0.2, 0.5, 0.8):
        types = choices(model, "--type", "int4", "--mix-ratio", ratio)
        assert len({types[ATTENTION.format(role)] for role in "qkv"}) == 1


@pytest.mark.parametrize("name", ["Q4_0", "affine4", "int4_full"])
def test_the_error_order_raises_the_worst_layers(name):
    tails = np.random.default_rng(1).permutation(10)
    tensors = {
        f"blocks.{block}.w.weight": noise(64, 256, seed=block) * np.exp(noise(64, 256) * tail / 5)
        for block, tail in enumerate(tails.astype(np.float32))
    }
    plan = [write_safetensors(Path("m.safetensors"), tensors), "--type", name, "--pure"]
    errors = by_name(quantplan_json("plan", *plan, "--measure"), "nmse")
    mixed = choices(*plan, "--mix-ratio", 0.3, "--mix-order", "error")
    raised = {tensor for tensor, (_, reason) in mixed.items() if reason == "ratio"}
    assert raised == set(sorted(errors, key=errors.get)[-3:])


def test_with_quantization_off_every_tensor_keeps_its_type():
    model = llama_folder()
    report = quantplan_json("run", model, "--type", "int4", "--no-quantize", "-o", "out")
    assert by_name(report, "type") == by_name(quantplan_json("inspect", model), "type")
    assert report["warning_ids"][0] == "quantization-off"
    assert "quantization_config" not in json.loads(Path("out/config.json").read_text())


def test_the_sources_metadata_is_kept():
    source = write_safetensors(
        Path("m.safetensors"), {"a.weight": noise(8, 64)}, notes={"by": "me"}
    )
    quantplan("run", source, "--type", "affine4", "-o", "out.safetensors")
    assert b'"__metadata__":{"by":"me","format":"pt"}' in Path("out.safetensors").read_bytes()


def test_a_copy_of_a_quantized_folder_is_decoded_rather_than_rounded_again():
    quantplan("run", llama_folder(), "--type", "int4", "--dtype", "F32", "-o", "int4")
    report = quantplan_json("run", "int4", "--type", "copy", "--measure", "-o", "out")
    assert set(by_name(report, "type").values()) == {"F32"} and report["mean_nmse"] == 0


def test_compare_pairs_names_with_and_without_the_base_models_prefix():
    weights = noise(8, 64)
    write_safetensors(Path("a.safetensors"), {"transformer.h.0.weight": weights})
    write_safetensors(Path("b.safetensors"), {"h.0.weight": weights / 2})
    report = quantplan_json("compare", "a.safetensors", "b.safetensors")
    assert by_name(report, "nmse") == {"transformer.h.0.weight": pytest.approx(0.25)}
