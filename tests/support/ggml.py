"""ggml's encoders and the gguf package's decoders, as peers and judges of quantplan's."""

import ctypes
import functools

import gguf
import numpy as np
from numpy.typing import NDArray

from support.files import Stored
from support.programs import READERS

Floats = NDArray[np.float32]

CODEBOOK_TYPES = "IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S".split()
BLOCK_TYPES = "Q2_K Q3_K IQ4_XS IQ4_NL Q4_0 Q4_K Q4_1 Q5_0 Q5_K Q5_1 Q6_K Q8_0".split()
BLOCK_TYPES += CODEBOOK_TYPES
BLOCK_TYPES += ["MXFP4", "NVFP4"]


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(next((READERS / "lib").glob("libggml-base.*"))))
    pointer, count = ctypes.c_void_p, ctypes.c_int64
    library.ggml_quantize_chunk.argtypes = [ctypes.c_int, *[pointer] * 2, *[count] * 3, pointer]
    library.ggml_quantize_chunk.restype = ctypes.c_size_t
    library.ggml_quantize_requires_imatrix.restype = ctypes.c_bool
    return library


def encode(type_name: str, weights: Floats, importance: Floats | None = None) -> Stored:
    """Where ggml insists on importance and there is none, all columns get the same."""
    ggml_type = gguf.GGMLQuantizationType[type_name]
    if importance is None and _library().ggml_quantize_requires_imatrix(ggml_type):
        importance = np.ones(weights.shape[-1], np.float32)
    weights = np.ascontiguousarray(weights, np.float32)
    blocks = np.zeros(gguf.quant_shape_to_byte_shape(weights.shape, ggml_type), np.uint8)
    costs = None if importance is None else importance.astype(np.float32).tobytes()
    written = _library().ggml_quantize_chunk(
        ggml_type, weights.ctypes.data, blocks.ctypes.data, 0, *weights.shape, costs
    )
    assert written == blocks.size
    return Stored(type_name, weights.shape, blocks.tobytes())


def decode(tensor: Stored) -> Floats:
    rows = np.frombuffer(bytes(tensor.data), np.uint8).reshape(tensor.shape[0], -1)
    return np.asarray(gguf.dequantize(rows, gguf.GGMLQuantizationType[tensor.type]), np.float32)
