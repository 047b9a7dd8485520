"""Budgets, sensitivity and predictions in the planner, checked against the batch commands."""

import re

import pytest
import yaml

from support.folders import tiny_llama
from support.programs import quantplan, quantplan_json

PREDICTED = re.compile(r"KLD ≈([\d.]+) predicted")
MEASURED = re.compile(r"KLD ([\d.]+)(?![\d.]| stale)  ")
BY_ERROR = "by weight error and a prior"


@pytest.fixture
def model(tmp_path):
    folder = tiny_llama(blocks=2, width=64)
    folder.tensors["model.norm.weight"] *= 30
    return folder.write(tmp_path / "model")


@pytest.fixture
def batch(tmp_path):
    """Shares the planner's cache."""
    cache = {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    return lambda *arguments: quantplan_json(*arguments, env=cache)


def start(terminal, *arguments):
    """Wide enough for the exact size."""
    terminal.resize(132, 36)
    terminal.start(*arguments, "--threads", 2)
    terminal.wait_for("Mixed ratio")


def exact(report):
    return f" {report['bytes']:,} B"


def shown_bytes(screen):
    return int(re.search(r" ([\d,]+) B ", screen.splitlines()[1])[1].replace(",", ""))


def saved(terminal):
    terminal.type("wplan.yaml\r")
    terminal.wait_for("Saved the plan", without="modified")
    return yaml.safe_load((terminal.folder / "plan.yaml").read_text())


def test_a_long_refusal_is_shown_to_its_way_out(terminal, model):
    start(terminal, model.rename(model.with_name("long" * 30)))
    terminal.type("bfit 1kB")
    terminal.wait_for("little", "--cache-type", "less")


def test_the_list_of_types_promises_no_other_size_of_file_under_a_budget(terminal, model):
    start(terminal, model, "--size", "90KiB")
    terminal.type("/ffn_down\rt")
    terminal.wait_for("as the budget decides", re.compile(r"Size +Change +Error"))


def test_the_slider_takes_keys_clicks_and_text_and_undo_takes_it_back(terminal, model, batch):
    def shows(label, *flags):
        terminal.wait_for(f" {label} ►", exact(batch("plan", model, *flags)), without="provisional")

    start(terminal, model)
    terminal.type("b1000\r")
    terminal.wait_for("is too little")
    terminal.press("C-u", "x")
    terminal.wait_for("It can be a size")
    terminal.type("\x1590KiB\r")
    shows("90KiB", "--size", "90KiB")
    terminal.wait_for(BY_ERROR, "budget")
    terminal.press("]", "]", "[", "}")
    shows("92.2KiB", "--size", "92.2KiB")
    terminal.type("b6 bpw\r]")
    shows("6.2 bpw", "--bpw", "6.2")
    terminal.press(*"[" * 25)
    terminal.wait_for("No mix is smaller than")
    terminal.mouse(0, terminal.screen().splitlines()[3].rindex("░"), 3)
    terminal.wait_for("█" * 20, "error 0%")
    terminal.press("]")
    terminal.wait_for("No mix needs more than")
    terminal.type("bfit 1GiB")
    terminal.wait_for("llama.cpp adds")
    terminal.type("\r")
    terminal.wait_for("fit 1GiB ►", re.compile(r"context \d+ leaves"))
    terminal.press("+")
    terminal.wait_for(" 5% ►", " off ►", "turned the budget off")
    terminal.press("u", "B")
    shows("off")
    terminal.press("u")
    assert saved(terminal) == {
        "quantplan": 1,
        "model": "model",
        "format": "gguf",
        "fit": "1GiB",
        "method": "auto",
    }


def test_the_final_mix_is_the_one_that_a_run_writes(terminal, model, tmp_path):
    start(terminal, model, "--size", "80KiB", "--samples", 1)
    terminal.wait_for(BY_ERROR)
    terminal.press("S")
    screen = terminal.wait_for("used  by sensitivity", PREDICTED, "+ imatrix")
    assert saved(terminal)["size"] == "80KiB"
    terminal.type("rplanner.gguf\r")
    terminal.wait_for("Try it")
    cold = {"XDG_CACHE_HOME": str(tmp_path / "cold")}
    quantplan("run", tmp_path / "plan.yaml", "-o", tmp_path / "batch.gguf", env=cold)
    written = (tmp_path / "batch.gguf").read_bytes()
    assert (tmp_path / "planner.gguf").read_bytes() == written
    assert shown_bytes(screen) == len(written)


def test_cached_sensitivity_predicts_everywhere_and_a_measurement_scales_it(terminal, model, batch):
    """Each digit is a token. The windows that K reads are unlike the one for sensitivity."""
    text = terminal.folder / "text.txt"
    text.write_text("1" * 512 + "23456789" * 576)
    flags = (model, "--calibration", text, "--samples", 1)
    report = batch("plan", *flags, "--size", "80KiB")
    start(terminal, *flags)
    terminal.wait_for(PREDICTED, "Predicted KLD", "% of the plan's", "KLD in", " off ►")
    terminal.press("3", "v", "v", "v")
    terminal.wait_for(re.compile(r"Predicted KLD +≈"))
    terminal.type("b80KiB\r")
    predicted = float(PREDICTED.search(terminal.wait_for(exact(report), PREDICTED))[1])
    assert predicted == pytest.approx(report["predicted_kld"], rel=0.05)

    terminal.press("K")
    measured = float(MEASURED.search(terminal.wait_for(MEASURED, without="predicted"))[1])
    smaller = batch("plan", *flags, "--size", "76KiB")
    terminal.type("b76KiB\r")
    scaled = float(
        PREDICTED.search(terminal.wait_for(exact(smaller), PREDICTED, without="if imatrix"))[1]
    )
    growth = smaller["predicted_kld"] / report["predicted_kld"]
    assert abs(measured / predicted - 1) > 0.1, "the test could not tell the two scales apart"
    assert scaled == pytest.approx(measured * growth, rel=0.05)


def test_a_pinned_plan_of_another_method_is_compared_on_the_same_scale(terminal, model, batch):
    text = terminal.folder / "text.txt"
    text.write_text("1" * 512 + "23456789" * 576)
    flags = (model, "--calibration", text, "--samples", 1)
    report = batch("plan", *flags, "--size", "80KiB")
    start(terminal, *flags, "--type", "Q8_0")
    terminal.wait_for(PREDICTED, "if imatrix")
    terminal.type("pb80KiB\r")
    against_the_pin = re.compile(r" pin .*≈KLD (\S+)")
    screen = terminal.wait_for(exact(report), PREDICTED, against_the_pin)
    terminal.press("K")
    after = terminal.wait_for(MEASURED, against_the_pin, without="predicted")
    rescaling = float(MEASURED.search(after)[1]) / float(PREDICTED.search(screen)[1])
    assert abs(rescaling - 1) > 0.1, "the test could not tell the two scales apart"
    assert against_the_pin.search(after)[1] == against_the_pin.search(screen)[1]


def test_a_best_mix_and_the_best_changes_can_be_adopted(terminal, model, batch):
    flags = (model, "--method", "imatrix", "--samples", 1)
    start(terminal, *flags)
    terminal.press("c")
    terminal.wait_for("Measured the sensitivity")
    terminal.press("2")
    second_mix = re.compile(r"▪ Mix .*?▪ Mix (\w+)", re.DOTALL)
    screen = terminal.wait_for(
        "▪ best mix", "the best mix of that size has", second_mix, without=" …"
    )
    size = second_mix.search(screen)[1]
    terminal.click(f"Mix {size}")
    terminal.press("Enter")
    before = terminal.wait_for(f" {size} ►", exact(batch("plan", *flags, "--size", size)))

    terminal.press("c")
    menu = terminal.wait_for("The best changes, by predicted KL divergence", "All 8 of them")
    layer, kind = re.search(r"│ (\S+) +\w+ → (\w+) ", menu).groups()
    terminal.press("Enter")
    after = terminal.wait_for(f"Raised {layer} to {kind}", re.compile(r"≈KLD -\d"))
    assert shown_bytes(after) > shown_bytes(before)
    saved(terminal)
    report = batch("plan", terminal.folder / "plan.yaml")
    assert report["bytes"] == shown_bytes(after)
    assert [row["type"] for row in report["tensors"] if row["reason"] == "rule"] == [kind]


def test_a_provisional_mix_says_so_and_its_measuring_can_be_cancelled(terminal):
    terminal.start("demo", "--bpw", 5, "--calibration", "built-in", "--threads", 1)
    terminal.wait_for("provisional", re.compile(r"ensitivity \d+%"))
    terminal.press("S")
    terminal.wait_for("Stopped measuring the sensitivity", "S measures")
    terminal.resize(132, 36)
    terminal.press("]")
    by_error = quantplan_json("plan", "demo", "--bpw", 5.2)
    terminal.wait_for("5.2 bpw ►  provisional, by weight error; S measures", exact(by_error))
    terminal.press("r")
    terminal.wait_for("That needs the sensitivity", re.compile(r"ensitivity \d+%"))
    terminal.press("q", "y")
    terminal.wait_for("status 0")


def test_a_model_without_calibration_support_goes_by_weight_error(terminal, model):
    (model / "config.json").unlink()
    start(terminal, model / "model.safetensors")
    terminal.press("[")
    terminal.wait_for("The model does not support calibration", BY_ERROR)
    terminal.press("S")
    # The path's length decides where the lines break.
    terminal.wait_for("architecture", "sensitivity", "measured,")
    terminal.press("Escape")
    terminal.wait_for("q quit")
    terminal.press("c")
    terminal.wait_for("The best changes, " + BY_ERROR, without="KLD ≈")


@pytest.mark.parametrize(("method", "row"), [("gptq", 4), ("qat", 5), ("best", 6)])
def test_a_calibrated_method_is_chosen_in_settings_and_run(terminal, model, tmp_path, method, row):
    flags = (model, "--type", "Q4_0", "--samples", 2)
    start(terminal, *flags)
    terminal.resize(132, 60)
    terminal.press("4")
    terminal.click(" method  ")
    terminal.press("Enter", *["Down"] * row, "Enter")
    terminal.wait_for(f"Q4_0 + {method} → gguf", "RTN error", "for round-to-nearest")
    terminal.type("rplanner.gguf\r")
    terminal.wait_for("Try it")
    cache = {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    quantplan("run", *flags, "--method", method, "-o", tmp_path / "batch.gguf", env=cache)
    assert (tmp_path / "planner.gguf").read_bytes() == (tmp_path / "batch.gguf").read_bytes()
