"""ComfyUI's layouts, judged by comfy-kitchen on real weights."""

import pytest
import torch
from safetensors.torch import load_file, save_file

from bench.comfyui import MAX_ERROR_RATIOS
from bench.inputs import smollm2
from support import kitchen
from support.kitchen import relative_error
from support.programs import quantplan

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


@pytest.fixture(scope="module")
def layers():
    blocks = [f"model.layers.{block}." for block in (0, 11, 29)]
    found = kitchen.real_layers(smollm2("135M"), *blocks)
    assert len(found) == len(blocks)
    return {name: weights[:192].clone() for name, weights in found.items()}


def converted(tensors, *flags):
    save_file(tensors, "in.safetensors")
    quantplan("run", "in.safetensors", *flags, "-o", "out.safetensors", "--force")
    return {name: tensor.clone() for name, tensor in load_file("out.safetensors").items()}


@pytest.mark.parametrize("mode", kitchen.MODES)
def test_kitchen_decodes_and_multiplies_our_layers(layers, mode):
    ours = converted(layers, "--format", "comfyui", "--type", mode, "--family", "none")
    decoded = converted(ours, "--type", "F32")
    inputs = torch.randn(16, 1536, generator=torch.Generator().manual_seed(0))
    for name, weights in layers.items():
        loaded = kitchen.load(ours, name.removesuffix(".weight"), weights.shape)
        assert relative_error(decoded[name], loaded.dequantize()) < 1e-12

        # Its encoder does best on floats, since it rotates in the type that it is given.
        theirs = kitchen.encode(weights.float(), mode)
        their_error = relative_error(weights, theirs.dequantize())
        # For FP8 both find the same codes, and only the scale's last bit can differ.
        max_error = (MAX_ERROR_RATIOS | {"nvfp4": 0.8, "fp8": 1 + 1e-6})[mode] * their_error
        assert relative_error(weights, decoded[name]) <= max_error

        # What is left is the rounding of the inputs, to 4 bits or to 8.
        product = torch.nn.functional.linear(inputs, loaded)
        most = 0.03 if mode == "int4_full" else 1e-4
        assert relative_error(inputs @ decoded[name].T, product) < most


@pytest.mark.parametrize(
    ("mode", "changes"),
    [
        *((mode, {}) for mode in kitchen.MODES),
        ("int8", {"per_channel": False}),
        ("int8_convrot", {"convrot_groupsize": 64}),
        ("int4_full", {"convrot_groupsize": 16}),
        ("w4a8", {"codebook": False}),
        ("w4a8", {"codebook_tensor": torch.linspace(-1, 1, 16) ** 3}),
        ("w4a8", {"group_size": 32, "scale_dtype": torch.float32}),
        ("w4a8", {"group_size": 8}),
        ("w6a8", {"group_size": 16}),
    ],
    ids=lambda value: value if isinstance(value, str) else "-".join(value),
)
def test_kitchens_layers_are_read_back(layers, mode, changes):
    theirs = kitchen.encode(next(iter(layers.values()))[:32].float(), mode, **changes)
    decoded = converted(kitchen.stored_parts(theirs, mode, "fc"), "--type", "F32")
    assert list(decoded) == ["fc.weight"]
    assert relative_error(theirs.dequantize(), decoded["fc.weight"]) < 1e-12


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2], ids=str)
def test_scaled_fp8_is_read_as_torch_reads_it(layers, dtype):
    weights = next(iter(layers.values())).float()
    scale = weights.abs().max() / torch.finfo(dtype).max
    codes = (weights / scale).to(dtype)
    tensors = {"fc.weight": codes, "fc.scale_weight": scale, "scaled_fp8": torch.zeros(2).to(dtype)}
    assert torch.equal(converted(tensors, "--type", "F32")["fc.weight"], codes.float() * scale)
