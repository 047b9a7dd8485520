"""Every preset gives each tensor the type that llama-quantize gives it."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pytest

from support.files import hole, write_gguf, write_imatrix
from support.programs import RTN, llama, quantplan_json

OURS_ALONE = ("MXFP4", "NVFP4")
TENSOR_LINE = re.compile(r"^\[ *\d+/ *\d+\] +(\S+) +- \[.*?\], type = +(\w+),(.*)$", re.MULTILINE)


@dataclass(frozen=True)
class Shape:
    architecture: str = "llama"
    blocks: int = 18
    width: int = 256
    key_heads: int = 4  # for 8 query heads
    experts: int = 0
    shared_expert: bool = False
    fused: bool = False
    tied: bool = False

    def block(self):
        width, keys = self.width, self.width // 8 * self.key_heads
        shapes = {"attn_norm": (width,), "attn_output": (width, width)}
        if self.fused:
            shapes["attn_qkv"] = (width + 2 * keys, width)
        else:
            shapes |= {"attn_q": (width, width), "attn_k": (keys, width), "attn_v": (keys, width)}
        dense = {"ffn_up": (512, width), "ffn_down": (width, 512)}
        if not self.experts:
            return shapes | dense
        shapes["ffn_gate_inp"] = (self.experts, width)
        shapes |= {f"{role}_exps": (self.experts, *shape) for role, shape in dense.items()}
        if self.shared_expert:
            shapes |= {f"{role}_shexp": shape for role, shape in dense.items()}
        return shapes

    def tensors(self):
        shapes = {"token_embd": (64, self.width), "output_norm": (self.width,)}
        if not self.tied:
            shapes["output"] = (64, self.width)
        for block in range(self.blocks):
            shapes |= {f"blk.{block}.{role}": shape for role, shape in self.block().items()}
        return {f"{name}.weight": shape for name, shape in shapes.items()}

    def metadata(self):
        settings = {
            "block_count": self.blocks,
            "context_length": 128,
            "embedding_length": self.width,
            "feed_forward_length": 512,
            "vocab_size": 64,
            "attention.head_count": 8,
            "attention.head_count_kv": self.key_heads,
            "attention.layer_norm_rms_epsilon": 1e-5,
            "attention.layer_norm_epsilon": 1e-5,
        }
        if self.experts:
            settings |= {"expert_count": self.experts, "expert_used_count": 2}
        return {"general.architecture": self.architecture} | {
            f"{self.architecture}.{key}": value for key, value in settings.items()
        }


DEEP = Shape(blocks=80)
SHAPES = {
    "untied": Shape(),
    "tied and grouped": Shape(tied=True, key_heads=2),
    "rows of 576": Shape(width=576),
    "tied rows of 576": Shape(width=576, tied=True, key_heads=1),
    "llama 70B": replace(DEEP, key_heads=1),
    "llama 70B in pairs": DEEP,
    "llama 65B": replace(DEEP, key_heads=8),
    "qwen2 72B": replace(DEEP, architecture="qwen2", key_heads=8),
    "8 experts": Shape(experts=8),
    "16 experts and a shared one": Shape("qwen2moe", experts=16, shared_expert=True),
    "fused qkv": Shape("phi3", fused=True),
    "falcon": Shape("falcon", blocks=32, key_heads=1, fused=True),
    "tied falcon": Shape("falcon", fused=True, tied=True),
}


def write_model(folder, shape):
    tensors = shape.tensors()
    holes = {
        name: hole("BF16" if len(dims) > 1 else "F32", *dims) for name, dims in tensors.items()
    }
    importance = {
        name: np.ones((*dims[:-2], dims[-1]))
        for name, dims in tensors.items()
        if name.startswith("blk.") and len(dims) > 1
    }
    return (
        write_gguf(folder / "model.gguf", shape.metadata(), holes),
        write_imatrix(folder / "imatrix.gguf", importance),
    )


def their_types(model, preset, flags):
    log = llama("quantize", "--dry-run", *flags, model, preset).stderr
    types = {}
    for name, source_type, rest in TENSOR_LINE.findall(log):
        target = re.search(r"-> .*\((\w+)\)", rest)
        types[name] = (target[1] if target else source_type).upper()
    return types


def assert_presets_agree(model, *flags, kept_float=()):
    differences = {}
    method = () if "--imatrix" in flags else RTN
    for preset in (
        row["name"]
        for row in quantplan_json("types")["types"]
        if row["format"] == "gguf" and row["name"] not in OURS_ALONE
    ):
        plan = quantplan_json("plan", model, "--type", preset, *method, *flags)
        ours = {tensor["name"]: tensor["type"] for tensor in plan["tensors"]}
        theirs = their_types(model, preset, flags)
        theirs |= {name: "F32" for name in theirs if name.endswith(kept_float)}
        assert ours.keys() == theirs.keys()
        wrong = [f"{n}: {ours[n]}, not {theirs[n]}" for n in ours if ours[n] != theirs[n]]
        if wrong:
            differences[preset] = wrong[:4]
    assert not differences, differences


@pytest.mark.parametrize("weighted", [False, True], ids=["plain", "imatrix"])
@pytest.mark.parametrize("shape", SHAPES)
def test_presets(tmp_path, shape, weighted):
    model, imatrix = write_model(tmp_path, SHAPES[shape])
    assert_presets_agree(model, *(["--imatrix", imatrix] if weighted else []))


# With --pure, llama-quantize has no substitutes: it aborts on rows that do not fit.
@pytest.mark.parametrize("shape", ["untied", "tied and grouped", "8 experts"])
def test_pure(tmp_path, shape):
    assert_presets_agree(write_model(tmp_path, SHAPES[shape])[0], "--pure")
