"""GPTQ, ModelOpt and MXFP4 folders: their weights, their default plans and their refusals."""

import json
from pathlib import Path

import numpy as np
import pytest

from support.batch import by_name, floats_of, refusal
from support.files import read_gguf, read_safetensors
from support.folders import Folder, converted, tiny_llama, tiny_mixture
from support.programs import quantplan, quantplan_json
from support.published import as_type, tiny_gpt_oss, to_gptq, to_modelopt

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

UP, MODEL = "model.layers.0.mlp.up_proj", Path("m")


def one_matrix(rows=64, columns=128):
    return Folder({"model_type": "llama"}, {f"{UP}.weight": np.zeros((rows, columns), "f")})


def types_by_role(*arguments):
    tensors = quantplan_json("plan", *arguments)["tensors"]
    return {tensor["target_name"].removeprefix("blk.0."): tensor["type"] for tensor in tensors}


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
@pytest.mark.parametrize(
    "settings", [{"desc_act": True}, {"checkpoint_format": "gptq_v2"}, {"sym": True}], ids=str
)
def test_gptq_is_decoded_at_every_width(bits, settings):
    folder = one_matrix()
    expected = to_gptq(folder, bits=bits, **settings)[f"{UP}.weight"]
    assert np.array_equal(floats_of(folder.write(MODEL))[f"{UP}.weight"], expected)


def test_a_gptq_layer_taller_than_a_band_is_decoded():
    folder = one_matrix(1056, 4096)
    expected = to_gptq(folder, bits=2, desc_act=True)[f"{UP}.weight"]
    assert np.array_equal(floats_of(folder.write(MODEL))[f"{UP}.weight"], expected)


@pytest.mark.parametrize(("sym", "type_name"), [(True, "Q4_0"), (False, "Q8_0")])
def test_an_old_gptq_folder_keeps_its_grid(sym, type_name):
    folder = tiny_llama(width=128)
    expected = to_gptq(folder, sym=sym, group_size=128)[f"{UP}.weight"]
    # It has its settings in a file of their own, no g_idx, and zeros for the biases that it lacks.
    folder.files["quantize_config.json"] = folder.config.pop("quantization_config")
    del folder.files["quantize_config.json"]["quant_method"]
    folder.tensors = {name: t for name, t in folder.tensors.items() if "g_idx" not in name}
    folder.tensors[f"{UP}.bias"] = np.zeros(256, "<f2")
    assert quantplan_json("inspect", folder.write(MODEL))["format"] == "gptq"
    report = quantplan_json("run", MODEL, "--type", type_name, "--method=rtn", "--measure")
    assert by_name(report, "nmse")[f"{UP}.weight"] == 0
    assert np.array_equal(converted(MODEL)[0].tensors["blk.0.ffn_up.weight"].array(), expected)

    folder.tensors[f"{UP}.bias"] = np.ones(256, "<f2")
    assert f"{UP}.bias has no place" in refusal("plan", folder.write(MODEL))


def test_compressed_tensors_in_activation_order_are_decoded():
    source = Folder({"model_type": "llama"}, {f"{UP}.weight": tiny_llama().tensors[f"{UP}.weight"]})
    source.tensors[f"{UP}.weight"] = np.tile(source.tensors[f"{UP}.weight"], 2) * np.arange(64.0)
    quantplan("run", source.write(MODEL), "--type=int4", "--group-size=32", "-o", "q")
    plain, tensors = floats_of("q")[f"{UP}.weight"], read_safetensors(Path("q"))
    groups = np.random.default_rng(0).permutation(64).astype(np.int32) // 32
    config = json.loads(Path("q/config.json").read_text())
    Folder(config, tensors | {f"{UP}.weight_g_idx": groups}).write(MODEL)
    scales = tensors[f"{UP}.weight_scale"].array()
    levels = np.round(plain / scales.repeat(32, 1))
    assert np.array_equal(floats_of(MODEL)[f"{UP}.weight"], levels * scales[:, groups])


@pytest.mark.parametrize(
    ("settings", "tensors", "words"),
    [
        ({"checkpoint_format": "marlin"}, {}, "with the layout marlin"),
        ({"rotation": "hadamard"}, {}, "with the rotation hadamard"),
        ({"sym": True}, {}, 'where "sym" calls for 8'),
        ({"desc_act": True}, {"g_idx": None}, f"lacks its tensor {UP}.g_idx"),
        ({"group_size": 48}, {"g_idx": None}, "no GPTQ matrix in whole groups"),
        ({}, {"qzeros": None}, f"lacks its tensor {UP}.qzeros"),
        ({}, {"qzeros": np.zeros((3, 8), np.int32)}, "no GPTQ matrix in whole groups"),
        ({}, {"qzeros": np.zeros((4, 64), np.int32)}, "no GPTQ matrix"),
        ({}, {"qweight": np.zeros((16, 0), np.int32)}, "qweight is 16x0"),
        ({}, {"scales": np.zeros((4, 63), "<f2")}, "its layer needs F16 4x64"),
        ({}, {"g_idx": np.full(128, 4, np.int32)}, "puts input 0 in group 4, and its layer has 4"),
        ({}, {"g_idx": np.full(128, -1, np.int32)}, "in group -1"),
    ],
)
def test_a_corrupt_or_foreign_gptq_folder_is_refused(settings, tensors, words):
    folder = one_matrix()
    to_gptq(folder)
    folder.config["quantization_config"] |= settings
    changed = folder.tensors | {f"{UP}.{part}": tensor for part, tensor in tensors.items()}
    folder.tensors = {name: tensor for name, tensor in changed.items() if tensor is not None}
    assert words in refusal("run", folder.write(MODEL), "--type=F32", "-o", "f.safetensors")


def test_an_fp4_folder_keeps_its_codes_unless_the_plan_says_otherwise():
    tiny_gpt_oss().write(MODEL)
    report = quantplan_json("run", MODEL, "--measure")
    assert Path("m-MXFP4.gguf").exists() and report["method"] == "rtn"
    assert "requantized" not in report["warning_ids"]
    assert by_name(report, "nmse")["model.layers.0.mlp.experts.down_proj"] == 0
    types = types_by_role(MODEL)
    assert (types["ffn_up_exps.weight"], types["attn_q.weight"]) == ("MXFP4", "Q8_0")
    assert types_by_role(MODEL, "--type=MXFP4", "--pure")["attn_q.weight"] == "MXFP4"
    assert types_by_role(MODEL, "--type=Q4_0")["ffn_up_exps.weight"] == "Q4_0"
    for flags in ("--type=Q4_0 --exclude=experts", "--bpw=8 --method=rtn"):
        assert types_by_role(MODEL, *flags.split())["ffn_up_exps.weight"] == "MXFP4"
    quantplan("plan", MODEL, "-o", "plan.yaml")
    assert types_by_role("plan.yaml") == types


@pytest.mark.parametrize("make", [tiny_gpt_oss, lambda: to_modelopt(tiny_mixture(), "o_proj")])
def test_calibration_leaves_fp4_codes_alone(make):
    def tensors(*flags):
        quantplan("run", MODEL, *flags, "--set=attn_output=Q4_0", "-o", "out.gguf", "--force")
        return read_gguf(Path("out.gguf")).tensors

    make().write(MODEL)
    plain, refined = tensors("--method=rtn"), tensors("--method=gptq", "--samples=1")
    kept = [name for name in plain if plain[name].type.endswith("FP4") or name.endswith(".scale")]
    assert len(kept) >= 6 and all(refined[name] == plain[name] for name in kept)
    assert refined["blk.0.attn_output.weight"] != plain["blk.0.attn_output.weight"]


def test_nvfp4_whose_scale_llama_cpp_would_not_apply_gets_more_bits():
    folder = to_modelopt(tiny_llama(width=256))
    folder.config["model_type"] = "granite"
    types = types_by_role(folder.write(MODEL))
    assert (types["attn_q.weight"], types["ffn_up.weight"]) == ("NVFP4", "Q5_K")


def test_gpt_oss_may_have_doubled_names():
    folder = tiny_gpt_oss()
    expected = floats_of(folder.write(MODEL))
    folder.tensors = {
        name.replace("_blocks", "_blocks_blocks").replace("_scales", "_blocks_scales"): tensor
        for name, tensor in folder.tensors.items()
    }
    found = floats_of(folder.write(MODEL))
    assert found.keys() == expected.keys() and all((found[n] == expected[n]).all() for n in found)


STACK = "model.layers.0.mlp.experts.down_proj"


@pytest.mark.parametrize(
    ("name", "tensor", "words"),
    [
        (f"{STACK}_scales", None, f"lacks its tensor {STACK}_scales"),
        (f"{STACK}_scales", np.full((4, 64, 3), 255, np.uint8), "scale that is negative or NaN"),
        (f"{STACK}_blocks", np.zeros((4, 64, 48), np.uint8), "not a stack of MXFP4's blocks"),
        (f"{UP}.weight_scale_2", None, f"lacks its tensor {UP}.weight_scale_2"),
        (f"{UP}.weight_scale", as_type("F8_E4M3", np.full((128, 4), 200, np.uint8)), "negative"),
        (f"{UP}.pre_quant_scale", np.ones(64, "f"), "by modelopt with inputs that are scaled"),
    ],
)
def test_a_corrupt_or_foreign_fp4_folder_is_refused(name, tensor, words):
    folder = tiny_gpt_oss() if name.startswith(STACK) else to_modelopt(tiny_llama(width=64))
    folder.tensors[name] = tensor
    if tensor is None:
        del folder.tensors[name]
    # A scale is checked as it is read, when other tensors may be finished and kept for resuming.
    assert words in quantplan("run", folder.write(MODEL), "-o", "out.gguf", status=1).stderr
    assert not Path("out.gguf").exists()
