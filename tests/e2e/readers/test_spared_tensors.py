"""The tensors that the newer llama-quantize leaves alone, and those that it takes for experts."""

from pathlib import Path

import pytest

from support.batch import noise
from support.files import read_gguf, write_gguf
from support.gguf_kinds import llama_gguf, variant
from support.newer_llama import newer_quantize
from support.programs import quantplan

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

Q8_0, MXFP4_MOE = 7, 38


def types_of(path):
    return {name: tensor.type for name, tensor in read_gguf(Path(path)).tensors.items()}


def agreed_types(source, file_type):
    quantplan("llama-quantize", "--max-buffer-size", 64, source, "ours.gguf", file_type)
    newer_quantize(source, Path("theirs.gguf"), file_type)
    assert types_of("ours.gguf") == types_of("theirs.gguf")
    return types_of("ours.gguf")


def test_a_projector():
    names = "mm.patch_merger v.sam.pos_embd v.sam.blk.0.attn.rel_pos_h v.sam.neck.0 v.sam.net_2"
    names += " v.position_embd v.blk.0.conv2d_spatial a.conv1d.1 a.blk.0.conv_dw a.rvq.codebook"
    names += " a.gen.wav.quant.0 mm.a.code_embd v.blk.0.ffn_up"
    tensors = {f"{name}.weight": noise(4, 64) for name in names.split()}
    source = write_gguf(Path("mmproj.gguf"), {"general.architecture": "clip"}, tensors)
    quantized = [name for name, found in agreed_types(source, Q8_0).items() if found != "F32"]
    assert quantized == ["v.blk.0.ffn_up.weight"]


@pytest.mark.parametrize(("architecture", "head"), [("llama", "Q8_0"), ("vllm-decision2", "F32")])
def test_some_are_spared_in_one_architecture_alone(architecture, head):
    names = ["engram_gate", "indexer.k_proj", "indexer.q_proj", "ffn_gate_tid2eid"]
    tensors = {f"blk.0.{name}.weight": noise(4, 64) for name in names}
    tensors["decision.key.weight"] = noise(4, 64)
    epsilon = {f"{architecture}.attention.layer_norm_epsilon": 1e-5}
    source = variant(llama_gguf(), epsilon, tensors, architecture)
    assert agreed_types(source, Q8_0)["decision.key.weight"] == head


def test_mxfp4_moe_goes_to_experts_and_not_to_every_stack():
    tensors = {f"blk.0.{name}.weight": noise(2, 4, 64) for name in ["attn_k_b", "ffn_up_exps"]}
    types = agreed_types(variant(llama_gguf(), {}, tensors), MXFP4_MOE)
    assert [types[name] for name in tensors] == ["Q8_0", "MXFP4"]
