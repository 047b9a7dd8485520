"""The newer llama.cpp, as the library that llama-cpp-python builds."""

import importlib
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from support.programs import CACHE

NEWER_LLAMA = CACHE / "llama-cpp-newer"


def bindings() -> Any:
    folder = str(NEWER_LLAMA / "python")
    if folder not in sys.path:
        sys.path.append(folder)
    return importlib.import_module("llama_cpp")


def newer_exact_logits(model: Path, text: str) -> tuple[list[int], NDArray[np.float32]]:
    """The text's ids and the logits after the last, with a KV cache in float32."""
    llama_cpp = bindings()
    options = dict(n_threads=1, n_threads_batch=1, type_k=0, type_v=0, verbose=False)
    loaded = llama_cpp.Llama(str(model), n_ctx=256, **options)
    ids = loaded.tokenize(text.encode())
    loaded.eval(ids)
    logits = llama_cpp.llama_get_logits_ith(loaded.ctx, -1)
    found: NDArray[np.float32] = np.ctypeslib.as_array(logits, (loaded.n_vocab(),)).copy()
    loaded.close()
    return ids, found


def newer_logits(model: Path, text: str) -> NDArray[np.float32]:
    """After the text's last token. Raises ValueError if the file does not load."""
    return newer_exact_logits(model, text)[1]


def newer_embedding(model: Path, text: str) -> NDArray[np.float64]:
    """Pooled as the file says, and normalized."""
    loaded = bindings().Llama(str(model), embedding=True, n_ctx=256, n_threads=1, verbose=False)
    found = np.array(loaded.embed(text, normalize=True))
    loaded.close()
    return found


def newer_quantize(source: Path, output: Path, file_type: int) -> None:
    llama_cpp = bindings()
    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype, settings.nthread = file_type, 1
    assert llama_cpp.llama_model_quantize(bytes(source), bytes(output), settings) == 0
