"""After a kill or a failure, the same command goes on, and ends in the same bytes."""

import contextlib
import itertools
import os
import random
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.batch import UP, by_name, gguf_model, llama_folder, noise, refusal, written
from support.faults import attempt, faulty, start
from support.files import read_gguf, write_gguf
from support.folders import tiny_llama, tiny_mixture
from support.hybrids import tiny_gemma4
from support.patience import wait_until
from support.programs import quantplan, quantplan_json

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

STAGE = Path("out.gguf.partial")
KILL, TERM, STOP = int(signal.SIGKILL), int(signal.SIGTERM), int(signal.SIGSTOP)


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    return folder / "quantplan"


def model_of(tensors, rows=1024, seed=0):
    """A tensor has a slice for each 512 rows."""
    names = (f"blk.{i}.ffn_up.weight" for i in range(tensors))
    return gguf_model({name: noise(rows, 256, seed=seed + i) for i, name in enumerate(names)})


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def finished(folder):
    return {name: data for name, data in contents(folder).items() if ".partial" not in name}


def interrupt(*arguments):
    """Stops a conversion to out.gguf in its third tensor."""
    command = ("run", *arguments, "-o", "out.gguf", "--threads=1")
    status, messages = attempt(*command, calls="pwrite", at=7, signal=TERM)
    assert status == -TERM and f"stays in {STAGE}" in messages
    assert not Path("out.gguf").exists()


def test_a_rerun_takes_up_the_written_weights():
    model = model_of(8)
    interrupt(model)
    report = quantplan_json("run", model, "-o", "out.gguf")
    assert 0 < report["resumed_weights"] < report["weights"] and report["warnings"] == []
    assert sorted(os.listdir()) == ["m.gguf", "out.gguf"]
    assert Path("out.gguf").read_bytes() == written(model)


def test_a_rerun_keeps_the_scales_beside_nvfp4():
    keys = {"general.architecture": "llama", "llama.block_count": 4}
    model = write_gguf(Path("m.gguf"), keys, read_gguf(model_of(4)).tensors)
    interrupt(model, "--type=NVFP4")
    assert quantplan_json("run", model, "--type=NVFP4", "-o", "out.gguf")["resumed_weights"] > 0
    assert len(read_gguf(Path("out.gguf")).tensors) == 8
    assert Path("out.gguf").read_bytes() == written(model, "--type=NVFP4")


@pytest.mark.parametrize("earlier", [(), ("--measure",)])
def test_a_rerun_reports_every_tensors_error(earlier):
    model = model_of(8)
    interrupt(model, *earlier)
    report = quantplan_json("run", model, "-o", "out.gguf", "--measure")
    assert report["resumed_weights"] > 0
    expected = by_name(quantplan_json("plan", model, "--measure"), "nmse")
    assert by_name(report, "nmse") == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("reuses_first", [False, True])
@pytest.mark.parametrize("flags", [("--type=Q8_0",), ("--type=int8", "--format=safetensors")])
def test_one_run_may_copy_a_tensor_that_the_other_encodes(flags, reuses_first):
    suffix = ".gguf" if len(flags) == 1 else ".safetensors"
    command = ("run", model_of(1, rows=8192), *flags, "--threads=1", "-o")
    quantplan(*command, f"old{suffix}")
    first, second = ((), (f"--reuse=old{suffix}",))[:: -1 if reuses_first else 1]
    status, _ = attempt(*command, f"out{suffix}", *first, calls="pwrite", at=5, signal=TERM)
    assert status == -TERM
    quantplan(*command, f"out{suffix}", *second)
    assert Path(f"out{suffix}").read_bytes() == Path(f"old{suffix}").read_bytes()


def tells_of_weights(journal):
    return journal.exists() and b"qpjW" in journal.read_bytes()


def test_the_journal_is_written_while_the_threads_work():
    command = ("run", model_of(8), "--type=Q4_0,Q8_0", "-o", "{type}.gguf", "--threads=2")
    journals = [Path(f"{name}.gguf.partial/quantplan.journal") for name in ("Q4_0", "Q8_0")]
    # Both threads stand still for good in the fourth tensor, so neither can write a record.
    with start(*command, stall=900_000) as process:
        try:
            wait_until(lambda: all(map(tells_of_weights, journals)))
        finally:
            process.kill()
    for output in quantplan_json(*command)["outputs"]:
        assert output["resumed_weights"] > 0
        assert Path(output["output"]).read_bytes() == written("m.gguf", "--type", output["type"])


@pytest.mark.parametrize(
    ("change", "flags", "warning", "words"),
    [
        (lambda: model_of(8, seed=9), (), "plan-changed", "the source"),
        (lambda: None, ("--set", "blk.0.ffn_up=Q4_0"), "plan-changed", "the plan"),
        (lambda: os.truncate(STAGE / "weights-1", 100), (), "corrupt-staged-weights", "out.gguf"),
    ],
)
def test_a_change_since_the_interruption_is_noticed(change, flags, warning, words):
    model = model_of(8)
    interrupt(model)
    change()
    report = quantplan_json("run", model, "-o", "out.gguf", *flags)
    assert report["warning_ids"] == [warning] and words in report["warnings"][0]
    assert report["resumed_weights"] == 0
    assert Path("out.gguf").read_bytes() == written(model, *flags)


@pytest.mark.parametrize("quiet", [(), ("--quiet",)])
def test_starting_afresh_is_said_before_the_work(quiet):
    model = model_of(8)
    interrupt(model)
    command = ("run", model, "--type=Q8_0", "-o", "out.gguf", "--threads=1", *quiet)
    status, messages = attempt(*command, calls="pwrite", at=7, signal=KILL)
    assert status == -KILL and messages.count("starts afresh") == 1


@contextlib.contextmanager
def halted(*arguments):
    """A run that stands still at its second write, and goes on at the end."""
    with start("run", *arguments, calls="pwrite", at=2, signal=STOP) as process:
        assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1]), process.stderr.read()
        try:
            yield process
        finally:
            process.send_signal(signal.SIGCONT)
        process.messages = process.communicate()[1]


@pytest.mark.parametrize(
    ("first", "second"),
    [((), ()), (("--shards=2",), ("--part=2/2",)), (("--part=2/2",), ("--shards=2",))],
)
def test_two_runs_cannot_write_one_output(first, second):
    model = model_of(2)
    with halted(model, "-o", "out.gguf", *first) as process:
        assert "another quantplan" in refusal("run", model, "-o", "out.gguf", "--force", *second)
    assert process.returncode == 0 and not list(Path().glob("*.partial"))


@pytest.mark.parametrize(
    ("link", "flags"),
    [
        ("out.gguf", ("--shards=2", "-o", "out.gguf")),
        ("out/model-00002-of-00002.safetensors", ("--type=int8", "--part=2/2", "-o", "out")),
    ],
)
def test_the_work_lies_on_the_disk_where_it_will_stay(link, flags):
    for folder in ("far", "out"):
        Path(folder).mkdir()
    Path("far/blob").write_text("precious")
    Path(link).symlink_to(Path("far/blob").resolve())
    with halted(llama_folder(width=32), *flags, "--force") as process:
        assert os.listdir("far") == ["blob"]
    assert process.returncode == 0 and Path("far/blob").read_text() == "precious"


def test_a_source_that_changes_during_the_run_is_refused():
    model = model_of(2)
    with halted(model, "-o", "out.gguf") as process:
        os.utime(model, (1, 1))
    assert process.returncode == 1 and "m.gguf: changed while" in process.messages
    assert os.listdir() == ["m.gguf"]


@pytest.mark.parametrize(("output", "theirs"), [("out.gguf", "out.gguf"), ("out", "out/notes")])
def test_what_appears_during_the_run_stays_and_so_does_the_work(output, theirs):
    command = (
        llama_folder(width=32),
        "-o",
        output,
        "--type",
        "int8" if output == "out" else "Q8_0",
    )
    with halted(*command) as process:
        Path(theirs).parent.mkdir(exist_ok=True)
        Path(theirs).write_text("precious")
    assert process.returncode == 1 and "--force" in process.messages
    assert Path(theirs).read_text() == "precious"
    report = quantplan_json("run", *command, "--force")
    assert report["resumed_weights"] == report["weights"]


def test_an_output_that_has_its_name_needs_no_room_and_no_force_in_the_rerun():
    command = ("run", model_of(2, 256), "--type=Q4_0,Q8_0", "-o", "{type}.gguf")
    assert "0 B free" in attempt(*command, full=1)[1]
    assert attempt(*command, calls="rename", at=2)[0] == 1 and Path("Q4_0.gguf").exists()
    status, messages = attempt(*command, full=1)
    assert status == 0, messages
    assert sorted(os.listdir()) == ["Q4_0.gguf", "Q8_0.gguf", "m.gguf"]
    for name in ("Q4_0", "Q8_0"):
        assert Path(f"{name}.gguf").read_bytes() == written("m.gguf", "--type", name)


def test_a_stage_that_is_not_ours_is_left_alone():
    STAGE.mkdir()
    (STAGE / "notes").write_text("precious")
    assert "in the way" in refusal("run", model_of(1), "-o", "out.gguf")


def test_bad_weights_leave_no_work_to_go_on_from():
    model = gguf_model({UP: noise(4096, 256), "blk.1.ffn_up.weight": noise(4, 256) * 1e30})
    assert "holds at most" in refusal("run", model, "-o", "out.gguf", "--threads=1")


def small_folder():
    folder = tiny_llama(1)
    kept = ("model.embed_tokens.weight", "model.layers.0.mlp.up_proj.weight")
    folder.tensors = {name: folder.tensors[name] for name in kept}
    path = folder.write(Path("llama"))
    # Each further file adds the same calls again.
    for file in path.glob("tokenizer*"):
        file.unlink()
    return path


@pytest.mark.parametrize("fault", [{}, {"signal": KILL}], ids=["failure", "kill"])
@pytest.mark.parametrize("case", ["shards", "folder", "replaced file", "replaced folder"])
def test_a_fault_at_every_call_loses_nothing(case, fault):
    if "folder" in case:
        command = ["run", small_folder(), "--type=int8", "--shards=2", "-o", "work/out"]
    else:
        command = ["run", model_of(2, 4), "--shards=2" if case == "shards" else "-q"]
        command += ["-o", "work/out.gguf"]
    replaces = case.startswith("replaced")

    def prepare():
        shutil.rmtree("work", ignore_errors=True)
        Path("work/out" if case == "replaced folder" else "work").mkdir(parents=True)
        if replaces:
            name = "work/out/model.safetensors" if "folder" in case else "work/out.gguf"
            Path(name).write_text("earlier")
        return contents("work")

    command += ["--force"] * replaces
    earlier = prepare()
    quantplan(*command)
    expected = contents("work")
    calls = "pwrite ftruncate fsync rename" + " unlink rmdir" * bool(fault)
    for at in itertools.count(1):
        prepare()
        status, messages = attempt(*command, calls=calls, at=at, mark="work/mark", **fault)
        if not Path("work/mark").exists():
            break
        Path("work/mark").rmdir()
        assert status == (-KILL if fault else 1), messages
        assert fault or "No space" in messages or "Input/output" in messages
        left = finished("work")
        assert all(data in (expected.get(name), earlier.get(name)) for name, data in left.items())
        assert earlier.items() <= left.items() or left == expected
        # A kill while the stage is being removed leaves a complete output, which is not replaced.
        status, messages = attempt(*command)
        assert status == 0 or (fault and left == expected and "already exists" in messages)
        assert contents("work") == expected and not list(Path("work").rglob("*.partial"))
    assert status == 0 and at > 10


def test_200_kills_at_random_moments():
    model = model_of(12)
    expected = written(model, "--type=Q8_0")
    faulty()

    def kill_50_times(seed):
        moments, output = random.Random(seed), Path(f"{seed}.gguf")
        command = ("run", model, "--type=Q8_0", "--threads=2", "-o", output, "--force")
        kills = 0
        while kills < 50:
            # These pauses make the run outlast the latest kill, until an earlier one has helped it.
            with start(*command, pause=30_000) as process:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(moments.uniform(0, 0.35))
                process.kill()
            assert process.returncode in (0, -KILL)
            kills += process.returncode == -KILL
            if output.exists() or process.returncode == 0:
                assert output.read_bytes() == expected
                output.unlink()
        quantplan(*command)
        assert output.read_bytes() == expected

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(kill_50_times, range(4)))
    assert not list(Path().glob("*.partial"))


@pytest.mark.parametrize(
    ("make", "flags", "checkpoints"),
    [
        (tiny_llama, ("--method=imatrix",), 1),
        (tiny_mixture, ("--method=imatrix",), 1),
        (tiny_llama, ("--method=awq",), 1),
        (tiny_mixture, ("--method=gptq",), 1),
        (tiny_llama, ("--method=qat",), 2),
    ],
)
def test_calibration_keeps_its_finished_blocks(cache, make, flags, checkpoints):
    model = make(width=64).write(Path("model"))
    plan = (model, "--type=Q4_0", "--samples=2", *flags)
    expected = quantplan_json("run", *plan, "-o", "whole.gguf")
    shutil.rmtree(cache)
    # Only checkpoints are renamed so early, and the first of each kind is always due.
    status, _ = attempt(
        "run", *plan, "-o", "out.gguf", calls="rename", at=checkpoints + 1, signal=KILL
    )
    assert status == -KILL and list(STAGE.glob("calibration/*.bookmark"))
    shutil.rmtree(cache, ignore_errors=True)
    done = quantplan("run", *plan, "-o", "out.gguf")
    assert "Calibration keeps 1 finished of 2 blocks" in done.stderr
    assert all(warning in done.stderr for warning in expected["warnings"])
    assert Path("out.gguf").read_bytes() == Path("whole.gguf").read_bytes()


@pytest.mark.parametrize("method", ["imatrix", "gptq"])
def test_calibration_keeps_the_keys_that_later_blocks_share(cache, method):
    plan = (tiny_gemma4().write(Path("model")), "--type=Q4_0", "--samples=1", f"--method={method}")
    quantplan("run", *plan, "-o", "whole.gguf")
    shutil.rmtree(cache)
    attempt("run", *plan, "-o", "out.gguf", calls="rename", at=2, signal=KILL)
    shutil.rmtree(cache, ignore_errors=True)
    assert "keeps 1 finished of 4 blocks" in quantplan("run", *plan, "-o", "out.gguf").stderr
    assert Path("out.gguf").read_bytes() == Path("whole.gguf").read_bytes()


def test_a_search_for_static_scales_keeps_its_finished_blocks(cache):
    model = llama_folder(width=64)
    plan = ("run", model, "--type=fp8", "--activations=static", "--samples=2", "-o")
    quantplan(*plan, "whole")
    shutil.rmtree(cache)
    # The folder's other files are renamed first, and then the checkpoints.
    others = len(os.listdir("whole")) - 1
    assert attempt(*plan, "out", calls="rename", at=others + 2, signal=KILL)[0] == -KILL
    assert "Calibration keeps 1 finished of 2 blocks" in quantplan(*plan, "out").stderr
    assert contents("out") == contents("whole")
