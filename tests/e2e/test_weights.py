"""Weights and importance matrices of the kinds that have broken other quantizers."""

from pathlib import Path

import numpy as np
import pytest

from support.batch import (
    BLOCK_TYPES,
    DOWN,
    UP,
    by_name,
    gguf_model,
    noise,
    refusal,
    written,
)
from support.files import Stored, bf16, read_gguf, stored, write_gguf, write_imatrix
from support.folders import tiny_llama
from support.programs import quantplan, quantplan_json, warned

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

EXPERTS = "blk.0.ffn_up_exps.weight"


def converted(*arguments):
    written(*arguments)
    return read_gguf(Path("out.gguf")).tensors


def each_type(weights):
    """A model with the same weights once for each block type, and the rules that assign them."""
    model = gguf_model({f"blk.0.{name}.weight": weights for name in BLOCK_TYPES})
    return [model, *(f"--set={name}={name}" for name in BLOCK_TYPES)]


def round_trip(*arguments):
    written(*arguments)
    Path("out.gguf").rename("quantized.gguf")
    return [tensor.array() for tensor in converted("quantized.gguf", "--type", "F32").values()]


@pytest.mark.parametrize("flags", [[], ["--type", "F32"], ["--exclude", "ffn_up"]])
def test_nan_and_infinity_are_counted_and_located(flags):
    weights = noise(1100, 256)
    weights[600, 17], weights[601, 0], weights[1099, 255] = np.nan, np.inf, -np.inf
    model = gguf_model({UP: weights})
    for command in (
        ["run", model, *flags],
        ["plan", model, "--measure"],
        ["compare", model, model],
    ):
        assert f"{UP} holds 3 NaN or infinite values, the first at [600, 17]" in refusal(*command)
    assert UP in quantplan("plan", model).stdout and UP in quantplan("inspect", model).stdout


def test_a_nan_is_located_in_the_sources_order_of_rows():
    folder, name = tiny_llama(), "model.layers.1.self_attn.q_proj.weight"
    folder.tensors[name][1, 5] = np.nan
    message = refusal("run", folder.write(Path("llama")))
    assert f"{name} holds 1 NaN or infinite value, the first at [1, 5]" in message


def test_zeros_stay_zeros_and_tiny_values_stay_finite():
    weights = noise(5, 512)
    weights[0] = weights[1, :256] = 0
    weights[2:] *= np.array([[1e-20], [1e-30], [1e-42]], np.float32)
    for decoded in round_trip(*each_type(weights)):
        assert not decoded[0].any() and not decoded[1, :256].any()
        assert np.abs(decoded[2:]).max() < 1e-6
        assert np.corrcoef(decoded[1], weights[1])[0, 1] > 0.9


def test_values_beyond_f16_never_pass_through_it():
    source = bf16(noise(4, 256) * np.float32(1e5))
    model = gguf_model({UP: source})
    assert np.array_equal(converted(model, "--type", "F32")[UP].array(), source.array())
    [decoded] = round_trip(model, "--type", "Q8_0")
    assert np.abs(decoded - source.array()).max() < 2000
    message = refusal("run", model, "--type", "F16")
    assert UP in message and "65504" in message and "BF16" in message


def test_a_scale_beyond_f16_is_refused_with_a_way_out():
    source = bf16(noise(4, 256) * np.float32(1e12))
    model = gguf_model({UP: source})
    for name in set(BLOCK_TYPES) - {"MXFP4"}:  # whose scales reach 2^127
        assert f"{name} holds at most" in refusal("run", model, "--set", f"ffn_up={name}")
    assert converted(model, "--set", "ffn_up=BF16")[UP] == source


def test_rules_and_the_ratio_leave_carried_tensors_alone():
    carried = {
        "blk.0.ssm_conv1d.weight": noise(4, 256),
        "blk.0.positions.weight": np.arange(512, dtype="<i4").reshape(2, 256),
        "blk.0.scale": noise(1),
        "blk.0.empty.weight": noise(0, 256),
    }
    model = gguf_model(carried | {UP: noise(2, 256)})
    tensors = converted(model, "--set", "blk.0=Q2_K", "--mix-ratio", 1, "--measure")
    assert tensors.pop(UP).type == "Q2_K"
    assert tensors == {name: stored(values) for name, values in carried.items()}


def test_a_type_with_no_decoder_can_be_copied():
    codes = Stored("Q8_K", (2, 256), bytes(range(146)) * 4)
    model = gguf_model({UP: codes, DOWN: noise(2, 256)})
    assert converted(model, "--exclude", "ffn_up")[UP] == codes


def test_zero_importance_does_not_erase_weights():
    flags = each_type(noise(16, 512))
    plain = by_name(quantplan_json("plan", *flags, "--measure"), "nmse")
    for importance in (
        np.zeros(512),
        np.repeat([0.0, 1.0], 256),
        np.tile([0.0] * 32 + [1] * 32, 8),
    ):
        imatrix = write_imatrix(Path("i.gguf"), dict.fromkeys(plain, importance))
        report = quantplan_json("plan", *flags, "--measure", "--imatrix", imatrix)
        for name, nmse in by_name(report, "nmse").items():
            assert nmse < 1.5 * plain[name], name


@pytest.mark.parametrize("layout", ["gguf", "legacy"])
def test_an_unusable_importance_matrix_is_refused_before_converting(layout):
    model = gguf_model({UP: noise(2, 256)})
    for entries, words in [
        ({UP: np.full(256, np.nan)}, f"{UP} holds a NaN"),
        ({UP: np.ones(128)}, f"{UP} has 128 values, but the tensor needs 256"),
        ({DOWN: np.ones(256)}, "no entry names a tensor of m.gguf"),
    ]:
        imatrix = write_imatrix(Path("i.dat"), entries, layout)
        assert words in refusal("plan", model, "--imatrix", imatrix)


def test_a_layer_without_importance_is_rounded_plainly_and_reported():
    model = gguf_model({UP: noise(8, 256), DOWN: noise(8, 256)})
    imatrix = write_imatrix(Path("i.gguf"), {UP: noise(256) ** 4})
    plain, weighted = converted(model), converted(model, "--imatrix", imatrix)
    assert weighted[DOWN] == plain[DOWN] and weighted[UP] != plain[UP]
    warning = warned("plan", model, "--imatrix", imatrix)["imatrix-incomplete"]
    assert "1 of 2" in warning and DOWN in warning

    assert converted(model, "--imatrix", imatrix, "--method", "rtn") == plain
    assert "--imatrix" in warned("plan", model, "--imatrix", imatrix, "--method=rtn")["no-effect"]
    assert "--imatrix FILE" in refusal("plan", model, "--method", "imatrix", status=2)


def test_each_expert_has_its_own_importance_and_unreached_ones_are_reported():
    # Slices of 512 rows begin and end inside the experts.
    weights, importance = noise(3, 300, 256), noise(3, 256, seed=1) ** 4
    counts = np.array([[1], [0], [1]], "<f4")
    entries = {f"{EXPERTS}.in_sum2": importance * counts, f"{EXPERTS}.counts": counts}
    flags = [gguf_model({EXPERTS: weights}), "--imatrix", write_gguf(Path("i.gguf"), {}, entries)]
    together = converted(*flags)[EXPERTS].data
    warning = warned("plan", *flags)["unreached-experts"]
    assert "1 of 3 experts" in warning and EXPERTS in warning

    importance[1] = 1
    names = [f"blk.{i}.ffn_up.weight" for i in range(3)]
    model = gguf_model(dict(zip(names, weights, strict=True)))
    imatrix = write_imatrix(Path("i.gguf"), dict(zip(names, importance, strict=True)))
    assert together == b"".join(t.data for t in converted(model, "--imatrix", imatrix).values())
