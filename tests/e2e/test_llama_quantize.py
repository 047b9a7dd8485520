"""The llama-quantize command, and the plan flags that came with it. The real tool judges its types
in readers/test_drop_in.py."""

import shlex
import shutil
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import yaml

from support.batch import DOWN, UP, gguf_model, imatrix_for, llama_folder, noise, refusal, written
from support.files import GGUF_TYPES, Stored, read_gguf, write_gguf, write_imatrix
from support.programs import QUANTPLAN, ROOT, quantplan, quantplan_json, run

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


@pytest.fixture
def model(in_scratch_folder):
    names = [UP, DOWN, "blk.1.ffn_up.weight", "blk.2.ffn_up.weight", "output.weight"]
    return gguf_model({name: noise(16, 256, seed=seed) for seed, name in enumerate(names)})


def convert(*words, **options):
    return quantplan("llama-quantize", *words, **options)


def tensors(path):
    return read_gguf(Path(path)).tensors


def test_it_writes_what_run_does_beside_the_input_and_over_an_earlier_output(model):
    Path("models").mkdir()
    source = model.rename("models/m.gguf")
    output = Path("models/ggml-model-Q4_K.gguf")
    output.write_text("earlier")
    assert not convert("-q", source, "15", "2").stdout
    assert output.read_bytes() == written(source, "--type", "Q4_K_M")


def test_a_link_of_that_name_is_the_command(model):
    link = Path("llama-quantize").absolute()
    link.symlink_to(QUANTPLAN)
    run(link, "--tensor-type-file", "/dev/stdin", model, "o", "q4_0", stdin=None, input="down=F16")
    assert [tensors("o")[name].type for name in (UP, DOWN)] == ["Q4_0", "F16"]


def test_a_file_of_types_is_not_replaced(model):
    Path("types.txt").write_text("up=q8_0")
    words = ("--tensor-type-file", "types.txt", model, "./types.txt", "Q4_0")
    assert "one of the inputs" in refusal("llama-quantize", *words)
    assert Path("types.txt").read_text() == "up=q8_0"


def test_a_split_is_kept_only_on_request(model):
    quantplan("run", model, "--type", "F32", "--shards", "2", "-o", "s.gguf")
    convert("s-00001-of-00002.gguf", "whole.gguf", "Q8_0")
    convert("--keep-split", "s-00001-of-00002.gguf", "kept", "Q8_0")
    kept = tensors("kept-00001-of-00002.gguf") | tensors("kept-00002-of-00002.gguf")
    assert kept == tensors("whole.gguf")


def test_a_dry_run_writes_nothing(model):
    assert "(q8_0)" in convert("--dry-run", model, "Q8_0").stderr
    plan = quantplan_json("llama-quantize", "--dry-run", model, "Q8_0")
    assert plan["bytes"] == quantplan_json("plan", model, "--type", "Q8_0")["bytes"]
    assert not list(Path().glob("ggml-*"))


@pytest.mark.parametrize(("word", "name"), [("iq1_s", "IQ1_S"), ("37", "TQ2_0")])
def test_a_preset_with_no_encoder_names_a_command_that_works(model, word, name):
    said = refusal("llama-quantize", model, "it's.gguf", word)
    assert f"the preset {name}," in said
    command = shlex.split(said.split("is: quantplan ")[1])
    assert "--bpw" in command
    quantplan(*command)
    assert tensors("it's.gguf").keys() == tensors(model).keys()


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("m.gguf", 2, "an argument is missing"),
        ("m.gguf o.gguf int4", 2, "'int4' is not a preset"),
        ("m.gguf Q8_0 --pure", 2, "options come first"),
        ("--purr m.gguf Q8_0", 2, "did you mean --pure?"),
        ("--imatrix", 2, "needs a value"),
        ("--tensor-type up m.gguf Q8_0", 2, "REGEX=TYPE"),
        ("--tensor-type (=q8_0 m.gguf Q8_0", 2, "--tensor-type: "),
        ("--output-tensor-type Q4_K_M m.gguf Q8_0", 2, "such as Q4_K"),
        ("--include-weights a --exclude-weights b m.gguf Q8_0", 2, "do not go together"),
        ("--override-kv a=int:x m.gguf Q8_0", 2, "not a whole number"),
        ("--override-kv general.alignment=int:64 m.gguf Q8_0", 2, "cannot be overridden"),
        ("--prune-layers 0,1,2 m.gguf Q8_0", 1, "would leave none"),
        ("--tensor-type-file absent m.gguf Q8_0", 1, "absent: cannot read"),
        ("--tensor-type up=tq1_0 m.gguf Q8_0", 1, "TQ1_0, which quantplan cannot encode"),
        ("m.gguf m.gguf Q8_0", 1, "m.gguf"),
        ("--max-buffer-size 0 m.gguf Q8_0", 2, "not a number of MiB"),
    ],
)
def test_refusals(model, line, status, words):
    assert words in refusal("llama-quantize", *line.split(), status=status)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--pure --tensor-type up=q8_0 m.gguf Q4_0", "no effect under --pure"),
        ("--tensor-type absent=q8_0 m.gguf Q4_0", "matches no tensor"),
        ("--token-embedding-type q8_0 m.gguf Q4_0", "--token-embedding-type has no effect"),
        ("--include-weights up m.gguf Q4_0", "no effect without --imatrix"),
        ("--tensor-type-file /dev/null m.gguf Q4_0", "holds no REGEX=TYPE"),
        ("--prune-layers 9 m.gguf Q4_0", "has no block 9"),
        ("m.gguf Q4_0 1 --pure", "'--pure' and any words after it are ignored"),
    ],
)
def test_what_that_tool_ignores_gets_one_warning(model, line, words):
    assert convert(*line.split()).stderr.count(words) == 1


def test_requantizing_needs_leave(model):
    convert(model, "q8.gguf", "Q8_0")
    assert "--allow-requantize" in refusal("llama-quantize", "q8.gguf", "o.gguf", "Q4_0")
    convert("--allow-requantize", "q8.gguf", "o.gguf", "Q4_0")
    assert tensors("o.gguf")[UP].type == "Q4_0"


def test_every_type_is_listed_and_copied():
    stored = {}
    for number, (name, (_, block, size)) in enumerate(GGUF_TYPES.items()):
        data = np.random.default_rng(number).integers(0, 16, 2 * 256 // block * size, np.uint8)
        stored[f"blk.{number}.ffn_up.weight"] = Stored(name, (2, 256), data.tobytes())
    metadata = {"general.architecture": "llama", "general.file_type": 24}
    source = write_gguf(Path("m.gguf"), metadata, stored)
    listed = quantplan_json("inspect", source)["tensors"]
    assert [tensor["type"] for tensor in listed] == list(GGUF_TYPES)
    convert(source, "copy")
    copy = read_gguf(Path("ggml-model-COPY.gguf"))
    assert copy.tensors == stored and copy.metadata["general.file_type"] == 24


def test_importance_follows_its_tensor_through_pruning_and_filters(model):
    names = [UP, DOWN, "blk.1.ffn_up.weight", "blk.2.ffn_up.weight"]
    write_imatrix(Path("i.gguf"), {name: noise(256, seed=i) ** 4 for i, name in enumerate(names)})

    def result(*flags):
        convert("--pure", *flags, model, "o.gguf", "Q4_K")
        return tensors("o.gguf")

    plain, weighted = result(), result("--imatrix", "i.gguf")
    assert all(plain[name] != weighted[name] for name in names)
    pruned = result("--imatrix", "i.gguf", "--prune-layers", "1")
    assert pruned[names[2]] == weighted[names[3]] and names[3] not in pruned
    only = result("--imatrix", "i.gguf", "--include-weights", "down")
    assert (only[UP], only[DOWN]) == (plain[UP], weighted[DOWN])
    but = result("--imatrix", "i.gguf", "--exclude-weights", "down")
    assert (but[UP], but[DOWN]) == (weighted[UP], plain[DOWN])


def test_version_1_still_has_its_keys_that_amend():
    imatrix_for(llama_folder())
    shutil.copy(ROOT / "tests/formats/manifest-1-amended.yaml", "plan.yaml")
    quantplan("plan", "plan.yaml", "-o", "again.yaml")
    schema = yaml.safe_load((ROOT / "schema/quantplan.schema.json").read_text())
    jsonschema.validate(yaml.safe_load(Path("again.yaml").read_text()), schema)
    quantplan("run", "again.yaml")
    metadata = read_gguf(Path("pruned.gguf")).metadata
    assert (metadata["general.name"], metadata["llama.block_count"]) == ("Mine", 1)
    assert metadata["quantize.imatrix.entries_count"] == 2


def test_an_exported_command_gives_the_plan_again(model):
    flags = ("--type", "Q4_K_M", "--prune-layers", "1", "--override-kv", "a=str:b c")
    flags += ("--set", "blk.2=Q5_0")
    script = quantplan("plan", model, *flags, "--export", "llama-quantize").stdout
    words = shlex.split(script.replace("\\\n", ""), comments=True)
    assert Path(quantplan_json(*words)["output"]).read_bytes() == written(model, *flags)
