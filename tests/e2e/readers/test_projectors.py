"""Each projector has what llama.cpp's converter writes, and sees as transformers does."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import Gemma4AudioFeatureExtractor

from support.converter import convert_with_llama_cpp
from support.families import all_families, write_family
from support.files import read_gguf
from support.folders import convert
from support.mtmd import MEDIUM, perceive
from support.programs import quantplan, quantplan_json

FAMILIES = all_families()
WEIGHTS = "model.safetensors"
GEMMA4 = "gemma4-vision-audio"


def patches(pixels, size):
    """[rows, columns, size, size, 3]"""
    return pixels.unfold(0, size, size).unfold(1, size, size).permute(0, 1, 3, 4, 2)


def whole_image(pixels, config, tokens):
    return dict(pixel_values=pixels.permute(2, 0, 1)[None])


def qwen_image(pixels, config, tokens):
    """Two equal frames, with the four patches of each token together."""
    grid = patches(pixels, config.patch_size).permute(0, 1, 4, 2, 3)
    fours = grid.unflatten(1, (-1, 2)).unflatten(0, (-1, 2)).transpose(1, 2).flatten(0, 3)
    return dict(
        pixel_values=torch.stack([fours, fours], 2).flatten(1),
        image_grid_thw=torch.tensor([[1, *grid.shape[:2]]]),
        mm_token_type_ids=(tokens == MEDIUM).int(),
    )


def idefics3_image(pixels, config, tokens):
    """llama.cpp shows it as a tile, and again as the overview."""
    copies = int((tokens == MEDIUM).sum()) // (config.image_size // config.patch_size // 2) ** 2
    return dict(pixel_values=pixels.permute(2, 0, 1).expand(1, copies, -1, -1, -1))


def gemma3_image(pixels, config, tokens):
    return whole_image(pixels, config, tokens) | dict(token_type_ids=(tokens == MEDIUM).int())


def pixtral_image(pixels, config, tokens):
    return whole_image(pixels, config, tokens) | dict(image_sizes=torch.tensor([pixels.shape[:2]]))


# The image's height and width, which need no resizing, and how transformers takes it.
IMAGES = {
    "qwen3_vl": ((32, 32), qwen_image),
    "qwen3_vl_moe": ((32, 32), qwen_image),
    "qwen3_5-vision": ((32, 32), qwen_image),
    "qwen2_5_vl": ((140, 168), qwen_image),
    "idefics3": ((32, 32), idefics3_image),
    "gemma3-vision": ((32, 32), gemma3_image),
    GEMMA4: ((24, 36), None),
    "pixtral": ((16, 24), pixtral_image),
    "mistral3-vision": ((16, 24), pixtral_image),
}


@pytest.fixture(scope="module")
def converted_families():
    return {}


@pytest.fixture
def converted(name, converted_families, tmp_path_factory):
    """The model and its folder, beside which lie m.gguf and mmproj-m.gguf."""
    if name not in converted_families:
        folder = tmp_path_factory.mktemp(name) / "model"
        converted_families[name] = write_family(FAMILIES[name], folder), folder
        assert convert(folder, folder.with_name("m.gguf")) == {}
    return converted_families[name]


def picture(name):
    return np.random.default_rng(0).integers(256, size=(*IMAGES[name][0], 3), dtype=np.uint8)


def shown(folder, medium, name="m.gguf"):
    return perceive(folder.with_name(name), folder.with_name(f"mmproj-{name}"), medium, " and")


def difference(found, expected):
    return np.abs(np.subtract(found, expected)).max() / np.abs(expected).max()


@pytest.mark.parametrize("name", [name for name in IMAGES if name != GEMMA4])
def test_the_logits_after_an_image_are_those_of_transformers(name, converted):
    model, folder = converted
    seen = shown(folder, picture(name))
    (settings,) = (json.loads(file.read_text()) for file in folder.glob("*processor_config.json"))
    settings = settings.get("image_processor", settings)
    pixels = (picture(name) / 255 - settings["image_mean"]) / settings["image_std"]
    tokens = torch.tensor([seen.tokens])
    inputs = IMAGES[name][1](torch.tensor(pixels).float(), model.config.vision_config, tokens)
    ids = tokens.where(tokens != MEDIUM, model.config.image_token_id)
    if "image_sizes" in inputs:
        # Pixtral ends each row but the last with [IMG_BREAK], which is in llama.cpp's projector.
        side = 4 * getattr(model.config, "spatial_merge_size", 1)
        row = pixels.shape[1] // side + 1
        ids[0, (tokens[0] == MEDIUM).nonzero()[row - 1 :: row, 0]] += 1
    with torch.no_grad():
        expected = model(input_ids=ids, **inputs).logits[0, -1].numpy()[: len(seen.logits)]
    assert difference(seen.logits, expected) < 5e-3


@pytest.mark.parametrize(
    "name", [*IMAGES, "smolvlm", "gemma4_unified-vision-audio", "qwen4_exp-vision"]
)
def test_the_converter_writes_the_same_keys_and_tensors(name, converted):
    folder = converted[1]
    (folder / "tokenizer_config.json").write_text("{}")
    ours = read_gguf(folder.with_name("mmproj-m.gguf"))
    theirs = read_gguf(convert_with_llama_cpp(folder, "--mmproj"))

    def keys(file):
        wanted = ("clip.", "general.architecture", "general.type", "general.file_type")
        return {
            k: (v, file.value_types[k]) for k, v in file.metadata.items() if k.startswith(wanted)
        }

    assert keys(ours) == keys(theirs)
    # The converter loses this row of Pixtral's, on which the logits above depend.
    assert ours.tensors.keys() - {"v.token_embd.img_break"} == theirs.tensors.keys()
    for tensor_name, tensor in theirs.tensors.items():
        found = ours.tensors[tensor_name]
        assert found.shape == tensor.shape, tensor_name
        assert np.allclose(found.array(), tensor.array(), 1e-3 if tensor.type == "F16" else 1e-6), (
            tensor_name
        )


@pytest.mark.parametrize("name", ["qwen3_vl", "gemma3-vision", GEMMA4, "mistral3-vision"])
def test_a_quantized_projector_sees_nearly_the_same(name, converted):
    folder = converted[1]
    flags = ("--type=F32", "--mmproj=Q8_0", "-o", folder.with_name("q.gguf"))
    report = quantplan_json("run", folder, *flags)["mmproj"]
    assert "Q8_0" in {tensor.type for tensor in read_gguf(Path(report["output"])).tensors.values()}
    exact, rounded = (
        shown(folder, picture(name), file).embeddings for file in ("m.gguf", "q.gguf")
    )
    assert 0 < np.linalg.norm(np.subtract(rounded, exact)) < 0.1 * np.linalg.norm(exact)


@pytest.mark.parametrize("name", [GEMMA4])
def test_gemma4s_image_tokens_point_as_in_transformers(name, converted):
    """b9222 normalizes them after the last matrix, and transformers before it."""
    model, folder = converted
    grid = patches(torch.tensor(picture(name) / 255).float(), model.config.vision_config.patch_size)
    places = torch.cartesian_prod(*map(torch.arange, grid.shape[:2])).flip(1)
    with torch.no_grad():
        features = model.model.get_image_features(
            grid.flatten(0, 1).flatten(1)[None], places[None], return_dict=True
        )
    expected = torch.cat(list(features.pooler_output))
    seen = torch.tensor(shown(folder, picture(name)).embeddings).view_as(expected)
    assert torch.cosine_similarity(seen, expected).min() > 0.9999


@pytest.mark.parametrize("name", [GEMMA4])
def test_gemma4_hears_as_in_transformers(converted):
    model, folder = converted
    sound = np.random.default_rng(0).normal(0, 0.1, 16000).astype(np.float32)
    features = Gemma4AudioFeatureExtractor()([sound], return_tensors="pt")
    with torch.no_grad():
        expected = (
            model.model.get_audio_features(**features, return_dict=True)
            .pooler_output.flatten()
            .numpy()
        )
    assert difference(shown(folder, sound).embeddings, expected) < 0.05


@pytest.mark.parametrize("name", [GEMMA4, "gemma4_unified-vision-audio"])
def test_a_projector_that_b9222_lacks_names_the_newer_release(converted):
    def release(*flags):
        return quantplan_json("plan", converted[1], *flags)["reader_versions"]["llama.cpp"]

    assert (release(), release("--mmproj=none")) == ("f5e6915c2", "b9222")


@pytest.mark.parametrize("name", ["gemma3-vision", "mistral3-vision", "qwen2_5_vl"])
def test_the_names_of_transformers_5_give_the_same_projector(name, converted, tmp_path):
    model, folder = converted
    renamed = shutil.copytree(folder, tmp_path / folder.name)
    tensors = {key: tensor.clone() for key, tensor in model.state_dict().items()}
    assert tensors.keys().isdisjoint(key for key in load_file(folder / WEIGHTS) if "vis" in key)
    save_file(tensors, renamed / WEIGHTS)
    convert(renamed, tmp_path / "m.gguf")
    assert (tmp_path / "mmproj-m.gguf").read_bytes() == folder.with_name(
        "mmproj-m.gguf"
    ).read_bytes()


@pytest.mark.parametrize(
    ("name", "key", "value", "reason"),
    [
        ("qwen3_vl", "deepstack_visual_indexes", [1, 4], "blocks from 0 to 3"),
        ("qwen3_vl", "num_position_embeddings", 63, "square"),
        ("qwen3_vl", "spatial_merge_size", 4, "built for 2"),
        ("qwen2_5_vl", "fullatt_block_indexes", [1, 2], "fixed period"),
        ("pixtral", "head_dim", 64, "add up"),
        ("pixtral", "model_type", "clip_vision_model", 'built for "pixtral"'),
    ],
)
def test_a_setting_that_llama_cpp_lacks_is_named(converted, key, value, reason, tmp_path):
    folder = shutil.copytree(converted[1], tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    config["vision_config"][key] = value
    (folder / "config.json").write_text(json.dumps(config))
    message = quantplan("plan", folder, "--mmproj=F16", status=1).stderr
    assert f"(vision_config): {key} is" in message and reason in message


@pytest.mark.parametrize("name", ["qwen3_vl"])
def test_fit_limits_images_to_what_it_counted(converted):
    fit = quantplan_json("plan", converted[1], "--fit=1GiB", "--method=rtn")["fit"]
    assert "--image-max-tokens 2116" in fit["command"] and fit["mmproj_compute"] > 2116 * 4 * 64
