"""--stream, against a mock of the hub."""

import json
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from support.batch import imatrix_for, llama_folder, noise, written
from support.files import files_of, write_safetensors
from support.folders import tiny_gpt2, tiny_llama, tiny_mixture
from support.hub import Reply, etag
from support.loras import Lora
from support.patience import PATIENCE
from support.programs import QUANTPLAN, RTN, quantplan, quantplan_json, warnings_of

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

NAME = "owner/tiny"
WEIGHTS = "model.safetensors"
FAST = ("--type", "Q8_0")
STREAM = ("--stream", "--memory", "1MiB")  # so that a tiny model takes many requests


@pytest.fixture
def files(hub):
    """Those of a model that is both on the hub and in the folder "tiny"."""
    files = files_of(llama_folder("tiny"))
    hub.publish(NAME, files)
    return files


def is_late(request):
    """Whether it asks for weights well past the header."""
    return request.on_storage and request.start > 1 << 20


def cached_bytes():
    return sum(path.stat().st_size for path in Path("huggingface").glob("hub/*/blobs/*"))


def failure(*flags):
    said = quantplan("run", NAME, *FAST, *STREAM, *flags, "-o", "out.gguf", status=1).stderr
    assert not Path("out.gguf").exists()
    return said


@pytest.mark.parametrize("simple", [False, True])
def test_it_fetches_the_weights_once_and_stores_only_the_output(hub, files, simple):
    hub.simple = simple
    flags = ("--type", "Q4_0", "--imatrix", imatrix_for("tiny"))
    assert written(NAME, *flags, "--stream") == written("tiny", *flags)
    size = len(files[WEIGHTS])
    assert hub.sent(WEIGHTS) < 1.1 * size
    assert cached_bytes() < size / 20


@pytest.mark.parametrize(
    "flags",
    [
        ("--type", "int8", "--granularity", "per_tensor"),
        ("--type", "nf4"),
        ("--type", "nvfp4"),
        ("--type", "int4", "--bpw", "12"),
    ],
)
def test_folders_are_the_same_in_little_memory(hub, files, flags):
    quantplan("run", "tiny", *flags, "-o", "local")
    quantplan("run", NAME, *flags, *STREAM, "--threads", "3", "-o", "remote")
    assert files_of("remote") == files_of("local")
    assert cached_bytes() < len(files[WEIGHTS]) / 20


def test_nvfp4s_scales_are_the_same_in_and_out_of_gguf(hub, files):
    scaled = written("tiny", "--type=NVFP4", *RTN)
    assert written(NAME, "--type=NVFP4", *STREAM) == scaled
    Path("q.gguf").write_bytes(scaled)
    hub.publish("owner/scaled", {"q.gguf": scaled})
    assert written("hf://owner/scaled/q.gguf", *FAST, *STREAM) == written("q.gguf", *FAST)


@pytest.mark.parametrize("kind", ["experts", "fused experts", "transposed", "merged"])
def test_tensors_that_are_put_together_are_the_same(hub, kind):
    folder = tiny_gpt2(128) if kind == "transposed" else tiny_mixture(4, "fused" in kind, 128)
    hub.publish(NAME, files_of(folder.write(Path("tiny"))))
    flags = FAST
    if kind == "merged":
        lora = Lora()
        lora.add("model.layers.0.self_attn.q_proj", (128, 128), alpha=4.0)
        lora.write("lora.safetensors")
        flags += ("--lora", "lora.safetensors")
    assert written(NAME, *flags, *STREAM) == written("tiny", *flags)


def test_shards_come_from_the_cache_or_the_hub_as_a_manifest_says(hub):
    Path("tiny").mkdir()
    for number in 1, 2:
        path = Path(f"tiny/model-0000{number}-of-00002.safetensors")
        write_safetensors(path, {f"w{number}.weight": noise(512, 256, seed=number)})
    first = "model-00001-of-00002.safetensors"
    shards = files_of("tiny")
    hub.publish(NAME, {WEIGHTS: shards[first]})
    written(NAME, *FAST)
    hub.publish(NAME, shards)
    Path("plan.yaml").write_text(f"quantplan: 1\nmodel: {NAME}\ntype: Q8_0\nstream: true\n")
    assert written("plan.yaml") == written("tiny", *FAST)
    assert cached_bytes() == len(shards[first])


def test_it_outlasts_cuts_limits_and_expiry(hub, files):
    faults = [
        *[lambda reply: Reply(206, reply.headers, reply.body, len(reply.body) // 3)] * 6,
        lambda reply: Reply(206, reply.headers, reply.body, stop_at=0),
        lambda _: Reply(429, {"RateLimit": '"resolvers";r=0;t=0'}),
        lambda _: Reply(502, {"Retry-After": "0"}),
    ]
    expiries, just_signed, lock = [Reply(403)], set(), threading.Lock()

    def tamper(request, reply):
        with lock:
            if not request.on_storage:
                just_signed.add(request.start)
            # Only an address that was kept from an earlier request can have expired.
            if expiries and is_late(request) and request.start not in just_signed:
                return expiries.pop()
            return faults and is_late(request) and faults.pop()(reply)

    hub.tamper = tamper
    assert written(NAME, *FAST, *STREAM) == written("tiny", *FAST)
    assert not faults and not expiries


def test_a_push_meanwhile_changes_nothing_and_is_seen_by_the_next_run(hub, files):
    changed = files[WEIGHTS][:-400_000] + files[WEIGHTS][-800_000:-400_000]
    once = threading.Lock()

    def push(request, _):
        if is_late(request) and once.acquire(blocking=False):
            hub.publish(NAME, {**files, WEIGHTS: changed})

    hub.tamper = push
    before = written("tiny", *FAST)
    assert written(NAME, *FAST, *STREAM) == before
    Path("tiny", WEIGHTS).write_bytes(changed)
    assert written(NAME, *FAST, *STREAM) == written("tiny", *FAST) != before


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda r: Reply(206, r.headers | {"ETag": '"new"'}, r.body), "has changed on the server"),
        (
            lambda r: Reply(206, {"Content-Range": r.headers["Content-Range"] + "0"}, r.body),
            "something other than the file",
        ),
        (lambda _: Reply(200, body=b"whole"), "cannot send part of a file"),
        (lambda _: Reply(404), WEIGHTS),
    ],
    ids=["contents", "size", "ranges", "removed"],
)
def test_a_file_that_changes_on_the_server_stops_the_run(hub, files, change, words):
    hub.tamper = lambda request, reply: is_late(request) and change(reply)
    said = failure()
    assert words in said and f"hf://{NAME}/{WEIGHTS}" in said


@pytest.mark.parametrize("memory", ["1MiB", "64MiB"])
@pytest.mark.parametrize("place", ["header", "head", "block"])
def test_a_wrong_byte_stops_the_run_and_spoils_no_rerun(hub, files, memory, place):
    """The output layer lies early in the file and is read last, so it may arrive twice."""
    offset = {"header": files[WEIGHTS].index(b'"pt"') + 1, "head": 400_000, "block": 3_000_000}
    once = threading.Lock()

    def corrupt(request, reply):
        at = offset[place] - (request.start or 0)
        if request.on_storage and 0 <= at < len(reply.body) and once.acquire(blocking=False):
            reply.body = reply.body[:at] + bytes([reply.body[at] ^ 1]) + reply.body[at + 1 :]

    hub.tamper = corrupt
    done = quantplan("run", NAME, *FAST, "--stream", "--memory", memory, "-o", "out.gguf", status=1)
    assert f"hf://{NAME}/{WEIGHTS}: arrived with the wrong checksum" in done.stderr
    assert not list(Path().glob("*out.gguf*"))
    assert written(NAME, *FAST, *STREAM) == written("tiny", *FAST)


@pytest.mark.parametrize("pushed", [False, True])
def test_a_run_that_failed_ends_with_the_bytes_of_todays_source(hub, files, pushed):
    hub.tamper = lambda request, _: is_late(request) and request.start > 3 << 20 and Reply(404)
    failure()
    hub.tamper = lambda *_: None
    if pushed:
        folder = tiny_llama(width=256)
        folder.tensors = {name: -values for name, values in folder.tensors.items()}
        write_safetensors(Path("tiny", WEIGHTS), folder.tensors)
        hub.publish(NAME, files_of("tiny"))
    assert written(NAME, *FAST, *STREAM) == written("tiny", *FAST)


def test_several_types_share_one_pass(hub, files):
    quantplan("run", NAME, "--type", "Q8_0,Q4_0", *STREAM, "-o", "{type}.gguf")
    assert hub.sent(WEIGHTS) < 1.3 * len(files[WEIGHTS])
    assert Path("Q4_0.gguf").read_bytes() == written("tiny", "--type", "Q4_0", *RTN)


def test_an_interruption_does_not_wait_for_a_silent_hub(hub, files, monkeypatch):
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "3600")
    stalled = threading.Event()

    def stall(request, reply):
        if is_late(request):
            reply.stop_at, reply.stall = 1, True
            stalled.set()

    hub.tamper = stall
    with subprocess.Popen([QUANTPLAN, "run", NAME, *FAST, *STREAM, "-o", "out.gguf"]) as process:
        assert stalled.wait(PATIENCE)
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == -signal.SIGINT
    assert not Path("out.gguf").exists()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--method", "imatrix"), "the imatrix method runs the model"),
        (("--bpw", "5", "--method", "imatrix"), "by sensitivity"),
        (("--type", "Q4_0", "--mix-ratio", "0.5", "--mix-order", "error"), "--mix-order spread"),
    ],
)
def test_a_plan_of_several_passes_is_refused_before_any(hub, files, flags, words):
    said = failure(*flags)
    assert words in said and "drop --stream" in said
    assert hub.sent(WEIGHTS) < len(files[WEIGHTS]) / 10


def test_it_measures_and_says_when_it_has_no_effect(hub, files):
    local = quantplan_json("plan", "tiny", *FAST, "--measure", "--stream")
    assert "--stream" in warnings_of(local)["no-effect"]
    assert quantplan_json("plan", NAME, *FAST, "--measure", *STREAM)["tensors"] == local["tensors"]
    assert not list(Path().rglob(etag(WEIGHTS, files[WEIGHTS]) + "*"))


@pytest.mark.parametrize("name", ["../w.safetensors", "a/../../w.safetensors", "{}/w.safetensors"])
def test_a_shard_of_the_hubs_never_lies_outside_its_folder(hub, name):
    name = name.format(Path.cwd())
    content = write_safetensors(Path("w.safetensors"), {"w": noise(2, 32)}).read_bytes()
    index = json.dumps({"weight_map": {"w": name}}).encode()
    hub.publish(NAME, {f"{WEIGHTS}.index.json": index})
    assert "outside the folder" in failure()
    hub.publish(NAME, {name: content})
    assert "not inside the repository" in failure()
    assert not any("w.safetensors" in request.path for request in hub.requests)
