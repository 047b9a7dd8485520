"""A real Ollama on the loopback interface, with a home of its own. It never pulls a model."""

import hashlib
import json
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from support.patience import PATIENCE
from support.programs import CACHE

OLLAMA = CACHE / "ollama/bin/ollama"


class OllamaError(Exception):
    pass


@dataclass
class Ollama:
    port: int

    def post(self, route: str, body: bytes | dict[str, Any]) -> Any:
        connection = HTTPConnection("127.0.0.1", self.port, timeout=10 * PATIENCE)
        data = body if isinstance(body, bytes) else json.dumps(body | {"stream": False})
        connection.request("POST", f"/api/{route}", data)
        response = connection.getresponse()
        answer = json.loads(response.read() or "{}")
        connection.close()
        if "error" in answer:
            raise OllamaError(answer["error"])
        return answer

    def create(self, *files: Path) -> str:
        """Does what `ollama create` does for a Modelfile with only FROM, and returns the name."""
        digests = {}
        for file in files:
            data = file.read_bytes()
            digests[file.name] = f"sha256:{hashlib.sha256(data).hexdigest()}"
            self.post(f"blobs/{digests[file.name]}", data)
        name = f"model-{digests[files[0].name][-12:]}"
        self.post("create", {"model": name, "files": digests})
        return name

    def ask(self, route: str, model: str, **request: Any) -> Any:
        options = {"temperature": 0, "num_predict": 1, "num_ctx": 256, "num_thread": 1}
        return self.post(route, {"model": model, "options": options, "keep_alive": 0, **request})

    def top_logprobs(self, model: str, prompt: str) -> list[float]:
        """Those of the five likeliest tokens after the prompt, in falling order."""
        answer = self.ask("generate", model, prompt=prompt, raw=True, logprobs=True, top_logprobs=5)
        return [token["logprob"] for token in answer["logprobs"][0]["top_logprobs"]]

    def rendered(self, model: str, question: str) -> str:
        """The prompt that the model gets in a chat."""
        messages = [{"role": "user", "content": question}]
        answer = self.ask("chat", model, messages=messages, _debug_render_only=True)
        return str(answer["_debug_info"]["rendered_template"])


@contextmanager
def serving_ollama(home: Path) -> Iterator[Ollama]:
    settings = {"HOME": str(home), "OLLAMA_HOST": "127.0.0.1:0", "OLLAMA_NO_CLOUD": "1"}
    log = home / "server.log"
    with (
        log.open("w") as output,
        subprocess.Popen([OLLAMA, "serve"], env=settings, stdout=output, stderr=output) as server,
    ):
        try:
            deadline = time.monotonic() + PATIENCE
            while not (found := re.search(r"Listening on 127\.0\.0\.1:(\d+)", log.read_text())):
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.05)
            yield Ollama(int(found[1]))
        finally:
            server.terminate()
