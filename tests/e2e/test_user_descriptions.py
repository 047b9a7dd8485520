"""Families that quantplan lacks: what it says of them, and users' own descriptions."""

import json
from pathlib import Path

import pytest

from support.batch import noise, refusal
from support.descriptions import describe, guides_example
from support.files import read_gguf
from support.folders import tiny_llama
from support.programs import RTN, quantplan, quantplan_json, warned

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

LLAMA = {"extends": "architectures/llama.json"}
UP = "blk.N.ffn_up.weight"
UP_RULE = {"source": "layers.N.mlp.up_proj.weight", "shape": ["intermediate_size", "hidden_size"]}


def novel(model_type="novel", tensors=None, without=(), **settings):
    """A small Llama under another name. `tensors` adds shapes to each block."""
    folder = tiny_llama(width=64)
    folder.config |= {"model_type": model_type} | settings
    for block in range(folder.config["num_hidden_layers"]):
        for name, shape in (tensors or {}).items():
            folder.tensors[f"model.layers.{block}.{name}"] = noise(*shape)
        for name in without:
            del folder.tensors[f"model.layers.{block}.{name}.weight"]
    return folder.write(Path("novel"))


def up_rule(**members):
    return LLAMA | {"tensors": {UP: UP_RULE | members}}


def told(folder):
    cause, way_round = quantplan("plan", folder, status=1).stderr.splitlines()
    return cause, way_round


NORMS = {f"self_attn.{part}_norm.weight": (16,) for part in "qk"}
MLP = ["mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"]
EXPERTS = {f"mlp.experts.0.{name[4:]}.weight": (8, 8) for name in MLP} | {"mlp.gate.weight": (1, 8)}
MULTIPLIERS = dict.fromkeys(
    ["embedding_multiplier", "residual_multiplier", "attention_multiplier", "logits_scaling"], 2
)


@pytest.mark.parametrize(
    ("model", "nearest"),
    [
        (dict(model_type="gemma9"), "'llama', which has all its tensors"),
        (dict(model_type="llama9", tensors=NORMS), "'qwen3', which has all its tensors"),
        (dict(tensors=NORMS | EXPERTS, without=MLP), "'qwen3_moe', which has all its tensors"),
        (MULTIPLIERS, "'granite', which has all its tensors"),
        (dict(tensors={"lens.weight": (8,)}), "'llama', which has 12 of its 13 kinds of tensor"),
    ],
    ids=["not by name", "by tensors", "experts", "by config", "in part"],
)
def test_an_unknown_family_is_told_the_nearest_and_the_way_round(model, nearest, tmp_path):
    cause, way_round = told(novel(**model))
    assert cause.startswith("novel/config.json: model_type") and cause.endswith(f"{nearest};")
    path = tmp_path / f"config/quantplan/architectures/{model.get('model_type', 'novel')}.json"
    assert all(part in way_round for part in ["--type int4", "convert_hf_to_gguf.py", str(path)])


def test_no_family_is_named_for_a_model_that_is_like_none():
    strange = {f"cell.{letter}.weight": (8,) for letter in "abcdefghijklmnopqrst"}
    assert "no family that does has tensors like these" in told(novel(tensors=strange))[0]


def test_a_model_type_does_not_lead_out_of_the_folder():
    describe("novel", LLAMA).rename("config/quantplan/outside.json")
    assert told(novel("../outside"))[1].endswith("architectures/MODEL_TYPE.json")


def test_the_planner_says_why_it_did_not_open_as_gguf(terminal, tmp_path):
    terminal.start(tmp_path / novel())
    terminal.wait_for("→ compressed-tensors", "'novel' does not convert to GGUF; the nearest is")


def test_a_description_is_read_like_a_built_in_one():
    quantplan("run", novel("llama"), "--type=Q4_0", "-o", "llama.gguf")
    describe("base", LLAMA | {"defaults": {"rope_theta": 5}})
    path = describe(
        "novel", {"extends": "architectures/base.json", "defaults": {"rope_theta": 1e4}}
    )
    report = quantplan_json("run", novel(), "--type=Q4_0", "-o", "novel.gguf")
    assert report["warning_ids"] == ["user-description"] and str(path) in report["warnings"][0]
    assert Path("novel.gguf").read_bytes() == Path("llama.gguf").read_bytes()


def test_a_description_is_laid_over_another_with_its_removals():
    describe("any_activation", {"limits": {"hidden_act": None}})
    describe("novel", LLAMA)
    assert "SiLU" in refusal("plan", novel(hidden_act="relu"))
    describe("novel", LLAMA | {"with": "architectures/any_activation.json"})
    quantplan("plan", "novel")


def test_a_description_replaces_and_extends_the_built_in_one_of_its_name():
    describe("llama", LLAMA | {"metadata": {"answer": {"count": "6 * 7"}}})
    assert "in place of" in warned("run", novel("llama"), *RTN, "-o", "m.gguf")["user-description"]
    assert read_gguf(Path("m.gguf")).metadata["llama.answer"] == 42


def test_a_gguf_finds_its_description_by_architecture_past_a_broken_one():
    path = describe("novel", LLAMA | {"architecture": "arcana"})
    quantplan("run", novel(), "--type=F32", "-o", "m.gguf")
    broken = describe("broken", "{")
    warnings = warned("run", "m.gguf", "--method=gptq", "--samples=1", "-o", "q.gguf")
    assert str(broken) in warnings["bad-description"] and str(path) in warnings["user-description"]
    path.unlink()
    message = refusal("run", "m.gguf", "--method=gptq", "-o", "r.gguf")
    assert "'arcana' does not support calibration" in message and "qwen" not in message


def test_a_changed_description_is_calibrated_anew(tmp_path, monkeypatch):
    """Only the runtime differs, which neither the metadata nor the tensors show."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    folder, results = novel(), []
    for activation in ("silu", "gelu", "silu"):
        describe("novel", LLAMA | {"architecture": "arcana", "runtime": {"activation": activation}})
        quantplan("run", folder, "--type=Q4_0", "--method=imatrix", "--samples=1", "-o", "m.gguf")
        results.append(Path("m.gguf").read_bytes())
        Path("m.gguf").unlink()
    assert results[0] == results[2] != results[1]
    assert len(list(Path("cache/quantplan/imatrix").iterdir())) == 2


def test_unfinished_work_is_not_resumed_after_its_description_changed():
    describe("novel", LLAMA)
    command = ["run", novel(), "--type=Q8_0", "-o", "m.gguf"]
    quantplan(*command, "--part=1/2")
    describe("novel", up_rule(transform="add_one"))
    assert "description" in quantplan(*command).stderr
    quantplan(*command[:-1], "fresh.gguf")
    assert Path("m.gguf").read_bytes() == Path("fresh.gguf").read_bytes()


def runtime(**members):
    return LLAMA | {"architecture": "arcana", "runtime": members}


DOUBLING = {f"k{i}": f"k{i + 1} + k{i + 1}" for i in range(40)}
MISTAKES = {
    "syntax": ('{\n "extends": "decoder.json",\n}', ":3:1: "),
    "twice": ('{"blocks": "a", "blocks": "b"}', "duplicate object key"),
    "no object": ("[]", "must be an object"),
    "too large": (LLAMA | {"about": "x" * 300000}, "past the limit of 256 KiB"),
    "too deep": ('{"defaults": {"a": ' + "[" * 99 + "]" * 99 + "}}", "64"),
    "too many": (LLAMA | {"buffers": ["x"] * 513}, "buffers: has 513 items"),
    "misspelt": (LLAMA | {"tensor": {}}, "has no member 'tensor'; did you mean 'tensors'?"),
    "misspelt within": (up_rule(wehn="x"), f"tensors[\"{UP}\"]: has no member 'wehn'; did you"),
    "misspelt removal": (LLAMA | {"limits": {"hiden_act": None}}, "did you mean 'hidden_act'?"),
    "wrong type": (LLAMA | {"always_tied": "yes"}, 'always_tied: is "yes", but must be true or'),
    "no such base": ({"extends": "llama"}, "did you mean 'architectures/llama.json'?"),
    "other data": ({"extends": "presets.json"}, "extends: there is no file 'presets.json'"),
    "outside": ({"extends": "architectures/../../x.json"}, "extends: there is no file"),
    "itself": ({"extends": "architectures/novel.json"}, "leads back to this file"),
    "no base": ({"architecture": "arcana"}, "lacks the member 'defaults'"),
    "removed": (LLAMA | {"tensors": {"token_embd.weight": None}}, "'token_embd.weight'"),
    "no shape": (LLAMA | {"tensors": {UP: {"source": "x"}}}, "lacks the member 'shape'"),
    "two sources": (up_rule(spellings=["x"]), "exactly one of source, spellings"),
    "needs": (up_rule(times="x"), "shape: beside 'times', it has 2 items, and must have 1"),
    "heads": (up_rule(transform="qkv_by_head"), "do not divide model.layers.0.mlp.up_proj.weight"),
    "many blocks": (LLAMA | {"blocks": "999999999"}, "at most 512 blocks"),
    "one name twice": (
        LLAMA | {"tensors": {"blk.N.ffn_up.weight": None, "up.weight": UP_RULE}},
        "two tensors would be named up.weight",
    ),
    "transform": (up_rule(transform="transposed"), "did you mean 'transpose'?"),
    "layer": (runtime(layers=[{"layer": "rwkv"}]), "runtime.layers[0].layer: cannot be 'rwkv'"),
    "condition": (up_rule(when="a = 1"), 'when: "a = 1" must be tests joined by'),
    "half a formula": (LLAMA | {"blocks": "2 *"}, 'blocks: "2 *" must be keys and whole'),
    "by zero": (up_rule(shape=["hidden_size / 0"]), 'shape[0]: "hidden_size / 0" must be'),
    "overflow": (up_rule(shape=["999999999 * 999999999"]), "999999999 * 999999999 comes to"),
    "derived cycle": (LLAMA | {"derived": {"a": "b", "b": "a"}}, "derived.a: depends on"),
    "derived bomb": (LLAMA | {"derived": DOUBLING}, "over 128 words"),
    "misspelt key": (up_rule(shape=["hiden_size"]), "hiden_size is not set"),
    "reserved name": (LLAMA | {"architecture": "general"}, 'architecture: "general" must be'),
    "other runtime": (LLAMA | {"runtime": {"activation": "gelu"}}, "not how llama.cpp runs"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_refused_with_its_file_and_member(mistake):
    description, words = MISTAKES[mistake]
    path = describe("novel", description)
    message = refusal("plan", novel())
    assert str(path) in message and words in message, message


def test_a_mistake_in_what_is_inherited_names_that_file():
    describe("novel", {"extends": "architectures/base.json"})
    base = describe("base", LLAMA | {"blocs": "2"})
    assert refusal("plan", novel()).startswith(f"{base}: has no member 'blocs'")
    describe("base", {"extends": "architectures/novel.json"})
    assert refusal("plan", "novel").startswith(f"{base}: extends: 'architectures/novel.json' leads")
    for number in range(9):
        describe("base" + "_" * number, {"extends": f"architectures/base_{'_' * number}.json"})
    assert "more than 8 of your files" in refusal("plan", "novel")


def test_the_guides_mistake_gets_the_guides_message():
    example = json.loads(guides_example())
    example["runtime"]["layers"][1]["nrom"] = example["runtime"]["layers"][1].pop("norm")
    path = describe("novel", example)
    message = "runtime.layers[1]: has no member 'nrom'; did you mean 'norm'?"
    assert refusal("plan", novel()) == f"{path}: {message}"


def test_a_runtime_that_reads_a_removed_tensor_is_blamed():
    describe("novel", LLAMA | {"architecture": "arcee", "tensors": {"blk.N.ffn_gate.weight": None}})
    message = refusal("plan", novel(without=["mlp.gate_proj"]), "--method", "imatrix", status=2)
    assert "blk.0.ffn_gate.weight is missing; make 'runtime' agree with 'tensors'" in message
