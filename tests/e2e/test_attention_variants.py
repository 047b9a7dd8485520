"""gpt-oss, Mistral 3, MiniMax, MiMo, Muse, Spark and Llama 4: releases, layouts and refusals."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest

from support import attention_releases as releases
from support.batch import floats_of, refusal
from support.files import Stored, bf16
from support.folders import converted, tiny_llama
from support.programs import RTN, quantplan_json, warned, warnings_of

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

SMALL_3 = dict(model_type="mistral", rope_theta=1e9, max_position_embeddings=131072)
SCOUT_ROPE = dict(rope_type="llama3", factor=16.0, low_freq_factor=1.0, high_freq_factor=1.0)
SCOUT = dict(
    rope_scaling=dict(SCOUT_ROPE, original_max_position_embeddings=8192),
    no_rope_layers=[],
    attn_temperature_tuning=4,
)
scout = partial(releases.llama4, 16, 1, **SCOUT)
gpt_oss_20b = partial(releases.gpt_oss, 24, 32)
# The two with 256 numbered experts are cut to a few blocks, of every kind that they have.
minimax, mimo = partial(releases.minimax_m2, 2), partial(releases.mimo_v2_flash, 6)
RELEASES = {
    "gpt-oss-20b": (gpt_oss_20b, 20.9, "rope-differs"),
    "gpt-oss-120b": (partial(releases.gpt_oss, 36, 128), 116.8, "rope-differs"),
    "Mistral-Small-3.2": (partial(releases.mistral3, 40, 5120, 32768, "BF16", **SMALL_3), 23.6, ""),
    "Ministral-3-3B": (partial(releases.ministral3, 26, 3072, 9216, tied=True), 3.4, ""),
    "Ministral-3-8B": (partial(releases.ministral3, 34, 4096, 14336), 8.5, ""),
    "MiniMax-M2": (minimax, 8.6, ""),
    "MiMo-V2-Flash": (mimo, 34.2, ""),
    "Muse-Glimmer-30B": (releases.muse_glimmer, 27.9, ""),
    "Spark-X2.5-1.7B": (releases.spark2_5, 1.7, ""),
    "Llama-4-Scout": (scout, 107.8, ""),
    "Llama-4-Maverick": (partial(releases.llama4, 128, 2, use_qk_norm=False), 400.7, ""),
}


@pytest.mark.parametrize("name", RELEASES)
def test_a_release_plans_with_all_of_its_weights(name):
    make, billions, warning = RELEASES[name]
    plan = quantplan_json("plan", make().write(Path("m")), "--type=BF16", *RTN)
    assert round(plan["weights"] / 1e9, 1) == billions
    assert "llama.cpp" in plan["reader_versions"]
    assert warnings_of(plan).keys() - {"requantized"} == set(warning.split())


@pytest.mark.parametrize(
    "make, key, value, reason",
    [
        (gpt_oss_20b, "swiglu_limit", 10, "always clamps at 7"),
        (gpt_oss_20b, "swiglu_alpha", 1, "always takes 1.702"),
        (scout, "attention_chunk_size", 4096, "chunks of 8192"),
        (scout, "no_rope_layers", [1, 0] * 24, "out of every fourth layer"),
        (scout, "layer_types", ["full_attention"] * 48, "in every fourth layer"),
        (scout, "use_qk_norm", False, "unless there are 128 experts"),
        (scout, "attn_temperature_tuning", False, "always tunes"),
        (scout, "num_local_experts", 0, "needs experts"),
        (minimax, "rotary_dim", 63, "an even number"),
        (mimo, "routed_scaling_factor", 2.5, "does not scale the experts"),
        (mimo, "hybrid_layer_pattern", [0, 1], "for each of the 6 layers"),
        (releases.muse_glimmer, "layer_rope_theta", [1e4] * 52, "in no others"),
        (releases.muse_glimmer, "post_norm_eps", 1e-5, "always takes 1e-08"),
        (releases.spark2_5, "gate_attn_act_mode", "silu", "with a sigmoid"),
        (partial(releases.ministral3, 2, 128, 128), "model_type", "mistral4", "only mistral and"),
    ],
)
def test_a_setting_that_llama_cpp_would_compute_differently_is_refused(make, key, value, reason):
    folder = make()
    folder.config.get("text_config", folder.config)[key] = value
    message = refusal("plan", folder.write(Path("m")), "--type=F16")
    assert key in message and reason in message


def test_other_formats_ask_no_tensors_of_a_text_model_that_has_no_description():
    folder = releases.mistral3(1, 128, 128, "BF16", **SMALL_3)
    del folder.tensors["language_model.model.layers.0.self_attn.q_proj.weight"]
    assert "missing-tensor" in warned("plan", folder.write(Path("m")), "--type=int8")
    folder.config["text_config"]["model_type"] = "mistral4"
    assert "missing-tensor" not in warned("plan", folder.write(Path("m")), "--type=int8")


def test_wide_fused_experts_are_transposed_and_taken_apart():
    """Their rows are wider than a tile of the cache, and no size is a multiple of a tile's."""
    width, ff, random = 200, 700, np.random.default_rng(0)
    folder = tiny_llama(blocks=1, width=width)
    folder.config |= dict(model_type="gpt_oss", head_dim=50, intermediate_size=ff)
    folder.config |= dict(num_local_experts=4)
    tensors = {name: t for name, t in folder.tensors.items() if ".mlp." not in name}
    shapes = {f"self_attn.{name}_proj.bias": (width // 2,) for name in "kv"}
    shapes |= {f"self_attn.{name}_proj.bias": (width,) for name in "qo"}
    shapes |= {"self_attn.sinks": (4,), "mlp.router.weight": (4, width), "mlp.router.bias": (4,)}
    experts = dict(gate_up_proj=(4, width, 2 * ff), down_proj=(4, ff, width))
    experts |= dict(gate_up_proj_bias=(4, 2 * ff), down_proj_bias=(4, width))
    shapes |= {f"mlp.experts.{name}": shape for name, shape in experts.items()}
    own = {f"model.layers.0.{k}": bf16(random.normal(size=shape)) for k, shape in shapes.items()}
    folder.tensors = tensors | own

    found = converted(folder.write(Path("m")), "--threads=3")[0].tensors
    fused, down, bias = (own[f"model.layers.0.mlp.experts.{n}"].array() for n in list(experts)[:3])
    for first, half in enumerate(("gate", "up")):
        stack = found[f"blk.0.ffn_{half}_exps.weight"].array()
        assert np.array_equal(stack, fused[..., first::2].swapaxes(1, 2))
        assert np.array_equal(found[f"blk.0.ffn_{half}_exps.bias"].array(), bias[:, first::2])
    assert np.array_equal(found["blk.0.ffn_down_exps.weight"].array(), down.swapaxes(1, 2))


def test_keys_and_values_that_were_quantized_together_share_their_scales():
    """Two heads of 12 keys and 8 values, in blocks of 8, with every code a 1."""
    folder = tiny_llama(blocks=1)
    folder.config |= dict(model_type="mimo_v2_flash", head_dim=12, v_head_dim=8)
    folder.config["quantization_config"] = dict(quant_method="fp8", weight_block_size=[8, 8])
    scales = np.arange(1, 7, dtype="<f4").reshape(2, 3)
    for name, rows, own in (("k", 24, scales[:, :2]), ("v", 16, scales[:, 2:])):
        weight = f"model.layers.0.self_attn.{name}_proj.weight"
        folder.tensors[weight] = Stored("F8_E4M3", (rows, 32), b"\x38" * rows * 32)
        folder.tensors[f"{weight}_scale_inv"] = own.reshape(-1, 1).repeat(4, axis=1)

    tensors = floats_of(folder.write(Path("m")))
    keys, values = (tensors[f"model.layers.0.self_attn.{name}_proj.weight"] for name in "kv")
    together = np.concatenate([keys.reshape(2, 12, 32), values.reshape(2, 8, 32)], axis=1)
    assert (together == scales.repeat(8, axis=1)[:, :20, None]).all()
