"""Multi-token heads: when a GGUF keeps one, and that every method reaches it."""

from pathlib import Path

import numpy as np
import pytest

from support.batch import noise
from support.files import read_gguf
from support.hybrids import tiny_deepseek, tiny_qwen35
from support.programs import quantplan, quantplan_json, warned

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

MODEL, OUTPUT, KEEP = Path("m"), Path("out.gguf"), "--multi-token-head"


def deepseek_with_head():
    folder = tiny_deepseek(blocks=3)
    folder.config |= dict(num_hidden_layers=2, num_nextn_predict_layers=1)
    own = {name: np.ones(64, "f") for name in ("enorm", "hnorm", "shared_head.norm")}
    own["eh_proj"] = 0.1 * noise(64, 128)
    own["embed_tokens"] = folder.tensors["model.embed_tokens.weight"]
    own["shared_head.head"] = folder.tensors["lm_head.weight"]
    folder.tensors |= {f"model.layers.2.{name}.weight": tensor for name, tensor in own.items()}
    return folder


def tensors_of(*flags):
    quantplan("run", MODEL, *flags, "-o", OUTPUT, "--force")
    return read_gguf(OUTPUT).tensors


def test_a_head_that_older_llama_cpp_refuses_is_kept_on_request():
    deepseek_with_head().write(MODEL)
    assert KEEP in warned("plan", MODEL, "--type=F32")["multi-token-head-left-out"]
    assert not [name for name in tensors_of("--type=F32") if name.startswith("blk.2.")]
    assert read_gguf(OUTPUT).metadata["deepseek2.block_count"] == 2
    assert not warned("plan", MODEL, "--type=F32", "--no-multi-token-head")

    assert "blk.2.nextn.shared_head_head.weight" in tensors_of("--type=F32", KEEP)
    metadata = read_gguf(OUTPUT).metadata
    assert (metadata["deepseek2.block_count"], metadata["deepseek2.nextn_predict_layers"]) == (3, 1)
    again = quantplan_json("plan", OUTPUT, "--type=F32")
    assert again["reader_versions"]["llama.cpp"] != "b9222"
    assert "blk.2.nextn.eh_proj.weight" in {tensor["target_name"] for tensor in again["tensors"]}


def test_any_head_can_be_left_out():
    tiny_qwen35(multi_token=True).write(MODEL)
    assert "blk.2.nextn.eh_proj.weight" in tensors_of("--type=F32")
    assert not [n for n in tensors_of("--type=F32", "--no-multi-token-head") if "blk.2." in n]
    assert "no-effect" in warned("plan", OUTPUT, KEEP)


@pytest.mark.parametrize("method", ["imatrix", "awq", "gptq", "qat", "best"])
@pytest.mark.parametrize("make", [lambda: tiny_qwen35(multi_token=True), deepseek_with_head])
def test_a_method_reaches_the_head_and_leaves_the_other_blocks_as_they_were(make, method):
    make().write(MODEL)
    flags = ["--type=Q4_1", "--pure", f"--method={method}", "--samples=2"]
    with_head, rtn = tensors_of(*flags, KEEP), tensors_of(*flags[:2], "--method=rtn", KEEP)
    without = tensors_of(*flags, "--no-multi-token-head")
    assert all(with_head[name] == tensor for name, tensor in without.items())
    matrices = {name for name in rtn.keys() - without.keys() if rtn[name].type == "Q4_1"}
    copies = {"blk.2.nextn.embed_tokens.weight", "blk.2.nextn.shared_head_head.weight"}
    stacks = {name for name in matrices if method == "awq" and len(rtn[name].shape) == 3}
    assert len(matrices) >= 8
    assert {name for name in matrices if with_head[name] == rtn[name]} <= copies | stacks


def test_a_budget_spends_nothing_on_a_matrix_that_the_drafts_ignore():
    def types():
        plan = quantplan_json(
            "plan", folder.write(MODEL), "--bpw=6", "--calibration=built-in", "--samples=2"
        )
        return {tensor["target_name"]: tensor["bytes"] for tensor in plan["tensors"]}

    folder, up = tiny_qwen35(multi_token=True), "blk.2.ffn_up.weight"
    folder.tensors["mtp.layers.0.mlp.down_proj.weight"] *= 8
    needed = types()[up]
    folder.tensors["mtp.layers.0.mlp.down_proj.weight"] *= 1e-4
    assert types()[up] < needed
