"""Which layers of a ComfyUI checkpoint get which type: families, companions and the mixed ratio."""

import json
from pathlib import Path

import pytest

from support.batch import by_name, refusal
from support.comfyui import PREFIX, hollow_checkpoint, model_layers, selection
from support.files import hole, write_safetensors
from support.programs import outside_data, quantplan, quantplan_json, warned, warnings_of

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

SQUARE = (256, 256)


def plan(*flags, type="int4_full"):
    return quantplan_json("plan", "m.safetensors", "--type", type, *flags)


def of_layers(report, key="type"):
    return {
        name.removeprefix(PREFIX).removesuffix(".weight"): value
        for name, value in by_name(report, key).items()
    }


def layers_with(report, value, key="type"):
    return {name for name, found in of_layers(report, key).items() if found == value}


def family_file(families, start=""):
    Path("own.json").write_text(start + json.dumps({"families": families}))
    return ["--family", "own.json"]


# Each model's family, how many of its matrices stay float, and those that keep their shape.
MODELS = {
    "anima": ("anima", 236, []),
    "boogu": ("boogu", 53, []),
    "chroma": ("union", 15, []),
    "chroma_radiance": ("chroma", 18, []),
    "ernie": ("ernie", 4, []),
    "flux1": ("flux2", 8, ["vector_in.in_layer"]),
    "flux2": ("flux2", 11, []),
    "hidream_o1": ("hidream_o1", 9, []),
    "hidream": ("hidream", 103, []),
    "hunyuan_dit": ("hunyuan_dit", 12, []),
    "ideogram4": ("ideogram4", 3, ["input_proj"]),
    "krea2": ("krea2", 40, []),
    "ltx2": ("ltx2", 50, ["transformer_blocks.0.attn2.to_k"]),
    "minimax_h3": ("minimax_h3", 66, []),
    "moss": ("moss", 17, []),
    "qwen": ("qwen", 6, []),
    "sd3": ("sd3", 7, []),
    "sdxl": ("sdxl", 43, ["input_blocks.4.1.transformer_blocks.0.attn2.to_k"]),
    "wan": ("wan", 8, []),
    "z-image": ("z-image", 63, []),
}


@pytest.mark.parametrize("model", MODELS)
def test_real_models_are_detected(model):
    family, floats, shape_keepers = MODELS[model]
    layers = model_layers(model)
    hollow_checkpoint(layers, prefix=PREFIX if len(model) % 2 else "")
    report = plan()
    assert report["family"] == family and report["family_evidence"].endswith(".")
    assert sum(len(layers[name]) == 2 for name in layers_with(report, "BF16")) == floats
    assert layers_with(report, "keeps shape", "reason") == set(shape_keepers)
    for name, found in of_layers(report).items():
        packed = "int8_convrot" if name in shape_keepers else "w4a4"
        assert found in ("BF16", "int8" if layers[name][-1] % 256 else packed), name


def test_flux_schnell_is_treated_as_flux_dev():
    layers = model_layers("flux1")
    hollow_checkpoint(layers)
    dev = of_layers(plan())
    hollow_checkpoint({name: shape for name, shape in layers.items() if "guidance" not in name})
    schnell = plan()
    assert schnell["family"] == "flux2" and of_layers(schnell).items() < dev.items()


def test_a_family_can_be_named_or_switched_off():
    hollow_checkpoint(model_layers("flux2"))
    assert "Family: flux2. Its names contain guidance_in, double_stream_modulation_img" in (
        quantplan("plan", "m.safetensors", "--type", "w4a8").stdout
    )
    spared = layers_with(plan(), "BF16")
    unsafe = layers_with(plan("--family", "flux2_fast_unsafe"), "BF16")
    assert spared - unsafe == {"final_layer.linear", "final_layer.adaLN_modulation.1"}
    assert not layers_with(plan("--family", "none"), "BF16")
    assert of_layers(plan("--set", "time_in.out_layer=w6a8"))["time_in.out_layer"] == "w6a8"
    assert plan("--family", "hidream o1")["family"] == "hidream_o1"
    assert "flux2" in refusal("plan", "m.safetensors", "--family", "flux3", status=2)


@pytest.mark.parametrize(
    ("names", "family", "evidence"),
    [
        (["blocks.0.fc", "head"], "union", "fit no family"),
        (["img_in", "txt_in", "double_blocks.0.fc"], "union", "fit no family"),
        (["tmlp", "tproj", "norm_out.linear", "proj_out"], "union", "krea2 and qwen equally"),
        (["tmlp", "tproj", "last", "norm_out.linear", "proj_out"], "krea2", "tmlp, tproj, last"),
    ],
    ids=["no markers", "no gate", "tie", "highest score"],
)
def test_detection_needs_a_gate_and_one_winner(names, family, evidence):
    hollow_checkpoint(dict.fromkeys([*names, "emb_layers.1", "mlp.up"], SQUARE))
    report = plan()
    assert report["family"] == family and evidence in report["family_evidence"]
    assert of_layers(report)["emb_layers.1"] == ("BF16" if family == "union" else "w4a4")
    assert of_layers(report)["mlp.up"] == "w4a4"


def test_only_linear_layers_are_eligible():
    kept = {
        "conv.weight": hole("F32", 8, 8, 2, 256),
        "fc.bias": hole("F32", 256),
        "gain.weight": hole("F32", 1, 256),
        "scale_shift_table": hole("F32", 6, 256),
        "ids": hole("I64", 4, 256),
        "exact.weight": hole("F64", *SQUARE),
        "llm_adapter.embed.weight": hole("F16", *SQUARE),
        "ff_i.gate.weight": hole("F16", 4, 256),
        "attn.q_norm.weight": hole("F16", 4, 256),
    }
    write_safetensors(Path("m.safetensors"), kept | {"norm1.linear.weight": hole("F32", 2, 256)})
    assert by_name(plan("--family", "none"), "type") == {
        name: tensor.type for name, tensor in kept.items()
    } | {"norm1.linear.weight": "w4a4"}


@pytest.mark.parametrize("prefix", [PREFIX, "model."])
def test_an_all_in_one_checkpoint_keeps_its_other_models(prefix):
    others = {
        "conditioner.embedders.0.transformer.text_model.encoder.layers.0.mlp.fc1": "text encoder",
        "text_encoders.qwen.transformer.model.language_model.layers.0.mlp.up_proj": "text encoder",
        "text_encoders.qwen.transformer.model.embed_tokens": "text encoder",
        "first_stage_model.decoder.mid.attn_1.q": "VAE",
        "vae.decoder.to_q": "VAE",
        "control_model.middle_block.1.proj_in": "ControlNet",
        "embedder.model.visual.transformer.resblocks.0.mlp.c_fc": "CLIP vision model",
    }
    own = [f"{prefix}{name}" for name in ("tmlp.0", "tproj.1", "blocks.0.mlp.up")]
    hollow_checkpoint(dict.fromkeys([*others, *own], SQUARE))
    report = plan()
    assert report["family"] == "krea2"
    assert of_layers(report, "reason").items() >= others.items()
    assert [name for name, found in by_name(report, "type").items() if found != "BF16"] == [
        f"{prefix}blocks.0.mlp.up.weight"
    ]


T5 = "encoder.block."
T5_LAST = f"{T5}23.layer.1.DenseReluDense.wi_1"
TEXT_ENCODERS = {
    "t5": (
        ["shared", "encoder.block.0.layer.0.SelfAttention.relative_attention_bias"],
        ["encoder.block.0.layer.0.SelfAttention.q", "encoder.block.0.layer.1.DenseReluDense.wo"],
    ),
    "qwen": (
        ["model.language_model.embed_tokens", "model.visual.pos_embed"],
        [f"model.language_model.layers.{n}.mlp.up_proj" for n in (0, 35)] + ["lm_head"],
    ),
    "t5-xxl": (["shared"], [f"{T5}0.layer.0.SelfAttention.k", T5_LAST]),
    "gemma": (
        ["model.embed_tokens", "lm_head"],
        ["model.layers.0.self_attn.k_proj", "vision_model.encoder.layers.0.mlp.fc1"],
    ),
}


@pytest.mark.parametrize("kind", TEXT_ENCODERS)
def test_a_text_encoder_in_its_own_file_converts(kind):
    tables, linear = TEXT_ENCODERS[kind]
    hollow_checkpoint(dict.fromkeys(tables + linear, SQUARE))
    done = quantplan("plan", "m.safetensors", "--type", "w6a8", "--json")
    report = json.loads(done.stdout)
    assert of_layers(report) == dict.fromkeys(tables, "BF16") | dict.fromkeys(linear, "w6a8")
    assert "text encoder" in report["family_evidence"]
    assert not done.stderr


# The models whose loaders in ComfyUI know no quantized layers, by a word of the warning.
LOADED_AS_FLOATS = [
    ("CLIP text", ["text_model.embeddings.token_embedding", "text_model.encoder.layers.0.mlp.fc1"]),
    ("CLIP text", ["token_embedding", "transformer.resblocks.0.mlp.c_fc"]),
    ("CLIP vision", ["vision_model.encoder.layers.3.mlp.fc2", "visual_projection"]),
    ("CLIP vision", ["visual.transformer.resblocks.0.mlp.c_fc"]),
    ("DINO", ["encoder.layer.0.attention.attention.query"]),
    ("small T5", ["shared", f"{T5}0.layer.0.SelfAttention.k", f"{T5}11.layer.1.DenseReluDense.wo"]),
    ("T5-XL", ["shared", f"{T5}0.layer.0.SelfAttention.k", T5_LAST]),
    ("ControlNet", ["control_model.time_embed.0", "control_model.middle_block.1.proj_in"]),
    ("ControlNet", ["time_in.in_layer", "double_blocks.0.img_mlp.0", "controlnet_blocks.0"]),
    ("diffusers", ["time_embedding.linear_1", "down_blocks.1.attentions.0.proj_in"]),
    ("diffusers", ["x_embedder", "transformer_blocks.0.attn.to_q", "time_text_embed.linear_1"]),
    ("diffusers", [f"{PREFIX}pos_embed.proj", f"{PREFIX}transformer_blocks.0.ff.net.2"]),
    (
        "diffusers",
        ["t_embedder.mlp.0", "noise_refiner.0.attention.to_q", "layers.1.attention.to_q"],
    ),
    ("VAE", ["decoder.mid_block.attentions.0.to_q", "encoder.mid_block.attentions.0.to_q"]),
    ("style", ["redux_down", "redux_up"]),
]


@pytest.mark.parametrize(("kind", "names"), LOADED_AS_FLOATS)
def test_a_model_whose_codes_comfyui_would_take_for_weights_stays_float(kind, names):
    hollow_checkpoint({name: (5120, 256) if name == T5_LAST else SQUARE for name in names})
    report = plan("--format", "comfyui", "--family", "none", type="fp8")
    assert set(by_name(report, "type").values()) == {"BF16"}
    assert kind in warnings_of(report)["comfyui-stays-float"]


def test_a_users_family_is_used_or_detected():
    hollow_checkpoint(dict.fromkeys(["stem", "tail", "body.0", "body.1", "body.2"], SQUARE))
    mine = {"keep_float": ["stem"], "priority": ["body.0"]}
    report = plan(*family_file({"mine": mine}, start="\ufeff"), type="int4_mixed")
    assert report["family"] == "mine" and "own.json" in report["family_evidence"]
    assert layers_with(report, "BF16") == {"stem"}
    assert layers_with(report, "int8_convrot") == {"body.0"}

    other = {"keep_float": ["tail"], "gates": ["tail"], "markers": ["body"]}
    report = plan(*family_file({"mine": mine, "other": other}))
    assert (report["family"], layers_with(report, "BF16")) == ("other", {"tail"})

    flags = family_file({"mine": mine, "other": other | {"gates": ["absent"]}})
    report = quantplan_json("plan", "m.safetensors", "--type", "w4a8", *flags)
    assert "family-not-detected" in report["warning_ids"]
    assert layers_with(report, "BF16") == {"stem", "tail"}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('{"families": {\n  "a": {,}}}', "own.json:2:"),
        ("[]", "own.json: has no families"),
        ('{"families": {"a": []}}', "families.a: must be an object"),
        ('{"families": {"a": {"keep_flaot": []}}}', "did you mean 'keep_float'"),
        ('{"families": {"a": {"priority": "mlp"}}}', "families.a.priority: must be a list"),
        ('{"families": {"a": {"gates": [""]}}}', "families.a.gates: must be a list"),
        ('{"families": {"a": {"signature": {"inputs": [4]}}}}', "families.a.signature: needs"),
        (json.dumps({"families": {"a": {"markers": ["x"] * 1025}}}), "limit of 1024"),
        (None, "own.json: there is no such file"),
    ],
    ids=range(9),
)
def test_mistakes_in_a_file_of_families(text, complaint):
    hollow_checkpoint({"fc": SQUARE})
    if text:
        Path("own.json").write_text(text)
    assert complaint in refusal("plan", "m.safetensors", "--type", "w4a8", "--family", "own.json")


def listed(layers, keep_float):
    """The compatible layers, in the byte order of their keys."""
    return [
        name
        for name in sorted(layers, key=lambda name: f"{name}.weight")
        if len(layers[name]) == 2 and layers[name][0] > 1 and layers[name][1] % 256 == 0
        if not any(pattern in name for pattern in keep_float)
    ]


def raised(*flags, type="int4_mixed"):
    return layers_with(plan(*flags, type=type), "int8_convrot")


def test_the_ratio_picks_the_toolkits_layers():
    layers = model_layers("krea2")
    hollow_checkpoint(layers, prefix=PREFIX)
    names = listed(layers, ["first", "last", "tmlp", "tproj", "txtfusion"])
    priority = ["attn.wo", "mlp.down"]
    assert raised() == raised(type="w4a8_mixed") == selection(names, 0.2, priority)
    assert raised("--mix-ratio", 0.55) == selection(names, 0.55, priority)
    assert raised("--mix-priority", "none") == selection(names, 0.2)
    # The first two are only in the keys' prefix and suffix.
    stated = ["mod", "mlp.up.", "blocks.1"]
    assert raised(*(f"--mix-priority={text}" for text in stated)) == selection(names, 0.2, stated)
    fewer = [name for name in names if not name.startswith("blocks.3.")]
    assert raised("--exclude", "blocks.3") == selection(fewer, 0.2, priority)


def test_layers_that_cannot_be_packed_still_hold_their_places():
    blocks = [f"blocks.{n}.fc" for n in range(21)]
    layers = dict.fromkeys(["a.token_embedding", "context_embedder", *blocks], SQUARE)
    hollow_checkpoint(layers | {"b.odd": (256, 100), "c.position_embedding": (256, 100)})
    for ratio in (0.1, 0.3, 0.8):
        expected = selection(listed(layers, []), ratio) - {"a.token_embedding"}
        assert raised("--family", "none", "--mix-ratio", ratio) == expected | {"context_embedder"}


def test_raising_the_ratio_only_adds_layers():
    layers = {f"blocks.{n}.{role}": SQUARE for n in range(11) for role in ("attn.wo", "mlp.up")}
    hollow_checkpoint(layers)
    before = set()
    for count in range(1, len(layers) + 1):
        now = raised("--family", "krea2", "--mix-ratio", (count - 0.5) / len(layers))
        assert before < now and len(now) == count
        before = now


def test_the_toolkits_own_results():
    path = outside_data("samples/mixed-ratio-cases.json")
    if not path:
        pytest.skip("QUANTPLAN_DATA is not set")
    for case in json.loads(path.read_text()):
        names = list(dict.fromkeys(name.rstrip(".") for name in case["layers"]))
        priority = case["priority_patterns"]
        assert selection(names, case["effective_ratio"], priority) == set(case["expected"])
        # Numbers in front make the case's order the byte order.
        numbered = {f"{i:03}.{name}": SQUARE for i, name in enumerate(names)}
        hollow_checkpoint(numbered | {"incompatible": (2, 2)})
        flags = [f"--mix-priority={text}" for text in priority]
        found = raised("--family", "none", f"--mix-ratio={case['ratio']}", *flags)
        assert {name[4:] for name in found} == set(case["expected"]), case["name"]


def test_a_result_that_comfyui_would_not_load_is_warned_of():
    hollow_checkpoint({"time_in.in_layer": SQUARE, "blocks.0.mlp": SQUARE})
    for name in ["int8", "fp8", "Q8_0"]:
        assert "--format comfyui" in " ".join(plan(type=name)["warnings"])
    for format in ["comfyui", "safetensors"]:
        assert plan("--format", format, type="int8")["warnings"] == []
    assert plan("--format", "safetensors", type="F16")["readers"] == ["ComfyUI"]
    assert "comfyui-suffix" in warned("run", "m.safetensors", "--type", "w4a8", "-o", "m.ckpt")


def test_a_quantized_checkpoint_is_warned_of_unless_its_layers_are_copied():
    hollow_checkpoint({"blocks.0.mlp": SQUARE}, "float.safetensors")
    quantplan("run", "float.safetensors", "--type", "w4a8", "-o", "m.safetensors")
    assert plan(type="w4a8")["warnings"] == []
    assert "quantizing" in warnings_of(plan(type="w6a8"))["requantized"]
    assert "decoding" in warnings_of(plan("--format", "comfyui", type="F16"))["requantized"]


def test_layers_that_keep_their_shape_are_not_said_to_misfit():
    hollow_checkpoint({"img_in": SQUARE, "vector_in.in_layer": SQUARE, "blocks.0.qkv": SQUARE})
    summary = quantplan("plan", "m.safetensors", "--type", "w4a8", "--family", "flux2").stdout
    assert "Kept at 8 bits: 1 tensor " in summary and "Fallbacks" not in summary


@pytest.mark.parametrize("types", ["w4a8,fp8", "fp8,w4a8"])
def test_types_that_only_comfyui_shares_are_told_so(types):
    hollow_checkpoint({"blocks.0.qkv": SQUARE})
    flags = ["run", "m.safetensors", "--type", types, "-o", "{type}.safetensors"]
    assert "add --format comfyui" in refusal(*flags, status=2)
    quantplan(*flags, "--format", "comfyui")
    assert Path("w4a8.safetensors").exists() and Path("fp8.safetensors").exists()


def test_a_budget_below_8_bits_is_told_of_the_narrower_modes():
    hollow_checkpoint({"blocks.0.qkv": (256, 1024)})
    flags = ["plan", "m.safetensors", "--format", "comfyui", "--bpw", "5"]
    assert "--type int4_full goes lower" in refusal(*flags)
    assert quantplan_json(*flags, "--type", "int4_full")["bits_per_weight"] <= 5


@pytest.mark.parametrize(
    "halves, is_lora", [(("lora_down", "lora_up"), True), (("q_lora", "kv_lora"), False)]
)
def test_a_lora_in_the_models_place_is_noticed(halves, is_lora):
    hollow_checkpoint({f"blocks.0.qkv.{half}": SQUARE for half in halves})
    assert ("source-is-lora" in plan()["warning_ids"]) == is_lora
