"""Plans exported for entrenar, oumi and llama-quantize."""

import os
import subprocess
from pathlib import Path

import pytest
import yaml

from support.batch import UP, by_name, gguf_model, llama_folder, noise, refusal
from support.programs import quantplan, quantplan_json

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

SPARING = "--exclude=layers.*.down_proj --exclude=re:1.self_attn.o --set=layers.[0].mlp=F32"


def outcome(*arguments):
    report = quantplan_json("plan", *arguments)
    return report["format"], report["bytes"], by_name(report, "type")


@pytest.mark.parametrize(
    ("form", "flags"),
    [
        ("entrenar", "--type=int4"),
        ("entrenar", "--type=int8 --scheme=dynamic --dtype=F16 --method=qat --samples=8"),
        ("entrenar", "--type=int2 --scheme=asymmetric --group-size=32 --range=percentile"),
        ("entrenar", "--type=int8 --granularity=per_tensor " + SPARING),
        ("entrenar", "--type=int4 --mix-ratio=0.5 --mix-type=F32"),
        ("entrenar", "--type=int4 --no-quantize"),
        ("oumi", "--type=int4 --method=awq --awq-version=gemv --group-size=64"),
        ("oumi", "--type=int8 --method=awq --scheme=asymmetric --group-size=32"),
        ("oumi", "--type=int4 " + SPARING),
        ("oumi", "--type=int4 --scheme=asymmetric --method=gptq"),
        ("oumi", "--type=int8"),
        ("oumi", "--type=fp8 --scheme=dynamic --granularity=per_block"),
        ("oumi", "--type=nf4 --double-quant"),
        ("oumi", "--type=fp4 --double-quant --exclude=o_proj --dtype=BF16"),
        ("oumi", "--type=int8 --format=bitsandbytes"),
        ("oumi", "--type=Q8_0 --exclude=lm_head"),
        ("oumi", "--type=Q5_1 --method=rtn"),
        ("oumi", "--type=F16 --format=safetensors"),
    ],
)
def test_what_a_form_can_carry_reads_back_the_same(form, flags):
    plan = [llama_folder(), *flags.split()]
    done = quantplan("plan", *plan, "--export", form, "-o", "exported.yaml")
    assert "cannot carry" not in done.stderr
    assert outcome("exported.yaml") == outcome(*plan)


@pytest.mark.parametrize(
    ("form", "flags", "losses"),
    [
        (
            "entrenar",
            "--type=int4 --mix-ratio=0.5 --set=0.mlp.down_proj=int8 --range=entropy",
            ["range entropy, which becomes mse", "rules give to 1 tensor", "raises 8 tensors"],
        ),
        ("entrenar", "--type=Q4_K_M", ["type Q4_K_M, which becomes int4"]),
        ("entrenar", "--type=int8 --format=bitsandbytes", ["format bitsandbytes"]),
        ("oumi", "--type=int4 --format=awq", ["format awq, which becomes compressed-tensors"]),
        (
            "oumi",
            "--type=nf4 --no-double-quant --range=minmax",
            ["double-quant false", "range minmax"],
        ),
        ("oumi", "--type=Q5_1", ["method imatrix, which becomes rtn"]),
        (
            "oumi",
            "--type=Q4_K_S --method=rtn",
            ["Q4_K_S, which becomes Q4_K_M", "rtn, which becomes imatrix"],
        ),
        ("oumi", "--type=Q5_0 --method=rtn --exclude=lm_head", ["the exclusions"]),
        ("llama-quantize", "--method=awq", ["method awq, which becomes rtn"]),
    ],
)
def test_what_a_form_cannot_carry_is_said(form, flags, losses):
    done = quantplan("plan", llama_folder(), *flags.split(), "--export", form)
    warned = [line.split(" carry ")[1] for line in done.stderr.splitlines() if " carry " in line]
    assert len(warned) == len(losses), warned
    assert all(words in line for words, line in zip(losses, warned, strict=True)), warned
    assert done.stdout.startswith("".join(f"# Not carried: {line}\n" for line in warned))


def test_the_forms_have_the_keys_that_their_tools_require():
    def exported(form, *flags):
        return yaml.safe_load(quantplan_json("plan", "llama", *flags, "--export", form)["export"])

    llama_folder()
    assert exported("entrenar", "--type=int4", "--exclude=no") == {
        "entrenar": "1.0",
        "name": "llama-int4",
        "version": "1.0.0",
        "model": {"source": "llama"},
        "quantize": {
            "enabled": True,
            "bits": 4,
            "scheme": "symmetric",
            "granularity": "per_group",
            "group_size": 128,
            "calibration": {"method": "mse"},
            "exclude": ["no"],
        },
        "output": {"dir": "llama-int4", "model": {"format": "safetensors"}},
    }
    assert exported("oumi", "--type=int4", "--method=awq", "--scheme=asymmetric") == {
        "model": {"model_name": "llama"},
        "method": "awq_q4_0",
        "awq_group_size": 128,
        "awq_zero_point": True,
        "awq_version": "GEMM",
        "output_path": "llama-int4",
        "output_format": "safetensors",
    }


def test_a_shell_reads_the_command_back_as_it_was_meant():
    model = gguf_model(
        {UP: noise(2, 256), "$(odd) Name=1.weight": noise(2, 256)}, "it's $HOME.gguf"
    )
    Path("plan.yaml").write_text("quantplan: 1\noutput: 7b.gguf\nset: ['re:odd=Q5_0']")
    command = quantplan("plan", "plan.yaml", "--model", model, "--export=llama-quantize").stdout
    Path("llama-quantize").write_text("#!/bin/sh\nprintf '%s\\n' \"$@\"")
    Path("llama-quantize").chmod(0o700)
    words = subprocess.check_output(["bash", "-c", f"PATH=.:{os.defpath}\n{command}"], text=True)
    assert words.splitlines() == [
        "--tensor-type",
        r"^\x24\x28odd\x29\x20\x4eame\x3d1\.weight$=q5_0",
        model.name,
        "./7b.gguf",
        "Q4_K_M",
    ]


def test_an_export_is_refused_with_the_way_out():
    Path("own.yaml").write_text("quantplan: 1\nmodel: demo\n")
    assert "did you mean oumi?" in refusal("plan", "demo", "--export=omi", status=2)
    assert "only GGUF" in refusal("plan", "demo", "--type=nf4", "--export=llama-quantize")
    assert "--force" in refusal("plan", "demo", "--export=oumi", "-o", "own.yaml")
    assert "inputs" in refusal("plan", "own.yaml", "--export=oumi", "-o", "own.yaml", "--force")


def test_the_planner_shows_and_writes_each_form_and_spares_an_imported_file(terminal):
    text = "model: {model_name: demo}\nmethod: q8_0\n"
    Path("oumi.yaml").write_text(text)
    terminal.start("oumi.yaml", "--mix-ratio=0.1", "--mix-type=F32")
    terminal.wait_for("Mixed ratio")
    terminal.press("5", "e")
    terminal.wait_for("# For entrenar", "Not carried: type Q8_0, which becomes int8", "e export")
    terminal.press("e")
    terminal.wait_for("# For oumi", "scheme: q8_0")
    terminal.press("e", "w")
    terminal.wait_for("Export the plan to", "demo-Q8_0.sh")
    terminal.press("Enter")
    terminal.wait_for("Saved the plan for llama-quantize")
    terminal.press("e", "w")
    terminal.wait_for("Write the manifest to", "demo-Q8_0.yaml")
    terminal.press("Enter")
    terminal.wait_for("Convert with")
    exported = quantplan("plan", "demo-Q8_0.yaml", "--export=llama-quantize").stdout
    assert Path("demo-Q8_0.sh").read_text() == exported
    assert Path("oumi.yaml").read_text() == text
