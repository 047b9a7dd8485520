"""An input just past each of the limits in quantplan(1), and a way to run under a memory cap."""

import json
import resource
import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from support.files import hole, write_gguf, write_safetensors
from support.folders import tiny_llama
from support.programs import QUANTPLAN

MIB = 1 << 20
CAP = 256 * MIB
TENSORS = 500_000
TOKENS = 2_000_000
EMPTY = b'{"dtype":"F32","shape":[0],"data_offsets":[0,0]}'


@cache
def is_sanitized() -> bool:
    program = QUANTPLAN.read_bytes()
    return b"__asan_init" in program or b"__tsan_init" in program


def cap_memory() -> None:
    """Of the address space, libraries included. A sanitizer reserves terabytes, so has no cap."""
    if not is_sanitized():
        resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP))


def write(path: str, data: bytes, zeros: int = 0) -> str:
    with Path(path).open("wb") as file:
        file.write(data)
        file.truncate(len(data) + zeros)
    return path


def numbered(template: bytes, count: int) -> bytes:
    """Copies of the template with commas between, each with its own digits in place of the @."""
    thousand = b",".join(template.replace(b"@", b"@%03d" % i) for i in range(1000))
    whole = [thousand.replace(b"@", b"%04d" % i) for i in range(count // 1000)]
    return b",".join(whole + [template.replace(b"@", b"r%d" % i) for i in range(count % 1000)])


def safetensors(members: bytes, path: str = "m.safetensors") -> str:
    return write(path, struct.pack("<Q", len(members) + 2) + b"{" + members + b"}")


def gguf(tensors: int, keys: int, rest: bytes = b"", zeros: int = 0) -> str:
    return write("m.gguf", b"GGUF" + struct.pack("<IQQ", 3, tensors, keys) + rest, zeros)


def gguf_value(layout: str, *numbers: int) -> str:
    """One key, whose value goes on in zeros."""
    return gguf(0, 1, struct.pack(f"<Qc{layout}", 1, b"k", *numbers), 256 * MIB)


def llama_with(name: str, data: bytes, zeros: int = 0) -> str:
    folder = tiny_llama(blocks=1)
    if name == "merges.txt":
        folder.files = {"vocab.json": {"a": 0}}
    elif name == "tokenizer.model":
        folder.files = {}
    folder.write(Path("m"))
    write(f"m/{name}", data, zeros)
    return "m"


def config_with(value: bytes) -> str:
    start = json.dumps(tiny_llama(blocks=1).config).encode()[:-1]
    return llama_with("config.json", start + b',"extra":' + value + b"}")


def tokenizer_with(table: bytes) -> str:
    return llama_with("tokenizer.json", b'{"model":{"type":"BPE",' + table + b"}}")


def many_tensors(name_bytes: int) -> str:
    return safetensors(numbered(b'"' + b"n" * name_bytes + b'@":' + EMPTY, TENSORS + 1))


def many_listed(name_bytes: int) -> str:
    entries = numbered(b'"' + b"n" * name_bytes + b'@":"model.safetensors"', TENSORS + 1)
    return llama_with("model.safetensors.index.json", b'{"weight_map":{' + entries + b"}}")


def many_tokens(token_bytes: int) -> str:
    entries = numbered(b'"' + b"t" * token_bytes + b'@":1', TOKENS + 1)
    return tokenizer_with(b'"vocab":{' + entries + b"}")


def many_in_shards() -> str:
    Path("m").mkdir()
    for shard in range(1, 7):
        members = numbered(b'"model.layers.%d.experts.@.weight":' % shard + EMPTY, TENSORS // 5)
        safetensors(members, f"m/model-{shard}-of-6.safetensors")
    return "m"


def aliases() -> str:
    lines = [f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}, *a{i}, *a{i}]" for i in range(20)]
    return manifest("a0: &a0 word\n" + "\n".join(lines))


def manifest(text: str) -> str:
    return write("plan.yaml", f"quantplan: 1\nmodel: demo\n{text}\n".encode())


@dataclass(frozen=True)
class Oversized:
    limit: str  # as the refusal gives it
    write: Callable[[], object]  # into the current folder; returns the source to plan


NOTES = b'"w":' + EMPTY + b',"__metadata__":'
OVERSIZED = {
    "GGUF tensors": Oversized("500000", lambda: gguf(TENSORS + 1, 0)),
    "GGUF keys": Oversized("16384", lambda: gguf(0, 16385)),
    "GGUF key": Oversized("65535", lambda: gguf(0, 1, struct.pack("<Q", 65536))),
    "GGUF name": Oversized("1024", lambda: gguf(1, 0, struct.pack("<Q", 1025))),
    "GGUF string": Oversized("128 MiB", lambda: gguf_value("IQ", 8, 128 * MIB)),
    "GGUF array of strings": Oversized("128 MiB", lambda: gguf_value("IIQ", 9, 8, 16 * MIB)),
    "row": Oversized(
        "4194304", lambda: write_gguf(Path("m.gguf"), {}, {"w": hole("F16", 2, 4 * MIB + 1)})
    ),
    "safetensors header": Oversized(
        "128 MiB", lambda: write("m.safetensors", struct.pack("<Qc", 128 * MIB, b"{"), 128 * MIB)
    ),
    "safetensors tensors": Oversized("500000", lambda: many_tensors(0)),
    "safetensors name": Oversized(
        "1024", lambda: write_safetensors(Path("m.safetensors"), {"n" * 1025: hole("F32", 1)})
    ),
    "safetensors metadata": Oversized(
        "16.0 MiB", lambda: safetensors(NOTES + b'{"a":"%s","b":"%s"}' % ((b"x" * 8 * MIB,) * 2))
    ),
    "safetensors nesting": Oversized("64 levels", lambda: safetensors(NOTES + b"[" * 65)),
    "tensors in shards": Oversized("500000", many_in_shards),
    "tensors in an index": Oversized("500000", lambda: many_listed(0)),
    "config.json": Oversized("128 MiB", lambda: llama_with("config.json", b"{", 128 * MIB)),
    "JSON nesting": Oversized("64 levels", lambda: config_with(b"[" * 64 + b"]" * 64)),
    "JSON string": Oversized("16.0 MiB", lambda: config_with(b'"%s"' % (b"x" * (16 * MIB + 1)))),
    "JSON values": Oversized("1000000", lambda: config_with(b"[" + b"{}," * 10**6 + b"{}]")),
    "tokens": Oversized("2000000", lambda: many_tokens(0)),
    "merges": Oversized(
        "2000000", lambda: tokenizer_with(b'"merges":[' + b'"a b",' * TOKENS + b'"a b"]')
    ),
    "merges.txt": Oversized("2000000", lambda: llama_with("merges.txt", b"a b\n" * (TOKENS + 1))),
    "SentencePiece": Oversized(
        "2000000", lambda: llama_with("tokenizer.model", b"\x0a\x03\x0a\x01a" * (TOKENS + 1))
    ),
    "manifest": Oversized("1.00 MiB", lambda: manifest("#" * MIB)),
    "manifest nesting": Oversized("32 levels", lambda: manifest("set: " + "[" * 32 + "]" * 32)),
    "manifest aliases": Oversized("2.00 MiB", aliases),
    "manifest word": Oversized("4096", lambda: manifest("type: " + "q" * 4097)),
}

# Past a limit on a count, in a file that is also nearly as large as is allowed.
CROWDED = {
    "tensors, in 123 MiB": Oversized("500000", lambda: many_tensors(198)),
    "an index, in 124 MiB": Oversized("500000", lambda: many_listed(230)),
    "tokens, in 124 MiB": Oversized("2000000", lambda: many_tokens(53)),
    "merges.txt, in 124 MiB": Oversized(
        "2000000", lambda: llama_with("merges.txt", (b"a" * 62 + b" b\n") * (TOKENS + 1))
    ),
}
