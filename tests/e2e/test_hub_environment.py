"""The hub's variables, disks without links, and what an offline cache lacks."""

import json
import os
from pathlib import Path

import pytest

from support.batch import llama_folder, written
from support.faults import faulty
from support.files import files_of
from support.programs import quantplan, warned

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

NAME = "owner/tiny"
CACHED = Path("huggingface/hub/models--owner--tiny")
FAST = ("--type", "Q8_0")


@pytest.fixture
def files(hub):
    files = files_of(llama_folder("tiny", width=32))
    hub.publish(NAME, files)
    return files


@pytest.mark.parametrize("why", ["the disk has none", "the user wants none"])
def test_a_cache_without_symbolic_links_holds_the_files_themselves(hub, files, why):
    env = faulty(no_links=1) if "disk" in why else os.environ | {"HF_HUB_DISABLE_SYMLINKS": "1"}
    assert written(NAME, *FAST, env=env) == written("tiny", *FAST)
    [snapshot] = (CACHED / "snapshots").iterdir()
    assert files_of(snapshot) == files and not files_of(CACHED / "blobs")
    assert not any(path.is_symlink() for path in snapshot.iterdir())


def test_turning_symbolic_links_off_breaks_no_older_snapshot(hub, files, monkeypatch):
    written(NAME, *FAST)
    [older] = (CACHED / "snapshots").iterdir()
    newer = older.with_name(hub.publish(NAME, {**files, "notes.bin": b""}))
    monkeypatch.setenv("HF_HUB_DISABLE_SYMLINKS", "1")
    written(NAME, *FAST)
    assert files_of(older) == files_of(newer) == files
    assert not any(path.is_symlink() for path in newer.iterdir())


@pytest.mark.parametrize(
    ("variable", "value", "cache"),
    [
        ("HF_HOME", "$SCRATCH/hf", "scratch/hf/hub"),
        ("HF_HOME", "~/${ME}-$UNSET_NAME", "home/me-$UNSET_NAME/hub"),
        ("HF_HUB_CACHE", "${SCRATCH}/models", "scratch/models"),
        ("XDG_CACHE_HOME", "/$SCRATCH/xdg", "scratch/xdg/huggingface/hub"),
    ],
)
def test_variables_in_a_path_are_expanded(hub, files, tmp_path, variable, value, cache):
    env = {name: text for name, text in os.environ.items() if name != "HF_HOME"}
    env |= {"HOME": str(tmp_path / "home"), "SCRATCH": str(tmp_path / "scratch"), "ME": "me"}
    quantplan("inspect", NAME, env=env | {variable: value})
    assert Path(cache, CACHED.name, "refs/main").exists()


def test_a_profile_sends_its_own_token_or_none(hub, files, monkeypatch):
    Path("huggingface").mkdir()
    Path("huggingface/token").write_text("active")
    Path("huggingface/stored_tokens").write_text(
        "[work]\nhf_token = other\n\n[oauth-work]\nhf_token = chosen\nexpires_at = 1\n"
    )
    monkeypatch.setenv("HF_TOKEN", "stated")
    for profile, token in ("work", "chosen"), ("missing", None), ("", "stated"):
        hub.requests.clear()
        said = warned("inspect", NAME, env=os.environ | {"HF_PROFILE": profile})
        assert {request.token for request in hub.requests if not request.on_storage} == {token}
        assert ("no-such-profile" in said) == (token is None)


@pytest.mark.parametrize("output", [("--type=Q8_0", "-o", "o.gguf"), ("--type=int8", "-o", "o")])
@pytest.mark.parametrize("name", ["chat_template.jinja", "additional_chat_templates/tools.jinja"])
def test_offline_a_listed_file_is_not_passed_over(hub, files, monkeypatch, output, name):
    templates = {"chat_template.jinja": b"{{ tools }}", name: b"{{ messages }}"}
    commit = hub.publish(NAME, {**files, **templates, "eval_results.json": b"[1]"})
    written(NAME, *FAST)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")

    def evict(path):
        link = CACHED / "snapshots" / commit / path
        link.resolve().unlink()
        link.unlink()

    evict("eval_results.json")
    quantplan("run", NAME, *output)
    evict(name)
    said = quantplan("run", NAME, *output, "--force", status=1).stderr
    assert f"{name}: is not in the cache" in said


def test_offline_a_gguf_does_not_lose_the_listed_model_card(hub, files, monkeypatch):
    commit = hub.publish(NAME, {**files, "README.md": b"---\nlicense: mit\n---\n"})
    written(NAME, *FAST)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    link = CACHED / "snapshots" / commit / "README.md"
    link.resolve().unlink()
    link.unlink()
    said = quantplan("run", NAME, *FAST, "-o", "o.gguf", status=1).stderr
    assert "README.md: is not in the cache" in said


def test_a_folder_from_the_hub_has_all_of_the_models_own_files(hub, files):
    config = json.loads(files["config.json"]) | {"auto_map": {"AutoModel": "modeling.Model"}}
    own = {
        "modeling.py": b"from .layers.fused import Mlp\n",
        "layers/fused.py": b"",
        "modules.json": json.dumps([{"path": "1_Router"}, {"path": "2_Dense"}]).encode(),
        "1_Router/router_config.json": json.dumps({"types": {"query": "Pooling"}}).encode(),
        "1_Router/query/config.json": b"{}",
        "2_Dense/pytorch_model.bin": b"weights",
    }
    hub.publish(NAME, {**files, **own, "config.json": json.dumps(config).encode()})
    quantplan("run", NAME, "--type=int8", "-o", "o")
    assert own.items() <= files_of(Path("o")).items()


def test_an_adapters_repository_is_no_model(hub):
    settings = json.dumps({"peft_type": "LORA", "base_model_name_or_path": NAME}).encode()
    hub.publish("owner/lora", {"adapter_config.json": settings, "adapter_model.safetensors": b""})
    assert "--lora hf://owner/lora" in quantplan("plan", "owner/lora", status=1).stderr
