"""The planner's error estimates on a real model."""

import pytest

from support.preview import preview_errors, share_within
from support.programs import RTN, quantplan, quantplan_json, real_model


@pytest.mark.parametrize("size, preset", [("135M", "IQ4_XS"), ("360M", "Q4_K_M")])
def test_estimates_are_close_and_settle_on_the_error_of_the_file(tmp_path, size, preset):
    model = real_model(f"HuggingFaceTB/SmolLM2-{size}-Instruct")
    errors = preview_errors(model, preset)
    assert sum(error.estimate != error.settled for error in errors.values()) > 80
    assert share_within(errors, 0.05) >= 0.95

    quantplan("run", model, "--type", preset, *RTN, "-o", tmp_path / "model.gguf")
    compared = quantplan_json("compare", model, tmp_path / "model.gguf")["tensors"]
    in_file = {tensor["name"]: tensor["nmse"] for tensor in compared}
    settled = {name: error.settled for name, error in errors.items()}
    assert settled == pytest.approx(in_file, rel=1e-9)
