"""The planner's figures on a real model."""

import pytest

from support.preview import preview_figures, share_within
from support.programs import RTN, quantplan, quantplan_json, real_model


@pytest.mark.parametrize("size, preset", [("135M", "IQ4_XS"), ("360M", "Q4_K_M")])
def test_estimates_are_close_and_settle_on_the_error_of_the_file(tmp_path, size, preset):
    model = real_model(f"HuggingFaceTB/SmolLM2-{size}-Instruct")
    figures = preview_figures(model, preset)
    assert sum(figure.estimate != figure.settled for figure in figures.values()) > 80
    assert share_within(figures, 0.05) >= 0.95

    quantplan("run", model, "--type", preset, *RTN, "-o", tmp_path / "model.gguf")
    compared = quantplan_json("compare", model, tmp_path / "model.gguf")["tensors"]
    in_file = {tensor["name"]: tensor["nmse"] for tensor in compared}
    settled = {name: figure.settled for name, figure in figures.items()}
    assert settled == pytest.approx(in_file, rel=1e-9)
