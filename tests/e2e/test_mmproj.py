"""A multimodal model's projector is a second output, and as safe as the first."""

import os
import shlex
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import yaml

from support.batch import llama_folder, noise, refusal
from support.faults import attempt
from support.files import read_gguf
from support.folders import tiny_llama
from support.loras import Lora
from support.programs import ROOT, RTN, quantplan, quantplan_json, warned, warnings_of

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

MODEL, TEXT, PROJECTOR = Path("multimodal"), Path("m.gguf"), Path("mmproj-m.gguf")
RUN = ("run", MODEL, "--type=Q8_0", "-o", TEXT)


def tiny_idefics3():
    folder, width = tiny_llama(width=64), 32
    encoder = dict(hidden_size=width, intermediate_size=64, num_attention_heads=2)
    encoder |= dict(num_hidden_layers=1, image_size=16, patch_size=4)
    folder.config = dict(model_type="idefics3", text_config=folder.config, vision_config=encoder)
    folder.tensors = {
        n.replace("model.", "model.text_model."): t for n, t in folder.tensors.items()
    }
    in_block = {f"self_attn.{name}_proj": (width, width) for name in ("q", "k", "v", "out")}
    in_block |= {"mlp.fc1": (64, width), "mlp.fc2": (width, 64)}
    in_block |= {"layer_norm1": (width,), "layer_norm2": (width,)}
    shapes = {f"encoder.layers.0.{name}": shape for name, shape in in_block.items()}
    shapes |= {"embeddings.patch_embedding": (width, 3, 4, 4), "post_layernorm": (width,)}
    for seed, (name, shape) in enumerate(shapes.items()):
        folder.tensors[f"model.vision_model.{name}.weight"] = noise(*shape, seed=seed)
        folder.tensors[f"model.vision_model.{name}.bias"] = noise(shape[0], seed=seed)
    folder.tensors["model.vision_model.embeddings.position_embedding.weight"] = noise(16, width)
    folder.tensors["model.connector.modality_projection.proj.weight"] = noise(64, 4 * width)
    folder.tensors = {name: tensor.astype("<f2") for name, tensor in folder.tensors.items()}
    folder.files["preprocessor_config.json"] = {"image_mean": 0.5, "image_std": [0.5, 0.25, 1]}
    return folder


@pytest.fixture(autouse=True)
def model(in_scratch_folder, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    return tiny_idefics3().write(MODEL)


def outputs():
    return sorted(set(os.listdir()) - {str(MODEL)})


def types_in(path):
    return {name: tensor.type for name, tensor in read_gguf(path).tensors.items()}


def test_it_is_written_beside_the_text_model_at_the_planned_size():
    planned = quantplan_json("plan", MODEL)["mmproj"]
    report = quantplan_json("run", MODEL, "--parents", "-o", "a b/m.gguf")
    projector = report["mmproj"]
    assert projector["output"] == "a b/mmproj-m.gguf" and projector["written"]
    assert planned["bytes"] == projector["bytes"] == os.path.getsize(projector["output"])
    assert report["bytes"] == os.path.getsize("a b/m.gguf")
    assert report["warnings"] == [] and "outputs" not in report
    types = types_in(Path(projector["output"]))
    assert types["v.blk.0.attn_q.weight"] == projector["type"] == "F16"
    assert types["v.patch_embd.weight"] == types["v.position_embd.weight"] == "F32"


def test_the_summary_and_the_next_command_name_it():
    lines = quantplan("run", MODEL, "-o", "it's.gguf").stdout.splitlines()
    assert any(line.startswith("Projector as F16") and "mmproj-it's.gguf" in line for line in lines)
    assert sum(line.startswith("Wrote ") for line in lines) == 1
    command = shlex.split(lines[-1].removeprefix("Try it: "))
    assert command == ["llama-server", "-m", "it's.gguf", "--mmproj", "mmproj-it's.gguf"]


def test_none_writes_the_same_text_model_alone():
    quantplan(*RUN)
    report = quantplan_json("run", MODEL, "--type=Q8_0", "--mmproj=none", "-o", "alone.gguf")
    assert report["warnings"] == [] and "mmproj" not in report
    assert outputs() == ["alone.gguf", str(TEXT), str(PROJECTOR)]
    assert Path("alone.gguf").read_bytes() == TEXT.read_bytes()


def test_a_manifest_keeps_its_type():
    shutil.copy(ROOT / "tests/formats/manifest-1-mmproj.yaml", "plan.yaml")
    quantplan("run", "plan.yaml")
    assert set(types_in(PROJECTOR).values()) == {"Q4_0", "F32"}
    quantplan("plan", MODEL, "--mmproj=q8_0", "-o", "saved.yaml")
    assert yaml.safe_load(Path("saved.yaml").read_text())["mmproj"] == "Q8_0"
    assert "choose from auto, none" in refusal("plan", MODEL, "--mmproj=int4", status=2)
    assert "is a file" in refusal("plan", MODEL, "--mmproj", PROJECTOR, status=2)


def test_a_type_warns_where_there_is_no_projector():
    assert "no vision encoder" in warned("plan", llama_folder(), "--mmproj=F16")["no-effect"]
    assert "not gguf" in warned("plan", MODEL, "--type=int8", "--mmproj=none")["no-effect"]
    assert warned("plan", "llama", "--mmproj=none") == {}


def test_an_existing_file_is_replaced_only_by_force():
    PROJECTOR.write_text("mine")
    assert "--force" in refusal(*RUN, "--mmproj=F16")
    report = quantplan_json(*RUN)
    assert warnings_of(report).keys() == {"projector-exists"} and not report["mmproj"]["written"]
    assert PROJECTOR.read_text() == "mine" and outputs() == [str(TEXT), str(PROJECTOR)]
    assert warned(*RUN, "--force") == {}
    assert read_gguf(PROJECTOR).metadata["general.type"] == "mmproj"


def test_the_summary_does_not_describe_a_file_that_was_spared():
    PROJECTOR.write_text("mine")
    summary = quantplan(*RUN).stdout
    assert f"Projector: not written, since {PROJECTOR} exists" in summary
    assert "Projector as" not in summary
    assert str(PROJECTOR) not in refusal(*RUN)


def test_a_loras_changes_to_the_encoder_are_not_dropped_in_silence():
    text, vision = Lora(), Lora()
    text.add("model.text_model.layers.0.self_attn.q_proj", (64, 64))
    vision.add("model.vision_model.encoder.layers.0.self_attn.q_proj", (32, 32))
    assert warned("plan", MODEL, "--lora", text.write_peft("text"), "--mmproj=none") == {}
    flags = ("--lora", vision.write_peft("vision"))
    assert warned("plan", MODEL, *flags) == {}
    assert "encoders" in warned("plan", MODEL, *flags, "--mmproj=none")["lora-keys-left-out"]
    PROJECTOR.write_text("the base model's")
    assert "LoRA" in warned(*RUN, *flags)["projector-exists"]


@pytest.mark.parametrize(("choice", "least", "most"), [("F16", 0, 0), ("Q4_0", 1e-3, 2e-2)])
def test_compare_sets_it_against_the_folders_encoder(choice, least, most):
    quantplan(*RUN, "--mmproj", choice)
    for pair in (MODEL, PROJECTOR), (PROJECTOR, MODEL):
        report = quantplan_json("compare", *pair)
        assert len(report["tensors"]) == len(types_in(PROJECTOR)) and report["warnings"] == []
        assert least <= max(tensor["nmse"] for tensor in report["tensors"]) <= most


def test_it_never_replaces_an_input():
    PROJECTOR.symlink_to(MODEL / "model.safetensors")
    before = PROJECTOR.read_bytes()
    assert str(PROJECTOR) in refusal(*RUN, "--force")
    assert PROJECTOR.read_bytes() == before


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda f: f.files.pop("preprocessor_config.json"), "preprocessor_config.json: is missing"),
        (lambda f: f.files["preprocessor_config.json"].update(image_std=0), "image_std is 0"),
        (lambda f: f.config["vision_config"].update(hidden_act="relu"), 'hidden_act is "relu"'),
        (lambda f: f.config["vision_config"].update(num_hidden_layers=10**9), "limit is 256"),
        (lambda f: f.config["vision_config"].update(patch_size=8), "patch_embedding.weight is"),
        (
            lambda f: f.tensors.update({"model.connector.x": np.ones(4, "<f4")}),
            "connector.x has no",
        ),
    ],
)
def test_one_that_cannot_be_converted_stops_only_a_run_that_names_its_type(spoil, cause):
    shutil.rmtree(MODEL)
    folder = tiny_idefics3()
    spoil(folder)
    folder.write(MODEL)
    message = refusal(*RUN, "--mmproj=F16")
    assert cause in message and "--mmproj none" in message
    assert cause in warned(*RUN)["projector-left-out"] and outputs() == [str(TEXT)]


def test_it_is_one_file_beside_shards_and_the_first_part_writes_it():
    shards = ["m-00001-of-00002.gguf", "m-00002-of-00002.gguf"]
    assert not quantplan_json(*RUN, "--part=2/2")["mmproj"]["written"] and outputs() == shards[1:]
    quantplan(*RUN, "--part=1/2")
    assert outputs() == [*shards, str(PROJECTOR)]
    of_part = PROJECTOR.read_bytes()
    PROJECTOR.unlink()
    quantplan("run", MODEL, "--shards=2", "-o", shards[0], "--force")
    assert PROJECTOR.read_bytes() == of_part


def test_each_of_several_types_has_its_own():
    report = quantplan_json("run", MODEL, "--type=Q4_0,Q8_0", "-o", "{type}.gguf")
    names = [output["mmproj"]["output"] for output in report["outputs"]]
    assert names == ["mmproj-Q4_0.gguf", "mmproj-Q8_0.gguf"] and len(report["card"]) == 4
    assert Path(names[0]).read_bytes() == Path(names[1]).read_bytes()


@pytest.mark.parametrize(
    ("calls", "at", "stop"), [("pwrite", 32, signal.SIGTERM), ("rename", 2, signal.SIGKILL)]
)
def test_a_rerun_finishes_both_files(calls, at, stop):
    quantplan(*RUN)
    expected = TEXT.read_bytes(), PROJECTOR.read_bytes()
    TEXT.unlink()
    PROJECTOR.unlink()
    status, _ = attempt(*RUN, "--threads=1", calls=calls, at=at, signal=int(stop))
    assert status == -stop and not PROJECTOR.exists()
    done = quantplan(*RUN)
    assert f"Resuming from {PROJECTOR}.partial" in done.stderr and "warning" not in done.stderr
    assert (TEXT.read_bytes(), PROJECTOR.read_bytes()) == expected
    assert outputs() == [str(TEXT), str(PROJECTOR)]


@pytest.mark.parametrize("flags", [(), ("--stream",)])
def test_it_comes_from_the_hub(hub, flags):
    hub.publish("org/multimodal", {file.name: file.read_bytes() for file in MODEL.iterdir()})
    quantplan(*RUN)
    assert warned("run", "org/multimodal", "--type=Q8_0", *flags, "-o", "hub.gguf") == {}
    assert read_gguf(Path("mmproj-hub.gguf")).tensors == read_gguf(PROJECTOR).tensors


def test_fit_counts_it_and_size_does_not():
    flags = ("plan", MODEL, *RTN, "--context=256")
    both, alone = (
        quantplan_json(*flags, "--fit=1GiB", f"--mmproj={choice}") for choice in ("auto", "none")
    )
    fit = both["fit"]
    assert fit["mmproj"] == both["mmproj"]["bytes"] and fit["mmproj_compute"] > 0
    assert alone["budget"] - both["budget"] == fit["mmproj"] + fit["mmproj_compute"]
    assert f"--mmproj {both['mmproj']['output']}" in fit["command"]
    assert "--mmproj none" in refusal(*flags, "--fit=100kB")
    assert quantplan_json("plan", MODEL, *RTN, "--size=150kB")["budget"] == 150_000


def test_the_planner_shows_it_and_asks_before_replacing_it(terminal):
    tiny_idefics3().write(terminal.folder / MODEL)
    (terminal.folder / PROJECTOR).write_text("mine")
    terminal.start(MODEL, "--type=Q8_0", "-o", TEXT)
    terminal.wait_for("+ mmproj 43.9 KiB")
    terminal.press("r", "Enter")
    terminal.wait_for(f"Replace {PROJECTOR}?")
    terminal.press("y")
    terminal.wait_for(f"Wrote {TEXT}", f"Projector: {PROJECTOR}", "--mmproj")
    assert read_gguf(terminal.folder / PROJECTOR).metadata["general.type"] == "mmproj"
