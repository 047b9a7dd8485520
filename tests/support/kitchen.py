"""comfy-kitchen, the library that ComfyUI decodes and multiplies quantized weights with."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from comfy_kitchen import tensor as layouts  # type: ignore[import-untyped]
from safetensors import safe_open

from support.comfyui import marker

INT8, W4A4, GRID = "TensorWiseINT8Layout", "TensorCoreConvRotW4A4Layout", "AsymW4A8Int8Layout"
FORMATS = {"int8_tensorwise": INT8, "convrot_w4a4": W4A4, "asym_w4a8_int8": GRID, "w6a8_int8": GRID}
FORMATS |= {"float8_e4m3fn": "TensorCoreFP8Layout", "nvfp4": "TensorCoreNVFP4Layout"}

# For each mode, the marker's format and what the toolkit asks of the encoder.
MODES: dict[str, tuple[str, dict[str, Any]]] = {
    "int8": ("int8_tensorwise", {"per_channel": True}),
    "int8_convrot": ("int8_tensorwise", {"per_channel": True, "convrot": True}),
    "int4_full": ("convrot_w4a4", {}),
    "w4a8": ("asym_w4a8_int8", {"group_size": 16}),
    "w6a8": ("w6a8_int8", {"bits": 6, "group_size": 32}),
    "fp8": ("float8_e4m3fn", {}),
    "nvfp4": ("nvfp4", {}),
}
SETTINGS = ("convrot", "convrot_groupsize", "group_size")


def real_layers(model: Path, *prefixes: str) -> dict[str, torch.Tensor]:
    """A model's matrices whose names start so and whose rows can be rotated."""
    with safe_open(model / "model.safetensors", "pt") as file:
        tensors = {name: file.get_tensor(name) for name in file.keys() if name.startswith(prefixes)}
    return {name: one for name, one in tensors.items() if one.ndim == 2 and one.shape[1] % 256 == 0}


def encode(weights: torch.Tensor, mode: str, **changes: object) -> Any:
    name, options = MODES[mode]
    return layouts.QuantizedTensor.from_float(weights, FORMATS[name], **options | changes)


def stored_parts(quantized: Any, mode: str, layer: str) -> dict[str, torch.Tensor]:
    """The tensors that ComfyUI saves for a layer."""
    params = quantized.params
    settings = {key: getattr(params, key) for key in SETTINGS if hasattr(params, key)}
    text = marker(format=MODES[mode][0], **settings).copy()
    parts: dict[str, torch.Tensor] = quantized.state_dict(f"{layer}.weight")
    return parts | {f"{layer}.comfy_quant": torch.from_numpy(text)}


def load(tensors: Mapping[str, torch.Tensor], layer: str, shape: torch.Size) -> Any:
    """A layer as ComfyUI's loader hands it to the library."""
    found = json.loads(tensors[f"{layer}.comfy_quant"].numpy().tobytes())
    layout = FORMATS[found["format"]]
    params = {key: found[key] for key in SETTINGS if key in found}
    if layout == GRID:
        params["scale"] = tensors[f"{layer}.weight_s_rel"]
        params["s_channel"] = tensors[f"{layer}.weight_s_channel"]
        params["codebook"] = tensors.get(f"{layer}.weight_codebook")
    elif found["format"] == "nvfp4":
        params["scale"] = tensors[f"{layer}.weight_scale_2"]
        params["block_scale"] = tensors[f"{layer}.weight_scale"]
    else:
        params["scale"] = tensors[f"{layer}.weight_scale"]
    whole = getattr(layouts, layout).Params(
        **params, orig_dtype=torch.float32, orig_shape=tuple(shape)
    )
    return layouts.QuantizedTensor(tensors[f"{layer}.weight"], layout, whole)


def relative_error(weights: torch.Tensor, approximation: torch.Tensor) -> float:
    exact = weights.double()
    return float((exact - approximation).square().sum() / exact.square().sum())
