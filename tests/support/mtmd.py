"""Shows a picture or a sound to a model in llama.cpp b9222, through its multimodal library.

No program prints the projector's output or the logits that follow it. The library runs in a process
of its own, since it brings another OpenMP than torch's.
"""

import ctypes
import json
import subprocess
import sys
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int32, c_size_t, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MEDIUM = -1  # in place of a token, for each of the projector's outputs


@dataclass
class Perception:
    tokens: list[int]
    embeddings: list[float]
    logits: list[float]  # after the last token


def perceive(model: Path, projector: Path, medium: Any, text: str) -> Perception:
    """`medium` is an array: RGB bytes [height, width, 3], or float32 samples at 16 kHz."""
    data = projector.with_suffix(".raw")
    data.write_bytes(medium.tobytes())
    arguments = [model, projector, data, text, *medium.shape[:2]]
    done = subprocess.run(
        [sys.executable, "-P", "-S", __file__, *map(str, arguments)], capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-3000:]
    return Perception(**json.loads(done.stdout))


class _Settings(ctypes.Structure):
    """Room for any structure of settings, which is passed by value, in words of 4 bytes."""

    _fields_ = (("words", c_int32 * 64),)


class _Text(ctypes.Structure):
    _fields_ = (("text", c_char_p), ("add_special", c_bool), ("parse_special", c_bool))


def _run(model_path: str, projector_path: str, data_path: str, text: str, *sizes: str) -> None:
    library = ctypes.CDLL(str(Path(sys.executable).parents[1] / "lib/libmtmd.so"))

    def call(name: str, result: Any, *arguments: Any) -> Any:
        function = getattr(library, name)
        function.restype = result
        return function(*arguments)

    def handle(name: str, *arguments: Any) -> c_void_p:
        pointer = call(name, c_void_p, *arguments)
        assert pointer, name
        return c_void_p(pointer)

    call("llama_backend_init", None)
    settings = call("llama_model_default_params", _Settings)
    model = handle("llama_model_load_from_file", model_path.encode(), settings)
    settings = call("llama_context_default_params", _Settings)
    words = settings.words
    words[0] = 512  # n_ctx
    words[5] = words[6] = 1  # the threads
    words[11] = words[24] = words[25] = 0  # no flash attention, and a cache in F32
    context = handle("llama_init_from_model", model, settings)
    settings = call("mtmd_context_params_default", _Settings)
    words = settings.words
    words[0] = words[6] = words[7] = 0  # no GPU, flash attention or warm-up
    words[1] = words[8] = 1  # the threads, and the fewest tokens of an image
    projector = handle("mtmd_init_from_file", projector_path.encode(), model, settings)

    data = Path(data_path).read_bytes()
    if len(sizes) == 2:
        bitmap = handle("mtmd_bitmap_init", int(sizes[1]), int(sizes[0]), data)
    else:
        bitmap = handle("mtmd_bitmap_init_from_audio", c_size_t(int(sizes[0])), data)
    chunks = handle("mtmd_input_chunks_init")
    prompt = _Text(b"See " + call("mtmd_default_marker", c_char_p) + text.encode(), True, True)
    inputs = (ctypes.byref(prompt), ctypes.byref(bitmap), c_size_t(1))
    assert call("mtmd_tokenize", c_int32, projector, chunks, *inputs) == 0

    tokens: list[int] = []
    embeddings: list[float] = []
    position = c_int32(0)
    for index in range(call("mtmd_input_chunks_size", c_size_t, chunks)):
        chunk = handle("mtmd_input_chunks_get", chunks, c_size_t(index))
        count = call("mtmd_input_chunk_get_n_tokens", c_size_t, chunk)
        step = (chunk, position, 0, 512, True, ctypes.byref(position))
        assert call("mtmd_helper_eval_chunk_single", c_int32, projector, context, *step) == 0
        if call("mtmd_input_chunk_get_type", c_int32, chunk) == 0:
            length = ctypes.byref(c_size_t())
            tokens += call("mtmd_input_chunk_get_tokens_text", POINTER(c_int32), chunk, length)[
                :count
            ]
        else:
            values = count * call("llama_model_n_embd_inp", c_int32, model)
            embeddings += call("mtmd_get_output_embd", POINTER(c_float), projector)[:values]
            tokens += [MEDIUM] * count
    vocabulary = call("llama_vocab_n_tokens", c_int32, handle("llama_model_get_vocab", model))
    logits = call("llama_get_logits_ith", POINTER(c_float), context, -1)[:vocabulary]
    print(json.dumps({"tokens": tokens, "embeddings": embeddings, "logits": logits}))


if __name__ == "__main__":
    _run(*sys.argv[1:])
