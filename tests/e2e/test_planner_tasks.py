"""Whole tasks in the planner, in a real terminal, checked against the batch commands."""

import math
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import yaml

from support.files import write_imatrix, write_safetensors
from support.programs import quantplan, quantplan_json, run


def planned(*flags):
    return quantplan_json("plan", "demo", *flags)


def exact_size(*flags):
    return f" {planned(*flags)['bytes']:,} B"


def shown_error(nmse):
    return f"{100 * math.sqrt(nmse):.2f}%"


def write_manifest(terminal, name="plan.yaml"):
    terminal.type(f"w{name}\r")
    terminal.wait_for("Saved the plan", without="modified")
    return yaml.safe_load((terminal.folder / name).read_text())


def search(terminal, text):
    terminal.type(f"/{text}\r")


def test_the_header_follows_every_change_and_undo_takes_it_back(planner):
    planner.wait_for("demo (synthetic)", "Q4_K_M → gguf", exact_size(), "bpw", "× smaller", " 0% ")
    planner.press("+", "+", "+", "-", "Space")
    changed = ["--mix-ratio", "0.1", "--exclude", "embed_tokens"]
    saving = re.compile(r"last \+[\d.]+ [KM]iB.* -0\.\d+%")
    planner.wait_for(exact_size(*changed), " 10% ", "Excluded embed_tokens", "modified", saving)
    planner.press(*"uuuuu")
    planner.wait_for(exact_size(), "Undone: Moved the mixed ratio to 5%", without="modified")
    planner.press(*"UUUUUU")
    planner.wait_for(exact_size(*changed), "nothing to redo")


def test_a_plan_leaves_as_a_manifest_a_command_or_a_file_and_all_agree(planner, tmp_path):
    search(planner, "layers.2.mlp.up")
    planner.press("t")
    planner.press("Down", "Down", "Down", "Down", "Down", "Down")
    planner.wait_for("Type of layers.2.mlp.up_proj", re.compile(r"Q8_0 .* \+\d+ KiB +~?0\.\d+%"))
    planner.press("Enter")
    planner.wait_for(re.compile(r"up_proj +Q8_0 .* rule"))
    search(planner, "layers.5.self_attn.k")
    planner.press("Space", "+", "+", "5")
    screen = planner.wait_for("mix_ratio: 0.1", "quantplan run demo")
    command = screen[screen.index("quantplan run") :].replace("\\\n", "").splitlines()[0]
    assert write_manifest(planner) == {
        "quantplan": 1,
        "model": "demo",
        "type": "Q4_K_M",
        "method": "auto",
        "mix_ratio": 0.1,
        "exclude": ["layers.5.self_attn.k_proj"],
        "set": [{"layers.2.mlp.up_proj": "Q8_0"}],
    }
    planner.type("rit's.gguf")
    planner.wait_for(re.compile(r"It needs [\d.]+ MiB, and the disk has .* free"))
    planner.press("Enter")
    planner.wait_for("Done", "llama-cli -m " + "'it'\\''s.gguf'")
    planner.press("Enter", "q")
    planner.wait_for("Try it: llama-cli", "status 0")

    quantplan("run", "plan.yaml", "-o", "manifest.gguf", cwd=tmp_path)
    quantplan(*shlex.split(command)[1:], "-o", "command.gguf", cwd=tmp_path)
    written = (tmp_path / "it's.gguf").read_bytes()
    assert written == (tmp_path / "manifest.gguf").read_bytes()
    assert written == (tmp_path / "command.gguf").read_bytes()

    planner.start("plan.yaml")
    planner.wait_for(f" {len(written):,} B", " 10% ", without="modified")


def test_settled_errors_are_those_of_the_written_file(planner, tmp_path):
    quantplan("run", "demo", "--method=rtn", "-o", tmp_path / "demo.gguf")
    compared = quantplan_json("compare", "demo", tmp_path / "demo.gguf")
    planner.resize(200, 90)
    planner.press("g", "g")
    planner.wait_for("layers.7.mlp.down_proj")
    screen = planner.settle()
    assert f"error {shown_error(compared['mean_nmse'])}" in screen
    for tensor in compared["tensors"]:
        name = tensor["name"].removeprefix("model.").removesuffix(".weight")
        error = re.search(rf"[●∙] {name} .*? ([\d.]+)% ", screen)
        assert float(error[1]) == pytest.approx(100 * math.sqrt(tensor["nmse"]), abs=0.051)
    first = compared["tensors"][0]
    planner.wait_for(f"rmse {first['rmse']:.2g}", f"cos {first['cosine']:.4f}", "outliers", "SNR")


def test_the_type_list_foresees_what_the_mixed_ratio_does_next(terminal):
    terminal.resize(120, 30)
    terminal.start("demo", "--mix-ratio", 0.2)
    terminal.wait_for("Mixed ratio")
    search(terminal, "layers.0.self_attn.o")
    terminal.press("t", "Home", "Down")
    offer = re.compile(r"IQ2_XXS +2.06 +\S+ KiB +(\S+ KiB)")
    promised = offer.search(terminal.wait_for(offer))[1]
    terminal.press("Enter")
    # The label is shortened once the error is known too.
    terminal.wait_for(re.compile(f"last (change )?{re.escape(promised)}"), "the ratio moved")


def test_a_command_too_wide_for_the_screen_can_still_be_copied(terminal, tmp_path):
    name = "it's a long name, " * 6 + "$HOME \\ too.safetensors"
    write_safetensors(tmp_path / name, {"a.weight": np.ones((2, 256), np.float32)})
    terminal.start(name, "--mix-priority", "\u202e" * 30, "--exclude", "a")
    terminal.wait_for("Mixed ratio")
    terminal.press("5", "End")
    screen = terminal.wait_for("--exclude a")
    command = re.search(r"quantplan run.*--exclude a", screen, re.DOTALL)[0]
    words = run(Path("bash"), "-c", command.replace("quantplan", "printf '%s\\n'", 1)).stdout
    assert words.splitlines() == ["run", name, "--mix-priority", "\u202e" * 30, "--exclude", "a"]


def test_exclusions_made_one_by_one_become_one_pattern(planner):
    search(planner, "down_proj")
    planner.press(*["Space", "n"] * 8)
    assert write_manifest(planner)["exclude"] == ["down_proj"]


def test_marks_subtrees_and_filters_choose_what_space_excludes(planner):
    planner.press("*", "Home", "Down", "m", "Down", "m")
    planner.wait_for("14 marked")
    planner.press("Space")
    planner.wait_for(
        exact_size("--exclude", "layers.0", "--exclude", "layers.2"), without="14 marked"
    )
    planner.press("u", "f", *"mlp", "Enter")
    planner.wait_for("Filter 'mlp': 24", without="self_attn")
    planner.press("Space")
    planner.wait_for(exact_size("--exclude", "layers.0.mlp"))
    planner.press("Escape")
    planner.wait_for("3 excluded", without="Filter")
    planner.press("Home", "Down", "Right", "Down", "Space")
    planner.wait_for("layers.0.input_layernorm is never quantized")
    planner.press("Left")
    planner.wait_for("▸ layers.0", without="input_layernorm")


def test_grouping_by_role_and_sorting_find_the_largest_and_the_worst(planner):
    tensors = planned("--method=rtn", "--measure")["tensors"]
    planner.settle()
    planner.press("g")
    planner.wait_for("▸ mlp.down_proj", without="layers.1")
    planner.press("g")
    for column, key in ("Error", "nmse"), ("Size", "bytes"):
        planner.click(column)
        top = max(tensors, key=lambda tensor, key=key: tensor[key])["name"]
        name = top.removeprefix("model.").removesuffix(".weight")
        planner.wait_for(re.compile(rf"{column}▼.*\n ● {name} "))
    planner.press("I")
    planner.wait_for(re.compile(r"Size▲.*\n ∙ .*norm "))


def test_a_trade_off_is_adopted_and_shown_against_the_pinned_plan(planner):
    planner.resize(160, 48)
    planner.press("2", "p")
    # The table gives the errors of RTN, whatever the plan's method.
    flags = ("--method", "rtn", "--measure")
    errors = {name: planned("--type", name, *flags)["mean_nmse"] for name in ("Q6_K", "Q4_1")}
    rows = [re.compile(rf" {name} +\S+ MiB +\S+ +{shown_error(e)}") for name, e in errors.items()]
    planner.wait_for(*rows, "◆ Q4_K_M", "Pinned", "Error against size", "Q2_K_S", "F32")
    # In the table, since the plot's labels come and go with the measurements.
    planner.click(re.compile(r"Q4_1 +[\d.]+ MiB"))
    planner.wait_for(re.compile(r"Q4_1: .* has less error in no more room"))
    planner.click(re.compile(r"Q6_K +[\d.]+ MiB"))
    planner.press("Enter")
    against_pin = re.compile(r"pin to now \+[\d.]+ MiB error -\d")
    planner.wait_for("Q6_K + imatrix → gguf", exact_size("--type", "Q6_K"), against_pin, "× Q4_1 ")
    planner.press("1")
    planner.wait_for(re.compile(r"embed_tokens .* Q6_K +◇"), "Q4_K in the pinned plan")
    planner.press("u", "u")
    planner.wait_for("Undone: Pinned the plan", exact_size(), without="pin to now")


def test_the_map_edits_a_cell_a_row_and_a_column(planner):
    planner.press("3", "Right", "Space")
    planner.wait_for("Excluded layers.1.self_attn.q_proj", "○ excluded")
    planner.press("Down", "Home", "Space")
    planner.wait_for("Excluded every self_attn.k_proj")
    planner.press("End", "PageUp", "t", "Home", "Down", "Enter", "v")
    planner.wait_for(re.compile(r"Type .*IQ2_XXS .*Q4_K .*BF16"))
    manifest = write_manifest(planner)
    assert manifest["exclude"] == ["k_proj", "layers.1.self_attn.q_proj"]
    assert manifest["set"] == [{"layers.7": "IQ2_XXS"}]


def test_settings_show_every_option_and_where_its_value_came_from(terminal, tmp_path):
    (tmp_path / "p.yaml").write_text("quantplan: 1\nmodel: demo\ntype: f16\n")
    terminal.start("p.yaml", "--exclude", "lm_head")
    terminal.wait_for("Mixed ratio")
    terminal.press("4")
    terminal.resize(80, 80)
    screen = terminal.wait_for(
        re.compile(r"type +F16 +p.yaml:3:7"),
        re.compile(r"exclude +lm_head +command line"),
        re.compile(r"format +gguf +default"),
        re.compile(r"imatrix +none +does not apply"),
    )
    plan_flags = quantplan("--help").stdout.split("Plan flags:")[1].split("Flags:")[0]
    for flag in re.findall(r"--([a-z-]+)", plan_flags):
        assert f"\n {flag} " in screen

    terminal.click("imatrix ")
    terminal.wait_for("It does not apply: no tensor is quantized")
    terminal.click("set  ")
    terminal.press("Enter", *"up_proj=Q9")
    terminal.wait_for("'Q9' is not a type")
    terminal.press("Enter", "BSpace", "8")
    terminal.wait_for("It matches 8 tensors")
    terminal.press("Enter", "Up", "d")
    terminal.wait_for(
        exact_size("--type", "F16", "--set", "up_proj=Q8_0"), re.compile("Q8_0 +planner")
    )


def test_an_importance_matrix_is_chosen_with_completion_and_changes_the_error(planner, tmp_path):
    importance = np.where(np.arange(512) % 8 == 0, 100.0, 1.0)
    names = [f"blk.{block}.ffn_up.weight" for block in range(8)]
    matrix = write_imatrix(tmp_path / "importance.gguf", dict.fromkeys(names, importance))
    weighted = shown_error(planned("--imatrix", matrix, "--measure")["mean_nmse"])
    assert f"error {weighted}" not in planner.settle()
    planner.resize(80, 60)
    planner.press("4")
    planner.click("imatrix   ")
    planner.press("Enter", *"imp", "Tab")
    planner.wait_for("> importance.gguf")
    planner.press("Enter")
    planner.wait_for(f"error {weighted}", "! 1 warning")
    planner.press("!")
    planner.wait_for("covers 8 of")


def test_a_corrupt_model_can_be_browsed_but_not_converted(terminal, tmp_path):
    good = np.random.default_rng(0).standard_normal((64, 256), np.float32)
    bad = good.copy()
    bad[3, 7] = np.nan
    write_safetensors(tmp_path / "m.safetensors", {"a.weight": good, "\x1b[2J.weight": bad})
    terminal.start("m.safetensors")
    terminal.wait_for(re.compile(r"\\x1b\[2J +Q4_K .* bad"), re.compile(r"● a +Q4_K .* \d\.\d\d%"))
    terminal.press("r")
    terminal.wait_for("NaN", "[3, 7]")


def test_the_picker_lists_folders_the_hub_cache_and_recent_plans(terminal, tmp_path):
    weights = {"a.weight": np.ones((8, 256), np.float32)}
    repository = tmp_path / "huggingface/hub/models--owner--tiny"
    for folder in repository / "snapshots/abc", repository / "refs", tmp_path / "deep/local":
        folder.mkdir(parents=True)
    (repository / "refs/main").write_text("abc")
    write_safetensors(repository / "snapshots/abc/model.safetensors", weights)
    write_safetensors(tmp_path / "deep/local/model.safetensors", weights)
    (tmp_path / "broken.gguf").write_text("nothing")

    terminal.start("--type", "Q8_0")
    terminal.wait_for(re.compile(r"owner/tiny +Hugging Face cache"), "demo", "deep/")
    terminal.type("broken\r")
    terminal.wait_for("That did not work", "broken.gguf")
    terminal.press("Enter", "C-u", *"owner/ti", "Enter")
    terminal.wait_for("quantplan  tiny", "Q8_0 → gguf")
    write_manifest(terminal, "mine.yaml")
    terminal.press("o", *"dee", "Enter", "Enter")
    terminal.wait_for("quantplan  local", "Q4_K_M → gguf")
    terminal.press("o")
    terminal.wait_for(re.compile(r"mine.yaml +recent plan"))
    terminal.press("Enter")
    terminal.wait_for("quantplan  tiny", "Q8_0 → gguf")
