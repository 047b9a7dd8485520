"""The planner with several types at once."""

from support.folders import tiny_llama


def start(terminal):
    model = tiny_llama(width=64).write(terminal.folder / "m")
    terminal.start(model, "--type=Q4_0,Q5_0,Q8_0", "-o", "{type}.gguf")
    terminal.wait_for("Mixed ratio")


def test_it_names_every_file_that_it_would_replace(terminal):
    for name in ("Q4_0.gguf", "Q8_0.gguf"):
        (terminal.folder / name).write_text("mine")
    start(terminal)
    terminal.press("r", "Enter")
    terminal.wait_for("Replace these 2: Q4_0.gguf, Q8_0.gguf?")
    assert (terminal.folder / "Q8_0.gguf").read_text() == "mine"


def test_it_saves_no_manifest_that_a_run_would_refuse(terminal):
    start(terminal)
    terminal.type("b80KiB\rw")
    terminal.wait_for("That did not work", "chooses the types itself")
    terminal.type("\ruwplan.yaml\r")
    terminal.wait_for("Saved the plan")
    assert "80KiB" not in (terminal.folder / "plan.yaml").read_text()
