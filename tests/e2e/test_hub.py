"""Models on the hub, against a mock of it."""

import fcntl
import json
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from support.batch import UP, gguf_model, imatrix_for, llama_folder, noise, written
from support.faults import faulty
from support.files import files_of, write_gguf, write_safetensors
from support.hub import Reply, etag
from support.patience import wait_until
from support.programs import QUANTPLAN, quantplan, quantplan_json, warned, warnings_of

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

NAME = "owner/tiny"
WEIGHTS = "model.safetensors"
CACHED = Path("huggingface/hub/models--owner--tiny")
FAST = ("--type", "Q8_0")


@pytest.fixture
def files(hub):
    """Those of a model that is both on the hub and in the folder "tiny"."""
    files = files_of(llama_folder("tiny", width=128))
    hub.publish(NAME, files)
    return files


def failure(*arguments):
    said = quantplan(*arguments, status=1).stderr.splitlines()
    lines = [line for line in said if not line.startswith("warning: ")]
    assert len(lines) == 1, lines
    return lines[0]


def fetch():
    return written(NAME, *FAST)


def blob(files, suffix=""):
    return CACHED / "blobs" / (etag(WEIGHTS, files[WEIGHTS]) + suffix)


def is_download(request):
    """Whether it asks the storage for weights, beyond their header."""
    return request.on_storage and request.end > 100_000


def start_fetch():
    command = [QUANTPLAN, "run", NAME, *FAST, "-o", "out.gguf"]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


@pytest.mark.parametrize("simple", [False, True])
def test_planning_reads_headers_and_running_downloads_one_set(hub, files, simple):
    hub.simple, hub.page_length = simple, 2
    unwanted = ["pytorch_model.bin", "onnx/model.onnx", "other.safetensors", "original/a.json"]
    wanted = {**files, "LICENSE": b"terms", "a #1%.py": b"", "generation_config.json": b"{}"}
    commit = hub.publish(NAME, {**wanted, **dict.fromkeys(unwanted, b"unwanted")})

    plan = quantplan_json("plan", NAME, *FAST)
    assert plan["tensors"] == quantplan_json("plan", "tiny", *FAST)["tensors"]
    warning = warnings_of(plan)["other-weights-ignored"]
    assert re.match(r"hf://owner/tiny: .*model\.safetensors.* other", warning)
    assert hub.sent(WEIGHTS) < 70_000 < len(files[WEIGHTS]) / 10

    assert fetch() == written("tiny", *FAST)
    snapshot = CACHED / "snapshots" / commit
    assert files_of(snapshot) == wanted
    assert (snapshot / WEIGHTS).readlink() == Path("../../blobs") / blob(files).name
    assert (CACHED / "refs/main").read_text() == commit

    hub.requests.clear()
    fetch()
    assert [request.path for request in hub.requests] == [f"/api/models/{NAME}/revision/main"]


def test_a_folder_gets_the_same_companions_as_from_the_disk(hub, files):
    Path("tiny/1_Pooling").mkdir()
    for name in ["1_Pooling/config.json", "preprocessor_config.json", "NOTICE"]:
        Path("tiny", name).write_text("{}")
    hub.publish(NAME, {**files_of(Path("tiny")), "1_Pooling/pytorch_model.bin": b"unwanted"})
    quantplan("run", "tiny", "--type", "int8", "-o", "local")
    assert "--force" in failure("run", NAME, "--type", "int8", "-o", "local")
    assert not blob(files).exists()
    quantplan("run", NAME, "--type", "int8", "-o", "remote")
    assert files_of(Path("remote")) == files_of(Path("local"))


def test_every_way_to_name_a_revision_or_file(hub):
    content = write_safetensors(Path("w.safetensors"), {"w": noise(2, 32)}).read_bytes()
    hub.publish(NAME, {})
    commit = hub.publish(NAME, {WEIGHTS: content, "a b/w.safetensors": content}, "refs/pr/1")
    for name in [
        f"{NAME}@refs/pr/1",
        f"hf://{NAME}@{commit}",
        f"hf://{NAME}@refs%2Fpr%2F1/a b/",
        f"https://huggingface.co/{NAME}/blob/refs%2Fpr%2F1/a%20b/w.safetensors?download=true",
    ]:
        assert quantplan_json("inspect", name)["tensors"][0]["name"] == "w"
    assert "hf://owner/tiny: holds no tensors" in failure("inspect", NAME)
    assert "no such branch" in failure("inspect", f"{NAME}@v9")
    assert f"did you mean {WEIGHTS}" in failure("inspect", f"hf://{NAME}@{commit}/modl.safetensors")
    assert "hf://OWNER/NAME" in failure("inspect", f"hf://{NAME}/../secret")


def test_a_local_path_wins(hub):
    Path("owner").mkdir()
    llama_folder(NAME, width=32)
    quantplan("inspect", NAME)
    assert "no such file or folder" in failure("inspect", "owner/slip")
    assert not hub.requests


def test_many_shards_share_a_few_connections(hub):
    shards = {f"w{i}": f"model-{i + 1:05}-of-00160.safetensors" for i in range(160)}
    files = {
        file: write_safetensors(Path("shard"), {name: noise(2, 32)}).read_bytes()
        for name, file in shards.items()
    }
    files[WEIGHTS + ".index.json"] = json.dumps({"weight_map": shards}).encode()
    hub.publish(NAME, files)
    assert len(quantplan_json("inspect", NAME)["tensors"]) == 160
    on_storage = [request for request in hub.requests if request.on_storage]
    assert len(on_storage) == 160 and len({request.port for request in on_storage}) <= 8


def test_a_split_gguf_is_found_from_any_part(hub):
    Path("q").mkdir()
    for i in range(2):
        keys = {"split.no": i, "split.count": 2, "split.tensors.count": 2}
        keys |= {"general.architecture": "llama", "words": ["word" * 50] * 2000}
        path = Path(f"q/m-{i + 1:05}-of-00002.gguf")
        write_gguf(path, keys, {f"blk.{i}.ffn_up.weight": noise(8, 256)})
    hub.publish(NAME, files_of(Path()))
    assert f"as in hf://{NAME}/q/m-00001-of-00002.gguf" in failure("plan", f"hf://{NAME}/q")
    assert written(f"hf://{NAME}/{path}") == written(path)


def test_compare_and_measure_download_first(hub, files):
    assert {t["nmse"] for t in quantplan_json("compare", "tiny", NAME)["tensors"]} == {0}
    assert blob(files).exists()
    blob(files).unlink()
    measured = [quantplan_json("plan", name, "--measure", *FAST) for name in (NAME, "tiny")]
    assert measured[0]["tensors"] == measured[1]["tensors"] and blob(files).exists()


def test_an_importance_matrix_comes_from_the_hub(hub):
    model = gguf_model({UP: noise(8, 256)})
    hub.publish(NAME, {"i.gguf": imatrix_for(model).read_bytes(), "large.gguf": b"unwanted"})
    remote = quantplan_json("plan", model, "--measure", "--imatrix", f"hf://{NAME}/i.gguf")
    local = quantplan_json("plan", model, "--measure", "--imatrix", "imatrix.gguf")
    assert (
        remote["tensors"]
        == local["tensors"]
        != quantplan_json("plan", model, "--measure")["tensors"]
    )
    assert "name one file" in failure("plan", model, "--imatrix", NAME)
    assert hub.sent("large") == 0


def test_an_adapter_comes_from_the_hub_with_its_settings(hub, files):
    Path("adapter").mkdir()
    layer = "base_model.model.model.layers.0.self_attn.q_proj"
    pair = {f"{layer}.lora_A.weight": noise(2, 128), f"{layer}.lora_B.weight": noise(128, 2)}
    write_safetensors(Path("adapter/adapter_model.safetensors"), pair)
    settings = {"peft_type": "LORA", "r": 2, "lora_alpha": 6}
    Path("adapter/adapter_config.json").write_text(json.dumps(settings))
    hub.publish("owner/adapter", files_of(Path("adapter")))
    merged = written("tiny", *FAST, "--lora", "adapter")
    assert merged != written("tiny", *FAST)
    assert (
        written("tiny", *FAST, "--lora", "hf://owner/adapter/adapter_model.safetensors") == merged
    )
    assert written(NAME, *FAST, "--lora", "owner/adapter") == merged


def test_gated_and_private_models_say_how_to_get_in(hub, files, monkeypatch):
    assert "no such model, or it is private" in failure("plan", "owner/missing")
    hub.private[NAME] = "right"
    assert "set HF_TOKEN" in failure("plan", NAME)
    hub.gated, hub.private = hub.private, {}
    assert f"gated; ask for access at {hub.url}/{NAME}, then set HF_TOKEN" in failure("plan", NAME)

    Path("huggingface").mkdir(exist_ok=True)
    Path("huggingface/token").write_text("right\n")
    monkeypatch.setenv("HF_TOKEN", "wrong")
    assert "check that your token" in failure("plan", NAME)
    monkeypatch.setenv("HF_TOKEN", "two\nlines")
    assert "more than a token" in failure("plan", NAME)
    monkeypatch.delenv("HF_TOKEN")
    fetch()
    assert {request.token for request in hub.requests if request.on_storage} == {None}


def test_the_cache_serves_offline_and_when_the_hub_fails(hub, files, monkeypatch):
    def offline(*arguments, **options):
        with monkeypatch.context() as patch:
            patch.setenv("HF_HUB_OFFLINE", "Yes")
            hub.requests.clear()
            done = quantplan(*arguments, **options)
            assert not hub.requests
            return done.stderr

    assert "HF_HUB_OFFLINE is set" in offline("plan", NAME, status=1)
    quantplan("plan", NAME)
    assert f"{WEIGHTS}: is not in the cache" in offline("plan", NAME, status=1)
    expected = fetch()
    # A newer commit that was only looked at does not displace the one that is here.
    hub.publish(NAME, files_of(llama_folder("newer", width=32)))
    quantplan("plan", NAME)
    assert "warning" not in offline("run", NAME, *FAST, "-o", "offline.gguf")
    assert Path("offline.gguf").read_bytes() == expected

    hub.tamper = lambda *_: Reply(503, {"Retry-After": "0"})
    assert "stale-hub-cache" in warned("plan", NAME)
    assert "HTTP 503" in failure("plan", "owner/other")

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        assert "cannot reach" in warned("plan", NAME)["stale-hub-cache"]


def test_a_download_outlasts_cuts_limits_and_expiry(hub, files):
    faults = [
        lambda reply: Reply(reply.status, reply.headers, reply.body, stop_at=200_000),
        lambda _: Reply(403),
        lambda _: Reply(429, {"RateLimit": '"resolvers";r=0;t=0'}),
        lambda _: Reply(502, {"Retry-After": "0"}),
        # A server that knows no ranges starts again from the first byte.
        lambda _: Reply(200, body=files[WEIGHTS], stop_at=300_000),
    ]
    hub.tamper = lambda request, reply: faults and is_download(request) and faults.pop(0)(reply)
    fetch()
    assert blob(files).read_bytes() == files[WEIGHTS]
    starts = [request.start for request in hub.requests if is_download(request)]
    assert starts == [0, *[200_000] * 4, 300_000]


def test_a_signed_address_is_reused_until_it_expires(hub):
    keys = {"general.architecture": "llama", "words": ["word" * 50] * 2000}
    hub.publish(NAME, {"m.gguf": write_gguf(Path("m.gguf"), keys, {UP: noise(8, 32)}).read_bytes()})

    def expire(request, _):
        hub.signature |= request.on_storage and request.start > 0

    hub.tamper = expire
    quantplan("inspect", f"hf://{NAME}/m.gguf")
    assert sum("/resolve/" in request.path for request in hub.requests) == 2
    assert sum(request.on_storage for request in hub.requests) > 4


def test_a_long_rate_limit_is_reported_and_not_sat_out(hub):
    hub.tamper = lambda *_: Reply(429, {"RateLimit": '"api";r=0;t=200'})
    assert "try again in 3 min 20 s" in failure("plan", NAME)
    assert len(hub.requests) == 1


def test_an_interrupted_download_resumes(hub, files):
    def stall(request, reply):
        return is_download(request) and Reply(206, reply.headers, reply.body, 200_000, stall=True)

    hub.tamper = stall
    partial = blob(files, ".incomplete")
    with start_fetch() as process:
        wait_until(lambda: partial.exists() and partial.stat().st_size == 200_000)
        process.send_signal(signal.SIGINT)
    assert process.returncode == -signal.SIGINT and not Path("out.gguf").exists()

    hub.tamper = lambda *_: None
    hub.requests.clear()
    fetch()
    assert [request.start for request in hub.requests if is_download(request)] == [200_000]
    assert blob(files).read_bytes() == files[WEIGHTS]

    blob(files).unlink()
    partial.write_bytes(b"not what the hub has")
    fetch()
    assert blob(files).read_bytes() == files[WEIGHTS]


@pytest.mark.parametrize("name", ["config.json", WEIGHTS])
def test_a_wrong_checksum_never_enters_the_cache(hub, files, name):
    def spoil(request, reply):
        if name in request.path and reply.status == 206 and request.end == len(files[name]):
            reply.body = reply.body[:-1] + b"?"

    hub.tamper = spoil
    assert f"{name}: arrived with the wrong checksum" in failure("run", NAME, *FAST)
    assert not list(CACHED.glob(f"blobs/{etag(name, files[name])}*"))


def test_another_process_is_left_to_finish_its_download(hub, files):
    lock = CACHED.parent / ".locks" / CACHED.name / blob(files, ".lock").name
    lock.parent.mkdir(parents=True)
    hub.publish(NAME, {**files, "LICENSE": b"terms"})
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        process = start_fetch()
        wait_until(lambda: hub.sent("LICENSE"))
        blob(files, ".incomplete").write_bytes(files[WEIGHTS])
        blob(files, ".incomplete").rename(blob(files))
    assert process.wait() == 0
    assert not any(is_download(request) for request in hub.requests)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"path": "../../../outside.json"}, "not inside the repository"),
        ({"oid": "../outside"}, "no valid checksum"),
        ({"size": -1}, "no size"),
        ({"size": 1 << 60}, "past the limit of 1 TiB"),
        ({"size": 1 << 30}, "past the limit of 128"),
        ({"size": 5}, "something other than the file"),
    ],
)
def test_a_hostile_listing_is_refused(hub, files, change, words):
    def relist(request, reply):
        if "/tree/" in request.path:
            entries = json.loads(reply.body)
            changed = [e | change if e["path"] == "config.json" else e for e in entries]
            reply.body = json.dumps(changed).encode()

    hub.tamper = relist
    assert words in failure("plan", NAME)
    assert not list(Path().rglob("outside*"))


def test_a_download_that_the_disk_cannot_hold_does_not_start(hub, files):
    said = quantplan("plan", NAME, "--measure", status=1, env=faulty(full=1)).stderr
    assert "downloading needs" in said and "make room" in said
    assert not any(is_download(request) for request in hub.requests)


def test_a_file_too_large_for_plain_http_is_refused_at_once(hub, files):
    """The header is real, and the listing and the replies say that 1 TiB follows it."""
    size = 1 << 40
    entry = {
        "dtype": "F32",
        "shape": [(1 << 22) - 1, 1 << 16],
        "data_offsets": [0, size - (1 << 18)],
    }
    header = json.dumps({"w": entry}).encode().ljust((1 << 18) - 8)
    hub.publish(NAME, {WEIGHTS: len(header).to_bytes(8, "little") + header})

    def enlarge(_, reply):
        reply.body = reply.body.replace(b'"size": 262144', b'"size": %d' % size)
        if span := reply.headers.get("Content-Range"):
            reply.headers["Content-Range"] = f"{span.split('/')[0]}/{size}"

    hub.tamper = enlarge
    quantplan("plan", NAME)
    for flags in [], ["--stream"]:
        said = failure("plan", NAME, "--measure", *flags)
        assert "1.00 TiB" in said and "at most 50 GB" in said and "hf download" in said
    hub.tamper = lambda request, reply: Reply(400) if request.on_storage else enlarge(None, reply)
    assert "at most 50 GB" in failure("plan", NAME)


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (Reply(200, body=b"<html>Log in to this network"), "does not answer as the hub does"),
        (Reply(200, body=b'{"sha": "../outside"}'), "does not answer as the hub does"),
        (Reply(302, {"Location": "/again"}), "redirects without end"),
        (Reply(302, {"Location": "file:tiny/config.json"}), "not safe to follow"),
    ],
)
def test_what_is_not_a_hub_is_refused(hub, reply, words):
    hub.tamper = lambda *_: reply
    assert words in failure("plan", NAME)
