"""Small Hugging Face folders that need only numpy, and that tests can corrupt as they choose."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from support.files import Gguf, Stored, read_gguf, write_safetensors
from support.programs import warned

END = "<|endoftext|>"
END_ID = 258


def byte_tokens() -> list[str]:
    """Byte-level BPE's spelling of each byte."""
    stand_ins = iter(range(0x100, 0x200))
    visible = {*range(33, 127), *range(161, 173), *range(174, 256)}
    return [chr(byte if byte in visible else next(stand_ins)) for byte in range(256)]


def byte_level_tokenizer() -> dict[str, Any]:
    """A tokenizer.json of 259 tokens: the bytes, two merges and END."""
    tokens = [*byte_tokens(), "Ġt", "he"]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    return {
        "added_tokens": [{"id": END_ID, "content": END, "special": True, **flags}],
        "pre_tokenizer": byte_level,
        "decoder": dict(byte_level),
        "model": {
            "type": "BPE",
            "vocab": {token: number for number, token in enumerate(tokens)},
            "merges": [["Ġ", "t"], ["h", "e"]],
        },
    }


@dataclass
class Folder:
    config: dict[str, Any]
    tensors: dict[str, NDArray[Any] | Stored]
    # By name: bytes are written as they are, and anything else as JSON.
    files: dict[str, Any] = field(default_factory=dict)

    def write(self, path: Path) -> Path:
        path.mkdir(exist_ok=True)
        write_safetensors(path / "model.safetensors", self.tensors)
        for name, contents in {"config.json": self.config, **self.files}.items():
            data = contents if isinstance(contents, bytes) else json.dumps(contents).encode()
            (path / name).parent.mkdir(exist_ok=True)
            (path / name).write_bytes(data)
        return path


def tiny_llama(blocks: int = 2, width: int = 32, rows: int = 264) -> Folder:
    """Random F32 weights, four heads in two groups, an untied output and a byte-level tokenizer."""
    shapes: dict[str, tuple[int, ...]] = {
        "model.embed_tokens": (rows, width),
        "model.norm": (width,),
        "lm_head": (rows, width),
    }
    in_block: dict[str, tuple[int, ...]] = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (width, width),
        "self_attn.k_proj": (width // 2, width),
        "self_attn.v_proj": (width // 2, width),
        "self_attn.o_proj": (width, width),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (2 * width, width),
        "mlp.up_proj": (2 * width, width),
        "mlp.down_proj": (width, 2 * width),
    }
    for block in range(blocks):
        shapes |= {f"model.layers.{block}.{role}": shape for role, shape in in_block.items()}
    random = np.random.default_rng(0)
    return Folder(
        config={
            "model_type": "llama",
            "vocab_size": rows,
            "hidden_size": width,
            "intermediate_size": 2 * width,
            "num_hidden_layers": blocks,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "bos_token_id": END_ID,
            "eos_token_id": END_ID,
        },
        tensors={
            f"{name}.weight": random.normal(0, 0.1, shape).astype("<f4")
            for name, shape in shapes.items()
        },
        files={"tokenizer.json": byte_level_tokenizer(), "tokenizer_config.json": {}},
    )


def tiny_mixture(experts: int = 4, fused: bool = False, width: int = 64) -> Folder:
    """tiny_llama as a Mixtral, whose experts are as wide as it is. Each token visits two."""
    folder, random = tiny_llama(width=width), np.random.default_rng(1)
    folder.config |= dict(model_type="mixtral", intermediate_size=width)
    folder.config |= dict(num_local_experts=experts, num_experts_per_tok=2)
    folder.tensors = {name: t for name, t in folder.tensors.items() if ".mlp." not in name}
    for block in range(2):
        module = f"model.layers.{block}.{'mlp' if fused else 'block_sparse_moe'}"
        gate, down, up = random.normal(0, 0.3, (3, experts, width, width)).astype("<f4")
        folder.tensors[f"{module}.gate.weight"] = random.normal(0, 1, (experts, width)).astype(
            "<f4"
        )
        if fused:
            folder.tensors[f"{module}.experts.gate_up_proj"] = np.concatenate([gate, up], axis=1)
            folder.tensors[f"{module}.experts.down_proj"] = down
            continue
        for role, stack in {"w1": gate, "w2": down, "w3": up}.items():
            for expert, matrix in enumerate(stack):
                folder.tensors[f"{module}.experts.{expert}.{role}.weight"] = matrix
    return folder


def convert(
    source: Path | str, output: Path, *flags: str, type_name: str = "F32"
) -> dict[str, str]:
    """Returns the warnings, by identifier."""
    return warned("run", source, "--type", type_name, "-o", output, "--force", *flags)


def converted(source: Path, *flags: str) -> tuple[Gguf, dict[str, str]]:
    """The source as an F32 GGUF, and the warnings."""
    output = source.with_name("converted.gguf")
    warnings = convert(source, output, *flags)
    return read_gguf(output), warnings


def tiny_gpt2(width: int = 64) -> Folder:
    """Its matrices are stored transposed. A few outputs are large, so groups' direction matters."""
    random = np.random.default_rng(0)
    tensors = {"wte.weight": random.normal(0, 0.2, (264, width))}
    tensors["wpe.weight"] = random.normal(0, 0.1, (512, width))
    for norm in ["h.0.ln_1", "h.0.ln_2", "ln_f"]:
        tensors |= {f"{norm}.weight": np.ones(width), f"{norm}.bias": np.zeros(width)}
    sizes = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
    for name, (inputs, outputs) in sizes.items():
        weights = random.normal(0, 0.05, (inputs * width, outputs * width))
        weights[:, ::32] *= 9
        tensors |= {f"h.0.{name}.weight": weights, f"h.0.{name}.bias": np.zeros(outputs * width)}
    config = dict(model_type="gpt2", vocab_size=264, n_positions=512, n_embd=width, n_head=4)
    config |= dict(n_layer=1, bos_token_id=END_ID, eos_token_id=END_ID)
    return Folder(
        config, {name: values.astype("<f4") for name, values in tensors.items()}, tiny_llama().files
    )
