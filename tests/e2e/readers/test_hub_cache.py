"""The cache is shared with huggingface_hub, and the real hub answers as the mock does."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from support.batch import llama_folder, written
from support.files import files_of
from support.programs import quantplan_json, real_model, run

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def python(script):
    """The client reads its variables on import, so it gets a process of its own."""
    return run(Path(sys.executable), "-c", f"import huggingface_hub as h\n{script}")


def test_each_client_uses_what_the_other_downloaded(hub):
    files = files_of(llama_folder("tiny", width=64))
    for name in ("ours", "theirs", "by-file"):
        hub.publish(f"{name}/tiny", files)
    expected = written("tiny")
    assert written("ours/tiny") == expected

    hub.requests.clear()
    done = python(
        "print(h.snapshot_download('ours/tiny', local_files_only=True))\n"
        "h.snapshot_download('ours/tiny')\n"
        "h.snapshot_download('theirs/tiny')\n"
        f"for file in {list(files)}: h.hf_hub_download('by-file/tiny', file)\n"
        "cache = h.scan_cache_dir()\n"
        "assert len(cache.repos) == 3 and not cache.warnings, cache"
    )
    assert files_of(Path(done.stdout.strip())) == files
    assert hub.sent("model.safetensors") < 2.1 * len(files["model.safetensors"])

    hub.requests.clear()
    for name in ("theirs", "by-file"):
        assert written(f"{name}/tiny", env={**os.environ, "HF_HUB_OFFLINE": "1"}) == expected
        assert written(f"{name}/tiny") == expected
    assert all(request.path.startswith("/api/") for request in hub.requests)


def test_looking_at_a_model_leaves_its_snapshot_usable_offline(hub):
    files = files_of(llama_folder("tiny", width=64))
    hub.publish("owner/tiny", {**files, "onnx/model.onnx": b"another form"})
    python(f"for file in {list(files)}: h.hf_hub_download('owner/tiny', file)")
    quantplan_json("inspect", "owner/tiny")
    hub.publish("owner/tiny", {**files, "README.md": b"A newer commit, with the same weights."})
    quantplan_json("inspect", "owner/tiny")
    done = python("print(h.snapshot_download('owner/tiny', local_files_only=True))")
    assert files_of(Path(done.stdout.strip())) == files


def test_a_real_model_is_planned_without_its_weights(request):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    downloaded = real_model(name)
    request.getfixturevalue("scratch_hub_home")
    remote = quantplan_json("plan", name)
    # The model card goes into the file too, and was not downloaded with the weights.
    folder = Path(shutil.copytree(downloaded, downloaded.name, copy_function=os.symlink))
    shutil.copy(next(Path().glob("huggingface/hub/*/snapshots/*/README.md")), folder)
    local = quantplan_json("plan", folder)
    assert (remote["tensors"], remote["bytes"]) == (local["tensors"], local["bytes"])
    assert sum(blob.stat().st_size for blob in Path().glob("huggingface/hub/*/blobs/*")) < 5 << 20
