"""Short ways to ask the batch commands for a plan, a file or a refusal, in the current folder."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from support.files import Tensors, read_safetensors, write_gguf, write_imatrix
from support.folders import tiny_llama
from support.programs import quantplan, quantplan_json

UP = "blk.0.ffn_up.weight"
DOWN = "blk.0.ffn_down.weight"
BLOCK_TYPES = "Q2_K Q3_K Q4_K Q5_K Q6_K Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 IQ4_NL IQ4_XS".split()
BLOCK_TYPES += "IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S".split()
BLOCK_TYPES += ["MXFP4", "NVFP4"]


def noise(*shape: int, seed: int = 0) -> NDArray[np.float32]:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def gguf_model(tensors: Tensors, path: str = "m.gguf") -> Path:
    return write_gguf(Path(path), {"general.architecture": "llama"}, tensors)


def llama_folder(path: str = "llama", width: int = 256, tied: bool = False) -> Path:
    folder = tiny_llama(width=width)
    if tied:
        folder.config["tie_word_embeddings"] = True
        del folder.tensors["lm_head.weight"]
    return folder.write(Path(path))


def imatrix_for(model: object, path: str = "imatrix.gguf") -> Path:
    """Uneven importance for every matrix of the blocks."""
    importance = {
        tensor["target_name"]: noise(tensor["shape"][-1], seed=seed) ** 4
        for seed, tensor in enumerate(quantplan_json("plan", model)["tensors"])
        if tensor["target_name"].startswith("blk.") and len(tensor["shape"]) == 2
    }
    return write_imatrix(Path(path), importance)


def by_name(report: Any, key: str) -> dict[str, Any]:
    return {tensor["name"]: tensor[key] for tensor in report["tensors"]}


def choices(*arguments: object) -> dict[str, tuple[str, str]]:
    """Each tensor's planned type and reason, by its name in the source."""
    tensors = quantplan_json("plan", *arguments)["tensors"]
    return {tensor["name"]: (tensor["type"], tensor["reason"]) for tensor in tensors}


def written(*arguments: object, **options: Any) -> bytes:
    """Runs a conversion into out.gguf."""
    output = Path("out.gguf").resolve()
    quantplan("run", *arguments, "-o", output, "--force", **options)
    return output.read_bytes()


def refusal(*arguments: object, status: int = 1, **options: Any) -> str:
    """The one line that a command fails with, having left the folder as it was."""
    before = sorted(Path().rglob("*"))
    done = quantplan(*arguments, status=status, **options)
    lines = [line for line in done.stderr.splitlines() if not line.startswith("warning: ")]
    assert len(lines) == 1 and not done.stdout, done.stderr
    assert sorted(Path().rglob("*")) == before
    return lines[0]


def floats_of(source: object) -> dict[str, NDArray[Any]]:
    """A model's weights as quantplan decodes them."""
    path = Path("floats.safetensors")
    quantplan("run", source, "--type", "F32", "-o", path, "--force")
    return {name: tensor.array() for name, tensor in read_safetensors(path).items()}
