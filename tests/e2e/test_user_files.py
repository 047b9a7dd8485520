"""A run replaces no input, replaces a model and nothing else, and publishes nothing private."""

import json
import os
from pathlib import Path

import pytest

from support.batch import UP, gguf_model, imatrix_for, llama_folder, noise, refusal
from support.files import files_of, write_safetensors
from support.programs import quantplan, quantplan_json

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

INT8 = ("--type=int8", "--force", "-o")


def put(folder, files):
    for name, value in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(value if isinstance(value, str) else json.dumps(value))


def add_to_config(folder, **members):
    put(folder, {"config.json": json.loads((folder / "config.json").read_text()) | members})


@pytest.fixture
def model(in_scratch_folder):
    return llama_folder(width=32)


@pytest.mark.parametrize(
    "output",
    [
        "new/../llama",
        "new/deeper/../../llama/",
        "llama/new/..",
        "llama/new/../.",
        "new/../link",
        "new/../{type}",
        "deep/../new/../../llama",
    ],
)
@pytest.mark.parametrize("flags", [("--parents",), ("--part=1/2",)])
def test_no_spelling_leads_a_folder_onto_its_source(model, output, flags):
    Path("far/inner").mkdir(parents=True)
    for name, target in {"link": model, "int8": model, "deep": "far/inner"}.items():
        Path(name).symlink_to(target)
    assert "never replaced" in refusal("run", model, *flags, *INT8, output)


def test_no_spelling_leads_a_file_onto_an_input():
    source = gguf_model({UP: noise(4, 256)}, "m-00001-of-00001.gguf")
    matrix = imatrix_for(source)
    run = ("run", source, "--imatrix", matrix, "--force", "--parents", "-o")
    for output in (f"new/../{source}", f"new/../{matrix}"):
        assert "never replaced" in refusal(*run, output)
    assert "never replaced" in refusal(*run, "new/../m.gguf", "--shards=1")


def test_a_detour_still_leads_to_a_new_output(model):
    assert "--parents" in refusal("run", model, *INT8, "new/../out")
    quantplan("run", model, "--parents", *INT8, "new/../out")
    assert Path("new/../out/config.json").exists()


def test_a_file_with_a_slash_after_it_is_no_folder(model):
    assert "is a file" in refusal("run", model, *INT8, "llama/config.json/")


@pytest.mark.parametrize("name", ["vocab.txt", "tokenizer.json"])
def test_an_input_that_force_would_remove_or_replace_is_refused(model, name):
    quantplan("run", model, *INT8, "out")
    put("out", {name: "text"})
    Path("text.txt").symlink_to(Path("out", name))
    assert "one of the inputs" in refusal("run", model, "--calibration=text.txt", *INT8, "out")


def test_a_source_whose_companion_lies_in_the_output_is_refused(model):
    quantplan("run", model, *INT8, "out")
    (model / "tokenizer.json").unlink()
    (model / "tokenizer.json").symlink_to("../out/tokenizer.json")
    assert "one of the inputs" in refusal("run", model, *INT8, "out")


def test_links_from_the_output_to_the_source_are_replaced_and_the_source_stays(model):
    put(model, {"additional_chat_templates/tools.jinja": "{{ tools }}"})
    before = files_of(model)
    put("out", {"pytorch_model.bin": "old"})
    Path("out/config.json").hardlink_to(model / "config.json")
    Path("out/tokenizer.json").symlink_to("../llama/tokenizer.json")
    put("far", {"tools.jinja": "mine", "other.jinja": "mine"})
    Path("out/additional_chat_templates").symlink_to("../far")
    quantplan("run", model, *INT8, "out")
    assert files_of(model) == before and set(files_of("far").values()) == {b"mine"}
    assert len(files_of("far")) == 2 and os.listdir("out/additional_chat_templates") == [
        "tools.jinja"
    ]


def test_a_modules_folder_and_an_adapters_settings_are_inputs(model):
    put(
        model,
        {"modules.json": [{"path": "2_Dense", "type": "st.Dense"}], "2_Dense/config.json": {}},
    )
    assert "one of the inputs" in refusal("run", model, *INT8, model / "2_Dense")
    module = "base_model.model.model.layers.0.self_attn.q_proj"
    put("lora", {"adapter_config.json": {"peft_type": "LORA", "r": 2, "lora_alpha": 2}})
    factors = {f"{module}.lora_A.weight": noise(2, 32), f"{module}.lora_B.weight": noise(32, 2)}
    write_safetensors(Path("lora/adapter_model.safetensors"), factors)
    merging = (model, "--lora=lora:0.5")
    assert "never replaced" in refusal("run", *merging, *INT8, "lora")
    for name in ("lora/adapter_config.json", "llama/2_Dense/config.json"):
        assert "one of the inputs" in refusal(
            "plan", *merging, "--type=int8", "--force", "-o", name
        )
    (model / "modules.json").unlink()
    assert "one of the inputs" in refusal("calibrate", model, "--force", "-o", "llama/config.json")


def test_every_file_of_a_calibration_folder_is_an_input(model):
    put("data", {"web/a.txt": "text"})
    command = ("calibrate", model, "--calibration=data", "--force", "-o")
    assert "one of the inputs" in refusal(*command, "data/web/a.txt")


def test_an_input_in_the_unfinished_work_is_not_swept_away():
    put("out.gguf.partial", {"quantplan.journal": ""})
    source = gguf_model({UP: noise(4, 256)}, "out.gguf.partial/m.gguf")
    assert "which a run empties" in refusal("run", source, "-o", "out.gguf")


def test_force_leaves_nothing_of_the_old_model_and_all_else(model):
    quantplan("run", model, *INT8, "fresh")
    quantplan("run", model, "--shards=3", *INT8, "out")
    old = """pytorch_model.bin pytorch_model-00001-of-00002.bin consolidated.safetensors odd.bin
        adapter_config.json adapter_model.safetensors quantize_config.json hf_quant_config.json
        tokenizer.model vocab.json merges.txt added_tokens.json chat_template.jinja tekken.json
        additional_chat_templates/tools.jinja generation_config.json preprocessor_config.json
        2_Dense/model.safetensors modeling_old.py""".split()
    mine = "README.md LICENSE train.py notes.txt args.json m.gguf logs/config.json".split()
    put("out", dict.fromkeys(old + mine, "{}"))
    put(
        "out", {"pytorch_model.bin.index.json": {"weight_map": {"a": "odd.bin", "b": "../far.bin"}}}
    )
    put("out", {"modules.json": [{"path": "2_Dense"}, {"path": "../llama"}]})
    put(".", {"far.bin": "mine"})
    add_to_config(Path("out"), auto_map={"AutoModel": "modeling_old.Old"})
    source = files_of(model)
    quantplan("run", model, *INT8, "out")
    assert files_of("out") == files_of("fresh") | dict.fromkeys(mine, b"{}")
    assert not Path("out/2_Dense").exists()
    assert files_of(model) == source and Path("far.bin").exists()


def test_force_removes_nothing_from_a_folder_that_holds_no_model(model):
    put("out", {"vocab.txt": "mine"})
    assert "vocab.txt: belongs to another model" in refusal("run", model, *INT8, "out")


def test_the_users_own_safetensors_file_stays_and_is_not_loaded(model):
    put("out", {"model-notes.safetensors": "mine"})
    quantplan("run", model, *INT8, "out")
    index = json.loads(Path("out/model.safetensors.index.json").read_text())
    assert set(index["weight_map"].values()) == {"model.safetensors"}
    assert Path("out/model-notes.safetensors").read_text() == "mine"
    assert "mlx-lm would load it" in refusal("run", model, "--format=mlx", *INT8, "out")


@pytest.mark.parametrize(("before", "after"), [(0, 2), (3, 2), (3, 0)])
def test_force_removes_a_gguf_of_another_split(model, before, after):
    def run(output, shards):
        flags = [f"--shards={shards}"] * bool(shards)
        return quantplan_json("run", model, "--type=Q8_0", "--force", "-o", output, *flags)

    run("pp.gguf", 2)
    others = set(os.listdir())
    run("p.gguf", before)
    assert run("p.gguf", after)["warnings"] == []
    expected = {f"p-0000{i + 1}-of-0000{after}.gguf" for i in range(after)} or {"p.gguf"}
    assert set(os.listdir()) == others | expected


def test_shards_that_are_the_source_or_that_llama_quantize_would_leave_stay(model):
    quantplan("run", model, "--type=F16", "--shards=2", "-o", "p.gguf")
    quantplan("run", "p-00001-of-00002.gguf", "--type=F16", "--force", "-o", "p.gguf")
    Path("p.gguf").rename("whole.gguf")
    quantplan("llama-quantize", "whole.gguf", "p.gguf", "Q8_0")
    assert len(list(Path().glob("p-*.gguf"))) == 2


@pytest.mark.parametrize("name", ["w-00001-of-00002.gguf", "w-00001-of-00003.gguf"])
@pytest.mark.parametrize("runs", [["--shards=2"], ["--part=1/2", "--part=2/2"]])
def test_a_shards_suffix_is_not_doubled(name, runs):
    source = gguf_model({UP: noise(4, 256), "blk.1.ffn_up.weight": noise(4, 256)}, "w.gguf")
    for flag in runs:
        quantplan("run", source, flag, "--force", "-o", name)
    assert sorted(os.listdir()) == ["w-00001-of-00002.gguf", "w-00002-of-00002.gguf", "w.gguf"]


def test_only_the_models_own_files_are_copied(model):
    add_to_config(model, auto_map={"AutoModel": "someone/else--modeling_x.Model"})
    own = {
        "tokenizer_config.json": {"auto_map": {"AutoTokenizer": ["tokenization_x.Slow", None]}},
        "modeling_x.py": "import train\nfrom .layers import A\n  from . import (a,\n b as c)",
        "layers.py": "from .kernels.fast import run\nfrom .modeling_x import Model",
        "kernels/fast.py": "from ..shared import size",
        "tokenization_x.py": "VOCAB_FILES_NAMES = {'vocab_file': 'words_v2.txt'}",
        "modules.json": [{"path": "", "type": "st.Wrap"}, {"path": "dense"}, {"path": "../far"}],
    }
    own |= dict.fromkeys(
        """a.py b.py shared.py st.py words_v2.txt dense/config.json dense/model.safetensors
        LICENSE LICENSE-MODEL NOTICE.txt USE_POLICY.md qwen.tiktoken tekken.json spiece.model
        generation_config.json additional_chat_templates/tools.jinja""".split(),
        "{}",
    )
    private = """hf_token.txt .env args.json train.py c.py trainer_state.json my.model prompt.jinja
        LICENSE_KEY.txt license.key dense/notes.txt kernels/test.py 2_Backup/config.json
        additional_chat_templates/notes.txt quantize_config.json ../far/config.json""".split()
    put(model, own | dict.fromkeys(private, "{}"))
    quantplan("run", model, *INT8, "out")
    assert files_of("out").keys() == {*own, "config.json", "model.safetensors", "tokenizer.json"}
    assert all(Path("out", name).read_bytes() == (model / name).read_bytes() for name in own)


def test_settings_that_cannot_be_read_are_not_copied_blindly(model):
    put(model, {"tokenizer_config.json": '{"name_or_path": "/home/ann/model",}'})
    assert "tokenizer_config.json:1:" in refusal("run", model, *INT8, "out")


@pytest.mark.parametrize("name", ["config.json", "adapter_model.safetensors"])
def test_force_replaces_nothing_in_a_folder_that_holds_no_model(name):
    Path("project").mkdir()
    Path("project", name).write_text('{"port": 80}')
    run = ("run", llama_folder(width=32), "--type=int8", "-o", "project", "--force")
    assert name in quantplan(*run, status=1).stderr
    assert files_of(Path("project")) == {name: b'{"port": 80}'}


def test_the_users_licence_stays_and_logins_and_notes_are_not_copied():
    source = llama_folder(width=32)
    (source / "LICENSE").write_text("theirs")
    (source / "notice_to_self.txt").write_text("private")
    logins = {
        "token": "secret",
        "use_auth_token": "secret",
        "kwargs": {"key": "hf_" + "secret" * 6},
    }
    (source / "tokenizer_config.json").write_text(json.dumps(logins))
    Path("out").mkdir()
    Path("out/LICENSE").write_text("mine")
    quantplan("run", source, "--type=int8", "-o", "out", "--force")
    files = files_of(Path("out"))
    assert files["LICENSE"] == b"mine" and "notice_to_self.txt" not in files
    assert b"secret" not in files["tokenizer_config.json"]


def test_standard_input_is_an_input_too():
    Path("text.txt").write_text("ferry " * 999)
    command = ("calibrate", llama_folder(width=32), "--calibration=-", "-f", "-o", "text.txt")
    with Path("text.txt").open() as text:
        assert "is one of the inputs" in quantplan(*command, stdin=text, status=1).stderr
