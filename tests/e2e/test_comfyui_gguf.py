"""Diffusion models as GGUF. `load_as_the_node` holds the files to what ComfyUI-GGUF's loader and
ComfyUI's modules were seen to need."""

import json
from pathlib import Path

import numpy as np
import pytest

from support.batch import by_name, noise, refusal
from support.comfyui import PREFIX, hollow_checkpoint, model_layers
from support.files import Stored, bf16, hole, read_gguf, write_gguf, write_safetensors
from support.programs import quantplan, quantplan_json, warned, warnings_of

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

ARCHITECTURES = "flux sd1 sdxl sd3 aura hidream cosmos ltxv hyvid wan lumina2 qwen_image".split()
M = (8, 256)
LONGEST = "txt_in.individual_token_refiner.blocks.1.adaLN_modulation.1.weight"
FLUX_BLOCK = ["double_blocks.0.img_attn.proj", "double_blocks.0.img_mod.lin"]

# By family: the architecture, linear layers that are quantized, those that stay float, and the
# shapes of tensors that ComfyUI copies into parameters.
FAMILIES = {
    "flux1": (
        "flux",
        FLUX_BLOCK,
        ["img_in", "txt_in", "time_in.in_layer", "vector_in.out_layer", "final_layer.linear"],
        {"double_blocks.0.img_attn.norm.key_norm.scale": (128,)},
    ),
    "flux2": (
        "flux",
        ["double_blocks.0.img_attn.proj", "single_blocks.0.linear2"],
        ["img_in", "double_stream_modulation_img.lin", "single_stream_modulation.lin"],
        {"single_blocks.0.norm.key_norm.scale": (128,)},
    ),
    "chroma": (
        "flux",
        ["double_blocks.0.img_attn.proj"],
        ["img_in", "distilled_guidance_layer.in_proj"],
        {"distilled_guidance_layer.norms.0.scale": (256,)},
    ),
    "sd3": (
        "sd3",
        ["joint_blocks.0.context_block.attn.qkv", "joint_blocks.0.x_block.adaLN_modulation.1"],
        ["t_embedder.mlp.0", "y_embedder.mlp.2", "context_embedder", "final_layer.linear"],
        {"pos_embed": (1, 16, 256), "x_embedder.proj.weight": (256, 16, 2, 2)},
    ),
    "wan": (
        "wan",
        ["blocks.0.self_attn.q", "blocks.0.ffn.2"],
        ["text_embedding.2", "time_projection.1", "img_emb.proj.1", "head.head"],
        {
            "patch_embedding.weight": (256, 16, 1, 2, 2),
            "blocks.0.modulation": (1, 6, 256),
            "head.modulation": (1, 2, 256),
            "img_emb.emb_pos": (1, 4, 256),
        },
    ),
    "qwen-image": (
        "qwen_image",
        ["transformer_blocks.0.img_mod.1", "transformer_blocks.0.attn.add_q_proj"],
        ["img_in", "txt_in", "time_text_embed.timestep_embedder.linear_2", "norm_out.linear"],
        {"txt_norm.weight": (256,), "time_text_embed.addition_t_embedding.weight": (2, 256)},
    ),
    "z-image": (
        "lumina2",
        ["layers.1.attention.qkv", "layers.10.feed_forward.w2"],
        ["cap_embedder.1", "noise_refiner.0.attention.qkv", "layers.1.adaLN_modulation.0"],
        {"x_pad_token": (1, 256), "cap_pad_token": (1, 256)},
    ),
    "ltx": (
        "ltxv",
        ["transformer_blocks.0.attn2.to_k", "transformer_blocks.0.audio_ff.net.2"],
        ["adaln_single.emb.timestep_embedder.linear_1", "patchify_proj", "proj_out"],
        {
            "transformer_blocks.0.scale_shift_table": (6, 256),
            "video_embeddings_connector.learnable_registers": (128, 256),
        },
    ),
    "hunyuan-video": (
        "hyvid",
        FLUX_BLOCK,
        [LONGEST.removesuffix(".weight"), "vector_in.out_layer", "byt5_in.fc1"],
        {
            "img_in.proj.weight": (256, 16, 1, 2, 2),
            "txt_in.individual_token_refiner.blocks.0.norm1.weight": (256,),
            "cond_type_embedding.weight": (3, 256),
        },
    ),
}


def tensors_of(family):
    _, quantized, spared, parameters = FAMILIES[family]
    shapes = {f"{layer}.weight": M for layer in quantized + spared}
    shapes |= {f"{quantized[0]}.bias": M[:1]} | parameters
    return {name: bf16(noise(*shape, seed=len(name))) for name, shape in shapes.items()}


def checkpoint(family, prefix="", more=None, notes=None):
    tensors = {prefix + name: tensor for name, tensor in tensors_of(family).items()}
    return write_safetensors(Path("m.safetensors"), tensors | (more or {}), notes)


def convert(source, *flags, output="out.gguf"):
    return quantplan_json("run", source, "-o", output, "--force", *flags)


def load_as_the_node(path="out.gguf"):
    """The architecture, and the tensors in the shapes that ComfyUI gets."""
    file = read_gguf(Path(path))
    assert file.metadata["general.architecture"] in ARCHITECTURES
    tensors = {}
    for name, tensor in file.tensors.items():
        key = f"comfy.gguf.orig_shape.{name}"
        assert file.value_types.get(key, "int32[]") == "int32[]"
        shape = tuple(file.metadata.get(key, tensor.shape))
        assert len(tensor.shape) <= 4 and shape and np.prod(shape) == np.prod(tensor.shape)
        tensors[name] = Stored(tensor.type, shape, tensor.data)
    return file.metadata["general.architecture"], tensors


@pytest.mark.parametrize("family", FAMILIES)
def test_the_node_gets_every_tensor_in_a_type_that_its_module_takes(family):
    expected, quantized, spared, _ = FAMILIES[family]
    report = convert(checkpoint(family, PREFIX if len(family) % 2 else ""), "--type", "Q4_K_S")
    assert report["reader_versions"] == {"ComfyUI-GGUF": "2025-12"} and not report["warnings"]
    architecture, loaded = load_as_the_node()
    assert architecture == expected
    source = tensors_of(family)
    assert loaded.keys() == source.keys()
    for name, tensor in loaded.items():
        assert tensor.shape == source[name].shape, name
        if name.removesuffix(".weight") in quantized:
            assert tensor.type in ("Q4_K", "Q5_K"), name
            continue
        assert tensor.type == ("BF16" if name.removesuffix(".weight") in spared else "F32"), name
        assert np.array_equal(tensor.array(), source[name].array()), name


def test_a_gguf_gives_what_its_checkpoint_gives_and_compares_with_it():
    source = checkpoint("wan", PREFIX)
    convert(source, "--type", "BF16", output="floats.gguf")
    convert(source, "--type", "Q5_K_M", output="direct.gguf")
    convert("floats.gguf", "--type", "Q5_K_M")
    assert load_as_the_node() == load_as_the_node("direct.gguf")
    compared = quantplan_json("compare", source, "out.gguf")
    assert len(compared["tensors"]) == len(tensors_of("wan")) and not compared["warnings"]


def test_another_tools_gguf_is_brought_into_the_nodes_form():
    tensors = tensors_of("sd3") | {"x_embedder.proj.weight": bf16(noise(64, 256))}
    keys = {
        "general.architecture": "unknown",
        f"comfy.gguf.orig_shape.{PREFIX}x_embedder.proj.weight": np.int32([256, 16, 2, 2]),
    }
    write_gguf(Path("m.gguf"), keys, {PREFIX + name: t for name, t in tensors.items()})
    convert("m.gguf", "--type", "Q8_0")
    architecture, loaded = load_as_the_node()
    assert architecture == "sd3" and loaded["pos_embed"].type == "F32"
    assert loaded["x_embedder.proj.weight"].shape == (256, 16, 2, 2)


def test_a_published_gguf_may_have_five_dimensions_if_it_is_the_nodes():
    write_gguf(Path("m.gguf"), {"general.architecture": "wan"}, tensors_of("wan"))
    convert("m.gguf", "--type", "Q8_0")
    kernel = load_as_the_node()[1]["patch_embedding.weight"].array()
    assert np.array_equal(kernel, tensors_of("wan")["patch_embedding.weight"].array())
    write_gguf(Path("m.gguf"), {"general.architecture": "llama"}, {"w": noise(2, 2, 2, 2, 2)})
    assert "w has 5 dimensions, and GGUF allows 4" in refusal("plan", "m.gguf")


def test_halves_scalars_and_fp8_keep_their_values():
    ones = Stored("F8_E4M3", M, b"\x38" * 2048)
    more = {
        "txt_in.weight": ones,
        "final_layer.linear.bias": Stored("F8_E4M3", (8,), b"\x38" * 8),
        "img_in.bias": noise(8).astype(np.float16),
        "gain": np.array(3, np.float32),
    }
    convert(checkpoint("flux1", more=more), "--type", "Q8_0")
    _, loaded = load_as_the_node()
    assert loaded["txt_in.weight"].type == "BF16" and (loaded["txt_in.weight"].array() == 1).all()
    assert loaded["final_layer.linear.bias"].array().tolist() == [1] * 8
    assert loaded["img_in.bias"].type == "F16" and loaded["gain"].array().tolist() == [3]


def test_an_all_in_one_checkpoint_keeps_its_diffusion_model_and_its_config():
    config = {"transformer": {"rope_type": "split", "_name_or_path": "/home/ann/ltx"}}
    notes = {"config": json.dumps(config), "general.alignment": "7", "workflow": "{}"}
    more = {"vae.decoder.conv_in.weight": hole("BF16", 4, 4, 3, 3, 3)}
    report = convert(checkpoint("ltx", PREFIX, more, notes), "--type", "Q8_0")
    assert "1 other tensor is left out, such as vae." in warnings_of(report)["companions-left-out"]
    assert report["reader_versions"] == {"ComfyUI-GGUF": "2026-02"}
    assert load_as_the_node()[1].keys() == tensors_of("ltx").keys()
    metadata = read_gguf(Path("out.gguf")).metadata
    assert json.loads(metadata["config"]) == {"transformer": {"rope_type": "split"}}
    assert not {"workflow", "general.alignment"} & metadata.keys()


def test_a_lora_is_merged_into_a_layer_that_stays_float():
    up, down = noise(8, 2), noise(2, 256)
    factors = {
        "diffusion_model.txt_in.lora_B.weight": up,
        "diffusion_model.txt_in.lora_A.weight": down,
    }
    lora = write_safetensors(Path("style.safetensors"), factors)
    convert(checkpoint("flux1", PREFIX), "--type", "Q4_0", "--lora", lora)
    merged = load_as_the_node()[1]["txt_in.weight"]
    expected = tensors_of("flux1")["txt_in.weight"].array() + up @ down
    assert merged.type == "BF16" and np.allclose(merged.array(), expected, rtol=2**-8, atol=1e-6)


def test_wans_own_folder_converts_despite_its_model_type():
    Path("wan").mkdir()
    checkpoint("wan").rename("wan/diffusion_pytorch_model.safetensors")
    Path("wan/config.json").write_text('{"_class_name": "WanModel", "model_type": "t2v"}')
    convert("wan")
    assert load_as_the_node()[0] == "wan"


@pytest.mark.parametrize(
    "flags",
    [["--shards", "2"], ["--type", "MXFP4"], ["--override-kv", "general.architecture=str:flux9"]],
    ids=lambda flags: flags[0],
)
def test_the_node_is_not_named_for_what_it_cannot_load(flags):
    report = quantplan_json("plan", checkpoint("flux1"), "--format", "gguf", *flags)
    assert list(report["reader_versions"]) == ["quantplan"]


def test_the_node_is_not_named_for_a_controlnet_or_another_model():
    control = {"controlnet_blocks.0.weight": hole("BF16", *M)}
    for source in (
        checkpoint("flux1", more=control),
        hollow_checkpoint(model_layers("krea2"), "krea.safetensors"),
    ):
        report = quantplan_json("plan", source, "--type", "Q8_0")
        assert list(report["reader_versions"]) == ["quantplan"]
        assert "names-kept" in report["warning_ids"]


def test_a_model_that_does_not_convert_for_the_node_is_told_the_way_round():
    name = f"{PREFIX}input_blocks.4.1.transformer_blocks.0.attn1.to_q.weight"
    write_safetensors(Path("sdxl.safetensors"), {name: noise(*M)})
    message = refusal("plan", "sdxl.safetensors", "--type", "Q8_0")
    assert "not among the diffusion models" in message and "--format comfyui" in message
    Path("flux").mkdir()
    Path("flux/config.json").write_text(json.dumps({"_class_name": "FluxTransformer2DModel"}))
    write_safetensors(Path("flux/model.safetensors"), {"x_embedder.weight": noise(*M)})
    assert "single-file checkpoint" in quantplan("plan", "flux", "--type", "Q8_0").stderr


def test_types_that_the_node_decodes_slowly_get_a_warning_and_no_place_in_a_budget():
    source = checkpoint("flux1")
    assert "IQ3_S" in warned("plan", source, "--type", "IQ3_S")["comfyui-slow-type"]
    smallest = quantplan_json("plan", source, "--type", "Q2_K", "--pure")["bytes"]
    types = by_name(quantplan_json("plan", source, "--size", smallest), "type")
    assert {types[f"{layer}.weight"] for layer in FLUX_BLOCK} == {"Q2_K"}
    assert "too little" in refusal("plan", source, "--size", smallest - 64)
    assert "--size" in refusal("plan", source, "--fit", "8GB")


def test_presets_raise_values_and_down_projections_and_the_family_can_be_switched_off():
    source = hollow_checkpoint(model_layers("flux1"))
    types = by_name(quantplan_json("plan", source, "--type", "Q4_K_M"), "type")
    raised = {name.split(".", 2)[2] for name, type in types.items() if type == "Q6_K"}
    streams, layers = ("img", "txt"), ("attn.qkv", "mlp.2")
    assert raised == {f"{stream}_{layer}.weight" for stream in streams for layer in layers}
    assert types["txt_in.weight"] == "BF16"
    bare = quantplan_json("plan", source, "--type", "Q4_K_M", "--family", "none")
    assert by_name(bare, "type")["txt_in.weight"] == "Q4_K" and not bare["warnings"]
    assert "Loads in: ComfyUI-GGUF" in quantplan("plan", source, "--type", "Q4_K_M").stdout
