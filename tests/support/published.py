"""Folders in the quantized layouts that publishers use, with random codes."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from support.files import Stored
from support.folders import Folder, tiny_llama

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)


def projections(folder: Folder) -> dict[str, tuple[int, ...]]:
    """The shapes of the blocks' matrices, by module."""
    return {
        name.removesuffix(".weight"): tensor.shape
        for name, tensor in folder.tensors.items()
        if re.search(r"(_proj\w*|\.w\d)\.weight$", name) and not re.search(r"_[ab]\.", name)
    }


def random_bytes(random: np.random.Generator, low: int, high: int, *shape: int) -> NDArray[Any]:
    return random.integers(low, high, shape, np.uint8)


def as_type(name: str, codes: NDArray[Any]) -> Stored:
    return Stored(name, codes.shape, codes.tobytes())


def e2m1_levels(pairs: NDArray[Any]) -> NDArray[np.float32]:
    codes: NDArray[np.uint8] = np.stack([pairs & 15, pairs >> 4], -1).reshape(len(pairs), -1)
    return E2M1[codes]


def bit_streams(codes: NDArray[Any], bits: int) -> NDArray[np.int32]:
    """Each row as words, from the lowest bit."""
    spread = (codes[..., None] >> np.arange(bits) & 1).reshape(len(codes), -1)
    return np.ascontiguousarray(np.packbits(spread, 1, "little")).view(np.int32)


def to_gptq(folder: Folder, **settings: Any) -> dict[str, NDArray[np.float32]]:
    """Replaces the blocks' matrices, and returns the weights that they now stand for."""
    settings = {"quant_method": "gptq", "bits": 4, "group_size": 32, "sym": False, **settings}
    folder.config["quantization_config"] = settings
    bits, random, weights = settings["bits"], np.random.default_rng(0), {}
    for module, (rows, columns) in projections(folder).items():
        groups = np.arange(columns, dtype=np.int32) // (settings["group_size"] % (columns + 1))
        if settings.get("desc_act"):
            groups = random.permutation(groups)
        codes = random.integers(0, 2**bits, (rows, columns))
        zeros = random.integers(settings.get("least_zero", 0), 2**bits, (groups.max() + 1, rows))
        if settings["sym"]:
            zeros[:] = 2 ** (bits - 1)
        scales = random.uniform(0.1, 0.3, zeros.shape).astype("<f2") / 2**bits
        is_v1 = settings.get("checkpoint_format") != "gptq_v2"
        del folder.tensors[f"{module}.weight"]
        folder.tensors |= {
            f"{module}.qweight": np.ascontiguousarray(bit_streams(codes, bits).T),
            f"{module}.qzeros": bit_streams((zeros - is_v1) % 2**bits, bits),
            f"{module}.scales": scales,
            f"{module}.g_idx": groups,
        }
        weights[f"{module}.weight"] = (codes - zeros[groups].T).astype("f") * scales[groups].T
    return weights


def to_modelopt(folder: Folder, in_fp8: str = "^$") -> Folder:
    """NVFP4, but for the modules that match a pattern. The settings are in hf_quant_config.json."""
    random = np.random.default_rng(0)
    for module, (rows, columns) in projections(folder).items():
        scale = np.array(random.uniform(1e-4, 3e-4), "<f4")
        parts: dict[str, NDArray[Any] | Stored] = {
            "weight": random_bytes(random, 0, 256, rows, columns // 2),
            "weight_scale": as_type("F8_E4M3", random_bytes(random, 90, 127, rows, columns // 16)),
            "weight_scale_2": scale,
        }
        if re.search(in_fp8, module):
            codes = random_bytes(random, 0, 127, rows, columns)
            codes |= random_bytes(random, 0, 2, rows, columns) << 7
            parts = {"weight": as_type("F8_E4M3", codes), "weight_scale": scale}
        parts["input_scale"] = np.array(0.01, "<f4")
        folder.tensors |= {f"{module}.{name}": part for name, part in parts.items()}
    folder.files["hf_quant_config.json"] = {
        "producer": {"name": "modelopt"},
        "quantization": {"quant_algo": "NVFP4", "group_size": 16, "exclude_modules": ["lm_head"]},
    }
    return folder


def tiny_gpt_oss(width: int = 64, experts: int = 4) -> Folder:
    """With its experts in MXFP4. They are half as wide again as the model."""
    folder, random = tiny_llama(width=width), np.random.default_rng(1)
    n_ff = width * 3 // 2
    folder.config |= dict(model_type="gpt_oss", architectures=["GptOssForCausalLM"])
    folder.config |= dict(intermediate_size=n_ff, head_dim=width // 4, sliding_window=16)
    folder.config |= dict(num_local_experts=experts, num_experts_per_tok=2)
    folder.config["quantization_config"] = {"quant_method": "mxfp4"}
    folder.tensors = {name: t for name, t in folder.tensors.items() if ".mlp." not in name}
    shapes: dict[str, tuple[int, ...]] = {
        f"{module}.bias": shape[:1] for module, shape in projections(folder).items()
    }
    for layer in ("model.layers.0", "model.layers.1"):
        shapes[f"{layer}.self_attn.sinks"] = (4,)
        shapes[f"{layer}.mlp.router.weight"] = (experts, width)
        shapes[f"{layer}.mlp.router.bias"] = (experts,)
        for role, rows, columns in [("gate_up", 2 * n_ff, width), ("down", width, n_ff)]:
            stack, groups = f"{layer}.mlp.experts.{role}_proj", (experts, rows, columns // 32)
            shapes[f"{stack}_bias"] = (experts, rows)
            folder.tensors[f"{stack}_blocks"] = random_bytes(random, 0, 256, *groups, 16)
            folder.tensors[f"{stack}_scales"] = random_bytes(random, 119, 124, *groups)
    folder.tensors |= {n: random.normal(0, 0.1, s).astype("<f4") for n, s in shapes.items()}
    return folder
