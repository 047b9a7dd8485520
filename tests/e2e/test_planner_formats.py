"""The planner on the formats built on safetensors."""

import re

from support.batch import noise
from support.files import write_safetensors
from support.folders import tiny_llama
from support.programs import quantplan_json


def size_of(*flags):
    return f"{quantplan_json('plan', *flags)['bytes']:,} B"


def start_wide(terminal, *arguments):
    terminal.start(*arguments)
    terminal.wait_for("Mixed ratio")
    terminal.resize(140, 40)


def test_a_type_changes_the_format_and_the_folder_is_what_was_shown(terminal, tmp_path):
    start_wide(terminal, "demo")
    terminal.press("T", "End")
    terminal.wait_for("int8_convrot")
    terminal.click("int4  ")
    terminal.press("Enter")
    terminal.wait_for("int4 → compressed-tensors", size_of("demo", "--type", "int4"))
    terminal.press("/", *"0.self_attn.k_proj", "Enter", "Space")
    flags = ["demo", "--type", "int4", "--exclude", "layers.0.self_attn.k_proj"]
    terminal.wait_for("what vLLM fuses with it", size_of(*flags))
    terminal.press("r")
    terminal.wait_for("> demo-int4", "The folder loads in")
    terminal.press("Enter")
    terminal.wait_for("Wrote demo-int4")
    written = tmp_path / "demo-int4/model.safetensors"
    assert f"{written.stat().st_size:,} B" == size_of(*flags)
    terminal.press("Escape")
    terminal.wait_for("q quit", without="Try it:")
    terminal.press("u", "u")
    terminal.wait_for("Q4_K_M + imatrix → gguf", size_of("demo"))


def test_the_spelling_of_nvfp4_chooses_its_format(terminal):
    start_wide(terminal, "demo", "--type", "nvfp4")
    terminal.wait_for("nvfp4 → compressed-tensors", size_of("demo", "--type", "nvfp4"))
    terminal.press("T")
    terminal.click("NVFP4  ")
    terminal.press("Enter")
    terminal.wait_for("NVFP4 + imatrix → gguf", size_of("demo", "--type", "NVFP4"))


def test_the_error_order_settles_on_what_batch_chooses(terminal):
    flags = ["demo", "--type", "affine4", "--mix-ratio", "0.3", "--mix-order", "error"]
    start_wide(terminal, *flags)
    error = quantplan_json("plan", *flags, "--measure")["mean_nmse"] ** 0.5
    terminal.wait_for(size_of(*flags), f"error {100 * error:.3g}%")


def test_every_screen_works_on_a_comfyui_checkpoint(terminal, tmp_path):
    roles = ["self_attn.q", "self_attn.o", "ffn.0"]
    tensors = {f"blocks.{n}.{role}.weight": noise(64, 256) for n in range(4) for role in roles}
    for name in ("patch_embedding", "time_projection.1", "text_embedding.0"):
        tensors[f"{name}.weight"] = noise(64, 256)
    flags = [write_safetensors(tmp_path / "wan.safetensors", tensors), "--type", "w4a8_mixed"]
    start_wide(terminal, *flags)
    terminal.wait_for(
        "w4a8_mixed → comfyui", "3 of 12 matrices raised", size_of(*flags), "blocks.3"
    )
    terminal.wait_for("family: wan · ", "Family wan. Its names contain")
    terminal.press("2")
    terminal.wait_for("int4_full", "w6a8", "int8_convrot", without="Q4_K_M")
    terminal.press("3")
    terminal.wait_for(*roles)
    terminal.press("4")
    terminal.click("family ")
    terminal.wait_for(re.compile("wan: .*time_projection"))
    terminal.press("5")
    terminal.wait_for("type: w4a8_mixed")


def test_the_planner_starts_in_a_format_that_suits_the_model(terminal, tmp_path):
    folder = tiny_llama(width=64)
    folder.config["model_type"] = "olmo"
    terminal.start(folder.write(tmp_path / "olmo"))
    terminal.wait_for("int4 → compressed-tensors")
    terminal.press("q")
    terminal.wait_for("status 0")
    layers = {f"{name}.weight": noise(64, 256) for name in ["time_in.in_layer", "blocks.0.mlp"]}
    terminal.start(write_safetensors(tmp_path / "image.safetensors", layers))
    terminal.wait_for("int8_convrot → comfyui")


def test_a_narrow_table_tells_the_affine_types_apart(terminal):
    terminal.start("demo", "--type", "affine4", "--set", "q_proj=affine8")
    terminal.wait_for(re.compile("q_proj +affine8"), re.compile("k_proj +affine4"))
