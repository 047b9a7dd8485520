"""The man pages agree with the program."""

import re
import shlex

import pytest
import yaml

from support.programs import ROOT, quantplan, quantplan_json

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

PROGRAM = (ROOT / "man/quantplan.1").read_text()
MANIFEST = (ROOT / "man/quantplan.5").read_text()
NEGATIONS = {"no-pure", "no-parents", "no-quantize", "no-double-quant", "no-keep-temp"}
NEGATIONS |= {"no-stream"}


def long_flags(text):
    return set(re.findall(r"(?<![\w-])--([a-z][a-z-]*)", text))


def items(page):
    return "\n".join(re.findall(r"^\.It .*", page, re.MULTILINE))


def examples(page):
    section = page.split(".Sh EXAMPLES\n")[1].split("\n.Sh ")[0]
    blocks = re.findall(r"^\.Bd -literal.*?\n(.*?)^\.Ed", section, re.MULTILINE | re.DOTALL)
    return [block.replace("\\e", "\\") for block in blocks]


def test_the_flags_are_those_of_help():
    offered = long_flags(quantplan("--help").stdout + quantplan("llama-quantize", "--help").stdout)
    assert len(offered) > 20
    assert long_flags(items(PROGRAM).replace("Fl -", "--")) == offered | NEGATIONS
    for page in (PROGRAM, MANIFEST):
        assert long_flags(page.replace("Fl -", "--")) <= offered | NEGATIONS


def test_the_manifests_keys_are_the_plan_flags():
    plan_flags = quantplan("run", "--help").stdout.split("Plan flags:")[1].split("Flags:")[0]
    keys = {"quantplan"} | {flag.replace("-", "_") for flag in long_flags(plan_flags)}
    assert set(re.findall(r"^\.It Ic (\w+)", MANIFEST, re.MULTILINE)) == keys
    assert yaml.safe_load((ROOT / "tests/formats/manifest-1.yaml").read_text()).keys() <= keys


def test_every_preset_is_listed():
    section = PROGRAM.split(".Sh PRESETS")[1].split(".Sh ")[0]
    assert {row["name"] for row in quantplan_json("types")["types"]} <= set(
        re.findall(r"\w+", section)
    )


def test_the_commands_in_the_examples_run():
    lines = "".join(examples(PROGRAM)).replace("\\\n", "").splitlines()
    commands = [shlex.split(line)[1:] for line in lines if "SmolLM2" not in line]
    assert len(commands) >= 5
    for words in commands:
        assert "warning" not in quantplan(*words).stderr


def test_the_example_manifest_opens(tmp_path):
    [text] = examples(MANIFEST)
    (tmp_path / "plan.yaml").write_text(text)
    assert quantplan_json("plan", "plan.yaml")["warnings"] == []
