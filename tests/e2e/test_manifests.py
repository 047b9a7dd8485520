"""Manifests, as quantplan writes them and as people do."""

import os
import re
import shutil
from pathlib import Path

import jsonschema
import pytest
import yaml

from support.batch import UP, choices, gguf_model, imatrix_for, llama_folder, noise, refusal
from support.configs import SCHEMA, saved
from support.files import read_gguf
from support.loras import Lora
from support.programs import ROOT, quantplan, quantplan_json

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

START = "quantplan: 1\nmodel: m.gguf\n"
PLAN = Path("plan.yaml")
# Each line is ten times the one before.
LAUGHS = "k0: &k0 [laughter]\n" + "".join(
    f"k{i + 1}: &k{i + 1} [{', '.join([f'*k{i}'] * 10)}]\n" for i in range(30)
)


@pytest.fixture
def model(in_scratch_folder):
    return gguf_model({UP: noise(2, 256), "blk.1.ffn_up.weight": noise(2, 256)})


def test_version_1_still_opens_to_the_same_plan():
    imatrix_for(llama_folder())
    shutil.copy(ROOT / "tests/formats/manifest-1.yaml", PLAN)
    assert not quantplan("run", PLAN).stderr
    gguf = read_gguf(Path("small.gguf"))
    assert gguf.metadata["tokenizer.ggml.pre"] == "smollm"
    assert gguf.metadata["quantize.imatrix.file"] == "imatrix.gguf"
    assert {
        name.removesuffix(".weight"): tensor.type
        for name, tensor in gguf.tensors.items()
        if tensor.type != "Q3_K" and "norm" not in name
    } == {
        "blk.0.attn_q": "Q8_0",
        "blk.0.ffn_gate": "Q5_K",
        "blk.1.attn_q": "Q4_0",
        "blk.1.attn_k": "F32",
        "blk.1.ffn_gate": "Q5_K",
        "blk.1.ffn_up": "Q5_K",
        "output": "F32",
    }
    again = {"quantplan": 1} | saved(PLAN)
    assert again == yaml.safe_load(PLAN.read_text())
    jsonschema.validate(again, SCHEMA)


def test_version_1_still_has_its_keys_for_scaled_types():
    llama_folder()
    Path("loras").mkdir()
    lora = Lora()
    lora.add("model.layers.0.self_attn.q_proj", (256, 256))
    lora.write("loras/a.safetensors")
    shutil.copy(ROOT / "tests/formats/manifest-1-scaled.yaml", PLAN)
    again = {"quantplan": 1} | saved(PLAN)
    assert again == yaml.safe_load(PLAN.read_text())
    jsonschema.validate(again, SCHEMA)
    kept = (ROOT / "tests/formats").glob("manifest-1*.yaml")
    keys = {key for path in kept for key in yaml.safe_load(path.read_text())}
    assert keys == SCHEMA["properties"].keys()

    quantplan("run", PLAN)
    types = {tensor["type"] for tensor in quantplan_json("inspect", "out/small")["tensors"]}
    assert types == {"int4", "int8", "BF16"} and len(list(Path("out/small").glob("model-*"))) > 1


@pytest.mark.parametrize(
    ("text", "place", "words"),
    [
        ("", "1:1", "expected lines"),
        ("model: m.gguf\n", "1:1", "quantplan: 1"),
        ("quantplan: 2\nnew_key: 1\n", "1:12", "upgrade"),
        ("quantplan: 1\nmodel: absent.gguf\n", "2:8", "absent.gguf"),
        (START + "imatrix: absent.gguf\n", "3:10", "absent.gguf"),
        (START + "tpye: Q8_0\n", "3:1", "did you mean type?"),
        (START + "type: Q9_K\n", "3:7", "choose from"),
        (START + "type: [Q8_0]\n", "3:7", "plain text"),
        (START + "type: Q8_0\ntype: Q6_K\n", "4:1", "first on line 3"),
        (START + "pure: maybe\n", "3:7", "boolean"),
        (START + "exclude:\n- *.ffn_up\n", "4:4", "put quotes around"),
        (START + 'output: "C:\\models"\n', "3:12", "single quotes"),
        (START + "type:Q8_0\n", "4:1", "a colon and a space"),
        (START + "exclude:\n\t- ffn_up\n", "4:1", "indent with spaces"),
        (START + 'exclude: "a\\0b"\n', "3:10", "plain text"),
        (START + "exclude: &a [*a]\n", "3:14", "no anchor of that name"),
        (START + "exclude: [*mlp]\n", "3:11", "put quotes around"),
        (START + "type: !env TYPE\n", "3:7", "plain text"),
        (START + "mix_ratio: 0.1\nMix-Ratio: 0.2\n", "4:1", "first on line 3"),
        (START + "set:\n  - ffn_up: Q4_0\n    ffn_up: Q8_0\n", "5:5", "first on line 4"),
        (START + "<<: [Q8_0]\n", "3:6", "merges only mappings"),
        (START + "<<: {tpye: Q8_0}\n", "3:6", "did you mean type?"),
        (START + "tpye: &t Q8_0\nmix_type: *t\n", "3:1", "did you mean type?"),
        (START + "output: {{ name }}\n", "3:10", "put quotes around"),
        (START + "type: " + "Q" * 4097, "3:7", "limit of 4096"),
        (START + LAUGHS, "9:10", "limit of 2.00 MiB"),
        (START + "set:\n  - ffn_up: Q4_K_M\n", "4:5", "use Q4_K"),
        (START + "set:\n  ffn_up: [Q8_0]\n", "4:3", "PATTERN: TYPE"),
        ("```yaml\n" + START + "```\n", "1:1", "fence"),
        (START.replace(" ", "\u00a0", 1), "1:1", "no-break spaces"),
        (START + "set:\n\u00a0\u00a0ffn_up: Q8_0\n", "4:1", "no-break spaces"),
        (START + "---\n" + START, "4:1", "second document"),
        (START + "exclude: " + "[" * 5000, "3:41", "limit of 32"),
        (START + "# caf\udce9 au lait\n", "3:6", "UTF-8"),
        (START + "type: Q8\x01\n", "3:9", "control characters"),
    ],
    ids=lambda value: ascii(value[-24:]),
)
def test_a_mistake_is_located(model, text, place, words):
    PLAN.write_text(text, errors="surrogateescape")
    message = refusal("plan", PLAN)
    assert message.startswith(f"plan.yaml:{place}: ") and words in message


def test_warnings_are_located(model):
    PLAN.write_text(START + "mix_ratio: 30\nexclude: [nothing]\n")
    report = quantplan_json("plan", PLAN)
    assert report["warning_ids"] == ["bad-mix-ratio", "pattern-unmatched"]
    ratio, rule = report["warnings"]
    assert ratio.startswith("plan.yaml:3:12: ") and rule.startswith("plan.yaml:4:11: ")


def test_a_manifest_past_the_size_limit_is_refused(model):
    PLAN.write_text((START + "#").ljust(2**20))
    assert choices(PLAN) == choices(model)
    PLAN.write_text((START + "#").ljust(2**20 + 1))
    assert "1.00 MiB" in refusal("plan", PLAN)


@pytest.mark.parametrize("name", ["plan.yaml", "plan.txt"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be"])
def test_any_editors_encoding_and_line_ends_are_read(model, encoding, name):
    text = ("\ufeff" if "16" in encoding else "") + START + "# café\ntype: Q8_0\n"
    Path(name).write_text(text, encoding, newline="\r\n")
    assert choices(name)[UP][0] == "Q8_0"


@pytest.mark.parametrize(
    "rules",
    ["set: blk.0=q8", "set: {blk.0: Q8_0}", "Set: [blk=Q4_K, 'blk.0 = Q8_0']\nmix-ratio:\n"],
)
def test_rules_can_be_written_in_several_ways(model, rules):
    PLAN.write_text(START + rules)
    assert [kind for kind, _ in choices(PLAN).values()] == ["Q8_0", "Q4_K"]


def test_flags_replace_values_and_add_to_rules(model):
    PLAN.write_text(START + "type: Q2_K\npure: yes\nmix_priority: [blk.0]\nset: [blk.0=Q4_0]\n")
    flags = ["--type=Q5_0", "--no-pure", "--mix-priority=blk.1", "--set=blk.0=Q4_1"]
    quantplan("plan", PLAN, *flags, "--model", "demo", "-o", "merged.yaml")
    assert yaml.safe_load(Path("merged.yaml").read_text()) == {
        "quantplan": 1,
        "model": "demo",
        "type": "Q5_0",
        "pure": False,
        "mix_priority": ["blk.1"],
        "set": [{"blk.0": "Q4_0"}, {"blk.0": "Q4_1"}],
    }


def test_awkward_names_are_the_same_text_to_any_reader():
    parts = ["a: b", "#c", "'q\"", "- x", "{y}", "&z", "!t", "no", "null", "~", "0x1F", "1e3"]
    parts += ["12:30", "2001-01-01", "<<", "a=b", "tab\tx", "line\nx", "esc\x1b[2J", "n\x85l"]
    parts += ["u\u2028x", "b\ufeffx", "back\\slash", "é層😀", "%", "@", "k" * 50]
    model = gguf_model({f"{part}.weight": noise(2, 32) for part in parts}, "it's: a #model.gguf")
    for flags, key, expected in [
        ([f"--exclude={part}" for part in parts], "exclude", parts),
        ([f"--set={part}=Q4_1" for part in parts], "set", [{part: "Q4_1"} for part in parts]),
    ]:
        done = quantplan("plan", model, *flags, "-o", PLAN, "--force", "--verbose")
        assert not done.stderr and "\x1b" not in done.stdout
        written = yaml.safe_load(PLAN.read_bytes())
        assert (written["model"], written[key]) == (model.name, expected)
        assert choices(PLAN) == choices(model, *flags)


@pytest.mark.parametrize("name", ["demo", "~", "true"])
def test_a_file_with_a_special_name_stays_a_file(model, name):
    model.rename(name)
    quantplan("plan", f"./{name}", "-o", PLAN)
    assert UP in choices(PLAN)


def test_anchors_and_merge_keys_are_resolved(model):
    PLAN.write_text(
        "small: &small {type: Q2_K, pure: 'Yes', mix_ratio: 1}\n"
        "large: &large {type: Q8_0, mix_type: &high q6_k}\n"
        "usual: &usual {blk: Q4_0, blk.1: Q4_1}\n"
        "<<: [*small, *large]\n"
        "quantplan: '1'\nmodel: m.gguf\nMix-Ratio: '0.5'\n"
        "set: {blk.1: *high, <<: *usual}\n"
    )
    assert saved(PLAN) == {
        "model": "m.gguf",
        "type": "Q2_K",
        "pure": True,
        "mix_ratio": 0.5,
        "mix_type": "Q6_K",
        "set": [{"blk": "Q4_0"}, {"blk.1": "Q6_K"}],
    }


def test_a_hub_id_is_no_path_but_a_folder_beside_the_manifest_is():
    Path("sub/models").mkdir(parents=True)
    gguf_model({UP: noise(2, 256)}, "sub/models/llama")
    manifest = Path("sub/plan.yaml")
    manifest.write_text("quantplan: 1\nmodel: models/llama\nmethod: rtn\nimatrix: hf://a/b/i.dat")
    assert saved(manifest, to="sub/again.yaml")["model"] == "./models/llama"
    assert saved("sub/again.yaml")["imatrix"] == "hf://a/b/i.dat"

    manifest.write_text("quantplan: 1\nmodel: owner/name\n")
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": os.devnull}
    assert refusal("plan", manifest, env=offline).startswith("sub/plan.yaml:2:8: owner/name")


def test_the_schema_has_every_option_and_its_choices():
    flags = quantplan("run", "--help").stdout.split("Plan flags:")[1].split("Flags:")[0]
    options = re.findall(r"^ +(?:-o, )?--([a-z-]+)( [A-Z])?", flags, re.MULTILINE)
    properties = SCHEMA["properties"]
    assert list(properties) == ["quantplan", *(name.replace("-", "_") for name, _ in options)]
    for name, takes_value in options:
        rule = properties[name.replace("-", "_")]
        assert (rule.get("type") == "boolean") == (not takes_value)
        if takes_value:
            while "$ref" in rule or "anyOf" in rule:
                place = rule.get("$ref", "").split("/")
                rule = SCHEMA[place[1]][place[2]] if "$ref" in rule else rule["anyOf"][0]
            message = quantplan("run", f"--{name}=?", "--threads=0", status=2).stderr
            offered = re.findall(r"choose from (.*)", message)
            listed = rule.get("enum")
            assert offered == ([", ".join(listed)] if listed else []), name


@pytest.mark.parametrize(
    "line", ["tpye: Q8_0", "type: Q9_K", "pure: 1.5", "group_size: 0", "set: [{a: Q4_K_M}]"]
)
def test_the_schema_refuses_what_the_program_does(model, line):
    PLAN.write_text(START + line)
    assert refusal("plan", PLAN).startswith("plan.yaml:3:")
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(PLAN.read_text()), SCHEMA)
