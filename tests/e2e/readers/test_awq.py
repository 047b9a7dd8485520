"""AutoAWQ's own packers and unpacker agree with ours."""

import importlib
import importlib.util
import json
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AwqConfig
from transformers.quantizers.quantizers_utils import should_convert_module

from support.batch import llama_folder
from support.programs import quantplan, real_model

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


@pytest.fixture(scope="module")
def autoawq():
    """Its modules by name, without the packages' __init__ files, which import far more."""
    root = Path(importlib.util.find_spec("awq").origin).parent
    for name, folder in {"awq": root, "awq.modules.linear": root / "modules/linear"}.items():
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [str(folder)]
    yield lambda name: importlib.import_module(f"awq.{name}")
    for name in [name for name in sys.modules if name.split(".")[0] == "awq"]:
        del sys.modules[name]


def floats_of(folder):
    quantplan("run", folder, "--type", "F32", "-o", "floats.safetensors", "--force")
    return load_file("floats.safetensors")


def written(source, *flags):
    """The tensors, and the settings as transformers takes them."""
    quantplan("run", source, "--format", "awq", *flags, "-o", "q")
    settings = json.loads(Path("q/config.json").read_text())["quantization_config"]
    return load_file("q/model.safetensors"), AwqConfig.from_dict(settings)


def modules_in(tensors):
    return {name.removesuffix(".qweight") for name in tensors if name.endswith(".qweight")}


def rounded_as_autoawq_does(weight, group):
    groups = weight.float().reshape(len(weight), -1, group)
    least, most = groups.amin(2, keepdim=True), groups.amax(2, keepdim=True)
    scales = ((most - least).clamp(min=1e-5) / 15).half().float()
    zeros = (-(least / scales).round()).clamp(0, 15)
    codes = ((groups / scales).round() + zeros).clamp(0, 15)
    return ((codes - zeros) * scales).reshape(weight.shape)


@pytest.mark.parametrize(
    ("repository", "kind", "flags"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", AutoModelForCausalLM, "--exclude layers.1"),
        ("sentence-transformers/all-MiniLM-L6-v2", AutoModel, "--scheme symmetric"),
        ("facebook/dinov2-small", AutoModel, "--granularity per_channel"),
    ],
    ids=["decoder", "encoder", "vision"],
)
def test_gemm_unpacks_to_our_weights_under_the_names_that_transformers_converts(
    autoawq, repository, kind, flags
):
    source = real_model(repository)
    tensors, settings = written(source, *flags.split())
    ours, originals = floats_of("q"), load_file(source / "model.safetensors")
    with torch.device("meta"):
        model = kind.from_config(AutoConfig.from_pretrained(source))
    linears = {name for name, m in model.named_modules() if isinstance(m, torch.nn.Linear)}
    converted = {n for n in linears if should_convert_module(n, settings.modules_to_not_convert)}
    assert len(converted) == len(modules_in(tensors)) > 0
    if all(f"{name}.weight" in originals for name in converted):
        assert converted == modules_in(tensors)

    our_error = their_error = 0
    for name in sorted(modules_in(tensors))[::5]:
        codes, zeros, scales = (tensors[f"{name}.{n}"] for n in ("qweight", "qzeros", "scales"))
        group = len(codes) if settings.group_size == -1 else settings.group_size
        unpack = autoawq("utils.packing_utils").dequantize_gemm
        decoded, original = (
            unpack(codes, zeros, scales.float(), 4, group).T,
            originals[f"{name}.weight"],
        )
        assert scales.dtype == torch.float16 and torch.equal(decoded, ours[f"{name}.weight"])
        assert "symmetric" not in flags or (zeros.numpy().view(np.uint32) == 0x88888888).all()
        our_error += (decoded - original).square().sum()
        their_error += (rounded_as_autoawq_does(original, group) - original).square().sum()
    assert our_error < their_error * (1.2 if "symmetric" in flags else 1)


@pytest.mark.parametrize(
    ("version", "group"), [("gemm", 64), ("gemv", 32), ("gemv", 64), ("gemv", 128)]
)
def test_what_autoawq_packs_is_read_and_written_again_bit_for_bit(autoawq, version, group):
    folder = llama_folder(width=128)
    tensors, expected = load_file(folder / "model.safetensors"), {}
    random = torch.Generator().manual_seed(0)
    packer = getattr(autoawq(f"modules.linear.{version}"), f"WQLinear_{version.upper()}")
    for name in [name for name in tensors if "0.mlp" in name]:
        # Each group uses codes 0 and 15, so that its least and greatest weights give its scale.
        shape = tensors.pop(name).shape
        codes = torch.randint(16, (shape[0], shape[1] // group, group), generator=random)
        codes[..., :2] = torch.tensor([0, 15])
        zeros = torch.randint(16, codes.shape[:2], generator=random)
        scales = torch.randint(1, 99, zeros.shape, generator=random) / 1024
        expected[name] = ((codes - zeros[..., None]) * scales[..., None]).reshape(shape)
        linear = torch.nn.Linear(*reversed(expected[name].shape), bias=False)
        linear.weight.data = expected[name]
        if version == "gemm":
            scales, zeros = scales.T.contiguous(), zeros.T.contiguous()
        packed = packer.from_linear(linear, 4, group, scales=scales, zeros=zeros)
        tensors |= packed.state_dict(prefix=name.removesuffix("weight"))
    save_file(tensors, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "awq", "group_size": group, "version": version}
    (folder / "config.json").write_text(json.dumps(config))

    ours = floats_of(folder)
    assert all(torch.equal(ours[name], weights) for name, weights in expected.items())
    flags = ["--awq-version", version, "--group-size", group, "--range", "minmax"]
    again, _ = written(folder, *flags)
    for name in [name for name in tensors if "0.mlp" in name]:
        assert again[name].dtype == tensors[name].dtype and torch.equal(again[name], tensors[name])
