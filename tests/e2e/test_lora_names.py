"""Each trainer's key names find their layers, or the part of a fused layer."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from support.batch import noise, refusal
from support.files import write_safetensors
from support.loras import KOHYA, PEFT, RANK, Lora, assert_changed_by, merged

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

W = 8
SQUARE = (W, W)
UNET = "model.diffusion_model."
ATTENTION = "transformer_blocks.0.attn1"
CLIP_LAYER = "text_model.encoder.layers.1"


def checkpoint(shapes):
    tensors = {name: noise(*shape, seed=100 + i) for i, (name, shape) in enumerate(shapes.items())}
    return write_safetensors(Path("m.safetensors"), tensors), tensors


def test_every_spelling_of_a_key():
    spellings = [
        ("base_model.model.blocks.{}.to_q", PEFT),
        ("base_model.model.blocks.{}.to_q", (".lora_A.style.weight", ".lora_B.style.weight")),
        ("transformer.blocks.{}.to_q", PEFT),
        ("transformer._orig_mod.blocks.{}.to_q", PEFT),
        ("unet.blocks.{}.to_q", (".lora.down.weight", ".lora.up.weight")),
        ("blocks.{}.to_q", (".lora_linear_layer.down.weight", ".lora_linear_layer.up.weight")),
        ("unet.blocks.{}.processor.to_q", ("_lora.down.weight", "_lora.up.weight")),
        ("diffusion_model.blocks.{}.to_q", KOHYA),
        ("lora_unet_blocks_{}_to_q", KOHYA),
        ("lora_transformer_blocks_{}_to_q", KOHYA),
    ]
    for prefix in ("", UNET):
        names = [f"{prefix}blocks.{i}.to_q.weight" for i in range(len(spellings) + 1)]
        source, before = checkpoint(dict.fromkeys(names, (5, 37)))
        lora = Lora()
        changes = {
            names[i]: lora.add(module.format(i), (5, 37), endings)
            for i, (module, endings) in enumerate(spellings)
        }
        found, warnings = merged(source, lora.write())
        assert_changed_by(found, before, changes)
        assert "lora-keys-left-out" not in warnings


def test_kohya_alphas_convolutions_and_differences():
    shapes = {"conv": (6, 5, 3, 3), "proj_in": (W, W, 1, 1), "linear": SQUARE, "norm": (W,)}
    others = {"norm.bias": (W,), "key_norm.scale": (W,), "modulation": (1, 6, W)}
    source, before = checkpoint({f"{name}.weight": shapes[name] for name in shapes} | others)
    lora = Lora()
    changes = {
        "conv.weight": lora.add("lora_unet_conv", shapes["conv"], KOHYA, alpha=np.float16(1)) / 4,
        "proj_in.weight": lora.add("lora_unet_proj_in", SQUARE, KOHYA, alpha=8)[..., None, None]
        * 2,
        "linear.weight": lora.add("lora_unet_linear", SQUARE, KOHYA, rank=2, alpha=3.0) * 1.5,
    }
    for key, name in {
        "norm.diff": "norm.weight",
        "norm.diff_b": "norm.bias",
        "key_norm.diff": "key_norm.scale",
        "modulation.diff": "modulation",
    }.items():
        changes[name] = noise(*before[name].shape, seed=len(key))
        lora.tensors[f"diffusion_model.{key}"] = changes[name]
    found, warnings = merged(source, f"{lora.write()}:0.5")
    assert_changed_by(found, before, {name: change / 2 for name, change in changes.items()})
    assert not any("l.safetensors" in text for text in warnings.values())


def test_diffusers_keeps_alpha_in_the_metadata():
    source, before = checkpoint({"a.to_q.weight": SQUARE, "a.to_k.weight": SQUARE})
    lora = Lora()
    changes = {
        "a.to_q.weight": lora.add("transformer.a.to_q", SQUARE) * 2,
        "a.to_k.weight": lora.add("transformer.a.to_k", SQUARE) / 4,
    }
    settings = {
        "transformer.r": RANK,
        "transformer.lora_alpha": 8,
        "transformer.alpha_pattern": {"a.to_k": 1},
        "text_encoder.lora_alpha": 100,
    }
    found, _ = merged(source, lora.write(lora_adapter_metadata=json.dumps(settings)))
    assert_changed_by(found, before, changes)


def rows(first, count):
    return np.arange(first * W, (first + count) * W)


# From a checkpoint's layer and its height in units of W, to diffusers' modules and their rows.
FUSED = {
    "FLUX": {
        ("double_blocks.12.img_attn.qkv", 3): {
            "transformer_blocks.12.attn.to_q": rows(0, 1),
            "transformer_blocks.12.attn.to_v": rows(2, 1),
        },
        ("double_blocks.12.txt_attn.qkv", 3): {"transformer_blocks.12.attn.add_k_proj": rows(1, 1)},
        ("double_blocks.1.img_mod.lin", 6): {"transformer_blocks.1.norm1.linear": rows(0, 6)},
        ("single_blocks.0.linear1", 7): {
            "single_transformer_blocks.0.attn.to_k": rows(1, 1),
            "single_transformer_blocks.0.proj_mlp": rows(3, 4),
        },
        ("final_layer.adaLN_modulation.1", 2): {"norm_out.linear": np.roll(rows(0, 2), W)},
    },
    "SD3": {
        ("joint_blocks.0.x_block.attn.qkv", 3): {"transformer_blocks.0.attn.to_k": rows(1, 1)},
        ("joint_blocks.0.context_block.adaLN_modulation.1", 6): {
            "transformer_blocks.0.norm1_context.linear": rows(0, 6)
        },
        ("joint_blocks.1.context_block.adaLN_modulation.1", 2): {
            "transformer_blocks.1.norm1_context.linear": np.roll(rows(0, 2), W)
        },
    },
    "UNet": {
        (f"input_blocks.8.1.{ATTENTION}.to_out.0", 1): {
            f"down_blocks.2.attentions.1.{ATTENTION}.to_out.0": rows(0, 1)
        },
        ("middle_block.2.emb_layers.1", 1): {"mid_block.resnets.1.time_emb_proj": rows(0, 1)},
        ("output_blocks.11.1.proj_out", 1): {"up_blocks.3.attentions.2.proj_out": rows(0, 1)},
        ("output_blocks.2.1.conv", 1): {"up_blocks.0.upsamplers.0.conv": rows(0, 1)},
        ("output_blocks.5.2.conv", 1): {"up_blocks.1.upsamplers.0.conv": rows(0, 1)},
    },
    "Wan": {("blocks.3.cross_attn.o", 1): {"blocks.3.attn2.to_out.0": rows(0, 1)}},
}


@pytest.mark.parametrize("family", FUSED)
@pytest.mark.parametrize("kohya", [False, True])
def test_diffusers_names_in_a_single_file(family, kohya):
    layers = FUSED[family]
    source, before = checkpoint({f"{UNET}{name}.weight": (n * W, W) for name, n in layers})
    lora, changes = Lora(), {}
    for (name, height), modules in layers.items():
        change = changes[f"{UNET}{name}.weight"] = np.zeros((height * W, W))
        for module, place in modules.items():
            key = "lora_unet_" + module.replace(".", "_") if kohya else f"transformer.{module}"
            change[place] = lora.add(key, (len(place), W), KOHYA if kohya else PEFT)
    assert_changed_by(merged(source, lora.write())[0], before, changes)


def sdxl_lora():
    lora, layer = Lora(), f"{CLIP_LAYER}.self_attn.v_proj".replace(".", "_")
    first = lora.add(f"lora_te1_{layer}", SQUARE, KOHYA)
    second = lora.add(f"lora_te2_{layer}", (12, 12), KOHYA)
    return lora, first, second


def test_text_encoders_of_an_all_in_one_checkpoint():
    clip = f"conditioner.embedders.0.transformer.{CLIP_LAYER}.self_attn.v_proj.weight"
    open_clip = "conditioner.embedders.1.model.transformer.resblocks.1.attn.in_proj_weight"
    source, before = checkpoint({clip: SQUARE, open_clip: (36, 12), f"{UNET}out.2.weight": SQUARE})
    lora, first, second = sdxl_lora()
    changes = {clip: first, open_clip: np.vstack([np.zeros((24, 12)), second])}
    assert_changed_by(merged(source, lora.write())[0], before, changes)


def test_a_text_encoder_in_its_own_file_takes_the_keys_that_fit():
    name = f"{CLIP_LAYER}.self_attn.v_proj.weight"
    source, before = checkpoint({name: (12, 12)})
    lora, _, second = sdxl_lora()
    found, warnings = merged(source, lora.write())
    assert_changed_by(found, before, {name: second})
    assert re.search("2 of 4 keys .* lora_te1_", warnings["lora-keys-left-out"])


def test_ambiguous_names_are_not_guessed():
    source, before = checkpoint({"a.b_c.weight": SQUARE, "a_b.c.weight": SQUARE})
    flat, dotted, twice = Lora(), Lora(), Lora()
    flat.add("lora_unet_a_b_c", SQUARE, KOHYA)
    message = refusal("plan", source, "--lora", flat.write())
    assert "lora_unet_a_b_c could be for a.b_c.weight or for a_b.c.weight" in message

    change = dotted.add("unet.a_b.c", SQUARE)
    assert_changed_by(merged(source, dotted.write())[0], before, {"a_b.c.weight": change})

    twice.add("text_encoder.a_b.c", SQUARE)
    twice.add("text_encoder_2.a_b.c", SQUARE)
    assert "both match a_b.c.weight" in refusal("plan", source, "--lora", twice.write())
