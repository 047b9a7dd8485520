"""Which tensor gets which type, and why."""

import json
from pathlib import Path

import pytest

from support.batch import DOWN, UP, by_name, choices, gguf_model, llama_folder, noise, refusal
from support.files import hole, write_safetensors
from support.programs import outside_data, quantplan, quantplan_json, warned

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

QUERY = "model.layers.0.self_attn.q_proj.weight"
EMBEDDING = "model.embed_tokens.weight"


def raised(report):
    return [name for name, reason in by_name(report, "reason").items() if reason == "ratio"]


def test_each_kind_of_choice_beats_the_one_before():
    flags = [llama_folder()]
    for more, expected in [
        ([], ("Q4_K", "preset")),
        (["--mix-ratio", 1], ("Q6_K", "ratio")),
        (["--set", "q_proj=Q2_K"], ("Q2_K", "rule")),
        (["--set", "layers.0=Q5_0"], ("Q5_0", "rule")),
        (["--exclude", "q_proj"], ("F32", "excluded")),
        (["--set", "q_proj=Q8_0"], ("F32", "excluded")),
    ]:
        flags += more
        assert choices(*flags)[QUERY] == expected


def test_a_rule_that_sets_the_type_already_chosen_still_wins():
    assert choices(llama_folder(), "--set", "q_proj=Q4_K", "--mix-ratio", 1)[QUERY][0] == "Q4_K"


def test_pure_uses_the_base_type_throughout():
    assert {kind for kind, _ in choices(llama_folder(), "--pure").values()} == {"Q4_K", "F32"}


@pytest.mark.parametrize(
    "pattern", [QUERY, "blk.0.attn_q", "0.*.q_proj", "blk.[0,5-9].attn_q", r"re:0\.attn_q(?=\.)"]
)
def test_a_pattern_matches_the_sources_or_the_targets_name(pattern):
    chosen = choices(llama_folder(), "--set", f"{pattern}=Q8_0")
    assert [name for name in chosen if chosen[name][1] == "rule"] == [QUERY]


@pytest.mark.parametrize("name", ["lm_head", "output", "embed_tokens", "token_embd"])
def test_a_tied_embedding_is_stored_once_as_the_output_layer(name):
    model = llama_folder(tied=True)
    plain = choices(model)
    assert plain[EMBEDDING] == ("Q6_K", "tied output") and "lm_head.weight" not in plain
    assert choices(model, "--set", f"{name}=Q8_0") == plain | {EMBEDDING: ("Q8_0", "rule")}


def test_type_spellings():
    model = gguf_model({UP: noise(2, 256)})
    spellings = {"q4km": "Q4_K_M", "Q4-K": "Q4_K_M", "q3_k": "Q3_K_M", "Q5K": "Q5_K_M"}
    spellings |= {"q2": "Q2_K", "Q6": "Q6_K", "q80": "Q8_0", "Q8": "Q8_0", "iq4-xs": "IQ4_XS"}
    spellings |= {"fp16": "F16", "FP32": "F32", "bf16": "BF16"}
    for typed, name in spellings.items():
        assert quantplan_json("plan", model, "--type", typed)["type"] == name
    assert choices(model, "--set", "ffn_up = q8")[UP][0] == "Q8_0"
    assert "choose from" in refusal("plan", model, "--type", "Q4", status=2)
    assert "use Q4_K" in refusal("plan", model, "--set", "ffn_up=Q4_K_M", status=2)


@pytest.mark.parametrize(
    "flag", ["--exclude=dwon_proj", "--set=down=Q8_0", "--mix-priority=down_prj"]
)
def test_a_rule_that_matches_nothing_is_reported_with_the_nearest_name(flag):
    report = quantplan_json("plan", llama_folder(), "--mix-ratio=0.2", flag)
    assert report["warning_ids"] == [
        "priority-unmatched" if "priority" in flag else "pattern-unmatched"
    ]
    assert "model.layers.0.mlp.down_proj.weight" in report["warnings"][0]


def test_rules_pass_over_norms_but_cannot_name_only_them():
    model = llama_folder()
    assert choices(model, "--set", "0=Q8_0")["model.layers.0.input_layernorm.weight"][0] == "F32"
    assert "never quantized" in refusal("plan", model, "--set", "input_layernorm=Q8_0")


def test_rows_that_do_not_divide_get_a_substitute_unless_a_rule_insists():
    model = gguf_model({UP: noise(4, 96), DOWN: noise(4, 50), "blk.0.attn_q.weight": noise(4, 256)})
    report = quantplan_json("plan", model, "--pure")
    assert report["substitutions"] == 2
    assert [(t["type"], t["bytes"], t.get("substitute_for")) for t in report["tensors"]] == [
        ("Q4_K", 4 * 144, None),
        ("Q5_0", 12 * 22, "Q4_K"),
        ("F16", 400, "Q4_K"),
    ]
    assert "Fallbacks: 2 tensors" in quantplan("plan", model).stdout
    assert "raised to Q6_K or its fallback" in quantplan("plan", model, "--mix-ratio=1").stdout
    message = refusal("run", model, "--set", "ffn_up=Q4_K")
    assert UP in message and "rows of 96" in message
    assert message.endswith("fit: MXFP4, IQ4_NL, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, F16, BF16, F32")


def test_the_ratio_takes_down_value_and_output_projections_first():
    flags = ["plan", llama_folder(), "--pure", "--mix-ratio", "37.5%"]
    report = quantplan_json(*flags)
    assert report["mix"] == {"ratio": 0.375, "type": "Q6_K", "layers": 16, "raised": 6}
    assert {name.split(".")[-2] for name in raised(report)} == {"down_proj", "v_proj", "o_proj"}
    report = quantplan_json(*flags, "--mix-priority", "layers.1.", "--mix-type", "Q5_K")
    assert {(name[:14], by_name(report, "type")[name]) for name in raised(report)} == {
        ("model.layers.1", "Q5_K")
    }


def test_mix_flags_that_can_do_nothing_say_so():
    model = gguf_model({UP: noise(2, 256)})
    assert "no-effect" in warned("plan", model, "--type", "Q8_0", "--mix-ratio", 0.5)
    for flag in ("--mix-type=Q8_0", "--mix-priority=ffn_up"):
        assert "--mix-ratio" in warned("plan", model, flag)["no-effect"]
        assert not quantplan("plan", model, flag, "--mix-ratio", 0.5).stderr


def test_the_ratio_selects_what_the_comfyui_toolkit_selects():
    path = outside_data("samples/mixed-ratio-cases.json")
    if not path:
        pytest.skip("QUANTPLAN_DATA is not set")
    cases = json.loads(path.read_text())
    assert cases
    for case in cases:
        # The toolkit first drops repeated names, which no model file can hold. A number before
        # each name then gives the case's order.
        layers = dict.fromkeys(name.rstrip(".") for name in case["layers"])
        tensors = {f"{i}:{name}": hole("F32", 2, 256) for i, name in enumerate(layers)}
        model = write_safetensors(Path("m.safetensors"), tensors | {"bias": hole("F32", 4)})
        priority = [f"--mix-priority={text}" for text in case["priority_patterns"] or ["none"]]
        report = quantplan_json("plan", model, "--mix-ratio", case["ratio"], *priority)
        assert report["mix"]["ratio"] == case["effective_ratio"], case["name"]
        assert [name.split(":")[1] for name in raised(report)] == case["expected"], case["name"]


@pytest.mark.parametrize(
    ("flags", "warning", "words"),
    [
        (["--exclude", "mlp", "--set", "up_proj=Q8_0"], "no-effect", "'mlp'"),
        (["--exclude", "q_proj,k_proj"], "pattern-unmatched", "each pattern on its own"),
        (["--exclude", r"blk\.0\..*"], "pattern-unmatched", "re:"),
    ],
)
def test_a_rule_that_does_nothing_is_explained(flags, warning, words):
    assert words in warned("plan", "demo", *flags)[warning]
