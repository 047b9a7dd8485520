"""An output appears whole or not at all, and never at the cost of another file."""

import os
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from support.batch import UP, gguf_model, imatrix_for, llama_folder, noise, refusal
from support.files import hole, read_gguf, write_gguf
from support.programs import QUANTPLAN, quantplan

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


@pytest.fixture
def model(in_scratch_folder):
    return gguf_model({UP: noise(64, 256)})


@pytest.fixture
def old(in_scratch_folder):
    """An earlier output, which must outlive the test."""
    path = Path("old.gguf")
    path.write_text("precious")
    yield path
    assert path.read_text() == "precious"


def test_a_run_leaves_only_its_output(model):
    quantplan("run", model, env={"HOME": os.getcwd()}, umask=0o027)
    assert sorted(os.listdir()) == ["m-Q4_K_M.gguf", "m.gguf"]
    assert Path("m-Q4_K_M.gguf").stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(("command", "name"), [("run", "out.gguf"), ("plan", "plan.yaml")])
def test_an_existing_output_needs_force(model, command, name):
    Path(name).write_text("precious")
    assert "--force" in refusal(command, model, "-o", name)
    assert Path(name).read_text() == "precious"
    quantplan(command, model, "-o", name, "--force")
    assert Path(name).read_bytes().startswith((b"GGUF", b"quantplan: 1"))


def test_a_link_to_nowhere_is_an_existing_output(model):
    Path("link.gguf").symlink_to("unmounted/out.gguf")
    assert "--force" in refusal("run", model, "-o", "link.gguf")


def test_the_input_is_refused_by_any_name(model):
    before = model.read_bytes()
    Path("soft").symlink_to(model)
    Path("hard").hardlink_to(model)
    Path("folder").symlink_to(".")
    for name in (model, model.resolve(), "soft", "hard", "folder/m.gguf"):
        assert "never replaced" in refusal("run", model, "-o", name, "--force")
    assert "never replaced" in refusal("run", "soft", "-o", model, "--force")
    assert "never replaced" in refusal("plan", model, "-o", "hard", "--force")
    assert model.read_bytes() == before


def test_every_file_that_a_run_reads_is_an_input():
    folder = llama_folder(width=32)
    quantplan("plan", folder, "--imatrix", imatrix_for(folder), "-o", "plan.yaml")
    for path in (*folder.iterdir(), "imatrix.gguf", "plan.yaml"):
        assert "never replaced" in refusal("run", "plan.yaml", "-o", path, "--force")


def test_an_output_that_cannot_be_a_file_is_refused(model):
    os.mkfifo("pipe")
    assert "folder missing does not exist" in refusal("run", model, "-o", "missing/out.gguf")
    assert "is a folder" in refusal("run", model, "-o", ".", "--force")
    assert "pipe or device" in refusal("run", model, "-o", "pipe", "--force")
    assert "quantplan run" in refusal("plan", model, "-o", "out.gguf", status=2)


def test_a_disk_too_small_is_noticed_before_starting():
    # F32 needs 15 times the room of these codes, which are themselves a hole.
    rows = 2 * shutil.disk_usage(".").free // (4 * 2**20) + 1
    model = gguf_model({UP: hole("Q2_K", rows, 2**20)})
    assert "make space" in refusal("run", model, "--type", "F32", "-o", "out.gguf")
    model.unlink()


def test_a_failed_write_reports_the_systems_error(model, old):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    assert "File too large" in refusal("run", model, "-o", old, "--force", preexec_fn=limit)


def test_bad_weights_leave_the_old_output(old):
    model = gguf_model({UP: noise(4, 256), "blk.1.ffn_up.weight": noise(4, 256) * float("inf")})
    assert "infinite" in refusal("run", model, "-o", old, "--force")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_the_old_output(old, number):
    model = gguf_model({UP: hole("F16", 2**18, 2**13)})
    command = [QUANTPLAN, "run", model, "-o", old, "--force", "--type=Q2_K", "--threads=1"]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        while not list(Path().glob("*.partial")):
            assert process.poll() is None
            time.sleep(0.002)
        process.send_signal(number)
        assert b"interrupted" in process.communicate()[1]
    assert process.returncode == -number
    assert set(os.listdir()) - {"old.gguf.partial"} == {"m.gguf", "old.gguf"}


def test_a_models_name_cannot_lead_the_default_output_elsewhere():
    Path("work").mkdir()
    model = write_gguf(Path("m.gguf"), {"general.name": "../up\n"}, {UP: noise(2, 256)})
    quantplan("run", model.resolve(), cwd="work")
    [output] = Path("work").iterdir()
    assert UP in read_gguf(output).tensors


def test_force_writes_through_a_link_and_keeps_permissions(model):
    Path("elsewhere").mkdir()
    target = Path("elsewhere/real.gguf")
    target.touch(0o600)
    Path("link.gguf").symlink_to(target)
    quantplan("run", model, "-o", "link.gguf", "--force")
    assert Path("link.gguf").is_symlink() and UP in read_gguf(target).tensors
    assert target.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("name", ["plan.yaml", "model.safetensors", "-"])
def test_a_conversion_is_not_named_as_another_kind_of_file(model, name):
    assert "model.gguf" in quantplan("run", model, "-o", name, status=2).stderr
    assert not Path(name).exists()
