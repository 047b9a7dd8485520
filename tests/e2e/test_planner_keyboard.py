"""How the planner reads bytes that are not UTF-8."""


def test_a_byte_of_another_encoding_takes_no_keys_with_it(planner, tmp_path):
    planner.send("w\x1b[200~décoré\x1b[201~\x15à.yaml\x01plan\r".encode("latin-1"))
    planner.wait_for("Saved the plan")
    assert (tmp_path / "plan.yaml").exists()
