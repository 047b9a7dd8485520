"""Quantized folders as they are published, judged by llama.cpp's converter and transformers."""

from pathlib import Path

import numpy as np
import pytest
import torch
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from support.batch import floats_of
from support.converter import convert_with_llama_cpp
from support.files import read_gguf
from support.folders import Folder, tiny_llama, tiny_mixture
from support.hybrids import tiny_qwen35
from support.programs import quantplan
from support.published import as_type, random_bytes, tiny_gpt_oss, to_gptq, to_modelopt

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def both_files(folder, architecture, *flags, theirs=()):
    folder.config["architectures"] = [architecture]
    source = folder.write(Path("model"))
    quantplan("run", source, *flags, "-o", "ours.gguf")
    files = Path("ours.gguf"), convert_with_llama_cpp(source, *theirs)
    return [read_gguf(file).tensors for file in files]


def test_gpt_oss_keeps_the_converters_blocks_by_default():
    ours, theirs = both_files(tiny_gpt_oss(), "GptOssForCausalLM")
    stacks = [name for name in theirs if name.endswith("_exps.weight")]
    assert len(stacks) == 6 and ours.keys() == theirs.keys()
    assert all(ours[name] == theirs[name] and ours[name].type == "MXFP4" for name in stacks)


def test_gpt_oss_decodes_as_in_transformers():
    folder, stack = tiny_gpt_oss(), "model.layers.1.mlp.experts.gate_up_proj"
    parts = (torch.from_numpy(folder.tensors[f"{stack}_{p}"]) for p in ("blocks", "scales"))
    expected = convert_moe_packed_tensors(*parts, dtype=torch.float32).numpy()
    assert np.array_equal(floats_of(folder.write(Path("m")))[stack], expected)


@pytest.mark.parametrize(
    ("make", "architecture", "flags"),
    [
        (tiny_mixture, "MixtralForCausalLM", ()),
        (lambda: tiny_qwen35(width=256), "Qwen3_5ForCausalLM", ("--no-mtp",)),
    ],
)
def test_modelopt_keeps_the_converters_blocks_and_scales(make, architecture, flags):
    ours, theirs = both_files(to_modelopt(make()), architecture, theirs=flags)
    kept = [name for name, tensor in ours.items() if tensor.type == "NVFP4"]
    assert len(kept) >= 12
    for name in kept:
        scale = name.replace(".weight", ".scale")
        assert ours[name] == theirs[name] and ours[scale] == theirs[scale], name
    assert not [name for name, tensor in ours.items() if tensor.type.startswith("Q5")]


def test_modelopts_fp8_decodes_as_in_the_converter():
    folder = to_modelopt(tiny_llama(width=64), in_fp8=".")
    folder.files["hf_quant_config.json"]["quantization"]["quant_algo"] = "FP8"
    ours, theirs = both_files(folder, "LlamaForCausalLM", "--type=F32")
    assert all(ours[name] == theirs[name] for name in ours)


@pytest.mark.parametrize(
    "settings",
    [
        dict(bits=4, desc_act=True),
        dict(bits=8, sym=True, group_size=-1),
        dict(bits=2, checkpoint_format="gptq_v2"),
    ],
)
def test_gptq_decodes_as_in_the_converter(settings):
    folder = tiny_llama(width=64)
    # The converter reads version 1's zero point of 0 as 2^bits, where GPTQModel wraps it.
    to_gptq(folder, least_zero=1, **settings)
    ours, theirs = both_files(folder, "LlamaForCausalLM", "--type=F32")
    assert all(np.array_equal(ours[name].array(), theirs[name].array()) for name in ours)


@pytest.mark.parametrize(
    ("scales_name", "codes_type", "scales_type", "block"),
    [
        ("scale", "I8", "F8_E8M0", (1, 32)),  # DeepSeek-V4's experts
        ("scale", "F8_E4M3", "F8_E8M0", (128, 128)),  # and its other matrices
        ("weight_scale", "U8", "U8", (1, 32)),  # MiMo's experts
        ("weight_scale_inv", "F8_E4M3", "U8", (1, 32)),  # MXFP8
    ],
)
def test_the_fp8_methods_spellings_decode_as_in_transformers(
    scales_name, codes_type, scales_type, block
):
    random, is_fp8 = np.random.default_rng(0), codes_type == "F8_E4M3"
    codes = random_bytes(random, 0, *((127, 256, 384) if is_fp8 else (256, 256, 192)))
    scales = random_bytes(random, 110, 130, 256 // block[0], 384 // block[1])
    parts = {"weight": as_type(codes_type, codes), scales_name: as_type(scales_type, scales)}
    settings = dict(quant_method="fp8", weight_block_size=[128, 128])
    tensors = {f"w1.{name}": part for name, part in parts.items()}
    source = Folder(dict(model_type="new", quantization_config=settings), tensors).write(Path("m"))
    typed = torch.from_numpy(codes).view(torch.float8_e4m3fn if is_fp8 else torch.int8)
    expected = Fp8Dequantize(None)._dequantize_one(typed, torch.from_numpy(scales), torch.float32)
    assert np.array_equal(floats_of(source)["w1.weight"], expected.numpy())
