"""Asks llama-server, since llama-embedding may exit before it has printed its result."""

import json
import socket
import subprocess
import tempfile
from contextlib import suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from support.patience import wait_until
from support.programs import READERS


def _request(address: str, route: str, body: object = None) -> tuple[int, Any]:
    connection = HTTPConnection("localhost")
    with socket.socket(socket.AF_UNIX) as connection.sock:
        connection.sock.connect(address)
        connection.request("POST" if body else "GET", route, json.dumps(body) if body else None)
        reply = connection.getresponse()
        return reply.status, json.loads(reply.read())


def ask_server(model: Path, route: str, **body: object) -> Any:
    """Starts a server for embeddings, in float32 throughout, and returns its one reply."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # a socket's path must be short
        address = f"{folder}/llama.sock"
        flags = "--embeddings --ctx-size 512 --parallel 1 --threads 1 --flash-attn off"
        flags += " --cache-type-k f32 --cache-type-v f32 --no-warmup"
        flags += " --reranking" if route == "/rerank" else ""
        command = [str(READERS / "bin" / "llama-server"), "-m", str(model), "--host", address]
        with subprocess.Popen([*command, *flags.split()], stdin=subprocess.DEVNULL) as server:

            def is_ready() -> bool:
                assert server.poll() is None, "llama-server did not load the file"
                with suppress(OSError):
                    return _request(address, "/health")[0] == 200
                return False

            try:
                wait_until(is_ready)
                status, reply = _request(address, route, body)
            finally:
                server.kill()
    assert status == 200, reply
    return reply
