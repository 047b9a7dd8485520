"""Finished work outlasts mistakes and harmless changes, and is never used once it is corrupt."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from support.batch import gguf_model, imatrix_for, llama_folder, noise, written
from support.faults import attempt
from support.files import files_of, hole
from support.programs import quantplan, quantplan_json, warned

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

STAGE = Path("out.gguf.partial")
KILL, TERM = int(signal.SIGKILL), int(signal.SIGTERM)
GPTQ = ("--type=Q4_0", "--method=gptq", "--samples=1", "--calibration=text.txt", "-o", "out.gguf")


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    return folder / "quantplan"


def flip_bit(path, offset):
    """As a disk would, leaving the file's times."""
    times = path.stat()
    data = bytearray(path.read_bytes())
    data[offset] ^= 4
    path.write_bytes(data)
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))


def stop_after_a_block(*command):
    assert attempt("run", *command, calls="rename", at=2, signal=KILL)[0] == -KILL
    [checkpoint] = STAGE.glob("calibration/*.bookmark")
    return checkpoint


def pretend_it_took(seconds, checkpoint):
    """A checkpoint's age tells how long calibration had run."""
    moment = checkpoint.stat().st_mtime + seconds
    os.utime(checkpoint, (moment, moment))


@pytest.fixture
def checkpoint(in_scratch_folder):
    Path("text.txt").write_text(" ".join(map(str, range(400))))
    return stop_after_a_block(llama_folder(width=32), *GPTQ)


def resumes(*command):
    messages = quantplan("run", *command).stderr
    return "keeps 1 finished of 2 blocks" in messages and "afresh" not in messages


def test_work_outlasts_every_rerun_that_cannot_start(checkpoint):
    kept = files_of(STAGE)
    Path("short.txt").write_text("too short")
    for mistake in ("--calibration=text.tx", "--calibration=short.txt", "--reuse=none.gguf"):
        quantplan("run", "llama", *GPTQ, "--type=Q5_0", "--force", mistake, status=1)
        assert files_of(STAGE) == kept
    # This is found out only when the method starts.
    quantplan("run", "llama", *GPTQ, "--method=qat", "--force", status=1)
    assert files_of(STAGE) == kept
    assert attempt("run", "llama", *GPTQ, "--type=F32", "--force", full=1)[0] == 1
    Path("out.gguf").write_text("precious")
    quantplan("run", "llama", *GPTQ, "--type=Q5_0", status=1)
    assert files_of(STAGE) == kept
    assert resumes("llama", *GPTQ, "--force")


def test_work_outlasts_what_changes_no_byte(checkpoint):
    os.chmod("llama/model.safetensors", 0o444)
    os.link("llama/model.safetensors", "link")
    os.utime("text.txt", (1, 1))
    shutil.copytree("llama", "a copy under a much longer name than the first one had")
    os.rename("text.txt", "moved.txt")
    command = ("a copy under a much longer name than the first one had", *GPTQ[:3])
    assert resumes(*command, "--calibration=moved.txt", "-o", "out.gguf")
    assert Path("out.gguf").read_bytes() == written(*command, "--calibration=moved.txt")


def test_a_large_source_is_known_after_chmod_and_mv_but_not_after_a_write():
    tensors = {f"blk.{i}.ffn_up.weight": noise(64, 256, seed=i) for i in range(2)}
    source = gguf_model(tensors | {"blk.2.ffn_up.weight": hole("F32", 1 << 12, 4352)})
    plan = ("--type=F16", "--imatrix", imatrix_for(source), "-o", "out.gguf", "--threads=1")

    def messages_of(path):
        return attempt("run", path, *plan, calls="pwrite", at=5, signal=TERM)[1]

    assert "stays in" in messages_of(source)
    source.chmod(0o600)
    moved = source.rename("n.gguf")
    os.utime("imatrix.gguf", (1, 1))
    assert "afresh" not in messages_of(moved)
    times = moved.stat()
    with moved.open("r+b") as file:
        file.seek(4096)
        file.write(b"\0\0\0\0")
    os.utime(moved, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert "the source has changed" in messages_of(moved)


def test_a_search_outlasts_a_touch_of_a_large_source():
    Path("text.txt").write_text(" ".join(map(str, range(400))))
    quantplan("run", llama_folder(width=32), "--type=F32", "-o", "large.gguf")
    os.truncate("large.gguf", 65 << 20)
    stop_after_a_block("large.gguf", *GPTQ)
    os.utime("large.gguf", (1, 1))
    assert resumes("large.gguf", *GPTQ)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--method=awq",), "--method was gptq"),
        (("--samples=2",), "--samples was 1"),
        (("--type=Q5_0",), "the type was Q4_0"),
        (("--calibration=built-in",), "--calibration was text.txt"),
        ((), "the source has changed"),
    ],
)
def test_discarding_more_than_a_minute_needs_force(checkpoint, flags, words):
    pretend_it_took(300, checkpoint)
    kept = files_of(STAGE)
    if not flags:
        flip_bit(Path("llama/model.safetensors"), -4)
    message = quantplan("run", "llama", *GPTQ, *flags, status=1).stderr
    assert all(part in message for part in (words, "5 min", "earlier command", "--force"))
    assert files_of(STAGE) == kept
    assert not resumes("llama", *GPTQ, *flags, "--force")


def test_the_time_of_earlier_runs_counts_too(checkpoint):
    pretend_it_took(300, checkpoint)
    # The second run saves a checkpoint of its own, which is young.
    assert attempt("run", "llama", *GPTQ, calls="rename", at=2, signal=KILL)[0] == -KILL
    assert "5 min" in quantplan("run", "llama", *GPTQ, "--samples=2", status=1).stderr


def test_a_corrupt_checkpoint_is_made_again(checkpoint, cache):
    shutil.copytree(STAGE, "saved")
    assert resumes("llama", *GPTQ)
    expected = Path("out.gguf").read_bytes()
    log = Path("saved/calibration/store.checksums").read_bytes()
    places = {checkpoint.name: -100, "store": int.from_bytes(log[:8], "little")}
    for name, offset in (places | {"store.checksums": 9}).items():
        shutil.rmtree(cache, ignore_errors=True)
        shutil.copytree("saved", STAGE)
        flip_bit(STAGE / "calibration" / name, offset)
        assert "corrupt-checkpoint" in warned("run", "llama", *GPTQ, "--force")
        assert Path("out.gguf").read_bytes() == expected


def test_a_costly_checkpoint_that_cannot_be_read_is_not_discarded(checkpoint):
    pretend_it_took(300, checkpoint)
    log = STAGE / "calibration/store.checksums"
    log.rename("away")
    assert "add --force to discard it" in quantplan("run", "llama", *GPTQ, status=1).stderr
    Path("away").rename(log)
    assert resumes("llama", *GPTQ)


def test_work_with_an_unknown_journal_is_discarded_only_by_force(checkpoint):
    journal = STAGE / "quantplan.journal"
    journal.write_bytes(b"another release's" * 9)
    before = files_of(STAGE)
    assert "add --force to discard it" in quantplan("run", "llama", *GPTQ, status=1).stderr
    assert files_of(STAGE) == before
    assert "unreadable-journal" in warned("run", "llama", *GPTQ, "--force")


def test_a_full_cache_keeps_its_new_entry_whatever_the_others_times(cache):
    (cache / "imatrix").mkdir(parents=True)
    for number in range(20):
        entry = cache / "imatrix" / str(number)
        entry.touch()
        os.utime(entry, (2**32, 2**32))
    report = quantplan_json("run", llama_folder(width=32), "--type=Q4_0", "-o", "out.gguf")
    assert report["method"] == "imatrix" and len([*(cache / "imatrix").iterdir()]) == 20


def test_corrupt_weights_are_written_again():
    source = gguf_model({f"blk.{i}.ffn_up.weight": noise(64, 256, seed=i) for i in range(6)})
    command = ("run", source, "--type=Q8_0", "-o", "out.gguf", "--threads=1")
    assert attempt(*command, calls="pwrite", at=5, signal=TERM)[0] == -TERM
    flip_bit(STAGE / "weights-1", 4096)
    assert quantplan_json(*command)["warning_ids"] == ["corrupt-staged-weights"]
    assert Path("out.gguf").read_bytes() == written(source, "--type=Q8_0")


@pytest.mark.parametrize(
    ("kind", "flags"),
    [
        ("imatrix", ("--type=Q4_0", "--method=imatrix")),
        ("searches", ("--type=Q4_0", "--method=gptq")),
        ("text", ("--type=Q4_0", "--method=imatrix", "--calibration=self")),
        ("sensitivity", ("--bpw=8", "--method=imatrix")),
    ],
)
def test_a_corrupt_cache_entry_is_made_again(cache, kind, flags):
    plan = (llama_folder(width=32), "--samples=1", *flags)
    expected = written(*plan)
    [entry] = (cache / kind).iterdir()
    intact, inode = entry.read_bytes(), entry.stat().st_ino
    assert written(*plan) == expected and entry.stat().st_ino == inode
    flip_bit(entry, len(intact) * 3 // 4)
    assert written(*plan) == expected and entry.read_bytes() == intact
