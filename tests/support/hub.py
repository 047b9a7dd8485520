"""A hub on the loopback interface, with a second port that stands for its storage."""

import hashlib
import json
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs, quote, unquote, urlsplit

LARGE_SUFFIXES = (".safetensors", ".gguf", ".bin", ".onnx")
Files = dict[str, bytes]


def git_hash(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def etag(path: str, content: bytes) -> str:
    large = path.endswith(LARGE_SUFFIXES)
    return hashlib.sha256(content).hexdigest() if large else git_hash(content)


@dataclass
class Request:
    method: str
    path: str
    token: str | None
    start: int | None  # of the range
    end: int | None
    on_storage: bool
    port: int  # the client's, which tells connections apart
    sent: int = 0


@dataclass
class Reply:
    status: int
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    # The body stops here: the connection is cut, or with `stall` goes quiet until the hub closes.
    stop_at: int | None = None
    stall: bool = False


def refusal(status: int, code: str) -> Reply:
    return Reply(status, {"X-Error-Code": code})


class Hub:
    """With `simple` it is a mirror: no redirects, no error codes, and checksums on HEAD alone."""

    def __init__(self) -> None:
        self.simple = False
        self.page_length = 1000
        self.signature = 0  # raising it makes every signed address expire
        self.gated: dict[str, str] = {}  # the token that each repository needs
        self.private: dict[str, str] = {}
        self.tamper: Callable[[Request, Reply], Reply | None] = lambda _request, _reply: None
        self.requests: list[Request] = []
        self.closing = threading.Event()
        self.url = self.storage_url = ""
        self._commits: dict[tuple[str, str], str] = {}
        self._trees: dict[str, Files] = {}
        self._blobs: Files = {}
        self._etags: dict[tuple[str, str], str] = {}

    def publish(self, repository: str, files: Files, revision: str = "main") -> str:
        etags = {path: etag(path, content) for path, content in files.items()}
        commit = git_hash(json.dumps([repository, etags]).encode())
        self._commits[repository, revision] = self._commits[repository, commit] = commit
        self._trees[commit] = dict(files)
        for path, tag in etags.items():
            self._etags[commit, path] = tag
            self._blobs[tag] = files[path]
        return commit

    def sent(self, part_of_path: str = "") -> int:
        return sum(request.sent for request in self.requests if part_of_path in request.path)

    def answer(self, request: Request) -> Reply:
        url = urlsplit(request.path)
        query = {key: values[0] for key, values in parse_qs(url.query).items()}
        if request.on_storage:
            if query.get("signature") != str(self.signature):
                return Reply(403)
            return _part(request, self._blobs[url.path.split("/")[1]], {"ETag": '"another"'})
        api = re.fullmatch(r"/api/models/([^/]+/[^/]+)(?:/(revision|tree)/([^/]+))?/?", url.path)
        file = re.fullmatch(r"/([^/]+/[^/]+)/(resolve|small)/([^/]+)/(.+)", url.path)
        match = api or file
        if not match:
            return Reply(404)
        repository, kind, revision = match[1], match[2], unquote(match[3] or "main")
        commit = self._commits.get((repository, revision))
        hidden = request.token != self.private.get(repository, request.token)
        if hidden or all(known != repository for known, _ in self._commits):
            return Reply(404) if self.simple else refusal(401, "RepoNotFound")
        if not commit:
            return Reply(404) if self.simple else refusal(404, "RevisionNotFound")
        barred = request.token != self.gated.get(repository, request.token)
        if kind == "tree":
            return self._page(url.path, commit, int(query.get("cursor", 0)), barred)
        if api:
            siblings = [{"rfilename": path} for path in self._trees[commit]]
            facts = {"id": repository, "sha": commit, "siblings": siblings}
            return Reply(200, body=json.dumps(facts).encode())
        if barred:
            return refusal(403 if request.token else 401, "GatedRepo")
        return self._file(request, repository, commit, unquote(match[4]), kind == "small")

    def _page(self, path: str, commit: str, first: int, barred: bool) -> Reply:
        entries: list[dict[str, Any]] = []
        for name, content in self._trees[commit].items():
            tag, size = self._etags[commit, name], len(content)
            entries.append({"type": "file", "path": name, "size": size, "oid": tag[:40]})
            if name.endswith(LARGE_SUFFIXES):
                hidden = "*" * len(tag)
                entries[-1]["lfs"] = {"oid": hidden if barred else tag, "size": size}
                entries[-1]["lfs"]["pointerSize"] = 134
        end = first + self.page_length
        link = {"Link": f'<{self.url}{path}?recursive=true&cursor={end}>; rel="next"'}
        body = json.dumps(entries[first:end]).encode()
        return Reply(200, link if end < len(entries) else {}, body)

    def _file(self, request: Request, name: str, commit: str, path: str, led_here: bool) -> Reply:
        if path not in self._trees[commit]:
            missing = {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}
            return Reply(404, {} if self.simple else missing)
        content, tag = self._trees[commit][path], self._etags[commit, path]
        if self.simple or led_here:
            facts = {"ETag": f'"{tag}"', "X-Repo-Commit": commit}
            return _part(request, content, facts if led_here or request.method == "HEAD" else {})
        facts = {"X-Repo-Commit": commit, "X-Linked-Etag": f'"{tag}"'}
        facts["X-Linked-Size"] = str(len(content))
        if not path.endswith(LARGE_SUFFIXES):
            return Reply(307, {**facts, "Location": f"/{name}/small/{commit}/{quote(path)}"})
        signed = f"{self.storage_url}/{tag}/{quote(path)}?signature={self.signature}"
        return Reply(302, {**facts, "Location": signed}, b"Found")


def _part(request: Request, content: bytes, headers: dict[str, str]) -> Reply:
    if request.start is None:
        return Reply(200, headers, content)
    if request.start >= len(content):
        return Reply(416)
    body = content[request.start : request.end]
    span = f"bytes {request.start}-{request.start + len(body) - 1}/{len(content)}"
    return Reply(206, {**headers, "Content-Range": span}, body)


def _handler(hub: Hub, on_storage: bool) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self) -> None:
            with suppress(ConnectionError):
                super().handle()

        def log_message(self, format: str, *arguments: Any) -> None:
            pass

        def do_GET(self) -> None:
            span = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
            start, end = (
                int(span[1]) if span else None,
                int(span[2]) + 1 if span and span[2] else None,
            )
            token = self.headers.get("Authorization", "").removeprefix("Bearer ") or None
            port = self.client_address[1]
            request = Request(self.command, self.path, token, start, end, on_storage, port)
            reply = hub.answer(request)
            reply = hub.tamper(request, reply) or reply
            body = reply.body[: reply.stop_at] if self.command == "GET" else b""
            request.sent = len(body)
            hub.requests.append(request)
            self.send_response(reply.status)
            for name, value in {"Content-Length": str(len(reply.body)), **reply.headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)
            if reply.stall:
                hub.closing.wait()
            if reply.stop_at is not None:
                self.close_connection = True

        def do_HEAD(self) -> None:
            self.do_GET()

    return Handler


class _Server(ThreadingHTTPServer):
    request_queue_size = 64


@contextmanager
def serving() -> Iterator[Hub]:
    hub = Hub()
    servers = [_Server(("127.0.0.1", 0), _handler(hub, storage)) for storage in (False, True)]
    hub.url, hub.storage_url = (f"http://127.0.0.1:{server.server_port}" for server in servers)
    for server in servers:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield hub
    finally:
        hub.closing.set()
        for server in servers:
            server.shutdown()
            server.server_close()
    assert not any(request.token for request in hub.requests if request.on_storage)
