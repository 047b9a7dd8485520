"""Shards, parts, several types in one run, and reuse of an earlier output."""

import json
import os
import re
import resource
import shutil
from pathlib import Path

import jsonschema
import pytest
import yaml

from support.batch import by_name, imatrix_for, llama_folder, refusal, written
from support.files import files_of, read_gguf
from support.programs import QUANTPLAN, ROOT, quantplan, quantplan_json, run, warned, warnings_of

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def llama(in_scratch_folder):
    return llama_folder()


@pytest.mark.parametrize("cut", [("--split-size", "1MB"), ("--shards", 3)])
def test_gguf_shards_hold_the_model_at_the_planned_size(llama, cut):
    report = quantplan_json("run", llama, "--type=F32", *cut, "-o", "p.gguf")
    count = report["shards"]
    paths = [Path(f"p-{i + 1:05}-of-{count:05}.gguf") for i in range(count)]
    assert count >= 3 and sorted(Path().glob("p*")) == paths and report["output"] == str(paths[0])
    assert sum(path.stat().st_size for path in paths) == report["bytes"]
    for number, path in enumerate(paths):
        keys = read_gguf(path).metadata
        assert (keys["split.no"], keys["split.count"]) == (number, count)
        assert keys["split.tensors.count"] == len(report["tensors"])
    assert written(paths[1], "--type=F32") == written(llama, "--type=F32")
    assert "--force" in refusal("run", llama, "--type=F32", *cut, "-o", "p.gguf")


def test_every_tensor_can_have_a_shard(llama):
    count = len(quantplan_json("plan", llama)["tensors"])
    assert quantplan_json("run", llama, "--shards", count, "-o", "p.gguf")["shards"] == count
    assert "too few" in refusal("plan", llama, "--shards", count + 1)


def test_more_shards_than_may_be_open_name_the_way_out(llama):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (20, 20))

    assert "ulimit -n" in refusal("run", llama, "--shards=20", preexec_fn=limit)


def test_a_shard_is_never_the_source(llama):
    quantplan("run", llama, "--shards=2", "-o", "p.gguf")
    source = "p-00001-of-00002.gguf"
    assert "never replaced" in refusal("run", source, "--part=2/2", "-o", "p.gguf", "--force")


@pytest.mark.parametrize(("flags", "name"), [((), "p.gguf"), (("--type=int4",), "")])
def test_parts_in_any_order_are_the_shards_of_one_run(llama, flags, name):
    flags = flags or ("--imatrix", imatrix_for(llama))
    quantplan("run", llama, *flags, "--shards=3", "--parents", "-o", f"whole/{name}")
    for part in (3, 1, 2):
        command = ("run", llama, *flags, f"--part={part}/3", "--parents", "-o", f"parts/{name}")
        report = quantplan_json(*command)
        assert Path(report["output"]).stat().st_size == report["part"]["bytes"]
    assert files_of("parts") == files_of("whole")
    assert "--force" in refusal(*command)


@pytest.mark.parametrize(
    ("before", "after", "stale"),
    [
        ((), ("--shards=2",), "p.gguf"),
        (("--shards=3",), ("--shards=2",), "p-00001-of-00003.gguf"),
        (("--shards=3",), (), "p-00001-of-00003.gguf"),
    ],
)
def test_an_earlier_output_that_is_cut_differently_is_pointed_out(llama, before, after, stale):
    command = ("run", llama, "--type=Q8_0", "-o")
    quantplan(*command, "pp.gguf", "--shards=4")
    for _ in range(2):
        assert quantplan_json(*command, "p.gguf", *before, "--force")["warnings"] == []
    report = quantplan_json(*command, "p.gguf", *after)
    assert report["warning_ids"] == ["other-shards-stay"]
    assert report["warnings"][0].startswith(f"{stale}: ") and Path(stale).exists()


@pytest.mark.parametrize(
    ("ours", "theirs", "output"), [("Q4_0", "IQ4_NL", "p.gguf"), ("int4", "int8", "p")]
)
def test_a_part_of_another_plan_is_pointed_out(llama, ours, theirs, output):
    def warnings(preset, part, *flags):
        plan = (llama, "--type", preset, "--part", part, "-o", output)
        return warned("run", *plan, *flags)

    assert not warnings(theirs, "2/3")
    [(identifier, warning)] = warnings(ours, "1/3").items()
    assert identifier == "part-of-other-plan" and "\n" not in warning
    assert "-00002-of-00003" in warning and "--part 2/3 --force" in warning
    assert warnings(ours, "2/3", "--force") == warnings(ours, "3/3") == {}


def test_a_type_that_replaces_another_is_pointed_out_where_the_name_suggests_both(llama):
    command = ("run", llama, "--type=Q4_0", "--type=Q8_0", "-o")
    report = quantplan_json(*command, "{type}.gguf")
    assert (
        report["warning_ids"] == ["type-replaced"] and "--type Q4_0,Q8_0" in report["warnings"][0]
    )
    assert quantplan_json(*command, "one.gguf")["warnings"] == []


@pytest.mark.parametrize("tied", [False, True])
def test_a_publishers_own_name_for_a_mix_is_told_its_flags(tied):
    model = llama_folder(tied=tied)
    flags = refusal("plan", model, "--type=Q4_K_L", status=2).split("usually")[1].split()
    report = quantplan_json("plan", model, *flags)
    raised = {tensor["target_name"] for tensor in report["tensors"] if tensor["type"] == "Q8_0"}
    assert raised == {"token_embd.weight", *["output.weight"] * (not tied)}
    assert report["type"] == "Q4_K_M" and report["warnings"] == []
    for name in ("Q4_K_XL", "ud-iq2_m"):
        assert "--size" in refusal("plan", model, "--type", name, status=2)


def test_a_new_folder_may_be_named_with_a_final_dot(llama):
    assert "name a file in it" in refusal("run", llama, "--parents", "-o", "new/.")
    assert os.listdir() == ["llama"]
    quantplan("run", llama, "--type=int4", "--parents", "-o", "new/.")
    quantplan("run", llama, "--type=int4", "-o", "plain")
    assert files_of("new") == files_of("plain")


def test_parents_is_advised_only_where_it_helps(llama):
    quantplan("run", llama, "--type=F16", "-o", "m.gguf")
    words = ("m.gguf", "new/q.gguf", "Q8_0")
    assert "--parents" in refusal("llama-quantize", *words)
    quantplan("llama-quantize", "--parents", *words)
    assert Path("new/q.gguf").exists()
    for command, output in ("calibrate", "missing/i.gguf"), ("plan", "missing/plan.yaml"):
        assert refusal(command, llama, "-o", output).strip().endswith("create it first")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--part=4/3",), "K from 1 to N"),
        (("--part=1/2", "--shards=3"), "disagree"),
        (("--part=1/2", "--type=F32", "--split-size=1MB"), "makes"),
        (("--part=1/2", "--method=gptq"), "each block on the results of those before"),
        (
            ("--part=1/2", "--type=int8", "-o", "one.safetensors", "--format=safetensors"),
            "no parts",
        ),
        (("--type=Q4_0,Q8_0", "-o", "one.gguf"), "put {type} in its name"),
        (("--type=Q4_0,q4_0",), "twice"),
        (("--type=Q4_0,int4",), "different formats"),
        (("--type=Q4_0,Q9_0",), "Q9_0"),
        (("--type", "Q4_0", "Q8_0"), "as in --type Q4_0,Q8_0"),
        (("--split-size=48G",), "48GB or 48GiB"),
        (("--type=Q4_0,Q8_0", "--bpw=5"), "makes one output"),
    ],
)
def test_what_cannot_be_shared_out_says_why(llama, flags, words):
    done = quantplan("run", llama, *flags, status=2)
    assert words in done.stderr and os.listdir() == ["llama"]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("also_type: [q4_0]", "4:13: the types come to Q4_0 twice"),
        ("also_type: [int4]", "4:13: Q4_0 and int4 are for different formats"),
        ("output: one.gguf\nalso_type: [Q8_0]", "4:9: one.gguf: would be the output of every type"),
        ("shards: 900", "4:9: llama has 21 tensors"),
        ("shards: 2\nsplit_size: 1GB", "4:9: --split-size 1GB makes 1 shard"),
    ],
)
def test_a_manifests_mistake_is_a_failure_with_its_place(llama, keys, words):
    Path("plan.yaml").write_text(f"quantplan: 1\nmodel: llama\ntype: Q4_0\n{keys}\n")
    assert refusal("run", "plan.yaml").startswith(f"plan.yaml:{words}")


def test_types_that_are_refused_are_not_saved(llama):
    assert "twice" in refusal("plan", llama, "--type=Q4_0,q4_0", "-o", "plan.yaml", status=2)


def test_parts_take_a_measured_budget_only_from_the_cache():
    plan = (llama_folder(width=64), "--bpw=7", "--calibration=built-in", "--samples=1")
    assert "first run quantplan plan" in refusal("run", *plan, "--part=1/2")
    planned = quantplan_json("plan", *plan, "--shards=2")
    assert by_name(quantplan_json("run", *plan, "--part=1/2"), "type") == by_name(planned, "type")


@pytest.mark.parametrize("method", ["rtn", "imatrix", "awq"])
def test_several_types_are_each_as_if_made_alone(method):
    plan = (llama_folder(width=64), "--method", method, *["--samples=1"] * (method != "rtn"))
    types = ["Q4_0", "F16", "Q8_0"][:: 1 if method == "rtn" else 2]
    report = quantplan_json("run", *plan, "--type", ",".join(types), "-o", "m-{type}.gguf")
    for name, output in zip(types, report["outputs"], strict=True):
        alone = quantplan_json("run", *plan, "--type", name, "--measure", "-o", "alone.gguf", "-f")
        assert Path(f"m-{name}.gguf").read_bytes() == Path("alone.gguf").read_bytes()
        assert by_name(output, "nmse") == pytest.approx(by_name(alone, "nmse"))


def test_several_folders_end_with_a_table_for_the_card(llama):
    done = quantplan("run", llama, "--type=int4,int8", "-o", "a|b_-{type}")
    heading, rule, *rows = done.stdout.splitlines()[-4:]
    assert heading.count("|") == rule.count("|") == 7
    for name, row in zip(("int4", "int8"), rows, strict=True):
        alone = quantplan_json("run", llama, "--type", name, "--measure", "-o", name)
        assert files_of(name) == files_of(f"a|b_-{name}")
        cells = re.split(r" \| ", row.strip("| "))
        assert cells[:2] == [rf"a\|b\_-{name}", name]
        assert float(cells[4][:-1]) == pytest.approx(100 * alone["mean_nmse"] ** 0.5, rel=0.05)


def test_the_card_tells_its_rows_apart_and_names_shards_and_the_method():
    flags = ("--type=Q4_0,Q8_0", "--shards=2", "--method=gptq", "--samples=1", "--parents")
    card = quantplan_json("run", llama_folder(width=64), *flags, "-o", "all/{type}/m.gguf")["card"]
    for name, row in zip(("Q4_0", "Q8_0"), card[2:], strict=True):
        assert row.startswith(f"| {name}/m-00001-of-00002.gguf | {name}, gptq | ")
        assert "iB in 2 shards | " in row


def test_several_types_read_the_source_once(llama):
    def bytes_read(*flags):
        script = '"$@" >/dev/null && grep rchar /proc/$$/io'
        done = run(Path("/bin/sh"), "-c", script, "sh", QUANTPLAN, "run", llama, *flags)
        # Each output is read back once, for the journal's checksums.
        outputs = list(Path().glob("*.gguf"))
        checked = sum(path.stat().st_size for path in outputs)
        for path in outputs:
            path.unlink()
        return int(done.stdout.split()[1]) - checked

    source = (llama / "model.safetensors").stat().st_size
    several = bytes_read("--type=Q4_K_M,Q5_K_M,Q8_0", "--method=rtn")
    assert several - bytes_read("--type=Q8_0") < source / 20


def test_a_manifest_holds_it_all_and_a_flags_type_replaces_its_list(llama):
    shutil.copy(ROOT / "tests/formats/manifest-1-series.yaml", "plan.yaml")
    quantplan("plan", "plan.yaml", "-o", "again.yaml")
    again = yaml.safe_load(Path("again.yaml").read_text())
    assert again == yaml.safe_load(Path("plan.yaml").read_text())
    jsonschema.validate(again, yaml.safe_load((ROOT / "schema/quantplan.schema.json").read_text()))
    assert "--reuse" in warned("run", "plan.yaml")["no-effect"]
    assert len(list(Path().glob("m-Q*-of-00002.gguf"))) == 6
    assert "outputs" not in quantplan_json("plan", "plan.yaml", "--type=Q6_K")


@pytest.mark.parametrize(
    ("flags", "rule", "suffix"),
    [
        (("--type=Q4_K_M",), "Q8_0", ".gguf"),
        (("--type=int4",), "int8", ""),
        (("--type=nf4", "--format=safetensors"), "fp4", ""),
    ],
)
def test_reuse_copies_just_the_tensors_that_stay(llama, flags, rule, suffix):
    changed = (llama, *flags, "--set", f"down_proj={rule}", "--parents")
    quantplan("run", llama, *flags, "--parents", "-o", f"old/m{suffix}")
    quantplan("run", *changed, "-o", f"fresh/m{suffix}")
    report = quantplan_json(
        "run", *changed, "--reuse", f"old/m{suffix}", "-f", "-o", f"old/m{suffix}"
    )
    assert report["reused_tensors"] == len(report["tensors"]) - 2
    folder = "" if suffix else "/m"
    assert files_of("old" + folder) == files_of("fresh" + folder)


def test_a_split_output_is_reused_by_the_name_that_it_was_given(llama):
    plan = (llama, "--shards=2", "--parents", "--force")
    quantplan("run", *plan, "-o", "old/m.gguf")
    plan += ("--set=down_proj=Q8_0",)
    quantplan("run", *plan, "-o", "fresh/m.gguf")
    report = quantplan_json("run", *plan, "--reuse=old/m.gguf", "-o", "old/m.gguf")
    assert report["reused_tensors"] == len(report["tensors"]) - 2
    assert files_of("old") == files_of("fresh")


def spoil(path):
    with path.open("r+b") as file:
        file.seek(-1, os.SEEK_END)
        file.write(b"!")
    os.utime(path, (1, 1))


@pytest.mark.parametrize(
    ("change", "flags", "words"),
    [
        (lambda: spoil(Path("old.gguf")), (), "has been changed"),
        (lambda: spoil(Path("llama/model.safetensors")), (), "another source"),
        (lambda: imatrix_for("llama"), ("--imatrix=imatrix.gguf",), "importance matrix"),
        (lambda: None, ("--override-kv=general.name=str:Mine",), "--override-kv"),
        (lambda: os.rename(shutil.copyfile("old.gguf", "c"), "old.gguf"), (), "cp -a"),
    ],
)
def test_an_output_that_does_not_serve_is_not_reused(llama, change, flags, words):
    quantplan("run", llama, "-o", "old.gguf")
    change()
    report = quantplan_json("run", llama, *flags, "--reuse=old.gguf", "-o", "new.gguf")
    assert report["reused_tensors"] == 0 and words in warnings_of(report)["nothing-reused"]
    assert Path("new.gguf").read_bytes() == written(llama, *flags)


def test_what_was_calibrated_with_another_tokenizer_is_not_reused():
    plan = (llama_folder(width=64), "--type=Q4_0", "--method=imatrix", "--samples=1")
    quantplan("run", *plan, "-o", "old.gguf")
    again = ("run", *plan, "--reuse=old.gguf", "-f", "-o", "new.gguf")
    assert quantplan_json(*again)["reused_tensors"] > 0
    path = Path("llama/tokenizer.json")
    tokenizer = json.loads(path.read_text())
    ids = tokenizer["model"]["vocab"]
    ids["e"], ids["z"] = ids["z"], ids["e"]
    path.write_text(json.dumps(tokenizer))
    quantplan(*again)
    assert Path("new.gguf").read_bytes() == written(*plan)


def test_nothing_to_reuse_is_an_error(llama):
    assert "no such file or folder to reuse" in refusal("run", llama, "--reuse=some/where")


def test_the_planner_writes_every_type_and_asks_before_replacing_a_shard(terminal, llama):
    terminal.start(
        llama.resolve(), "--type=Q4_0,Q8_0", "--shards=2", "-o", Path.cwd() / "{type}.gguf"
    )
    terminal.wait_for("Mixed ratio")
    terminal.press("r")
    terminal.wait_for("Convert to", "{type}.gguf")
    terminal.press("Enter")
    terminal.wait_for("Wrote 2 models", "Q8_0-00001-of-00002.gguf", "bits per weight, error")
    assert len(list(Path().glob("Q?_0-*-of-00002.gguf"))) == 4
    terminal.press("Escape")
    terminal.wait_for("Mixed ratio", without="Wrote 2 models")
    terminal.press("r")
    terminal.wait_for("exists already")
    terminal.press("Enter")
    terminal.wait_for("The file exists")


def test_the_planner_leaves_the_table_of_a_set_in_the_terminal(terminal, llama):
    types = "--type=Q4_0,Q8_0"
    terminal.start(llama.resolve(), types, "-o", Path.cwd() / "{type}.gguf")
    terminal.wait_for("Mixed ratio")
    terminal.press("r")
    terminal.wait_for("Convert to")
    terminal.press("Enter")
    terminal.wait_for("Wrote 2 models")
    terminal.press("Escape")
    terminal.wait_for("Mixed ratio", without="Wrote 2 models")
    terminal.press("q")
    card = quantplan_json("run", llama, types, "-f", "-o", "{type}.gguf")["card"]
    terminal.wait_for(*card, "status 0")
